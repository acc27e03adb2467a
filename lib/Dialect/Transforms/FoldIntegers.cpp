//===- FoldIntegers.cpp - Arithmetic that the facts decide ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// LLVM knows nothing of a kernel's requirements or of its grid. This folds the
// comparisons and the values that they decide, so that masks go, and makes
// divisions unsigned where they can be.
//
// It runs when the schedule is settled. So whether a kernel is accepted never
// depends on how much could be proven.
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/IntegerFacts.h"
#include "truchet/Dialect/Transforms/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace truchet {
#define GEN_PASS_DEF_FOLDINTEGERS
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static std::optional<APInt> findConstant(IntegerFacts &facts, Value value) {
  if (auto test = value.getDefiningOp<arith::CmpIOp>())
    for (bool outcome : {true, false})
      if (facts.holds(outcome ? test.getPredicate()
                              : arith::invertPredicate(test.getPredicate()),
                      test.getLhs(), test.getRhs()))
        return APInt(1, outcome);
  return facts.getRange(value).getConstantValue();
}

static Value createConstant(OpBuilder &builder, Value like, const APInt &bits) {
  TypedAttr attribute =
      builder.getIntegerAttr(getElementTypeOrSelf(like), bits);
  if (auto tile = dyn_cast<RankedTensorType>(like.getType()))
    attribute = DenseElementsAttr::get(tile, bits);
  return arith::ConstantOp::create(builder, like.getLoc(), attribute);
}

/// A cheaper division with the result of `op`; null if there is none.
static Value createUnsigned(OpBuilder &builder, IntegerFacts &facts,
                            Operation *op) {
  using namespace arith;
  if (!isa_and_nonnull<DivSIOp, FloorDivSIOp, CeilDivSIOp, RemSIOp>(op) ||
      llvm::any_of(op->getOperands(), [&](Value operand) {
        return facts.getRange(operand).smin().isNegative();
      }))
    return {};
  Value a = op->getOperand(0), b = op->getOperand(1);
  if (isa<RemSIOp>(op))
    return RemUIOp::create(builder, op->getLoc(), a, b);
  if (isa<CeilDivSIOp>(op))
    return CeilDivUIOp::create(builder, op->getLoc(), a, b);
  return DivUIOp::create(builder, op->getLoc(), a, b);
}

namespace {
struct FoldIntegers : truchet::impl::FoldIntegersBase<FoldIntegers> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    SmallVector<Value> values;
    llvm::append_range(values, kernel.getArguments());
    kernel.walk([&](Operation *op) {
      if (!op->hasTrait<OpTrait::ConstantLike>())
        llvm::append_range(values, op->getResults());
    });

    // The truchet ops would check a constant operand anew, even in a branch
    // that is never taken.
    DenseSet<Operation *> hostOps = findHostOps(kernel);
    auto mayChange = [&](OpOperand &use) {
      Operation *user = use.getOwner();
      return !hostOps.contains(user) &&
             (isa<arith::ArithDialect>(user->getDialect()) ||
              isa<SplatOp, scf::IfOp, scf::YieldOp, scf::ConditionOp>(user));
    };
    IntegerFacts facts(kernel);
    OpBuilder builder(kernel);
    for (Value value : llvm::make_filter_range(values, holdsIntegers)) {
      builder.setInsertionPointAfterValue(value);
      if (Value cheaper = createUnsigned(builder, facts, value.getDefiningOp()))
        value.replaceUsesWithIf(cheaper, [&](OpOperand &use) {
          return !hostOps.contains(use.getOwner());
        });
      else if (std::optional<APInt> bits = findConstant(facts, value);
               bits && llvm::any_of(value.getUses(), mayChange))
        value.replaceUsesWithIf(createConstant(builder, value, *bits),
                                mayChange);
    }
  }
};
} // namespace
