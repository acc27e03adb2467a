//===- Compare.cpp - Comparisons ------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Arithmetic.h"
#include "Instructions/Arithmetic/Lanewise.h"
#include "Instructions/Arithmetic/Numbers.h"

using namespace truchet;
using namespace truchet::emulator;

namespace {
/// A comparison is the set of relations in which it holds.
enum Relation : uint32_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };
/// Further bits of `mode.variant`, for 16-bit floats.
enum : uint32_t { IsBF16 = 16, UpperHalf = 32 };
} // namespace

static uint32_t takeRelations(Decoder &decoder) {
  if (std::optional<unsigned> index =
          decoder.takeOneOf({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan",
                             "ltu", "equ", "leu", "gtu", "neu", "geu"}))
    return *index + 1;
  static constexpr uint32_t unsignedForms[] = {Less, Less | Equal, Greater,
                                               Greater | Equal};
  if (std::optional<unsigned> index =
          decoder.takeOneOf({"lo", "ls", "hi", "hs"}))
    return unsignedForms[*index];
  decoder.malformed("'" + decoder.statement.name + "' lacks a comparison");
  return 0;
}

template <typename T>
static bool holds(Mode mode, T a, T b) {
  return mode.variant & (a < b    ? Less
                         : a == b ? Equal
                         : a > b  ? Greater
                                  : Unordered);
}

static Compute getComparison(Type type) {
  if (type == Type::F64)
    return lanewise(
        [](Mode mode, double a, double b) { return holds(mode, a, b); });
  if (type == Type::F32)
    return lanewise([](Mode mode, float a, float b) {
      return mode.flush ? holds(mode, flushSubnormal(a), flushSubnormal(b))
                        : holds(mode, a, b);
    });
  if (getBits(getElementType(type)) == 16 && isFloat(type))
    return lanewise([](Mode mode, uint32_t a, uint32_t b) {
      auto widen = [&](uint32_t word) {
        uint16_t bits = mode.variant & UpperHalf ? word >> 16 : word;
        if (mode.variant & IsBF16)
          return fromBF16(bits);
        return mode.flush && !(bits & 0x7C00) ? 0 : fromF16(bits);
      };
      return holds(mode, widen(a), widen(b));
    });
  return forInteger(type, []<typename T>(T) {
    return lanewise([](Mode mode, T a, T b) { return holds(mode, a, b); });
  });
}

/// Takes the qualifiers of a comparison whose type comes next.
static Mode takeComparison(Decoder &decoder) {
  Mode mode;
  mode.variant = takeRelations(decoder);
  mode.flush = decoder.take("ftz");
  if (getElementType(decoder.peekType().value_or(Type::B32)) == Type::BF16)
    mode.variant |= IsBF16;
  return mode;
}

/// Compares operands 1 and 2.
static void emitComparison(Decoder &decoder, Type type, Mode mode) {
  decoder.use(1, type);
  decoder.use(2, type);
  decoder.next.mode = mode;
  decoder.emit(getComparison(type));
}

/// Gives `count` outcomes, each combined with operand 3 if a qualifier asks.
/// The second is the opposite of the first, or else that of the upper halves.
static Slot emitOutcomes(Decoder &decoder, Type type, Mode mode,
                         unsigned count) {
  static const Compute handlers[] = {
      lanewise([](uint32_t a, uint32_t b) { return a & b; }),
      lanewise([](uint32_t a, uint32_t b) { return a | b; }),
      lanewise([](uint32_t a, uint32_t b) { return a ^ b; })};
  static constexpr Flow flows[] = {Flow::And, Flow::Or, Flow::Xor};
  std::optional<unsigned> op = decoder.takeOneOf({"and", "or", "xor"});
  Slot outcomes = decoder.linker.allocateSlots(count);
  for (Slot slot = outcomes; slot < outcomes + count; ++slot) {
    decoder.defSlot(slot);
    emitComparison(decoder, type, mode);
    mode.variant ^= type != getElementType(type)
                        ? uint32_t(UpperHalf)
                        : uint32_t(Less | Equal | Greater | Unordered);
    if (!op)
      continue;
    decoder.defSlot(slot);
    decoder.useSlot(slot);
    decoder.use(3, Type::Pred);
    decoder.emit(handlers[*op], flows[*op]);
  }
  return outcomes;
}

static void decodeSetPredicate(Decoder &decoder) {
  Mode mode = takeComparison(decoder);
  Type type = decoder.takeType();
  const Operand &target = decoder.operand(0);
  if (decoder.getNumOperands() == 3 && target.kind != Operand::Pair) {
    decoder.def(target, Type::Pred);
    return emitComparison(decoder, type, mode);
  }
  llvm::ArrayRef<Operand> results = target;
  if (target.kind == Operand::Pair)
    results = target.elements;
  Slot outcome = emitOutcomes(decoder, type, mode, results.size());
  for (const Operand &result : results) {
    decoder.def(result, Type::Pred);
    decoder.useSlot(outcome++);
  }
  decoder.emit(copySlots, Flow::Move);
}

/// Truth is one in a floating-point result, and all ones in an integer.
static void decodeSet(Decoder &decoder) {
  Type result = decoder.takeType();
  Mode mode = takeComparison(decoder);
  Type type = decoder.takeType();
  if (getBits(result) > 32 || getBits(result) < 16)
    return decoder.notModelled();
  bool isPair = type != getElementType(type);
  Slot outcomes = emitOutcomes(decoder, type, mode, isPair ? 2 : 1);
  uint32_t truth = ~0u;
  if (isFloat(result))
    truth = encodeNumber(getElementType(result), 1, Rounding::Nearest);
  decoder.next.mode.variant = isPair ? truth | truth << 16 : truth;
  decoder.def(0, result);
  decoder.useSlot(outcomes + isPair);
  decoder.useSlot(outcomes);
  auto pack = [](Mode given, uint32_t upper, uint32_t lower) {
    return given.variant & (upper << 16 | lower >> 16);
  };
  decoder.emit(lanewise(pack), Flow::Pack);
}

Slot emulator::emitIsNotNegative(Decoder &decoder, unsigned operand) {
  decoder.next.mode.variant = Greater | Equal;
  decoder.next.mode.flush = decoder.take("ftz");
  Type type = decoder.takeType({Type::S32, Type::F32});
  Slot outcome = decoder.linker.allocateSlots(1);
  decoder.defSlot(outcome);
  decoder.use(operand, type);
  decoder.useConstant(0);
  decoder.emit(getComparison(type));
  return outcome;
}

template <typename T>
static bool isInClass(Mode mode, T a) {
  // By the ISA, zero is normal.
  const bool classes[] = {std::isfinite(a),
                          std::isinf(a),
                          !std::isnan(a),
                          std::isnan(a),
                          std::isnormal(a) || a == 0,
                          std::fpclassify(a) == FP_SUBNORMAL};
  return classes[mode.variant];
}

static void decodeTest(Decoder &decoder) {
  std::optional<unsigned> index = decoder.takeOneOf(
      {"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  if (!index)
    return decoder.malformed("'" + decoder.statement.name +
                             "' lacks a property");
  decoder.next.mode.variant = *index;
  Type type = decoder.takeType({Type::F32, Type::F64});
  decoder.signature(Type::Pred, {type});
  decoder.emit(
      type == Type::F32
          ? lanewise([](Mode mode, float a) { return isInClass(mode, a); })
          : lanewise([](Mode mode, double a) { return isInClass(mode, a); }));
}

void emulator::addCompareInstructions(InstructionSet &set) {
  set["setp"] = decodeSetPredicate;
  set["set"] = decodeSet;
  set["testp"] = decodeTest;
}
