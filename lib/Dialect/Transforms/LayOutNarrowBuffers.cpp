//===- LayOutNarrowBuffers.cpp - Layouts that leave no choice -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Most buffers get their layouts once the tiles have theirs. These get them
// before the MMAs are selected, which can then tell what they read in place.
//
//===----------------------------------------------------------------------===//

#include "MmaRewrites.h"
#include "truchet/Dialect/Analysis/MmaScales.h"
#include "truchet/Dialect/IR/Remarks.h"
#include "truchet/Layout/Algebra.h"
#include "truchet/Target/Atoms.h"

using namespace mlir;
using namespace truchet;

Layout truchet::leaveGaps(const Layout &mode) {
  SmallVector<Leaf> leaves;
  for (auto [extent, stride] : mode.getLeaves()) {
    if (stride == 1)
      leaves.append({{gappedRun, 1}, {extent / gappedRun, 2 * gappedRun}});
    else
      leaves.push_back({extent, 2 * stride});
  }
  return coalesce(Layout::fromLeaves(leaves));
}

namespace {
/// A buffer that is still open to a layout, as one operand sees it.
struct OpenBuffer {
  static std::optional<OpenBuffer> find(Value operand, unsigned kMode);

  bool isMadeOf(int64_t rows, int64_t depth) {
    ArrayRef<int64_t> shape = op.getType().getShape();
    return shape[axes.rows] % rows == 0 && shape[axes.depth] % depth == 0;
  }
  void layOut(const Layout &layout, int64_t swizzle) {
    op.setLayoutAttr(LayoutAttr::get(op.getContext(), layout));
    op.setSwizzle(swizzle);
  }

  SharedOp op;
  OperandAxes axes;
};
} // namespace

std::optional<OpenBuffer> OpenBuffer::find(Value operand, unsigned kMode) {
  if (!isa<ViewType>(operand.getType()))
    return std::nullopt;
  ResolvedView view = *ResolvedView::getLogical(operand);
  auto op = view.root.getDefiningOp<SharedOp>();
  std::optional<OperandAxes> axes = OperandAxes::get(view, kMode);
  if (!op || !axes || op.getLayoutAttr() || op.getSwizzle() ||
      !op.getPattern().empty())
    return std::nullopt;
  return OpenBuffer{op, *axes};
}

static void layOutScales(OpenBuffer buffer) {
  if (buffer.isMadeOf(ScaleTile::rows, ScaleTile::depth))
    buffer.layOut(getBlockedLayout(buffer.op.getType().getShape(), buffer.axes),
                  /*swizzle=*/0);
}

/// TMA leaves gaps only in rows of the widest swizzle.
static void layOutWithGaps(OpenBuffer buffer) {
  int64_t width = swizzleWidths[0];
  if (!buffer.isMadeOf(sharedAtomRows, width))
    return;
  ArrayRef<int64_t> shape = buffer.op.getType().getShape();
  auto [rows, depth] = buffer.axes;
  SmallVector<Layout> modes(shape.size(), Layout(1, 0));
  modes[rows] = Layout(shape[rows], width);
  modes[depth] = Layout::fromLeaves(
      {{width, 1}, {shape[depth] / width, shape[rows] * width}});
  int64_t stride = shape[rows] * shape[depth];
  for (unsigned axis : llvm::reverse(llvm::seq<unsigned>(shape.size())))
    if (axis != rows && axis != depth)
      modes[axis] =
          Layout(shape[axis], std::exchange(stride, stride * shape[axis]));
  llvm::transform(modes, modes.begin(), leaveGaps);
  buffer.layOut(Layout::fromModes(modes), width);
}

/// The mode along K, if the global view of `copy` is made of ScaleTiles.
static std::optional<unsigned> findBlockedDepth(CopyOp copy) {
  ViewType type = copy.getGlobalView().getType();
  if (type.getElementBits() != CHAR_BIT || type.getRank() != 2)
    return std::nullopt;
  ResolvedView view = *ResolvedView::getLogical(copy.getGlobalView());
  std::optional<unsigned> kMode = view.findContiguousMode();
  if (!kMode)
    return std::nullopt;
  unsigned axis = view.modes[*kMode].front().axis;
  auto hasStep = [&](int64_t step) {
    return llvm::any_of(coalesce(view.modes[1 - *kMode]), [&](AxisLeaf leaf) {
      return leaf.axis == axis && leaf.step == step;
    });
  };
  ArrayRef<int64_t> shape = type.getShape();
  bool isBlocked = shape[1 - *kMode] % ScaleTile::rows == 0 &&
                   shape[*kMode] % ScaleTile::depth == 0 &&
                   hasStep(ScaleTile::laneBytes) && hasStep(ScaleTile::depth);
  return isBlocked ? kMode : std::nullopt;
}

static Value getRoot(Value view) {
  return ResolvedView::getLogical(view)->root;
}

/// TMA can neither move the short rows of plain scales nor rearrange them, so
/// the threads make those copies.
static void loadPlainScales(KernelOp kernel) {
  DenseSet<Value> buffers;
  kernel.walk([&](MmaOp mma) {
    for (Value scales : mma.getScales())
      if (isa<ViewType>(scales.getType()))
        buffers.insert(getRoot(scales));
  });
  if (buffers.empty())
    return;
  kernel.walk([&](CopyOp copy) {
    if (!buffers.contains(getRoot(copy.getDestination())) ||
        findBlockedDepth(copy) || copy.getBarriers() ||
        copy->getParentOfType<RoleOp>().getManual())
      return;
    addRemark(copy.getLoc(), "mma_operand",
              "the threads make this copy, because TMA moves an MMA's scales "
              "only in whole tiles of the blocked layout; "
              "use that layout, or load the scales some steps ahead");
    ImplicitLocOpBuilder builder(copy.getLoc(), copy);
    auto load = LoadOp::create(builder, getPlainTileType(copy.getSource()),
                               copy.getSource());
    load.setCache(copy.getCache());
    StoreOp::create(builder, load, copy.getDestination());
    copy.erase();
  });
}

void truchet::layOutNarrowBuffers(KernelOp kernel) {
  loadPlainScales(kernel);
  // A copy cannot rearrange its elements, so it decides.
  DenseSet<Value> copied, needDense;
  kernel.walk([&](CopyOp copy) {
    if (copy.getSource().getType().getElementBits() > CHAR_BIT)
      return;
    if (std::optional<unsigned> kMode = findBlockedDepth(copy))
      if (auto buffer = OpenBuffer::find(copy.getSharedView(), *kMode))
        layOutScales(*buffer);
    copied.insert(getRoot(copy.getSharedView()));
    if (!copy.isLoad())
      needDense.insert(getRoot(copy.getSharedView()));
  });
  kernel.walk([&](GatherOp gather) {
    copied.insert(getRoot(gather.getDestination()));
    needDense.insert(getRoot(gather.getDestination()));
  });

  kernel.walk([&](MmaOp mma) {
    const MmaAtom *atom = findMmaAtom(mma, MmaFamily::Tcgen05);
    if (!atom || !atom->scale)
      return;
    for (auto [index, kMode] :
         llvm::enumerate(std::array{kModeOfA, kModeOfB})) {
      if (auto buffer = OpenBuffer::find(mma.getScales()[index], kMode);
          buffer && !copied.contains(buffer->op))
        layOutScales(*buffer);
      if (auto buffer = OpenBuffer::find(mma->getOperand(index), kMode);
          buffer && !needDense.contains(buffer->op) &&
          atom->leavesGaps(buffer->op.getType().getElementBits()))
        layOutWithGaps(*buffer);
    }
  });
}
