//===- OrderingAnalysis.cpp - What program order needs --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/OrderingAnalysis.h"

#include "truchet/Dialect/Analysis/AccessSites.h"
#include "truchet/Dialect/Analysis/ControlFlow.h"
#include "truchet/Dialect/IR/TensorMemory.h"

using namespace mlir;
using namespace truchet;

namespace {
/// An access that has been made, and the steps that it still lacks.
struct Open {
  const Site *site;
  /// What its stage is now called; null once that is released.
  Value stage;
  /// The outermost loop that has gone round since.
  Operation *loop = nullptr;

  /// While in flight, the fewest groups that may have followed it in its queue.
  std::optional<int64_t> age;
  bool unfenced = false;
  bool unsynced = false;

  bool operator==(const Open &) const = default;
};

using State = SmallVector<Open>;

class Analysis {
public:
  Analysis(RoleOp role, const RingUses &rings, const Convergence &convergence)
      : role(role), rings(rings), convergence(convergence),
        sites(collectSites(role)) {
    for (const Site &site : sites)
      sitesOfOp[site.op].push_back(&site);
  }
  FailureOr<Orderings> run();

private:
  void require(Operation *op, const Open &open, bool fence, bool barrier);
  void orderBefore(Operation *op, const Site &site, const State &state,
                   bool finishedOnly);
  void orderRelease(ReleaseOp release, const State &state);
  void orderPassing(PassTurnOp pass, const State &state);
  void finish(State &state, function_ref<bool(const Open &)> covered);
  void wait(State &state, Queue queue, int64_t pending);
  void applyOrdering(Operation *op, State &state);
  void visit(Block &block, State &state);
  void visitLoop(LoopLikeOpInterface loop, State &state);
  void orderAllBefore(Operation *op, State &state, bool finishedOnly);
  void visitWarps(EachWarpOp scope, State &state);
  void visit(Operation *op, State &state);
  LogicalResult verifyReachedByAll(Operation *op, const Ordering &ordering);

  RoleOp role;
  const RingUses &rings;
  const Convergence &convergence;
  SmallVector<Site, 0> sites;
  DenseMap<Operation *, SmallVector<const Site *>> sitesOfOp;
  Orderings orderings;
  bool failed = false;
};
} // namespace

static bool isTma(Engine engine) {
  return engine == Engine::TmaLoad || engine == Engine::TmaStore;
}

/// The view and the tile of a load or a store.
static std::pair<Value, Value> getTransfer(Operation *op) {
  if (auto load = dyn_cast<LoadOp>(op))
    return {load.getSource(), load.getResult()};
  if (auto store = dyn_cast<StoreOp>(op))
    return {store.getDestination(), store.getValue()};
  return {};
}

/// Whether each element that both accesses touch stays with one thread, or in
/// tensor memory with one warp. `op` is where they would have to be ordered.
static bool keepsOwner(const Open &open, const Site &later, Operation *op) {
  auto [view, tile] = getTransfer(open.site->op);
  auto [laterView, laterTile] = getTransfer(later.op);
  if (!view || !laterView || view.getDefiningOp<TakeOp>() ||
      getScope(open.site->op) != getScope(op) ||
      getScope(later.op) != getScope(op))
    return false;
  if (later.space == Space::Tensor && getScopeWarps(op) == warpsPerWarpgroup)
    return true;
  auto type = dyn_cast<RankedTensorType>(tile.getType());
  return view == laterView && type && type == laterTile.getType() &&
         type.getEncoding() && !getTileLayout(type).isReplicated() &&
         !(open.loop &&
           open.loop->isAncestor(view.getParentBlock()->getParentOp()));
}

/// Adds `open` to `state`, and returns whether that says anything new.
static bool merge(State &state, const Open &open) {
  auto *same = llvm::find_if(state, [&](const Open &other) {
    return other.site == open.site && other.stage == open.stage &&
           other.loop == open.loop;
  });
  if (same == state.end()) {
    state.push_back(open);
    return true;
  }
  Open before = *same;
  if (open.age)
    same->age = std::min(*open.age, same->age.value_or(*open.age));
  same->unfenced |= open.unfenced;
  same->unsynced |= open.unsynced;
  return *same != before;
}

static bool merge(State &state, const State &other) {
  bool changed = false;
  for (const Open &open : other)
    changed |= merge(state, open);
  return changed;
}

/// `state` after control flow has passed `from` on as `to`.
static State rename(State state, ValueRange from, ValueRange to) {
  for (Open &open : state)
    if (auto found = llvm::find(from, open.stage); found != from.end())
      open.stage = to[found - from.begin()];
  return state;
}

static void fence(State &state, Space space) {
  // The fence counts for other threads only after a barrier.
  for (Open &open : state)
    if (open.site->space == space && !open.age &&
        std::exchange(open.unfenced, false))
      open.unsynced = true;
}

static void dropOrdered(State &state) {
  llvm::erase_if(state, [](const Open &open) {
    return !open.age && !open.unfenced && !open.unsynced;
  });
}

static void synchronize(State &state) {
  for (Open &open : state)
    open.unsynced = false;
  dropOrdered(state);
}

/// Has `open` finish before `op`, with a fence and a barrier if it lacks them.
void Analysis::require(Operation *op, const Open &open, bool fence,
                       bool barrier) {
  const Site &site = *open.site;
  if (open.age && site.engine == Engine::TmaLoad) {
    orderings[op].loads.try_emplace(site.op, describe(site));
  } else if (open.age) {
    Ordering::Wait wait{*open.age, describe(site)};
    auto [known, added] =
        orderings[op].waits.try_emplace(*getQueue(site), wait);
    if (wait.pending < known->second.pending)
      known->second = wait;
  }
  fence &= open.unfenced;
  if (fence)
    orderings[op].fences.try_emplace(site.space, describe(site));
  // Threads that have parted cannot meet, and each keeps its own order.
  barrier = barrier && !convergence.findDivergence(op, Group::Warp);
  if (barrier && (open.age || open.unsynced || fence) &&
      !orderings[op].barrier) {
    orderings[op].barrier = describe(site);
    orderings[op].group = getScope(op);
  }
}

void Analysis::orderBefore(Operation *op, const Site &site, const State &state,
                           bool finishedOnly) {
  for (const Open &open : state) {
    const Site &earlier = *open.site;
    if (finishedOnly && open.age)
      continue;
    if (earlier.op == site.op && site.engine == Engine::TmaLoad &&
        !open.stage) {
      // Every thread must have seen the last phase of the load's own mbarrier.
      if (earlier.writes && !site.stage)
        require(op, open, /*fence=*/false, /*barrier=*/true);
      continue;
    }
    if (earlier.space == site.space &&
        (acquires(earlier.order) || releases(site.order))) {
      // Both are made by one thread, or by a few, on behalf of all.
      if (earlier.engine != Engine::TmaLoad || !open.stage)
        require(op, open, /*fence=*/usesAsyncProxy(site.engine),
                /*barrier=*/true);
      continue;
    }
    if (earlier.reduction && earlier.reduction == site.reduction &&
        earlier.engine == site.engine)
      continue;
    // Only within one ring do the stages' names tell accesses apart.
    bool sameRing = earlier.footprint.ring == site.footprint.ring;
    if (!(earlier.writes || site.writes) ||
        (sameRing && open.stage != site.stage) ||
        !earlier.footprint.mayOverlap(site.footprint, open.loop))
      continue;
    // MMAs that touch the same accumulator or tensor memory run in order.
    if (earlier.engine == Engine::Mma && site.engine == Engine::Mma)
      continue;
    if (earlier.engine == Engine::TmaLoad && open.stage) {
      if (site.engine == Engine::TmaLoad || !sameRing ||
          std::exchange(failed, true))
        continue;
      InFlightDiagnostic error =
          site.op->emitError()
          << site.name
          << " is still being loaded, which only the ring's next "
             "holder waits for; release the stage and use it there";
      error.attachNote(earlier.op->getLoc()) << "the load starts here";
      continue;
    }
    bool sameThreads =
        keepsOwner(open, site, op) || site.space == Space::Accumulator ||
        earlier.engine == Engine::TmaLoad ||
        (earlier.engine == Engine::TmaStore && isTma(site.engine)) ||
        (earlier.engine == Engine::Mma &&
         (role.getWarps() == warpsPerWarpgroup || isTensorMma(earlier.op)));
    require(op, open, /*fence=*/usesAsyncProxy(site.engine), !sameThreads);
  }
}

void Analysis::orderRelease(ReleaseOp release, const State &state) {
  const Holding *own = rings.lookup(release.getStage());
  if (!own)
    return;
  RingOp ring = own->ring;
  for (const Open &open : state) {
    const Site &site = *open.site;
    bool overlaid =
        site.footprint.ring != ring &&
        llvm::any_of(ring.getBuffers(), [&](Value buffer) {
          return site.footprint.sharesStorage(Footprint::ofView(buffer));
        });
    if (open.stage != release.getStage() && !overlaid)
      continue;
    // The next holder waits for loads, and for the commit that covers tcgen05.
    if ((site.engine == Engine::TmaLoad && site.stage) ||
        (isTensorMma(site.op) && own->commits()))
      continue;
    auto conflicts = [&](const Holding::Use &use) {
      return usesAsyncProxy(use.access.engine) &&
             (use.access.writes || site.writes) &&
             site.footprint.sharesStorage(
                 Footprint::ofView(use.access.storage));
    };
    bool fence = llvm::any_of(rings.getHoldings(), [&](const Holding &holding) {
      return llvm::any_of(holding.uses, conflicts);
    });
    // The ring's own arrivals are the barrier, if each warp makes one.
    require(release, open, fence,
            /*barrier=*/overlaid && !own->usesEngine(Engine::Threads));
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
  if (scf::ForOp loop = scf::getForInductionVarOwner(value))
    return areCommon({loop.getLowerBound(), loop.getStep()});
  if (!value.getParentRegion()->getParentOfType<RoleOp>())
    return true;
  Operation *op = value.getDefiningOp();
  return op && isPure(op) && op->getNumRegions() == 0 && !isa<CopyIdOp>(op) &&
         areCommon(op->getOperands());
}

/// The next copy will make the same accesses to a buffer that all use.
void Analysis::orderPassing(PassTurnOp pass, const State &state) {
  for (const Open &open : state) {
    const Site &site = *open.site;
    DenseSet<Value> seen;
    if (site.stage || !site.view || site.space == Space::Global ||
        !isCommonToCopies(site.view, seen))
      continue;
    for (const Site &later : sites)
      if ((site.writes || later.writes) &&
          site.footprint.mayOverlap(later.footprint, role))
        require(pass, open, /*fence=*/usesAsyncProxy(later.engine),
                /*barrier=*/false);
  }
}

/// Forgets the accesses to a released stage, but for those that an overlay from
/// outside its ring may still have to follow.
static void forget(State &state, Value stage) {
  State kept;
  for (Open open : state) {
    if (open.stage == stage) {
      if (open.site->engine == Engine::TmaLoad ||
          !open.site->footprint.isSharedBeyondRing())
        continue;
      open.stage = {};
    }
    merge(kept, open);
  }
  state = std::move(kept);
}

void Analysis::finish(State &state, function_ref<bool(const Open &)> covered) {
  for (Open &open : state)
    if (open.age && covered(open)) {
      open.age.reset();
      open.unsynced = open.site->space != Space::Accumulator;
    }
  dropOrdered(state);
}

void Analysis::wait(State &state, Queue queue, int64_t pending) {
  finish(state, [&](const Open &open) {
    std::optional<Queue> own = getQueue(*open.site);
    return *open.age >= pending &&
           (own == queue ||
            (own == Queue::StoreSource && queue == Queue::Store));
  });
}

void Analysis::applyOrdering(Operation *op, State &state) {
  auto found = orderings.find(op);
  if (found == orderings.end())
    return;
  const Ordering &ordering = found->second;
  for (const auto &[queue, needed] : ordering.waits)
    wait(state, queue, needed.pending);
  finish(state, [&](const Open &open) {
    return ordering.loads.contains(open.site->op);
  });
  for (const auto &[space, reason] : ordering.fences)
    fence(state, space);
  if (ordering.barrier)
    synchronize(state);
}

/// Does before `op` what the accesses within it need.
void Analysis::orderAllBefore(Operation *op, State &state, bool finishedOnly) {
  for (const Site &site : sites)
    if (op->isAncestor(site.op))
      orderBefore(op, site, state, finishedOnly);
  applyOrdering(op, state);
}

/// To the role, the region is one op. Its warp barriers order nothing beyond
/// it.
void Analysis::visitWarps(EachWarpOp scope, State &state) {
  orderAllBefore(scope, state, /*finishedOnly=*/false);
  State inner;
  visit(*scope.getBody(), inner);
  for (const Site &site : sites)
    if (scope->isAncestor(site.op) && site.space != Space::Accumulator)
      merge(state, {&site, site.stage, /*loop=*/nullptr, /*age=*/{},
                    /*unfenced=*/true, /*unsynced=*/true});
}

void Analysis::visitLoop(LoopLikeOpInterface loop, State &state) {
  // What only the first trip would need is better done once, before the loop.
  orderAllBefore(loop, state, /*finishedOnly=*/true);

  auto whileLoop = dyn_cast<scf::WhileOp>(*loop);
  Block &body = loop->getRegions().back().front();
  State head = rename(state, loop.getInits(), loop.getRegionIterArgs());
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
    for (Open &open : trip)
      if (loop->isAncestor(open.site->op) &&
          !(open.loop && open.loop->isAncestor(loop)))
        open.loop = loop;
    changed = merge(head, trip);
  }
  // With no trips at all, what was passed in comes straight out.
  if (!whileLoop)
    state = rename(state, loop.getInits(), loop->getResults());
}

void Analysis::visit(Operation *op, State &state) {
  if (auto scope = dyn_cast<EachWarpOp>(op))
    return visitWarps(scope, state);
  // Warps or threads can meet only before they part.
  if (op->getNumRegions() != 0 && convergence.getAgreement(op) < getScope(op))
    orderAllBefore(op, state, /*finishedOnly=*/false);
  if (auto loop = dyn_cast<LoopLikeOpInterface>(op))
    return visitLoop(loop, state);
  if (isa<scf::IfOp>(op)) {
    State after;
    for (Region &region : op->getRegions()) {
      State arm = state;
      if (!region.empty()) {
        visit(region.front(), arm);
        arm =
            rename(arm, region.front().back().getOperands(), op->getResults());
      }
      merge(after, arm);
    }
    state = std::move(after);
    return;
  }

  // What the author has written by hand counts too.
  if (auto written = dyn_cast<WaitOp>(op))
    return wait(state, written.getQueue(), written.getPending());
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

  auto found = sitesOfOp.find(op);
  if (found == sitesOfOp.end())
    return;
  for (const Site *site : found->second)
    orderBefore(op, *site, state, /*finishedOnly=*/false);
  applyOrdering(op, state);

  Engine engine = found->second.front()->engine;
  for (Open &open : state)
    if (open.age && open.site->engine == engine && getQueue(*open.site))
      open.age = std::min(*open.age + 1, maxPendingGroups);
  if (engine == Engine::TmaLoad && !cast<DeliveryOpInterface>(op).getDelivery())
    return; // The author waits for it.
  for (const Site *site : found->second) {
    if (site->engine == Engine::Threads) {
      if (site->space != Space::Accumulator)
        merge(state,
              {site, site->stage, /*loop=*/nullptr, /*age=*/{},
               /*unfenced=*/site->space != Space::Tensor, /*unsynced=*/true});
      continue;
    }
    // Only the next holder learns when a ring's load has read global memory.
    if (site->engine != Engine::TmaLoad || site->writes ||
        !found->second.back()->stage)
      merge(state, {site, site->stage, nullptr, /*age=*/0,
                    /*unfenced=*/!usesAsyncProxy(site->engine)});
  }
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
  for (const Open &open : state)
    if (open.site->space != Space::Global && !open.site->stage)
      require(role, open, /*fence=*/false, /*barrier=*/false);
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
