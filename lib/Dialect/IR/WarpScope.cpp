//===- WarpScope.cpp - What one warp does for itself ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/Ops.h"

using namespace mlir;
using namespace truchet;

Group truchet::getScope(Operation *op) {
  return op->getParentOfType<EachWarpOp>() ? Group::Warp : Group::Role;
}

int64_t truchet::getScopeWarps(Operation *op) {
  return getScope(op) == Group::Warp ? 1
                                     : op->getParentOfType<RoleOp>().getWarps();
}

LogicalResult EachWarpOp::verify() {
  if (getScope(*this) == Group::Warp)
    return emitError() << "this is already within each_warp";
  auto role = (*this)->getParentOfType<RoleOp>();
  if (getWarps() > role.getWarps())
    return emitError() << "each_warp asks for " << getWarps()
                       << " warps, but role '" << role.getName() << "' has "
                       << role.getWarps();
  if (getBody()->getNumArguments() != 1 ||
      !getBody()->getArgument(0).getType().isSignlessInteger(32))
    return emitOpError() << "needs one argument, the warp's index as an i32";
  return success();
}

/// What `op` does that one warp cannot, or nothing.
static StringRef describeRoleWork(Operation *op, EachWarpOp scope) {
  if (isa<DeliveryOpInterface>(op))
    return "start a TMA copy; load and store a tile, or";
  if (isa<GatherOp>(op))
    return "start a gather; load and store a tile, or";
  if (op->hasTrait<HandsOver>())
    return "take or pass on a stage or a turn;";
  if (auto barrier = dyn_cast<BarrierOp>(op);
      barrier && barrier.getGroup() > Group::Warp)
    return "wait for the other warps;";
  if (isa<WaitOp>(op) || op->hasTrait<IssuedOnce>())
    return "count the role's asynchronous work;";
  for (Value operand : op->getOperands()) {
    auto view = dyn_cast<ViewType>(operand.getType());
    bool isOuter = !scope.getRegion().isAncestor(operand.getParentRegion());
    if (view && view.getSpace() == Space::Tensor)
      return "use tensor memory;";
    if (view && view.getSpace() == Space::Accumulator && isOuter)
      return "use the role's accumulator; make one here, or";
    if (isa<VariableType>(operand.getType()) && isa<SetOp>(op) && isOuter)
      return "change a value of the role;";
  }
  return "";
}

LogicalResult EachWarpOp::verifyRegions() {
  WalkResult result = getBody()->walk([&](Operation *op) -> WalkResult {
    StringRef work = describeRoleWork(op, *this);
    if (work.empty())
      return success();
    InFlightDiagnostic error = op->emitError() << "one warp cannot " << work
                                               << " move this out of each_warp";
    error.attachNote(getLoc()) << "each warp is on its own from here";
    return error;
  });
  return failure(result.wasInterrupted());
}
