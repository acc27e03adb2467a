//===- Footprint.h - What an access may touch -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_FOOTPRINT_H
#define TRUCHET_DIALECT_ANALYSIS_FOOTPRINT_H

#include "truchet/Dialect/IR/View.h"

namespace truchet {

/// A box round the elements of one storage that an access may touch.
struct Footprint {
  static Footprint ofView(mlir::Value view);
  /// Of a view of tensor memory that has been allocated. All of that memory is
  /// one storage, whose one axis counts the bits along a lane.
  static mlir::FailureOr<Footprint> ofColumns(mlir::Value view);
  /// All of `storage`.
  static Footprint ofWhole(mlir::Value storage) { return {storage}; }

  /// Whether the boxes may overlap. `loop`, if given, has gone round since this
  /// access was made, so values defined in it may have changed.
  bool mayOverlap(const Footprint &later, mlir::Operation *loop) const;

  /// How many of the first ranges mean the same in both.
  size_t countCommonAxes(const Footprint &later, mlir::Operation *loop) const;

  /// Whether the two buffers are one, or one lies over some of the other.
  bool sharesStorage(const Footprint &other) const;
  /// Whether the storage is also that of a buffer outside this one's ring.
  bool isSharedBeyondRing() const;

  struct Range {
    LinearForm start;
    int64_t length;
    /// Whether the threads may disagree on the start.
    bool varies = false;
  };
  mlir::Value storage;
  /// One for each axis of the storage, and then of the cluster if the access
  /// goes to a peer. Absent where nothing is known.
  llvm::SmallVector<std::optional<Range>, 3> ranges;
  /// What has added axes to the storage's own.
  llvm::SmallVector<RestrideOp, 0> restrides;
  /// What lays `storage` over another buffer, and the ring that owns it.
  OverlayOp overlay;
  RingOp ring;
};

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_FOOTPRINT_H
