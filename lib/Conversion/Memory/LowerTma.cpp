//===- LowerTma.cpp - Copies to bulk tensor instructions ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// One instruction fills a dense run of shared memory from a box of the tensor,
// first dimension fastest. So the box is read off the shared layout: its
// leaves, smallest stride first, for as long as they stay dense and each opens
// a new axis of the tensor. Every remaining leaf multiplies the number of
// instructions.
//
//===----------------------------------------------------------------------===//

#include "Memory/TmaWindow.h"
#include "Utils/Cluster.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/IR/Actors.h"

#include <numeric>

namespace truchet {
#define GEN_PASS_DEF_LOWERTMA
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

namespace {
/// A leaf of the copy, with its steps in the tensor and in shared memory.
struct JointLeaf {
  AxisLeaf global;
  int64_t sharedStep;
};

struct Transfer {
  /// The tensor's modes, in the order of the map's dimensions.
  SmallVector<int64_t> modes, box;
  /// What leads from one instruction to the next.
  AxisLeaves globalRepeats, sharedRepeats;
};
} // namespace

static InFlightDiagnostic refuse(CopyOp copy, const ResolvedView &global) {
  return copy.emitError() << "TMA cannot copy this part of '"
                          << global.getName() << "': ";
}

static constexpr StringLiteral throughRegisters =
    ", or load the tile into registers and store that";

static FailureOr<SmallVector<JointLeaf>>
joinLeaves(CopyOp copy, const ResolvedView &global,
           const ResolvedView &shared) {
  SmallVector<JointLeaf> leaves;
  for (auto [mode, sharedLeaves] : llvm::enumerate(shared.modes)) {
    int64_t step = 1;
    for (const AxisLeaf &leaf : coalesce(sharedLeaves)) {
      std::optional<AxisLeaves> parts =
          global.compose(AxisLeaf{leaf.extent, step, unsigned(mode)});
      if (!parts)
        return refuse(copy, global)
               << "mode " << mode << " does not divide into the runs of "
               << leaf.extent << " that '" << shared.getName() << "' has";
      int64_t sharedStep = leaf.step;
      for (const AxisLeaf &part : *parts) {
        leaves.push_back({part, sharedStep});
        sharedStep *= part.extent;
      }
      step *= leaf.extent;
    }
  }
  llvm::sort(leaves, [](const JointLeaf &a, const JointLeaf &b) {
    return a.sharedStep < b.sharedStep;
  });
  return leaves;
}

static LogicalResult checkTensor(CopyOp copy, const ResolvedView &global) {
  ViewType type = copy.getSource().getType();
  std::optional<unsigned> mode = global.findContiguousMode();
  if (!mode)
    return refuse(copy, global) << "none of its modes has stride 1; make the "
                                   "tensor contiguous along one"
                                << throughRegisters;
  if (global.getRootAlignment() < tmaGlobalAlignment)
    return refuse(copy, global)
           << "its address and strides are multiples of only "
           << global.getRootAlignment() << " bytes; pad them to "
           << tmaGlobalAlignment << throughRegisters;
  if (global.numAxes > tmaMaxRank)
    return refuse(copy, global)
           << "it has " << global.numAxes << " modes; merge them into "
           << tmaMaxRank << throughRegisters;
  int64_t start = global.getOriginDivisor(global.modes[*mode].front().axis);
  if (start % type.getElementsIn(tmaGlobalAlignment) != 0)
    return refuse(copy, global)
           << "along the contiguous mode it starts at a multiple of only "
           << type.getBytes(start) << " bytes; make that " << tmaGlobalAlignment
           << throughRegisters;
  return success();
}

/// The largest divisor of `extent` that a box may have, when each step along it
/// takes `stepBytes` and the next box must be aligned as well.
static int64_t getBoxExtent(int64_t extent, int64_t stepBytes) {
  if (extent <= tmaMaxBoxExtent)
    return extent;
  int64_t taken = tmaMaxBoxExtent;
  while (taken > 1 &&
         (extent % taken != 0 || taken * stepBytes % tmaSharedAlignment != 0))
    --taken;
  return taken;
}

static FailureOr<Transfer> planTransfer(CopyOp copy, const ResolvedView &global,
                                        const ResolvedView &shared,
                                        int64_t swizzle) {
  if (failed(checkTensor(copy, global)))
    return failure();
  FailureOr<SmallVector<JointLeaf>> leaves = joinLeaves(copy, global, shared);
  if (failed(leaves))
    return failure();

  ViewType type = copy.getSource().getType();
  int64_t dense = 1;
  Transfer transfer;
  for (auto [leaf, sharedStep] : *leaves) {
    int64_t taken = 1;
    if (sharedStep == dense && leaf.step == 1 &&
        !llvm::is_contained(transfer.modes, leaf.axis)) {
      bool isSwizzledRow = swizzle != 0 && dense == 1 &&
                           leaf.extent % type.getElementsIn(swizzle) == 0;
      taken = isSwizzledRow ? type.getElementsIn(swizzle)
                            : getBoxExtent(leaf.extent, type.getBytes(dense));
      transfer.modes.push_back(leaf.axis);
      transfer.box.push_back(taken);
      dense *= taken;
    }
    if (taken == leaf.extent)
      continue;
    transfer.globalRepeats.push_back(
        {leaf.extent / taken, leaf.step * taken, leaf.axis});
    transfer.sharedRepeats.push_back(
        {leaf.extent / taken, sharedStep * taken, 0});
  }

  unsigned mode = *global.findContiguousMode();
  if (transfer.modes.empty() ||
      transfer.modes[0] != global.modes[mode].front().axis)
    return refuse(copy, global)
           << "it is contiguous along mode " << mode << " and '"
           << shared.getName() << "' is not; change that buffer's layout"
           << throughRegisters;
  int64_t row = type.getBytes(transfer.box[0]);
  if (swizzle != 0 ? row != swizzle : row % tmaGlobalAlignment != 0)
    return refuse(copy, global)
           << "its rows are " << row << " bytes long; for '" << shared.getName()
           << "', make them a multiple of "
           << std::max(swizzle, tmaGlobalAlignment) << throughRegisters;
  int64_t aligned = shared.getOriginDivisor(0);
  for (const AxisLeaf &leaf : transfer.sharedRepeats)
    aligned = std::gcd(aligned, leaf.step);
  if (aligned % type.getElementsIn(tmaSharedAlignment) != 0)
    return refuse(copy, global)
           << "its pieces in '" << shared.getName()
           << "' start at multiples of only " << type.getBytes(aligned)
           << " bytes; make that " << tmaSharedAlignment << throughRegisters;
  return transfer;
}

/// Narrows the box to this CTA's share, moves `origin` and `address` to it, and
/// returns the mask of the CTAs that receive it.
static FailureOr<Value> shareAmongPeers(Emitter &emit, CopyOp copy,
                                        Transfer &transfer,
                                        MutableArrayRef<Value> origin,
                                        Value &address) {
  std::array<int64_t, 3> cluster =
      copy->getParentOfType<KernelOp>().getCluster();
  unsigned axis = *copy.getMulticast();
  int64_t peers = cluster[axis];
  if (peers == 1)
    return Value();
  int64_t boxBytes = copy.getSource().getType().getBytes(
      ShapedType::getNumElements(transfer.box));
  if (transfer.box.back() % peers != 0 ||
      boxBytes % (peers * tmaSharedAlignment) != 0)
    return copy.emitError()
           << "a box of shape " << describeShape(transfer.box) << " and "
           << boxBytes << " bytes cannot be divided among " << peers
           << " CTAs in multiples of " << tmaSharedAlignment
           << " bytes; use a larger tile or no multicast";
  transfer.box.back() /= peers;

  Value position = emit.rem(BlockIdOp::create(emit, axis), peers);
  Value &coordinate = origin[transfer.modes.back()];
  coordinate = emit.add(coordinate, emit.mul(position, transfer.box.back()));
  address = emit.add(address, emit.mul(position, boxBytes / peers));
  return getPeerMask(emit, copy->getParentOfType<KernelOp>(), int64_t(axis));
}

static void issueLoad(Emitter &emit, CopyOp copy, Value map,
                      ValueRange coordinates, Value destination, Value mask) {
  Value barrier = getOwnBarrier(emit, copy.getBarriers(), copy.getIndex());
  NVVM::CTAGroupKindAttr group;
  if (copy.getBarriers().getDefiningOp<BarriersOp>().getPair()) {
    group = emit.getAttr<NVVM::CTAGroupKindAttr>(NVVM::CTAGroupKind::CTA_2);
    // The op's operand is typed as local, though this group allows the peer's.
    barrier = emit.getSharedPointer(LLVM::PtrToIntOp::create(
        emit, emit.getI32Type(), mapToPairLeader(emit, barrier)));
  }
  // A CTA's own address is valid in the cluster's window too. A cast between
  // the two would go through a generic address, and read a special register.
  if (mask || group) {
    Value address =
        LLVM::PtrToIntOp::create(emit, emit.getI32Type(), destination);
    destination =
        LLVM::IntToPtrOp::create(emit,
                                 emit.getType<LLVM::LLVMPointerType>(unsigned(
                                     NVVM::NVVMMemorySpace::SharedCluster)),
                                 address);
  }
  NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
      emit, destination, map, coordinates, barrier,
      /*im2colOffsets=*/ValueRange(), mask, /*l2CacheHint=*/Value(),
      NVVM::TMALoadMode::TILE, /*isCTAOnly=*/!mask && !group, group,
      /*predicate=*/Value());
}

static LogicalResult lowerCopy(CopyOp copy) {
  FailureOr<ResolvedView> global =
      ResolvedView::getPhysical(copy.getGlobalView());
  FailureOr<ResolvedView> shared =
      ResolvedView::getPhysical(copy.getSharedView());
  if (failed(global) || failed(shared))
    return failure();
  if (copy.isLoad() && !copy.getBarriers())
    return copy.emitError()
           << "this load signals no mbarrier; run "
              "truchet-place-waits and truchet-lower-rings first";
  auto buffer = shared->root.getDefiningOp<SharedOp>();
  int64_t swizzle = buffer.getSwizzle().value_or(0);
  ViewType type = buffer.getType();
  FailureOr<Transfer> transfer = planTransfer(copy, *global, *shared, swizzle);
  if (failed(transfer))
    return failure();

  Emitter emit(copy);
  SmallVector<Value> origin = emit.getOrigin(*global);
  Value address = emit.add(
      emit.add(SharedBaseOp::create(emit), buffer.getOffset().value_or(0)),
      emit.getBytes(emit.getOrigin(*shared).front(), type));
  FailureOr<Value> mask = Value();
  if (copy.getMulticast())
    mask = shareAmongPeers(emit, copy, *transfer, origin, address);
  if (failed(mask))
    return failure();
  llvm::Expected<TmaWindow> window = TmaWindow::get(
      emit, *global, transfer->modes, transfer->box, swizzle, !copy.isLoad());
  if (!window)
    return refuse(copy, *global)
           << llvm::toString(window.takeError()) << throughRegisters;
  Value map = window->getMap();

  emit.when(ElectOp::create(emit, getElectorate(copy)), [&] {
    for (int64_t piece : llvm::seq(getSize(transfer->globalRepeats))) {
      Coordinate shift =
          evaluate(transfer->globalRepeats, piece, global->numAxes);
      SmallVector<Value> position;
      for (auto [start, step] : llvm::zip_equal(origin, shift))
        position.push_back(emit.add(start, step));
      SmallVector<Value> coordinates = window->getCoordinates(emit, position);
      Value pointer = emit.getSharedPointer(emit.add(
          address,
          type.getBytes(evaluate(transfer->sharedRepeats, piece, 1).front())));
      if (copy.isLoad())
        issueLoad(emit, copy, map, coordinates, pointer, *mask);
      else if (copy.getReduce())
        NVVM::CpAsyncBulkTensorReduceOp::create(
            emit, map, pointer,
            *NVVM::symbolizeTMAReduxKind(stringifyEnum(*copy.getReduce())),
            NVVM::TMAStoreMode::TILE, coordinates, /*l2CacheHint=*/Value());
      else
        NVVM::CpAsyncBulkTensorSharedCTAToGlobalOp::create(
            emit, map, pointer, coordinates, /*l2CacheHint=*/Value(),
            NVVM::TMAStoreMode::TILE, /*predicate=*/Value());
    }
    if (!copy.isLoad())
      NVVM::CpAsyncBulkCommitGroupOp::create(emit);
  });
  copy.erase();
  return success();
}

static void lowerWait(WaitOp wait) {
  Emitter emit(wait);
  NVVM::CpAsyncBulkWaitGroupOp::create(
      emit, wait.getPending(),
      wait.getQueue() == Queue::StoreSource ? emit.getUnitAttr() : UnitAttr());
  wait.erase();
}

namespace {
struct LowerTma : truchet::impl::LowerTmaBase<LowerTma> {
  void runOnOperation() override {
    WalkResult result = getOperation().walk([](Operation *op) -> WalkResult {
      if (auto copy = dyn_cast<CopyOp>(op))
        return lowerCopy(copy);
      if (auto wait = dyn_cast<WaitOp>(op);
          wait && llvm::is_contained({Queue::Store, Queue::StoreSource},
                                     wait.getQueue()))
        lowerWait(wait);
      return success();
    });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
