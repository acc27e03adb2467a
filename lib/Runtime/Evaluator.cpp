//===- Evaluator.cpp - Evaluates launch expressions -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Evaluator.h"
#include "truchet/Bundle/Queries.h"
#include "truchet/Runtime/Failure.h"

#include "llvm/Support/CheckedArithmetic.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::runtime;
using bundle::Expression;

static std::optional<int64_t> apply(Expression::Kind kind, int64_t left,
                                    int64_t right) {
  using enum Expression::Kind;
  switch (kind) {
  case Add:
    return checkedAdd(left, right);
  case Sub:
    return checkedSub(left, right);
  case Mul:
    return checkedMul(left, right);
  case Min:
    return std::min(left, right);
  case Max:
    return std::max(left, right);
  default:
    break;
  }
  if (!right || divideSignedWouldOverflow(left, right))
    return std::nullopt;
  if (kind == CeilDiv)
    return divideCeilSigned(left, right);
  if (kind == FloorDiv)
    return divideFloorSigned(left, right);
  // As in Python, the remainder has the divisor's sign.
  int64_t remainder = left % right;
  return remainder && (remainder < 0) != (right < 0) ? remainder + right
                                                     : remainder;
}

/// A stride that no element uses may be anything, so the code gets one that has
/// the properties that it was compiled for.
int64_t Evaluator::getStride(unsigned parameter, unsigned mode) const {
  const Argument &tensor = arguments[parameter];
  if (tensor.shape[mode] > 1 && !tensor.isEmpty())
    return tensor.strides[mode];
  return bundle.parameters[parameter].unitStrideMode == mode;
}

int64_t Evaluator::evaluate(const Expression &expression) {
  using enum Expression::Kind;
  switch (expression.kind) {
  case Constant:
    return expression.value;
  case Scalar:
    return static_cast<int64_t>(arguments[expression.parameter].bits);
  case Extent:
    return arguments[expression.parameter].shape[expression.value];
  case Stride:
    return getStride(expression.parameter, expression.value);
  case SmCount:
    return smCount;
  case ResidentClusters:
    return residentClusters;
  default:
    break;
  }
  int64_t left = evaluate(expression.operands[0]);
  int64_t right = evaluate(expression.operands[1]);
  std::optional<int64_t> result = apply(expression.kind, left, right);
  if (!result && !undefined)
    undefined = &expression;
  return result.value_or(0);
}

Error Evaluator::takeError() {
  if (!undefined)
    return Error::success();
  return fail(Failure::Kind::Value,
              "with these arguments, " +
                  format(*std::exchange(undefined, nullptr), bundle) +
                  " overflows or divides by zero");
}
