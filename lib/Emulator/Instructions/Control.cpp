//===- Control.cpp - Branches, calls and exits ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Instructions.h"
#include "Machine/Addressing.h"
#include "Machine/Report.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::Twine;

static void executeBranch(Warp &warp, const Instruction &instruction,
                          LaneMask lanes) {
  warp.jump(lanes, instruction.get<uint32_t>());
}

static void decodeBranch(Decoder &decoder) {
  decoder.take("uni");
  Symbol label = decoder.getSymbol(decoder.operand(0), Symbol::Label);
  if (label.kind != Symbol::Label)
    return;
  auto *target = decoder.keep(uint32_t(0));
  decoder.linker.addJump(label, target);
  decoder.linker.endBlock();
  decoder.next.details = target;
  decoder.emit(executeBranch);
}

static void executeIndexedBranch(Warp &warp, const Instruction &instruction,
                                 LaneMask lanes) {
  auto targets = instruction.get<llvm::ArrayRef<uint32_t>>();
  forEachAlike(warp, instruction.uses, lanes,
               [&](LaneMask group, unsigned lane) {
                 uint32_t index = warp.registers[instruction.uses[0]][lane];
                 if (index < targets.size())
                   return warp.jump(group, targets[index]);
                 warp.cluster.stop(makeFinding(
                     FindingKind::InvalidOperand, {&warp, &instruction, group},
                     "index " + Twine(index) + " is beyond the " +
                         Twine(targets.size()) + " targets of 'brx.idx'"));
               });
}

static void decodeIndexedBranch(Decoder &decoder) {
  decoder.take("idx");
  decoder.take("uni");
  decoder.use(0, Type::U32);
  decoder.endControlUses();
  Symbol table = decoder.getSymbol(decoder.operand(1), Symbol::Label);
  if (table.kind != Symbol::Label)
    return;
  llvm::ArrayRef<Operand> labels = decoder.linker.getBranchTargets(table);
  auto *targets =
      decoder.linker.program.allocator.Allocate<uint32_t>(labels.size());
  for (auto [index, operand] : llvm::enumerate(labels))
    if (Symbol label = decoder.getSymbol(operand, Symbol::Label);
        label.kind == Symbol::Label)
      decoder.linker.addJump(label, targets + index);
  decoder.linker.endBlock();
  decoder.emit(executeIndexedBranch,
               llvm::ArrayRef<uint32_t>(targets, labels.size()));
}

static void decodeExit(Decoder &decoder) {
  decoder.take("uni");
  decoder.linker.endBlock();
  if (decoder.getMnemonic() == "ret" && decoder.linker.isInFunction())
    return decoder.emit(executeReturn);
  decoder.emit([](Warp &warp, const Instruction &instruction, LaneMask lanes) {
    warp.exit(instruction, lanes);
  });
}

static void decodeTrap(Decoder &decoder) {
  decoder.linker.endBlock();
  decoder.emit([](Warp &warp, const Instruction &instruction, LaneMask lanes) {
    warp.cluster.stop(
        makeFinding(FindingKind::Trap, {&warp, &instruction, lanes},
                    "the kernel ran " + getShortName(instruction)));
  });
}

/// Time is the number of instructions that the cluster has run.
void emulator::decodeClock(Decoder &decoder, Type type) {
  decoder.def(0, type);
  unsigned shift = decoder.operand(1).name.ends_with("_hi") ? 32 : 0;
  decoder.emit(
      [](Warp &warp, const Instruction &instruction, LaneMask lanes) {
        // Time must pass within a slice too, and quickly for a loop that waits.
        constexpr unsigned ticksPerRead = 64;
        uint64_t time =
            (warp.cluster.work + (warp.cluster.ticks += ticksPerRead)) >>
            instruction.get<unsigned>();
        for (Slot slot : instruction.defs)
          warp.fill(slot, lanes, std::exchange(time, time >> 32));
      },
      shift);
}

/// Launches run one after another, so only the checker cares.
static void decodeGridDependency(Decoder &decoder) {
  decoder.requireTarget(90);
  if (decoder.take("wait"))
    return decoder.emit([](Warp &warp, const Instruction &, LaneMask lanes) {
      warp.cluster.notify(&Observer::awaitedLaunches, warp, lanes);
    });
  if (!decoder.take("launch_dependents"))
    return decoder.notModelled();
  decoder.emit([](Warp &warp, const Instruction &, LaneMask lanes) {
    warp.cluster.notify(&Observer::launchedDependents, warp, lanes);
  });
}

void emulator::addControlInstructions(InstructionSet &set) {
  set["bra"] = decodeBranch;
  set["brx"] = decodeIndexedBranch;

  set["ret"] = set["exit"] = decodeExit;
  set["trap"] = set["brkpt"] = decodeTrap;
  set["griddepcontrol"] = decodeGridDependency;
  set["nanosleep"] =
      set["pmevent"] = [](Decoder &decoder) { decoder.ignoreRest(); };
}
