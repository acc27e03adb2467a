//===- TileLayout.cpp - Who holds what ------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/TileLayout.h"

#include "truchet/Layout/Algebra.h"

#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;
using namespace truchet;

int64_t truchet::getSize(ArrayRef<AxisLeaf> leaves) {
  int64_t size = 1;
  for (const AxisLeaf &leaf : leaves)
    size *= leaf.extent;
  return size;
}

Coordinate truchet::evaluate(ArrayRef<AxisLeaf> leaves, int64_t index,
                             unsigned rank) {
  Coordinate result(rank, 0);
  for (const AxisLeaf &leaf : leaves) {
    bool last = &leaf == &leaves.back();
    if (leaf.step != 0)
      result[leaf.axis] += (last ? index : index % leaf.extent) * leaf.step;
    index /= leaf.extent;
  }
  return result;
}

std::optional<AxisLeaves> truchet::splitByAxis(Leaf leaf,
                                               ArrayRef<int64_t> shape) {
  if (leaf.extent == 1 || leaf.stride == 0)
    return AxisLeaves{{leaf.extent, 0, 0}};
  if (leaf.stride < 0)
    return std::nullopt;
  AxisLeaves parts;
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    if ((leaf.extent - 1) * leaf.stride < extent) {
      parts.push_back({leaf.extent, leaf.stride, unsigned(axis)});
      return parts;
    }
    if (leaf.stride % extent == 0) {
      leaf.stride /= extent;
      continue;
    }
    if (extent % leaf.stride != 0 || leaf.extent % (extent / leaf.stride) != 0)
      return std::nullopt;
    parts.push_back({extent / leaf.stride, leaf.stride, unsigned(axis)});
    leaf = {leaf.extent / parts.back().extent, 1};
  }
  return std::nullopt;
}

AxisLeaves truchet::coalesce(ArrayRef<AxisLeaf> leaves) {
  AxisLeaves result;
  for (AxisLeaf leaf : leaves) {
    if (leaf.extent == 1)
      continue;
    if (leaf.step == 0)
      leaf.axis = 0;
    if (!result.empty() && result.back().axis == leaf.axis &&
        result.back().extent * result.back().step == leaf.step)
      result.back().extent *= leaf.extent;
    else
      result.push_back(leaf);
  }
  return result;
}

TileLayout::TileLayout(ArrayRef<int64_t> shape, ArrayRef<AxisLeaf> threads,
                       ArrayRef<AxisLeaf> values)
    : shape(shape), threads(coalesce(threads)), values(values) {
  llvm::sort(this->values, [](const AxisLeaf &a, const AxisLeaf &b) {
    return std::tie(b.axis, a.step) < std::tie(a.axis, b.step);
  });
  this->values = coalesce(this->values);
}

static std::optional<AxisLeaves> splitAll(ArrayRef<Leaf> leaves,
                                          ArrayRef<int64_t> shape) {
  AxisLeaves result;
  for (Leaf leaf : leaves) {
    std::optional<AxisLeaves> parts = splitByAxis(leaf, shape);
    if (!parts)
      return std::nullopt;
    result.append(*parts);
  }
  return result;
}

/// Whether the leaves that move reach each coordinate of the shape just once.
static bool coversExactly(const TileLayout &layout) {
  AxisLeaves leaves(layout.getValues());
  llvm::copy_if(layout.getThreads(), std::back_inserter(leaves),
                [](const AxisLeaf &leaf) { return leaf.step != 0; });
  llvm::sort(leaves, [](const AxisLeaf &a, const AxisLeaf &b) {
    return a.step < b.step;
  });
  Coordinate covered(layout.getShape().size(), 1);
  for (const AxisLeaf &leaf : leaves) {
    if (leaf.step != covered[leaf.axis])
      return false;
    covered[leaf.axis] *= leaf.extent;
  }
  return ArrayRef(covered) == layout.getShape();
}

static std::optional<TileLayout> fromLeaves(ArrayRef<int64_t> shape,
                                            const Layout &threads,
                                            const Layout &values) {
  std::optional<AxisLeaves> threadLeaves =
      splitAll(coalesce(threads).getLeaves(), shape);
  SmallVector<Leaf> sorted = values.getLeaves();
  llvm::sort(sorted, [](Leaf a, Leaf b) { return a.stride < b.stride; });
  std::optional<AxisLeaves> valueLeaves =
      splitAll(coalesce(Layout::fromLeaves(sorted)).getLeaves(), shape);
  if (!threadLeaves || !valueLeaves)
    return std::nullopt;
  TileLayout result(shape, *threadLeaves, *valueLeaves);
  return coversExactly(result) ? std::optional(result) : std::nullopt;
}

llvm::Expected<TileLayout> TileLayout::get(ArrayRef<int64_t> shape,
                                           const Layout &layout) {
  if (layout.getRank() != 2)
    return llvm::createStringError(llvm::formatv(
        "a tile's layout needs two modes, threads and values, but {0} has {1}",
        layout.str(), layout.getRank()));
  if (std::optional<TileLayout> result =
          fromLeaves(shape, layout.getMode(0), layout.getMode(1)))
    return *result;
  return llvm::createStringError(llvm::formatv(
      "layout {0} does not give each element of a {1} tile to exactly one "
      "value of a thread and its replicas",
      layout.str(), describeShape(shape)));
}

FailureOr<TileLayout>
TileLayout::verify(function_ref<InFlightDiagnostic()> emitError,
                   Type tileType) {
  auto type = dyn_cast<RankedTensorType>(tileType);
  if (!type || !type.hasStaticShape() ||
      llvm::is_contained(type.getShape(), 0) ||
      !isa_and_nonnull<LayoutAttr>(type.getEncoding()))
    return emitError() << tileType << " is not a tile with a #truchet.layout";
  llvm::Expected<TileLayout> layout =
      get(type.getShape(), cast<LayoutAttr>(type.getEncoding()).getValue());
  if (!layout)
    return emitError() << llvm::toString(layout.takeError());
  return *layout;
}

TileLayout TileLayout::of(Type tileType) {
  auto type = cast<RankedTensorType>(tileType);
  return llvm::cantFail(
      get(type.getShape(), cast<LayoutAttr>(type.getEncoding()).getValue()));
}

Coordinate TileLayout::getThreadCoordinate(int64_t thread) const {
  return evaluate(threads, thread, shape.size());
}

Coordinate TileLayout::getValueCoordinate(int64_t value) const {
  return evaluate(values, value, shape.size());
}

std::optional<int64_t>
TileLayout::findValue(ArrayRef<int64_t> coordinate) const {
  int64_t value = 0;
  for (const AxisLeaf &leaf : llvm::reverse(values))
    value =
        value * leaf.extent + coordinate[leaf.axis] / leaf.step % leaf.extent;
  if (ArrayRef(getValueCoordinate(value)) != coordinate)
    return std::nullopt;
  return value;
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
  return {newShape, llvm::map_to_vector(threads, renumber), newValues};
}

TileLayout TileLayout::insertAxis(unsigned axis, int64_t extent) const {
  auto renumber = [&](AxisLeaf leaf) {
    return AxisLeaf{leaf.extent, leaf.step, leaf.axis + (leaf.axis >= axis)};
  };
  // Replicas within a warp divide the new axis, after a pair for each thread.
  int64_t covered = std::gcd(extent, int64_t(2)), lanes = 1;
  AxisLeaves newThreads, newValues = llvm::map_to_vector<4>(values, renumber);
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
    leaf.axis = llvm::find(order, leaf.axis) - order.begin();
    return leaf;
  };
  return {llvm::map_to_vector(order, [&](int64_t i) { return shape[i]; }),
          llvm::map_to_vector(threads, renumber),
          llvm::map_to_vector(values, renumber)};
}

static TileLayout reverseAxes(const TileLayout &layout) {
  return layout.permute(llvm::to_vector(
      llvm::reverse(llvm::seq<int64_t>(layout.getShape().size()))));
}

std::optional<TileLayout>
TileLayout::reshape(ArrayRef<int64_t> newShape) const {
  // Indices count with the first axis fastest, and a reshape with the last.
  Layout flat = reverseAxes(*this).toLayout();
  std::optional<TileLayout> reversed = fromLeaves(
      Coordinate(llvm::reverse(newShape)), flat.getMode(0), flat.getMode(1));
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
  for (int64_t value : llvm::seq(result.getNumValues())) {
    Coordinate coordinate = result.getValueCoordinate(value);
    for (auto [position, offset] : llvm::zip_equal(coordinate, offsets))
      position += offset;
    if (!findValue(coordinate))
      return std::nullopt;
  }
  return result;
}

std::optional<TileLayout> TileLayout::extend(ArrayRef<int64_t> newShape) const {
  AxisLeaves newValues = values;
  for (unsigned axis : llvm::seq(shape.size())) {
    auto *outermost = llvm::find_if(newValues, [&](const AxisLeaf &leaf) {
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
  return llvm::any_of(threads, [](AxisLeaf leaf) { return leaf.step == 0; });
}

Layout TileLayout::toLayout() const {
  auto toMode = [&](ArrayRef<AxisLeaf> leaves) {
    return Layout::fromLeaves(llvm::map_to_vector(leaves, [&](AxisLeaf leaf) {
      return Leaf{leaf.extent,
                  leaf.step * ShapedType::getNumElements(
                                  getShape().take_front(leaf.axis))};
    }));
  };
  return Layout::fromModes({toMode(threads), toMode(values)});
}
