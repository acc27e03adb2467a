//===- ChooseSwizzles.cpp - Lay out shared buffers ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Layouts/BufferLayouts.h lists the layouts that a buffer could have. This pass
// takes the one in which its accesses cost least, so it runs once the tiles
// have their layouts.
//
//===----------------------------------------------------------------------===//

#include "Layouts/BufferLayouts.h"
#include "truchet/Dialect/IR/LayoutConstraints.h"
#include "truchet/Dialect/IR/MmaInstruction.h"
#include "truchet/Dialect/IR/Overlay.h"
#include "truchet/Dialect/IR/Remarks.h"
#include "truchet/Dialect/IR/TensorMemory.h"
#include "truchet/Dialect/Transforms/Passes.h"

namespace truchet {
#define GEN_PASS_DEF_CHOOSESWIZZLES
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static constexpr double impossible = std::numeric_limits<double>::infinity();

/// The layout of the tile that threads move in `use`, if there is one.
static std::optional<TileLayout> findTileLayout(const BufferUse &use) {
  if (use.engine != Engine::Threads || use.view.striped)
    return std::nullopt;
  for (Value value :
       llvm::concat<Value>(use.op->getOperands(), use.op->getResults()))
    if (auto tile = dyn_cast<RankedTensorType>(value.getType());
        tile && tile.getEncoding())
      return getTileLayout(tile);
  return std::nullopt;
}

/// About the cycles for which `use` keeps shared memory busy.
static double getCost(const BufferUse &use, const BufferLayout &candidate) {
  std::optional<Placement> placement =
      Placement::get(use.storage, candidate.layout, candidate.swizzle);
  if (!placement)
    return impossible;
  if (std::optional<TileLayout> tile = findTileLayout(use))
    return placement->getCost(*tile).value_or(impossible) *
           double(getScopeWarps(use.op));
  if (use.engine == Engine::Threads)
    return 0;
  // TMA and the MMAs take one row of a strip at a time.
  ViewType type = placement->getType();
  return double(type.getBytes(ShapedType::getNumElements(type.getShape()))) /
         double(std::min<int64_t>(candidate.stripBytes,
                                  sharedBanks * sharedBankBytes));
}

static const BufferLayout &findCheapest(ArrayRef<BufferLayout> candidates,
                                        ArrayRef<BufferUse> uses) {
  const BufferLayout *best = &candidates.front();
  if (candidates.size() == 1 || llvm::none_of(uses, findTileLayout))
    return *best;
  // The costs are too rough to give up a wider swizzle for less.
  constexpr double margin = 0.8;
  double least = impossible;
  for (const BufferLayout &candidate : candidates) {
    double cost = 0;
    for (const BufferUse &use : uses)
      cost += estimateTrips(use.op) * getCost(use, candidate);
    if (cost < margin * least) {
      least = cost;
      best = &candidate;
    }
  }
  return *best;
}

static LogicalResult chooseLayout(SharedOp buffer, ArrayRef<BufferUse> uses) {
  FailureOr<std::vector<BufferLayout>> candidates =
      listBufferLayouts(buffer, uses);
  if (failed(candidates))
    return failure();
  const BufferLayout &chosen = findCheapest(*candidates, uses);
  chosen.applyTo(buffer);

  ViewType type = buffer.getType();
  int64_t taken = type.getBytes(chosen.layout.cosize());
  int64_t held = type.getBytes(chosen.layout.size());
  if (taken > held)
    addRemark(
        buffer.getLoc(), "padding",
        llvm::formatv("'{0}' takes {1} bytes for {2} of data, because "
                      "each part that TMA copies must start at a multiple "
                      "of {3} bytes; copy larger parts",
                      buffer.getName(), taken, held, tmaSharedAlignment));
  return success();
}

/// Gives the stages of an overlay and of its base one pitch, at which the
/// swizzles of both start anew.
static void alignStages(OverlayOp op) {
  auto base = op.getBase().getDefiningOp<SharedOp>();
  int64_t pitch =
      llvm::alignTo(getExtent(base, /*staged=*/true), getCommonAlignment(base));
  for (SharedOp buffer : {base, op.getBuffer().getDefiningOp<SharedOp>()}) {
    ViewType type = buffer.getType();
    auto modes = buffer.getLayoutAttr().getValue().getModes();
    modes[0] = Layout(type.getShape()[0], type.getElementsIn(pitch));
    buffer.setLayoutAttr(
        LayoutAttr::get(op.getContext(), Layout::fromModes(modes)));
  }
}

namespace {
struct ChooseSwizzles : truchet::impl::ChooseSwizzlesBase<ChooseSwizzles> {
  void runOnOperation() override {
    if (failed(verifyAccumulatorsSuitWgmma(getOperation())))
      return signalPassFailure();
    BufferUses uses = collectBufferUses(getOperation());
    for (SharedOp buffer : getOperation().getOps<SharedOp>()) {
      if (buffer.getLayoutAttr())
        buffer.setSwizzle(buffer.getSwizzle().value_or(0));
      else if (failed(chooseLayout(buffer, uses[buffer])))
        return signalPassFailure();
    }
    for (OverlayOp op : getOperation().getOps<OverlayOp>()) {
      if (failed(verifyFits(op)))
        return signalPassFailure();
      if (op.getStaged() && !isInTensorMemory(op.getBase()))
        alignStages(op);
    }
  }
};
} // namespace
