//===- Algebra.cpp - CuTe's layout algebra --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/Algebra.h"

#include "truchet/Layout/Error.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;
using namespace truchet;

static Error overflowError() {
  return createStringError("the result overflows 64 bits");
}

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

/// Whether `next` starts where `leaf` ends.
static bool continues(Leaf leaf, Leaf next) {
  int64_t end = 0;
  return !MulOverflow(leaf.extent, leaf.stride, end) && end == next.stride;
}

static SmallVector<Leaf> coalesceLeaves(ArrayRef<Leaf> leaves) {
  SmallVector<Leaf> merged;
  for (Leaf leaf : leaves) {
    if (leaf.extent == 1)
      continue;
    if (!merged.empty() && continues(merged.back(), leaf))
      merged.back().extent *= leaf.extent;
    else
      merged.push_back(leaf);
  }
  return merged;
}

Layout truchet::coalesce(const Layout &a) {
  return Layout::fromLeaves(coalesceLeaves(a.getLeaves()));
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

namespace {
/// Composes one layout, the outer, with the leaves of another.
///
/// The outer layout writes an index in the mixed radix of its extents, and is
/// linear in the digits. So it distributes over a sum of indices that carries
/// from no digit into the next. Each inner leaf is cut into runs that do not
/// carry alone, and the composer checks that they do not carry together.
class Composer {
public:
  explicit Composer(const Layout &outer);

  Expected<Layout> compose(const Layout &inner);

private:
  Expected<Layout> compose(Leaf inner);
  Expected<Leaf> composeRun(Leaf run);
  int64_t getLongestRun(int64_t stride) const;
  int64_t getUnitStride(int64_t stride) const;

  /// The outer layout is `digits`, then an unbounded digit of `lastStride`.
  SmallVector<Leaf> digits;
  int64_t lastStride = 0;
  /// How much further each digit can grow after the runs so far.
  SmallVector<int64_t> room;
};
} // namespace

Composer::Composer(const Layout &outer) {
  SmallVector<Leaf> leaves = outer.getLeaves();
  if (leaves.empty())
    return;
  Leaf last = leaves.pop_back_val();
  digits = coalesceLeaves(leaves);
  if (!digits.empty() && continues(digits.back(), last))
    last = digits.pop_back_val();
  lastStride = last.stride;
  for (Leaf digit : digits)
    room.push_back(digit.extent - 1);
}

/// How many of 0, stride, 2 * stride and so on come before the first carry.
int64_t Composer::getLongestRun(int64_t stride) const {
  int64_t longest = INT64_MAX;
  for (Leaf digit : digits) {
    if (int64_t step = stride % digit.extent)
      longest = std::min(longest, divideCeilSigned(digit.extent, step));
    stride /= digit.extent;
  }
  return longest;
}

/// Any stride suits a leaf of extent 1. This is the one that CuTe gives it.
int64_t Composer::getUnitStride(int64_t stride) const {
  for (Leaf digit : digits)
    stride = divideCeilSigned(stride, digit.extent);
  int64_t result = 0;
  return MulOverflow(stride, lastStride, result) ? 0 : result;
}

Expected<Leaf> Composer::composeRun(Leaf run) {
  int64_t index = run.stride, offset = 0;
  for (auto [digit, left] : zip_equal(digits, room)) {
    int64_t step = index % digit.extent;
    index /= digit.extent;
    offset += step * digit.stride;
    left -= step * (run.extent - 1);
    if (left < 0)
      return makeLayoutError(
          "together the steps reach coordinate {0} of the mode {1}:{2} and "
          "wrap into the next mode, which no layout can express",
          uint64_t(digit.extent - 1) + uint64_t(-left), digit.extent,
          digit.stride);
  }
  int64_t beyond = 0;
  if (MulOverflow(index, lastStride, beyond) ||
      AddOverflow(offset, beyond, offset))
    return overflowError();
  return Leaf{run.extent, offset};
}

Expected<Layout> Composer::compose(Leaf inner) {
  if (inner.extent == 1)
    return Layout(1, getUnitStride(inner.stride));
  if (inner.stride < 0)
    return makeLayoutError("the mode {0}:{1} gives negative indices",
                           inner.extent, inner.stride);
  SmallVector<Leaf> runs;
  for (Leaf rest = inner;;) {
    int64_t length = std::min(rest.extent, getLongestRun(rest.stride));
    if (rest.extent % length != 0)
      return makeLayoutError(
          "the mode {0}:{1} wraps round a mode of the first layout after {2} "
          "steps, and {2} does not divide {0}",
          inner.extent, inner.stride, inner.extent / rest.extent * length);
    Expected<Leaf> run = composeRun({length, rest.stride});
    if (!run)
      return run.takeError();
    runs.push_back(*run);
    if (length == rest.extent)
      return Layout::fromLeaves(runs);
    rest = {rest.extent / length, rest.stride * length};
  }
}

Expected<Layout> Composer::compose(const Layout &inner) {
  if (inner.getShape().isLeaf())
    return compose(inner.getLeaves().front());
  SmallVector<Layout> modes;
  for (const Layout &mode : inner.getModes()) {
    Expected<Layout> composed = compose(mode);
    if (!composed)
      return composed;
    modes.push_back(std::move(*composed));
  }
  return Layout::fromModes(modes);
}

Expected<Layout> truchet::composition(const Layout &a, const Layout &b) {
  Expected<Layout> result = Composer(a).compose(b);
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
  for (auto [extent, stride] : coalesceLeaves(layout.getLeaves())) {
    sorted.push_back({extent, stride, indexStride});
    indexStride *= extent;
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
      return overflowError();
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
    return overflowError();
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
