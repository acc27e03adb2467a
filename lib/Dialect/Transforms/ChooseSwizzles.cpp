//===- ChooseSwizzles.cpp - Lay out shared buffers ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// TMA and the MMAs both want a buffer cut into strips as wide as its swizzle,
// with the rows of a strip one after another. TMA cannot transpose, so it
// decides which axis runs along a strip; an MMA can take either, but prefers K.
// Layout inference comes later, and suits the threads' accesses to what is
// chosen here.
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/MmaInstruction.h"
#include "truchet/Dialect/IR/Overlay.h"
#include "truchet/Dialect/IR/TensorMemory.h"
#include "truchet/Dialect/Transforms/Passes.h"
#include "truchet/Layout/Algebra.h"
#include "truchet/Target/Atoms.h"

#include <numeric>

namespace truchet {
#define GEN_PASS_DEF_CHOOSESWIZZLES
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

namespace {
/// One access to a buffer.
struct Use {
  Operation *op;
  Engine engine;
  ResolvedView view;
  /// The buffer's axis that the use would like to be contiguous.
  std::optional<unsigned> axis;
  /// What one instruction of an MMA takes of the axis that is not K.
  int64_t blockExtent = 0;

  bool isMma() const { return isa<MmaOp>(op); }
  bool isTma() const {
    return engine == Engine::TmaLoad || engine == Engine::TmaStore;
  }
};
} // namespace

static std::optional<unsigned> getAxis(const ResolvedView &view,
                                       std::optional<unsigned> mode) {
  if (!mode || view.modes[*mode].empty())
    return std::nullopt;
  return view.modes[*mode].front().axis;
}

static void addUses(AccessOpInterface op,
                    DenseMap<Value, SmallVector<Use, 0>> &uses) {
  for (const Access &access : op.getAccesses()) {
    auto type = dyn_cast<ViewType>(access.storage.getType());
    if (!type || type.getSpace() != Space::Shared)
      continue;
    Use use{op, access.engine, *ResolvedView::getLogical(access.storage)};
    if (auto copy = dyn_cast<CopyOp>(*op)) {
      use.axis = getAxis(
          use.view,
          ResolvedView::getLogical(copy.getGlobalView())->findContiguousMode());
    } else if (isa<GatherOp>(op)) {
      use.axis = getAxis(use.view, 1);
    } else if (access.kMode) {
      MmaBlock block = getMmaBlock(cast<MmaOp>(*op));
      use.axis = getAxis(use.view, access.kMode);
      use.blockExtent =
          access.kMode == 1u ? block.rows : block.columns / block.ctas;
    }
    uses[use.view.root].push_back(std::move(use));
  }
}

static FailureOr<unsigned> chooseContiguousAxis(SharedOp buffer,
                                                ArrayRef<Use> uses) {
  const Use *decisive = nullptr;
  for (const Use &use : uses) {
    if (!use.axis)
      continue;
    if (decisive && decisive->isTma() && use.isTma() &&
        decisive->axis != use.axis) {
      InFlightDiagnostic error =
          use.op->emitError()
          << "this copy needs '" << buffer.getName()
          << "' to be contiguous along another mode than an earlier one does, "
             "and TMA cannot transpose; go through registers and a second "
             "buffer";
      error.attachNote(decisive->op->getLoc()) << "the earlier copy is here";
      return error;
    }
    if (!decisive || (use.isTma() && !decisive->isTma()))
      decisive = &use;
  }
  return decisive ? *decisive->axis : unsigned(buffer.getType().getRank() - 1);
}

/// Whether the use suits strips that are `width` elements wide along `axis`.
static bool suitsStrips(const Use &use, unsigned axis, int64_t width) {
  int64_t span = 1;
  for (const AxisLeaves &mode : use.view.modes)
    for (const AxisLeaf &leaf : mode)
      if (leaf.axis == axis)
        span += (leaf.extent - 1) * leaf.step;
  int64_t aligned = std::gcd(use.view.getOriginDivisor(axis), width);
  bool wholeStrips = span % width == 0 && aligned == width;
  if (use.isTma())
    return wholeStrips;
  if (use.isMma() && use.axis != axis)
    return wholeStrips && use.blockExtent % width == 0;
  return wholeStrips || span <= aligned;
}

/// The axis that counts a strip's rows: the last other one that a use spans.
static std::optional<unsigned> chooseRowAxis(ArrayRef<Use> uses,
                                             unsigned contiguous) {
  std::optional<unsigned> rows;
  for (const Use &use : uses)
    for (const AxisLeaves &mode : use.view.modes)
      for (const AxisLeaf &leaf : mode)
        if (leaf.axis != contiguous && leaf.extent > 1 && leaf.step != 0)
          rows = std::max(rows.value_or(0), leaf.axis);
  return rows;
}

/// Whether the use leaves the order of each eight rows to the compiler.
static bool takesRowsInAnyOrder(const Use &use, unsigned rows) {
  for (const AxisLeaves &mode : use.view.modes)
    for (const AxisLeaf &leaf : mode)
      if (leaf.axis == rows && leaf.extent > 1 &&
          (leaf.step != 1 || leaf.extent % sharedAtomRows != 0 ||
           use.view.getOriginDivisor(rows) % sharedAtomRows != 0))
        return false;
  return use.engine == Engine::Threads;
}

/// An MMA's fragment of 32-bit elements takes two chunks from each of four rows
/// at once. A swizzle sends neighbouring lines' pairs of chunks to the same
/// banks, so those four rows are put on every other line.
static Layout spreadRows(int64_t rows, int64_t width, int64_t swizzle) {
  int64_t perLine = sharedBanks * sharedBankBytes / swizzle;
  return coalesce(
      Layout::fromLeaves({{perLine, width},
                          {sharedAtomRows / 2 / perLine, 2 * perLine * width},
                          {2, perLine * width},
                          {rows / sharedAtomRows, sharedAtomRows * width}}));
}

static Layout getStripLayout(ViewType type, unsigned contiguous,
                             std::optional<unsigned> rows, int64_t width,
                             bool spread) {
  ArrayRef<int64_t> shape = type.getShape();
  SmallVector<Layout> modes(shape.size(), Layout(1, 0));
  int64_t stride = width;
  if (rows) {
    modes[*rows] = spread
                       ? spreadRows(shape[*rows], width, type.getBytes(width))
                       : Layout(shape[*rows], stride);
    stride *= shape[*rows];
  }
  int64_t strips = shape[contiguous] / width;
  modes[contiguous] = strips == 1
                          ? Layout(width, 1)
                          : Layout::fromLeaves({{width, 1}, {strips, stride}});
  // The other axes select among tiles, each of which TMA may have to address.
  stride =
      llvm::alignTo(stride * strips, type.getElementsIn(tmaSharedAlignment));
  for (unsigned axis : llvm::reverse(llvm::seq<unsigned>(shape.size()))) {
    if (axis == contiguous || axis == rows)
      continue;
    modes[axis] = Layout(shape[axis], stride);
    stride *= shape[axis];
  }
  return Layout::fromModes(modes);
}

static LogicalResult chooseLayout(SharedOp buffer, ArrayRef<Use> uses) {
  FailureOr<unsigned> axis = chooseContiguousAxis(buffer, uses);
  if (failed(axis))
    return failure();
  ViewType type = buffer.getType();
  int64_t extent = type.getShape()[*axis];
  std::optional<unsigned> rows = chooseRowAxis(uses, *axis);

  OverlayOp overlay = findOverlay(buffer);
  int64_t offset = overlay ? overlay.getOffset() : 0;
  auto suits = [&](int64_t swizzle) {
    int64_t width = type.getElementsIn(swizzle);
    return rows && type.getShape()[*rows] % sharedAtomRows == 0 &&
           offset % getSharedAlignment(swizzle) == 0 && extent % width == 0 &&
           llvm::all_of(uses, [&](const Use &use) {
             return suitsStrips(use, *axis, width);
           });
  };
  int64_t swizzle = buffer.getSwizzle().value_or(*llvm::find_if(
      swizzleWidths, [&](int width) { return width == 0 || suits(width); }));

  bool feedsMma =
      llvm::any_of(uses, [](const Use &use) { return use.isMma(); });
  int64_t width = swizzle != 0 ? type.getElementsIn(swizzle)
                  : feedsMma   ? type.getElementsIn(sharedChunkBytes)
                               : extent;
  if (extent % width != 0)
    return buffer.emitError()
           << "the rows of '" << buffer.getName() << "' are "
           << type.getBytes(extent) << " bytes long, but must be a multiple of "
           << type.getBytes(width) << " for its swizzle or its MMAs";
  bool spread = type.getBytes(1) == sharedBankBytes && swizzle != 0 &&
                suits(swizzle) && llvm::all_of(uses, [&](const Use &use) {
                  return takesRowsInAnyOrder(use, *rows);
                });
  buffer.setLayoutAttr(LayoutAttr::get(
      buffer.getContext(), getStripLayout(type, *axis, rows, width, spread)));
  buffer.setSwizzle(swizzle);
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
    DenseMap<Value, SmallVector<Use, 0>> uses;
    getOperation().walk([&](AccessOpInterface op) { addUses(op, uses); });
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
