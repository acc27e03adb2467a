//===- TileLayout.h - Which thread holds which element ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A tile lives in registers. Its layout is two layouts of AxisLayout.h, one
// over the threads and one over the values that each thread holds.
//
// An example
// ----------
//
// The 16 x 8 accumulator of `mma.sync` has the threads (4,8):(2@1,1@0) and the
// values (2,2):(1@1,8@0). Here T5.2 is value 2 of thread 5:
//
// clang-format off
//
//     column     0      1      2      3     ...    6      7
//     row 0     T0.0   T0.1   T1.0   T1.1   ...   T3.0   T3.1
//     row 1     T4.0   T4.1   T5.0   T5.1   ...   T7.0   T7.1
//     ...
//     row 7    T28.0  T28.1  T29.0  T29.1   ...  T31.0  T31.1
//     row 8     T0.2   T0.3   T1.2   T1.3   ...   T3.2   T3.3
//     row 9     T4.2   T4.3   T5.2   T5.3   ...   T7.2   T7.3
//     ...
//
// clang-format on
//
// Summing each row drops axis 1. That leaves the threads (4,8):(0,1@0): four
// threads are replicas, and hold the same two sums.
//
// The law
// -------
//
//     coordinate(thread, value) = threads(thread) + values(value)
//
// and apart from replicas, each element of the shape is reached exactly once.
// So along each axis the leaves are the digits of the coordinate, and reading
// those digits tells who holds an element.
//
// What was rejected
// -----------------
//
// - Letting a layout choose the order of a thread's values, as CuTe does.
//   Moving between registers of one thread is free, so that order would only
//   make equal layouts differ. Values are kept in the order of their
//   coordinates, last axis fastest, and lowerings look them up by coordinate.
//   An accumulator thus becomes the next MMA's operand A with no conversion.
// - Replicated values. A broadcast takes one register for each element, and
//   LLVM finds that they are the same.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LAYOUT_TILELAYOUT_H
#define TRUCHET_LAYOUT_TILELAYOUT_H

#include "truchet/Layout/AxisLayout.h"

namespace truchet {

/// One value of one thread.
struct Holder {
  int64_t thread, value;
  bool operator==(const Holder &) const = default;
};

class TileLayout {
public:
  /// A thread leaf with step zero replicates.
  TileLayout(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<AxisLeaf> threads,
             llvm::ArrayRef<AxisLeaf> values);
  /// From CuTe's form, which maps (thread, value) to an index into `shape`,
  /// first axis fastest. Fails unless that covers `shape` exactly, apart from
  /// replication.
  static llvm::Expected<TileLayout> get(llvm::ArrayRef<int64_t> shape,
                                        const Layout &layout);

  llvm::ArrayRef<int64_t> getShape() const { return shape; }
  llvm::ArrayRef<AxisLeaf> getThreads() const { return threads; }
  llvm::ArrayRef<AxisLeaf> getValues() const { return values; }
  int64_t getNumThreads() const { return getSize(threads); }
  int64_t getNumValues() const { return getSize(values); }

  Coordinate getThreadCoordinate(int64_t thread) const;
  Coordinate getValueCoordinate(int64_t value) const;
  /// The inverse of getValueCoordinate.
  std::optional<int64_t> findValue(llvm::ArrayRef<int64_t> coordinate) const;

  /// The element that `holder` has.
  Coordinate getCoordinate(Holder holder) const;
  /// Who holds the element at `coordinate`. Among replicas it takes the one in
  /// the same place as the thread `near`, so that one itself if it can.
  ///
  ///     getCoordinate(findHolder(c)) = c
  Holder findHolder(llvm::ArrayRef<int64_t> coordinate, int64_t near = 0) const;
  /// Who holds, in this layout, the element that `holder` has in `other`, which
  /// has the same shape. That is the same thread, if it has the element.
  Holder findHolder(const TileLayout &other, Holder holder) const;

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

  /// The inverse of `get`.
  Layout toLayout() const;
  bool operator==(const TileLayout &) const = default;

private:
  Coordinate shape;
  AxisLeaves threads, values;
};

} // namespace truchet

#endif // TRUCHET_LAYOUT_TILELAYOUT_H
