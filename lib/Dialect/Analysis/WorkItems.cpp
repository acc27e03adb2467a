//===- WorkItems.cpp - Accesses that follow from their work ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "WorkItems.h"

#include "truchet/Dialect/Analysis/Convergence.h"
#include "truchet/Dialect/IR/Counters.h"

using namespace mlir;
using namespace truchet;

/// The item of the innermost loop over work round `op`, if any.
static WorkItemOp findItem(Operation *op) {
  for (; !isa<RoleOp>(op); op = op->getParentOp())
    for (WorkItemOp item : op->getBlock()->getOps<WorkItemOp>()) {
      auto number = dyn_cast<BlockArgument>(item.getNumber());
      if (number && number.getOwner() == op->getBlock())
        return item;
    }
  return {};
}

/// Whether `values` follow from the item and the kernel's arguments.
static bool followFrom(WorkItemOp item, SetVector<Value> values) {
  auto addOperands = [&](Operation *op) {
    values.insert_range(op->getOperands());
    return op->hasTrait<ReadsLaunch>() ? WalkResult::interrupt()
                                       : WalkResult::advance();
  };
  for (size_t next = 0; next < values.size(); ++next) {
    Value value = values[next];
    if (llvm::is_contained(item->getOperands(), value))
      continue;
    if (scf::ForOp loop = getCountedLoop(value)) {
      values.insert_range(getConditions(loop));
      continue;
    }
    Operation *op = value.getDefiningOp();
    // What a loop carries may come from the CTA's earlier items.
    if (!op && !isa<KernelOp>(value.getParentBlock()->getParentOp()))
      return false;
    if (!op || op->hasTrait<Storage>())
      continue;
    if (!isMemoryEffectFree(op) || op->walk(addOperands).wasInterrupted())
      return false;
  }
  return true;
}

Operation *truchet::findDecidingLoop(Operation *op, Value view) {
  WorkItemOp item = findItem(op);
  if (!item)
    return nullptr;
  Operation *loop = item->getParentOp();
  SetVector<Value> values;
  values.insert(view);
  for (op = op->getParentOp(); !isa<RoleOp>(op); op = op->getParentOp())
    if (op != loop)
      values.insert_range(getConditions(op));
  return followFrom(item, std::move(values)) ? loop : nullptr;
}
