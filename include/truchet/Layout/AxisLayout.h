//===- AxisLayout.h - Layouts with basis strides ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// One kind of function says where a tensor's elements lie in memory, which part
// of a tensor a view takes, and which elements a thread holds. This file has
// that function and the operations on it that the rest is built from.
//
// An example
// ----------
//
// A layout is a list of leaves. Each leaf takes `extent` steps of one size
// along one axis, and is written `extent:step@axis`, as in CuTe. The layout
// reads an index as a number in the mixed radix of its extents, first leaf
// fastest, and takes as many steps along each leaf as that leaf's digit says.
//
// T = (2,2,3):(1@1,1@0,2@1) goes one column right, then one row down, then two
// columns right. Index 7 has the digits (1,1,1), and so leads to the position
// (0,1) + (1,0) + (0,2) = (1,3). Here is each index, at the place it leads to:
//
// clang-format off
//
//     column    0   1   2   3   4   5
//     row 0     0   1   4   5   8   9
//     row 1     2   3   6   7  10  11
//
// clang-format on
//
// A step of zero goes nowhere, so that several indices share a position. With
// only one axis a position is an offset, and this is CuTe's `shape:stride`.
// Layout.h adds nesting to that case, and Algebra.h the operations that need
// offsets to be ordered, such as the complement.
//
// The law
// -------
//
// A layout is linear in the digits of its index. So for any two indices,
//
//     T(i + j) = T(i) + T(j)    if adding i and j carries out of no digit.
//
// Everything else follows from this. To compose T with a leaf, which picks
// indices of T, cut the leaf into runs that do not carry. T is linear on each
// run, so the run becomes one leaf of the result.
//
// clang-format off
//
//     leaf   indices         positions                             result
//     3:4    0 4 8           (0,0) (0,2) (0,4)                     3:2@1
//     6:2    0 2 4 6 8 10    (0,0) (1,0) (0,2) (1,2) (0,4) (1,4)   (2,3):(1@0,2@1)
//     3:1    0 1 2           (0,0) (0,1) (1,0)                     none: runs of 2 do not make 3
//     2:3    0 3             (0,0) (1,1)                           none: a leaf keeps to one axis
//
// clang-format on
//
// Slicing, tiling, reshaping and dealing a tile out to threads are all this one
// composition. The law is also why addresses are cheap: the part that depends
// on the thread is computed once, and each register adds a constant to it.
//
// What was rejected
// -----------------
//
// - A matrix over GF(2), as in Triton's linear layouts. Any two compose, and a
//   swizzle is one as well. But every extent must be a power of two, and the
//   tile that best fills an SM's registers is often 80, 112 or 176 wide. The
//   price of any extent is that a composition can fail, and that a swizzle is a
//   function of its own, applied last.
// - Offsets alone. A tensor's strides are known only at run time, and both TMA
//   and the test for a tensor's edge need a coordinate for each axis.
// - Affine maps with `mod` and `floordiv`. They say more, but a lowering asks
//   whether two layouts are the same function, and how long a contiguous run
//   is. Both can be read off coalesced leaves.
// - Composing each leaf alone, with no test for carries between leaves. For
//   T after (2,2):(1,1) that gives (0,2) for index 3, where T(2) is (1,0).
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LAYOUT_AXISLAYOUT_H
#define TRUCHET_LAYOUT_AXISLAYOUT_H

#include "truchet/Layout/Layout.h"

#include <optional>

namespace truchet {

/// A leaf with a basis stride: it takes `extent` steps of `step` along `axis`.
struct AxisLeaf {
  int64_t extent, step;
  unsigned axis;
  bool operator==(const AxisLeaf &) const = default;
};

/// A layout, fastest leaf first. Its last leaf keeps counting beyond its
/// extent, so that a tile may overhang a tensor.
using AxisLeaves = llvm::SmallVector<AxisLeaf, 4>;
using Coordinate = llvm::SmallVector<int64_t, 4>;

/// The leaves of `layout`, all along axis 0.
AxisLeaves getAxisLeaves(const Layout &layout);
/// The layout that leads from an index to its coordinate in `shape`.
AxisLeaves getIdentityLayout(llvm::ArrayRef<int64_t> shape);
/// The flat layout of offsets, if one step along axis i is `strides[i]`.
Layout applyStrides(llvm::ArrayRef<AxisLeaf> leaves,
                    llvm::ArrayRef<int64_t> strides);

/// The product of the leaves' extents.
int64_t getSize(llvm::ArrayRef<AxisLeaf> leaves);

/// The position, of `rank` axes, to which `leaves` lead from `index`.
Coordinate evaluate(llvm::ArrayRef<AxisLeaf> leaves, int64_t index,
                    unsigned rank);
/// The sum of modes[i](coordinate[i]).
Coordinate evaluateByMode(llvm::ArrayRef<AxisLeaves> modes,
                          llvm::ArrayRef<int64_t> coordinate, unsigned rank);

/// The one shortest spelling of `a`: no leaf has extent 1, no neighbours could
/// merge, and a step of zero is along axis 0.
///
///     R(i) = a(i)    for i < size(a) = size(R)
AxisLeaves coalesce(llvm::ArrayRef<AxisLeaf> a);

/// Composes one layout, the outer, with the leaves of another, one at a time.
/// It remembers how far the leaves so far reach, and refuses one that could
/// carry when added to them. So for the results R1, R2, ... of b1, b2, ...
///
///     R1(i) + R2(j) + ... = outer(b1(i) + b2(j) + ...)
class Composer {
public:
  explicit Composer(llvm::ArrayRef<AxisLeaf> outer);

  /// After a failure, the composer is of no further use.
  llvm::Expected<AxisLeaves> compose(Leaf inner);
  /// The same for each of `inner`, with the results joined.
  llvm::Expected<AxisLeaves> compose(llvm::ArrayRef<Leaf> inner);

  /// Any step suits a leaf of extent 1, and `compose` gives it zero. This is
  /// the one that CuTe gives it.
  int64_t getUnitStep(int64_t stride) const;

private:
  llvm::Expected<AxisLeaf> composeRun(Leaf run);
  int64_t getLongestRun(int64_t stride) const;

  /// The outer layout is `digits` and then `last`, which has no bound.
  AxisLeaves digits;
  AxisLeaf last = {1, 0, 0};
  /// How much further each digit can grow after the runs so far.
  Coordinate room;
};

/// `modes` after `b`, whose axis i gives the index into modes[i].
///
///     R(i) = evaluateByMode(modes, b(i))    for i < size(b) = size(R)
std::optional<AxisLeaves> composeByMode(llvm::ArrayRef<AxisLeaves> modes,
                                        llvm::ArrayRef<AxisLeaf> b);

/// What is known of a run-time index: it is `first + n * period` for some n.
struct Progression {
  int64_t first, period;
};

/// Whether a slice of `a` has the same layout wherever it starts. If so,
///
///     a(start + i) = a(start) + a(i)    for i < size, and start in starts
bool isAdditive(llvm::ArrayRef<AxisLeaf> a, Progression starts, int64_t size);

/// A number that divides a(i) along `axis` for every multiple i of `divisor`.
/// It is zero only if all those are zero.
int64_t getDivisorAlong(llvm::ArrayRef<AxisLeaf> a, unsigned axis,
                        int64_t divisor);

} // namespace truchet

#endif // TRUCHET_LAYOUT_AXISLAYOUT_H
