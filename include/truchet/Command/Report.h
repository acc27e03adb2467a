//===- Report.h - What a kernel costs ---------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_COMMAND_REPORT_H
#define TRUCHET_COMMAND_REPORT_H

#include "truchet/Bundle/Bundle.h"
#include "truchet/Compiler/Ptxas.h"
#include "truchet/Emulator/Results.h"

namespace truchet::command {

/// Joins ptxas's figures, the emulator's counts and the compiler's remarks and
/// insertions.
struct Report {
  /// Bare PTX has a bundle with at most one launch step and nothing else.
  const bundle::Bundle &bundle;
  /// Absent where there is no ptxas.
  std::optional<Assembly> assembly;
  /// Empty if the kernel was not run.
  std::vector<emulator::LaunchCounts> counts;

  void print(llvm::raw_ostream &os) const;
  std::string toJSON() const;
};

} // namespace truchet::command

#endif // TRUCHET_COMMAND_REPORT_H
