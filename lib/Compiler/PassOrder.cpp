//===- PassOrder.cpp - Refusing a wrong order of passes -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "PassOrder.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

using namespace mlir;
using namespace truchet;
using Need = OrderConstraint::Need;

static constexpr StringLiteral flagPrefix = "truchet-";
static constexpr StringLiteral passesAttr = "truchet.passes";
static constexpr StringLiteral skippedAttr = "truchet.skipped";

static SmallVector<Attribute> getPasses(KernelOp kernel) {
  auto passes = kernel->getAttrOfType<ArrayAttr>(passesAttr);
  return SmallVector<Attribute>(passes ? passes.getValue()
                                       : ArrayRef<Attribute>());
}

static bool hasRun(KernelOp kernel, StringRef pass) {
  return llvm::is_contained(getPasses(kernel),
                            StringAttr::get(kernel.getContext(), pass));
}

static void record(KernelOp kernel, StringRef pass) {
  if (hasRun(kernel, pass))
    return;
  SmallVector<Attribute> passes = getPasses(kernel);
  passes.push_back(StringAttr::get(kernel.getContext(), pass));
  kernel->setAttr(passesAttr, ArrayAttr::get(kernel.getContext(), passes));
}

static LogicalResult refuse(KernelOp kernel, const OrderConstraint &constraint,
                            StringRef later) {
  return emitError(kernel.getLoc())
         << flagPrefix << constraint.earlier << " must run before "
         << flagPrefix << later << ", because " << constraint.reason;
}

/// Whether a compilation still has to run the earlier pass of `constraint`.
static bool isMissing(KernelOp kernel, const OrderConstraint &constraint) {
  if (constraint.need == Need::Repeated)
    return constraint.hasWork(kernel);
  if (constraint.need == Need::Optional || hasRun(kernel, constraint.earlier))
    return false;
  return constraint.need != Need::Occasional || constraint.hasWork(kernel);
}

namespace {
class OrderChecker : public PassInstrumentation {
public:
  explicit OrderChecker(const PassOrder &order) : order(order) {}

  void runBeforePass(Pass *pass, Operation *op) override;

private:
  LogicalResult enter(KernelOp kernel, StringRef pass);
  LogicalResult enterCompilation(KernelOp kernel, StringRef pass);
  void enterFragment(KernelOp kernel, StringRef pass);

  const PassOrder &order;
};
} // namespace

LogicalResult OrderChecker::enterCompilation(KernelOp kernel, StringRef pass) {
  for (const OrderConstraint &constraint : order.constraints) {
    if (llvm::is_contained(constraint.later, pass) &&
        isMissing(kernel, constraint))
      return refuse(kernel, constraint, pass);
    if (constraint.earlier != pass || constraint.need == Need::Repeated)
      continue;
    for (StringRef later : constraint.later)
      if (hasRun(kernel, later))
        return refuse(kernel, constraint, later);
  }
  record(kernel, pass);
  return success();
}

void OrderChecker::enterFragment(KernelOp kernel, StringRef pass) {
  for (const OrderConstraint &constraint : order.constraints) {
    if (constraint.need != Need::Critical &&
        constraint.need != Need::Occasional)
      continue;
    if (constraint.earlier == pass)
      record(kernel, pass);
    if (llvm::is_contained(constraint.later, pass) &&
        !kernel->hasAttr(skippedAttr) && isMissing(kernel, constraint) &&
        constraint.hasWork(kernel))
      kernel->setAttr(skippedAttr,
                      StringAttr::get(kernel.getContext(), constraint.earlier));
  }
}

LogicalResult OrderChecker::enter(KernelOp kernel, StringRef pass) {
  auto skipped = kernel->getAttrOfType<StringAttr>(skippedAttr);
  if (skipped && (pass == order.first || pass == order.last))
    return emitError(kernel.getLoc())
           << "this kernel was lowered without " << flagPrefix
           << skipped.getValue()
           << ", so its code would be wrong; run the passes in the order of "
              "truchet-pipeline";
  if (pass == order.first)
    kernel->removeAttr(passesAttr);
  if (pass == order.first || hasRun(kernel, order.first))
    return enterCompilation(kernel, pass);
  enterFragment(kernel, pass);
  return success();
}

void OrderChecker::runBeforePass(Pass *pass, Operation *op) {
  StringRef name = pass->getArgument();
  if (!name.consume_front(flagPrefix))
    return;
  if (order.substitutes.contains(name))
    name = order.substitutes.lookup(name);
  WalkResult result = op->walk<WalkOrder::PreOrder>([&](KernelOp kernel) {
    return failed(enter(kernel, name)) ? WalkResult::interrupt()
                                       : WalkResult::skip();
  });
  if (result.wasInterrupted())
    signalPassFailure(pass);
}

std::unique_ptr<PassInstrumentation>
truchet::createOrderChecker(const PassOrder &order) {
  return std::make_unique<OrderChecker>(order);
}
