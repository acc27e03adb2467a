//===- DeferredLoads.cpp - Loads whose values may be dropped --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Check/DeferredLoads.h"

using namespace truchet::emulator;

namespace {
/// The first and last instructions that read a slot.
struct Readers {
  uint32_t first = UINT32_MAX, last = 0;
};
} // namespace

static std::vector<Readers> findReaders(const Program &program) {
  std::vector<Readers> readers(program.getNumSlots());
  for (const Instruction &instruction : program.code) {
    uint32_t pc = program.getPc(instruction);
    auto note = [&](Slot slot) {
      readers[slot] = {std::min(readers[slot].first, pc), pc};
    };
    note(instruction.guard);
    llvm::for_each(instruction.uses, note);
  }
  return readers;
}

/// Whether an instruction is an `ld` or `st` that is weak and synchronous.
static bool isPlain(const Instruction &instruction, llvm::StringRef prefix) {
  static constexpr llvm::StringLiteral others[] = {
      ".acquire", ".async", ".bulk", ".relaxed", ".release", ".volatile"};
  if (!instruction.execute || !instruction.statement)
    return false;
  llvm::StringRef name = instruction.statement->name;
  return name.starts_with(prefix) &&
         llvm::none_of(others, [&](auto word) { return name.contains(word); });
}

static bool hasMnemonic(const Instruction &instruction,
                        llvm::StringRef mnemonic) {
  return instruction.execute && instruction.statement &&
         llvm::StringRef(instruction.statement->name).split('.').first ==
             mnemonic;
}

static bool onlyComputes(const Instruction &instruction) {
  return instruction.compute || hasMnemonic(instruction, "shfl");
}

static llvm::ArrayRef<Slot> getAddressSlots(const Instruction &access) {
  return access.uses.take_front(access.numControlUses);
}

/// The guarded stores that a load's value reaches within its basic block. None
/// if it may reach anything else, or if the thread may synchronize first.
static llvm::SmallVector<const Instruction *>
findStores(const Program &program, const Instruction &load,
           llvm::ArrayRef<Readers> readers) {
  uint32_t start = program.getPc(load), end = start;
  llvm::SmallDenseSet<Slot, 16> derived;
  auto isDerived = [&](Slot slot) { return derived.contains(slot); };
  // Fails if an earlier instruction may read the result, round a loop.
  auto derive = [&](const Instruction &instruction) {
    return llvm::all_of(instruction.defs, [&](Slot slot) {
      derived.insert(slot);
      end = std::max(end, readers[slot].last);
      return readers[slot].first > start;
    });
  };
  if (!derive(load))
    return {};
  llvm::SmallVector<const Instruction *> stores;
  for (uint32_t pc = start + 1; pc <= end; ++pc) {
    const Instruction &next = program.code[pc];
    if (next.block != load.block || isDerived(next.guard))
      return {};
    bool usesValue = llvm::any_of(next.uses, isDerived);
    if (onlyComputes(next)) {
      if (usesValue && !derive(next))
        return {};
      continue;
    }
    if (!isPlain(next, "ld.") && !isPlain(next, "st."))
      return {};
    if (!usesValue)
      continue;
    if (!next.guard || llvm::any_of(getAddressSlots(next), isDerived))
      return {};
    stores.push_back(&next);
  }
  return stores;
}

/// The guarded stores after a load, if one of them writes the same address and
/// the thread can do nothing else that matters until it exits. This holds
/// whatever loops and branches, such as those of `sin`, lie between.
static llvm::SmallVector<const Instruction *>
findLastStores(const Program &program, const Instruction &load) {
  if (!program.callees.empty())
    return {};
  uint32_t start = program.getPc(load);
  llvm::SmallVector<const Instruction *> stores;
  bool isInPlace = false;
  for (const Instruction &next : llvm::drop_begin(program.code, start + 1)) {
    if (onlyComputes(next) || isPlain(next, "ld.") ||
        isPlain(next, "st.local") || hasMnemonic(next, "ret") ||
        (hasMnemonic(next, "bra") && next.get<uint32_t>() > start))
      continue;
    if (!isPlain(next, "st.global") || !next.guard)
      return {};
    stores.push_back(&next);
    isInPlace |= getAddressSlots(next) == getAddressSlots(load);
  }
  if (!isInPlace)
    return {};
  return stores;
}

DeferredLoads::DeferredLoads(const Program &program) {
  std::vector<Readers> readers = findReaders(program);
  for (const Instruction &load : program.code) {
    if (!isPlain(load, "ld.global"))
      continue;
    auto stores = findStores(program, load, readers);
    if (stores.empty())
      stores = findLastStores(program, load);
    for (const Instruction *store : stores) {
      loads.insert(&load);
      sources[store].push_back(&load);
    }
  }
}

llvm::ArrayRef<const Instruction *>
DeferredLoads::getSources(const Instruction &store) const {
  auto found = sources.find(&store);
  if (found == sources.end())
    return {};
  return found->second;
}

void PendingRead::add(const Access &read) {
  // Diverged lanes come one group after another; a loop brings the same again.
  if (!loaded.lanes || (loaded.lanes & read.lanes)) {
    loaded = read;
    judged = 0;
    return;
  }
  loaded.lanes |= read.lanes;
  for (unsigned lane : LanesOf{read.lanes})
    loaded.places[lane] = read.places[lane];
}

Access PendingRead::takeStored(LaneMask storing) {
  Access taken = loaded;
  taken.lanes &= ~judged;
  for (unsigned idle : LanesOf{taken.lanes & ~storing})
    for (unsigned owner : LanesOf{loaded.lanes & storing})
      if (loaded.places[idle].getData() == loaded.places[owner].getData())
        taken.lanes &= ~laneBit(idle);
  judged |= taken.lanes;
  return taken;
}
