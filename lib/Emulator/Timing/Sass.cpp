//===- Sass.cpp - A kernel's machine code ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Sass.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSwitch.h"

using namespace truchet::emulator::timing;
using llvm::StringRef;

static constexpr StringRef localLabelPrefix = ".L_";

static SassKind classifyMbarrier(StringRef opcode) {
  if (opcode.contains(".PHASECHK"))
    return SassKind::MbarrierWait;
  // A0T1 only holds the phase open for the ARRIVES that follows it.
  if (opcode.contains(".ARRIVE") && !opcode.contains(".A0T1"))
    return SassKind::MbarrierArrive;
  return SassKind::Compute;
}

static SassKind classify(const SassInstruction &instruction) {
  using enum SassKind;
  StringRef mnemonic = instruction.getMnemonic(), opcode = instruction.opcode;
  if (mnemonic == "SYNCS")
    return classifyMbarrier(opcode);
  if (mnemonic == "WARPGROUP")
    return opcode.contains(".DEPBAR") ? WgmmaWait : WgmmaFence;
  if (mnemonic.starts_with("UTC") && mnemonic.ends_with("MMA"))
    return TensorMma;
  // A call of a local label is a long jump.
  if (mnemonic == "CALL")
    return StringRef(instruction.operands).contains(localLabelPrefix) ? Branch
                                                                      : Call;
  return llvm::StringSwitch<SassKind>(mnemonic)
      .Cases({"BRA", "BRX", "BRXU", "JMP", "BPT"}, Branch)
      .Case("RET", Return)
      .Case("EXIT", Exit)
      .Case("SHFL", Shuffle)
      .Cases({"LDC", "LDCU", "ULDC"}, LoadConstant)
      .Case("LDL", LoadLocal)
      .Case("STL", StoreLocal)
      .Cases({"LD", "LDG", "LDS", "LDSM"}, Load)
      .Cases({"ST", "STG", "STS", "STSM"}, Store)
      .Cases({"ATOM", "ATOMG", "ATOMS", "RED", "REDG"}, Atomic)
      .Case("LDGSTS", Copy)
      .Cases({"UTMALDG", "UTMASTG", "UTMAREDG", "UBLKCP", "UBLKRED"}, BulkCopy)
      .Case("LDGDEPBAR", CommitCopies)
      .Case("UTMACMDFLUSH", CommitBulkCopies)
      .Case("DEPBAR", WaitScoreboard)
      .EndsWith("GMMA", Wgmma)
      .Case("UTCCP", TensorMma)
      .Case("UTCBAR", TensorCommit)
      .Case("LDTM", TensorLoad)
      .Case("STTM", TensorStore)
      .Case("ARRIVES", MbarrierArrive)
      .Cases({"STAS", "REDAS"}, AsyncStore)
      .Case("BAR", Barrier)
      .Case("UCGABAR_ARV", ClusterArrive)
      .Case("UCGABAR_WAIT", ClusterWait)
      .Case("UGETNEXTWORKID", CancelCluster)
      .Cases({"MEMBAR", "FENCE"}, Fence)
      .Default(Compute);
}

/// Reads "@!P0 DEPBAR.LE SB1, 0x2".
static SassInstruction parseInstruction(StringRef text) {
  SassInstruction instruction;
  auto [word, rest] = llvm::getToken(text);
  instruction.isPredicated = word.starts_with("@");
  if (instruction.isPredicated)
    std::tie(word, rest) = llvm::getToken(rest);
  StringRef operands = rest.trim();
  instruction.opcode = word;
  instruction.operands = operands;
  instruction.kind = classify(instruction);
  instruction.commits =
      instruction.kind == SassKind::Wgmma && operands.contains("gsb");
  if (instruction.kind != SassKind::WaitScoreboard &&
      instruction.kind != SassKind::WgmmaWait)
    return instruction;
  auto [scoreboard, counts] = operands.split(',');
  if (scoreboard.consume_front("SB"))
    llvm::to_integer(scoreboard, instruction.awaitedScoreboard);
  llvm::to_integer(counts.split(',').first.trim(), instruction.pending);
  return instruction;
}

/// The fields are in the upper half of the instruction's 128 bits.
static void decodeControl(SassInstruction &instruction, uint64_t upperWord) {
  constexpr unsigned firstControlBit = 41;
  uint64_t bits = upperWord >> firstControlBit;
  auto take = [&](unsigned width) {
    return uint8_t(std::exchange(bits, bits >> width) & ((1 << width) - 1));
  };
  instruction.stall = take(4);
  instruction.yields = !take(1);
  instruction.writeScoreboard = take(3);
  instruction.readScoreboard = take(3);
  instruction.waitMask = take(6);
}

/// A call may name a function of the driver's, which the listing lacks.
static llvm::Error resolveTargets(SassInstruction &instruction,
                                  const llvm::StringMap<uint32_t> &labels) {
  if (instruction.kind != SassKind::Branch &&
      instruction.kind != SassKind::Call)
    return llvm::Error::success();
  llvm::SmallVector<StringRef> words;
  llvm::SplitString(instruction.operands, words, " ,`()\"*");
  for (StringRef word : words)
    if (auto label = labels.find(word); label != labels.end())
      instruction.targets.push_back(label->second);
  if (instruction.kind == SassKind::Branch && instruction.targets.empty() &&
      instruction.getMnemonic() != "BPT")
    return llvm::createStringError("nvdisasm does not say where '" +
                                   instruction.opcode + " " +
                                   instruction.operands + "' goes");
  return llvm::Error::success();
}

llvm::Expected<std::vector<SassInstruction>>
truchet::emulator::timing::parseSass(StringRef listing, StringRef entry) {
  StringRef section = listing.split(("\n.text." + entry + ":").str())
                          .second.split("\n//--")
                          .first;
  std::vector<SassInstruction> code;
  llvm::StringMap<uint32_t> labels;
  uint32_t tag = 0;
  size_t numDecoded = 0;
  for (StringRef line : llvm::split(section, '\n')) {
    line = line.trim();
    uint64_t word = 0;
    if (line.starts_with("//## File")) {
      line.split("\", line ").second.consumeInteger(10, tag);
    } else if (line.consume_front("/* 0x")) {
      if (numDecoded + 1 == code.size() && !line.consumeInteger(16, word))
        decodeControl(code[numDecoded++], word);
    } else if (line.starts_with("/*")) {
      code.push_back(
          parseInstruction(line.split("*/").second.split(';').first));
      code.back().tag = tag;
    } else if (line.consume_back(":")) {
      labels[line] = code.size();
    }
  }
  if (code.empty() || numDecoded != code.size())
    return llvm::createStringError(
        "nvdisasm's listing lacks the instructions of '" + entry +
        "', or their encodings");
  for (SassInstruction &instruction : code)
    if (llvm::Error error = resolveTargets(instruction, labels))
      return error;
  return code;
}
