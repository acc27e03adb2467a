//===- AwaitCommits.cpp - Waits for tcgen05 -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// tcgen05 has no groups to wait for: a commit arrives at an mbarrier once all
// the MMAs before it have finished. So each wait gets an mbarrier and a commit,
// where OrderingAnalysis.h plans them.
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/OrderingAnalysis.h"
#include "truchet/Dialect/Transforms/Passes.h"

namespace truchet {
#define GEN_PASS_DEF_AWAITCOMMITS
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static void awaitCommits(RoleOp role) {
  SmallVector<WaitOp> waits;
  role.walk([&](WaitOp wait) {
    if (wait.getQueue() == Queue::Mma)
      waits.push_back(wait);
  });
  if (waits.empty() || !needsCommit(role))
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

    CommitPlan plan = planCommit(wait);
    ImplicitLocOpBuilder at(wait.getLoc(), plan.commitBefore);
    if (plan.barrier)
      BarrierOp::create(at, Group::Role, at.getStringAttr(*plan.barrier));
    CommitOp::create(at, barriers, index);
    at.setInsertionPoint(plan.waitBefore);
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
