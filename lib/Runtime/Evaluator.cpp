//===- Evaluator.cpp - Evaluates launch expressions -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Evaluator.h"
#include "truchet/Bundle/Queries.h"
#include "truchet/Runtime/Failure.h"

#include "llvm/Support/CheckedArithmetic.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SaveAndRestore.h"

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

Evaluator::Evaluator(const bundle::Bundle &bundle, ArrayRef<Argument> arguments,
                     unsigned smCount,
                     SmallVector<unsigned, 4> residentClusters,
                     std::shared_ptr<const Evaluation> earlier)
    : bundle(bundle), arguments(arguments), smCount(smCount),
      residentClusters(std::move(residentClusters)) {
  for (const Argument &argument : arguments) {
    if (!argument.isTensor)
      evaluation.inputs.push_back(argument.bits);
    append_range(evaluation.inputs, argument.shape);
    append_range(evaluation.inputs, argument.strides);
  }
  if (earlier && earlier->inputs == evaluation.inputs)
    repeated = std::move(earlier);
}

int64_t Evaluator::evaluate(const Expression &expression) {
  if (repeated)
    return repeated->results[numRepeated++];
  return evaluation.results.emplace_back(compute(expression));
}

std::optional<Evaluation> Evaluator::takeEvaluation() {
  if (repeated)
    return std::nullopt;
  return std::move(evaluation);
}

int64_t Evaluator::record(std::optional<int64_t> result,
                          const Expression &expression, int64_t most) {
  bool fits = result && (!most || (-most - 1 <= *result && *result <= most));
  if (!fits && !undefined) {
    undefined = &expression;
    excess = result;
    limit = most;
  }
  return result.value_or(0);
}

int64_t Evaluator::getExtent(unsigned index, unsigned mode) {
  const bundle::Workspace *workspace = findWorkspace(bundle, index);
  if (!workspace)
    return arguments[index].shape[mode];
  // Every step must see the same shape.
  SaveAndRestore first(launch, 0u);
  return compute(workspace->shape[mode]);
}

int64_t Evaluator::getStride(const Expression &stride) {
  unsigned index = stride.parameter, mode = stride.value;
  if (const bundle::Workspace *workspace = findWorkspace(bundle, index)) {
    int64_t product = 1;
    while (++mode < workspace->shape.size())
      product = record(checkedMul(product, getExtent(index, mode)), stride);
    return product;
  }
  const Argument &tensor = arguments[index];
  if (tensor.shape[mode] > 1 && !tensor.isEmpty())
    return tensor.strides[mode];
  // A stride that no element uses may be anything, so the code gets one that
  // has the properties that it was compiled for.
  return bundle.parameters[index].unitStrideMode == mode;
}

int64_t Evaluator::compute(const Expression &expression) {
  using enum Expression::Kind;
  switch (expression.kind) {
  case Constant:
    return expression.value;
  case Scalar: {
    // An expression that takes it as unsigned says so, as the IR does.
    const Argument &scalar = arguments[expression.parameter];
    return SignExtend64(scalar.bits, getBits(scalar.type));
  }
  case Extent:
    // On the device it is an i32, as are the coordinates within it.
    return record(getExtent(expression.parameter, expression.value), expression,
                  INT32_MAX);
  case Stride:
    return getStride(expression);
  case SmCount:
    return smCount;
  case ResidentClusters:
    if (residentClusters.empty())
      return 0;
    return residentClusters[expression.value ? expression.value : launch];
  default:
    break;
  }
  int64_t left = compute(expression.operands[0]);
  if (expression.kind == Mul && !left)
    return 0;
  int64_t right = compute(expression.operands[1]);
  return record(apply(expression.kind, left, right), expression,
                expression.value);
}

Error Evaluator::takeError() {
  if (!undefined)
    return Error::success();
  const Expression &culprit = *std::exchange(undefined, nullptr);
  std::string fault = "overflows or divides by zero";
  if (excess)
    fault = formatv("is {0}, but must fit in {1} bits", *excess,
                    bit_ceil<unsigned>(bit_width<uint64_t>(limit)));
  return fail(Failure::Kind::Value,
              "with these arguments, " + format(culprit, bundle) + " " + fault);
}
