//===- NarrowFloatTest.cpp - Floats of less than a byte, and scales -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/bit.h"

#include <cmath>

using namespace truchet::test;
using std::string;
using std::to_string;
using testing::HasSubstr;

static Conditions on(const string &arch) {
  return {.options = {.arch = arch, .check = true, .strict = true}};
}

/// Runs a `cvt` into %c, %h0 or %r1, and returns the result.
static uint32_t convert(const string &rest, const string &arch = "sm_100a") {
  Ran ran = run(".reg .b8 %c; @!%first ret; mov.b16 %h0, 0; mov.b32 %r1, 0;"
                "cvt.u8.u16 %c, %h0; cvt." +
                    rest +
                    "; cvt.u32.u16 %r2, %h0; cvt.u32.u8 %r3, %c;"
                    "or.b32 %r1, %r1, %r2; or.b32 %r1, %r1, %r3;"
                    "st.global.b32 [%out], %r1;",
                on(arch));
  EXPECT_EQ(ran.text, "");
  return ran.out[0];
}

TEST(NarrowFloats, RoundToEvenAndSaturate) {
  std::pair<string, uint32_t> table[] = {
      {"rn.satfinite.e2m1x2.f32 %c, 0.25, 0.75", 0x02},
      {"rn.satfinite.e2m1x2.f32 %c, 2.5, -3.5", 0x4E},
      {"rn.satfinite.e2m1x2.f32 %c, 5.0, -0.1", 0x68},
      {"rn.satfinite.e2m1x2.f32 %c, 0fFF800000, 0fFFC00000", 0xF7},
      {"rn.satfinite.relu.e2m1x2.f32 %c, -1.0, 100.0", 0x07},
      {"rn.satfinite.e2m3x2.f32 %h0, 7.9, -0.125", 0x1F21},
      {"rn.satfinite.e3m2x2.f32 %h0, -28.0, 0.09375", 0x3F02},
      {"rn.satfinite.e2m1x2.bf16x2 %c, 0x3FC0C080", 0x3E},
      {"rn.f16x2.e2m1x2 %r1, 0x1F", 0x3800C600},
      {"rn.relu.f16x2.e2m3x2 %r1, 0x1F21", 0x47800000},
      {"rn.f16x2.e3m2x2 %r1, 0x3F01", 0xCF002C00}};
  for (const auto &[rest, expected] : table)
    EXPECT_EQ(convert(rest), expected) << rest;
}

TEST(NarrowFloats, ScalesArePowersOfTwo) {
  std::pair<string, uint32_t> table[] = {
      {"rz.ue8m0x2.f32 %h0, 1.9, -4.0", 0x7F81},
      {"rp.ue8m0x2.f32 %h0, 1.1, 0.5", 0x807E},
      {"rp.ue8m0x2.f32 %h0, 0.0, 0f00400001", 0x0001},
      {"rp.ue8m0x2.f32 %h0, 0f7F000001, 0f7F800000", 0xFFFF},
      {"rp.satfinite.ue8m0x2.f32 %h0, 0f7F000001, 0f7FC00000", 0xFEFF},
      {"rp.ue8m0x2.bf16x2 %h0, 0x3F814000", 0x8080},
      {"rn.bf16x2.ue8m0x2 %r1, 0x00FF", 0x00407FFF},
      {"rn.bf16x2.ue8m0x2 %r1, 0x7FFE", 0x3F807F00}};
  for (const auto &[rest, expected] : table)
    EXPECT_EQ(convert(rest), expected) << rest;
}

TEST(NarrowFloats, RoundAwayIfTheRandomBitsCarry) {
  EXPECT_EQ(convert("rs.bf16x2.f32 %r1, 0f3F804000, 0fBF804000, 0xBFFFC000"),
            0x3F80BF81u);
  EXPECT_EQ(convert("rs.f16x2.f32 %r1, 0f3F800800, 0f3F800800, 0x180017FF"),
            0x3C013C00u);
  EXPECT_EQ(convert("rs.f16x2.f32 %r1, 65505.0, 1.0, 0x1FFF1FFF"), 0x7C003C00u);
  // Each element is half-way, so the top one of its eight bits decides.
  string quad = "rs.satfinite.e4m3x4.f32 %r1, {17.0, 17.0, 17.0, 17.0}, ";
  EXPECT_EQ(convert(quad + "0x807F0080"), 0x59585859u);
  EXPECT_EQ(convert(quad + "0x807F0080", "sm_103a"), 0x59595858u);
  EXPECT_EQ(convert("rs.satfinite.e2m1x4.f32 %h0, {5.0, 5.0, 5.0, 5.0}, "
                    "0x0080FE01"),
            0x6677u);
}

TEST(NarrowFloats, AreRefusedWhereTheTargetLacksThem) {
  string mma = "mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.f32."
               "e2m1.e2m1.f32.ue8m0 {%r1, %r2, %r3, %r4}, {%t, %t, %t, %t}, "
               "{%t, %t}, {%t, %t, %t, %t}, %t, {0, 0}, %t, {0, 0};";
  auto tensorMma = [](const string &size) {
    return "tcgen05.mma.cta_group::1.kind::mxf4nvf4.block_scale" + size +
           " [%t], %d0, %d0, %t, [%t], [%t], %first;";
  };
  std::vector<string> all = {"sm_100a", "sm_100f", "sm_103a", "sm_120a"};
  std::pair<string, std::vector<string>> table[] = {
      {"cvt.rn.satfinite.e2m3x2.f32 %h0, %t, %t;", all},
      {"cvt.rn.e2m3x2.f32 %h0, %t, %t;", {}},
      {"cvt.rs.bf16x2.f32 %r1, %t, %t, %t;", {"sm_100a", "sm_103a"}},
      {"ldmatrix.sync.aligned.m8n16.x1.b8x16.b4x16_p64 {%r1}, [%d0];", all},
      {mma, {"sm_120a"}},
      {tensorMma(".block16"), {"sm_100a", "sm_100f", "sm_103a"}},
      {tensorMma(".scale_vec::4X"), {"sm_100a", "sm_103a"}},
      {tensorMma(".scale_vec::1X"), {}},
      {tensorMma(""), {}}};
  for (const auto &[body, targets] : table)
    for (string target :
         {"sm_90a", "sm_100", "sm_100a", "sm_100f", "sm_103a", "sm_120a"})
      EXPECT_EQ(Session({.arch = target}).load(wrap(body, on(target))) !=
                    nullptr,
                llvm::is_contained(targets, target))
          << body << " on " << target;
}

TEST(NarrowFloats, LoadsOfMatricesSkipThePadding) {
  // The sixteen elements of each row count from 0, and %r10 is unwritten.
  for (string data : {"b4x16_p64 0x76543210, 0xFEDCBA98, %r10",
                      "b6x16_p32 0x440C2040, 0xA2481C61, 0x3CE34C2C"}) {
    Ran ran =
        run("mad.lo.u32 %r1, %t, 16, %s; st.shared.v4.b32 [%r1], {" +
                data.substr(9) +
                ", %r10}; bar.sync 0;"
                "ldmatrix.sync.aligned.m8n16.x1.shared.b8x16." +
                data.substr(0, 9) + " {%r2}, [%r1]; st.global.b32 [%own], %r2;",
            on("sm_120a"));
    ASSERT_EQ(ran.text, "");
    for (unsigned lane = 0; lane < 32; ++lane)
      EXPECT_EQ(ran.out[lane], 0x03020100 + lane % 4 * 0x04040404) << data;
  }
}

TEST(NarrowFloats, AWarpsMmaSelectsItsScales) {
  // All elements are 1. A lane's scale is 2^lane for A, and 2^-lane for B.
  auto multiply = [](const string &selectorOfA) {
    return run(R"(
      mov.b32 %r1, 0x08080808;
      mad.lo.u32 %r2, %t, 0x100, 0xFFFF7FFF;
      mad.lo.u32 %r3, %t, -0x1000000, 0x7FFFFFFF;
      mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.f32.e2m1.e2m3.f32.ue8m0
          {%r4, %r5, %r6, %r7}, {%r1, %r1, %r1, %r1}, {%r1, %r1},
          {0, 0, 0, 0}, %r2, )" +
                   selectorOfA + R"(, %r3, {3, 2};
      mad.wide.u32 %d1, %t, 16, %out;
      st.global.v4.b32 [%d1], {%r4, %r5, %r6, %r7};)",
               on("sm_120a"));
  };
  Ran ran = multiply("{1, 1}");
  ASSERT_EQ(ran.text, "");
  for (int index = 0; index < 128; ++index) {
    int laneOfA = index / 16 * 4 + 2 + index % 4 / 2;
    int column = index / 4 % 4 * 2 + index % 2;
    EXPECT_EQ(llvm::bit_cast<float>(ran.out[index]),
              std::ldexp(32.0f, laneOfA - (4 * column + 2)));
  }
  EXPECT_THAT(multiply("{1, 2}").text, HasSubstr("thread-id-a is 2"));
  EXPECT_THAT(multiply("{4, 0}").text, HasSubstr("byte-id-a is 4"));
}

//===----------------------------------------------------------------------===//
// Tensor maps
//===----------------------------------------------------------------------===//

/// Makes %d1 a map of a tensor at `address`, with two rows of 256 elements that
/// are 256 bytes apart, and a box of 128 by 2 with no swizzle.
static string makeMap(unsigned type, const string &address) {
  string text = "st.shared.u32 [%mine+2048], 0; bar.sync 0;";
  for (const string &edit : std::vector<string>{
           "global_address.b64 [%s+2048], " + address,
           "global_stride.b64 [%s+2048], 0, 256", "rank.b32 [%s+2048], 1",
           "elemtype.b32 [%s+2048], " + to_string(type),
           "global_dim.b32 [%s+2048], 0, 256", "global_dim.b32 [%s+2048], 1, 2",
           "box_dim.b32 [%s+2048], 0, 128", "box_dim.b32 [%s+2048], 1, 2"})
    text += "@%first tensormap.replace.tile.shared::cta.b1024." + edit + ";";
  return text + R"(
    @%first mbarrier.init.shared.b64 [%bar], 1;
    fence.mbarrier_init.release.cluster;
    add.u64 %d1, %out, 8192;
    bar.sync 0;
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%d1], [%s+2048], 128;
    fence.proxy.tensormap::generic.acquire.gpu [%d1], 128;)";
}

/// Loads the last row of %in and one beyond it. Saves the words of shared
/// memory whose number, modulo 4, is below `words`.
static Ran loadPacked(unsigned type, unsigned bytes, unsigned words,
                      const string &arch = "sm_100a", unsigned column = 128) {
  return run(makeMap(type, "%in") +
                 "@%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], " +
                 to_string(bytes) +
                 "; @%first cp.async.bulk.tensor.2d.shared::cluster.global."
                 "mbarrier::complete_tx::bytes [%s], [%d1, {" +
                 to_string(column) +
                 ", 1}], [%bar]; wait(%bar, 0); ld.shared.u32 %r1, [%mine];"
                 "and.b32 %r2, %t, 3; setp.lt.u32 %p0, %r2, " +
                 to_string(words) + "; @%p0 st.global.u32 [%own], %r1;",
             on(arch));
}

TEST(PackedTensorMaps, CountTheBytesWithoutPadding) {
  Ran dense = loadPacked(13, 128, 4), four = loadPacked(14, 128, 2),
      six = loadPacked(15, 192, 3);
  ASSERT_EQ(dense.text + four.text + six.text, "");
  for (unsigned word = 0; word < 32; ++word) {
    unsigned chunk = word / 4, within = word % 4;
    EXPECT_EQ(dense.out[word], word < 16 ? 80 + word : 0);
    EXPECT_EQ(four.out[word], within < 2 ? 80 + 2 * chunk + within : 0);
    EXPECT_EQ(six.out[word], within < 3 ? 88 + 3 * chunk + within : 0);
  }
  EXPECT_THAT(loadPacked(14, 128, 3).text, HasSubstr("uninitialized"));
  EXPECT_THAT(loadPacked(14, 256, 2).text, HasSubstr("deadlock"));
  EXPECT_THAT(loadPacked(14, 128, 2, "sm_100a", 64).text,
              HasSubstr("not a multiple of 128"));
  EXPECT_THAT(loadPacked(13, 128, 4, "sm_90a").text, HasSubstr("need sm_100"));
  EXPECT_THAT(loadPacked(13, 128, 4, "sm_120a").text,
              HasSubstr("only to .shared::cta"));
}

TEST(PackedTensorMaps, StoreSixBitsOfEachByte) {
  auto store = [](unsigned type) {
    return run(makeMap(type, "%out") + R"(
      and.b32 %r1, %t, 3;
      mad.lo.u32 %r1, %r1, 0x04040404, 0xC3C2C1C0;
      st.shared.u32 [%mine], %r1;
      st.shared.u32 [%mine+128], 0;
      fence.proxy.async;
      bar.sync 0;
      @%first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d1, {0, 0}], [%s];
      cp.async.bulk.commit_group;
      cp.async.bulk.wait_group 0;)",
               on("sm_100a"));
  };
  Ran ran = store(15);
  ASSERT_EQ(ran.text, "");
  constexpr uint32_t counting[] = {0x440C2040, 0xA2481C61, 0x3CE34C2C};
  for (unsigned word = 0; word < 32; ++word)
    EXPECT_EQ(ran.out[word], word < 24 ? counting[word % 3] : 0);
  EXPECT_THAT(store(14).text, HasSubstr("can only be loaded"));
}

TEST(PackedTensorMaps, FollowTheDriversRules) {
  Session session({.arch = "sm_100a"});
  auto encode = [&](CUtensorMapDataType type, cuuint64_t extent,
                    cuuint64_t stride, cuuint32_t width,
                    CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_128B) {
    CUtensorMap map;
    cuuint64_t extents[] = {extent, 8};
    cuuint32_t box[] = {width, 8}, steps[] = {1, 1};
    return session.driver.cuTensorMapEncodeTiled(
               &map, type, 2, llvm::bit_cast<void *>(1024l), extents, &stride,
               box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
               CU_TENSOR_MAP_L2_PROMOTION_NONE,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
  };
  CUtensorMapDataType dense = CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B;
  EXPECT_TRUE(encode(dense, 302, 176, 256));
  EXPECT_FALSE(encode(dense, 301, 176, 256));
  EXPECT_FALSE(encode(dense, 302, 176, 48));
  for (CUtensorMapDataType padded : {CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B,
                                     CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B}) {
    EXPECT_TRUE(encode(padded, 256, 192, 128));
    EXPECT_FALSE(encode(padded, 192, 192, 128));
    EXPECT_FALSE(encode(padded, 256, 208, 128));
    EXPECT_FALSE(encode(padded, 256, 192, 64));
    EXPECT_FALSE(encode(padded, 256, 192, 128, CU_TENSOR_MAP_SWIZZLE_64B));
  }
}
