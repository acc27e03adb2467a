//===- Algebra.cpp - CuTe's layout algebra --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/Algebra.h"

#include "truchet/Layout/AxisLayout.h"
#include "truchet/Layout/Error.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;
using namespace truchet;

/// Passes on a layout assembled from valid parts, unless their sum overflows.
static Expected<Layout> checked(const Layout &layout) {
  return Layout::get(layout.getShape(), layout.getStride());
}

/// Puts the operation and its operands in front of an error's reason.
template <typename... Operands>
static Expected<Layout> explain(Expected<Layout> result, const char *operation,
                                const Operands &...operands) {
  if (result)
    return result;
  return makeLayoutError("cannot {0}: {1}", formatv(operation, operands...),
                         toString(result.takeError()));
}

//===----------------------------------------------------------------------===//
// Coalescing
//===----------------------------------------------------------------------===//

/// Of leaves that are all along axis 0.
static Layout toLayout(ArrayRef<AxisLeaf> leaves) {
  return applyStrides(leaves, /*strides=*/1);
}

Layout truchet::coalesce(const Layout &a) {
  return toLayout(coalesce(getAxisLeaves(a)));
}

/// Coalesces leaves whose size or offsets may overflow.
static Expected<Layout> coalesceChecked(ArrayRef<Leaf> leaves) {
  Expected<Layout> layout = checked(Layout::fromLeaves(leaves));
  if (!layout)
    return layout;
  return coalesce(*layout);
}

//===----------------------------------------------------------------------===//
// Composition
//===----------------------------------------------------------------------===//

/// The result nests as `inner` does.
static Expected<Layout> composeNested(Composer &composer, const Layout &inner) {
  if (inner.getShape().isLeaf()) {
    Leaf leaf = inner.getLeaves().front();
    if (leaf.extent == 1)
      return Layout(1, composer.getUnitStep(leaf.stride));
    Expected<AxisLeaves> runs = composer.compose(leaf);
    if (!runs)
      return runs.takeError();
    return toLayout(*runs);
  }
  SmallVector<Layout> modes;
  for (const Layout &mode : inner.getModes()) {
    Expected<Layout> composed = composeNested(composer, mode);
    if (!composed)
      return composed;
    modes.push_back(std::move(*composed));
  }
  return Layout::fromModes(modes);
}

Expected<Layout> truchet::composition(const Layout &a, const Layout &b) {
  Composer composer(getAxisLeaves(a));
  Expected<Layout> result = composeNested(composer, b);
  return explain(result ? checked(*result) : std::move(result),
                 "compose {0} with {1}", a, b);
}

//===----------------------------------------------------------------------===//
// Complement and inverses
//===----------------------------------------------------------------------===//

namespace {
/// A leaf that remembers its place in its layout.
struct PlacedLeaf {
  int64_t extent, stride;
  /// What one step along the leaf adds to the layout's index.
  int64_t indexStride;
};
} // namespace

/// The leaves of coalesce(layout), by increasing stride.
static SmallVector<PlacedLeaf> sortByStride(const Layout &layout) {
  SmallVector<PlacedLeaf> sorted;
  int64_t indexStride = 1;
  for (AxisLeaf leaf : coalesce(getAxisLeaves(layout))) {
    sorted.push_back({leaf.extent, leaf.step, indexStride});
    indexStride *= leaf.extent;
  }
  sort(sorted, [](const PlacedLeaf &a, const PlacedLeaf &b) {
    return std::tie(a.stride, a.indexStride) <
           std::tie(b.stride, b.indexStride);
  });
  return sorted;
}

static Expected<Layout> buildComplement(const Layout &a, int64_t bound) {
  if (bound < 1)
    return createStringError("the bound must be at least 1");
  SmallVector<Leaf> gaps;
  int64_t period = 1;
  for (PlacedLeaf leaf : sortByStride(a)) {
    if (leaf.stride == 0)
      continue;
    if (leaf.stride < 0)
      return makeLayoutError("the stride {0} is negative", leaf.stride);
    if (leaf.stride % period != 0)
      return makeLayoutError(
          "the stride {0} is not a multiple of {1}, which the modes below it "
          "span, so copies would overlap or leave holes",
          leaf.stride, period);
    gaps.push_back({leaf.stride / period, period});
    if (MulOverflow(leaf.extent, leaf.stride, period))
      return makeOverflowError();
  }
  gaps.push_back({divideCeilSigned(bound, period), period});
  return coalesceChecked(gaps);
}

Expected<Layout> truchet::complement(const Layout &a, int64_t bound) {
  return explain(buildComplement(a, bound), "complement {0} within {1}", a,
                 bound);
}

Expected<Layout> truchet::complement(const Layout &a) {
  return complement(a, a.cosize());
}

Expected<Layout> truchet::rightInverse(const Layout &a) {
  SmallVector<Leaf> inverse;
  int64_t covered = 1;
  for (PlacedLeaf leaf : sortByStride(a)) {
    if (leaf.stride != covered)
      continue;
    inverse.push_back({leaf.extent, leaf.indexStride});
    covered *= leaf.extent;
  }
  return coalesceChecked(inverse);
}

static Expected<Layout> buildLeftInverse(const Layout &a) {
  SmallVector<Leaf> inverse;
  // Offsets below the smallest stride, other than 0, do not occur.
  PlacedLeaf below = {1, 1, 0};
  for (PlacedLeaf leaf : sortByStride(a)) {
    if (leaf.stride < 0)
      return makeLayoutError("the stride {0} is negative", leaf.stride);
    if (leaf.stride % below.stride != 0)
      return makeLayoutError(
          "the stride {0} is not a multiple of the smaller stride {1}",
          leaf.stride, below.stride);
    int64_t steps = leaf.stride / below.stride;
    if (steps < below.extent)
      return makeLayoutError(
          "it is not injective, as the indices {0} and {1} both give {2}",
          steps * below.indexStride, leaf.indexStride, leaf.stride);
    inverse.push_back({steps, below.indexStride});
    below = leaf;
  }
  inverse.push_back({below.extent, below.indexStride});
  return coalesceChecked(inverse);
}

Expected<Layout> truchet::leftInverse(const Layout &a) {
  return explain(buildLeftInverse(a), "take the left inverse of {0}", a);
}

//===----------------------------------------------------------------------===//
// Division and product
//===----------------------------------------------------------------------===//

static Expected<Layout> buildQuotient(const Layout &a, const Layout &tile) {
  Expected<Layout> starts = complement(tile, a.size());
  if (!starts)
    return starts;
  Expected<Layout> tiles = checked(Layout::fromModes({tile, *starts}));
  if (!tiles)
    return tiles;
  return composition(a, *tiles);
}

Expected<Layout> truchet::logicalDivide(const Layout &a, const Layout &tile) {
  return explain(buildQuotient(a, tile), "divide {0} by {1}", a, tile);
}

Expected<Layout> truchet::zippedDivide(const Layout &a, const Layout &tile) {
  return logicalDivide(a, tile);
}

static Expected<Layout> buildProduct(const Layout &a, const Layout &b) {
  int64_t bound = 0;
  if (MulOverflow(a.size(), b.cosize(), bound))
    return makeOverflowError();
  Expected<Layout> starts = complement(a, bound);
  if (!starts)
    return starts;
  Expected<Layout> copies = composition(*starts, b);
  if (!copies)
    return copies;
  return checked(Layout::fromModes({a, *copies}));
}

Expected<Layout> truchet::logicalProduct(const Layout &a, const Layout &b) {
  return explain(buildProduct(a, b), "multiply {0} by {1}", a, b);
}

//===----------------------------------------------------------------------===//
// By-mode tilers
//===----------------------------------------------------------------------===//

/// Applies `operation` to each mode of `a` that has an entry in `tiler`. The
/// result has the first `rank` modes.
static Expected<Layout>
applyByMode(Expected<Layout> (*operation)(const Layout &, const Layout &),
            const Layout &a, ArrayRef<Layout> tiler, size_t rank) {
  if (tiler.size() > a.getRank())
    return makeLayoutError("the tiler has {0} entries, but {1} has rank {2}; "
                           "give at most one entry a mode",
                           tiler.size(), a, a.getRank());
  SmallVector<Layout> modes = a.getModes();
  for (auto [position, entry] : enumerate(tiler)) {
    Expected<Layout> mode = operation(modes[position], entry);
    if (!mode)
      return makeLayoutError("in mode {0} of {1}: {2}", position, a,
                             toString(mode.takeError()));
    modes[position] = std::move(*mode);
  }
  return checked(Layout::fromModes(ArrayRef(modes).take_front(rank)));
}

Expected<Layout> truchet::composition(const Layout &a, ArrayRef<Layout> tiler) {
  return applyByMode(composition, a, tiler, tiler.size());
}

Expected<Layout> truchet::logicalDivide(const Layout &a,
                                        ArrayRef<Layout> tiler) {
  return applyByMode(logicalDivide, a, tiler, a.getRank());
}

Expected<Layout> truchet::logicalProduct(const Layout &a,
                                         ArrayRef<Layout> tiler) {
  return applyByMode(logicalProduct, a, tiler, a.getRank());
}

Expected<Layout> truchet::zippedDivide(const Layout &a,
                                       ArrayRef<Layout> tiler) {
  Expected<Layout> divided = logicalDivide(a, tiler);
  if (!divided)
    return divided;
  SmallVector<Layout> tiles, rests = divided->getModes();
  for (Layout &mode : MutableArrayRef(rests).take_front(tiler.size())) {
    tiles.push_back(mode.getMode(0));
    mode = mode.getMode(1);
  }
  return Layout::fromModes(
      {Layout::fromModes(tiles), Layout::fromModes(rests)});
}
