//===- TileLayout.cpp - Which thread holds which element ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/TileLayout.h"

#include "truchet/Layout/Algebra.h"
#include "truchet/Layout/Error.h"
#include "truchet/Layout/Warp.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <numeric>

using namespace llvm;
using namespace truchet;

TileLayout::TileLayout(ArrayRef<int64_t> shape, ArrayRef<AxisLeaf> threads,
                       ArrayRef<AxisLeaf> values)
    : shape(shape), threads(coalesce(threads)), values(values) {
  sort(this->values, [](const AxisLeaf &a, const AxisLeaf &b) {
    return std::tie(b.axis, a.step) < std::tie(a.axis, b.step);
  });
  this->values = coalesce(this->values);
}

/// Whether the leaves that move reach each coordinate of the shape just once.
static bool coversExactly(const TileLayout &layout) {
  AxisLeaves leaves(layout.getValues());
  copy_if(layout.getThreads(), std::back_inserter(leaves),
          [](const AxisLeaf &leaf) { return leaf.step != 0; });
  sort(leaves,
       [](const AxisLeaf &a, const AxisLeaf &b) { return a.step < b.step; });
  Coordinate covered(layout.getShape().size(), 1);
  for (const AxisLeaf &leaf : leaves) {
    if (leaf.step == 0 || leaf.step != covered[leaf.axis])
      return false;
    covered[leaf.axis] *= leaf.extent;
  }
  return ArrayRef(covered) == layout.getShape();
}

static std::optional<TileLayout> fromLeaves(ArrayRef<int64_t> shape,
                                            const Layout &threads,
                                            const Layout &values) {
  if (threads.cosize() > product_of(shape))
    return std::nullopt;
  // Reading an index as a coordinate is a composition with the identity.
  auto readAsCoordinates = [&](const Layout &indices) {
    return expectedToOptional(Composer(getIdentityLayout(shape))
                                  .compose(coalesce(indices).getLeaves()));
  };
  std::optional<AxisLeaves> threadLeaves = readAsCoordinates(threads);
  SmallVector<Leaf> sorted = values.getLeaves();
  sort(sorted, [](Leaf a, Leaf b) { return a.stride < b.stride; });
  std::optional<AxisLeaves> valueLeaves =
      readAsCoordinates(Layout::fromLeaves(sorted));
  if (!threadLeaves || !valueLeaves)
    return std::nullopt;
  TileLayout result(shape, *threadLeaves, *valueLeaves);
  return coversExactly(result) ? std::optional(result) : std::nullopt;
}

Expected<TileLayout> TileLayout::get(ArrayRef<int64_t> shape,
                                     const Layout &layout) {
  if (layout.getRank() != 2)
    return makeLayoutError(
        "a tile's layout needs two modes, threads and values, but {0} has {1}",
        layout, layout.getRank());
  if (std::optional<TileLayout> result =
          fromLeaves(shape, layout.getMode(0), layout.getMode(1)))
    return *result;
  return makeLayoutError(
      "layout {0} does not give each element of a [{1}] tile to exactly one "
      "value of a thread and its replicas",
      layout, iterator_range(shape));
}

Coordinate TileLayout::getThreadCoordinate(int64_t thread) const {
  return evaluate(threads, thread, shape.size());
}

Coordinate TileLayout::getValueCoordinate(int64_t value) const {
  return evaluate(values, value, shape.size());
}

/// The index whose digits are those that `coordinate` has along `leaves`. A
/// leaf that goes nowhere takes its digit from `fallback`.
static int64_t findIndex(ArrayRef<AxisLeaf> leaves,
                         ArrayRef<int64_t> coordinate, int64_t fallback) {
  int64_t index = 0, weight = 1;
  for (const AxisLeaf &leaf : leaves) {
    int64_t steps =
        leaf.step == 0 ? fallback / weight : coordinate[leaf.axis] / leaf.step;
    index += steps % leaf.extent * weight;
    weight *= leaf.extent;
  }
  return index;
}

std::optional<int64_t>
TileLayout::findValue(ArrayRef<int64_t> coordinate) const {
  int64_t value = findIndex(values, coordinate, /*fallback=*/0);
  if (ArrayRef(getValueCoordinate(value)) != coordinate)
    return std::nullopt;
  return value;
}

Coordinate TileLayout::getCoordinate(Holder holder) const {
  return evaluateByMode({threads, values}, {holder.thread, holder.value},
                        shape.size());
}

Holder TileLayout::findHolder(ArrayRef<int64_t> coordinate,
                              int64_t near) const {
  return {findIndex(threads, coordinate, near),
          findIndex(values, coordinate, /*fallback=*/0)};
}

Holder TileLayout::findHolder(const TileLayout &other, Holder holder) const {
  assert(shape == other.shape && "the layouts are of different tiles");
  return findHolder(other.getCoordinate(holder), holder.thread);
}

TileLayout TileLayout::dropAxis(unsigned axis) const {
  auto renumber = [&](AxisLeaf leaf) {
    return AxisLeaf{leaf.extent, leaf.axis == axis ? 0 : leaf.step,
                    leaf.axis - (leaf.axis > axis)};
  };
  AxisLeaves newValues;
  for (const AxisLeaf &leaf : values)
    if (leaf.axis != axis)
      newValues.push_back(renumber(leaf));
  Coordinate newShape = shape;
  newShape.erase(newShape.begin() + axis);
  return {newShape, map_to_vector(threads, renumber), newValues};
}

TileLayout TileLayout::insertAxis(unsigned axis, int64_t extent) const {
  auto renumber = [&](AxisLeaf leaf) {
    return AxisLeaf{leaf.extent, leaf.step, leaf.axis + (leaf.axis >= axis)};
  };
  // Replicas within a warp divide the new axis, after a pair for each thread.
  int64_t covered = std::gcd(extent, int64_t(2)), lanes = 1;
  AxisLeaves newThreads, newValues = map_to_vector<4>(values, renumber);
  newValues.push_back({covered, 1, axis});
  for (const AxisLeaf &leaf : threads) {
    int64_t room = std::max<int64_t>(threadsPerWarp / lanes, 1);
    int64_t taken = leaf.step != 0 ? 1
                                   : std::gcd(std::gcd(leaf.extent, room),
                                              extent / covered);
    newThreads.push_back({taken, covered, axis});
    newThreads.push_back(renumber({leaf.extent / taken, leaf.step, leaf.axis}));
    covered *= taken;
    lanes *= leaf.extent;
  }
  newValues.push_back({extent / covered, covered, axis});
  Coordinate newShape = shape;
  newShape.insert(newShape.begin() + axis, extent);
  return {newShape, newThreads, newValues};
}

TileLayout TileLayout::permute(ArrayRef<int64_t> order) const {
  auto renumber = [&](AxisLeaf leaf) {
    leaf.axis = find(order, leaf.axis) - order.begin();
    return leaf;
  };
  return {map_to_vector(order, [&](int64_t i) { return shape[i]; }),
          map_to_vector(threads, renumber), map_to_vector(values, renumber)};
}

static TileLayout reverseAxes(const TileLayout &layout) {
  return layout.permute(
      to_vector(reverse(seq<int64_t>(layout.getShape().size()))));
}

std::optional<TileLayout>
TileLayout::reshape(ArrayRef<int64_t> newShape) const {
  // Indices count with the first axis fastest, and a reshape with the last.
  Layout flat = reverseAxes(*this).toLayout();
  std::optional<TileLayout> reversed = fromLeaves(
      Coordinate(reverse(newShape)), flat.getMode(0), flat.getMode(1));
  return reversed ? std::optional(reverseAxes(*reversed)) : std::nullopt;
}

std::optional<TileLayout>
TileLayout::extract(ArrayRef<int64_t> offsets,
                    ArrayRef<int64_t> newShape) const {
  AxisLeaves newValues;
  for (AxisLeaf leaf : values) {
    leaf.extent =
        std::clamp<int64_t>(newShape[leaf.axis] / leaf.step, 1, leaf.extent);
    newValues.push_back(leaf);
  }
  TileLayout result(newShape, threads, newValues);
  if (!coversExactly(result))
    return std::nullopt;
  for (int64_t value : seq(result.getNumValues())) {
    Coordinate coordinate = result.getValueCoordinate(value);
    for (auto [position, offset] : zip_equal(coordinate, offsets))
      position += offset;
    if (!findValue(coordinate))
      return std::nullopt;
  }
  return result;
}

std::optional<TileLayout> TileLayout::extend(ArrayRef<int64_t> newShape) const {
  AxisLeaves newValues = values;
  for (unsigned axis : seq(shape.size())) {
    auto *outermost = find_if(newValues, [&](const AxisLeaf &leaf) {
      return leaf.axis == axis && leaf.extent * leaf.step == shape[axis];
    });
    if (outermost == newValues.end())
      outermost = &newValues.emplace_back(AxisLeaf{1, shape[axis], axis});
    if (newShape[axis] % outermost->step != 0)
      return std::nullopt;
    outermost->extent = newShape[axis] / outermost->step;
  }
  return TileLayout(newShape, threads, newValues);
}

std::optional<int64_t> TileLayout::getLaneBits(unsigned axis) const {
  int64_t bits = 0, period = 1;
  for (AxisLeaf leaf : threads) {
    if (leaf.axis == axis && leaf.step != 0) {
      if (threadsPerWarp % (period * leaf.extent) != 0)
        return std::nullopt;
      bits |= period * (leaf.extent - 1);
    }
    period *= leaf.extent;
  }
  return bits;
}

bool TileLayout::isReplicated() const {
  return any_of(threads, [](AxisLeaf leaf) { return leaf.step == 0; });
}

Layout TileLayout::toLayout() const {
  Coordinate strides;
  for (size_t axis : seq(shape.size()))
    strides.push_back(product_of(getShape().take_front(axis)));
  return Layout::fromModes(
      {applyStrides(threads, strides), applyStrides(values, strides)});
}
