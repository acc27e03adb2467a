//===- Npy.cpp - NumPy's .npy files ---------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Command/HostTensor.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::command;

static constexpr StringLiteral magic = "\x93NUMPY";

/// Of the types that are saved as the same raw bytes, this finds the first.
static std::optional<ElementType> findType(StringRef code) {
  // The one-byte float that ml_dtypes makes of e5m2.
  if (code == "f1")
    return ElementType{DataType::E5M2};
  for (const DataTypeInfo &info : getDataTypes())
    if (info.npyCode == code)
      return ElementType{info.type};
  return std::nullopt;
}

/// The text from the value of `key` onwards, in a Python dictionary literal.
static StringRef findValue(StringRef header, StringRef key) {
  StringRef rest = header.split(key).second.drop_while(
      [](char character) { return character == '\'' || character == '"'; });
  rest = rest.ltrim();
  return rest.consume_front(":") ? rest.ltrim() : "";
}

static Error parseType(StringRef value, NpyFile &file) {
  if (!value.consume_front("'") && !value.consume_front("\""))
    return createStringError("its header gives no plain element type");
  StringRef descriptor = value.substr(0, value.find_first_of("'\""));
  file.isBigEndian = descriptor.starts_with(">");
  if (std::optional<ElementType> type = findType(descriptor.ltrim("<>|="))) {
    file.tensor.type = *type;
    return Error::success();
  }
  return createStringError("its element type '" + descriptor.take_front(16) +
                           "' is neither an integer nor a real number");
}

static Error parseShape(StringRef value, HostTensor &tensor) {
  bool isValid = value.consume_front("(");
  while (isValid && !(value = value.ltrim(", ")).starts_with(")"))
    isValid = !value.consumeInteger(10, tensor.shape.emplace_back());
  if (!isValid)
    return createStringError("its header gives no shape");
  return tensor.verifyShape();
}

Expected<NpyFile> NpyFile::parse(StringRef bytes) {
  if (!bytes.consume_front(magic) || bytes.size() < 6)
    return createStringError("it is not a .npy file");
  unsigned version = static_cast<uint8_t>(bytes[0]);
  if (version < 1 || version > 3)
    return createStringError("its format version is %u, not 1, 2 or 3",
                             version);
  size_t length = version == 1 ? support::endian::read16le(bytes.data() + 2)
                               : support::endian::read32le(bytes.data() + 2);
  bytes = bytes.drop_front(version == 1 ? 4 : 6);
  if (length > bytes.size())
    return createStringError("it ends inside its header");
  StringRef header = bytes.take_front(length);

  NpyFile file;
  if (Error error = parseType(findValue(header, "descr"), file))
    return error;
  if (Error error = parseShape(findValue(header, "shape"), file.tensor))
    return error;
  StringRef order = findValue(header, "fortran_order");
  file.tensor.isColumnMajor = order.starts_with("True");
  if (!file.tensor.isColumnMajor && !order.starts_with("False"))
    return createStringError("its header gives no order");

  file.elements = bytes.substr(length, file.tensor.getBytes());
  if (file.elements.size() < file.tensor.getBytes())
    return createStringError(formatv(
        "it has {0} bytes of data, but {1} needs {2}", file.elements.size(),
        file.tensor.describe(), file.tensor.getBytes()));
  return file;
}

Expected<HostTensor> NpyFile::read() const {
  HostTensor result{tensor.type, tensor.shape, tensor.isColumnMajor};
  if (Error error = result.allocate())
    return error;
  char *data = result.data->getBufferStart();
  copy(elements, data);
  unsigned size = tensor.type.getScalarBytes();
  if (isBigEndian)
    for (size_t offset = 0; offset < elements.size(); offset += size)
      std::reverse(data + offset, data + offset + size);
  return result;
}

std::string NpyFile::write(const HostTensor &tensor) {
  std::string header = formatv(
      "{{'descr': '<{0}', 'fortran_order': {1}, 'shape': ({2}{3}), }",
      getInfo(tensor.type.storage).npyCode,
      tensor.isColumnMajor ? "True" : "False", iterator_range(tensor.shape),
      tensor.shape.size() == 1 ? "," : "");
  constexpr size_t prefixBytes = magic.size() + 4, dataAlignment = 64;
  header.append(
      offsetToAlignment(prefixBytes + header.size() + 1, Align(dataAlignment)),
      ' ');
  header += '\n';
  char versionAndLength[4] = {1, 0};
  support::endian::write16le(versionAndLength + 2, header.size());
  std::string file = magic.str().append(versionAndLength, 4) + header;
  if (tensor.type.getBits() >= CHAR_BIT)
    return file.append(tensor.data->getBufferStart(), tensor.getBytes());
  // Like ml_dtypes, a file gives each element a byte.
  for (uint64_t index = 0, count = tensor.getCount(); index < count; ++index)
    file += static_cast<char>(tensor.get(index));
  return file;
}
