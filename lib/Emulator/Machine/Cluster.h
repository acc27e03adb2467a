//===- Cluster.h - CTAs that run together -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_CLUSTER_H
#define TRUCHET_LIB_EMULATOR_MACHINE_CLUSTER_H

#include "Machine/Launch.h"
#include "Machine/Warp.h"

#include <deque>
#include <random>

namespace truchet::emulator {

class TensorMemory;

/// Some lanes of a warp, at an instruction.
struct Site {
  const Warp *warp = nullptr;
  const Instruction *instruction = nullptr;
  LaneMask lanes = 0;
};

struct NamedBarrier {
  unsigned getThreadsArrived() const {
    return (llvm::popcount(arrived) + llvm::popcount(arrivedTwice)) * warpSize;
  }

  unsigned id = 0;
  /// Threads; 0 for all that are alive.
  unsigned expected = 0;
  /// Masks of warps.
  uint32_t arrived = 0, arrivedTwice = 0, waiting = 0;
  unsigned numTrue = 0, numFalse = 0;
  unsigned generation = 0;
  Site firstArrival;
  /// Of the first warp to arrive again.
  Site secondArrival;
};

/// Its state is kept here, not in the bytes of shared memory. Copies that count
/// on it run only when its phase is seen to complete.
struct Mbarrier {
  Place place;
  /// Unique in the cluster.
  uint32_t id = 0;
  /// Above every phase of the barriers that were at this place before.
  uint32_t firstPhase = 0;
  bool isValid = false;
  uint32_t count = 0, pending = 0, phase = 0;
  /// Of the current phase.
  int64_t bytesExpected = 0, bytesIssued = 0;
  /// The warps that a wait has failed for in this phase.
  uint32_t refusedWarps = 0;
  std::vector<std::function<void()>> work;
  Site init, lastExpect, lastCopy;
  /// A few of the current phase's arrivals, and of the phase before.
  llvm::SmallVector<Site, 4> arrivals, earlierArrivals;
};

/// A wgmma that some warps of its warpgroup have issued.
struct PendingMma {
  Site first;
  uint64_t aDescriptor, bDescriptor;
  bool accumulates;
  unsigned numWarps;
};

struct Warpgroup {
  /// Those after the serial number `mmasDone`.
  std::deque<PendingMma> mmas;
  uint32_t mmasDone = 0;
  /// Each `setmaxnreg` so far, by the first warp that ran it.
  std::vector<Site> registerChanges;
  /// Its warps have given back different numbers of registers.
  bool isUneven = false;
};

class Cta {
public:
  Cta(Cluster &cluster, unsigned rank, Dim3 id, Dim3 idInCluster);
  ~Cta();

  /// Completes the barrier if nobody is missing.
  void tryComplete(NamedBarrier &barrier);

  Cluster &cluster;
  const unsigned rank;
  const Dim3 id, idInCluster;
  Region shared;
  /// Null until it is used.
  std::unique_ptr<TensorMemory> tensorMemory;
  llvm::SmallVector<Warp *, 16> warps;
  uint32_t liveWarps = 0;
  std::array<NamedBarrier, 16> namedBarriers;
  /// By offset.
  std::map<uint32_t, Mbarrier> mbarriers;
  std::vector<Warpgroup> warpgroups;
  /// Registers that `setmaxnreg` has given back and nobody has taken.
  unsigned freeRegisters = 0;
  /// The instruction at which the last thread left.
  Site exit;
  /// Where a thread learned that no cluster could be cancelled.
  Site sawRefusal;
};

/// The unit of scheduling: all of a cluster runs on one host thread at a time.
class Cluster {
public:
  enum class Status { Finished, Stopped, Stalled, Yielded };

  /// `ordinal` says how many clusters started before. `storage` may hold
  /// anything.
  Cluster(Launch &launch, uint64_t ordinal, uint64_t linearId,
          std::vector<Row> storage);
  ~Cluster();
  /// Host bytes for registers and local memory.
  static uint64_t estimateBytes(const Launch &launch);

  /// Runs until the end, a fatal finding, a wait for another cluster, or a
  /// claim.
  Status run();

  template <typename... Parameters, typename... Arguments>
  void notify(void (Observer::*event)(Parameters...),
              Arguments &&...arguments) {
    for (const std::unique_ptr<Observer> &observer : observers)
      (observer.get()->*event)(arguments...);
  }
  bool isObserved() const { return !observers.empty(); }

  /// Records a finding, unless it repeats one or is likely to follow from one.
  void report(Finding finding);
  /// Likewise, and ends the launch.
  void stop(Finding finding);
  /// Ends the launch, for a finding that has been reported.
  void halt() { stopped = true; }
  /// Whether a fault is known, so that more findings would be its effects. The
  /// read of uninitialized data is often itself an effect, so it does not
  /// count.
  bool hasError() const { return errorFound; }
  bool hasReadUninitialized() const { return uninitializedFound; }
  bool isStopped() const { return stopped; }

  /// Notes something that a spinning thread may be waiting for.
  void noteEvent() {
    ++events;
    idlePolls = 0;
    whenIdle = {};
    awaitsOthers = false;
  }
  void tryCompleteBarrier();
  /// True with a chance of one in `n`, and never without a seed.
  bool chance(unsigned n) { return launch.options.seed && random() % n == 0; }

  Launch &launch;
  const Program &program;
  const uint64_t ordinal, linearId;
  const Dim3 id;
  std::vector<Row> storage;
  std::deque<Cta> ctas;
  std::deque<Warp> warps;
  std::vector<std::unique_ptr<Observer>> observers;
  std::vector<Finding> findings;
  std::string printed;

  /// Copies of instructions, by address, that work on the staging slots.
  std::map<uint32_t, Instruction> stagedInstructions;
  /// Completions of the cluster barrier.
  unsigned barrierGeneration = 0;
  uint32_t numMbarriers = 0;
  /// The instruction that each tag from `FirstOrigin` up stands for.
  std::vector<std::pair<Site, Place>> origins;

  /// Instructions run so far, with the heavy ones weighted.
  uint64_t work = 0;
  /// What reading the clock has added to it.
  uint64_t ticks = 0;
  uint64_t events = 0;
  /// Fruitless polls since the last event, and whether any read global memory.
  uint64_t idlePolls = 0;
  bool awaitsOthers = false;
  /// Grows with polls of global memory, until other clusters get a turn.
  unsigned impatience = 0;
  /// It has claimed something in global memory, such as a ticket.
  bool hasClaimed = false;
  /// In this round, `try_wait` gives up rather than block.
  bool timesOut = false;
  /// Some lanes spun in this round, or blocked in a way that can time out.
  bool sawSpin = false, sawTryWait = false;

private:
  /// A hash of the cluster's state, at some count that has since been watched.
  struct Sample {
    uint64_t count = 0, hash = 0;
  };

  void runRound();
  /// Samples the state whenever the count has doubled, from `first` on. Returns
  /// whether it is as it was the time before, so that the threads go in
  /// circles.
  bool isRepeating(Sample &sample, uint64_t count, uint64_t first);

  Sample whenIdle, whenBusy;

  std::vector<Warp *> schedule;
  std::minstd_rand random;
  bool stopped = false, errorFound = false, uninitializedFound = false;
};

/// Fruitless polls, with no event between them, that make a hang.
constexpr uint64_t maxIdlePolls = 1 << 18;

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_CLUSTER_H
