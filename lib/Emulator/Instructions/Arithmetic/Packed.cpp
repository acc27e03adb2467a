//===- Packed.cpp - Several small integers in a word ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Arithmetic.h"
#include "Instructions/Arithmetic/Lanewise.h"

#include "llvm/ADT/StringSwitch.h"

using namespace truchet;
using namespace truchet::emulator;

namespace {
/// How a word is divided.
struct Fields {
  int32_t get(uint32_t word, unsigned index) const {
    word <<= 32 - bits * (index + 1);
    return hasSign ? int32_t(word) >> (32 - bits) : word >> (32 - bits);
  }
  uint32_t put(int32_t value, unsigned index) const {
    return (value & ((1u << bits) - 1)) << bits * index;
  }
  int32_t clamp(int32_t value) const {
    int32_t lowest = hasSign ? -(1 << (bits - 1)) : 0;
    return std::clamp(value, lowest, lowest + (1 << bits) - 1);
  }

  uint8_t bits : 7;
  uint8_t hasSign : 1;
};

/// The `mode.variant` of every instruction here.
struct Form {
  enum Operation : uint8_t {
    Add,
    Subtract,
    Average,
    Distance,
    Min,
    Max,
    Equal,
    Unequal,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
  };
  Fields result, a, b;
  Operation operation : 6;
  /// The results are added to `c`, rather than packed.
  uint8_t sums : 1;
  /// `dp2a` reads the upper bytes of `b`.
  uint8_t isHigh : 1;
};
} // namespace

static int32_t apply(Form::Operation operation, int32_t a, int32_t b) {
  switch (operation) {
  case Form::Add:
    return a + b;
  case Form::Subtract:
    return a - b;
  case Form::Average:
    return (a + b + (a + b >= 0)) >> 1;
  case Form::Distance:
    return std::abs(a - b);
  case Form::Min:
    return std::min(a, b);
  case Form::Max:
    return std::max(a, b);
  case Form::Equal:
    return a == b;
  case Form::Unequal:
    return a != b;
  case Form::Less:
    return a < b;
  case Form::LessEqual:
    return a <= b;
  case Form::Greater:
    return a > b;
  default:
    return a >= b;
  }
}

static void emitFieldwise(Decoder &decoder, Form form) {
  decoder.next.mode.variant = llvm::bit_cast<uint32_t>(form);
  auto compute = [](Mode mode, uint32_t a, uint32_t b, uint32_t c) {
    auto how = llvm::bit_cast<Form>(mode.variant);
    uint32_t result = how.sums ? c : 0;
    for (unsigned index = 0; index < 32u / how.a.bits; ++index) {
      int32_t value =
          apply(how.operation, how.a.get(a, index), how.b.get(b, index));
      value = mode.saturate ? how.result.clamp(value) : value;
      value = mode.relu ? std::max(value, 0) : value;
      result += how.sums ? value : how.result.put(value, index);
    }
    return result;
  };
  decoder.emit(lanewise(compute), form.sums ? Flow::Mix : Flow::Halves);
}

static Form::Operation getOperation(llvm::StringRef name) {
  return llvm::StringSwitch<Form::Operation>(name)
      .Case("add", Form::Add)
      .Case("sub", Form::Subtract)
      .Case("avrg", Form::Average)
      .Case("absdiff", Form::Distance)
      .Case("min", Form::Min)
      .Default(Form::Max);
}

void emulator::decodeHalfWords(Decoder &decoder) {
  Fields halves{16, decoder.takeOneOf({"u16x2", "s16x2"}) == 1u};
  decoder.next.mode.relu = decoder.take("relu");
  decoder.signature(Type::B32, {Type::B32, Type::B32});
  decoder.useConstant(0);
  emitFieldwise(decoder,
                {halves, halves, halves, getOperation(decoder.getMnemonic())});
}

static Fields takeFields(Decoder &decoder, uint8_t bits) {
  return {bits, isSigned(decoder.takeType({Type::U32, Type::S32}))};
}

static void decodeVideo(Decoder &decoder) {
  llvm::StringRef name = decoder.getMnemonic().drop_front().drop_back();
  uint8_t bits = decoder.getMnemonic().ends_with("2") ? 16 : 8;
  Form form{};
  if (name == "set") {
    std::optional<unsigned> index =
        decoder.takeOneOf({"eq", "ne", "lt", "le", "gt", "ge"});
    if (!index)
      decoder.malformed("'" + decoder.statement.name + "' lacks a comparison");
    form.operation = Form::Operation(Form::Equal + index.value_or(0));
    form.result = {bits, false};
  } else {
    form.operation = getOperation(name);
    form.result = takeFields(decoder, bits);
  }
  form.a = takeFields(decoder, bits);
  form.b = takeFields(decoder, bits);
  form.sums = decoder.take("add");
  decoder.next.mode.saturate = decoder.take("sat");
  for (const Operand &operand : decoder.statement.operands)
    if (operand.name.contains('.'))
      return decoder.notModelled("it selects parts of '" + operand.name + "'");
  decoder.signature(Type::B32, {Type::B32, Type::B32, Type::B32});
  emitFieldwise(decoder, form);
}

static void decodeDotProduct(Decoder &decoder) {
  Form form{};
  form.isHigh = decoder.takeOneOf({"lo", "hi"}) == 1u;
  form.a = takeFields(decoder, decoder.getMnemonic() == "dp2a" ? 16 : 8);
  form.b = takeFields(decoder, 8);
  decoder.next.mode.variant = llvm::bit_cast<uint32_t>(form);
  decoder.signature(Type::B32, {Type::B32, Type::B32, Type::B32});
  decoder.emit(lanewise([](Mode mode, uint32_t a, uint32_t b, uint32_t c) {
    auto how = llvm::bit_cast<Form>(mode.variant);
    b >>= how.isHigh ? 16 : 0;
    for (unsigned index = 0; index < 32u / how.a.bits; ++index)
      c += how.a.get(a, index) * how.b.get(b, index);
    return c;
  }));
}

void emulator::decodePackingConversion(Decoder &decoder) {
  std::optional<unsigned> type =
      decoder.takeOneOf({"u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"});
  if (!type || !decoder.take("sat") || !decoder.take("s32"))
    return decoder.notModelled();
  Form form{{uint8_t(2 << *type / 2), *type % 2 != 0}};
  decoder.next.mode.variant = llvm::bit_cast<uint32_t>(form);
  decoder.signature(Type::B32, {Type::S32, Type::S32});
  decoder.take("b32") ? decoder.use(3, Type::B32) : decoder.useConstant(0);
  decoder.emit(lanewise([](Mode mode, int32_t a, int32_t b, uint32_t rest) {
    Fields to = llvm::bit_cast<Form>(mode.variant).result;
    return rest << to.bits << to.bits | to.put(to.clamp(a), 1) |
           to.put(to.clamp(b), 0);
  }));
}

void emulator::addPackedInstructions(InstructionSet &set) {
  for (llvm::StringRef name :
       {"vadd", "vsub", "vavrg", "vabsdiff", "vmin", "vmax", "vset"})
    set[name.str() + "2"] = set[name.str() + "4"] = decodeVideo;
  set["dp2a"] = set["dp4a"] = decodeDotProduct;
}
