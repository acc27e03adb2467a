//===- MmaScales.cpp - The scales that tcgen05 reads ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/MmaScales.h"

#include "truchet/Dialect/Analysis/MmaOperands.h"
#include "truchet/Layout/Algebra.h"

using namespace mlir;
using namespace truchet;

std::optional<OperandAxes> OperandAxes::get(const ResolvedView &view,
                                            unsigned kMode) {
  auto isAlongAxis = [](const AxisLeaves &mode) {
    return mode.size() == 1 && mode.front().step == 1;
  };
  if (view.modes.size() != 2 || !llvm::all_of(view.modes, isAlongAxis))
    return std::nullopt;
  OperandAxes axes{view.modes[1 - kMode].front().axis,
                   view.modes[kMode].front().axis};
  return axes.rows == axes.depth ? std::nullopt : std::optional(axes);
}

Layout truchet::getBlockedLayout(ArrayRef<int64_t> shape, OperandAxes axes) {
  int64_t steps = shape[axes.depth] / ScaleTile::depth;
  SmallVector<Layout> modes(shape.size(), Layout(1, 0));
  modes[axes.depth] = coalesce(
      Layout::fromLeaves({{ScaleTile::depth, 1}, {steps, ScaleTile::bytes}}));
  modes[axes.rows] = coalesce(Layout::fromLeaves(
      {{ScaleTile::lanes, ScaleTile::laneBytes},
       {ScaleTile::columns, ScaleTile::depth},
       {shape[axes.rows] / ScaleTile::rows, steps * ScaleTile::bytes}}));
  int64_t stride = shape[axes.rows] * shape[axes.depth];
  for (unsigned axis : llvm::reverse(llvm::seq<unsigned>(shape.size()))) {
    if (axis == axes.rows || axis == axes.depth)
      continue;
    modes[axis] = Layout(shape[axis], stride);
    stride *= shape[axis];
  }
  return Layout::fromModes(modes);
}

/// The other axes may lie anywhere, as long as their tiles stay aligned.
static bool isBlocked(SharedOp buffer, OperandAxes axes) {
  if (!buffer.getLayoutAttr() || buffer.getSwizzle().value_or(0) != 0 ||
      !buffer.getPattern().empty())
    return false;
  Layout blocked = getBlockedLayout(buffer.getType().getShape(), axes);
  for (auto [axis, mode] :
       llvm::enumerate(buffer.getLayoutAttr().getValue().getModes())) {
    auto isAligned = [](Leaf leaf) {
      return leaf.extent == 1 || leaf.stride % ScaleTile::laneBytes == 0;
    };
    if (axis == axes.rows || axis == axes.depth
            ? !isSameFunction(mode, blocked.getMode(axis))
            : !llvm::all_of(mode.getLeaves(), isAligned))
      return false;
  }
  return true;
}

std::optional<std::string> truchet::findScaleObstacle(Value scales,
                                                      unsigned kMode) {
  if (!isa<ViewType>(scales.getType()))
    return "are in registers";
  ResolvedView view = *ResolvedView::getLogical(scales);
  std::optional<OperandAxes> axes = OperandAxes::get(view, kMode);
  if (!axes)
    return "are not a plain slice of their buffer";
  std::string tiles = llvm::formatv("{0} rows by {1} scales", ScaleTile::rows,
                                    ScaleTile::depth);
  ArrayRef<int64_t> shape = view.root.getType().getShape();
  if (shape[axes->rows] % ScaleTile::rows != 0 ||
      shape[axes->depth] % ScaleTile::depth != 0)
    return "are in a buffer that is not made of tiles of " + tiles;
  if (view.getOriginDivisor(axes->rows) % ScaleTile::rows != 0 ||
      view.getOriginDivisor(axes->depth) % ScaleTile::depth != 0)
    return "may not start at a tile of " + tiles;
  if (!isBlocked(view.root.getDefiningOp<SharedOp>(), *axes))
    return "are in a buffer that is laid out otherwise";
  return std::nullopt;
}

ScaleTiles ScaleTiles::of(MmaOp mma) {
  ArrayRef<int64_t> shape = mma.getAccumulator().getType().getShape();
  Type scales = mma.getScales().front().getType();
  auto view = dyn_cast<ViewType>(scales);
  int64_t depth =
      view ? view.getShape()[1] : cast<ShapedType>(scales).getDimSize(1);
  return {llvm::divideCeilSigned(shape[0], ScaleTile::rows),
          llvm::divideCeilSigned(shape[1], ScaleTile::rows),
          llvm::divideCeilSigned(depth, ScaleTile::depth)};
}

int64_t ScaleTiles::getColumn(unsigned kMode, int64_t row,
                              int64_t block) const {
  int64_t tile = block / ScaleTile::depth * (ofA + ofB) +
                 (kMode == kModeOfA ? 0 : ofA) + row / ScaleTile::rows;
  return tile * ScaleTile::columns;
}

int64_t ScaleTiles::getColumns() const {
  return steps * (ofA + ofB) * ScaleTile::columns;
}

int64_t truchet::countScaleColumns(RoleOp role) {
  int64_t most = 0;
  if (getTarget(role).hasTcgen05)
    role.walk([&](MmaOp mma) {
      if (!mma.getScales().empty())
        most = std::max(most, ScaleTiles::of(mma).getColumns());
    });
  return most;
}
