//===- Arithmetic.h - Instructions on registers -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_INSTRUCTIONS_ARITHMETIC_ARITHMETIC_H
#define TRUCHET_LIB_EMULATOR_INSTRUCTIONS_ARITHMETIC_ARITHMETIC_H

#include "Ptx/Decoder.h"

namespace truchet::emulator {

/// Integer and floating-point forms share their mnemonics, so the first of
/// these hands the statement on to the second.
void addIntegerInstructions(InstructionSet &set);
void decodeFloat(Decoder &decoder);

/// Forms that share a mnemonic with those of another file.
void decodeHalfWords(Decoder &decoder);
void decodePackingConversion(Decoder &decoder);
/// Returns false, and takes nothing, unless the `cvt` rounds stochastically or
/// has one of Blackwell's formats.
bool decodeNarrowConversion(Decoder &decoder);

void addPackedInstructions(InstructionSet &set);
void addFloatInstructions(InstructionSet &set);
void addBitInstructions(InstructionSet &set);
void addCompareInstructions(InstructionSet &set);
void addConvertInstructions(InstructionSet &set);

/// Takes a type, and compares an operand of it with zero into a new slot.
Slot emitIsNotNegative(Decoder &decoder, unsigned operand);
/// Copies each use to the def at the same position.
void copySlots(Row *registers, const Instruction &instruction);
/// Widens the value in a register's first slot to a 64-bit register, if that is
/// what the operand names.
void emitWidening(Decoder &decoder, const Operand &operand, Type type);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_ARITHMETIC_ARITHMETIC_H
