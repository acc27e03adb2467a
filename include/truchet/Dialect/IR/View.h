//===- View.h - Where a view's elements lie ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_VIEW_H
#define TRUCHET_DIALECT_IR_VIEW_H

#include "truchet/Dialect/IR/TileLayout.h"

namespace truchet {

/// A run-time integer as a constant plus multiples of values that are opaque.
struct LinearForm {
  static LinearForm of(mlir::OpFoldResult value);
  void add(const LinearForm &other, int64_t factor);
  /// A number known to divide it; zero if it is zero.
  int64_t getDivisor() const;
  bool hasSameTerms(const LinearForm &other) const;

  llvm::SmallVector<std::pair<mlir::Value, int64_t>, 2> terms;
  int64_t constant = 0;
};

/// A view traced back to its storage, with the ops on the way folded into one
/// layout. That layout maps the view's coordinates to *positions*:
///
///     position(c) = sum of offsets[i].mode(offsets[i].index)
///                 + sum of modes[j](c[j])
///
/// A logical position is a coordinate of the storage. A physical position is
/// the same for a global view, whose strides are run-time values. For a shared
/// view it has one axis: the offset in elements from the buffer's start, before
/// swizzling. In tensor memory it is a lane and an offset along that lane.
///
/// Each `truchet.restride` appends axes, whose extents and strides are run-time
/// values too. The axes that it merges remain, and say where the new ones
/// start.
struct ResolvedView {
  /// Both report at the offending op if the layouts do not compose. A physical
  /// view needs its buffer to have a layout.
  static mlir::FailureOr<ResolvedView> getLogical(mlir::Value view);
  static mlir::FailureOr<ResolvedView> getPhysical(mlir::Value view);

  struct Offset {
    /// A constant, an i32, or for the field of a stage, that stage.
    mlir::OpFoldResult index;
    /// The last leaf keeps counting beyond its extent.
    AxisLeaves mode;
  };
  /// From the position given by the first `numOffsets` offsets, only the next
  /// `size` along `axis` exist. A tensor's own extents are edges as well, but
  /// are not listed.
  struct Edge {
    unsigned axis;
    unsigned numOffsets;
    mlir::Value size;
  };

  struct Restride {
    RestrideOp op;
    /// The first of the axes that it appends, one for each new mode.
    unsigned firstAxis;
    /// The modes that it merges, fastest first.
    AxisLeaves merged;
    /// Whether those are whole modes of a tensor, which no edge can cut.
    bool isWhole;
  };

  /// The restride that has appended `axis`, if any.
  const Restride *findRestride(unsigned axis) const;
  /// Whether a restride has replaced the mode along `axis`.
  bool isMerged(unsigned axis) const;
  /// Of an axis of a global view, or ShapedType::kDynamic.
  int64_t getStaticExtent(unsigned axis) const;
  /// The axis of a global view whose stride is one.
  std::optional<unsigned> getUnitAxis() const;
  /// A number known to divide the offsets' sum along `axis`; zero if it is
  /// zero.
  int64_t getOriginDivisor(unsigned axis) const;
  /// What `coordinate` adds to the offsets' sum.
  Coordinate getPosition(llvm::ArrayRef<int64_t> coordinate) const;
  /// Leaves that walk along the view's modes, as leaves that walk along the
  /// axes of positions. Fails if they do not compose.
  std::optional<AxisLeaves> compose(llvm::ArrayRef<AxisLeaf> leaves) const;
  /// The mode that starts with unit steps along `axis`.
  std::optional<unsigned> findModeAlong(unsigned axis) const;
  /// The mode of a physical view along which elements are neighbours in memory.
  std::optional<unsigned> findContiguousMode() const;
  /// In bytes, of the storage's address and of a tensor's outer strides. A
  /// restride's run-time steps are left for the accesses to check.
  int64_t getRootAlignment() const;
  /// The buffer's or the argument's name.
  std::string getName() const;

  /// A kernel's argument, a workspace, a buffer or an accumulator.
  mlir::TypedValue<ViewType> root;
  /// The stage of which this is a field, if any.
  mlir::Value stage;
  /// What puts it in another CTA, if anything.
  PeerOp peer;
  /// Whether its elements lie in the order of the threads that hold them, over
  /// the positions that `modes` gives.
  bool striped = false;
  /// What picks entries by a tile, if anything. Then the leading `modes` lead
  /// nowhere, and each index adds `taken(index)` to the position.
  TakeOp take;
  AxisLeaves taken;
  /// The number of axes of a position.
  unsigned numAxes = 0;
  /// A run-time extent is ShapedType::kDynamic, in a mode of one leaf.
  llvm::SmallVector<AxisLeaves, 3> modes;
  llvm::SmallVector<Offset> offsets;
  llvm::SmallVector<Edge, 1> edges;
  llvm::SmallVector<Restride, 0> restrides;
  llvm::SmallVector<GuardOp, 0> guards;
};

/// Of one of a kernel's arguments or workspaces: its index among the arguments
/// and then the workspaces, and the mode whose stride is one.
unsigned getTensorIndex(mlir::Value tensor);
std::optional<unsigned> getUnitStrideMode(mlir::Value tensor);

/// A leaf of a new mode of a restride. A mode's last leaf has no `extent`.
struct RunTimeLeaf {
  mlir::Value extent, step;
};
llvm::SmallVector<RunTimeLeaf, 2> getLeaves(RestrideOp op, unsigned mode);

/// Which thread copies which 16 bytes: a row's lie in neighbouring threads.
TileLayout getGatherLayout(GatherOp op);

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_VIEW_H
