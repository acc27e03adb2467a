//===- ReportTest.cpp - Findings and counts, as told ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

using namespace truchet::emulator;
using namespace truchet::test;

static const std::string race = R"(
    .loc 1 10 3
    st.shared.u32 [%mine+1024], %t;
    st.shared.u32 [%mine+2048], %t;
    .loc 1 20 5
    .loc 1 4 7, function_name helper, inlined_at 1 20 5
    xor.b32 %r1, %mine, 128;
    ld.shared.u32 %r2, [%r1+1024];
    ld.shared.u32 %r2, [%r1+2048];)";

static Conditions getLabelled() {
  return {.threads = 64,
          .ctas = 5,
          .declarations = ".file 1 \"kernel.py\"",
          .labels = {.buffers = {{"tile", 0, 1024, 3}},
                     .roles = {{"load", 0, 1}, {"math", 1, 1}}}};
}

TEST(Report, NamesBothAccessesOnceInTheAuthorsTerms) {
  EXPECT_EQ(
      run(race, getLabelled()).text,
      "kernel.py:10:3: error: data race: 'st.shared' writes byte 128 of "
      "'tile[1]', unordered with 'ld.shared' [role 'math', CTA (0,0,0), warp "
      "1, lanes 0-31]\n"
      "kernel.py:4:7: note: 'ld.shared' reads it here [role 'load', CTA "
      "(0,0,0), warp 0, lanes 0-31]\n"
      "kernel.py:20:5: note: called from here\n"
      "kernel.py:10:3: note: likely cure: put a barrier between them, or an "
      "mbarrier's arrival and wait\n");
}

TEST(Report, HasTheSameInJson) {
  llvm::json::Value json = run(race, getLabelled()).results.toJSON();
  EXPECT_EQ(json.getAsObject()->getString("outcome"), "faulty");
  const llvm::json::Object &finding =
      *json.getAsObject()->getArray("findings")->front().getAsObject();
  EXPECT_EQ(finding.getString("kind"), "race");
  EXPECT_EQ(finding.getString("object"), "tile[1]");
  EXPECT_EQ(finding.getString("role"), "math");
  EXPECT_EQ(finding.getInteger("line"), 10);
  EXPECT_EQ(finding.getInteger("ptx_line"), 3);
  EXPECT_EQ(finding.getArray("lanes")->size(), 32u);
}

TEST(Report, TellsOfTwoIndependentRaces) {
  Ran ran = run("st.shared.u32 [%s], %t;\n st.global.u32 [%out], %t;");
  EXPECT_EQ(ran.results.findings.size(), 2u) << ran.text;
}

TEST(Report, StrictMakesAWarningAnError) {
  for (bool strict : {false, true})
    EXPECT_EQ(run("st.shared.u32 [%s], 1;",
                  {.options = {.check = true, .strict = strict}})
                  .results.getOutcome(),
              strict ? Outcome::Faulty : Outcome::Clean);
}

static LaunchCounts count(const std::string &body, unsigned threads = 32) {
  Ran ran = run(body, {.threads = threads, .options = {.count = true}});
  EXPECT_EQ(ran.text, "");
  return ran.results.counts.at(0);
}

TEST(Counts, BankConflicts) {
  auto expect = [](const std::string &access, unsigned stride, uint64_t taken,
                   uint64_t ideal) {
    LineCounts line = count("mad.lo.u32 %r1, %lane, " + std::to_string(stride) +
                            ", %s;" + access)
                          .lines.at(0);
    EXPECT_EQ(std::tie(line.sharedWavefronts, line.idealSharedWavefronts),
              std::tie(taken, ideal))
        << access << " with a stride of " << stride;
  };
  std::string word = "ld.shared.u32 %r2, [%r1];";
  std::string matrix =
      "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r2, %r3}, [%r1];";
  expect(word, 0, 1, 1);
  expect(word, 4, 1, 1);
  expect(word, 8, 2, 1);
  expect(word, 128, 32, 1);
  expect(word, 132, 1, 1);
  expect("ld.shared.u8 %r2, [%r1];", 1, 1, 1);
  expect("ld.shared.v4.u32 {%r2, %r3, %r4, %r5}, [%r1];", 16, 4, 4);
  expect(matrix, 128, 16, 2);
  expect(matrix, 144, 2, 2);
}

TEST(Counts, SectorsAndCacheLines) {
  std::vector<LineCounts> lines = count(R"(
    mad.wide.u32 %d0, %lane, 16, %in; ld.global.v4.u32 {%r2, %r3, %r4, %r5}, [%d0];
    mad.wide.u32 %d0, %lane, 256, %in; ld.global.u16 %h0, [%d0];)")
                                      .lines;
  auto summarize = [](const LineCounts &line) {
    return std::vector<uint64_t>{line.location.line,    line.globalRequests,
                                 line.globalBytes,      line.globalSectors,
                                 line.globalCacheLines, line.maxAccessBytes};
  };
  ASSERT_EQ(lines.size(), 2u);
  EXPECT_THAT(summarize(lines[0]), testing::ElementsAre(2, 1, 512, 16, 4, 16));
  EXPECT_THAT(summarize(lines[1]), testing::ElementsAre(3, 1, 64, 32, 32, 2));
}

TEST(Counts, TheLoadOfEachRole) {
  std::vector<RoleCounts> roles = count(R"(
    setp.lt.u32 %p0, %warp, 4;
    @%p0 ex2.approx.f32 %r1, 1.0;
    @%p0 ret;
    mov.b64 %d0, 64;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r1, %r2, %r3, %r4},
        %d0, %d0, 0, 1, 1, 0, 0;)",
                                        256)
                                      .roles;
  ASSERT_EQ(roles.size(), 2u);
  EXPECT_EQ(roles[0].specialFunctionOps, 128u);
  EXPECT_EQ(roles[0].specialFunctionCycles, 8);
  EXPECT_EQ(roles[1].tensorFlops, 2u * 64 * 8 * 16);
  EXPECT_EQ(roles[1].tensorCycles, 4);
  EXPECT_EQ(roles[1].sharedWavefronts, (64 + 8) * 32 / 128u);
  EXPECT_EQ(roles[1].warpInstructions - roles[0].warpInstructions, 4u * 3);
}
