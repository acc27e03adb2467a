//===- Float.cpp - Floating-point arithmetic ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An approximate instruction gives the exact result, rounded, which is within
// the error that the ISA allows it.
//
//===----------------------------------------------------------------------===//

#include "Machine/Arithmetic/Arithmetic.h"
#include "Machine/Arithmetic/Lanewise.h"
#include "Machine/Arithmetic/Numbers.h"
#include "Machine/HostMath.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringSwitch.h"

using namespace truchet;
using namespace truchet::emulator;

static float prepare(Mode mode, float value) {
  return mode.flush ? flushSubnormal(value) : value;
}

template <typename T>
static T clampResult(Mode mode, T value) {
  if (mode.saturate)
    return value > 0 ? std::min(value, T(1)) : 0;
  return mode.relu && value <= 0 ? 0 : value;
}

static float finish(Mode mode, float value) {
  return canonicalize(prepare(mode, clampResult(mode, value)));
}

static uint16_t flushHalf(Mode mode, uint16_t bits) {
  uint16_t exponent = Type(mode.variant) == Type::F16 ? 0x7C00 : 0x7F80;
  return mode.flush && !(bits & exponent) ? bits & 0x8000 : bits;
}

/// Works on both halves of a word, whose element type is `mode.variant`.
template <typename Operation, typename... Words>
static uint32_t applyToHalves(Mode mode, Words... words) {
  bool isF16 = Type(mode.variant) == Type::F16;
  auto widen = [&](uint16_t bits) -> double {
    bits = flushHalf(mode, bits);
    return isF16 ? fromF16(bits) : fromBF16(bits);
  };
  uint32_t result = 0;
  for (unsigned shift : {0, 16}) {
    float value =
        roundToOdd(clampResult(mode, Operation()(widen(words >> shift)...)));
    result |= uint32_t(flushHalf(mode, isF16 ? toF16(value) : toBF16(value)))
              << shift;
  }
  return result;
}

template <typename T, size_t>
using Repeat = T;

template <typename Operation, size_t... Index>
static Compute makeHandler(Type type, Mode mode,
                           std::index_sequence<Index...>) {
  if (type == Type::F64)
    return lanewise(
        [](Repeat<double, Index>... x) { return Operation()(x...); });
  if (type != Type::F32)
    return lanewise([](Mode given, Repeat<uint32_t, Index>... x) {
      return applyToHalves<Operation>(given, x...);
    });
  if (!mode.flush && !mode.saturate)
    return lanewise([](Repeat<float, Index>... x) {
      return canonicalize(Operation()(x...));
    });
  return lanewise([](Mode given, Repeat<float, Index>... x) {
    return finish(given, Operation()(prepare(given, x)...));
  });
}

static void fusedMultiplyAdd(Row *registers, const Instruction &instruction) {
  llvm::ArrayRef<Slot> uses = instruction.uses;
  getHostMath().fusedMultiplyAdd(
      registers[instruction.defs[0]].words, registers[uses[0]].words,
      registers[uses[1]].words, registers[uses[2]].words);
}

namespace {
enum class Rounded : uint32_t {
  Add,
  Subtract,
  Multiply,
  Fma,
  Divide,
  Rcp,
  Sqrt
};
} // namespace

template <typename T>
static T roundSquareRoot(T a, Rounding rounding) {
  T root = std::sqrt(a), excess = std::fma(root, root, -a);
  if (rounding == Rounding::Up)
    return excess < 0 ? std::nextafter(root, T(INFINITY)) : root;
  return excess > 0 ? std::nextafter(root, T(0)) : root;
}

/// Rounds in a direction, which the host does not do by default.
template <typename T>
static T computeDirected(Mode mode, T a, T b, T c) {
  llvm::APFloat result(a), other(b);
  llvm::RoundingMode rounding = getRoundingMode(mode.rounding);
  switch (Rounded(mode.variant)) {
  case Rounded::Add:
    result.add(other, rounding);
    break;
  case Rounded::Subtract:
    result.subtract(other, rounding);
    break;
  case Rounded::Multiply:
    result.multiply(other, rounding);
    break;
  case Rounded::Fma:
    result.fusedMultiplyAdd(other, llvm::APFloat(c), rounding);
    break;
  case Rounded::Divide:
    result.divide(other, rounding);
    break;
  case Rounded::Rcp:
    result = llvm::APFloat(T(1));
    result.divide(llvm::APFloat(a), rounding);
    break;
  case Rounded::Sqrt:
    return roundSquareRoot(a, mode.rounding);
  }
  return result.convertToDouble();
}

static void emitDirected(Decoder &decoder, Type type, unsigned arity) {
  decoder.next.mode.variant =
      uint32_t(llvm::StringSwitch<Rounded>(decoder.getMnemonic())
                   .Case("add", Rounded::Add)
                   .Case("sub", Rounded::Subtract)
                   .Case("mul", Rounded::Multiply)
                   .Case("div", Rounded::Divide)
                   .Case("rcp", Rounded::Rcp)
                   .Case("sqrt", Rounded::Sqrt)
                   .Default(Rounded::Fma));
  for (; arity < 3; ++arity)
    decoder.use(Operand{Operand::Float64}, type);
  if (type == Type::F64)
    return decoder.emit(lanewise([](Mode mode, double a, double b, double c) {
      return computeDirected(mode, a, b, c);
    }));
  if (type != Type::F32)
    return decoder.notModelled();
  decoder.emit(lanewise([](Mode mode, float a, float b, float c) {
    return finish(mode, computeDirected(mode, prepare(mode, a),
                                        prepare(mode, b), prepare(mode, c)));
  }));
}

/// Makes an instruction for each half of the one just emitted, whose result and
/// first `arity` operands are pairs of floats.
static void splitPair(Decoder &decoder, unsigned arity) {
  decoder.requireTarget(100);
  if (!llvm::is_contained({"add", "sub", "mul", "fma"}, decoder.getMnemonic()))
    return decoder.malformed("'" + decoder.getMnemonic() + "' has no .f32x2");
  std::vector<Instruction> &code = decoder.linker.program.code;
  Instruction whole = code.back();
  code.pop_back();
  for (unsigned half = 0; half < 2; ++half) {
    decoder.next = whole;
    decoder.defSlot(whole.defs[half]);
    for (unsigned index = 0; index < arity; ++index)
      decoder.useSlot(whole.uses[2 * index + half]);
    for (Slot constant : whole.uses.drop_front(2 * arity))
      decoder.useSlot(constant);
    decoder.emit(whole.compute, whole.flow);
  }
}

/// Decodes what is common to all, for an operation on floats or doubles.
template <unsigned Arity, typename Operation>
static void emitOperation(Decoder &decoder, Operation,
                          Compute plainF32 = nullptr) {
  Mode &mode = decoder.next.mode;
  mode.flush = decoder.take("ftz");
  mode.saturate = decoder.take("sat");
  mode.relu = decoder.take("relu");
  Type type = decoder.takeType({Type::F32, Type::F32x2, Type::F64, Type::F16,
                                Type::F16x2, Type::BF16, Type::BF16x2});
  decoder.def(0, type);
  for (unsigned index = 1; index <= Arity; ++index)
    decoder.use(index, type);
  bool isPair = type == Type::F32x2;
  if (isPair)
    type = Type::F32;
  llvm::scope_exit split([&] {
    if (isPair)
      splitPair(decoder, Arity);
  });
  if (mode.rounding != Rounding::Nearest)
    return emitDirected(decoder, type, Arity);
  mode.variant = uint32_t(getElementType(type));
  if (plainF32 && type == Type::F32 && !mode.flush && !mode.saturate)
    return decoder.emit(plainF32);
  decoder.emit(
      makeHandler<Operation>(type, mode, std::make_index_sequence<Arity>()),
      getBits(getElementType(type)) == 16 ? Flow::Halves : Flow::Mix);
}

static void takeRounding(Decoder &decoder) {
  decoder.next.mode.rounding =
      Rounding(decoder.takeOneOf({"rn", "rz", "rm", "rp"}).value_or(0));
}

template <bool IsMinimum>
static void decodeExtremum(Decoder &decoder) {
  static constexpr auto choose = [](auto a, auto b) {
    return IsMinimum ? minimumNumber(a, b) : maximumNumber(a, b);
  };
  if (decoder.getNumOperands() == 4)
    return emitOperation<3>(decoder, [](auto a, auto b, auto c) {
      return choose(choose(a, b), c);
    });
  static constexpr auto chooseOrNaN = [](auto a, auto b) {
    return a != a || b != b ? a + b : choose(a, b);
  };
  bool keepsNaN = decoder.take("NaN");
  if (!decoder.take("xorsign") || !decoder.take("abs"))
    return keepsNaN ? emitOperation<2>(decoder, chooseOrNaN)
                    : emitOperation<2>(decoder, choose);
  auto emitForMagnitudes = [&]<typename Choose>(Choose) {
    emitOperation<2>(decoder, [](auto a, auto b) {
      auto magnitude = Choose()(std::fabs(a), std::fabs(b));
      return std::signbit(a) != std::signbit(b) ? -magnitude : magnitude;
    });
  };
  keepsNaN ? emitForMagnitudes(chooseOrNaN) : emitForMagnitudes(choose);
}

void emulator::decodeFloat(Decoder &decoder) {
  llvm::StringRef mnemonic = decoder.getMnemonic();
  if (mnemonic == "min")
    return decodeExtremum<true>(decoder);
  if (mnemonic == "max")
    return decodeExtremum<false>(decoder);
  if (mnemonic == "abs")
    return emitOperation<1>(decoder, [](auto a) { return std::fabs(a); });
  if (mnemonic == "neg")
    return emitOperation<1>(decoder, [](auto a) { return -a; });
  if (mnemonic == "copysign")
    return emitOperation<2>(decoder,
                            [](auto a, auto b) { return std::copysign(b, a); });
  takeRounding(decoder);
  if (mnemonic == "add")
    return emitOperation<2>(decoder, std::plus<>());
  if (mnemonic == "sub")
    return emitOperation<2>(decoder, std::minus<>());
  if (mnemonic == "mul")
    return emitOperation<2>(decoder, std::multiplies<>());
  if (mnemonic == "fma" || mnemonic == "mad")
    return emitOperation<3>(
        decoder, [](auto a, auto b, auto c) { return std::fma(a, b, c); },
        fusedMultiplyAdd);
  decoder.takeOneOf({"approx", "full"});
  decoder.next.specialFunctionOps = 1;
  if (mnemonic == "div")
    return emitOperation<2>(decoder, std::divides<>());
  if (mnemonic == "rcp")
    return emitOperation<1>(decoder, [](auto a) { return 1 / a; });
  emitOperation<1>(decoder, [](auto a) { return std::sqrt(a); });
}

static void decodeApproximation(Decoder &decoder) {
  llvm::StringRef mnemonic = decoder.getMnemonic();
  if (!decoder.take("approx"))
    return decoder.malformed("'" + mnemonic + "' needs .approx");
  decoder.next.specialFunctionOps =
      decoder.has("f16x2") || decoder.has("bf16x2") ? 2 : 1;
  if (mnemonic == "ex2")
    return emitOperation<1>(decoder, [](auto a) { return std::exp2(a); });
  if (mnemonic == "lg2")
    return emitOperation<1>(decoder, [](auto a) { return std::log2(a); });
  if (mnemonic == "sin")
    return emitOperation<1>(decoder, [](auto a) { return std::sin(a); });
  if (mnemonic == "cos")
    return emitOperation<1>(decoder, [](auto a) { return std::cos(a); });
  if (mnemonic == "tanh")
    return emitOperation<1>(decoder, [](auto a) { return std::tanh(a); });
  emitOperation<1>(
      decoder, [](auto a) -> decltype(a) { return 1 / std::sqrt(double(a)); });
}

void emulator::addFloatInstructions(InstructionSet &set) {
  for (llvm::StringRef mnemonic : {"fma", "rcp", "sqrt", "copysign"})
    set[mnemonic] = decodeFloat;
  for (llvm::StringRef mnemonic : {"ex2", "lg2", "sin", "cos", "tanh", "rsqrt"})
    set[mnemonic] = decodeApproximation;
}
