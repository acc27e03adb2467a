//===- LowerLaunchControl.cpp - Work stealing -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Utils/Cluster.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/IR/Actors.h"

namespace truchet {
#define GEN_PASS_DEF_LOWERLAUNCHCONTROL
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static FailureOr<Value> getAnswerPointer(Emitter &emit, Value answer) {
  FailureOr<ResolvedView> view = ResolvedView::getPhysical(answer);
  if (failed(view))
    return failure();
  if (view->stage)
    return emit.emitError("run truchet-lower-rings first");
  int64_t offset = view->root.getDefiningOp<SharedOp>().getOffset().value_or(0);
  return emit.getSharedPointer(emit.add(
      emit.add(SharedBaseOp::create(emit), offset),
      emit.getBytes(emit.getOrigin(*view).front(), view->root.getType())));
}

static void lower(Emitter &emit, StealOp op, Value answer) {
  auto kernel = op->getParentOfType<KernelOp>();
  emit.when(emit.both(isFirstInCluster(emit, kernel),
                      ElectOp::create(emit, getElectorate(op))),
            [&] {
              NVVM::ClusterLaunchControlTryCancelOp::create(
                  emit, /*multicast=*/kernel.getCluster()[0] > 1, answer,
                  getOwnBarrier(emit, op.getBarriers(), op.getIndex()));
            });
}

static void lower(Emitter &emit, StolenOp op, Value answer) {
  using Query = NVVM::ClusterLaunchControlQueryType;
  Value bits = LLVM::LoadOp::create(emit, emit.getIntegerType(128), answer,
                                    /*alignment=*/16);
  Value found = NVVM::ClusterLaunchControlQueryCancelOp::create(
      emit, emit.getI1Type(), Query::IS_CANCELED, bits);
  // Any other query of a request that failed is undefined.
  auto branch =
      scf::IfOp::create(emit, op.getType(), found, /*withElseRegion=*/true);
  emit.setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(emit,
                       NVVM::ClusterLaunchControlQueryCancelOp::create(
                           emit, op.getType(), Query::GET_FIRST_CTA_ID_X, bits)
                           .getResult());
  emit.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(emit, emit.constant(-1));
  op.replaceAllUsesWith(branch.getResult(0));
}

namespace {
struct LowerLaunchControl
    : truchet::impl::LowerLaunchControlBase<LowerLaunchControl> {
  void runOnOperation() override {
    WalkResult result = getOperation().walk([](Operation *each) -> WalkResult {
      return TypeSwitch<Operation *, LogicalResult>(each)
          .Case<StealOp, StolenOp>([](auto op) {
            Emitter emit(op);
            FailureOr<Value> answer = getAnswerPointer(emit, op.getAnswer());
            if (failed(answer))
              return failure();
            lower(emit, op, *answer);
            op.erase();
            return success();
          })
          .Default([](Operation *) { return success(); });
    });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
