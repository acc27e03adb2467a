//===- Combiners.h - Collectives with the author's function -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_TILES_COMBINERS_H
#define TRUCHET_LIB_CONVERSION_TILES_COMBINERS_H

#include "Tiles/Collectives.h"

namespace truchet {

/// These take the lines of each source, and give the elements of each result.
llvm::SmallVector<llvm::SmallVector<mlir::Value>>
combineLines(Emitter &emit, ReduceWithOp op,
             llvm::MutableArrayRef<Lines> sources);
llvm::SmallVector<llvm::SmallVector<mlir::Value>>
combineLines(Emitter &emit, ScanWithOp op,
             llvm::MutableArrayRef<Lines> sources);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_TILES_COMBINERS_H
