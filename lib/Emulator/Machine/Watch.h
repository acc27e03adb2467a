//===- Watch.h - Looks out for an interrupt ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_WATCH_H
#define TRUCHET_LIB_EMULATOR_MACHINE_WATCH_H

#include "truchet/Emulator/Interrupt.h"

#include <atomic>
#include <chrono>

namespace truchet::emulator {

/// A host thread's lookout while it works on a launch. The launching thread
/// asks its InterruptScope, and tells the others through `interrupted`.
class Watch {
public:
  static constexpr std::chrono::milliseconds period{50};

  explicit Watch(std::atomic<bool> &interrupted);
  Watch(const Watch &) = delete;
  ~Watch();

  /// Of the launch that this thread works on. Call it with no lock held.
  static bool isInterrupted();

private:
  std::atomic<bool> &interrupted;
  std::chrono::steady_clock::time_point due;
  Watch *outer;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_WATCH_H
