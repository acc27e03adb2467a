//===- AtomicTest.cpp - Atomics, reductions and the order of CTAs ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet::emulator;
using namespace truchet::test;
using llvm::formatv;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {
/// Memory holds `old`, then gets `operand` twice.
struct Case {
  std::string form;
  uint64_t old, operand, expected;
};
} // namespace

static const Conditions pair = {.cluster = 2,
                                .options = {.check = true, .strict = true}};
static const std::string clusterSync =
    "barrier.cluster.arrive; barrier.cluster.wait;";

static uint64_t getFirstDoubleWord(const Ran &ran) {
  EXPECT_EQ(ran.text, "");
  return uint64_t(ran.out[1]) << 32 | ran.out[0];
}

/// Has a thread of each of two CTAs, or two of one, use `instruction` on a
/// word.
static uint64_t applyTwice(const std::string &instruction,
                           const std::string &space, const Case &test) {
  std::string value = test.form.ends_with("64")   ? "%d1"
                      : test.form.ends_with("16") ? "%h0"
                                                  : "%r1";
  bool isLocal = space == "shared";
  std::string address = space == "global" ? "[%in]"
                        : isLocal         ? "[%s]"
                                          : "[%r2]";
  std::string result = instruction.starts_with("atom") ? value + "," : "";
  return getFirstDoubleWord(run(
      formatv(
          R"(
    mov.b64 %d0, {0}; mov.b64 %d1, {1}; cvt.u32.u64 %r1, %d1; cvt.u16.u64 %h0, %d1;
    mapa.shared::cluster.u32 %r2, %s, 0;
    setp.eq.and.u32 %p0, %rank, 0, %first;
    {2}
    @%p0 st.{3}.b64 {4}, %d0;
    {5}
    @%p1 {6}.{3}.{7} {8} {4}, {9};
    {5}
    @%p0 ld.{3}.b64 %d0, {4};
    @%p0 st.global.b64 [%out], %d0;)",
          test.old, test.operand,
          isLocal
              ? "setp.lt.u32 %p1, %t, 2; setp.eq.and.u32 %p1, %rank, 0, %p1;"
              : "mov.pred %p1, %first;",
          space, address, clusterSync, instruction, test.form, result, value),
      pair));
}

TEST(Atomics, OfEachTypeInEachSpace) {
  const Case cases[] = {
      {"add.s32", 5, 0xFFFFFFFC, 0xFFFFFFFD},
      {"add.u32", 0xFFFFFFFF, 2, 3},
      {"add.u64", 0xFFFFFFFF, 2, 0x100000003},
      {"min.s32", 5, 0xFFFFFFFC, 0xFFFFFFFC},
      {"min.u32", 5, 0xFFFFFFFC, 5},
      {"min.u64", 0x100000000, 7, 7},
      {"max.s32", 5, 0xFFFFFFFC, 5},
      {"max.u32", 5, 0xFFFFFFFC, 0xFFFFFFFC},
      {"max.u64", 7, 0x100000000, 0x100000000},
      {"and.b32", 0xC, 0xA, 0x8},
      {"or.b32", 0xC, 0xA, 0xE},
      {"xor.b32", 0xC, 0xA, 0xC},
      {"exch.b32", 0xC, 0xA, 0xA},
      {"exch.b64", 0xC, 0xA00000000, 0xA00000000},
      // 1 + 2 + 2, and in the upper halves 2 - 1 - 1.
      {"add.f32", 0x3F800000, 0x40000000, 0x40A00000},
      {"add.noftz.f16", 0x77773C00, 0x4000, 0x77774500},
      {"add.noftz.bf16", 0x77773F80, 0x4000, 0x777740A0},
      {"add.noftz.f16x2", 0x40003C00, 0xBC004000, 0x00004500},
      {"add.noftz.bf16x2", 0x40003F80, 0xBF804000, 0x000040A0}};
  for (const Case &test : cases)
    for (const char *space : {"global", "shared", "shared::cluster"}) {
      SCOPED_TRACE(test.form + " on " + space);
      EXPECT_EQ(applyTwice("atom", space, test), test.expected);
      if (!test.form.starts_with("exch")) {
        EXPECT_EQ(applyTwice("red", space, test), test.expected);
      }
    }
}

TEST(Atomics, OfEachOrderingAndScope) {
  Case sum = {"add.u32", 1, 2, 5};
  for (std::string instruction :
       {"atom.relaxed", "atom.acquire", "atom.release", "atom.acq_rel",
        "red.relaxed", "red.release"}) {
    SCOPED_TRACE(instruction);
    EXPECT_EQ(applyTwice(instruction + ".cta", "shared", sum), 5u);
    for (const char *scope : {".cluster", ".gpu", ".sys"})
      for (const char *space : {"global", "shared", "shared::cluster"})
        EXPECT_EQ(applyTwice(instruction + scope, space, sum), 5u);
  }
}

TEST(Atomics, OnAPeersMemoryNeedTheClusterScope) {
  expectFault(R"(
    mapa.shared::cluster.u32 %r2, %s, 0;
    @%first st.shared.u32 [%s], 0;
    barrier.cluster.arrive; barrier.cluster.wait;
  - red.relaxed.cta.shared::cluster.add.u32 [%r2], 1; // !
  + red.relaxed.cluster.shared::cluster.add.u32 [%r2], 1;
    barrier.cluster.arrive; barrier.cluster.wait;)",
              pair, {FindingKind::Race});
}

TEST(Atomics, OfVectors) {
  auto sum = [](const std::string &form, uint32_t one, uint32_t two) {
    Ran ran = run(formatv("mov.b32 %r1, {0}; mov.b32 %r2, {1};"
                          "@%first red.global.add.{2} [%out], {{{3}};",
                          one, two, form,
                          form.find("v4") == std::string::npos
                              ? "%r1, %r2"
                              : "%r1, %r2, %r2, %r1"),
                  pair);
    EXPECT_EQ(ran.text, "");
    ran.out.resize(4);
    return ran.out;
  };
  // Two CTAs add 1 and 2 to zeros.
  for (auto [type, one, two, four] :
       {std::tuple("{0}.f32", 0x3F800000u, 0x40000000u, 0x40800000u),
        std::tuple("noftz.{0}.f16x2", 0x3C003C00u, 0x40004000u, 0x44004400u),
        std::tuple("noftz.{0}.bf16x2", 0x3F803F80u, 0x40004000u,
                   0x40804080u)}) {
    EXPECT_THAT(sum(formatv(type, "v2"), one, two),
                ElementsAre(two, four, 0, 0));
    EXPECT_THAT(sum(formatv(type, "v4"), one, two),
                ElementsAre(two, four, four, two));
  }
}

TEST(Atomics, ThatTheIsaLacksAreMalformed) {
  for (const char *line :
       {"red.global.min.f32 [%out], %r0;",
        "red.global.max.noftz.f16x2 [%out], %r0;",
        "red.global.add.b32 [%out], %r0;", "red.global.or.u32 [%out], %r0;",
        "red.global.exch.b32 [%out], %r0;",
        "red.acquire.gpu.global.add.u32 [%out], %r0;",
        "red.shared.add.v2.f32 [%s], {%r0, %r0};",
        "red.global.add.v2.u32 [%out], {%r0, %r0};"})
    EXPECT_EQ(run(line).results.getOutcome(), Outcome::Malformed) << line;
}

TEST(Atomics, AreCounted) {
  Ran ran = run(R"(
    mad.wide.u32 %d0, %lane, 16, %out; red.global.add.v4.f32 [%d0], {%r0, %r0, %r0, %r0};
    atom.shared.add.u32 %r1, [%mine], 1;
    ld.shared.v2.u32 {%r1, %r2}, [%s]; st.global.u32 [%own], %r1;
    @%first cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%map, {0, 0}], [%s];)",
                {.ctas = 2, .options = {.count = true}});
  std::vector<std::vector<uint64_t>> lines;
  for (const LineCounts &line : ran.results.counts.at(0).lines)
    lines.push_back({line.globalAtomics, line.sharedAtomics,
                     line.maxGlobalAccessBytes, line.globalCacheLines});
  EXPECT_THAT(lines,
              ElementsAre(ElementsAre(2, 0, 16, 8), ElementsAre(0, 2, 0, 0),
                          ElementsAre(0, 0, 4, 2), ElementsAre(2, 0, 0, 16)));
}

TEST(RemoteMemory, TakesVectors) {
  std::string body = R"(
    xor.b32 %r0, %rank, 1; mad.lo.u32 %r1, %t, 16, %s;
    mapa.shared::cluster.u32 %r2, %r1, %r0;
    barrier.cluster.arrive; barrier.cluster.wait;
    st.shared::cluster.v4.u32 [%r2], {%t, %t, %t, %rank}; // !
  + barrier.cluster.arrive; barrier.cluster.wait;
    mapa.shared::cluster.u32 %r2, %r1, %rank;
    ld.shared::cluster.v2.u32 {%r3, %r4}, [%r2+8];
    setp.ne.u32 %p0, %r3, %t; setp.ne.or.u32 %p0, %r4, %r0, %p0;
  + @%p0 trap;
    barrier.cluster.arrive; barrier.cluster.wait;)";
  expectFault(body, pair, {FindingKind::Race});
}

/// Has two CTAs reduce, unordered, to the same bytes by TMA.
static Ran reduceTwice(CUtensorMapDataType type, const Case &test) {
  Conditions conditions = pair;
  conditions.threads = 256;
  conditions.mapType = type;
  return run(formatv(R"(
    setp.eq.and.u32 %p0, %rank, 0, %first;
    @%p0 st.global.u32 [%in], {0};
    st.shared.u32 [%mine], {1};
    fence.proxy.async; {2}
    @%first cp.reduce.async.bulk.tensor.2d.global.shared::cta.{3}.bulk_group [%map, {{0, 0}], [%s];
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; {2}
    @%p0 ld.global.u32 %r1, [%in];
    @%p0 st.global.u32 [%out], %r1;)",
                     test.old, test.operand, clusterSync, test.form),
             conditions);
}

TEST(TensorReduction, OfEachType) {
  auto expect = [](CUtensorMapDataType type, const Case &test) {
    EXPECT_EQ(getFirstDoubleWord(reduceTwice(type, test)), test.expected)
        << test.form << " of type " << type;
  };
  expect(CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
         {"add", 0x3F800000, 0x40000000, 0x40A00000});
  // The lower halves are 1 and 2, and the upper ones 2 and -1.
  expect(CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
         {"add", 0x40003C00, 0xBC004000, 0x00004500});
  expect(CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
         {"min", 0x40003C00, 0xBC004000, 0xBC003C00});
  expect(CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
         {"max", 0x40003C00, 0xBC004000, 0x40004000});
  expect(CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
         {"add", 0x40003F80, 0xBF804000, 0x000040A0});
  expect(CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
         {"min", 0x40003F80, 0xBF804000, 0xBF803F80});
  expect(CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
         {"max", 0x40003F80, 0xBF804000, 0x40004000});
  expect(CU_TENSOR_MAP_DATA_TYPE_INT32, {"add", 5, 0xFFFFFFFC, 0xFFFFFFFD});
  expect(CU_TENSOR_MAP_DATA_TYPE_INT32, {"min", 5, 0xFFFFFFFC, 0xFFFFFFFC});
  expect(CU_TENSOR_MAP_DATA_TYPE_INT32, {"max", 5, 0xFFFFFFFC, 5});
}

TEST(TensorReduction, HasNoMinimumOrMaximumOfF32) {
  for (const char *operation : {"min", "max"})
    EXPECT_THAT(reduceTwice(CU_TENSOR_MAP_DATA_TYPE_FLOAT32, {operation}).text,
                HasSubstr("no such reduction of the tensor map's f32"));
}

TEST(TensorReduction, RacesWithAStore) {
  expectFault(R"(
    st.shared.u32 [%mine], 1; fence.proxy.async; bar.sync 0;
    setp.eq.and.u32 %p0, %cta, 0, %first; setp.eq.and.u32 %p1, %cta, 1, %first;
    @%p0 cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%map, {0, 0}], [%s]; // !
  - @%p1 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {0, 0}], [%s]; // !
  + @%p1 cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%map, {0, 0}], [%s];
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;)",
              {.threads = 256, .ctas = 2}, {FindingKind::Race});
}

TEST(Order, OfStarting) {
  auto draw = [](Options options, unsigned cluster = 1) {
    Ran ran =
        run("atom.global.add.u32 %r1, [%in], 1; st.global.u32 [%own], %r1;",
            {.threads = 1, .ctas = 6, .cluster = cluster, .options = options});
    ran.out.resize(6);
    return ran.out;
  };
  auto forward = draw({.order = Order::Forward});
  EXPECT_THAT(forward, ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_EQ(draw({.seed = 1, .order = Order::Forward}), forward);
  EXPECT_THAT(draw({.order = Order::Reverse}), ElementsAre(5, 4, 3, 2, 1, 0));
  EXPECT_THAT(draw({.residentCtas = 1, .order = Order::Reverse}, 2),
              ElementsAre(4, 5, 2, 3, 0, 1));
  auto shuffled = draw({.seed = 1, .order = Order::Shuffled});
  EXPECT_THAT(shuffled, testing::UnorderedElementsAreArray(forward));
  EXPECT_NE(shuffled, forward);
  EXPECT_EQ(shuffled, draw({.seed = 1}));
  EXPECT_NE(shuffled, draw({.seed = 2}));
}
