//===- CheapTiles.h - Tiles that any thread can compute ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_CHEAPTILES_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_CHEAPTILES_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// A warp cannot use the role's tiles, but can compute some of them again.
mlir::LogicalResult rebuildInWarps(KernelOp kernel);

/// Gives each use of a tile that any thread can compute a copy of its own, so
/// that such tiles tie no layouts together.
void rebuildCheapTiles(KernelOp kernel);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_CHEAPTILES_H
