//===- IntegerFacts.cpp - What is known of run-time integers --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/IntegerFacts.h"

#include "truchet/Dialect/IR/Counters.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;
using namespace truchet;
using namespace mlir::arith;
using llvm::DynamicAPInt;

/// A longer sum becomes a variable, so that a long chain takes linear time.
static constexpr size_t maxTerms = 12;
/// Divides any i32 that is zero, and keeps products of divisors within int64_t.
static constexpr int64_t maxDivisor = int64_t(1) << 31;

static unsigned getWidth(Value value) {
  return getElementTypeOrSelf(value).getIntOrFloatBitWidth();
}

static bool isNumber(Value value) {
  return holdsIntegers(value) && getWidth(value) > 1;
}

/// The part of `divisor` that still divides a value which has wrapped.
static int64_t getPowerOfTwo(int64_t divisor) {
  return std::gcd(divisor, maxDivisor);
}

/// The value of a sum without variables, if it is a positive i32.
static std::optional<int64_t> getPositiveConstant(const Sum &sum) {
  if (!sum.terms.empty() || sum.constant <= 0 || sum.constant > INT32_MAX)
    return std::nullopt;
  return int64_t(sum.constant);
}

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

bool IntegerFacts::fits(const Sum &sum, Value value, bool isSigned) const {
  Sum most = llvm::maxIntN(getWidth(value));
  return isSigned ? provesAtMost(-1 - most, sum) && provesAtMost(sum, most)
                  : provesAtMost(0, sum) && provesAtMost(sum, most * 2 + 1);
}

std::optional<Sum> IntegerFacts::getExactSum(Value value, bool isSigned) {
  Sum sum = getSum(value);
  return fits(sum, value, isSigned) ? std::optional(sum) : std::nullopt;
}

Sum IntegerFacts::getSum(Value value) {
  value = ranges.getRepresentative(value);
  llvm::SaveAndRestore onPath(
      path, isa<RankedTensorType>(value.getType()) ? path : 0);
  if (auto known = sums.find({value, path}); known != sums.end())
    return known->second;

  llvm::SaveAndRestore deeper(depth, depth + 1);
  std::optional<Sum> sum;
  if (std::optional<APInt> constant = getRange(value).getConstantValue())
    sum = constant->getSExtValue();
  else if (depth < IntegerRanges::maxDepth)
    sum = linearize(value);
  if (!sum || sum->terms.size() > maxTerms ||
      (!sum->terms.empty() && requiredDivisors.contains(value)))
    sum = addVariable(value, sum);
  return sums[{value, path}] = *sum;
}

std::optional<Sum> IntegerFacts::linearize(Value value) {
  using Result = std::optional<Sum>;
  Operation *op = value.getDefiningOp();
  if (!op || !llvm::all_of(op->getOperands(), isNumber))
    return std::nullopt;
  auto operand = [&](unsigned number) {
    return getSum(op->getOperand(number));
  };
  // The first operand if it compares so with the second, or else the reverse.
  auto choose = [&](CmpIPredicate predicate) {
    return [&, predicate](Operation *) -> Result {
      for (unsigned side : {0, 1})
        if (holds(predicate, op->getOperand(side), op->getOperand(1 - side)))
          return operand(side);
      return std::nullopt;
    };
  };
  if (onlyRearranges(op)) {
    llvm::SaveAndRestore longer(
        path, paths.try_emplace({op, path}, paths.size() + 1).first->second);
    return operand(0);
  }
  return llvm::TypeSwitch<Operation *, Result>(op)
      .Case([&](AddIOp) { return operand(0) + operand(1); })
      .Case([&](SubIOp) { return operand(0) - operand(1); })
      .Case([&](MulIOp) -> Result {
        for (unsigned side : {0, 1})
          if (Sum factor = operand(side); factor.terms.empty())
            return operand(1 - side) * factor.constant;
        return std::nullopt;
      })
      .Case([&](ShLIOp) -> Result {
        std::optional<int64_t> count = getPositiveConstant(operand(1));
        if (!count || *count >= std::min(getWidth(value), 32u))
          return std::nullopt;
        return operand(0) * (int64_t(1) << *count);
      })
      .Case<SplatOp, UniformOp, TruncIOp>(
          [&](Operation *) { return operand(0); })
      .Case<ExtSIOp, ExtUIOp>([&](Operation *) {
        return getExactSum(op->getOperand(0), isa<ExtSIOp>(op));
      })
      .Case<MinSIOp>(choose(CmpIPredicate::sle))
      .Case<MinUIOp>(choose(CmpIPredicate::ule))
      .Case<MaxSIOp>(choose(CmpIPredicate::sge))
      .Case<MaxUIOp>(choose(CmpIPredicate::uge))
      .Default(std::nullopt);
}

/// What `op` divides its first operand by, if that is a positive constant.
static std::optional<int64_t> getDenominator(Operation *op, const Sum &second) {
  std::optional<int64_t> constant = getPositiveConstant(second);
  if (!constant || *constant > llvm::maxIntN(getWidth(op->getResult(0))))
    return std::nullopt;
  if (!isa<ShRSIOp, ShRUIOp>(op))
    return constant;
  if (*constant >= std::min(getWidth(op->getResult(0)), 32u))
    return std::nullopt;
  return int64_t(1) << *constant;
}

static bool isQuotient(Operation *op) {
  return isa_and_nonnull<DivUIOp, ShRUIOp, CeilDivUIOp, DivSIOp, ShRSIOp,
                         FloorDivSIOp, CeilDivSIOp>(op);
}

static bool readsSigned(Operation *op) {
  return !isa<DivUIOp, ShRUIOp, CeilDivUIOp, RemUIOp, MinUIOp, MaxUIOp>(op);
}

int64_t IntegerFacts::inferDivisor(Value value) {
  auto ofAll = [&](ValueRange values) {
    int64_t divisor = 0;
    for (Value each : values)
      divisor = std::gcd(divisor, getDivisor(each));
    return divisor;
  };
  if (scf::ForOp loop = getCountedLoop(value)) {
    int64_t divisor = ofAll({loop.getLowerBound(), loop.getStep()});
    return ranges.countsUp(loop) ? divisor : getPowerOfTwo(divisor);
  }
  Operation *op = value.getDefiningOp();
  if (isa_and_nonnull<MinSIOp, MinUIOp, MaxSIOp, MaxUIOp, SelectOp>(op))
    return ofAll(op->getOperands().take_back(2));
  if (isa_and_nonnull<MulIOp, AndIOp>(op)) {
    int64_t a = getPowerOfTwo(getDivisor(op->getOperand(0)));
    int64_t b = getPowerOfTwo(getDivisor(op->getOperand(1)));
    return isa<MulIOp>(op) ? a * b : std::max(a, b);
  }
  if (!isQuotient(op))
    return 1;
  std::optional<int64_t> denominator =
      getDenominator(op, getSum(op->getOperand(1)));
  std::optional<Sum> dividend = getExactSum(op->getOperand(0), readsSigned(op));
  if (!denominator || !dividend)
    return 1;
  // Rounding down takes away what was added in order to round up.
  if (isa<DivUIOp, ShRUIOp, ShRSIOp, FloorDivSIOp>(op))
    dividend->constant -= mod(dividend->constant, DynamicAPInt(*denominator));
  DynamicAPInt divisor = inequalities.getDivisor(*dividend);
  if (divisor > maxDivisor || divisor % *denominator != 0)
    return 1;
  return int64_t(divisor) / *denominator;
}

Sum IntegerFacts::addVariable(Value value, const std::optional<Sum> &linear) {
  // Each says that `factor * value` lies on one side of `sum`. The sums come
  // first, so that the value's variable is newer than theirs.
  struct Bound {
    Sum sum;
    int64_t factor;
  };
  SmallVector<Bound, 2> lower, upper;
  auto add = [&](SmallVectorImpl<Bound> &side, Value bound, bool isSigned,
                 int64_t offset = 0) {
    if (std::optional<Sum> sum = getExactSum(bound, isSigned))
      side.push_back({*sum + offset, 1});
  };

  ConstantIntRanges range = getRange(value);
  Operation *op = value.getDefiningOp();
  scf::ForOp loop = getCountedLoop(value);
  bool isDeep = depth >= IntegerRanges::maxDepth;
  // An unsigned op says nothing of a variable that reads its result as
  // negative.
  bool isOpaque =
      isDeep || (op && !readsSigned(op) && range.smin().isNegative());
  if (isOpaque) {
    // Only its range is known.
  } else if (linear) {
    if (fits(*linear, value, /*isSigned=*/true))
      lower = upper = {{*linear, 1}};
  } else if (loop && ranges.countsUp(loop)) {
    add(lower, loop.getLowerBound(), !loop.getUnsignedCmp());
    add(upper, loop.getUpperBound(), /*isSigned=*/true, -1);
  } else if (auto position = dyn_cast_or_null<BlockIdOp>(op)) {
    if (Value extent = ranges.getGridExtent(position.getAxis()))
      add(upper, extent, /*isSigned=*/true, -1);
  } else if (auto assumed = dyn_cast_or_null<AssumeBelowOp>(op)) {
    add(upper, assumed.getLimit(), /*isSigned=*/true, -1);
  } else if (isa_and_nonnull<MinSIOp, MinUIOp, MaxSIOp, MaxUIOp>(op)) {
    for (Value operand : op->getOperands())
      add(isa<MinSIOp, MinUIOp>(op) ? upper : lower, operand, readsSigned(op));
  } else if (isa_and_nonnull<RemUIOp>(op)) {
    add(upper, op->getOperand(0), /*isSigned=*/false);
    if (!getRange(op->getOperand(1)).umin().isZero())
      add(upper, op->getOperand(1), /*isSigned=*/false, -1);
  } else if (isQuotient(op)) {
    std::optional<int64_t> by = getDenominator(op, getSum(op->getOperand(1)));
    std::optional<Sum> dividend =
        getExactSum(op->getOperand(0), readsSigned(op));
    if (by && dividend && (!isa<DivSIOp>(op) || provesAtMost(0, *dividend))) {
      Sum most = *dividend + (isa<CeilDivSIOp, CeilDivUIOp>(op) ? *by - 1 : 0);
      // If only the constant leaves a remainder, the quotient is exact.
      Sum whole = most;
      whole.constant -= mod(most.constant, DynamicAPInt(*by));
      bool isExact = inequalities.getDivisor(whole) % *by == 0;
      lower.push_back({isExact ? whole : most - (*by - 1), *by});
      upper.push_back({isExact ? whole : most, *by});
    } else if (dividend && isa<DivUIOp>(op)) {
      upper.push_back({*dividend, 1});
    }
  }

  int64_t divisor = 1;
  if (!isOpaque && !linear)
    divisor = inferDivisor(value);
  if (divisor == 0 || divisor > maxDivisor)
    divisor = getPowerOfTwo(divisor);
  if (int64_t required = requiredDivisors.lookup(value))
    divisor = std::lcm(divisor, required);
  Sum variable = inequalities.addVariable(range.smin().getSExtValue(),
                                          range.smax().getSExtValue(), divisor);
  for (const Bound &bound : lower)
    inequalities.define(bound.sum, variable * bound.factor);
  for (const Bound &bound : upper)
    inequalities.define(variable * bound.factor, bound.sum);
  return variable;
}

//===----------------------------------------------------------------------===//
// Questions
//===----------------------------------------------------------------------===//

int64_t IntegerFacts::getDivisor(Value value) {
  Sum sum = getSum(value);
  DynamicAPInt divisor = inequalities.getDivisor(sum);
  auto power = int64_t(gcd(divisor, DynamicAPInt(maxDivisor)));
  if (divisor == power || divisor > maxDivisor ||
      !fits(sum, value, /*isSigned=*/true))
    return power;
  return int64_t(divisor);
}

namespace {
/// A comparison as `low + gap <= high`, or as an equality.
struct Order {
  Value low, high;
  int64_t gap;
  bool isSigned;
};
} // namespace

static Order getOrder(CmpIPredicate predicate, Value a, Value b) {
  using enum CmpIPredicate;
  if (llvm::is_contained({sgt, sge, ugt, uge}, predicate))
    std::swap(a, b);
  return {a, b, llvm::is_contained({slt, sgt, ult, ugt}, predicate),
          !llvm::is_contained({ult, ule, ugt, uge}, predicate)};
}

bool IntegerFacts::holds(CmpIPredicate predicate, Value a, Value b) {
  if (!isNumber(a))
    return false;
  if (predicate == CmpIPredicate::ne)
    return holds(CmpIPredicate::slt, a, b) || holds(CmpIPredicate::sgt, a, b);
  auto [lowValue, highValue, gap, isSigned] = getOrder(predicate, a, b);
  Sum low = getSum(lowValue), high = getSum(highValue);
  if (predicate == CmpIPredicate::eq)
    return provesAtMost(low, high) && provesAtMost(high, low);

  ConstantIntRanges below = getRange(lowValue), above = getRange(highValue);
  APInt most = isSigned ? below.smax() : below.umax();
  APInt least = isSigned ? above.smin() : above.umin();
  if ((isSigned ? most.slt(least) : most.ult(least)) || (!gap && most == least))
    return true;
  return provesAtMost(low + gap, high) && fits(low, a, isSigned) &&
         fits(high, a, isSigned);
}

void IntegerFacts::forget(function_ref<bool(Value)> hasChanged) {
  for (auto entry = sums.begin(); entry != sums.end(); ++entry)
    if (hasChanged(entry->first.first))
      sums.erase(entry);
}

void IntegerFacts::advance(Operation *loop) {
  auto counted = dyn_cast<scf::ForOp>(loop);
  std::optional<Sum> earlier, step;
  if (counted && ranges.countsUp(counted)) {
    earlier = getSum(counted.getInductionVar());
    step = getExactSum(counted.getStep(), /*isSigned=*/true);
  }
  // What the launch answers is the same in every trip.
  forget([&](Value value) {
    return loop->isAncestor(value.getParentBlock()->getParentOp()) &&
           !isa_and_nonnull<DimOp, BlockIdOp, GridSizeOp>(
               value.getDefiningOp());
  });
  if (step)
    inequalities.assume(*earlier + *step, getSum(counted.getInductionVar()));
}

//===----------------------------------------------------------------------===//
// Conditions
//===----------------------------------------------------------------------===//

void IntegerFacts::addComparisons(Value condition, bool isTrue,
                                  SmallVectorImpl<Comparison> &comparisons) {
  // A condition that is used twice is followed once.
  SetVector<Value> parts;
  parts.insert(condition);
  for (size_t next = 0; next < parts.size(); ++next) {
    Operation *op = parts[next].getDefiningOp();
    if (isTrue ? isa_and_nonnull<AndIOp>(op) : isa_and_nonnull<OrIOp>(op))
      parts.insert_range(op->getOperands());
    else if (auto test = dyn_cast_or_null<CmpIOp>(op);
             test && isNumber(test.getLhs()))
      comparisons.push_back(
          {isTrue ? test.getPredicate() : invertPredicate(test.getPredicate()),
           test.getLhs(), test.getRhs()});
  }
}

bool IntegerFacts::learnDivisor(Value value, int64_t divisor) {
  int64_t known = getDivisor(value);
  if (divisor == 0 || known % divisor == 0 ||
      std::lcm(known, divisor) > maxDivisor)
    return false;
  requiredDivisors[ranges.getRepresentative(value)] = std::lcm(known, divisor);
  sums.clear();
  return true;
}

bool IntegerFacts::learnEqual(Value a, Value b) {
  bool isNews = ranges.restrict(a, getRange(b));
  isNews |= learnDivisor(a, getDivisor(b));
  Operation *op = a.getDefiningOp();
  if (!op || op->getNumOperands() != 2 || !getRange(b).umax().isZero())
    return isNews;

  // These are the ways to write that a remainder is zero.
  Value left = op->getOperand(0), right = op->getOperand(1);
  if (isa<SubIOp>(op))
    return learnEqual(left, right) || isNews;
  if (isa<AndIOp>(op)) {
    std::optional<APInt> mask = getRange(right).getConstantValue();
    unsigned zeros = mask ? std::min(mask->countr_one(), 31u) : 0;
    return learnDivisor(left, int64_t(1) << zeros) || isNews;
  }
  // Dividing by zero leaves no remainder either.
  if (!isa<RemUIOp, RemSIOp>(op) ||
      !getRange(right).smin().isStrictlyPositive())
    return isNews;
  int64_t divisor = getDivisor(right);
  if (isa<RemUIOp>(op) && getRange(left).smin().isNegative())
    divisor = getPowerOfTwo(divisor);
  return learnDivisor(left, divisor) || isNews;
}

bool IntegerFacts::learn(const Comparison &comparison) {
  auto [predicate, a, b] = comparison;
  if (predicate == CmpIPredicate::eq) {
    bool isNews = learnEqual(a, b);
    return learnEqual(b, a) || isNews;
  }
  // Only an integer that is not negative learns from being other than zero.
  if (predicate == CmpIPredicate::ne) {
    if (!getRange(b).umax().isZero())
      return false;
    predicate = CmpIPredicate::ugt;
  }

  auto [low, high, gap, isSigned] = getOrder(predicate, a, b);
  ConstantIntRanges all = ConstantIntRanges::maxRange(getWidth(a));
  auto getLeast = [&](const ConstantIntRanges &range) {
    return isSigned ? range.smin() : range.umin();
  };
  auto getMost = [&](const ConstantIntRanges &range) {
    return isSigned ? range.smax() : range.umax();
  };
  // A bound that wraps here leaves the whole range.
  bool isNews = ranges.restrict(
      low, ConstantIntRanges::range(getLeast(all),
                                    getMost(getRange(high)) - gap, isSigned));
  return ranges.restrict(high,
                         ConstantIntRanges::range(getLeast(getRange(low)) + gap,
                                                  getMost(all), isSigned)) ||
         isNews;
}

void IntegerFacts::assume(const Comparison &comparison) {
  auto [low, high, gap, isSigned] =
      getOrder(comparison.predicate, comparison.a, comparison.b);
  std::optional<Sum> lowSum = getExactSum(low, isSigned);
  std::optional<Sum> highSum = getExactSum(high, isSigned);
  if (!lowSum || !highSum || comparison.predicate == CmpIPredicate::ne)
    return;
  inequalities.assume(*lowSum + gap, *highSum);
  if (comparison.predicate == CmpIPredicate::eq)
    inequalities.assume(*highSum, *lowSum);
}

void IntegerFacts::assumeTrip(scf::ForOp loop) {
  assume({loop.getUnsignedCmp() ? CmpIPredicate::ult : CmpIPredicate::slt,
          loop.getLowerBound(), loop.getUpperBound()});
}

IntegerFacts::IntegerFacts(KernelOp kernel) : ranges(kernel) {
  SmallVector<Comparison> required;
  for (RequireOp op : kernel.getOps<RequireOp>())
    addComparisons(op.getCondition(), /*isTrue=*/true, required);

  // One requirement may sharpen another, whichever comes first.
  constexpr unsigned maxRounds = 4;
  bool isNews = true;
  for (unsigned round = 0; isNews && round < maxRounds; ++round) {
    isNews = false;
    for (const Comparison &comparison : required)
      isNews |= learn(comparison);
    sums.clear();
    inequalities = {};
  }
  for (const Comparison &comparison : required)
    assume(comparison);
}

IntegerFacts IntegerFacts::within(Operation *op) const {
  SmallVector<Comparison> conditions;
  for (; op->getParentOp(); op = op->getParentOp())
    if (auto branch = dyn_cast<scf::IfOp>(op->getParentOp()))
      addComparisons(branch.getCondition(),
                     op->getParentRegion() == &branch.getThenRegion(),
                     conditions);
  IntegerFacts facts = *this;
  for (const Comparison &comparison : conditions)
    facts.assume(comparison);
  return facts;
}

DenseSet<Operation *> truchet::findHostOps(KernelOp kernel) {
  DenseSet<Operation *> ops;
  for (Operation &op : llvm::reverse(*kernel.getBody())) {
    if (!op.hasTrait<HostCode>() && !ops.contains(&op))
      continue;
    ops.insert(&op);
    for (Value operand : op.getOperands())
      if (Operation *source = operand.getDefiningOp())
        ops.insert(source);
  }
  return ops;
}
