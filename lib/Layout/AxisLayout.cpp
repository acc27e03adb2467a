//===- AxisLayout.cpp - Layouts with basis strides ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/AxisLayout.h"

#include "truchet/Layout/Error.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace llvm;
using namespace truchet;

AxisLeaves truchet::getAxisLeaves(const Layout &layout) {
  return map_to_vector<4>(layout.getLeaves(), [](Leaf leaf) {
    return AxisLeaf{leaf.extent, leaf.stride, 0};
  });
}

AxisLeaves truchet::getIdentityLayout(ArrayRef<int64_t> shape) {
  AxisLeaves leaves;
  for (auto [axis, extent] : enumerate(shape))
    leaves.push_back({extent, 1, unsigned(axis)});
  return leaves;
}

Layout truchet::applyStrides(ArrayRef<AxisLeaf> leaves,
                             ArrayRef<int64_t> strides) {
  return Layout::fromLeaves(map_to_vector(leaves, [&](AxisLeaf leaf) {
    return Leaf{leaf.extent, leaf.step ? leaf.step * strides[leaf.axis] : 0};
  }));
}

int64_t truchet::getSize(ArrayRef<AxisLeaf> leaves) {
  int64_t size = 1;
  for (const AxisLeaf &leaf : leaves)
    size *= leaf.extent;
  return size;
}

static void addPosition(ArrayRef<AxisLeaf> leaves, int64_t index,
                        Coordinate &position) {
  for (const AxisLeaf &leaf : leaves) {
    bool last = &leaf == &leaves.back();
    if (leaf.step != 0)
      position[leaf.axis] += (last ? index : index % leaf.extent) * leaf.step;
    index /= leaf.extent;
  }
}

Coordinate truchet::evaluate(ArrayRef<AxisLeaf> leaves, int64_t index,
                             unsigned rank) {
  Coordinate position(rank, 0);
  addPosition(leaves, index, position);
  return position;
}

Coordinate truchet::evaluateByMode(ArrayRef<AxisLeaves> modes,
                                   ArrayRef<int64_t> coordinate,
                                   unsigned rank) {
  Coordinate position(rank, 0);
  for (auto [mode, index] : zip_equal(modes, coordinate))
    addPosition(mode, index, position);
  return position;
}

//===----------------------------------------------------------------------===//
// Coalescing
//===----------------------------------------------------------------------===//

/// Whether `next` starts where `leaf` ends.
static bool continues(AxisLeaf leaf, AxisLeaf next) {
  int64_t end = 0;
  return !MulOverflow(leaf.extent, leaf.step, end) && end == next.step &&
         (end == 0 || leaf.axis == next.axis);
}

AxisLeaves truchet::coalesce(ArrayRef<AxisLeaf> a) {
  AxisLeaves merged;
  for (AxisLeaf leaf : a) {
    if (leaf.extent == 1)
      continue;
    if (leaf.step == 0)
      leaf.axis = 0;
    if (!merged.empty() && continues(merged.back(), leaf))
      merged.back().extent *= leaf.extent;
    else
      merged.push_back(leaf);
  }
  return merged;
}

//===----------------------------------------------------------------------===//
// Composition
//===----------------------------------------------------------------------===//

Composer::Composer(ArrayRef<AxisLeaf> outer) {
  if (outer.empty())
    return;
  digits = coalesce(outer.drop_back());
  last = outer.back();
  if (!digits.empty() && continues(digits.back(), last))
    last = digits.pop_back_val();
  for (AxisLeaf digit : digits)
    room.push_back(digit.extent - 1);
}

/// How many of 0, stride, 2 * stride and so on come before the first carry.
int64_t Composer::getLongestRun(int64_t stride) const {
  int64_t longest = INT64_MAX;
  for (AxisLeaf digit : digits) {
    if (int64_t step = stride % digit.extent)
      longest = std::min(longest, divideCeilSigned(digit.extent, step));
    stride /= digit.extent;
  }
  return longest;
}

int64_t Composer::getUnitStep(int64_t stride) const {
  for (AxisLeaf digit : digits)
    stride = divideCeilSigned(stride, digit.extent);
  int64_t step = 0;
  return MulOverflow(stride, last.step, step) ? 0 : step;
}

/// Lengthens the step of `leaf` by `count` steps of `digit`.
static Error addSteps(AxisLeaf &leaf, int64_t count, AxisLeaf digit) {
  if (count == 0 || digit.step == 0)
    return Error::success();
  if (leaf.step != 0 && leaf.axis != digit.axis)
    return makeLayoutError("one step would go along both axis {0} and axis {1}",
                           leaf.axis, digit.axis);
  leaf.axis = digit.axis;
  int64_t distance = 0;
  if (MulOverflow(count, digit.step, distance) ||
      AddOverflow(leaf.step, distance, leaf.step))
    return makeOverflowError();
  return Error::success();
}

Expected<AxisLeaf> Composer::composeRun(Leaf run) {
  AxisLeaf result = {run.extent, 0, 0};
  int64_t index = run.stride;
  for (auto [digit, left] : zip_equal(digits, room)) {
    int64_t count = index % digit.extent;
    index /= digit.extent;
    left -= count * (run.extent - 1);
    if (left < 0)
      return makeLayoutError(
          "together the steps reach coordinate {0} of the mode {1}:{2} and "
          "wrap into the next mode, which no layout can express",
          uint64_t(digit.extent - 1) + uint64_t(-left), digit.extent,
          digit.step);
    if (Error error = addSteps(result, count, digit))
      return error;
  }
  if (Error error = addSteps(result, index, last))
    return error;
  return result;
}

Expected<AxisLeaves> Composer::compose(Leaf inner) {
  if (inner.extent == 1)
    return AxisLeaves{{1, 0, 0}};
  if (inner.stride < 0)
    return makeLayoutError("the mode {0}:{1} gives negative indices",
                           inner.extent, inner.stride);
  AxisLeaves runs;
  for (Leaf rest = inner;;) {
    int64_t length = std::min(rest.extent, getLongestRun(rest.stride));
    if (rest.extent % length != 0)
      return makeLayoutError(
          "the mode {0}:{1} wraps round a mode of the first layout after {2} "
          "steps, and {2} does not divide {0}",
          inner.extent, inner.stride, inner.extent / rest.extent * length);
    Expected<AxisLeaf> run = composeRun({length, rest.stride});
    if (!run)
      return run.takeError();
    runs.push_back(*run);
    if (length == rest.extent)
      return runs;
    rest = {rest.extent / length, rest.stride * length};
  }
}

Expected<AxisLeaves> Composer::compose(ArrayRef<Leaf> inner) {
  AxisLeaves result;
  for (Leaf leaf : inner) {
    Expected<AxisLeaves> runs = compose(leaf);
    if (!runs)
      return runs;
    result.append(*runs);
  }
  return result;
}

std::optional<AxisLeaves> truchet::composeByMode(ArrayRef<AxisLeaves> modes,
                                                 ArrayRef<AxisLeaf> b) {
  SmallVector<Composer, 3> composers;
  for (const AxisLeaves &mode : modes)
    composers.emplace_back(mode);
  AxisLeaves result;
  for (AxisLeaf leaf : b) {
    if (leaf.step == 0) {
      result.push_back(leaf);
      continue;
    }
    std::optional<AxisLeaves> runs = expectedToOptional(
        composers[leaf.axis].compose(Leaf{leaf.extent, leaf.step}));
    if (!runs)
      return std::nullopt;
    result.append(*runs);
  }
  return result;
}

//===----------------------------------------------------------------------===//
// Run-time indices
//===----------------------------------------------------------------------===//

bool truchet::isAdditive(ArrayRef<AxisLeaf> a, Progression starts,
                         int64_t size) {
  // Nothing may carry out of any leaf but the last.
  int64_t span = 1;
  for (const AxisLeaf &leaf : a.drop_back(!a.empty())) {
    span *= leaf.extent;
    int64_t period = std::gcd(span, starts.period);
    int64_t latestStart = span - period + starts.first % period;
    if (latestStart + std::min(size, span) > span)
      return false;
  }
  return true;
}

int64_t truchet::getDivisorAlong(ArrayRef<AxisLeaf> a, unsigned axis,
                                 int64_t divisor) {
  int64_t result = 0;
  // `divisor` divides what is left of the index as it reaches each leaf.
  for (const AxisLeaf &leaf : a) {
    bool last = &leaf == &a.back();
    bool skipped = !last && divisor % leaf.extent == 0;
    if (!skipped && leaf.axis == axis)
      result =
          std::gcd(result, leaf.step * (last ? divisor
                                             : std::gcd(divisor, leaf.extent)));
    divisor = skipped ? divisor / leaf.extent : 1;
  }
  return result;
}
