//===- Accesses.cpp - Finds races -----------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Check/Checker.h"
#include "Machine/Report.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;
using llvm::StringRef;

/// Checks the accesses of one instruction against earlier ones, records them,
/// and at its end reports the first conflict with all the lanes that share it.
class Checker::Judge {
public:
  /// A collective access is ordered after whatever any of its lanes knows.
  Judge(Checker &checker, const Site &site, bool isCollective = false)
      : checker(checker), cluster(checker.cluster), site(site),
        knowledge(checker.getKnowledge(*site.warp)),
        isCollective(isCollective) {}
  ~Judge() {
    writer.reset();
    if (conflict)
      report();
  }

  Record makeRecord(AccessKind kind, Completion completion, Ordering ordering) {
    return {.epoch = checker.getEpoch(*site.warp, site.lanes, completion),
            .pc = cluster.program.getPc(*site.instruction),
            .warp = uint16_t(site.warp->clusterIndex),
            .kind = kind,
            .isStrong = ordering.isStrong(),
            .scope = ordering.scope};
  }
  void add(Place place, unsigned size, Record record);
  void addSpans(Region &target, llvm::ArrayRef<Span> spans,
                const Record &record);

  void operator()(llvm::ArrayRef<Record> earlier, const Record &later,
                  uint64_t offset) {
    for (const Record &record : earlier)
      if (record.bytes & later.bytes)
        judge(record, later, offset);
  }

  /// The lanes that store what is there already.
  LaneMask unchanged = 0;

private:
  struct Conflict {
    Record earlier, later;
    Place place;
    /// The lanes of each that are not ordered.
    LaneMask earlierLanes, laterLanes;
  };

  bool select(Region &target);
  Place getPlace(uint64_t offset, uint16_t bytes) const {
    return {region, offset + llvm::countr_zero(bytes) - skew};
  }
  bool areMorallyStrong(const Record &a, const Record &b) const;
  Views getNeededViews(const Record &earlier, const Record &later) const;
  std::optional<Conflict> findUnordered(const Record &earlier,
                                        const Record &later, Views views,
                                        uint64_t offset) const;
  void judge(const Record &earlier, const Record &later, uint64_t offset);
  void noteConflict(const Conflict &found);
  Finding word(const Conflict &found, FindingKind kind,
               const llvm::Twine &message, StringRef cure,
               const llvm::Twine &note) const;
  void warn(const Conflict &found, const char *format, StringRef cure,
            StringRef note);
  StringRef getRaceCure() const;
  Finding describeConflict() const;
  void report();

  Checker &checker;
  Cluster &cluster;
  Site site;
  Knowledge &knowledge;
  bool isCollective;
  Region *region = nullptr;
  /// Added to offsets, so that granules are aligned as addresses are.
  unsigned skew = 0;
  std::optional<History::Writer> writer;
  std::optional<Conflict> conflict;
};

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
    history = checker.global->histories.find(&target)->second.get();
  // Where clusters cannot synchronize, any one reader races with every writer.
  if (history)
    writer.emplace(*history, cluster.program.communicates ? 32 : 1, *this);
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
    noteConflict({record, record, place, record.epoch.lanes & ~rest, rest});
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

static bool isOnBarrier(const Record &record) {
  return record.kind == AccessKind::BarrierInit ||
         record.kind == AccessKind::BarrierInval ||
         record.kind == AccessKind::BarrierUse;
}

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
  if (!later.isAsyncProxy || isOnBarrier(earlier))
    return view::Memory;
  if (earlier.isAsyncProxy)
    return later.writes() ? view::Memory | view::AsyncDone : view::Memory;
  return region->cta ? view::FencedShared : view::FencedGlobal;
}

std::optional<Checker::Judge::Conflict>
Checker::Judge::findUnordered(const Record &earlier, const Record &later,
                              Views views, uint64_t offset) const {
  LaneMask lanes = later.epoch.lanes;
  LaneMask unknown =
      earlier.epoch.lanes &
      ~(isCollective ? knowledge.getKnownToAny(lanes, earlier.epoch, views)
                     : knowledge.getKnownToAll(lanes, earlier.epoch, views));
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
    if (getKind(earlier.epoch.agent) != AgentKind::CopyGroups ||
        getKind(later.epoch.agent) != AgentKind::Mmas ||
        findUnordered(earlier, later, view::Memory, offset))
      return noteConflict(*found);
    return warn(*found,
                "{0} reads {1} in the async proxy, with no proxy fence since "
                "'cp.async' wrote it",
                "run 'fence.proxy.async' after the wait for the copy",
                "written here");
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
  if (!(found.laterLanes & ~unchanged) &&
      found.earlier.kind == AccessKind::Write &&
      getKind(found.earlier.epoch.agent) == AgentKind::Warp)
    return warn(found,
                "{0} writes {1} in a race with a store of the same value",
                "let one thread store each value", "the other store");
  if (!conflict) {
    conflict = found;
  } else if (conflict->earlier.pc == found.earlier.pc &&
             conflict->earlier.warp == found.earlier.warp) {
    conflict->earlierLanes |= found.earlierLanes;
    conflict->laterLanes |= found.laterLanes;
  }
}

//===----------------------------------------------------------------------===//
// The words
//===----------------------------------------------------------------------===//

static StringRef getVerb(const Record &record) {
  switch (record.kind) {
  case AccessKind::Write:
    return "writes";
  case AccessKind::BarrierInit:
    return "initializes";
  case AccessKind::BarrierInval:
    return "invalidates";
  case AccessKind::Atomic:
  case AccessKind::Reduce:
    return "updates";
  case AccessKind::BarrierUse:
    return "uses";
  default:
    return "reads";
  }
}

Finding Checker::Judge::word(const Conflict &found, FindingKind kind,
                             const llvm::Twine &message, StringRef cure,
                             const llvm::Twine &note) const {
  const Launch &launch = cluster.launch;
  Finding finding = makeFinding(
      kind, {site.warp, site.instruction, found.laterLanes}, message, cure);
  finding.object = getObjectName(launch, found.place);
  const Record &earlier = found.earlier;
  const Instruction &instruction = cluster.program.code[earlier.pc];
  unsigned perCta = launch.getWarpsPerCta();
  Dim3 cta =
      launch.getCtaId(getCluster(earlier.epoch.agent), earlier.warp / perCta);
  addNote(finding, cluster.program, instruction,
          {locate(cluster.program, instruction), note.str(),
           getThreads(launch, cta, earlier.warp % perCta, found.earlierLanes)});
  return finding;
}

void Checker::Judge::warn(const Conflict &found, const char *format,
                          StringRef cure, StringRef note) {
  if (checker.warned.insert(cure).second)
    cluster.report(word(found, FindingKind::Convention,
                        formatv(format, getShortName(*site.instruction),
                                describe(cluster.launch, found.place)),
                        cure, note));
}

StringRef Checker::Judge::getRaceCure() const {
  const Record &earlier = conflict->earlier, &later = conflict->later;
  Epoch epoch = earlier.epoch;
  auto getKnown = [&](LaneMask lanes, Views views) {
    epoch.lanes = lanes;
    return knowledge.getKnownToAny(conflict->laterLanes, epoch, views);
  };
  bool isSameCluster = getCluster(epoch.agent) == cluster.linearId;
  bool isSameWarp = isSameCluster && earlier.warp == later.warp;
  if (earlier.isStrong && later.isStrong)
    return "widen the scope of both accesses to include the other thread";
  if (!isSameWarp && getKnown(conflict->earlierLanes, view::Order) &&
      !getKnown(allLanes, view::Memory))
    return "the synchronization between them publishes nothing: it is relaxed, "
           "or its scope leaves one thread out; use release and acquire of a "
           "scope that holds both";
  switch (getKind(epoch.agent)) {
  case AgentKind::CopyGroups:
    return "have the thread that copies commit and run 'cp.async.wait_group' "
           "with few enough groups pending, then synchronize with it";
  case AgentKind::BulkReads:
    return "have the thread that copies commit and run "
           "'cp.async.bulk.wait_group.read' with few enough groups pending, "
           "then synchronize with it";
  case AgentKind::BulkGroups:
    return "have the thread that copies commit and run "
           "'cp.async.bulk.wait_group' without .read, then synchronize with it";
  case AgentKind::Mmas:
    return "commit the wgmma and wait for its group before releasing the "
           "buffer; a wait covers only its own warpgroup";
  case AgentKind::Mbarrier:
    return "wait on the copy's mbarrier first, with the parity of the copy's "
           "phase";
  default:
    break;
  }
  if (isSameWarp)
    return earlier.pc == later.pc && later.writes() &&
                   earlier.epoch.time == later.epoch.time
               ? "let one lane write each address"
               : "put 'bar.warp.sync' between them: lanes are not ordered by "
                 "running together";
  if (getKnown(allLanes, view::Memory))
    return "only another lane of that warp synchronizes with this thread: put "
           "'bar.warp.sync' before it does, or let every lane arrive";
  if (!isSameCluster)
    return "order the CTAs by a release and an acquire of .gpu scope, or use "
           "atomics, or separate launches";
  unsigned perCta = cluster.launch.getWarpsPerCta();
  return earlier.warp / perCta == later.warp / perCta
             ? "put a barrier between them, or an mbarrier's arrival and wait"
             : "put a cluster barrier between them, or an mbarrier's arrival "
               "and wait of .cluster scope";
}

Finding Checker::Judge::describeConflict() const {
  const Record &earlier = conflict->earlier, &later = conflict->later;
  std::string other = getShortName(cluster.program.code[earlier.pc]);
  std::string what =
      formatv("{0} {1} {2}", getShortName(*site.instruction), getVerb(later),
              describe(cluster.launch, conflict->place));
  if (conflict->place.region->cta &&
      conflict->place.region != &site.warp->cta.shared)
    what += " in rank " + std::to_string(conflict->place.region->cta->rank);
  std::string note = formatv("{0} {1} it here", other, getVerb(earlier));
  auto make = [&](FindingKind kind, const llvm::Twine &message,
                  StringRef cure) {
    return word(*conflict, kind, message, cure, note);
  };

  if (later.kind == AccessKind::BarrierUse &&
      earlier.kind != AccessKind::BarrierInit)
    return make(FindingKind::Mbarrier,
                what + ", but " + other + " has overwritten that mbarrier",
                "keep the barrier's eight bytes apart from all data");
  if (later.kind == AccessKind::BarrierUse)
    return make(FindingKind::Mbarrier,
                what + " in a race with its 'mbarrier.init', so perhaps before "
                       "it is initialized",
                earlier.warp / cluster.launch.getWarpsPerCta() ==
                        site.warp->cta.rank
                    ? "put a barrier between 'mbarrier.init' and the first use"
                    : "put 'fence.mbarrier_init' and a cluster barrier between "
                      "'mbarrier.init' and the first use");
  if (later.kind == AccessKind::BarrierInit && earlier.kind == later.kind)
    return make(FindingKind::Mbarrier,
                what + " from several threads, which race with each other",
                "let one thread initialize each mbarrier");
  if (isOnBarrier(earlier) && isOnBarrier(later))
    return make(FindingKind::Mbarrier, what + " in a race with " + other,
                "put a barrier after the mbarrier's last use");

  Epoch epoch = earlier.epoch;
  epoch.lanes = conflict->earlierLanes;
  bool lacksOnlyFence =
      !(getNeededViews(earlier, later) & (view::Memory | view::Order)) &&
      knowledge.getKnownToAny(conflict->laterLanes, epoch, view::Memory) ==
          epoch.lanes;
  if (lacksOnlyFence && later.kind == AccessKind::TensorMapRead)
    return make(
        FindingKind::ProxyFence,
        "missing proxy fence: " + what + " as a tensor map, after " + other +
            " wrote it in the generic proxy",
        "follow the write with a release 'fence.proxy.tensormap::generic', "
        "and acquire with another in the CTA that copies");
  if (lacksOnlyFence)
    return make(FindingKind::ProxyFence,
                "missing proxy fence: " + what +
                    " in the async proxy, in a cross-proxy race with " + other +
                    " in the generic proxy",
                "run 'fence.proxy.async' in each thread that made the earlier "
                "access, after it and before the barrier or arrival");
  return make(FindingKind::Race,
              "data race: " + what + ", unordered with " + other,
              getRaceCure());
}

/// One fault makes many pairs of accesses race, but they share an object or a
/// line. Labels play no part, so they change nothing that is reported.
void Checker::Judge::report() {
  const Program &program = cluster.program;
  Place place = conflict->place;
  unsigned variable = 0;
  if (place.region->cta)
    variable =
        llvm::count_if(program.sharedVariables, [&](const Placement &each) {
          return each.offset + each.size <= place.offset;
        });
  if (!checker.racyObjects
           .insert({place.region->cta ? nullptr : place.region, variable})
           .second)
    return;
  auto getLine = [&](const Record &record) {
    Location location = locate(program, program.code[record.pc]);
    return std::pair(location.file, location.line);
  };
  auto lines = {getLine(conflict->earlier), getLine(conflict->later)};
  bool isNew = llvm::none_of(lines, [&](const auto &line) {
    return checker.racyLines.contains(line);
  });
  checker.racyLines.insert(lines);
  if (isNew)
    cluster.report(describeConflict());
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

void Checker::accessed(Warp &warp, const Instruction &instruction,
                       const Access &access) {
  Site site{&warp, &instruction, access.lanes};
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
    if (access.matrix != Access::NoMatrix) {
      // A row's words go to four lanes; transposed, its halves go to eight.
      bool isTransposed = access.matrix == Access::Transposed;
      record.spread = isTransposed ? 2 : 4;
      record.epoch.lanes =
          isTransposed ? 0x11111111u << first % 8 / 2 : 0xFu << first % 8 * 4;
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
  Record record =
      judge.makeRecord(access.kind, access.completion,
                       access.kind == AccessKind::Reduce
                           ? Ordering{Semantics::Relaxed, Scope::Gpu}
                           : Ordering());
  record.isAsyncProxy = true;
  if (access.region->cta && !isMma)
    visit(site, record.epoch, *access.region->cta);
  judge.addSpans(*access.region, access.spans, record);
}

void Checker::useBarrier(const Site &site, Mbarrier &barrier, bool isAsync) {
  Judge judge(*this, site);
  Record record = judge.makeRecord(
      AccessKind::BarrierUse,
      isAsync ? Completion{Completion::Phase, 0, &barrier} : Completion(), {});
  record.isAsyncProxy =
      site.instruction->statement->name.starts_with("cp.") && isAsync;
  Cta &owner = *barrier.place.region->cta;
  if (&owner != &site.warp->cta)
    visit(site, record.epoch, owner);
  judge.add(barrier.place, 8, record);
}
