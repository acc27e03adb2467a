//===- Model.cpp - Predicts a launch's time -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Model.h"

#include "Timing/Analysis.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

/// The model cannot rank two programs whose times are closer than this factor.
static constexpr double resolution = 1.1;
/// No trial shows what the model leaves out, so a range is at least this wide.
static constexpr double leastDoubt = 1.15;

static bool waitsForOtherClusters(const ClusterTrace &trace) {
  return llvm::any_of(trace.warps, [](const WarpTrace &warp) {
    return llvm::any_of(warp.events, [](const Event &event) {
      return std::holds_alternative<FlagEvent>(event);
    });
  });
}

static void describeTime(const Evidence &evidence, LaunchProfile &profile) {
  const Recording &recording = evidence.recording;
  const Gpu &gpu = evidence.gpu;
  const GridTime &time = evidence.time;
  profile.microseconds = getMicroseconds(gpu, time);
  profile.cycles = time.cycles;
  profile.megahertz = time.megahertz;

  for (const Outline &outline : recording.outlines)
    profile.tensorFlops += double(outline.tensorFlops) * recording.numRuns /
                           recording.outlines.size();
  const Reuse &reuse = evidence.grid.getReuse();
  profile.dramBytes = reuse.dramBytes;
  profile.flopsFloorMicroseconds =
      time.busy[Unit::TensorCores] / gpu.topMegahertz;
  profile.bytesFloorMicroseconds = reuse.leastDramBytes / gpu.dramRate;
  profile.floorMicroseconds =
      std::max(profile.flopsFloorMicroseconds, profile.bytesFloorMicroseconds);

  auto [least, most] =
      std::minmax_element(profile.trials.begin(), profile.trials.end());
  profile.low = std::min(*least, std::max(profile.microseconds / leastDoubt,
                                          profile.floorMicroseconds));
  profile.high = std::max(*most, profile.microseconds * leastDoubt);

  profile.ctas = recording.numRuns * evidence.grid.getClusterSize();
  profile.ctasPerSm = recording.ctasPerSm;
  profile.waves = double(recording.numRuns) / evidence.grid.getNumSlots();
  profile.idleShare = time.idleShare;
}

static llvm::Error describeLaunch(const Recording &recording,
                                  llvm::StringRef gpuName,
                                  LaunchProfile &profile) {
  llvm::Expected<Gpu> gpu = Gpu::find(gpuName);
  if (!gpu)
    return gpu.takeError();
  Grid grid(recording, *gpu);
  llvm::Expected<GridTime> time = grid.estimate();
  if (!time)
    return time.takeError();
  llvm::Expected<Journal> journal = grid.keepJournal(*time);
  if (!journal)
    return journal.takeError();
  if (llvm::Error error = grid.runTrials(*time).moveInto(profile.trials))
    return error;

  Evidence evidence = {recording, *gpu,     grid,
                       *time,     *journal, findCriticalPath(*journal),
                       time->busy};
  for (auto [unit, share] : llvm::enumerate(evidence.shares)) {
    share /= getMicroseconds(*gpu, *time) * time->megahertz;
    if (share)
      profile.units.push_back({getName(Unit(unit)).str(), share});
  }
  describeTime(evidence, profile);
  profile.bound = describeBound(evidence);
  profile.roles = describeRoles(evidence);
  profile.criticalPath = describePath(evidence);
  profile.diagnoses = diagnose(evidence);
  profile.timeline = describeTimeline(evidence);
  profile.notes = recording.notes;
  if (llvm::any_of(recording.traces, waitsForOtherClusters))
    profile.notes.push_back(
        "CTAs wait for each other through global memory. Each such wait is "
        "taken to last as long as a flag needs to cross the GPU.");
  return llvm::Error::success();
}

LaunchProfile timing::predict(const Recording &recording,
                              const ProfileOptions &options) {
  if (options.progress)
    options.progress("replaying", 0);
  LaunchProfile profile;
  profile.name = recording.name;
  if (llvm::Error error = describeLaunch(recording, options.gpu, profile))
    profile.refusal = llvm::toString(std::move(error));
  for (const std::string &twin : options.twins) {
    ProfileOptions alone;
    alone.gpu = twin;
    profile.onTwins.push_back(predict(recording, alone));
  }
  return profile;
}

Comparison truchet::emulator::compareTrials(llvm::ArrayRef<double> a,
                                            llvm::ArrayRef<double> b) {
  size_t numFaster = 0, numSlower = 0;
  double logRatio = 0;
  for (auto [first, second] : llvm::zip(a, b)) {
    numFaster += first < second;
    numSlower += first > second;
    logRatio += std::log(first / second) / a.size();
  }
  if (numFaster == a.size() && logRatio < -std::log(resolution))
    return Comparison::Faster;
  if (numSlower == a.size() && logRatio > std::log(resolution))
    return Comparison::Slower;
  return Comparison::TooCloseToCall;
}
