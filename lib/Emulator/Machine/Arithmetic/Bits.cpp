//===- Bits.cpp - Moves, logic and bit fields -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Arithmetic/Arithmetic.h"
#include "Machine/Arithmetic/Lanewise.h"
#include "Machine/Instructions.h"

using namespace truchet;
using namespace truchet::emulator;

void emulator::copySlots(Row *registers, const Instruction &instruction) {
  for (size_t index = 0; index < instruction.defs.size(); ++index)
    registers[instruction.defs[index]] = registers[instruction.uses[index]];
}

/// The pieces, of `mode.variant` bits each, are the uses.
static void packPieces(Row *registers, const Instruction &instruction) {
  unsigned bits = instruction.mode.variant, perWord = 32 / bits;
  Row words[2] = {};
  for (auto [index, slot] : llvm::enumerate(instruction.uses)) {
    unsigned shift = index % perWord * bits;
    for (unsigned lane = 0; lane < warpSize; ++lane)
      words[index / perWord][lane] |=
          (registers[slot][lane] & ((1u << bits) - 1)) << shift;
  }
  for (auto [slot, word] : llvm::zip(instruction.defs, words))
    registers[slot] = word;
}

static void unpackPieces(Row *registers, const Instruction &instruction) {
  unsigned bits = instruction.mode.variant, perWord = 32 / bits;
  Row words[2] = {registers[instruction.uses.front()],
                  registers[instruction.uses.back()]};
  for (auto [index, slot] : llvm::enumerate(instruction.defs)) {
    unsigned shift = index % perWord * bits;
    for (unsigned lane = 0; lane < warpSize; ++lane)
      registers[slot][lane] =
          words[index / perWord][lane] >> shift & ((1u << bits) - 1);
  }
}

static void decodeMove(Decoder &decoder) {
  Type type = decoder.takeType();
  const Operand &to = decoder.operand(0), &from = decoder.operand(1);
  if (from.name.starts_with("%clock") || from.name.starts_with("%globaltimer"))
    return decodeClock(decoder, type);
  bool packs = from.kind == Operand::Vector;
  if (!packs && to.kind != Operand::Vector) {
    decoder.signature(type, {type});
    return decoder.emit(copySlots, Flow::Move);
  }
  llvm::ArrayRef<Operand> pieces = (packs ? from : to).elements;
  std::optional<Type> piece;
  if (llvm::is_contained({1u, 2u, 4u}, pieces.size()))
    piece = parseType("b" + std::to_string(getBits(type) / pieces.size()));
  if (!piece)
    return decoder.malformed("cannot split ." + getSpelling(type) + " into " +
                             llvm::Twine(pieces.size()) + " pieces");
  for (const Operand &element : pieces)
    packs ? decoder.use(element, *piece) : decoder.def(element, *piece);
  packs ? decoder.def(to, type) : decoder.use(from, type);
  decoder.next.mode.variant = getBits(*piece);
  decoder.emit(getBits(*piece) >= 32 ? copySlots
               : packs               ? packPieces
                                     : unpackPieces,
               Flow::Move);
}

static void decodeSelect(Decoder &decoder) {
  Type type = decoder.takeType();
  decoder.def(0, type);
  decoder.use(3, Type::Pred);
  decoder.endControlUses();
  decoder.use(1, type);
  decoder.use(2, type);
  auto make = []<typename T>(T) {
    return lanewise([](bool choice, T a, T b) { return choice ? a : b; });
  };
  decoder.emit(forWord(type, make), Flow::Move);
}

static Type takeBitType(Decoder &decoder) {
  return decoder.takeType({Type::B32, Type::B64, Type::B16, Type::Pred});
}

template <template <typename> typename Operation, Flow TagFlow>
static void decodeLogic(Decoder &decoder) {
  Type type = takeBitType(decoder);
  decoder.signature(type, {type, type});
  auto make = []<typename T>(T) {
    return lanewise([](T a, T b) { return Operation<T>()(a, b); });
  };
  decoder.emit(forWord(type, make), TagFlow);
}

static void decodeNot(Decoder &decoder) {
  Type type = takeBitType(decoder);
  decoder.signature(type, {type});
  decoder.use({.kind = Operand::Integer, .value = ~uint64_t(0)}, type);
  auto make = []<typename T>(T) {
    return lanewise([](T a, T ones) { return a ^ ones; });
  };
  decoder.emit(forWord(type, make), Flow::Xor);
}

static void decodeLookUp(Decoder &decoder) {
  Type type = decoder.takeType({Type::B32});
  decoder.signature(type, {type, type, type});
  decoder.next.mode.variant = decoder.immediate(decoder.operand(4));
  auto evaluate = [](Mode mode, uint32_t a, uint32_t b, uint32_t c) {
    uint32_t result = 0;
    for (unsigned row = 0; row < 8; ++row)
      result |= -(mode.variant >> row & 1) & (row & 4 ? a : ~a) &
                (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
  };
  decoder.emit(lanewise(evaluate), Flow::Halves);
}

static void decodeShift(Decoder &decoder) {
  bool isLeft = decoder.getMnemonic() == "shl";
  Type type = decoder.takeType();
  decoder.def(0, type);
  decoder.use(2, Type::U32);
  decoder.endControlUses();
  decoder.use(1, type);
  auto make = [&]<typename T>(T) {
    constexpr unsigned bits = 8 * sizeof(T);
    using Unsigned = std::make_unsigned_t<T>;
    if (isLeft)
      return lanewise([](uint32_t count, Unsigned a) -> Unsigned {
        return count < bits ? a << count : 0;
      });
    return lanewise([](uint32_t count, T a) -> T {
      return count < bits ? a >> count : a >> (bits - 1) >> 1;
    });
  };
  decoder.emit(forInteger(type, make), Flow::Shift);
}

static void decodeFunnelShift(Decoder &decoder) {
  bool isLeft = decoder.takeOneOf({"l", "r"}) == 0u;
  decoder.next.mode.saturate = decoder.takeOneOf({"clamp", "wrap"}) == 0u;
  decoder.next.mode.variant = isLeft;
  Type type = decoder.takeType({Type::B32});
  decoder.def(0, type);
  decoder.use(3, type);
  decoder.endControlUses();
  decoder.use(1, type);
  decoder.use(2, type);
  auto shift = [](Mode mode, uint32_t count, uint64_t both) -> uint32_t {
    count = mode.saturate ? std::min(count, 32u) : count & 31;
    return both >> (mode.variant ? 32 - count : count);
  };
  decoder.emit(lanewise(shift), Flow::Shift);
}

static void decodePermute(Decoder &decoder) {
  Type type = decoder.takeType({Type::B32});
  decoder.def(0, type);
  decoder.use(3, type);
  decoder.endControlUses();
  decoder.use(1, type);
  decoder.use(2, type);
  auto permute = [](uint32_t selectors, uint64_t bytes) {
    uint32_t result = 0;
    for (unsigned index = 0; index < 4; ++index, selectors >>= 4) {
      int8_t byte = bytes >> 8 * (selectors & 7);
      result |= uint32_t(uint8_t(selectors & 8 ? byte >> 7 : byte))
                << 8 * index;
    }
    return result;
  };
  decoder.emit(lanewise(permute), Flow::Shift);
}

static void decodeExtract(Decoder &decoder) {
  Type type = decoder.takeType({Type::U32, Type::S32, Type::U64, Type::S64});
  decoder.def(0, type);
  decoder.use(2, Type::U32);
  decoder.use(3, Type::U32);
  decoder.endControlUses();
  decoder.use(1, type);
  auto make = []<typename T>(T) {
    return lanewise([](uint8_t position, uint8_t length, T a) -> T {
      constexpr unsigned bits = 8 * sizeof(T);
      if (!length || position >= bits)
        return length ? a >> (bits - 1) >> 1 : 0;
      unsigned end = std::min<unsigned>(position + length, bits);
      return T(uint64_t(a) << (bits - end)) >> (bits - end + position);
    });
  };
  decoder.emit(forInteger(type, make), Flow::Shift);
}

static void decodeInsert(Decoder &decoder) {
  Type type = decoder.takeType({Type::B32, Type::B64});
  decoder.def(0, type);
  decoder.use(3, Type::U32);
  decoder.use(4, Type::U32);
  decoder.endControlUses();
  decoder.use(1, type);
  decoder.use(2, type);
  auto make = []<typename T>(T) {
    return lanewise([](uint8_t position, uint8_t length, T field, T into) {
      constexpr unsigned bits = 8 * sizeof(T);
      if (position >= bits)
        return into;
      T mask = llvm::maskTrailingOnes<T>(std::min<unsigned>(length, bits))
               << position;
      return (into & ~mask) | (field << position & mask);
    });
  };
  decoder.emit(forWord(type, make), Flow::Shift);
}

static void decodeCount(Decoder &decoder) {
  llvm::StringRef mnemonic = decoder.getMnemonic();
  Type type = decoder.takeType({Type::B32, Type::B64});
  decoder.signature(mnemonic == "brev" ? type : Type::U32, {type});
  decoder.emit(forWord(type, [&]<typename T>(T) {
    if (mnemonic == "popc")
      return lanewise([](T a) { return llvm::popcount(a); });
    if (mnemonic == "clz")
      return lanewise([](T a) { return llvm::countl_zero(a); });
    return lanewise([](T a) { return llvm::reverseBits(a); });
  }));
}

static void decodeFind(Decoder &decoder) {
  decoder.next.mode.variant = decoder.take("shiftamt");
  Type type = decoder.takeType({Type::U32, Type::S32, Type::U64, Type::S64});
  decoder.signature(Type::U32, {type});
  decoder.emit(forInteger(type, []<typename T>(T) {
    return lanewise([](Mode mode, T a) -> int32_t {
      std::make_unsigned_t<T> magnitude = a ^ (a >> (8 * sizeof(T) - 1) >> 1);
      if (!magnitude)
        return -1;
      return mode.variant ? llvm::countl_zero(magnitude)
                          : llvm::bit_width(magnitude) - 1;
    });
  }));
}

void emulator::addBitInstructions(InstructionSet &set) {
  set["mov"] = decodeMove;
  set["selp"] = decodeSelect;
  set["and"] = decodeLogic<std::bit_and, Flow::And>;
  set["or"] = decodeLogic<std::bit_or, Flow::Or>;
  set["xor"] = decodeLogic<std::bit_xor, Flow::Xor>;
  set["not"] = decodeNot;
  set["lop3"] = decodeLookUp;
  set["shl"] = set["shr"] = decodeShift;
  set["shf"] = decodeFunnelShift;
  set["prmt"] = decodePermute;
  set["bfe"] = decodeExtract;
  set["bfi"] = decodeInsert;
  set["popc"] = set["clz"] = set["brev"] = decodeCount;
  set["bfind"] = decodeFind;
}
