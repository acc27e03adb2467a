//===- TimingTest.cpp - The timing model, on made-up traces ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Most tests are a published microbenchmark, written as the trace that it would
// leave, and expect the figure that it measured.
//
//===----------------------------------------------------------------------===//

#include "Timing/Grid.h"
#include "Timing/Model.h"

#include "gtest/gtest.h"

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

namespace {

constexpr unsigned kibibyte = 1024;
constexpr uint64_t tensorAddress = 1 << 20;

/// A launch whose clusters all leave one trace, which has no loops.
class Launch {
public:
  explicit Launch(unsigned numWarps, uint64_t numRuns = 1) {
    recording.numRuns = numRuns;
    recording.residentClusters = 132;
    recording.roles = {"first", "others"};
    recording.names = {"ring"};
    recording.tensors = {{"x", tensorAddress, uint64_t(1) << 40}};
    recording.outlines.push_back({.work = 1});
    for (unsigned line = 0; line < 10; ++line)
      recording.lines.push_back({"kernel.py", line});
    ClusterTrace &trace = recording.traces.emplace_back();
    for (unsigned index = 0; index < numWarps; ++index)
      trace.warps.push_back({.index = index, .role = index != 0});
  }

  /// Warps from `first` on run an instruction, which the caller may complete.
  SassInstruction &add(unsigned first, unsigned numWarps, SassKind kind,
                       std::vector<Event> events = {}, unsigned line = 0) {
    for (unsigned index = first; index < first + numWarps; ++index) {
      WarpTrace &warp = recording.traces[0].warps[index];
      warp.steps.push_back(
          {uint32_t(recording.code.size()), 1, uint16_t(events.size())});
      llvm::append_range(warp.events, events);
    }
    return recording.code.emplace_back(SassInstruction{
        .opcode = "NOP", .kind = kind, .stall = 1, .line = line});
  }

  PhaseId addPhase(unsigned numSignals, Phase::Kind kind = Phase::Mbarrier) {
    std::vector<Phase> &phases = recording.traces[0].phases;
    phases.push_back({.kind = kind, .numSignals = numSignals});
    return phases.size() - 1;
  }

  void wait(unsigned first, unsigned numWarps, PhaseId phase,
            unsigned line = 0) {
    add(first, numWarps, SassKind::MbarrierWait, {WaitEvent{phase}}, line)
        .writeScoreboard = 0;
    add(first, numWarps, SassKind::Branch, {}, line).waitMask = 1;
  }

  /// Warp 0 copies the next bytes of the tensor to shared memory.
  PhaseId copy(uint32_t bytes, unsigned line = 0) {
    PhaseId phase = addPhase(1);
    uint64_t &copied = recording.outlines[0].bytes[0];
    add(0, 1, SassKind::BulkCopy,
        {BulkEvent{bytes, 1},
         GlobalEvent{tensorAddress + copied, bytes / 32, bytes / 128,
                     Direction::Read},
         SignalEvent{phase}},
        line);
    copied += bytes;
    return phase;
  }

  SassInstruction &wgmma(uint16_t n, bool isAInShared, unsigned line = 0) {
    uint32_t bytes = 32 * (n + (isAInShared ? 64 : 0));
    return add(0, 4, SassKind::Wgmma,
               {MmaEvent{64, n, 16, 16, 1, isAInShared, bytes}}, line);
  }

  /// The cycles of one run, at the top clock.
  Cycles getCycles(llvm::StringRef name) const {
    Gpu gpu = llvm::cantFail(Gpu::find(name));
    Reuse reuse(recording, gpu, recording.residentClusters);
    Journal journal;
    ReplayResult result = llvm::cantFail(replay(
        recording, recording.traces[0], getOperations(recording.code, gpu),
        {gpu, reuse, gpu.topMegahertz, /*numSharers=*/1}, {}, journal));
    return result.period - gpu.replaceLatency;
  }

  LaunchProfile predict(std::string gpu = "h100") const {
    return timing::predict(recording, {.gpu = gpu});
  }

  Recording recording;
};

/// What one more round adds to a loop.
Cycles getRound(llvm::StringRef gpu, unsigned numWarps,
                llvm::function_ref<void(Launch &)> addRound) {
  constexpr unsigned numRounds = 100;
  Launch launch(numWarps);
  for (unsigned round = 0; round < numRounds; ++round)
    addRound(launch);
  Cycles before = launch.getCycles(gpu);
  for (unsigned round = 0; round < numRounds; ++round)
    addRound(launch);
  return (launch.getCycles(gpu) - before) / numRounds;
}

const Diagnosis *findDiagnosis(const LaunchProfile &profile,
                               llvm::StringRef kind) {
  for (const Diagnosis &each : profile.diagnoses)
    if (each.kind == kind)
      return &each;
  return nullptr;
}

TEST(Timing, PipesHaveTheirIntervals) {
  for (auto [opcode, interval] : {std::pair("FFMA", 1),
                                  {"FFMA2", 2},
                                  {"FMNMX", 2},
                                  {"IMAD.WIDE", 4},
                                  {"MUFU.EX2", 8},
                                  {"HMMA.16816.F32", 6}})
    // Two warps share each scheduler.
    EXPECT_EQ(getRound("b200", 8,
                       [&](Launch &launch) {
                         launch.add(0, 8, SassKind::Compute).opcode = opcode;
                       }),
              2 * interval)
        << opcode;
}

TEST(Timing, OpcodesGiveTheWidthOfAnAccess) {
  Gpu gpu = llvm::cantFail(Gpu::find("h100"));
  for (auto [opcode, bytes] : {std::pair("LDG.E", 4),
                               {"LDG.E.LTC128B.U8", 1},
                               {"STG.E.ENL2.256", 32},
                               {"LDL.LU.64", 8},
                               {"REDG.E.ADD.F32x4.FTZ", 16},
                               {"REDG.E.ADD.BF16x2.RN", 4}})
    EXPECT_EQ(
        getOperations(SassInstruction{.opcode = opcode}, gpu)[0].accessBytes,
        bytes)
        << opcode;
}

TEST(Timing, WarpsFillEachOthersStalls) {
  for (unsigned numWarps : {4, 8, 16})
    EXPECT_NEAR(getRound("h100", numWarps,
                         [&](Launch &launch) {
                           launch.add(0, numWarps, SassKind::Compute).stall = 4;
                         }),
                4, 0.05);
}

TEST(Timing, WgmmaTakesItsMathOrItsOperands) {
  struct Row {
    uint16_t n;
    Cycles fromShared, fromRegisters;
  };
  for (Row row : {Row{8, 18, 13},
                  {16, 20, 13},
                  {32, 24, 16},
                  {64, 32, 32},
                  {128, 64, 64},
                  {256, 128, 128}})
    for (bool isAInShared : {true, false})
      EXPECT_EQ(
          getRound("h100", 4,
                   [&](Launch &launch) { launch.wgmma(row.n, isAInShared); }),
          isAInShared ? row.fromShared : row.fromRegisters)
          << row.n;
}

TEST(Timing, TensorMmaTakesItsMathOrItsOperands) {
  for (auto [n, cycles] : {std::pair<uint16_t, Cycles>(8, 39),
                           {32, 40},
                           {64, 48},
                           {104, 58},
                           {128, 64},
                           {256, 128}})
    EXPECT_EQ(getRound("b200", 1,
                       [&](Launch &launch) {
                         launch.add(0, 1, SassKind::TensorMma,
                                    {MmaEvent{128, n, 16, 16, 1, true,
                                              32u * (128 + n)}});
                       }),
              cycles)
        << n;
}

TEST(Timing, ShufflesAndBankConflictsShareOnePath) {
  constexpr unsigned numWarps = 16;
  EXPECT_NEAR(getRound("h100", numWarps,
                       [](Launch &launch) {
                         launch.add(0, numWarps, SassKind::Shuffle);
                         launch.add(0, numWarps, SassKind::Load,
                                    {SharedEvent{8, 1}});
                       }),
              numWarps * 9, 1);
}

TEST(Timing, BarriersTakeLongerWithMoreWarps) {
  for (auto [numWarps, cycles] : {std::pair(4u, 20), {8, 28}, {16, 44}})
    EXPECT_NEAR(getRound("h100", numWarps,
                         [&](Launch &launch) {
                           PhaseId phase =
                               launch.addPhase(numWarps, Phase::NamedBarrier);
                           launch.add(0, numWarps, SassKind::Barrier,
                                      {SignalEvent{phase}, WaitEvent{phase}});
                         }),
                cycles, 0.1 * cycles);
}

TEST(Timing, MbarriersHandOverBothWays) {
  EXPECT_NEAR(getRound("h100", 2,
                       [](Launch &launch) {
                         for (unsigned from : {0, 1}) {
                           PhaseId phase = launch.addPhase(1);
                           launch.add(from, 1, SassKind::MbarrierArrive,
                                      {SignalEvent{phase}});
                           launch.wait(1 - from, 1, phase);
                         }
                       }),
              2 * 65, 0.25 * 2 * 65);
}

TEST(Timing, BulkCopiesFromL2AndDram) {
  struct Row {
    uint32_t bytes;
    Cycles fromL2, fromDram;
  };
  for (Row row : {Row{kibibyte, 326, 996},
                  {16 * kibibyte, 459, 1241},
                  {64 * kibibyte, 920, 1696}}) {
    Launch launch(1);
    launch.wait(0, 1, launch.copy(row.bytes));
    // The figures leave out the wait, which is a part of a hand-over.
    EXPECT_NEAR(launch.getCycles("h200") - 65, row.fromDram,
                0.11 * row.fromDram);
    // With a thousand readers, a small tensor is nearly always in L2.
    launch.recording.numRuns = 1000;
    launch.recording.tensors[0].size = row.bytes;
    EXPECT_NEAR(launch.getCycles("h200") - 65, row.fromL2, 0.05 * row.fromL2);
  }
}

TEST(Timing, StreamingReachesDramsBandwidth) {
  for (auto [gpu, terabytes] :
       {std::pair("h100", 3.1), {"h200", 4.5}, {"b200", 7.15}}) {
    Launch launch(1, 132 * 100);
    launch.recording.residentClusters = 132 * 4;
    launch.recording.ctasPerSm = 4;
    launch.wait(0, 1, launch.copy(48 * kibibyte));
    LaunchProfile profile = launch.predict(gpu);
    EXPECT_NEAR(profile.dramBytes / profile.microseconds / 1e6, terabytes,
                0.05 * terabytes);
    EXPECT_NE(profile.bound.find("DRAM"), std::string::npos) << profile.bound;
  }
}

TEST(Timing, L2KeepsWhatFits) {
  // The second wave reads what the first did, and in a wave all read the same.
  for (auto [mebibytes, passes] : {std::pair(16u, 1), {64, 2}}) {
    Launch launch(1, 4);
    Footprint footprint = {.work = 1};
    for (unsigned index = 0; index < mebibytes; ++index) {
      footprint.touches.push_back({tensorAddress + (index << 20), 1 << 20,
                                   float(index) / mebibytes, Direction::Read});
      launch.copy(1 << 20);
    }
    launch.recording.footprints.assign(4, footprint);
    Reuse reuse(launch.recording, llvm::cantFail(Gpu::find("h100")), 2);
    EXPECT_DOUBLE_EQ(reuse.dramBytes, passes * (mebibytes << 20));
  }
}

TEST(Timing, GroupsOfSmsLimitClusters) {
  Gpu h200 = llvm::cantFail(Gpu::find("h200"));
  Gpu b200 = llvm::cantFail(Gpu::find("b200"));
  EXPECT_EQ(h200.countResidentClusters(4, 1), 30u);
  EXPECT_EQ(h200.countResidentClusters(8, 1), 15u);
  EXPECT_EQ(b200.countResidentClusters(4, 1), 33u);
  EXPECT_EQ(b200.countResidentClusters(6, 1), 22u);
  EXPECT_EQ(b200.countResidentClusters(8, 1), 15u);
  for (const ModelledGpu &model : getModelledGpus())
    EXPECT_EQ(llvm::cantFail(Gpu::find(model.name)).countResidentClusters(2, 1),
              model.sms / 2);
}

/// A GEMM's loop: line 1 copies, 2 waits for that, 3 multiplies and 4 waits.
LaunchProfile profileLoop(unsigned stages, uint8_t lag, uint64_t numRuns) {
  constexpr unsigned numSteps = 200;
  Launch launch(4, numRuns);
  std::vector<PhaseId> phases;
  for (unsigned step = 0; step < numSteps; ++step) {
    while (phases.size() + lag < step + stages)
      phases.push_back(launch.copy(4 * kibibyte, 1));
    launch.wait(0, 4, phases[step], 2);
    for (unsigned slice = 0; slice < 4; ++slice)
      launch.wgmma(256, true, 3).commits = slice == 3;
    launch.add(0, 4, SassKind::WgmmaWait, {}, 4).pending = lag;
  }
  return launch.predict();
}

TEST(Timing, PipelinedLoopIsBoundByTensorCores) {
  LaunchProfile profile = profileLoop(6, 1, 132);
  EXPECT_NEAR(profile.cycles, 200 * 512, 2000);
  EXPECT_TRUE(profile.diagnoses.empty()) << profile.diagnoses[0].message;
  EXPECT_NE(profile.bound.find("tensor cores"), std::string::npos);
  EXPECT_LE(profile.floorMicroseconds, profile.low);
  EXPECT_LT(profile.low, profile.microseconds);
  EXPECT_LT(profile.microseconds, profile.high);
  for (const RoleProfile &role : profile.roles)
    EXPECT_NEAR(role.cycles, profile.cycles, 0.01 * profile.cycles);
}

TEST(Timing, TooFewStagesAreNamed) {
  LaunchProfile profile = profileLoop(2, 1, 132);
  ASSERT_FALSE(profile.diagnoses.empty());
  EXPECT_EQ(profile.diagnoses[0].kind, "late-copy");
  EXPECT_EQ(profile.diagnoses[0].location.line, 2u);
  const Stall &stall = profile.roles[1].lines[0].stalls[0];
  EXPECT_EQ(stall.awaited, "ring");
  EXPECT_EQ(stall.provider, "first");
  EXPECT_EQ(stall.action, "fills");
  EXPECT_EQ(stall.providedAt.line, 1u);
  EXPECT_EQ(compareTrials(profile.trials, profileLoop(6, 1, 132).trials),
            Comparison::Slower);
}

TEST(Timing, MissingLagIsNamed) {
  LaunchProfile profile = profileLoop(6, 0, 132);
  const Diagnosis *found = findDiagnosis(profile, "drained-mma");
  ASSERT_TRUE(found);
  EXPECT_EQ(found->location.line, 4u);
}

TEST(Timing, TailWaveIsNamed) {
  LaunchProfile full = profileLoop(6, 1, 132), over = profileLoop(6, 1, 133);
  EXPECT_NEAR(over.cycles / full.cycles, 2, 0.02);
  EXPECT_NEAR(over.idleShare, 0.5, 0.01);
  EXPECT_TRUE(findDiagnosis(over, "tail-wave"));
}

TEST(Timing, NearTiesAreTooCloseToCall) {
  EXPECT_EQ(compareTrials(profileLoop(6, 1, 132).trials,
                          profileLoop(7, 1, 132).trials),
            Comparison::TooCloseToCall);
  EXPECT_EQ(compareTrials({1, 1, 1}, {2, 2, 0.9}), Comparison::TooCloseToCall);
  EXPECT_EQ(compareTrials({1, 1, 1}, {2, 2, 1.1}), Comparison::Faster);
}

TEST(Timing, RefusesWithAReason) {
  Launch launch(1);
  launch.wait(0, 1, launch.addPhase(1), 7);
  EXPECT_EQ(
      launch.predict("a100").refusal,
      "the timing model has no GPU 'a100'; it has h100, h200, b200, gb200");
  EXPECT_EQ(launch.predict().refusal,
            "in the order of the SASS, warp 0 waits for ever at kernel.py:7");
}

} // namespace
