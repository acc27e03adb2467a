//===- BankConflicts.cpp - Lanes that take other turns --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/BankConflicts.h"

#include "truchet/Dialect/IR/Overlay.h"
#include "truchet/Target/Atoms.h"

#include <map>

using namespace mlir;
using namespace truchet;

namespace {
/// Register `i` of each half is the partner of register `i` of the other.
struct Swap {
  /// The lanes that have this bit start with the second half.
  int64_t laneBit;
  std::array<TileAccess, 2> halves;
  std::array<SmallVector<size_t>, 2> values;
};
} // namespace

/// Judges the first warp, at an origin that the swizzle leaves in place. As
/// many lanes go at once as would fill the banks.
static bool hasConflicts(const TileAccess &access, int64_t width) {
  Swizzle swizzle = getSwizzleOf(access.view.root.getDefiningOp<SharedOp>());
  int64_t lanes = sharedBanks / width;
  for (const Coordinate &position : access.registers) {
    if (position[0] % width != 0)
      continue;
    std::map<std::pair<int64_t, int64_t>, int64_t> served;
    for (int64_t lane : llvm::seq<int64_t>(threadsPerWarp)) {
      int64_t offset = evaluate(access.threads, lane, 1)[0] + position[0];
      int64_t word = swizzle(offset * sharedBankBytes) / sharedBankBytes;
      if (served.try_emplace({lane / lanes, word % sharedBanks}, word)
              .first->second != word)
        return true;
    }
  }
  return false;
}

/// `threads`, with `distance` added for those whose index has `bit`.
static std::optional<AxisLeaves> displace(ArrayRef<AxisLeaf> threads,
                                          int64_t bit, int64_t distance) {
  AxisLeaves leaves;
  for (int64_t period = 1; auto [extent, step, axis] : threads) {
    int64_t below = bit / period;
    if (below == 0 || below >= extent)
      leaves.push_back({extent, step, axis});
    else if (bit % period != 0 || extent % (2 * below) != 0)
      return std::nullopt;
    else
      leaves.append({{below, step, axis},
                     {2, below * step + distance, 0},
                     {extent / (2 * below), 2 * below * step, axis}});
    period *= extent;
  }
  return coalesce(leaves);
}

/// Pairs each register with the one that lies `distance` further.
static std::optional<Swap> makeSwap(const TileAccess &access, int64_t laneBit,
                                    int64_t distance) {
  Swap swap{laneBit, {access, access}};
  std::map<int64_t, size_t> rest;
  for (auto [value, position] : llvm::enumerate(access.registers))
    if (!rest.try_emplace(position[0], value).second)
      return std::nullopt;
  while (!rest.empty()) {
    auto low = rest.extract(rest.begin());
    auto high = rest.extract(low.key() + distance);
    if (!high)
      return std::nullopt;
    swap.values[0].push_back(low.mapped());
    swap.values[1].push_back(high.mapped());
  }
  for (auto [half, values, sign] :
       llvm::zip_equal(swap.halves, swap.values, std::array{1, -1})) {
    std::optional<AxisLeaves> threads =
        displace(access.threads, laneBit, sign * distance);
    if (!threads)
      return std::nullopt;
    half.threads = *threads;
    half.registers = llvm::map_to_vector(
        values, [&](size_t value) { return access.registers[value]; });
  }
  return swap;
}

static std::optional<Swap> findSwap(const TileAccess &access, int64_t width) {
  auto isNegative = [](AxisLeaf leaf) { return leaf.step < 0; };
  if (!isa<LoadOp, StoreOp>(access.op) || !access.layout || access.view.take ||
      access.guard || access.getBytes(1) != sharedBankBytes ||
      llvm::any_of(access.threads, isNegative) ||
      llvm::any_of(access.registers, [](auto &at) { return at[0] < 0; }) ||
      !hasConflicts(access, width))
    return std::nullopt;
  auto conflicts = [&](const TileAccess &half) {
    return hasConflicts(half, width);
  };
  for (int64_t distance = width; distance < sharedBanks; distance *= 2)
    for (int64_t bit = 1; bit < sharedBanks / width; bit *= 2)
      if (std::optional<Swap> swap = makeSwap(access, bit, distance);
          swap && llvm::none_of(swap->halves, conflicts))
        return swap;
  return std::nullopt;
}

SmallVector<Value> truchet::moveAroundConflicts(Emitter &emit,
                                                const TileAccess &access,
                                                int64_t width,
                                                ValueRange stored,
                                                MoveAccess move) {
  std::optional<Swap> swap = findSwap(access, width);
  if (!swap)
    return move(emit, access, stored);

  Value thread = emit.getThread();
  Value inOrder = emit.equals(
      arith::AndIOp::create(emit, thread, emit.constant(swap->laneBit)), 0);
  auto exchange = [&](SmallVector<Value> &elements) {
    for (auto [low, high] : llvm::zip_equal(swap->values[0], swap->values[1])) {
      Value first = elements[low], second = elements[high];
      elements[low] = arith::SelectOp::create(emit, inOrder, first, second);
      elements[high] = arith::SelectOp::create(emit, inOrder, second, first);
    }
  };

  SmallVector<Value> elements = stored;
  if (access.isStore()) {
    exchange(elements);
    for (auto [half, values] : llvm::zip_equal(swap->halves, swap->values))
      move(emit, half, llvm::map_to_vector(values, [&](size_t value) {
             return elements[value];
           }));
    return {};
  }
  elements.resize(access.registers.size());
  for (auto [half, values] : llvm::zip_equal(swap->halves, swap->values))
    for (auto [value, element] : llvm::zip_equal(values, move(emit, half, {})))
      elements[value] = element;
  exchange(elements);
  return elements;
}
