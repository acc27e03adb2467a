//===- Rearrange.h - Rearranging through shared memory ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_REARRANGE_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_REARRANGE_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// Whether `op`, which may be null, is a slice, a concatenation or a reshape.
bool canGoThroughMemory(mlir::Operation *op);
/// The largest tile of such an op.
mlir::Value getWholeTile(mlir::Operation *op);
/// Replaces such an op by stores and a load, which suit any layouts.
void rearrangeInMemory(mlir::Operation *op);

/// Replaces each `truchet.flip` by a store and an indexed load. Fails if the
/// kernel forbids conversions.
mlir::LogicalResult expandFlips(KernelOp kernel);

/// How much of a tile of shape `whole` must be stored for `op` to load its
/// `part`. What lies behind that is skipped, as padding is.
llvm::SmallVector<int64_t> getStagedShape(ExtractOp op,
                                          llvm::ArrayRef<int64_t> whole,
                                          llvm::ArrayRef<int64_t> part);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_REARRANGE_H
