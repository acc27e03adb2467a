//===- RingCapacity.h - Enough stages for what is held ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_RINGCAPACITY_H
#define TRUCHET_DIALECT_ANALYSIS_RINGCAPACITY_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// The lag with which each `truchet.acquire`'s stage was to be released.
using Lags = llvm::DenseMap<mlir::Operation *, int64_t>;

/// Reports roles that would all wait for a stage that another of them has yet
/// to release. The lags have been applied, and serve only to word the error.
mlir::LogicalResult verifyRingCapacity(KernelOp kernel, const Lags &lags);

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_RINGCAPACITY_H
