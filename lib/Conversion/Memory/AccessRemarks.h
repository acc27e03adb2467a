//===- AccessRemarks.h - What makes an access costly ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MEMORY_ACCESSREMARKS_H
#define TRUCHET_LIB_CONVERSION_MEMORY_ACCESSREMARKS_H

#include "Memory/TileAccess.h"

namespace truchet {

/// An edge along `axis` may cut the runs of `width` elements, so a second path
/// moves only `edgeWidth` at a time.
void remarkEdgePath(const TileAccess &access, unsigned axis, int64_t width,
                    int64_t edgeWidth);
/// Says why a load or a store of global memory takes narrower vectors than its
/// tile could fill, if it does.
void remarkNarrowAccess(const TileAccess &access);
/// A gather moves only `bytes` at a time, and perhaps through registers.
void remarkNarrowGather(const TileAccess &source, int64_t bytes, bool isAsync);
/// Says nothing of an atomic that takes no fence of the whole GPU.
void remarkFence(AtomicOp atomic);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_ACCESSREMARKS_H
