//===- IntegerFacts.h - What is known of run-time integers ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// No launch starts unless its `truchet.require`s hold, as the device would
// compute them. So code may rely on them, as it may on a CTA's lying within its
// grid and a counter's lying within its loop's bounds.
//
// A range alone cannot show that a tile ends where its tensor does. So each
// integer is also a `Sum` of variables, which stand for the signed values of
// whatever is not linear, and which inequalities tie to their operands.
//
// The law
// -------
//
// The device wraps and a sum does not. A value of w bits and its sum are
// congruent modulo 2^w, and nothing more. They count as equal only once the sum
// is proven to lie within the type's range.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_INTEGERFACTS_H
#define TRUCHET_DIALECT_ANALYSIS_INTEGERFACTS_H

#include "truchet/Dialect/Analysis/Inequalities.h"
#include "truchet/Dialect/Analysis/IntegerRanges.h"

namespace truchet {

/// It remembers values, so must not outlive one that it was asked about. A pass
/// that erases ops asks a copy. Of tiles, it speaks element by element.
class IntegerFacts {
public:
  explicit IntegerFacts(KernelOp kernel);
  /// A copy that also knows the conditions of the branches round `op`.
  IntegerFacts within(mlir::Operation *op) const;

  mlir::ConstantIntRanges getRange(mlir::Value value) {
    return ranges.get(value);
  }
  /// A number that divides the signed value; zero if it is zero.
  int64_t getDivisor(mlir::Value value);
  /// Whether the comparison is known to be true.
  bool holds(mlir::arith::CmpIPredicate predicate, mlir::Value a,
             mlir::Value b);

  Sum getSum(mlir::Value value);
  bool provesAtMost(const Sum &low, const Sum &high) const {
    return inequalities.provesAtMost(low, high);
  }
  /// Takes `loop` to make at least one trip.
  void assumeTrip(mlir::scf::ForOp loop);
  /// From now on, the values within `loop` are those of a later trip.
  void advance(mlir::Operation *loop);
  /// From now on, these values have been computed anew.
  void forget(llvm::function_ref<bool(mlir::Value)> hasChanged);

private:
  struct Comparison {
    mlir::arith::CmpIPredicate predicate;
    mlir::Value a, b;
  };
  static void addComparisons(mlir::Value condition, bool isTrue,
                             llvm::SmallVectorImpl<Comparison> &comparisons);
  /// Each returns whether it has learnt something.
  bool learn(const Comparison &comparison);
  bool learnEqual(mlir::Value a, mlir::Value b);
  bool learnDivisor(mlir::Value value, int64_t divisor);
  void assume(const Comparison &comparison);

  /// The sum, if it equals the value in that reading of its bits.
  std::optional<Sum> getExactSum(mlir::Value value, bool isSigned);
  bool fits(const Sum &sum, mlir::Value value, bool isSigned) const;
  std::optional<Sum> linearize(mlir::Value value);
  /// A variable for `value`, with what ties it to its operands.
  Sum addVariable(mlir::Value value, const std::optional<Sum> &linear);
  int64_t inferDivisor(mlir::Value value);

  IntegerRanges ranges;
  Inequalities inequalities;
  llvm::DenseMap<mlir::Value, int64_t> requiredDivisors;
  /// Two paths through ops that rearrange a tile may lead to two of its
  /// elements. So each path has a number, and the tile has a sum for each.
  llvm::DenseMap<std::pair<mlir::Operation *, unsigned>, unsigned> paths;
  llvm::DenseMap<std::pair<mlir::Value, unsigned>, Sum> sums;
  unsigned path = 0;
  unsigned depth = 0;
};

/// The ops that the host evaluates for a launch. The facts rest on them, so no
/// fact may be used to simplify them.
llvm::DenseSet<mlir::Operation *> findHostOps(KernelOp kernel);

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_INTEGERFACTS_H
