//===- Algebra.h - CuTe's layout algebra ------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LAYOUT_ALGEBRA_H
#define TRUCHET_LAYOUT_ALGEBRA_H

#include "truchet/Layout/Layout.h"

// These are the operations of AxisLayout.h on nested layouts with one axis, and
// those that CuTe builds from them.
//
// Each function gives the spelling that CuTe gives. Where it could not keep the
// law stated beside it, or the result would overflow, it returns an error that
// shows its operands.
//
// A list of layouts is a by-mode tiler: entry i applies to top-level mode i.

namespace truchet {

/// The shortest spelling of `a`: flat, with no leaf of extent 1 (but for `1:0`)
/// and no neighbours that could merge.
///
///     R(i) = a(i)    for i < size(a) = size(R)
Layout coalesce(const Layout &a);

/// `a` after `b`. The result nests as `b` does, with leaves split as needed.
///
///     R(i) = a(b(i))    for i < size(b) = size(R)
///
/// Where `b` reaches beyond size(a), the last leaf of `a` keeps counting.
llvm::Expected<Layout> composition(const Layout &a, const Layout &b);

/// By mode. Modes of `a` beyond the tiler are dropped.
llvm::Expected<Layout> composition(const Layout &a,
                                   llvm::ArrayRef<Layout> tiler);

/// The offsets at which copies of `a` fill [0, n), n being `bound` rounded up
/// to whole periods of `a`. Leaves of `a` with stride 0 are ignored.
///
///     R(j) < R(j + 1)
///     (i, j) -> a(i) + R(j)    is a bijection onto [0, n)
llvm::Expected<Layout> complement(const Layout &a, int64_t bound);

/// With cosize(a) as the bound.
llvm::Expected<Layout> complement(const Layout &a);

/// Splits `a` into (place in a tile, tile).
///
///     R(i, j) = a(tile(i) + C(j))    where C = complement(tile, size(a))
///
/// If the tiles do not divide `a` evenly, the last overhangs, and
/// size(R) > size(a).
llvm::Expected<Layout> logicalDivide(const Layout &a, const Layout &tile);

/// By mode: ((tile 0, rest 0), (tile 1, rest 1), ..., further modes of `a`).
llvm::Expected<Layout> logicalDivide(const Layout &a,
                                     llvm::ArrayRef<Layout> tiler);

/// For a single tile, the same as logicalDivide.
llvm::Expected<Layout> zippedDivide(const Layout &a, const Layout &tile);

/// By mode: ((tile 0, tile 1, ...), (rest 0, rest 1, ..., further modes)).
llvm::Expected<Layout> zippedDivide(const Layout &a,
                                    llvm::ArrayRef<Layout> tiler);

/// Repeats `a` in the arrangement `b`.
///
///     R(i, j) = a(i) + C(b(j))    where C = complement(a, size(a) * cosize(b))
llvm::Expected<Layout> logicalProduct(const Layout &a, const Layout &b);

/// By mode. Modes of `a` beyond the tiler are kept.
llvm::Expected<Layout> logicalProduct(const Layout &a,
                                      llvm::ArrayRef<Layout> tiler);

/// The indices at which `a` gives 0, 1, 2 and so on.
///
///     a(R(i)) = i    for i < size(R)
///
/// Unless leaves of `a` overlap or run backwards, size(R) is the first offset
/// that `a` misses. Along a leaf of stride 0, R picks coordinate 0.
llvm::Expected<Layout> rightInverse(const Layout &a);

/// The index of each offset of `a`, which must be injective, and whose strides
/// must each divide the next larger one.
///
///     R(a(i)) = i    for i < size(a)
llvm::Expected<Layout> leftInverse(const Layout &a);

} // namespace truchet

#endif // TRUCHET_LAYOUT_ALGEBRA_H
