//===- Guards.h - Run-time checks of restrided views ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MEMORY_GUARDS_H
#define TRUCHET_LIB_CONVERSION_MEMORY_GUARDS_H

#include "Utils/Emitter.h"

namespace truchet {

/// Whether the guards of a global view hold, and no edge cuts the modes that it
/// has merged. If not, the view is empty, and a debug build says why.
mlir::Value passesGuards(Emitter &emit, const ResolvedView &view);

/// Whether the run-time strides and starts of a global view keep runs of
/// `width` elements aligned and in one piece.
mlir::Value keepsAlignment(Emitter &emit, const ResolvedView &view,
                           int64_t width);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_GUARDS_H
