//===- Integer.cpp - Integer arithmetic -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Arithmetic.h"
#include "Instructions/Arithmetic/Lanewise.h"

using namespace truchet;
using namespace truchet::emulator;

__extension__ using Int128 = __int128;
__extension__ using UInt128 = unsigned __int128;

/// A type of twice the width, or more, and the same sign.
template <typename T>
using Wide = std::conditional_t<
    sizeof(T) == 8, std::conditional_t<std::is_signed_v<T>, Int128, UInt128>,
    std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>;

template <typename T>
static T multiplyHigh(T a, T b) {
  return Wide<T>(a) * b >> 8 * sizeof(T);
}

static int32_t clampToInt32(int64_t value) {
  return std::clamp<int64_t>(value, INT32_MIN, INT32_MAX);
}

static Type takeIntegerType(Decoder &decoder) {
  return decoder.takeType(
      {Type::S32, Type::U32, Type::S64, Type::U64, Type::S16, Type::U16});
}

namespace {
/// `a * b + c`, or its high half, with a carry in and out. An addition or a
/// subtraction multiplies by one. The hardware subtracts by adding `~c + 1`, so
/// a borrow is the lack of a carry; nvcc's 128-bit division relies on that.
struct Carrying {
  bool subtracts, isHigh;
};
} // namespace

template <typename T>
static void computeWithCarry(Row *registers, const Instruction &instruction) {
  using Word = std::make_unsigned_t<T>;
  constexpr unsigned slots = sizeof(T) / 4;
  const auto &how = instruction.get<Carrying>();
  detail::Reader<T> a(registers, instruction, 0),
      b(registers, instruction, slots), c(registers, instruction, 2 * slots);
  for (unsigned lane = 0; lane < warpSize; ++lane) {
    UInt128 sum = how.isHigh ? Word(multiplyHigh(a[lane], b[lane]))
                             : Word(a[lane]) * Word(b[lane]);
    sum += how.subtracts ? ~Word(c[lane]) : Word(c[lane]);
    sum += registers[instruction.uses.back()][lane] & 1;
    // The carry's slot follows those of the result.
    for (auto [index, slot] : llvm::enumerate(instruction.defs))
      registers[slot][lane] = sum >> 32 * index;
  }
}

static void decodeCarrying(Decoder &decoder) {
  llvm::StringRef name = decoder.getMnemonic();
  bool takesCarry = name.consume_back("c"), givesCarry = decoder.take("cc");
  Carrying how{name == "sub", decoder.takeOneOf({"lo", "hi"}) == 1u};
  Type type = decoder.takeType({Type::U32, Type::S32, Type::U64, Type::S64});
  decoder.signature(type, {type});
  if (name != "mad")
    decoder.use({.kind = Operand::Integer, .value = 1}, type);
  decoder.use(2, type);
  if (name == "mad")
    decoder.use(3, type);
  Slot carry = decoder.linker.getCarrySlot();
  takesCarry ? decoder.useSlot(carry) : decoder.useConstant(how.subtracts);
  if (givesCarry)
    decoder.defSlot(carry);
  decoder.next.details = decoder.keep(how);
  decoder.emit(forInteger(type, []<typename T>(T) -> Compute {
    if constexpr (sizeof(T) >= 4)
      return computeWithCarry<T>;
    return nullptr;
  }));
}

static void decodeAdd(Decoder &decoder) {
  if (decoder.has("cc"))
    return decodeCarrying(decoder);
  bool subtracts = decoder.getMnemonic() == "sub";
  Type type = takeIntegerType(decoder);
  bool saturates = type == Type::S32 && decoder.take("sat");
  decoder.signature(type, {type, type});
  if (saturates)
    return decoder.emit(subtracts ? lanewise([](int32_t a, int32_t b) {
      return clampToInt32(int64_t(a) - b);
    })
                                  : lanewise([](int32_t a, int32_t b) {
                                      return clampToInt32(int64_t(a) + b);
                                    }));
  decoder.emit(forWord(type, [&]<typename T>(T) {
    if (subtracts)
      return lanewise([](T a, T b) { return a - b; });
    return lanewise([](T a, T b) { return a + b; });
  }));
}

/// `mul` is `mad` with nothing to add.
static void decodeMultiply(Decoder &decoder) {
  if (decoder.has("cc"))
    return decodeCarrying(decoder);
  enum Part { Low, High, Both };
  std::optional<unsigned> part = decoder.takeOneOf({"lo", "hi", "wide"});
  Type type = takeIntegerType(decoder), result = type;
  if (!part || (part == Both && getBits(type) == 64))
    return decoder.malformed("'" + decoder.statement.name +
                             "' needs .lo, .hi or, below 64 bits, .wide");
  if (part == Both)
    result = getBits(type) == 16 ? Type::B32 : Type::B64;
  decoder.signature(result, {type, type});
  decoder.use(decoder.getMnemonic() == "mad" ? decoder.operand(3)
                                             : Operand{Operand::Integer},
              result);
  Flow flow = getBits(type) == 32 ? Flow::Product : Flow::Mix;
  if (part == High && type == Type::S32 && decoder.take("sat"))
    return decoder.emit(lanewise([](int32_t a, int32_t b, int32_t c) {
                          return clampToInt32(int64_t(multiplyHigh(a, b)) + c);
                        }),
                        flow);
  if (part == Low)
    return decoder.emit(forWord(type,
                                []<typename T>(T) {
                                  return lanewise(
                                      [](T a, T b, T c) { return a * b + c; });
                                }),
                        flow);
  auto make = [&]<typename T>(T) {
    using Sum = std::conditional_t<sizeof(T) == 2, uint32_t, uint64_t>;
    if (part == Both)
      return lanewise([](T a, T b, Sum c) { return Sum(a) * Sum(b) + c; });
    return lanewise(
        [](T a, T b, T c) { return T(uint64_t(multiplyHigh(a, b)) + c); });
  };
  decoder.emit(forInteger(type, make), flow);
}

static void decodeMultiply24(Decoder &decoder) {
  enum : uint32_t { High = 1, Signed = 2 };
  std::optional<unsigned> part = decoder.takeOneOf({"lo", "hi"});
  if (!part)
    return decoder.malformed("'" + decoder.statement.name +
                             "' needs .lo or .hi");
  Type type = decoder.takeType({Type::U32, Type::S32});
  decoder.next.mode.variant = *part * High | isSigned(type) * Signed;
  decoder.next.mode.saturate = decoder.take("sat");
  decoder.signature(type, {type, type});
  decoder.getMnemonic() == "mad24" ? decoder.use(3, type)
                                   : decoder.useConstant(0);
  auto multiply = [](Mode mode, uint32_t a, uint32_t b, int32_t c) {
    auto extend = [&](uint32_t word) -> int64_t {
      return mode.variant & Signed ? llvm::SignExtend64<24>(word)
                                   : word & 0xFFFFFF;
    };
    int64_t sum = (extend(a) * extend(b) >> (mode.variant & High ? 16 : 0)) + c;
    return mode.saturate ? clampToInt32(sum) : int32_t(sum);
  };
  decoder.emit(lanewise(multiply), Flow::Product);
}

static void decodeDistance(Decoder &decoder) {
  Type type = takeIntegerType(decoder);
  decoder.signature(type, {type, type, type});
  decoder.emit(forInteger(type, []<typename T>(T) {
    return lanewise([](T a, T b, T c) {
      return T(uint64_t(std::max(a, b)) - std::min(a, b) + c);
    });
  }));
}

/// The ISA leaves division by zero open; the hardware gives all ones.
static void decodeDivide(Decoder &decoder) {
  bool isRemainder = decoder.getMnemonic() == "rem";
  Type type = takeIntegerType(decoder);
  decoder.signature(type, {type, type});
  decoder.next.specialFunctionOps = 1;
  decoder.emit(forInteger(type, [&]<typename T>(T) {
    constexpr bool hasSign = std::is_signed_v<T>;
    if (isRemainder)
      return lanewise([](T a, T b) -> T {
        return !b ? T(-1) : hasSign && b == T(-1) ? 0 : a % b;
      });
    return lanewise([](T a, T b) -> T {
      return !b ? T(-1) : hasSign && b == T(-1) ? T(-uint64_t(a)) : a / b;
    });
  }));
}

static void decodeExtremum(Decoder &decoder) {
  bool isMinimum = decoder.getMnemonic() == "min";
  Type type = takeIntegerType(decoder);
  decoder.next.mode.relu = type == Type::S32 && decoder.take("relu");
  decoder.signature(type, {type, type});
  decoder.emit(forInteger(type, [&]<typename T>(T) {
    if (isMinimum)
      return lanewise([](Mode mode, T a, T b) {
        return mode.relu ? std::max(std::min(a, b), T()) : std::min(a, b);
      });
    return lanewise([](Mode mode, T a, T b) {
      return mode.relu ? std::max({a, b, T()}) : std::max(a, b);
    });
  }));
}

static void decodeSign(Decoder &decoder) {
  bool negates = decoder.getMnemonic() == "neg";
  Type type = decoder.takeType({Type::S32, Type::S64, Type::S16});
  decoder.signature(type, {type});
  decoder.emit(forInteger(type, [&]<typename T>(T) {
    if (negates)
      return lanewise([](T a) { return T(-uint64_t(a)); });
    return lanewise([](T a) { return a > 0 ? a : T(-uint64_t(a)); });
  }));
}

template <Decode DecodeInteger>
static void decodeByType(Decoder &decoder) {
  std::optional<Type> type = decoder.peekType();
  if (type && isFloat(*type))
    decodeFloat(decoder);
  else if ((decoder.has("s16x2") || decoder.has("u16x2")) &&
           llvm::is_contained({"add", "min", "max"}, decoder.getMnemonic()))
    decodeHalfWords(decoder);
  else
    DecodeInteger(decoder);
}

void emulator::addIntegerInstructions(InstructionSet &set) {
  set["add"] = set["sub"] = decodeByType<decodeAdd>;
  set["mul"] = set["mad"] = decodeByType<decodeMultiply>;
  set["div"] = decodeByType<decodeDivide>;
  set["addc"] = set["subc"] = set["madc"] = decodeCarrying;
  set["mul24"] = set["mad24"] = decodeMultiply24;
  set["sad"] = decodeDistance;
  set["rem"] = decodeDivide;
  set["min"] = set["max"] = decodeByType<decodeExtremum>;
  set["abs"] = set["neg"] = decodeByType<decodeSign>;
}
