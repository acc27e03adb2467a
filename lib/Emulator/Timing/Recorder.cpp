//===- Recorder.cpp - Writes down what a cluster does ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Recorder.h"
#include "Instructions/Barriers.h"
#include "Machine/Report.h"
#include "Machine/TensorMemory.h"
#include "Machine/Traffic.h"

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

namespace {
class Recorder : public Observer {
public:
  Recorder(Cluster &cluster, const Slice &slice, const LogRequest &request,
           ClusterLog &log)
      : cluster(cluster), slice(slice), request(request), log(log),
        states(cluster.warps.size()) {
    log.warps.resize(cluster.warps.size());
  }

  void executed(Warp &, const Instruction &, LaneMask) override;
  void accessed(Warp &, const Instruction &, const Access &) override;
  void accessedBulk(Warp &, const Instruction &, const BulkAccess &) override;
  void multiplied(Warp &, uint64_t flops, unsigned) override {
    log.outline.tensorFlops += flops;
  }
  void sizedMma(Warp &, const MmaSize &size) override {
    add(MmaEvent{uint16_t(size.m), uint16_t(size.n), uint16_t(size.k),
                 uint8_t(size.bits), uint8_t(size.numCtas), size.isAInShared,
                 size.sharedBytes});
  }
  void allocatedTensor(Cta &cta) override {
    unsigned held = 0;
    for (const TensorMemory::Allocation &each : cta.tensorMemory->allocations)
      held += each.count;
    log.tensorColumns = std::max(log.tensorColumns, held);
  }
  void arrived(Warp &, const Instruction &, NamedBarrier &, bool) override;
  void arrivedAtCluster(Warp &warp, Ordering) override {
    if (isTracing())
      add(SignalEvent{getClusterPhase(warp.clusterArrivals)});
  }
  void passedCluster(Warp &warp, LaneMask) override {
    if (isTracing())
      add(WaitEvent{getClusterPhase(warp.clusterWaits)});
  }
  void signalled(Warp &, const Instruction &, LaneMask, Mbarrier &,
                 Signal) override;
  void passed(Warp &, const Instruction &, LaneMask, Mbarrier &barrier,
              Ordering, bool) override {
    if (isTracing())
      add(WaitEvent{barrier.phase ? getPhase(barrier, barrier.phase - 1)
                                  : noPhase});
  }
  void exited(Warp &warp, const Instruction &, LaneMask) override {
    log.warps[warp.clusterIndex].hasExited = !warp.live && !log.isCut;
  }

private:
  struct WarpState {
    /// The lanes of the latest sighting.
    LaneMask lanes = allLanes;
    /// The phase of the named barrier that it has arrived at to wait.
    PhaseId awaited = noPhase;
    /// The latest sighting with events, if it is a strong read, and its
    /// address.
    std::optional<size_t> poll;
    uint64_t polledAddress = 0;
  };

  bool isTracing() const { return request.landmarks && !log.isCut; }
  void add(Event event) {
    if (isTracing())
      events.push_back(event);
  }
  void sight(Warp &warp, const Instruction &instruction, uint32_t pc);
  void foldPoll(Warp &warp, uint32_t pc);
  GlobalEvent touch(const Region &region, GlobalEvent event);

  PhaseId getPhase(Phase phase, uint32_t barrier, uint32_t number,
                   llvm::function_ref<std::string()> getName);
  PhaseId getPhase(const Mbarrier &barrier, uint32_t number);
  PhaseId getClusterPhase(uint32_t number) {
    return getPhase({Phase::ClusterBarrier}, 0, number,
                    [] { return "the cluster's barrier"; });
  }

  Cluster &cluster;
  const Slice &slice;
  const LogRequest &request;
  ClusterLog &log;
  std::vector<WarpState> states;
  /// By the barrier's kind and number, and the number of its use.
  llvm::DenseMap<std::pair<uint32_t, uint32_t>, PhaseId> phases;
  llvm::DenseMap<uint32_t, uint32_t> names;

  /// Of the instruction that is running.
  llvm::SmallVector<Event> events;
  std::optional<Place> strongRead;
  /// Of the bulk load that is being issued: its first event, and its receivers.
  size_t copyStart = 0;
  BulkEvent copy = {};
};
} // namespace

//===----------------------------------------------------------------------===//
// Sightings
//===----------------------------------------------------------------------===//

/// A loop that reads one word again and again is a single wait.
void Recorder::foldPoll(Warp &warp, uint32_t pc) {
  WarpLog &own = log.warps[warp.clusterIndex];
  WarpState &state = states[warp.clusterIndex];
  if (!strongRead) {
    if (!events.empty())
      state.poll.reset();
    return;
  }
  uint64_t address = strongRead->getAddress();
  if (state.poll && own.sightings[*state.poll].pc == pc &&
      state.polledAddress == address) {
    own.events.resize(own.firstEvents[*state.poll]);
    own.firstEvents.resize(*state.poll);
    own.sightings.resize(*state.poll);
    if (strongRead->region->space == Space::Global)
      events.push_back(FlagEvent{address});
  }
  state.poll = own.sightings.size();
  state.polledAddress = address;
}

void Recorder::sight(Warp &warp, const Instruction &instruction, uint32_t pc) {
  WarpLog &own = log.warps[warp.clusterIndex];
  WarpState &state = states[warp.clusterIndex];
  SassKind kind = slice.getKind(pc);
  if (instruction.isContinuation) {
    // The second half of a barrier is its wait.
    if (kind == SassKind::Barrier)
      events.push_back(WaitEvent{state.awaited});
    if (isAnchor(kind))
      llvm::append_range(own.events, events);
    return;
  }
  if (!request.landmarks->test(pc) ||
      (kind == SassKind::MbarrierWait && events.empty()))
    return;
  if (kind == SassKind::TensorLoad || kind == SassKind::TensorStore)
    events.push_back(TensorMemoryEvent{uint32_t(
        sizeof(Row) * (instruction.defs.size() + instruction.uses.size() -
                       instruction.numControlUses))});
  foldPoll(warp, pc);
  LaneMask lanes = warp.getActive() ? warp.getActive() : state.lanes;
  own.sightings.push_back({pc, !(std::exchange(state.lanes, lanes) & lanes)});
  own.firstEvents.push_back(own.events.size());
  llvm::append_range(own.events, events);
}

void Recorder::executed(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  if (log.isCut)
    return;
  const Slice::Origin &origin = slice.getOrigin(instruction);
  log.warps[warp.clusterIndex].work += origin.work;
  log.outline.work += origin.work;
  if (request.landmarks) {
    if (lanes && origin.pc != Slice::Origin::filler)
      sight(warp, instruction, origin.pc);
    events.clear();
    strongRead.reset();
    copyStart = 0;
  }
  if (log.outline.work > request.maxWork || cluster.work > request.maxEffort ||
      (request.maxTouches && log.touches.size() >= request.maxTouches)) {
    log.isCut = true;
    cluster.halt();
  }
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

uint64_t timing::getAlignedBase(const Region &region) {
  constexpr uint64_t allocationAlignment = 256;
  return llvm::alignDown(region.base, allocationAlignment);
}

static Direction getDirection(AccessKind kind) {
  if (kind == AccessKind::Read)
    return Direction::Read;
  return kind == AccessKind::Write ? Direction::Write : Direction::Reduce;
}

GlobalEvent Recorder::touch(const Region &region, GlobalEvent event) {
  uint32_t bytes = event.sectors * sectorBytes;
  log.outline.bytes[size_t(event.direction)] += bytes;
  log.regions.insert(&region);
  if (log.touches.size() < request.maxTouches)
    log.touches.push_back(
        {event.address, bytes, float(log.outline.work), event.direction});
  return event;
}

void Recorder::accessed(Warp &warp, const Instruction &, const Access &access) {
  // The bytes of `st.async` are told of by its signal.
  if (!llvm::is_contained({AccessKind::Read, AccessKind::Write,
                           AccessKind::Atomic, AccessKind::Reduce},
                          access.kind) ||
      access.completion.kind == Completion::Phase || !access.lanes)
    return;
  Place first = access.places[*LanesOf{access.lanes}];
  if (access.ordering.isStrong() && access.kind == AccessKind::Read)
    strongRead = first;
  LaneMask shared = 0;
  llvm::SmallVector<Span, warpSize> global;
  for (unsigned lane : LanesOf{access.lanes}) {
    Place place = access.places[lane];
    if (place.region->cta)
      shared |= laneBit(lane);
    else if (place.region->space == Space::Global)
      global.push_back(
          {getAlignedBase(*place.region) + place.offset, access.size});
  }
  if (!global.empty()) {
    GlobalTraffic traffic = countGlobalTraffic(global);
    add(touch(*first.region,
              {global.front().offset, uint32_t(traffic.sectors),
               uint32_t(traffic.cacheLines), getDirection(access.kind)}));
  }
  if (shared && isTracing()) {
    Wavefronts wavefronts = countWavefronts(access, shared);
    add(SharedEvent{uint16_t(wavefronts.taken), uint16_t(wavefronts.ideal),
                    first.region->cta != &warp.cta});
  }
}

/// The emulator tells of a load's receivers and then of its source, and of a
/// store's source and then of its target.
void Recorder::accessedBulk(Warp &, const Instruction &instruction,
                            const BulkAccess &access) {
  if (slice.getKind(slice.getOrigin(instruction).pc) != SassKind::BulkCopy)
    return;
  const Region &region = *access.region;
  uint32_t bytes = 0;
  GlobalEvent global{0, 0, 0, getDirection(access.kind)};
  for (const Span &span : access.spans) {
    uint64_t address = getAlignedBase(region) + span.offset;
    bytes += span.size;
    global.sectors +=
        llvm::divideCeil(address % sectorBytes + span.size, sectorBytes);
    global.cacheLines += llvm::divideCeil(span.size, cacheLineBytes);
  }
  bool isLoad = access.completion.kind == Completion::Phase;
  bool isSource = access.kind == AccessKind::Read;
  if (isLoad != isSource) {
    copy.bytes = bytes;
    copy.ranks |= isLoad ? 1 << region.cta->rank : 0;
    return;
  }
  llvm::SmallVector<Event, 2> sides = {std::exchange(copy, {})};
  if (!region.cta && !access.spans.empty()) {
    global.address = getAlignedBase(region) + access.spans.front().offset;
    sides.push_back(touch(region, global));
  }
  if (!isTracing())
    return;
  events.insert(events.begin() + copyStart, sides.begin(), sides.end());
  copyStart = events.size();
}

//===----------------------------------------------------------------------===//
// Barriers
//===----------------------------------------------------------------------===//

PhaseId Recorder::getPhase(Phase phase, uint32_t barrier, uint32_t number,
                           llvm::function_ref<std::string()> getName) {
  constexpr unsigned numKinds = 3;
  uint32_t key = barrier * numKinds + phase.kind;
  auto [it, isNew] = phases.try_emplace({key, number}, log.phases.size());
  if (!isNew)
    return it->second;
  auto [name, isNewName] = names.try_emplace(key, log.names.size());
  if (isNewName)
    log.names.push_back(getName());
  phase.name = name->second;
  log.phases.push_back(phase);
  return it->second;
}

PhaseId Recorder::getPhase(const Mbarrier &barrier, uint32_t number) {
  auto getName = [&] {
    std::string name = getObjectName(cluster.launch, barrier.place);
    return name.empty() ? "an mbarrier" : name.substr(0, name.find('['));
  };
  return getPhase({Phase::Mbarrier, uint8_t(barrier.place.region->cta->rank)},
                  barrier.id, barrier.firstPhase + number, getName);
}

void Recorder::arrived(Warp &warp, const Instruction &instruction,
                       NamedBarrier &barrier, bool) {
  if (!isTracing() || isClusterWait(instruction))
    return;
  PhaseId phase =
      getPhase({Phase::NamedBarrier, uint8_t(warp.cta.rank)},
               warp.cta.rank * warp.cta.namedBarriers.size() + barrier.id,
               barrier.generation,
               [&] { return "barrier " + std::to_string(barrier.id); });
  states[warp.clusterIndex].awaited = phase;
  add(SignalEvent{phase});
}

void Recorder::signalled(Warp &, const Instruction &, LaneMask,
                         Mbarrier &barrier, Signal signal) {
  if (!isTracing())
    return;
  PhaseId phase = getPhase(barrier, barrier.phase);
  // Lanes that signal one phase together are one signal.
  auto *last = events.size() > copyStart && !copy.ranks
                   ? std::get_if<SignalEvent>(&events.back())
                   : nullptr;
  if (!last || last->phase != phase)
    add(SignalEvent{phase, signal.kind == Signal::ArriveAfterCopies});
}

std::unique_ptr<Observer> timing::makeRecorder(Cluster &cluster,
                                               const Slice &slice,
                                               const LogRequest &request,
                                               ClusterLog &log) {
  return std::make_unique<Recorder>(cluster, slice, request, log);
}
