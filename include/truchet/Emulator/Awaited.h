//===- Awaited.h - Barriers in the author's words ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_EMULATOR_AWAITED_H
#define TRUCHET_EMULATOR_AWAITED_H

#include "llvm/ADT/StringRef.h"

#include <string>

namespace truchet::emulator {

/// What a replica awaits before a `tr.turn`.
inline constexpr llvm::StringLiteral awaitedTurn = "its turn";

/// Words the name of a unit. Shared memory and L1 are one unit, which a kernel
/// uses even if it has no shared memory.
llvm::StringRef describeUnit(llvm::StringRef unit);

/// Words a `Stall::awaited` to follow "waits for". The author never wrote the
/// labels that the compiler gives its barriers, so `ring.full` becomes "'ring'"
/// and `ring.empty` "a free stage of 'ring'". A phrase stays as it is.
std::string describeAwaited(llvm::StringRef object);

} // namespace truchet::emulator

#endif // TRUCHET_EMULATOR_AWAITED_H
