//===- HostExpression.cpp - Integers that the host computes ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The host computes exactly, in 64 bits, where the device wraps at each type's
// width. Sums and products keep the two congruent. Every other use of a value
// needs them equal, so there the value gets a limit, and a launch that exceeds
// it is refused.
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/HostExpression.h"

#include "truchet/Dialect/IR/View.h"

using namespace mlir;
using namespace truchet;
using bundle::Expression;
using enum Expression::Kind;

/// An expression is a tree, which can be exponentially larger than its ops.
static constexpr size_t maxNodes = 2000;

static Expression number(int64_t value) { return {Constant, value}; }

static Expression apply(Expression::Kind kind, Expression a, Expression b) {
  return {kind, 0, 0, {std::move(a), std::move(b)}};
}

static size_t countNodes(const Expression &expression) {
  size_t count = 1;
  for (const Expression &operand : expression.operands)
    count += countNodes(operand);
  return count;
}

static bool isNonNegative(const Expression &expression) {
  switch (expression.kind) {
  case Constant:
    return expression.value >= 0;
  case Scalar:
  case Stride:
  case Sub:
    return false;
  case Mod:
    return isNonNegative(expression.operands[1]);
  case Max:
    return llvm::any_of(expression.operands, isNonNegative);
  default:
    return llvm::all_of(expression.operands, isNonNegative);
  }
}

static Expression clamp(Expression value, int64_t least, int64_t most) {
  return apply(Max, number(least), apply(Min, number(most), std::move(value)));
}

static Expression negate(Expression condition) {
  return apply(Sub, number(1), std::move(condition));
}

static Expression less(const Expression &a, const Expression &b) {
  return clamp(apply(Sub, b, a), 0, 1);
}

static Expression differ(const Expression &a, const Expression &b) {
  return apply(Max, less(a, b), less(b, a));
}

static Expression divideTowardsZero(const Expression &a, const Expression &b) {
  if (!isNonNegative(b)) {
    Expression sign = clamp(b, -1, 1);
    return apply(
        Mul, sign,
        divideTowardsZero(a, apply(Max, number(0), apply(Mul, sign, b))));
  }
  if (isNonNegative(a))
    return apply(FloorDiv, a, b);
  return apply(Add, apply(FloorDiv, apply(Max, a, number(0)), b),
               apply(CeilDiv, apply(Min, a, number(0)), b));
}

/// The runtime skips the other factor of a zero, so what is not chosen cannot
/// refuse a launch.
static Expression choose(const Expression &condition, const Expression &yes,
                         const Expression &no) {
  return apply(Add, apply(Mul, condition, yes),
               apply(Mul, negate(condition), no));
}

static unsigned getWidth(Type type) {
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

/// Refuses the launch unless `value` is from `-most - 1` to `most`. Constants
/// and arguments fit their types already.
static Expression limit(Expression value, int64_t most) {
  if (!value.operands.empty())
    value.value = value.value ? std::min(value.value, most) : most;
  return value;
}

/// What an integer of `type` stands for in a signed op.
static Expression asSigned(Expression value, Type type) {
  unsigned width = getWidth(type);
  if (width == 1)
    return apply(Sub, number(0), std::move(value));
  return width < 64 ? limit(std::move(value), llvm::maxIntN(width)) : value;
}

/// What an integer of `type` stands for in an unsigned op.
static Expression asUnsigned(Expression value, Type type) {
  unsigned width = getWidth(type);
  if (width == 1)
    return value;
  if (isNonNegative(value))
    return width < 64 ? limit(std::move(value), llvm::maxUIntN(width)) : value;
  if (width < 64)
    return apply(Mod, std::move(value), number(int64_t(1) << width));
  // The host has no such number if it is negative, and then this overflows.
  return apply(Sub, apply(Add, std::move(value), number(INT64_MIN)),
               number(INT64_MIN));
}

/// The low bits of `value`, as a signed integer of `type`.
static Expression truncate(Expression value, Type type) {
  unsigned width = getWidth(type);
  if (width >= 64)
    return value;
  Expression half = number(int64_t(1) << (width - 1));
  Expression whole = number(int64_t(1) << width);
  Expression bits = apply(Mod, std::move(value), whole);
  return apply(Sub, apply(Mod, apply(Add, bits, half), whole), half);
}

static Expression compare(arith::CmpIPredicate predicate, const Expression &a,
                          const Expression &b) {
  using enum arith::CmpIPredicate;
  switch (predicate) {
  case eq:
    return negate(differ(a, b));
  case ne:
    return differ(a, b);
  case slt:
  case ult:
    return less(a, b);
  case sle:
  case ule:
    return negate(less(b, a));
  case sgt:
  case ugt:
    return less(b, a);
  case sge:
  case uge:
    return negate(less(a, b));
  }
  llvm_unreachable("unknown predicate");
}

static bool isUnsigned(Operation *op) {
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return comparison.getPredicate() >= arith::CmpIPredicate::ult;
  return isa<arith::DivUIOp, arith::CeilDivUIOp, arith::RemUIOp, arith::MinUIOp,
             arith::MaxUIOp, arith::ShRUIOp, arith::ExtUIOp>(op);
}

/// What `op` sees of an operand.
static Expression asOperand(Operation *op, Expression value, Type type) {
  using namespace arith;
  if (isa<AddIOp, SubIOp, MulIOp, ShLIOp, AndIOp, OrIOp, XOrIOp, TruncIOp,
          SelectOp>(op))
    return value;
  if (isa<ShRUIOp>(op) && getWidth(type) == 64)
    return value;
  auto comparison = dyn_cast<CmpIOp>(op);
  if (comparison && type.isInteger(1) &&
      comparison.getPredicate() <= CmpIPredicate::ne)
    return value;
  return isUnsigned(op) ? asUnsigned(std::move(value), type)
                        : asSigned(std::move(value), type);
}

/// `op` of the expressions `x`, if the host can compute it.
static std::optional<Expression> translate(Operation *op,
                                           ArrayRef<Expression> x) {
  using namespace arith;
  using Result = std::optional<Expression>;
  auto binary = [&](Expression::Kind kind) {
    return [=](Operation *) -> Result { return apply(kind, x[0], x[1]); };
  };
  auto shift = [&](Expression::Kind kind) {
    return [=](Operation *) -> Result {
      if (x[1].kind != Constant || x[1].value < 0 || x[1].value > 62)
        return std::nullopt;
      return apply(kind, x[0], number(int64_t(1) << x[1].value));
    };
  };
  if (op->getResult(0).getType().isInteger(1) && !isa<CmpIOp, SelectOp>(op))
    return TypeSwitch<Operation *, Result>(op)
        .Case<AndIOp>(binary(Mul))
        .Case([&](OrIOp) {
          return negate(apply(Mul, negate(x[0]), negate(x[1])));
        })
        .Case([&](XOrIOp) { return differ(x[0], x[1]); })
        .Default(std::nullopt);
  return TypeSwitch<Operation *, Result>(op)
      .Case<AddIOp>(binary(Add))
      .Case<SubIOp>(binary(Sub))
      .Case<MulIOp>(binary(Mul))
      .Case<FloorDivSIOp, DivUIOp>(binary(FloorDiv))
      .Case<CeilDivSIOp, CeilDivUIOp>(binary(CeilDiv))
      .Case<RemUIOp>(binary(Mod))
      .Case<MinSIOp, MinUIOp>(binary(Min))
      .Case<MaxSIOp, MaxUIOp>(binary(Max))
      .Case<ShLIOp>(shift(Mul))
      .Case<ShRSIOp>(shift(FloorDiv))
      .Case([&](ShRUIOp) -> Result {
        Result shifted = shift(FloorDiv)(op);
        if (!shifted || isNonNegative(x[0]))
          return shifted;
        // Only 64 bits come here with a sign, whose copies must be cleared.
        if (x[1].value < 2)
          return apply(FloorDiv, asUnsigned(x[0], op->getResult(0).getType()),
                       shifted->operands[1]);
        return apply(Mod, *shifted, number(int64_t(1) << (64 - x[1].value)));
      })
      .Case([&](DivSIOp) { return divideTowardsZero(x[0], x[1]); })
      .Case([&](RemSIOp) {
        if (isNonNegative(x[0]) && isNonNegative(x[1]))
          return apply(Mod, x[0], x[1]);
        return apply(Sub, x[0],
                     apply(Mul, x[1], divideTowardsZero(x[0], x[1])));
      })
      .Case([&](AndIOp) -> Result {
        if (x[1].kind != Constant || x[1].value < 0 ||
            x[1].value == INT64_MAX || !llvm::isMask_64(x[1].value))
          return std::nullopt;
        return apply(Mod, x[0], number(x[1].value + 1));
      })
      .Case<ExtSIOp, ExtUIOp>([&](Operation *) { return x[0]; })
      .Case<TruncIOp, IndexCastOp>([&](Operation *) {
        return truncate(x[0], op->getResult(0).getType());
      })
      .Case([&](CmpIOp op) { return compare(op.getPredicate(), x[0], x[1]); })
      .Case([&](SelectOp) { return choose(x[0], x[1], x[2]); })
      .Default(std::nullopt);
}

/// What the author wrote, for an op that the host cannot compute.
static std::string describeOp(Operation *op) {
  using namespace arith;
  return TypeSwitch<Operation *, std::string>(op)
      .Case<AndIOp>([](auto) { return "an & with no mask of the low bits"; })
      .Case<OrIOp, XOrIOp>([](auto) { return "a |, ^ or ~ of integers"; })
      .Case<ShLIOp, ShRSIOp, ShRUIOp>(
          [](auto) { return "a shift by no constant from 0 to 62"; })
      .Case<MulSIExtendedOp, MulUIExtendedOp>(
          [](auto) { return "the high half of a product"; })
      .Default(("'" + op->getName().getStringRef() + "'").str());
}

namespace {
class Translator {
public:
  /// Reports at `user`, if there is one.
  explicit Translator(Operation *user) : user(user) {}
  FailureOr<Expression> get(Value value);
  FailureOr<SmallVector<Expression>> getOperands(Operation *op);

private:
  LogicalResult refuse(Value value, const Twine &why) {
    if (!user)
      return failure();
    InFlightDiagnostic error =
        user->emitError(
            "the host must compute this before the launch, from integer "
            "arguments and extents, but ")
        << why;
    if (value.getLoc() != user->getLoc())
      error.attachNote(value.getLoc()) << "this is the value";
    return error;
  }

  Operation *user;
  size_t visits = 0;
};
} // namespace

FailureOr<SmallVector<Expression>> Translator::getOperands(Operation *op) {
  SmallVector<Expression> operands;
  for (Value operand : op->getOperands()) {
    FailureOr<Expression> expression = get(operand);
    if (failed(expression))
      return failure();
    operands.push_back(
        asOperand(op, std::move(*expression), operand.getType()));
  }
  return operands;
}

FailureOr<Expression> Translator::get(Value value) {
  if (!value.getType().isIntOrIndex())
    return refuse(value, "it depends on a value that is no integer");
  if (APInt bits; matchPattern(value, m_ConstantInt(&bits)))
    return number(bits.getBitWidth() == 1 ? bits.isOne() : bits.getSExtValue());
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    if (!isa<KernelOp>(argument.getOwner()->getParentOp()))
      return refuse(value, "it changes in a loop");
    return Expression{Scalar, 0, argument.getArgNumber()};
  }

  Operation *op = value.getDefiningOp();
  auto ofMode = [&](Expression::Kind kind, uint64_t mode) {
    return Expression{kind, static_cast<int64_t>(mode),
                      getTensorIndex(op->getOperand(0))};
  };
  if (auto dim = dyn_cast<DimOp>(op))
    return ofMode(Extent, dim.getMode());
  if (auto stride = dyn_cast<StrideOp>(op))
    return ofMode(Stride, stride.getMode());
  if (isa<ResidentClustersOp>(op))
    return Expression{ResidentClusters};

  std::optional<Expression> result;
  if (++visits > maxNodes)
    return refuse(value, "the expression is too long");
  if (isa<arith::ArithDialect>(op->getDialect())) {
    FailureOr<SmallVector<Expression>> operands = getOperands(op);
    if (failed(operands))
      return failure();
    result = translate(op, *operands);
  }
  if (!result)
    return refuse(value, "it depends on " + describeOp(op));
  if (countNodes(*result) > maxNodes)
    return refuse(value, "the expression is too long");
  return std::move(*result);
}

FailureOr<Expression> truchet::getHostExpression(Value value, Operation *user) {
  FailureOr<Expression> result = Translator(user).get(value);
  if (failed(result) || value.getType().isInteger(1))
    return result;
  return asSigned(std::move(*result), value.getType());
}

std::optional<Expression> truchet::findHostExpression(Value value) {
  return getHostExpression(value, /*user=*/nullptr);
}

FailureOr<bundle::Requirement> truchet::getHostRelation(Value condition,
                                                        Operation *user) {
  using enum arith::CmpIPredicate;
  using enum bundle::Requirement::Relation;
  auto comparison = condition.getDefiningOp<arith::CmpIOp>();
  if (!comparison || comparison.getPredicate() == ne) {
    FailureOr<Expression> holds = getHostExpression(condition, user);
    if (failed(holds))
      return failure();
    return bundle::Requirement{std::move(*holds), Equal, number(1)};
  }

  FailureOr<SmallVector<Expression>> sides =
      Translator(user).getOperands(comparison);
  if (failed(sides))
    return failure();
  Expression left = sides->front(), right = sides->back();
  arith::CmpIPredicate predicate = comparison.getPredicate();
  if (llvm::is_contained({sgt, sge, ugt, uge}, predicate))
    std::swap(left, right);
  if (llvm::is_contained({slt, sgt, ult, ugt}, predicate))
    left = apply(Add, left, number(1));
  return bundle::Requirement{left, predicate == eq ? Equal : LessEqual, right};
}
