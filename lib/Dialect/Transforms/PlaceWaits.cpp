//===- PlaceWaits.cpp - Keep program order --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Writes out what OrderingAnalysis.h finds. It runs while rings still exist,
// because a release says which accesses must have finished, and before shared
// memory is allocated, because it adds mbarriers.
//
//===----------------------------------------------------------------------===//

#include "PlaceWaits.h"

#include "ExpandConversions.h"
#include "truchet/Dialect/Analysis/ControlFlow.h"
#include "truchet/Dialect/Analysis/Convergence.h"
#include "truchet/Dialect/Analysis/Elections.h"
#include "truchet/Dialect/Analysis/OrderingAnalysis.h"
#include "truchet/Dialect/Transforms/Passes.h"

namespace truchet {
#define GEN_PASS_DEF_PLACEWAITS
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

namespace {
/// The mbarriers of a load outside a ring, one for each copy of the role. The
/// variable holds the parity of the latest load, so a wait can be repeated, and
/// passes at once if there was none.
struct LoadBarrier {
  Value barriers, index, parity;
};
using LoadBarriers = DenseMap<Operation *, LoadBarrier>;
} // namespace

static LoadBarrier addBarrier(CopyOp copy, RoleOp role) {
  ImplicitLocOpBuilder builder(copy.getLoc(), role);
  LoadBarrier barrier;
  barrier.barriers = BarriersOp::create(
      builder, builder.getType<BarriersType>(),
      ResolvedView::getLogical(copy.getDestination())->getName() + ".loaded",
      role.getCopies(), /*arrivals=*/1, /*offset=*/nullptr);

  builder.setInsertionPointToStart(role.getBody());
  barrier.index = CopyIdOp::create(builder);
  Value one = arith::ConstantIntOp::create(builder, 1, 32);
  barrier.parity =
      VariableOp::create(builder, builder.getType<VariableType>(one.getType()));
  SetOp::create(builder, barrier.parity, one);

  builder.setInsertionPoint(copy);
  ExpectBytesOp::create(builder, barrier.barriers, barrier.index,
                        std::min(copy.getBytes(), maxMbarrierCount));
  copy.getBarriersMutable().assign(barrier.barriers);
  copy.getIndexMutable().assign(barrier.index);
  builder.setInsertionPointAfter(copy);
  ArriveOp::create(builder, barrier.barriers, barrier.index, Value(),
                   Group::Role);
  SetOp::create(builder, barrier.parity,
                arith::XOrIOp::create(
                    builder, GetOp::create(builder, barrier.parity), one));
  return barrier;
}

static void insert(ImplicitLocOpBuilder &builder, const Ordering &ordering,
                   const LoadBarriers &barriers = LoadBarriers()) {
  for (const auto &[queue, wait] : ordering.waits)
    WaitOp::create(builder, queue, wait.pending,
                   builder.getStringAttr(wait.reason));
  for (const auto &[load, reason] : ordering.loads) {
    const LoadBarrier &barrier = barriers.at(load);
    WaitPhaseOp::create(builder, barrier.barriers, barrier.index,
                        GetOp::create(builder, barrier.parity),
                        /*cluster_scope=*/false, /*shared_only=*/true,
                        builder.getStringAttr(reason));
  }
  for (const auto &[space, reason] : ordering.proxyFences)
    FenceProxyOp::create(builder, space, builder.getStringAttr(reason));
  for (const auto &[side, reason] : ordering.tensorFences)
    FenceTensorOp::create(builder, side, builder.getStringAttr(reason));
  if (ordering.barrier)
    BarrierOp::create(builder, ordering.group,
                      builder.getStringAttr(*ordering.barrier));
}

static LogicalResult placeWaits(RoleOp role, const RingUses &rings) {
  SmallVector<CopyOp> loads;
  role.walk([&](CopyOp copy) {
    if (copy.isLoad() && !copy.getBarriers() &&
        !ResolvedView::getLogical(copy.getDestination())->stage)
      loads.push_back(copy);
  });
  for (CopyOp load : loads) {
    if (role.getManual())
      return load.emitError() << "in a manual role, a load outside a ring must "
                                 "name the mbarrier that it signals";
    if (load.getMulticast())
      return load.emitError()
             << "a multicast must know that the peers' buffers "
                "are free; copy into a stage of a ring";
  }
  Convergence convergence(role);
  if (role.getManual())
    return checkElections(role, convergence);
  // An op that its elected thread may miss often seems to need a barrier too,
  // and that error would hide the cause.
  if (failed(convergence.verify()) || failed(checkElections(role, convergence)))
    return failure();

  FailureOr<Orderings> orderings = findOrderings(role, rings, convergence);
  if (failed(orderings))
    return failure();
  LoadBarriers barriers;
  for (CopyOp load : loads)
    barriers[load] = addBarrier(load, role);
  for (const auto &[op, ordering] : *orderings) {
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    if (op == role)
      builder.setInsertionPointToEnd(role.getBody());
    else if (barriers.contains(op))
      builder.setInsertionPoint(op->getPrevNode()); // Before its expect_bytes.
    insert(builder, ordering, barriers);
  }
  return success();
}

LogicalResult truchet::placeHandovers(KernelOp kernel) {
  for (RoleOp role : kernel.getOps<RoleOp>()) {
    FailureOr<Handovers> handovers = findHandovers(role);
    if (failed(handovers))
      return failure();
    for (const auto &[op, ordering] : handovers->before) {
      ImplicitLocOpBuilder builder(op->getLoc(), op);
      insert(builder, ordering);
    }
    for (const auto &[op, ordering] : handovers->after) {
      ImplicitLocOpBuilder builder(op->getLoc(), op);
      builder.setInsertionPointAfter(op);
      insert(builder, ordering);
    }
  }
  return success();
}

namespace {
struct PlaceWaits : truchet::impl::PlaceWaitsBase<PlaceWaits> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (failed(expandRemainingConversions(kernel)))
      return signalPassFailure();
    FailureOr<RingUses> rings = RingUses::get(kernel);
    if (failed(rings) || failed(verifyControlFlow(kernel)))
      return signalPassFailure();
    for (RoleOp role : kernel.getOps<RoleOp>())
      if (failed(placeWaits(role, *rings)))
        return signalPassFailure();
    kernel.walk([](WorkItemOp op) { op.erase(); });
  }
};
} // namespace
