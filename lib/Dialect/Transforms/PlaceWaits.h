//===- PlaceWaits.h - Keep program order ------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_PLACEWAITS_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_PLACEWAITS_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// Writes out what `findHandovers` finds, in manual roles too.
mlir::LogicalResult placeHandovers(KernelOp kernel);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_PLACEWAITS_H
