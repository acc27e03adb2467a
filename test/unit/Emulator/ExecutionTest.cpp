//===- ExecutionTest.cpp - What kernels compute ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include <set>

using namespace truchet::emulator;
using namespace truchet::test;
using testing::HasSubstr;

/// Expects each thread to leave `expected(thread)` in %r1.
static void expectResult(const std::string &body,
                         const std::function<uint32_t(unsigned)> &expected,
                         Conditions conditions = {}) {
  for (uint64_t seed : {0, 1}) {
    conditions.options = {.check = seed != 0, .seed = seed};
    Ran ran = run(body + "\n st.global.u32 [%own], %r1;", conditions);
    ASSERT_EQ(ran.text, "");
    unsigned ctas = std::max(conditions.ctas, conditions.cluster);
    for (unsigned thread = 0; thread < conditions.threads * ctas; ++thread)
      ASSERT_EQ(ran.out[thread], expected(thread)) << "thread " << thread;
  }
}

TEST(Divergence, LanesRejoinWhereverTheTextPutsAnArm) {
  expectResult(R"(
    mov.u32 %r2, %lane;
    setp.lt.u32 %p0, %lane, 7;
    @%p0 bra ARM;
  JOIN:
    activemask.b32 %r1;
    add.u32 %r1, %r1, %r2;
    bra END;
  ARM:
    sub.u32 %r2, %r2, 1;
    setp.lt.s32 %p0, %r2, 0;
    @%p0 bra JOIN;
    bra ARM;
  END:)",
               [](unsigned lane) { return lane < 7 ? -2 : lane - 1; });
}

TEST(Divergence, ALaneCanSpinOnAnotherOfItsWarp) {
  expectResult(R"(
  SPIN:
    ld.acquire.gpu.global.u32 %r1, [%in];
    add.u32 %r2, %r1, %t;
    setp.ne.u32 %p0, %r2, 63;
    @%p0 bra SPIN;
    red.release.gpu.global.add.u32 [%in], 1;)",
               [](unsigned thread) { return 63 - thread; }, {.threads = 64});
}

TEST(Divergence, EvenByWeakLoads) {
  Ran ran = run(R"(
    @%first bra SET;
  SPIN:
    ld.global.u32 %r1, [%in];
    setp.eq.u32 %p0, %r1, 0;
    @%p0 bra SPIN;
  SET:
    st.global.u32 [%in], 1;)",
                {.options = {}});
  EXPECT_EQ(ran.text, "");
}

TEST(Divergence, LanesShuffleAcrossTwoInstructions) {
  expectResult(
      R"(
    add.u32 %r2, %lane, 100;
    setp.lt.u32 %p0, %lane, 16;
    @%p0 bra LOW;
    shfl.sync.bfly.b32 %r3, %r2, 16, 31, -1;
    mov.u32 %r1, %r3;
    bra END;
  LOW:
    shfl.sync.bfly.b32 %r1, %lane, 16, 31, -1;
  END:)",
      [](unsigned lane) { return lane < 16 ? lane + 116 : lane - 16; });
}

TEST(Divergence, ABarrierCountsOnlyLiveThreads) {
  Ran ran = run(R"(
    setp.ge.u32 %p0, %t, 40;
    @%p0 ret;
    setp.ge.u32 %p1, %t, 10;
    bar.red.popc.u32 %r1, 0, %p1;
    st.global.u32 [%own], %r1;)",
                {.threads = 100});
  EXPECT_EQ(ran.text, "");
  EXPECT_EQ(ran.out[39], 30u);
}

TEST(Control, CallsPassValuesAndFramesToFunctions) {
  expectResult(R"(
    .local .align 4 .b8 cell[4];
    cvta.local.u64 %d0, cell;
    st.u32 [%d0], %t;
    setp.lt.u32 %p0, %lane, 9;
    mov.u64 %d1, twice;
    @%p0 mov.u64 %d1, next;
    {
      .param .b64 argument;
      .param .b32 result;
      st.param.b64 [argument], %d0;
      any: .callprototype (.param .b32 _) _ (.param .b64 _);
      call (result), %d1, (argument), any;
      ld.param.b32 %r1, [result];
    })",
               [](unsigned lane) { return lane < 9 ? lane + 1 : 2 * lane; },
               {.declarations = R"(
    .func (.param .b32 y) twice(.param .b64 x) {
      .reg .b64 a; .reg .b32 v;
      ld.param.b64 a, [x]; ld.u32 v, [a]; add.u32 v, v, v; st.param.b32 [y], v; ret;
    }
    .func (.param .b32 y) next(.param .b64 x) {
      .reg .b64 a; .reg .b32 v;
      ld.param.b64 a, [x]; ld.u32 v, [a]; add.u32 v, v, 1; st.param.b32 [y], v;
    })"});
}

TEST(Control, AnIndexPicksABranch) {
  expectResult(R"(
    and.b32 %r2, %lane, 1;
    table: .branchtargets EVEN, ODD;
    brx.idx %r2, table;
  ODD:
    ld.const.u32 %r1, [values+4];
    bra END;
  EVEN:
    ld.const.u32 %r1, [values];
  END:)",
               [](unsigned lane) { return lane % 2 ? 20 : 10; },
               {.declarations = ".const .u32 values[] = {10, 20};"});
}

TEST(Control, PrintsInTheOrderOfTheGrid) {
  // The format is "%03d %.1f%% %n\n"; the last conversion must stay text.
  Ran ran = run(R"(
    @!%first ret;
    .local .align 8 .b8 values[16];
    st.local.u32 [values], %cta;
    st.local.f64 [values+8], 2.5;
    cvta.local.u64 %d0, values;
    cvta.global.u64 %d1, format;
    .param .b64 a;
    .param .b64 b;
    st.param.b64 [a], %d1;
    st.param.b64 [b], %d0;
    call vprintf, (a, b);)",
                {.ctas = 3, .declarations = R"(
    .extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 v);
    .global .b8 format[16] = {37,48,51,100,32,37,46,49,102,37,37,32,37,110,10};)"});
  EXPECT_EQ(ran.printed, "000 2.5% %n\n001 2.5% %n\n002 2.5% %n\n");
}

TEST(Collectives, VoteMatchAndReduceWithinTheirMasks) {
  std::string halves = "and.b32 %r2, %lane, 16; shl.b32 %r2, 0xFFFF, %r2;";
  expectResult(halves + "redux.sync.add.u32 %r1, %lane, %r2;",
               [](unsigned lane) { return lane < 16 ? 120 : 376; });
  expectResult(
      halves +
          "setp.gt.u32 %p0, %lane, 13; vote.sync.ballot.b32 %r1, !%p0, %r2;",
      [](unsigned lane) { return lane < 16 ? 0x3FFF : 0; });
  expectResult("shr.u32 %r2, %lane, 2; match.any.sync.b32 %r1, %r2, -1;",
               [](unsigned lane) { return 15u << lane / 4 * 4; });
  expectResult("shfl.sync.up.b32 %r1, %lane, 3, 0x1800, -1;",
               [](unsigned lane) { return lane % 8 < 3 ? lane : lane - 3; });
}

TEST(Atomics, LoseNoUpdateAcrossHostThreads) {
  Ran ran =
      run("red.global.add.u32 [%out], %t; red.global.add.f32 [%out+4], 0.5;"
          "atom.global.max.s32 %r1, [%out+8], %cta;",
          {.threads = 64, .ctas = 200, .options = {.hostThreads = 4}});
  EXPECT_EQ(ran.out[0], 200u * 63 * 32);
  EXPECT_EQ(llvm::bit_cast<float>(ran.out[1]), 6400);
  EXPECT_EQ(ran.out[2], 199u);
}

TEST(Schedule, ASeedVariesItReproducibly) {
  auto draw = [](uint64_t seed) {
    return run("atom.global.add.u32 %r1, [%in], 1; st.global.u32 [%own], %r1;",
               {.threads = 128, .ctas = 8, .options = {.seed = seed}})
        .out;
  };
  EXPECT_EQ(draw(1), draw(1));
  EXPECT_EQ(std::set({draw(1), draw(2), draw(3)}).size(), 3u);
}

static const std::string barrier = R"(
    @%first mbarrier.init.shared.b64 [%bar], 1;
    fence.mbarrier_init.release.cluster;
    barrier.cluster.arrive;
    barrier.cluster.wait;)";

TEST(Tma, SwizzlesFillsAndMulticasts) {
  expectResult(
      barrier + R"(
    @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 1024;
    setp.eq.and.u32 %p0, %rank, 1, %first;
    @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes)"
                R"(.multicast::cluster [%s], [%map, {40, -2}], [%bar], 3;
    wait(%bar, 0);
    ld.shared.u32 %r1, [%mine];)",
      [](unsigned thread) {
        int row = thread % 256 / 32, column = (thread % 32) ^ 4 * row;
        return row < 2 || column >= 24 ? 0 : (row - 2) * 64 + 40 + column;
      },
      {.threads = 256, .cluster = 2});
}

TEST(Tma, ReducesAndDropsWhatOverhangs) {
  expectResult(R"(
    st.shared.u32 [%mine], 1000;
    fence.proxy.async;
    bar.sync 0;
    @%first cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group
        [%map, {60, 62}], [%s];
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group 0;
    bar.sync 0;
    mad.wide.u32 %d0, %t, 4, %in;
    ld.global.u32 %r1, [%d0+15360];)",
               [](unsigned thread) {
                 return 3840 + thread +
                        (thread >= 128 && thread % 64 >= 60 ? 1000 : 0);
               },
               {.threads = 256});
}

TEST(Cluster, CopiesAndStoresReachAPeer) {
  expectResult(
      "st.shared.u32 [%mine], %rank; fence.proxy.async;" + barrier + R"(
    xor.b32 %r0, %rank, 1;
    mapa.shared::cluster.u32 %r2, %mine, %r0;
    mapa.shared::cluster.u32 %r3, %bar, %r0;
    @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 256;
    @%first cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes
        [%r2+128], [%s], 128, [%r3];
    st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r2+256], %t, [%r3];
    wait(%bar, 0);
    ld.shared.u32 %r4, [%mine+128];
    ld.shared.u32 %r5, [%mine+256];
    mad.lo.u32 %r1, %r4, 100, %r5;
    barrier.cluster.arrive;
    barrier.cluster.wait;)",
      [](unsigned thread) { return thread < 32 ? 100 + thread : thread - 32; },
      {.cluster = 2});
}

TEST(AsynchronousWork, StaysPendingUntilItIsAwaited) {
  Ran ran = run(R"(
    st.shared.u32 [%mine], 7;
    cp.async.ca.shared.global [%mine], [%in+12], 4;
    cp.async.commit_group;
    ld.shared.u32 %r1, [%mine];
    cp.async.wait_group 0;
    ld.shared.u32 %r2, [%mine];
    mad.lo.u32 %r1, %r1, 10, %r2;
    st.global.u32 [%own], %r1;)",
                {.options = {}});
  EXPECT_EQ(ran.out[0], 73u);
}

TEST(Wgmma, HonoursItsScales) {
  // B is all 2.0 and A all 3.0, so one product is 96.
  std::string multiply = "wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 "
                         "{%r1, %r2, %r3, %r4}, {%r5, %r5, %r5, %r5}, %d0, ";
  expectResult(R"(
    st.shared.u32 [%mine], 0x40004000;
    fence.proxy.async;
    bar.sync 0;
    bfe.u32 %r6, %s, 4, 14;
    mov.b64 %d0, {%r6, 0};
    mov.u32 %r5, 0x40404040;
    setp.lt.u32 %p0, %warp, 4;
    wgmma.fence.sync.aligned;)" +
                   multiply + "0, 1, 1, 0;" + multiply + "1, -1, -1, 0;" +
                   multiply +
                   R"(%p0, -1, 1, 0;
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 0;)",
               [](unsigned thread) {
                 return llvm::bit_cast<uint32_t>(thread < 128 ? 96.0f : -96.0f);
               },
               {.threads = 256});
}

TEST(NotModelled, IsNamedWhenReached) {
  std::string sample = "tex.1d.v4.s32.s32 {%r1, %r2, %r3, %r4}, [%d0, {%r0}];";
  Ran ran = run(sample);
  EXPECT_EQ(ran.results.getOutcome(), Outcome::NotModelled);
  EXPECT_THAT(ran.text, HasSubstr("'tex.1d.v4.s32.s32'"));
  EXPECT_EQ(run("ret;" + sample).text, "");
  EXPECT_THAT(run("ld.global.frob.u32 %r1, [%in];").text, HasSubstr("'.frob'"));
}

TEST(Trap, EndsTheLaunch) {
  Ran ran = run("\n@%first trap;");
  EXPECT_EQ(ran.results.getOutcome(), Outcome::Faulty);
  EXPECT_THAT(ran.text, HasSubstr("k.ptx:2:1: error: the kernel ran 'trap'"));
}
