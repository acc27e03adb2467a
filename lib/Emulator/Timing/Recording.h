//===- Recording.h - What a launch did, without times -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The emulator knows every branch, address and phase of a launch, and the SASS
// knows what each costs to issue. A recording joins the two: for a few
// clusters, the SASS instructions that each warp ran, with what they waited for
// and what they provided. More clusters are only outlined.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_RECORDING_H
#define TRUCHET_LIB_EMULATOR_TIMING_RECORDING_H

#include "Ptx/Syntax.h"
#include "Timing/Sass.h"
#include "truchet/Emulator/Emulator.h"

#include <variant>

namespace truchet::emulator::timing {

//===----------------------------------------------------------------------===//
// Events
//===----------------------------------------------------------------------===//

/// An index in `ClusterTrace::phases`.
using PhaseId = uint32_t;
constexpr PhaseId noPhase = ~PhaseId(0);

/// One use of an mbarrier, a named barrier or the cluster's barrier. It is
/// complete when all the events that signal it have taken effect.
struct Phase {
  enum Kind : uint8_t { Mbarrier, NamedBarrier, ClusterBarrier };
  Kind kind;
  /// The CTA that holds the barrier.
  uint8_t rank = 0;
  /// An index in `Recording::names`.
  uint32_t name = 0;
  /// The events of the trace that signal it.
  uint32_t numSignals = 0;
};

/// Signals a phase. After a `BulkCopy`, `AsyncStore` or `CancelCluster`, that
/// is when its bytes land. After a `TensorCommit`, it is when the warp's
/// earlier MMAs end, and with `followsCopies` when its `cp.async`s do.
struct SignalEvent {
  PhaseId phase;
  bool followsCopies = false;
};

/// Blocks until a phase is complete. Failed tries are left out.
struct WaitEvent {
  PhaseId phase;
};

/// A warp's access to shared memory.
struct SharedEvent {
  /// Passes through the banks, and how many there would be without conflicts.
  uint16_t wavefronts, idealWavefronts;
  /// It goes to another CTA of the cluster.
  bool isRemote = false;
};

enum class Direction : uint8_t { Read, Write, Reduce };

/// A warp's access to global memory, or one bulk copy's.
struct GlobalEvent {
  /// The lowest address.
  uint64_t address;
  /// Distinct 32-byte sectors and 128-byte lines.
  uint32_t sectors, cacheLines;
  Direction direction;
};

/// A bulk copy's side in shared memory. Its `GlobalEvent` follows, unless it
/// stays in the cluster, and then a `SignalEvent` for each receiver.
struct BulkEvent {
  /// In each CTA.
  uint32_t bytes;
  /// The CTAs that receive it; none for a store to global memory.
  uint16_t ranks;
};

/// A `wgmma`, which each of the four warps tells of whole, or a `tcgen05.mma`.
/// A `tcgen05.cp` has only `sharedBytes`.
struct MmaEvent {
  /// Of the whole instruction, over both CTAs of a pair.
  uint16_t m, n, k;
  /// The width of an element of A.
  uint8_t bits;
  uint8_t numCtas;
  bool isAInShared;
  /// What each CTA reads from its shared memory.
  uint32_t sharedBytes;
};

/// A warp's `tcgen05.ld` or `tcgen05.st`.
struct TensorMemoryEvent {
  uint32_t bytes;
};

/// The last load of a loop that polls global memory for another cluster.
struct FlagEvent {
  uint64_t address;
};

using Event = std::variant<SignalEvent, WaitEvent, SharedEvent, GlobalEvent,
                           BulkEvent, MmaEvent, TensorMemoryEvent, FlagEvent>;

//===----------------------------------------------------------------------===//
// Traces
//===----------------------------------------------------------------------===//

/// Consecutive instructions of `Recording::code`. The last of them has the
/// warp's next `numEvents` events. An access, an MMA or a wait that has none
/// was predicated off, or is ptxas's own, as a spill is.
struct Step {
  uint32_t first;
  uint16_t numInstructions, numEvents;
  /// The last is a fence whose predicate holds in no lane.
  bool isOff = false;
};

struct WarpTrace {
  /// The CTA within the cluster, and the warp within the CTA.
  unsigned rank = 0, index = 0;
  /// An index in `Recording::roles`.
  unsigned role = 0;
  std::vector<Step> steps;
  std::vector<Event> events;
  /// The part of the warp's work that the steps cover.
  double share = 1;
  /// Its role multiplies for a pair of CTAs, and does so in the other one.
  bool isIdle = false;
};

/// A long run is cut short, for all warps at one moment, so every wait in the
/// trace has its signals there.
struct ClusterTrace {
  /// An index in `Recording::outlines`.
  unsigned outline = 0;
  bool isCut = false;
  /// By rank, and then by index.
  std::vector<WarpTrace> warps;
  std::vector<Phase> phases;
};

//===----------------------------------------------------------------------===//
// The grid
//===----------------------------------------------------------------------===//

/// An access to global memory. Two with the same address are of the same tile.
struct Touch {
  uint64_t address;
  uint32_t bytes;
  /// When it is made, as a part of the run's work.
  float progress;
  Direction direction;
};

/// One cluster's whole run, in brief.
struct Outline {
  /// Its place in the order of starting, below `Recording::numRuns`.
  uint64_t ordinal = 0;
  /// The PTX instructions that its warps ran. It grows with the trip counts, so
  /// a run's time is fitted to it.
  uint64_t work = 0;
  uint64_t tensorFlops = 0;
  /// Whole sectors of global memory, by `Direction`.
  std::array<uint64_t, 3> bytes = {};
  /// The work items that it took from a counter or by launch control.
  uint64_t claims = 0;
};

/// The first accesses of one of the first clusters to start.
struct Footprint {
  std::vector<Touch> touches;
  /// The work that `Touch::progress` is a part of.
  uint64_t work = 0;
};

struct Recording {
  std::string name;
  Dim3 grid, block, clusterShape;
  /// Of a thread at entry, as ptxas allotted them.
  unsigned registers = 0;
  /// Of one CTA.
  unsigned sharedBytes = 0, tensorColumns = 0;
  /// What the GPU holds at once, given the above.
  unsigned ctasPerSm = 1;
  uint64_t residentClusters = 1;
  /// The clusters that start: all, unless launch control cancels some.
  uint64_t numRuns = 0;
  /// Clusters claim their work as they go, so they end together.
  bool isBalanced = false;

  std::vector<SassInstruction> code;
  /// Source lines, each once.
  std::vector<Location> lines;
  /// The author's roles, or else groups of warps that run the same code.
  std::vector<std::string> roles;
  /// Of barriers, without their indices in a ring.
  std::vector<std::string> names;
  /// The allocations in global memory that the runs touch.
  std::vector<Labels::Tensor> tensors;

  /// A sample of the runs, by ordinal. Each stands for equally many.
  std::vector<Outline> outlines;
  /// Of a few of those, which span the range of their work.
  std::vector<ClusterTrace> traces;
  /// Of the ordinals from 0 on, which show what neighbours share in L2.
  std::vector<Footprint> footprints;
  /// What the sampling had to assume, in sentences for the user.
  std::vector<std::string> notes;
};

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_RECORDING_H
