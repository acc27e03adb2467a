//===- Leniencies.cpp - Races that proven kernels have --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each rule here turns a race into a warning, and is as narrow as the pattern
// of the kernel that needs it. docs/checking.md lists them.
//
//===----------------------------------------------------------------------===//

#include "Check/Judge.h"
#include "Machine/Report.h"
#include "Machine/TensorMemory.h"

using namespace truchet::emulator;

/// Whether an access is to just the word that a `tcgen05.alloc` wrote.
static bool isToTensorAddress(const Record &record, Place place) {
  const Cta *cta = place.region->cta;
  return cta && cta->tensorMemory && llvm::popcount(record.bytes) == 4 &&
         llvm::any_of(cta->tensorMemory->allocations,
                      [&](const TensorMemory::Allocation &each) {
                        return each.resultOffset == place.offset;
                      });
}

/// What follows from `releaseOperands`.
bool Checker::Judge::excuseNarrowHandOver(const Conflict &found,
                                          uint64_t offset) {
  const Record &earlier = found.earlier, &later = found.later;
  if (!region->cta || findUnordered(earlier, later, view::ReadyForPeer, offset))
    return false;
  AgentKind earlierAgent = getKind(earlier.epoch.agent);
  bool isOwnersStore =
      earlierAgent == AgentKind::Warp && earlier.writes() &&
      earlier.warp / cluster.launch.getWarpsPerCta() == region->cta->rank;
  bool isCopy = earlierAgent == AgentKind::Mbarrier && earlier.isAsyncProxy;
  llvm::StringRef cure = "give the remote arrival and its wait .cluster scope";
  if (region->cta != &site.warp->cta) {
    if (getKind(later.epoch.agent) != AgentKind::TensorCore || later.writes() ||
        !(isOwnersStore || isCopy))
      return false;
    warn(found,
         "{0} reads {1} of another CTA, which hands it over by synchronization "
         "of only .cta scope",
         cure, "it is written here");
    return true;
  }
  // Only a copy to another CTA reads shared memory and signals an mbarrier.
  if (!later.writes() || !(isOwnersStore || (isCopy && !earlier.writes())))
    return false;
  warn(found,
       "{0} overwrites {1}, whose last use is ordered before it only through "
       "another CTA, by synchronization of .cta scope",
       cure, "that use");
  return true;
}

static bool editsTensorMap(const Instruction &instruction) {
  return instruction.statement->name.starts_with("tensormap.");
}

bool Checker::Judge::excuseWeakOrder(const Conflict &found, uint64_t offset) {
  const Record &earlier = found.earlier, &later = found.later;
  llvm::StringRef name = site.instruction->statement->name;
  auto isOrdered = [&](Views views) {
    return !findUnordered(earlier, later, views, offset);
  };
  auto excuse = [&](const char *format, llvm::StringRef cure,
                    llvm::StringRef note) {
    warn(found, format, cure, note);
    return true;
  };
  AgentKind laterAgent = getKind(later.epoch.agent);
  if (getKind(earlier.epoch.agent) == AgentKind::CopyGroups &&
      (laterAgent == AgentKind::Mmas || laterAgent == AgentKind::TensorCore) &&
      isOrdered(view::Memory))
    return excuse("{0} reads {1} in the async proxy, with no proxy fence since "
                  "'cp.async' wrote it",
                  "run 'fence.proxy.async' after the wait for the copy",
                  "written here");
  if (later.writes() && isToTensorAddress(earlier, found.place) &&
      isOrdered(view::Memory))
    return excuse(
        "{0} writes {1} in the async proxy, with no proxy fence since "
        "it held an address of tensor memory",
        "run 'fence.proxy.async' after reading the address, or give "
        "it a word of its own",
        "the address is accessed here");
  if (region->cta && later.writes() &&
      editsTensorMap(cluster.program.code[earlier.pc]) &&
      isOrdered(view::Memory))
    return excuse(
        "{0} writes {1} in the async proxy, with no proxy fence since "
        "it held the draft of a tensor map",
        "run 'fence.proxy.async' after 'tensormap.cp_fenceproxy'",
        "the draft is accessed here");

  bool isRemote = region->cta && region->cta != &site.warp->cta;
  if (isRemote && earlier.kind == AccessKind::BarrierInit &&
      later.kind == AccessKind::BarrierUse && isOrdered(view::Order))
    return excuse(
        "{0} uses the mbarrier at {1} of another CTA, but only relaxed "
        "synchronization follows its initialization",
        "put 'fence.mbarrier_init' between 'mbarrier.init' and a "
        "relaxed cluster barrier",
        "the barrier is initialized here");
  if (isRemote && earlier.kind == AccessKind::Read &&
      name.starts_with("clusterlaunchcontrol") && isOrdered(view::Order) &&
      !isOrdered(view::Memory))
    return excuse(
        "{0} overwrites the response at {1} of another CTA, whose read "
        "of it is not released to the cluster",
        "after 'fence.proxy.async', arrive and wait with .cluster scope",
        "the response is read here");
  if (isRemote && earlier.kind == AccessKind::Read &&
      name.starts_with("st.async") && isOrdered(view::Order))
    return excuse("{0} overwrites {1} of another CTA, whose read of it is not "
                  "released to the cluster",
                  "release the slot by an arrival and a wait of .cluster scope",
                  "it is read here");
  if (excuseNarrowHandOver(found, offset))
    return true;

  if (region->cta || later.isAsyncProxy ||
      later.kind == AccessKind::TensorMapRead)
    return false;
  // The ISA itself orders an atomic before whatever follows one that saw it, so
  // the last CTA may reset the counter.
  if (earlier.kind == AccessKind::Atomic &&
      checker.global->tickets.contains(found.place.getAddress()) &&
      isOrdered(view::TicketDrawn))
    return true;
  if (earlier.writes() && !later.writes() && isOrdered(view::BeforeTicket))
    return excuse("{0} reads {1}, which another CTA wrote before it drew a "
                  "ticket, with no fence after this thread's own ticket",
                  "run '__threadfence()' after the atomic too, or give the "
                  "atomic .acq_rel",
                  "it is written here");
  return false;
}

bool Checker::Judge::excuseSameValue(const Conflict &found) {
  if (found.laterLanes & ~unchanged ||
      found.earlier.kind != AccessKind::Write ||
      getKind(found.earlier.epoch.agent) != AgentKind::Warp)
    return false;
  warn(found, "{0} writes {1} in a race with a store of the same value",
       "let one thread store each value", "the other store");
  return true;
}

/// In CUDA's own samples, each CTA stores, fences and draws a ticket, and the
/// last goes on with no fence after its ticket.
void Checker::drawTicket(Warp &warp, LaneMask lanes, Place place) {
  Knowledge &knowledge = getKnowledge(warp);
  if (place.region->cta || !knowledge.hasFenced(Scope::Gpu))
    return;
  Clock fenced, drawn;
  knowledge.releaseFenced(lanes, Scope::Gpu, fenced);
  knowledge.releaseSequenced(lanes, fenced);
  fenced.promote(view::Memory, view::BeforeTicket);
  knowledge.release(lanes, drawn, view::Memory);
  drawn.promote(view::Memory, view::TicketDrawn);
  ClockRef &tickets = global->tickets[place.getAddress()];
  makeUnique(tickets).join(fenced, view::BeforeTicket);
  tickets->join(drawn, view::TicketDrawn);
  knowledge.acquire(lanes, tickets);
}

/// In flash-attn-4, the second CTA of a pair prepares its half of an operand,
/// and tells the first, which issues the MMA, by an arrival of CTA scope.
void Checker::releaseOperands(Warp &warp, LaneMask lanes, Clock &into) {
  if (!warp.cta.tensorMemory)
    return;
  constexpr Views ready = view::FencedShared | view::AsyncDone;
  Clock operands;
  getKnowledge(warp).release(lanes, operands, ready);
  operands.promote(ready, view::ReadyForPeer);
  into.join(operands, view::ReadyForPeer);
}

/// The ISA wants a wait in every phase. flash-attn-4 waits for a commit only if
/// it rescales the sums, but has always seen a later commit of the same thread.
bool Checker::excuseSkippedPhase(const Site &site, const Mbarrier &barrier,
                                 uint32_t phase) {
  const std::optional<Epoch> &commit =
      getPhases(barrier).soleCommits[phase % 2];
  if (!commit ||
      !getKnowledge(*site.warp).getKnownToAny(site.lanes, *commit, view::Order))
    return false;
  llvm::StringRef cure = "wait for every phase of an mbarrier";
  if (warned.insert(cure).second)
    cluster.report(makeFinding(
        FindingKind::Convention, site,
        getShortName(*site.instruction) +
            " follows no wait for an earlier phase of its mbarrier, though a "
            "later commit shows that phase to be complete",
        cure));
  return true;
}

/// Whether a visit is a commit that, before the owner exits, has been issued
/// and has nothing left to wait for. flash-attn-4 releases its last stages so.
bool Checker::isSpareCommit(const CtaState &owner, const Epoch &visit) {
  auto found = owner.commits.find(visit.agent);
  if (found == owner.commits.end() || found->second.serial != visit.time)
    return false;
  const RemoteCommit &commit = found->second;
  auto precedesExit = [&](const Epoch &epoch) {
    return !(epoch.lanes &
             ~owner.atExit.getCovered(epoch.agent, epoch.time, view::Order));
  };
  Epoch earlierCommit{visit.agent, commit.lastOperation + 1, visit.lanes};
  return precedesExit(commit.issue) && precedesExit(earlierCommit);
}
