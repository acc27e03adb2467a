//===- Effects.cpp - What instructions do beyond their pipes --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Replayer.h"

#include "Ptx/Program.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

/// Between two accesses of one scheduler's warps.
static constexpr Cycles addressInterval = 4;
/// Until an instruction that waits in no queue has read its operands.
static constexpr Cycles operandLatency = 10;
/// The share of the shared path that warps get when MMAs want it all.
static constexpr double warpsPathShare = 0.5;
/// Every MMA is 32 bytes deep, so it takes as long as one of 16-bit operands.
/// That gives the peaks of NVIDIA's data sheet for the B200: twice the FLOPs of
/// bf16 for 8-bit, 6-bit and padded 4-bit floats, and four times for dense fp4.
static constexpr unsigned mmaDepth = 16;
/// One CTA's `tcgen05.mma` takes as long as one with this many rows.
static constexpr unsigned tensorCoreRows = 128;

template <typename T>
static const T *findEvent(llvm::ArrayRef<Event> events) {
  for (const Event &event : events)
    if (const T *found = std::get_if<T>(&event))
      return found;
  return nullptr;
}

bool Replayer::execute(Warp &warp, Cycles now, llvm::ArrayRef<Event> events) {
  const Operation &operation = *warp.operation;
  Moment issued = {now, warp.held.link};
  if (!events.empty() || operation.pipe == Pipe::Memory) {
    issued = journal.extend(issued, now, Activity::Compute,
                            {warp.trace->role, warp.mainLine});
    warp.held.link = issued.link;
    warp.votes = std::min(warp.votes, operandLatency);
  }

  Effect effect = {{now + operation.latency}, {now + operandLatency}, issued};
  const auto *mma = findEvent<MmaEvent>(events);
  switch (operation.kind) {
  case SassKind::Shuffle:
  case SassKind::LoadLocal:
  case SassKind::StoreLocal:
  case SassKind::Load:
  case SassKind::Store:
  case SassKind::Atomic:
  case SassKind::Copy:
  case SassKind::AsyncStore:
    effect = access(warp, issued, events);
    break;
  case SassKind::BulkCopy:
    if (findEvent<BulkEvent>(events))
      effect = copyBulk(warp, issued, events);
    break;
  case SassKind::CommitCopies:
    effect.written = effect.read = getLater(effect.read, warp.copies);
    break;
  case SassKind::CommitBulkCopies:
    effect.written = getLater(effect.read, warp.bulkWrites);
    effect.read = getLater(effect.read, warp.bulkReads);
    break;
  case SassKind::WaitScoreboard:
    if (operation.awaitedScoreboard < numScoreboards)
      hold(warp,
           warp.counted[*countedIndex[operation.awaitedScoreboard]].getAllBut(
               operation.pending));
    break;
  case SassKind::Wgmma:
    if (mma)
      return issueWgmma(warp, issued, *mma);
    if (operation.commits)
      warp.groups->add(warp.mmas);
    break;
  case SassKind::WgmmaWait:
    if (warp.groups)
      hold(warp, warp.groups->getAllBut(operation.pending));
    break;
  case SassKind::TensorMma:
    if (mma) {
      hold(warp, warp.sm->mmas.getAllBut(std::lround(gpu.mmaQueueDepth) - 1));
      warp.mmas = multiply(warp, issued, *mma);
    }
    break;
  case SassKind::TensorCommit:
    effect.signalled =
        delay(warp, getLater(issued, warp.mmas),
              gpu.mmaLatency - gpu.localHandOver, Activity::MmaLatency);
    break;
  case SassKind::TensorLoad:
  case SassKind::TensorStore:
    if (const auto *event = findEvent<TensorMemoryEvent>(events))
      effect.written = effect.read =
          accessTensorMemory(warp, issued, event->bytes);
    break;
  case SassKind::MbarrierArrive:
  case SassKind::Barrier:
    // They follow the warp's accesses through its queue.
    effect.signalled = getLater(issued, warp.sharedAccesses);
    break;
  case SassKind::CancelCluster:
    effect.signalled =
        delay(warp, issued, gpu.replaceLatency, Activity::Launch);
    break;
  case SassKind::Fence:
    effect.written = effect.read = fence(warp, issued);
    break;
  default:
    break;
  }

  setScoreboard(warp, operation.readScoreboard, effect.read);
  if (operation.kind != SassKind::MbarrierWait)
    setScoreboard(warp, operation.writeScoreboard, effect.written);
  for (const Event &event : events)
    if (const auto *given = std::get_if<SignalEvent>(&event))
      signal(warp, given->phase,
             given->followsCopies ? getLater(issued, warp.copies)
                                  : effect.signalled);
  warp.awaited = events;
  return awaitPhases(warp);
}

//===----------------------------------------------------------------------===//
// Synchronization
//===----------------------------------------------------------------------===//

bool Replayer::awaitPhases(Warp &warp) {
  Cycles asked = warp.lastIssue;
  for (; !warp.awaited.empty(); warp.awaited = warp.awaited.drop_front()) {
    const auto *wait = std::get_if<WaitEvent>(&warp.awaited.front());
    if (!wait || wait->phase == noPhase)
      continue;
    PhaseState &phase = warp.run->phases[wait->phase];
    if (phase.signalsLeft) {
      warp.nextWaiter = std::exchange(phase.firstWaiter, &warp);
      return false;
    }
    hold(warp, phase.end);
    asked = std::max(asked, phase.end.time);
  }
  if (warp.operation->kind == SassKind::MbarrierWait)
    setScoreboard(warp, warp.operation->writeScoreboard,
                  {asked + gpu.tryWaitLatency});
  return true;
}

void Replayer::signal(Warp &warp, PhaseId id, Moment given) {
  if (id == noPhase)
    return;
  const Phase &phase = trace.phases[id];
  Cycles latency = gpu.clusterBarrierLatency;
  if (phase.kind == Phase::NamedBarrier)
    latency = gpu.barrierLatency + gpu.barrierLatencyPerWarp * phase.numSignals;
  if (phase.kind == Phase::Mbarrier) {
    // A copy's latency already has the way to its receivers.
    bool isLocal = phase.rank == warp.trace->rank ||
                   warp.operation->kind == SassKind::BulkCopy;
    latency =
        (isLocal ? gpu.localHandOver : gpu.remoteHandOver) - gpu.tryWaitLatency;
  }
  PhaseState &state = warp.run->phases[id];
  if (given.time + latency > state.end.time)
    state.end = journal.extend(given, given.time + latency, Activity::HandOver,
                               getSite(warp), phase.name);
  if (--state.signalsLeft)
    return;
  for (Warp *waiter = std::exchange(state.firstWaiter, nullptr); waiter;) {
    Warp &woken = *std::exchange(waiter, waiter->nextWaiter);
    if (awaitPhases(woken))
      advance(woken);
  }
}

Moment Replayer::fence(Warp &warp, Moment issued) {
  const Operation &operation = *warp.operation;
  if (warp.step->isOff && warp.operation == warp.lastOfStep)
    return {issued.time};
  Moment start = getLater(issued, warp.sharedAccesses);
  if (operation.writeScoreboard < numScoreboards)
    return delay(warp, start, operandLatency, Activity::Fence);
  if (operation.reachesL2)
    start = getLater(start, warp.globalWrites);
  Moment end =
      delay(warp, start,
            operation.reachesL2 ? gpu.gpuFenceLatency : gpu.ctaFenceLatency,
            Activity::Fence);
  hold(warp, end);
  return end;
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

/// MMAs read their operands by the same path, and each side slows the other.
Moment Replayer::useSharedPath(Warp &warp, Moment issued, Cycles wavefronts) {
  Sm &sm = *warp.sm;
  Cycles &addressed = warp.scheduler->drains[unsigned(Pipe::Memory)];
  issued.time = std::max(issued.time, addressed);
  addressed = issued.time + addressInterval;

  Cycles cycles = wavefronts;
  Cycles &mmasEnd = sm.tensorCores.free.time;
  if (std::max(issued.time, sm.sharedPath.free.time) < mmasEnd) {
    double share = std::max(1 - sm.mmaSharedLoad, warpsPathShare);
    cycles /= share;
    if (sm.mmaSharedLoad > 1 - share)
      mmasEnd += cycles * (1 - (1 - share) / sm.mmaSharedLoad);
  }
  sm.sharedCycles += wavefronts;
  return sm.sharedPath.serve(journal, issued, cycles, getSite(warp));
}

/// The run for which a load's data stay in L1, unless it passes L1 by.
static std::optional<uint32_t> getL1Owner(const Operation &load, uint32_t run) {
  return load.reachesL2 ? std::nullopt : std::optional(run);
}

/// Returns when a load's or an atomic's result arrives. `left` is when the
/// access leaves the warp's queue, which a backlog of writes makes later.
Moment Replayer::accessGlobal(Warp &warp, Moment &left,
                              const GlobalEvent &event) {
  const Operation &operation = *warp.operation;
  MemoryPath &memory = warp.sm->memory;
  if (event.direction == Direction::Read) {
    bool isCopy = operation.kind == SassKind::Copy;
    return memory.load(left, event,
                       isCopy ? Activity::CopyLatency : Activity::LoadLatency,
                       getL1Owner(operation, warp.run->number), getSite(warp));
  }
  Moment sent = warp.globalWrites = memory.send(left, event, getSite(warp));
  left = getLater(left, {sent.time - gpu.storeQueueBytes / gpu.outBytesPerCycle,
                         sent.link});
  if (operation.writeScoreboard >= numScoreboards)
    return sent;
  return delay(warp, sent, gpu.atomicLatency, Activity::LoadLatency);
}

Replayer::Effect Replayer::access(Warp &warp, Moment issued,
                                  llvm::ArrayRef<Event> events) {
  const Operation &operation = *warp.operation;
  const auto *shared = findEvent<SharedEvent>(events);
  const auto *global = findEvent<GlobalEvent>(events);
  bool isLocal = operation.kind == SassKind::LoadLocal ||
                 operation.kind == SassKind::StoreLocal;
  double laneBytes = operation.accessBytes * warpSize;
  Cycles wavefronts = 1;
  if (shared)
    wavefronts = shared->wavefronts;
  if (global)
    wavefronts = std::max<Cycles>(wavefronts, global->cacheLines);
  if (isLocal)
    wavefronts = std::ceil(laneBytes / bytesPerWavefront);

  if (warp.run->isJournaled) {
    Traffic &traffic = journal.traffic[operation.line];
    traffic.localAccesses += isLocal;
    if (shared) {
      traffic.wavefronts += shared->wavefronts;
      traffic.idealWavefronts += shared->idealWavefronts;
    }
    if (global) {
      traffic.sectors += global->sectors;
      traffic.idealSectors +=
          std::min<double>(global->sectors, laneBytes / bytesPerSector);
      if (global->direction == Direction::Read &&
          warp.sm->memory.isInL1(*global,
                                 getL1Owner(operation, warp.run->number)))
        traffic.sectorsInL1 += global->sectors;
      traffic.cacheLines += global->cacheLines;
      traffic.idealCacheLines += std::min<double>(
          global->cacheLines, std::ceil(laneBytes / bytesPerWavefront));
    }
  }

  Moment left = warp.sharedAccesses = useSharedPath(warp, issued, wavefronts);
  Moment done;
  if (global) {
    done = accessGlobal(warp, left, *global);
  } else if (shared && shared->isRemote) {
    Cycles cycles = laneBytes / gpu.remoteBytesPerCycle;
    done = delay(
        warp, warp.sm->remotePath.serve(journal, left, cycles, getSite(warp)),
        gpu.remoteLatency, Activity::SharedAccess);
  } else {
    Cycles latency = isLocal ? gpu.l1Latency : gpu.sharedLatency;
    done = delay(warp, left, latency - 1, Activity::SharedAccess);
  }
  if (findEvent<FlagEvent>(events))
    done = delay(warp, issued, gpu.flagMicroseconds * surroundings.megahertz,
                 Activity::LoadLatency);
  if (operation.kind == SassKind::Copy)
    warp.copies = getLater(warp.copies, done);
  warp.scheduler->accesses.add(left);
  return {done, {left.time + operandLatency, left.link}, done};
}

Replayer::Effect Replayer::copyBulk(Warp &warp, Moment issued,
                                    llvm::ArrayRef<Event> events) {
  const BulkEvent &bulk = *findEvent<BulkEvent>(events);
  const auto *global = findEvent<GlobalEvent>(events);
  Sm &sm = *warp.sm;
  Site site = getSite(warp);
  Moment start = getLater(issued, sm.tmaQueue.free);
  sm.tmaQueue.serve(journal, issued, gpu.tmaInterval, site);
  Moment read = {start.time + operandLatency};

  if (!global) {
    Moment sent = warp.bulkReads = sm.remotePath.serve(
        journal, start, bulk.bytes / gpu.remoteBytesPerCycle, site);
    return {read, read,
            delay(warp, sent, gpu.remoteLatency, Activity::CopyLatency)};
  }

  // TMA makes a request a cycle, each for a part of one line.
  Moment requested = sm.tma.serve(journal, start, global->cacheLines, site);
  Cycles latency = sm.memory.getL2Latency();
  if (global->direction != Direction::Read) {
    warp.bulkReads = getLater(requested, sm.memory.send(start, *global, site));
    warp.bulkWrites =
        delay(warp, warp.bulkReads, latency, Activity::StoreLatency);
    if (isShown(warp))
      recordInterval(journal.storeTimeline,
                     {start.time, warp.bulkReads.time, site.line});
    return {read, read, warp.bulkWrites};
  }

  Moment landed =
      getLater(delay(warp, requested, latency, Activity::CopyLatency),
               sm.memory.fetch(start, *global, Activity::CopyLatency, site));
  for (auto [rank, receiver] : llvm::enumerate(sms))
    if (bulk.ranks >> rank & 1)
      landed = getLater(landed, receiver.memory.receive(start, *global, site));
  if (llvm::popcount(bulk.ranks) > 1)
    landed = delay(warp, landed, gpu.multicastLatency, Activity::CopyLatency);
  if (isShown(warp))
    recordInterval(journal.loadTimeline, {start.time, landed.time, site.line});
  return {read, read, landed};
}

//===----------------------------------------------------------------------===//
// Tensor cores
//===----------------------------------------------------------------------===//

/// An MMA takes the longer of its arithmetic and its reading of operands.
Moment Replayer::multiply(Warp &warp, Moment issued, const MmaEvent &mma) {
  unsigned numCtas = std::max<unsigned>(mma.numCtas, 1);
  Cycles cyclesPerRow = 2.0 * mma.n * mmaDepth / gpu.flopsPerCycle;
  unsigned rows = mma.m / numCtas;
  bool fillsRows = warp.operation->kind == SassKind::TensorMma && numCtas == 1;
  Cycles reading = double(mma.sharedBytes) / bytesPerWavefront;
  Cycles cycles =
      std::max({cyclesPerRow * (fillsRows ? tensorCoreRows : rows), reading,
                mma.isAInShared ? gpu.shortestSharedMma : gpu.shortestMma});

  auto pair = llvm::make_range(
      sms.begin() + warp.trace->rank / numCtas * numCtas,
      sms.begin() + (warp.trace->rank / numCtas + 1) * numCtas);
  Moment start = issued, end;
  for (Sm &sm : pair)
    start = getLater(start, sm.tensorCores.free);
  for (Sm &sm : pair) {
    end = sm.tensorCores.serve(journal, start, cycles, getSite(warp));
    sm.mmas.add(end);
    sm.mmaSharedLoad = reading / cycles;
    sm.mathCycles += cyclesPerRow * rows;
    sm.sharedCycles += reading;
  }
  if (isShown(warp))
    recordInterval(journal.mmaTimeline,
                   {start.time, end.time, warp.operation->line});
  return end;
}

/// The four warps go on together, once the tensor cores' queue has room.
bool Replayer::issueWgmma(Warp &warp, Moment issued, const MmaEvent &mma) {
  llvm::MutableArrayRef<Warp> group(&warp - warp.trace->index % warpsPerGroup,
                                    warpsPerGroup);
  Warp &leader = group.front();
  leader.lastAtMma = getLater(leader.lastAtMma, issued);
  if (++leader.numAtMma < warpsPerGroup)
    return false;
  leader.numAtMma = 0;
  Moment room = warp.sm->mmas.getAllBut(std::lround(gpu.mmaQueueDepth) - 1);
  Moment end = delay(warp, multiply(warp, leader.lastAtMma, mma),
                     gpu.mmaLatency, Activity::MmaLatency);
  Moment together = {leader.lastAtMma.time};
  for (Warp &member : group) {
    hold(member, together);
    hold(member, room);
    member.mmas = end;
    if (member.operation->commits)
      member.groups->add(end);
    if (&member != &warp)
      advance(member);
  }
  return true;
}

Moment Replayer::accessTensorMemory(Warp &warp, Moment issued, double bytes) {
  double rate = warp.operation->kind == SassKind::TensorLoad
                    ? gpu.tensorReadBytesPerCycle
                    : gpu.tensorWriteBytesPerCycle;
  Moment served =
      warp.sm->tensorMemory.serve(journal, issued, bytes / rate, getSite(warp));
  // One warp reaches only a part of that rate.
  warp.tensorAccesses = std::max(warp.tensorAccesses, issued.time) +
                        bytes / gpu.tensorWarpBytesPerCycle;
  served.time = std::max(served.time, warp.tensorAccesses);
  return delay(warp, served, gpu.tensorMemoryLatency,
               Activity::TensorMemoryAccess);
}
