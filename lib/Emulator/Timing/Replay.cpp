//===- Replay.cpp - Replays one cluster's SASS in cycles ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Replayer.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <random>

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

/// How far one scheduler may run ahead of the others. It is less than the time
/// in which one warp can wake another.
static constexpr Cycles lookahead = 8;
/// The accesses that a scheduler's queue holds.
static constexpr unsigned accessQueueDepth = 4;
/// Of an m16n8k16.
static constexpr double warpMmaFlops = 2 * 16 * 8 * 16;
/// L1 has what shared memory leaves of this.
static constexpr double l1AndSharedBytes = 256 << 10;
/// The most that a seed delays a warpgroup's start.
static constexpr unsigned maxStartDelay = 256;
/// A timeline shows shorter waits as work, and ends after so many intervals.
static constexpr Cycles shortestShownWait = 16;
static constexpr size_t maxIntervals = 20000;

static uint64_t countInstructions(const WarpTrace &warp) {
  uint64_t count = 0;
  for (const Step &step : warp.steps)
    count += step.numInstructions;
  return count;
}

uint64_t timing::countInstructions(const ClusterTrace &trace) {
  uint64_t count = 0;
  for (const WarpTrace &warp : trace.warps)
    count += ::countInstructions(warp);
  return count;
}

double timing::getCoverage(const ClusterTrace &trace) {
  if (!trace.isCut)
    return 1;
  double traced = 0, whole = 0;
  for (const WarpTrace &warp : trace.warps) {
    // The warps that have run the most say best how far the run is.
    double count = ::countInstructions(warp);
    traced += count * warp.share;
    whole += count;
  }
  return traced / whole;
}

//===----------------------------------------------------------------------===//
// Runs
//===----------------------------------------------------------------------===//

Replayer::Replayer(const Recording &recording, const ClusterTrace &trace,
                   llvm::ArrayRef<Operation> operations,
                   const Surroundings &surroundings,
                   const ReplayOptions &options, Journal &journal)
    : recording(recording), trace(trace), operations(operations),
      surroundings(surroundings), gpu(surroundings.gpu), options(options),
      journal(journal), runs(options.copies), isJournalOpen(journal.isKept) {
  unsigned numCounted = 0;
  bool hasWgmma = false;
  for (const Operation &operation : operations) {
    hasWgmma |= operation.kind == SassKind::Wgmma;
    if (operation.kind == SassKind::WaitScoreboard &&
        operation.awaitedScoreboard < numScoreboards &&
        !countedIndex[operation.awaitedScoreboard])
      countedIndex[operation.awaitedScoreboard] = numCounted++;
  }

  unsigned numCtas = trace.warps.back().rank + 1;
  unsigned warpsPerCta = trace.warps.size() / numCtas;
  double l1Bytes = l1AndSharedBytes - options.copies * recording.sharedBytes;
  for (unsigned rank = 0; rank < numCtas; ++rank)
    sms.push_back({MemoryPath(surroundings, memoryShare, journal, l1Bytes)});
  for (auto [copy, run] : llvm::enumerate(runs)) {
    run.warps.resize(trace.warps.size());
    for (auto [warp, warpTrace] : llvm::zip_equal(run.warps, trace.warps)) {
      warp.trace = &warpTrace;
      warp.run = &run;
      warp.sm = &sms[warpTrace.rank];
      unsigned place = copy * warpsPerCta + warpTrace.index;
      warp.scheduler = &warp.sm->schedulers[place % schedulersPerSm];
      warp.scheduler->warps.push_back(&warp);
      warp.counted.resize(numCounted);
      if (hasWgmma)
        warp.groups.emplace();
    }
  }

  if (!journal.isKept)
    return;
  journal.working.assign(recording.roles.size(),
                         std::vector<Cycles>(recording.lines.size()));
  journal.traffic.resize(recording.lines.size());
  journal.roleTimelines.resize(recording.roles.size());
  for (auto [role, timeline] : llvm::enumerate(journal.roleTimelines)) {
    auto getWork = [&](const Warp &warp) {
      bool isCandidate = warp.trace->role == role && warp.trace->rank == 0;
      return isCandidate ? ::countInstructions(*warp.trace) : 0;
    };
    auto busiest = llvm::max_element(
        runs.front().warps,
        [&](const Warp &a, const Warp &b) { return getWork(a) < getWork(b); });
    if (getWork(*busiest))
      busiest->timeline = &timeline;
  }
}

void Replayer::start(Run &run, Moment free) {
  Moment begin = journal.extend(free, std::max(free.time, nextDispatch),
                                Activity::Launch, {});
  nextDispatch =
      begin.time + gpu.dispatchInterval * surroundings.numSharers * sms.size();
  run.number = numStarted++;
  run.end = begin;
  // The second generation is the first that starts as most do.
  run.isJournaled = isJournalOpen && &run == &runs.front() &&
                    run.generation == (options.generations > 1);
  if (run.isJournaled)
    journal.start = begin.time;
  run.phases.clear();
  for (const Phase &phase : trace.phases)
    run.phases.push_back({phase.numSignals});

  std::mt19937 random(options.seed + run.number);
  Cycles offset = 0;
  for (Warp &warp : run.warps) {
    if (options.seed && !run.generation &&
        warp.trace->index % warpsPerGroup == 0)
      offset = random() % maxStartDelay;
    if (warp.trace->steps.empty())
      continue;
    ++run.warpsLeft;
    static_cast<Outstanding &>(warp) = {};
    warp.held = {begin.time + offset, begin.link};
    warp.lastIssue = warp.held.time;
    warp.waited = 0;
    warp.step = warp.trace->steps.data();
    warp.nextEvent = warp.trace->events.data();
    warp.operation = &operations[warp.step->first];
    warp.lastOfStep = warp.operation + warp.step->numInstructions - 1;
    prepare(warp);
  }
}

void Replayer::finish(Run &run) {
  ends.push_back(run.end.time);
  if (run.isJournaled) {
    journal.end = run.end;
    isJournalOpen = false;
  }
  ++run.generation;
  if (options.generations > 1 &&
      (ends.size() < options.copies * options.generations || isJournalOpen))
    start(run, {run.end.time + gpu.replaceLatency, run.end.link});
}

llvm::Expected<ReplayResult> Replayer::run() {
  for (Run &run : runs)
    start(run, {});
  std::vector<Scheduler *> schedulers;
  for (Sm &sm : sms)
    for (Scheduler &scheduler : sm.schedulers)
      schedulers.push_back(&scheduler);

  while (ends.size() < numStarted) {
    Cycles now = never;
    for (Scheduler *scheduler : schedulers)
      now = std::min(now, scheduler->next);
    if (now == never && !trace.isCut)
      return describeDeadlock();
    if (now == never) {
      // A cut may fall between the warps of one wgmma.
      for (Run &run : runs)
        if (run.warpsLeft)
          finish(run);
      break;
    }
    if (numIssued >= options.maxInstructions)
      return ReplayResult{now, now};
    for (Scheduler *scheduler : schedulers)
      if (scheduler->next < now + lookahead)
        runScheduler(*scheduler, now + lookahead);
  }
  llvm::sort(ends);
  return getResult();
}

llvm::Error Replayer::describeDeadlock() const {
  for (const Run &run : runs)
    for (const Warp &warp : run.warps)
      if (warp.operation) {
        const Location &place = recording.lines[warp.operation->line];
        return llvm::createStringError(llvm::formatv(
            "in the order of the SASS, warp {0} waits for ever at {1}:{2}",
            warp.trace->index, place.file, place.line));
      }
  return llvm::createStringError("no warp has anything to run");
}

ReplayResult Replayer::getResult() const {
  ReplayResult result;
  Cycles drained = memoryShare.l2Writes.free.time;
  Cycles slowestPath =
      std::max(memoryShare.l2Writes.busy, memoryShare.dram.busy);
  for (const Sm &sm : sms) {
    PerUnit &busy = result.busy;
    for (const Scheduler &scheduler : sm.schedulers) {
      auto getBusy = [&](Pipe pipe) {
        return scheduler.busy[unsigned(pipe)] / schedulersPerSm;
      };
      busy[Unit::FloatPipe] += getBusy(Pipe::Float);
      busy[Unit::IntegerPipe] += getBusy(Pipe::Integer);
      busy[Unit::SpecialFunctions] += getBusy(Pipe::Special);
      busy[Unit::TensorCores] += getBusy(Pipe::WarpMma) / gpu.warpMmaInterval *
                                 warpMmaFlops * schedulersPerSm /
                                 gpu.flopsPerCycle;
    }
    const MemoryPath &memory = sm.memory;
    busy[Unit::TensorCores] += sm.mathCycles;
    busy[Unit::SharedMemory] += sm.sharedCycles;
    busy[Unit::TensorMemory] += sm.tensorMemory.busy;
    busy[Unit::Tma] += std::max(sm.tma.busy, sm.tmaQueue.busy);
    busy[Unit::InPort] += memory.in.busy;
    busy[Unit::OutPort] += memory.out.busy;
    drained = std::max(drained, memory.out.free.time);
    slowestPath = std::max(slowestPath, memory.out.busy);
  }
  drained += sms.front().memory.getL2Latency();
  result.busy[Unit::L2] =
      std::max(memoryShare.l2.busy, memoryShare.l2Writes.busy) /
      surroundings.numSharers;
  result.busy[Unit::Schedulers] = double(numIssued) / schedulersPerSm;

  double coverage = getCoverage(trace);
  double numRuns = numStarted * coverage;
  for (double &cycles : result.busy)
    cycles /= numRuns * sms.size();
  result.first = ends[options.copies - 1];
  if (options.generations == 1) {
    result.period = result.first / coverage + gpu.replaceLatency;
    result.first = std::max(result.first, drained) / coverage;
    return result;
  }
  Cycles last = ends[options.copies * options.generations - 1];
  // A few runs can end while their writes pile up, but many cannot.
  result.period = std::max((last - result.first) / (options.generations - 1),
                           slowestPath / numRuns * options.copies);
  return result;
}

llvm::Expected<ReplayResult>
timing::replay(const Recording &recording, const ClusterTrace &trace,
               llvm::ArrayRef<Operation> operations,
               const Surroundings &surroundings, const ReplayOptions &options,
               Journal &journal) {
  return Replayer(recording, trace, operations, surroundings, options, journal)
      .run();
}

//===----------------------------------------------------------------------===//
// Issuing
//===----------------------------------------------------------------------===//

/// Issues from the warp that can first. In a tie, that is the one that issued
/// last, unless it yielded, and then the one that has waited longest.
void Replayer::runScheduler(Scheduler &scheduler, Cycles horizon) {
  while (true) {
    Warp *best = nullptr;
    Cycles bestTime = never;
    for (Warp *warp : scheduler.warps) {
      if (warp->ready > bestTime || warp->ready == never)
        continue;
      Cycles time =
          std::max({warp->ready, scheduler.free,
                    scheduler.admits[unsigned(warp->operation->pipe)]});
      if (time > bestTime)
        continue;
      if (time < bestTime || warp == scheduler.favourite ||
          (best != scheduler.favourite && warp->lastIssue < best->lastIssue)) {
        best = warp;
        bestTime = time;
      }
    }
    if (bestTime >= horizon) {
      scheduler.next = bestTime;
      return;
    }
    issue(*best, bestTime);
  }
}

void Replayer::issue(Warp &warp, Cycles now) {
  const Operation &operation = *warp.operation;
  Scheduler &scheduler = *warp.scheduler;
  unsigned pipe = unsigned(operation.pipe);
  if (operation.pipe == Pipe::Memory)
    hold(warp, scheduler.accesses.getAllBut(accessQueueDepth - 1));
  if (journal.isKept)
    recordWork(warp, now);
  ++numIssued;
  warp.lastIssue = now;
  warp.held.time = now + operation.stall;

  bool isSlowed = now < warp.sm->tensorCores.free.time;
  scheduler.free = now + (isSlowed ? gpu.issueStretch : 1);
  scheduler.favourite = operation.yields ? nullptr : &warp;
  Cycles begin = std::max(now, scheduler.drains[pipe]);
  if (operation.pipe != Pipe::Memory) {
    scheduler.busy[pipe] += operation.interval;
    scheduler.drains[pipe] =
        begin + operation.interval * (isSlowed ? gpu.pipeStretch : 1);
    // The special functions have a queue of one.
    scheduler.admits[pipe] =
        operation.pipe == Pipe::Special ? begin : scheduler.drains[pipe];
  }

  llvm::ArrayRef<Event> events;
  if (warp.operation == warp.lastOfStep) {
    events = {warp.nextEvent, warp.step->numEvents};
    warp.nextEvent = events.end();
  }
  if (operation.kind == SassKind::Compute && events.empty()) {
    setScoreboard(warp, operation.writeScoreboard, {begin + operation.latency});
    setScoreboard(warp, operation.readScoreboard, {begin + operation.interval});
    return advance(warp);
  }
  warp.ready = never;
  bool goesOn = execute(warp, now, events);
  scheduler.admits[unsigned(Pipe::Memory)] =
      scheduler.accesses.getAllBut(accessQueueDepth - 1).time;
  if (goesOn)
    advance(warp);
}

/// Moves on to the warp's next instruction.
void Replayer::advance(Warp &warp) {
  if (warp.operation != warp.lastOfStep) {
    ++warp.operation;
    return prepare(warp);
  }
  if (warp.step == &warp.trace->steps.back()) {
    Run &run = *warp.run;
    run.end = getLater(
        run.end, journal.extend(warp.held, warp.held.time, Activity::Compute,
                                {warp.trace->role, warp.mainLine}));
    if (run.isJournaled && warp.timeline)
      recordInterval(*warp.timeline,
                     {journal.start, warp.held.time, warp.mainLine});
    warp.ready = never;
    warp.operation = nullptr;
    if (--run.warpsLeft == 0)
      finish(run);
    return;
  }
  const Operation *next = &operations[(++warp.step)->first];
  if (next != warp.operation + 1)
    warp.held.time += gpu.takenBranch;
  warp.operation = next;
  warp.lastOfStep = next + warp.step->numInstructions - 1;
  prepare(warp);
}

/// Finds when the scoreboards let the warp's current instruction issue.
void Replayer::prepare(Warp &warp) {
  if (unsigned mask = warp.operation->waitMask) {
    Moment cleared;
    for (; mask; mask &= mask - 1)
      cleared = getLater(cleared, warp.scoreboards[llvm::countr_zero(mask)]);
    hold(warp, cleared);
  }
  warp.ready = warp.held.time;
  warp.scheduler->next = std::min(warp.scheduler->next, warp.ready);
}

void Replayer::setScoreboard(Warp &warp, uint8_t scoreboard, Moment end) {
  if (scoreboard >= numScoreboards)
    return;
  warp.scoreboards[scoreboard] = getLater(warp.scoreboards[scoreboard], end);
  if (std::optional<uint8_t> index = countedIndex[scoreboard])
    warp.counted[*index].add(end);
}

/// A moment without a link holds the warp as a part of its own work.
void Replayer::hold(Warp &warp, Moment until) {
  if (until.time <= warp.held.time)
    return;
  if (until.link == noLink) {
    warp.held.time = until.time;
    return;
  }
  if (warp.run->isJournaled && !warp.trace->isIdle)
    recordWait(warp, until);
  warp.waited += until.time - warp.held.time;
  warp.held = until;
}

//===----------------------------------------------------------------------===//
// The journal
//===----------------------------------------------------------------------===//

/// Counts the time since the warp last issued, but for its waits, as work.
void Replayer::recordWork(Warp &warp, Cycles now) {
  uint32_t line = warp.operation->line;
  Cycles worked = now - warp.lastIssue - warp.waited;
  warp.waited = 0;
  warp.votes += line == warp.mainLine ? worked : -worked;
  if (warp.votes < 0) {
    warp.votes = -warp.votes;
    warp.mainLine = line;
  }
  if (warp.run->isJournaled && !warp.trace->isIdle)
    journal.working[warp.trace->role][line] += worked;
}

void Replayer::recordWait(Warp &warp, Moment until) {
  const Link &link = journal.links[until.link];
  bool isHandOver = link.activity == Activity::HandOver;
  Activity source = journal.links[isHandOver ? link.parent : noLink].activity;
  Cycles from = warp.held.time;
  journal
      .waits[{getSite(warp), link.activity, link.barrier, link.site, source}] +=
      until.time - from;
  if (!warp.timeline || until.time - from < shortestShownWait)
    return;
  recordInterval(*warp.timeline, {journal.start, from, warp.mainLine});
  recordInterval(*warp.timeline,
                 {from, until.time, warp.operation->line, until.link});
  warp.votes = 0;
}

/// Adds what the timeline does not yet cover of an interval.
void Replayer::recordInterval(std::vector<Interval> &timeline,
                              Interval interval) {
  if (!timeline.empty())
    interval.start = std::max(interval.start, timeline.back().end);
  if (interval.start < interval.end && numIntervals++ < maxIntervals)
    timeline.push_back(interval);
}
