//===- WorkOps.cpp - Cluster launch control -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/View.h"

using namespace mlir;
using namespace truchet;

static LogicalResult verifyAnswer(Operation *op, TypedValue<ViewType> answer) {
  if (!getTarget(op).hasLaunchControl)
    return op->emitError()
           << getTarget(op).name
           << " has no cluster launch control; use a static order";
  FailureOr<ResolvedView> view = ResolvedView::getLogical(answer);
  if (failed(view))
    return failure();
  auto buffer = view->root.getDefiningOp<SharedOp>();
  if (buffer.getSwizzle().value_or(0) != 0 || !buffer.getPattern().empty() ||
      buffer.getType().getShape().back() != 4 ||
      answer.getType().getShape() != ArrayRef<int64_t>{4} ||
      !answer.getType().getElementType().isSignlessInteger(32))
    return op->emitError()
           << "the answer must be an unswizzled row of 4 i32, not "
           << answer.getType();
  return success();
}

LogicalResult StealOp::verify() {
  if (bool(getBarriers()) != bool(getIndex()))
    return emitOpError() << "needs both the mbarriers and an index, or neither";
  if (getBarriers() && failed(verifyBarrier(*this, getBarriers(), getIndex())))
    return failure();
  std::array<int64_t, 3> cluster =
      (*this)->getParentOfType<KernelOp>().getCluster();
  if (cluster[1] * cluster[2] != 1)
    return emitError()
           << "work can be stolen only by clusters that lie along axis 0, not "
           << describeShape(cluster);
  if (!getBarriers() && !getAnswer().getDefiningOp<FieldOp>())
    return emitError() << "the answer must go to a field of a stage";
  return verifyAnswer(*this, getAnswer());
}

SmallVector<Access> StealOp::getAccesses() {
  return {{getAnswer(), /*writes=*/true, Engine::LaunchControl}};
}

std::optional<Delivery> StealOp::getDelivery() {
  if (getBarriers())
    return std::nullopt;
  return Delivery{16, /*multicast=*/0};
}

void StealOp::signal(Value barriers, Value index) {
  getBarriersMutable().assign(barriers);
  getIndexMutable().assign(index);
}

LogicalResult StolenOp::verify() { return verifyAnswer(*this, getAnswer()); }

SmallVector<Access> StolenOp::getAccesses() {
  return {{getAnswer(), /*writes=*/false, Engine::Threads}};
}
