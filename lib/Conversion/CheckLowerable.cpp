//===- CheckLowerable.cpp - Refuse what has no lowering -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The upstream dialects allow much that a GPU kernel cannot hold. Refusing it
// here, once, lets every later pass assume the subset.
//
//===----------------------------------------------------------------------===//

#include "truchet/Conversion/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/UB/IR/UBOps.h"

namespace truchet {
#define GEN_PASS_DEF_CHECKLOWERABLE
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static LogicalResult checkType(Operation *op, Type type) {
  // The kernel's verifier has checked the tiles.
  if (fitsRegisters(type) || isa<IndexType, RankedTensorType>(type))
    return success();
  if (auto variable = dyn_cast<VariableType>(type);
      variable && isa<VariableOp>(op))
    return checkType(op, variable.getValueType());

  if (!isa<TruchetDialect>(type.getDialect()))
    return op->emitError() << "a kernel cannot hold a value of type " << type;
  bool declares =
      isa<TruchetDialect>(op->getDialect()) && !isa<GetOp, VariableOp>(op);
  if (declares || (isa<StageType>(type) && !isa<ub::PoisonOp>(op)))
    return success();
  return op->emitError() << "a value of type " << type
                         << " cannot be chosen or carried at run time; carry "
                            "an index, and apply it where it is needed";
}

static LogicalResult check(Operation *op) {
  bool known =
      isa_and_present<TruchetDialect, arith::ArithDialect, math::MathDialect>(
          op->getDialect()) ||
      isa<scf::ForOp, scf::IfOp, scf::WhileOp, scf::ConditionOp, scf::YieldOp,
          ub::PoisonOp>(op);
  if (!known)
    return op->emitError() << "a kernel cannot hold '" << op->getName()
                           << "'; use the truchet, arith and math dialects, "
                              "scf.for, scf.if and scf.while";
  // They would be copied to ops that give them a meaning.
  for (NamedAttribute attribute : op->getDiscardableAttrs())
    if (!isa<WorkspaceOp>(op) || attribute.getName() != hostTypeAttr)
      return op->emitError() << "'" << op->getName() << "' takes no attribute "
                             << attribute.getName();
  if (auto map = dyn_cast<TensorMapOp>(op); map && map.getRecipe())
    return op->emitError("only truchet-lower-tma writes a tensor map's recipe; "
                         "list the map's modes instead");
  for (Type type : op->getResultTypes())
    if (failed(checkType(op, type)))
      return failure();
  // Now, because folding moves constants and forgets their locations.
  if (auto constant = dyn_cast<arith::ConstantOp>(op);
      constant && isa<TensorType>(constant.getType()) &&
      !isa<SplatElementsAttr>(constant.getValue()))
    return op->emitError("a constant tile must hold one value throughout; "
                         "compute others from an iota");
  for (Region &region : op->getRegions())
    for (Type type : region.getArgumentTypes())
      if (failed(checkType(op, type)))
        return failure();
  return success();
}

namespace {
struct CheckLowerable : truchet::impl::CheckLowerableBase<CheckLowerable> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (kernel.getThreads() || kernel.getEntryRegisters()) {
      kernel.emitError("'threads' and 'entry_registers' follow from the roles; "
                       "leave them out");
      return signalPassFailure();
    }
    auto visit = [](Operation *op) { return WalkResult(check(op)); };
    if (kernel.getRegion().walk<WalkOrder::PreOrder>(visit).wasInterrupted())
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace
