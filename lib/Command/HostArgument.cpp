//===- HostArgument.cpp - The SPEC of --arg -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Command/HostArgument.h"
#include "truchet/Bundle/Queries.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

#include <numbers>
#include <random>

using namespace llvm;
using namespace truchet;
using namespace truchet::command;

Error HostArgument::refuse(const Twine &reason) const {
  return createStringError("argument '" + name + "': " + reason);
}

static Error explainUnknownType(StringRef name) {
  return createStringError("there is no type '" + name + "'; use " +
                           listDataTypes());
}

static Error explainBadNumber(StringRef text, ElementType type) {
  return createStringError("'" + text + "' is not a value of type " +
                           type.getName());
}

Error HostArgument::parseTensorMap(StringRef &spec) {
  auto [box, rest] = spec.split(':');
  StringRef swizzle;
  std::tie(swizzle, spec) = rest.split(':');
  tensorMap.emplace();
  bool isValid = to_integer(swizzle, tensorMap->swizzleBytes, 10) &&
                 is_contained({0u, 32u, 64u, 128u}, tensorMap->swizzleBytes);
  for (StringRef extent : split(box, 'x'))
    isValid &= to_integer(extent, tensorMap->box.emplace_back(), 10);
  if (isValid)
    return Error::success();
  return createStringError(
      "write tensormap:BOX:SWIZZLE:TENSOR with a swizzle of 0, 32, 64 or 128 "
      "bytes, as in tensormap:128x64:128:a.npy");
}

Error HostArgument::parseShape(StringRef spec) {
  auto [typeName, rest] = spec.split('[');
  auto [extents, values] = rest.split(']');
  std::optional<ElementType> type = ElementType::parse(typeName);
  if (!type)
    return explainUnknownType(typeName);
  tensor.type = *type;
  if (!rest.contains(']') || !(values.empty() || values.starts_with("=")))
    return createStringError("cannot read '" + spec +
                             "'; write it like f32[64,32] or i32[3]=0,5,9");
  if (!extents.trim().empty())
    for (StringRef extent : split(extents, ','))
      if (!to_integer(extent.trim(), tensor.shape.emplace_back(), 10))
        return createStringError("'" + extent + "' is not an extent");
  if (Error error = tensor.verifyShape())
    return error;
  if (!values.consume_front("="))
    return Error::success();
  for (StringRef value : split(values, ',')) {
    std::optional<uint64_t> bits = type->encode(value.trim());
    if (!bits)
      return explainBadNumber(value, *type);
    elements.push_back(*bits);
  }
  if (elements.size() != 1 && elements.size() != tensor.getCount())
    return createStringError(tensor.describe() + " needs one value or " +
                             Twine(tensor.getCount()) + ", not " +
                             Twine(elements.size()));
  return Error::success();
}

Error HostArgument::parseFile(StringRef path, std::optional<ElementType> type) {
  auto buffer = MemoryBuffer::getFile(path, /*IsText=*/false,
                                      /*RequiresNullTerminator=*/false);
  if (!buffer)
    return createStringError("cannot read '" + path + "': " +
                             StringRef(buffer.getError().message()).lower());
  file = std::move(*buffer);
  Expected<NpyFile> npy = NpyFile::parse(file->getBuffer());
  if (!npy)
    return createStringError("cannot read '" + path +
                             "': " + toString(npy.takeError()));
  tensor.type = type.value_or(npy->tensor.type);
  tensor.shape = npy->tensor.shape;
  return Error::success();
}

Error HostArgument::parseValue(StringRef spec) {
  if (spec.equals_insensitive("none"))
    return Error::success();
  if (spec.consume_front("tensormap:"))
    if (Error error = parseTensorMap(spec))
      return error;
  bool isTransposed = spec.consume_back(".T");
  auto [prefix, rest] = spec.split(':');
  std::optional<ElementType> type =
      spec.contains(':') ? ElementType::parse(prefix) : std::nullopt;

  bool isFile = spec.ends_with_insensitive(".npy");
  if (!isFile && !spec.contains('[')) {
    if (spec.contains(':') && !type)
      return explainUnknownType(prefix);
    kind = Kind::Scalar;
    scalarType = type;
    number = type ? rest : spec;
    if (isTransposed || tensorMap ||
        (!type && !ElementType{DataType::F64}.encode(number)))
      return createStringError(
          "cannot read '" + spec +
          "'; give FILE.npy, a shape like bf16[512,64] or a scalar like i32:7");
    if (type && !type->encode(number))
      return explainBadNumber(number, *type);
    return Error::success();
  }

  kind = Kind::Tensor;
  if (Error error =
          isFile ? parseFile(type ? rest : spec, type) : parseShape(spec))
    return error;
  if (isTransposed) {
    std::reverse(tensor.shape.begin(), tensor.shape.end());
    tensor.isColumnMajor = true;
  }
  return Error::success();
}

Expected<HostArgument> HostArgument::parse(StringRef name, StringRef spec) {
  HostArgument argument;
  argument.name = name;
  if (Error error = argument.parseValue(spec))
    return argument.refuse(toString(std::move(error)));
  return argument;
}

/// Reals are standard normal, integers 0 to 99 and conditions 0 or 1. Elements
/// are drawn from a pool, because rounding each one to a narrow type is slow.
void HostArgument::fillRandomly() {
  // The standard fixes this engine's output, but not its distributions'.
  std::mt19937_64 engine(xxh3_64bits(name));
  auto uniform = [&] { return std::ldexp(double(engine() >> 11) + 1, -53); };
  std::vector<uint64_t> pool(std::min<uint64_t>(tensor.getCount(), 1 << 16));
  uint64_t integers = tensor.type.storage == DataType::Bool ? 2 : 100;
  for (uint64_t &bits : pool) {
    double radius = std::sqrt(-2 * std::log(uniform()));
    double normal = radius * std::cos(2 * std::numbers::pi * uniform());
    bits = isInteger(tensor.type.storage) ? engine() % integers
                                          : *tensor.type.encode(normal);
  }
  // A multiple of 8 elements, so whole bytes, that is longer than any row.
  constexpr uint64_t period = (1 << 22) + 8;
  uint64_t drawn =
      mayRepeat ? std::min(tensor.getCount(), period) : tensor.getCount();
  for (uint64_t index = 0; index < drawn; ++index)
    tensor.set(index,
               pool[index < pool.size() ? index : engine() % pool.size()]);
  if (drawn == tensor.getCount())
    return;
  char *data = tensor.data->getBufferStart();
  uint64_t bytes = tensor.getBytes(),
           step = drawn * tensor.type.getBits() / CHAR_BIT;
  for (uint64_t offset = step; offset < bytes; offset += step)
    std::memcpy(data + offset, data, std::min(step, bytes - offset));
}

Error HostArgument::loadFile() {
  Expected<NpyFile> npy = NpyFile::parse(file->getBuffer());
  Expected<HostTensor> source = npy ? npy->read() : npy.takeError();
  if (!source)
    return source.takeError();
  // A file's order is not part of its value, so Fortran order changes nothing.
  if (source->isColumnMajor)
    if (Error error = source->reorder())
      return error;
  // Raw bytes in a file have no type of their own to convert from.
  bool isRaw = getInfo(source->type.storage).npyCode.starts_with("V") &&
               getInfo(source->type.storage).npyCode ==
                   getInfo(tensor.type.storage).npyCode;
  if ((source->type == tensor.type || isRaw) &&
      source->type.getBits() == tensor.type.getBits()) {
    tensor.data = std::move(source->data);
    return Error::success();
  }
  if (Error error = tensor.allocate())
    return error;
  for (uint64_t index = 0, count = tensor.getCount(); index < count; ++index) {
    double value = source->type.decode(source->get(index));
    std::optional<uint64_t> bits =
        isRaw ? source->get(index) : tensor.type.encode(value);
    if (!bits)
      return explainBadNumber(std::to_string(value), tensor.type);
    tensor.set(index, *bits);
  }
  return Error::success();
}

Error HostArgument::load() {
  if (kind != Kind::Tensor || tensor.data)
    return Error::success();
  if (Error error = file ? loadFile() : tensor.allocate())
    return refuse(toString(std::move(error)));
  if (!elements.empty())
    for (uint64_t index = 0, count = tensor.getCount(); index < count; ++index)
      tensor.set(index, elements[index % elements.size()]);
  else if (!file)
    fillRandomly();
  file.reset();
  return Error::success();
}

Expected<uint64_t> HostArgument::encodeScalar(ElementType type) const {
  if (std::optional<uint64_t> bits = type.encode(number))
    return *bits;
  return refuse(toString(explainBadNumber(number, type)));
}

Expected<runtime::Argument>
HostArgument::get(std::optional<DataType> wanted) const {
  if (tensorMap)
    return refuse("only bare PTX takes a tensor map; pass the tensor itself");
  if (kind == Kind::None)
    return refuse("it cannot be None, as the kernel was compiled with it");
  bool isWhole = ElementType{DataType::I64}.encode(number).has_value();
  ElementType type = kind == Kind::Tensor ? tensor.type
                     : wanted             ? ElementType{*wanted}
                     : scalarType         ? *scalarType
                     : isWhole            ? ElementType{DataType::I32}
                                          : ElementType{DataType::F32};

  runtime::Argument argument{.type = type.storage};
  if (kind == Kind::Scalar) {
    if (Error error = encodeScalar(type).moveInto(argument.bits))
      return error;
    return argument;
  }
  argument.isTensor = true;
  argument.bits =
      tensor.data ? reinterpret_cast<uintptr_t>(tensor.data->getBufferStart())
                  : HostTensor::alignment;
  argument.shape.assign(tensor.shape);
  argument.strides.assign(tensor.getStrides());
  return argument;
}
