//===- LeniencyTest.cpp - What proven kernels get away with ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

using namespace truchet::test;
using enum truchet::emulator::FindingKind;

TEST(Leniency, WarpsLetThemselvesThroughABarrier) {
  expectOnlyWarned(R"(
    bar.arrive 3, 128;
  - bar.arrive 3, 128;
  + bar.sync 3, 128;)",
                   {.threads = 64}, "a second time", {NamedBarrier});
}

TEST(Leniency, ButNotIfOtherWarpsMayBeCounted) {
  expectOnlyWarned(R"(
    setp.lt.u32 %p0, %warp, 2;
    @%p0 bar.arrive 3, 128;
  + @!%p0 ret;
    bar.sync 3, 128;)",
                   {.threads = 128}, "a second time", {NamedBarrier, Hang});
}

TEST(Leniency, AWarpgroupArrivesAndOneOfItsWarpsWaits) {
  expectOnlyWarned(R"(
    setp.eq.u32 %p0, %warp, 0; setp.eq.u32 %p1, %warp, 1;
  + bar.arrive 3, 160;
  - @!%p1 bar.arrive 3, 160;
  - @%p1 bar.sync 3, 160;
    @%p0 bar.sync 3, 160;)",
                   {.threads = 128}, "a second time", {NamedBarrier});
  expectOnlyWarned(R"(
    setp.eq.u32 %p0, %warp, 1;
  + setp.lt.u32 %p1, %warp, 4;
  - setp.gt.u32 %p1, %warp, 0;
    @%p1 bar.arrive 3, 160;
    @%p0 bar.sync 3, 160;)",
                   {.threads = 160}, "a second time", {NamedBarrier});
}

TEST(Leniency, OneWarpArrivesAndItsWarpgroupWaits) {
  expectOnlyWarned(R"(
  + setp.lt.u32 %p0, %warp, 1;
  - setp.lt.u32 %p0, %warp, 2;
    @%p0 bar.arrive 3, 160;
    bar.sync 3, 160;)",
                   {.threads = 128}, "a second time", {NamedBarrier, Hang});
}

TEST(Leniency, TheLanesOfAWarpInitializeAnMbarrierAlike) {
  expectOnlyWarned(R"(
  - add.u32 %r1, %lane, 1;
  + mov.u32 %r1, 4;
    mbarrier.init.shared.b64 [%bar], %r1;)",
                   {}, "several lanes", {Mbarrier});
}

TEST(Leniency, CtasStoreTheSameValue) {
  expectOnlyWarned(R"(
    mad.wide.u32 %d0, %t, 4, %out;
  - add.u32 %t, %t, %cta;
    st.global.u32 [%d0], %t;)",
                   {.threads = 256, .ctas = 64}, "the same value", {Race});
  expectOnlyWarned(R"(
    @%first st.global.u32 [%out], 9;
  - @%first ld.global.u32 %r1, [%out];)",
                   {.ctas = 2}, "the same value", {Race});
}

TEST(Leniency, WarpsGiveBackDifferentNumbersOfRegisters) {
  std::string first = R"(
    setp.eq.u32 %p0, %warp, 2;
    @%p0 setmaxnreg.dec.sync.aligned.u32 32;)";
  Conditions conditions{.threads = 128, .directives = ".maxnreg 96"};
  expectOnlyWarned(first + R"(
  - @!%p0 setmaxnreg.inc.sync.aligned.u32 96;
  + @!%p0 setmaxnreg.dec.sync.aligned.u32 64;)",
                   conditions, "another of its warpgroup", {Divergence});
  expectOnlyWarned(first + R"(
    @!%p0 setmaxnreg.dec.sync.aligned.u32 64;
    barrier.sync 0;
  - setmaxnreg.inc.sync.aligned.u32 72;)",
                   conditions, "another of its warpgroup", {Divergence});
}

/// Each of five CTAs stores its words and draws a ticket. The last reads all of
/// the words, and resets the counter.
static std::string sumInLastCta(const std::string &publish,
                                const std::string &afterTicket = "") {
  return publish + R"(
    @%first atom.global.inc.u32 %r1, [%in], 100;
  )" + afterTicket +
         R"(
    setp.eq.and.u32 %p0, %r1, 4, %first;
    bar.red.or.pred %p0, 0, %p0;
    @!%p0 ret;
    mad.wide.u32 %d0, %t, 20, %out;
    ld.global.u32 %r2, [%d0]; // !
    @%first st.global.u32 [%in], 0;)";
}
static const std::string storeOwn =
    "mov.u32 %r1, 0; st.global.u32 [%own], %cta;";

TEST(Leniency, TheLastCtaReadsWithNoFenceAfterItsTicket) {
  Conditions conditions{.threads = 64, .ctas = 5};
  std::string words = "no fence after this thread's own ticket";
  expectOnlyWarned(sumInLastCta(storeOwn + "\n+ membar.gl;\n bar.sync 0;"),
                   conditions, words, {Race});
  expectOnlyWarned(sumInLastCta("- membar.gl;\n" + storeOwn +
                                "\n+ membar.gl;\n bar.sync 0;"),
                   conditions, words, {Race});
  expectOnlyWarned(sumInLastCta(storeOwn + "membar.gl;\n+ bar.sync 0;"),
                   conditions, words, {Race});
  expectFault(sumInLastCta(storeOwn + "membar.gl; bar.sync 0;", "+ membar.gl;"),
              conditions, {Convention}, {"__threadfence"});
}

TEST(Leniency, AnAsyncStoreRefillsASlotAfterAnArrivalOfCtaScope) {
  std::string fill = R"(
    mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%r11], 8;
    st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%r10], {%t, %t}, [%r11];)";
  expectOnlyWarned(R"(
    mbarrier.init.shared.b64 [%bar], 1;
    barrier.cluster.arrive; barrier.cluster.wait;
    xor.b32 %r0, %rank, 1;
    mapa.shared::cluster.u32 %r10, %s, %r0;
    mapa.shared::cluster.u32 %r11, %bar, %r0;
    setp.eq.u32 %p0, %rank, 0;
    @%p0 bra FILL;
    wait(%bar, 0);
  + ld.shared.u32 %r1, [%s+4];
    mbarrier.arrive.shared::cluster.b64 _, [%r11];
  - ld.shared.u32 %r1, [%s+4];
    wait(%bar, 1);
    bra END;
  FILL:)" + fill + "wait(%bar, 0);" +
                       fill + R"(
  END:
    barrier.cluster.arrive; barrier.cluster.wait;)",
                   {.threads = 1, .cluster = 2}, "not released to the cluster",
                   {Race});
}

/// Triton's way with a tile of 16 elements and a CTA of two warps.
static const std::string replicatedLoad = R"(
    and.b32 %r0, %t, 15;
    mad.wide.u32 %d0, %r0, 4, %out;
    setp.lt.u32 %p0, %t, 16;
    ld.global.u32 %r1, [%d0]; // !
    add.u32 %r2, %r1, 1;
    @%p0 st.global.u32 [%d0], %r2; // !
    @%p0 st.global.u32 [%d0 + 64], %r1;)";

TEST(Leniency, ThreadsDropWhatTheyLoadedInARace) {
  for (const char *use :
       {"st.shared.u32 [%mine], %r1;", "@!%p0 st.shared.u32 [%mine], %r2;",
        "setp.eq.u32 %p1, %r1, 9; @%p1 trap;"})
    expectFault(replicatedLoad + "\n  - " + use, {.threads = 64}, {Race});
}

TEST(Leniency, ThreadsBranchOnWhatTheyDropBeforeTheyExit) {
  expectFault(R"(
    and.b32 %r0, %t, 15;
    mad.wide.u32 %d0, %r0, 4, %out;
    setp.lt.u32 %p0, %t, 16;
    ld.global.u32 %r1, [%d0]; // !
  again:
    add.u32 %r1, %r1, 1;
    setp.lt.u32 %p1, %r1, 3;
    @%p1 bra again;
    @%p0 st.global.u32 [%d0], %r1; // !
  - @!%p0 st.global.u32 [%own + 256], %r1;)",
              {.threads = 64}, {Race});
}

TEST(Leniency, ButAShuffleKeepsTheValue) {
  expectFault(R"(
    setp.lt.u32 %p0, %t, 32;
    and.b32 %r0, %t, 31;
    mad.wide.u32 %d0, %r0, 4, %out;
    setp.eq.u32 %p1, %t, 33;
    @%p1 st.global.u32 [%d0], %t; // !
  + bar.sync 0;
    @%p0 ld.global.u32 %r1, [%d0]; // !
    shfl.sync.bfly.b32 %r2, %r1, 1, 31, -1;
    @%first st.global.u32 [%out + 256], %r2;)",
              {.threads = 64}, {Race});
}
