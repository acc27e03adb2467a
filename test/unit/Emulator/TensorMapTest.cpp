//===- TensorMapTest.cpp - The bytes of a tensor map, and edits of them ---===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

using namespace truchet::test;
using enum truchet::emulator::FindingKind;
using std::string;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(TensorMap, IsEncodedAsByTheDriver) {
  Session session;
  alignas(64) std::array<uint32_t, 32> words;
  cuuint64_t extents[] = {100, 0x12345678, 7};
  cuuint64_t strides[] = {0x400, 0xAB'1234'5670};
  cuuint32_t box[] = {16, 256, 3}, steps[] = {1, 8, 2};
  ASSERT_FALSE(session.driver.cuTensorMapEncodeTiled(
      reinterpret_cast<CUtensorMap *>(words.data()),
      CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, 3,
      llvm::bit_cast<void *>(0x7'0000'0010l), extents, strides, box, steps,
      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_64B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA));
  uint32_t options =
      2 << 4 | 7 << 7 | 2 << 13 | 1 << 15 | 1 << 16 | 2 << 17 | 1 << 21;
  EXPECT_EQ(words, (std::array<uint32_t, 32>{0x10, 7, options, 0x40, 0xB1234567,
                                             0, 0, 0xA0, 99, 0x12345677, 6, 0,
                                             0, 15 << 24 | 1 << 6 | 7 << 3,
                                             0x02FF, 0, 4 * 16 * 32, 0, 512}));
}

static const string initialize = R"(
    @%first mbarrier.init.shared.b64 [%bar], 1;
    @%first mbarrier.init.shared.b64 [%bar+8], 1;
    fence.mbarrier_init.release.cluster;
    add.u64 %d1, %out, 1024;)";
/// Copies the draft at %s+2048 to %d1.
static const string publish =
    " bar.sync 0; "
    "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic."
    "release.gpu.sync.aligned [%d1], [%s+2048], 128;"
    " fence.proxy.tensormap::generic.acquire.gpu [%d1], 128;";

static string replace(const string &field, const string &operands) {
  return " @%first tensormap.replace.tile." + field + ".shared::cta.b1024" +
         (field == "global_address" || field == "global_stride" ? ".b64"
                                                                : ".b32") +
         " [%s+2048], " + operands + ";";
}

/// A draft that is written word by word, as by CuTe DSL: %in as 64 rows of 64,
/// with boxes of 2 by 4.
static const string draft = R"(
    st.shared.u32 [%mine+2048], 0;
    bar.sync 0;
    @%first st.shared.u64 [%s+2048], %in;
    @%first st.shared.v2.u32 [%s+2056], {0x112, 16};
    @%first st.shared.v2.u32 [%s+2080], {63, 63};
    @%first st.shared.u32 [%s+2100], 0x03000000;
    @%first st.shared.u32 [%s+2104], 1;)";

static string load(const string &barrier = "%bar") {
  return " @%first mbarrier.arrive.expect_tx.shared.b64 _, [" + barrier +
         "], 32; @%first cp.async.bulk.tensor.2d.shared::cluster.global."
         "mbarrier::complete_tx::bytes [%s" +
         (barrier == "%bar" ? "" : "+128") + "], [%d1, {4, 1}], [" + barrier +
         "];";
}

static Ran loadAfter(const string &edits) {
  Ran ran = run(initialize + draft + edits + publish + load() + R"(
    wait(%bar, 0);
    setp.lt.u32 %p0, %t, 8;
    @%p0 ld.shared.u32 %r1, [%mine];
    @%p0 st.global.u32 [%own], %r1;)");
  ran.out.resize(8);
  return ran;
}

TEST(TensorMap, NeedsNoEncoder) {
  EXPECT_THAT(loadAfter("").out,
              ElementsAre(68, 69, 70, 71, 132, 133, 134, 135));
  EXPECT_THAT(loadAfter(replace("global_stride", "0, 32") +
                        replace("global_dim", "0, 7"))
                  .out,
              ElementsAre(12, 13, 14, 0, 20, 21, 22, 0));
}

TEST(TensorMap, KeepsNoValueThatItHasNoRoomFor) {
  EXPECT_THAT(loadAfter(replace("global_stride", "0, 40")).text,
              HasSubstr("40 bytes, is not a multiple of 16"));
  EXPECT_THAT(loadAfter(replace("box_dim", "1, 258")).text,
              HasSubstr("258 is not between 1 and 256"));
}

TEST(TensorMap, IsNotRewrittenUnderALoad) {
  for (string cure : {"wait(%bar, 0);", "cp.async.bulk.commit_group;"
                                        "cp.async.bulk.wait_group.read 0;"})
    expectFault(initialize + draft + publish + "\n" + load() + " // !\n+" +
                    cure + "\n" + publish + " // !\n wait(%bar, 0);",
                {}, {Race},
                {"as its tensor map", "wait for the copy's mbarrier"});
}

TEST(TensorMap, IsHeldByALaterLoadThanTheOneAwaited) {
  expectFault(initialize + draft + publish + load() + "\n" + load("%bar+8") +
                  R"( // !
    wait(%bar, 0);
  + wait(%bar+8, 0);
    @%first tensormap.replace.tile.global_dim.global.b1024.b32 [%d1], 1, 9; // !
    wait(%bar+8, 0);)",
              {}, {Race});
}

TEST(TensorMap, IsNotRewrittenUnderAStore) {
  expectFault(initialize + draft +
                  "st.shared.u32 [%mine], 1; fence.proxy.async;" + publish + R"(
    @%first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d1, {0, 0}], [%s]; // !
    cp.async.bulk.commit_group;
  + cp.async.bulk.wait_group.read 0;
  )" + publish + " // !\n cp.async.bulk.wait_group 0;",
              {}, {Race}, {"as its tensor map"});
}

TEST(TensorMap, ACopyOverItsDraftWithoutAFenceIsAWarning) {
  expectOnlyWarned(initialize + draft + replace("global_dim", "1, 9") +
                       publish + R"(
  - @%first st.shared.u32 [%s+2048], 0;
    bar.sync 0;
    @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 16;
    @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s+2048], [%in], 16, [%bar];
    wait(%bar, 0);)",
                   {}, "draft of a tensor map", {ProxyFence});
}
