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

#include "Instructions/Arithmetic/Arithmetic.h"
#include "Instructions/Arithmetic/Lanewise.h"
#include "Instructions/Arithmetic/Numbers.h"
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

/// An operation on doubles hands on a NaN among its operands, made quiet. Of
/// several, the hardware takes the first when it divides and else the last
/// factor, then the addend.
static double propagateNaN(bool divides, double result, double a, double b = 0,
                           double c = 0) {
  if (!std::isnan(result))
    return result;
  for (double operand : {divides ? a : b, divides ? b : c, a})
    if (std::isnan(operand))
      return llvm::bit_cast<double>(llvm::bit_cast<uint64_t>(operand) |
                                    uint64_t(1) << 51);
  return llvm::bit_cast<double>(uint64_t(0xFFF8) << 48);
}

template <typename T, size_t>
using Repeat = T;

template <typename Operation, size_t... Index>
static Compute makeHandler(Type type, Mode mode,
                           std::index_sequence<Index...>) {
  if (type == Type::F64)
    return lanewise([](Repeat<double, Index>... x) {
      return propagateNaN(std::is_same_v<Operation, std::divides<>>,
                          Operation()(x...), x...);
    });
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
  // Scaling keeps the excess of a tiny root from underflowing.
  T scale = a < 1 ? std::ldexp(T(1), 2 * std::numeric_limits<T>::digits) : 1;
  T root = std::sqrt(a);
  T excess = std::fma(root * scale, root * scale, -a * scale * scale);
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
      return propagateNaN(Rounded(mode.variant) == Rounded::Divide,
                          computeDirected(mode, a, b, c), a, b, c);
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

template <typename Choose>
static void emitExtremumOfThree(Decoder &decoder, Choose) {
  decoder.requireTarget(100);
  Mode &mode = decoder.next.mode;
  mode.flush = decoder.take("ftz");
  mode.variant = decoder.take("abs");
  Type type = decoder.takeType({Type::F32});
  decoder.signature(type, {type, type, type});
  decoder.emit(lanewise([](Mode given, float a, float b, float c) {
    auto read = [&](float value) {
      return prepare(given, given.variant ? std::fabs(value) : value);
    };
    return canonicalize(Choose()(Choose()(read(a), read(b)), read(c)));
  }));
}

/// Moves one bit, so a NaN keeps its payload.
static void decodeCopySign(Decoder &decoder) {
  Type type = decoder.takeType({Type::F32, Type::F64});
  decoder.signature(type, {type, type});
  decoder.emit(forWord(type, []<typename T>(T) {
    return lanewise([](T a, T b) -> T {
      constexpr T magnitude = ~T(0) >> 1;
      return (a & ~magnitude) | (b & magnitude);
    });
  }));
}

/// `rcp.approx.ftz.f64` and its `rsqrt` read and write only the upper word.
template <typename Operation>
static void emitOnUpperWord(Decoder &decoder, Operation) {
  decoder.take("ftz");
  Type type = decoder.takeType();
  decoder.signature(type, {type});
  decoder.emit(lanewise([](uint64_t a) {
    auto cut = [](uint64_t bits) {
      return bits >> 52 & 0x7FF ? bits >> 32 << 32 : bits >> 63 << 63;
    };
    double result = Operation()(llvm::bit_cast<double>(cut(a)));
    return cut(std::isnan(result) ? ~uint64_t(0) >> 1
                                  : llvm::bit_cast<uint64_t>(result));
  }));
}

template <bool IsMinimum>
static void decodeExtremum(Decoder &decoder) {
  static constexpr auto choose = [](auto a, auto b) {
    return IsMinimum ? minimumNumber(a, b) : maximumNumber(a, b);
  };
  static constexpr auto chooseOrNaN = [](auto a, auto b) {
    return std::isunordered(a, b) ? a + b : choose(a, b);
  };
  bool keepsNaN = decoder.take("NaN");
  if (decoder.getNumOperands() == 4)
    return keepsNaN ? emitExtremumOfThree(decoder, chooseOrNaN)
                    : emitExtremumOfThree(decoder, choose);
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

/// `add.f32.f16` and the like, whose operands but the last are 16-bit floats.
static void decodeMixedPrecision(Decoder &decoder) {
  decoder.requireTarget(100);
  Mode &mode = decoder.next.mode;
  mode.saturate = decoder.take("sat");
  decoder.takeType({Type::F32});
  Type half = decoder.takeType({Type::F16, Type::BF16});
  mode.variant = uint32_t(half);
  static constexpr auto widen = [](Mode given, uint32_t bits) -> float {
    return Type(given.variant) == Type::F16 ? fromF16(bits) : fromBF16(bits);
  };
  static constexpr auto compute = [](Mode given, Rounded operation, float a,
                                     float b, float c) {
    given.variant = uint32_t(operation);
    return finish(given, computeDirected(given, a, b, c));
  };
  if (decoder.getMnemonic() == "fma") {
    decoder.signature(Type::F32, {half, half, Type::F32});
    return decoder.emit(lanewise([](Mode given, uint32_t a, uint32_t b,
                                    float c) {
      return compute(given, Rounded::Fma, widen(given, a), widen(given, b), c);
    }));
  }
  decoder.signature(Type::F32, {half, Type::F32});
  if (decoder.getMnemonic() == "add")
    return decoder.emit(lanewise([](Mode given, uint32_t a, float c) {
      return compute(given, Rounded::Add, widen(given, a), c, 0);
    }));
  decoder.emit(lanewise([](Mode given, uint32_t a, float c) {
    return compute(given, Rounded::Subtract, widen(given, a), c, 0);
  }));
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
  takeRounding(decoder);
  if (llvm::is_contained({"add", "sub", "fma"}, mnemonic) &&
      decoder.has("f32") && (decoder.has("f16") || decoder.has("bf16")))
    return decodeMixedPrecision(decoder);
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
  bool isApproximate = decoder.takeOneOf({"approx", "full"}) == 0u;
  decoder.next.specialFunctionOps = 1;
  // This multiplies by a reciprocal, which is zero where it would be subnormal.
  if (mnemonic == "div" && isApproximate)
    return emitOperation<2>(decoder, [](auto a, auto b) {
      return std::fabs(b) > 0x1p126f ? a * std::copysign(0.0f, b) : a / b;
    });
  if (mnemonic == "div")
    return emitOperation<2>(decoder, std::divides<>());
  auto invert = [](auto a) { return 1 / a; };
  if (mnemonic == "rcp")
    return isApproximate && decoder.has("f64")
               ? emitOnUpperWord(decoder, invert)
               : emitOperation<1>(decoder, invert);
  // On bits, since Clang takes any NaN that follows a root to be the root's
  // own.
  emitOperation<1>(
      decoder, [](auto a) { return std::sqrt(a); }, lanewise([](float a) {
        return a >= 0 ? toBits(std::sqrt(a)) : 0x7FFFFFFF;
      }));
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
  auto invertRoot = [](auto a) -> decltype(a) {
    return 1 / std::sqrt(double(a));
  };
  if (decoder.has("ftz") && decoder.has("f64"))
    return emitOnUpperWord(decoder, invertRoot);
  emitOperation<1>(decoder, invertRoot);
}

void emulator::addFloatInstructions(InstructionSet &set) {
  for (llvm::StringRef mnemonic : {"fma", "rcp", "sqrt"})
    set[mnemonic] = decodeFloat;
  set["copysign"] = decodeCopySign;
  for (llvm::StringRef mnemonic : {"ex2", "lg2", "sin", "cos", "tanh", "rsqrt"})
    set[mnemonic] = decodeApproximation;
}
