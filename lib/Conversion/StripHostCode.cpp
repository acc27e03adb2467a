//===- StripHostCode.cpp - Remove what the host evaluates -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Utils/Emitter.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/Analysis/IntegerRanges.h"

namespace truchet {
#define GEN_PASS_DEF_STRIPHOSTCODE
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

namespace {
struct StripHostCode : truchet::impl::StripHostCodeBase<StripHostCode> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    for (RequireOp op : llvm::make_early_inc_range(kernel.getOps<RequireOp>()))
      op.erase();
    kernel.walk([](AssumeBelowOp op) {
      op.replaceAllUsesWith(op.getValue());
      op.erase();
    });
    for (WorkspaceOp op : kernel.getOps<WorkspaceOp>())
      for (OpOperand &extent : op.getExtentsMutable())
        extent.set(Emitter(op).constant(0));
    // The op stays for the cluster's shape, as a grid of one cluster.
    std::array<int64_t, 3> cluster = kernel.getCluster();
    for (GridOp grid : kernel.getOps<GridOp>()) {
      grid->setAttr(strippedGridName, UnitAttr::get(&getContext()));
      for (auto [extent, size] : llvm::zip(grid.getExtentsMutable(), cluster))
        extent.set(Emitter(grid).constant(size));
    }
  }
};
} // namespace
