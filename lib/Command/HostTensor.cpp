//===- HostTensor.cpp - A dense tensor on the host ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Command/HostTensor.h"
#include "truchet/Runtime/Argument.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace llvm;
using namespace truchet;
using namespace truchet::command;

std::optional<ElementType> ElementType::parse(StringRef name) {
  if (name == "bool")
    return ElementType{DataType::Bool};
  if (std::optional<DataType> type = parseDataType(name))
    return ElementType{*type};
  return std::nullopt;
}

/// The bits that an integer's magnitude may take.
static unsigned getMagnitudeBits(DataType type) {
  return type == DataType::Bool ? 1 : getBits(type) - !isUnsigned(type);
}

std::optional<uint64_t> ElementType::encode(StringRef text) const {
  if (!isInteger(storage)) {
    double value = 0;
    return to_float(text, value) && !text.empty() ? encode(value)
                                                  : std::nullopt;
  }
  bool isNegative = text.consume_front("-");
  unsigned radix = text.consume_front("0x") ? 16 : 10;
  uint64_t magnitude = 0;
  uint64_t limit = maxUIntN(getMagnitudeBits(storage));
  if (isNegative)
    limit = isUnsigned(storage) ? 0 : limit + 1;
  if (text.getAsInteger(radix, magnitude) || magnitude > limit)
    return std::nullopt;
  return isNegative ? -magnitude : magnitude;
}

std::optional<uint64_t> ElementType::encode(double value) const {
  if (!isInteger(storage))
    return runtime::Argument::fromReal(value, storage).bits;
  double end = std::ldexp(1.0, getMagnitudeBits(storage));
  if (value != std::trunc(value) || value >= end ||
      value < (isUnsigned(storage) ? 0 : -end))
    return std::nullopt;
  return isUnsigned(storage) ? uint64_t(value) : uint64_t(int64_t(value));
}

double ElementType::decode(uint64_t bits) const {
  if (!isInteger(storage))
    return runtime::Argument{.type = storage, .bits = bits}.getReal();
  return isUnsigned(storage) ? double(bits)
                             : double(SignExtend64(bits, getBits()));
}

Error HostTensor::verifyShape() const {
  if (shape.size() > maxRank)
    return createStringError("a tensor has at most %u modes", maxRank);
  uint64_t bits = type.getBits();
  for (int64_t extent : shape) {
    if (extent < 0)
      return createStringError("the extent " + Twine(extent) + " is negative");
    bits = SaturatingMultiply<uint64_t>(bits, std::max<int64_t>(extent, 1));
  }
  if (bits / CHAR_BIT >> 56)
    return createStringError(describe() + " is too large");
  return Error::success();
}

uint64_t HostTensor::getCount() const { return product_of(shape, uint64_t(1)); }

SmallVector<int64_t, 4> HostTensor::getStrides() const {
  SmallVector<int64_t, 4> strides(shape.size());
  int64_t stride = 1;
  for (size_t step = 0; step < shape.size(); ++step) {
    size_t mode = isColumnMajor ? step : shape.size() - 1 - step;
    strides[mode] = stride;
    // An empty tensor's order should show in its strides too.
    stride *= shape[mode] ? shape[mode] : 2;
  }
  return strides;
}

std::string HostTensor::describe() const {
  return formatv("{0}[{1:$[,]}]", type.getName(), iterator_range(shape));
}

Error HostTensor::allocate() {
  constexpr uint64_t maxBytes = uint64_t(16) << 30;
  if (getBytes() > maxBytes)
    return createStringError(describe() + " takes " + Twine(getBytes()) +
                             " bytes, but an argument may take at most 16 GiB");
  data = WritableMemoryBuffer::getNewUninitMemBuffer(getBytes(), "",
                                                     Align(alignment));
  if (!data)
    return createStringError("there is not enough memory for " + describe());
  return Error::success();
}

uint64_t HostTensor::get(uint64_t index) const {
  uint64_t first = index * type.getBits(), word = 0;
  std::memcpy(&word, data->getBufferStart() + first / CHAR_BIT,
              type.getScalarBytes());
  return word >> first % CHAR_BIT & maxUIntN(type.getBits());
}

void HostTensor::set(uint64_t index, uint64_t bits) {
  // An element may share its byte with others, which are kept.
  uint64_t first = index * type.getBits(), word = 0;
  uint64_t mask = maxUIntN(type.getBits()) << first % CHAR_BIT;
  char *address = data->getBufferStart() + first / CHAR_BIT;
  std::memcpy(&word, address, type.getScalarBytes());
  word = (word & ~mask) | (bits << first % CHAR_BIT & mask);
  std::memcpy(address, &word, type.getScalarBytes());
}

Error HostTensor::reorder() {
  HostTensor result{type, shape, !isColumnMajor};
  if (Error error = result.allocate())
    return error;
  SmallVector<int64_t, 4> from = getStrides(), to = result.getStrides();
  for (int64_t index = 0, count = getCount(); index < count; ++index) {
    int64_t source = 0;
    for (size_t mode = 0; mode < shape.size(); ++mode)
      source += index / to[mode] % shape[mode] * from[mode];
    result.set(index, get(source));
  }
  *this = std::move(result);
  return Error::success();
}
