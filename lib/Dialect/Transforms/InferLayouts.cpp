//===- InferLayouts.cpp - Give every tile a layout ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// IR/LayoutConstraints.h explains the method, and Layouts/ has its steps.
//
//===----------------------------------------------------------------------===//

#include "Layouts/ApplyLayouts.h"
#include "Layouts/CheapTiles.h"
#include "Layouts/Choices.h"
#include "Layouts/Conflicts.h"
#include "Layouts/FreeTiles.h"
#include "Layouts/Rearrange.h"
#include "SplitReductions.h"
#include "truchet/Dialect/Analysis/ControlFlow.h"
#include "truchet/Dialect/IR/MmaInstruction.h"
#include "truchet/Dialect/Transforms/Passes.h"

namespace truchet {
#define GEN_PASS_DEF_INFERLAYOUTS
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

/// Gives each access through a tile of indices its own use of that tile.
static void separateIndexedViews(KernelOp kernel) {
  kernel.walk([](TakeOp op) {
    OpBuilder builder(op);
    while (op.getResult().hasNUsesOrMore(2))
      op->use_begin()->set(builder.clone(*op)->getResult(0));
  });
}

static LogicalResult inferLayouts(RoleOp role, const OpenBuffers &buffers) {
  FailureOr<LayoutGraph> graph = LayoutGraph::build(role, buffers);
  if (failed(graph))
    return failure();
  Assignment assignment(*graph);
  if (failed(assignConstrainedTiles(*graph, assignment)) ||
      failed(assignFreeTiles(*graph, assignment)))
    return failure();
  if (!role->getParentOfType<KernelOp>().getConvertLayouts() &&
      failed(verifyNoConversions(*graph, assignment)))
    return failure();
  return applyLayouts(*graph, assignment);
}

static LogicalResult inferLayouts(KernelOp kernel) {
  if (failed(verifyControlFlow(kernel)) ||
      failed(verifyAccumulatorsSuitWgmma(kernel)) ||
      failed(expandFlips(kernel)))
    return failure();
  separateIndexedViews(kernel);
  if (failed(rebuildInWarps(kernel)))
    return failure();
  rebuildCheapTiles(kernel);

  OpenBuffers buffers;
  if (failed(buffers.layOutForNow(kernel)))
    return failure();
  for (RoleOp role : kernel.getOps<RoleOp>()) {
    if (failed(inferLayouts(role, buffers)))
      return failure();
    splitReductions(role, Convergence(role));
  }
  buffers.reopen();

  kernel.walk([](WithLayoutOp op) {
    op.replaceAllUsesWith(op.getSource());
    op.erase();
  });
  return success();
}

namespace {
struct InferLayouts : truchet::impl::InferLayoutsBase<InferLayouts> {
  void runOnOperation() override {
    if (failed(inferLayouts(getOperation())))
      signalPassFailure();
  }
};
} // namespace
