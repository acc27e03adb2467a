//===- RaceReport.cpp - Words a race --------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Check/Judge.h"
#include "Instructions/Mbarrier.h"
#include "Machine/Report.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet::emulator;
using llvm::formatv;
using llvm::StringRef;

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

static StringRef getBarrierCure(Reach reach) {
  switch (reach) {
  case Reach::Grid:
    return "order the CTAs by a release and an acquire of .gpu scope, or use "
           "atomics, or separate launches";
  case Reach::Cluster:
    return "put a cluster barrier between them, or an mbarrier's arrival and "
           "wait of .cluster scope";
  case Reach::Cta:
    return "put a barrier between them, or an mbarrier's arrival and wait";
  default:
    return "put 'bar.warp.sync' between them: lanes are not ordered by running "
           "together";
  }
}

static constexpr llvm::StringLiteral proxyFenceToo =
    "; and see that 'fence.proxy.async' follows the ordinary access, in its "
    "thread and before the synchronization";

/// What puts an ordinary access before the issue of an asynchronous one.
static std::string getCureBeforeIssue(const Record &issued, Reach reach) {
  std::string cure = getBarrierCure(reach).str();
  if (issued.isAsyncProxy)
    cure += proxyFenceToo;
  return cure;
}

static bool isAsynchronous(const Record &record) {
  return getKind(record.epoch.agent) != AgentKind::Warp;
}

Reach Checker::Judge::getDistance(const Conflict &found) const {
  const Record &earlier = found.earlier, &later = found.later;
  if (getCluster(earlier.epoch.agent) != cluster.linearId)
    return Reach::Grid;
  if (earlier.warp == later.warp)
    return Reach::Warp;
  unsigned perCta = cluster.launch.getWarpsPerCta();
  return earlier.warp / perCta == later.warp / perCta ? Reach::Cta
                                                      : Reach::Cluster;
}

Reach Checker::Judge::getReach(const Conflict &found) const {
  const Record &earlier = found.earlier, &later = found.later;
  if (isAsynchronous(earlier) || earlier.isOnBarrier() || later.isOnBarrier() ||
      (earlier.isStrong && later.isStrong))
    return Reach::None;
  // It is enough to join the lanes of a warp of which one is known.
  Epoch ofWarp{earlier.epoch.agent, earlier.epoch.time, allLanes};
  return knowledge.getKnownToAny(found.laterLanes, ofWarp, view::Memory)
             ? Reach::Warp
             : getDistance(found);
}

StringRef Checker::Judge::getOrderCure() const {
  const Record &earlier = conflict->earlier, &later = conflict->later;
  Epoch epoch = earlier.epoch;
  auto getKnown = [&](LaneMask lanes, Views views) {
    epoch.lanes = lanes;
    return knowledge.getKnownToAny(conflict->laterLanes, epoch, views);
  };
  Reach distance = getDistance(*conflict);
  bool isSameWarp = distance == Reach::Warp;
  if (earlier.isStrong && later.isStrong)
    return "widen the scope of both accesses to include the other thread";
  if (earlier.kind == AccessKind::TensorMapRead)
    return "first wait for the copy's mbarrier, or have the thread that copies "
           "commit and run 'cp.async.bulk.wait_group.read', then synchronize "
           "with it";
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
  case AgentKind::TensorCore:
    return "have the thread that issues it run 'tcgen05.commit', and wait for "
           "that phase of the mbarrier before reusing the buffer";
  case AgentKind::Mbarrier:
    return "wait on the copy's mbarrier first, with the parity of the copy's "
           "phase";
  default:
    break;
  }
  if (isSameWarp && earlier.pc == later.pc && later.writes() &&
      earlier.epoch.time == later.epoch.time)
    return "let one lane write each address";
  if (!isSameWarp && getKnown(allLanes, view::Memory))
    return "only another lane of that warp synchronizes with this thread: put "
           "'bar.warp.sync' before it does, or let every lane arrive";
  return getBarrierCure(distance);
}

/// Names all that is missing, so that the cure is enough by itself.
std::string Checker::Judge::getRaceCure() const {
  const Record &earlier = conflict->earlier, &later = conflict->later;
  std::string cure = getOrderCure().str();
  if (earlier.pc == later.pc && later.kind == AccessKind::Write &&
      getReach(*conflict) > Reach::Warp)
    cure = "let one thread write each address, or " + cure;
  Views views = getNeededViews(earlier, later);
  if (views & (view::FencedShared | view::FencedGlobal))
    cure += proxyFenceToo;
  if (views & view::MapAcquired)
    cure +=
        "; and see that both halves of 'fence.proxy.tensormap::generic' lie "
        "between them";
  // The warp that issues may only have run ahead of this one.
  Reach distance = getDistance(*conflict);
  if (isAsynchronous(earlier) && !isAsynchronous(later) &&
      later.pc < earlier.pc && earlier.kind != AccessKind::TensorMapRead &&
      distance != Reach::Warp)
    cure += "; or if this access is meant to come first, " +
            getCureBeforeIssue(earlier, distance);
  return cure;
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
    Finding finding = word(*conflict, kind, message, cure, note);
    finding.reach = getReach(*conflict);
    return finding;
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
                getInitCure(*site.warp, *conflict->place.region->cta));
  if (later.kind == AccessKind::BarrierInit && earlier.kind == later.kind)
    return make(FindingKind::Mbarrier,
                what + " from several threads, which race with each other",
                "let one thread initialize each mbarrier");
  if (earlier.isOnBarrier() && later.isOnBarrier())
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
  if (earlier.kind == AccessKind::TensorMapRead)
    note = other +
           " reads it here as its tensor map, at any time until it is done";
  return make(FindingKind::Race,
              "data race: " + what + ", unordered with " + other,
              getRaceCure());
}

/// Tells of a pair of lines again, if the barrier that they are `known` to lack
/// would not span this conflict's threads.
void Checker::Judge::reportIfFurther(Reach &known) {
  const Record &earlier = conflict->earlier;
  bool hasRunAhead =
      isAsynchronous(earlier) && !isAsynchronous(conflict->later);
  Reach reach = hasRunAhead ? getDistance(*conflict) : getReach(*conflict);
  if (known == Reach::None || reach <= known)
    return;
  Finding finding = describeConflict();
  known = finding.reach = reach;
  if (hasRunAhead)
    finding.cure = getCureBeforeIssue(earlier, reach);
  cluster.report(std::move(finding));
}

/// One fault makes many pairs of accesses race, but they share an object or a
/// line. Labels play no part, so they change nothing that is reported.
void Checker::Judge::report() {
  // The access was out of bounds, and has been reported as that.
  if (cluster.isStopped())
    return;
  const Program &program = cluster.program;
  Place place = conflict->place;
  unsigned variable = 0;
  if (place.region->cta)
    variable =
        llvm::count_if(program.sharedVariables, [&](const Placement &each) {
          return each.offset + each.size <= place.offset;
        });
  std::pair<const Region *, unsigned> object = {
      place.region->cta ? nullptr : place.region, variable};
  auto getLine = [&](const Record &record) {
    Location location = locate(program, program.code[record.pc]);
    return std::pair(location.file, location.line);
  };
  std::set<std::pair<std::string, unsigned>> lines = {
      getLine(conflict->earlier), getLine(conflict->later)};
  if (auto known = checker.reaches.find(lines);
      known != checker.reaches.end()) {
    if (cluster.hasError())
      checker.racyObjects.insert(object);
    return reportIfFurther(known->second);
  }
  if (!checker.racyObjects.insert(object).second)
    return;
  bool isNew = llvm::none_of(lines, [&](const auto &line) {
    return checker.racyLines.contains(line);
  });
  if (!isNew)
    return checker.racyLines.insert(lines.begin(), lines.end());
  Finding finding = describeConflict();
  // A suppressed race must not stand for others on its lines or its object.
  if (Monitor *monitor = cluster.launch.options.monitor;
      monitor && monitor->suppresses(finding)) {
    checker.racyObjects.erase(object);
    checker.reaches[lines] = Reach::None;
    return;
  }
  checker.racyLines.insert(lines.begin(), lines.end());
  checker.reaches[lines] = getReach(*conflict);
  cluster.report(std::move(finding));
}
