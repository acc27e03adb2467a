//===- Separation.cpp - Proofs that accesses lie apart --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Separation.h"

#include "truchet/Dialect/IR/Counters.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace truchet;

static constexpr size_t proofsPerAccess = 64;
/// Positions are i32, and wrap.
static constexpr int64_t numPositions = int64_t(1) << 32;

Separation::Separation(KernelOp kernel, const Convergence &convergence,
                       size_t numAccesses)
    : kernel(kernel), convergence(convergence),
      proofsLeft(numAccesses * proofsPerAccess) {}

/// Within `each_warp`, only the accesses of one warp are ordered.
bool Separation::varies(Value value) const {
  auto scope = value.getParentRegion()->getParentOfType<EachWarpOp>();
  return convergence.getAgreement(value) < (scope ? Group::Warp : Group::Role);
}

void Separation::markVarying(Footprint &footprint) const {
  if (llvm::any_of(footprint.restrides,
                   [&](RestrideOp op) { return varies(op); }))
    footprint.ranges.clear();
  for (std::optional<Footprint::Range> &range : footprint.ranges)
    if (range)
      range->varies = llvm::any_of(range->start.terms, [&](const auto &term) {
        return varies(term.first);
      });
}

namespace {
/// A value as `operand % modulus`.
struct Residue {
  Value operand;
  int64_t modulus;
};
} // namespace

static std::optional<Residue> matchResidue(Value value) {
  Operation *op = value.getDefiningOp();
  if (!isa_and_nonnull<arith::RemUIOp, arith::AndIOp>(op))
    return std::nullopt;
  int64_t constant = getConstantIntValue(op->getOperand(1)).value_or(0);
  if (constant <= 0 || (isa<arith::AndIOp>(op) && !llvm::isMask_64(constant)))
    return std::nullopt;
  return Residue{op->getOperand(0), constant + isa<arith::AndIOp>(op)};
}

/// `value` as an operand, and the constant that it is XORed with.
static std::pair<Value, int64_t> matchFlip(Value value) {
  if (auto flip = value.getDefiningOp<arith::XOrIOp>())
    if (std::optional<int64_t> bits = getConstantIntValue(flip.getRhs()))
      return {flip.getLhs(), *bits};
  return {value, 0};
}

/// Whether `a` and `b` differ, though either may be the greater.
static bool areDistinct(IntegerFacts &facts, Value a, Value b) {
  auto [aSource, aBits] = matchFlip(a);
  auto [bSource, bBits] = matchFlip(b);
  if (aSource == bSource)
    return aBits != bBits;

  std::optional<Residue> x = matchResidue(a), y = matchResidue(b);
  if (!x || !y || x->modulus != y->modulus)
    return false;
  // A residue of an operand that has wrapped is another one.
  if (!llvm::isPowerOf2_64(x->modulus) &&
      (facts.getRange(x->operand).smin().isNegative() ||
       facts.getRange(y->operand).smin().isNegative()))
    return false;
  LinearForm distance = LinearForm::of(x->operand);
  distance.add(LinearForm::of(y->operand), -1);
  return distance.terms.empty() && distance.constant % x->modulus != 0;
}

/// Whether the two are different slots of one array, such as the halves of a
/// double buffer.
static bool areDistinctSlots(IntegerFacts &facts,
                             const Footprint::Range &earlier,
                             const Footprint::Range &later) {
  LinearForm distance = later.start;
  distance.add(earlier.start, -1);
  if (distance.constant != 0 || distance.terms.size() != 2)
    return false;
  auto [a, pitch] = distance.terms[0];
  auto [b, opposite] = distance.terms[1];
  int64_t last = facts.getRange(a)
                     .rangeUnion(facts.getRange(b))
                     .umax()
                     .getLimitedValue(UINT32_MAX);
  return pitch == -opposite &&
         std::abs(pitch) >= std::max(earlier.length, later.length) &&
         last < numPositions / std::abs(pitch) && areDistinct(facts, a, b);
}

bool Separation::provesApart(const Footprint::Range &earlier,
                             const Footprint::Range &later, Operation *loop) {
  auto mayHaveChanged = [&](const auto &term) {
    return loop &&
           loop->isAncestor(Value(term.first).getParentBlock()->getParentOp());
  };
  bool isStable = !earlier.varies && !later.varies &&
                  llvm::none_of(earlier.start.terms, mayHaveChanged);
  // A constant distance has been judged already.
  if ((isStable && earlier.start.hasSameTerms(later.start)) || !proofsLeft)
    return false;
  --proofsLeft;
  if (!required)
    required.emplace(kernel);
  IntegerFacts facts = *required;
  if (isStable && areDistinctSlots(facts, earlier, later))
    return true;

  auto getSum = [&](const LinearForm &form) {
    Sum sum = form.constant;
    for (auto [value, factor] : form.terms) {
      sum = sum + facts.getSum(value) * factor;
      if (scf::ForOp counted = getCountedLoop(value))
        facts.assumeTrip(counted);
    }
    return sum;
  };
  Sum first = getSum(earlier.start);
  // Threads that disagree on a loop's bounds make different trips.
  if (loop && convergence.getAgreement(loop) == Group::Role)
    facts.advance(loop);
  else if (loop)
    facts.forget([&](Value value) {
      return loop->isAncestor(value.getParentBlock()->getParentOp());
    });
  facts.forget([&](Value value) { return varies(value); });
  Sum second = getSum(later.start);

  auto precedes = [&](const Sum &low, int64_t lowLength, const Sum &high,
                      int64_t highLength) {
    return facts.provesAtMost(low + lowLength, high) &&
           facts.provesAtMost(high + highLength, low + numPositions);
  };
  return precedes(first, earlier.length, second, later.length) ||
         precedes(second, later.length, first, earlier.length);
}

bool Separation::provesApart(const Footprint &earlier, const Footprint &later,
                             Operation *loop) {
  if (earlier.storage != later.storage)
    return false;
  auto [answer, isNew] = answers.try_emplace({&earlier, &later, loop}, false);
  if (!isNew)
    return answer->second;
  for (size_t axis : llvm::seq(earlier.countCommonAxes(later, loop))) {
    const auto &a = earlier.ranges[axis], &b = later.ranges[axis];
    if (a && b && provesApart(*a, *b, loop))
      return answer->second = true;
  }
  return false;
}
