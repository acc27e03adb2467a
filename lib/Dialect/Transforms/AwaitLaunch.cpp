//===- AwaitLaunch.cpp - Wait for the previous launch ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A dependent launch may start while the one before it still runs, and nothing
// of that one is ordered before griddepcontrol.wait. That waits for one launch
// only, so each launch of a chain must wait for its own before it ends.
//
// This runs after the scheduling passes that add accesses, so it sees them
// all. What precedes the roles touches no global memory, and so overlaps the
// previous launch: the set-up of mbarriers, of tensor maps, of tensor memory
// and of registers.
//
//===----------------------------------------------------------------------===//

#include "AwaitLaunch.h"
#include "truchet/Dialect/IR/Remarks.h"
#include "truchet/Dialect/Transforms/Passes.h"

namespace truchet {
#define GEN_PASS_DEF_AWAITLAUNCH
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static bool isInGlobalMemory(const Access &access) {
  auto view = dyn_cast<ViewType>(access.storage.getType());
  return view && view.getSpace() == Space::Global;
}

/// What `op` does that the previous launch must have ended for, if anything.
static StringRef describeNeed(Operation *op) {
  return TypeSwitch<Operation *, StringRef>(op)
      .Case([](AccessOpInterface access) {
        return llvm::any_of(access.getAccesses(), isInGlobalMemory)
                   ? "uses global memory"
                   : "";
      })
      .Case([](InlinePtxOp) { return "may use global memory"; })
      .Case([](PrintOp) { return "prints"; })
      // The next launch then overlaps this one alone.
      .Case([](LaunchDependentsOp) { return "lets the next launch start"; })
      .Default(StringRef());
}

static Operation *findFirstNeed(RoleOp role) {
  Operation *first = nullptr;
  role.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (describeNeed(op).empty())
      return WalkResult::advance();
    first = op;
    return WalkResult::interrupt();
  });
  return first;
}

static bool hasWait(RoleOp role) {
  return role.walk([](WaitLaunchOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

static void waitBeforeFirstNeed(RoleOp role) {
  Operation *need = findFirstNeed(role);
  if (!need)
    return;
  Operation *outermost = role.getBody()->findAncestorOpInBlock(*need);
  ImplicitLocOpBuilder builder(outermost->getLoc(), outermost);
  std::string reason = llvm::formatv(
      "the previous launch may still run, and {0} {1}",
      describeLine(need->getLoc(), outermost->getLoc()), describeNeed(need));
  WaitLaunchOp::create(builder, builder.getStringAttr(reason));
}

static bool alwaysWaits(RoleOp role) {
  return !role.getOps<WaitLaunchOp>().empty();
}

static void waitAtEnd(RoleOp role) {
  auto builder =
      ImplicitLocOpBuilder::atBlockEnd(role.getLoc(), role.getBody());
  WaitLaunchOp::create(
      builder, builder.getStringAttr(
                   "the next launch waits only for this one, so this one must "
                   "not end before the previous"));
}

void truchet::awaitPreviousLaunch(KernelOp kernel) {
  auto roles = llvm::to_vector(kernel.getOps<RoleOp>());
  if (!kernel.getDependentLaunch() || roles.empty())
    return;
  for (RoleOp role : roles)
    if (!hasWait(role))
      waitBeforeFirstNeed(role);
  if (llvm::none_of(roles, alwaysWaits))
    waitAtEnd(roles.front());
}

namespace {
struct AwaitLaunch : truchet::impl::AwaitLaunchBase<AwaitLaunch> {
  void runOnOperation() override { awaitPreviousLaunch(getOperation()); }
};
} // namespace
