//===- WarpMma.h - How warps share an MMA -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An MMA sums over K, so it does not matter which lane holds which k, provided
// that A and B agree. Four lanes share a row of an operand, and take `run`
// neighbouring elements each in turn. The instruction's own run is one word,
// which ldmatrix loads. A run of two is what an accumulator has, so its
// elements can be A, or transposed B, in any type without changing threads.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_WARPMMA_H
#define TRUCHET_DIALECT_IR_WARPMMA_H

#include "truchet/Dialect/IR/TileLayout.h"
#include "truchet/Target/Atoms.h"

namespace truchet {

/// One way for a role's warps to share the result of `mma.sync`. They take
/// blocks in turn along both axes, so that a slice is shared as the whole is.
struct WarpTiling {
  /// The fastest first. Requires whole instructions' rows and columns.
  static std::vector<WarpTiling> getAll(llvm::ArrayRef<int64_t> shape,
                                        int64_t warps);

  TileLayout getAccumulatorLayout() const;
  /// For operands that are `depth` long along K.
  TileLayout getOperandALayout(int64_t depth, int64_t run) const;
  TileLayout getOperandBLayout(int64_t depth, int64_t run) const;
  /// For `depth` scales along K.
  TileLayout getScaleALayout(int64_t depth) const;
  TileLayout getScaleBLayout(int64_t depth) const;
  /// What each thread holds of the result.
  int64_t getNumValues() const {
    return rows / rowWarps * (columns / columnWarps) / threadsPerWarp;
  }

  int64_t rows, columns;
  int64_t rowWarps, columnWarps;
  /// Warps for which the shape has no block repeat the work of the others.
  int64_t replicas;
  /// The width of a block, which is as high as the instruction.
  int64_t blockColumns;
};

/// Checks that some instruction can hold a result of this shape and type in the
/// registers of the role round `op`.
mlir::LogicalResult verifyMmaResult(mlir::Operation *op,
                                    llvm::ArrayRef<int64_t> shape,
                                    mlir::Type elementType);

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_WARPMMA_H
