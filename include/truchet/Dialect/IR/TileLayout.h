//===- TileLayout.h - Who holds what ----------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A tile's encoding maps (thread, value) to the index of an element. Read
// against the tile's shape, each of its leaves walks along one axis. The 64 x
// 16 accumulator of a warpgroup is:
//
//     threads   4 along axis 1 by 2,  8 along axis 0 by 1,  4 along axis 0 by
//     16 values    2 along axis 1 by 1,  2 along axis 1 by 8,  2 along axis 0
//     by 8
//
// so an element's coordinate is a part that depends on the thread plus a part
// that depends on the value. Values are kept in the order of their coordinates,
// last axis fastest, and lowerings look registers up by coordinate. Two layouts
// are therefore equal whenever each thread holds the same elements.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_TILELAYOUT_H
#define TRUCHET_DIALECT_IR_TILELAYOUT_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// A leaf with a basis stride: it takes `extent` steps of `step` along `axis`.
struct AxisLeaf {
  int64_t extent, step;
  unsigned axis;
  bool operator==(const AxisLeaf &) const = default;
};

using AxisLeaves = llvm::SmallVector<AxisLeaf, 4>;
using Coordinate = llvm::SmallVector<int64_t, 4>;

/// The product of the leaves' extents.
int64_t getSize(llvm::ArrayRef<AxisLeaf> leaves);
/// Where `leaves` lead from `index`, which counts with the first leaf fastest.
/// The last leaf keeps counting beyond its extent.
Coordinate evaluate(llvm::ArrayRef<AxisLeaf> leaves, int64_t index,
                    unsigned rank);
/// The same function, without leaves of extent one or neighbours that merge.
AxisLeaves coalesce(llvm::ArrayRef<AxisLeaf> leaves);
/// Splits a leaf of indices into `shape`, first axis fastest, where it crosses
/// from one axis to the next. Fails if it crosses unevenly.
std::optional<AxisLeaves> splitByAxis(Leaf leaf, llvm::ArrayRef<int64_t> shape);

class TileLayout {
public:
  /// A thread leaf with step zero replicates.
  TileLayout(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<AxisLeaf> threads,
             llvm::ArrayRef<AxisLeaf> values);
  /// Fails unless `layout` covers `shape` exactly, apart from replication.
  static llvm::Expected<TileLayout> get(llvm::ArrayRef<int64_t> shape,
                                        const Layout &layout);
  static mlir::FailureOr<TileLayout>
  verify(llvm::function_ref<mlir::InFlightDiagnostic()> emitError,
         mlir::Type tileType);
  /// Of a verified tile type that has an encoding.
  static TileLayout of(mlir::Type tileType);

  llvm::ArrayRef<int64_t> getShape() const { return shape; }
  llvm::ArrayRef<AxisLeaf> getThreads() const { return threads; }
  llvm::ArrayRef<AxisLeaf> getValues() const { return values; }
  int64_t getNumThreads() const { return getSize(threads); }
  int64_t getNumValues() const { return getSize(values); }

  Coordinate getThreadCoordinate(int64_t thread) const;
  Coordinate getValueCoordinate(int64_t value) const;
  /// The inverse of getValueCoordinate.
  std::optional<int64_t> findValue(llvm::ArrayRef<int64_t> coordinate) const;

  /// The layout of a reduction along `axis`: its threads become replicas.
  TileLayout dropAxis(unsigned axis) const;
  /// A layout of which dropAxis gives this one.
  TileLayout insertAxis(unsigned axis, int64_t extent) const;
  TileLayout permute(llvm::ArrayRef<int64_t> order) const;
  /// These fail where elements would have to change threads.
  std::optional<TileLayout> reshape(llvm::ArrayRef<int64_t> newShape) const;
  std::optional<TileLayout> extract(llvm::ArrayRef<int64_t> offsets,
                                    llvm::ArrayRef<int64_t> newShape) const;
  /// A layout of a larger shape, from which extract gives this one.
  std::optional<TileLayout> extend(llvm::ArrayRef<int64_t> newShape) const;

  /// The bits of a lane's index that move it along `axis`. Fails unless the
  /// threads along it are the corners of such a cube in one warp.
  std::optional<int64_t> getLaneBits(unsigned axis) const;
  /// Whether several threads hold the same elements.
  bool isReplicated() const;

  Layout toLayout() const;
  bool operator==(const TileLayout &) const = default;

private:
  Coordinate shape;
  AxisLeaves threads, values;
};

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_TILELAYOUT_H
