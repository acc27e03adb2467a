//===- FreeLayout.cpp - Layouts for unconstrained tiles -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/FreeLayout.h"

#include "truchet/Dialect/Analysis/AccessCost.h"

#include <numeric>

using namespace mlir;
using namespace truchet;

/// Of the matrices that ldmatrix moves.
static constexpr int64_t matrixSide = 8;

namespace {
/// How one view would best be accessed.
struct Preference {
  unsigned axis;
  /// The widest vector, in elements.
  int64_t vector;
  ViewType type;
  /// Its width in bytes.
  int64_t swizzle;

  bool operator==(const Preference &) const = default;
};

/// One side of a rectangle of elements.
struct Side {
  unsigned axis;
  int64_t vector;
};

/// Hands out a tile's elements, along each axis from the smallest step up.
class Dealer {
public:
  explicit Dealer(ArrayRef<int64_t> shape)
      : shape(shape), available(shape), covered(shape.size(), 1) {}

  /// Keeps enough of `axes` back that `warps` can still be spread over them.
  void reserve(ArrayRef<unsigned> axes, int64_t warps) {
    for (unsigned axis : llvm::reverse(axes)) {
      int64_t share = std::gcd(warps, shape[axis]);
      available[axis] /= share;
      warps /= share;
    }
  }

  /// Gives each thread up to `count` times more values along `axis`.
  void dealValues(unsigned axis, int64_t count) { deal(values, axis, count); }

  /// Spreads `count` times more threads over `axes`, replicating what is left.
  void dealThreads(ArrayRef<unsigned> axes, int64_t count) {
    for (unsigned axis : axes)
      count /= deal(threads, axis, count);
    threads.push_back({count, 0, 0});
  }

  void dealWarps(ArrayRef<unsigned> axes, int64_t warps) {
    available.assign(shape);
    dealThreads(axes, warps);
  }

  TileLayout finish() {
    for (unsigned axis : llvm::seq(shape.size()))
      dealValues(axis, shape[axis]);
    return {shape, threads, values};
  }

private:
  int64_t deal(AxisLeaves &leaves, unsigned axis, int64_t count) {
    count = std::gcd(count, available[axis] / covered[axis]);
    leaves.push_back({count, covered[axis], axis});
    covered[axis] *= count;
    return count;
  }

  ArrayRef<int64_t> shape;
  Coordinate available, covered;
  AxisLeaves threads, values;
};
} // namespace

/// Without repeats, and with those of global memory first.
static SmallVector<Preference> getPreferences(ArrayRef<Value> views) {
  SmallVector<Preference> preferences;
  for (Value view : views) {
    Placement placement = Placement::get(view);
    std::optional<unsigned> mode = placement.findContiguousMode();
    if (!mode)
      continue;
    Preference preference = {*mode, placement.getWidestVector(),
                             placement.getType(), placement.getSwizzleBytes()};
    if (!llvm::is_contained(preferences, preference))
      preferences.push_back(preference);
  }
  llvm::stable_sort(preferences, [](const Preference &a, const Preference &b) {
    return a.type.getSpace() < b.type.getSpace();
  });
  return preferences;
}

/// `first`, and then the other axes from the last.
static SmallVector<unsigned> getAxesFrom(unsigned first, size_t rank) {
  SmallVector<unsigned> order = {first};
  for (unsigned axis : llvm::reverse(llvm::seq<unsigned>(rank)))
    if (axis != first)
      order.push_back(axis);
  return order;
}

/// The first preference for another axis than the very first has, or null.
static const Preference *findAcross(ArrayRef<Preference> preferences) {
  const auto *across = llvm::find_if(preferences, [&](const Preference &other) {
    return other.axis != preferences.front().axis;
  });
  return across == preferences.end() ? nullptr : across;
}

static bool suitsMatrices(const Preference &preference) {
  return preference.type.getSpace() == Space::Shared &&
         preference.vector == matrixSide &&
         preference.type.getElementBits() == 16;
}

/// The lanes of ldmatrix and stmatrix, which transpose for free.
static void dealMatrices(Dealer &dealer, unsigned along, unsigned across) {
  dealer.dealValues(along, 2);
  dealer.dealThreads(along, matrixSide / 2);
  dealer.dealThreads(across, matrixSide);
  dealer.dealValues(along, 2);
  dealer.dealValues(across, 2);
}

/// Follows the first of `preferences`.
static TileLayout dealLines(ArrayRef<int64_t> shape, int64_t warps,
                            ArrayRef<Preference> preferences,
                            ArrayRef<unsigned> warpLocalAxes) {
  unsigned contiguous =
      preferences.empty() ? shape.size() - 1 : preferences[0].axis;
  SmallVector<unsigned> order = getAxesFrom(contiguous, shape.size());
  auto isWarpLocal = [&](unsigned axis) {
    return llvm::is_contained(warpLocalAxes, axis);
  };
  SmallVector<unsigned> warpAxes = order;
  llvm::erase_if(warpAxes, isWarpLocal);
  int64_t lines = 1;
  for (unsigned axis : warpAxes)
    lines *= shape[axis];

  Dealer dealer(shape);
  if (warpAxes.size() < order.size())
    dealer.reserve(warpAxes, warps);
  const Preference *across = findAcross(preferences);
  if (across && llvm::all_of(preferences, suitsMatrices)) {
    dealMatrices(dealer, contiguous, across->axis);
  } else {
    // The narrowest vector keeps the accesses of the widest type coalesced.
    int64_t vector = preferences.empty() ? 2 : preferences[0].vector;
    for (const Preference &preference : preferences)
      vector = std::min(vector, preference.type.getElementsIn(maxVectorBytes));
    if (!preferences.empty())
      vector = std::gcd(vector, shape[contiguous]);
    // Narrower vectors take no more instructions if they occupy more threads.
    int64_t size = ShapedType::getNumElements(shape);
    int64_t threads = warps * threadsPerWarp;
    while (vector > 1 &&
           (size < vector * threads ||
            std::gcd(size / vector, threads) < std::gcd(size, threads)))
      vector /= 2;
    // A thread that holds whole lines needs no shuffles.
    int64_t word = preferences.empty()
                       ? 1
                       : preferences[0].type.getElementsIn(sharedBankBytes);
    while (!isWarpLocal(contiguous) && vector > std::max<int64_t>(word, 1) &&
           lines < vector * threads)
      vector /= 2;
    // Threads cannot share a byte.
    for (const Preference &preference : preferences)
      if (preference.axis == contiguous)
        vector = std::max(vector, preference.type.getElementsIn(1));
    dealer.dealValues(contiguous, vector);
    // A swizzle spreads eight rows over the banks, but not two parts of rows.
    bool goesDown = order.size() > 1 && !preferences.empty() &&
                    shape[order[1]] % matrixSide == 0 &&
                    preferences[0].type.getBytes(vector) == maxVectorBytes &&
                    preferences[0].type.getBytes(shape[contiguous]) <
                        preferences[0].swizzle;
    if (goesDown)
      dealer.dealThreads(order[1], matrixSide);
    dealer.dealThreads(order, threadsPerWarp / (goesDown ? matrixSide : 1));
  }
  dealer.dealWarps(warpAxes, warps);
  return dealer.finish();
}

/// Gives each thread a rectangle, which it transposes in its registers. `lanes`
/// of a warp lie along the first axis.
static TileLayout dealRectangles(ArrayRef<int64_t> shape, int64_t warps,
                                 Side along, Side across, int64_t lanes) {
  int64_t share = ShapedType::getNumElements(shape) / (warps * threadsPerWarp);
  while (along.vector * across.vector > std::max<int64_t>(share, 1))
    (along.vector > across.vector ? along : across).vector /= 2;
  Dealer dealer(shape);
  dealer.dealValues(along.axis, along.vector);
  dealer.dealValues(across.axis, across.vector);
  SmallVector<unsigned> order = getAxesFrom(along.axis, shape.size());
  dealer.dealThreads(order, lanes);
  dealer.dealThreads(getAxesFrom(across.axis, shape.size()),
                     threadsPerWarp / lanes);
  dealer.dealWarps(order, warps);
  return dealer.finish();
}

TileLayout truchet::chooseFreeLayout(ArrayRef<int64_t> shape, int64_t warps,
                                     const LayoutWishes &wishes) {
  return dealLines(shape, warps, getPreferences(wishes.views),
                   wishes.warpLocalAxes);
}

/// `wished`, then that with each other axis, and then all the axes.
static SmallVector<SmallVector<unsigned>>
listWarpLocalAxes(ArrayRef<unsigned> wished, unsigned rank) {
  SmallVector<SmallVector<unsigned>> sets(rank + 1, llvm::to_vector(wished));
  for (unsigned axis : llvm::seq(rank))
    sets[axis + 1].push_back(axis);
  sets.push_back(llvm::to_vector(llvm::seq(rank)));
  return sets;
}

std::vector<TileLayout> truchet::listFreeLayouts(ArrayRef<int64_t> shape,
                                                 ArrayRef<int64_t> block,
                                                 int64_t warps,
                                                 const LayoutWishes &wishes) {
  std::vector<TileLayout> layouts;
  auto add = [&](const TileLayout &ofBlock) {
    std::optional<TileLayout> layout = ofBlock.extend(shape);
    if (layout && !llvm::is_contained(layouts, *layout))
      layouts.push_back(*layout);
  };

  SmallVector<Preference> preferences = getPreferences(wishes.views);
  SmallVector<ArrayRef<Preference>> followed = {preferences};
  constexpr size_t mostFollowedAlone = 4;
  for (const Preference &one :
       ArrayRef(preferences).take_front(mostFollowedAlone))
    followed.emplace_back(one);
  for (ArrayRef<Preference> some : followed) {
    for (ArrayRef<unsigned> axes :
         listWarpLocalAxes(wishes.warpLocalAxes, shape.size()))
      add(dealLines(block, warps, some, axes));
    // With fewer values a thread, the barrier of a reduction across warps costs
    // more than repeating the tile in each.
    constexpr int64_t leastValues = 8;
    if (ShapedType::getNumElements(shape) >=
        leastValues * warps * threadsPerWarp)
      add(dealLines(block, warps, some, /*warpLocalAxes=*/{}));
  }

  // A transposition of these tiles may be accessed along any other axis.
  if (preferences.empty())
    return layouts;
  const Preference &along = preferences.front();
  SmallVector<unsigned> axes = getAxesFrom(along.axis, shape.size());
  for (unsigned axis : llvm::drop_begin(axes))
    for (int64_t vector : {4, 8, 2})
      for (int64_t lanes : {8, 4, 2})
        add(dealRectangles(block, warps, {along.axis, along.vector},
                           {axis, vector}, lanes));
  if (const auto *shared = llvm::find_if(preferences, suitsMatrices);
      shared != preferences.end() && shape.size() > 1) {
    SmallVector<unsigned> order = getAxesFrom(shared->axis, shape.size());
    Dealer dealer(block);
    dealMatrices(dealer, order[0], order[1]);
    dealer.dealWarps(order, warps);
    add(dealer.finish());
  }
  return layouts;
}
