//===- AccessCost.cpp - What a load or a store costs ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/AccessCost.h"

#include "truchet/Dialect/IR/Overlay.h"
#include "truchet/Layout/Algebra.h"
#include "truchet/Target/Atoms.h"

#include <numeric>

using namespace mlir;
using namespace truchet;

static constexpr int64_t sectorBytes = 32;
/// A global access also takes an address, a predicate and a place in a queue.
static constexpr double globalInstructionCost = 4, sectorCost = 1;
static constexpr int64_t allBanksBytes = sharedBanks * sharedBankBytes;
/// The lanes that share a row of a matrix of `ldmatrix`, and the matrices that
/// one such instruction moves.
static constexpr int64_t lanesPerRow = sharedChunkBytes / sharedBankBytes;
static constexpr int64_t matricesPerInstruction = 4;

Placement::Placement(Value value, const ResolvedView &view)
    : type(cast<ViewType>(value.getType())), modes(view.modes),
      numAxes(view.numAxes), swizzle(getByteSwizzle(0)) {
  if (TakeOp take = view.take)
    for (auto [mode, extent] :
         llvm::enumerate(take.getIndices().getType().getShape()))
      modes[mode] = {{extent, 1, numAxes++}};
}

Placement Placement::get(Value value) {
  ResolvedView view = *ResolvedView::getPhysical(value);
  Placement placement(value, view);
  if (auto buffer = view.root.getDefiningOp<SharedOp>()) {
    placement.unitAxis = 0;
    placement.swizzleBytes = buffer.getSwizzle().value_or(0);
    placement.swizzle = getSwizzleOf(buffer);
  } else {
    placement.unitAxis = view.getUnitAxis();
  }
  if (placement.unitAxis)
    placement.alignment =
        std::gcd(placement.type.getElementsIn(view.getRootAlignment()),
                 view.getOriginDivisor(*placement.unitAxis));
  return placement;
}

std::optional<Placement> Placement::get(Value value, const Layout &layout,
                                        int64_t swizzleBytes) {
  ResolvedView view = *ResolvedView::getLogical(value);
  SmallVector<AxisLeaves, 3> buffer;
  for (const Layout &mode : layout.getModes())
    buffer.push_back(getAxisLeaves(coalesce(mode)));
  if (view.numAxes == 1)
    buffer = {getAxisLeaves(coalesce(layout))};

  int64_t alignment = view.root.getType().getElementsIn(maxVectorBytes);
  for (auto [axis, mode] : llvm::enumerate(buffer))
    if (int64_t divisor = view.getOriginDivisor(axis))
      alignment = std::gcd(alignment, getDivisorAlong(mode, 0, divisor));
  for (AxisLeaves &mode : view.modes) {
    std::optional<AxisLeaves> physical = composeByMode(buffer, mode);
    if (!physical)
      return std::nullopt;
    mode = coalesce(*physical);
  }
  view.numAxes = 1;

  Placement placement(value, view);
  placement.unitAxis = 0;
  placement.alignment = alignment;
  placement.swizzleBytes = swizzleBytes;
  placement.swizzle = getByteSwizzle(swizzleBytes);
  return placement;
}

std::optional<unsigned> Placement::findContiguousMode() const {
  for (auto [index, mode] : llvm::enumerate(modes))
    if (!mode.empty() && mode.front().axis == unitAxis &&
        mode.front().step == 1)
      return index;
  return std::nullopt;
}

int64_t Placement::getWidestVector() const {
  std::optional<unsigned> contiguous = findContiguousMode();
  if (!contiguous)
    return 1;
  int64_t vector = std::gcd(alignment, type.getElementsIn(maxVectorBytes));
  // A mode's last leaf keeps counting, into the padding of a tile.
  if (modes[*contiguous].size() > 1)
    vector = std::gcd(vector, modes[*contiguous].front().extent);
  for (const AxisLeaves &mode : modes)
    for (const AxisLeaf &leaf : mode)
      if (leaf.axis == unitAxis && leaf.step != 1 && leaf.extent != 1)
        vector = std::gcd(vector, leaf.step);
  return vector;
}

int64_t Placement::getVector(ArrayRef<AxisLeaf> threads,
                             ArrayRef<AxisLeaf> values) const {
  const auto *run = llvm::find_if(values, [&](const AxisLeaf &leaf) {
    return leaf.axis == unitAxis && leaf.step == 1;
  });
  if (run == values.end())
    return 1;
  int64_t vector = std::gcd(std::gcd(alignment, run->extent),
                            type.getElementsIn(maxVectorBytes));
  for (ArrayRef<AxisLeaf> leaves : {threads, values})
    for (const AxisLeaf &leaf : leaves)
      if (&leaf != run && leaf.axis == unitAxis)
        vector = std::gcd(vector, leaf.step);
  return vector;
}

/// Of the first warp's first instruction.
int64_t Placement::countSectors(ArrayRef<AxisLeaf> threads) const {
  SmallVector<Coordinate, threadsPerWarp> sectors;
  for (int64_t lane : llvm::seq<int64_t>(threadsPerWarp)) {
    Coordinate &place = sectors.emplace_back(evaluate(threads, lane, numAxes));
    if (unitAxis)
      place[*unitAxis] =
          type.getBytes(std::abs(place[*unitAxis])) / sectorBytes;
  }
  llvm::sort(sectors);
  return llvm::unique(sectors) - sectors.begin();
}

/// Likewise. As many lanes go at once as would fill the banks.
int64_t Placement::countTrips(ArrayRef<AxisLeaf> threads,
                              int64_t vector) const {
  int64_t together =
      allBanksBytes / std::max<int64_t>(type.getBytes(vector), sharedBankBytes);
  int64_t trips = 0;
  for (int64_t first = 0; first < threadsPerWarp; first += together) {
    SmallVector<int64_t, threadsPerWarp> words;
    for (int64_t lane : llvm::seq(first, first + together)) {
      int64_t offset = std::abs(evaluate(threads, lane, numAxes).front());
      words.push_back(swizzle(type.getBytes(offset)) / sharedBankBytes);
    }
    llvm::sort(words);
    words.erase(llvm::unique(words), words.end());
    std::array<int64_t, sharedBanks> requests = {};
    for (int64_t word : words)
      ++requests[word % sharedBanks];
    trips += *llvm::max_element(requests);
  }
  return trips;
}

double Placement::getSharedCost(ArrayRef<AxisLeaf> threads,
                                ArrayRef<AxisLeaf> values) const {
  int64_t vector = getVector(threads, values);
  double instructions = double(getSize(values)) / double(vector);
  double trips = instructions * double(countTrips(threads, vector));

  // A plain matrix gives each lane a word of a row, and a transposed one an
  // element of each of two rows.
  auto getStep = [&](int64_t lane) {
    return evaluate(threads, lane, numAxes).front();
  };
  int64_t word = type.getElementsIn(sharedBankBytes);
  if (alignment % type.getElementsIn(sharedChunkBytes) != 0)
    return instructions + trips;
  if (vector == word && getStep(1) == word && getStep(2) == 2 * word)
    return instructions / matricesPerInstruction + trips;
  if (word == 2 && vector == 1 && getStep(lanesPerRow) == 1 &&
      getStep(threadsPerWarp / 2) == lanesPerRow)
    return (instructions / matricesPerInstruction + trips) / double(word);
  return instructions + trips;
}

std::optional<double> Placement::getCost(const TileLayout &layout) const {
  AxisLeaves all(layout.getThreads());
  llvm::append_range(all, layout.getValues());
  if (!composeByMode(modes, all))
    return std::nullopt;
  AxisLeaves threads = *composeByMode(modes, layout.getThreads());
  AxisLeaves values = coalesce(*composeByMode(modes, layout.getValues()));
  if (getVector(threads, values) < type.getElementsIn(1))
    return std::nullopt;
  if (type.getSpace() == Space::Shared)
    return getSharedCost(threads, values);
  int64_t instructions = getSize(values) / getVector(threads, values);
  return double(instructions) *
         (globalInstructionCost + sectorCost * double(countSectors(threads)));
}
