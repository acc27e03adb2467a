//===- Clock.h - What is known to have happened -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Every access has an epoch in the manner of FastTrack: an agent, some of its
// lanes, and the agent's time. An agent is a warp, or one of the ways in which
// asynchronous work completes. An access happens before another if the later
// thread's clock covers its epoch.
//
// PTX has several orders, not one. A relaxed arrival says that a thread got
// that far but publishes none of its stores; a barrier publishes them, but not
// to TMA. So a clock's entry also says in which views it holds.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_CHECK_CLOCK_H
#define TRUCHET_LIB_EMULATOR_CHECK_CLOCK_H

#include "Ptx/Program.h"

#include "llvm/ADT/SmallVector.h"

namespace truchet::emulator {

enum class AgentKind : uint8_t {
  /// These are numbered by the warp's index in the cluster.
  Warp,
  CopyGroups,
  BulkReads,
  BulkGroups,
  /// By the index of the warpgroup's first warp.
  Mmas,
  /// By `Mbarrier::id`; its time goes up with each phase.
  Mbarrier,
  /// By CTA and number; its time is the number of completions.
  NamedBarrier,
  /// By the warp's index in the cluster. The last is for MMAs and copies.
  TensorLoads,
  TensorStores,
  TensorCore,
  /// The launches that `griddepcontrol.wait` waits for. There is only one.
  EarlierLaunches,
};

/// Sorts by cluster, then kind, then number.
using Agent = uint64_t;

inline Agent makeAgent(uint64_t cluster, AgentKind kind, uint32_t number) {
  return cluster << 32 | uint32_t(kind) << 28 | number;
}
inline uint32_t getCluster(Agent agent) { return agent >> 32; }
inline AgentKind getKind(Agent agent) { return AgentKind(agent >> 28 & 15); }

using Views = uint32_t;
namespace view {
enum : Views {
  /// The agent got this far. Any synchronization tells that.
  Order = 1,
  /// Its accesses are visible in the generic proxy.
  Memory = 2,
  /// Its accesses in the async proxy are over.
  AsyncDone = 4,
  /// A proxy fence has followed its accesses to that state space.
  FencedShared = 8,
  FencedGlobal = 16,
  /// `fence.mbarrier_init` has followed its initializations.
  InitFenced = 32,
  /// The two halves of a tensormap proxy fence have followed its writes.
  MapReleased = 64,
  MapAcquired = 128,
  /// A `fence.sc` of the GPU's scope has followed its accesses.
  Sequenced = 256,
  /// Its accesses to tensor memory are over, as told by synchronization whose
  /// scope holds both threads; and `tcgen05.fence` or a commit followed them.
  TensorInScope = 512,
  TensorFenced = 1024,
  /// `tcgen05.fence` has followed its MMAs and copies, which may still run.
  TensorIssued = 2048,
  /// Every register of its `tcgen05.ld` has been used.
  LoadUsed = 4096,
  /// Its bulk loads have read their tensor maps.
  MapRead = 8192,
  /// A relaxed atomic drew a ticket after a fence of its own, and saw the
  /// ticket that these accesses were fenced before; or that this atomic drew.
  BeforeTicket = 16384,
  TicketDrawn = 32768,
  /// Its copies were over, and its stores fenced for the async proxy, when a
  /// remote arrival of any scope released them.
  ReadyForPeer = 65536,
  /// What relaxed synchronization of a wide enough scope tells.
  Relaxed =
      Order | TensorInScope | TensorFenced | TensorIssued | LoadUsed | MapRead,
  All = ~Views(0),
};
} // namespace view

/// A sparse vector clock.
class Clock {
public:
  /// What the lanes of an agent did up to a time is known in some views.
  struct Entry {
    Agent agent;
    uint32_t time;
    LaneMask lanes;
    Views views;
    bool operator==(const Entry &) const = default;
  };

  /// The lanes of the agent that are known up to the time, in any of the views.
  LaneMask getCovered(Agent agent, uint32_t time, Views views) const;
  /// Whether anything is known of an agent from `first` up to before `end`.
  bool knowsAny(Agent first, Agent end) const;
  bool empty() const { return entries.empty(); }

  void add(Entry entry);
  /// Adds another clock's entries, as far as they are in the views and lanes.
  void join(const Clock &other, Views views = view::All,
            LaneMask lanes = allLanes);
  /// What is known of the lanes in one view becomes known in another.
  void promote(Views from, Views to, LaneMask lanes = allLanes);

private:
  size_t find(Agent agent, size_t from = 0) const;
  /// `first` is where the agent's entries start.
  void addAt(size_t first, Entry entry);

  /// Sorted by agent. None implies another.
  std::vector<Entry> entries;
};

/// Shared until someone changes it. Null is the empty clock.
using ClockRef = std::shared_ptr<Clock>;
Clock &makeUnique(ClockRef &clock);

/// A clock for each lane of a warp. Lanes that have synchronized alike share
/// one, and what each knows of itself alone is kept apart, so the usual warp
/// needs a single clock.
struct LaneClocks {
  struct Group {
    LaneMask lanes;
    ClockRef clock;
  };

  /// Replaces the lanes' clocks.
  void assign(LaneMask lanes, ClockRef clock);
  void acquire(LaneMask lanes, const ClockRef &clock, Views views = view::All);
  /// Adds what any of the lanes knows to a clock. `joined` may name one that is
  /// there already.
  void release(LaneMask lanes, Clock &into, Views views,
               const Clock *joined = nullptr) const;
  void promote(LaneMask lanes, Views from, Views to);

  /// Lanes in no group know nothing.
  llvm::SmallVector<Group, 2> groups;
  /// Each lane of an entry knows this about itself.
  Clock own;

private:
  /// Parts the groups so that each is inside `lanes` or outside.
  void split(LaneMask lanes);
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_CHECK_CLOCK_H
