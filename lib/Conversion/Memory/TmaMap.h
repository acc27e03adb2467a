//===- TmaMap.h - The dimensions of a tensor map ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A box may run along one axis of a tensor several times, as when a vector is
// composed with (256,128):(128,1). The map then divides that axis, in one of
// two ways.
//
// *Digits* see it as a matrix, here of rows of 128. TMA then clips as usual,
// but no box may run over the end of a row, and the rows must divide the
// extent.
//
// Otherwise one dimension takes the box's *start*, and the others, which
// *reach* from there, overlap it. That suits any steps, but TMA cannot see the
// edge. So the first dimension is shortened by their reach, which keeps every
// address in the tensor, and tiles that an edge cuts are left to another map.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MEMORY_TMAMAP_H
#define TRUCHET_LIB_CONVERSION_MEMORY_TMAMAP_H

#include "truchet/Dialect/Analysis/MapRecipe.h"
#include "truchet/Dialect/IR/View.h"

#include "llvm/Support/FormatVariadic.h"

namespace truchet {

/// A reason that completes "TMA cannot copy this: ", with its cure.
template <typename... Values>
llvm::Error refuseTma(const char *format, const Values &...values) {
  return llvm::createStringError(llvm::formatv(format, values...).str());
}

struct TmaMap {
  struct Query {
    const ResolvedView &view;
    llvm::ArrayRef<AxisLeaf> box;
    /// What leads from the view's origin to the start of each box.
    llvm::ArrayRef<AxisLeaf> moves;
    bool isStore;
    /// Whether a launch may be refused unless extents divide.
    bool mayRequire;
    /// The value that `view` resolves, if its ops may be consulted.
    mlir::Value path;
  };

  struct Dimension {
    enum class Kind : uint8_t {
      /// All of an axis.
      Whole,
      /// One digit of the position along an axis.
      Digit,
      /// The position along an axis that `Reach` dimensions run along too.
      Start,
      /// As long as the box, which starts at zero in it.
      Reach,
      /// Not in the map: its position goes into the distance that that slides.
      Folded
    };
    Kind kind;
    unsigned axis;
    int64_t box;
    /// Along the axis; or along `leaf`, if a restride has nested the axis.
    int64_t step = 1;
    unsigned leaf = 0;
    /// Of a `Start`: whether a tile could overhang an edge along the axis.
    bool mayBeCut = false;
  };

  static llvm::Expected<TmaMap> get(const Query &query);

  /// Whether it serves only for boxes that no edge cuts along a `Start` axis.
  bool needsInside() const;
  bool mayRefuseLaunch() const { return recipe && !recipe->conditions.empty(); }
  /// The digit of the same axis that lies above `digit`, if any.
  const Dimension *findNextDigit(const Dimension &digit) const;
  /// The i32 distance along its axis of one step of a digit.
  static mlir::Value buildUnit(mlir::ImplicitLocOpBuilder &builder,
                               const ResolvedView &view,
                               const Dimension &digit);

  /// Those of the box come first.
  llvm::SmallVector<Dimension, tmaMaxRank> dimensions;
  /// Where a slice ends dimension 0.
  std::optional<int64_t> rowLength;
  /// Whether two further dimensions slide it, as TmaWindow.h explains.
  bool slides = false;
  /// Absent if the dimensions are modes of the tensor.
  std::optional<MapRecipe> recipe;
};

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_TMAMAP_H
