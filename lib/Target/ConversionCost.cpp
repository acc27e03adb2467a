//===- ConversionCost.cpp - The cheapest way to another layout ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Target/ConversionCost.h"

#include "truchet/Layout/Warp.h"
#include "truchet/Target/Atoms.h"
#include "truchet/Target/Target.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/MathExtras.h"

#include <climits>

using namespace llvm;
using namespace truchet;

static constexpr int64_t allBanksBytes = sharedBanks * sharedBankBytes;
/// What a barrier costs, in instructions.
static constexpr int64_t barrierCost = 32;
/// A shuffle is an instruction and a trip through the banks.
static constexpr int64_t shuffleCost = 2;

//===----------------------------------------------------------------------===//
// The store and the load
//===----------------------------------------------------------------------===//

/// Positions in the list of a conversion's digits.
using DigitList = SmallVector<unsigned, 8>;

namespace {
/// How one side reaches a buffer whose fastest digits are given.
struct Reach {
  /// The digits in which the accesses that share a trip through the banks
  /// differ, apart from the given ones.
  DigitList parallel;
  int64_t instructions;
  /// Without conflicts.
  int64_t trips;
};

/// The store or the load.
class Side {
public:
  Side(ArrayRef<Digit> digits, DigitPlace Digit::*place, int64_t values,
       int64_t elementBytes, bool allowsMatrices)
      : digits(digits), place(place), values(values),
        elementBytes(elementBytes), allowsMatrices(allowsMatrices) {}

  /// The fastest digits that would suit this side.
  SmallVector<DigitList> proposeRows() const;
  Reach reach(ArrayRef<unsigned> row) const;

private:
  bool isValue(unsigned digit) const {
    return (digits[digit].*place).kind == DigitPlace::Value;
  }
  /// The digits of the threads from weight `first` up to `end`, fastest first.
  DigitList getLanes(int64_t first, int64_t end) const;
  /// Whether `row` ends in exactly the lanes' bits from `first` up to `end`.
  bool endsInLanes(ArrayRef<unsigned> row, int64_t first, int64_t end) const;
  std::optional<DigitList> findMatrixRows(ArrayRef<unsigned> row) const;

  ArrayRef<Digit> digits;
  DigitPlace Digit::*place;
  int64_t values, elementBytes;
  bool allowsMatrices;
};
} // namespace

/// A matrix's row of 16 bytes lies in four lanes, or transposed in the other
/// eight.
static constexpr int64_t lanesPerRow = sharedChunkBytes / sharedBankBytes;

DigitList Side::getLanes(int64_t first, int64_t end) const {
  DigitList lanes;
  for (auto [index, digit] : enumerate(digits)) {
    auto [kind, weight] = digit.*place;
    if (kind == DigitPlace::Thread && first <= weight && weight < end)
      lanes.push_back(index);
  }
  sort(lanes, [&](unsigned a, unsigned b) {
    return (digits[a].*place).weight < (digits[b].*place).weight;
  });
  return lanes;
}

bool Side::endsInLanes(ArrayRef<unsigned> row, int64_t first,
                       int64_t end) const {
  DigitList lanes = getLanes(first, end);
  return first << lanes.size() == end &&
         row.take_back(lanes.size()) == ArrayRef(lanes);
}

SmallVector<DigitList> Side::proposeRows() const {
  auto isBit = [&](unsigned digit) { return digits[digit].leaf.extent == 2; };
  DigitList own =
      filter_to_vector<8>(seq<unsigned>(digits.size()), [&](unsigned digit) {
        return isValue(digit) && isBit(digit);
      });
  // Those that make vectors for both sides come first.
  std::stable_partition(own.begin(), own.end(), [&](unsigned digit) {
    return digits[digit].from.kind == digits[digit].to.kind;
  });

  SmallVector<DigitList> rows;
  auto addMatrixRow = [&](DigitList row, ArrayRef<unsigned> lanes) {
    append_range(row, lanes);
    if (all_of(row, isBit) && findMatrixRows(row))
      rows.push_back(row);
  };
  for (size_t count = 0;
       count <= own.size() && elementBytes << count <= sharedChunkBytes;
       ++count) {
    DigitList vector(ArrayRef(own).take_front(count));
    rows.push_back(vector);
    addMatrixRow(vector, getLanes(1, lanesPerRow));
  }
  addMatrixRow({}, getLanes(lanesPerRow, threadsPerWarp));
  return rows;
}

/// The digits that count a matrix's rows, if `ldmatrix` or `stmatrix` fits.
std::optional<DigitList> Side::findMatrixRows(ArrayRef<unsigned> row) const {
  if (!allowsMatrices || elementBytes << row.size() != sharedChunkBytes)
    return std::nullopt;
  if (endsInLanes(row, 1, lanesPerRow) &&
      all_of(row.drop_back(Log2_64(lanesPerRow)),
             [&](unsigned digit) { return isValue(digit); }))
    return getLanes(lanesPerRow, threadsPerWarp);
  if (2 * elementBytes != sharedBankBytes ||
      !endsInLanes(row, lanesPerRow, threadsPerWarp))
    return std::nullopt;
  // The halves of a word are the values that are nearest in the tile.
  std::optional<unsigned> half;
  for (auto [index, digit] : enumerate(digits))
    if (isValue(index) && (!half || digit.leaf.step < digits[*half].leaf.step))
      half = index;
  if (!half || digits[*half].leaf.extent != 2)
    return std::nullopt;
  DigitList rows = getLanes(1, lanesPerRow);
  rows.insert(rows.begin(), *half);
  return rows;
}

Reach Side::reach(ArrayRef<unsigned> row) const {
  int64_t bytes = values * elementBytes;
  if (std::optional<DigitList> rows = findMatrixRows(row))
    return {*rows, divideCeilSigned(bytes, int64_t(sharedChunkBytes)),
            bytes / sharedBankBytes};
  int64_t vectorBytes =
      elementBytes
      << row.take_while([&](unsigned digit) { return isValue(digit); }).size();
  int64_t lanes =
      std::min<int64_t>(threadsPerWarp, allBanksBytes / vectorBytes);
  DigitList parallel = getLanes(1, lanes);
  erase_if(parallel, [&](unsigned digit) { return is_contained(row, digit); });
  int64_t instructions = bytes / vectorBytes;
  return {parallel, instructions, instructions * (threadsPerWarp / lanes)};
}

//===----------------------------------------------------------------------===//
// The buffer
//===----------------------------------------------------------------------===//

namespace {
struct Buffer {
  /// In bytes, for each digit.
  SmallVector<int64_t> strides;
  int64_t cost;
};
} // namespace

static Buffer layOut(ArrayRef<Digit> digits, ArrayRef<unsigned> row,
                     const Reach &store, const Reach &load,
                     int64_t elementBytes) {
  SmallVector<int64_t> strides(digits.size(), 0);
  int64_t end = elementBytes;
  auto append = [&](unsigned digit) {
    if (strides[digit] != 0)
      return;
    strides[digit] = end;
    end *= digits[digit].leaf.extent;
  };
  for_each(row, append);
  for (const Reach *side : {&store, &load})
    for (unsigned digit : side->parallel)
      if (end < allBanksBytes)
        append(digit);

  // The steps through the banks that the load's lanes do not take yet.
  SmallVector<int64_t> freeSteps;
  for (unsigned digit : store.parallel)
    if (strides[digit] >= sharedBankBytes &&
        !is_contained(load.parallel, digit))
      freeSteps.push_back(strides[digit]);
  DigitList padded = filter_to_vector<8>(
      load.parallel, [&](unsigned digit) { return strides[digit] == 0; });
  padded.truncate(std::min(padded.size(), freeSteps.size()));
  for (unsigned digit : seq<unsigned>(digits.size()))
    if (!is_contained(padded, digit))
      append(digit);
  for (auto [digit, step] : zip(padded, freeSteps)) {
    end = alignTo(end, allBanksBytes, step);
    append(digit);
  }

  int64_t cost = 0;
  for (const Reach *side : {&store, &load}) {
    int64_t trips = side->trips;
    for (unsigned digit : side->parallel)
      if (strides[digit] >= allBanksBytes &&
          (side == &store || !is_contained(padded, digit)))
        trips *= digits[digit].leaf.extent;
    cost += side->instructions + trips;
  }
  return {strides, cost};
}

static int64_t getStoredBytes(int64_t elementBits) {
  return divideCeil(elementBits, CHAR_BIT);
}

static Buffer chooseBuffer(ArrayRef<Digit> digits, const TileLayout &from,
                           const TileLayout &to, int64_t elementBytes) {
  // Every lane of a stmatrix stores, so it does not serve replicas.
  Side store(digits, &Digit::from, from.getNumValues(), elementBytes,
             /*allowsMatrices=*/!from.isReplicated());
  Side load(digits, &Digit::to, to.getNumValues(), elementBytes,
            /*allowsMatrices=*/true);
  std::optional<Buffer> best;
  for (const Side *side : {&store, &load})
    for (const DigitList &row : side->proposeRows()) {
      Buffer buffer =
          layOut(digits, row, store.reach(row), load.reach(row), elementBytes);
      if (!best || buffer.cost < best->cost)
        best = std::move(buffer);
    }
  return *best;
}

Layout truchet::getScratchLayout(const TileLayout &from, const TileLayout &to,
                                 int64_t elementBits) {
  SmallVector<Digit> digits = getDigits(from, to);
  int64_t elementBytes = getStoredBytes(elementBits);
  Buffer buffer = chooseBuffer(digits, from, to, elementBytes);
  SmallVector<AxisLeaves> modes(from.getShape().size());
  for (auto [digit, stride] : zip_equal(digits, buffer.strides))
    modes[digit.leaf.axis].push_back(
        {digit.leaf.extent, stride / elementBytes, 0});
  return Layout::fromModes(map_to_vector(modes, [](const AxisLeaves &mode) {
    return applyStrides(coalesce(mode), {1});
  }));
}

//===----------------------------------------------------------------------===//
// The choice
//===----------------------------------------------------------------------===//

static int64_t getShuffleCost(const ShufflePlan &plan, int64_t elementBits) {
  int64_t kept = getSize(plan.keptFrom);
  if (elementBits == 16 && plan.transposesMatrices())
    return kept * shuffleCost;
  int64_t words = divideCeil(kept * elementBits, sharedBankBytes * CHAR_BIT)
                  << plan.gathers.size();
  // A pick that rides on a gather is a select on either side of the shuffle.
  int64_t riding = count_if(plan.gathers, [](const ShufflePlan::Gather &each) {
    return each.pick.has_value();
  });
  return words * (shuffleCost + 2 * riding);
}

ConversionCost truchet::getConversionCost(const TileLayout &from,
                                          const TileLayout &to,
                                          int64_t elementBits) {
  std::optional<ShufflePlan> plan = ShufflePlan::get(from, to);
  if (from == to || (plan && plan->staysInThreads()))
    return {ConversionWay::Registers, 0};
  int64_t memory = barrierCost + chooseBuffer(getDigits(from, to), from, to,
                                              getStoredBytes(elementBits))
                                     .cost;
  // Memory also takes room, and makes the warps wait for one another.
  constexpr int64_t shufflesAdvantage = 2;
  if (plan)
    if (int64_t shuffles = getShuffleCost(*plan, elementBits);
        shuffles <= shufflesAdvantage * memory)
      return {ConversionWay::Shuffles, shuffles};
  return {ConversionWay::Memory, memory};
}
