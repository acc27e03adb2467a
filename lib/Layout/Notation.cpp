//===- Notation.cpp - Reading CuTe's notation -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/Notation.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;
using namespace truchet;

char NotationError::ID;

void NotationError::log(raw_ostream &os) const {
  os << reason << " (at character " << offset + 1 << ')';
}

std::error_code NotationError::convertToErrorCode() const {
  return std::make_error_code(std::errc::invalid_argument);
}

static Error errorAt(size_t offset, const Twine &reason) {
  return make_error<NotationError>(offset, reason.str());
}

template <typename T>
static Expected<T> locate(size_t offset, Expected<T> result) {
  if (!result)
    return errorAt(offset, toString(result.takeError()));
  return result;
}

bool NotationParser::consume(StringRef token) {
  if (!rest.consume_front(token))
    return false;
  rest = rest.ltrim();
  return true;
}

Error NotationParser::expected(const Twine &what) const {
  std::string found = "the text ends";
  if (!rest.empty())
    found = isPrint(rest.front())
                ? "found '" + rest.take_front().str() + "'"
                : "found the byte 0x" + toHex(rest.take_front());
  return errorAt(getOffset(), "expected " + what + ", but " + found);
}

Expected<int64_t> NotationParser::parseInteger() {
  StringRef number = rest;
  number.consume_front("_");
  size_t signs = number.starts_with("-");
  size_t digits = number.drop_front(signs).take_while(isDigit).size();
  if (digits == 0)
    return expected("an integer");
  int64_t value = 0;
  if (number.take_front(signs + digits).getAsInteger(10, value))
    return errorAt(getOffset(), "this integer overflows 64 bits");
  rest = number.drop_front(signs + digits).ltrim();
  return value;
}

Expected<IntTuple> NotationParser::parseIntTuple(int depth) {
  size_t start = getOffset();
  if (!consume("("))
    return parseInteger();
  if (depth == maxDepth)
    return errorAt(start,
                   "tuples may nest at most " + Twine(maxDepth) + " deep");
  SmallVector<IntTuple> modes;
  while (!consume(")")) {
    if (!modes.empty() && !consume(","))
      return expected("',' or ')'");
    Expected<IntTuple> mode = parseIntTuple(depth + 1);
    if (!mode)
      return mode.takeError();
    modes.push_back(std::move(*mode));
  }
  return IntTuple(modes);
}

Expected<Layout> NotationParser::parseLayout() {
  size_t start = getOffset();
  Expected<IntTuple> shape = parseIntTuple();
  if (!shape)
    return shape.takeError();
  if (!consume(":"))
    return expected("':' and a stride");
  Expected<IntTuple> stride = parseIntTuple();
  if (!stride)
    return stride.takeError();
  return locate(start, Layout::get(std::move(*shape), std::move(*stride)));
}

Expected<Swizzle> NotationParser::parseSwizzle() {
  size_t start = getOffset();
  if (!consume("Sw") || !consume("<"))
    return expected("a swizzle, such as Sw<3,4,3>");
  SmallVector<int64_t, 3> fields;
  for (StringRef separator : {",", ",", ">"}) {
    Expected<int64_t> field = parseInteger();
    if (!field)
      return field.takeError();
    fields.push_back(*field);
    if (!consume(separator))
      return expected("'" + separator + "'");
  }
  return locate(start, Swizzle::get(fields[0], fields[1], fields[2]));
}
