//===- Hang.cpp - Tells who waits for what --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Report.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

namespace {
/// The warps of one CTA that wait at one instruction for one thing.
struct Waiter {
  Site site;
  Wait wait;
  uint32_t warps;
};

/// How likely a wait is to be the cause of a hang rather than its effect.
enum class Blame { Follows, Possible, Likely, Certain };

struct Explanation {
  Blame blame;
  std::string awaited;
  std::string cure;
  FindingKind kind = FindingKind::Hang;
  const Mbarrier *barrier = nullptr;
};
} // namespace

static void collectWaiters(const Cluster &cluster,
                           std::vector<Waiter> &waiters) {
  auto add = [&](const Warp &warp, const Path &path) {
    Site site{&warp, &cluster.program.code[path.pc], path.lanes};
    for (Waiter &other : waiters)
      if (other.site.instruction == site.instruction &&
          &other.site.warp->cta == &warp.cta &&
          other.wait.place.offset == path.wait->place.offset) {
        other.warps |= 1u << warp.index;
        return;
      }
    waiters.push_back({site, *path.wait, 1u << warp.index});
  };
  for (const Warp &warp : cluster.warps) {
    LaneMask told = 0;
    if (warp.live && warp.lastIdle && warp.lastIdleEvents == cluster.events) {
      add(warp, *warp.lastIdle);
      told = warp.lastIdle->lanes;
    }
    for (const Path &path : warp.paths)
      if (path.wait && path.lanes & ~told)
        add(warp, path);
  }
}

static Explanation explainMbarrier(const Mbarrier &barrier) {
  Explanation result{Blame::Possible};
  result.barrier = &barrier;
  int64_t missingBytes = barrier.bytesExpected - barrier.bytesIssued;
  result.awaited = formatv(
      "phase {0} of {1}, which lacks {2} of {3} and {4}", barrier.phase,
      describe(barrier), barrier.pending, plural(barrier.count, "arrival"),
      missingBytes > 0
          ? formatv("{0} of {1} bytes", missingBytes, barrier.bytesExpected)
                .str()
          : "no bytes");
  if (!barrier.pending) {
    result.blame = Blame::Certain;
    result.cure = "expect as many bytes as the copies deliver";
    return result;
  }
  if (barrier.pending < barrier.count || barrier.bytesExpected)
    result.blame = Blame::Likely;
  result.cure =
      barrier.bytesExpected && barrier.arrivals.empty()
          ? "expecting bytes is no arrival: use "
            "'mbarrier.arrive.expect_tx', or arrive as well"
      : barrier.arrivals.empty()
          ? "in a ring, produce and consume equally many stages; otherwise "
            "make a thread arrive, or wait for the other parity"
          : "make the barrier's count equal the arrivals of a phase";
  return result;
}

static Explanation explainLanes(const Waiter &waiter) {
  const Warp &warp = *waiter.site.warp;
  std::string awaited = "lanes " + formatRanges(waiter.wait.value);
  bool allWaitForLanes = llvm::all_of(warp.paths, [](const Path &path) {
    return path.wait && path.wait->kind == Wait::Lanes;
  });
  if (!allWaitForLanes)
    return {Blame::Follows, awaited + " of the warp"};
  return {Blame::Certain, awaited + " of the warp, which went another way",
          "make every lane that takes part reach this instruction",
          FindingKind::Divergence};
}

static Explanation explain(const Waiter &waiter) {
  const Warp &warp = *waiter.site.warp;
  const Cluster &cluster = warp.cluster;
  const Wait &wait = waiter.wait;
  switch (wait.kind) {
  case Wait::Lanes:
    return explainLanes(waiter);
  case Wait::NamedBarrier: {
    const NamedBarrier &barrier = warp.cta.namedBarriers[wait.value];
    unsigned expected = barrier.expected
                            ? barrier.expected
                            : llvm::popcount(warp.cta.liveWarps) * warpSize;
    return {barrier.expected ? Blame::Possible : Blame::Follows,
            formatv("barrier {0}, where {1} of {2} threads have arrived (warps "
                    "{3})",
                    wait.value, barrier.getThreadsArrived(), expected,
                    formatRanges(barrier.arrived)),
            "make the barrier's count equal the threads that reach it"};
  }
  case Wait::ClusterBarrier: {
    auto missing = llvm::count_if(cluster.warps, [&](const Warp &other) {
      return other.live && other.clusterArrivals <= cluster.barrierGeneration;
    });
    return {Blame::Follows,
            "the cluster barrier, which lacks " + plural(missing, "warp"),
            "make every thread of the cluster arrive"};
  }
  case Wait::Mbarrier:
    return explainMbarrier(
        wait.place.region->cta->mbarriers.at(wait.place.offset));
  case Wait::Registers:
    return {Blame::Certain,
            formatv("{0} registers a thread, up from {1}, but the CTA's "
                    "register pool has {2} free of the {3} that this takes",
                    wait.value, warp.registerCount, warp.cta.freeRegisters,
                    (wait.value - warp.registerCount) * 4 * warpSize),
            "have other warpgroups give back more with 'setmaxnreg.dec', or "
            "ask for fewer"};
  case Wait::Warpgroup:
    return {Blame::Follows, "the rest of the warpgroup to issue its wgmma",
            "make all four warps of the warpgroup run each wgmma"};
  case Wait::Peer:
    return {
        Blame::Possible,
        formatv("a warp of rank {0}, its peer, to do the same", wait.value),
        "with .cta_group::2, have one warp of each CTA allocate, relinquish "
        "and deallocate, on the same side of every barrier"};
  case Wait::Columns:
    return {Blame::Certain,
            formatv("{0} free columns of tensor memory, of {1} in all",
                    wait.value, tensorColumns),
            "allocate in one warp only, and no more than there is"};
  case Wait::Change:
    return {Blame::Possible,
            "a change at " + describe(cluster.launch, wait.place) +
                ", spinning on a value that no running thread writes",
            "check the value that the loop waits for, and who writes it"};
  }
  llvm_unreachable("unknown wait");
}

static std::string getSentence(const Waiter &waiter,
                               const Explanation &explanation) {
  bool isOne = llvm::has_single_bit(waiter.warps);
  return formatv("{0} {1} {2} at {3} for {4}", isOne ? "warp" : "warps",
                 formatRanges(waiter.warps), isOne ? "waits" : "wait",
                 getShortName(*waiter.site.instruction), explanation.awaited);
}

static void addBarrierNotes(Finding &finding, const Mbarrier &barrier) {
  addNote(finding, barrier.init,
          "initialized here with a count of " + llvm::Twine(barrier.count));
  if (barrier.bytesExpected)
    addNote(finding, barrier.lastExpect,
            "expects " + plural(barrier.bytesExpected, "byte") + " in all");
  if (barrier.bytesIssued)
    addNote(finding, barrier.lastCopy,
            "copies deliver " + plural(barrier.bytesIssued, "byte") +
                " in all");
  if (!barrier.arrivals.empty())
    addNote(finding, barrier.arrivals.back(), "the phase's latest arrival");
  else if (!barrier.earlierArrivals.empty())
    addNote(finding, barrier.earlierArrivals.back(),
            "the phase before got its last arrival from here");
}

Finding emulator::describeHang(llvm::ArrayRef<Cluster *> clusters,
                               uint64_t clustersNotStarted) {
  constexpr size_t maxClusters = 8, maxOthers = 8;
  std::vector<Waiter> waiters;
  for (const Cluster *cluster : clusters.take_front(maxClusters))
    collectWaiters(*cluster, waiters);
  if (waiters.empty())
    return describeEndlessLoop(*clusters.front());
  std::vector<std::pair<Waiter, Explanation>> told;
  for (const Waiter &waiter : waiters)
    told.emplace_back(waiter, explain(waiter));

  auto &[waiter, explanation] =
      *llvm::max_element(told, [](const auto &a, const auto &b) {
        return a.second.blame < b.second.blame;
      });
  Finding finding = makeFinding(explanation.kind, waiter.site,
                                "deadlock: " + getSentence(waiter, explanation),
                                explanation.cure);
  if (waiter.wait.place.region)
    finding.object = getObjectName(clusters[0]->launch, waiter.wait.place);
  if (explanation.barrier)
    addBarrierNotes(finding, *explanation.barrier);
  std::vector<const Instruction *> seen = {waiter.site.instruction};
  for (auto &[other, reason] : told) {
    if (seen.size() > maxOthers ||
        llvm::is_contained(seen, other.site.instruction))
      continue;
    seen.push_back(other.site.instruction);
    addNote(finding, other.site, getSentence(other, reason));
  }
  if (clustersNotStarted)
    finding.cure =
        formatv("{0} cannot start while the {1} resident spin; do not wait for "
                "a CTA that may not have started",
                plural(clustersNotStarted, "more cluster"), clusters.size());
  return finding;
}

Finding emulator::describeEndlessLoop(const Cluster &cluster) {
  Site site;
  for (const Warp &warp : llvm::reverse(cluster.warps))
    for (const Path &path : warp.paths)
      if (!site.warp || !path.wait)
        site = {&warp, &cluster.program.code[path.pc], path.lanes};
  if (!site.warp)
    site = cluster.ctas.front().exit;
  uint64_t limit = cluster.launch.options.limits.instructions;
  if (cluster.work <= limit)
    return makeFinding(FindingKind::Hang, site,
                       "endless loop: the threads keep running here, and "
                       "nothing changes",
                       "check the loop's exit condition; to wait for another "
                       "thread, read with a relaxed or an acquire load");
  return makeFinding(
      FindingKind::Hang, site,
      "endless loop: still running here at the limit of " + llvm::Twine(limit) +
          " instructions a cluster",
      "check the loop's exit condition; if the work is real, spread it over "
      "more CTAs");
}
