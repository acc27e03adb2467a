//===- AllocateShared.cpp - Place shared memory ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The hardware swizzles absolute addresses, so a swizzled buffer must start
// where its pattern does. Placing the strictest alignment first wastes least.
//
//===----------------------------------------------------------------------===//

#include "AwaitLaunch.h"
#include "truchet/Dialect/IR/Overlay.h"
#include "truchet/Dialect/Transforms/Passes.h"
#include "truchet/Target/Atoms.h"

namespace truchet {
#define GEN_PASS_DEF_ALLOCATESHARED
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

namespace {
struct Allocation {
  Operation *op;
  StringRef name;
  int64_t bytes, alignment;
};
} // namespace

static Allocation getAllocation(SharedOp buffer) {
  return {buffer, buffer.getName(), getExtent(buffer, /*staged=*/false),
          getCommonAlignment(buffer)};
}

static LogicalResult placeOverBase(OverlayOp op) {
  if (failed(verifyFits(op)))
    return failure();
  op.getBuffer().getDefiningOp<SharedOp>().setOffset(
      *op.getBase().getDefiningOp<SharedOp>().getOffset() + op.getOffset());
  op.erase();
  return success();
}

static LogicalResult allocateShared(KernelOp kernel) {
  SmallVector<Allocation> allocations;
  for (SharedOp buffer : kernel.getOps<SharedOp>())
    if (!findOverlay(buffer))
      allocations.push_back(getAllocation(buffer));
  for (BarriersOp barriers : kernel.getOps<BarriersOp>())
    allocations.push_back({barriers, barriers.getName(),
                           int64_t(barriers.getSize()) * mbarrierBytes,
                           mbarrierBytes});
  llvm::stable_sort(allocations, [](const Allocation &a, const Allocation &b) {
    return a.alignment > b.alignment;
  });

  int64_t end = 0;
  for (const Allocation &allocation : allocations) {
    int64_t offset = llvm::alignTo(end, allocation.alignment);
    TypeSwitch<Operation *>(allocation.op)
        .Case<SharedOp, BarriersOp>([&](auto op) { op.setOffset(offset); });
    end = offset + allocation.bytes;
  }
  for (OverlayOp op : llvm::make_early_inc_range(kernel.getOps<OverlayOp>()))
    if (op.getBase().getDefiningOp<SharedOp>() && failed(placeOverBase(op)))
      return failure();
  kernel.setSharedBytes(end);
  if (end <= kernel.getTarget().sharedBytesPerCta)
    return success();

  const Allocation &largest = *llvm::max_element(
      allocations, [](const Allocation &a, const Allocation &b) {
        return a.bytes < b.bytes;
      });
  InFlightDiagnostic error = largest.op->emitError()
                             << "the kernel needs " << end
                             << " bytes of shared memory (";
  llvm::interleaveComma(allocations, error, [&](const Allocation &allocation) {
    error << allocation.name << ": " << allocation.bytes;
  });
  return error << "), but " << kernel.getArch() << " allows a CTA "
               << kernel.getTarget().sharedBytesPerCta
               << "; use fewer stages or smaller tiles";
}

namespace {
struct AllocateShared : truchet::impl::AllocateSharedBase<AllocateShared> {
  void runOnOperation() override {
    // For a pipeline that does not list truchet-await-launch.
    awaitPreviousLaunch(getOperation());
    if (failed(allocateShared(getOperation())))
      signalPassFailure();
  }
};
} // namespace
