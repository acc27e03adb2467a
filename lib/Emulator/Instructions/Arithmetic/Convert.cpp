//===- Convert.cpp - Conversions ------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Arithmetic.h"
#include "Instructions/Arithmetic/Lanewise.h"
#include "Instructions/Arithmetic/Numbers.h"

#include "llvm/ADT/APFloat.h"

using namespace truchet;
using namespace truchet::emulator;

__extension__ using Int128 = __int128;

namespace {
struct Conversion {
  Type to, from;
  /// Rounds to a whole number.
  bool toWhole;
  bool finite;
};
} // namespace

static Int128 extend(Type type, uint64_t bits) {
  if (isSigned(type))
    return llvm::SignExtend64(bits, getBits(type));
  return bits & llvm::maskTrailingOnes<uint64_t>(getBits(type));
}

static uint64_t clampTo(Type type, Int128 value) {
  Int128 count = Int128(1) << getBits(type);
  Int128 lowest = isSigned(type) ? -count / 2 : 0;
  return std::clamp(value, lowest, lowest + count - 1);
}

static double roundToWhole(double value, Rounding rounding) {
  switch (rounding) {
  case Rounding::Zero:
    return std::trunc(value);
  case Rounding::Down:
    return std::floor(value);
  case Rounding::Up:
    return std::ceil(value);
  default:
    return std::nearbyint(value);
  }
}

static uint64_t convertInteger(Conversion how, Mode mode, Int128 value) {
  if (isInteger(how.to))
    return mode.saturate ? clampTo(how.to, value) : extend(how.to, value);
  if (mode.saturate)
    value = value > 0;
  if (getBits(how.from) < 64)
    return encodeNumber(how.to, int64_t(value), mode.rounding);
  llvm::APFloat number(getSemantics(how.to));
  number.convertFromAPInt(llvm::APInt(64, value), isSigned(how.from),
                          getRoundingMode(mode.rounding));
  return number.bitcastToAPInt().getZExtValue();
}

/// From a double, a NaN keeps its sign and the top of its payload.
static uint64_t narrowNaN(Type to, uint64_t bits) {
  unsigned width = getBits(to);
  unsigned fraction = llvm::APFloat::semanticsPrecision(getSemantics(to)) - 1;
  return bits >> 63 << (width - 1) |
         llvm::maskTrailingOnes<uint64_t>(width - fraction) << (fraction - 1) |
         bits << 12 >> (64 - fraction);
}

/// The hardware does this in integers, which can make a number of a NaN.
static uint32_t roundAwayToTF32(uint32_t bits, bool finite) {
  constexpr uint32_t unit = 0x2000;
  bits = (std::isfinite(toFloat(bits)) ? bits + unit / 2 : bits) & -unit;
  return finite && !std::isfinite(toFloat(bits)) ? bits - unit : bits;
}

/// Converts one element of any type.
static uint64_t convert(Conversion how, Mode mode, uint64_t bits) {
  if (isInteger(how.from))
    return convertInteger(how, mode, extend(how.from, bits));
  if (how.to == Type::TF32 && mode.rounding == Rounding::Away)
    return roundAwayToTF32(bits, how.finite);
  // On the way to f16 the hardware ignores .ftz.
  if (mode.flush && how.from == Type::F32 && how.to != Type::F16)
    bits = toBits(canonicalize(flushSubnormal(toFloat(bits))));
  double value = decodeNumber(how.from, bits);
  if (how.toWhole)
    value = roundToWhole(value, mode.rounding);
  if (isInteger(how.to)) {
    if (value == value)
      return clampTo(how.to, Int128(std::clamp(value, -0x1p65, 0x1p65)));
    bool isWide = how.from == Type::F64 || getBits(how.to) == 64;
    return isWide ? extend(how.to, uint64_t(1) << (getBits(how.to) - 1)) : 0;
  }
  if (mode.saturate)
    value = value > 0 ? std::min(value, 1.0) : 0;
  if (mode.relu && value <= 0)
    value = 0;
  if (std::isnan(value) && how.from == Type::F64)
    return narrowNaN(how.to, bits);
  bits = encodeNumber(how.to, value, mode.rounding, how.finite);
  if (mode.flush && how.to == Type::F32)
    bits = toBits(flushSubnormal(toFloat(bits)));
  return bits;
}

static void convertLanes(Row *registers, const Instruction &instruction) {
  const auto &whole = instruction.get<Conversion>();
  Conversion how = whole;
  how.to = getElementType(whole.to);
  how.from = getElementType(whole.from);
  const Row &first = registers[instruction.uses.front()];
  const Row &last = registers[instruction.uses.back()];
  Row low, high;
  for (unsigned lane = 0; lane < warpSize; ++lane) {
    uint64_t result = 0;
    if (how.to == whole.to) {
      result = convert(how, instruction.mode,
                       uint64_t(last[lane]) << 32 | first[lane]);
    } else {
      uint32_t upper = how.from == whole.from
                           ? first[lane]
                           : first[lane] >> getBits(how.from);
      result = convert(how, instruction.mode, upper) << getBits(how.to) |
               convert(how, instruction.mode, last[lane]);
    }
    low[lane] = result;
    high[lane] = result >> 32;
  }
  registers[instruction.defs.back()] = high;
  registers[instruction.defs.front()] = low;
}

/// The conversions that kernels do most. Null for any other.
static Compute getFastConversion(Conversion how, Mode mode) {
  if (mode.flush || mode.saturate || mode.relu || how.finite || how.toWhole ||
      mode.rounding != Rounding::Nearest)
    return nullptr;
  if (how.from == Type::F32 && how.to == Type::F32)
    return copySlots;
  if (how.from == Type::F32 && how.to == Type::BF16x2)
    return lanewise(
        [](float a, float b) { return uint32_t(toBF16(a)) << 16 | toBF16(b); });
  if (how.from == Type::F32 && how.to == Type::F16x2)
    return lanewise(
        [](float a, float b) { return uint32_t(toF16(a)) << 16 | toF16(b); });
  if (how.from == Type::F32 && how.to == Type::BF16)
    return lanewise([](float a) { return toBF16(a); });
  if (how.from == Type::F32 && how.to == Type::F16)
    return lanewise([](float a) { return toF16(a); });
  if (how.from == Type::BF16 && how.to == Type::F32)
    return lanewise([](uint16_t a) { return fromBF16(a); });
  if (how.from == Type::F16 && how.to == Type::F32)
    return lanewise([](uint16_t a) { return canonicalize(fromF16(a)); });
  if (how.from == Type::S32 && how.to == Type::F32)
    return lanewise([](int32_t a) { return float(a); });
  return nullptr;
}

/// Extends the narrower of two integer types, which is in `mode.variant`.
static Compute getResize(Type to, Type from) {
  if (getBits(to) == 64 && getBits(from) == 64)
    return copySlots;
  static constexpr auto resize = [](Mode mode, uint32_t a) -> uint32_t {
    unsigned unused = mode.variant & 31;
    return mode.variant & 32 ? int32_t(a << unused) >> unused
                             : a << unused >> unused;
  };
  if (getBits(to) < 64)
    return lanewise(resize);
  if (isSigned(from))
    return lanewise([](Mode mode, uint32_t a) {
      return int64_t(int32_t(resize(mode, a)));
    });
  return lanewise(
      [](Mode mode, uint32_t a) { return uint64_t(resize(mode, a)); });
}

static void emitResize(Decoder &decoder, Type to, Type from) {
  Type narrower = getBits(from) < getBits(to) ? from : to;
  decoder.next.mode.variant =
      (32 - getBits(narrower)) % 32 | (isSigned(narrower) ? 32 : 0);
  decoder.emit(getResize(to, from), Flow::Move);
}

void emulator::emitWidening(Decoder &decoder, const Operand &operand,
                            Type type) {
  std::optional<Type> declared = decoder.getRegisterType(operand);
  if (!declared || getBits(*declared) != 64 || getBits(type) >= 64)
    return;
  decoder.def(operand, Type::B64);
  decoder.use(operand, type);
  emitResize(decoder, Type::B64, type);
}

static void decodeConvert(Decoder &decoder) {
  if (decoder.take("pack"))
    return decodePackingConversion(decoder);
  if (decodeNarrowConversion(decoder))
    return;
  Conversion how;
  Mode &mode = decoder.next.mode;
  std::optional<unsigned> rounding =
      decoder.takeOneOf({"rni", "rzi", "rmi", "rpi"});
  how.toWhole = rounding.has_value();
  if (!rounding)
    rounding = decoder.takeOneOf({"rn", "rz", "rm", "rp", "rna"});
  mode.rounding = Rounding(rounding.value_or(0));
  mode.flush = decoder.take("ftz");
  mode.saturate = decoder.take("sat");
  mode.relu = decoder.take("relu");
  how.finite = decoder.take("satfinite");
  how.to = decoder.takeType();
  how.from = decoder.takeType();
  bool isPair = how.to != getElementType(how.to);
  bool joins = isPair && how.from == Type::F32;
  for (Type type : {how.to, how.from})
    if (llvm::is_contained({Type::Pred, Type::B128, Type::F32x2}, type) ||
        (isPair && !joins) != (how.from != getElementType(how.from)))
      return decoder.notModelled();

  decoder.signature(how.to, {how.from});
  if (joins)
    decoder.use(2, how.from);
  Flow flow = Flow::Mix;
  if (joins && getBits(how.to) == 32)
    flow = Flow::Pack;
  if (isInteger(how.to) && isInteger(how.from) && !mode.saturate) {
    emitResize(decoder, how.to, how.from);
  } else {
    Compute fast = getFastConversion(how, mode);
    decoder.next.details = decoder.keep(how);
    decoder.emit(fast ? fast : convertLanes, flow);
  }
  emitWidening(decoder, decoder.operand(0), how.to);
}

void emulator::addConvertInstructions(InstructionSet &set) {
  set["cvt"] = decodeConvert;
}
