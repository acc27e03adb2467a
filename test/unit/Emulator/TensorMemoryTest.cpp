//===- TensorMemoryTest.cpp - tcgen05 -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include "llvm/ADT/bit.h"

using namespace truchet::test;
using enum truchet::emulator::FindingKind;
using std::string;
using std::to_string;

static Conditions blackwell(unsigned cluster = 1, unsigned threads = 128) {
  return {.threads = threads,
          .cluster = cluster,
          .options = {.arch = "sm_100a", .check = true}};
}

static const string before = " tcgen05.fence::before_thread_sync;";
static const string after = " tcgen05.fence::after_thread_sync;";
static const string handOver =
    before + " barrier.cluster.arrive; barrier.cluster.wait;" + after;
static const string waitLoad = " tcgen05.wait::ld.sync.aligned;";
static const string waitStore = " tcgen05.wait::st.sync.aligned;";
static const string load =
    " tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [%r17];";
static const string store =
    " tcgen05.st.sync.aligned.32x32b.x1.b32 [%r17], {%t};";

static string grouped(const string &name, unsigned group) {
  return " tcgen05." + name + ".cta_group::" + to_string(group);
}

static string allocate(unsigned columns, unsigned group = 1) {
  return " @%p7" + grouped("alloc", group) +
         ".sync.aligned.shared::cta.b32 [%bar+32], " + to_string(columns) + ";";
}

static string deallocate(unsigned group = 1) {
  return " @%p7" + grouped("dealloc", group) + ".sync.aligned.b32 %r16, 64;";
}

/// Sets up
///
///   %r16, %r17   the address of 64 columns, and of the warp's lanes in them
///   %p7, %p6     warp 0, and the first thread of the even CTA
///   %d0          a tf32 matrix whose row i is 1 + i + 128 * rank, then zeros
///   %bar+0,8,16  mbarriers, of counts 1, 1 and `count`
static string begin(unsigned group = 1, unsigned count = 1) {
  return "setp.eq.u32 %p7, %warp, 0; setp.eq.and.u32 %p6, %rank, 0, %first;"
         "@%first mbarrier.init.shared.b64 [%bar], 1;"
         "@%first mbarrier.init.shared.b64 [%bar+8], 1;"
         "@%first mbarrier.init.shared.b64 [%bar+16], " +
         to_string(count) +
         "; fence.mbarrier_init.release.cluster;"
         "mad.lo.u32 %r1, %rank, 128, %t; add.u32 %r1, %r1, 1;"
         "cvt.rn.f32.u32 %r1, %r1; mad.lo.u32 %r2, %t, 16, %s;"
         "st.shared.v4.b32 [%r2], {%r1, 0, 0, 0};"
         "st.shared.v4.b32 [%r2+4096], {0, 0, 0, 0}; fence.proxy.async;"
         "bfe.u32 %r1, %s, 4, 14; or.b32 %r1, %r1, 0x1000000;"
         "mov.b64 %d0, {%r1, 0x4008};" +
         allocate(64, group) + handOver +
         "ld.shared.u32 %r16, [%bar+32]; and.b32 %r1, %warp, 3;"
         "mad.lo.u32 %r17, %r1, 0x200000, %r16;";
}

static string end(unsigned group = 1) { return handOver + deallocate(group); }

static string multiply(unsigned m = 128, unsigned group = 1,
                       const string &a = "%d0", const string &rest = "0",
                       unsigned n = 16) {
  return " @%p6" + grouped("mma", group) + ".kind::tf32 [%r16], " + a +
         ", %d0, " + to_string(0x910 | n / 8 << 17 | m / 16 << 24) + ", " +
         rest + ";";
}

static string commit(unsigned group = 1, const string &barrier = "%bar") {
  return " @%p6" + grouped("commit", group) +
         ".mbarrier::arrive::one.shared::cluster" +
         (group == 1 ? ".b64 [" + barrier + "];"
                     : ".multicast::cluster.b64 [" + barrier + "], 3;");
}

static string complete(unsigned group = 1) {
  return commit(group) + "wait(%bar, 0);" + after;
}

/// Writes each thread's first eight registers of a load to its part of %out.
static string save(const string &shape, const string &rest = "") {
  return " tcgen05.ld.sync.aligned." + shape +
         ".b32 {%r20, %r21, %r22, %r23, %r24, %r25, %r26, %r27}, [%r17]" +
         rest + ";" + waitLoad +
         "mad.lo.u32 %r1, %cta, 128, %t; mad.wide.u32 %d1, %r1, 32, %out;"
         "st.global.v4.b32 [%d1], {%r20, %r21, %r22, %r23};"
         "st.global.v4.b32 [%d1+16], {%r24, %r25, %r26, %r27};";
}

/// Gives each of the first 32 columns the value `lane << 8 | column`.
static string number() {
  string text;
  for (unsigned column = 0; column < 32; ++column)
    text += "mad.lo.u32 %r1, %t, 256, " + to_string(column) +
            "; tcgen05.st.sync.aligned.32x32b.x1.b32 [%r17+" +
            to_string(column) + "], {%r1};";
  return text + waitStore;
}

template <typename Expected>
static void expectSaved(const string &body, unsigned group, Expected expected) {
  Conditions conditions = blackwell(group);
  conditions.options.strict = true;
  Ran ran = run(begin(group) + body + end(group), conditions);
  ASSERT_EQ(ran.text, "");
  for (unsigned thread = 0; thread < 128 * group; ++thread)
    for (unsigned index = 0; index < 8; ++index)
      ASSERT_EQ(ran.out[8 * thread + index],
                llvm::bit_cast<uint32_t>(expected(thread, index)))
          << "thread " << thread << ", register " << index;
}

static void expectStop(const string &body, truchet::emulator::FindingKind kind,
                       const string &words,
                       const Conditions &conditions = blackwell()) {
  Ran ran = run(body, conditions);
  ASSERT_EQ(ran.results.findings.size(), 1u) << ran.text;
  EXPECT_EQ(ran.results.findings[0].kind, kind) << ran.text;
  EXPECT_THAT(ran.text, testing::HasSubstr(words));
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

namespace {
/// The stride of each bit of a thread's and a register's number, in the units
/// of `lane << 8 | column`, after CuTe's copy traits.
struct Fragment {
  string shape, split;
  std::array<unsigned, 5> threadBits;
  std::array<unsigned, 3> registerBits;

  uint32_t getCell(unsigned thread, unsigned index) const {
    uint32_t cell = thread / 32 * 32 << 8;
    for (unsigned bit = 0; bit < 5; ++bit)
      cell += (thread >> bit & 1) * threadBits[bit];
    for (unsigned bit = 0; bit < 3; ++bit)
      cell += (index >> bit & 1) * registerBits[bit];
    return cell;
  }
};
} // namespace

static const Fragment fragments[] = {
    {"32x32b.x8", "", {0x100, 0x200, 0x400, 0x800, 0x1000}, {1, 2, 4}},
    {"16x32bx2.x8", ", 16", {0x100, 0x200, 0x400, 0x800, 16}, {1, 2, 4}},
    {"16x64b.x8", "", {0x800, 1, 0x100, 0x200, 0x400}, {2, 4, 8}},
    {"16x128b.x4", "", {1, 2, 0x100, 0x200, 0x400}, {0x800, 4, 8}},
    {"16x256b.x2", "", {2, 4, 0x100, 0x200, 0x400}, {1, 0x800, 8}},
};

TEST(TensorMemory, LoadsEveryShape) {
  for (const Fragment &each : fragments) {
    SCOPED_TRACE(each.shape);
    expectSaved(number() + save(each.shape, each.split), 1,
                [&](unsigned t, unsigned r) { return each.getCell(t, r); });
  }
}

TEST(TensorMemory, PacksAndUnpacksHalves) {
  expectSaved(number() + save("32x32b.x8.pack::16b"), 1,
              [](unsigned t, unsigned r) {
                return (t << 8 | 2 * r) * 0x10001 + 0x10000;
              });
  expectSaved(
      number() +
          "tcgen05.st.sync.aligned.32x32b.x1.unpack::16b.b32 [%r17], "
          "{0x70006};" +
          waitStore + save("32x32b.x8"),
      1, [](unsigned t, unsigned r) { return r < 2 ? 6 + r : t << 8 | r; });
}

TEST(TensorMemory, StoresWhereItLoadsInTheUpperHalfOfTheLanes) {
  for (const Fragment &each : llvm::ArrayRef(fragments).drop_front()) {
    SCOPED_TRACE(each.shape);
    expectSaved(number() + save(each.shape, each.split) +
                    "add.u32 %r17, %r17, 0x100000; tcgen05.st.sync.aligned." +
                    each.shape + ".b32 [%r17]" + each.split +
                    ", {%r27, %r26, %r25, %r24, %r23, %r22, %r21, %r20};" +
                    waitStore + save(each.shape, each.split),
                1,
                [&](unsigned t, unsigned r) { return each.getCell(t, 7 - r); });
  }
}

TEST(TensorCore, PlacesTheRowsOfEachShape) {
  string read = save("32x32b.x8");
  expectSaved(multiply() + complete() + read, 1,
              [](unsigned t, unsigned n) { return float((t + 1) * (n + 1)); });
  expectSaved(number() + handOver + multiply(64) + complete() + read, 1,
              [](unsigned t, unsigned n) {
                unsigned row = t / 32 * 16 + t % 16;
                return t & 16 ? llvm::bit_cast<float>(t << 8 | n)
                              : float((row + 1) * (n + 1));
              });
  // Columns 4 to 11 straddle the two halves of B.
  expectSaved(multiply(256, 2) + complete(2) + "add.u32 %r17, %r17, 4;" + read,
              2, [](unsigned t, unsigned n) {
                return float((t + 1) * (n < 4 ? n + 5 : n + 125));
              });
  expectSaved(multiply(128, 2) + complete(2) + read, 2,
              [](unsigned t, unsigned n) {
                return float(((t & ~64u) + 1) * (n + 1 + (t & 64) * 2));
              });
}

static string multiplyInPlace(unsigned m) {
  return " @%p6 tcgen05.mma.ws.cta_group::1.kind::tf32.collector::b1::fill "
         "[%r16], %d0, %d0, " +
         to_string(0x910 | 64 / 8 << 17 | m / 16 << 24) + ", 0, 0;";
}

/// As in CuTe's `tmem_frg_ws`, each further `m` lanes take the next columns.
TEST(TensorCore, FoldsTheColumnsOfAWeightStationaryProduct) {
  for (unsigned m : {32, 64, 128})
    expectSaved(multiplyInPlace(m) + complete() + "add.u32 %r17, %r17, 8;" +
                    save("32x32b.x8"),
                1, [&](unsigned t, unsigned n) {
                  unsigned column = t / m * m / 2 + n;
                  return float((t % m + 1) * (column + 9));
                });
  // The sums of 32 rows by 64 columns take 16 columns of every lane.
  expectFault(begin() + "\n" + multiplyInPlace(32) + " // !\n" + commit() + R"(
    setp.eq.u32 %p0, %warp, 3;
  - @%p0 tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [%r17+15]; // !
  + @%p0 tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [%r17+16];
  )" + waitLoad + "wait(%bar, 0);" +
                  end(),
              blackwell(), {Race});
}

TEST(TensorCore, MultipliesBytes) {
  // Row i has the bytes 128 + i and 3, then zeros. Each sum starts near the
  // top.
  auto accumulate = [](unsigned options) {
    return "add.u32 %r1, %t, 0x380; st.shared.u32 [%r2], %r1; "
           "fence.proxy.async;"
           "mov.u32 %r1, 0x7FFFFF00; tcgen05.st.sync.aligned.32x32b.x8.b32 "
           "[%r17], {%r1, %r1, %r1, %r1, %r1, %r1, %r1, %r1};" +
           waitStore + handOver +
           "@%p6 tcgen05.mma.cta_group::1.kind::i8 [%r16], %d0, %d0, " +
           to_string(0x8020020 | options) + ", 1;" + complete() +
           save("32x32b.x8");
  };
  constexpr unsigned saturates = 1 << 3, signedA = 1 << 7, signedB = 1 << 10;
  expectSaved(accumulate(signedA), 1, [](int t, int n) {
    return 0x7FFFFF00u + (t - 128) * (n + 128) + 9;
  });
  expectSaved(accumulate(signedA | signedB | saturates), 1, [](int t, int n) {
    return 0x7FFFFF00 + std::min((t - 128) * (n - 128) + 9, 0xFF);
  });
}

TEST(TensorMemory, ReducesWhatItLoads) {
  Conditions conditions = blackwell();
  conditions.options.arch = "sm_103a";
  auto reduce = [](const string &operation) {
    return " tcgen05.ld.red.sync.aligned.32x32b.x4." + operation +
           " {%r20, %r21, %r22, %r23}, %r24, [%r17];";
  };
  auto getResult = [&](const string &operation) {
    Ran ran = run(begin() +
                      "tcgen05.st.sync.aligned.32x32b.x4.b32 [%r17], "
                      "{0x40000000, 0xC0400000, %t, 0xBF800000};" +
                      waitStore + reduce(operation) + waitLoad +
                      "st.global.u32 [%own], %r24;" + end(),
                  conditions);
    EXPECT_EQ(ran.text, "");
    return ran.out[77];
  };
  EXPECT_EQ(getResult("max.f32"), 0x40000000u);
  EXPECT_EQ(getResult("min.f32"), 0xC0400000u);
  EXPECT_EQ(getResult("max.abs.f32"), 0x40400000u);
  EXPECT_EQ(getResult("min.s32"), 0xBF800000u);
  EXPECT_EQ(getResult("min.u32"), 77u);
  expectFault(begin() + "\n" + store + " // !\n+" + waitStore + "\n" +
                  reduce("max.u32") + " // !\n" + waitLoad + waitStore + end(),
              conditions, {Race});
}

TEST(TensorCore, ScalesTheAccumulatorAndSparesDisabledLanes) {
  expectSaved(multiply() + multiply(128, 1, "%d0", "{0, 2, 0, 0}, 1, 2") +
                  complete() + save("32x32b.x8"),
              1, [](unsigned t, unsigned n) {
                return (t + 1) * (n + 1) * (t == 33 ? 1 : 1.25f);
              });
}

TEST(TensorCore, MultipliesAnAThatWasCopiedToTensorMemory) {
  for (unsigned group : {1, 2})
    expectSaved(
        "@%p6" + grouped("cp", group) + ".128x256b [%r16+32], %d0;" +
            multiply(128 * group, group, "[%r16+32]") + complete(group) +
            save("32x32b.x8"),
        group, [](unsigned t, unsigned n) { return float((t + 1) * (n + 1)); });
}

TEST(TensorCore, CopiesRowsToSeveralWarps) {
  using Row = unsigned (*)(unsigned);
  std::pair<string, Row> shapes[] = {
      {"128x128b", [](unsigned t) { return t; }},
      {"64x128b.warpx2::02_13", [](unsigned t) { return t % 64; }},
      {"64x128b.warpx2::01_23",
       [](unsigned t) { return t % 32 + t / 64 * 32; }},
      {"32x128b.warpx4", [](unsigned t) { return t % 32; }}};
  for (const auto &shape : shapes) {
    string copy = "@%p6 tcgen05.cp.cta_group::1." + shape.first;
    expectSaved(copy + " [%r16], %d0;" + copy + " [%r16+4], %d0;" + complete() +
                    save("32x32b.x8"),
                1, [&](unsigned t, unsigned column) {
                  return column % 4 ? 0.0f : shape.second(t) + 1.0f;
                });
  }
}

TEST(TensorCore, WorkStaysPendingUntilItIsWaitedFor) {
  Conditions unchecked = blackwell();
  unchecked.options.check = false;
  for (const string &work : {store, multiply() + commit()})
    EXPECT_EQ(run(begin() + work + handOver + load +
                      "st.global.u32 [%own], %r1;" + end(),
                  unchecked)
                  .out[5],
              0xFFFFFFFF);
}

TEST(TensorCore, CountsItsWork) {
  Conditions conditions = blackwell(2);
  conditions.options.count = true;
  Ran ran =
      run(begin(2) + multiply(256, 2) + complete(2) + load + waitLoad + end(2),
          conditions);
  ASSERT_EQ(ran.text, "");
  const auto &role = ran.results.counts.at(0).roles.at(0);
  EXPECT_EQ(role.tensorFlops, 2u * 256 * 16 * 8);
  EXPECT_EQ(role.tensorCycles, 16);
  EXPECT_EQ(role.tensorMemoryBytes, 256u * 4);
  EXPECT_EQ(ran.results.counts[0].tensorColumns, 64u);
}

//===----------------------------------------------------------------------===//
// Faults
//===----------------------------------------------------------------------===//

static const string refill = R"(
    mbarrier.arrive.expect_tx.shared.b64 _, [%bar+8], 128;
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%in], 128, [%bar+8];)";

/// A ring's parity flips once a round, but this barrier's at every use. The
/// wrong wait passes if it comes before the commit, and else never does.
TEST(TensorOrder, AWaitTakesTheParityOfTheRing) {
  expectFault(begin() + multiply() + complete() + handOver + "\n" + multiply() +
                  "\n" + commit() + R"( // !
    setp.ne.u32 %p0, %t, 32; @%p0 bra END;
  - wait(%bar, 0); // !
  + wait(%bar, 1);)" +
                  refill + R"(
    wait(%bar+8, 0);
    END: bar.warp.sync -1; wait(%bar, 1);)" +
                  end(),
              blackwell(), {Race, Mbarrier, Hang}, {"parity"});
}

TEST(TensorOrder, ACopyRefillsAStageThatAnMmaReads) {
  expectFault(begin() + "\n" + multiply() + " // !\n" + commit() +
                  "@!%p6 bra END;\n+ wait(%bar, 0);" + refill + R"( // !
    wait(%bar+8, 0);
    END: wait(%bar, 0);)" +
                  end(),
              blackwell(), {Race}, {"tcgen05.commit"});
}

TEST(TensorOrder, AnAccumulatorIsReleasedDuringALoad) {
  expectFault(begin(1, 128) + multiply() + complete() + "\n" + load + R"( // !
  +)" + waitLoad + "\n" +
                  before +
                  "mbarrier.arrive.shared.b64 _, [%bar+16]; wait(%bar+16, 0);" +
                  after + "\n" + multiply() + " // !\n" + commit(1, "%bar+8") +
                  "wait(%bar+8, 0);" + waitLoad + end(),
              blackwell(), {Race}, {"tcgen05.wait::ld"});
}

static const string loadTwo =
    " tcgen05.ld.sync.aligned.32x32b.x2.b32 {%r1, %r2}, [%r17];\n";

TEST(TensorOrder, AMissingWaitIsAWarningOnceEveryRegisterIsUsed) {
  string release =
      before + "mbarrier.arrive.shared.b64 _, [%bar+16]; wait(%bar+16, 0);" +
      after + multiply() + commit(1, "%bar+8") + "wait(%bar+8, 0);";
  for (string tooLittle :
       {"", "st.global.u32 [%own], %r1;", "mov.b64 %d1, {%r1, %r2};",
        "add.u32 %r3, %r1, %r2;",
        "mov.u32 %r2, 0; add.u32 %r4, %r1, %r2; st.global.u32 [%own], %r4;"})
    expectOnlyWarned(begin(1, 128) + multiply() + complete() + loadTwo + "-" +
                         tooLittle + R"(
    + mov.b64 %d1, {%r1, %r2}; mad.wide.u32 %d2, %t, 8, %out; st.global.u64 [%d2], %d1;
    )" + release + waitLoad +
                         end(),
                     blackwell(), "its registers have been used", {Race});
}

TEST(TensorOrder, AStoreMayOverwriteTheLoadThatItDependsOn) {
  expectOnlyWarned(begin() + number() + loadTwo + R"(
  - tcgen05.st.sync.aligned.32x32b.x2.b32 [%r17], {%t, %r1};
  + tcgen05.st.sync.aligned.32x32b.x2.b32 [%r17], {%r2, %r1};
  )" + waitStore + waitLoad +
                       end(),
                   blackwell(), "its registers have been used", {Race});
}

TEST(TensorOrder, AStoreIsAnnouncedBeforeItIsDone) {
  expectFault(begin(1, 128) + "setp.lt.u32 %p0, %warp, 4; @!%p0 bra READ;\n" +
                  store + " // !\n+" + waitStore + "\n" + before +
                  "mbarrier.arrive.shared.b64 _, [%bar+16]; bra END;"
                  "READ: wait(%bar+16, 0);" +
                  after + "\n" + load + " // !\nEND:" + waitLoad + waitStore +
                  end(),
              blackwell(1, 256), {Race}, {"tcgen05.wait::st"});
}

TEST(TensorOrder, ALoadNeedsTheMmaToBeComplete) {
  expectFault(begin() + "\n" + multiply() + " // !\n" + commit() +
                  "\n+ wait(%bar, 0);\n" + handOver + "\n" + load + " // !\n" +
                  waitLoad + "wait(%bar, 0);" + end(),
              blackwell(), {Race}, {"tcgen05.commit"});
}

TEST(TensorOrder, OneThreadIssuesAnMma) {
  expectFault(begin() + "\n- setp.lt.u32 %p6, %t, 2;\n" + multiply() +
                  " // !\n mov.pred %p6, %first;" + complete() + end(),
              blackwell(), {Race}, {"the one thread"});
}

TEST(TensorOrder, ACopyAndAnotherThreadsMmaFormAPipeline) {
  expectFault(begin() + "\n@%p6 tcgen05.cp.cta_group::1.128x256b [%r16+32], " +
                  "%d0; // !\n+" + before + "\nbar.sync 0;" + after +
                  commit(1, "%bar+8") + "setp.eq.u32 %p6, %t, 32;\n" +
                  multiply(128, 1, "[%r16+32]") + " // !\n" + complete() +
                  "wait(%bar+8, 0);" + end(),
              blackwell(), {Race});
}

TEST(TensorOrder, AnMmaReadsSharedMemoryInTheAsyncProxy) {
  expectFault(begin() + R"(
    st.shared.u32 [%mine], %t; // !
  + fence.proxy.async;
    bar.sync 0;)" +
                  multiply() + " // !\n" + complete() + end(),
              blackwell(), {ProxyFence});
}

TEST(TensorOrder, MissingFencesAreWarnings) {
  expectFault(begin() + "\n" + multiply() + " // !\n" + commit() +
                  "wait(%bar, 0);\n+" + after + "\n" + load + " // !\n" +
                  waitLoad + end(),
              blackwell(), {Convention}, {"warning", "after_thread_sync"});
  expectFault(begin() + "\n" + store + " // !\n" + waitStore + "\n+" + before +
                  "\nbar.sync 0;" + after + multiply() + " // !\n" +
                  complete() + end(),
              blackwell(), {Convention}, {"warning", "before_thread_sync"});
}

TEST(TensorOrder, ACopyOverTheAddressWithoutAFenceIsAWarning) {
  expectFault(begin() + R"(
  + fence.proxy.async;
    bar.sync 0; @!%p6 bra END;
    mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 16;
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%bar+32], [%in], 16, [%bar]; // !
    END: wait(%bar, 0);)" +
                  end(),
              blackwell(), {Convention}, {"warning", "held an address"});
}

TEST(TensorOrder, AHandOverToTheLeaderNeedsTheScopeOfTheCluster) {
  expectFault(begin(2, 256) + "\n" + store + " // !\n" + waitStore + before +
                  R"(
    mapa.shared::cluster.u32 %r2, %bar, 0;
  - mbarrier.arrive.shared::cluster.b64 _, [%r2+16];
  + mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [%r2+16];
    @!%p6 bra SKIP; wait(%bar+16, 0); SKIP:)" +
                  after + multiply(256, 2) + " // !\n" + complete(2) + end(2),
              blackwell(2), {Convention}, {"warning", ".cluster scope"});
}

TEST(TensorLifetime, AnAllocationLeaks) {
  expectFault("setp.eq.u32 %p7, %warp, 0;\n" + allocate(64) +
                  " // !\n bar.sync 0; ld.shared.u32 %r16, [%bar+32];\n+" +
                  deallocate(),
              blackwell(), {Lifetime}, {"64 columns", "leak"});
}

TEST(TensorLifetime, ColumnsAreDeallocatedWhileAnotherWarpLoads) {
  expectFault(begin() + "\n" + load + " // !\n" + waitLoad + "\n+" + handOver +
                  "\n" + deallocate() + " // !",
              blackwell(), {Lifetime}, {"dealloc"});
}

TEST(TensorLifetime, APairDeallocatesAfterABarrierOfTheCluster) {
  expectFault(begin(2) + "\n" + load + " // !\n" + waitLoad + before +
                  "\n- bar.sync 0;\n+" + handOver + "\n" + deallocate(2) +
                  " // !",
              blackwell(2), {Lifetime}, {"early deallocation"});
}

TEST(TensorLifetime, APairDeallocatesAfterBothHaveAllocated) {
  expectFault("setp.eq.u32 %p7, %warp, 0;" + handOver + "\n" + allocate(64, 2) +
                  " // !\n- bar.sync 0;\n+" + handOver +
                  "\n ld.shared.u32 %r16, [%bar+32];" + deallocate(2) +
                  " // !\n" + handOver,
              blackwell(2), {Convention}, {"put a cluster barrier"});
}

TEST(TensorLifetime, NobodyWaitsForTheLastCommitOfAPair) {
  string work = multiply(256, 2) + complete(2), spare = commit(2, "%bar+8");
  auto expect = [](const string &body) {
    expectOnlyWarned(begin(2) + body, blackwell(2),
                     "all that it tracks is complete", {Lifetime});
  };
  // The peer must know that it has been issued, and must have seen a commit
  // that follows every MMA.
  expect(work + "\n+" + spare + "\n" + end(2) + "\n-" + spare);
  expect("\n+" + work + "\n" + spare + end(2));
  expect(work + "\n-" + multiply(256, 2) + "\n" + spare + end(2));
}

TEST(TensorMemory, ThePeerHandsOverAnOperandByAnArrivalOfCtaScope) {
  string store = " st.shared.u32 [%mine], 0;", fence = " fence.proxy.async;";
  string arrive = " @%first mbarrier.arrive.shared::cluster.b64 _, [%r3];";
  auto expect = [](const string &prepare) {
    expectOnlyWarned(begin(2, 2) + "add.u32 %r3, %bar, 16;" +
                         "mapa.shared::cluster.u32 %r3, %r3, 0;" + prepare +
                         "@!%p6 bra ISSUED; wait(%bar+16, 0); ISSUED:" +
                         multiply(256, 2) + complete(2) + end(2),
                     blackwell(2), "only .cta scope", {Race, ProxyFence});
  };
  // The first CTA's own half is always in order.
  string setUp = "setp.eq.u32 %p0, %rank, 0; @%p0 bra ARRIVE;" + store;
  expect(setUp + "\n+" + fence + "\n bar.sync 0; ARRIVE:" + arrive);
  expect(setUp + fence + "\n+ bar.sync 0;\n ARRIVE:" + arrive);
  expect(setUp + fence + " bar.sync 0; ARRIVE:\n+" + arrive +
         "\n- @%first mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, "
         "[%r3];\n");
}

TEST(TensorMemory, ThePeerReportsACopysEndByAnArrivalOfCtaScope) {
  string arrive = " mbarrier.arrive.shared::cluster.b64 _, [%r4];";
  string copy = R"(
    mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%r4], 16;
    cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%r3], [%s], 16, [%r4];)";
  expectOnlyWarned(begin(2) + R"(
    xor.b32 %r0, %rank, 1;
    mapa.shared::cluster.u32 %r3, %s, %r0;
    mapa.shared::cluster.u32 %r4, %bar, %r0;
    @!%first bra END;
    @%p6 bra SEND;
  - )" + arrive + "\n wait(%bar, 0);\n+" +
                       arrive + "\n bra END; SEND:" + copy +
                       "wait(%bar, 0); st.shared.u32 [%s], 0; END:" + end(2),
                   blackwell(2), "only through another CTA", {Race});
}

TEST(TensorMemory, AStoreIsHandedToAnotherWarpThroughThePeer) {
  expectOnlyWarned(begin(2) + R"(
    xor.b32 %r0, %rank, 1;
    mapa.shared::cluster.u32 %r4, %bar, %r0;
    @%p6 bra RELAY;
    mad.lo.u32 %r0, %rank, 128, %t;
    setp.eq.u32 %p0, %r0, 160; @%p0 bra REUSE;
    setp.ne.u32 %p0, %r0, 128; @%p0 bra END;
  + st.shared.u32 [%s], 1;
    fence.proxy.async;
  - st.shared.u32 [%s], 1;
    mbarrier.arrive.shared::cluster.b64 _, [%r4];
    bra END;
  RELAY:
    wait(%bar, 0);)" + commit(2, "%bar+8") +
                       R"(
    bra END;
  REUSE:
    wait(%bar+8, 0);
    st.shared.u32 [%s], 2;
  END:)" + end(2),
                   blackwell(2), "only through another CTA", {Race});
}

TEST(TensorMemory, ALaterCommitStandsForTheWaitOfAPhase) {
  string later = commit(1, "%bar+8") + "wait(%bar+8, 0);";
  expectOnlyWarned(begin() + "\n-" + later + "\n" + commit() + "\n+" + later +
                       "\n" + commit() + "wait(%bar, 1);" + end(),
                   blackwell(1, 32), "follows no wait", {Mbarrier});
}

TEST(TensorLifetime, BothOfAPairDeallocate) {
  expectStop(begin(2) + "setp.eq.and.u32 %p7, %rank, 0, %p7;" + deallocate(2) +
                 handOver,
             Hang, "its peer", blackwell(2));
}

TEST(TensorMemory, IsPoisonedUntilWritten) {
  expectFault(begin() + "\n+" + multiply() + "\n" +
                  multiply(128, 1, "%d0", "1") + " // !\n" + complete() + load +
                  waitLoad + "\nst.global.u32 [%own], %r1; // !\n" + end(),
              blackwell(), {Uninitialized}, {"of tensor memory"});
}

TEST(TensorMemory, RefusesWhatTheIsaForbids) {
  string start = begin();
  expectStop(start + "mov.u32 %r17, %r16;" + load + waitLoad + end(),
             OutOfBounds, "lanes 0-31 of tensor memory");
  expectStop(start + "add.u32 %r17, %r17, %lane;" + load, Divergence,
             "different operands");
  expectStop(start + "sub.u32 %r17, %r17, %r16;" + load, OutOfBounds,
             "add the address");
  expectStop(start + multiply(128, 1, "%d0", "0", 128) + end(), OutOfBounds,
             "column 512");
  expectStop(start + multiply(256) + end(), InvalidOperand, "256x16");
  expectStop(start + "and.b64 %d0, %d0, 0xFFFFFFFFFF;" + multiply() + end(),
             InvalidOperand, "bits 46-48");
  expectStop(start + handOver + allocate(128), InvalidOperand, "larger");
  expectStop(start + handOver + allocate(48), InvalidOperand, "power of two");
  expectStop(start + "@%p7" + grouped("relinquish_alloc_permit", 1) +
                 ".sync.aligned;" + allocate(32),
             InvalidOperand, "permit");
  expectStop(start + end() + deallocate(), InvalidOperand, "deallocated here");
  expectStop("setp.eq.u32 %p7, %warp, 0;" + allocate(512) + allocate(32), Hang,
             "32 free columns");
  expectStop(begin(2), InvalidOperand, "pairs of CTAs");
  expectStop(begin(2) + multiply() + end(2), InvalidOperand, "same .cta_group",
             blackwell(2));
  expectStop(start + "@%p6 tcgen05.shift.cta_group::1.down [%r16];" + end(),
             NotModelled, "tcgen05.shift");
}

//===----------------------------------------------------------------------===//
// Scales, and elements of less than a byte
//===----------------------------------------------------------------------===//

/// Fills both chunks of each row of %d0.
static string fillRows(const string &words) {
  return " mad.lo.u32 %r2, %t, 16, %s; st.shared.v4.b32 [%r2], {" + words +
         "}; st.shared.v4.b32 [%r2+4096], {" + words + "}; fence.proxy.async;";
}

/// Makes %d0 all ones in e2m1. Row r of A gets the scales 2^(r / 32) and
/// 2^(r % 4), in the upper half of its word. Row r of B gets 2^(r % 8 + %r9)
/// and 1.
static string storeScales() {
  string text =
      "mov.b32 %r1, 0x22222222;" + fillRows("%r1, %r1, %r1, %r1") +
      "and.b32 %r1, %t, 3; mad.lo.u32 %r1, %r1, 0x1000000, 0x7F7FFFFF;";
  for (unsigned column = 32; column < 36; ++column)
    text += "tcgen05.st.sync.aligned.32x32b.x1.b32 [%r17+" + to_string(column) +
            "], {%r1}; add.u32 %r1, %r1, 0x10000;";
  return text + "and.b32 %r1, %t, 7; add.u32 %r1, %r1, %r9;"
                "add.u32 %r1, %r1, 0xFFFF7F7F;"
                "tcgen05.st.sync.aligned.32x32b.x1.b32 [%r17+40], {%r1};";
}

static string multiplyScaled(unsigned group = 1, uint32_t flipped = 0) {
  uint32_t descriptor = 0x48800480 | 2 * group << 17;
  return " @%p6" + grouped("mma", group) +
         ".kind::mxf4.block_scale [%r16], %d0, %d0, " +
         to_string(descriptor ^ flipped) + ", [%r16+32], [%r16+40], 0;";
}

TEST(BlockScaling, FindsTheScalesOf128RowsAloneOrInAPair) {
  for (unsigned group : {1, 2})
    expectSaved((group == 1 ? "mov.u32 %r9, 0;" : "shr.u32 %r9, %t, 6;") +
                    storeScales() + waitStore + handOver +
                    multiplyScaled(group) + complete(group) + save("32x32b.x8"),
                group, [&](unsigned thread, unsigned column) {
                  unsigned row = thread % (128 / group);
                  unsigned half = thread % 128 / (128 / group);
                  return float((32 << (row / 32 + column + half)) +
                               (32 << row % 4));
                });
}

TEST(BlockScaling, WaitsForTheStoresOfItsScales) {
  expectFault(begin() + "mov.u32 %r9, 0;\n" + storeScales() + " // !\n+" +
                  waitStore + "\n" + handOver + multiplyScaled() + " // !\n" +
                  complete() + end(),
              blackwell(), {Race}, {"tcgen05.wait::st"});
}

TEST(BlockScaling, LetsOnlyACopyOverwriteScalesAtOnce) {
  string copy = " @%p6" + grouped("cp", 1) + ".32x128b.warpx4 [%r16+32], %d0;";
  expectFault(begin() + "mov.u32 %r9, 0;" + storeScales() + waitStore +
                  handOver + "\n" + multiplyScaled() + " // !\n+" + copy +
                  multiplyScaled() + copy + "\n-" + handOver +
                  "tcgen05.st.sync.aligned.32x32b.x1.b32 [%r17+32], {%t}; "
                  "// !\n" +
                  complete() + end(),
              blackwell(), {Race});
}

TEST(BlockScaling, RefusesWhatTheIsaForbids) {
  auto make = [](const string &offset, uint32_t flipped) {
    return begin() + "mov.u32 %r9, " + offset + ";" + storeScales() +
           waitStore + handOver + multiplyScaled(1, flipped) + complete() +
           save("32x32b.x8") + end();
  };
  expectStop(make("%warp", 0), InvalidOperand, "scales of row 0 of B differ");
  expectStop(make("%r10", 0), Uninitialized, "reaches");
  expectStop(make("0", 1 << 4), InvalidOperand, "id of B's scales is 1");
  expectStop(make("0", 1 << 23), InvalidOperand, "ue4m3 need blocks of 16");
  expectStop(make("0", 1 << 15), InvalidOperand, "cannot be transposed");
  expectStop(make("0", 12 << 24), InvalidOperand, "MMA of 64 rows");
  expectStop(make("0", 1u << 31), InvalidOperand, "reserved bits");
  expectStop(make("0", 1u << 31), NotModelled, "K = 96",
             {.threads = 128, .options = {.arch = "sm_103a"}});
}

TEST(SubBytes, AreMultipliedFromSharedMemoryOrDecompressedFirst) {
  constexpr float values[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (bool isSixBits : {false, true})
    for (bool isCopied : {false, true}) {
      // Element 1 of each chunk has one of the values. %r10 is unwritten.
      string body =
          "and.b32 %r1, %t, 7; shl.b32 %r1, %r1, " +
          to_string(isSixBits ? 8 : 4) + ";" +
          fillRows(isSixBits ? "%r1, 0, 0, %r10" : "%r1, 0, -1, %r10") +
          handOver;
      if (isCopied)
        body += " @%p6" + grouped("cp", 1) + ".128x256b.b8x16." +
                (isSixBits ? "b6x16_p32" : "b4x16_p64") + " [%r16+32], %d0;";
      unsigned type = isSixBits ? 3 : 5;
      body += " @%p6" + grouped("mma", 1) + ".kind::f8f6f4 [%r16], " +
              (isCopied ? "[%r16+32]" : "%d0") + ", %d0, " +
              to_string(0x8020010 | type << 7 | type << 10) + ", 0;";
      expectSaved(body + complete() + save("32x32b.x8"), 1,
                  [&](unsigned row, unsigned column) {
                    return 2 * values[row % 8] * values[column];
                  });
    }
}
