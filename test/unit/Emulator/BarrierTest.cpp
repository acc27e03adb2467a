//===- BarrierTest.cpp - Misuse of barriers, and hangs --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

using namespace truchet::test;
using enum truchet::emulator::FindingKind;

static const std::string publish =
    " fence.mbarrier_init.release.cluster; bar.sync 0;";
static const std::string copy =
    " cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    " [%s], [%in], 256, [%bar];";
static const std::string oneBarrier =
    "@%first mbarrier.init.shared.b64 [%bar], 1;" + publish;

TEST(Mbarrier, IsInitializedBeforeUse) {
  expectFault(R"(
    @%first mbarrier.init.shared.b64 [%bar], 64; // !
  + bar.sync 0;
    mbarrier.arrive.shared.b64 _, [%bar]; // !)",
              {.threads = 64}, {Mbarrier}, {"before it is initialized"});
}

TEST(Mbarrier, IsPublishedToTheClusterByAFence) {
  expectFault(R"(
    @%first mbarrier.init.shared.b64 [%bar], 1; // !
  + fence.mbarrier_init.release.cluster;
    barrier.cluster.arrive.relaxed;
    barrier.cluster.wait;
    xor.b32 %r0, %rank, 1;
    mapa.shared::cluster.u32 %r1, %bar, %r0;
    @!%first ret;
    mbarrier.arrive.shared::cluster.b64 _, [%r1]; // !
    wait(%bar, 0);)",
              {.cluster = 2}, {Convention}, {"fence.mbarrier_init"});
}

TEST(Mbarrier, IsInitializedByOneThread) {
  expectFault(R"(
  - mbarrier.init.shared.b64 [%bar], 1; // !
  + @%first mbarrier.init.shared.b64 [%bar], 1;)",
              {}, {Convention}, {"several lanes"});
  expectFault(R"(
    setp.eq.u32 %p0, %lane, 0;
  - @%p0 mbarrier.init.shared.b64 [%bar], 1; // !
  + @%first mbarrier.init.shared.b64 [%bar], 1;)",
              {.threads = 64}, {Mbarrier}, {"several threads"});
}

TEST(Mbarrier, IsInvalidatedAfterItsLastUse) {
  expectFault(oneBarrier + R"(
    setp.eq.u32 %p0, %t, 32;
    @%first mbarrier.arrive.shared.b64 _, [%bar];
    wait(%bar, 0); // !
  + bar.sync 0;
    @%p0 mbarrier.inval.shared.b64 [%bar]; // !)",
              {.threads = 64}, {Mbarrier});
}

TEST(Mbarrier, IsInvalidatedBeforeItsMemoryIsReused) {
  expectFault(oneBarrier + R"(
  + @%first mbarrier.inval.shared.b64 [%bar];
    @%first st.shared.u32 [%bar], 0; // !)",
              {}, {Convention}, {"mbarrier.inval"});
}

TEST(Mbarrier, TakesNoMoreArrivalsThanItsCount) {
  expectFault(oneBarrier + R"(
  - mbarrier.arrive.shared.b64 _, [%bar]; // !
  + @%first mbarrier.arrive.shared.b64 _, [%bar];
    wait(%bar, 0);)",
              {}, {Mbarrier}, {"32 arrivals"});
}

TEST(Mbarrier, TooManyBytesAreChargedToTheCopy) {
  expectFault(oneBarrier + R"(
    @!%first ret;
  - mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 128; // !
  + mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 256;
  )" + copy + "// !\n wait(%bar, 0);",
              {}, {Mbarrier}, {"256 bytes", "expects 128"});
}

TEST(Mbarrier, BytesAreExpectedBeforeTheLastArrival) {
  expectFault(oneBarrier + R"(
    @%first mbarrier.expect_tx.relaxed.cta.shared.b64 [%bar], 256; // !
    @%first )" + copy +
                  R"(
  + bar.sync 0;
    setp.eq.u32 %p0, %t, 32;
    @%p0 mbarrier.arrive.shared.b64 _, [%bar]; // !
    wait(%bar, 0);)",
              {.threads = 64}, {Mbarrier, Lifetime});
}

/// Warp 0 fills one stage four times for warps 1 and 2.
static std::string ring(const std::string &count, const std::string &consume) {
  return count + "\n" + oneBarrier + R"(
    mov.u32 %r1, 0;
    setp.ne.u32 %p0, %warp, 0;
    setp.eq.u32 %p2, %lane, 0;
    @%p0 bra CONSUME;
    @!%first ret;
  PRODUCE:
    and.b32 %r2, %r1, 1;
    xor.b32 %r2, %r2, 1;
    wait(%bar+8, %r2);
    mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 256;)" +
         copy + R"(
    add.u32 %r1, %r1, 1;
    setp.lt.u32 %p1, %r1, 4;
    @%p1 bra PRODUCE;
    ret;
  CONSUME:
    and.b32 %r2, %r1, 1;
  )" + consume +
         R"(
    add.u32 %r1, %r1, 1;
    setp.lt.u32 %p1, %r1, 4;
    @%p1 bra CONSUME;)";
}

static std::string emptyCount(unsigned count) {
  return " @%first mbarrier.init.shared.b64 [%bar+8], " +
         std::to_string(count) + ";";
}

static const std::string readStage =
    " ld.shared.u32 %r3, [%s]; fence.proxy.async; bar.warp.sync -1;";
static const std::string release =
    " @%p2 mbarrier.arrive.shared.b64 _, [%bar+8];";

TEST(Mbarrier, ACountTooLowRefillsEarly) {
  expectFault(ring("-" + emptyCount(1) + "\n+" + emptyCount(2),
                   "wait(%bar, %r2);" + readStage + release + "// !"),
              {.threads = 96}, {Mbarrier, Race, Hang});
}

TEST(Mbarrier, ACountTooHighHangs) {
  expectFault(ring("-" + emptyCount(3) + "// !\n+" + emptyCount(2),
                   "wait(%bar, %r2);" + readStage + release + "// !"),
              {.threads = 96}, {Hang}, {"lacks 1 of 3 arrivals"});
}

TEST(Mbarrier, AParityThatDoesNotFlipPassesEarly) {
  expectFault(ring(emptyCount(2), "- wait(%bar, 0);\n+ wait(%bar, %r2);\n" +
                                      readStage + release + "// !"),
              {.threads = 96}, {Mbarrier, Race});
}

TEST(Mbarrier, AWarpThatReleasesNothingCanMissAPhase) {
  expectFault(ring(emptyCount(1), R"(
    wait(%bar, %r2); // !
  + bar.sync 1, 64;
    setp.eq.u32 %p2, %t, 32;)" + release),
              {.threads = 96}, {Mbarrier, Hang}, {"phase overrun"});
}

TEST(Mbarrier, AWaitThatSkipsAPhaseCouldPassAtOnce) {
  expectFault("@%first st.shared.u32 [%s], 0;" + oneBarrier + R"(
    setp.eq.u32 %p0, %warp, 0;
    @!%p0 bra LATE;
    @!%first ret;
    mbarrier.arrive.shared.b64 _, [%bar];
    wait(%bar, 0);
  + st.release.cta.shared.u32 [%s], 1;
    mbarrier.arrive.shared.b64 _, [%bar];
    ret;
  LATE:
  + ld.acquire.cta.shared.u32 %r1, [%s];
  + setp.ne.u32 %p1, %r1, 1;
  + @%p1 bra LATE;
    wait(%bar, 1); // !)",
              {.threads = 64}, {Mbarrier});
}

TEST(Mbarrier, ATryWaitNeedsItsLoop) {
  expectFault(oneBarrier + R"(
    @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 256;
    @%first )" + copy +
                  R"( // !
  AGAIN:
    mbarrier.try_wait.parity.shared.b64 %p0, [%bar], 0;
  + @!%p0 bra AGAIN;
    ld.shared.u32 %r1, [%mine]; // !
    selp.u32 %r1, 1, 0, %p0;)",
              {}, {Race});
}

TEST(Mbarrier, AWaitWhoseResultIsIgnoredOrdersNothing) {
  expectFault(oneBarrier + R"(
    @%first st.shared.u32 [%s], 1; // !
    @%first mbarrier.arrive.shared.b64 _, [%bar];
  AGAIN:
    mbarrier.try_wait.parity.shared.b64 %p0, [%bar], 0;
    not.pred %p0, %p0;
  + @%p0 bra AGAIN;
    ld.shared.u32 %r1, [%s]; // !)",
              {.threads = 64}, {Race});
}

TEST(Mbarrier, InitializedAgainKnowsNothingOfItsPast) {
  expectFault(R"(
    mov.u32 %r1, 0;
  TILE:)" + oneBarrier +
                  R"(
    @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 256;
    @%first )" + copy +
                  R"( // !
    setp.eq.u32 %p0, %r1, 2;
  - @%p0 ld.shared.u32 %r2, [%s]; // !
    wait(%bar, 0);
    bar.sync 0;
    @%first mbarrier.inval.shared.b64 [%bar];
    add.u32 %r1, %r1, 1;
    @!%p0 bra TILE;)",
              {.threads = 64}, {Race});
}

TEST(RegisterPool, IsChangedByWholeWarpgroups) {
  expectFault(R"(
  - setp.eq.u32 %p0, %warp, 3; @%p0 ret;
    setmaxnreg.dec.sync.aligned.u32 40; // !)",
              {.threads = 128, .directives = ".maxnreg 128"}, {Divergence},
              {"warp 3"});
}

TEST(NamedBarrier, IsNotEnteredTwiceInOneGeneration) {
  expectFault(R"(
    setp.eq.u32 %p0, %warp, 0;
    @%p0 bra PRODUCE;
    bar.sync 1, 64;
  + bar.arrive 2, 64;
    bar.sync 1, 64;
    ret;
  PRODUCE:
    bar.arrive 1, 64; // !
  + bar.sync 2, 64;
    bar.arrive 1, 64; // !)",
              {.threads = 64}, {NamedBarrier});
}

TEST(NamedBarrier, IsNotSharedByUnorderedGroups) {
  expectFault(R"(
  - mov.u32 %r1, 1;
  + shr.u32 %r1, %warp, 1;
    bar.sync %r1, 64; // !)",
              {.threads = 128}, {NamedBarrier}, {"its own barrier"});
}

TEST(NamedBarrier, ZeroServesTheClusterBarrierWithoutACluster) {
  // Either use may come first.
  for (std::string users : {"lt", "ge"}) {
    std::string body = "setp." + users + R"(.u32 %p0, %warp, 2;
  - @%p0 bar.sync 0, 64; // !
  + @%p0 bar.sync 1, 64;
    barrier.cluster.arrive;
    barrier.cluster.wait; // !)";
    expectFault(body, {.threads = 128, .cluster = 0}, {NamedBarrier},
                {"'barrier.cluster.wait' takes barrier 0"});
  }
}

TEST(NamedBarrier, ZeroIsFreeInACluster) {
  EXPECT_EQ(run(R"(
    setp.lt.u32 %p0, %warp, 2;
    @%p0 bar.sync 0, 64;
    barrier.cluster.arrive;
    barrier.cluster.wait;)",
                {.threads = 128, .ctas = 2, .cluster = 2})
                .text,
            "");
}

TEST(NamedBarrier, ZeroAddsNoOrderToTheClusterBarrier) {
  expectFault(R"(
    bar.sync 0;
    @%first st.shared.u32 [%s], 1; // !
  - barrier.cluster.arrive.relaxed.aligned;
  + barrier.cluster.arrive.aligned;
    barrier.cluster.wait.aligned;
    setp.eq.u32 %p0, %warp, 1;
    @%p0 ld.shared.u32 %r1, [%s]; // !
    bar.sync 0;)",
              {.threads = 64, .cluster = 0}, {Race});
}

TEST(NamedBarrier, HasOneCount) {
  expectFault(R"(
    setp.eq.u32 %p0, %warp, 0;
    @%p0 bar.sync 1, 96; // !
  - @!%p0 bar.sync 1, 64; // !
  + @!%p0 bar.sync 1, 96;)",
              {.threads = 96}, {NamedBarrier, Hang});
}

TEST(NamedBarrier, WithoutACountIsOneInstructionOfTheCta) {
  expectFault(R"(
    setp.eq.u32 %p0, %warp, 0;
  - @%p0 bar.sync 0; // !
  - @!%p0 bar.sync 0; // !
  + @%p0 barrier.sync 0;
  + @!%p0 barrier.sync 0;)",
              {.threads = 64}, {Divergence});
}

TEST(NamedBarrier, IsAlignedOnlyIfEveryLaneIsAtIt) {
  expectFault(R"(
    setp.lt.u32 %p0, %lane, 5;
    @%p0 bra OTHER;
  - bar.sync 0; // !
  + barrier.sync 0;
    ret;
  OTHER:
  - bar.sync 0; // !
  + barrier.sync 0;)",
              {}, {Divergence}, {"went another way"});
}

TEST(Hang, ExpectingBytesIsNoArrival) {
  expectFault(oneBarrier + R"(
  - @%first mbarrier.expect_tx.relaxed.cta.shared.b64 [%bar], 256; // !
  + @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 256;
    @%first )" + copy +
                  "\n wait(%bar, 0); // !",
              {}, {Hang}, {"lacks 1 of 1 arrival and no bytes"});
}

TEST(Hang, NamesTheMissingBytes) {
  expectFault(oneBarrier + R"(
  - @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 272; // !
  + @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 256;
    @%first )" + copy +
                  "\n wait(%bar, 0); // !",
              {}, {Hang}, {"16 of 272 bytes"});
}

TEST(Hang, NamesTheMissingThreads) {
  expectFault(R"(
  - bar.sync 1, 96; // !
  + bar.sync 1, 64;)",
              {.threads = 64}, {Hang}, {"64 of 96 threads"});
}

TEST(Hang, NamesTheRegisterPool) {
  expectFault(R"(
    setp.lt.u32 %p0, %warp, 8;
    @%p0 setmaxnreg.inc.sync.aligned.u32 168; // !
  + @!%p0 setmaxnreg.dec.sync.aligned.u32 88;
    barrier.sync 0; // !)",
              {.threads = 512, .directives = ".maxntid 512 .minnctapersm 1"},
              {Hang}, {"register pool", "168"});
}

TEST(Hang, ASpinLoopOnAFlagThatNobodySets) {
  expectFault(R"(
    setp.eq.u32 %p1, %cta, 2;
  + @%p1 st.relaxed.gpu.global.u32 [%out], 1;
  SPIN:
    ld.relaxed.gpu.global.u32 %r1, [%out]; // !
    setp.eq.u32 %p0, %r1, 0;
    barrier.red.or.pred %p0, 0, %p0;
    @%p0 bra SPIN;)",
              {.ctas = 3}, {Hang}, {"spinning"});
}

TEST(Hang, ASpinOnACtaThatCannotStart) {
  Conditions conditions{.ctas = 3,
                        .options = {.check = true, .residentCtas = 2}};
  expectFault(R"(
    @!%first ret;
    red.relaxed.gpu.global.add.u32 [%out], 1;
  SPIN:
    ld.relaxed.gpu.global.u32 %r1, [%out]; // !
  - setp.lt.u32 %p0, %r1, 3;
  + setp.lt.u32 %p0, %r1, 2;
    @%p0 bra SPIN;)",
              conditions, {Hang}, {"1 more cluster cannot start"});
}

TEST(Hang, ALoopThatChangesNothingIsEndless) {
  EXPECT_THAT(run("LOOP: bra LOOP;", {.options = {}}).text,
              testing::HasSubstr("nothing changes"));
}

TEST(Hang, ALoopThatGivesUpIsNone) {
  EXPECT_EQ(run(R"(
    mov.u32 %r2, 0;
  SPIN:
    ld.volatile.global.u32 %r1, [%out];
    add.u32 %r2, %r2, 1;
    setp.lt.u32 %p0, %r2, 5000;
    @%p0 bra SPIN;)")
                .text,
            "");
}

TEST(Hang, AnEndlessLoopMeetsTheLimit) {
  expectFault(R"(
  - LOOP: bra LOOP; // !)",
              {.options = {.check = true, .limits = {.instructions = 100000}}},
              {Hang}, {"endless loop", "100000"});
}
