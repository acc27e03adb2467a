//===- Integer.cpp - Integer arithmetic -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Arithmetic/Arithmetic.h"
#include "Machine/Arithmetic/Lanewise.h"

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

static void decodeAdd(Decoder &decoder) {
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
  else
    DecodeInteger(decoder);
}

void emulator::addIntegerInstructions(InstructionSet &set) {
  set["add"] = set["sub"] = decodeByType<decodeAdd>;
  set["mul"] = set["mad"] = decodeByType<decodeMultiply>;
  set["div"] = decodeByType<decodeDivide>;
  set["rem"] = decodeDivide;
  set["min"] = set["max"] = decodeByType<decodeExtremum>;
  set["abs"] = set["neg"] = decodeByType<decodeSign>;
}
