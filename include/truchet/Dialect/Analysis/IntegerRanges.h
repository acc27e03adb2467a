//===- IntegerRanges.h - The bounds of run-time integers --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The ranges are MLIR's, and arith's ops pass them on by their
// InferIntRangeInterface. Extents, positions in the grid, loop counters and the
// indices of threads start with ranges of their own.
//
// They are found on demand, and not by MLIR's IntegerRangeAnalysis. A lowering
// asks about values that it has only just built. And that analysis takes a
// division by zero, a shift by the width and a counter that wraps to be
// impossible, where docs/arithmetic.md gives each a result.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_INTEGERRANGES_H
#define TRUCHET_DIALECT_ANALYSIS_INTEGERRANGES_H

#include "truchet/Dialect/IR/Ops.h"

#include "mlir/Interfaces/InferIntRangeInterface.h"

namespace truchet {

/// Whether `value` is an integer or a tile of them.
bool holdsIntegers(mlir::Value value);
/// Whether each element that `op` gives is one of its only operand's.
bool onlyRearranges(mlir::Operation *op);

/// It remembers values, so must not outlive one that it was asked about.
class IntegerRanges {
public:
  /// Deeper arithmetic is taken to give anything, which bounds the stack.
  static constexpr unsigned maxDepth = 48;

  explicit IntegerRanges(KernelOp kernel);

  /// Of an integer, or of every element of a tile of them.
  mlir::ConstantIntRanges get(mlir::Value value);
  /// Takes `value` to lie in `range`, and returns whether that is news.
  bool restrict(mlir::Value value, const mlir::ConstantIntRanges &range);
  /// Whether the counter of `loop` only ever grows from its lower bound, and
  /// is the same as a signed integer.
  bool countsUp(mlir::scf::ForOp loop);

  /// One value that stands for all those that ask the launch the same thing.
  mlir::Value getRepresentative(mlir::Value value);
  /// What the host evaluates for an extent of the grid; null if unknown.
  mlir::Value getGridExtent(unsigned axis);

private:
  mlir::ConstantIntRanges inferArgument(mlir::BlockArgument argument);
  mlir::ConstantIntRanges inferResult(mlir::OpResult result);
  mlir::ConstantIntRanges inferArithmetic(mlir::OpResult result);

  GridOp grid;
  using Question = std::tuple<mlir::OperationName, mlir::Value, uint64_t>;
  llvm::DenseMap<Question, mlir::Value> representatives;
  llvm::DenseMap<mlir::Value, mlir::ConstantIntRanges> restrictions;
  llvm::DenseMap<mlir::Value, mlir::ConstantIntRanges> ranges;
  unsigned depth = 0;
};

/// Marks a grid whose extents are no longer those of the launch.
inline constexpr llvm::StringLiteral strippedGridName = "truchet.stripped";

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_INTEGERRANGES_H
