//===- Numbers.h - The narrow float formats ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_INSTRUCTIONS_ARITHMETIC_NUMBERS_H
#define TRUCHET_LIB_EMULATOR_INSTRUCTIONS_ARITHMETIC_NUMBERS_H

#include "Ptx/Program.h"

#include <cmath>

namespace llvm {
struct fltSemantics;
enum class RoundingMode : int8_t;
} // namespace llvm

namespace truchet::emulator {

inline float toFloat(uint32_t bits) { return llvm::bit_cast<float>(bits); }
inline uint32_t toBits(float value) { return llvm::bit_cast<uint32_t>(value); }

/// The hardware has one NaN for the result of any operation.
inline float canonicalize(float value) {
  return value != value ? toFloat(0x7FFFFFFF) : value;
}

inline float flushSubnormal(float value) {
  return toBits(value) & 0x7F800000 ? value
                                    : toFloat(toBits(value) & 0x80000000);
}

inline float fromBF16(uint16_t bits) { return toFloat(uint32_t(bits) << 16); }

inline float fromF16(uint16_t bits) {
  // Scaling moves the exponent's bias, and normalizes subnormals.
  float magnitude = toFloat(uint32_t(bits & 0x7FFF) << 13) * 0x1p112f;
  uint32_t special = (bits & 0x7C00) == 0x7C00 ? 0x7F800000 : 0;
  return toFloat(toBits(magnitude) | special | uint32_t(bits & 0x8000) << 16);
}

/// These round to the nearest even.
inline uint16_t toBF16(float value) {
  uint32_t bits = toBits(value);
  return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline uint16_t toF16(float value) {
  float magnitude = std::fabs(value);
  uint32_t bits = toBits(magnitude);
  uint32_t normal = (bits - (112u << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
  // The last place of 0.5 + x is that of a subnormal half.
  uint32_t subnormal = toBits(magnitude + 0.5f) - toBits(0.5f);
  uint32_t result = magnitude >= 65520.0f  ? 0x7C00
                    : magnitude < 0x1p-14f ? subnormal
                                           : normal;
  return value != value ? 0x7FFF : result | (toBits(value) >> 16 & 0x8000);
}

/// Narrows so that rounding again, to a 16-bit format, rounds as if only once.
float roundToOdd(double value);

/// The value of each code of a float format of eight bits or fewer. Bits above
/// the format's own are ignored.
const std::array<float, 256> &getFloat8Values(Type type);

/// The type of one element of a packed type; other types are their own.
Type getElementType(Type type);
const llvm::fltSemantics &getSemantics(Type type);
llvm::RoundingMode getRoundingMode(Rounding rounding);

/// Any float format to and from double, slowly. With `finite`, what overflows
/// becomes the largest number.
double decodeNumber(Type type, uint64_t bits);
uint64_t encodeNumber(Type type, double value, Rounding rounding,
                      bool finite = false);

/// As the ISA defines them: a NaN loses to a number, and -0 is below +0.
template <typename T>
T minimumNumber(T a, T b) {
  return std::isnan(a) || b < a || (a == b && std::signbit(b)) ? b : a;
}
template <typename T>
T maximumNumber(T a, T b) {
  return std::isnan(a) || b > a || (a == b && !std::signbit(b)) ? b : a;
}

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_ARITHMETIC_NUMBERS_H
