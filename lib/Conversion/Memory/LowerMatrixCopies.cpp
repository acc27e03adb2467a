//===- LowerMatrixCopies.cpp - ldmatrix and stmatrix ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// These move up to four matrices of eight 16-byte rows. Lane `l` gives the
// address of row `l % 8` of matrix `l / 8`, and holds one word of each matrix:
//
//     plain        bytes 4 * (l % 4) to 4 * (l % 4) + 3 of row l / 4
//     transposed   half-word l / 4 of rows 2 * (l % 4) and 2 * (l % 4) + 1
//
// Rows may lie anywhere. So the pass evaluates where each thread's elements
// lie, and takes any access that has one of these two forms.
//
//===----------------------------------------------------------------------===//

#include "Memory/TileAccess.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Target/Atoms.h"

#include <map>
#include <numeric>

namespace truchet {
#define GEN_PASS_DEF_LOWERMATRIXCOPIES
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static constexpr int matrixRows = 8;
static constexpr int lanesPerRow = threadsPerWarp / matrixRows;
static constexpr int maxMatrices = 4;

namespace {
/// Registers that move together, in the order of their bits, by the offset of
/// the first.
using Groups = std::map<int64_t, SmallVector<unsigned, 8>>;

struct Plan {
  bool transposed;
  /// One for each instruction.
  Groups groups;
  /// The offset of the row whose address each thread gives.
  AxisLeaves rows;
};
} // namespace

/// Joins each group with the one that lies `distance` further, if all pair up.
static bool join(Groups &groups, int64_t distance) {
  if (distance <= 0)
    return false;
  Groups rest = groups, joined;
  while (!rest.empty()) {
    auto low = rest.extract(rest.begin());
    auto high = rest.extract(low.key() + distance);
    if (!high)
      return false;
    low.mapped().append(high.mapped());
    joined.insert(std::move(low));
  }
  groups = std::move(joined);
  return true;
}

/// Joins groups with their nearest neighbours in the tile, and returns the
/// distance. Rows win a tie, which gives the register order of an MMA operand.
static std::optional<int64_t> joinNearest(Groups &groups,
                                          const TileAccess &access) {
  SmallVector<std::tuple<int64_t, int64_t, int64_t>> candidates;
  std::optional<unsigned> contiguous = access.view.findContiguousMode();
  for (auto &[offset, registers] : groups) {
    Coordinate place = access.layout->getValueCoordinate(registers.front());
    // A matrix is as wide as it is high, whatever the size of its elements.
    for (auto [mode, position] : llvm::enumerate(place))
      position = mode == contiguous ? access.getBytes(position)
                                    : position * sharedChunkBytes / matrixRows;
    candidates.emplace_back(std::reduce(place.begin(), place.end()),
                            -place.front(), offset - groups.begin()->first);
  }
  llvm::sort(candidates);
  for (auto [nearness, tie, distance] : candidates)
    if (join(groups, distance))
      return distance;
  return std::nullopt;
}

/// The leaves whose values are `table`, if there are any.
static std::optional<AxisLeaves> fitLeaves(ArrayRef<int64_t> table) {
  AxisLeaves leaves;
  auto size = static_cast<int64_t>(table.size());
  for (int64_t period = 1; period < size; period *= leaves.back().extent) {
    int64_t extent = 2;
    while (period * extent < size &&
           table[period * extent] == table[period] * extent)
      ++extent;
    leaves.push_back({extent, table[period], 0});
  }
  if (getSize(leaves) != size)
    return std::nullopt;
  for (auto [index, value] : llvm::enumerate(table))
    if (evaluate(leaves, index, 1)[0] != value)
      return std::nullopt;
  return leaves;
}

static std::optional<Plan> match(const TileAccess &access, bool transposed) {
  int64_t perRow = access.getElementsIn(sharedChunkBytes);
  int64_t perWord = perRow / lanesPerRow;
  // The neighbours in a row that one lane holds of a matrix.
  int64_t run = transposed ? perWord / 2 : perWord;
  if (run == 0)
    return std::nullopt;

  auto offsetOf = [&](int64_t thread) {
    return evaluate(access.threads, thread, 1)[0];
  };
  int64_t numThreads = access.layout->getNumThreads();
  for (int64_t thread : llvm::seq(numThreads)) {
    int64_t column = transposed ? thread % threadsPerWarp / lanesPerRow
                                : thread % lanesPerRow;
    int64_t row = offsetOf(thread - column * (transposed ? lanesPerRow : 1));
    if (row % perRow != 0 || offsetOf(thread) != row + column * run)
      return std::nullopt;
  }

  Groups groups;
  for (auto [index, position] : llvm::enumerate(access.registers))
    groups[position[0]].push_back(index);
  if (groups.size() != access.registers.size())
    return std::nullopt;

  for (int64_t width = 1; width < run; width *= 2)
    if (!join(groups, width))
      return std::nullopt;

  // The distance between the two halves of a transposed word.
  int64_t oddRow = 0;
  if (transposed) {
    // They are neighbours in the tile, along whichever axis has them.
    auto getDistance = [&](size_t value) {
      return llvm::sum_of(access.layout->getValueCoordinate(value));
    };
    std::optional<size_t> partner;
    for (size_t value : llvm::seq<size_t>(1, access.registers.size())) {
      int64_t offset = access.registers[value][0] - access.registers[0][0];
      bool isInRun = offset > 0 && offset < run;
      if (!isInRun && (!partner || getDistance(value) < getDistance(*partner)))
        partner = value;
    }
    if (!partner)
      return std::nullopt;
    oddRow = access.registers[*partner][0] - access.registers[0][0];
    if (oddRow % perRow != 0 || !join(groups, oddRow))
      return std::nullopt;
  }
  if (llvm::any_of(groups,
                   [&](auto &word) { return word.first % perRow != 0; }))
    return std::nullopt;

  SmallVector<int64_t, maxMatrices> matrices = {0};
  while (matrices.size() < maxMatrices) {
    std::optional<int64_t> distance = joinNearest(groups, access);
    if (!distance)
      break;
    for (size_t index : llvm::seq(matrices.size()))
      matrices.push_back(matrices[index] + *distance);
  }

  SmallVector<int64_t> rows;
  for (int64_t thread : llvm::seq(numThreads)) {
    int64_t lane = thread % threadsPerWarp, row = lane % matrixRows;
    int64_t holder = thread - lane + (transposed ? row / 2 : row * lanesPerRow);
    rows.push_back(offsetOf(holder) + row % 2 * oddRow +
                   matrices[lane / matrixRows % matrices.size()]);
  }
  std::optional<AxisLeaves> leaves = fitLeaves(rows);
  if (!leaves)
    return std::nullopt;
  return Plan{transposed, std::move(groups), *leaves};
}

static void lower(const TileAccess &access, const Plan &plan) {
  Emitter emit(access.op);
  SharedAddresses addresses(emit, access, plan.rows);
  auto order = plan.transposed ? NVVM::MMALayout::col : NVVM::MMALayout::row;
  auto shape = emit.getAttr<NVVM::LdStMatrixShapeAttr>(matrixRows, matrixRows);
  auto unit = NVVM::LdStMatrixEltType::B16;

  SmallVector<Value> elements(access.registers.size());
  if (access.isStore())
    elements = access.getStored(emit);
  for (const auto &[offset, registers] : plan.groups) {
    Value pointer = addresses.getPointer(offset);
    if (access.isStore()) {
      SmallVector<Value> stored;
      for (unsigned index : registers)
        stored.push_back(elements[index]);
      NVVM::StMatrixOp::create(emit, pointer, emit.packWords(stored), order,
                               shape, unit);
      continue;
    }
    int64_t count = access.getBytes(registers.size()) / 4;
    Type type = emit.getI32Type();
    if (count > 1)
      type = LLVM::LLVMStructType::getLiteral(emit.getContext(),
                                              SmallVector<Type>(count, type));
    Value all = NVVM::LdMatrixOp::create(emit, type, pointer, count, order,
                                         shape, unit);
    SmallVector<Value> words;
    for (int64_t index : llvm::seq(count))
      words.push_back(count > 1 ? LLVM::ExtractValueOp::create(emit, all, index)
                                : all);
    for (auto [index, element] :
         llvm::zip(registers, emit.unpackWords(words, access.getElementType())))
      elements[index] = element;
  }
  access.replace(emit, elements);
}

static bool isCandidate(const TileAccess &access) {
  if (!access.isShared() || !access.layout || access.view.peer ||
      access.view.take || access.getAtomic() || access.isPadded() ||
      access.getSharedAlignment() < sharedChunkBytes)
    return false;
  // Every lane of a stmatrix stores, so it would store replicas twice.
  return !access.isStore() || !access.layout->isReplicated();
}

namespace {
struct LowerMatrixCopies
    : truchet::impl::LowerMatrixCopiesBase<LowerMatrixCopies> {
  void runOnOperation() override {
    for (Operation *op : getLoadsAndStores(getOperation())) {
      FailureOr<TileAccess> access = TileAccess::get(op);
      if (failed(access))
        return signalPassFailure();
      if (!isCandidate(*access))
        continue;
      std::optional<Plan> plan = match(*access, /*transposed=*/false);
      if (!plan)
        plan = match(*access, /*transposed=*/true);
      if (plan)
        lower(*access, *plan);
    }
  }
};
} // namespace
