//===- DeferReleases.cpp - Check holds, apply lags ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A stage that is released twice, never, or before its last use is a hang or a
// race, and the later passes count on a stage having one name at a time. So
// this pass first checks that stages are used linearly.
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/ControlFlow.h"
#include "truchet/Dialect/Analysis/RingCapacity.h"
#include "truchet/Dialect/IR/View.h"
#include "truchet/Dialect/Transforms/Passes.h"

namespace truchet {
#define GEN_PASS_DEF_DEFERRELEASES
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static bool isRealStage(Value value) {
  return isa<StageType>(value.getType()) && !value.getDefiningOp<NoStageOp>();
}

namespace {
/// Follows which stages are held along the paths through one role.
class HoldChecker {
public:
  LogicalResult check(Block &block) {
    for (Value argument : block.getArguments())
      if (isRealStage(argument))
        held.insert(argument);
    for (Operation &op : block)
      if (failed(checkUses(&op)) || failed(checkRegions(&op)))
        return failure();
    for (Value stage : held)
      if (stage.getParentBlock() == &block)
        return emitError(stage.getLoc())
               << "this stage is not released on every path, so the ring would "
                  "stop; release it, or take it in a 'with'";
    return success();
  }

private:
  LogicalResult requireHeld(Operation *op, Value stage) {
    if (held.contains(stage))
      return success();
    InFlightDiagnostic error = op->emitError()
                               << "this uses a stage that is no longer held";
    if (Operation *release = givenUpAt.lookup(stage))
      error.attachNote(release->getLoc()) << "it was given up here";
    return error;
  }

  LogicalResult checkUses(Operation *op) {
    if (auto accessing = dyn_cast<AccessOpInterface>(op))
      for (const Access &access : accessing.getAccesses())
        if (isa<ViewType>(access.storage.getType()))
          if (Value stage = ResolvedView::getLogical(access.storage)->stage;
              stage && failed(requireHeld(op, stage)))
            return failure();
    if (isa<FieldOp>(op))
      return success();
    for (Value stage :
         llvm::make_filter_range(op->getOperands(), isRealStage)) {
      if (!isa<ReleaseOp>(op) && !isa<scf::SCFDialect>(op->getDialect()))
        return op->emitError() << "a stage cannot be chosen at run time; take "
                                  "and release it in the same branch";
      if (failed(requireHeld(op, stage)))
        return failure();
      held.remove(stage);
      givenUpAt[stage] = op;
    }
    return success();
  }

  /// The arms of a branch must give up the same stages, and a loop none.
  LogicalResult checkRegions(Operation *op) {
    SetVector<Value> before = held;
    std::optional<SetVector<Value>> expected;
    if (isa<LoopLikeOpInterface>(op))
      expected = before;
    for (Region &region : op->getRegions()) {
      held = before;
      if (!region.empty() && failed(check(region.front())))
        return failure();
      for (Value stage : before)
        if (expected && expected->contains(stage) != held.contains(stage))
          return givenUpAt[stage]->emitError()
                 << "this stage was taken outside the "
                 << (isa<scf::IfOp>(op)
                         ? "branch, but is released in only one of its arms"
                         : "loop, so each iteration would release it again");
      expected = held;
    }
    for (Value result : op->getResults())
      if (isRealStage(result))
        held.insert(result);
    return success();
  }

  SetVector<Value> held;
  DenseMap<Value, Operation *> givenUpAt;
};
} // namespace

/// Has the loop carry the stages of its last trips, oldest first.
static LogicalResult applyLag(ReleaseOp release) {
  unsigned lag = release.getLag();
  if (auto acquire = release.getStage().getDefiningOp<AcquireOp>()) {
    auto ring = acquire.getRing().getDefiningOp<RingOp>();
    if (release.getLag() >= ring.getStages())
      return release.emitError()
             << "a lag of " << release.getLag() << " holds "
             << release.getLag() + 1 << " stages at once, but ring '"
             << ring.getName() << "' has " << ring.getStages();
  } else {
    return release.emitError()
           << "only a stage that is taken in the same iteration can lag";
  }

  Operation *loop = release->getParentOp();
  ImplicitLocOpBuilder builder(release.getLoc(), loop);
  Type type = release.getStage().getType();
  SmallVector<Value> none(lag, NoStageOp::create(builder, type));
  loop = addCarriedValues(loop, ValueRange(none).getTypes(), none);

  if (auto whileLoop = dyn_cast<scf::WhileOp>(loop))
    whileLoop.getConditionOp().getArgsMutable().append(
        whileLoop.getBeforeArguments().take_back(lag));

  Block *body = release->getBlock();
  SmallVector<Value> queue(body->getArguments().take_back(lag));
  queue.push_back(release.getStage());
  release.getStageMutable().assign(queue.front());
  release.setLag(0);
  body->back().insertOperands(body->back().getNumOperands(),
                              ArrayRef(queue).drop_front());

  builder.setInsertionPointAfter(loop);
  for (Value stage : loop->getResults().take_back(lag))
    ReleaseOp::create(builder, stage);
  return success();
}

static LogicalResult deferReleases(KernelOp kernel) {
  if (failed(verifyControlFlow(kernel)))
    return failure();
  for (RoleOp role : kernel.getOps<RoleOp>())
    if (failed(HoldChecker().check(*role.getBody())))
      return failure();

  SmallVector<ReleaseOp> lagging;
  Lags lags;
  kernel.walk([&](ReleaseOp release) {
    if (release.getLag() == 0)
      return;
    lagging.push_back(release);
    lags[release.getStage().getDefiningOp()] = release.getLag();
  });
  // In reverse, so that the releases after a loop keep their order.
  for (ReleaseOp release : llvm::reverse(lagging))
    if (failed(applyLag(release)))
      return failure();
  return verifyRingCapacity(kernel, lags);
}

namespace {
struct DeferReleases : truchet::impl::DeferReleasesBase<DeferReleases> {
  void runOnOperation() override {
    if (failed(deferReleases(getOperation())))
      signalPassFailure();
  }
};
} // namespace
