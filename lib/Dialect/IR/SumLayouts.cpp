//===- SumLayouts.cpp - How tiles reach the sums of MMAs ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The instruction fixes what each thread of a warpgroup holds. It leaves open
// how several warpgroups share the sums: in ranges of columns, in blocks that
// they take in turn, or each with all of them.
//
//===----------------------------------------------------------------------===//

#include "Transfer.h"
#include "truchet/Dialect/IR/Mma.h"
#include "truchet/Dialect/IR/Remarks.h"
#include "truchet/Dialect/IR/TensorMemory.h"

using namespace mlir;
using namespace truchet;

/// The tile that `op` loads or stores, or null.
static Value getMovedTile(Operation *op) {
  if (auto store = dyn_cast<StoreOp>(op))
    return store.getValue();
  return isa<LoadOp>(op) ? op->getResult(0) : Value();
}

/// What the MMAs of `op` take longer if each warpgroup computes all its
/// columns, and its sums are read `readTrips` times.
static double getRepetitionCost(AccumulatorOp op, const MmaTiling &divided,
                                double readTrips) {
  int64_t extraColumns =
      divided.rows / wgmmaM * divided.columns * (divided.columnGroups - 1);
  // An instruction takes a cycle for every two columns.
  double cycles = double(extraColumns) / 2;
  // Most of that passes while the threads do other work, but not in a loop that
  // only multiplies.
  constexpr double exposed = 1.0 / 16;
  double cost = 1;
  for (Operation *user : op->getUsers()) {
    auto mma = dyn_cast<MmaOp>(user);
    if (!mma)
      continue;
    Type a = mma.getA().getType();
    int64_t steps = getShapeOf(a).back() *
                    getElementTypeOf(a).getIntOrFloatBitWidth() / mmaDepthBits;
    double trips = estimateTrips(mma);
    cost += trips * double(steps) * cycles * (trips > readTrips ? 1 : exposed);
  }
  return cost;
}

void truchet::constrainAccumulatorTile(LayoutConstraints &constraints,
                                       Value tile, AccumulatorOp op) {
  MmaTiling tiling = MmaTiling::of(op);
  MmaTiling repeated = tiling.repeat();
  // More would leave no registers for the product that needs the repetition.
  constexpr int64_t mostValues = 128;
  if (tiling.columnGroups == 1 || tiling.isRepeated ||
      repeated.getAccumulatorLayout().getNumValues() > mostValues)
    return constraints.fix(tile, tiling.getAccumulatorLayout());

  // One of the tiles chooses for all.
  Operation *chooser = *llvm::find_if(op->getUsers(), getMovedTile);
  if (getMovedTile(chooser) != tile)
    return constraints.equate(getMovedTile(chooser), tile);
  double readTrips = 1;
  for (Operation *user : op->getUsers())
    if (isa<LoadOp>(user))
      readTrips = std::max(readTrips, estimateTrips(user));
  auto record = [=]() mutable {
    op.setRepeated(true);
    addRemark(op.getLoc(), "repeated_mma",
              llvm::formatv("{0} warpgroups each compute all {1} columns of "
                            "this product, because its uses need whole rows in "
                            "each; give it {2} rows for each warpgroup",
                            tiling.columnGroups, repeated.columns, wgmmaM));
  };
  constraints.choose(tile, {{{tiling.getAccumulatorLayout()}},
                            {{repeated.getAccumulatorLayout()},
                             getRepetitionCost(op, tiling, readTrips),
                             record}});
}

/// `layout`, whose last thread leaf counts the warpgroups, with those apart by
/// `step` along `axis`. Each thread holds what that leaves.
static TileLayout moveWarpgroups(const TileLayout &layout, unsigned axis,
                                 int64_t step) {
  int64_t groups = layout.getNumThreads() / threadsPerWarpgroup;
  ArrayRef<int64_t> shape = layout.getShape();
  AxisLeaves threads(layout.getThreads().drop_back());
  threads.push_back({groups, step, axis});

  AxisLeaves sorted = threads, values;
  llvm::sort(sorted, [](AxisLeaf a, AxisLeaf b) { return a.step < b.step; });
  Coordinate covered(shape.size(), 1);
  for (const AxisLeaf &leaf : sorted) {
    if (leaf.step == 0)
      continue;
    int64_t &below = covered[leaf.axis];
    values.push_back({leaf.step / below, below, leaf.axis});
    below = leaf.step * leaf.extent;
  }
  for (auto [each, below] : llvm::enumerate(covered))
    values.push_back({shape[each] / below, below, unsigned(each)});
  return {shape, threads, values};
}

static bool states(Operation *op, const TileLayout &layout) {
  auto statement = dyn_cast_or_null<WithLayoutOp>(op);
  return statement && getTileLayout(statement.getType().cloneWithEncoding(
                          statement.getLayout())) == layout;
}

/// Whether the kernel states `layout` for the tile that is loaded or stored.
/// During inference, a conversion that may prove needless precedes each use.
static bool isStated(Value tile, const TileLayout &layout) {
  if (auto link = tile.getDefiningOp<ConvertLayoutOp>())
    return states(link.getSource().getDefiningOp(), layout);
  return llvm::any_of(tile.getUsers(), [&](Operation *link) {
    return isa<ConvertLayoutOp>(link) &&
           llvm::any_of(link->getUsers(),
                        [&](Operation *op) { return states(op, layout); });
  });
}

/// The layout of the instructions that take 16 lanes at a time, for a view of
/// all 128. As in the sums of mma.sync, four threads share a row.
static std::optional<TileLayout> getFragmentLayout(ViewType type,
                                                   int64_t groups) {
  int64_t run = std::max<int64_t>(type.getElementsIn(tensorColumnBytes), 2);
  int64_t unit = 4 * run, columns = type.getShape()[1] / groups;
  if (type.getShape()[0] != tensorLanes || columns % unit != 0)
    return std::nullopt;
  AxisLeaves threads = {{4, run, 1},
                        {8, 1, 0},
                        {warpsPerWarpgroup, threadsPerWarp, 0},
                        {groups, columns, 1}};
  AxisLeaves values = {{run, 1, 1}, {4, 8, 0}, {columns / unit, unit, 1}};
  return TileLayout(type.getShape(), threads, values);
}

void truchet::constrainTensorMemoryTile(LayoutConstraints &constraints,
                                        Value tile, ViewType type) {
  auto role = tile.getParentRegion()->getParentOfType<RoleOp>();
  TileLayout ranges =
      llvm::cantFail(getTensorMemoryLayout(type, role.getWarps()));
  int64_t groups = role.getWarps() / warpsPerWarpgroup;
  int64_t rows = type.getShape()[0], columns = type.getShape()[1] / groups;
  if (std::optional<TileLayout> fragments = getFragmentLayout(type, groups);
      fragments && isStated(tile, *fragments))
    return constraints.fix(tile, *fragments);
  // The narrowest that an instruction of either shape takes well.
  constexpr int64_t leastColumns = 8;
  int64_t leastBlock = type.getElementsIn(leastColumns * tensorColumnBytes);
  // In a manual role, the author's barriers count on who takes what.
  if (groups == 1 || role.getManual() || columns % leastBlock != 0)
    return constraints.fix(tile, ranges);

  std::vector<LayoutConstraints::Alternative> alternatives = {{{ranges}}};
  if (rows % (groups * tensorLanes) == 0)
    alternatives.push_back({{moveWarpgroups(ranges, /*axis=*/0, tensorLanes)}});
  for (int64_t block = columns - leastBlock; block > 0; block -= leastBlock)
    if (columns % block == 0)
      alternatives.push_back({{moveWarpgroups(ranges, /*axis=*/1, block)}});
  if (tile.getDefiningOp<LoadOp>())
    alternatives.push_back({{moveWarpgroups(ranges, /*axis=*/0, /*step=*/0)},
                            /*extraCost=*/estimateTrips(tile.getDefiningOp())});
  constraints.choose(tile, std::move(alternatives));
}
