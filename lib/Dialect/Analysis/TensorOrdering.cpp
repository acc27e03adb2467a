//===- TensorOrdering.cpp - What tcgen05 adds to the ordering rules -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "OrderingRules.h"
#include "truchet/Dialect/Analysis/OrderingAnalysis.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace truchet;

//===----------------------------------------------------------------------===//
// Commits
//
// A commit arrives at an mbarrier once all the work before it has finished. So
// it stands ahead of the ops that the wait may leave in flight.
//===----------------------------------------------------------------------===//

/// Whether `op`, or an op within it, makes an access that is `wanted`.
static bool hasAccess(Operation *op,
                      function_ref<bool(const Access &)> wanted) {
  WalkResult result = op->walk([&](AccessOpInterface each) {
    return llvm::any_of(each.getAccesses(), wanted) ? WalkResult::interrupt()
                                                    : WalkResult::advance();
  });
  return result.wasInterrupted();
}

bool truchet::needsCommit(Operation *op) {
  return hasAccess(op, [](const Access &access) {
    return completesByCommit(access.engine);
  });
}

/// Whether `op` is a branch that only reads memory to choose a value.
static bool choosesValue(Operation *op) {
  return isa<scf::IfOp>(op) && op->getNumResults() != 0 &&
         !hasAccess(op, [](const Access &access) {
           return access.writes || runsInBackground(access.engine);
         });
}

/// A commit within a branch would also cover the younger work outside it, so
/// the compiler's own waits leave a branch that costs nothing to enter.
static Operation *findWaitPoint(WaitOp wait) {
  Operation *point = wait;
  if (wait.getReason() && wait.getPending() != 0)
    while (choosesValue(point->getParentOp()))
      point = point->getParentOp();
  return point;
}

/// The earliest op of its block before which a commit leaves at most `pending`
/// ops in flight at `waitPoint`.
static Operation *findCommitPoint(Operation *waitPoint, int64_t pending) {
  Operation *point = waitPoint;
  for (Operation *op = waitPoint->getPrevNode(); op && pending > 0;
       op = op->getPrevNode()) {
    if (!needsCommit(op))
      continue;
    if (op->getNumRegions() != 0)
      break; // It starts an unknown number.
    point = op;
    --pending;
  }
  return point;
}

/// Whether a thread could still be waiting as the commit comes round again.
static bool mayBeLapped(const CommitPlan &plan) {
  auto standsBetween = [&](BarrierOp barrier) {
    return barrier.getGroup() == Group::Role &&
           (barrier->isBeforeInBlock(plan.commitBefore) ||
            plan.waitBefore->isBeforeInBlock(barrier));
  };
  return plan.waitBefore->getParentOfType<LoopLikeOpInterface>() &&
         llvm::none_of(plan.waitBefore->getBlock()->getOps<BarrierOp>(),
                       standsBetween);
}

CommitPlan truchet::planCommit(WaitOp wait) {
  Operation *waitPoint = findWaitPoint(wait);
  CommitPlan plan{findCommitPoint(waitPoint, wait.getPending()), waitPoint};
  if (mayBeLapped(plan))
    plan.barrier = "every thread must have seen the last commit";
  return plan;
}

//===----------------------------------------------------------------------===//
// Handovers
//
// A *run* is a stretch of one block in which threads only compute, load and
// store. Its accesses to tensor memory stand between two fences, and have
// finished when it ends. So `findOrderings` and rings can treat them as
// ordinary accesses. Within a run, a store stays in flight until an access
// conflicts with it.
//===----------------------------------------------------------------------===//

namespace {
/// Follows the run that is under way.
class Run {
public:
  explicit Run(Handovers &handovers) : handovers(handovers) {}

  void add(const Site &site);
  void end();

private:
  void awaitWrites(Ordering &ordering, const Site &cause);

  Handovers &handovers;
  const Site *last = nullptr;
  SmallVector<OpenAccess> writes;
};
} // namespace

/// The wait covers every write in flight, whichever was its cause.
void Run::awaitWrites(Ordering &ordering, const Site &cause) {
  for (const OpenAccess &open : std::exchange(writes, {}))
    ordering.waits.try_emplace(*getQueue(*open.site),
                               Ordering::Wait{0, describe(cause)});
}

void Run::add(const Site &site) {
  if (!std::exchange(last, &site))
    handovers.before[site.op].tensorFences[FenceSide::After] =
        describe(site) + ", which other threads may have handed over";

  auto *conflict = llvm::find_if(writes, [&](const OpenAccess &open) {
    return findHazard(open, site) != Hazard::None;
  });
  if (conflict != writes.end())
    awaitWrites(handovers.before[site.op], *conflict->site);

  // What a read gives is a value, which the very next op may use.
  if (site.writes)
    writes.push_back({&site});
  else
    handovers.after[site.op].waits[*getQueue(site)] = {
        0, describe(site) + " into registers"};
}

void Run::end() {
  const Site *site = std::exchange(last, nullptr);
  if (!site)
    return;
  Ordering &ordering = handovers.after[site->op];
  if (!writes.empty())
    awaitWrites(ordering, *writes.back().site);
  ordering.tensorFences[FenceSide::Before] =
      describe(*site) + ", which other threads may take over";
}

/// Work in the background is in no run. Its commit is the fence before a
/// handover, and the fence after goes wherever the role may receive one.
static void fenceAfterThreadSyncs(RoleOp role, const Site &background,
                                  Handovers &handovers) {
  std::string reason = llvm::formatv(
      "other threads may hand over the tensor memory of this role's next {0}",
      getInfo(background.engine).noun);
  role.walk([&](ThreadSyncOpInterface op) {
    if (op.mayReceiveTensorMemory())
      handovers.after[op].tensorFences[FenceSide::After] = reason;
  });
}

FailureOr<Handovers> truchet::findHandovers(RoleOp role) {
  SmallVector<Site, 0> sites = collectSites(role);
  DenseMap<Operation *, const Site *> inRuns;
  const Site *background = nullptr;
  for (Site &site : sites) {
    if (!getInfo(site.engine).needsTensorFences)
      continue;
    if (runsInBackground(site.engine)) {
      background = &site;
      continue;
    }
    FailureOr<Footprint> columns = Footprint::ofColumns(site.view);
    if (failed(columns))
      return failure();
    site.footprint = *columns;
    inRuns[site.op] = &site;
  }

  Handovers handovers;
  if (background)
    fenceAfterThreadSyncs(role, *background, handovers);
  role.walk([&](Block *block) {
    Run run(handovers);
    for (Operation &op : *block) {
      if (const Site *site = inRuns.lookup(&op))
        run.add(*site);
      else if (!getTransferred(&op) && !isPure(&op))
        run.end();
    }
    run.end();
  });
  return handovers;
}
