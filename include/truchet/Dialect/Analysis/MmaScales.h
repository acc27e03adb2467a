//===- MmaScales.h - The scales that tcgen05 reads --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// One tcgen05.cp moves a ScaleTile from shared to tensor memory. It cannot
// rearrange bytes, so a buffer of scales must be *blocked*: made of such tiles.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_MMASCALES_H
#define TRUCHET_DIALECT_ANALYSIS_MMASCALES_H

#include "truchet/Dialect/IR/View.h"

namespace truchet {

/// The axes of a buffer along which an operand's rows and its K run.
struct OperandAxes {
  /// Fails unless the logical `view` has two modes, each along an axis.
  static std::optional<OperandAxes> get(const ResolvedView &view,
                                        unsigned kMode);

  unsigned rows, depth;
};

/// The blocked layout of a buffer whose extents along `axes` are whole tiles.
/// Its tiles run along K first, as they do in PyTorch.
Layout getBlockedLayout(llvm::ArrayRef<int64_t> shape, OperandAxes axes);

/// Why tcgen05.cp cannot read `scales` where they are, such as "are in
/// registers", if it cannot.
std::optional<std::string> findScaleObstacle(mlir::Value scales,
                                             unsigned kMode);

/// The tiles that cover the scales of an MMA. In tensor memory those of A
/// precede those of B, for one step along K after another.
struct ScaleTiles {
  static ScaleTiles of(MmaOp mma);

  /// Where the tile starts that has scale `block` of a row of A or a column of
  /// B.
  int64_t getColumn(unsigned kMode, int64_t row, int64_t block) const;
  int64_t getColumns() const;

  int64_t ofA, ofB, steps;
};

/// The most columns of tensor memory that the scales of one of the role's MMAs
/// take. They run in order, so all use the same.
int64_t countScaleColumns(RoleOp role);

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_MMASCALES_H
