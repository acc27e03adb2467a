//===- Operations.cpp - What SASS instructions cost to issue --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Intervals follow the CUDA programming guide's table of throughputs, and the
// stall counts that ptxas puts between independent instructions. A latency
// matters only if it is awaited by a scoreboard; the others are in the stalls.
//
//===----------------------------------------------------------------------===//

#include "Timing/Operations.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

namespace {
struct Cost {
  Pipe pipe;
  float interval, latency;
};
} // namespace

/// Of S2R and whatever else has a scoreboard and no measurement.
static constexpr float usualLatency = 20;
static constexpr float specialLatency = 17, constantLatency = 26;

static bool hasModifier(const SassInstruction &instruction,
                        llvm::StringRef modifier) {
  llvm::SmallVector<llvm::StringRef> parts;
  llvm::StringRef(instruction.opcode).split(parts, '.');
  return llvm::is_contained(llvm::drop_begin(parts), modifier);
}

static Cost getWarpMmaCost(const SassInstruction &instruction, const Gpu &gpu) {
  bool isHalfDeep =
      instruction.getMnemonic() == "HMMA" &&
      hasModifier(instruction,
                  hasModifier(instruction, "TF32") ? "1684" : "1688");
  return {Pipe::WarpMma, float(gpu.warpMmaInterval / (isHalfDeep ? 2 : 1)),
          usualLatency};
}

static Cost getComputeCost(const SassInstruction &instruction, const Gpu &gpu) {
  llvm::StringRef mnemonic = instruction.getMnemonic();
  if (mnemonic.ends_with("MMA"))
    return getWarpMmaCost(instruction, gpu);
  if (mnemonic == "IMAD" &&
      (hasModifier(instruction, "WIDE") || hasModifier(instruction, "HI")))
    return {Pipe::Multiply, 4, usualLatency};
  return llvm::StringSwitch<Cost>(mnemonic)
      .Cases({"FFMA", "FADD", "FMUL"}, {Pipe::Float, 1, usualLatency})
      .Cases({"FFMA2", "FADD2", "FMUL2"}, {Pipe::Float, 2, usualLatency})
      .Cases({"IMAD", "IDP", "VIADD", "HFMA2", "HADD2", "HMUL2"},
             {Pipe::Multiply, 2, usualLatency})
      .Cases({"MUFU", "F2F", "F2I", "I2F", "FRND", "POPC", "FLO", "BREV"},
             {Pipe::Special, 8, specialLatency})
      .Cases({"DFMA", "DADD", "DMUL", "DSETP"}, {Pipe::Double, 2, usualLatency})
      .Cases({"REDUX", "CREDUX", "MATCH"}, {Pipe::Uniform, 8, usualLatency})
      .Cases({"NOP", "BSSY", "BSYNC", "WARPSYNC", "YIELD", "S2R", "S2UR"},
             {Pipe::Control, 1, usualLatency})
      .Cases({"R2UR", "ELECT", "VOTEU"}, {Pipe::Uniform, 2, usualLatency})
      .StartsWith("U", {Pipe::Uniform, 2, usualLatency})
      .Default({Pipe::Integer, 2, usualLatency});
}

static Cost getCost(const SassInstruction &instruction, const Gpu &gpu) {
  switch (instruction.kind) {
  case SassKind::Compute:
    return getComputeCost(instruction, gpu);
  case SassKind::LoadConstant:
    return {Pipe::Control, 1, constantLatency};
  case SassKind::Shuffle:
  case SassKind::LoadLocal:
  case SassKind::StoreLocal:
  case SassKind::Load:
  case SassKind::Store:
  case SassKind::Atomic:
  case SassKind::Copy:
  case SassKind::AsyncStore:
    return {Pipe::Memory, 1, usualLatency};
  default:
    return {Pipe::Control, 1, usualLatency};
  }
}

/// A modifier such as "128", "U8" or "BF16x8" gives the width.
static uint8_t getAccessBytes(const SassInstruction &instruction) {
  for (llvm::StringRef modifier : llvm::split(instruction.opcode, '.')) {
    auto [type, vector] = modifier.split('x');
    unsigned bits = 0, count = 1;
    if (type.ltrim("BFSU").getAsInteger(10, bits) || bits % 8 ||
        (!vector.empty() && vector.getAsInteger(10, count)))
      continue;
    return bits / 8 * count;
  }
  return 4;
}

std::vector<Operation>
timing::getOperations(llvm::ArrayRef<SassInstruction> code, const Gpu &gpu) {
  std::vector<Operation> operations;
  for (const SassInstruction &each : code) {
    Cost cost = getCost(each, gpu);
    bool reachesL2 = hasModifier(each, "GPU") || hasModifier(each, "SYS") ||
                     hasModifier(each, "BYPASS");
    operations.push_back(
        {each.kind, cost.pipe, each.stall, each.yields, each.commits,
         each.writeScoreboard, each.readScoreboard, each.waitMask,
         each.awaitedScoreboard, each.pending, getAccessBytes(each), reachesL2,
         cost.interval, cost.latency, each.line});
  }
  return operations;
}
