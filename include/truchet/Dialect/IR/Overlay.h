//===- Overlay.h - Buffers that share storage -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_OVERLAY_H
#define TRUCHET_DIALECT_IR_OVERLAY_H

#include "truchet/Dialect/IR/Ops.h"
#include "truchet/Layout/Swizzle.h"

namespace truchet {

/// The op that lays `buffer` over another, if any.
OverlayOp findOverlay(mlir::Value buffer);
/// The ring of which `buffer` is a field, if any.
RingOp findRing(mlir::Value buffer);

/// What a buffer takes, or with `staged` one entry of its first mode: bytes of
/// shared memory, or columns of tensor memory.
int64_t getExtent(mlir::Value buffer, bool staged);
/// What the address of a shared buffer with this swizzle must be a multiple of.
int64_t getSharedAlignment(int64_t swizzle);
/// The strictest alignment of `base` and of the buffers that lie over it.
int64_t getCommonAlignment(SharedOp base);
/// Checks that an overlay ends within its base. In shared memory that depends
/// on their layouts.
mlir::LogicalResult verifyFits(OverlayOp overlay);

/// What permutes the offsets in bytes of a buffer's elements.
Swizzle getSwizzleOf(SharedOp buffer);

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_OVERLAY_H
