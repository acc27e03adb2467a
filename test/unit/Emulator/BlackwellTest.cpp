//===- BlackwellTest.cpp - Targets, launch control and pairs --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include "llvm/ADT/STLExtras.h"

using namespace truchet::test;
using enum truchet::emulator::FindingKind;
using std::string;
using testing::HasSubstr;

static Conditions on(const string &arch, unsigned cluster = 1) {
  return {.cluster = cluster, .options = {.arch = arch, .check = true}};
}

static bool loads(const string &device, const string &target,
                  const string &body = "") {
  return Session({.arch = device}).load(wrap(body, on(target)));
}

TEST(Targets, LoadOnTheirChipTheirFamilyOrAnyLaterChip) {
  std::pair<string, std::vector<string>> table[] = {
      {"sm_90a", {"sm_90a"}},
      {"sm_100", {"sm_100a", "sm_103a", "sm_107", "sm_120a"}},
      {"sm_100a", {"sm_100a"}},
      {"sm_100f", {"sm_100a", "sm_103a", "sm_107"}},
      {"sm_103a", {"sm_103a"}},
      {"sm_103f", {"sm_103a", "sm_107"}},
      {"sm_120a", {"sm_120a"}}};
  for (const auto &[target, devices] : table)
    for (string device : {"sm_90a", "sm_100a", "sm_103a", "sm_107", "sm_120a"})
      EXPECT_EQ(loads(device, target), llvm::is_contained(devices, device))
          << target << " on " << device;
}

TEST(Targets, HaveTheirOwnInstructions) {
  std::pair<string, std::vector<string>> table[] = {
      {"wgmma.fence.sync.aligned;", {"sm_90a"}},
      {"tcgen05.fence::after_thread_sync;", {"sm_100a", "sm_100f", "sm_103a"}},
      {"add.f32x2 %d0, %d1, %d2;",
       {"sm_100", "sm_100a", "sm_100f", "sm_103a", "sm_120a"}}};
  for (const auto &[body, targets] : table)
    for (string target :
         {"sm_90a", "sm_100", "sm_100a", "sm_100f", "sm_103a", "sm_120a"})
      EXPECT_EQ(loads(target, target, body),
                llvm::is_contained(targets, target))
          << body << " on " << target;
}

TEST(PackedFloats, WorkOnEachHalfApart) {
  Ran ran = run(R"(
    @!%first ret;
    mov.b64 %d0, {0x40000000, 0x40400000};
    mov.b64 %d1, {0x3F800000, 0x33800000};
    fma.rn.f32x2 %d2, %d0, %d0, %d0;
    add.rp.f32x2 %d3, %d0, %d1;
    mul.f32x2 %d4, %d0, %d1;
    sub.ftz.f32x2 %d0, %d0, %d2;
    mov.b64 %d5, {0x40000000, %r9};
    add.f32x2 %d5, %d5, %d5;
    mov.b64 {%r1, %r2}, %d5;
    st.global.v2.b64 [%out], {%d2, %d3};
    st.global.v2.b64 [%out+16], {%d4, %d0};
    st.global.b32 [%out+32], %r1;)",
                on("sm_100a"));
  ASSERT_EQ(ran.text, "");
  ran.out.resize(9);
  EXPECT_THAT(ran.out,
              testing::ElementsAre(0x40C00000, 0x41400000, 0x40400000,
                                   0x40400001, 0x40000000, 0x34400000,
                                   0xC0800000, 0xC1100000, 0x40800000));
}

TEST(Extrema, TakeThreeInputs) {
  Ran ran = run(R"(
    @!%first ret;
    max.f32 %r1, 0f3F800000, 0f7FC00000, 0f40000000;
    max.NaN.f32 %r2, 0f3F800000, 0f40000000, 0f7FC00000;
    min.NaN.f32 %r3, 0f00000000, 0f3F800000, 0f80000000;
    max.abs.f32 %r4, 0f3F800000, 0f40000000, 0fC0400000;
    min.ftz.NaN.abs.f32 %r5, 0fBF800000, 0f80000001, 0f40000000;
    st.global.v4.b32 [%out], {%r1, %r2, %r3, %r4};
    st.global.b32 [%out+16], %r5;)",
                on("sm_100a"));
  ASSERT_EQ(ran.text, "");
  ran.out.resize(5);
  EXPECT_THAT(ran.out, testing::ElementsAre(0x40000000, 0x7FFFFFFF, 0x80000000,
                                            0x40400000, 0));
}

static const string clusterBarrier =
    " barrier.cluster.arrive; barrier.cluster.wait;";
static const string initialize = "@%first mbarrier.init.shared.b64 [%bar], 1;"
                                 "fence.mbarrier_init.release.cluster;" +
                                 clusterBarrier;

TEST(Pairs, ACopySignalsThePeersBarrierOnlyWithCtaGroup2) {
  string copy = " @%first cp.async.bulk.tensor.2d.shared::cluster.global."
                "mbarrier::complete_tx::bytes";
  string operands = " [%s], [%map, {0, %r3}], [%r2];";
  string body = initialize + R"(
    mapa.shared::cluster.u32 %r2, %bar, 0; shl.b32 %r3, %rank, 3;
    setp.eq.and.u32 %p0, %rank, 0, %first;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 2048;)" +
                copy + "GROUP" + operands +
                "@!%p0 bra SKIP; wait(%bar, 0); SKIP:" + clusterBarrier +
                "ld.shared.u32 %r1, [%mine]; st.global.u32 [%own], %r1;";
  auto runWith = [&](const string &group) {
    return run(string(body).replace(body.find("GROUP"), 5, group),
               on("sm_100a", 2));
  };
  Ran ran = runWith(".cta_group::2");
  ASSERT_EQ(ran.text, "");
  EXPECT_EQ(ran.out[5], 5u);
  EXPECT_EQ(ran.out[32 + 5], 8u * 64 + 5);
  EXPECT_THAT(runWith("").text, HasSubstr("not in the CTA that it writes to"));
}

/// Each CTA adds one more than its own number at each tile that it gets.
static string steal(const string &atEnd = "") {
  return initialize + R"(
    .reg .b128 response;
    mov.u32 %r1, %cta; mov.u32 %r2, 0; add.u32 %r3, %cta, 1;
    setp.eq.and.u32 %p0, %rank, 0, %first;
  TILE:
    mad.wide.u32 %d1, %r1, 4, %out;
    @%first red.global.add.u32 [%d1], %r3;
    @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 16;
    @%p0 clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.multicast::cluster::all.b128 [%s], [%bar];
    wait(%bar, %r2);
    xor.b32 %r2, %r2, 1;
    ld.shared.b128 response, [%s];
    fence.proxy.async;
    clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p1, response;
    clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {%r1, _, _, _}, response;
    add.u32 %r1, %r1, %rank;)" +
         clusterBarrier + "@%p1 bra TILE;" + atEnd;
}

static Conditions stealing(uint64_t seed = 0) {
  Conditions conditions = on("sm_100a", 2);
  conditions.ctas = 22;
  conditions.options.residentCtas = 4;
  conditions.options.strict = true;
  conditions.options.seed = seed;
  return conditions;
}

TEST(LaunchControl, ResidentClustersDoEachTileOnce) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    Ran ran = run(steal(), stealing(seed));
    ASSERT_EQ(ran.text, "");
    unsigned started = 0;
    for (unsigned tile = 0; tile < 22; ++tile) {
      unsigned worker = ran.out[tile] - 1;
      ASSERT_LT(worker, 22u);
      EXPECT_EQ(ran.out[worker], worker + 1);
      EXPECT_EQ(worker % 2, tile % 2);
      started += worker == tile;
    }
    EXPECT_EQ(started, 4u);
  }
}

TEST(LaunchControl, AFailureEndsTheAskingAndNamesNoCta) {
  EXPECT_THAT(
      run(steal("@%p0 clusterlaunchcontrol.try_cancel.async.shared::cta."
                "mbarrier::complete_tx::bytes.b128 [%s], [%bar];"),
          stealing())
          .text,
      HasSubstr("after it has seen a request fail"));
  EXPECT_THAT(run(steal("st.global.u32 [%own+256], %r1;"), stealing()).text,
              HasSubstr("uninitialized"));
}

TEST(LaunchControl, AResponseIsReleasedToTheCluster) {
  string ask = R"(
    @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 16;
    @%p0 clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.multicast::cluster::all.b128 [%s], [%bar];)";
  Conditions conditions = on("sm_100a", 2);
  conditions.threads = 1;
  expectFault("mbarrier.init.shared.b64 [%bar+8], 2;" + initialize +
                  "setp.eq.u32 %p0, %rank, 0;" + ask + R"(
    wait(%bar, 0);
    ld.shared.u32 %r1, [%s]; // !
    fence.proxy.async; mapa.shared::cluster.u32 %r2, %bar, 0;
  - mbarrier.arrive.shared::cluster.b64 _, [%r2+8];
  + mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r2+8];
    @!%p0 bra ASK; wait.acquire.cluster(%bar+8, 0); ASK:)" +
                  ask + " // !\n wait(%bar, 1);" + clusterBarrier,
              conditions, {Convention}, {"overwrites the response"});
}
