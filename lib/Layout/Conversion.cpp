//===- Conversion.cpp - From one tile layout to another -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/Conversion.h"

#include "truchet/Layout/Warp.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"

using namespace llvm;
using namespace truchet;

//===----------------------------------------------------------------------===//
// Digits
//===----------------------------------------------------------------------===//

/// Whether a digit of `layout` can start with `step` along `axis`.
static bool canCut(const TileLayout &layout, unsigned axis, int64_t step) {
  auto suits = [&](const AxisLeaf &leaf) {
    auto divides = [&](int64_t end) {
      return std::max(end, step) % std::min(end, step) == 0;
    };
    return leaf.axis != axis || leaf.step == 0 ||
           (divides(leaf.step) && divides(leaf.step * leaf.extent));
  };
  return all_of(layout.getThreads(), suits) &&
         all_of(layout.getValues(), suits);
}

static std::optional<int64_t> findWeight(ArrayRef<AxisLeaf> leaves,
                                         const AxisLeaf &digit) {
  int64_t weight = 1;
  for (const AxisLeaf &leaf : leaves) {
    if (leaf.axis == digit.axis && leaf.step <= digit.step &&
        digit.step * digit.extent <= leaf.step * leaf.extent)
      return weight * (digit.step / leaf.step);
    weight *= leaf.extent;
  }
  return std::nullopt;
}

static DigitPlace findPlace(const TileLayout &layout, const AxisLeaf &digit) {
  if (std::optional<int64_t> weight = findWeight(layout.getValues(), digit))
    return {DigitPlace::Value, *weight};
  if (std::optional<int64_t> weight = findWeight(layout.getThreads(), digit))
    return {DigitPlace::Thread, *weight};
  return {DigitPlace::Mixed, 0};
}

SmallVector<Digit> truchet::getDigits(const TileLayout &from,
                                      const TileLayout &to) {
  assert(from.getShape() == to.getShape() && "they are of different tiles");
  SmallVector<Digit> digits;
  for (unsigned axis : reverse(seq<unsigned>(from.getShape().size()))) {
    int64_t length = from.getShape()[axis];
    for (int64_t step = 1; step < length;) {
      int64_t next = 2 * step;
      while (length % next != 0 || !canCut(from, axis, next) ||
             !canCut(to, axis, next))
        next += step;
      AxisLeaf leaf = {next / step, step, axis};
      digits.push_back({leaf, findPlace(from, leaf), findPlace(to, leaf)});
      step = next;
    }
  }
  return digits;
}

//===----------------------------------------------------------------------===//
// Shuffles
//===----------------------------------------------------------------------===//

static bool isLaneBit(int64_t weight, int64_t extent) {
  return extent == 2 && threadsPerWarp % (weight * extent) == 0;
}

/// The bits of a lane's index that only tell replicas apart.
static int64_t getReplicaBits(const TileLayout &layout) {
  int64_t bits = 0, weight = 1;
  for (const AxisLeaf &leaf : layout.getThreads()) {
    for (int64_t bit = 1; leaf.step == 0 && bit < threadsPerWarp; bit *= 2)
      if (bit % weight == 0 && weight * leaf.extent % (2 * bit) == 0)
        bits |= bit;
    weight *= leaf.extent;
  }
  return bits;
}

/// The bits of a lane's index on which the digit that makes `pick` depends.
static int64_t getDecidingBits(const ShufflePlan::Pick &pick) {
  int64_t bits = 0;
  for (int64_t bit = 1; bit < threadsPerWarp; bit *= 2)
    if (pick.threadWeight % (2 * bit) != 0 &&
        bit % (pick.threadWeight * pick.extent) != 0)
      bits |= bit;
  return bits;
}

/// Lets the sender make a pick that the receiver decides: by taking the element
/// from the replica that has the same bit, or else on a gather.
static bool carry(ShufflePlan &plan, ShufflePlan::Pick pick,
                  int64_t &spareBits) {
  if (!isLaneBit(pick.threadWeight, pick.extent))
    return false;
  if (int64_t bit = spareBits & -spareBits) {
    spareBits -= bit;
    plan.moves.push_back({bit, pick.threadWeight});
    plan.picks.push_back({pick.extent, bit, pick.valueWeight});
    return true;
  }
  // Where the two trade the same bit, one round stays within each thread.
  auto *gather = find_if(plan.gathers, [&](const ShufflePlan::Gather &each) {
    return !each.pick && each.laneBit == pick.threadWeight;
  });
  if (gather == plan.gathers.end())
    gather = find_if(plan.gathers, [](const ShufflePlan::Gather &each) {
      return !each.pick;
    });
  if (gather == plan.gathers.end())
    return false;
  gather->pick = pick;
  return true;
}

std::optional<ShufflePlan> ShufflePlan::get(const TileLayout &from,
                                            const TileLayout &to) {
  ShufflePlan plan;
  SmallVector<Pick> picks;
  // The bits in which a sender's lane may differ from its receiver's.
  int64_t changedBits = 0;
  for (const auto &[leaf, source, result] : getDigits(from, to)) {
    if (source.kind == DigitPlace::Mixed || result.kind == DigitPlace::Mixed)
      return std::nullopt;
    bool toValue = result.kind == DigitPlace::Value;
    if (source.kind == DigitPlace::Value && toValue) {
      plan.keptFrom.push_back({leaf.extent, source.weight, 0});
      plan.keptTo.push_back({leaf.extent, result.weight, 0});
    } else if (source.kind == DigitPlace::Value) {
      picks.push_back({leaf.extent, result.weight, source.weight});
    } else if (source != result) {
      if (!isLaneBit(source.weight, leaf.extent))
        return std::nullopt;
      changedBits |= source.weight;
      if (toValue)
        plan.gathers.push_back({source.weight, result.weight, std::nullopt});
      else
        plan.moves.push_back({source.weight, result.weight});
    }
  }

  int64_t spareBits = getReplicaBits(from);
  SmallVector<Pick> carried;
  for (const Pick &pick : picks) {
    int64_t bits = getDecidingBits(pick);
    if (bits & changedBits) {
      carried.push_back(pick);
      continue;
    }
    plan.picks.push_back(pick);
    spareBits &= ~bits;
  }
  for (const Pick &pick : carried)
    if (!carry(plan, pick, spareBits))
      return std::nullopt;
  return plan;
}

bool ShufflePlan::transposesMatrices() const {
  // Four lanes hold a row, a pair of elements each.
  constexpr int64_t rowBit = 4;
  constexpr std::pair<int64_t, int64_t> tradedBits[] = {{1, 8}, {2, 16}};
  auto hasMove = [&](int64_t laneBit, int64_t threadBit) {
    return any_of(moves, [&](const Move &move) {
      return move.laneBit == laneBit && move.threadBit == threadBit;
    });
  };
  return gathers.size() == 1 && gathers.front().laneBit == rowBit &&
         gathers.front().pick && gathers.front().pick->threadWeight == rowBit &&
         all_of(tradedBits, [&](auto bits) {
           return hasMove(bits.first, bits.second) &&
                  hasMove(bits.second, bits.first);
         });
}
