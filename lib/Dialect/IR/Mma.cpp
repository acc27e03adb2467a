//===- Mma.cpp - How an MMA is divided ------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/Mma.h"

#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;
using namespace truchet;

/// The widest instruction that divides `columns`.
static int64_t getInstructionColumns(int64_t columns) {
  int64_t widest = wgmmaMaxN;
  while (columns % widest != 0)
    widest -= wgmmaNStep;
  return widest;
}

llvm::Expected<MmaTiling> MmaTiling::get(ArrayRef<int64_t> shape,
                                         int64_t warps) {
  if (warps % warpsPerWarpgroup != 0)
    return llvm::createStringError(llvm::formatv(
        "an MMA needs whole warpgroups, but the role has {0} warps; make that "
        "a multiple of {1}",
        warps, warpsPerWarpgroup));
  if (shape.size() != 2 || shape[0] % wgmmaM != 0)
    return llvm::createStringError(llvm::formatv(
        "an accumulator needs two modes and a multiple of {0} rows, but has "
        "shape {1}",
        wgmmaM, describeShape(shape)));

  int64_t groups = warps / warpsPerWarpgroup;
  MmaTiling tiling;
  tiling.rowGroups = std::gcd(groups, shape[0] / wgmmaM);
  tiling.columnGroups = groups / tiling.rowGroups;
  if (shape[1] % (tiling.columnGroups * wgmmaNStep) != 0)
    return llvm::createStringError(llvm::formatv(
        "an accumulator of shape {0} on {1} warps needs a multiple of {2} "
        "columns",
        describeShape(shape), warps, tiling.columnGroups * wgmmaNStep));
  tiling.rows = shape[0] / tiling.rowGroups;
  tiling.columns = shape[1] / tiling.columnGroups;
  tiling.instructionColumns = getInstructionColumns(tiling.columns);
  return tiling;
}

MmaTiling MmaTiling::of(Value accumulator) {
  auto op = accumulator.getDefiningOp<AccumulatorOp>();
  MmaTiling tiling = llvm::cantFail(
      get(op.getType().getShape(), op->getParentOfType<RoleOp>().getWarps()));
  return op.getRepeated() ? tiling.repeat() : tiling;
}

MmaTiling MmaTiling::repeat() const {
  int64_t all = isRepeated ? columns : columns * columnGroups;
  return {
      rowGroups,          columnGroups, rows, all, getInstructionColumns(all),
      /*isRepeated=*/true};
}

/// Repeats an atom of `atomColumns` over each warpgroup's rows and `columns`.
/// The column groups lie side by side, or hold the same if `replicated`.
static TileLayout repeatAtom(const MmaTiling &tiling, const Layout &layout,
                             int64_t atomColumns, int64_t columns,
                             bool replicated) {
  TileLayout atom =
      llvm::cantFail(TileLayout::get({wgmmaM, atomColumns}, layout));
  AxisLeaves threads(atom.getThreads()), values(atom.getValues());
  threads.push_back({tiling.rowGroups, tiling.rows, 0});
  threads.push_back({tiling.columnGroups, replicated ? 0 : columns, 1});
  values.push_back({tiling.rows / wgmmaM, wgmmaM, 0});
  values.push_back({columns / atomColumns, atomColumns, 1});
  return TileLayout({tiling.rows * tiling.rowGroups,
                     columns * (replicated ? 1 : tiling.columnGroups)},
                    threads, values);
}

TileLayout MmaTiling::getAccumulatorLayout() const {
  return repeatAtom(*this, getWgmmaAccumulatorLayout(instructionColumns),
                    instructionColumns, columns, isRepeated);
}

TileLayout MmaTiling::getOperandALayout(int64_t depth, int elementBits) const {
  return repeatAtom(*this, getWgmmaOperandALayout(elementBits),
                    mmaDepthBits / elementBits, depth, /*replicated=*/true);
}
