//===- Bits.cpp - Moves, logic and bit fields -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Arithmetic.h"
#include "Instructions/Arithmetic/Lanewise.h"
#include "Instructions/Instructions.h"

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

/// The two vectors may overlap, so the values go by way of other slots.
static void decodeVectorMove(Decoder &decoder, Type type, unsigned length) {
  const Operand &from = decoder.operand(1);
  if (from.kind == Operand::Name && !decoder.getRegisterType(from))
    return decoder.notModelled("it reads all of " + from.name + " at once");
  unsigned numSlots = length * getSlots(type);
  Slot first = decoder.linker.allocateSlots(numSlots);
  for (const Operand &element : decoder.elements(from, length))
    decoder.use(element, type);
  if (decoder.getNumUses() != numSlots)
    return;
  for (Slot slot = first; slot < first + numSlots; ++slot)
    decoder.defSlot(slot);
  decoder.emit(copySlots, Flow::Move);
  for (const Operand &element : decoder.elements(decoder.operand(0), length))
    decoder.def(element, type);
  for (Slot slot = first; slot < first + numSlots; ++slot)
    decoder.useSlot(slot);
  decoder.emit(copySlots, Flow::Move);
}

static void decodeMove(Decoder &decoder) {
  Type type = decoder.takeType();
  if (unsigned length = takeVectorLength(decoder); length > 1) {
    if (length * getBytes(type) > getBytes(Type::B128))
      return decoder.notModelled("its vector has more than 128 bits");
    return decodeVectorMove(decoder, type, length);
  }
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
  bool bySign = decoder.getMnemonic() == "slct";
  Slot choice = bySign ? emitIsNotNegative(decoder, 3) : 0;
  decoder.def(0, type);
  bySign ? decoder.useSlot(choice) : decoder.use(3, Type::Pred);
  decoder.endControlUses();
  decoder.use(1, type);
  decoder.use(2, type);
  auto make = []<typename T>(T) {
    return lanewise([](bool first, T a, T b) { return first ? a : b; });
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
  std::optional<unsigned> op = decoder.takeOneOf({"and", "or"});
  Type type = decoder.takeType({Type::B32});
  const Operand &target = decoder.operand(0);
  bool hasPredicate = op && target.kind == Operand::Pair;
  Slot word = hasPredicate ? decoder.linker.allocateSlots(1) : 0;
  hasPredicate ? decoder.defSlot(word) : decoder.def(target, type);
  for (unsigned index : {1, 2, 3})
    decoder.use(index, type);
  decoder.next.mode.variant = decoder.immediate(decoder.operand(4));
  auto evaluate = [](Mode mode, uint32_t a, uint32_t b, uint32_t c) {
    uint32_t result = 0;
    for (unsigned row = 0; row < 8; ++row)
      result |= -(mode.variant >> row & 1) & (row & 4 ? a : ~a) &
                (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
  };
  decoder.emit(lanewise(evaluate), Flow::Halves);
  if (!hasPredicate)
    return;
  decoder.def(target.elements[1], Type::Pred);
  decoder.useSlot(word);
  decoder.use(5, Type::Pred);
  decoder.emit(op == 0u ? lanewise([](uint32_t a, bool b) { return a && b; })
                        : lanewise([](uint32_t a, bool b) { return a || b; }));
  decoder.def(target.elements[0], type);
  decoder.useSlot(word);
  decoder.emit(copySlots, Flow::Move);
}

static void decodeIsZero(Decoder &decoder) {
  Type type = decoder.takeType({Type::B32, Type::B64, Type::B16});
  decoder.signature(type, {type});
  decoder.emit(forInteger(
      type, []<typename T>(T) { return lanewise([](T a) { return T(!a); }); }));
}

/// A count of bits in a word; `mode.saturate` says `.clamp`.
static unsigned limitWidth(Mode mode, uint32_t width) {
  return mode.saturate ? std::min(width, 32u) : width & 31;
}

static void decodeExtend(Decoder &decoder) {
  decoder.next.mode.saturate = decoder.takeOneOf({"clamp", "wrap"}) == 0u;
  Type type = decoder.takeType({Type::U32, Type::S32});
  decoder.next.mode.variant = isSigned(type);
  decoder.def(0, type);
  decoder.use(2, Type::U32);
  decoder.endControlUses();
  decoder.use(1, type);
  auto extend = [](Mode mode, uint32_t width, uint32_t a) -> uint32_t {
    width = limitWidth(mode, width);
    return mode.variant ? llvm::SignExtend32(a, width)
                        : a & llvm::maskTrailingOnes<uint32_t>(width);
  };
  decoder.emit(lanewise(extend), Flow::Shift);
}

static void decodeMask(Decoder &decoder) {
  decoder.next.mode.saturate = decoder.takeOneOf({"clamp", "wrap"}) == 0u;
  Type type = decoder.takeType({Type::B32});
  decoder.signature(type, {type, type});
  decoder.emit(lanewise([](Mode mode, uint32_t position, uint32_t width) {
    return uint32_t(llvm::maskTrailingOnes<uint64_t>(limitWidth(mode, width))
                    << limitWidth(mode, position));
  }));
}

static void decodeFindNth(Decoder &decoder) {
  Type type = decoder.takeType({Type::B32});
  decoder.signature(type, {type, type, type});
  decoder.emit(lanewise([](uint32_t mask, uint32_t position, int32_t offset) {
    if (!offset)
      return position < 32 && mask >> position & 1 ? position : ~0u;
    int step = offset > 0 ? 1 : -1;
    for (; position < 32; position += step) {
      if (mask >> position & 1)
        offset -= step;
      if (!offset)
        return position;
    }
    return ~0u;
  }));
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
    count = limitWidth(mode, count);
    return both >> (mode.variant ? 32 - count : count);
  };
  decoder.emit(lanewise(shift), Flow::Shift);
}

static void decodePermute(Decoder &decoder) {
  // The selectors that each mode means by the two low bits of its operand.
  static constexpr uint16_t modes[][4] = {
      {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
      {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
      {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
  std::optional<unsigned> named =
      decoder.takeOneOf({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  decoder.next.mode.variant = named ? *named + 1 : 0;
  Type type = decoder.takeType({Type::B32});
  decoder.def(0, type);
  decoder.use(3, type);
  decoder.endControlUses();
  decoder.use(1, type);
  decoder.use(2, type);
  auto permute = [](Mode mode, uint32_t selectors, uint64_t bytes) {
    if (mode.variant)
      selectors = modes[mode.variant - 1][selectors & 3];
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

/// The hardware cuts a position or a length to 8 bits only for 32-bit fields.
template <typename T>
using Amount = std::conditional_t<sizeof(T) == 8, uint32_t, uint8_t>;

static void decodeExtract(Decoder &decoder) {
  Type type = decoder.takeType({Type::U32, Type::S32, Type::U64, Type::S64});
  decoder.def(0, type);
  decoder.use(2, Type::U32);
  decoder.use(3, Type::U32);
  decoder.endControlUses();
  decoder.use(1, type);
  auto make = []<typename T>(T) {
    return lanewise([](Amount<T> position, Amount<T> length, T a) -> T {
      constexpr unsigned bits = 8 * sizeof(T);
      if (!length || position >= bits)
        return length ? a >> (bits - 1) >> 1 : 0;
      unsigned end = position + std::min<unsigned>(length, bits - position);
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
    return lanewise([](Amount<T> position, Amount<T> length, T field, T into) {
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
  set["selp"] = set["slct"] = decodeSelect;
  set["and"] = decodeLogic<std::bit_and, Flow::And>;
  set["or"] = decodeLogic<std::bit_or, Flow::Or>;
  set["xor"] = decodeLogic<std::bit_xor, Flow::Xor>;
  set["not"] = decodeNot;
  set["cnot"] = decodeIsZero;
  set["szext"] = decodeExtend;
  set["bmsk"] = decodeMask;
  set["fns"] = decodeFindNth;
  set["lop3"] = decodeLookUp;
  set["shl"] = set["shr"] = decodeShift;
  set["shf"] = decodeFunnelShift;
  set["prmt"] = decodePermute;
  set["bfe"] = decodeExtract;
  set["bfi"] = decodeInsert;
  set["popc"] = set["clz"] = set["brev"] = decodeCount;
  set["bfind"] = decodeFind;
}
