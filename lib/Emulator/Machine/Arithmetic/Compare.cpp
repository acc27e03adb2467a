//===- Compare.cpp - Comparisons ------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Arithmetic/Arithmetic.h"
#include "Machine/Arithmetic/Lanewise.h"
#include "Machine/Arithmetic/Numbers.h"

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

/// Emits `result = outcome op other`, where `op` indexes and, or and xor.
static void emitCombination(Decoder &decoder, const Operand &result,
                            Slot outcome, Slot other, unsigned op) {
  static const Compute handlers[] = {
      lanewise([](uint32_t a, uint32_t b) { return a & b; }),
      lanewise([](uint32_t a, uint32_t b) { return a | b; }),
      lanewise([](uint32_t a, uint32_t b) { return a ^ b; })};
  static constexpr Flow flows[] = {Flow::And, Flow::Or, Flow::Xor};
  decoder.def(result, Type::Pred);
  decoder.useSlot(outcome);
  decoder.useSlot(other);
  decoder.emit(handlers[op], flows[op]);
}

static void decodeSetPredicate(Decoder &decoder) {
  Mode mode;
  mode.variant = takeRelations(decoder);
  mode.flush = decoder.take("ftz");
  std::optional<unsigned> op = decoder.takeOneOf({"and", "or", "xor"});
  Type type = decoder.takeType();
  if (getElementType(type) == Type::BF16)
    mode.variant |= IsBF16;
  auto emitComparison = [&] {
    decoder.use(1, type);
    decoder.use(2, type);
    decoder.next.mode = mode;
    decoder.emit(getComparison(type));
  };
  const Operand &target = decoder.operand(0);
  if (!op && target.kind != Operand::Pair) {
    decoder.def(target, Type::Pred);
    return emitComparison();
  }

  // The second predicate is the opposite, or else that of the upper halves.
  llvm::ArrayRef<Operand> results = target;
  if (target.kind == Operand::Pair)
    results = target.elements;
  Slot outcomes = decoder.linker.allocateSlots(3), other = outcomes + 2;
  for (unsigned index = 0; index < results.size(); ++index) {
    decoder.defSlot(outcomes + index);
    emitComparison();
    mode.variant ^= type != getElementType(type)
                        ? uint32_t(UpperHalf)
                        : uint32_t(Less | Equal | Greater | Unordered);
  }
  decoder.defSlot(other);
  op ? decoder.use(3, Type::Pred) : decoder.useConstant(~0u);
  decoder.emit(copySlots, Flow::Move);
  for (unsigned index = 0; index < results.size(); ++index)
    emitCombination(decoder, results[index], outcomes + index, other,
                    op.value_or(0));
}

void emulator::addCompareInstructions(InstructionSet &set) {
  set["setp"] = decodeSetPredicate;
}
