//===- LoadedRegisters.cpp - Uses of what tcgen05.ld loads ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Check/LoadedRegisters.h"

using namespace truchet::emulator;

static bool isMove(const Instruction &instruction) {
  return instruction.compute && instruction.statement->name.starts_with("mov.");
}

void LoadedRegisters::noteLoad(const Instruction &load, uint32_t serial) {
  // The two halves of a split load are told of apart.
  if (std::exchange(latest, &load) == &load)
    return;
  for (Slot slot : load.defs) {
    holders[slot] = {unsigned(values.size())};
    values.push_back({serial});
  }
}

void LoadedRegisters::noteReads(const Instruction &instruction,
                                const llvm::BitVector &needed) {
  if (isMove(instruction) ||
      (instruction.compute && llvm::none_of(instruction.defs, [&](Slot slot) {
         return needed[slot];
       })))
    return;
  for (Slot slot : instruction.uses)
    if (auto it = holders.find(slot); it != holders.end())
      for (unsigned index : it->second)
        values[index].isUsed = true;
  for (; hasUnused() && values[next].isUsed; ++next)
    if (next + 1 == values.size() ||
        values[next + 1].serial != values[next].serial)
      usedSerial = values[next].serial;
  if (!hasUnused())
    noteWait();
}

void LoadedRegisters::noteWrites(const Instruction &instruction) {
  if (std::exchange(latest, nullptr) == &instruction)
    return;
  bool packs = instruction.uses.size() != instruction.defs.size();
  for (auto [index, slot] : llvm::enumerate(instruction.defs)) {
    Held moved;
    if (isMove(instruction))
      for (Slot from :
           packs ? instruction.uses : instruction.uses.slice(index, 1))
        llvm::append_range(moved, holders.lookup(from));
    llvm::sort(moved);
    moved.erase(llvm::unique(moved), moved.end());
    if (moved.empty())
      holders.erase(slot);
    else
      holders[slot] = std::move(moved);
  }
}

void LoadedRegisters::noteWait() {
  values.clear();
  holders.clear();
  next = 0;
}
