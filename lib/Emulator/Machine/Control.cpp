//===- Control.cpp - Branches, calls and exits ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Addressing.h"
#include "Machine/Instructions.h"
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

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

namespace {
/// Arguments and results are in local memory, on both sides of a call.
struct Call {
  llvm::ArrayRef<Placement> results, arguments;
};
} // namespace

static void copyFrames(Warp &warp, const Instruction &instruction,
                       LaneMask lanes, llvm::ArrayRef<Placement> to,
                       llvm::ArrayRef<Placement> from) {
  for (unsigned lane : LanesOf{lanes}) {
    uint64_t frame = uint64_t(lane) * warp.cluster.program.localBytes;
    for (auto [target, source] : llvm::zip(to, from))
      copyBytes({&warp, &instruction, laneBit(lane)},
                {&warp.local, frame + target.offset},
                {&warp.local, frame + source.offset},
                std::min(target.size, source.size));
  }
}

static void executeCall(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  const Program &program = warp.cluster.program;
  forEachAlike(
      warp, instruction.uses, lanes, [&](LaneMask group, unsigned lane) {
        Site site{&warp, &instruction, group};
        uint64_t address = warp.read64(instruction.uses, lane);
        auto it = program.callees.find(address - functionBase);
        if (it == program.callees.end())
          return warp.cluster.stop(
              makeFinding(FindingKind::InvalidOperand, site,
                          "call of 0x" + Twine::utohexstr(address) +
                              ", which is no function"));
        const Callee &callee = it->second;
        for (unsigned each : LanesOf{group})
          if (warp.registers[callee.returnSlot][each] != ~0u)
            return warp.cluster.stop(makeFinding(
                FindingKind::NotModelled, site,
                "the emulator does not model recursion, as in this call of '" +
                    callee.function->name + "'"));
        copyFrames(warp, instruction, group, callee.parameters,
                   instruction.get<Call>().arguments);
        warp.fill(callee.returnSlot, group, program.getPc(instruction));
        warp.jump(group, callee.start);
      });
}

static void executeReturn(Warp &warp, const Instruction &instruction,
                          LaneMask lanes) {
  const auto &callee = instruction.get<Callee>();
  forEachAlike(warp, callee.returnSlot, lanes,
               [&](LaneMask group, unsigned lane) {
                 uint32_t call = warp.registers[callee.returnSlot][lane];
                 copyFrames(warp, instruction, group,
                            warp.cluster.program.code[call].get<Call>().results,
                            callee.results);
                 warp.fill(callee.returnSlot, group, ~0u);
                 warp.jump(group, call + 1);
               });
}

static llvm::ArrayRef<Placement> takeList(Decoder &decoder, unsigned &next) {
  if (next >= decoder.getNumOperands() ||
      decoder.statement.operands[next].kind != Operand::List)
    return {};
  llvm::SmallVector<Placement> list;
  for (const Operand &operand : decoder.operand(next++).elements) {
    if (operand.kind != Operand::Name || decoder.getRegisterType(operand))
      decoder.notModelled("it passes a value outside .param");
    Symbol symbol = decoder.getSymbol(operand, Symbol::Variable);
    if (symbol.space != Space::Param || symbol.value >= parameterBase)
      decoder.malformed("a call can pass only .param variables of its own");
    list.push_back(
        {operand.name, uint32_t(symbol.value), uint32_t(symbol.size)});
  }
  return llvm::ArrayRef(list).copy(decoder.linker.program.allocator);
}

static void decodeCall(Decoder &decoder) {
  Linker &linker = decoder.linker;
  decoder.take("uni");
  unsigned next = 0;
  Call call;
  call.results = takeList(decoder, next);
  const Operand &target = decoder.operand(next++);
  call.arguments = takeList(decoder, next);
  if (decoder.getRegisterType(target)) {
    decoder.operand(next);
    for (const Function &function : linker.context.module.functions)
      if (function.hasBody && !function.isEntry)
        linker.getCallee(function);
  } else {
    if (decoder.getSymbol(target, Symbol::Function).kind != Symbol::Function)
      return;
    const Function &function = *linker.context.functions.lookup(target.name);
    if (function.isEntry ||
        function.parameters.size() != call.arguments.size() ||
        function.results.size() < call.results.size())
      return decoder.malformed("the call does not match the declaration of '" +
                               function.name + "'");
    if (!function.hasBody) {
      if (!decodeSystemCall(decoder, function.name, call.results,
                            call.arguments))
        decoder.notModelled("'" + function.name + "' has no body");
      return;
    }
    linker.getCallee(function);
  }
  decoder.use(target, Type::U64);
  decoder.endControlUses();
  decoder.emit(executeCall, call);
}

static void decodeExit(Decoder &decoder) {
  decoder.take("uni");
  decoder.linker.endBlock();
  if (decoder.getMnemonic() == "ret" && decoder.linker.currentCallee) {
    decoder.next.details = decoder.linker.currentCallee;
    return decoder.emit(executeReturn);
  }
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

void emulator::addControlInstructions(InstructionSet &set) {
  set["bra"] = decodeBranch;
  set["brx"] = decodeIndexedBranch;
  set["call"] = decodeCall;
  set["ret"] = set["exit"] = decodeExit;
  set["trap"] = set["brkpt"] = decodeTrap;
  // Launches are synchronous, so the grids before this one are complete.
  set["griddepcontrol"] = set["nanosleep"] =
      set["pmevent"] = [](Decoder &decoder) { decoder.ignoreRest(); };
}
