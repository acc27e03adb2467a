//===- Interrupt.h - Ends a launch early ------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_EMULATOR_INTERRUPT_H
#define TRUCHET_EMULATOR_INTERRUPT_H

#include "llvm/ADT/STLFunctionalExtras.h"

namespace truchet::emulator {

/// While it lives, this thread's launches call `shouldStop` on this thread many
/// times a second. Once it says so, the launch fails, with its work partly
/// done. The emulator stays usable.
class InterruptScope {
public:
  explicit InterruptScope(llvm::function_ref<bool()> shouldStop);
  InterruptScope(const InterruptScope &) = delete;
  ~InterruptScope();

private:
  llvm::function_ref<bool()> outer;
};

} // namespace truchet::emulator

#endif // TRUCHET_EMULATOR_INTERRUPT_H
