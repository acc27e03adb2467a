//===- AsyncTest.cpp - Faults of asynchronous work ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

using namespace truchet::test;
using enum truchet::emulator::FindingKind;

/// Barriers of count 1 at %bar, and of count `second` at %bar+8.
static std::string initialize(unsigned second = 1) {
  return "@%first mbarrier.init.shared.b64 [%bar], 1;"
         "@%first mbarrier.init.shared.b64 [%bar+8], " +
         std::to_string(second) +
         "; fence.mbarrier_init.release.cluster; bar.sync 0;";
}

static const std::string load =
    " @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 1024;"
    " @%first "
    "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::"
    "bytes"
    " [%s], [%map, {0, 0}], [%bar];";
static const std::string store =
    " @%first cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], 128;"
    " cp.async.bulk.commit_group;";

/// Both operands are the eight rows at %s, repeated.
static const std::string describe = R"(
    bfe.u32 %r1, %s, 4, 14;
    mov.b64 %d0, {%r1, 0x40000000};)";
static const std::string multiply =
    " wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16"
    " {%r20, %r21, %r22, %r23}, %d0, %d0, 0, 1, 1, 0, 0;";
static const std::string fence = " wgmma.fence.sync.aligned;";
static const std::string commit = " wgmma.commit_group.sync.aligned;";
static const std::string drain = " wgmma.wait_group.sync.aligned 0;";
static const std::string loaded =
    initialize() + describe + load + "wait(%bar, 0);";

TEST(Proxy, AStoreNeedsAFenceBeforeTmaReadsIt) {
  expectFault(R"(
    st.shared.u32 [%mine], %t; // !
  + fence.proxy.async.shared::cta;
    bar.sync 0;)" +
                  store + R"( // !
    cp.async.bulk.wait_group.read 0;)",
              {}, {ProxyFence}, {"fence.proxy.async"});
}

TEST(Proxy, OneLanesFenceBeforeTheBarrierIsNotEnough) {
  expectFault(R"(
    st.shared.u32 [%mine], %t; // !
  - @%first fence.proxy.async;
    bar.sync 0;
  + @%first fence.proxy.async;
  )" + store + " cp.async.bulk.wait_group 0; // !",
              {}, {ProxyFence}, {"lanes 1-31"});
}

TEST(Proxy, AFenceCoversOnlyItsStateSpace) {
  expectFault(R"(
    st.shared.u32 [%mine], %t; // !
  - fence.proxy.async.global;
  + fence.proxy.async.shared::cta;
    bar.sync 0;)" +
                  store + " cp.async.bulk.wait_group 0; // !",
              {}, {ProxyFence});
}

TEST(Proxy, AStoreNeedsAFenceBeforeAnMmaReadsIt) {
  expectFault(describe + R"(
    st.shared.u32 [%mine], %t; // !
    st.shared.u32 [%mine+512], %t;
  + fence.proxy.async;
    bar.sync 0;)" +
                  fence + multiply + commit + drain + "// !",
              {.threads = 128}, {ProxyFence});
}

TEST(Proxy, ALoadNeedsAFenceBeforeTmaOverwritesIt) {
  expectFault(loaded + R"(
    ld.shared.u32 %r2, [%mine]; // !
  + fence.proxy.async;
    bar.sync 0;)" +
                  load + " wait(%bar, 1); // !",
              {}, {ProxyFence});
}

TEST(Proxy, AnEditedTensorMapNeedsBothFences) {
  expectFault(initialize() + R"(
    mad.wide.u32 %d1, %lane, 4, %map;
    ld.u32 %r1, [%d1];
    st.shared.u32 [%mine+2048], %r1;
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
        [%out], [%s+2048], 128;
  + fence.proxy.tensormap::generic.acquire.gpu [%out], 128;
    mov.u64 %map, %out;)" +
                  load + " wait(%bar, 0); // !",
              {}, {ProxyFence}, {"tensor map"});
}

TEST(Tma, ItsDataNeedsTheWait) {
  expectFault(initialize() + load + R"( // !
  + wait(%bar, 0);
    ld.shared.u32 %r2, [%mine]; // !
    wait(%bar, 0);
    st.global.u32 [%own], %r2;)",
              {.threads = 64}, {Race}, {"mbarrier"});
}

TEST(Tma, AStoresSourceIsHeldUntilItsGroupIsAwaited) {
  expectFault("st.shared.u32 [%mine], %t; fence.proxy.async; bar.sync 0;" +
                  store + R"( // !
  - cp.async.bulk.wait_group.read 1;
  + cp.async.bulk.wait_group.read 0;
    bar.sync 0;
    st.shared.u32 [%mine], 5; // !
    cp.async.bulk.wait_group 0;)",
              {}, {Race}, {"wait_group.read"});
}

TEST(Tma, OnlyTheIssuersWaitCounts) {
  expectFault("st.shared.u32 [%mine], %t; fence.proxy.async; bar.sync 0;" +
                  store + R"( // !
    cp.async.bulk.wait_group.read 0;
  + bar.warp.sync -1;
    st.shared.u32 [%mine], 5; // !)",
              {}, {Race});
}

TEST(Tma, WaitingForTheReadDoesNotPublishTheStore) {
  expectFault("st.shared.u32 [%mine], %t; fence.proxy.async; bar.sync 0;" +
                  store + R"( // !
  - cp.async.bulk.wait_group.read 0;
  + cp.async.bulk.wait_group 0;
    bar.sync 0;
    ld.global.u32 %r1, [%own]; // !)",
              {}, {Race}, {"without .read"});
}

TEST(Tma, AStoreMustBeAwaitedBeforeTheExit) {
  expectFault("st.shared.u32 [%mine], %t; fence.proxy.async; bar.sync 0;" +
                  store + R"( // !
  + cp.async.bulk.wait_group.read 0;)",
              {}, {Convention}, {"when its CTA exits"});
}

TEST(Tma, AMisalignedSwizzleIsNoted) {
  expectFault(initialize() + "\n- add.u32 %s, %s, 128;\n" + load +
                  " wait(%bar, 0); // !",
              {}, {Convention}, {"1024-byte alignment"});
}

TEST(Tma, AFenceShouldFollowTheBarriersInitialization) {
  expectFault(R"(
    @%first mbarrier.init.shared.b64 [%bar], 1; // !
  + fence.mbarrier_init.release.cluster;
    bar.sync 0;)" +
                  load + " wait(%bar, 0); // !",
              {}, {Convention});
}

TEST(CpAsync, ItsDataNeedsTheRightWait) {
  expectFault(R"(
    mad.wide.u32 %d0, %t, 4, %in;
    cp.async.ca.shared.global [%mine], [%d0], 4;
    cp.async.commit_group;
    cp.async.ca.shared.global [%mine+128], [%d0], 4; // !
    cp.async.commit_group;
    cp.async.wait_group 1;
    ld.shared.u32 %r1, [%mine];
  + cp.async.wait_all;
    ld.shared.u32 %r1, [%mine+128]; // !)",
              {}, {Race}, {"cp.async.wait_group"});
}

TEST(CpAsync, AnotherLanesCopyNeedsABarrierAfterTheWait) {
  expectFault(R"(
    cp.async.ca.shared.global [%mine], [%in], 4; // !
  - bar.sync 0;
    cp.async.wait_all;
  + bar.sync 0;
    ld.shared.u32 %r1, [%s]; // !)",
              {}, {Race});
}

TEST(CpAsync, AnMbarrierTracksItOnlyIfAsked) {
  expectFault(initialize(32) + R"(
    cp.async.ca.shared.global [%mine], [%in], 4; // !
  - mbarrier.arrive.shared.b64 _, [%bar+8];
  + cp.async.mbarrier.arrive.noinc.shared.b64 [%bar+8];
    wait(%bar+8, 0);
    ld.shared.u32 %r1, [%s]; // !
    st.global.u32 [%own], %r1;)",
              {}, {Race});
}

TEST(Wgmma, AStageIsHeldUntilItsGroupIsAwaited) {
  expectFault(loaded + fence + multiply + commit + R"( // !
  - wgmma.wait_group.sync.aligned 1;
  + wgmma.wait_group.sync.aligned 0;
    bar.sync 0;)" +
                  load + " wait(%bar, 1); // !",
              {.threads = 128}, {Race}, {"commit the wgmma"});
}

TEST(Wgmma, AWaitCoversItsWarpgroupAndNoOther) {
  std::string body = loaded + fence + multiply + commit + drain + " // !\n" +
                     "+ bar.sync 0;\n @%first st.shared.u32 [%s], 0; // !";
  expectFault(body, {.threads = 256}, {Race});
  EXPECT_EQ(run(loaded + fence + multiply + commit + drain + load +
                    "wait(%bar, 1);" + "bar.sync 0;",
                {.threads = 128})
                .text,
            "");
}

TEST(Wgmma, TheAccumulatorIsNotReadBeforeTheWait) {
  expectFault(loaded + fence + multiply + " // !\n+" + commit + "\n" + drain +
                  R"(
    st.global.u32 [%own], %r20; // !)",
              {.threads = 128}, {AsyncRegister}, {"%r20", "accumulator"});
}

static const std::string fromRegisters =
    " wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16"
    " {%r20, %r21, %r22, %r23}, {%r2, %r2, %r2, %r2}, %d0, 0, 1, 1, 0;";

TEST(Wgmma, OperandAIsNotRewrittenBeforeTheWait) {
  expectFault(loaded + "mov.u32 %r2, 0;" + fence + fromRegisters + commit +
                  R"( // !
  - wgmma.wait_group.sync.aligned 1;
  + wgmma.wait_group.sync.aligned 0;
    mov.u32 %r2, 1; // !)",
              {.threads = 128}, {AsyncRegister}, {"operand A"});
}

TEST(Wgmma, TheFirstNeedsAFence) {
  expectFault(loaded + "\n+" + fence + "\n" + multiply + commit + drain +
                  "// !",
              {.threads = 128}, {AsyncRegister}, {"wgmma.fence"});
}

TEST(Wgmma, ARegisterWrittenAfterTheFenceNeedsAnother) {
  expectFault(loaded + fence + "\n add.u32 %r2, %t, 1; // !\n+" + fence + "\n" +
                  fromRegisters + commit + drain + "// !",
              {.threads = 128}, {AsyncRegister});
}

TEST(Wgmma, NeedsItsWholeWarpgroup) {
  expectFault(loaded + "\n- setp.eq.u32 %p0, %warp, 3; @%p0 ret;\n" + fence +
                  multiply + commit + drain + "// !",
              {.threads = 128}, {Hang}, {"rest of the warpgroup"});
}

/// Rank 0 fills both CTAs' buffers twice, and each releases its own in between.
static std::string multicastTwice(const std::string &consume) {
  std::string fill = R"(
    @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 1024;
    @%p0 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes)"
                     ".multicast::cluster [%s], [%map, {0, 0}], [%bar], 3;";
  return initialize(2) + describe + R"(
    barrier.cluster.arrive.relaxed;
    barrier.cluster.wait;
    setp.eq.and.u32 %p0, %rank, 0, %first;
    mapa.shared::cluster.u32 %r10, %bar, 0;)" +
         fill + "wait(%bar, 0);\n" + consume + R"(
    @%first mbarrier.arrive.shared::cluster.b64 _, [%r10+8];
    @!%p0 bra FILL;
    wait(%bar+8, 0);
  FILL:)" +
         fill + "// !\n wait(%bar, 1);";
}

TEST(Multicast, ARemoteArrivalOfCtaScopeReleasesOnlyAsyncReads) {
  expectFault(
      multicastTwice("- ld.shared.u32 %r2, [%mine]; // !\n fence.proxy.async;" +
                     fence + multiply + commit + drain),
      {.threads = 128, .cluster = 2}, {Race}, {"in rank 1"});
}
