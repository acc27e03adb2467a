//===- ControlFlow.cpp - Values carried by regions ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/ControlFlow.h"

using namespace mlir;
using namespace truchet;

LogicalResult truchet::verifyControlFlow(KernelOp kernel) {
  WalkResult result = kernel.getBody()->walk([](Operation *op) -> WalkResult {
    if (op->getNumRegions() == 0 || isa<ReduceWithOp, ScanWithOp>(op) ||
        isa<RoleOp, EachWarpOp, scf::ForOp, scf::WhileOp, scf::IfOp>(op))
      return success();
    return op->emitError() << "a kernel cannot use '" << op->getName()
                           << "'; write it with scf.for, scf.while and scf.if";
  });
  return failure(result.wasInterrupted());
}

void truchet::forEachCarried(Operation *op,
                             function_ref<void(Value, Value)> visit) {
  auto pass = [&](ValueRange from, ValueRange to) {
    for (auto [source, target] : llvm::zip_equal(from, to))
      visit(source, target);
  };
  Operation *parent = op->getParentOp();
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    pass(loop.getInitArgs(), loop.getRegionIterArgs());
    pass(loop.getInitArgs(), loop.getResults());
  } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    pass(loop.getInits(), loop.getBeforeArguments());
  } else if (auto condition = dyn_cast<scf::ConditionOp>(op)) {
    pass(condition.getArgs(), cast<scf::WhileOp>(parent).getAfterArguments());
    pass(condition.getArgs(), parent->getResults());
  } else if (isa<scf::YieldOp>(op)) {
    if (auto loop = dyn_cast<LoopLikeOpInterface>(parent))
      pass(op->getOperands(), loop.getRegionIterArgs());
    if (!isa<scf::WhileOp>(parent))
      pass(op->getOperands(), parent->getResults());
  }
}

llvm::EquivalenceClasses<Value> truchet::groupCarriedValues(Operation *root) {
  llvm::EquivalenceClasses<Value> groups;
  root->walk([&](Operation *op) {
    forEachCarried(op,
                   [&](Value from, Value to) { groups.unionSets(from, to); });
  });
  return groups;
}

Operation *truchet::addCarriedValues(Operation *op, TypeRange types,
                                     ValueRange initial) {
  OpBuilder builder(op);
  OperationState state(op->getLoc(), op->getName(), op->getOperands(),
                       op->getResultTypes(), op->getAttrs());
  state.addOperands(initial);
  state.addTypes(types);
  for (Region &old : op->getRegions()) {
    Region *region = state.addRegion();
    region->takeBody(old);
    if (!isa<scf::IfOp>(op))
      region->front().addArguments(
          types, SmallVector<Location>(types.size(), op->getLoc()));
    else if (region->empty())
      scf::IfOp::ensureTerminator(*region, builder, op->getLoc());
  }
  Operation *extended = builder.create(state);
  op->replaceAllUsesWith(extended->getResults().drop_back(types.size()));
  op->erase();
  return extended;
}
