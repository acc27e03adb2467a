//===- Grid.cpp - From one cluster's cycles to a launch's time ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The few clusters that have traces are replayed on a full GPU, and the cycles
// of the others follow from their work. All are then dealt out to the GPU's
// slots in order. Towards the end slots fall empty, and the rest run faster.
//
//===----------------------------------------------------------------------===//

#include "Timing/Grid.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <numeric>
#include <queue>

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

static constexpr unsigned numTrials = 16;
/// The instructions of a replay that is only compared with another, for each SM
/// and at most.
static constexpr uint64_t briefInstructions = 150'000;
static constexpr uint64_t maxBriefInstructions = 600'000;
/// A short run is replayed this many times in a row, within a budget.
static constexpr unsigned maxGenerations = 5;
static constexpr uint64_t generationsBudget = 2'000'000;
/// Only the last waves are dealt out run by run.
static constexpr uint64_t maxScheduledWaves = 8;
/// Differences in work, clock or time below this share are not pursued.
static constexpr double tolerance = 0.02;
static constexpr unsigned maxClockSteps = 4;
/// A benchmark empties L2 between launches by writing this much, and the tensor
/// cores rest meanwhile.
static constexpr double flushBytes = 256 << 20;

double timing::getMicroseconds(const Gpu &gpu, const GridTime &time) {
  return gpu.launchMicroseconds + time.cycles / time.megahertz;
}

static double getMegahertz(const Gpu &gpu, const GridTime &time) {
  Cycles rest = flushBytes / gpu.dramRate * time.megahertz;
  return gpu.getMegahertz(time.busy[Unit::TensorCores] / (time.cycles + rest));
}

static uint64_t countSlots(const Recording &recording, const Gpu &gpu,
                           unsigned clusterSize) {
  return std::clamp<uint64_t>(
      gpu.countResidentClusters(clusterSize, recording.ctasPerSm), 1,
      recording.residentClusters);
}

Grid::Grid(const Recording &recording, const Gpu &gpu)
    : recording(recording), gpu(gpu),
      clusterSize(recording.traces.front().warps.back().rank + 1),
      numSlots(countSlots(recording, gpu, clusterSize)),
      numUsed(std::min(numSlots, recording.numRuns)),
      reuse(recording, gpu, numUsed),
      operations(getOperations(recording.code, gpu)) {
  for (const ClusterTrace &trace : recording.traces)
    traces.push_back(&trace);
  llvm::stable_sort(traces, [&](const ClusterTrace *a, const ClusterTrace *b) {
    return getWork(*a) < getWork(*b);
  });
  traces.erase(llvm::unique(traces,
                            [&](const ClusterTrace *a, const ClusterTrace *b) {
                              return getWork(*b) <
                                     getWork(*a) * (1 + tolerance);
                            }),
               traces.end());

  // In one wave the longest run sets the time. In many, each does by its work.
  double sum = 0, squares = 0, most = 0;
  for (const Outline &outline : recording.outlines) {
    double work = outline.work;
    sum += work;
    squares += work * work;
    most = std::max(most, work);
  }
  double typical = recording.numRuns > numSlots ? squares / sum : most;
  mainTrace = *llvm::min_element(traces, [&](const ClusterTrace *a,
                                             const ClusterTrace *b) {
    return std::abs(getWork(*a) - typical) < std::abs(getWork(*b) - typical);
  });
}

double Grid::getWork(const ClusterTrace &trace) const {
  return recording.outlines[trace.outline].work;
}

/// Clusters are spread over the SMs before any SM gets a second.
unsigned Grid::getCopies(double numActive) const {
  return std::min<double>(std::ceil(numActive * clusterSize / gpu.model.sms),
                          recording.ctasPerSm);
}

ReplayOptions Grid::getOptions(const ClusterTrace &trace) const {
  ReplayOptions options;
  options.copies = getCopies(numUsed);
  if (trace.isCut || recording.isBalanced)
    return options;
  uint64_t affordable =
      generationsBudget / (countInstructions(trace) * options.copies);
  options.generations = std::clamp<uint64_t>(
      std::min(llvm::divideCeil(recording.numRuns, numSlots), affordable), 1,
      maxGenerations);
  return options;
}

Surroundings Grid::getSurroundings(const Gpu &constants, const GridTime &time,
                                   double numActive) const {
  return {constants, reuse, time.megahertz, numActive / getCopies(numActive),
          constants.drift * time.cycles / 2};
}

/// Returns when each slot that is used falls empty, in order.
std::vector<Cycles> Grid::schedule(llvm::ArrayRef<Sample> samples) const {
  std::vector<Cycles> lengths;
  double meanClaims = 0;
  for (const Outline &outline : recording.outlines) {
    double work = outline.work;
    const Sample *above = llvm::partition_point(
        samples, [&](const Sample &each) { return each.work < work; });
    if (above == samples.begin() || above == samples.end()) {
      const Sample &nearest = above == samples.end() ? samples.back() : *above;
      lengths.push_back(nearest.cycles * work / nearest.work);
    } else {
      const Sample &below = above[-1];
      lengths.push_back(
          std::lerp(below.cycles, above->cycles,
                    (work - below.work) / (above->work - below.work)));
    }
    meanClaims += double(outline.claims) / recording.outlines.size();
  }
  auto getLength = [&](uint64_t run) {
    return lengths[run * lengths.size() / recording.numRuns];
  };

  std::vector<Cycles> ends(numUsed);
  if (recording.isBalanced) {
    // Work comes in whole items, so some slots have one more than the others.
    double items = std::max(meanClaims, 1.0) * recording.numRuns;
    Cycles total = std::accumulate(lengths.begin(), lengths.end(), 0.0) *
                   recording.numRuns / lengths.size();
    for (auto [slot, end] : llvm::enumerate(ends)) {
      uint64_t numItems = (std::llround(items) + slot) / numUsed;
      end = total / items * numItems;
    }
    return ends;
  }

  uint64_t numWaves = recording.numRuns / numUsed;
  uint64_t run = (numWaves - std::min(numWaves, maxScheduledWaves)) * numUsed;
  Cycles earlier = 0;
  double runsPerOutline = double(recording.numRuns) / lengths.size();
  for (auto [index, length] : llvm::enumerate(lengths))
    earlier +=
        length * std::clamp(run - index * runsPerOutline, 0.0, runsPerOutline);
  llvm::fill(ends, earlier / numUsed);
  std::priority_queue slots(ends.begin(), ends.end(), std::greater<>());
  for (; run < recording.numRuns; ++run) {
    Cycles end = slots.top() + getLength(run);
    slots.pop();
    slots.push(end);
  }
  for (Cycles &end : ends) {
    end = slots.top();
    slots.pop();
  }
  return ends;
}

/// The time of the last end, given that runs speed up as others end.
llvm::Expected<Cycles> Grid::shortenTail(llvm::ArrayRef<Cycles> ends,
                                         const GridTime &guess) const {
  Cycles tail = ends.back() - ends.front();
  if (tail < tolerance * ends.back())
    return ends.back();
  double meanActive = 0;
  for (Cycles end : ends)
    meanActive += (end - ends.front()) / tail;

  // With fewer copies, the same share of each one's instructions is replayed.
  uint64_t perCopy =
      std::min(briefInstructions * clusterSize, maxBriefInstructions);
  auto replayWith = [&](double numActive) {
    ReplayOptions options;
    options.copies = getCopies(numActive);
    options.maxInstructions = perCopy * options.copies;
    Journal journal;
    return replay(recording, *mainTrace, operations,
                  getSurroundings(gpu, guess, numActive), options, journal);
  };
  llvm::Expected<ReplayResult> full = replayWith(numUsed);
  if (!full)
    return full.takeError();
  llvm::Expected<ReplayResult> sparse = replayWith(meanActive);
  if (!sparse)
    return sparse.takeError();
  return ends.front() + tail * std::min(sparse->first / full->first, 1.0);
}

llvm::Expected<GridTime> Grid::estimateAt(const GridTime &guess) const {
  GridTime time;
  time.megahertz = guess.megahertz;
  bool isOneWave = recording.numRuns <= numSlots || recording.isBalanced;
  double meanWork = 0;
  for (const Outline &outline : recording.outlines)
    meanWork += double(outline.work) / recording.outlines.size();

  std::vector<Sample> samples;
  Cycles filling = 0;
  for (const ClusterTrace *trace : traces) {
    Journal journal;
    llvm::Expected<ReplayResult> result = replay(
        recording, *trace, operations, getSurroundings(gpu, guess, numUsed),
        getOptions(*trace), journal);
    if (!result)
      return result.takeError();
    samples.push_back(
        {getWork(*trace), isOneWave ? result->first : result->period});
    if (trace != mainTrace)
      continue;
    filling = std::max(result->first - samples.back().cycles, 0.0);
    double ctas = meanWork / getWork(*trace) * recording.numRuns * clusterSize;
    for (auto [total, perCta] : llvm::zip_equal(time.busy, result->busy))
      total = perCta * ctas / gpu.model.sms;
  }
  // These two are the whole GPU's, and not each SM's.
  time.busy[Unit::L2] *= gpu.model.sms;
  time.busy[Unit::Dram] = reuse.dramBytes / gpu.dramRate * time.megahertz;

  std::vector<Cycles> ends = schedule(samples);
  llvm::Expected<Cycles> last = shortenTail(ends, guess);
  if (!last)
    return last.takeError();
  time.cycles = std::max(*last + filling, *llvm::max_element(time.busy));

  // An SM is idle once the last of its slots is empty.
  size_t numBusy = std::min<size_t>(numUsed, gpu.model.sms / clusterSize);
  Cycles tail = ends.back() - ends.front(), occupied = 0;
  for (Cycles end : llvm::ArrayRef(ends).take_back(numBusy))
    occupied +=
        std::lerp(ends.front(), *last, tail ? (end - ends.front()) / tail : 0);
  time.idleShare = 1 - occupied * clusterSize / (*last * gpu.model.sms);
  return time;
}

llvm::Expected<GridTime> Grid::estimate() const {
  GridTime guess;
  guess.megahertz = gpu.topMegahertz;
  guess.cycles = reuse.dramBytes / gpu.dramRate * guess.megahertz;
  for (unsigned step = 1;; ++step) {
    llvm::Expected<GridTime> time = estimateAt(guess);
    if (!time)
      return time;
    guess = *time;
    guess.megahertz = getMegahertz(gpu, *time);
    if (std::abs(guess.megahertz / time->megahertz - 1) < tolerance ||
        step == maxClockSteps)
      return time;
  }
}

llvm::Expected<std::vector<double>>
Grid::runTrials(const GridTime &time) const {
  ReplayOptions options = getOptions(*mainTrace);
  options.maxInstructions =
      std::min(briefInstructions * clusterSize, maxBriefInstructions);
  auto replayWith = [&](const Gpu &constants, const GridTime &guess) {
    // Only the interval of `mma.sync` is both perturbed and in `operations`.
    std::vector<Operation> costs = operations;
    for (Operation &operation : costs)
      if (operation.pipe == Pipe::WarpMma)
        operation.interval *= constants.warpMmaInterval / gpu.warpMmaInterval;
    Journal journal;
    return replay(recording, *mainTrace, costs,
                  getSurroundings(constants, guess, numUsed), options, journal);
  };
  llvm::Expected<ReplayResult> plain = replayWith(gpu, time);
  if (!plain)
    return plain.takeError();

  std::vector<double> trials;
  for (unsigned trial = 0; trial < numTrials; ++trial) {
    Gpu constants = gpu.perturb(trial);
    GridTime perturbed = time;
    perturbed.megahertz = getMegahertz(constants, time);
    options.seed = trial + 1;
    llvm::Expected<ReplayResult> result = replayWith(constants, perturbed);
    if (!result)
      return result.takeError();
    perturbed.cycles *= result->period / plain->period;
    trials.push_back(getMicroseconds(constants, perturbed));
  }
  return trials;
}

llvm::Expected<Journal> Grid::keepJournal(const GridTime &time) const {
  Journal journal;
  journal.isKept = true;
  ReplayOptions options = getOptions(*mainTrace);
  options.generations = std::min(options.generations, 2u);
  llvm::Expected<ReplayResult> result =
      replay(recording, *mainTrace, operations,
             getSurroundings(gpu, time, numUsed), options, journal);
  if (!result)
    return result.takeError();
  return journal;
}
