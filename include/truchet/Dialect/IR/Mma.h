//===- Mma.h - How an MMA is divided ----------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_MMA_H
#define TRUCHET_DIALECT_IR_MMA_H

#include "truchet/Dialect/IR/TileLayout.h"
#include "truchet/Target/Atoms.h"

namespace truchet {

/// How a role's warpgroups share an accumulator. Each takes one rectangle, rows
/// first, and covers it with instructions of 64 rows and `instructionColumns`.
struct MmaTiling {
  static llvm::Expected<MmaTiling> get(llvm::ArrayRef<int64_t> shape,
                                       int64_t warps);
  /// Of the result of a verified `truchet.accumulator`.
  static MmaTiling of(mlir::Value accumulator);
  /// The tiling in which each warpgroup has all the columns of its rows.
  MmaTiling repeat() const;

  TileLayout getAccumulatorLayout() const;
  /// For an operand A in registers that is `depth` long along K.
  TileLayout getOperandALayout(int64_t depth, int elementBits) const;

  int64_t rowGroups, columnGroups;
  /// Of one warpgroup.
  int64_t rows, columns;
  int64_t instructionColumns;
  /// Whether the column groups all compute the same.
  bool isRepeated = false;
};

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_MMA_H
