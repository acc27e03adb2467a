//===- Convergence.cpp - Who reaches an op --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Convergence.h"

#include "ControlFlow.h"

using namespace mlir;
using namespace truchet;

static bool takesAllThreads(Operation *op) {
  if (auto copy = dyn_cast<CopyOp>(op))
    return !copy.getBarriers();
  return isa<MmaOp, AcquireOp, ReleaseOp, TakeTurnOp, PassTurnOp>(op) ||
         isa<ReduceOp, WarpMmaOp>(op) ||
         (isa<LoadOp, StoreOp>(op) &&
          llvm::any_of(
              llvm::concat<Value>(op->getOperands(), op->getResults()),
              [](Value value) { return isa<TensorType>(value.getType()); }));
}

/// The values that decide whether, or how often, the regions of `op` run.
static ValueRange getConditions(Operation *op) {
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return loop.getConditionOp()->getOperands().take_front();
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return op->getOperands().take_front(loop.getNumControlOperands());
  return op->getOperands();
}

LogicalResult truchet::verifyConvergence(RoleOp role) {
  DenseSet<Value> varying;
  auto dependsOnThread = [&](Operation *op) {
    if (auto elect = dyn_cast<ElectOp>(op))
      return elect.getGroup() != Group::Thread;
    return isa<ThreadIdOp>(op) || (isa<WarpIdOp>(op) && role.getWarps() > 1) ||
           llvm::any_of(getConditions(op), [&](Value value) {
             return !isa<TensorType>(value.getType()) &&
                    varying.contains(value);
           });
  };
  for (size_t known = -1;
       std::exchange(known, varying.size()) != varying.size();)
    role.walk([&](Operation *op) {
      if (dependsOnThread(op))
        varying.insert_range(op->getResults());
      forEachCarried(op, [&](Value from, Value to) {
        if (varying.contains(from))
          varying.insert(to);
      });
    });

  WalkResult result =
      role.walk([&](Operation *op) -> WalkResult {
        if (!takesAllThreads(op))
          return success();
        for (Operation *outer = op->getParentOp(); outer != role;
             outer = outer->getParentOp()) {
          if (!dependsOnThread(outer))
            continue;
          InFlightDiagnostic error =
              op->emitError()
              << "all the threads of role '" << role.getName()
              << "' must do this together, and the compiler elects one where "
                 "that is needed; "
                 "move it out of the condition, or make the role manual";
          error.attachNote(outer->getLoc())
              << "only some threads may enter here";
          return error;
        }
        return success();
      });
  return failure(result.wasInterrupted());
}
