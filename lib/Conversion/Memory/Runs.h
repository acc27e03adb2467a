//===- Runs.h - Moving neighbouring elements at once ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MEMORY_RUNS_H
#define TRUCHET_LIB_CONVERSION_MEMORY_RUNS_H

#include "Memory/TileAccess.h"

namespace truchet {

/// The most elements, up to `alignment` bytes, that every thread holds in
/// aligned runs along `axis`.
int64_t getVectorWidth(const TileAccess &access, unsigned axis,
                       int64_t alignment);

/// Moves `width` elements from a position. It gets those to store, or returns
/// those that it loaded.
using MoveRun = llvm::function_ref<llvm::SmallVector<mlir::Value>(
    const Coordinate &, mlir::ValueRange)>;

/// Moves every run once, and returns the registers of the op's result.
llvm::SmallVector<mlir::Value> moveRuns(const TileAccess &access,
                                        mlir::ValueRange stored, unsigned axis,
                                        int64_t width, MoveRun move);

/// One load, store or atomic of `width` elements.
llvm::SmallVector<mlir::Value> moveRun(Emitter &emit, const TileAccess &access,
                                       mlir::Value pointer, int64_t width,
                                       mlir::ValueRange stored);
/// The same `offset` bytes further, under a predicate. Skipped, it gives zeros.
llvm::SmallVector<mlir::Value>
moveRunIf(Emitter &emit, const TileAccess &access, mlir::Value predicate,
          mlir::Value pointer, int64_t offset, int64_t width,
          mlir::ValueRange stored);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_RUNS_H
