//===- BufferLayouts.cpp - The layouts that a buffer could have -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BufferLayouts.h"

#include "truchet/Dialect/Analysis/Strides.h"
#include "truchet/Dialect/IR/MmaInstruction.h"
#include "truchet/Dialect/IR/Overlay.h"
#include "truchet/Layout/Algebra.h"
#include "truchet/Target/Atoms.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace mlir;
using namespace truchet;

static std::optional<unsigned> getAxis(const ResolvedView &view,
                                       std::optional<unsigned> mode) {
  if (!mode || view.modes[*mode].empty())
    return std::nullopt;
  return view.modes[*mode].front().axis;
}

static void addUses(AccessOpInterface op, BufferUses &uses) {
  for (const Access &access : op.getAccesses()) {
    auto type = dyn_cast<ViewType>(access.storage.getType());
    if (!type || type.getSpace() != Space::Shared)
      continue;
    BufferUse use{op, access.engine, access.storage,
                  *ResolvedView::getLogical(access.storage)};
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

BufferUses truchet::collectBufferUses(KernelOp kernel) {
  BufferUses uses;
  kernel.walk([&](AccessOpInterface op) { addUses(op, uses); });
  return uses;
}

static FailureOr<unsigned> chooseContiguousAxis(SharedOp buffer,
                                                ArrayRef<BufferUse> uses) {
  // An MMA can read either orientation, but a copy cannot transpose.
  auto isCopy = [](const BufferUse &use) {
    return use.isTma() || use.engine == Engine::Gather;
  };
  const BufferUse *decisive = nullptr;
  for (const BufferUse &use : uses) {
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
    if (!decisive || (isCopy(use) && !isCopy(*decisive)))
      decisive = &use;
  }
  return decisive ? *decisive->axis : unsigned(buffer.getType().getRank() - 1);
}

/// Whether a layout that breaks up the tensor's contiguous mode leaves runs
/// that fill rows of `width` elements.
static bool fillsRows(CopyOp copy, int64_t width) {
  ResolvedView global = *ResolvedView::getLogical(copy.getGlobalView());
  std::optional<unsigned> mode = global.findContiguousMode();
  if (!mode)
    return true;
  AxisLeaves leaves = coalesce(global.modes[*mode]);
  if (leaves.size() > 1)
    return leaves.front().extent % width == 0;
  SmallVector<RunTimeLeaf, 2> nested =
      getGivenLeaves(global, global.modes[*mode].front().axis);
  return nested.size() < 2 ||
         getConstantIntValue(nested.front().extent).value_or(0) % width == 0;
}

/// Whether the use suits strips that are `width` elements wide along `axis`.
static bool suitsStrips(const BufferUse &use, unsigned axis, int64_t width) {
  int64_t span = 1;
  for (const AxisLeaves &mode : use.view.modes)
    for (const AxisLeaf &leaf : mode)
      if (leaf.axis == axis)
        span += (leaf.extent - 1) * leaf.step;
  int64_t aligned = std::gcd(use.view.getOriginDivisor(axis), width);
  bool wholeStrips = span % width == 0 && aligned == width;
  if (use.isTma())
    return wholeStrips && fillsRows(cast<CopyOp>(use.op), width);
  if (use.isMma() && use.axis != axis)
    return wholeStrips && use.blockExtent % width == 0;
  return wholeStrips || span <= aligned;
}

/// The axis that counts a strip's rows: the last other one that a use spans.
static std::optional<unsigned> chooseRowAxis(ArrayRef<BufferUse> uses,
                                             unsigned contiguous) {
  std::optional<unsigned> rows;
  for (const BufferUse &use : uses)
    for (const AxisLeaves &mode : use.view.modes)
      for (const AxisLeaf &leaf : mode)
        if (leaf.axis != contiguous && leaf.extent > 1 && leaf.step != 0)
          rows = std::max(rows.value_or(0), leaf.axis);
  return rows;
}

/// Whether the use leaves the order of each eight rows to the compiler.
static bool takesRowsInAnyOrder(const BufferUse &use, unsigned rows) {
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

namespace {
/// What all the layouts of one buffer have in common.
struct Strips {
  BufferLayout layOut(int64_t swizzle, int64_t width, bool spread) const;

  ViewType type;
  unsigned contiguous;
  std::optional<unsigned> rows;
  /// In elements, of the tiles among which the other axes select.
  int64_t tileAlignment;
};
} // namespace

BufferLayout Strips::layOut(int64_t swizzle, int64_t width, bool spread) const {
  ArrayRef<int64_t> shape = type.getShape();
  SmallVector<Layout> modes(shape.size(), Layout(1, 0));
  int64_t stride = width;
  if (rows) {
    modes[*rows] = spread ? spreadRows(shape[*rows], width, swizzle)
                          : Layout(shape[*rows], stride);
    stride *= shape[*rows];
  }
  int64_t strips = shape[contiguous] / width;
  modes[contiguous] = strips == 1
                          ? Layout(width, 1)
                          : Layout::fromLeaves({{width, 1}, {strips, stride}});
  stride = llvm::alignTo(stride * strips, tileAlignment);
  for (unsigned axis : llvm::reverse(llvm::seq<unsigned>(shape.size()))) {
    if (axis == contiguous || axis == rows)
      continue;
    modes[axis] = Layout(shape[axis], stride);
    stride *= shape[axis];
  }
  return {Layout::fromModes(modes), swizzle, type.getBytes(width)};
}

FailureOr<std::vector<BufferLayout>>
truchet::listBufferLayouts(SharedOp buffer, ArrayRef<BufferUse> uses) {
  FailureOr<unsigned> axis = chooseContiguousAxis(buffer, uses);
  if (failed(axis))
    return failure();
  ViewType type = buffer.getType();
  int64_t extent = type.getShape()[*axis];
  std::optional<unsigned> rows = chooseRowAxis(uses, *axis);
  bool feedsMma = llvm::any_of(uses, std::mem_fn(&BufferUse::isMma));
  bool isCopied = llvm::any_of(uses, std::mem_fn(&BufferUse::isTma));
  Strips strips = {type, *axis, rows,
                   isCopied ? type.getElementsIn(tmaSharedAlignment) : 1};

  OverlayOp overlay = findOverlay(buffer);
  int64_t offset = overlay ? overlay.getOffset() : 0;
  auto suits = [&](int64_t swizzle, int64_t width) {
    return rows && type.getShape()[*rows] % sharedAtomRows == 0 &&
           offset % getSharedAlignment(swizzle) == 0 && extent % width == 0 &&
           llvm::all_of(uses, [&](const BufferUse &use) {
             return suitsStrips(use, *axis, width);
           });
  };

  std::vector<BufferLayout> layouts;
  std::optional<int64_t> stated = buffer.getSwizzle();
  int64_t chunk = type.getElementsIn(sharedChunkBytes);
  for (int64_t swizzle : swizzleWidths) {
    int64_t width = swizzle != 0 ? type.getElementsIn(swizzle)
                    : feedsMma   ? chunk
                                 : extent;
    bool isSuited = suits(swizzle, width);
    bool isLastResort = swizzle == 0 && (layouts.empty() || !feedsMma);
    if (stated ? swizzle != *stated : !isSuited && !isLastResort)
      continue;
    if (extent % width != 0)
      return buffer.emitError()
             << "the rows of '" << buffer.getName() << "' are "
             << type.getBytes(extent)
             << " bytes long, but must be a multiple of "
             << type.getBytes(width) << " for its swizzle or its MMAs";
    if (type.getBytes(1) == sharedBankBytes && swizzle != 0 && isSuited &&
        llvm::all_of(uses, [&](const BufferUse &use) {
          return takesRowsInAnyOrder(use, *rows);
        }))
      layouts.push_back(strips.layOut(swizzle, width, /*spread=*/true));
    // Eight rows of one chunk fill the banks with no swizzle.
    if (swizzle == 0 && !layouts.empty() && width != chunk &&
        suits(swizzle, chunk))
      layouts.push_back(strips.layOut(swizzle, chunk, /*spread=*/false));
    layouts.push_back(strips.layOut(swizzle, width, /*spread=*/false));
  }
  return layouts;
}

void BufferLayout::applyTo(SharedOp buffer) const {
  buffer.setLayoutAttr(LayoutAttr::get(buffer.getContext(), layout));
  buffer.setSwizzle(swizzle);
}

//===----------------------------------------------------------------------===//
// OpenBuffers
//===----------------------------------------------------------------------===//

LogicalResult OpenBuffers::layOutForNow(KernelOp kernel) {
  BufferUses uses = collectBufferUses(kernel);
  for (SharedOp buffer : kernel.getOps<SharedOp>()) {
    if (buffer.getLayoutAttr())
      continue;
    FailureOr<std::vector<BufferLayout>> layouts =
        listBufferLayouts(buffer, uses[buffer]);
    if (failed(layouts))
      return failure();
    buffers.try_emplace(buffer, Open{buffer.getSwizzleAttr(), layouts->back()});
    layouts->front().applyTo(buffer);
  }
  return success();
}

void OpenBuffers::reopen() {
  for (auto &[op, open] : buffers) {
    auto buffer = cast<SharedOp>(op);
    buffer.removeLayoutAttr();
    buffer.setSwizzleAttr(open.statedSwizzle);
  }
  buffers.clear();
}

std::optional<Placement> OpenBuffers::getFallback(Value view) const {
  if (cast<ViewType>(view.getType()).getSpace() != Space::Shared)
    return std::nullopt;
  auto open =
      buffers.find(ResolvedView::getLogical(view)->root.getDefiningOp());
  if (open == buffers.end())
    return std::nullopt;
  const BufferLayout &fallback = open->second.fallback;
  return Placement::get(view, fallback.layout, fallback.swizzle);
}
