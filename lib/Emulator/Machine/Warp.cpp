//===- Warp.cpp - Thirty-two threads --------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Lanes at the same instruction run together, as a path. Of several paths the
// one of the lowest rank runs, until it reaches another and merges with it. A
// path that blocks or spins rests, so the others always make progress.
//
//===----------------------------------------------------------------------===//

#include "Machine/Cluster.h"
#include "Machine/Report.h"
#include "Machine/TensorMemory.h"

#include "llvm/Support/ErrorHandling.h"

#include <cstring>
#include <numeric>

using namespace truchet::emulator;

static constexpr Row laneBits = [] {
  Row row = {};
  for (unsigned lane = 0; lane < warpSize; ++lane)
    row.words[lane] = 1u << lane;
  return row;
}();

Warp::Warp(Cta &cta, unsigned index, Row *registers)
    : cluster(cta.cluster), cta(cta), index(index),
      clusterIndex(cta.rank * cluster.launch.getWarpsPerCta() + index),
      registers(registers), code(cluster.program.code.data()) {
  const Launch &launch = cluster.launch;
  live = llvm::maskTrailingOnes<LaneMask>(
      std::min(warpSize, launch.getThreadsPerCta() - index * warpSize));
  paths.push_back({0, live});
  registerCount = launch.entryRegisters;
  local.space = Space::Local;
  if (!local.allocate(uint64_t(cluster.program.localBytes) * warpSize,
                      launch.options.check))
    llvm::report_bad_alloc_error("no room for local memory");
  unsigned numSlots = cluster.program.getNumSlots() + numStagingSlots;
  std::memset(registers, poison, numSlots * sizeof(Row));
  fillPresets();
  if (launch.options.check)
    definedness =
        std::make_unique<Definedness>(*this, registers + numSlots, numSlots);
}

static uint32_t getSpecial(const Warp &warp, const Preset &preset,
                           unsigned lane) {
  const Launch &launch = warp.cluster.launch;
  const Cta &cta = warp.cta;
  uint32_t value = preset.value;
  switch (preset.special) {
  case Special::Constant:
    return value;
  case Special::StaticShared:
    return cta.shared.base + value;
  case Special::DynamicShared:
    return cta.shared.base + launch.program.dynamicSharedOffset + value;
  case Special::Tid: {
    unsigned thread = warp.index * warpSize + lane;
    for (unsigned axis = 0; axis < value; ++axis)
      thread /= launch.block[axis];
    return thread % launch.block[value];
  }
  case Special::Ntid:
    return launch.block[value];
  case Special::Ctaid:
    return cta.id[value];
  case Special::Nctaid:
    return launch.grid[value];
  case Special::ClusterId:
    return warp.cluster.id[value];
  case Special::NclusterId:
    return launch.grid[value] / launch.clusterShape[value];
  case Special::ClusterCtaid:
    return cta.idInCluster[value];
  case Special::ClusterNctaid:
    return launch.clusterShape[value];
  case Special::ClusterCtarank:
    return cta.rank;
  case Special::ClusterNctarank:
    return launch.getCtasPerCluster();
  case Special::IsExplicitCluster:
    return launch.isExplicitCluster ? ~0u : 0;
  case Special::LaneId:
    return lane;
  case Special::WarpId:
    return warp.index;
  case Special::NwarpId:
    return launch.architecture.threadsPerSm / warpSize;
  case Special::SmId:
    return (warp.cluster.ordinal * launch.getCtasPerCluster() + cta.rank) %
           launch.options.sms;
  case Special::NsmId:
    return launch.options.sms;
  case Special::LanemaskEq:
    return laneBit(lane);
  case Special::LanemaskLt:
    return laneBit(lane) - 1;
  case Special::LanemaskLe:
    return laneBit(lane) * 2 - 1;
  case Special::LanemaskGt:
    return ~(laneBit(lane) * 2 - 1);
  case Special::LanemaskGe:
    return ~(laneBit(lane) - 1);
  case Special::DynamicSmemSize:
    return launch.dynamicSharedBytes;
  case Special::TotalSmemSize:
    return llvm::alignTo(cta.shared.size, 128);
  }
  llvm_unreachable("unknown special register");
}

void Warp::fillPresets() {
  for (const Preset &preset : cluster.program.presets) {
    if (preset.special == Special::Constant) {
      fill(preset.slot, allLanes, preset.value);
      continue;
    }
    for (unsigned lane = 0; lane < warpSize; ++lane)
      registers[preset.slot][lane] = getSpecial(*this, preset, lane);
  }
}

//===----------------------------------------------------------------------===//
// Registers
//===----------------------------------------------------------------------===//

LaneMask Warp::getTrueLanes(Slot predicate) const {
  LaneMask lanes = 0;
  for (unsigned lane = 0; lane < warpSize; ++lane)
    lanes |= registers[predicate][lane] & laneBits[lane];
  return lanes;
}

void Warp::write(Slot slot, LaneMask lanes, const Row &row) {
  Row merged = registers[slot];
  for (unsigned lane = 0; lane < warpSize; ++lane) {
    uint32_t chosen = lanes & laneBits[lane] ? ~0u : 0;
    merged[lane] = (row[lane] & chosen) | (merged[lane] & ~chosen);
  }
  registers[slot] = merged;
}

void Warp::fill(Slot slot, LaneMask lanes, uint32_t value) {
  Row row;
  llvm::fill(row.words, value);
  write(slot, lanes, row);
}

LaneMask Warp::getAlike(llvm::ArrayRef<Slot> slots, LaneMask lanes) const {
  unsigned first = *LanesOf{lanes};
  LaneMask different = 0;
  for (Slot slot : slots) {
    const Row &row = registers[slot];
    uint32_t value = row[first];
    for (unsigned lane = 0; lane < warpSize; ++lane)
      different |= (row[lane] != value ? ~0u : 0) & laneBits[lane];
  }
  return lanes & ~different;
}

//===----------------------------------------------------------------------===//
// Paths
//===----------------------------------------------------------------------===//

void Warp::divert(const Path &path) {
  active &= ~path.lanes;
  stopRank = 0;
  paths.push_back(path);
}

void Warp::block(LaneMask lanes, Wait wait) {
  blocked |= lanes;
  divert({pc, lanes, true, wait});
}

void Warp::idle(LaneMask lanes, Wait wait) {
  ++cluster.idlePolls;
  lastIdle = {pc, lanes, true, wait};
  lastIdleEvents = cluster.events;
  divert({pc + 1, lanes, true});
}

void Warp::poll(LaneMask lanes, Place place, uint64_t seen) {
  bool isGlobal = place.region->space == Space::Global;
  seen += pc;
  bool isRepeat = std::exchange(polls[pc % polls.size()], seen) == seen;
  if (isGlobal)
    cluster.impatience += isRepeat ? 256 : 1;
  if (!isRepeat)
    return;
  cluster.sawSpin = true;
  cluster.awaitsOthers |= isGlobal;
  idle(lanes, {Wait::Change, 0, place});
}

void Warp::exit(const Instruction &instruction, LaneMask lanes) {
  active &= ~lanes;
  live &= ~lanes;
  stopRank = 0;
  cluster.noteEvent();
  bulkCopies.complete(lanes, bulkCopies.getOpenSerial());
  cluster.notify(&Observer::exited, *this, instruction, lanes);
  if (live)
    return;
  cta.liveWarps &= ~(1u << index);
  for (NamedBarrier &barrier : cta.namedBarriers)
    cta.tryComplete(barrier);
  cluster.tryCompleteBarrier();
  if (cta.liveWarps)
    return;
  cta.exit = {this, &instruction, lanes};
  if (cta.tensorMemory)
    cta.tensorMemory->checkAllFreed();
  cluster.notify(&Observer::exitedCta, cta, instruction);
}

bool Warp::pickPath() {
  const Path *best = nullptr;
  for (const Path &path : paths)
    if (!path.resting && (!best || code[path.pc].rank < code[best->pc].rank))
      best = &path;
  if (!best)
    return false;
  pc = best->pc;
  active = 0;
  stopRank = UINT32_MAX;
  llvm::erase_if(paths, [&](const Path &path) {
    if (path.pc == pc)
      active |= path.lanes;
    else if (code[path.pc].rank > code[pc].rank)
      stopRank = std::min(stopRank, code[path.pc].rank);
    return path.pc == pc;
  });
  return true;
}

void Warp::compute(const Instruction &instruction, LaneMask lanes) {
  if (lanes == live)
    return instruction.compute(registers, instruction);
  llvm::SmallVector<Row, 4> before;
  for (Slot slot : instruction.defs)
    before.push_back(registers[slot]);
  instruction.compute(registers, instruction);
  for (auto [slot, row] : llvm::zip(instruction.defs, before))
    write(slot, ~lanes, row);
}

void Warp::execute(const Instruction &instruction, LaneMask lanes) {
  if (definedness && !definedness->checkControl(instruction, lanes))
    return;
  instruction.execute(*this, instruction, lanes);
  if (definedness && instruction.flow != Flow::Own)
    definedness->clear(instruction.defs, lanes & ~blocked);
}

/// Runs one instruction for paths that each wait at their own copy of it.
void Warp::executeApart(const Instruction &instruction, LaneMask lanes,
                        LaneMask others) {
  llvm::SmallVector<Path, 4> parts = {{pc, lanes}};
  for (Path &path : paths)
    if (path.lanes & others) {
      parts.push_back(path);
      path = {path.pc + 1, path.lanes};
    }
  stopRank = 0;
  auto move = [&](Slot to, Slot from, LaneMask partLanes) {
    write(to, partLanes, registers[from]);
    if (definedness)
      definedness->write(to, partLanes, definedness->read(from));
  };
  Slot staging[numStagingSlots];
  std::iota(staging, std::end(staging), cluster.program.getNumSlots());
  // Findings keep the instruction's address, so it must last.
  Instruction &joint = cluster.stagedInstructions[pc] = instruction;
  joint.uses = llvm::ArrayRef(staging).take_front(instruction.uses.size());
  joint.defs = llvm::ArrayRef(staging).take_back(instruction.defs.size());
  for (const Path &part : parts) {
    lanes |= part.lanes;
    for (auto [to, from] : llvm::zip(joint.uses, code[part.pc].uses))
      move(to, from, part.lanes);
  }
  execute(joint, lanes);
  for (const Path &part : parts)
    for (auto [to, from] : llvm::zip(code[part.pc].defs, joint.defs))
      move(to, from, part.lanes);
}

void Warp::meet(const Instruction &instruction, LaneMask lanes) {
  LaneMask needed = live;
  if (instruction.meeting == Meeting::Members) {
    const Row &masks = registers[instruction.uses[0]];
    needed = 0;
    for (unsigned lane : LanesOf{lanes}) {
      if (!(masks[lane] & laneBit(lane)))
        return cluster.stop(makeFinding(
            FindingKind::Divergence, {this, &instruction, laneBit(lane)},
            "lane " + llvm::Twine(lane) + " is not in its own member mask 0x" +
                llvm::Twine::utohexstr(masks[lane])));
      needed |= masks[lane] & live;
    }
  }
  LaneMask missing = needed & ~lanes, elsewhere = 0;
  if (missing && instruction.meeting != Meeting::Aligned)
    for (const Path &path : paths)
      if (path.lanes & missing && path.wait && path.wait->kind == Wait::Lanes &&
          code[path.pc].execute == instruction.execute &&
          code[path.pc].statement->name == instruction.statement->name &&
          code[path.pc].uses.size() == instruction.uses.size())
        elsewhere |= path.lanes;
  if (missing & ~elsewhere)
    return block(lanes, {Wait::Lanes, missing & ~elsewhere});
  cluster.notify(&Observer::met, *this, lanes | elsewhere, false);
  if (elsewhere)
    executeApart(instruction, lanes, elsewhere);
  else
    execute(instruction, lanes);
}

/// Whether the other warps are to see what has just happened before this one
/// goes on.
static bool yields(const Cluster &cluster, uint64_t eventsBefore) {
  return cluster.events != eventsBefore && cluster.launch.keepsInStep;
}

void Warp::runPath(unsigned &quantum) {
  bool isObserved = cluster.isObserved();
  unsigned retired = 0;
  uint64_t eventsBefore = cluster.events;
  do {
    const Instruction &instruction = code[pc];
    LaneMask reached = active, lanes = active;
    if (instruction.guard)
      lanes &= getTrueLanes(instruction.guard) ^
               (instruction.guardNegated ? allLanes : 0);
    if (definedness)
      definedness->step(instruction, reached, lanes);
    blocked = 0;
    if (!lanes) {
      // Nothing to do.
    } else if (instruction.compute) {
      compute(instruction, lanes);
    } else {
      if (instruction.meeting == Meeting::None)
        execute(instruction, lanes);
      else
        meet(instruction, lanes);
      if (cluster.isStopped() || yields(cluster, eventsBefore))
        stopRank = 0;
    }
    if (blocked != reached) {
      ++retired;
      if (isObserved)
        cluster.notify(&Observer::executed, *this, instruction,
                       lanes & ~blocked);
    }
    ++pc;
  } while (stopRank && retired < quantum && code[pc].rank < stopRank);
  quantum -= retired;
  cluster.work += retired;
  if (active)
    paths.push_back({pc, active});
}

bool Warp::holdsBack() const {
  if (!cluster.launch.keepsInStep || cluster.timesOut || paths.size() < 2)
    return false;
  return llvm::any_of(paths, [](const Path &path) {
    return path.resting && path.wait && path.wait->kind == Wait::Mbarrier;
  });
}

void Warp::run(unsigned quantum) {
  // A loop of weak loads can wait for other lanes without showing it.
  constexpr unsigned maxSlicesHogged = 16;
  // More instructions than a loop that only waits would run in one slice.
  constexpr unsigned realWork = 64;
  for (Path &path : paths)
    path.resting = false;
  if (slicesHogged >= maxSlicesHogged && paths.size() > 1) {
    // Each further slice spares one more of the paths that rank lowest.
    llvm::sort(paths, [&](const Path &a, const Path &b) {
      return code[a.pc].rank < code[b.pc].rank;
    });
    size_t spared = slicesHogged / maxSlicesHogged % paths.size();
    for (Path &path : llvm::MutableArrayRef(paths).take_front(spared))
      path.resting = true;
  }
  uint64_t idleBefore = cluster.idlePolls, eventsBefore = cluster.events;
  unsigned granted = quantum;
  while (quantum && !cluster.isStopped() && !yields(cluster, eventsBefore) &&
         !holdsBack() && pickPath())
    runPath(quantum);
  slicesHogged = quantum || paths.size() == 1 ? 0 : slicesHogged + 1;
  if (granted - quantum >= realWork && cluster.idlePolls == idleBefore)
    cluster.noteEvent();
}

//===----------------------------------------------------------------------===//
// CopyQueue
//===----------------------------------------------------------------------===//

void CopyQueue::commit(LaneMask lanes) {
  // No wait can name a group this far back without covering a later one.
  constexpr size_t maxGroups = 4096;
  if (groups.size() == 2 * maxGroups)
    groups.erase(groups.begin(), groups.begin() + maxGroups);
  groups.push_back({close(), lanes});
  committed |= lanes;
}

void CopyQueue::wait(LaneMask lanes, unsigned pending,
                     llvm::function_ref<void(LaneMask, uint32_t)> tell) {
  lanes &= committed;
  if (!lanes)
    return;
  std::array<unsigned, warpSize> seen = {};
  for (const Group &group : llvm::reverse(groups)) {
    LaneMask due = 0;
    for (unsigned lane : LanesOf{group.lanes & lanes})
      if (seen[lane]++ == pending)
        due |= laneBit(lane);
    if (!due)
      continue;
    complete(due, group.serial);
    tell(due, group.serial);
    lanes &= ~due;
    if (!lanes)
      return;
  }
}

void CopyQueue::complete(LaneMask lanes, uint32_t upTo) {
  for (Copy &copy : copies)
    if (copy.serial <= upTo && copy.lanes & lanes) {
      copy.perform(copy.lanes & lanes);
      copy.lanes &= ~lanes;
    }
  llvm::erase_if(copies, [](const Copy &copy) { return !copy.lanes; });
}
