//===- NarrowConvert.cpp - Blackwell's conversions ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Conversions of the 4-bit and 6-bit floats and of ue8m0 scales, and those that
// round stochastically.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Arithmetic.h"
#include "Instructions/Arithmetic/Numbers.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/StringExtras.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::APFloat;

namespace {
/// The numbers that a format has.
struct Grid {
  explicit Grid(Type type);

  int fractionBits, minExponent;
  uint32_t largestCode, signBit;
};

/// The uses are the sources, highest element first, and then any random bits.
struct Conversion {
  /// Of an element.
  Type to, from;
  unsigned count;
  /// The distance between elements, in bits. It is 0 for f32 sources, which
  /// have a register each.
  unsigned toStride, fromStride;
  bool finite, isStochastic;
  bool isOnSm103;
  /// Empty for ue8m0.
  std::optional<Grid> grid;
};
} // namespace

Grid::Grid(Type type) : signBit(1u << (getBits(type) - 1)) {
  const llvm::fltSemantics &semantics = getSemantics(type);
  fractionBits = int(APFloat::semanticsPrecision(semantics)) - 1;
  minExponent = APFloat::semanticsMinExponent(semantics);
  largestCode = APFloat::getLargest(semantics).bitcastToAPInt().getZExtValue();
}

/// The ISA leaves open which bits an element of four gets. These are the orders
/// that the quack library measured on a B200 and a B300; of e2m1 it measured
/// only the latter.
static double getRandomFraction(const Conversion &how, uint32_t random,
                                unsigned element) {
  if (how.count == 2) {
    int width = how.to == Type::F16 ? 13 : 16;
    return std::ldexp(random >> 16 * element &
                          llvm::maskTrailingOnes<uint32_t>(width),
                      -width);
  }
  constexpr unsigned bytesOfE2M1[] = {2, 0, 3, 1};
  unsigned index = how.to == Type::E2M1 ? bytesOfE2M1[element]
                   : how.isOnSm103      ? element ^ 1
                                        : element;
  uint8_t byte = random >> 8 * index;
  if (element % 2 && (how.to == Type::E2M1 || how.isOnSm103))
    byte = llvm::reverseBits(byte);
  return byte / 256.0;
}

/// Rounds to the nearest even, or with `random`, toward zero after adding that
/// much of a last place.
static uint32_t encode(const Conversion &how, double value,
                       std::optional<double> random) {
  const Grid &grid = *how.grid;
  // Where a format has no NaN, this is its largest number.
  if (std::isnan(value))
    return grid.signBit - 1;
  uint32_t code = grid.largestCode + !how.finite;
  if (std::isfinite(value)) {
    int exponent = std::max(std::ilogb(value), grid.minExponent);
    double places = std::ldexp(std::fabs(value), grid.fractionBits - exponent);
    places = random ? std::floor(places + *random) : std::nearbyint(places);
    code = std::min<uint32_t>(
        code,
        ((exponent - grid.minExponent) << grid.fractionBits) + int(places));
  }
  return code | (std::signbit(value) ? grid.signBit : 0);
}

/// A scale is a power of two, with no sign and no zero.
static uint32_t encodeScale(double value, Rounding rounding, bool finite) {
  constexpr int bias = 127, nan = 0xFF;
  if (std::isnan(value))
    return nan;
  value = std::clamp(std::fabs(value), 0x1p-127, 0x1p128);
  int exponent = std::ilogb(value);
  exponent += rounding == Rounding::Up && value > std::ldexp(1.0, exponent);
  return std::min(exponent + bias, finite ? nan - 1 : nan);
}

static void convertLanes(Row *registers, const Instruction &instruction) {
  const auto &how = instruction.get<Conversion>();
  Mode mode = instruction.mode;
  Row result = {};
  for (unsigned element = 0; element < how.count; ++element) {
    const Row &source =
        registers[instruction
                      .uses[how.fromStride ? 0 : how.count - 1 - element]];
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      double value =
          decodeNumber(how.from, source[lane] >> element * how.fromStride);
      if (mode.relu && value <= 0)
        value = 0;
      std::optional<double> random;
      if (how.isStochastic)
        random = getRandomFraction(
            how, registers[instruction.uses.back()][lane], element);
      uint32_t code = how.grid ? encode(how, value, random)
                               : encodeScale(value, mode.rounding, how.finite);
      result[lane] |= code << element * how.toStride;
    }
  }
  registers[instruction.defs.front()] = result;
}

static bool isQuad(Type type) { return type >= Type::E2M1x4; }

static bool isConversion(Type to, Type from, bool isStochastic) {
  using enum Type;
  if (isStochastic)
    return from == F32 && (isQuad(to) || to == F16x2 || to == BF16x2);
  if (to == UE8M0x2)
    return from == F32 || from == BF16x2;
  if (from == UE8M0x2)
    return to == BF16x2;
  auto isPair = [](Type type) { return type >= E2M1x2 && type <= E3M2x2; };
  return isPair(to) ? from == F32 || from == F16x2 || from == BF16x2
                    : to == F16x2 && isPair(from);
}

static Type takeAnyType(Decoder &decoder) {
  return decoder.takeType({decoder.peekType().value_or(Type::F32)});
}

/// The type of the register that holds a packed value.
static Type getContainer(Type type) {
  unsigned bits = getBits(type);
  return bits == 8 ? Type::B8 : bits == 16 ? Type::B16 : Type::B32;
}

bool emulator::decodeNarrowConversion(Decoder &decoder) {
  bool isStochastic = decoder.take("rs");
  if (!isStochastic && llvm::none_of(llvm::split(decoder.statement.name, '.'),
                                     [](llvm::StringRef word) {
                                       std::optional<Type> type =
                                           parseType(word);
                                       return type && isMicroFloat(*type);
                                     }))
    return false;
  llvm::StringRef target = decoder.linker.context.module.target;
  decoder.requireFamily({10, 11, 12}, "sm_100a or sm_120a");
  if (isStochastic && (!target.starts_with("sm_10") || !target.ends_with("a")))
    decoder.malformed(
        "'cvt.rs' needs a .target such as sm_100a, but the module has " +
        target);
  Type to = takeAnyType(decoder), from = takeAnyType(decoder);
  if (!isConversion(to, from, isStochastic)) {
    decoder.notModelled();
    return true;
  }
  unsigned count = isQuad(to) ? 4 : 2;
  Conversion how{.to = getElementType(to),
                 .from = getElementType(from),
                 .count = count,
                 .toStride = getBits(to) / count,
                 .fromStride = from == Type::F32 ? 0 : getBits(from) / count,
                 .finite = decoder.take("satfinite"),
                 .isStochastic = isStochastic,
                 .isOnSm103 = target == "sm_103a"};
  Mode &mode = decoder.next.mode;
  mode.relu = decoder.take("relu");
  if (to == Type::UE8M0x2) {
    mode.rounding = decoder.take("rp") ? Rounding::Up : Rounding::Zero;
    if (mode.rounding == Rounding::Zero && !decoder.take("rz"))
      decoder.malformed("a conversion to .ue8m0x2 needs .rz or .rp");
  } else {
    how.grid.emplace(how.to);
    if (!isStochastic && !decoder.take("rn"))
      decoder.malformed("'" + decoder.statement.name + "' needs .rn");
    if (isMicroFloat(to) && !how.finite)
      decoder.malformed("'" + decoder.statement.name + "' needs .satfinite");
  }

  decoder.def(0, getContainer(to));
  unsigned next = 1;
  if (how.fromStride)
    decoder.use(next++, getContainer(from));
  else if (count == 4)
    for (const Operand &source : decoder.elements(decoder.operand(next++), 4))
      decoder.use(source, from);
  else
    for (; next <= count; ++next)
      decoder.use(next, from);
  if (isStochastic)
    decoder.use(next, Type::B32);
  decoder.next.details = decoder.keep(how);
  decoder.emit(convertLanes);
  return true;
}
