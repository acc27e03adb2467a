//===- Microscaling.h - Conversions of e2m1 and e8m0 ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_TILES_MICROSCALING_H
#define TRUCHET_LIB_CONVERSION_TILES_MICROSCALING_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// Replaces each conversion of a scalar to or from e2m1 or e8m0. What it leaves
/// may convert between other floats.
void lowerMicroscalingConversions(KernelOp kernel);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_TILES_MICROSCALING_H
