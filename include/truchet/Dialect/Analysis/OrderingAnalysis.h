//===- OrderingAnalysis.h - What program order needs ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A role's ops take effect in the order in which they are written. The hardware
// promises much less: only that a thread sees its own ordinary accesses. This
// analysis finds the waits, fences and barriers that make up the difference.
//
// An example
// ----------
//
// Four warps send tiles to global memory through one buffer:
//
//     1  for i in range(n):
//     2      tr.store(tile, staging)
//     3      tr.copy(staging, out[i])
//
// An access is *open* until everything has been done that any later access
// could ask for. The analysis carries the open ones along, and compares each
// new access with them:
//
// clang-format off
//   Reaching       Open access                It lacks        So this goes first
//   -------------  -------------------------  --------------  -----------------------
//   line 2         none
//   line 3         threads wrote `staging`    fence, barrier  fence_proxy, sync role
//   line 2 again   TMA is reading `staging`   wait, barrier   wait store_source, sync role
//   the end        TMA is reading `staging`   wait            wait store_source
// clang-format on
//
// Line 3 needs the fence because TMA reads through the async proxy. It needs
// the barrier because one thread starts the copy, while all wrote and fenced.
// Back at line 2 only that one thread can wait for the copy, so a barrier tells
// the others. The loop is followed until a trip opens nothing new.
//
// The law
// -------
//
// Two accesses *conflict* if their footprints may overlap and one writes,
// unless they are reductions of one kind, the TMA stores of two items of work
// (WorkItems.h), or the later engine runs after the earlier by itself. On every
// path between two that conflict, these steps stand in this order. Each is a
// question to the engines' rows in Target/Engines.h:
//
// clang-format off
//   Step         Is needed if                              Column
//   -----------  ----------------------------------------  ------------------
//   1  wait      the earlier has not finished              completion
//   2  fence     the earlier is generic, the later async   proxy
//   3  barrier   the threads that start the later are not  issuer, completion
//                those that took steps 1 and 2
// clang-format on
//
// A step goes just before the later access, and a wait leaves every younger
// group in flight. Some things count as a conflict without an overlap:
//
// - An atomic that releases follows all of its role's accesses to that space,
//   and one that acquires precedes them.
// - A load that signals its own mbarrier follows its previous self, since every
//   thread must have seen that phase.
// - Releasing a stage or passing a turn stands for whatever the next holder
//   does. The ring or the turn is then the barrier.
//
// tcgen05 adds two details. Its MMAs have no groups, so step 1 is a commit to
// an mbarrier and a wait there (`planCommit`). And no barrier orders tensor
// memory unless it has a `tcgen05.fence` on either side (`findHandovers`).
// Those fences are found last, when rings have become mbarriers and buffers
// have columns.
//
// What was rejected
// -----------------
//
// - Waiting right after each asynchronous op. That needs no analysis, and loses
//   the overlap for which the engines exist.
// - Leaving the steps to the author. A missing fence passes nearly every run on
//   a GPU. A `manual` role does opt out, of all but tcgen05's two details.
// - A pass for each kind of step. The steps depend on each other: a fence
//   counts for other threads only after a barrier, and a barrier only after the
//   wait. Separate passes would each add a barrier of their own.
// - Rules for pairs of ops. Their number grows as a square, and a new op would
//   be missed in silence. An op states only its accesses and their engines.
// - An analysis across roles. Storage changes roles only through rings, so each
//   role is analysed alone, and a release sums up the others.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_ORDERINGANALYSIS_H
#define TRUCHET_DIALECT_ANALYSIS_ORDERINGANALYSIS_H

#include "truchet/Dialect/Analysis/Convergence.h"
#include "truchet/Dialect/Analysis/RingUses.h"

#include "llvm/ADT/MapVector.h"

#include <map>

namespace truchet {

/// What must stand at one place, in this order. Each string is a reason.
struct Ordering {
  struct Wait {
    int64_t pending;
    std::string reason;
  };
  std::map<Queue, Wait> waits;
  /// Loads into shared memory that signal no mbarrier yet.
  llvm::SmallMapVector<mlir::Operation *, std::string, 1> loads;
  std::map<Space, std::string> proxyFences;
  std::map<FenceSide, std::string> tensorFences;
  std::optional<std::string> barrier;
  /// The threads that meet at the barrier.
  Group group = Group::Role;
};

using Orderings =
    llvm::MapVector<mlir::Operation *, Ordering,
                    llvm::DenseMap<mlir::Operation *, unsigned>,
                    std::vector<std::pair<mlir::Operation *, Ordering>>>;

/// What must come just before each op. The role itself stands for the end of
/// its body.
mlir::FailureOr<Orderings> findOrderings(RoleOp role, const RingUses &rings,
                                         const Convergence &convergence);

/// How to wait for engines that complete by a commit. The commit and the wait
/// go before two ops of one block, and so run equally often.
struct CommitPlan {
  mlir::Operation *commitBefore;
  mlir::Operation *waitBefore;
  /// Why the role must meet ahead of the commit, if it must.
  std::optional<std::string> barrier;
};

/// Whether `op`, or an op within it, starts work that completes by a commit.
bool needsCommit(mlir::Operation *op);
CommitPlan planCommit(WaitOp wait);

/// The waits and fences with which tensor memory passes between threads.
struct Handovers {
  Orderings before;
  Orderings after;
};

/// Rings must have been lowered, and tensor memory allocated.
mlir::FailureOr<Handovers> findHandovers(RoleOp role);

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_ORDERINGANALYSIS_H
