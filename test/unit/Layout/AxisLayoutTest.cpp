//===- AxisLayoutTest.cpp - Basis strides against brute force -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/AxisLayout.h"

#include "llvm/ADT/STLExtras.h"
#include "gtest/gtest.h"

#include <map>
#include <numeric>
#include <random>

using namespace llvm;
using namespace truchet;

static constexpr unsigned numAxes = 3;
using Position = std::array<int64_t, numAxes>;
using Table = std::vector<Position>;

/// Every position in index order, counted out with no division.
static Table tabulate(ArrayRef<AxisLeaf> leaves) {
  Table table = {{}};
  for (AxisLeaf leaf : leaves)
    for (size_t i = 0, size = table.size(); i < size * (leaf.extent - 1); ++i) {
      Position next = table[i];
      next[leaf.axis] += leaf.step;
      table.push_back(next);
    }
  return table;
}

/// With the last leaf lengthened until there are `size` entries or more.
static Table tabulateTo(AxisLeaves leaves, int64_t size) {
  while (getSize(leaves) < size)
    ++leaves.back().extent;
  return tabulate(leaves);
}

static Position add(Position a, Position b) {
  for (unsigned axis = 0; axis < numAxes; ++axis)
    a[axis] += b[axis];
  return a;
}

/// Tries every extent for the first leaf, and so on for the rest.
static bool isLayout(const Table &table) {
  if (table.size() == 1)
    return true;
  if (size_t(count(table[1], 0)) < numAxes - 1)
    return false;
  for (size_t extent = 2; extent <= table.size(); ++extent) {
    bool repeats = table.size() % extent == 0;
    Table starts;
    for (size_t i = 0; repeats && i < table.size(); ++i) {
      if (i % extent == 0)
        starts.push_back(table[i]);
      else
        repeats = table[i] == add(table[i - 1], table[1]);
    }
    if (repeats && isLayout(starts))
      return true;
  }
  return false;
}

static std::optional<AxisLeaves> compose(ArrayRef<AxisLeaf> outer,
                                         ArrayRef<Leaf> inner) {
  return expectedToOptional(Composer(outer).compose(inner));
}

/// The positions of `outer` at each index that `inner` gives.
static Table lookUp(const AxisLeaves &outer, ArrayRef<Leaf> inner) {
  Layout indices = Layout::fromLeaves(inner);
  Table positions = tabulateTo(outer, indices.cosize()), result;
  for (Position index : tabulate(getAxisLeaves(indices)))
    result.push_back(positions[index[0]]);
  return result;
}

namespace {
class AxisLaw : public testing::Test {
protected:
  static constexpr int trials = 2000;

  int64_t pick(int64_t low, int64_t high) {
    return low + random() % (high - low + 1);
  }

  int64_t pickExtent() {
    constexpr int64_t extents[] = {1, 2, 2, 2, 3, 4, 4, 5, 6, 11};
    return extents[pick(0, std::size(extents) - 1)];
  }

  /// Some leaves continue the one before, and some go nowhere.
  AxisLeaves pickLayout() {
    AxisLeaves leaves;
    for (int64_t count = pick(1, 3); count > 0; --count) {
      AxisLeaf leaf = {pickExtent(), pick(0, 6),
                       unsigned(pick(0, numAxes - 1))};
      if (!leaves.empty() && pick(0, 2) == 0)
        leaf.step = leaves.back().extent * leaves.back().step;
      leaves.push_back(leaf);
    }
    return leaves;
  }

  SmallVector<Leaf> pickIndices() {
    SmallVector<Leaf> leaves;
    for (int64_t count = pick(1, 2); count > 0; --count)
      leaves.push_back({pickExtent(), pick(0, 1) ? pickExtent() : pick(0, 16)});
    return leaves;
  }

  // NOLINTNEXTLINE(bugprone-random-generator-seed): failures must repeat.
  std::mt19937 random{16};
};
} // namespace

TEST(AxisLayout, TheHeadersExamplesHold) {
  AxisLeaves t = {{2, 1, 1}, {2, 1, 0}, {3, 2, 1}};
  EXPECT_EQ(evaluate(t, 7, 2), (Coordinate{1, 3}));
  EXPECT_EQ(compose(t, Leaf{3, 4}), (AxisLeaves{{3, 2, 1}}));
  EXPECT_EQ(compose(t, Leaf{6, 2}), (AxisLeaves{{2, 1, 0}, {3, 2, 1}}));
  EXPECT_FALSE(compose(t, Leaf{3, 1}));
  EXPECT_FALSE(compose(t, Leaf{2, 3}));
  EXPECT_FALSE(compose(t, {{2, 1}, {2, 1}}));
}

TEST_F(AxisLaw, EvaluationKeepsCountingAlongTheLastLeaf) {
  for (int trial = 0; trial < trials; ++trial) {
    AxisLeaves a = pickLayout();
    int64_t index = pick(0, 2 * getSize(a));
    ASSERT_TRUE(
        equal(evaluate(a, index, numAxes), tabulateTo(a, index + 1)[index]))
        << "trial " << trial;
  }
}

TEST_F(AxisLaw, EachFunctionHasOneCoalescedSpelling) {
  std::map<Table, AxisLeaves> spellings;
  for (int trial = 0; trial < trials; ++trial) {
    AxisLeaves a = pickLayout(), shortest = coalesce(a);
    Table table = tabulate(a);
    ASSERT_EQ(tabulate(shortest), table) << "trial " << trial;
    ASSERT_EQ(spellings.try_emplace(table, shortest).first->second, shortest)
        << "trial " << trial;
  }
  EXPECT_LT(spellings.size(), trials * 3u / 4) << "few functions met twice";
}

TEST_F(AxisLaw, CompositionLooksUpOneLayoutInAnother) {
  int composed = 0;
  for (int trial = 0; trial < trials; ++trial) {
    AxisLeaves outer = pickLayout();
    SmallVector<Leaf> inner = pickIndices();
    if (std::optional<AxisLeaves> result = compose(outer, inner)) {
      ASSERT_EQ(tabulate(*result), lookUp(outer, inner)) << "trial " << trial;
      ++composed;
    }
  }
  EXPECT_GT(composed, trials / 3);
}

// Where steps happen to cancel, a result may exist that is not found. Along the
// axes of a shape they cannot.
TEST_F(AxisLaw, ReadingALeafAsCoordinatesFailsOnlyIfNoLayoutCan) {
  int refused = 0;
  for (int trial = 0; trial < trials; ++trial) {
    AxisLeaves outer =
        getIdentityLayout({pickExtent(), pickExtent(), pickExtent()});
    Leaf inner = {pickExtent() * pickExtent(), pick(1, 12)};
    bool composes = compose(outer, inner).has_value();
    ASSERT_EQ(composes, isLayout(lookUp(outer, inner))) << "trial " << trial;
    refused += !composes;
  }
  EXPECT_GT(refused, trials / 10);
  EXPECT_LT(refused, trials * 9 / 10);
}

TEST_F(AxisLaw, CompositionByModeAddsUpTheModes) {
  int composed = 0;
  for (int trial = 0; trial < trials; ++trial) {
    AxisLeaves modes[numAxes] = {pickLayout(), pickLayout(), pickLayout()};
    AxisLeaves b = pickLayout();
    std::optional<AxisLeaves> result = composeByMode(modes, b);
    if (!result)
      continue;
    Table positions = tabulate(*result), coordinates = tabulate(b);
    ASSERT_EQ(positions.size(), coordinates.size()) << "trial " << trial;
    for (auto [position, coordinate] : zip_equal(positions, coordinates))
      ASSERT_TRUE(equal(position, evaluateByMode(modes, coordinate, numAxes)))
          << "trial " << trial;
    ++composed;
  }
  EXPECT_GT(composed, trials / 5);
}

TEST_F(AxisLaw, ASliceIsAdditiveJustIfNoStartMakesItCarry) {
  int additive = 0;
  for (int trial = 0; trial < trials; ++trial) {
    // On distinct axes, every carry shows.
    AxisLeaves a = getIdentityLayout({pick(2, 6), pick(2, 4), 2});
    Progression starts = {pick(0, 1) * pick(0, 12), pick(0, 12)};
    int64_t size = pick(1, 12), count = getSize(a) / 2;
    Table table = tabulateTo(a, starts.first + count * starts.period + size);
    bool expected = true;
    for (int64_t n = 0; n < count; ++n) {
      int64_t start = starts.first + n * starts.period;
      for (int64_t i = 0; i < size; ++i)
        expected &= table[start + i] == add(table[start], table[i]);
    }
    ASSERT_EQ(isAdditive(a, starts, size), expected) << "trial " << trial;
    additive += expected;
  }
  EXPECT_GT(additive, trials / 10);
}

TEST_F(AxisLaw, TheDivisorDividesThePositionOfEveryMultiple) {
  for (int trial = 0; trial < trials; ++trial) {
    AxisLeaves a = pickLayout();
    int64_t multiple = pick(0, 12);
    unsigned axis = pick(0, numAxes - 1);
    int64_t divisor = getDivisorAlong(a, axis, multiple), greatest = 0;
    for (int64_t n = 0; n <= getSize(a); ++n)
      greatest = std::gcd(greatest, evaluate(a, n * multiple, numAxes)[axis]);
    ASSERT_EQ(std::gcd(greatest, divisor), divisor) << "trial " << trial;
    // Nothing is lost on a single leaf, such as a tensor's mode.
    if (a.size() == 1)
      ASSERT_EQ(divisor, greatest) << "trial " << trial;
  }
}
