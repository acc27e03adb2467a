//===- ArithmeticHints.h - Arithmetic round MMAs ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Nothing orders arithmetic with an MMA that does not use it, so LLVM and ptxas
// move it as they please. These hints keep it where the author has written it.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MMA_ARITHMETICHINTS_H
#define TRUCHET_LIB_CONVERSION_MMA_ARITHMETICHINTS_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// Keeps arithmetic above the wait for an MMA, so that the two overlap.
void keepOverlap(KernelOp kernel);

/// Keeps arithmetic from sinking below the next MMA, and from leaving a loop of
/// MMAs. Either would keep more in registers while an MMA's sums are there.
void keepArithmetic(KernelOp kernel);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MMA_ARITHMETICHINTS_H
