//===- TileLayout.h - The layout in a tile's type ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_TILELAYOUT_H
#define TRUCHET_DIALECT_IR_TILELAYOUT_H

#include "truchet/Dialect/IR/Ops.h"
#include "truchet/Layout/TileLayout.h"

namespace truchet {

/// Fails unless `tileType` has an encoding that suits its shape.
mlir::FailureOr<TileLayout>
verifyTileLayout(llvm::function_ref<mlir::InFlightDiagnostic()> emitError,
                 mlir::Type tileType);

/// Of a verified tile type that has an encoding.
TileLayout getTileLayout(mlir::Type tileType);

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_TILELAYOUT_H
