//===- PromoteVariables.cpp - Variables to SSA ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Upstream's mem2reg does not reach through structured control flow, which is
// the only kind that a kernel has.
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/ControlFlow.h"
#include "truchet/Dialect/Transforms/Passes.h"

#include "mlir/Dialect/UB/IR/UBOps.h"

namespace truchet {
#define GEN_PASS_DEF_PROMOTEVARIABLES
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

/// The value of each variable that has one.
using Bindings = DenseMap<Value, Value>;

static Type getValueType(Value variable) {
  return cast<VariableType>(variable.getType()).getValueType();
}

static Value read(Value variable, const Bindings &bindings, Operation *before) {
  if (Value value = bindings.lookup(variable))
    return value;
  OpBuilder builder(before);
  Type type = getValueType(variable);
  if (isa<StageType>(type))
    return NoStageOp::create(builder, before->getLoc(), type);
  return ub::PoisonOp::create(builder, before->getLoc(), type, nullptr);
}

static void promote(Block &block, Bindings &bindings);

static void promoteThroughRegions(Operation *op, Bindings &bindings) {
  SetVector<Value> changed;
  // What a role sets stays with its own threads.
  if (!isa<RoleOp>(op))
    op->walk([&](SetOp set) {
      if (!op->isAncestor(set.getVariable().getDefiningOp()))
        changed.insert(set.getVariable());
    });
  auto readChanged = [&](const Bindings &from, Operation *before) {
    return llvm::map_to_vector(
        changed, [&](Value variable) { return read(variable, from, before); });
  };
  auto bind = [&](Bindings &in, ValueRange values) {
    for (auto [variable, value] :
         llvm::zip_equal(changed, values.take_back(changed.size())))
      in[variable] = value;
  };

  bool isLoop = isa<LoopLikeOpInterface>(op);
  if (!changed.empty())
    op = addCarriedValues(op, llvm::map_to_vector(changed, getValueType),
                          isLoop ? readChanged(bindings, op)
                                 : SmallVector<Value>());
  for (Region &region : op->getRegions())
    for (Block &block : region) {
      Bindings inner = bindings;
      if (isLoop)
        bind(inner, block.getArguments());
      promote(block, inner);
      if (!changed.empty())
        block.back().insertOperands(block.back().getNumOperands(),
                                    readChanged(inner, &block.back()));
    }
  bind(bindings, op->getResults());
}

static void promote(Block &block, Bindings &bindings) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (auto get = dyn_cast<GetOp>(op)) {
      get.replaceAllUsesWith(read(get.getVariable(), bindings, get));
      get.erase();
    } else if (auto set = dyn_cast<SetOp>(op)) {
      bindings[set.getVariable()] = set.getValue();
      set.erase();
    } else if (op.getNumRegions() != 0) {
      promoteThroughRegions(&op, bindings);
    }
  }
}

namespace {
struct PromoteVariables
    : truchet::impl::PromoteVariablesBase<PromoteVariables> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    SmallVector<VariableOp> variables;
    WalkResult result = kernel.walk([&](Operation *op) -> WalkResult {
      if (auto variable = dyn_cast<VariableOp>(op))
        variables.push_back(variable);
      for (OpOperand &operand : op->getOpOperands())
        if (isa<VariableType>(operand.get().getType()) &&
            !isa<GetOp, SetOp>(op))
          return op->emitError() << "a variable can only be read and set, not "
                                    "passed to '"
                                 << op->getName() << "'";
      return success();
    });
    if (result.wasInterrupted() || failed(verifyControlFlow(kernel)))
      return signalPassFailure();

    Bindings bindings;
    promote(*kernel.getBody(), bindings);
    for (VariableOp variable : variables)
      variable.erase();
  }
};
} // namespace
