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

/// The layout that most often gives wide and well coalesced accesses.
TileLayout chooseFreeLayout(llvm::ArrayRef<int64_t> shape, int64_t warps,
                            const LayoutWishes &wishes);

/// That layout, and then others that may cost less: those that suit one view,
/// those that suit views along two axes, and those that keep other axes within
/// warps. The threads of each lie within a `block`, which divides `shape`.
std::vector<TileLayout> listFreeLayouts(llvm::ArrayRef<int64_t> shape,
                                        llvm::ArrayRef<int64_t> block,
                                        int64_t warps,
                                        const LayoutWishes &wishes);

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_FREELAYOUT_H
