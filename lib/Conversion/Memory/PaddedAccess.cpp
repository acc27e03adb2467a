//===- PaddedAccess.cpp - Accesses that skip padding ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/PaddedAccess.h"

#include <map>
#include <numeric>

using namespace mlir;
using namespace truchet;

namespace {
/// The threads' own coordinates along an axis are multiples of `step`, and less
/// than `end`.
struct Reach {
  int64_t step = 0, end = 1;
};

/// Which threads have a register within the view.
struct Guard {
  /// Those whose own coordinates are less than these.
  Coordinate limits;
  /// Whether the view ends within the register's vector. Such registers are
  /// moved apart, so that the others keep their vectors.
  bool isCut = false;
  bool operator<(const Guard &other) const {
    return std::tie(isCut, other.limits) < std::tie(other.isCut, limits);
  }
};
} // namespace

static SmallVector<Reach> getReaches(const TileLayout &layout) {
  SmallVector<Reach> reaches(layout.getShape().size());
  for (const AxisLeaf &leaf : layout.getThreads()) {
    Reach &reach = reaches[leaf.axis];
    reach.step = std::gcd(reach.step, leaf.step);
    reach.end += (leaf.extent - 1) * leaf.step;
  }
  return reaches;
}

static Guard getGuard(const TileAccess &access, ArrayRef<Reach> reaches,
                      int64_t value) {
  Guard guard;
  for (auto [reach, extent, place] : llvm::zip_equal(
           reaches, access.extents, access.layout->getValueCoordinate(value))) {
    auto getLimit = [&](int64_t at) {
      int64_t room = std::max<int64_t>(extent - at, 0);
      return std::min<int64_t>(
          llvm::alignTo(room, std::max<int64_t>(reach.step, 1)), reach.end);
    };
    guard.limits.push_back(getLimit(place));
    int64_t vector = std::gcd(reach.step, access.getElementsIn(maxVectorBytes));
    int64_t start = place - place % vector;
    guard.isCut |= getLimit(start) != getLimit(start + vector - 1);
  }
  return guard;
}

SmallVector<Value> truchet::moveAroundPadding(Emitter &emit,
                                              const TileAccess &access,
                                              ValueRange stored,
                                              MoveAccess move) {
  if (!access.isPadded())
    return move(emit, access, stored);
  SmallVector<Reach> reaches = getReaches(*access.layout);
  std::map<Guard, SmallVector<size_t>> parts;
  for (size_t value : llvm::seq(access.registers.size()))
    if (Guard guard = getGuard(access, reaches, value);
        !llvm::is_contained(guard.limits, 0))
      parts[guard].push_back(value);

  SmallVector<Value> loaded;
  if (access.givesResult())
    loaded.assign(access.registers.size(),
                  arith::ConstantOp::create(
                      emit, emit.getZeroAttr(access.getElementType())));
  SmallVector<Value> thread = emit.evaluate(access.layout->getThreads(),
                                            emit.getThread(), reaches.size());
  for (const auto &[guard, values] : parts) {
    TileAccess part = access;
    part.registers.clear();
    SmallVector<Value> given;
    for (size_t value : values) {
      part.registers.push_back(access.registers[value]);
      if (access.isStore())
        given.push_back(stored[value]);
    }
    for (auto [place, limit, reach] :
         llvm::zip_equal(thread, guard.limits, reaches)) {
      if (limit == reach.end)
        continue;
      Value isInside = emit.below(place, emit.constant(limit));
      part.guard = part.guard ? emit.both(part.guard, isInside) : isInside;
    }
    for (auto [value, element] : llvm::zip(values, move(emit, part, given)))
      loaded[value] = element;
  }
  return loaded;
}
