//===- Checker.h - Judges one cluster's ordering ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_CHECK_CHECKER_H
#define TRUCHET_LIB_EMULATOR_CHECK_CHECKER_H

#include "Check/Check.h"
#include "Check/DeferredLoads.h"
#include "Check/History.h"
#include "Check/LoadedRegisters.h"
#include "Machine/Cluster.h"

#include "llvm/ADT/BitVector.h"

#include <set>

namespace truchet::emulator {

struct Footprint {
  explicit Footprint(const Program &program) : program(program) {}

  const Program &program;
  llvm::DenseMap<const Region *, std::unique_ptr<History>> histories;
  /// Some thread ran `griddepcontrol.launch_dependents`.
  std::atomic<bool> letsNextStartEarly = false;
};

/// What the checkers of a launch share.
struct GlobalState {
  explicit GlobalState(const Launch &launch);

  /// The slots that reach, through any arithmetic, an instruction that acts.
  llvm::BitVector usedSlots;
  DeferredLoads deferredLoads;
  std::shared_ptr<Footprint> footprint;
  /// The launches that this one may overlap.
  RunningLaunches earlier;
  /// Those that the next may overlap, of which this one is the last.
  RunningLaunches *running = nullptr;
  std::once_flag earlierAreOver;
  /// What has been released at an address with the scope of the GPU, and by
  /// which warp last. Only launches that run on one host thread have any.
  llvm::DenseMap<uint64_t, std::pair<ClockRef, Agent>> released;
  /// What the tickets that were drawn at an address tell, likewise.
  llvm::DenseMap<uint64_t, ClockRef> tickets;
};

/// Synchronization.cpp builds the order, Accesses.cpp judges memory by it,
/// TensorAccesses.cpp tensor memory, Phases.cpp mbarriers, and
/// DependentLaunches.cpp the overlap with earlier launches.
class Checker : public Observer {
public:
  Checker(Cluster &cluster, std::shared_ptr<GlobalState> global);

  void executed(Warp &, const Instruction &, LaneMask) override;
  void accessed(Warp &, const Instruction &, const Access &) override;
  void accessedBulk(Warp &, const Instruction &, const BulkAccess &) override;
  void fenced(Warp &, LaneMask, Fence, Ordering) override;
  void met(Warp &, LaneMask, bool ordersMemory) override;
  void awaitedCopies(Warp &, LaneMask, Completion) override;
  void issuedMma(Warp &, const Instruction &, const MmaIssue &) override;
  void awaitedMmas(Warp &, uint32_t serial) override;
  void allocatedTensor(Cta &) override;
  void accessedTensor(Warp &, const Instruction &,
                      const TensorAccess &) override;
  void awaitedTensor(Warp &, Completion) override;
  void arrived(Warp &, const Instruction &, NamedBarrier &,
               bool hasCount) override;
  void completed(Cta &, NamedBarrier &) override;
  void arrivedAtCluster(Warp &, Ordering) override;
  void completedCluster() override;
  void passedCluster(Warp &, LaneMask) override;
  void signalled(Warp &, const Instruction &, LaneMask, Mbarrier &,
                 Signal) override;
  void completedPhase(Mbarrier &) override;
  void passed(Warp &, const Instruction &, LaneMask, Mbarrier &, Ordering,
              bool byParity) override;
  void awaitedLaunches(Warp &, LaneMask) override;
  void launchedDependents(Warp &, LaneMask) override;
  void exited(Warp &, const Instruction &, LaneMask) override;
  void exitedCta(Cta &, const Instruction &) override;

private:
  class Judge;

  /// Something that a later event must be ordered after.
  struct Obligation {
    Epoch epoch;
    Site site;
  };
  /// A `tcgen05.commit` that arrives at another CTA.
  struct RemoteCommit {
    Epoch issue;
    /// Serial numbers: its own, and that of the last MMA or copy before it.
    uint32_t serial, lastOperation;
  };
  struct NamedState {
    ClockRef clock;
    /// A clock that `clock` includes, which most warps of a CTA share.
    ClockRef joined;
    /// The first arrival of the last generation, if some warp waited for it.
    Site awaited;
  };
  struct CtaState {
    explicit CtaState(uint64_t size) : history(size) {}
    History history;
    /// Has a byte for each column of each band of lanes.
    History tensorHistory{tensorLanes / TensorBlock::bandLanes * tensorColumns};
    std::array<NamedState, 16> named;
    /// Other CTAs' accesses and asynchronous ones, which must precede the exit.
    std::vector<Obligation> visitors;
    /// The latest of each warp, by its `TensorCore` agent.
    llvm::SmallDenseMap<Agent, RemoteCommit, 2> commits;
    Clock atExit;
    /// Each `tcgen05.alloc`, by its first column.
    std::map<unsigned, Obligation> allocations;
    /// Some thread has waited for the earlier launches, and some thread has let
    /// the next one start without knowing that.
    bool hasAwaitedLaunches = false, hasTriggeredEarly = false;
  };
  struct WarpgroupState {
    /// What the four warps knew as they issued each wgmma, from `first` on.
    std::deque<ClockRef> issues;
    uint32_t first = 1;
    std::array<uint32_t, 4> awaited = {};
  };
  struct TensorState {
    /// Serial numbers: of the loads and stores waited for, and of the latest
    /// MMA or copy, and of the latest block-scaled MMA.
    uint32_t loads = 0, stores = 0, issued = 0, scaled = 0;
    /// What the warp knew at its latest `tcgen05.fence::after_thread_sync`.
    Clock fenced;
    LoadedRegisters loaded;
  };
  struct PhaseState {
    uint32_t firstPhase = 0;
    /// Released to the barrier so far, and up to its last completion: what an
    /// acquire of any scope gets, and what only one of the cluster does.
    ClockRef near, far, nearDone, farDone;
    /// The order behind the current phase's copies.
    Clock copies;
    /// Waits that saw the last phase, and bare `expect_tx` in the current one.
    std::vector<Obligation> waits, expectations;
    /// By parity, the commit that alone completed a recent phase, if one did.
    std::array<std::optional<Epoch>, 2> soleCommits;
  };
  /// What has been released at an address, for this cluster's threads only.
  struct Released {
    llvm::SmallDenseMap<unsigned, ClockRef, 2> byCta;
    ClockRef inCluster;
    Agent lastWriter = 0;
  };

  Agent getAgent(AgentKind kind, uint32_t number) const {
    return makeAgent(cluster.linearId, kind, number);
  }
  Knowledge &getKnowledge(const Warp &warp) { return warps[warp.clusterIndex]; }
  WarpgroupState &getWarpgroup(const Warp &warp) {
    return warpgroups[warp.clusterIndex - warp.index % 4];
  }
  Epoch getEpoch(const Warp &warp, LaneMask lanes, Completion completion);
  /// When the barrier has completed this many phases.
  Epoch getEpoch(const Mbarrier &barrier, uint32_t phases,
                 LaneMask lanes = allLanes) const {
    return {getAgent(AgentKind::Mbarrier, barrier.id),
            barrier.firstPhase + phases, lanes};
  }
  PhaseState &getPhases(const Mbarrier &barrier);
  /// A thread that never looks at what a wait gave it would go on
  /// just the same had it come too early, so it learns nothing.
  bool isHeeded(const Instruction &instruction) const {
    return llvm::any_of(instruction.defs,
                        [&](Slot slot) { return global->usedSlots[slot]; });
  }
  static void addObligation(std::vector<Obligation> &list, Obligation added);

  void judgeAccess(Warp &warp, const Instruction &instruction,
                   const Access &access);
  /// Those of the lanes that may be running beside an earlier launch.
  LaneMask getOverlapping(const Warp &warp, LaneMask lanes);
  void judgeOverlap(const Site &site, Region &region, Span span,
                    AccessKind kind, Ordering ordering);
  void retireEarlierLaunches(const CtaState &exited);
  /// Notes an access to shared memory that the owner must outlive.
  void visit(const Site &site, const Epoch &epoch, Cta &owner);
  void acquireAt(Warp &warp, LaneMask lanes, Place place, Ordering ordering);
  void releaseAt(Warp &warp, LaneMask lanes, Place place, const Access &access);
  void drawTicket(Warp &warp, LaneMask lanes, Place place);
  bool excuseSkippedPhase(const Site &site, const Mbarrier &barrier,
                          uint32_t phase);
  void releaseOperands(Warp &warp, LaneMask lanes, Clock &into);
  static bool isSpareCommit(const CtaState &owner, const Epoch &visit);
  void useLoadedRegisters(Warp &warp, const Instruction &instruction);
  void checkPeerHasAllocated(const Site &site, const TensorAccess &access);
  void useBarrier(const Site &site, Mbarrier &barrier, Completion completion);
  void fencedTensor(Warp &warp, LaneMask lanes, Fence fence);
  void reportPhase(const Site &site, const Mbarrier &barrier,
                   const llvm::Twine &message, const llvm::Twine &cure,
                   const Site &other, const llvm::Twine &note);

  Cluster &cluster;
  std::shared_ptr<GlobalState> global;
  std::vector<Knowledge> warps;
  std::vector<TensorState> tensorStates;
  std::map<std::pair<const Warp *, const Instruction *>, PendingRead>
      pendingReads;
  std::deque<CtaState> ctas;
  std::map<unsigned, WarpgroupState> warpgroups;
  std::map<uint32_t, PhaseState> phases;
  llvm::DenseMap<uint64_t, Released> released;
  ClockRef clusterBarrier, clusterBarrierDone;
  bool hasSequentialFence = false;

  /// The variables and allocations, and the lines, that races were reported on.
  std::set<std::pair<const Region *, unsigned>> racyObjects;
  std::set<std::pair<std::string, unsigned>> racyLines;
  /// How far apart the threads of those races were, by their pairs of lines.
  std::map<std::set<std::pair<std::string, unsigned>>, Reach> reaches;
  /// The instructions that were reported to race with an earlier launch.
  std::set<const Instruction *> overlapping;
  /// The sorts of warning that were given, by their cures.
  std::set<llvm::StringRef> warned;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_CHECK_CHECKER_H
