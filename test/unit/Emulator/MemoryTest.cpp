//===- MemoryTest.cpp - Bad addresses and undefined data ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

using namespace truchet::test;
using enum truchet::emulator::FindingKind;
using testing::HasSubstr;

TEST(Bounds, OfGlobalMemory) {
  expectFault(R"(
  - st.global.u32 [%own+16260], 1; // !
  + st.global.u32 [%own+16256], 1;)",
              {}, {OutOfBounds}, {"byte 16384 of 'out'", "lane 31"});
}

TEST(Bounds, AnOffsetThatWrapsIsBlamedOnItsTensor) {
  expectFault(R"(
  - mul.lo.s32 %r1, 524288, 4096;
  + mov.s32 %r1, 0;
    mad.wide.s32 %d0, %r1, 2, %in;
    ld.global.u16 %h0, [%d0]; // !)",
              {}, {OutOfBounds}, {"'in'", "64 bits"});
}

TEST(Bounds, OfEveryOtherSpace) {
  for (const char *access :
       {"ld.shared.u32 %r1, [%bar+64];", "ld.shared.u32 %r1, [%s+-4];",
        "ld.u32 %r1, [0];", "ld.param.u32 %r1, [map+128];",
        ".local .b32 frame[4]; ld.local.u32 %r1, [frame+16];",
        "mapa.shared::cluster.u32 %r1, %s, 1; ld.shared::cluster.u32 %r1, "
        "[%r1];",
        "cp.async.bulk.global.shared::cta.bulk_group [%out+16], [%s], 16384;",
        "mov.b64 %d0, 0x3FFF; "
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 "
        "{%r1, %r2, %r3, %r4}, %d0, %d0, 0, 1, 1, 0, 0; "
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"}) {
    Ran ran = run(access, {.threads = 128, .options = {}});
    ASSERT_EQ(ran.results.findings.size(), 1u) << access;
    EXPECT_EQ(ran.results.findings[0].kind, OutOfBounds) << ran.text;
  }
}

TEST(Alignment, OfAVector) {
  expectFault(R"(
  - ld.global.v4.u32 {%r1, %r2, %r3, %r4}, [%in+8]; // !
  + ld.global.v2.u32 {%r1, %r2}, [%in+8];)",
              {}, {Misaligned}, {"multiple of 16"});
}

TEST(Alignment, OfATensorCopy) {
  std::string start = "@!%first ret; mbarrier.init.shared.b64 [%bar], 1; "
                      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier:"
                      ":complete_tx::bytes ";
  EXPECT_THAT(run(start + "[%s+16], [%map, {0, 0}], [%bar];").text,
              HasSubstr("multiple of 128"));
  EXPECT_THAT(run(start + "[%s], [%map, {1, 0}], [%bar];").text,
              HasSubstr("coordinate 1"));
}

static const std::string halfWritten = R"(
    setp.lt.u32 %p0, %lane, 16;
    @%p0 st.shared.u32 [%mine], %t;
    ld.shared.u32 %r1, [%mine]; // !
)";

TEST(Uninitialized, DataMayBeSelectedAwayButNotMultipliedAway) {
  expectFault(halfWritten + R"(
    selp.f32 %r2, 1.0, 0.0, %p0;
  - mul.f32 %r1, %r1, %r2;
  + selp.f32 %r1, %r1, 0.0, %p0;
    st.global.u32 [%own], %r1; // !)",
              {}, {Uninitialized},
              {"byte 64 of dynamic shared memory", "'out'"});
}

TEST(Uninitialized, DataMayBeMaskedAway) {
  expectFault(halfWritten + R"(
    selp.b32 %r2, -1, 0, %p0;
  - or.b32 %r1, %r1, %r2;
  + and.b32 %r1, %r1, %r2;
    st.global.u32 [%own], %r1; // !)",
              {}, {Uninitialized});
}

TEST(Uninitialized, IsFollowedByTheByte) {
  expectFault(R"(
    st.shared.u16 [%mine], 1;
    ld.shared.u32 %r1, [%mine]; // !
    add.f16x2 %r1, %r1, %r1;
    prmt.b32 %r1, %r1, 0, 0x1032;
    shr.u32 %r2, %r1, 16;
    mov.b32 {%h0, %h1}, %r1;
    st.global.u32 [%own], %r2;
  - cvt.f32.f16 %r3, %h0;
  + cvt.f32.f16 %r3, %h1;
    st.global.u32 [%own], %r3; // !)",
              {}, {Uninitialized});
}

TEST(Uninitialized, IsFollowedThroughShufflesMemoryAndTma) {
  expectFault(halfWritten + R"(
  - shfl.sync.idx.b32 %r1, %r1, 16, 31, -1;
  + shfl.sync.idx.b32 %r1, %r1, 15, 31, -1;
    st.shared.u32 [%mine+1024], %r1;
    fence.proxy.async;
    bar.sync 0;
    @%first cp.async.bulk.global.shared::cta.bulk_group [%out], [%s+1024], 128; // !
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group 0;)",
              {}, {Uninitialized});
}

TEST(Uninitialized, ARowOfAnMmaSpoilsOnlyThatRow) {
  expectFault(halfWritten + R"(
    mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%r4, %r5, %r6, %r7},
        {%r1, %t}, {0}, {0.0, 0.0, 0.0, 0.0};
    st.global.u32 [%own], %r6;
    @%p0 st.global.u32 [%own], %r4;
  - st.global.u32 [%own], %r5; // !)",
              {}, {Uninitialized});
}

TEST(Uninitialized, MustNotSteer) {
  expectFault(halfWritten + R"(
  + @!%p0 ret;
    setp.eq.u32 %p1, %r1, 3;
    @%p1 bra END; // !
  END:)",
              {}, {Uninitialized}, {"decides"});
  expectFault(halfWritten + R"(
  + @!%p0 ret;
    mad.wide.u32 %d0, %r1, 4, %in;
    ld.global.u32 %r2, [%d0]; // !)",
              {}, {Uninitialized}, {"address"});
}

TEST(Uninitialized, IsPoisonWithoutChecks) {
  Ran ran = run("ld.shared.u32 %r1, [%mine]; st.global.u32 [%own], %r1;",
                {.options = {}});
  EXPECT_EQ(ran.text, "");
  EXPECT_EQ(ran.out[0], 0xFFFFFFFF);
}
