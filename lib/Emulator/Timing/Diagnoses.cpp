//===- Diagnoses.cpp - Names the known causes of lost time ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Analysis.h"
#include "truchet/Emulator/Awaited.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <cmath>

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

/// A smaller loss is not named.
static constexpr double leastLoss = 0.04;
/// A spill's share counts only its cycles in L1, and not the waits for it.
static constexpr double leastSpillLoss = 0.005;
/// A unit that is this busy is the bound, whatever else waits.
static constexpr double saturated = 0.8;
/// A longer pause between two MMAs has other work in it than a wait.
static constexpr Cycles longestDrain = 400;

static std::string getPercent(double share) {
  return std::to_string(std::lround(100 * share)) + "%";
}

static std::string getPlace(const Evidence &evidence, uint32_t line) {
  const Location &location = evidence.recording.lines[line];
  return llvm::formatv("{0}:{1}", llvm::sys::path::filename(location.file),
                       location.line);
}

static bool isTransfer(Activity activity) {
  return activity >= Activity::TmaTransfer &&
         activity <= Activity::DramTransfer;
}

/// Whether some part of the way from memory is at its peak while SMs work.
static bool isBandwidthBound(const Evidence &evidence) {
  const PerUnit &shares = evidence.shares;
  return std::max({shares[Unit::L2], shares[Unit::Dram],
                   shares[Unit::InPort] / (1 - evidence.time.idleShare)}) >=
         saturated;
}

/// The longest wait for `activity`, or for a barrier that it signals.
static const WaitKey *findLongestWait(const Evidence &evidence,
                                      Activity activity) {
  // What holds up the critical path counts, and not who else is idle meanwhile.
  std::map<uint32_t, double> shareOfRole;
  for (auto [first, second] :
       llvm::zip(evidence.path, llvm::drop_begin(evidence.path)))
    if (second.link->activity == Activity::Compute &&
        (first.link->activity == activity ||
         (first.link->activity == Activity::HandOver &&
          evidence.journal.links[first.link->parent].activity == activity)))
      ++shareOfRole[second.link->site.role];

  const WaitKey *longest = nullptr;
  Cycles most = 0;
  for (const auto &[key, cycles] : evidence.journal.waits) {
    double weight = cycles * shareOfRole[key.waiter.role];
    if ((key.activity == activity || key.source == activity) && weight > most) {
      longest = &key;
      most = weight;
    }
  }
  return longest;
}

/// The share of the path that accesses of one kind spend on their way. A run
/// cannot hide its first.
static double getExposedShare(const Evidence &evidence, Activity latency) {
  double exposed = 0, underWay = 0;
  bool isFirst = true;
  for (const PathLink &each : evidence.path) {
    Activity activity = each.link->activity;
    if (isTransfer(activity)) {
      underWay += each.share;
      continue;
    }
    if (activity == latency && !isFirst)
      exposed += underWay + each.share;
    isFirst &= activity != Activity::HandOver ||
               evidence.journal.links[each.link->parent].activity != latency;
    if (activity == latency && latency != Activity::CopyLatency)
      isFirst = false;
    underWay = 0;
  }
  return exposed;
}

static std::optional<Diagnosis> findLateCopy(const Evidence &evidence) {
  const WaitKey *wait = findLongestWait(evidence, Activity::CopyLatency);
  if (!wait || isBandwidthBound(evidence))
    return std::nullopt;
  const Recording &recording = evidence.recording;
  // While the path follows a copy, the tensor cores may still have work.
  double share = std::min(getExposedShare(evidence, Activity::CopyLatency),
                          1 - evidence.time.idleShare -
                              evidence.shares[Unit::TensorCores]);
  return Diagnosis{
      "late-copy", recording.lines[wait->waiter.line],
      llvm::formatv("{0} waits for the copy at {1}, which starts too late to "
                    "hide its latency; more stages would start it sooner",
                    recording.roles[wait->waiter.role],
                    getPlace(evidence, wait->provider.line)),
      share};
}

static std::optional<Diagnosis> findLoadLatency(const Evidence &evidence) {
  const WaitKey *wait = findLongestWait(evidence, Activity::LoadLatency);
  if (!wait || isBandwidthBound(evidence))
    return std::nullopt;
  return Diagnosis{
      "load-latency", evidence.recording.lines[wait->waiter.line],
      llvm::formatv(
          "{0} waits for the load at {1} with too little else in "
          "flight; load earlier, load more at once, or run more warps",
          evidence.recording.roles[wait->waiter.role],
          getPlace(evidence, wait->provider.line)),
      getExposedShare(evidence, Activity::LoadLatency)};
}

/// When ptxas serializes a kernel's wgmmas, it waits after every one.
static bool areWgmmasSerialized(llvm::ArrayRef<SassInstruction> code) {
  unsigned numMmas = 0;
  bool isInFlight = false;
  for (const SassInstruction &each : code) {
    if (each.kind == SassKind::WgmmaWait && !each.pending)
      isInFlight = false;
    if (each.kind != SassKind::Wgmma)
      continue;
    if (isInFlight || !each.commits)
      return false;
    isInFlight = true;
    ++numMmas;
  }
  return numMmas > 1;
}

static std::optional<Diagnosis> findDrainedMma(const Evidence &evidence) {
  const Recording &recording = evidence.recording;
  double share = 0;
  std::optional<PathLink> pause;
  for (const PathLink &each : evidence.path) {
    Activity activity = each.link->activity;
    if (activity == Activity::Multiply) {
      if (pause && pause->cycles < longestDrain)
        share += pause->share;
      pause.reset();
    } else if (pause) {
      pause->cycles += each.cycles;
      pause->share += each.share;
    } else if (activity == Activity::MmaLatency) {
      pause = each;
    }
  }

  const WaitKey *wait = findLongestWait(evidence, Activity::MmaLatency);
  if (!wait)
    return std::nullopt;
  if (areWgmmasSerialized(recording.code))
    return Diagnosis{
        "serialized-wgmma", recording.lines[wait->provider.line],
        "ptxas waits after each wgmma, so none overlaps the next "
        "or its warps' other work; its note C7510 or C7514 says why",
        std::max(share, leastLoss)};
  return Diagnosis{
      "drained-mma", recording.lines[wait->waiter.line],
      llvm::formatv("{0} waits for all its MMAs before it issues more, and the "
                    "tensor cores idle meanwhile; let the wait lag by a step",
                    recording.roles[wait->waiter.role]),
      share};
}

/// The cycles in which an SM does the journal's run once.
static Cycles getCyclesPerRun(const Evidence &evidence) {
  const Grid &grid = evidence.grid;
  double copies = std::ceil(
      double(std::min(grid.getNumSlots(), evidence.recording.numRuns)) *
      grid.getClusterSize() / evidence.gpu.model.sms);
  return (evidence.journal.end.time - evidence.journal.start) / copies;
}

/// A wasted sector counts as a cycle. One that a later access finds in L1 was
/// not wasted, but L1 still takes a cycle for each line of each access.
static std::optional<Diagnosis> findUncoalesced(const Location &location,
                                                const Traffic &traffic,
                                                Cycles cycles) {
  double extraSectors = traffic.sectors - traffic.idealSectors;
  if (extraSectors <= 0)
    return std::nullopt;
  double wasted = extraSectors - traffic.sectorsInL1;
  double extraLines =
      std::min(traffic.cacheLines - traffic.idealCacheLines, extraSectors);
  if (wasted >= extraLines)
    return Diagnosis{
        "uncoalesced", location,
        llvm::formatv("these accesses to global memory touch {0:F1} times the "
                      "sectors that their bytes would fill",
                      traffic.sectors / traffic.idealSectors),
        wasted / cycles};
  return Diagnosis{
      "uncoalesced", location,
      llvm::formatv("these accesses to global memory touch {0:F1} times the "
                    "cache lines that their bytes would fill, and L1 takes a "
                    "cycle for each; give neighbouring threads neighbouring "
                    "vectors",
                    traffic.cacheLines / traffic.idealCacheLines),
      extraLines / cycles};
}

static void findWastefulAccesses(const Evidence &evidence,
                                 std::vector<Diagnosis> &found) {
  Cycles cycles = getCyclesPerRun(evidence) * evidence.grid.getClusterSize();
  for (auto [location, traffic] :
       llvm::zip_equal(evidence.recording.lines, evidence.journal.traffic)) {
    if (traffic.wavefronts > traffic.idealWavefronts)
      found.push_back(
          {"bank-conflict", location,
           llvm::formatv("bank conflicts make these accesses to shared memory "
                         "take {0:F1} times as long",
                         traffic.wavefronts / traffic.idealWavefronts),
           (traffic.wavefronts - traffic.idealWavefronts) / cycles});
    if (std::optional<Diagnosis> diagnosis =
            findUncoalesced(location, traffic, cycles))
      found.push_back(std::move(*diagnosis));
  }
}

static std::optional<Diagnosis> findSpill(const Evidence &evidence) {
  llvm::ArrayRef<Traffic> lines = evidence.journal.traffic;
  double total = 0;
  for (const Traffic &traffic : lines)
    total += traffic.localAccesses;
  if (!total)
    return std::nullopt;
  const Traffic *worst =
      llvm::max_element(lines, [](const Traffic &a, const Traffic &b) {
        return a.localAccesses < b.localAccesses;
      });
  return Diagnosis{
      "spill", evidence.recording.lines[worst - lines.begin()],
      "registers are spilled to local memory, and most often here",
      total / (getCyclesPerRun(evidence) * evidence.grid.getClusterSize())};
}

static std::optional<Diagnosis> findTail(const Evidence &evidence) {
  // The other SMs would have no bandwidth to use.
  if (evidence.shares[Unit::Dram] >= saturated)
    return std::nullopt;
  const Grid &grid = evidence.grid;
  uint64_t numRuns = evidence.recording.numRuns, numSlots = grid.getNumSlots();
  uint64_t numCtas = numRuns * grid.getClusterSize();
  std::string cause = "CTAs end at different times";
  if (numCtas < evidence.gpu.model.sms * (1 - evidence.time.idleShare / 2))
    cause = llvm::formatv("the grid has {0} CTAs for {1} SMs", numCtas,
                          evidence.gpu.model.sms);
  else if (numRuns > numSlots && numRuns % numSlots)
    cause = llvm::formatv("the last wave has {0} CTAs where {1} fit",
                          numRuns % numSlots * grid.getClusterSize(),
                          numSlots * grid.getClusterSize());
  return Diagnosis{"tail-wave",
                   {},
                   llvm::formatv("SMs are idle {0} of the time, because {1}",
                                 getPercent(evidence.time.idleShare), cause),
                   evidence.time.idleShare};
}

std::vector<Diagnosis> timing::diagnose(const Evidence &evidence) {
  std::vector<Diagnosis> found;
  for (auto find :
       {findLateCopy, findLoadLatency, findDrainedMma, findSpill, findTail})
    if (std::optional<Diagnosis> diagnosis = find(evidence))
      found.push_back(std::move(*diagnosis));
  findWastefulAccesses(evidence, found);
  llvm::erase_if(found, [](const Diagnosis &each) {
    return each.share < (each.kind == "spill" ? leastSpillLoss : leastLoss);
  });
  for (Diagnosis &each : found)
    each.share = std::min(each.share, 1.0);
  llvm::stable_sort(found, [](const Diagnosis &a, const Diagnosis &b) {
    return a.share > b.share;
  });
  return found;
}

/// What a link of the path counts towards, as the subject of a sentence.
static std::string getSubject(const Evidence &evidence, const Link &link) {
  switch (link.activity) {
  case Activity::Compute:
  case Activity::SharedAccess:
  case Activity::TensorMemoryAccess:
    return "the instructions of " + evidence.recording.roles[link.site.role];
  case Activity::Launch:
    return "the starts of CTAs";
  case Activity::HandOver:
  case Activity::Fence:
    return "barriers and fences";
  case Activity::Multiply:
  case Activity::MmaLatency:
    return "MMAs";
  default:
    return "accesses to global memory";
  }
}

std::string timing::describeBound(const Evidence &evidence) {
  const PerUnit &shares = evidence.shares;
  auto busiest = Unit(llvm::max_element(shares) - shares.begin());
  if (shares[busiest] >= saturated)
    return llvm::formatv("The kernel is bound by the {0}, at {1} of the peak.",
                         describeUnit(getName(busiest)),
                         getPercent(shares[busiest]));
  double launching = evidence.gpu.launchMicroseconds /
                     getMicroseconds(evidence.gpu, evidence.time);
  if (launching > 0.5)
    return llvm::formatv("The kernel is so short that launching it takes {0} "
                         "of its time.",
                         getPercent(launching));
  if (evidence.time.idleShare > 0.5)
    return llvm::formatv("The kernel is bound by its grid, which leaves SMs "
                         "idle {0} of the time.",
                         getPercent(evidence.time.idleShare));

  std::map<std::string, double> subjects;
  for (const PathLink &each : evidence.path)
    subjects[getSubject(evidence, *each.link)] += each.share;
  auto [subject, share] = *llvm::max_element(subjects, llvm::less_second());
  return llvm::formatv("No unit is near its peak (the busiest, the {0}, is at "
                       "{1}); {2} take {3} of the critical path.",
                       describeUnit(getName(busiest)),
                       getPercent(shares[busiest]), subject, getPercent(share));
}
