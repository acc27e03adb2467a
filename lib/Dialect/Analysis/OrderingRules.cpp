//===- OrderingRules.cpp - The order of two accesses ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "OrderingRules.h"

#include "WorkItems.h"

using namespace mlir;
using namespace truchet;

//===----------------------------------------------------------------------===//
// Whether two accesses need an order
//===----------------------------------------------------------------------===//

/// Outside a ring, each load has one mbarrier, which it uses on every trip.
static bool reusesMbarrier(const OpenAccess &open, const Site &later) {
  const Site &earlier = *open.site;
  return earlier.op == later.op && earlier.signalsMbarrier() &&
         earlier.writes && !open.stage;
}

static bool publishes(const Site &earlier, const Site &later) {
  return earlier.space == later.space &&
         (acquires(earlier.order) || releases(later.order));
}

static bool mayOverlap(const OpenAccess &open, const Site &later) {
  const Footprint &earlier = open.site->footprint;
  // Only within one ring do the stages' names tell accesses apart.
  if (earlier.ring == later.footprint.ring && open.stage != later.stage)
    return false;
  return earlier.mayOverlap(later.footprint, open.loop);
}

/// Whether they are the TMA stores of two items of work, which need no order
/// here since they would have none on two CTAs.
static bool storeOtherItems(const OpenAccess &open, const Site &later) {
  auto storesItem = [&](const Site &site) {
    return site.space == Space::Global && site.writes &&
           runsInBackground(site.engine) &&
           findDecidingLoop(site.op, site.view) == open.loop;
  };
  return open.loop && storesItem(*open.site) && storesItem(later);
}

/// Whether either order of the two gives the same result.
static bool commute(const Site &earlier, const Site &later) {
  bool onlyRead = !earlier.writes && !later.writes;
  bool reduceAlike = earlier.reduction &&
                     earlier.reduction == later.reduction &&
                     earlier.engine == later.engine;
  return onlyRead || reduceAlike;
}

static bool runInOrder(const Site &earlier, const Site &later) {
  return llvm::is_contained(getInfo(later.engine).runsAfter, earlier.engine);
}

Hazard truchet::findHazard(const OpenAccess &open, const Site &later) {
  const Site &earlier = *open.site;
  if (reusesMbarrier(open, later))
    return Hazard::Phase;
  if (publishes(earlier, later))
    return Hazard::Publication;
  if (!commute(earlier, later) && !runInOrder(earlier, later) &&
      mayOverlap(open, later) && !storeOtherItems(open, later))
    return Hazard::Conflict;
  return Hazard::None;
}

//===----------------------------------------------------------------------===//
// Which steps give that order
//===----------------------------------------------------------------------===//

/// Whether each element that both accesses touch stays with one thread, or in
/// tensor memory with one warp.
static bool keepsOwner(const OpenAccess &open, const Site &later,
                       Operation *place) {
  const Site &earlier = *open.site;
  Value data = getTransferred(earlier.op);
  Value laterData = getTransferred(later.op);
  if (!data || !laterData || earlier.view.getDefiningOp<TakeOp>() ||
      getScope(earlier.op) != getScope(place) ||
      getScope(later.op) != getScope(place))
    return false;
  // A warp reaches only its own quarter of the lanes.
  if (later.space == Space::Tensor && getScopeWarps(place) == warpsPerWarpgroup)
    return true;
  bool mayHaveMoved =
      open.loop && open.loop->isAncestor(
                       Value(earlier.view).getParentBlock()->getParentOp());
  auto type = dyn_cast<RankedTensorType>(data.getType());
  return earlier.view == later.view && !mayHaveMoved && type &&
         type == laterData.getType() && type.getEncoding() &&
         !getTileLayout(type).isReplicated();
}

/// Whether the threads that start `later` know that `open` has finished, once
/// the wait for it has passed.
static bool issuersKnow(const OpenAccess &open, const Site &later,
                        Operation *place) {
  const EngineInfo &earlier = getInfo(open.site->engine);
  // Registers are a thread's own, and every thread waits at an mbarrier.
  if (later.space == Space::Accumulator ||
      earlier.completion == Completion::Mbarrier ||
      earlier.completion == Completion::Commit)
    return true;
  switch (earlier.issuer) {
  case Issuer::Thread:
  case Issuer::Warp:
    return keepsOwner(open, later, place);
  case Issuer::Warpgroup:
    return place->getParentOfType<RoleOp>().getWarps() == warpsPerWarpgroup;
  case Issuer::Elected:
    return getInfo(later.engine).issuer == Issuer::Elected;
  }
  llvm_unreachable("unknown issuer");
}

Steps truchet::findSteps(Hazard hazard, const OpenAccess &open,
                         const Site &later, Operation *place) {
  // A phase and a publication concern all the role's threads, whoever acts.
  return {.fence = usesAsyncProxy(later.engine),
          .barrier =
              hazard != Hazard::Conflict || !issuersKnow(open, later, place)};
}

//===----------------------------------------------------------------------===//
// What rings do by themselves
//===----------------------------------------------------------------------===//

bool truchet::isLeftToNextHolder(const OpenAccess &open) {
  return open.site->signalsMbarrier() && open.stage;
}

bool truchet::isCoveredByRelease(const Site &site, const Holding &holding) {
  if (completesByCommit(site.engine))
    return holding.commits();
  return site.signalsMbarrier() && site.stage;
}
