//===- FreeLayout.h - Layouts for unconstrained tiles -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_FREELAYOUT_H
#define TRUCHET_DIALECT_ANALYSIS_FREELAYOUT_H

#include "truchet/Dialect/IR/View.h"

namespace truchet {

/// What is known of a group of tiles that share a layout, when nothing fixes
/// it.
struct LayoutWishes {
  /// The views that the tiles are loaded from and stored to.
  llvm::SmallVector<mlir::Value> views;
  /// The axes that are reduced, scanned or indexed.
  llvm::SmallVector<unsigned> warpLocalAxes;
};

/// A layout whose accesses are as wide and as well coalesced as can be.
TileLayout chooseFreeLayout(llvm::ArrayRef<int64_t> shape, int64_t warps,
                            const LayoutWishes &wishes);

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_FREELAYOUT_H
