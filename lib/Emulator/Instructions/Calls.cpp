//===- Calls.cpp - Calls and the stack ------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Arguments, results and local variables are in a frame on the lane's stack, in
// local memory. A function's registers have fixed slots, so they are saved only
// when it is entered while it is already running.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Arithmetic.h"
#include "Instructions/Instructions.h"
#include "Machine/Addressing.h"
#include "Machine/Report.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;
using llvm::Twine;

static constexpr size_t maxCallDepth = 1024;

namespace {
/// Places in the caller's frame.
struct Call {
  llvm::ArrayRef<Placement> results, arguments;
};
} // namespace

Place emulator::getLocal(Warp &warp, unsigned lane, uint32_t address) {
  return {&warp.local,
          uint64_t(lane) * warp.cluster.program.localBytes + address};
}

static void copyValues(const Site &site, Place toFrame,
                       llvm::ArrayRef<Placement> to, Place fromFrame,
                       llvm::ArrayRef<Placement> from) {
  for (auto [target, source] : llvm::zip(to, from))
    copyBytes(site, {toFrame.region, toFrame.offset + target.offset},
              {fromFrame.region, fromFrame.offset + source.offset},
              std::min(target.size, source.size));
}

static void reportOverflow(Warp &warp, const Instruction &instruction,
                           unsigned lane, const Twine &limit) {
  warp.cluster.stop(makeFinding(
      FindingKind::OutOfBounds, {&warp, &instruction, laneBit(lane)},
      "the thread's stack overflows its limit of " + limit,
      "check that the recursion ends, and the sizes given to alloca"));
}

/// Takes uninitialized bytes from a lane's stack, or stops the cluster.
static std::optional<uint32_t> push(Warp &warp, const Instruction &instruction,
                                    unsigned lane, uint64_t size,
                                    uint32_t alignment) {
  const Program &program = warp.cluster.program;
  uint32_t &top = warp.registers[program.stackSlot][lane];
  uint64_t start = llvm::alignTo(top, alignment);
  if (llvm::SaturatingAdd(start, size) > program.localBytes) {
    reportOverflow(warp, instruction, lane, plural(program.localBytes, "byte"));
    return std::nullopt;
  }
  top = start + size;
  poisonBytes(getLocal(warp, lane, start), size);
  warp.cluster.work += size / 256;
  return start;
}

static void enter(Warp &warp, const Instruction &instruction, unsigned lane,
                  const Callee &callee) {
  const Program &program = warp.cluster.program;
  std::vector<Activation> &stack = warp.callStacks[lane];
  if (stack.size() == maxCallDepth)
    return reportOverflow(warp, instruction, lane,
                          plural(maxCallDepth, "call"));
  uint32_t &frame = warp.registers[program.frameSlot][lane];
  Activation activation{&callee, program.getPc(instruction), frame,
                        warp.registers[program.stackSlot][lane]};
  bool recurs = llvm::any_of(
      stack, [&](const Activation &outer) { return outer.callee == &callee; });
  unsigned numSaved = recurs ? callee.endSlot - callee.firstSlot : 0;
  // A GPU spills registers too, so they count against the stack.
  std::optional<uint32_t> start =
      push(warp, instruction, lane, callee.frame.size + numSaved,
           callee.frame.alignment);
  if (!start)
    return;
  for (Slot slot = callee.firstSlot; numSaved--; ++slot)
    activation.saved.emplace_back(
        warp.registers[slot][lane],
        warp.definedness ? warp.definedness->read(slot, lane) : 0);
  copyValues({&warp, &instruction, laneBit(lane)}, getLocal(warp, lane, *start),
             callee.parameters, getLocal(warp, lane, frame),
             instruction.get<Call>().arguments);
  frame = *start;
  stack.push_back(std::move(activation));
}

static void executeCall(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  const Program &program = warp.cluster.program;
  forEachAlike(
      warp, instruction.uses, lanes, [&](LaneMask group, unsigned lane) {
        uint64_t address = warp.read64(instruction.uses, lane);
        auto it = program.callees.find(address - functionBase);
        if (it == program.callees.end())
          return warp.cluster.stop(makeFinding(
              FindingKind::InvalidOperand, {&warp, &instruction, group},
              "call of 0x" + Twine::utohexstr(address) +
                  ", which is no function"));
        for (unsigned each : LanesOf{group})
          if (!warp.cluster.isStopped())
            enter(warp, instruction, each, it->second);
        warp.jump(group, it->second.start);
      });
}

/// Returns the address of the call.
static uint32_t leave(Warp &warp, const Instruction &instruction,
                      unsigned lane) {
  const Program &program = warp.cluster.program;
  Activation activation = std::move(warp.callStacks[lane].back());
  warp.callStacks[lane].pop_back();
  uint32_t &frame = warp.registers[program.frameSlot][lane];
  copyValues({&warp, &instruction, laneBit(lane)},
             getLocal(warp, lane, activation.frame),
             program.code[activation.call].get<Call>().results,
             getLocal(warp, lane, frame), activation.callee->results);
  Slot slot = activation.callee->firstSlot;
  for (auto [value, tags] : activation.saved) {
    if (warp.definedness)
      warp.definedness->write(slot, lane, tags);
    warp.registers[slot++][lane] = value;
  }
  frame = activation.frame;
  warp.registers[program.stackSlot][lane] = activation.top;
  return activation.call;
}

void emulator::executeReturn(Warp &warp, const Instruction &instruction,
                             LaneMask lanes) {
  llvm::SmallDenseMap<uint32_t, LaneMask, 2> callers;
  for (unsigned lane : LanesOf{lanes})
    callers[leave(warp, instruction, lane)] |= laneBit(lane);
  for (auto [call, group] : callers)
    warp.jump(group, call + 1);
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
    linker.addIndirectCall();
  } else {
    if (decoder.getSymbol(target, Symbol::Function).kind != Symbol::Function)
      return;
    const Function &function = *linker.context.functions.lookup(target.name);
    if (function.isEntry ||
        function.parameters.size() != call.arguments.size() ||
        function.results.size() < call.results.size())
      return decoder.malformed("the call does not match the declaration of '" +
                               function.name + "'");
    auto isInRegister = [](const Variable &parameter) {
      return parameter.space == Space::Register;
    };
    if (llvm::any_of(function.parameters, isInRegister) ||
        llvm::any_of(function.results, isInRegister))
      return decoder.notModelled("it passes a value outside .param");
    if (!function.hasBody) {
      if (!decodeSystemCall(decoder, function.name, call.results,
                            call.arguments))
        decoder.notModelled("'" + function.name + "' has no body");
      return;
    }
    linker.addCall(function);
  }
  decoder.use(target, Type::U64);
  decoder.endControlUses();
  decoder.emit(executeCall, call);
}

static void executeAllocate(Warp &warp, const Instruction &instruction,
                            LaneMask lanes) {
  for (unsigned lane : LanesOf{lanes}) {
    std::optional<uint32_t> start =
        push(warp, instruction, lane, warp.read64(instruction.uses, lane),
             instruction.get<uint32_t>());
    if (!start)
      return;
    warp.registers[instruction.defs[0]][lane] = *start;
    warp.registers[instruction.defs[1]][lane] = 0;
  }
}

static void decodeAllocate(Decoder &decoder) {
  Type type = decoder.takeType({Type::U64});
  decoder.signature(type, {type});
  decoder.endControlUses();
  uint64_t alignment =
      decoder.getNumOperands() > 2 ? decoder.immediate(decoder.operand(2)) : 8;
  if (!llvm::isPowerOf2_64(alignment) || alignment > 1 << 23)
    return decoder.malformed("alignment " + Twine(alignment) +
                             " is not a power of two up to 2^23");
  decoder.linker.allowStackToGrow();
  decoder.emit(executeAllocate, uint32_t(alignment));
}

static void decodeSaveStack(Decoder &decoder) {
  decoder.def(0, decoder.takeType({Type::U64, Type::U32}));
  decoder.useSlot(decoder.linker.program.stackSlot);
  decoder.useConstant(0);
  decoder.emit(copySlots, Flow::Move);
}

/// Every use of the stack's top checks it, so any value is safe.
static void decodeRestoreStack(Decoder &decoder) {
  decoder.defSlot(decoder.linker.program.stackSlot);
  decoder.use(0, decoder.takeType({Type::U64, Type::U32}));
  decoder.emit(copySlots, Flow::Move);
}

void emulator::addCallInstructions(InstructionSet &set) {
  set["call"] = decodeCall;
  set["alloca"] = decodeAllocate;
  set["stacksave"] = decodeSaveStack;
  set["stackrestore"] = decodeRestoreStack;
}
