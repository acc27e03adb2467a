//===- FreeLayout.cpp - Layouts for unconstrained tiles -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/FreeLayout.h"

#include <numeric>

using namespace mlir;
using namespace truchet;

namespace {
/// How one view would best be accessed.
struct Preference {
  unsigned axis;
  /// The widest vector, in elements.
  int64_t vector;
  ViewType type;
  /// Its width in bytes.
  int64_t swizzle;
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

static std::optional<Preference> getPreference(Value value) {
  auto type = cast<ViewType>(value.getType());
  ResolvedView view = *ResolvedView::getPhysical(value);
  std::optional<unsigned> mode = view.findContiguousMode();
  if (!mode)
    return std::nullopt;
  const AxisLeaf &run = view.modes[*mode].front();
  int64_t vector =
      std::gcd(type.getElementsIn(view.getRootAlignment()),
               std::gcd(run.extent, view.getOriginDivisor(run.axis)));
  auto buffer = view.root.getDefiningOp<SharedOp>();
  return Preference{*mode, std::gcd(vector, type.getElementsIn(maxVectorBytes)),
                    type,
                    buffer ? int64_t(buffer.getSwizzle().value_or(0)) : 0};
}

TileLayout truchet::chooseFreeLayout(ArrayRef<int64_t> shape, int64_t warps,
                                     const LayoutWishes &wishes) {
  SmallVector<Preference> preferences;
  for (Value view : wishes.views)
    if (std::optional<Preference> preference = getPreference(view))
      preferences.push_back(*preference);
  // Uncoalesced global accesses cost far more than bank conflicts.
  llvm::stable_sort(preferences, [](const Preference &a, const Preference &b) {
    return a.type.getSpace() < b.type.getSpace();
  });

  unsigned contiguous =
      preferences.empty() ? shape.size() - 1 : preferences[0].axis;
  SmallVector<unsigned> order = {contiguous};
  for (unsigned axis : llvm::reverse(llvm::seq<unsigned>(shape.size())))
    if (axis != contiguous)
      order.push_back(axis);

  auto isWarpLocal = [&](unsigned axis) {
    return llvm::is_contained(wishes.warpLocalAxes, axis);
  };
  SmallVector<unsigned> warpAxes = order;
  llvm::erase_if(warpAxes, isWarpLocal);
  int64_t lines = 1;
  for (unsigned axis : warpAxes)
    lines *= shape[axis];

  Dealer dealer(shape);
  if (warpAxes.size() < order.size())
    dealer.reserve(warpAxes, warps);
  const auto *across = llvm::find_if(preferences, [&](const Preference &other) {
    return other.axis != contiguous;
  });
  constexpr int64_t side = 8; // Of the matrices that ldmatrix moves.
  if (across != preferences.end() &&
      llvm::all_of(preferences, [&](const Preference &preference) {
        return preference.type.getSpace() == Space::Shared &&
               preference.vector == side &&
               preference.type.getElementBits() == 16;
      })) {
    // ldmatrix and stmatrix transpose for free.
    dealer.dealValues(contiguous, 2);
    dealer.dealThreads(contiguous, side / 2);
    dealer.dealThreads(across->axis, side);
    dealer.dealValues(contiguous, 2);
    dealer.dealValues(across->axis, 2);
  } else {
    // The narrowest vector keeps the accesses of the widest type coalesced.
    int64_t vector = preferences.empty() ? 2 : preferences[0].vector;
    for (const Preference &preference : preferences)
      vector = std::min(vector, preference.type.getElementsIn(maxVectorBytes));
    while (vector > 1 &&
           ShapedType::getNumElements(shape) < vector * warps * threadsPerWarp)
      vector /= 2;
    // A thread that holds whole lines needs no shuffles.
    int64_t word = preferences.empty()
                       ? 1
                       : preferences[0].type.getElementsIn(sharedBankBytes);
    while (!isWarpLocal(contiguous) && vector > std::max<int64_t>(word, 1) &&
           lines < vector * warps * threadsPerWarp)
      vector /= 2;
    dealer.dealValues(contiguous, vector);
    // A swizzle spreads eight rows over the banks, but not two parts of rows.
    bool goesDown = order.size() > 1 && !preferences.empty() &&
                    shape[order[1]] % side == 0 &&
                    preferences[0].type.getBytes(vector) == maxVectorBytes &&
                    preferences[0].type.getBytes(shape[contiguous]) <
                        preferences[0].swizzle;
    if (goesDown)
      dealer.dealThreads(order[1], side);
    dealer.dealThreads(order, threadsPerWarp / (goesDown ? side : 1));
  }
  dealer.dealWarps(warpAxes, warps);
  return dealer.finish();
}
