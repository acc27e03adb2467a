//===- AssertIndices.cpp - Check run-time indices, in a debug build -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An index that leaves its mode still gives a valid address, of the next row or
// the next buffer, so no check of the PTX can find it. The assertions stand at
// the access, because a view that is never used may lie anywhere.
//
//===----------------------------------------------------------------------===//

#include "Utils/Emitter.h"
#include "truchet/Conversion/Passes.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/Support/FormatVariadic.h"

namespace truchet {
#define GEN_PASS_DEF_ASSERTINDICES
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static int64_t getExtent(Value view, unsigned mode) {
  return cast<ViewType>(view.getType()).getShape()[mode];
}

/// The mode of its source that a slice keeps as `mode`.
static unsigned getSourceMode(SliceOp slice, unsigned mode) {
  auto kept = llvm::filter_to_vector(
      llvm::seq(slice.getSource().getType().getRank()), [&](int64_t each) {
        return !llvm::is_contained(slice.getDropped(), each);
      });
  return kept[mode];
}

/// The mode of its source that a composition leaves as `mode`, if any.
static std::optional<unsigned> getSourceMode(ComposeOp op, unsigned mode) {
  std::optional<ArrayRef<int64_t>> range = op.getModes();
  if (!range)
    return std::nullopt;
  if (mode < range->front())
    return mode;
  int64_t shifted =
      mode + op.getSource().getType().getRank() - op.getType().getRank();
  return shifted >= range->back() ? std::optional<unsigned>(shifted)
                                  : std::nullopt;
}

/// Whether a mode of a composed view runs from one end of its tensor to the
/// other.
static bool spansTensor(ComposeOp op, unsigned mode) {
  ResolvedView view = *ResolvedView::getLogical(op.getResult());
  if (view.modes[mode].empty())
    return false;
  AxisLeaf last = view.modes[mode].back();
  return view.getOriginDivisor(last.axis) == 0 &&
         last.extent * last.step == view.getStaticExtent(last.axis);
}

/// If a mode of a global view ends at an edge, which a slice may overhang: its
/// extent, or ShapedType::kDynamic if that is no constant.
static std::optional<int64_t> findEdge(Value view, unsigned mode) {
  if (auto permute = view.getDefiningOp<PermuteOp>())
    return findEdge(permute.getSource(), permute.getOrder()[mode]);
  int64_t extent = getExtent(view, mode);
  if (auto compose = view.getDefiningOp<ComposeOp>()) {
    if (std::optional<unsigned> kept = getSourceMode(compose, mode))
      return findEdge(compose.getSource(), *kept);
    return spansTensor(compose, mode) ? std::optional(extent) : std::nullopt;
  }
  auto slice = view.getDefiningOp<SliceOp>();
  if (!slice)
    return extent;
  unsigned source = getSourceMode(slice, mode);
  if (ShapedType::isDynamic(extent))
    return getConstantIntValue(slice.getMixedSizes()[source]).value_or(extent);
  if (isZeroInteger(slice.getMixedOffsets()[source]) &&
      findEdge(slice.getSource(), source) == extent)
    return extent;
  return std::nullopt;
}

static Value materialize(Emitter &emit, OpFoldResult number) {
  std::optional<int64_t> constant = getConstantIntValue(number);
  return constant ? emit.constant(*constant) : cast<Value>(number);
}

/// Whether the `size` elements from `start` on are all among the first
/// `extent`. Comparisons are unsigned, so that a negative start is outside too.
static Value isWithin(Emitter &emit, Value start, Value size, int64_t extent) {
  // A tile's number is judged before its product with the size can wrap.
  std::optional<int64_t> length = getConstantIntValue(size);
  if (auto product = start.getDefiningOp<arith::MulIOp>();
      product && length > 0 && getConstantIntValue(product.getRhs()) == length)
    return emit.below(product.getLhs(), emit.constant(extent / *length));

  Value limit = emit.constant(extent + 1);
  Value starts = emit.createOrFold<arith::SubIOp>(limit, size);
  Value fits = emit.both(emit.below(size, limit), emit.below(start, starts));
  Value isEmpty = emit.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::sle,
                                                   size, emit.constant(0));
  return emit.createOrFold<arith::OrIOp>(fits, isEmpty);
}

static void require(Emitter &emit, Value holds, const std::string &message) {
  if (!matchPattern(holds, m_One()))
    AssertOp::create(emit, holds, message);
}

static void check(Emitter &emit, SliceOp slice, StringRef name) {
  TypedValue<ViewType> source = slice.getSource();
  for (auto [mode, start, size, extent] :
       llvm::enumerate(slice.getMixedOffsets(), slice.getMixedSizes(),
                       source.getType().getShape())) {
    // The verifier has judged constants.
    if (isa<Attribute>(start) && isa<Attribute>(size))
      continue;
    if (ShapedType::isDynamic(extent) ||
        (source.getType().getSpace() == Space::Global &&
         findEdge(source, mode)))
      continue;
    std::optional<int64_t> length = getConstantIntValue(size);
    std::string part = length == 1 ? "an index"
                       : length    ? "a slice of " + std::to_string(*length)
                                   : "a slice";
    require(emit,
            isWithin(emit, materialize(emit, start), materialize(emit, size),
                     extent),
            llvm::formatv(
                "{0} is out of bounds in mode {1} of a {2} view of '{3}'", part,
                mode, describeShape(source.getType().getShape()), name));
  }
}

static void check(Emitter &emit, PeerOp peer, StringRef name) {
  int64_t extent =
      peer->getParentOfType<KernelOp>().getCluster()[peer.getAxis()];
  require(emit, emit.below(peer.getPosition(), emit.constant(extent)),
          llvm::formatv("a peer's position is out of bounds for '{0}', in a "
                        "cluster of {1} along axis {2}",
                        name, extent, peer.getAxis()));
}

/// Checks the index that follows an operand of mbarriers.
static void check(Emitter &emit, BarriersOp barriers, OpOperand &use) {
  Operation *op = use.getOwner();
  Value holds = emit.below(op->getOperand(use.getOperandNumber() + 1),
                           emit.constant(barriers.getSize()));
  if (auto arrive = dyn_cast<ArriveOp>(op); arrive && arrive.getCondition())
    holds = emit.createOrFold<arith::OrIOp>(
        holds, emit.equals(arrive.getCondition(), 0));
  require(emit, holds,
          llvm::formatv("an index is out of bounds in the {0} mbarriers '{1}'",
                        barriers.getSize(), barriers.getName()));
}

namespace {
struct AssertIndices : truchet::impl::AssertIndicesBase<AssertIndices> {
  void runOnOperation() override {
    checked.clear();
    getOperation().walk([&](Operation *op) {
      Emitter emit(op);
      if (auto accessor = dyn_cast<AccessOpInterface>(op))
        for (const Access &access : accessor.getAccesses())
          if (isa<ViewType>(access.storage.getType()))
            checkView(emit, access.storage);
      for (OpOperand &use : op->getOpOperands())
        if (auto barriers = use.get().getDefiningOp<BarriersOp>())
          check(emit, barriers, use);
    });
  }

  /// Checks each step from the storage to `view`, the first one first.
  void checkView(Emitter &emit, Value view) {
    Operation *step = view.getDefiningOp();
    if (!step || step->getNumOperands() == 0 ||
        !isa<ViewType>(step->getOperand(0).getType()) ||
        !checked.insert({emit.getBlock(), view}).second)
      return;
    checkView(emit, step->getOperand(0));
    std::string name = ResolvedView::getLogical(view)->getName();
    if (auto slice = dyn_cast<SliceOp>(step))
      check(emit, slice, name);
    else if (auto peer = dyn_cast<PeerOp>(step))
      check(emit, peer, name);
  }

  /// The views that an earlier access in a block has checked.
  DenseSet<std::pair<Block *, Value>> checked;
};
} // namespace
