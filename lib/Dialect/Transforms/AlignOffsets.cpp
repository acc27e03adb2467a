//===- AlignOffsets.cpp - Show the alignment of offsets -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Layouts and the widths of accesses follow from the alignment that a view's
// own arithmetic shows. This writes down what only a requirement tells: an `n`
// that is a multiple of 8 becomes `(n >> 3) * 8`. The shift is exact, so LLVM
// undoes it.
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/IntegerFacts.h"
#include "truchet/Dialect/IR/Counters.h"
#include "truchet/Dialect/IR/View.h"
#include "truchet/Dialect/Transforms/Passes.h"

#include <numeric>

namespace truchet {
#define GEN_PASS_DEF_ALIGNOFFSETS
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

/// The period of the widest swizzle, in the smallest elements.
static constexpr int64_t maxAlignment = 1024;

/// Calls `visit` for the i32 factors of a restride's step.
static void forEachFactor(Value step, function_ref<void(Value)> visit) {
  SetVector<Value> factors;
  factors.insert(step);
  for (size_t next = 0; next < factors.size(); ++next) {
    Operation *op = factors[next].getDefiningOp();
    if (factors[next].getType().isInteger(32))
      visit(factors[next]);
    else if (isa_and_nonnull<arith::MulIOp, arith::ExtSIOp>(op))
      factors.insert_range(op->getOperands());
  }
}

/// The values of which the views' offsets and steps are sums.
static SetVector<Value> findOffsetTerms(KernelOp kernel) {
  SetVector<Value> terms;
  auto addTerms = [&](Value sum) {
    terms.insert_range(llvm::make_first_range(LinearForm::of(sum).terms));
  };
  kernel.walk(
      [&](SliceOp slice) { llvm::for_each(slice.getOffsets(), addTerms); });
  kernel.walk([&](RestrideOp op) {
    llvm::for_each(op.getRadices(), addTerms);
    for (Value step : op.getSteps())
      forEachFactor(step, addTerms);
  });
  // A counter is as aligned as its start and its step.
  for (size_t next = 0; next < terms.size(); ++next)
    if (scf::ForOp loop = getCountedLoop(terms[next])) {
      addTerms(loop.getLowerBound());
      addTerms(loop.getStep());
    }
  terms.remove_if([](Value term) -> bool { return getCountedLoop(term); });
  return terms;
}

/// A view must still see that its size is its tensor's extent.
static bool isSize(OpOperand &use) {
  if (auto op = dyn_cast<RestrideOp>(use.getOwner()))
    return use.getOperandNumber() <=
           op.getMerged().size() + op.getSizes().size();
  auto slice = dyn_cast<SliceOp>(use.getOwner());
  return slice && use.getOperandNumber() > slice.getOffsets().size();
}

static void align(Value term, int64_t alignment,
                  const DenseSet<Operation *> &hostOps) {
  ImplicitLocOpBuilder builder(term.getLoc(), term.getContext());
  builder.setInsertionPointAfterValue(term);
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(builder, value, 32);
  };
  auto quotient =
      arith::ShRSIOp::create(builder, term, constant(llvm::Log2_64(alignment)));
  quotient.setIsExact(true);
  Value aligned = arith::MulIOp::create(builder, quotient, constant(alignment));
  term.replaceUsesWithIf(aligned, [&](OpOperand &use) {
    return use.getOwner() != quotient && !isSize(use) &&
           !hostOps.contains(use.getOwner());
  });
}

namespace {
struct AlignOffsets : truchet::impl::AlignOffsetsBase<AlignOffsets> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    IntegerFacts facts(kernel);
    DenseSet<Operation *> hostOps = findHostOps(kernel);
    for (Value term : findOffsetTerms(kernel))
      if (int64_t alignment = std::gcd(facts.getDivisor(term), maxAlignment);
          alignment > 1)
        align(term, alignment, hostOps);
  }
};
} // namespace
