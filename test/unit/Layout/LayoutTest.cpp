//===- LayoutTest.cpp - Spellings, edges and refusals ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/Algebra.h"
#include "truchet/Layout/Swizzle.h"

#include "gmock/gmock.h"

using namespace llvm;
using namespace truchet;
using testing::HasSubstr;

static Layout operator""_l(const char *text, size_t) {
  return cantFail(Layout::parse(text));
}

template <typename T>
static std::string show(Expected<T> result) {
  if (!result)
    return toString(result.takeError());
  if constexpr (std::is_integral_v<T>)
    return std::to_string(*result);
  else
    return result->str();
}

TEST(Layout, KeepsItsNesting) {
  EXPECT_EQ(" ( _4, (2 ,2) ) : (_-2,(1,8)) "_l.str(), "(4,(2,2)):(-2,(1,8))");
  EXPECT_NE("(8):(1)"_l, "8:1"_l);
  EXPECT_TRUE(isSameFunction("(8):(1)"_l, "8:1"_l));
  EXPECT_EQ(Layout::fromModes({"8:1"_l}), "(8):(1)"_l);
  EXPECT_EQ(Layout::fromLeaves({}), "1:0"_l);
  EXPECT_EQ(Layout::fromLeaves({{8, 2}}), "8:2"_l);
  EXPECT_EQ("8:2"_l.getMode(0), "8:2"_l);
}

TEST(Layout, MayHaveNoModes) {
  Layout empty = Layout::fromModes({});
  EXPECT_EQ(empty, "():()"_l);
  EXPECT_EQ(empty.getRank(), 0u);
  EXPECT_EQ(empty.size(), 1);
  EXPECT_EQ(empty(0), 0);
  EXPECT_EQ(coalesce(empty), "1:0"_l);
  EXPECT_EQ(show(composition(empty, "1:1"_l)), "1:0");
}

TEST(Layout, RefusesMalformedText) {
  std::pair<std::string, const char *> cases[] = {
      {"", "expected an integer, but the text ends (at character 1)"},
      {"(4,4)", "expected ':' and a stride"},
      {"(4,4:(1,4)", "expected ',' or ')', but found ':' (at character 5)"},
      {"(4,):(1,)", "expected an integer, but found ')'"},
      {"4:1 x", "expected the end of the text, but found 'x'"},
      {"4:\xff", "found the byte 0xFF"},
      {"(4,4):1", "shape (4,4) and stride 1 nest differently"},
      {"(4,0):(1,4)", "has the extent 0"},
      {"9223372036854775808:1", "this integer overflows"},
      {"(4294967296,4294967296):(0,0)", "the size of"},
      {"3:4611686018427387904", "the offsets of"},
      {"2:-9223372036854775808", "the offsets of"},
      {std::string(100000, '('), "at most 32 deep"},
  };
  for (const auto &[text, message] : cases)
    EXPECT_THAT(show(Layout::parse(text)), HasSubstr(message));
}

TEST(Layout, RefusesCoordinatesOutsideItsShape) {
  Layout a = "(4,(2,2)):(2,(1,8))"_l;
  EXPECT_EQ(show(a.evaluate(IntTuple({3, IntTuple({1, 1})}))), "15");
  EXPECT_THAT(show(a.evaluate(16)),
              HasSubstr("16 is not in the range 0 to 15"));
  EXPECT_THAT(show(a.evaluate(IntTuple({-1, 0}))), HasSubstr("range 0 to 3"));
  EXPECT_THAT(show(a.evaluate(IntTuple({0, 0, 0}))), HasSubstr("has rank 3"));
}

TEST(Algebra, HandlesExtentsThatAreNotPowersOfTwo) {
  EXPECT_EQ(show(zippedDivide("(176,80):(80,1)"_l, {"16:1"_l, "16:1"_l})),
            "((16,16),(11,5)):((80,1),(1280,16))");
  EXPECT_EQ(show(rightInverse("(176,80):(80,1)"_l)), "(80,176):(176,1)");
  EXPECT_EQ(show(logicalProduct("(8,16):(16,1)"_l, "(22,5):(1,22)"_l)),
            "((8,16),(22,5)):((16,1),(128,2816))");
}

TEST(Algebra, MultipliesByMode) {
  EXPECT_EQ(show(logicalProduct("(2,5,3):(5,1,10)"_l, {"3:5"_l, "4:6"_l})),
            "((2,3),(5,4),3):((5,10),(1,30),10)");
}

TEST(Algebra, LetsTheLastTileOverhang) {
  EXPECT_EQ(show(logicalDivide("80:2"_l, "64:1"_l)), "(64,2):(2,128)");
  EXPECT_EQ(show(composition("(4,1):(1,100)"_l, "8:1"_l)), "(4,2):(1,100)");
}

TEST(Algebra, ComposesStridesThatDoNotDivideAMode) {
  EXPECT_EQ(show(composition("(4,4):(8,1)"_l, "4:5"_l)), "4:9");
  EXPECT_EQ(show(composition("(8,4):(4,1)"_l, "6:3"_l)), "(3,2):(12,5)");
}

TEST(Algebra, RefusesWhatHasNoLawfulResult) {
  EXPECT_EQ(show(composition("(4,6):(6,1)"_l, "6:1"_l)),
            "cannot compose (4,6):(6,1) with 6:1: the mode 6:1 wraps round a "
            "mode of the first layout after 4 steps, and 4 does not divide 6");
  // Each mode composes alone, but index 2 + 2 carries.
  EXPECT_THAT(show(composition("(4,4):(4,1)"_l, "(2,2):(2,2)"_l)),
              HasSubstr("reach coordinate 4 of the mode 4:4"));
  EXPECT_THAT(show(composition("8:1"_l, "2:-1"_l)), HasSubstr("negative"));
  EXPECT_THAT(show(composition("8:1"_l, {"2:1"_l, "2:1"_l})),
              HasSubstr("the tiler has 2 entries, but 8:1 has rank 1"));
  EXPECT_THAT(show(complement("(2,2):(1,3)"_l)),
              HasSubstr("the stride 3 is not a multiple of 2"));
  EXPECT_THAT(show(complement("2:-1"_l)), HasSubstr("negative"));
  EXPECT_THAT(show(complement("2:1"_l, 0)), HasSubstr("at least 1"));
  EXPECT_THAT(show(leftInverse("(4,2):(1,2)"_l)),
              HasSubstr("the indices 2 and 4 both give 2"));
  EXPECT_THAT(show(leftInverse("(4,2):(1,0)"_l)),
              HasSubstr("the indices 0 and 4 both give 0"));
  EXPECT_THAT(show(leftInverse("(2,2):(2,3)"_l)), HasSubstr("not a multiple"));
  EXPECT_THAT(show(zippedDivide("(4,(4,6)):(1,(24,4))"_l, {"2:1"_l, "6:1"_l})),
              HasSubstr("in mode 1 of (4,(4,6)):(1,(24,4)): cannot divide"));
}

TEST(Algebra, RefusesOverflow) {
  Layout wide = "4294967296:1"_l, sparse = "2:4611686018427387904"_l;
  Layout longest = "9223372036854775807:1"_l;
  EXPECT_THAT(show(composition(sparse, "2:2"_l)), HasSubstr("overflow"));
  EXPECT_THAT(show(composition(sparse, "4:1"_l)), HasSubstr("overflow"));
  EXPECT_THAT(show(complement(sparse)), HasSubstr("overflow"));
  EXPECT_THAT(show(leftInverse(sparse)), HasSubstr("overflow"));
  EXPECT_THAT(show(logicalProduct(wide, wide)), HasSubstr("overflow"));
  EXPECT_THAT(show(logicalDivide(longest, "2:1"_l)), HasSubstr("overflow"));
}

TEST(Swizzle, IsValidated) {
  EXPECT_EQ(show(Swizzle::parse(" Sw< 2, 0, -4 > ")), "Sw<2,0,-4>");
  EXPECT_THAT(show(Swizzle::parse("Sw<3,4,2>")), HasSubstr("overlap"));
  EXPECT_THAT(show(Swizzle::parse("Sw<-1,4,2>")), HasSubstr("negative"));
  EXPECT_THAT(show(Swizzle::parse("Sw<3,60,3>")), HasSubstr("low 62 bits"));
  EXPECT_THAT(show(Swizzle::get(1, 1, INT64_MIN)), HasSubstr("low 62 bits"));
  EXPECT_THAT(show(Swizzle::parse("Sw<3,4>")), HasSubstr("expected ','"));
  EXPECT_THAT(show(Swizzle::parse("8:1")), HasSubstr("expected a swizzle"));
}
