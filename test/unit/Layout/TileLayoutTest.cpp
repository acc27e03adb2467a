//===- TileLayoutTest.cpp - Tile layouts against brute force --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/TileLayout.h"
#include "truchet/Layout/Warp.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "gtest/gtest.h"

#include <numeric>
#include <random>
#include <set>

using namespace llvm;
using namespace truchet;

using Element = std::vector<int64_t>;
/// The elements that each thread holds.
using Holdings = std::vector<std::set<Element>>;

/// Through CuTe's form, and so without the tile layout's own queries.
static Holdings getHoldings(ArrayRef<int64_t> shape, const Layout &layout) {
  Layout threads = layout.getMode(0), values = layout.getMode(1);
  std::vector<int64_t> offsets;
  for (int64_t value : seq(values.size()))
    offsets.push_back(values(value));
  Holdings holdings(threads.size());
  for (auto [thread, held] : enumerate(holdings)) {
    int64_t start = threads(int64_t(thread));
    for (int64_t offset : offsets) {
      Element element;
      int64_t index = start + offset;
      for (int64_t extent : shape.drop_back()) {
        element.push_back(index % extent);
        index /= extent;
      }
      element.push_back(index);
      held.insert(element);
    }
  }
  return holdings;
}

static Holdings getHoldings(const TileLayout &layout) {
  return getHoldings(layout.getShape(), layout.toLayout());
}

/// What each thread holds once `move` has renamed the elements. It drops those
/// for which it returns false.
static Holdings follow(const TileLayout &layout,
                       function_ref<bool(Element &)> move) {
  Holdings holdings = getHoldings(layout);
  for (std::set<Element> &held : holdings)
    for (Element element : std::exchange(held, {}))
      if (move(element))
        held.insert(element);
  return holdings;
}

/// Whether, apart from replicas, each element is one value of one thread.
static bool coversExactly(ArrayRef<int64_t> shape, const Layout &layout) {
  Holdings holdings = getHoldings(shape, layout);
  std::set<Element> all;
  int64_t registers = 0;
  for (const auto &held : std::set(holdings.begin(), holdings.end())) {
    all.insert(held.begin(), held.end());
    registers += layout.getMode(1).size();
  }
  int64_t size = product_of(shape);
  return registers == size && int64_t(all.size()) == size &&
         layout.cosize() == size;
}

static Element toElement(ArrayRef<int64_t> coordinate) {
  return coordinate.vec();
}

namespace {
class TileLaw : public testing::Test {
protected:
  static constexpr int trials = 200;

  int64_t pick(int64_t low, int64_t high) {
    return low + random() % (high - low + 1);
  }

  Coordinate pickShape() {
    constexpr int64_t extents[] = {1, 2, 3, 4, 6, 8, 16, 80, 176};
    constexpr int64_t maxSize = 176;
    Coordinate shape;
    while (shape.size() < 2 || (shape.size() < 3 && pick(0, 1))) {
      int64_t extent = extents[pick(0, std::size(extents) - 1)];
      if (product_of(shape) * extent <= maxSize)
        shape.push_back(extent);
    }
    return shape;
  }

  /// Cuts each axis into digits, and deals those to the threads and the values.
  TileLayout pickLayout(ArrayRef<int64_t> shape) {
    AxisLeaves threads, values;
    for (auto [axis, extent] : enumerate(shape))
      for (int64_t step = 1; step < extent;) {
        int64_t digit = std::gcd(extent / step, pick(2, 12));
        (pick(0, 1) ? threads : values)
            .push_back({digit, step, unsigned(axis)});
        step *= digit;
      }
    if (pick(0, 1))
      threads.push_back({pick(2, 3), 0, 0});
    llvm::shuffle(threads.begin(), threads.end(), random);
    return {shape, threads, values};
  }

  // NOLINTNEXTLINE(bugprone-random-generator-seed): failures must repeat.
  std::mt19937 random{16};
};
} // namespace

TEST(TileLayout, TheHeadersExampleHolds) {
  TileLayout layout({16, 8}, {{4, 2, 1}, {8, 1, 0}}, {{2, 1, 1}, {2, 8, 0}});
  // CUTLASS's SM80_16x8_Row.
  EXPECT_EQ(layout.toLayout().str(), "((4,8),(2,2)):((32,1),(16,8))");
  EXPECT_EQ(layout.getCoordinate({5, 2}), (Coordinate{9, 2}));
  EXPECT_EQ(layout.findHolder({7, 6}), (Holder{31, 0}));
  EXPECT_EQ(layout.dropAxis(1).toLayout().str(), "((4,8),2):((0,1),8)");
}

TEST(TileLayout, AScalarTileHasOnlyReplicas) {
  auto accepts = [](StringRef text) {
    return expectedToOptional(
               TileLayout::get({}, cantFail(Layout::parse(text))))
        .has_value();
  };
  EXPECT_TRUE(accepts("(32,1):(0,0)"));
  EXPECT_FALSE(accepts("(32,1):(1,0)"));
  EXPECT_FALSE(accepts("(32,2):(0,1)"));
  EXPECT_FALSE(accepts("(32,2):(0,0)"));
}

TEST_F(TileLaw, CuTesFormIsReadBackOrRefused) {
  int refused = 0;
  for (int trial = 0; trial < trials; ++trial) {
    Coordinate shape = pickShape();
    TileLayout layout = pickLayout(shape);
    Layout written = layout.toLayout();
    SCOPED_TRACE(written.str());
    ASSERT_TRUE(coversExactly(shape, written));
    ASSERT_EQ(cantFail(TileLayout::get(shape, written)), layout);

    SmallVector<Layout> modes = written.getModes();
    Layout &mode = modes[pick(0, 1)];
    SmallVector<Leaf> leaves = mode.getLeaves();
    leaves[pick(0, leaves.size() - 1)].stride = pick(0, 8);
    mode = Layout::fromLeaves(leaves);
    Layout changed = Layout::fromModes(modes);
    if (auto read = expectedToOptional(TileLayout::get(shape, changed))) {
      ASSERT_TRUE(coversExactly(shape, changed)) << changed.str();
      ASSERT_EQ(getHoldings(*read), getHoldings(shape, changed));
    } else {
      ASSERT_FALSE(coversExactly(shape, changed)) << changed.str();
      ++refused;
    }
  }
  EXPECT_GT(refused, trials / 2);
}

TEST_F(TileLaw, LayoutsAreEqualJustIfEachThreadHoldsTheSame) {
  int same = 0;
  for (int trial = 0; trial < trials; ++trial) {
    Coordinate shape = {pick(1, 2), 4};
    TileLayout a = pickLayout(shape), b = pickLayout(shape);
    ASSERT_EQ(a == b, getHoldings(a) == getHoldings(b)) << "trial " << trial;
    same += a == b;
  }
  EXPECT_GT(same, 5);
}

TEST_F(TileLaw, ValuesAreInTheOrderOfTheirCoordinates) {
  for (int trial = 0; trial < trials; ++trial) {
    TileLayout layout = pickLayout(pickShape());
    SCOPED_TRACE(layout.toLayout().str());
    Holdings holdings = getHoldings(layout);
    int64_t thread = pick(0, holdings.size() - 1), value = 0;
    for (const Element &element : holdings[thread]) {
      ASSERT_EQ(toElement(layout.getCoordinate({thread, value})), element);
      ASSERT_EQ(layout.findValue(element), holdings[thread] == holdings[0]
                                               ? std::optional(value)
                                               : std::nullopt);
      ++value;
    }
  }
}

TEST_F(TileLaw, FindsWhoHoldsAnElementOfAnotherLayout) {
  int stays = 0;
  for (int trial = 0; trial < trials; ++trial) {
    Coordinate shape = pickShape();
    TileLayout a = pickLayout(shape), b = pickLayout(shape);
    SCOPED_TRACE(a.toLayout().str() + " to " + b.toLayout().str());
    Holdings inA = getHoldings(a), inB = getHoldings(b);
    for (auto [thread, held] : enumerate(inA))
      for (auto [value, element] : enumerate(held)) {
        Holder holder = b.findHolder(a, {int64_t(thread), int64_t(value)});
        ASSERT_LT(holder.value, b.getNumValues());
        ASSERT_EQ(*std::next(inB.at(holder.thread).begin(), holder.value),
                  element);
        if (thread < inB.size() && inB[thread].contains(element)) {
          ASSERT_EQ(holder.thread, int64_t(thread));
          ++stays;
        }
      }
  }
  EXPECT_GT(stays, trials);
}

TEST_F(TileLaw, DroppingAndInsertingAnAxisMoveNothing) {
  for (int trial = 0; trial < trials; ++trial) {
    TileLayout layout = pickLayout(pickShape());
    SCOPED_TRACE(layout.toLayout().str());
    unsigned axis = pick(0, layout.getShape().size() - 1);
    TileLayout dropped = layout.dropAxis(axis);
    ASSERT_EQ(getHoldings(dropped), follow(layout, [&](Element &element) {
                element.erase(element.begin() + axis);
                return true;
              }));
    TileLayout inserted = dropped.insertAxis(axis, pick(1, 12));
    ASSERT_TRUE(coversExactly(inserted.getShape(), inserted.toLayout()));
    ASSERT_EQ(inserted.dropAxis(axis), dropped);
  }
}

TEST_F(TileLaw, PermutingMovesNothing) {
  for (int trial = 0; trial < trials; ++trial) {
    TileLayout layout = pickLayout(pickShape());
    Coordinate order = to_vector<4>(seq<int64_t>(layout.getShape().size()));
    llvm::shuffle(order.begin(), order.end(), random);
    auto permute = [&](Element &element) {
      Element old = element;
      for (auto [entry, axis] : zip_equal(element, order))
        entry = old[axis];
      return true;
    };
    ASSERT_EQ(getHoldings(layout.permute(order)), follow(layout, permute))
        << layout.toLayout().str();
  }
}

TEST_F(TileLaw, ReshapingMovesNothing) {
  int reshaped = 0;
  for (int trial = 0; trial < trials; ++trial) {
    Coordinate shape = pickShape();
    TileLayout layout = pickLayout(shape);
    int64_t size = product_of(shape), columns = std::gcd(size, pick(1, 48));
    std::optional<TileLayout> result =
        layout.reshape({size / columns, columns});
    // Between powers of two, digits always split evenly.
    ASSERT_TRUE(result || !isPowerOf2_64(size)) << layout.toLayout().str();
    if (!result)
      continue;
    auto reshape = [&](Element &element) {
      int64_t index = 0;
      for (auto [entry, extent] : zip_equal(element, shape))
        index = index * extent + entry;
      element = {index / columns, index % columns};
      return true;
    };
    ASSERT_EQ(getHoldings(*result), follow(layout, reshape))
        << layout.toLayout().str();
    ++reshaped;
  }
  EXPECT_GT(reshaped, trials / 2);
}

TEST_F(TileLaw, ExtractingAndExtendingMoveNothing) {
  int parts = 0;
  for (int trial = 0; trial < trials; ++trial) {
    Coordinate shape = pickShape(), part = shape, offsets(shape.size(), 0);
    TileLayout layout = pickLayout(shape);
    SCOPED_TRACE(layout.toLayout().str());
    unsigned axis = pick(0, shape.size() - 1);
    int64_t unit = std::gcd(shape[axis], pick(1, 16));
    part[axis] = unit * pick(1, shape[axis] / unit);
    offsets[axis] = unit * pick(0, (shape[axis] - part[axis]) / unit);
    std::optional<TileLayout> result = layout.extract(offsets, part);
    if (!result)
      continue;
    ASSERT_EQ(getHoldings(*result), follow(layout, [&](Element &element) {
                element[axis] -= offsets[axis];
                return element[axis] >= 0 && element[axis] < part[axis];
              }));
    parts += part != shape;

    Coordinate larger = part;
    larger[axis] *= 3;
    std::optional<TileLayout> whole = result->extend(larger);
    ASSERT_TRUE(whole && coversExactly(larger, whole->toLayout()));
    offsets[axis] = part[axis];
    ASSERT_EQ(whole->extract(offsets, part), result);
  }
  EXPECT_GT(parts, trials / 10);
}

TEST_F(TileLaw, TheLaneBitsReachAllOfALine) {
  int found = 0;
  for (int trial = 0; trial < trials; ++trial) {
    TileLayout layout = pickLayout(pickShape());
    unsigned axis = pick(0, layout.getShape().size() - 1);
    std::optional<int64_t> bits = layout.getLaneBits(axis);
    if (!bits)
      continue;
    SCOPED_TRACE(layout.toLayout().str());
    ASSERT_LT(*bits, threadsPerWarp);
    Holdings holdings = getHoldings(layout);
    int64_t thread = pick(0, holdings.size() - 1), reached = 0;
    Element element = *holdings[thread].begin();
    for (auto [other, held] : enumerate(holdings)) {
      if ((other ^ thread) & ~*bits)
        continue;
      for (element[axis] = 0; element[axis] < layout.getShape()[axis];
           ++element[axis])
        reached += held.contains(element);
    }
    ASSERT_EQ(reached, layout.getShape()[axis]);
    found += *bits != 0;
  }
  EXPECT_GT(found, trials / 10);
}
