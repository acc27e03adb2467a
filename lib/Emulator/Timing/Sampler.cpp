//===- Sampler.cpp - Chooses the clusters to emulate ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Sampler.h"
#include "Machine/Report.h"
#include "Timing/Rehearsal.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>
#include <numbers>
#include <numeric>

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

using Task = Rehearsal::Task;

/// In the units of `Cluster::work`, of which a core does some 30 million a
/// second.
static constexpr uint64_t outlineBudget = 16 << 20, footprintBudget = 32 << 20;
/// The outlines may take this much where clusters differ in their work.
static constexpr uint64_t unevenBudget = 16 * outlineBudget;
static constexpr uint64_t maxOutlines = 1024;

/// One ordinal from each of `count` equal stretches. Its place in the stretch
/// turns by the golden ratio, so that no period of the grid's is in step. The
/// first is always taken, since an uneven share of the work starts with it.
static std::vector<Task> spread(uint64_t count, uint64_t numRuns) {
  std::vector<Task> tasks;
  for (uint64_t index = 0; index < count; ++index) {
    uint64_t first = index * numRuns / count,
             end = (index + 1) * numRuns / count;
    double turn = std::fmod(index * std::numbers::phi, 1);
    tasks.push_back({first + uint64_t(turn * (end - first)), {}});
  }
  return tasks;
}

static uint64_t countAffordable(llvm::ArrayRef<ClusterLog> logs,
                                uint64_t budget) {
  uint64_t effort = 1;
  for (const ClusterLog &log : logs)
    effort += log.effort;
  return std::min(budget * logs.size() / effort, maxOutlines);
}

/// How many outlines give the grid's mean work, by the variance among these.
/// One cluster's many jobs do not even out, since their stride may be in step
/// with the period of their sizes.
static uint64_t countNeeded(llvm::ArrayRef<ClusterLog> logs, uint64_t numRuns) {
  constexpr double standardError = 0.02;
  // Fewer than this say little of the variance, unless they all agree.
  constexpr uint64_t minUneven = 8;
  constexpr double agreement = 0.001;
  if (logs.size() == numRuns)
    return numRuns;
  double mean = 0, variance = 0;
  for (const ClusterLog &log : logs)
    mean += double(log.outline.work) / logs.size();
  for (const ClusterLog &log : logs)
    variance += std::pow(log.outline.work - mean, 2) / (logs.size() - 1);
  if (std::sqrt(variance) <= agreement * mean)
    return logs.size();
  double inEndlessGrid = variance / std::pow(standardError * mean, 2);
  return std::max<uint64_t>(
      std::ceil(inEndlessGrid / (1 + inEndlessGrid / numRuns)), minUneven);
}

/// A few clusters first show how many the budget allows. The sample then grows
/// for as long as it shows itself too small for the differences among them.
static llvm::Expected<std::vector<ClusterLog>> outline(Rehearsal &rehearsal,
                                                       uint64_t numRuns) {
  constexpr uint64_t numPilots = 4;
  // A new sample is run from the start, so a little more is not worth it.
  constexpr double minGrowth = 1.5;
  constexpr llvm::StringLiteral stage = "sampling the grid";
  // Should the budget end after two, those are from both halves.
  std::vector<Task> pilots = spread(std::min(numPilots, numRuns), numRuns);
  if (pilots.size() == numPilots && numRuns > numPilots)
    std::swap(pilots[1], pilots.back());
  llvm::Expected<std::vector<ClusterLog>> logs = rehearsal.run(
      pilots, stage,
      numRuns > numPilots ? outlineBudget : LogRequest::unlimited);
  if (!logs)
    return logs;
  for (bool isPilot = true; logs->size() < numRuns; isPilot = false) {
    uint64_t count = std::min(countNeeded(*logs, numRuns),
                              countAffordable(*logs, unevenBudget));
    if (isPilot)
      count = std::max(count, countAffordable(*logs, outlineBudget));
    else if (count < minGrowth * logs->size())
      break;
    if (2 * count >= numRuns)
      count = numRuns;
    if (count <= logs->size())
      break;
    logs = rehearsal.run(spread(count, numRuns), stage);
    if (!logs)
      return logs;
  }
  llvm::sort(*logs, [](const ClusterLog &a, const ClusterLog &b) {
    return a.outline.ordinal < b.outline.ordinal;
  });
  return logs;
}

/// The indices of the outlines to trace, in order.
static std::vector<unsigned> chooseTraces(llvm::ArrayRef<Outline> outlines) {
  // Runs whose work is closer than this teach nothing new.
  constexpr double minRatio = 1.15;
  std::vector<unsigned> byWork(outlines.size());
  std::iota(byWork.begin(), byWork.end(), 0);
  llvm::stable_sort(byWork, [&](unsigned a, unsigned b) {
    return outlines[a].work < outlines[b].work;
  });
  // The typical run is the one in which the median instruction runs.
  uint64_t total = 0, below = 0;
  for (const Outline &each : outlines)
    total += each.work;
  unsigned typical = *llvm::find_if(byWork, [&](unsigned index) {
    return 2 * (below += outlines[index].work) >= total;
  });
  std::vector<unsigned> chosen = {typical};
  if (outlines[byWork.front()].work * minRatio < outlines[typical].work)
    chosen.push_back(byWork.front());
  if (outlines[byWork.back()].work > outlines[typical].work * minRatio)
    chosen.push_back(byWork.back());
  llvm::sort(chosen);
  return chosen;
}

static llvm::Error trace(Rehearsal &rehearsal, const Launch &launch,
                         const llvm::BitVector &landmarks,
                         const Recording &recording, Sample &sample) {
  constexpr uint64_t maxWorkPerCta = 2 << 20;
  std::vector<unsigned> chosen = chooseTraces(recording.outlines);
  // What clusters do may depend on those before them, so the others run again.
  bool needsOthers = launch.program.communicates && !recording.isBalanced;
  std::vector<Task> tasks;
  for (auto [index, each] : llvm::enumerate(recording.outlines))
    if (llvm::is_contained(chosen, index))
      tasks.push_back(
          {each.ordinal,
           {.landmarks = &landmarks,
            .maxWork = maxWorkPerCta * launch.getCtasPerCluster()}});
    else if (needsOthers)
      tasks.push_back({each.ordinal, {}});
  llvm::Expected<std::vector<ClusterLog>> logs =
      rehearsal.run(tasks, "tracing warps");
  if (!logs)
    return logs.takeError();
  for (auto [task, log] : llvm::zip(tasks, *logs))
    if (task.request.landmarks)
      sample.traced.push_back({chosen[sample.traced.size()], std::move(log)});
  return llvm::Error::success();
}

static llvm::Error addFootprints(Rehearsal &rehearsal, const Sample &sample,
                                 Recording &recording) {
  constexpr uint64_t maxWaves = 4, maxTouches = 1 << 20;
  uint64_t effort = 1;
  for (const ClusterLog &log : sample.outlined)
    effort += log.effort / sample.outlined.size();
  // Whole runs of some waves, or else the start of each run of the first.
  uint64_t waves = std::clamp<uint64_t>(
      footprintBudget / (effort * recording.residentClusters), 1, maxWaves);
  uint64_t count =
      std::min(waves * recording.residentClusters, recording.numRuns);
  LogRequest request{.maxTouches = maxTouches / count,
                     .maxEffort = waves * footprintBudget / count};
  std::vector<Task> tasks;
  for (uint64_t ordinal = 0; ordinal < count; ++ordinal)
    tasks.push_back({ordinal, request});
  llvm::Expected<std::vector<ClusterLog>> logs =
      rehearsal.run(tasks, "following the first waves");
  if (!logs)
    return logs.takeError();
  for (ClusterLog &log : *logs) {
    for (Touch &touch : log.touches)
      touch.progress /= std::max<uint64_t>(log.outline.work, 1);
    recording.footprints.push_back({std::move(log.touches), log.outline.work});
  }
  return llvm::Error::success();
}

static void addTensors(const Launch &launch, const Sample &sample,
                       Recording &recording) {
  std::map<uint64_t, const Region *> regions;
  for (const ClusterLog &log : sample.outlined)
    for (const Region *region : log.regions)
      regions[region->base] = region;
  for (auto [address, region] : regions)
    recording.tensors.push_back(
        {getObjectName(launch, {launch.memory.findNear(address), 0}),
         getAlignedBase(*region), region->size});
}

llvm::Expected<Sample> timing::sampleLaunch(Launch &launch,
                                            const llvm::BitVector &landmarks,
                                            Recording &recording) {
  uint64_t numClusters = getVolume(launch.grid) / launch.getCtasPerCluster();
  bool cancels = llvm::any_of(launch.program.code, [](const Instruction &each) {
    return getSassKind(*each.statement) == SassKind::CancelCluster;
  });
  recording.numRuns =
      cancels ? std::min(numClusters, recording.residentClusters) : numClusters;
  Rehearsal rehearsal(launch, landmarks, recording.numRuns);

  Sample sample;
  if (llvm::Error error =
          outline(rehearsal, recording.numRuns).moveInto(sample.outlined))
    return error;
  recording.isBalanced = recording.numRuns < numClusters;
  for (const ClusterLog &log : sample.outlined) {
    recording.outlines.push_back(log.outline);
    recording.isBalanced |= log.outline.claims > 1;
    recording.tensorColumns =
        std::max(recording.tensorColumns, log.tensorColumns);
  }
  addTensors(launch, sample, recording);
  if (llvm::Error error =
          trace(rehearsal, launch, landmarks, recording, sample))
    return error;

  if (sample.outlined.size() < recording.numRuns)
    recording.notes.push_back(llvm::formatv(
        "{0} of the {1} {2} were emulated, and stand for the rest.",
        sample.outlined.size(), recording.numRuns,
        launch.getCtasPerCluster() == 1 ? "CTAs" : "clusters"));
  if (const std::optional<Location> &wait = rehearsal.getGrantedWait())
    recording.notes.push_back(llvm::formatv(
        "At {0}:{1} a CTA waits for another. The other is taken to be on time.",
        wait->file, wait->line));
  if (llvm::Error error = addFootprints(rehearsal, sample, recording))
    return error;
  return sample;
}
