//===- Barriers.h - The cluster barrier without a cluster -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// In a launch without a cluster, ptxas's code for `barrier.cluster.wait` waits
// for the whole CTA at named barrier 0.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_INSTRUCTIONS_BARRIERS_H
#define TRUCHET_LIB_EMULATOR_INSTRUCTIONS_BARRIERS_H

#include "llvm/ADT/StringRef.h"

namespace truchet::emulator {

struct Instruction;

/// Whether an arrival at a named barrier is that of `barrier.cluster.wait`.
bool isClusterWait(const Instruction &arrival);

constexpr llvm::StringLiteral barrierZeroCure =
    "in a launch without a cluster, 'barrier.cluster.wait' takes barrier 0; "
    "give the other use another number";

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_BARRIERS_H
