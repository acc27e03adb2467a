//===- Floats.h - Steps of conversions between floats -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_TILES_FLOATS_H
#define TRUCHET_LIB_CONVERSION_TILES_FLOATS_H

#include "Utils/Emitter.h"

namespace truchet {

/// `value`, which is no wider than f32, as another float.
mlir::Value convertFloat(Emitter &emit, mlir::Value value, mlir::Type type);

/// Truncates, and sets the last bit if any was lost. Rounding that to a
/// narrower type is the same as rounding `value` once.
mlir::Value roundToOddF32(Emitter &emit, mlir::Value value);

/// LLVM rounds two f32 into one register only if nothing else uses either half.
/// So where a pair is widened again, this rounds it by one op. Its halves would
/// otherwise take a register each, and a slower instruction.
void pairRoundings(mlir::Operation *root);

/// Widens the two bf16 of a register by a shift and a mask. ptxas would first
/// move each half to a register of its own.
void widenPairs(mlir::Operation *root);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_TILES_FLOATS_H
