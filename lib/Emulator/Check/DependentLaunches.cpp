//===- DependentLaunches.cpp - Races between launches ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// With programmatic stream serialization, a launch may begin before the one
// before it has ended. Nothing that the earlier one does is ordered before the
// later one's `griddepcontrol.wait`: `launch_dependents` publishes nothing.
//
// The launches still run one after another here. The histories that judged one
// are kept until the next, which looks up each access that no wait precedes.
//
//===----------------------------------------------------------------------===//

#include "Check/Checker.h"
#include "Machine/Report.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet::emulator;
using llvm::formatv;

static Epoch getEndOfEarlierLaunches() {
  return {makeAgent(0, AgentKind::EarlierLaunches, 0), 1, allLanes};
}

void RunningLaunches::forget(const Region &region) {
  for (const std::shared_ptr<Footprint> &footprint : footprints)
    footprint->histories.erase(&region);
}

/// The wait makes memory visible to the whole grid, so any synchronization
/// hands it on.
void Checker::awaitedLaunches(Warp &warp, LaneMask lanes) {
  if (!getOverlapping(warp, lanes))
    return;
  Epoch end = getEndOfEarlierLaunches();
  auto clock = std::make_shared<Clock>();
  clock->add({end.agent, end.time, end.lanes, view::Order});
  getKnowledge(warp).acquire(lanes, clock);
  ctas[warp.cta.rank].hasAwaitedLaunches = true;
}

/// The first thread to get here speaks for its CTA.
void Checker::launchedDependents(Warp &warp, LaneMask lanes) {
  if (!lanes)
    return;
  global->footprint->letsNextStartEarly = true;
  ctas[warp.cta.rank].hasTriggeredEarly |= getOverlapping(warp, lanes) != 0;
}

/// The next launch starts only when every CTA has allowed it or has exited. So
/// one CTA that waits before that keeps it from overlapping the earlier ones.
void Checker::retireEarlierLaunches(const CtaState &exited) {
  if (exited.hasAwaitedLaunches && !exited.hasTriggeredEarly)
    std::call_once(global->earlierAreOver,
                   [&] { global->running->footprints = {global->footprint}; });
}

LaneMask Checker::getOverlapping(const Warp &warp, LaneMask lanes) {
  const Knowledge &knowledge = getKnowledge(warp);
  auto areAfter = [&](LaneMask some) {
    return knowledge.getKnownToAll(some, getEndOfEarlierLaunches(),
                                   view::Order);
  };
  if (global->earlier.footprints.empty() || areAfter(lanes))
    return 0;
  for (unsigned lane : LanesOf{lanes})
    if (areAfter(laneBit(lane)))
      lanes &= ~laneBit(lane);
  return lanes;
}

static bool conflicts(const Footprint &footprint, const Record &earlier,
                      AccessKind kind, Ordering ordering) {
  if (earlier.isStrong && earlier.scope == Scope::Gpu && ordering.isStrong() &&
      ordering.scope == Scope::Gpu)
    return false;
  // Without a trigger its CTAs have exited, but their writes may not be
  // visible.
  return earlier.writes() ||
         (kind < AccessKind::Read && footprint.letsNextStartEarly);
}

static Finding describeOverlap(const Site &site, Place place, AccessKind kind,
                               const Footprint &footprint,
                               const Record &earlier, bool isPrevious) {
  const Launch &launch = site.warp->cluster.launch;
  const Program &program = footprint.program;
  const Instruction &other = program.code[earlier.pc];
  std::string cure = "run 'griddepcontrol.wait' before this access, in this "
                     "thread or in one that it synchronizes with";
  if (!isPrevious)
    cure += "; the launch between them does not wait before it lets this one "
            "start";
  Finding finding = makeFinding(
      FindingKind::Race, site,
      formatv("data race: {0} {1} {2}, unordered with {3} of {4} launch",
              getShortName(*site.instruction),
              kind < AccessKind::Read ? "writes" : "reads",
              describe(launch, place), getShortName(other),
              isPrevious ? "the previous" : "an earlier"),
      cure);
  finding.object = getObjectName(launch, place);
  addNote(
      finding, program, other,
      {locate(program, other),
       formatv("{0} {1} it here, in '{2}'", getShortName(other),
               earlier.writes() ? "writes" : "reads", program.entry->name)});
  return finding;
}

void Checker::judgeOverlap(const Site &site, Region &region, Span span,
                           AccessKind kind, Ordering ordering) {
  if (region.space != Space::Global || overlapping.contains(site.instruction))
    return;
  // Granules are aligned as addresses are.
  uint64_t skew = region.base % granuleBytes;
  uint64_t end = span.offset + skew + span.size;
  llvm::ArrayRef<std::shared_ptr<Footprint>> footprints =
      global->earlier.footprints;
  for (const std::shared_ptr<Footprint> &footprint :
       llvm::reverse(footprints)) {
    auto history = footprint->histories.find(&region);
    if (history == footprint->histories.end())
      continue;
    for (uint64_t at = span.offset + skew, next = 0; at < end; at = next) {
      uint64_t granule = llvm::alignDown(at, granuleBytes);
      next = std::min(granule + granuleBytes, end);
      unsigned bytes = ((1u << (next - at)) - 1) << (at - granule);
      for (const Record &earlier : history->second->find(at)) {
        unsigned both = earlier.bytes & bytes;
        if (!both || !conflicts(*footprint, earlier, kind, ordering))
          continue;
        overlapping.insert(site.instruction);
        Place place{&region, granule + llvm::countr_zero(both) - skew};
        return cluster.report(describeOverlap(site, place, kind, *footprint,
                                              earlier,
                                              footprint == footprints.back()));
      }
    }
  }
}
