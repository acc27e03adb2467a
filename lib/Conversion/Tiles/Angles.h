//===- Angles.h - Angles without their whole turns --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_TILES_ANGLES_H
#define TRUCHET_LIB_CONVERSION_TILES_ANGLES_H

#include "Utils/Emitter.h"

namespace truchet {

/// The f32 from -pi to pi that differs from `angle` by whole turns, to within
/// its own rounding. Infinities and NaN stay as they are.
mlir::Value reduceAngle(Emitter &emit, mlir::Value angle);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_TILES_ANGLES_H
