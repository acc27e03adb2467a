//===- Transfer.h - What the ops that move data have in common --*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_IR_TRANSFER_H
#define TRUCHET_LIB_DIALECT_IR_TRANSFER_H

#include "truchet/Dialect/IR/LayoutConstraints.h"
#include "truchet/Dialect/IR/View.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace truchet {

/// The shape of a view or a tile. A scalar has no modes.
llvm::ArrayRef<int64_t> getShapeOf(mlir::Type type);
/// The element type of a view or a tile, or the type of a scalar.
mlir::Type getElementTypeOf(mlir::Type type);

/// Checks that every view among the operands can be traced to its storage, and
/// that the op's engine can reach it.
mlir::LogicalResult verifyViews(mlir::Operation *op);
/// Checks the views too, and that data of one type fits the other.
mlir::LogicalResult verifyTransfer(mlir::Operation *op, mlir::Type from,
                                   mlir::Type to);
/// States what moving `tile` to or from `view` asks of its layout.
void constrainTransfer(LayoutConstraints &constraints, mlir::Value tile,
                       mlir::TypedValue<ViewType> view);
/// The same for an accumulator in registers, and for a view of tensor memory.
void constrainAccumulatorTile(LayoutConstraints &constraints, mlir::Value tile,
                              AccumulatorOp op);
void constrainTensorMemoryTile(LayoutConstraints &constraints, mlir::Value tile,
                               ViewType type);

/// States that each thread has the indices of the elements of `tile` it holds.
void constrainIndices(LayoutConstraints &constraints, mlir::Value tile,
                      TakeOp take);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_IR_TRANSFER_H
