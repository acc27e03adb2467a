//===- MmaRewrites.h - Carrying out a choice of MMAs ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_MMAREWRITES_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_MMAREWRITES_H

#include "truchet/Dialect/Analysis/MmaSelection.h"

namespace truchet {

/// Moves the accumulators that chose tcgen05 to tensor memory.
void useTensorMemory(RoleOp role, llvm::ArrayRef<MmaChoice> choices);

/// Turns the accumulators that chose mma.sync into variables, and their MMAs
/// into loads and warp MMAs.
mlir::LogicalResult useWarpMma(RoleOp role, llvm::ArrayRef<MmaChoice> choices);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_MMAREWRITES_H
