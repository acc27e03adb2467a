//===- AllocateTensorMemory.cpp - Place columns ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "PlaceWaits.h"
#include "truchet/Dialect/IR/Overlay.h"
#include "truchet/Dialect/IR/TensorMemory.h"
#include "truchet/Dialect/Transforms/Passes.h"

namespace truchet {
#define GEN_PASS_DEF_ALLOCATETENSORMEMORY
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

/// The lowest column from which `buffer` overlaps none of `placed`.
static int64_t findRoom(TensorMemoryOp buffer,
                        ArrayRef<TensorMemoryOp> placed) {
  int64_t first = 0;
  for (bool moved = true; std::exchange(moved, false);)
    for (TensorMemoryOp other : placed) {
      int64_t begin = *other.getColumn(), end = begin + other.getColumns();
      if (first < end && begin < first + buffer.getColumns()) {
        first = llvm::alignTo(end, tensorColumnAlignment);
        moved = true;
      }
    }
  return first;
}

static void placeOverBase(OverlayOp op) {
  auto buffer = op.getBuffer().getDefiningOp<TensorMemoryOp>();
  auto base = op.getBase().getDefiningOp<TensorMemoryOp>();
  buffer.setColumn(*base.getColumn() + op.getOffset());
  if (op.getStaged())
    buffer.setGap(getExtent(base, /*staged=*/true) -
                  getExtent(buffer, /*staged=*/true));
  op.erase();
}

static LogicalResult allocateTensorMemory(KernelOp kernel) {
  SmallVector<TensorMemoryOp> placed, unplaced;
  for (TensorMemoryOp buffer : kernel.getOps<TensorMemoryOp>())
    if (!findOverlay(buffer))
      (buffer.getColumn() ? placed : unplaced).push_back(buffer);
  for (TensorMemoryOp buffer : unplaced) {
    int64_t first = findRoom(buffer, placed);
    if (first + buffer.getColumns() > kernel.getTarget().tensorColumns) {
      InFlightDiagnostic error =
          buffer.emitError()
          << "'" << buffer.getName() << "' needs " << buffer.getColumns()
          << " columns of tensor memory, but " << kernel.getArch() << " has "
          << kernel.getTarget().tensorColumns << ", of which ";
      llvm::interleaveComma(placed, error, [&](TensorMemoryOp other) {
        error << "'" << other.getName() << "' takes " << other.getColumns();
      });
      return error << "; use smaller buffers, or lay some over others";
    }
    buffer.setColumn(first);
    placed.push_back(buffer);
  }
  if (placed.empty())
    return success();
  for (OverlayOp op : llvm::make_early_inc_range(kernel.getOps<OverlayOp>()))
    if (isInTensorMemory(op.getBase()))
      placeOverBase(op);

  ImplicitLocOpBuilder builder(placed.front().getLoc(), placed.front());
  SharedOp::create(
      builder,
      builder.getType<ViewType>(ArrayRef<int64_t>{1}, builder.getI32Type(),
                                Space::Shared),
      tensorAddressBuffer, builder.getAttr<LayoutAttr>(Layout(1, 1)),
      /*swizzle=*/nullptr,
      /*offset=*/nullptr);
  return placeHandovers(kernel);
}

namespace {
struct AllocateTensorMemory
    : truchet::impl::AllocateTensorMemoryBase<AllocateTensorMemory> {
  void runOnOperation() override {
    if (failed(allocateTensorMemory(getOperation())))
      signalPassFailure();
  }
};
} // namespace
