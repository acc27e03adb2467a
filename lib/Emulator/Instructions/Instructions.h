//===- Instructions.h - The instructions modelled ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_INSTRUCTIONS_INSTRUCTIONS_H
#define TRUCHET_LIB_EMULATOR_INSTRUCTIONS_INSTRUCTIONS_H

#include "Machine/Observer.h"
#include "Ptx/Decoder.h"

namespace truchet::emulator {

struct Site;

const InstructionSet &getInstructionSet();
/// The handler of a statement that the emulator lacks.
void reportNotModelled(Warp &warp, const Instruction &instruction,
                       LaneMask lanes);

void addControlInstructions(InstructionSet &set);
void addCallInstructions(InstructionSet &set);
void addLoadStoreInstructions(InstructionSet &set);
void addAtomicInstructions(InstructionSet &set);
void addCollectiveInstructions(InstructionSet &set);
void addBarrierInstructions(InstructionSet &set);
void addMbarrierInstructions(InstructionSet &set);
void addCopyInstructions(InstructionSet &set);
void addTensorMapInstructions(InstructionSet &set);
void addMatrixInstructions(InstructionSet &set);
void addWgmmaInstructions(InstructionSet &set);
void addWmmaInstructions(InstructionSet &set);
void addTensorMemoryInstructions(InstructionSet &set);
void addLaunchControlInstructions(InstructionSet &set);

/// Forms that share a mnemonic with those of another file.
void decodeClock(Decoder &decoder, Type type);
void executeReturn(Warp &warp, const Instruction &instruction, LaneMask lanes);
void decodeAsyncStore(Decoder &decoder);
void decodeBulkCopy(Decoder &decoder);
void decodeCopyArrive(Decoder &decoder);
/// Emits a call of a function that the driver supplies, if it is one.
bool decodeSystemCall(Decoder &decoder, llvm::StringRef name,
                      llvm::ArrayRef<Placement> results,
                      llvm::ArrayRef<Placement> arguments);

/// Takes the semantics and the scope, with a default for each.
Ordering takeOrdering(Decoder &decoder, Ordering defaults);
/// Takes what is only advice to the caches. Returns whether an operand gives a
/// cache policy.
bool takeCacheHints(Decoder &decoder);
/// Takes `.v2`, `.v4` or `.v8`, and returns 1 without.
unsigned takeVectorLength(Decoder &decoder);

/// Stops the cluster if too much asynchronous work is pending.
void checkBacklog(const Site &site, size_t pending);

/// Calls `visit(group, firstLane)` for each group of lanes that hold the same
/// values in `slots`.
void forEachAlike(Warp &warp, llvm::ArrayRef<Slot> slots, LaneMask lanes,
                  llvm::function_ref<void(LaneMask, unsigned)> visit);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_INSTRUCTIONS_H
