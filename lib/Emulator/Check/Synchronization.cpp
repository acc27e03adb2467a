//===- Synchronization.cpp - Builds happens-before ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Check/Check.h"
#include "Check/Checker.h"
#include "Instructions/Barriers.h"
#include "Machine/Report.h"

#include "llvm/ADT/TinyPtrVector.h"
#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

static constexpr Views asyncViews =
    view::Order | view::Memory | view::AsyncDone;

static llvm::BitVector findUsedSlots(const Program &program) {
  std::vector<llvm::TinyPtrVector<const Instruction *>> computers(
      program.getNumSlots());
  llvm::BitVector used(program.getNumSlots());
  llvm::SmallVector<Slot> pending;
  auto useOperands = [&](const Instruction &instruction) {
    pending.push_back(instruction.guard);
    llvm::append_range(pending, instruction.uses);
  };
  for (const Instruction &instruction : program.code) {
    if (instruction.execute)
      useOperands(instruction);
    else
      for (Slot slot : instruction.defs)
        computers[slot].push_back(&instruction);
  }
  while (!pending.empty()) {
    Slot slot = pending.pop_back_val();
    if (used[slot])
      continue;
    used.set(slot);
    for (const Instruction *instruction : computers[slot])
      useOperands(*instruction);
  }
  return used;
}

GlobalState::GlobalState(const Launch &launch)
    : usedSlots(findUsedSlots(launch.program)), deferredLoads(launch.program),
      footprint(std::make_shared<Footprint>(launch.program)) {
  for (const std::unique_ptr<Region> &region : launch.memory.getStretches())
    if (region && region->space == Space::Global)
      footprint->histories[region.get()] =
          std::make_unique<History>(region->size + 256);
}

void emulator::checkOrdering(Launch &launch, RunningLaunches &running) {
  // A chain of launches that never wait must not hold ever more memory.
  constexpr size_t maxRunning = 8;
  auto global = std::make_shared<GlobalState>(launch);
  global->earlier = running;
  global->running = &running;
  if (running.footprints.size() == maxRunning)
    running.footprints.erase(running.footprints.begin());
  running.footprints.push_back(global->footprint);
  launch.observers.push_back([global](Cluster &cluster) {
    return std::make_unique<Checker>(cluster, global);
  });
}

Checker::Checker(Cluster &cluster, std::shared_ptr<GlobalState> global)
    : cluster(cluster), global(std::move(global)),
      tensorStates(cluster.warps.size()) {
  for (const Warp &warp : cluster.warps)
    warps.emplace_back(getAgent(AgentKind::Warp, warp.clusterIndex));
  for (const Cta &cta : cluster.ctas)
    ctas.emplace_back(cta.shared.size);
}

Epoch Checker::getEpoch(const Warp &warp, LaneMask lanes,
                        Completion completion) {
  auto inGroup = [&](AgentKind kind, unsigned number) {
    return Epoch{getAgent(kind, number), completion.serial, lanes};
  };
  switch (completion.kind) {
  case Completion::Immediate:
    return getKnowledge(warp).getEpoch(lanes);
  case Completion::CopyGroup:
    return inGroup(AgentKind::CopyGroups, warp.clusterIndex);
  case Completion::BulkGroupRead:
    return inGroup(AgentKind::BulkReads, warp.clusterIndex);
  case Completion::BulkGroup:
    return inGroup(AgentKind::BulkGroups, warp.clusterIndex);
  case Completion::MmaGroup:
    return inGroup(AgentKind::Mmas, warp.clusterIndex - warp.index % 4);
  case Completion::TensorLoads:
    return inGroup(AgentKind::TensorLoads, warp.clusterIndex);
  case Completion::TensorStores:
    return inGroup(AgentKind::TensorStores, warp.clusterIndex);
  case Completion::TensorCore:
    return inGroup(AgentKind::TensorCore, warp.clusterIndex);
  case Completion::Phase:
    return getEpoch(*completion.barrier, completion.barrier->phase + 1, lanes);
  }
  llvm_unreachable("unknown completion");
}

void Checker::addObligation(std::vector<Obligation> &list, Obligation added) {
  for (Obligation &old : list)
    if (old.epoch.agent == added.epoch.agent &&
        old.epoch.lanes == added.epoch.lanes) {
      old = added;
      return;
    }
  list.push_back(added);
}

//===----------------------------------------------------------------------===//
// Within a warp and a warpgroup
//===----------------------------------------------------------------------===//

void Checker::fenced(Warp &warp, LaneMask lanes, Fence fence,
                     Ordering ordering) {
  if (fence == Fence::TensorBefore || fence == Fence::TensorAfter)
    return fencedTensor(warp, lanes, fence);
  hasSequentialFence |= fence == Fence::Sequential;
  getKnowledge(warp).fence(lanes, fence, ordering);
}

void Checker::met(Warp &warp, LaneMask lanes, bool ordersMemory) {
  getKnowledge(warp).meet(lanes, warp.live, ordersMemory);
}

void Checker::awaitedCopies(Warp &warp, LaneMask lanes, Completion completion) {
  Epoch epoch = getEpoch(warp, lanes, completion);
  bool isBulk = completion.kind != Completion::CopyGroup;
  getKnowledge(warp).learn(
      {epoch.agent, epoch.time, lanes,
       isBulk ? asyncViews : Views(view::Order | view::Memory)});
  if (completion.kind == Completion::BulkGroup)
    awaitedCopies(warp, lanes, {Completion::BulkGroupRead, completion.serial});
}

void Checker::issuedMma(Warp &warp, const Instruction &,
                        const MmaIssue &issue) {
  WarpgroupState &group = getWarpgroup(warp);
  if (issue.serial - group.first == group.issues.size())
    group.issues.push_back(std::make_shared<Clock>());
  getKnowledge(warp).release(allLanes,
                             *group.issues[issue.serial - group.first]);
}

void Checker::awaitedMmas(Warp &warp, uint32_t serial) {
  WarpgroupState &group = getWarpgroup(warp);
  if (serial <= group.awaited[warp.index % 4])
    return;
  ClockRef &clock = group.issues[serial - group.first];
  Epoch epoch = getEpoch(warp, allLanes, {Completion::MmaGroup, serial});
  makeUnique(clock).add({epoch.agent, serial, allLanes, asyncViews});
  getKnowledge(warp).acquire(allLanes, clock);
  group.awaited[warp.index % 4] = serial;
  for (; group.first <= *llvm::min_element(group.awaited); ++group.first)
    group.issues.pop_front();
}

//===----------------------------------------------------------------------===//
// Named and cluster barriers
//===----------------------------------------------------------------------===//

void Checker::arrived(Warp &warp, const Instruction &instruction,
                      NamedBarrier &barrier, bool hasCount) {
  NamedState &state = ctas[warp.cta.rank].named[barrier.id];
  Knowledge &knowledge = getKnowledge(warp);
  Site site{&warp, &instruction, warp.live};
  auto report = [&](FindingKind kind, const llvm::Twine &message,
                    llvm::StringRef cure, const Site &other,
                    llvm::StringRef note) {
    Finding finding = makeFinding(kind, site, message, cure);
    finding.object = "barrier " + std::to_string(barrier.id);
    addNote(finding, other, note);
    cluster.report(std::move(finding));
  };
  Epoch previous{
      getAgent(AgentKind::NamedBarrier, warp.cta.rank * 16 + barrier.id),
      barrier.generation, allLanes};
  if (cluster.hasError()) {
    // What follows from a fault is not worth wording.
  } else if (!hasCount && !isClusterWait(instruction) &&
             instruction.meeting == Meeting::Aligned &&
             barrier.firstArrival.instruction->statement !=
                 instruction.statement) {
    report(FindingKind::Divergence,
           formatv("warps reach barrier {0} at different instructions, but "
                   "{1} without a count needs the whole CTA at the same one",
                   barrier.id, getShortName(instruction)),
           "move the barrier out of the branch, or use 'barrier.sync', or give "
           "a count",
           barrier.firstArrival, "another warp waits here");
  } else if (state.awaited.warp &&
             !knowledge.getKnownToAny(warp.live, previous, view::Order)) {
    llvm::StringRef cure =
        "give each group of warps its own barrier, and let a warp that only "
        "arrives wait for something before it arrives again";
    if (isClusterWait(instruction) || isClusterWait(*state.awaited.instruction))
      cure = barrierZeroCure;
    report(FindingKind::NamedBarrier,
           formatv("this arrival at barrier {0} races with the barrier's "
                   "previous use: nothing orders it after that, so it may be "
                   "counted there",
                   barrier.id),
           cure, state.awaited, "an arrival of the previous use");
  }
  // The ISA promises only what the cluster barrier's own arrival released.
  if (isClusterWait(instruction))
    return;
  knowledge.release(warp.live, makeUnique(state.clock), view::All,
                    state.joined.get());
  if (const ClockRef *common = knowledge.getCommonClock())
    state.joined = *common;
}

void Checker::completed(Cta &cta, NamedBarrier &barrier) {
  NamedState &state = ctas[cta.rank].named[barrier.id];
  makeUnique(state.clock)
      .add({getAgent(AgentKind::NamedBarrier, cta.rank * 16 + barrier.id),
            barrier.generation + 1, allLanes, view::Order});
  for (unsigned index : LanesOf{barrier.waiting}) {
    Knowledge &knowledge = getKnowledge(*cta.warps[index]);
    // Only a warp that has released to the clock may take it for its own.
    if (isClusterWait(*barrier.firstArrival.instruction))
      knowledge.acquire(allLanes, state.clock);
    else
      knowledge.adopt(allLanes, state.clock);
  }
  state = {.awaited = barrier.waiting ? barrier.firstArrival : Site()};
}

void Checker::arrivedAtCluster(Warp &warp, Ordering ordering) {
  Knowledge &knowledge = getKnowledge(warp);
  Clock &clock = makeUnique(clusterBarrier);
  knowledge.release(warp.live, clock,
                    ordering.releases()
                        ? Views(view::All)
                        : Views(view::Relaxed | view::InitFenced));
  if (!ordering.releases())
    knowledge.releaseFenced(warp.live, Scope::Cluster, clock);
}

void Checker::completedCluster() {
  clusterBarrierDone = std::exchange(clusterBarrier, nullptr);
}

void Checker::passedCluster(Warp &warp, LaneMask lanes) {
  getKnowledge(warp).acquire(lanes, clusterBarrierDone);
}

//===----------------------------------------------------------------------===//
// Release and acquire through memory
//===----------------------------------------------------------------------===//

/// Two threads synchronize only if each is in the other's scope. So a release
/// leaves a clock for every scope up to its own, and an acquire takes the same.
void Checker::acquireAt(Warp &warp, LaneMask lanes, Place place,
                        Ordering ordering) {
  std::array<ClockRef, numScopes> clocks;
  if (auto it = released.find(place.getAddress()); it != released.end())
    clocks = {it->second.byCta.lookup(warp.cta.rank), it->second.inCluster};
  if (!place.region->cta)
    clocks.back() = global->released.lookup(place.getAddress()).first;
  Knowledge &knowledge = getKnowledge(warp);
  for (unsigned scope = 0; scope <= unsigned(ordering.scope); ++scope) {
    if (ordering.acquires())
      knowledge.acquire(lanes, clocks[scope]);
    else
      knowledge.acquireLater(lanes, Scope(scope), clocks[scope]);
  }
}

void Checker::releaseAt(Warp &warp, LaneMask lanes, Place place,
                        const Access &access) {
  Knowledge &knowledge = getKnowledge(warp);
  Agent self = knowledge.getEpoch(lanes).agent;
  uint64_t address = place.getAddress();
  // An atomic carries earlier releases on; another thread's store ends them.
  if (access.kind == AccessKind::Write) {
    if (auto it = released.find(address);
        it != released.end() && it->second.lastWriter != self)
      released.erase(it);
    if (!place.region->cta && global->released.lookup(address).second != self)
      global->released.erase(address);
  }
  Scope widest = std::min(access.ordering.scope,
                          place.region->cta ? Scope::Cluster : Scope::Gpu);
  for (Scope scope : {Scope::Cta, Scope::Cluster, Scope::Gpu}) {
    if (scope > widest || !(access.ordering.releases() ||
                            knowledge.hasFenced(scope) || hasSequentialFence))
      return;
    ClockRef *clock = nullptr;
    if (scope == Scope::Gpu) {
      auto &[forAll, lastWriter] = global->released[address];
      lastWriter = self;
      clock = &forAll;
    } else {
      Released &here = released[address];
      here.lastWriter = self;
      clock =
          scope == Scope::Cta ? &here.byCta[warp.cta.rank] : &here.inCluster;
    }
    if (access.ordering.releases())
      knowledge.release(lanes, makeUnique(*clock));
    else
      knowledge.releaseFenced(lanes, scope, makeUnique(*clock));
    if (hasSequentialFence && !access.ordering.releases())
      knowledge.releaseSequenced(lanes, **clock);
  }
}

//===----------------------------------------------------------------------===//
// The lifetime of shared memory
//===----------------------------------------------------------------------===//

static constexpr llvm::StringLiteral outliveCure =
    "end the kernel with a cluster barrier, or have the owner wait for every "
    "remote arrival and copy";

void Checker::visit(const Site &site, const Epoch &epoch, Cta &owner) {
  const Warp &warp = *site.warp;
  addObligation(ctas[owner.rank].visitors, {epoch, site});
  if (&owner == &warp.cta || cluster.hasError())
    return;
  Agent first = getAgent(AgentKind::Warp, owner.warps.front()->clusterIndex);
  bool hasLeft = !owner.liveWarps;
  if (getKnowledge(warp).knowsAny(first, first + owner.warps.size())) {
    if (!hasLeft)
      return;
    Finding finding = makeFinding(
        FindingKind::Lifetime, site,
        formatv("{0} reaches the shared memory of rank {1}, but nothing orders "
                "it before that CTA's exit",
                getShortName(*site.instruction), owner.rank),
        outliveCure);
    addNote(finding, owner.exit, "the CTA's last thread exits here");
    return cluster.report(std::move(finding));
  }
  cluster.report(makeFinding(
      FindingKind::Lifetime, site,
      formatv("{0} reaches the shared memory of rank {1}, which may not have "
              "started yet",
              getShortName(*site.instruction), owner.rank),
      "put a cluster barrier before the first access to another CTA"));
}

void Checker::exited(Warp &warp, const Instruction &, LaneMask lanes) {
  CtaState &state = ctas[warp.cta.rank];
  bool isAlone = ctas.size() == 1;
  // Alone, only asynchronous work can be outstanding, and it was issued before
  // anything that waited for it.
  if (isAlone && state.visitors.empty())
    return;
  getKnowledge(warp).release(lanes, state.atExit, view::Order);
  if (!isAlone)
    getKnowledge(warp).release(lanes, makeUnique(clusterBarrier), view::Order);
}

static void checkRegisterChanges(const Cta &cta) {
  for (const Warp *warp : cta.warps) {
    const std::vector<Site> &changes =
        cta.warpgroups[warp->index / 4].registerChanges;
    if (warp->registerChanges < changes.size())
      return cta.cluster.report(
          makeFinding(FindingKind::Divergence, changes[warp->registerChanges],
                      formatv("warp {0} of the same warpgroup exits without "
                              "running this 'setmaxnreg'",
                              warp->index),
                      "run the same 'setmaxnreg' in all four warps"));
  }
}

void Checker::exitedCta(Cta &cta, const Instruction &) {
  checkRegisterChanges(cta);
  CtaState &state = ctas[cta.rank];
  retireEarlierLaunches(state);
  for (const Obligation &visitor : state.visitors) {
    const auto &[epoch, site] = visitor;
    if (!(epoch.lanes &
          ~state.atExit.getCovered(epoch.agent, epoch.time, view::Order)))
      continue;
    std::string name = getShortName(*site.instruction);
    auto report = [&](FindingKind kind, const llvm::Twine &message,
                      llvm::StringRef cure) {
      Finding finding = makeFinding(kind, visitor.site, message, cure);
      addNote(finding, cta.exit, "the CTA's last thread exits here");
      cluster.report(std::move(finding));
    };
    if (isSpareCommit(state, epoch)) {
      llvm::StringRef cure = "have that CTA wait for the mbarrier before its "
                             "exit, or leave out the last commit";
      if (warned.insert(cure).second)
        report(FindingKind::Convention,
               formatv("{0} may arrive at rank {1} after that CTA's exit, "
                       "though all that it tracks is complete",
                       name, cta.rank),
               cure);
      continue;
    }
    if (&site.warp->cta != &cta)
      return report(FindingKind::Lifetime,
                    formatv("{0} reaches the shared memory of rank {1}, but "
                            "nothing orders it before that CTA's exit",
                            name, cta.rank),
                    outliveCure);
    std::string message =
        name + " may still be using shared memory when its CTA exits";
    if (getKind(epoch.agent) != AgentKind::BulkReads)
      return report(FindingKind::Lifetime, message,
                    getKind(epoch.agent) == AgentKind::TensorCore
                        ? "commit it, and wait for the mbarrier before the exit"
                        : "wait for the copy's mbarrier before the exit; in a "
                          "ring, consume every stage that is produced");
    // CUTLASS leaves its last stores in flight.
    llvm::StringRef cure = "commit the copy, and run "
                           "'cp.async.bulk.wait_group.read' before the exit";
    if (warned.insert(cure).second)
      report(FindingKind::Convention, message, cure);
  }
}
