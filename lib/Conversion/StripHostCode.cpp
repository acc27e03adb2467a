//===- StripHostCode.cpp - Remove what the host evaluates -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Utils/Emitter.h"
#include "truchet/Conversion/Passes.h"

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
    for (WorkspaceOp op : kernel.getOps<WorkspaceOp>())
      for (OpOperand &extent : op.getExtentsMutable())
        extent.set(Emitter(op).constant(0));
    // The op stays for the cluster's shape, as a grid of one cluster.
    std::array<int64_t, 3> cluster = kernel.getCluster();
    for (GridOp grid : kernel.getOps<GridOp>())
      for (auto [extent, size] : llvm::zip(grid.getExtentsMutable(), cluster))
        extent.set(Emitter(grid).constant(size));
  }
};
} // namespace
