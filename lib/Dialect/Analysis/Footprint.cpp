//===- Footprint.cpp - What an access may touch ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/Footprint.h"

#include "truchet/Dialect/IR/Overlay.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <climits>

using namespace mlir;
using namespace truchet;

/// Where a slice starts, if it touches anything. A tile's number is clamped so
/// that its start does not wrap round into the tensor. The clamp acts only on a
/// tile that is then wholly outside, and so can be left out.
static LinearForm getStart(const ResolvedView &view,
                           const ResolvedView::Offset &offset) {
  LinearForm start = LinearForm::of(offset.index);
  unsigned number = &offset - view.offsets.begin();
  bool mayBeLong = llvm::any_of(view.edges, [&](const auto &edge) {
    return edge.numOffsets == number + 1;
  });
  if (view.root.getType().getSpace() != Space::Global || mayBeLong ||
      start.terms.size() != 1 || start.constant != 0)
    return start;
  auto [tile, extent] = start.terms.front();
  auto clamp = tile.getDefiningOp<arith::MinUIOp>();
  if (!clamp || extent <= 0 ||
      getConstantIntValue(clamp.getRhs()) != INT32_MAX / extent + 1)
    return start;
  LinearForm unclamped;
  unclamped.add(LinearForm::of(clamp.getLhs()), extent);
  return unclamped;
}

Footprint Footprint::ofView(Value value) {
  ResolvedView view = *ResolvedView::getLogical(value);
  Footprint result{view.root};
  result.overlay = findOverlay(view.root);
  result.ring = findRing(view.root);
  result.ranges.assign(view.numAxes, Range{{}, 1});
  for (const AxisLeaves &mode : view.modes)
    for (const AxisLeaf &leaf : mode)
      result.ranges[leaf.axis]->length += (leaf.extent - 1) * leaf.step;
  for (const AxisLeaf &leaf : view.taken)
    result.ranges[leaf.axis].reset();
  for (const ResolvedView::Offset &offset : view.offsets) {
    // Stages are told apart by name, since control flow renames them.
    if (offset.index == OpFoldResult(view.stage))
      continue;
    for (const AxisLeaf &leaf : offset.mode) {
      std::optional<Range> &range = result.ranges[leaf.axis];
      if (range && offset.mode.size() == 1)
        range->start.add(getStart(view, offset), leaf.step);
      else
        range.reset();
    }
  }
  for (const ResolvedView::Restride &restride : view.restrides) {
    result.restrides.push_back(restride.op);
    for (const AxisLeaf &leaf : restride.merged)
      result.ranges[leaf.axis].reset();
  }
  if (PeerOp peer = view.peer;
      peer &&
      peer->getParentOfType<KernelOp>().getCluster()[peer.getAxis()] > 1) {
    result.ranges.append(peer.getAxis(), std::nullopt);
    result.ranges.emplace_back(Range{LinearForm::of(peer.getPosition()), 1});
  }
  return result;
}

FailureOr<Footprint> Footprint::ofColumns(Value value) {
  FailureOr<ResolvedView> view = ResolvedView::getPhysical(value);
  if (failed(view))
    return failure();
  constexpr unsigned alongLane = 1;
  int64_t bits = view->root.getType().getElementBits();
  Range range{.length = bits};
  range.start.constant =
      *view->root.getDefiningOp<TensorMemoryOp>().getColumn() *
      tensorColumnBytes * CHAR_BIT;
  for (const AxisLeaves &mode : view->modes)
    for (const AxisLeaf &leaf : mode)
      if (leaf.axis == alongLane)
        range.length += (leaf.extent - 1) * leaf.step * bits;
  Footprint result;
  for (const ResolvedView::Offset &offset : view->offsets) {
    if (offset.mode.size() != 1)
      return result; // It may be anywhere.
    const AxisLeaf &leaf = offset.mode.front();
    if (leaf.axis == alongLane)
      range.start.add(LinearForm::of(offset.index), leaf.step * bits);
  }
  result.ranges.emplace_back(std::move(range));
  return result;
}

static Value getBase(const Footprint &footprint) {
  OverlayOp overlay = footprint.overlay;
  return overlay ? overlay.getBase() : footprint.storage;
}

bool Footprint::sharesStorage(const Footprint &other) const {
  if (getBase(*this) != getBase(other))
    return false;
  OverlayOp a = overlay, b = other.overlay;
  if (!a || !b || a.getStaged() != b.getStaged())
    return true;
  auto getEnd = [](OverlayOp op) {
    return op.getOffset() + getExtent(op.getBuffer(), op.getStaged());
  };
  return a.getOffset() < getEnd(b) && b.getOffset() < getEnd(a);
}

bool Footprint::isSharedBeyondRing() const {
  return llvm::any_of(getBase(*this).getUsers(), [&](Operation *user) {
    return isa<OverlayOp>(user) &&
           llvm::any_of(user->getOperands(),
                        [&](Value buffer) { return findRing(buffer) != ring; });
  });
}

/// How far a position moves in each trip of `loop`, if that is a constant.
static std::optional<int64_t> getAdvance(const LinearForm &position,
                                         Operation *loop) {
  auto counted = dyn_cast_or_null<scf::ForOp>(loop);
  int64_t advance = 0;
  for (auto [value, factor] : position.terms) {
    if (!loop || !loop->isAncestor(value.getParentBlock()->getParentOp()))
      continue;
    std::optional<APInt> step =
        counted ? counted.getConstantStep() : std::nullopt;
    if (!step || value != counted.getInductionVar())
      return std::nullopt;
    advance = factor * step->getSExtValue();
  }
  return advance;
}

size_t Footprint::countCommonAxes(const Footprint &later,
                                  Operation *loop) const {
  auto tellsApart = [&](RestrideOp op) {
    return op.getInjective() && !(loop && loop->isAncestor(op));
  };
  if (restrides == later.restrides && llvm::all_of(restrides, tellsApart))
    return std::min(ranges.size(), later.ranges.size());
  size_t rank = cast<ViewType>(storage.getType()).getRank();
  return std::min({rank, ranges.size(), later.ranges.size()});
}

bool Footprint::mayOverlap(const Footprint &later, Operation *loop) const {
  if (storage != later.storage)
    return sharesStorage(later);
  for (size_t axis : llvm::seq(countCommonAxes(later, loop))) {
    const std::optional<Range> &a = ranges[axis], &b = later.ranges[axis];
    if (!a || !b || a->varies || b->varies || !a->start.hasSameTerms(b->start))
      continue;
    std::optional<int64_t> advance = getAdvance(a->start, loop);
    if (!advance)
      continue;
    // After one trip; each further one takes it further the same way.
    int64_t distance = b->start.constant - a->start.constant + *advance;
    if ((*advance >= 0 && distance >= a->length) ||
        (*advance <= 0 && -distance >= b->length))
      return false;
  }
  return true;
}
