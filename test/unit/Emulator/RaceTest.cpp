//===- RaceTest.cpp - Races between ordinary accesses ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

using namespace truchet::test;
using enum truchet::emulator::FindingKind;

TEST(Race, WarpsNeedABarrier) {
  expectFault(R"(
    st.shared.u32 [%mine], %t; // !
  + bar.sync 0;
    xor.b32 %r1, %mine, 128;
    ld.shared.u32 %r1, [%r1]; // !
    st.global.u32 [%own], %r1;)",
              {.threads = 64}, {Race}, {"put a barrier"});
}

TEST(Race, AWriteMustFollowOtherWarpsReads) {
  expectFault(R"(
    st.shared.u32 [%mine], %t;
    bar.sync 0;
    xor.b32 %r1, %mine, 128;
    ld.shared.u32 %r1, [%r1]; // !
  + bar.sync 0;
    st.shared.u32 [%mine], 100; // !)",
              {.threads = 64}, {Race});
}

TEST(Race, LanesAreNotOrderedByAShuffle) {
  expectFault(R"(
    st.shared.u32 [%mine], %t; // !
    shfl.sync.idx.b32 %r2, %t, 0, 31, -1;
  + bar.warp.sync -1;
    xor.b32 %r1, %mine, 4;
    ld.shared.u32 %r1, [%r1]; // !)",
              {}, {Race}, {"bar.warp.sync"});
}

TEST(Race, AWarpBarrierOrdersOnlyItsMembers) {
  expectFault(R"(
    st.shared.u32 [%mine], %t; // !
    and.b32 %r2, %lane, 16;
    shl.b32 %r2, 0xFFFF, %r2;
    bar.warp.sync %r2;
  - xor.b32 %r1, %mine, 64;
  + xor.b32 %r1, %mine, 32;
    ld.shared.u32 %r1, [%r1]; // !)",
              {}, {Race});
}

TEST(Race, LanesOfOneStoreConflict) {
  expectFault(R"(
  - st.shared.u32 [%s], %t; // !
  + @%first st.shared.u32 [%s], %t;)",
              {}, {Race}, {"lanes 1-31"});
}

TEST(Race, StoresOfOneValueAreOnlyAWarning) {
  expectFault(R"(
  - st.shared.u32 [%s], 7; // !
  + @%first st.shared.u32 [%s], 7;)",
              {.threads = 64}, {Convention}, {"warning"});
}

TEST(Race, IsJudgedByTheByte) {
  expectFault(R"(
    add.u32 %r1, %s, %t;
    st.shared.u8 [%r1], %t; // !
  - ld.shared.u8 %r2, [%r1+1]; // !
  + ld.shared.u8 %r2, [%r1];)",
              {.threads = 64}, {Race});
}

TEST(Race, OneLaneCannotPublishForItsWarp) {
  expectFault(R"(
    @%first mbarrier.init.shared.b64 [%bar], 1;
    bar.sync 0;
    setp.eq.u32 %p0, %warp, 1;
    @%p0 bra CONSUME;
    st.shared.u32 [%mine], %t; // !
    fence.proxy.async;
  + bar.warp.sync -1;
    elect.sync _|%p1, -1;
    @%p1 mbarrier.arrive.shared.b64 _, [%bar];
    ret;
  CONSUME:
    wait(%bar, 0);
    ld.shared.u32 %r1, [%mine+-128]; // !
    st.global.u32 [%own], %r1;)",
              {.threads = 64}, {Race},
              {"warp 0, lanes 1-31", "only another lane"});
}

TEST(Race, ARelaxedArrivalPublishesNothing) {
  expectFault(R"(
    @%first mbarrier.init.shared.b64 [%bar], 64;
    bar.sync 0;
    st.shared.u32 [%mine], %t; // !
  + fence.acq_rel.cta;
    mbarrier.arrive.relaxed.cta.shared.b64 _, [%bar];
    wait(%bar, 0);
    xor.b32 %r1, %mine, 128;
    ld.shared.u32 %r1, [%r1]; // !)",
              {.threads = 64}, {Race}, {"relaxed"});
}

TEST(Race, ARelaxedWaitAcquiresNothing) {
  expectFault(R"(
    @%first mbarrier.init.shared.b64 [%bar], 64;
    bar.sync 0;
    st.shared.u32 [%mine], %t; // !
    mbarrier.arrive.shared.b64 _, [%bar];
    wait.relaxed.cta(%bar, 0);
  + fence.acquire.cta;
    xor.b32 %r1, %mine, 128;
    ld.shared.u32 %r1, [%r1]; // !)",
              {.threads = 64}, {Race});
}

TEST(Race, AnArrivalDoesNotWait) {
  expectFault(R"(
    st.shared.u32 [%mine], %t; // !
    setp.eq.u32 %p0, %warp, 0;
    @%p0 bar.sync 1, 64;
  - @!%p0 bar.arrive 1, 64;
  + @!%p0 bar.sync 1, 64;
    xor.b32 %r1, %mine, 128;
    ld.shared.u32 %r1, [%r1]; // !)",
              {.threads = 64}, {Race});
}

TEST(Race, MatrixLoadsReadOtherLanesWords) {
  expectFault(R"(
    mad.lo.u32 %r1, %lane, 16, %s;
    st.shared.v4.u32 [%r1], {%t, %t, %t, %t}; // !
  + bar.warp.sync -1;
    ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r2, %r3, %r4, %r5}, [%r1]; // !
    stmatrix.sync.aligned.m8n8.x4.shared.b16 [%r1], {%r5, %r4, %r3, %r2};)",
              {}, {Race});
}

TEST(Race, CtasConflictInGlobalMemory) {
  expectFault(R"(
  - @%first st.global.u32 [%out], %cta; // !
  + @%first red.global.add.u32 [%out], %cta;)",
              {.ctas = 40}, {Race}, {"'out'"});
}

TEST(Race, AReaderInOneCtaOfManyIsRemembered) {
  expectFault(R"(
    ld.global.u32 %r1, [%in]; // !
    bar.sync 0;
    setp.eq.and.u32 %p0, %cta, 39, %first;
  - @%p0 st.global.u32 [%in], 5; // !
  + @%p0 st.global.u32 [%in+4], 5;)",
              {.ctas = 40}, {Race});
}

TEST(Race, SoIsTheOnlyReaderOfAByte) {
  expectFault(R"(
    @!%first ret;
    cvt.u64.u32 %d0, %cta;
    add.u64 %d0, %d0, %in;
    ld.global.u8 %r1, [%d0]; // !
    setp.eq.u32 %p0, %cta, 15;
  - @%p0 st.global.u8 [%in+7], 5; // !
  + @%p0 st.global.u8 [%in+15], 5;)",
              {.ctas = 16}, {Race});
}

TEST(Race, AtomicsOfTooNarrowAScopeConflict) {
  expectFault(R"(
  - atom.cta.global.add.u32 %r1, [%out], 1; // !
  + atom.gpu.global.add.u32 %r1, [%out], 1;)",
              {.ctas = 2}, {Race}, {"widen the scope"});
}

/// CTA 1 hands its words to CTA 0 through a flag.
static std::string handOver(const std::string &publish,
                            const std::string &observe) {
  return R"(
    setp.eq.u32 %p0, %cta, 0;
    @%p0 bra CONSUME;
    st.global.u32 [%own], %t; // !
    bar.sync 0;
    @!%first ret;
  )" + publish +
         R"(
    ret;
  CONSUME:
    @!%first bra JOIN;
  SPIN:
  )" + observe +
         R"(
  JOIN:
    bar.sync 0;
    ld.global.u32 %r2, [%own+256]; // !
    st.global.u32 [%own], %r2;)";
}

static const std::string again = "setp.eq.u32 %p1, %r1, 0; @%p1 bra SPIN;";

TEST(Race, AFlagNeedsARelease) {
  expectFault(handOver(R"(- st.relaxed.gpu.global.u32 [%in], 1;
                          + st.release.gpu.global.u32 [%in], 1;)",
                       "ld.acquire.gpu.global.u32 %r1, [%in];" + again),
              {.threads = 64, .ctas = 2}, {Race});
}

TEST(Race, AFlagNeedsAnAcquire) {
  expectFault(handOver("membar.gl; red.global.add.u32 [%in], 1;",
                       "ld.volatile.global.u32 %r1, [%in];" + again +
                           "\n+ fence.acq_rel.gpu;"),
              {.threads = 64, .ctas = 2}, {Race});
}

TEST(Race, AFenceOfTheCtaDoesNotReachAnother) {
  expectFault(handOver(R"(- membar.cta;
                          + membar.gl;
                          atom.global.exch.b32 %r1, [%in], 1;)",
                       "atom.acquire.gpu.global.or.b32 %r1, [%in], 0;" + again),
              {.threads = 64, .ctas = 2}, {Race});
}

TEST(Race, TheLastCtaToDrawATicketSeesAllOthers) {
  expectFault(R"(
    @!%first ret;
    st.global.u32 [%own], %cta; // !
  - atom.acquire.gpu.global.add.u32 %r1, [%in], 1;
  + atom.acq_rel.gpu.global.add.u32 %r1, [%in], 1;
    setp.ne.u32 %p0, %r1, 49;
    @%p0 ret;
  NEXT:
    mad.wide.u32 %d0, %r1, 128, %out;
    ld.global.u32 %r2, [%d0]; // !
    sub.s32 %r1, %r1, 1;
    setp.ge.s32 %p0, %r1, 0;
    @%p0 bra NEXT;)",
              {.ctas = 50}, {Race});
}

TEST(Race, ALockOrdersTheLanesOfAWarp) {
  expectFault(R"(
  LOCK:
    atom.acquire.gpu.global.cas.b32 %r1, [%in], 0, 1;
    setp.ne.u32 %p0, %r1, 0;
    @%p0 bra LOCK;
    ld.global.u32 %r2, [%out];
    add.u32 %r2, %r2, 1;
    st.global.u32 [%out], %r2; // !
  - st.relaxed.gpu.global.u32 [%in], 0;
  + st.release.gpu.global.u32 [%in], 0;)",
              {.threads = 64, .ctas = 2}, {Race});
}

static const std::string peerAddresses = R"(
    xor.b32 %r0, %rank, 1;
    mapa.shared::cluster.u32 %r10, %mine, %r0;
    mapa.shared::cluster.u32 %r11, %bar, %r0;)";
static const std::string clusterSync =
    "barrier.cluster.arrive; barrier.cluster.wait;";

TEST(Race, ARelaxedClusterBarrierPublishesNothing) {
  expectFault(peerAddresses + R"(
    st.shared.u32 [%mine], %t; // !
  - barrier.cluster.arrive.relaxed;
  + barrier.cluster.arrive;
    barrier.cluster.wait;
    ld.shared::cluster.u32 %r1, [%r10]; // !
  )" + clusterSync,
              {.cluster = 2}, {Race});
}

static std::string storeRemotely(const std::string &signal) {
  return peerAddresses + "@%first mbarrier.init.shared.b64 [%bar], 32;" +
         clusterSync + "\n st.shared::cluster.u32 [%r10], %t; // !\n" + signal +
         "\n ld.shared.u32 %r1, [%mine]; // !";
}

TEST(Race, ARemoteArrivalNeedsTheClusterScope) {
  expectFault(storeRemotely(R"(
  - mbarrier.arrive.shared::cluster.b64 _, [%r11];
  + mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r11];
    wait.acquire.cluster(%bar, 0);)"),
              {.cluster = 2}, {Race}, {"scope"});
}

TEST(Race, SoDoesTheWaitForIt) {
  expectFault(storeRemotely(R"(
    mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r11];
  - wait(%bar, 0);
  + wait.acquire.cluster(%bar, 0);)"),
              {.cluster = 2}, {Race});
}

TEST(Lifetime, APeerMustHaveStarted) {
  expectFault(peerAddresses + "\n+" + clusterSync +
                  "\n st.shared::cluster.u32 [%r10], %t; // !\n" + clusterSync,
              {.cluster = 2}, {Lifetime}, {"not have started"});
}

TEST(Lifetime, APeerMustNotHaveLeft) {
  expectFault(peerAddresses + "@%first mbarrier.init.shared.b64 [%bar], 1;" +
                  clusterSync + R"(
    @%first mbarrier.arrive.shared::cluster.b64 _, [%r11]; // !
  + wait(%bar, 0);)",
              {.cluster = 2}, {Lifetime}, {"exit"});
}
