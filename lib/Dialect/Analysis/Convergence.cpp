//===- Convergence.cpp - Who reaches an op --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/Convergence.h"

#include "truchet/Dialect/Analysis/ControlFlow.h"
#include "truchet/Dialect/IR/Actors.h"

#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace truchet;

ValueRange truchet::getConditions(Operation *op) {
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return loop.getConditionOp()->getOperands().take_front();
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return op->getOperands().take_front(loop.getNumControlOperands());
  return op->getOperands();
}

/// Inline PTX tells threads apart only by a special register, or by an
/// instruction that gives each an answer of its own.
static Group getPtxAgreement(StringRef text) {
  static const llvm::Regex ofThread(
      "%(tid|laneid|lanemask)|(^|[^[:alnum:]_.])"
      "(elect|atom|ldmatrix|movmatrix|mma|wmma|tcgen05\\.ld)\\.");
  if (ofThread.match(text))
    return Group::Thread;
  return text.contains("%warpid") ? Group::Warp : Group::Role;
}

Group truchet::getOwnAgreement(Operation *op) {
  if (auto elect = dyn_cast<ElectOp>(op))
    return elect.getGroup() == Group::Thread ? Group::Role : Group::Thread;
  if (auto ptx = dyn_cast<InlinePtxOp>(op))
    return getPtxAgreement(ptx.getText());
  auto atomic = dyn_cast<AtomicOp>(op);
  if (isa<ThreadIdOp>(op) || (atomic && atomic.getPerThread()))
    return Group::Thread;
  return op->hasTrait<WarpsDiffer>() ? Group::Warp : Group::Role;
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
  Group group = getOwnAgreement(op);
  Group least = op->hasTrait<LanesAgree>() ? Group::Warp : Group::Thread;
  for (Value value : getConditions(op))
    group = std::min(group, std::max(getAgreement(value), least));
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
