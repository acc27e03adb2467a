//===- CureTest.cpp - The cure that is named is enough --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

using namespace truchet::test;
using enum truchet::emulator::FindingKind;
using testing::HasSubstr;
using testing::Not;

/// Most threads read a word of their own warp, and the last lanes another's.
static std::string readNeighbour(const std::string &cure) {
  return "st.shared.u32 [%mine], %t;\n" + cure +
         "\nld.shared.u32 %r1, [%mine+4];";
}

TEST(Cure, IsABarrierOfTheCtaIfAnyPairOfThreadsNeedsOne) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    Conditions conditions{.threads = 128,
                          .options = {.check = true, .seed = seed}};
    Ran ran = run(readNeighbour(""), conditions);
    ASSERT_EQ(ran.results.findings.size(), 1u) << ran.text;
    EXPECT_THAT(ran.text, HasSubstr("put a barrier between"));
    EXPECT_THAT(ran.text, Not(HasSubstr("bar.warp.sync")));
    EXPECT_NE(run(readNeighbour("bar.warp.sync -1;"), conditions).text, "");
    EXPECT_EQ(run(readNeighbour("bar.sync 0;"), conditions).text, "");
  }
}

TEST(Cure, IsABarrierOfTheWarpIfThatIsEnough) {
  EXPECT_THAT(run(readNeighbour("")).text, HasSubstr("bar.warp.sync"));
  EXPECT_EQ(run(readNeighbour("bar.warp.sync -1;")).text, "");
}

TEST(Cure, OrdersCtasIfTheyRaceToo) {
  expectFault(R"(
  - st.global.u32 [%own], %t; // !
  + st.relaxed.gpu.global.u32 [%own], %t;
  - ld.global.u32 %r1, [%own+4]; // !
  + ld.relaxed.gpu.global.u32 %r1, [%own+4];)",
              {.threads = 64, .ctas = 3}, {Race}, {"order the CTAs"});
}

TEST(Cure, IsOneWriterOfTheCtaIfEveryWarpWrites) {
  expectFault(R"(
  - st.shared.u32 [%s], %t; // !
  + @%first st.shared.u32 [%s], %t;)",
              {.threads = 64}, {Race}, {"let one thread write"});
}

TEST(Cure, NamesTheProxyFenceWithTheBarrier) {
  expectFault(R"(
    st.shared.u32 [%mine], %t; // !
  + fence.proxy.async;
  + bar.sync 0;
    setp.eq.u32 %p0, %t, 32;
    @%p0 cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], 128; // !
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group 0;)",
              {.threads = 64}, {Race}, {"put a barrier", "fence.proxy.async"});
}

TEST(Cure, IsABarrierBeforeACopyWhoseWarpRunsAhead) {
  std::string copy = R"(
    @%first cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], 256;
    cp.async.bulk.commit_group;
    cp.async.bulk.wait_group 0;)";
  std::string store = "st.shared.u32 [%mine], %t;\n";
  for (std::string between :
       {"", "bar.warp.sync -1;", "fence.proxy.async; bar.warp.sync -1;"}) {
    Ran ran = run(store + between + copy, {.threads = 64});
    ASSERT_EQ(ran.results.findings.size(), 1u) << ran.text;
    EXPECT_THAT(ran.text, HasSubstr("put a barrier between"));
    EXPECT_THAT(ran.text, HasSubstr("'fence.proxy.async' follows"));
  }
  EXPECT_EQ(
      run(store + "fence.proxy.async; bar.sync 0;" + copy, {.threads = 64})
          .text,
      "");
}

TEST(Cure, OfAnEarlyUseOfAnMbarrierCoversItsCluster) {
  expectFault(R"(
    @%first mbarrier.init.shared.b64 [%bar], 128;
  + fence.mbarrier_init.release.cluster;
  + barrier.cluster.arrive; barrier.cluster.wait;
    mbarrier.arrive.shared.b64 _, [%bar]; // !
    xor.b32 %r1, %rank, 1;
    mapa.shared::cluster.u32 %r1, %bar, %r1;
    mbarrier.arrive.shared::cluster.b64 _, [%r1];
    barrier.cluster.arrive; barrier.cluster.wait;)",
              {.threads = 64, .cluster = 2}, {Mbarrier}, {"a cluster barrier"});
}

TEST(Cure, OfAnOverrunIsForTheArrayThatItComesFrom) {
  expectFault(R"(
    .shared .u32 row[16];
    mov.u32 %r1, row;
  - mad.lo.u32 %r1, %t, 40000, %r1;
  + mad.lo.u32 %r1, %t, 4, %r1;
    st.shared.u32 [%r1], %t; // !)",
              {.threads = 2}, {OutOfBounds},
              {"byte 40000 of 'row'", "within the 64 bytes of 'row'"});
  EXPECT_THAT(run("st.shared.u32 [%mine+40000], %t;").text,
              HasSubstr("the launch's dynamic shared memory"));
}

TEST(Cure, OfAnOverrunIntoTheNextArrayIsNoBarrier) {
  expectFault(R"(
    .shared .u32 row[16];
    .shared .u32 next[17];
    st.shared.u32 [next], 0;
    mov.u32 %r1, row;
    mov.u32 %r2, 0;
  again:
    st.shared.u32 [%r1], %t; // !
    add.u32 %r1, %r1, 4;
    add.u32 %r2, %r2, 1;
  - setp.le.u32 %p0, %r2, 16;
  + setp.lt.u32 %p0, %r2, 16;
    @%p0 bra again;)",
              {.threads = 1}, {OutOfBounds},
              {"byte 64 of 'row'", "within the 64 bytes of 'row'"});
  expectFault(R"(
    .shared .u32 row[2];
    .shared .u32 next[2];
    mov.u32 %r1, next;
    mad.lo.u32 %r1, %t, 4, %r1;
    st.shared.u32 [%r1], 0;
    mov.u32 %r2, row;
    mad.lo.u32 %r2, %t, 4, %r2;
  - add.u32 %r2, %r2, 4;
    st.shared.u32 [%r2], 1; // !)",
              {.threads = 2}, {OutOfBounds}, {"byte 8 of 'row'"});
}

TEST(Cure, IsNotNeededForAnAddressInEitherOfTwoArrays) {
  for (const char *address :
       {"selp.u32 %r3, %r1, %r2, %first;",
        "mov.u32 %r3, %r1; @%first mov.u32 %r3, %r2;",
        "sub.u32 %r3, %r2, %r1; mad.lo.u32 %r3, %r3, %t, %r1;",
        "mov.u32 %r3, row+64; sub.u32 %r3, %r3, 4;"})
    EXPECT_EQ(run(std::string(".shared .u32 row[16]; .shared .u32 next[16];"
                              "mov.u32 %r1, row; mov.u32 %r2, next;") +
                      address + "ld.shared.u32 %r4, [%r3];",
                  {.threads = 2})
                  .text,
              "")
        << address;
}
