//===- PropertyTest.cpp - The algebra's laws on random layouts ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/Algebra.h"
#include "truchet/Layout/Swizzle.h"

#include "llvm/ADT/STLExtras.h"
#include "gtest/gtest.h"

#include <numeric>
#include <random>
#include <set>

using namespace llvm;
using namespace truchet;

/// Every offset in index order, counted out without Layout::operator().
static std::vector<int64_t> tabulate(const Layout &layout) {
  std::vector<int64_t> table = {0};
  for (Leaf leaf : layout.getLeaves())
    for (size_t i = 0, size = table.size(); i < size * (leaf.extent - 1); ++i)
      table.push_back(table[i] + leaf.stride);
  return table;
}

static bool isInjective(const Layout &layout) {
  std::vector<int64_t> table = tabulate(layout);
  return std::set(table.begin(), table.end()).size() == table.size();
}

static std::vector<int64_t> sorted(std::vector<int64_t> table) {
  sort(table);
  return table;
}

static std::vector<int64_t> countTo(int64_t size) {
  std::vector<int64_t> table(size);
  std::iota(table.begin(), table.end(), 0);
  return table;
}

namespace {
class Law : public testing::Test {
protected:
  static constexpr int trials = 1000;

  int64_t pick(int64_t low, int64_t high) {
    return low + random() % (high - low + 1);
  }

  SmallVector<Leaf> pickExtents(int64_t maxSize) {
    constexpr int64_t extents[] = {1, 2, 2, 2, 3, 4, 4, 5, 6, 8, 11, 16};
    SmallVector<Leaf> leaves;
    for (int64_t count = pick(1, 4); count > 0; --count) {
      int64_t extent = extents[pick(0, std::size(extents) - 1)];
      leaves.push_back({extent <= maxSize ? extent : 1, 0});
      maxSize /= leaves.back().extent;
    }
    return leaves;
  }

  Layout nest(ArrayRef<Leaf> leaves) {
    if (leaves.size() == 1 && pick(0, 7) != 0)
      return Layout::fromLeaves(leaves);
    SmallVector<Layout> modes;
    while (!leaves.empty()) {
      size_t count = pick(1, std::min<size_t>(2, leaves.size()));
      modes.push_back(nest(leaves.take_front(count)));
      leaves = leaves.drop_front(count);
    }
    return Layout::fromModes(modes);
  }

  /// Any strides: the leaves may overlap, repeat or interleave.
  Layout pickAny(int64_t maxSize = 200, int64_t minStride = 0) {
    SmallVector<Leaf> leaves = pickExtents(maxSize);
    for (Leaf &leaf : leaves)
      leaf.stride = pick(minStride, pick(0, 1) ? 4 : 24);
    return nest(leaves);
  }

  /// The leaves in some order, each striding over up to `maxGap` copies of
  /// those before it.
  Layout pickOrdered(int64_t maxSize, int64_t maxGap) {
    SmallVector<Leaf> leaves = pickExtents(maxSize);
    SmallVector<Leaf *> order = to_vector(make_pointer_range(leaves));
    llvm::shuffle(order.begin(), order.end(), random);
    int64_t span = 1;
    for (Leaf *leaf : order) {
      leaf->stride = span * pick(1, maxGap);
      span = leaf->stride * leaf->extent;
    }
    return nest(leaves);
  }

  /// A tile that divides `a` evenly: from each leaf, a factor of its extent.
  Layout pickTile(const Layout &a) {
    SmallVector<Leaf> leaves;
    int64_t indexStride = 1;
    for (Leaf leaf : a.getLeaves()) {
      int64_t factor = std::gcd(leaf.extent, pick(1, 30));
      leaves.push_back(
          {factor, indexStride * (pick(0, 1) ? 1 : leaf.extent / factor)});
      indexStride *= leaf.extent;
    }
    llvm::shuffle(leaves.begin(), leaves.end(), random);
    return nest(leaves);
  }

  // NOLINTNEXTLINE(bugprone-random-generator-seed): failures must repeat.
  std::mt19937 random{20};
};
} // namespace

TEST_F(Law, EvaluationSumsCoordinateTimesStride) {
  for (int trial = 0; trial < trials; ++trial) {
    Layout a = pickAny(200, -4);
    SCOPED_TRACE(a.str());
    std::vector<int64_t> table = tabulate(a);
    ASSERT_EQ(a.size(), int64_t(table.size()));
    ASSERT_EQ(a.cosize(), *max_element(table) - *min_element(table) + 1);
    int64_t index = pick(0, a.size() - 1), rest = index;
    SmallVector<IntTuple> coordinate;
    for (const Layout &mode : a.getModes()) {
      coordinate.push_back(rest % mode.size());
      rest /= mode.size();
    }
    ASSERT_EQ(a(index), table[index]);
    ASSERT_EQ(cantFail(a.evaluate(IntTuple(coordinate))), table[index]);
  }
}

TEST_F(Law, ParsingUndoesPrinting) {
  for (int trial = 0; trial < trials; ++trial) {
    Layout a = pickAny(200, -4), again = cantFail(Layout::parse(a.str()));
    ASSERT_EQ(a, again) << a.str();
    ASSERT_EQ(hash_value(a), hash_value(again));
  }
}

TEST_F(Law, CoalesceKeepsTheFunctionAndLeavesNothingToMerge) {
  for (int trial = 0; trial < trials; ++trial) {
    Layout a = trial % 2 ? pickAny(200, -4) : pickOrdered(200, 2);
    SCOPED_TRACE(a.str());
    Layout r = coalesce(a);
    ASSERT_EQ(tabulate(r), tabulate(a));
    SmallVector<Leaf> leaves = r.getLeaves();
    ASSERT_EQ(r, Layout::fromLeaves(leaves));
    for (auto [leaf, next] : zip(leaves, drop_begin(leaves)))
      ASSERT_NE(leaf.extent * leaf.stride, next.stride);
    for (Leaf leaf : leaves)
      ASSERT_TRUE(leaf.extent > 1 || r == Layout(1, 0));
  }
}

TEST_F(Law, SameFunctionMeansSameTable) {
  int same = 0;
  for (int trial = 0; trial < 5 * trials; ++trial) {
    Layout a = pickOrdered(8, 1),
           b = trial % 2 ? pickOrdered(8, 1) : pickAny(8);
    ASSERT_EQ(isSameFunction(a, b), tabulate(a) == tabulate(b))
        << a.str() << " " << b.str();
    same += a != b && isSameFunction(a, b);
  }
  EXPECT_GT(same, 100);
}

/// Whether `fine` is `coarse` with leaves split.
static bool refines(const Layout &fine, const Layout &coarse) {
  if (coarse.getShape().isLeaf())
    return fine.size() == coarse.size();
  return equal(fine.getModes(), coarse.getModes(), refines);
}

TEST_F(Law, CompositionIsRightOrRefused) {
  int composed = 0, refused = 0;
  for (int trial = 0; trial < 5 * trials; ++trial) {
    Layout a = pickAny(200, -4), b = pickAny(24);
    SCOPED_TRACE(a.str() + " o " + b.str());
    std::optional<Layout> r = expectedToOptional(composition(a, b));
    ++(r ? composed : refused);
    if (!r)
      continue;
    std::vector<int64_t> expected = tabulate(b);
    for (int64_t &index : expected)
      index = a(index);
    ASSERT_EQ(tabulate(*r), expected);
    ASSERT_TRUE(refines(*r, b));
  }
  EXPECT_GT(composed, trials);
  EXPECT_GT(refused, trials);
}

TEST_F(Law, CompositionIsAssociative) {
  for (int trial = 0; trial < trials; ++trial) {
    Layout a = pickAny(), b = pickTile(a), c = pickTile(b);
    ASSERT_TRUE(
        isSameFunction(cantFail(composition(cantFail(composition(a, b)), c)),
                       cantFail(composition(a, cantFail(composition(b, c))))))
        << a.str() << " o " << b.str() << " o " << c.str();
  }
}

TEST_F(Law, ComplementIncreasesAndFillsTheGaps) {
  for (int trial = 0; trial < trials; ++trial) {
    bool isOrdered = trial % 2;
    Layout a = isOrdered ? pickOrdered(24, 3) : pickAny(24);
    int64_t bound = pick(1, 300);
    SCOPED_TRACE(a.str() + " within " + std::to_string(bound));
    std::optional<Layout> r = expectedToOptional(complement(a, bound));
    ASSERT_TRUE(r || !isOrdered);
    if (!r)
      continue;
    ASSERT_TRUE(is_sorted(tabulate(*r)));
    SmallVector<Leaf> leaves = a.getLeaves();
    erase_if(leaves, [](Leaf leaf) { return leaf.stride == 0; });
    int64_t period = 1;
    for (Leaf leaf : leaves)
      if (leaf.extent > 1)
        period = std::max(period, leaf.extent * leaf.stride);
    ASSERT_EQ(
        sorted(tabulate(Layout::fromModes({Layout::fromLeaves(leaves), *r}))),
        countTo((bound + period - 1) / period * period));
  }
}

TEST_F(Law, DivisionRearrangesIntoTiles) {
  for (int trial = 0; trial < trials; ++trial) {
    Layout a = pickAny(200, -4), tile = pickTile(a);
    SCOPED_TRACE(a.str() + " / " + tile.str());
    Layout r = cantFail(logicalDivide(a, tile));
    ASSERT_EQ(r.getRank(), 2u);
    std::vector<int64_t> table = tabulate(a), expected;
    for (int64_t start : tabulate(cantFail(complement(tile, a.size()))))
      for (int64_t index : tabulate(tile))
        expected.push_back(table.at(start + index));
    ASSERT_EQ(tabulate(r), expected);
    ASSERT_EQ(sorted(expected), sorted(table));
    ASSERT_EQ(cantFail(zippedDivide(a, tile)), r);
  }
}

TEST_F(Law, TilersApplyModeByMode) {
  for (int trial = 0; trial < trials / 4; ++trial) {
    Layout m = pickAny(40), n = pickAny(40), extra = pickAny(4);
    Layout a = Layout::fromModes({m, n, extra});
    SCOPED_TRACE(a.str());
    SmallVector<Layout> tiler = {pickTile(m), pickTile(n)};
    Layout dm = cantFail(logicalDivide(m, tiler[0]));
    Layout dn = cantFail(logicalDivide(n, tiler[1]));
    Layout tile = Layout::fromModes({dm.getMode(0), dn.getMode(0)});
    Layout rest = Layout::fromModes({dm.getMode(1), dn.getMode(1), extra});
    ASSERT_EQ(cantFail(composition(a, tiler)), tile);
    ASSERT_EQ(cantFail(logicalDivide(a, tiler)),
              Layout::fromModes({dm, dn, extra}));
    ASSERT_EQ(cantFail(zippedDivide(a, tiler)),
              Layout::fromModes({tile, rest}));
  }
}

TEST_F(Law, ProductPlacesDisjointCopies) {
  int multiplied = 0;
  for (int trial = 0; trial < trials; ++trial) {
    bool isDense = trial % 2;
    Layout a = pickOrdered(16, isDense ? 1 : 2), b = pickOrdered(16, 2);
    SCOPED_TRACE(a.str() + " x " + b.str());
    std::optional<Layout> r = expectedToOptional(logicalProduct(a, b));
    ASSERT_TRUE(r || !isDense);
    if (!r)
      continue;
    multiplied += !isDense;
    ASSERT_EQ(r->getRank(), 2u);
    ASSERT_EQ(r->getMode(0), a);
    ASSERT_TRUE(isInjective(*r));
    Layout starts = cantFail(complement(a, a.size() * b.cosize()));
    for (int64_t j = 0; j < b.size(); ++j)
      ASSERT_EQ(r->getMode(1)(j), starts(b(j)));
  }
  EXPECT_GT(multiplied, trials / 5);
}

TEST_F(Law, RightInverseReachesTheFirstMissingOffset) {
  for (int trial = 0; trial < trials; ++trial) {
    bool isOrdered = trial % 2;
    Layout a = isOrdered ? pickOrdered(200, pick(1, 2)) : pickAny(200, -4);
    SCOPED_TRACE(a.str());
    std::vector<int64_t> table = tabulate(a);
    std::vector<int64_t> inverse = tabulate(cantFail(rightInverse(a)));
    for (auto [offset, index] : enumerate(inverse))
      ASSERT_EQ(table.at(index), int64_t(offset));
    ASSERT_FALSE(isOrdered && is_contained(table, int64_t(inverse.size())));
  }
}

TEST_F(Law, LeftInverseRecoversTheIndexOrIsRefused) {
  for (int trial = 0; trial < trials; ++trial) {
    bool isOrdered = trial % 2;
    Layout a = isOrdered ? pickOrdered(200, 3) : pickAny();
    SCOPED_TRACE(a.str());
    std::optional<Layout> r = expectedToOptional(leftInverse(a));
    ASSERT_TRUE(r || !isOrdered);
    if (!r)
      continue;
    std::vector<int64_t> inverse = tabulate(*r), table = tabulate(a);
    for (auto [index, offset] : enumerate(table))
      ASSERT_EQ(inverse.at(offset), int64_t(index));
  }
}

TEST_F(Law, SwizzleXorsOneFieldIntoAnother) {
  for (int trial = 0; trial < trials; ++trial) {
    int64_t bits = pick(0, 4), base = pick(0, 20),
            distance = bits + pick(0, 20);
    bool isUpward = pick(0, 1);
    Swizzle swizzle =
        cantFail(Swizzle::get(bits, base, isUpward ? -distance : distance));
    SCOPED_TRACE(swizzle.str());
    int64_t offset = pick(0, 1 << 30) << 20 | pick(0, 1 << 20);
    int64_t expected = offset;
    for (int64_t low = base; low < base + bits; ++low) {
      int64_t from = isUpward ? low : low + distance;
      expected ^= (offset >> from & 1) << (2 * low + distance - from);
    }
    ASSERT_EQ(swizzle(offset), expected);
    ASSERT_EQ(swizzle(expected), offset);
    ASSERT_EQ(swizzle(offset + swizzle.getPeriod()),
              expected + swizzle.getPeriod());
    ASSERT_EQ(cantFail(Swizzle::parse(swizzle.str())), swizzle);
  }
}
