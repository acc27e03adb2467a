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

namespace truchet {

class TmaWindow {
public:
  /// `modes` are those of the tensor along which `box` runs. Fails, with a
  /// reason that completes "cannot copy: ", if no map can respect the edges.
  static llvm::Expected<TmaWindow> get(Emitter &emit, const ResolvedView &view,
                                       llvm::ArrayRef<int64_t> modes,
                                       llvm::ArrayRef<int64_t> box,
                                       int64_t swizzle, bool isStore);

  mlir::Value getMap() const { return map; }
  /// In the map, of the box that starts at `position` in the tensor.
  llvm::SmallVector<mlir::Value>
  getCoordinates(Emitter &emit, llvm::ArrayRef<mlir::Value> position) const;

private:
  struct Mode {
    int64_t axis, box;
    /// Absent if the map's own extent is the only edge.
    std::optional<Bounds> bounds;
    /// In bytes.
    mlir::Value stride;
    /// It has no dimension in the map.
    bool isFolded = false;
  };

  llvm::SmallVector<Mode, tmaMaxRank> modes;
  mlir::Value map;
  /// A coordinate past the end of a row that has been cut short.
  int64_t beyondRow = 0;
  bool isStore = false, slides = false;
};

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_TMAWINDOW_H
