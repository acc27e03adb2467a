//===- StageScales.cpp - Scales to where tcgen05.cp reads them ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Every quarter of tensor memory's lanes needs all the scales, and a warp can
// store only to its own. So scales in registers, too, go through shared memory,
// from which one tcgen05.cp fills all four. That also serves a role of one
// warp.
//
//===----------------------------------------------------------------------===//

#include "MmaRewrites.h"
#include "truchet/Dialect/Analysis/MmaScales.h"
#include "truchet/Dialect/IR/Remarks.h"
#include "truchet/Dialect/IR/TensorMemory.h"

using namespace mlir;
using namespace truchet;

namespace {
struct Run {
  int64_t start, length;
};
} // namespace

/// Cuts `extent` into one run for each of `units` that is a multiple of it, so
/// that each composes with the blocked layout.
static SmallVector<Run> cutIntoRuns(int64_t extent, ArrayRef<int64_t> units) {
  SmallVector<Run> runs;
  int64_t start = 0;
  for (int64_t unit : units)
    if (int64_t length = (extent - start) / unit * unit)
      runs.push_back({std::exchange(start, start + length), length});
  return runs;
}

/// Copies `scales` to a blocked buffer just before `mma`.
static Value stage(MmaOp mma, Value scales, unsigned kMode, StringRef name,
                   PlannedBuffers &buffers) {
  ImplicitLocOpBuilder builder(mma.getLoc(), mma);
  RankedTensorType type = getPlainTileType(scales);
  auto arrange = [&](int64_t alongRows, int64_t alongK) {
    Coordinate both(2, alongRows);
    both[kMode] = alongK;
    return both;
  };
  int64_t rows = type.getDimSize(1 - kMode), depth = type.getDimSize(kMode);
  Value buffer = buffers.declareScales(
      builder, name,
      type.clone(arrange(llvm::alignTo(rows, ScaleTile::rows),
                         llvm::alignTo(depth, ScaleTile::depth))),
      kMode);
  for (Run down : cutIntoRuns(rows, {ScaleTile::rows, ScaleTile::lanes, 1}))
    for (Run across : cutIntoRuns(depth, {ScaleTile::depth, 1})) {
      Coordinate start = arrange(down.start, across.start);
      Coordinate shape = arrange(down.length, across.length);
      Value part = takePart(builder, scales, start, shape);
      if (isa<ViewType>(part.getType()))
        part = LoadOp::create(builder, type.clone(shape), part);
      StoreOp::create(builder, part, takePart(builder, buffer, start, shape));
    }
  return takePart(builder, buffer, {0, 0}, type.getShape());
}

static LogicalResult prepare(MmaOp mma, OpOperand &scales, unsigned kMode,
                             PlannedBuffers &buffers) {
  std::optional<std::string> cause = findScaleObstacle(scales.get(), kMode);
  if (!cause)
    return success();
  StringRef name = kMode == kModeOfA ? "scales of a" : "scales of b";
  std::string problem = llvm::formatv(
      "the {0} {1}, where tcgen05.cp cannot read them", name, *cause);
  std::string cure = llvm::formatv(
      "keep them in a shared buffer of multiples of {0} rows and {1} scales "
      "that the compiler lays out, and slice that",
      ScaleTile::rows, ScaleTile::depth);
  auto role = mma->getParentOfType<RoleOp>();
  if (role.getPair() || role.getManual())
    return mma.emitError() << problem << ", and a "
                           << (role.getPair() ? "pair's" : "manual")
                           << " role makes no copy; " << cure;
  addRemark(mma.getLoc(), "mma_operand",
            problem + ", so the threads copy them; " + cure);
  scales.set(stage(mma, scales.get(), kMode, name, buffers));
  return success();
}

LogicalResult truchet::stageScales(RoleOp role, PlannedBuffers &buffers) {
  SmallVector<MmaOp> mmas;
  role.walk([&](MmaOp mma) {
    if (isTensorMma(mma) && !mma.getScales().empty() && !mma.getScaleColumns())
      mmas.push_back(mma);
  });
  if (mmas.empty())
    return success();
  auto builder =
      ImplicitLocOpBuilder::atBlockBegin(mmas.front().getLoc(), role.getBody());
  Value columns = buffers.declareScaleColumns(builder, countScaleColumns(role));
  for (MmaOp mma : mmas) {
    if (failed(prepare(mma, mma.getScalesMutable()[0], kModeOfA, buffers)) ||
        failed(prepare(mma, mma.getScalesMutable()[1], kModeOfB, buffers)))
      return failure();
    mma.getScaleColumnsMutable().assign(columns);
  }
  return success();
}
