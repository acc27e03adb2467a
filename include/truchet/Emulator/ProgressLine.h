//===- ProgressLine.h - Shows how far a long launch is ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_EMULATOR_PROGRESSLINE_H
#define TRUCHET_EMULATOR_PROGRESSLINE_H

#include "llvm/ADT/StringRef.h"

#include <chrono>
#include <string>

namespace truchet::emulator {

/// One line on standard error, which is redrawn in place and erased at the end:
///
///   truchet: gemm: checking, 37%, 12 s
///
/// It appears only on a terminal, once the launch has named a stage and has
/// taken a second. It belongs to the launching thread. On any other thread the
/// static functions do nothing.
class ProgressLine {
public:
  explicit ProgressLine(llvm::StringRef kernel);
  ProgressLine(const ProgressLine &) = delete;
  ~ProgressLine();

  /// `fraction` is the part of the stage that is done.
  static void report(llvm::StringRef stage, double fraction);
  /// Redraws the line if that is due, so that its clock goes on.
  static void refresh();
  /// Makes way for other output.
  static void erase();

private:
  using Clock = std::chrono::steady_clock;

  std::string describe(Clock::time_point now) const;

  llvm::StringRef kernel;
  std::string stage;
  double fraction = 0;
  Clock::time_point start, due;
  /// The columns that have been drawn on.
  size_t width = 0;
  ProgressLine *outer;
};

} // namespace truchet::emulator

#endif // TRUCHET_EMULATOR_PROGRESSLINE_H
