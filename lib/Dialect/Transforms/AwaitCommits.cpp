//===- AwaitCommits.cpp - Waits for tcgen05 -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// tcgen05 has no groups to wait for: a commit arrives at an mbarrier once all
// the MMAs before it have finished. So each wait gets an mbarrier and a commit,
// which stands ahead of the MMAs that may stay in flight. The two are in one
// block, and so run equally often.
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/TensorMemory.h"
#include "truchet/Dialect/Transforms/Passes.h"

namespace truchet {
#define GEN_PASS_DEF_AWAITCOMMITS
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

/// Takes a wait out of a branch that only chooses between a load and a
/// constant, as the read of an accumulator does.
static void hoistOutOfChoice(WaitOp wait) {
  auto branch = dyn_cast<scf::IfOp>(wait->getParentOp());
  if (wait.getPending() != 0 && branch && branch.getNumResults() != 0 &&
      wait == &branch.thenBlock()->front() &&
      llvm::all_of(*branch.elseBlock(),
                   [](Operation &op) { return isPure(&op); }))
    wait->moveBefore(branch);
}

/// The earliest op of its block before which a commit covers what `wait` needs.
static Operation *findCommitPoint(WaitOp wait) {
  Operation *point = wait;
  int64_t pending = wait.getPending();
  for (Operation *op = wait->getPrevNode(); op && pending > 0;
       op = op->getPrevNode()) {
    if (isTensorMma(op)) {
      point = op;
      --pending;
    } else if (op->walk([](MmaOp) {
                   return WalkResult::interrupt();
                 }).wasInterrupted()) {
      break; // It starts an unknown number.
    }
  }
  return point;
}

/// Whether a thread could still be at `wait` as the commit before `point` comes
/// round again.
static bool mayBeLapped(WaitOp wait, Operation *point) {
  return wait->getParentOfType<LoopLikeOpInterface>() &&
         llvm::none_of(wait->getBlock()->getOps<BarrierOp>(),
                       [&](BarrierOp barrier) {
                         return barrier.getGroup() == Group::Role &&
                                (barrier->isBeforeInBlock(point) ||
                                 wait->isBeforeInBlock(barrier));
                       });
}

static void awaitCommits(RoleOp role) {
  SmallVector<WaitOp> waits;
  role.walk([&](WaitOp wait) {
    if (wait.getQueue() == Queue::Mma)
      waits.push_back(wait);
  });
  if (waits.empty() || !hasTensorMma(role))
    return;

  ImplicitLocOpBuilder builder(role.getLoc(), role);
  Value barriers = BarriersOp::create(builder, builder.getType<BarriersType>(),
                                      (role.getName() + ".multiplied").str(),
                                      waits.size() * role.getCopies(),
                                      /*arrivals=*/1, /*offset=*/nullptr);
  builder.setInsertionPointToStart(role.getBody());
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(builder, value, 32);
  };
  for (auto [number, wait] : llvm::enumerate(waits)) {
    builder.setInsertionPointToStart(role.getBody());
    Value index = arith::AddIOp::create(builder, CopyIdOp::create(builder),
                                        constant(number * role.getCopies()));
    Value one = constant(1);
    Value variable = VariableOp::create(
        builder, builder.getType<VariableType>(one.getType()));
    SetOp::create(builder, variable, constant(0));

    hoistOutOfChoice(wait);
    Operation *point = findCommitPoint(wait);
    ImplicitLocOpBuilder at(wait.getLoc(), point);
    if (mayBeLapped(wait, point))
      BarrierOp::create(
          at, Group::Role,
          at.getStringAttr("every thread must have seen the last commit"));
    CommitOp::create(at, barriers, index);
    at.setInsertionPoint(wait);
    Value parity = GetOp::create(at, variable);
    WaitPhaseOp::create(at, barriers, index, parity, /*cluster_scope=*/false,
                        /*shared_only=*/false, wait.getReasonAttr());
    SetOp::create(at, variable, arith::XOrIOp::create(at, parity, one));
    wait.erase();
  }
}

namespace {
struct AwaitCommits : truchet::impl::AwaitCommitsBase<AwaitCommits> {
  void runOnOperation() override {
    for (RoleOp role : getOperation().getOps<RoleOp>())
      awaitCommits(role);
  }
};
} // namespace
