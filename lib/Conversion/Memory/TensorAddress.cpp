//===- TensorAddress.cpp - Addresses in tensor memory ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/TensorAddress.h"

#include "truchet/Dialect/IR/TensorMemory.h"

using namespace mlir;
using namespace truchet;

static constexpr int64_t laneStride = 1 << 16;

static SharedOp findAddressBuffer(KernelOp kernel) {
  for (SharedOp buffer : kernel.getOps<SharedOp>())
    if (buffer.getName() == tensorAddressBuffer)
      return buffer;
  return {};
}

LogicalResult truchet::verifyAllocated(KernelOp kernel) {
  for (TensorMemoryOp buffer : kernel.getOps<TensorMemoryOp>())
    if (!buffer.getColumn() || !findAddressBuffer(kernel))
      return buffer.emitError()
             << "'" << buffer.getName()
             << "' has no address; run truchet-allocate-tensor-memory";
  return success();
}

Value truchet::getAllocationPointer(Emitter &emit, KernelOp kernel) {
  return emit.getSharedPointer(
      emit.add(SharedBaseOp::create(emit),
               findAddressBuffer(kernel).getOffset().value_or(0)));
}

Value truchet::getTensorAddress(Emitter &emit, const ResolvedView &view) {
  auto buffer = view.root.getDefiningOp<TensorMemoryOp>();
  Region *region = emit.getInsertionBlock()->getParent();
  // Read once, as the role starts.
  Emitter early(region->getParentOfType<RoleOp>());
  early.setInsertionPointToStart(region->getParentOfType<RoleOp>().getBody());
  Value base = LLVM::LoadOp::create(
      early, early.getI32Type(),
      getAllocationPointer(early, buffer->getParentOfType<KernelOp>()));
  // Views take whole lanes, so only the column has an offset.
  Value columns = emit.div(emit.getOrigin(view)[1],
                           buffer.getType().getElementsIn(tensorColumnBytes));
  return emit.add(emit.add(base, *buffer.getColumn()), columns);
}

int64_t truchet::getTensorOffset(const ResolvedView &view,
                                 ArrayRef<int64_t> coordinate) {
  Coordinate position = view.getPosition(coordinate);
  return position[0] * laneStride +
         position[1] / view.root.getType().getElementsIn(tensorColumnBytes);
}

Value truchet::getTensorPointer(Emitter &emit, Value address) {
  return LLVM::IntToPtrOp::create(
      emit,
      emit.getType<LLVM::LLVMPointerType>(
          static_cast<unsigned>(NVVM::NVVMMemorySpace::Tensor)),
      address);
}

NVVM::CTAGroupKind truchet::getCtaGroup(KernelOp kernel) {
  return usesPairs(kernel) ? NVVM::CTAGroupKind::CTA_2
                           : NVVM::CTAGroupKind::CTA_1;
}
