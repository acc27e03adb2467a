//===- Guards.cpp - Run-time checks of restrided views --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/Guards.h"

#include "Memory/Edges.h"
#include "truchet/Dialect/Analysis/Strides.h"

#include <numeric>

using namespace mlir;
using namespace truchet;
using arith::CmpIPredicate;

/// Whether the `size` entries of `mode` from `origin` on are within the edges.
static Value isUncut(Emitter &emit, const ResolvedView &view, AxisLeaf mode,
                     Value origin, Value size) {
  auto widen = [&](Value value) {
    return emit.createOrFold<arith::ExtSIOp>(emit.getI64Type(), value);
  };
  auto isLess = [&](Value a, Value b) {
    return emit.createOrFold<arith::CmpIOp>(CmpIPredicate::slt, a, b);
  };
  Bounds bounds = Bounds::get(emit, view, mode.axis);
  Value beforeBegin = emit.add(widen(bounds.begin), -1);
  Value end = widen(bounds.end), first = widen(origin);
  Value last = emit.add(first, emit.mul(emit.add(widen(size), -1), mode.step));
  Value isInside = emit.both(isLess(beforeBegin, first), isLess(last, end));
  Value overlaps = emit.both(isLess(beforeBegin, last), isLess(first, end));
  AssertOp::create(
      emit, emit.createOrFold<arith::OrIOp>(isInside, emit.equals(overlaps, 0)),
      "a slice of '" + view.getName() +
          "' must not overhang where it is given run-time extents or strides");
  return isInside;
}

Value truchet::passesGuards(Emitter &emit, const ResolvedView &view) {
  Value all = emit.constant(1, emit.getI1Type());
  for (GuardOp guard : view.guards) {
    if (matchPattern(guard.getCondition(), m_One()))
      continue;
    AssertOp::create(emit, guard.getCondition(), guard.getMessage());
    all = emit.both(all, guard.getCondition());
  }
  for (auto [op, firstAxis, merged, isWhole] : view.restrides) {
    if (isWhole)
      continue;
    SmallVector<Value> origin = emit.getOrigin(view);
    for (auto [mode, size] : llvm::zip(merged, op.getMerged()))
      all = emit.both(all, isUncut(emit, view, mode, origin[mode.axis], size));
  }
  return all;
}

Value truchet::keepsAlignment(Emitter &emit, const ResolvedView &view,
                              int64_t width) {
  if (view.restrides.empty() || width == 1)
    return emit.constant(1, emit.getI1Type());
  Value bits = emit.constant(0);
  auto demand = [&](Value multiple, int64_t knownDivisor) {
    if (knownDivisor % width != 0)
      bits = emit.createOrFold<arith::OrIOp>(emit.resize(multiple, 32), bits);
  };
  for (unsigned axis : llvm::seq(view.numAxes)) {
    if (view.isMerged(axis)) {
      demand(buildOffset(emit, view, axis, emit.getOrigin(view)[axis]),
             std::gcd(view.getOriginDivisor(axis), width) *
                 getStrideDivisor(view, axis));
      continue;
    }
    for (auto [index, leaf] : llvm::enumerate(buildLeaves(emit, view, axis))) {
      if (axis != view.getUnitAxis() || index != 0)
        demand(leaf.step, getStrideDivisor(view, axis, index));
      else if (leaf.extent)
        demand(leaf.extent, getKnownDivisor(leaf.extent));
    }
  }
  return emit.equals(
      emit.createOrFold<arith::AndIOp>(bits, emit.constant(width - 1)), 0);
}
