//===- WarpMma.cpp - How warps share an MMA -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/WarpMma.h"

#include "truchet/Dialect/IR/LayoutConstraints.h"
#include "truchet/Dialect/IR/MmaInstruction.h"

#include <numeric>

using namespace mlir;
using namespace truchet;

static constexpr int64_t fragmentRows = 8;
static constexpr int64_t lanesPerRow = threadsPerWarp / fragmentRows;
static constexpr int64_t accumulatorRun = mmaSyncN / lanesPerRow;

//===----------------------------------------------------------------------===//
// Tilings
//===----------------------------------------------------------------------===//

std::vector<WarpTiling> WarpTiling::getAll(ArrayRef<int64_t> shape,
                                           int64_t warps) {
  std::vector<WarpTiling> tilings;
  auto add = [&](int64_t rowWarps, int64_t columnWarps) {
    // A square block is what one ldmatrix or stmatrix moves.
    for (int64_t block : {mmaSyncM, mmaSyncN})
      if (shape[1] % (columnWarps * block) == 0 &&
          (columnWarps > 1 || block == mmaSyncN))
        tilings.push_back({shape[0], shape[1], rowWarps, columnWarps,
                           warps / rowWarps / columnWarps, block});
  };
  int64_t mostRowWarps = std::gcd(warps, shape[0] / mmaSyncM);
  for (int64_t rowWarps = mostRowWarps; rowWarps >= 1; --rowWarps) {
    if (mostRowWarps % rowWarps != 0)
      continue;
    int64_t columnWarps = std::gcd(warps / rowWarps, shape[1] / mmaSyncN);
    add(rowWarps, columnWarps);
    // Only a warp that holds whole rows can reduce them, or use them as A.
    if (rowWarps == mostRowWarps && columnWarps > 1)
      add(rowWarps, 1);
  }
  // Each warp loads the rows of A and the columns of B that its part spans.
  auto getCost = [](const WarpTiling &tiling) {
    return std::pair(tiling.replicas, tiling.rows / tiling.rowWarps +
                                          tiling.columns / tiling.columnWarps);
  };
  llvm::stable_sort(tilings, [&](const WarpTiling &a, const WarpTiling &b) {
    return getCost(a) < getCost(b);
  });
  return tilings;
}

/// A tile of `length` along `axis`, which `warps` divide in blocks, by `width`
/// along the other, of which lanes take a `run` each. `outer` are the leaves of
/// the warp's index.
static TileLayout getFragments(unsigned axis, int64_t length, int64_t block,
                               int64_t warps, int64_t width, int64_t run,
                               ArrayRef<AxisLeaf> outer) {
  unsigned other = 1 - axis;
  AxisLeaves threads = {{lanesPerRow, run, other}, {fragmentRows, 1, axis}};
  llvm::append_range(threads, outer);
  Coordinate shape(2, length);
  shape[other] = width;
  return {shape,
          threads,
          {{run, 1, other},
           {width / (lanesPerRow * run), lanesPerRow * run, other},
           {block / fragmentRows, fragmentRows, axis},
           {length / (block * warps), block * warps, axis}}};
}

TileLayout WarpTiling::getOperandALayout(int64_t depth, int64_t run) const {
  return getFragments(
      0, rows, mmaSyncM, rowWarps, depth, run,
      {{rowWarps, mmaSyncM, 0}, {columnWarps * replicas, 0, 0}});
}

TileLayout WarpTiling::getOperandBLayout(int64_t depth, int64_t run) const {
  return getFragments(
      1, columns, blockColumns, columnWarps, depth, run,
      {{rowWarps, 0, 0}, {columnWarps, blockColumns, 1}, {replicas, 0, 0}});
}

/// Of the four lanes that share two rows of A, the first has the scales of the
/// upper row and the second those of the lower.
TileLayout WarpTiling::getScaleALayout(int64_t depth) const {
  int64_t height = rowWarps * mmaSyncM;
  return {{rows, depth},
          {{2, fragmentRows, 0},
           {2, 0, 0},
           {fragmentRows, 1, 0},
           {rowWarps, mmaSyncM, 0},
           {columnWarps * replicas, 0, 0}},
          {{depth, 1, 1}, {rows / height, height, 0}}};
}

/// The first of the four lanes that share a column of B has its scales.
TileLayout WarpTiling::getScaleBLayout(int64_t depth) const {
  int64_t width = columnWarps * blockColumns;
  return {{depth, columns},
          {{lanesPerRow, 0, 0},
           {mmaSyncN, 1, 1},
           {rowWarps, 0, 0},
           {columnWarps, blockColumns, 1},
           {replicas, 0, 0}},
          {{depth, 1, 0},
           {blockColumns / mmaSyncN, mmaSyncN, 1},
           {columns / width, width, 1}}};
}

TileLayout WarpTiling::getAccumulatorLayout() const {
  TileLayout atom = llvm::cantFail(
      TileLayout::get({mmaSyncM, mmaSyncN}, getMmaSyncAccumulatorLayout()));
  AxisLeaves threads(atom.getThreads()), values(atom.getValues());
  threads.append({{rowWarps, mmaSyncM, 0},
                  {columnWarps, blockColumns, 1},
                  {replicas, 0, 0}});
  int64_t height = rowWarps * mmaSyncM, width = columnWarps * blockColumns;
  values.append({{blockColumns / mmaSyncN, mmaSyncN, 1},
                 {rows / height, height, 0},
                 {columns / width, width, 1}});
  return {{rows, columns}, threads, values};
}

//===----------------------------------------------------------------------===//
// What the registers can hold
//===----------------------------------------------------------------------===//

static int64_t getAvailableRegisters(RoleOp role) {
  return role.getRegisters().value_or(
      role->getParentOfType<KernelOp>().getTarget().maxRoleRegisters);
}

LogicalResult truchet::verifyMmaResult(Operation *op, ArrayRef<int64_t> shape,
                                       Type elementType) {
  if (failed(verifySumType(op, elementType)))
    return failure();
  if (shape.size() != 2 || shape[0] % mmaSyncM != 0 || shape[1] % mmaSyncN != 0)
    return op->emitError()
           << "an accumulator needs two modes, a multiple of " << mmaSyncM
           << " rows and a multiple of " << mmaSyncN
           << " columns, but has shape " << describeShape(shape)
           << "; round it up, since a tile may overhang its tensor";
  auto role = op->getParentOfType<RoleOp>();
  int64_t needed =
      WarpTiling::getAll(shape, getScopeWarps(op)).front().getNumValues();
  if (needed >= getAvailableRegisters(role))
    return op->emitError()
           << "an accumulator of shape " << describeShape(shape) << " takes "
           << needed << " registers of each thread, and role '"
           << role.getName() << "' has " << getAvailableRegisters(role)
           << " for everything; use a smaller tile, more warps or more "
              "registers";
  return success();
}

//===----------------------------------------------------------------------===//
// WarpMmaOp
//===----------------------------------------------------------------------===//

/// The layouts that A, B, C and any scales can have together, the fastest
/// first.
static std::vector<LayoutConstraints::Layouts>
getAlternatives(WarpMmaOp op, bool withAccumulatorRun) {
  int64_t depth = op.getA().getType().getDimSize(1);
  const MmaAtom &atom = getMmaAtom(op);
  SmallVector<int64_t, 2> runs = {32 / atom.getOperandBits()};
  // Another order along K would mix the blocks that have scales.
  if (withAccumulatorRun && !atom.scale && runs.front() != accumulatorRun)
    runs.push_back(accumulatorRun);

  auto role = op->getParentOfType<RoleOp>();
  std::vector<LayoutConstraints::Layouts> alternatives;
  for (const WarpTiling &tiling :
       WarpTiling::getAll(op.getType().getShape(), getScopeWarps(op)))
    if (tiling.getNumValues() < getAvailableRegisters(role))
      for (int64_t run : runs) {
        alternatives.push_back({tiling.getOperandALayout(depth, run),
                                tiling.getOperandBLayout(depth, run),
                                tiling.getAccumulatorLayout()});
        if (!atom.scale)
          continue;
        int64_t blocks = depth / atom.scale->block;
        alternatives.back().push_back(tiling.getScaleALayout(blocks));
        alternatives.back().push_back(tiling.getScaleBLayout(blocks));
      }
  return alternatives;
}

static bool hasLayout(Type tile) {
  return bool(cast<RankedTensorType>(tile).getEncoding());
}

LogicalResult WarpMmaOp::verify() {
  RankedTensorType a = getA().getType(), b = getB().getType();
  if (a.getRank() != 2 || b.getRank() != 2 ||
      a.getDimSize(1) != b.getDimSize(0) ||
      getType().getShape() !=
          ArrayRef<int64_t>{a.getDimSize(0), b.getDimSize(1)})
    return emitError() << "an MMA cannot add " << describeShape(a.getShape())
                       << " by " << describeShape(b.getShape()) << " to "
                       << describeShape(getType().getShape());
  for (Type type : getOperandTypes())
    if (failed(verifyTileType(*this, type)))
      return failure();
  if (failed(verifyMmaResult(*this, getType().getShape(),
                             getType().getElementType())) ||
      failed(verifyScales(*this)) || failed(verifyOperandTypes(*this)) ||
      failed(verifyDepth(*this, a.getDimSize(1))) ||
      failed(verifyRecordedAtom(*this)))
    return failure();
  if (!findMmaAtom(*this, MmaFamily::MmaSync))
    return emitError() << "mma.sync takes no scales on "
                       << getTarget(*this).name;
  if (!llvm::all_of(getOperandTypes(), hasLayout))
    return success();

  auto alternatives = getAlternatives(*this, /*withAccumulatorRun=*/true);
  LayoutConstraints::Layouts layouts;
  llvm::transform(getOperandTypes(), std::back_inserter(layouts),
                  getTileLayout);
  if (llvm::is_contained(alternatives, layouts))
    return success();
  InFlightDiagnostic error =
      emitError() << "mma.sync cannot take operands of these layouts; leave "
                     "them out, or use ";
  llvm::interleaveComma(
      alternatives.front(), error,
      [&](const TileLayout &layout) { error << layout.toLayout().str(); });
  return error;
}

void WarpMmaOp::constrainLayouts(LayoutConstraints &constraints) {
  // Nothing can prefer another run for such operands, so the search is spared.
  auto isLoadedForThis = [](Value tile) {
    if (auto link = tile.getDefiningOp<ConvertLayoutOp>())
      tile = link.getSource();
    return tile.getDefiningOp<LoadOp>() && tile.hasOneUse() &&
           !hasLayout(tile.getType());
  };
  std::vector<LayoutConstraints::Alternative> alternatives;
  for (LayoutConstraints::Layouts &layouts : getAlternatives(
           *this, !isLoadedForThis(getA()) || !isLoadedForThis(getB())))
    alternatives.push_back({std::move(layouts)});
  constraints.equate(getC(), getResult());
  constraints.choose(getOperands(), std::move(alternatives));
}
