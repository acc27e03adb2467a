//===- AwaitCommits.cpp - Waits for tcgen05 -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// tcgen05 has no groups to wait for: a commit arrives at an mbarrier once all
// the MMAs before it have finished. So a wait for some is a wait for all. A
// role that wants its MMAs to overlap other work hands them to another through
// a ring.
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
                                      role.getCopies(),
                                      /*arrivals=*/1, /*offset=*/nullptr);
  builder.setInsertionPointToStart(role.getBody());
  Value index = CopyIdOp::create(builder);
  Value one = arith::ConstantIntOp::create(builder, 1, 32);
  Value variable =
      VariableOp::create(builder, builder.getType<VariableType>(one.getType()));
  SetOp::create(builder, variable,
                arith::ConstantIntOp::create(builder, 0, 32));

  for (WaitOp wait : waits) {
    ImplicitLocOpBuilder at(wait.getLoc(), wait);
    BarrierOp::create(
        at, Group::Role,
        at.getStringAttr("every thread must have seen the last commit"));
    CommitOp::create(at, barriers, index);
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
