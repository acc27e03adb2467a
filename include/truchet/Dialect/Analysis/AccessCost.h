//===- AccessCost.h - What a load or a store costs --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_ACCESSCOST_H
#define TRUCHET_DIALECT_ANALYSIS_ACCESSCOST_H

#include "truchet/Dialect/IR/View.h"
#include "truchet/Layout/Swizzle.h"

namespace truchet {

/// Where the elements of a view lie, as far as that bears on speed.
class Placement {
public:
  /// Of a view of global or shared memory whose physical form is valid.
  static Placement get(mlir::Value view);
  /// Of a shared view, if its buffer had this layout and this width of swizzle.
  /// Fails if the view does not compose with that layout.
  static std::optional<Placement> get(mlir::Value view, const Layout &layout,
                                      int64_t swizzleBytes);

  /// What moving a tile costs a warp, in instructions. A trip through the banks
  /// and a sector each count as one. Fails if `layout` does not compose with
  /// the view, or parts the elements of a byte.
  std::optional<double> getCost(const TileLayout &layout) const;

  /// The mode along which elements are neighbours in memory.
  std::optional<unsigned> findContiguousMode() const;
  /// The most elements that one instruction can move along that mode.
  int64_t getWidestVector() const;
  ViewType getType() const { return type; }
  /// The width of the buffer's swizzle, or zero.
  int64_t getSwizzleBytes() const { return swizzleBytes; }

private:
  Placement(mlir::Value value, const ResolvedView &view);

  int64_t getVector(llvm::ArrayRef<AxisLeaf> threads,
                    llvm::ArrayRef<AxisLeaf> values) const;
  int64_t countSectors(llvm::ArrayRef<AxisLeaf> threads) const;
  int64_t countTrips(llvm::ArrayRef<AxisLeaf> threads, int64_t vector) const;
  double getSharedCost(llvm::ArrayRef<AxisLeaf> threads,
                       llvm::ArrayRef<AxisLeaf> values) const;

  ViewType type;
  /// As in ResolvedView, but each mode that a tile indexes has an axis of its
  /// own, since its entries may lie anywhere.
  llvm::SmallVector<AxisLeaves, 3> modes;
  unsigned numAxes;
  std::optional<unsigned> unitAxis;
  /// Of the view's first element, in elements.
  int64_t alignment = 1;
  int64_t swizzleBytes = 0;
  Swizzle swizzle;
};

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_ACCESSCOST_H
