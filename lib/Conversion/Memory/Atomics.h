//===- Atomics.h - The instructions of atomics ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MEMORY_ATOMICS_H
#define TRUCHET_LIB_CONVERSION_MEMORY_ATOMICS_H

#include "Utils/Emitter.h"

namespace truchet {

/// The most bytes that one instruction of `op` can update.
int64_t getAtomicBytes(AtomicOp op);

/// Applies `op` to a run of elements, `offset` bytes from `pointer`, where
/// `predicate` holds. Returns their old values, or zeros where it does not.
llvm::SmallVector<mlir::Value> emitAtomic(Emitter &emit, AtomicOp op,
                                          mlir::Value predicate,
                                          mlir::Value pointer, int64_t offset,
                                          mlir::ValueRange run);

/// Spins while `predicate` holds and the counter at `pointer` is too low.
void emitWaitCount(Emitter &emit, WaitCountOp op, mlir::Value predicate,
                   mlir::Value pointer);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_ATOMICS_H
