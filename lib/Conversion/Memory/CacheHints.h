//===- CacheHints.h - What the caches are told ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MEMORY_CACHEHINTS_H
#define TRUCHET_LIB_CONVERSION_MEMORY_CACHEHINTS_H

#include "Utils/Emitter.h"

namespace truchet {

/// The hint of a load, a store or a gather. Other ops have none.
CacheHint getCacheHint(mlir::Operation *op);

/// The i64 that an instruction takes with `.L2::cache_hint`, or null if the
/// hint asks nothing of L2.
mlir::Value createCachePolicy(Emitter &emit, CacheHint hint);

/// A `cp.async` of one vector, of which only the first `bytes` are read.
void emitAsyncCopy(Emitter &emit, mlir::Value destination, mlir::Value source,
                   int64_t size, mlir::Value bytes, CacheHint hint);

/// Has the threads of its scope share out the lines of the view.
mlir::LogicalResult prefetchByThreads(PrefetchOp op);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_CACHEHINTS_H
