//===- Strides.cpp - Where a tensor's axes lie in memory ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/Strides.h"

#include "truchet/Dialect/Analysis/HostExpression.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace mlir;
using namespace truchet;
using arith::CmpIPredicate;

/// Only powers of two up to this matter, and products of them cannot overflow.
static constexpr int64_t greatestAlignment = 1 << 16;

static Value buildConstant(ImplicitLocOpBuilder &builder, int64_t value,
                           unsigned bits) {
  return arith::ConstantIntOp::create(builder, value, bits);
}

static Value widen(ImplicitLocOpBuilder &builder, Value value) {
  return builder.createOrFold<arith::ExtSIOp>(builder.getI64Type(), value);
}

static Value multiply(ImplicitLocOpBuilder &builder, Value a, Value b) {
  return builder.createOrFold<arith::MulIOp>(a, b);
}

static Value isAtMost(ImplicitLocOpBuilder &builder, Value a, int64_t most) {
  return builder.createOrFold<arith::CmpIOp>(CmpIPredicate::sle, a,
                                             buildConstant(builder, most, 32));
}

Value truchet::buildExtent(ImplicitLocOpBuilder &builder,
                           const ResolvedView &view, unsigned axis) {
  if (int64_t known = view.getStaticExtent(axis); ShapedType::isStatic(known))
    return buildConstant(builder, known, 32);
  if (const ResolvedView::Restride *restride = view.findRestride(axis))
    return RestrideOp(restride->op).getSizes()[axis - restride->firstAxis];
  return DimOp::create(builder, builder.getI32Type(), view.root, axis);
}

static Value buildTensorStride(ImplicitLocOpBuilder &builder,
                               TypedValue<ViewType> tensor, unsigned mode) {
  if (mode == getUnitStrideMode(tensor))
    return buildConstant(builder, 1, 64);
  ArrayRef<int64_t> inner = tensor.getType().getShape().drop_front(mode + 1);
  if (tensor.getDefiningOp<WorkspaceOp>() && ShapedType::isStaticShape(inner))
    return buildConstant(builder, ShapedType::getNumElements(inner), 64);
  return StrideOp::create(builder, builder.getI64Type(), tensor, mode);
}

static Value buildModeStride(ImplicitLocOpBuilder &builder,
                             const ResolvedView &view, AxisLeaf mode) {
  return multiply(builder, buildLeaves(builder, view, mode.axis).front().step,
                  buildConstant(builder, mode.step, 64));
}

/// The stride of a mode of one entry means nothing, so that of the run is the
/// first longer mode's. Code relies on a stride of one, whatever the extent.
static Value buildRunStride(ImplicitLocOpBuilder &builder,
                            const ResolvedView &view,
                            const ResolvedView::Restride &restride) {
  Value first = buildModeStride(builder, view, restride.merged.front());
  if (restride.merged.size() == 1 || isOneInteger(first))
    return first;
  Value stride = buildModeStride(builder, view, restride.merged.back());
  OperandRange sizes = RestrideOp(restride.op).getMerged();
  for (size_t mode : llvm::reverse(llvm::seq(sizes.size() - 1)))
    stride = builder.createOrFold<arith::SelectOp>(
        isAtMost(builder, sizes[mode], 1), stride,
        buildModeStride(builder, view, restride.merged[mode]));
  return stride;
}

SmallVector<RunTimeLeaf, 2> truchet::getGivenLeaves(const ResolvedView &view,
                                                    unsigned axis) {
  const ResolvedView::Restride *restride = view.findRestride(axis);
  if (!restride)
    return {};
  return getLeaves(restride->op, axis - restride->firstAxis);
}

SmallVector<RunTimeLeaf, 2> truchet::buildLeaves(ImplicitLocOpBuilder &builder,
                                                 const ResolvedView &view,
                                                 unsigned axis) {
  const ResolvedView::Restride *restride = view.findRestride(axis);
  if (!restride)
    return {{Value(), buildTensorStride(builder, view.root, axis)}};
  Value stride = buildRunStride(builder, view, *restride);
  SmallVector<RunTimeLeaf, 2> leaves = getGivenLeaves(view, axis);
  for (RunTimeLeaf &leaf : leaves)
    leaf.step = multiply(builder, leaf.step, stride);
  return leaves;
}

Value truchet::buildOffset(ImplicitLocOpBuilder &builder,
                           const ResolvedView &view, unsigned axis,
                           Value position) {
  Value offset = buildConstant(builder, 0, 64);
  for (auto [extent, step] : buildLeaves(builder, view, axis)) {
    Value digit = position;
    if (extent) {
      digit = builder.createOrFold<arith::RemUIOp>(position, extent);
      position = builder.createOrFold<arith::DivUIOp>(position, extent);
    }
    offset = builder.createOrFold<arith::AddIOp>(
        offset, multiply(builder, widen(builder, digit), step));
  }
  return offset;
}

Value truchet::buildMergeCondition(ImplicitLocOpBuilder &builder,
                                   const ResolvedView &view,
                                   const ResolvedView::Restride &restride) {
  Value holds = arith::ConstantOp::create(builder, builder.getBoolAttr(true));
  auto excuse = [&](Value condition, Value size, int64_t most) {
    if (!findHostExpression(size))
      return condition;
    return builder.createOrFold<arith::OrIOp>(condition,
                                              isAtMost(builder, size, most));
  };
  OperandRange sizes = RestrideOp(restride.op).getMerged();
  Value expected = buildRunStride(builder, view, restride);
  for (size_t mode : llvm::seq<size_t>(1, sizes.size())) {
    expected = multiply(builder, expected, widen(builder, sizes[mode - 1]));
    Value follows = builder.createOrFold<arith::CmpIOp>(
        CmpIPredicate::eq, expected,
        buildModeStride(builder, view, restride.merged[mode]));
    holds = builder.createOrFold<arith::AndIOp>(excuse(follows, sizes[mode], 1),
                                                holds);
  }
  // Without elements, any strides will do.
  for (Value size : sizes)
    holds = excuse(holds, size, 0);
  for (unsigned axis : llvm::seq<unsigned>(view.root.getType().getRank()))
    holds = excuse(holds, buildExtent(builder, view, axis), 0);
  return holds;
}

int64_t truchet::getKnownDivisor(Value value) {
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return std::abs(*constant);
  if (auto widened = value.getDefiningOp<arith::ExtSIOp>())
    return getKnownDivisor(widened.getIn());
  if (auto product = value.getDefiningOp<arith::MulIOp>())
    return std::gcd(getKnownDivisor(product.getLhs()), greatestAlignment) *
           std::gcd(getKnownDivisor(product.getRhs()), greatestAlignment);
  // Of a sum that wraps, only the powers of two remain divisors.
  return std::gcd(LinearForm::of(value).getDivisor(), greatestAlignment);
}

int64_t truchet::getStrideDivisor(const ResolvedView &view, unsigned axis,
                                  unsigned leaf) {
  const ResolvedView::Restride *restride = view.findRestride(axis);
  if (!restride)
    return axis == getUnitStrideMode(view.root)
               ? 1
               : view.root.getType().getElementsIn(view.getRootAlignment());
  int64_t run = greatestAlignment;
  for (AxisLeaf mode : restride->merged)
    run = std::gcd(run, mode.step * getStrideDivisor(view, mode.axis));
  return run * std::gcd(getKnownDivisor(getGivenLeaves(view, axis)[leaf].step),
                        greatestAlignment);
}
