//===- Instructions.cpp - The instructions modelled -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Instructions.h"
#include "Instructions/Arithmetic/Arithmetic.h"
#include "Machine/Report.h"

using namespace truchet;
using namespace truchet::emulator;

const InstructionSet &emulator::getInstructionSet() {
  static const InstructionSet instructions = [] {
    InstructionSet set;
    for (auto add : {addIntegerInstructions,      addFloatInstructions,
                     addBitInstructions,          addCompareInstructions,
                     addConvertInstructions,      addPackedInstructions,
                     addControlInstructions,      addCallInstructions,
                     addLoadStoreInstructions,    addAtomicInstructions,
                     addCollectiveInstructions,   addBarrierInstructions,
                     addMbarrierInstructions,     addCopyInstructions,
                     addTensorMapInstructions,    addMatrixInstructions,
                     addWgmmaInstructions,        addWmmaInstructions,
                     addTensorMemoryInstructions, addLaunchControlInstructions})
      add(set);
    return set;
  }();
  return instructions;
}

void emulator::reportNotModelled(Warp &warp, const Instruction &instruction,
                                 LaneMask lanes) {
  llvm::StringRef reason = instruction.get<llvm::StringRef>();
  warp.cluster.stop(makeFinding(
      FindingKind::NotModelled, {&warp, &instruction, lanes},
      "the emulator does not model '" + instruction.statement->name + "'" +
          (reason.empty() ? "" : ": ") + reason));
}

Ordering emulator::takeOrdering(Decoder &decoder, Ordering defaults) {
  if (decoder.take("volatile"))
    return {Semantics::Relaxed, Scope::Gpu};
  if (std::optional<unsigned> index = decoder.takeOneOf(
          {"weak", "relaxed", "acquire", "release", "acq_rel"}))
    defaults.semantics = Semantics(*index);
  if (std::optional<unsigned> index =
          decoder.takeOneOf({"cta", "cluster", "gpu", "sys"}))
    defaults.scope = std::min(Scope(*index), Scope::Gpu);
  return defaults;
}

bool emulator::takeCacheHints(Decoder &decoder) {
  bool hasPolicy = decoder.take("L2::cache_hint");
  while (decoder.takePrefixed("L1::") || decoder.takePrefixed("L2::"))
    continue;
  decoder.takeOneOf({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  return hasPolicy;
}

unsigned emulator::takeVectorLength(Decoder &decoder) {
  std::optional<unsigned> index = decoder.takeOneOf({"v2", "v4", "v8"});
  return index ? 2 << *index : 1;
}

void emulator::checkBacklog(const Site &site, size_t pending) {
  constexpr size_t maxPending = 1 << 14;
  if (pending > maxPending)
    site.warp->cluster.stop(makeFinding(
        FindingKind::Limit, site,
        "the limit of " + llvm::Twine(maxPending) +
            " asynchronous operations that nothing has waited for is reached",
        "check that the loop ends, and that it waits for its work"));
}

void emulator::forEachAlike(
    Warp &warp, llvm::ArrayRef<Slot> slots, LaneMask lanes,
    llvm::function_ref<void(LaneMask, unsigned)> visit) {
  while (lanes && !warp.cluster.isStopped()) {
    LaneMask group = warp.getAlike(slots, lanes);
    lanes &= ~group;
    visit(group, *LanesOf{group});
  }
}
