//===- Phases.cpp - Judges the use of mbarriers ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An mbarrier has only a count and a parity, so three orders must hold for a
// run's pairing of arrivals, phases and waits to be that of every run:
//
// - what counts in a phase comes after the phase before is seen to complete;
// - a wait by parity comes after that too, or it could take the phase before
//   last for the one it wants;
// - a wait comes before the next phase completes, or it could miss its own.
//
// Lanes that wait at one instruction together count as one here.
//
//===----------------------------------------------------------------------===//

#include "Check/Checker.h"
#include "Machine/Report.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet::emulator;
using llvm::formatv;

Checker::PhaseState &Checker::getPhases(const Mbarrier &barrier) {
  PhaseState &state = phases[barrier.id];
  if (state.firstPhase != barrier.firstPhase)
    state = {barrier.firstPhase};
  return state;
}

void Checker::reportPhase(const Site &site, const Mbarrier &barrier,
                          const llvm::Twine &message, const llvm::Twine &cure,
                          const Site &other, const llvm::Twine &note) {
  Finding finding = makeFinding(FindingKind::Mbarrier, site, message, cure);
  finding.object = getObjectName(cluster.launch, barrier.place);
  addNote(finding, other, note);
  addNote(finding, barrier.init,
          "initialized here with a count of " + llvm::Twine(barrier.count));
  cluster.report(std::move(finding));
}

static Site getLast(llvm::ArrayRef<Site> sites) {
  return sites.empty() ? Site() : sites.back();
}

void Checker::signalled(Warp &warp, const Instruction &instruction,
                        LaneMask lanes, Mbarrier &barrier, Signal signal) {
  Site site{&warp, &instruction, lanes};
  Knowledge &knowledge = getKnowledge(warp);
  PhaseState &state = getPhases(barrier);
  Completion completion;
  if (signal.kind == Signal::Deliver)
    completion = {Completion::Phase, 0, &barrier};
  else if (signal.kind == Signal::Commit)
    completion = {Completion::TensorCore, signal.serial};
  useBarrier(site, barrier, completion);
  Epoch previous = getEpoch(barrier, barrier.phase);
  if (barrier.phase && !cluster.hasError() &&
      !knowledge.getKnownToAny(lanes, previous, view::Order) &&
      !(signal.kind == Signal::Commit &&
        excuseSkippedPhase(site, barrier, barrier.phase - 1)))
    reportPhase(
        site, barrier,
        formatv("{0} races with phase {1} of {2}: it counts in phase "
                "{3} here, but no wait orders it after phase {1}, so it "
                "may count there and complete that phase early",
                getShortName(instruction), barrier.phase - 1, describe(barrier),
                barrier.phase),
        "make the count equal all the arrivals of a phase, and reuse "
        "the barrier only after a wait has seen that phase",
        getLast(barrier.earlierArrivals),
        formatv("the last arrival of phase {0}", barrier.phase - 1));

  std::optional<Epoch> &soleCommit = state.soleCommits[barrier.phase % 2];
  soleCommit.reset();
  if (signal.kind == Signal::Expect)
    return addObligation(state.expectations, {knowledge.getEpoch(lanes), site});
  if (signal.kind == Signal::Deliver)
    return knowledge.release(lanes, state.copies, view::Order);
  Clock &near = makeUnique(state.near);
  if (signal.kind == Signal::ArriveAfterCopies) {
    Epoch copies = getEpoch(
        warp, lanes, {Completion::CopyGroup, warp.copies.getOpenSerial()});
    near.add({copies.agent, copies.time, lanes, view::Order | view::Memory});
    return knowledge.release(lanes, near, view::Order);
  }

  if (signal.kind == Signal::Commit) {
    Epoch work = getEpoch(warp, lanes, completion);
    if (barrier.count == 1 && !barrier.bytesExpected && !barrier.bytesIssued)
      soleCommit = work;
    if (const Cta *owner = barrier.place.region->cta; owner != &warp.cta)
      ctas[owner->rank].commits[work.agent] = {
          knowledge.getEpoch(lanes), signal.serial,
          tensorStates[warp.clusterIndex].issued};
    near.add({work.agent, work.time, lanes,
              view::Relaxed | view::Memory | view::AsyncDone});
    return knowledge.release(lanes, near);
  }
  bool isOwn = barrier.place.region->cta == &warp.cta;
  if (isOwn && signal.ordering.releases())
    return knowledge.release(lanes, near);
  Views views = view::Relaxed | (signal.isRemote ? view::AsyncDone : 0);
  if (!isOwn && signal.ordering.scope < Scope::Cluster)
    views &= ~view::TensorInScope;
  knowledge.release(lanes, near, views);
  if (!isOwn && signal.ordering.releases())
    releaseOperands(warp, lanes, near);
  if (isOwn)
    knowledge.releaseFenced(lanes, Scope::Cta, near);
  else if (signal.ordering.scope >= Scope::Cluster &&
           signal.ordering.releases())
    knowledge.release(lanes, makeUnique(state.far));
  else if (signal.ordering.scope >= Scope::Cluster)
    knowledge.releaseFenced(lanes, Scope::Cluster, makeUnique(state.far));
}

void Checker::completedPhase(Mbarrier &barrier) {
  PhaseState &state = getPhases(barrier);
  Clock &near = makeUnique(state.near);
  auto findUnmet = [&](llvm::ArrayRef<Obligation> list) -> const Obligation * {
    const Obligation *unmet = llvm::find_if(list, [&](const Obligation &each) {
      return !(near.getCovered(each.epoch.agent, each.epoch.time, view::Order) &
               each.epoch.lanes);
    });
    return unmet == list.end() || cluster.hasError() ? nullptr : unmet;
  };
  if (const Obligation *late = findUnmet(state.expectations))
    reportPhase(
        late->site, barrier,
        formatv("{0} races with the arrivals of phase {1} of {2}, which "
                "may complete before these bytes are expected",
                getShortName(*late->site.instruction), barrier.phase,
                describe(barrier)),
        "expect the bytes before an arrival of the same phase",
        getLast(barrier.arrivals), "the phase's last arrival");
  near.join(std::exchange(state.copies, {}));
  if (const Obligation *late = findUnmet(state.waits))
    reportPhase(
        late->site, barrier,
        barrier.phase
            ? formatv(
                  "phase overrun: this wait saw phase {0} of {1}, but races "
                  "with the completion of phase {2}; a slower thread would "
                  "miss its phase, or this one wanted the later phase",
                  barrier.phase - 1, describe(barrier), barrier.phase)
                  .str()
            : formatv("this wait passed before any phase of {0} was complete, "
                      "and races with the completion of phase 0",
                      describe(barrier))
                  .str(),
        "check the wait's parity, and make every warp that waits take part in "
        "what lets the next phase complete",
        getLast(barrier.arrivals),
        formatv("the last arrival of phase {0}, which is not ordered after the "
                "wait",
                barrier.phase));
  state.waits.clear();
  state.expectations.clear();
  Epoch done = getEpoch(barrier, barrier.phase + 1);
  near.add({done.agent, done.time, allLanes,
            view::Order | view::Memory | view::AsyncDone});
  state.nearDone = state.near;
  state.farDone = state.far;
}

void Checker::passed(Warp &warp, const Instruction &instruction, LaneMask lanes,
                     Mbarrier &barrier, Ordering ordering, bool byParity) {
  Site site{&warp, &instruction, lanes};
  Knowledge &knowledge = getKnowledge(warp);
  PhaseState &state = getPhases(barrier);
  useBarrier(site, barrier, {});
  if (!isHeeded(instruction))
    return;
  Epoch previous = getEpoch(barrier, barrier.phase - 1);
  if (byParity && barrier.phase > 1 && !cluster.hasError() &&
      !knowledge.getKnownToAny(lanes, previous, view::Order) &&
      !excuseSkippedPhase(site, barrier, barrier.phase - 2))
    reportPhase(site, barrier,
                formatv("this wait saw phase {0} of {1}, but races with phase "
                        "{2}: had it come before that was complete, the same "
                        "parity would have let it pass at once",
                        barrier.phase - 1, describe(barrier),
                        barrier.phase - 2),
                "wait for every phase in turn, and flip the parity each time "
                "the barrier is used",
                getLast(barrier.earlierArrivals),
                formatv("the last arrival of phase {0}", barrier.phase - 1));
  addObligation(state.waits, {knowledge.getEpoch(lanes), site});

  bool reachesFar = ordering.scope >= Scope::Cluster;
  if (ordering.acquires()) {
    knowledge.acquire(lanes, state.nearDone);
    knowledge.acquire(lanes, reachesFar ? state.farDone : nullptr);
    return;
  }
  knowledge.acquire(lanes, state.nearDone, view::Relaxed);
  knowledge.acquireLater(lanes, Scope::Cta, state.nearDone);
  knowledge.acquireLater(lanes, Scope::Cluster,
                         reachesFar ? state.farDone : nullptr);
}
