//===- TensorAddress.h - Addresses in tensor memory -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MEMORY_TENSORADDRESS_H
#define TRUCHET_LIB_CONVERSION_MEMORY_TENSORADDRESS_H

#include "Utils/Emitter.h"

namespace truchet {

/// The i32 address, `lane << 16 | column`, at which a physical view starts.
mlir::Value getTensorAddress(Emitter &emit, const ResolvedView &view);
/// What `coordinate` of the view adds to that address.
int64_t getTensorOffset(const ResolvedView &view,
                        llvm::ArrayRef<int64_t> coordinate);
mlir::Value getTensorPointer(Emitter &emit, mlir::Value address);

/// The pointer to the word of shared memory that receives the allocation's
/// address.
mlir::Value getAllocationPointer(Emitter &emit, KernelOp kernel);
/// Fails unless the buffers of tensor memory have been allocated.
mlir::LogicalResult verifyAllocated(KernelOp kernel);

/// Every tcgen05 instruction of a kernel must name the same group.
mlir::NVVM::CTAGroupKind getCtaGroup(KernelOp kernel);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_TENSORADDRESS_H
