//===- MmaRewrites.h - Carrying out a choice of MMAs ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_MMAREWRITES_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_MMAREWRITES_H

#include "truchet/Dialect/Analysis/MmaSelection.h"

namespace truchet {

/// Cuts each accumulator along the edges of the slices that MMAs add to, and
/// leaves no slice of any.
mlir::LogicalResult splitAccumulators(KernelOp kernel);

/// Lays out the buffers that the hardware takes in only one way: those of
/// scales, and those of 4-bit elements that are multiplied by 8-bit ones.
void layOutNarrowBuffers(KernelOp kernel);

/// Turns one mode of a layout of bytes into that of 4-bit elements with gaps.
Layout leaveGaps(const Layout &mode);

/// Declares the buffers that a plan has placed. Each has a part for every copy
/// of the role, and the result is this copy's.
class PlannedBuffers {
public:
  PlannedBuffers(const MmaPlan &plan, bool sharesColumns);

  mlir::Value declareColumns(mlir::ImplicitLocOpBuilder &builder,
                             llvm::StringRef name, mlir::RankedTensorType tile,
                             int64_t column);
  mlir::Value declareShared(mlir::ImplicitLocOpBuilder &builder,
                            llvm::StringRef name, mlir::RankedTensorType tile,
                            const StagedOperand &operand);
  /// These two have room of their own. `tile` must be made of ScaleTiles.
  mlir::Value declareScales(mlir::ImplicitLocOpBuilder &builder,
                            llvm::StringRef name, mlir::RankedTensorType tile,
                            unsigned kMode);
  mlir::Value declareScaleColumns(mlir::ImplicitLocOpBuilder &builder,
                                  int64_t columns);

private:
  RoleOp role;
  /// What the buffers lie over, or null if each has room of its own.
  mlir::Value tensorBase, sharedBase;
};

/// Copies the operands that the plan stages, and has their MMAs read the
/// copies.
void stageOperands(const MmaPlan &plan, PlannedBuffers &buffers);

/// Moves the accumulators that chose tcgen05 to tensor memory.
void useTensorMemory(const MmaPlan &plan, PlannedBuffers &buffers);

/// Gives the role's MMAs on tensor memory the columns for their scales, and
/// copies of the scales that tcgen05.cp cannot read.
mlir::LogicalResult stageScales(RoleOp role, PlannedBuffers &buffers);

/// Turns the accumulators that chose mma.sync into variables, and their MMAs
/// into loads and warp MMAs.
mlir::LogicalResult useWarpMma(RoleOp role, llvm::ArrayRef<MmaChoice> choices);

/// The type of a tile, without its layout, or of one that holds a view.
mlir::RankedTensorType getPlainTileType(mlir::Value value);

/// The part of a tile or of a view that has `shape` and starts at `offsets`.
mlir::Value takePart(mlir::ImplicitLocOpBuilder &builder, mlir::Value whole,
                     llvm::ArrayRef<int64_t> offsets,
                     llvm::ArrayRef<int64_t> shape);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_MMAREWRITES_H
