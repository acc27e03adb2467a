//===- HostExpression.cpp - Integers that the host computes ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The host computes in 64 bits, so a product of extents that would wrap round
// on the device is refused by the launch rather than launched short.
//
//===----------------------------------------------------------------------===//

#include "HostExpression.h"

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

/// What an integer of `type` stands for in an unsigned op.
static Expression asUnsigned(const Expression &value, Type type) {
  if (isNonNegative(value) || !type.isInteger() || type.isInteger(64))
    return value;
  return apply(Mod, value, number(int64_t(1) << type.getIntOrFloatBitWidth()));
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
        .Case<AndIOp>(binary(Min))
        .Case<OrIOp>(binary(Max))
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
      .Case<ShRSIOp, ShRUIOp>(shift(FloorDiv))
      .Case([&](DivSIOp) { return divideTowardsZero(x[0], x[1]); })
      .Case([&](RemSIOp) {
        if (isNonNegative(x[0]) && isNonNegative(x[1]))
          return apply(Mod, x[0], x[1]);
        return apply(Sub, x[0],
                     apply(Mul, x[1], divideTowardsZero(x[0], x[1])));
      })
      .Case([&](AndIOp) -> Result {
        if (x[1].kind != Constant || x[1].value < 0 ||
            !llvm::isMask_32(x[1].value))
          return std::nullopt;
        return apply(Mod, x[0], number(x[1].value + 1));
      })
      .Case([&](ExtSIOp extension) {
        return extension.getIn().getType().isInteger(1)
                   ? apply(Sub, number(0), x[0])
                   : x[0];
      })
      .Case<ExtUIOp, TruncIOp, IndexCastOp>([&](Operation *) { return x[0]; })
      .Case([&](CmpIOp op) { return compare(op.getPredicate(), x[0], x[1]); })
      .Case([&](SelectOp) {
        return apply(Add, x[2], apply(Mul, x[0], apply(Sub, x[1], x[2])));
      })
      .Default(std::nullopt);
}

namespace {
class Translator {
public:
  explicit Translator(Operation *user) : user(user) {}
  FailureOr<Expression> get(Value value);
  FailureOr<SmallVector<Expression>> getOperands(Operation *op);

private:
  LogicalResult refuse(Value value, const Twine &why) {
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
    operands.push_back(isUnsigned(op)
                           ? asUnsigned(*expression, operand.getType())
                           : std::move(*expression));
  }
  return operands;
}

FailureOr<Expression> Translator::get(Value value) {
  if (!value.getType().isIntOrIndex())
    return refuse(value, "it depends on a value that is no integer");
  if (APInt bits; matchPattern(value, m_ConstantInt(&bits)))
    return number(bits.getBitWidth() == 1 ? bits.isOne() : bits.getSExtValue());
  if (auto argument = dyn_cast<BlockArgument>(value))
    return Expression{Scalar, 0, argument.getArgNumber()};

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
    return refuse(value,
                  "it depends on '" + op->getName().getStringRef() + "'");
  if (countNodes(*result) > maxNodes)
    return refuse(value, "the expression is too long");
  return std::move(*result);
}

FailureOr<Expression> truchet::getHostExpression(Value value, Operation *user) {
  return Translator(user).get(value);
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
