//===- TmaWindow.h - A tensor map and a box's place in it -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// TMA clips a box to the extents in its map, and knows of no other edge. So for
// a slice we slide the map along the tensor until it ends where the slice does:
//
//     tensor              |0 . . . . . [begin . . end) . . . extent|
//     map     |0 . . . . . . . . . . . . . . . extent|
//
// Two further dimensions do the sliding. Their coordinates are the digits of a
// distance in bytes, and a negative one works because TMA's addresses wrap at
// 2^64. Moving the map's address instead would save a dimension, but loads
// fault if that address is not mapped. An index into a mode can be added to the
// distance too, which makes room for the two dimensions.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MEMORY_TMAWINDOW_H
#define TRUCHET_LIB_CONVERSION_MEMORY_TMAWINDOW_H

#include "Memory/Edges.h"
#include "Memory/TmaMap.h"

namespace truchet {

class TmaWindow {
public:
  /// Emits the map, and what all its boxes have in common.
  TmaWindow(Emitter &emit, const ResolvedView &view, const TmaMap &shape,
            int64_t swizzle, bool isStore, bool hasGaps = false);

  mlir::Value getMap() const { return map; }
  /// In the map, of the box that starts at `position` in the tensor.
  llvm::SmallVector<mlir::Value>
  getCoordinates(Emitter &emit, llvm::ArrayRef<mlir::Value> position) const;

private:
  struct Mode : TmaMap::Dimension {
    /// Absent if the map's own extent is the only edge.
    std::optional<Bounds> bounds;
    /// In elements.
    mlir::Value stride;
    /// Of a digit: its unit, and that of the next if there is one.
    mlir::Value unit, nextUnit;
  };

  llvm::SmallVector<Mode, tmaMaxRank> modes;
  ViewType type;
  /// Whether the map is one of bytes, each of which holds several elements.
  bool countsBytes;
  mlir::Value map;
  /// False if the view's guards leave it empty.
  mlir::Value isPresent;
  /// A coordinate past the end of a row that has been cut short.
  int64_t beyondRow = 0;
  bool isStore, slides;
};

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_TMAWINDOW_H
