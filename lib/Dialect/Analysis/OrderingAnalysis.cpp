//===- OrderingAnalysis.cpp - What program order needs --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Carries the open accesses along every path of a role, back edges and loops of
// no trips included, and asks OrderingRules.h about each pair that meets.
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/OrderingAnalysis.h"

#include "OrderingRules.h"
#include "Separation.h"
#include "truchet/Dialect/Analysis/ControlFlow.h"
#include "truchet/Dialect/IR/Counters.h"

using namespace mlir;
using namespace truchet;

using State = SmallVector<OpenAccess>;

namespace {
class Analysis {
public:
  Analysis(RoleOp role, const RingUses &rings, const Convergence &convergence)
      : role(role), rings(rings), convergence(convergence),
        sites(collectSites(role)), separation(role->getParentOfType<KernelOp>(),
                                              convergence, sites.size()) {
    for (Site &site : sites) {
      separation.markVarying(site.footprint);
      for (Operation *op = site.op; op; op = op->getParentOp())
        sitesOfOp[op].push_back(&site);
    }
  }
  FailureOr<Orderings> run();

private:
  void require(Operation *op, const OpenAccess &open, Steps steps);
  void reportStillLoading(const Site &load, const Site &later);
  void orderBefore(Operation *op, const Site &later, const State &state);
  void orderAllBefore(Operation *op, const State &state);
  void orderRelease(ReleaseOp release, const State &state);
  void orderPassing(PassTurnOp pass, const State &state);
  void applyOrdering(Operation *op, State &state);
  void visit(Block &block, State &state);
  void visit(Operation *op, State &state);
  void visitWarps(EachWarpOp scope, State &state);
  void visitLoop(LoopLikeOpInterface loop, State &state);
  void visitBranch(scf::IfOp branch, State &state);
  void visitAccesses(Operation *op, ArrayRef<const Site *> own, State &state);
  LogicalResult verifyReachedByAll(Operation *op, const Ordering &ordering);

  RoleOp role;
  const RingUses &rings;
  const Convergence &convergence;
  SmallVector<Site, 0> sites;
  Separation separation;
  /// Of an op with regions, those within it.
  DenseMap<Operation *, SmallVector<const Site *>> sitesOfOp;
  /// What has been found to reach the start of each loop's trips. An inner loop
  /// goes on from there, or each level would double the work.
  DenseMap<Operation *, State> heads;
  Orderings orderings;
  bool failed = false;
};
} // namespace

//===----------------------------------------------------------------------===//
// What happens to the open accesses
//===----------------------------------------------------------------------===//

/// Two open accesses with the same identity are one, reached by two paths.
static auto getIdentity(const OpenAccess &open) {
  return std::tuple(open.site, open.stage, open.loop);
}

/// Has `known` lack what `open` lacks, and returns whether that is more.
static bool widen(OpenAccess &known, const OpenAccess &open) {
  OpenAccess before = known;
  if (open.age)
    known.age = std::min(*open.age, known.age.value_or(*open.age));
  known.unfenced |= open.unfenced;
  known.unsynced |= open.unsynced;
  return known != before;
}

static void merge(State &state, const OpenAccess &open) {
  for (OpenAccess &known : state)
    if (known.site == open.site && getIdentity(known) == getIdentity(open)) {
      widen(known, open);
      return;
    }
  state.push_back(open);
}

/// Adds `other` to `state`, and returns whether that says anything new.
static bool merge(State &state, const State &other) {
  DenseMap<decltype(getIdentity(state.front())), size_t> places(state.size());
  for (auto [place, open] : llvm::enumerate(state))
    places.try_emplace(getIdentity(open), place);
  bool changed = false;
  for (const OpenAccess &open : other) {
    auto [place, isNew] = places.try_emplace(getIdentity(open), state.size());
    if (isNew)
      state.push_back(open);
    changed |= isNew || widen(state[place->second], open);
  }
  return changed;
}

/// `state` after control flow has passed `from` on as `to`.
static State rename(State state, ValueRange from, ValueRange to) {
  for (OpenAccess &open : state)
    if (auto found = llvm::find(from, open.stage); found != from.end())
      open.stage = to[found - from.begin()];
  return state;
}

/// Opens an access that has just been made.
static void start(State &state, const Site &site) {
  OpenAccess open{&site, site.stage};
  open.unfenced = getInfo(site.engine).proxy == Proxy::Generic;
  if (runsInBackground(site.engine))
    open.age = 0;
  else if (site.space != Space::Accumulator)
    open.unsynced = true;
  else
    return; // A thread's own registers are in order already.
  merge(state, open);
}

static void dropOrdered(State &state) {
  llvm::erase_if(state, [](const OpenAccess &open) {
    return !open.age && !open.unfenced && !open.unsynced;
  });
}

static void finish(State &state,
                   function_ref<bool(const OpenAccess &)> covered) {
  for (OpenAccess &open : state)
    if (open.age && covered(open)) {
      open.age.reset();
      open.unsynced = open.site->space != Space::Accumulator;
    }
  dropOrdered(state);
}

static void await(State &state, Queue queue, int64_t pending) {
  finish(state, [&](const OpenAccess &open) {
    return *open.age >= pending && isCoveredBy(*open.site, queue);
  });
}

static void fence(State &state, Space space) {
  // The fence counts for other threads only after a barrier.
  for (OpenAccess &open : state)
    if (open.site->space == space && !open.age &&
        std::exchange(open.unfenced, false))
      open.unsynced = true;
}

static void synchronize(State &state) {
  for (OpenAccess &open : state)
    open.unsynced = false;
  dropOrdered(state);
}

/// Forgets the accesses to a released stage, but for those that an overlay from
/// outside its ring may still have to follow.
static void forget(State &state, Value stage) {
  State kept;
  for (OpenAccess open : state) {
    if (open.stage == stage) {
      if (isLeftToNextHolder(open) ||
          !open.site->footprint.isSharedBeyondRing())
        continue;
      open.stage = {};
    }
    kept.push_back(open);
  }
  state.clear();
  merge(state, kept);
}

void Analysis::applyOrdering(Operation *op, State &state) {
  auto found = orderings.find(op);
  if (found == orderings.end())
    return;
  const Ordering &ordering = found->second;
  for (const auto &[queue, wait] : ordering.waits)
    await(state, queue, wait.pending);
  finish(state, [&](const OpenAccess &open) {
    return ordering.loads.contains(open.site->op);
  });
  for (const auto &[space, reason] : ordering.proxyFences)
    fence(state, space);
  if (ordering.barrier)
    synchronize(state);
}

//===----------------------------------------------------------------------===//
// What must come before an op
//===----------------------------------------------------------------------===//

/// Has `open` finish before `op`, and take those of `steps` that it lacks.
void Analysis::require(Operation *op, const OpenAccess &open, Steps steps) {
  const Site &site = *open.site;
  if (open.age && site.signalsMbarrier()) {
    orderings[op].loads.try_emplace(site.op, describe(site));
  } else if (open.age) {
    auto [wait, isNew] = orderings[op].waits.try_emplace(*getQueue(site));
    if (isNew || *open.age < wait->second.pending)
      wait->second = {*open.age, describe(site)};
  }
  bool fences = steps.fence && open.unfenced;
  if (fences && !orderings[op].proxyFences.count(site.space))
    orderings[op].proxyFences[site.space] = describe(site);
  // Threads that have parted cannot meet, and each keeps its own order.
  bool meets = steps.barrier && (open.age || open.unsynced || fences) &&
               !convergence.findDivergence(op, Group::Warp);
  if (meets && !orderings[op].barrier) {
    orderings[op].barrier = describe(site);
    orderings[op].group = getScope(op);
  }
}

/// A further load is not ordered, and an overlay in another ring is ordered by
/// that ring.
void Analysis::reportStillLoading(const Site &load, const Site &later) {
  if (later.signalsMbarrier() || load.footprint.ring != later.footprint.ring ||
      std::exchange(failed, true))
    return;
  InFlightDiagnostic error =
      later.op->emitError()
      << later.name
      << " is still being loaded, which only the ring's next "
         "holder waits for; release the stage and use it there";
  error.attachNote(load.op->getLoc()) << "the load starts here";
}

void Analysis::orderBefore(Operation *op, const Site &later,
                           const State &state) {
  for (const OpenAccess &open : state) {
    // An access that has finished in all threads can lack only a fence.
    if (!open.age && !open.unsynced && !usesAsyncProxy(later.engine))
      continue;
    Hazard hazard = findHazard(open, later);
    if (hazard == Hazard::None ||
        (hazard == Hazard::Conflict &&
         separation.provesApart(open.site->footprint, later.footprint,
                                open.loop)))
      continue;
    if (!isLeftToNextHolder(open))
      require(op, open, findSteps(hazard, open, later, op));
    else if (hazard == Hazard::Conflict)
      reportStillLoading(*open.site, later);
  }
}

/// Requires before `op` what the accesses within it need.
void Analysis::orderAllBefore(Operation *op, const State &state) {
  for (const Site *site : sitesOfOp.lookup(op))
    orderBefore(op, *site, state);
}

void Analysis::orderRelease(ReleaseOp release, const State &state) {
  const Holding *own = rings.lookup(release.getStage());
  if (!own)
    return;
  RingOp ring = own->ring;
  // The ring's own arrivals are the barrier, if each warp makes one.
  bool eachWarpArrives = own->usesEngine(std::not_fn(runsInBackground));
  for (const OpenAccess &open : state) {
    const Site &site = *open.site;
    bool overlaid =
        site.footprint.ring != ring &&
        llvm::any_of(ring.getBuffers(), [&](Value buffer) {
          return site.footprint.sharesStorage(Footprint::ofView(buffer));
        });
    if ((open.stage != release.getStage() && !overlaid) ||
        isCoveredByRelease(site, *own))
      continue;
    auto conflicts = [&](const Holding::Use &use) {
      return usesAsyncProxy(use.access.engine) &&
             (use.access.writes || site.writes) &&
             site.footprint.sharesStorage(
                 Footprint::ofView(use.access.storage));
    };
    bool fences =
        llvm::any_of(rings.getHoldings(), [&](const Holding &holding) {
          return llvm::any_of(holding.uses, conflicts);
        });
    require(release, open,
            {.fence = fences, .barrier = overlaid && !eachWarpArrives});
  }
}

/// Whether every copy of the role computes `value` alike.
static bool isCommonToCopies(Value value, DenseSet<Value> &seen) {
  if (!seen.insert(value).second)
    return true;
  auto areCommon = [&](ValueRange values) {
    return llvm::all_of(
        values, [&](Value each) { return isCommonToCopies(each, seen); });
  };
  if (scf::ForOp loop = getCountedLoop(value))
    return areCommon({loop.getLowerBound(), loop.getStep()});
  if (!value.getParentRegion()->getParentOfType<RoleOp>())
    return true;
  Operation *op = value.getDefiningOp();
  return op && isPure(op) && op->getNumRegions() == 0 && !isa<CopyIdOp>(op) &&
         areCommon(op->getOperands());
}

/// The next copy will make the same accesses to a buffer that all use.
void Analysis::orderPassing(PassTurnOp pass, const State &state) {
  for (const OpenAccess &open : state) {
    const Site &site = *open.site;
    DenseSet<Value> seen;
    if (site.stage || !site.view || site.space == Space::Global ||
        !isCommonToCopies(site.view, seen))
      continue;
    for (const Site &later : sites)
      if ((site.writes || later.writes) &&
          site.footprint.mayOverlap(later.footprint, role))
        require(pass, open, {.fence = usesAsyncProxy(later.engine)});
  }
}

//===----------------------------------------------------------------------===//
// The walk
//===----------------------------------------------------------------------===//

/// To the role, the region is one op. Its warp barriers order nothing beyond
/// it.
void Analysis::visitWarps(EachWarpOp scope, State &state) {
  orderAllBefore(scope, state);
  applyOrdering(scope, state);
  State inner;
  visit(*scope.getBody(), inner);
  for (const Site *site : sitesOfOp.lookup(scope))
    if (site->space != Space::Accumulator)
      merge(state, OpenAccess{.site = site,
                              .stage = site->stage,
                              .unfenced = true,
                              .unsynced = true});
}

void Analysis::visitLoop(LoopLikeOpInterface loop, State &state) {
  // What only the first trip would need is better done once, before the loop.
  // What is in flight stays so, until the access that needs it.
  State finished = state;
  llvm::erase_if(finished,
                 [](const OpenAccess &open) { return open.age.has_value(); });
  orderAllBefore(loop, finished);
  applyOrdering(loop, state);

  auto whileLoop = dyn_cast<scf::WhileOp>(*loop);
  Block &body = loop->getRegions().back().front();
  State head = rename(state, loop.getInits(), loop.getRegionIterArgs());
  merge(head, heads[loop]);
  for (bool changed = true; changed;) {
    State trip = head;
    if (whileLoop) {
      visit(*whileLoop.getBeforeBody(), trip);
      ValueRange passed = whileLoop.getConditionOp().getArgs();
      state = rename(trip, passed, loop->getResults());
      trip = rename(trip, passed, body.getArguments());
    }
    visit(body, trip);
    if (!whileLoop)
      merge(state, rename(trip, loop.getYieldedValues(), loop->getResults()));
    trip = rename(trip, loop.getYieldedValues(), loop.getRegionIterArgs());
    for (OpenAccess &open : trip)
      if (loop->isAncestor(open.site->op) &&
          !(open.loop && open.loop->isAncestor(loop)))
        open.loop = loop;
    changed = merge(head, trip);
  }
  heads[loop] = std::move(head);
  // With no trips at all, what was passed in comes straight out.
  if (!whileLoop)
    state = rename(state, loop.getInits(), loop->getResults());
}

void Analysis::visitBranch(scf::IfOp branch, State &state) {
  State after;
  for (Region &region : branch->getRegions()) {
    State arm = state;
    if (!region.empty()) {
      visit(region.front(), arm);
      arm = rename(arm, region.front().back().getOperands(),
                   branch->getResults());
    }
    merge(after, arm);
  }
  state = std::move(after);
}

void Analysis::visitAccesses(Operation *op, ArrayRef<const Site *> own,
                             State &state) {
  for (const Site *site : own)
    orderBefore(op, *site, state);
  applyOrdering(op, state);

  // The op is one more group in its queues.
  for (OpenAccess &open : state)
    if (open.age && llvm::any_of(own, [&](const Site *site) {
          return getQueue(*site) && getQueue(*site) == getQueue(*open.site);
        }))
      open.age = std::min(*open.age + 1, maxPendingGroups);

  // The author waits for a load that names its mbarrier.
  if (auto load = dyn_cast<DeliveryOpInterface>(op);
      load && !load.getDelivery() &&
      llvm::any_of(own, std::mem_fn(&Site::signalsMbarrier)))
    return;
  // Only the next holder learns when a load into a stage has read its source.
  bool fillsStage = llvm::any_of(own, [](const Site *site) {
    return site->signalsMbarrier() && site->writes && site->stage;
  });
  for (const Site *site : own)
    if (site->writes || !fillsStage)
      start(state, *site);
}

void Analysis::visit(Operation *op, State &state) {
  if (auto scope = dyn_cast<EachWarpOp>(op))
    return visitWarps(scope, state);
  // Warps or threads can meet only before they part.
  if (op->getNumRegions() != 0 && convergence.getAgreement(op) < getScope(op)) {
    orderAllBefore(op, state);
    applyOrdering(op, state);
  }
  if (auto loop = dyn_cast<LoopLikeOpInterface>(op))
    return visitLoop(loop, state);
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return visitBranch(branch, state);

  // What the author has written by hand counts too.
  if (auto written = dyn_cast<WaitOp>(op))
    return await(state, written.getQueue(), written.getPending());
  if (auto written = dyn_cast<FenceProxyOp>(op))
    return fence(state, written.getSpace());
  if (auto written = dyn_cast<BarrierOp>(op)) {
    if (written.getGroup() == Group::Role || getScopeWarps(op) == 1)
      synchronize(state);
    return;
  }

  if (auto pass = dyn_cast<PassTurnOp>(op)) {
    orderPassing(pass, state);
    return applyOrdering(op, state);
  }
  if (auto release = dyn_cast<ReleaseOp>(op)) {
    orderRelease(release, state);
    applyOrdering(op, state);
    return forget(state, release.getStage());
  }
  if (auto found = sitesOfOp.find(op); found != sitesOfOp.end())
    visitAccesses(op, found->second, state);
}

void Analysis::visit(Block &block, State &state) {
  for (Operation &op : block)
    visit(&op, state);
}

LogicalResult Analysis::verifyReachedByAll(Operation *op,
                                           const Ordering &ordering) {
  if (op == role || !ordering.barrier || ordering.group != Group::Role)
    return success();
  Operation *outer = convergence.findDivergence(op, Group::Role);
  if (!outer)
    return success();
  InFlightDiagnostic error =
      op->emitError() << "this needs a barrier of role '" << role.getName()
                      << "', because " << *ordering.barrier
                      << "; move one of the two out of the condition";
  error.attachNote(outer->getLoc()) << "only some warps may enter here";
  return error;
}

FailureOr<Orderings> Analysis::run() {
  State state;
  visit(*role.getBody(), state);
  // Shared memory and registers go away with the CTA; global stores do not.
  for (const OpenAccess &open : state)
    if (open.site->space != Space::Global && !open.site->stage)
      require(role, open, Steps());
  if (failed || !llvm::all_of(orderings, [&](const auto &entry) {
        return succeeded(verifyReachedByAll(entry.first, entry.second));
      }))
    return failure();
  return std::move(orderings);
}

FailureOr<Orderings> truchet::findOrderings(RoleOp role, const RingUses &rings,
                                            const Convergence &convergence) {
  return Analysis(role, rings, convergence).run();
}
