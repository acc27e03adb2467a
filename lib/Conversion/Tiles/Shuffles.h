//===- Shuffles.h - Changing a layout within each warp ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_TILES_SHUFFLES_H
#define TRUCHET_LIB_CONVERSION_TILES_SHUFFLES_H

#include "Utils/Emitter.h"
#include "truchet/Layout/Conversion.h"

namespace truchet {

/// A thread's elements after the conversion, from those before it.
llvm::SmallVector<mlir::Value>
convertInWarp(Emitter &emit, const ShufflePlan &plan,
              llvm::ArrayRef<mlir::Value> elements);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_TILES_SHUFFLES_H
