//===- Convergence.cpp - Who reaches an op --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Convergence.h"

#include "ControlFlow.h"

using namespace mlir;
using namespace truchet;

static bool isTile(Value value) { return isa<TensorType>(value.getType()); }

/// The threads that must do `op` together.
static Group getParticipants(Operation *op) {
  if (auto copy = dyn_cast<CopyOp>(op))
    return copy.getBarriers() ? Group::Thread : Group::Role;
  if (isa<MmaOp, GatherOp, AcquireOp, ReleaseOp, TakeTurnOp, PassTurnOp>(op))
    return Group::Role;
  if (auto atomic = dyn_cast<AtomicOp>(op);
      atomic && !isTile(atomic.getValue()))
    return atomic.getPerThread() ? Group::Thread : getScope(op);
  if (isa<WaitCountOp>(op))
    return getScope(op);
  bool movesTile =
      isa<AccessOpInterface>(op) &&
      llvm::any_of(llvm::concat<Value>(op->getOperands(), op->getResults()),
                   isTile);
  return movesTile ||
                 isa<ReduceOp, CumsumOp, PickOp, VoteOp, WarpMmaOp, EachWarpOp>(
                     op)
             ? Group::Warp
             : Group::Thread;
}

/// The values that decide whether, or how often, the regions of `op` run.
static ValueRange getConditions(Operation *op) {
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return loop.getConditionOp()->getOperands().take_front();
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return op->getOperands().take_front(loop.getNumControlOperands());
  return op->getOperands();
}

Convergence::Convergence(RoleOp role) : role(role) {
  for (bool changed = true; std::exchange(changed, false);) {
    auto narrow = [&](Value value, Group group) {
      if (group >= getAgreement(value))
        return;
      agreements[value] = group;
      changed = true;
    };
    role.walk([&](Operation *op) {
      Group group = getAgreement(op);
      for (Value result : op->getResults())
        narrow(result, group);
      for (Region &region : op->getRegions())
        for (Value argument : region.getArguments())
          narrow(argument, group);
      forEachCarried(
          op, [&](Value from, Value to) { narrow(to, getAgreement(from)); });
    });
  }
}

Group Convergence::getAgreement(Value value) const {
  return agreements.lookup_or(value, Group::Role);
}

Group Convergence::getAgreement(Operation *op) const {
  if (auto elect = dyn_cast<ElectOp>(op))
    return elect.getGroup() == Group::Thread ? Group::Role : Group::Thread;
  auto atomic = dyn_cast<AtomicOp>(op);
  if (isa<ThreadIdOp>(op) || (atomic && atomic.getPerThread()))
    return Group::Thread;
  Group group =
      isa<WarpIdOp, VoteOp, EachWarpOp>(op) ? Group::Warp : Group::Role;
  // A scalar comes from a tile by an exchange that leaves a warp in agreement.
  for (Value value : getConditions(op))
    group =
        std::min(group, std::max(getAgreement(value),
                                 isTile(value) ? Group::Warp : Group::Thread));
  return group == Group::Warp && RoleOp(role).getWarps() == 1 ? Group::Role
                                                              : group;
}

Operation *Convergence::findDivergence(Operation *op, Group group) const {
  for (op = op->getParentOp(); op != role; op = op->getParentOp())
    if (getAgreement(op) < group)
      return op;
  return nullptr;
}

LogicalResult Convergence::verify() const {
  RoleOp whole = role;
  WalkResult result = whole.getBody()->walk([&](Operation *op) -> WalkResult {
    Group group = getParticipants(op);
    Operation *outer = findDivergence(op, group);
    if (!outer)
      return success();
    InFlightDiagnostic error = op->emitError();
    if (group == Group::Warp)
      error << "all the threads of a warp must do this together; move it out "
               "of the condition";
    else
      error << "all the threads of role '" << whole.getName()
            << "' must do this together, and the compiler elects one where "
               "that is needed; move it out of the condition, or make the role "
               "manual";
    error.attachNote(outer->getLoc()) << "only some threads may enter here";
    return error;
  });
  return failure(result.wasInterrupted());
}
