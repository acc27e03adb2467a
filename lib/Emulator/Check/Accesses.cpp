//===- Accesses.cpp - Finds races -----------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Check/Judge.h"

using namespace truchet;
using namespace truchet::emulator;

bool Checker::Judge::select(Region &target) {
  if (region == &target)
    return writer.has_value();
  region = &target;
  skew = target.base % granuleBytes;
  writer.reset();
  History *history = nullptr;
  if (target.cta)
    history = &checker.ctas[target.cta->rank].history;
  else if (target.space == Space::Global)
    history = checker.global->footprint->histories.find(&target)->second.get();
  // Where clusters cannot synchronize, every other one races with a writer.
  if (history)
    writer.emplace(*history, cluster.program.communicates ? 32 : 0, *this);
  return history;
}

void Checker::Judge::add(Place place, unsigned size, Record record) {
  if (!select(*place.region))
    return;
  uint64_t offset = place.offset + skew;
  unsigned within = offset % granuleBytes;
  if (within + size > granuleBytes)
    return writer->addSpans(Span{offset, size}, record);
  record.bytes = ((1u << size) - 1) << within;
  // Lanes that store to the same bytes race within the one instruction.
  if (record.supersedes() && !record.spread &&
      !llvm::has_single_bit(record.epoch.lanes)) {
    LaneMask rest = record.epoch.lanes & (record.epoch.lanes - 1);
    Conflict found{record, record, place, record.epoch.lanes & ~rest, rest};
    // Lanes that give different counts are told of apart.
    if (record.kind == AccessKind::BarrierInit)
      warn(found, "{0} initializes {1} from several lanes at once",
           "let one thread initialize each mbarrier", "the first of them");
    else
      noteConflict(found);
  }
  writer->add(offset - within, record);
}

void Checker::Judge::addSpans(Region &target, llvm::ArrayRef<Span> spans,
                              const Record &record) {
  if (!select(target))
    return;
  if (!skew)
    return writer->addSpans(spans, record);
  std::vector<Span> skewed = spans;
  for (Span &span : skewed)
    span.offset += skew;
  writer->addSpans(skewed, record);
}

//===----------------------------------------------------------------------===//
// The rules
//===----------------------------------------------------------------------===//

bool Checker::Judge::areMorallyStrong(const Record &a, const Record &b) const {
  if (!a.isStrong || !b.isStrong)
    return false;
  unsigned perCta = cluster.launch.getWarpsPerCta();
  Scope needed = getCluster(a.epoch.agent) != getCluster(b.epoch.agent)
                     ? Scope::Gpu
                 : a.warp / perCta != b.warp / perCta ? Scope::Cluster
                                                      : Scope::Cta;
  return a.scope >= needed && b.scope >= needed;
}

/// Any one of the views will do. None means that the two do not conflict.
Views Checker::Judge::getNeededViews(const Record &earlier,
                                     const Record &later) const {
  if (earlier.kind == AccessKind::BarrierUse)
    return later.supersedes() ? view::Order : 0;
  if (later.kind == AccessKind::BarrierUse)
    return earlier.writes() ? view::Memory | view::InitFenced : 0;
  if (areMorallyStrong(earlier, later))
    return 0;
  if (later.kind == AccessKind::TensorMapRead)
    return view::MapAcquired;
  if (earlier.kind == AccessKind::TensorMapRead)
    return view::Order | view::MapRead;
  // An `st.async` is in the generic proxy, but completes as a copy does.
  if (getKind(earlier.epoch.agent) == AgentKind::Mbarrier &&
      getKind(later.epoch.agent) == AgentKind::Mbarrier &&
      !later.isAsyncProxy && later.writes())
    return view::Memory | view::AsyncDone;
  if (!later.isAsyncProxy || earlier.isOnBarrier())
    return view::Memory;
  if (earlier.isAsyncProxy)
    return later.writes() ? view::Memory | view::AsyncDone : view::Memory;
  return region->cta ? view::FencedShared : view::FencedGlobal;
}

std::optional<Checker::Judge::Conflict>
Checker::Judge::findUnordered(const Record &earlier, const Record &later,
                              Views views, uint64_t offset) const {
  LaneMask lanes = later.epoch.lanes;
  Known &known =
      cache[(earlier.epoch.agent + earlier.epoch.time) % cache.size()];
  if (known.agent != earlier.epoch.agent || known.time != earlier.epoch.time ||
      known.views != views) {
    Epoch whole{earlier.epoch.agent, earlier.epoch.time, allLanes};
    known = {whole.agent, whole.time,
             isCollective ? knowledge.getKnownToAny(site.lanes, whole, views)
                          : knowledge.getKnownToAll(site.lanes, whole, views),
             views};
  }
  LaneMask unknown = earlier.epoch.lanes & ~known.lanes;
  if (!unknown)
    return std::nullopt;
  LaneMask ownPast = knowledge.getKnownToSelf(earlier.epoch, views);
  if (ownPast == lanes && earlier.epoch.lanes == lanes && later.spread &&
      earlier.spread == later.spread)
    return std::nullopt;

  // Not every pair of lanes is ordered, but not every pair overlaps either.
  Conflict found{earlier, later, {}, 0, 0};
  uint16_t bytes = 0;
  for (unsigned lane : LanesOf{lanes}) {
    LaneMask others = unknown & ~(ownPast & laneBit(lane));
    if (others && !isCollective)
      others &= ~knowledge.getKnownToAll(laneBit(lane), earlier.epoch, views);
    for (unsigned other : LanesOf{others})
      if (uint16_t both = earlier.getBytes(other) & later.getBytes(lane)) {
        bytes |= both;
        found.earlierLanes |= laneBit(other);
        found.laterLanes |= laneBit(lane);
      }
  }
  if (!bytes)
    return std::nullopt;
  found.place = getPlace(offset, bytes);
  return found;
}

void Checker::Judge::judge(const Record &earlier, const Record &later,
                           uint64_t offset) {
  Views views = getNeededViews(earlier, later);
  if (!views)
    return;
  auto getWhole = [&] {
    return Conflict{earlier, later,
                    getPlace(offset, earlier.bytes & later.bytes),
                    earlier.epoch.lanes, later.epoch.lanes};
  };
  if (later.kind == AccessKind::BarrierUse &&
      earlier.kind != AccessKind::BarrierInit)
    return noteConflict(getWhole());
  if (std::optional<Conflict> found =
          findUnordered(earlier, later, views, offset)) {
    if (!excuseWeakOrder(*found, offset))
      noteConflict(*found);
    return;
  }
  if (earlier.kind != AccessKind::BarrierInit)
    return;
  if (later.supersedes() && later.kind != AccessKind::BarrierInval)
    warn(getWhole(),
         "{0} reuses {1}, which holds an mbarrier that is still valid",
         "run 'mbarrier.inval' before a barrier's memory is used again",
         "the barrier is initialized here");
  else if (later.kind == AccessKind::BarrierUse && later.isAsyncProxy &&
           findUnordered(earlier, later, view::InitFenced | view::FencedShared,
                         offset))
    warn(getWhole(),
         "{0} signals the mbarrier at {1} with no fence since its "
         "initialization",
         "run 'fence.mbarrier_init' or 'fence.proxy.async' after "
         "'mbarrier.init', before the barrier that follows it",
         "the barrier is initialized here");
}

void Checker::Judge::noteConflict(const Conflict &found) {
  if (excuseSameValue(found))
    return;
  // A cure for the threads that are furthest apart mends the others too.
  if (!conflict || (getReach(*conflict) != Reach::None &&
                    getReach(found) > getReach(*conflict))) {
    conflict = found;
  } else if (conflict->earlier.pc == found.earlier.pc &&
             conflict->earlier.warp == found.earlier.warp) {
    conflict->earlierLanes |= found.earlierLanes;
    conflict->laterLanes |= found.laterLanes;
  }
}

//===----------------------------------------------------------------------===//
// The events
//===----------------------------------------------------------------------===//

static bool isAt(Place place, Place origin, unsigned distance) {
  return place.region == origin.region &&
         place.offset == origin.offset + distance;
}

/// Calls `visit` for each run of lanes that share one address.
template <typename Visit>
static void forEachAddress(const Access &access, Visit visit) {
  for (LaneMask left = access.lanes; left;) {
    Place place = access.places[*LanesOf{left}];
    LaneMask group = 0;
    for (unsigned lane : LanesOf{left}) {
      if (!isAt(access.places[lane], place, 0))
        break;
      group |= laneBit(lane);
    }
    left &= ~group;
    visit(group, place);
  }
}

/// Whether an atomic counts, and leaves it to a fence to release.
static bool drawsTicket(const Instruction &instruction, const Access &access) {
  llvm::StringRef name = instruction.statement->name;
  return access.kind == AccessKind::Atomic && !access.ordering.releases() &&
         access.ordering.scope == Scope::Gpu &&
         (name.contains(".inc") || name.contains(".add"));
}

void Checker::accessed(Warp &warp, const Instruction &instruction,
                       const Access &access) {
  for (unsigned lane : LanesOf{getOverlapping(warp, access.lanes)})
    judgeOverlap({&warp, &instruction, laneBit(lane)},
                 *access.places[lane].region,
                 {access.places[lane].offset, access.size}, access.kind,
                 access.ordering);
  const DeferredLoads &deferred = global->deferredLoads;
  if (deferred.contains(instruction))
    return pendingReads[{&warp, &instruction}].add(access);
  for (const Instruction *load : deferred.getSources(instruction))
    if (Access read = pendingReads[{&warp, load}].takeStored(access.lanes);
        read.lanes)
      judgeAccess(warp, *load, read);
  judgeAccess(warp, instruction, access);
}

void Checker::judgeAccess(Warp &warp, const Instruction &instruction,
                          const Access &access) {
  bool isMatrix = access.matrix != MatrixForm::None;
  Site site{&warp, &instruction, isMatrix ? allLanes : access.lanes};
  bool synchronizes = access.ordering.isStrong() &&
                      access.completion.kind == Completion::Immediate;
  auto forEachFlag = [&](bool applies, auto visit) {
    if (synchronizes && applies)
      forEachAddress(access, [&](LaneMask lanes, Place place) {
        if (place.region->cta || place.region->space == Space::Global)
          visit(lanes, place);
      });
  };
  auto acquire = [&](LaneMask lanes, Place place) {
    acquireAt(warp, lanes, place, access.ordering);
  };
  forEachFlag(access.kind == AccessKind::Read ||
                  access.kind == AccessKind::Atomic,
              acquire);

  Judge judge(*this, site);
  judge.unchanged = access.unchanged;
  Record record =
      judge.makeRecord(access.kind, access.completion, access.ordering);
  for (LaneMask left = access.lanes; left;) {
    unsigned first = *LanesOf{left};
    Place place = access.places[first];
    unsigned size = access.size;
    record.epoch.lanes = laneBit(first);
    record.spread = 0;
    left &= left - 1;
    if (isMatrix) {
      RowSharers sharers = getRowSharers(access.matrix, first);
      record.spread = sharers.bytesEach;
      record.epoch.lanes = sharers.lanes;
    } else if (left && size <= granuleBytes) {
      // Neighbouring lanes mostly share a word, or fill a granule in order.
      bool isBroadcast = isAt(access.places[*LanesOf{left}], place, 0);
      bool startsGranule = place.getAddress() % granuleBytes == 0;
      for (; left && (isBroadcast ||
                      (startsGranule && size + access.size <= granuleBytes));
           left &= left - 1) {
        if (!isAt(access.places[*LanesOf{left}], place, isBroadcast ? 0 : size))
          break;
        record.epoch.lanes |= left & -left;
        record.spread = isBroadcast ? 0 : access.size;
        size += record.spread;
      }
    }
    Cta *owner = place.region->cta;
    if (owner && (owner != &warp.cta || access.completion.barrier))
      visit({&warp, &instruction, record.epoch.lanes}, record.epoch, *owner);
    judge.add(place, size, record);
  }

  forEachFlag(record.writes(), [&](LaneMask lanes, Place place) {
    releaseAt(warp, lanes, place, access);
  });
  forEachFlag(
      hasSequentialFence && drawsTicket(instruction, access) &&
          isHeeded(instruction),
      [&](LaneMask lanes, Place place) { drawTicket(warp, lanes, place); });
  // The lanes of one atomic take their turns, and see each other's releases.
  forEachFlag(access.kind == AccessKind::Atomic &&
                  !llvm::has_single_bit(access.lanes),
              acquire);
}

void Checker::accessedBulk(Warp &warp, const Instruction &instruction,
                           const BulkAccess &access) {
  Site site{&warp, &instruction, access.lanes};
  bool isMma = access.completion.kind == Completion::MmaGroup;
  Judge judge(*this, site, isMma);
  Ordering ordering = access.kind == AccessKind::Reduce
                          ? Ordering{Semantics::Relaxed, Scope::Gpu}
                          : Ordering();
  if (!access.region->cta && getOverlapping(warp, access.lanes))
    for (const Span &span : access.spans)
      judgeOverlap(site, *access.region, span, access.kind, ordering);
  Record record = judge.makeRecord(access.kind, access.completion, ordering);
  record.isAsyncProxy = access.completion.kind != Completion::Immediate;
  judge.unchanged = access.isUnchanged ? access.lanes : 0;
  if (access.region->cta && record.isAsyncProxy && !isMma)
    visit(site, record.epoch, *access.region->cta);
  if (access.mapSerial)
    getPhases(*access.completion.barrier)
        .copies.add({getAgent(AgentKind::BulkReads, warp.clusterIndex),
                     access.mapSerial, access.lanes, view::MapRead});
  judge.addSpans(*access.region, access.spans, record);
}

void Checker::useBarrier(const Site &site, Mbarrier &barrier,
                         Completion completion) {
  Judge judge(*this, site);
  Record record = judge.makeRecord(AccessKind::BarrierUse, completion, {});
  record.isAsyncProxy = site.instruction->statement->name.starts_with("cp.") &&
                        completion.barrier;
  Cta &owner = *barrier.place.region->cta;
  if (&owner != &site.warp->cta)
    visit(site, record.epoch, owner);
  judge.add(barrier.place, 8, record);
}
