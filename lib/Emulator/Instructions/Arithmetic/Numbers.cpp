//===- Numbers.cpp - The narrow float formats -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Numbers.h"

#include "llvm/ADT/APFloat.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::APFloat;

float emulator::roundToOdd(double value) {
  float nearest = value;
  if (nearest == value || value != value)
    return nearest;
  return toFloat((toBits(nearest) - (std::fabs(nearest) > std::fabs(value))) |
                 1);
}

Type emulator::getElementType(Type type) {
  switch (type) {
  case Type::F16x2:
    return Type::F16;
  case Type::BF16x2:
    return Type::BF16;
  case Type::F32x2:
    return Type::F32;
  case Type::E4M3x2:
  case Type::E4M3x4:
    return Type::E4M3;
  case Type::E5M2x2:
  case Type::E5M2x4:
    return Type::E5M2;
  case Type::E2M1x2:
  case Type::E2M1x4:
    return Type::E2M1;
  case Type::E2M3x2:
  case Type::E2M3x4:
    return Type::E2M3;
  case Type::E3M2x2:
  case Type::E3M2x4:
    return Type::E3M2;
  case Type::UE8M0x2:
    return Type::UE8M0;
  default:
    return type;
  }
}

const llvm::fltSemantics &emulator::getSemantics(Type type) {
  switch (getElementType(type)) {
  case Type::F16:
    return APFloat::IEEEhalf();
  case Type::BF16:
    return APFloat::BFloat();
  case Type::TF32:
    return APFloat::FloatTF32();
  case Type::F32:
    return APFloat::IEEEsingle();
  case Type::E4M3:
    return APFloat::Float8E4M3FN();
  case Type::E5M2:
    return APFloat::Float8E5M2();
  case Type::E2M1:
    return APFloat::Float4E2M1FN();
  case Type::E2M3:
    return APFloat::Float6E2M3FN();
  case Type::E3M2:
    return APFloat::Float6E3M2FN();
  default:
    return APFloat::IEEEdouble();
  }
}

llvm::RoundingMode emulator::getRoundingMode(Rounding rounding) {
  static constexpr llvm::RoundingMode modes[] = {
      APFloat::rmNearestTiesToEven, APFloat::rmTowardZero,
      APFloat::rmTowardNegative, APFloat::rmTowardPositive,
      APFloat::rmNearestTiesToAway};
  return modes[unsigned(rounding)];
}

static double decodeSlowly(Type type, uint8_t code) {
  constexpr int scaleBias = 127;
  if (type == Type::UE8M0)
    return code == UINT8_MAX ? NAN : std::ldexp(1.0, code - scaleBias);
  if (type == Type::UE4M3)
    return std::fabs(decodeSlowly(Type::E4M3, code));
  llvm::APInt bits = llvm::APInt(8, code).trunc(getBits(type));
  return APFloat(getSemantics(type), bits).convertToDouble();
}

template <Type Format>
static const std::array<float, 256> &tabulate() {
  static const auto table = [] {
    std::array<float, 256> values;
    for (unsigned code = 0; code < values.size(); ++code)
      values[code] = decodeSlowly(Format, code);
    return values;
  }();
  return table;
}

const std::array<float, 256> &emulator::getFloat8Values(Type type) {
  switch (type) {
  case Type::E4M3:
    return tabulate<Type::E4M3>();
  case Type::E2M1:
    return tabulate<Type::E2M1>();
  case Type::E2M3:
    return tabulate<Type::E2M3>();
  case Type::E3M2:
    return tabulate<Type::E3M2>();
  case Type::UE8M0:
    return tabulate<Type::UE8M0>();
  case Type::UE4M3:
    return tabulate<Type::UE4M3>();
  default:
    return tabulate<Type::E5M2>();
  }
}

double emulator::decodeNumber(Type type, uint64_t bits) {
  switch (type) {
  case Type::F16:
    return fromF16(bits);
  case Type::BF16:
    return fromBF16(bits);
  case Type::E4M3:
  case Type::E5M2:
  case Type::E2M1:
  case Type::E2M3:
  case Type::E3M2:
  case Type::UE8M0:
    return getFloat8Values(type)[uint8_t(bits)];
  case Type::F64:
    return llvm::bit_cast<double>(bits);
  default:
    return toFloat(bits);
  }
}

uint64_t emulator::encodeNumber(Type type, double value, Rounding rounding,
                                bool finite) {
  if (type == Type::F64)
    return llvm::bit_cast<uint64_t>(value);
  if (value != value)
    return type == Type::TF32 ? 0x7FFFE000
                              : (uint64_t(1) << (getBits(type) - 1)) - 1;
  if (rounding == Rounding::Nearest && !finite) {
    if (type == Type::F32)
      return toBits(value);
    if (type == Type::F16)
      return toF16(roundToOdd(value));
    if (type == Type::BF16)
      return toBF16(roundToOdd(value));
  }
  APFloat number(value);
  bool losesInfo = false;
  number.convert(getSemantics(type), getRoundingMode(rounding), &losesInfo);
  if (finite && !number.isFinite())
    number = APFloat::getLargest(getSemantics(type), value < 0);
  return number.bitcastToAPInt().getZExtValue()
         << (type == Type::TF32 ? 13 : 0);
}
