//===- LowerTma.cpp - Copies to bulk tensor instructions ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A copy becomes the instructions that TmaPlan.h plans, which one thread
// issues. A prefetch does so too if it can.
//
//===----------------------------------------------------------------------===//

#include "Memory/CacheHints.h"
#include "Memory/TmaPlan.h"
#include "Memory/TmaWindow.h"
#include "Utils/Cluster.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/IR/Actors.h"
#include "truchet/Dialect/IR/Remarks.h"

namespace truchet {
#define GEN_PASS_DEF_LOWERTMA
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

/// More instructions than this stay in a loop.
static constexpr int64_t maxUnrolled = 16;

/// Emits one instruction, for a box and its offset in shared memory, in
/// elements.
using IssueBox =
    function_ref<void(Value map, ValueRange coordinates, Value offset)>;

/// Issues the boxes of `transfer`, of which `origin` has the first.
static void forEachBox(Emitter &emit, const Transfer &transfer,
                       const TmaWindow &window, ArrayRef<Value> origin,
                       bool unrolls, IssueBox issue) {
  auto issuePiece = [&](Value piece) {
    SmallVector<Value> position =
        emit.evaluate(transfer.globalRepeats, piece, origin.size());
    for (auto [sum, start] : llvm::zip_equal(position, origin))
      sum = emit.add(start, sum);
    issue(window.getMap(), window.getCoordinates(emit, position),
          emit.evaluate(transfer.sharedRepeats, piece, 1).front());
  };
  if (unrolls && transfer.getCount() <= maxUnrolled) {
    for (int64_t piece : llvm::seq(transfer.getCount()))
      issuePiece(emit.constant(piece));
    return;
  }
  auto loop =
      scf::ForOp::create(emit, emit.constant(0),
                         emit.constant(transfer.getCount()), emit.constant(1));
  OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPointToStart(loop.getBody());
  issuePiece(loop.getInductionVar());
}

static void issueLoad(Emitter &emit, CopyOp copy, Value map,
                      ValueRange coordinates, Value destination, Value mask,
                      Value policy) {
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
      /*im2colOffsets=*/ValueRange(), mask, policy, NVVM::TMALoadMode::TILE,
      /*isCTAOnly=*/!mask && !group, group,
      /*predicate=*/Value());
}

static void issueBox(Emitter &emit, CopyOp copy, Value map,
                     ValueRange coordinates, Value pointer, Value mask) {
  Value policy = createCachePolicy(emit, copy.getCache());
  if (copy.isLoad())
    issueLoad(emit, copy, map, coordinates, pointer, mask, policy);
  else if (copy.getReduce())
    NVVM::CpAsyncBulkTensorReduceOp::create(
        emit, map, pointer,
        *NVVM::symbolizeTMAReduxKind(
            stringifyEnum(withoutSign(*copy.getReduce()))),
        NVVM::TMAStoreMode::TILE, coordinates, policy);
  else
    NVVM::CpAsyncBulkTensorSharedCTAToGlobalOp::create(
        emit, map, pointer, coordinates, policy, NVVM::TMAStoreMode::TILE,
        /*predicate=*/Value());
}

/// Whether no edge cuts the tile along the axes that `map` cannot clip.
static Value isInside(Emitter &emit, const TmaRequest &request,
                      const TmaMap &map, ArrayRef<Value> origin) {
  Value inside = emit.constant(1, emit.getI1Type());
  for (const TmaMap::Dimension &dimension : map.dimensions) {
    if (!dimension.mayBeCut)
      continue;
    int64_t last = 0;
    for (const JointLeaf &leaf : request.leaves)
      if (leaf.global.axis == dimension.axis)
        last += (leaf.global.extent - 1) * leaf.global.step;
    Bounds bounds = Bounds::get(emit, request.global, dimension.axis);
    Value first =
        emit.createOrFold<arith::SubIOp>(origin[dimension.axis], bounds.begin);
    Value length = emit.createOrFold<arith::SubIOp>(bounds.end, bounds.begin);
    for (int64_t corner : {int64_t(0), last})
      inside = emit.both(inside, emit.below(emit.add(first, corner), length));
  }
  return inside;
}

namespace {
/// This CTA's share of a copy, by one transfer.
struct Share {
  const Transfer &transfer;
  TmaWindow window;
  SmallVector<Value> origin;
  /// In the shared window.
  Value address;
};
} // namespace

static Share getShare(Emitter &emit, const TmaRequest &request,
                      const Transfer &transfer, SmallVector<Value> origin,
                      Value address) {
  if (request.peers > 1) {
    auto [global, sharedStep] = transfer.share;
    Value position =
        emit.rem(BlockIdOp::create(emit, *CopyOp(request.copy).getMulticast()),
                 request.peers);
    origin[global.axis] =
        emit.add(origin[global.axis], emit.mul(position, global.step));
    address = emit.add(
        address,
        emit.mul(position, request.getSharedType().getBytes(sharedStep)));
  }
  return {transfer,
          TmaWindow(emit, request.global, transfer.map, request.swizzle,
                    request.isStore, request.hasGaps),
          std::move(origin), address};
}

static void remarkOnEdgePath(const TmaRequest &request, const TmaPlan &plan) {
  int64_t step = 1;
  for (const TmaMap::Dimension &dimension : plan.transfer.map.dimensions)
    if (dimension.kind == TmaMap::Dimension::Kind::Reach)
      step = std::max(step, dimension.step);
  addRemark(request.copy->getLoc(), "tma",
            llvm::formatv(
                "where an edge of '{0}' cuts the tile, this copy takes {1} TMA "
                "instructions rather than {2}, because one map can clip only "
                "between rows that do not overlap; require the extent to be a "
                "multiple of {3}, or reshape the tensor before it is tiled",
                request.global.getName(), plan.atEdge->getCount(),
                plan.transfer.getCount(), step));
}

static void emitCopy(CopyOp copy, const TmaRequest &request,
                     const TmaPlan &plan, const ResolvedView &shared) {
  Emitter emit(copy);
  auto buffer = shared.root.getDefiningOp<SharedOp>();
  SmallVector<Value> origin = emit.getOrigin(request.global);
  Value address = emit.add(
      emit.add(SharedBaseOp::create(emit), buffer.getOffset().value_or(0)),
      emit.getBytes(emit.getOrigin(shared).front(), buffer.getType()));
  Value mask;
  if (request.peers > 1)
    mask = getPeerMask(emit, copy->getParentOfType<KernelOp>(),
                       int64_t(*copy.getMulticast()));
  auto issueAll = [&](const Share &share, bool unrolls) {
    forEachBox(emit, share.transfer, share.window, share.origin, unrolls,
               [&](Value map, ValueRange coordinates, Value offset) {
                 Value pointer = emit.getSharedPointer(
                     emit.add(share.address,
                              emit.getBytes(offset, request.getSharedType())));
                 issueBox(emit, copy, map, coordinates, pointer, mask);
               });
  };

  Share usual = getShare(emit, request, plan.transfer, origin, address);
  Value inside = isInside(emit, request, plan.transfer.map, origin);
  bool hasEdgePath = !matchPattern(inside, m_One());
  if (hasEdgePath)
    remarkOnEdgePath(request, plan);
  emit.when(ElectOp::create(emit, getElectorate(copy)), [&] {
    emit.when(inside, [&] { issueAll(usual, /*unrolls=*/true); });
    if (hasEdgePath)
      emit.when(emit.equals(inside, 0), [&] {
        issueAll(getShare(emit, request, *plan.atEdge, origin, address),
                 /*unrolls=*/false);
      });
    if (!copy.isLoad())
      NVVM::CpAsyncBulkCommitGroupOp::create(emit);
  });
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
  auto refuse = [&](llvm::Error error) -> LogicalResult {
    return copy.emitError()
           << "TMA cannot copy this part of '" << global->getName()
           << "': " << llvm::toString(std::move(error))
           << ", or load the tile into registers and store that";
  };
  llvm::Expected<TmaRequest> request =
      TmaRequest::forCopy(copy, *global, *shared);
  if (!request)
    return refuse(request.takeError());
  llvm::Expected<TmaPlan> plan = TmaPlan::get(*request);
  if (!plan)
    return refuse(plan.takeError());
  if (!plan->splitReason.empty())
    addRemark(copy.getLoc(), "tma",
              llvm::formatv("this copy of '{0}' takes {1} TMA instructions, "
                            "because {2}",
                            global->getName(), plan->transfer.getCount(),
                            plan->splitReason));
  emitCopy(copy, *request, *plan, *shared);
  copy.erase();
  return success();
}

static LogicalResult lowerPrefetch(PrefetchOp op) {
  FailureOr<ResolvedView> view = ResolvedView::getPhysical(op.getSource());
  if (failed(view))
    return failure();
  std::optional<TmaRequest> request;
  std::optional<TmaPlan> plan;
  if (getTarget(op).hasTma)
    request = llvm::expectedToOptional(TmaRequest::forPrefetch(*view));
  if (request)
    plan = llvm::expectedToOptional(TmaPlan::get(*request));
  if (!plan || plan->transfer.map.mayRefuseLaunch())
    return prefetchByThreads(op);

  // Every map keeps within the tensor, so a hint needs no path for edges.
  Emitter emit(op);
  SmallVector<Value> origin = emit.getOrigin(request->global);
  TmaWindow window(emit, request->global, plan->transfer.map, /*swizzle=*/0,
                   /*isStore=*/false);
  // An election would need the whole warp to come here.
  emit.when(emit.equals(emit.getThread(), 0), [&] {
    Value policy = createCachePolicy(emit, op.getCache());
    forEachBox(emit, plan->transfer, window, origin, /*unrolls=*/true,
               [&](Value map, ValueRange coordinates, Value) {
                 NVVM::CpAsyncBulkTensorPrefetchOp::create(
                     emit, map, coordinates, /*im2colOffsets=*/ValueRange(),
                     NVVM::TMALoadMode::TILE, policy);
               });
  });
  op.erase();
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
      if (auto prefetch = dyn_cast<PrefetchOp>(op))
        return lowerPrefetch(prefetch);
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
