//===- Type.cpp - The types that PTX names --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Ptx/Type.h"

#include "llvm/ADT/StringSwitch.h"

using namespace truchet;
using namespace truchet::emulator;

std::optional<Type> emulator::parseType(llvm::StringRef spelling) {
#define TRUCHET_CASE(name, text, bits) .Case(text, Type::name)
  return llvm::StringSwitch<std::optional<Type>>(spelling)
      TRUCHET_PTX_TYPES(TRUCHET_CASE)
          .Default(std::nullopt);
#undef TRUCHET_CASE
}

llvm::StringRef emulator::getSpelling(Type type) {
#define TRUCHET_SPELLING(name, text, bits) text,
  static constexpr const char *spellings[] = {
      TRUCHET_PTX_TYPES(TRUCHET_SPELLING)};
#undef TRUCHET_SPELLING
  return spellings[unsigned(type)];
}

unsigned emulator::getBits(Type type) {
#define TRUCHET_BITS(name, text, bits) bits,
  static constexpr uint8_t widths[] = {TRUCHET_PTX_TYPES(TRUCHET_BITS)};
#undef TRUCHET_BITS
  return widths[unsigned(type)];
}
