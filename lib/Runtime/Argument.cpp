//===- Argument.cpp - A tensor or a scalar --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Runtime/Argument.h"
#include "truchet/Runtime/Failure.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::runtime;

/// The power of two that is nearest to the magnitude, with ties going up.
static uint64_t encodeE8M0(const APFloat &number) {
  constexpr int bias = 127, nan = 255;
  if (number.isNaN())
    return nan;
  int exponent = std::clamp(ilogb(number), -bias - 1, bias);
  APFloat fraction = scalbn(abs(number), 1 - exponent, APFloat::rmTowardZero);
  exponent += fraction >= APFloat(number.getSemantics(), 3);
  return std::clamp(exponent, -bias, bias) + bias;
}

static Argument fromNumber(APFloat number, DataType type) {
  if (type == DataType::E8M0)
    return {.type = type, .bits = encodeE8M0(number)};
  // It has no NaN, for which the hardware gives its largest value.
  if (type == DataType::E2M1 && number.isNaN())
    number = APFloat::getInf(number.getSemantics());
  const fltSemantics &semantics = getInfo(type).getSemantics();
  bool losesInfo = false;
  if (std::optional<double> limit = getSaturationLimit(type)) {
    APFloat largest(*limit);
    largest.convert(number.getSemantics(), APFloat::rmNearestTiesToEven,
                    &losesInfo);
    number = maximum(minimum(number, largest), -largest);
  }
  number.convert(semantics, APFloat::rmNearestTiesToEven, &losesInfo);
  return {.type = type, .bits = number.bitcastToAPInt().getZExtValue()};
}

std::optional<Argument> Argument::fromInteger(int64_t value, DataType type) {
  if (!isInteger(type)) {
    // A double would round it a first time.
    APFloat exact(APFloat::IEEEquad());
    exact.convertFromAPInt(APInt(64, value), /*IsSigned=*/true,
                           APFloat::rmNearestTiesToEven);
    return fromNumber(exact, type);
  }
  unsigned width = type == DataType::Bool ? 1 : getBits(type);
  if (isUnsigned(type) ? value < 0 || !isUIntN(width, value)
                       : !isIntN(width, value))
    return std::nullopt;
  return Argument{.type = type, .bits = static_cast<uint64_t>(value)};
}

Argument Argument::fromReal(double value, DataType type) {
  if (type == DataType::F32)
    return {.type = type,
            .bits = bit_cast<uint32_t>(static_cast<float>(value))};
  return fromNumber(APFloat(value), type);
}

double Argument::getReal() const {
  APFloat number(getInfo(type).getSemantics(), APInt(getBits(type), bits));
  // APFloat would widen the NaN of e8m0 to an infinity.
  if (type == DataType::E8M0 && number.isNaN())
    return std::numeric_limits<double>::quiet_NaN();
  return number.convertToDouble();
}

std::optional<unsigned> Argument::getUnitStrideMode() const {
  for (unsigned mode = shape.size(); mode--;)
    if (strides[mode] == 1)
      return mode;
  bool empty = isEmpty();
  for (unsigned mode = shape.size(); mode--;)
    if (empty || shape[mode] == 1)
      return mode;
  return std::nullopt;
}

unsigned Argument::getAlignment() const {
  if (isEmpty())
    return maxAlignment;
  std::optional<unsigned> unitMode = getUnitStrideMode();
  // Counted in bits, so that a stride may be part of a byte.
  uint64_t combined = (bits | maxAlignment) * CHAR_BIT;
  for (unsigned mode = 0; mode < shape.size(); ++mode)
    if (mode != unitMode && shape[mode] != 1)
      combined |= static_cast<uint64_t>(strides[mode]) * getBits(type);
  return divideCeil(1u << countr_zero(combined), CHAR_BIT);
}

bool Argument::suitsTma() const {
  for (auto [extent, stride] : zip(shape, strides))
    if (stride < 0 && extent > 1)
      return false;
  return getUnitStrideMode() && getAlignment() == maxAlignment;
}

Error runtime::check(const Argument &argument,
                     const bundle::Parameter &parameter) {
  using Kind = Failure::Kind;
  auto refuse = [&](Kind kind, const char *rule, const auto &...values) {
    return fail(kind, "argument '" + parameter.name + "' " +
                          formatv(rule, values...));
  };
  auto getNoun = [](bool isTensor) { return isTensor ? "tensor" : "scalar"; };
  if (argument.isTensor != parameter.isTensor)
    return refuse(Kind::Type, "is a {0}, but must be a {1}",
                  getNoun(argument.isTensor), getNoun(parameter.isTensor));
  if (argument.type != parameter.type)
    return refuse(Kind::Type, "has type {0}, but must have type {1}",
                  getName(argument.type), getName(parameter.type));
  if (!argument.isTensor)
    return Error::success();

  if (argument.shape.size() != parameter.shape.size())
    return refuse(Kind::Value, "has rank {0}, but must have rank {1}",
                  argument.shape.size(), parameter.shape.size());
  for (auto [mode, extent, fixed] :
       enumerate(argument.shape, parameter.shape)) {
    if (extent < 0)
      return refuse(Kind::Value, "has the negative extent {0} in mode {1}",
                    extent, mode);
    if (fixed && extent != *fixed)
      return refuse(Kind::Value,
                    "has extent {0} in mode {1}, but the kernel was compiled "
                    "for {2}",
                    extent, mode, *fixed);
  }
  if (argument.isEmpty())
    return Error::success();

  if (parameter.written && argument.isReadOnly)
    return refuse(Kind::Value, "is read-only, but the kernel writes to it");
  if (!argument.bits)
    return refuse(Kind::Value, "has a null address, but is not empty");
  int64_t bits = getBits(parameter.type);
  int64_t alignment = std::max<int64_t>(parameter.alignment, getBytes(1, bits));
  int64_t alignedElements = getElementsIn(alignment, bits);
  if (argument.bits & (alignment - 1))
    return refuse(Kind::Value,
                  "has the address {0:x}, but must be aligned to {1} bytes",
                  argument.bits, alignment);
  for (auto [mode, extent, stride] :
       enumerate(argument.shape, argument.strides)) {
    if (extent == 1)
      continue;
    if (mode == parameter.unitStrideMode) {
      if (stride != 1)
        return refuse(Kind::Value,
                      "has stride {0} in mode {1}, but that mode must be "
                      "contiguous",
                      stride, mode);
    } else if (stride & (alignedElements - 1)) {
      return refuse(Kind::Value,
                    "has stride {0} in mode {1}, but that must be a multiple "
                    "of {2} elements ({3} bytes)",
                    stride, mode, alignedElements, alignment);
    }
  }
  return Error::success();
}
