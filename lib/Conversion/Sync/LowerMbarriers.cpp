//===- LowerMbarriers.cpp - mbarriers -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Utils/Cluster.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/IR/Actors.h"

namespace truchet {
#define GEN_PASS_DEF_LOWERMBARRIERS
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

/// Longer arrays are initialized by a loop.
static constexpr int maxUnrolledBarriers = 16;

static Value getFirstBarrier(Emitter &emit, Value barriers) {
  int64_t offset = *barriers.getDefiningOp<BarriersOp>().getOffset();
  return emit.getSharedPointer(emit.add(SharedBaseOp::create(emit), offset));
}

static Value getElement(Emitter &emit, Value first, Value index) {
  return LLVM::GEPOp::create(emit, first.getType(), emit.getI8Type(), first,
                             ValueRange(emit.mul(index, mbarrierBytes)));
}

static Value getBarrier(Emitter &emit, Value barriers, Value index) {
  return getElement(emit, getFirstBarrier(emit, barriers), index);
}

/// The barrier that this CTA's arrivals and bytes go to.
static Value getSignaledBarrier(Emitter &emit, Value barriers, Value index) {
  Value first = getFirstBarrier(emit, barriers);
  if (barriers.getDefiningOp<BarriersOp>().getPair())
    first = mapToPairLeader(emit, first);
  return getElement(emit, first, index);
}

static NVVM::MemScopeKind getScope(bool cluster) {
  return cluster ? NVVM::MemScopeKind::CLUSTER : NVVM::MemScopeKind::CTA;
}

static void arriveAt(Emitter &emit, ArriveOp op, ValueRange barriers) {
  if (op.getOwnCta())
    LLVM::FenceOp::create(emit, LLVM::AtomicOrdering::acq_rel, "block");
  if (op.getOwnShared())
    NVVM::FenceSyncRestrictOp::create(emit, NVVM::MemOrderKind::RELEASE);
  for (Value barrier : barriers)
    NVVM::MBarrierArriveOp::create(emit, Type(), barrier, /*count=*/nullptr,
                                   getScope(op.getClusterScope()),
                                   /*relaxed=*/op.getOwnShared());
}

static void initialize(Emitter &emit, BarriersOp op) {
  Value arrivals = emit.constant(op.getArrivals());
  auto initializeOne = [&](Value index) {
    NVVM::MBarrierInitOp::create(emit, getBarrier(emit, op, index), arrivals,
                                 /*predicate=*/nullptr);
  };
  if (op.getSize() <= maxUnrolledBarriers) {
    for (int64_t index : llvm::seq<int64_t>(op.getSize()))
      initializeOne(emit.constant(index));
    return;
  }
  Value first = emit.constant(0), end = emit.constant(op.getSize());
  auto loop = scf::ForOp::create(emit, first, end, emit.constant(1));
  OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPointToStart(loop.getBody());
  initializeOne(loop.getInductionVar());
}

/// One thread initializes all, and no thread that may use them goes on before.
static void initializeAll(KernelOp kernel, ArrayRef<BarriersOp> arrays) {
  Emitter emit(arrays.front());
  emit.setInsertionPointToStart(&kernel.getRegion().front());
  Value thread = NVVM::ThreadIdXOp::create(emit, emit.getI32Type());
  emit.when(emit.equals(thread, 0), [&] {
    for (BarriersOp op : arrays) {
      emit.setLoc(op.getLoc());
      initialize(emit, op);
    }
    NVVM::FenceMbarrierInitOp::create(emit);
  });
  if (llvm::product_of(kernel.getCluster()) == 1) {
    NVVM::BarrierOp::create(emit);
    return;
  }
  // The fence has released the barriers, so the arrival need not.
  NVVM::ClusterArriveRelaxedOp::create(emit, emit.getUnitAttr());
  NVVM::ClusterWaitOp::create(emit, emit.getUnitAttr());
}

/// The ranks of this CTA and of those that differ along one of `axes`.
static SmallVector<Value> getPeers(Emitter &emit, KernelOp kernel,
                                   ArrayRef<int64_t> axes) {
  std::array<int64_t, 3> cluster = kernel.getCluster();
  Value rank = NVVM::ClusterId::create(emit, emit.getI32Type());
  SmallVector<Value> peers = {rank};
  int64_t stride = 1;
  for (auto [axis, extent] : llvm::enumerate(cluster)) {
    if (llvm::is_contained(axes, static_cast<int64_t>(axis))) {
      Value place = emit.rem(emit.div(rank, stride), extent);
      Value first = emit.add(rank, emit.mul(place, -stride));
      for (int64_t step : llvm::seq<int64_t>(1, extent))
        peers.push_back(emit.add(
            first, emit.mul(emit.rem(emit.add(place, step), extent), stride)));
    }
    stride *= extent;
  }
  return peers;
}

/// Threads spread over the group serve one peer each, so that all the arrivals
/// are one instruction. Who serves whom is settled as the role starts.
static void lowerRemoteArrive(ArriveOp op, Value condition) {
  Emitter early(op);
  early.setInsertionPointToStart(op->getParentOfType<RoleOp>().getBody());
  SmallVector<Value> peers =
      getPeers(early, op->getParentOfType<KernelOp>(), op.getAcross());

  Value serves = early.constant(1, early.getI1Type());
  int64_t threads =
      countThreads(getElectorate(op), op->getParentOfType<RoleOp>());
  if (threads > 1) {
    int64_t spacing = threads / llvm::PowerOf2Ceil(peers.size());
    Value member = early.rem(ThreadIdOp::create(early), threads);
    Value slot = early.div(member, spacing);
    serves = early.both(early.equals(early.rem(member, spacing), 0),
                        early.below(slot, early.constant(peers.size())));
    Value peer = peers.front();
    for (size_t index : llvm::seq<size_t>(1, peers.size()))
      peer = arith::SelectOp::create(early, early.equals(slot, index),
                                     peers[index], peer);
    peers = {peer};
  }
  auto remote = early.getType<LLVM::LLVMPointerType>(
      static_cast<unsigned>(NVVM::NVVMMemorySpace::SharedCluster));
  Value local = getFirstBarrier(early, op.getBarriers());
  SmallVector<Value> arrays;
  for (Value peer : peers)
    arrays.push_back(NVVM::MapaOp::create(early, remote, local, peer));

  Emitter emit(op);
  emit.when(emit.both(condition, serves), [&] {
    arriveAt(emit, op, llvm::map_to_vector(arrays, [&](Value array) {
               return getElement(emit, array, op.getIndex());
             }));
  });
}

static void lower(ArriveOp op) {
  Emitter emit(op);
  Value condition = op.getCondition();
  if (!condition)
    condition = emit.constant(1, emit.getI1Type());
  std::array<int64_t, 3> cluster = op->getParentOfType<KernelOp>().getCluster();
  if (llvm::any_of(op.getAcross(),
                   [&](int64_t axis) { return cluster[axis] > 1; }))
    return lowerRemoteArrive(op, condition);

  emit.when(
      emit.both(condition, ElectOp::create(emit, getElectorate(op))), [&] {
        arriveAt(emit, op,
                 getSignaledBarrier(emit, op.getBarriers(), op.getIndex()));
      });
}

static void lower(ExpectBytesOp op) {
  Emitter emit(op);
  emit.when(ElectOp::create(emit, getElectorate(op)), [&] {
    Value barrier = getSignaledBarrier(emit, op.getBarriers(), op.getIndex());
    NVVM::MBarrierExpectTxOp::create(emit, barrier,
                                     emit.constant(op.getBytes()));
  });
}

/// The loop is ours: round the one that nvvm.mbarrier.try_wait.parity hides in
/// inline assembly, ptxas fences the MMAs in flight.
static void lower(WaitPhaseOp op) {
  Emitter emit(op);
  Value barrier = getBarrier(emit, op.getBarriers(), op.getIndex());
  auto attempt = [&](OpBuilder &builder, Location location, ValueRange) {
    Emitter inner(location, builder);
    Value done = NVVM::MBarrierTryWaitOp::create(
        inner, inner.getI1Type(), barrier, op.getParity(), /*ticks=*/nullptr,
        getScope(op.getClusterScope()));
    scf::ConditionOp::create(inner, inner.equals(done, 0), ValueRange());
  };
  auto repeat = [](OpBuilder &builder, Location location, ValueRange) {
    scf::YieldOp::create(builder, location);
  };
  scf::WhileOp::create(emit, TypeRange(), ValueRange(), attempt, repeat);
}

static LogicalResult check(BarriersOp op) {
  if (!op.getOffset())
    return op.emitError() << "'" << op.getName()
                          << "' has no address; run truchet-allocate-shared";
  for (Operation *user : op->getUsers())
    if (!isa<ArriveOp, ExpectBytesOp, WaitPhaseOp>(user))
      return user->emitError() << "'" << user->getName()
                               << "' must be lowered before its mbarriers";
  return success();
}

namespace {
struct LowerMbarriers : truchet::impl::LowerMbarriersBase<LowerMbarriers> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    auto arrays = llvm::to_vector(kernel.getOps<BarriersOp>());
    if (arrays.empty())
      return;
    if (!llvm::all_of(arrays,
                      [](BarriersOp op) { return succeeded(check(op)); }))
      return signalPassFailure();

    initializeAll(kernel, arrays);
    for (BarriersOp array : arrays) {
      for (Operation *user : llvm::to_vector(array->getUsers())) {
        TypeSwitch<Operation *>(user)
            .Case<ArriveOp, ExpectBytesOp, WaitPhaseOp>(
                [](auto op) { lower(op); });
        user->erase();
      }
      array.erase();
    }
  }
};
} // namespace
