//===- Replayer.h - The state of a replay -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Every unit serves in the order of asking, so an instruction's completion is
// known as soon as it issues, and there is no queue of future events. A warp
// blocks only until the instructions that it depends on have issued.
//
// Replay.cpp has the schedulers, and Effects.cpp what an instruction does.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_REPLAYER_H
#define TRUCHET_LIB_EMULATOR_TIMING_REPLAYER_H

#include "Timing/Replay.h"

#include <deque>
#include <limits>

namespace truchet::emulator::timing {

class Replayer {
public:
  Replayer(const Recording &recording, const ClusterTrace &trace,
           llvm::ArrayRef<Operation> operations,
           const Surroundings &surroundings, const ReplayOptions &options,
           Journal &journal);

  llvm::Expected<ReplayResult> run();

private:
  static constexpr Cycles never = std::numeric_limits<Cycles>::infinity();
  static constexpr unsigned warpsPerGroup = 4;

  /// The latest completions of some work that completes in order.
  class History {
  public:
    void add(Moment end) {
      end = getLater(end, getAllBut(0));
      ends[count++ % ends.size()] = end;
    }
    /// When no more than the last `pending` are incomplete.
    Moment getAllBut(unsigned pending) const {
      if (pending >= std::min<size_t>(count, ends.size()))
        return {};
      return ends[(count - 1 - pending) % ends.size()];
    }

  private:
    std::array<Moment, 64> ends;
    size_t count = 0;
  };

  struct Warp;
  struct Run;

  struct Scheduler {
    std::vector<Warp *> warps;
    /// No warp can issue before this.
    Cycles next = never;
    Cycles free = 0;
    /// The warp that goes on issuing while it can.
    const Warp *favourite = nullptr;
    /// When each pipe takes another instruction, and when it has done them all.
    std::array<Cycles, numPipes> admits = {}, drains = {};
    std::array<Cycles, numPipes> busy = {};
    /// When accesses left the queue of `Pipe::Memory`.
    History accesses;
  };

  struct Sm {
    MemoryPath memory;
    std::array<Scheduler, schedulersPerSm> schedulers = {};
    Server tensorCores = {Activity::Multiply};
    Server sharedPath = {Activity::SharedAccess};
    Server remotePath = {Activity::SharedAccess};
    Server tensorMemory = {Activity::TensorMemoryAccess};
    Server tmaQueue = {Activity::TmaTransfer}, tma = {Activity::TmaTransfer};
    History mmas = {};
    /// The share of the shared path that the latest MMA takes.
    double mmaSharedLoad = 0;
    /// What MMAs would take at the peak rate, and of the shared path.
    Cycles mathCycles = 0, sharedCycles = 0;
  };

  /// What a warp has under way.
  struct Outstanding {
    std::array<Moment, numScoreboards> scoreboards = {};
    Moment sharedAccesses, globalWrites, copies, bulkReads, bulkWrites, mmas;
    Cycles tensorAccesses = 0;
  };

  struct Warp : Outstanding {
    /// When its next instruction may issue; `never` if that is not yet known.
    Cycles ready = never;
    Cycles lastIssue = 0;
    const Operation *operation = nullptr, *lastOfStep = nullptr;
    /// How long the current instruction holds it up, as far as is known.
    Moment held;
    const Step *step = nullptr;
    const Event *nextEvent = nullptr;
    /// The current instruction's events that it may still have to wait for.
    llvm::ArrayRef<Event> awaited;
    Warp *nextWaiter = nullptr;

    const WarpTrace *trace = nullptr;
    Run *run = nullptr;
    Sm *sm = nullptr;
    Scheduler *scheduler = nullptr;
    /// For each scoreboard that some instruction waits for only in part.
    std::vector<History> counted;
    /// Its groups of `wgmma`s, if the kernel has any.
    std::optional<History> groups;
    /// In a warpgroup's first warp: the warps that are at the next `wgmma`.
    unsigned numAtMma = 0;
    Moment lastAtMma;

    /// For the journal: its waits since it last issued, and the line that has
    /// had the most of its recent work, by a majority vote.
    Cycles waited = 0, votes = 0;
    uint32_t mainLine = 0;
    std::vector<Interval> *timeline = nullptr;
  };

  struct PhaseState {
    uint32_t signalsLeft;
    Moment end = {};
    Warp *firstWaiter = nullptr;
  };

  /// One copy of the cluster.
  struct Run {
    std::vector<Warp> warps;
    std::vector<PhaseState> phases;
    unsigned generation = 0, warpsLeft = 0;
    /// Different for each generation of each copy.
    uint32_t number = 0;
    bool isJournaled = false;
    Moment end;
  };

  /// When an instruction's results are written, its operands are read, and its
  /// signals are given.
  struct Effect {
    Moment written, read, signalled;
  };

  // Replay.cpp
  void start(Run &run, Moment free);
  void finish(Run &run);
  void runScheduler(Scheduler &scheduler, Cycles horizon);
  void issue(Warp &warp, Cycles now);
  void advance(Warp &warp);
  void prepare(Warp &warp);
  void setScoreboard(Warp &warp, uint8_t scoreboard, Moment end);
  void hold(Warp &warp, Moment until);
  void recordWork(Warp &warp, Cycles now);
  void recordWait(Warp &warp, Moment until);
  void recordInterval(std::vector<Interval> &timeline, Interval interval);
  llvm::Error describeDeadlock() const;
  ReplayResult getResult() const;

  // Effects.cpp
  /// Returns false if the warp blocks, and another will `advance` it.
  bool execute(Warp &warp, Cycles now, llvm::ArrayRef<Event> events);
  bool awaitPhases(Warp &warp);
  void signal(Warp &warp, PhaseId id, Moment given);
  Moment useSharedPath(Warp &warp, Moment issued, Cycles wavefronts);
  Effect access(Warp &warp, Moment issued, llvm::ArrayRef<Event> events);
  Moment accessGlobal(Warp &warp, Moment &left, const GlobalEvent &event);
  Effect copyBulk(Warp &warp, Moment issued, llvm::ArrayRef<Event> events);
  Moment multiply(Warp &warp, Moment issued, const MmaEvent &mma);
  bool issueWgmma(Warp &warp, Moment issued, const MmaEvent &mma);
  Moment accessTensorMemory(Warp &warp, Moment issued, double bytes);
  Moment fence(Warp &warp, Moment issued);

  static Site getSite(const Warp &warp) {
    return {warp.trace->role, warp.operation->line};
  }
  /// The moment `cycles` after `from`, for the warp's current instruction.
  Moment delay(const Warp &warp, Moment from, Cycles cycles,
               Activity activity) {
    return journal.extend(from, from.time + cycles, activity, getSite(warp));
  }
  /// Whether the timelines of units show what this warp asks of them.
  bool isShown(const Warp &warp) const {
    return warp.run->isJournaled && warp.trace->rank == 0;
  }

  const Recording &recording;
  const ClusterTrace &trace;
  llvm::ArrayRef<Operation> operations;
  const Surroundings &surroundings;
  const Gpu &gpu;
  const ReplayOptions &options;
  Journal &journal;

  MemoryShare memoryShare;
  std::deque<Sm> sms;
  std::vector<Run> runs;
  /// The index in `Warp::counted` of each scoreboard that has one.
  std::array<std::optional<uint8_t>, numScoreboards> countedIndex = {};
  /// When these SMs may be given another cluster.
  Cycles nextDispatch = 0;
  uint32_t numStarted = 0;
  /// When each run ended.
  std::vector<Cycles> ends;
  bool isJournalOpen = false;
  uint64_t numIssued = 0;
  size_t numIntervals = 0;
};

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_REPLAYER_H
