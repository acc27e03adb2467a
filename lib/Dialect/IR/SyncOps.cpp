//===- SyncOps.cpp - Waits, fences and barriers ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Transfer.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace truchet;

LogicalResult truchet::verifyBarrier(Operation *op, Value barriers,
                                     Value index) {
  auto array = barriers.getDefiningOp<BarriersOp>();
  if (!array)
    return op->emitError()
           << "mbarriers cannot be chosen or carried by control "
              "flow; carry an index instead";
  std::optional<int64_t> constant = getConstantIntValue(index);
  if (constant && uint64_t(*constant) >= array.getSize())
    return op->emitError() << "'" << array.getName() << "' has "
                           << array.getSize()
                           << " mbarriers, so none is number " << *constant;
  return success();
}

static LogicalResult verifyGroup(Operation *op, Group group) {
  auto role = op->getParentOfType<RoleOp>();
  if (group == Group::Warpgroup && role.getWarps() % warpsPerWarpgroup != 0)
    return op->emitError() << "role '" << role.getName() << "' has "
                           << role.getWarps()
                           << " warps, which do not make whole warpgroups";
  return success();
}

static LogicalResult verifyHasTensorMemory(Operation *op) {
  if (!getTarget(op).hasTcgen05)
    return op->emitError() << getTarget(op).name
                           << " has no tensor memory, so nothing to order";
  return success();
}

LogicalResult WaitOp::verify() {
  if (getQueue() != Queue::TensorLoad && getQueue() != Queue::TensorStore)
    return success();
  if (getPending() != 0)
    return emitError() << "a wait for " << stringifyQueue(getQueue())
                       << " covers them all, so it cannot leave "
                       << getPending() << " pending";
  return verifyHasTensorMemory(*this);
}

LogicalResult FenceTensorOp::verify() { return verifyHasTensorMemory(*this); }

LogicalResult FenceProxyOp::verify() {
  if (getSpace() != Space::Shared && getSpace() != Space::Global)
    return emitError() << "a proxy fence covers shared or global memory";
  return success();
}

LogicalResult BarrierOp::verify() {
  if (getGroup() != Group::Warp && getGroup() != Group::Role)
    return emitError() << "a barrier is for a warp or a role, not for a "
                       << stringifyGroup(getGroup());
  return success();
}

/// No two warps meet at a warp's barrier.
bool BarrierOp::mayReceiveTensorMemory() { return getGroup() == Group::Role; }

LogicalResult NamedBarrierOp::verify() {
  int64_t threads = getThreads();
  int64_t limit =
      (*this)->getParentOfType<KernelOp>().getTarget().maxThreadsPerCta;
  if (threads < threadsPerWarp || threads > limit ||
      threads % threadsPerWarp != 0)
    return emitError() << "a named barrier counts a multiple of "
                       << threadsPerWarp << " threads up to " << limit
                       << ", not " << threads;
  return success();
}

LogicalResult ElectOp::verify() { return verifyGroup(*this, getGroup()); }

LogicalResult ExpectBytesOp::verify() {
  return verifyBarrier(*this, getBarriers(), getIndex());
}

LogicalResult ArriveOp::verify() {
  if (llvm::any_of(getAcross(),
                   [](int64_t axis) { return uint64_t(axis) > 2; }) ||
      std::adjacent_find(getAcross().begin(), getAcross().end(),
                         std::greater_equal<>()) != getAcross().end())
    return emitError() << "a cluster has axes 0 to 2, to be listed in order, "
                          "unlike "
                       << describeShape(getAcross());
  return failure(failed(verifyGroup(*this, getGroup())) ||
                 failed(verifyBarrier(*this, getBarriers(), getIndex())));
}

LogicalResult WaitPhaseOp::verify() {
  return verifyBarrier(*this, getBarriers(), getIndex());
}

bool WaitPhaseOp::mayReceiveTensorMemory() { return !getSharedOnly(); }

static LogicalResult verifyPtx(Operation *op, StringRef text) {
  // LLVM aborts on a reference that it cannot resolve.
  unsigned count = op->getNumResults() + op->getNumOperands();
  for (StringRef rest = text; rest.contains('$');) {
    rest = rest.split('$').second;
    unsigned number = 0;
    if (!rest.consume_front("$") &&
        (rest.consumeInteger(10, number) || number >= count))
      return op->emitError()
             << "in this PTX, '$' must be followed by a number below " << count
             << ", the count of results and operands, or by '$'";
  }
  return success();
}

LogicalResult InlinePtxOp::verify() { return verifyPtx(*this, getText()); }

LogicalResult ElementwisePtxOp::verify() { return verifyPtx(*this, getText()); }

LogicalResult WaitCountOp::verify() {
  ViewType type = getCounter().getType();
  if (type.getRank() != 0 || !type.getElementType().isInteger(32))
    return emitError() << "a counter is one element of i32, not " << type;
  return verifyViews(*this);
}

SmallVector<Access> WaitCountOp::getAccesses() {
  Access access{getCounter(), /*writes=*/false, Engine::Threads};
  access.order = MemoryOrder::Acquire;
  return {access};
}
