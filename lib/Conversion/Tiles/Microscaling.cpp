//===- Microscaling.cpp - Conversions of e2m1 and e8m0 --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Blackwell converts these types in hardware, two at a time. Hopper gets the
// same results from integer instructions.
//
// An e2m1 has eight magnitudes, and `prmt` picks four bytes out of eight by the
// nibbles of a word. So a word of e2m1 is itself the selector that looks up its
// values, which takes 15 instructions for eight bf16, 13 for f16 and 9 for fp8.
//
// In an MMA's operand a thread has only single bytes. Rather than join them, it
// moves the bits of each into a pair of floats, with five instructions.
//
//===----------------------------------------------------------------------===//

#include "Tiles/Microscaling.h"

#include "Tiles/Floats.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

using namespace mlir;
using namespace truchet;
using arith::RoundingMode;

using Values = SmallVector<Value>;

static constexpr unsigned wordBits = 32, nibbleBits = 4;
static constexpr unsigned nibblesPerWord = wordBits / nibbleBits;
static constexpr unsigned f32FractionBits = 23;
static constexpr uint32_t f32ExponentMask = 0x7F800000;

static Value mask(Emitter &emit, Value word, uint32_t bits) {
  return emit.createOrFold<arith::AndIOp>(word, emit.constant(bits));
}

static Value shiftLeft(Emitter &emit, Value word, unsigned count) {
  return emit.createOrFold<arith::ShLIOp>(word, emit.constant(count));
}

static Value shiftRight(Emitter &emit, Value word, unsigned count) {
  return emit.createOrFold<arith::ShRUIOp>(word, emit.constant(count));
}

static Value makeF32(Emitter &emit, float value) {
  return arith::ConstantOp::create(emit, emit.getF32FloatAttr(value));
}

/// Assembly that LLVM may move and delete.
static Value compute(Emitter &emit, const Twine &text, StringRef constraints,
                     Type result, ValueRange operands) {
  Value value = emit.assembly(text.str(), constraints, result, operands)[0];
  value.getDefiningOp<LLVM::InlineAsmOp>().setHasSideEffects(false);
  return value;
}

//===----------------------------------------------------------------------===//
// From e2m1
//===----------------------------------------------------------------------===//

namespace {
/// Four bits of a scalar, from bit `start` up.
struct Nibble {
  Value source;
  unsigned start;
};
} // namespace

/// Looks through the ops that cut `element` out of a word.
static Nibble findNibble(Value element) {
  Nibble nibble = {element, 0};
  while (Operation *op = nibble.source.getDefiningOp()) {
    if (!isa<arith::BitcastOp, arith::TruncIOp, arith::ExtUIOp, arith::ShRUIOp>(
            op))
      break;
    unsigned width = op->getOperand(0).getType().getIntOrFloatBitWidth();
    APInt count(wordBits, 0);
    if (isa<arith::ShRUIOp>(op) &&
        !matchPattern(op->getOperand(1), m_ConstantInt(&count)))
      break;
    if (width > wordBits ||
        count.getLimitedValue(width) + nibble.start + nibbleBits > width)
      break;
    nibble = {op->getOperand(0), nibble.start + unsigned(count.getZExtValue())};
  }
  return nibble;
}

/// A word of up to eight nibbles. Those that are neighbours move together.
static Value joinNibbles(Emitter &emit, ArrayRef<Nibble> nibbles) {
  Value word = emit.constant(0);
  for (unsigned first = 0, end = 0; first < nibbles.size(); first = end) {
    auto [source, start] = nibbles[first];
    while (end < nibbles.size() && nibbles[end].source == source &&
           nibbles[end].start == start + (end - first) * nibbleBits)
      ++end;
    Type bits = emit.getIntegerType(source.getType().getIntOrFloatBitWidth());
    Value run = emit.resize(emit.bitcast(source, bits), wordBits);
    run = mask(emit, shiftRight(emit, run, start),
               llvm::maxUIntN((end - first) * nibbleBits));
    word = emit.createOrFold<arith::OrIOp>(
        shiftLeft(emit, run, first * nibbleBits), word);
  }
  return word;
}

/// Each of the low four nibbles of `selector` picks a byte of `low` and `high`.
static Value permute(Emitter &emit, Value low, Value high, Value selector) {
  return LLVM::CallIntrinsicOp::create(emit, emit.getI32Type(),
                                       emit.getStringAttr("llvm.nvvm.prmt"),
                                       ValueRange{low, high, selector})
      .getResult(0);
}

/// The bytes of one half of `even` and of `odd`, in turn.
static Value interleave(Emitter &emit, Value even, Value odd, unsigned half) {
  constexpr uint32_t selectors[] = {0x5140, 0x7362};
  return permute(emit, even, odd, emit.constant(selectors[half]));
}

/// One byte of each of four magnitudes, as they are in `type`.
static Value lookUpByte(Emitter &emit, Value magnitudes, FloatType type,
                        unsigned byte) {
  uint64_t table = 0;
  for (unsigned code : llvm::seq(sizeof table)) {
    APFloat number(APFloat::Float4E2M1FN(), APInt(nibbleBits, code));
    bool losesInfo = false;
    number.convert(type.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                   &losesInfo);
    table |= number.bitcastToAPInt().extractBitsAsZExtValue(CHAR_BIT,
                                                            byte * CHAR_BIT)
             << code * CHAR_BIT;
  }
  if (table == 0)
    return emit.constant(0);
  return permute(emit, emit.constant(llvm::Lo_32(table)),
                 emit.constant(llvm::Hi_32(table)), magnitudes);
}

/// The eight elements of `word` in `type`, which has 8 or 16 bits.
static Values lookUp(Emitter &emit, Value word, FloatType type) {
  constexpr uint32_t magnitudeBits = 0x77777777, signBits = 0x80808080;
  unsigned topByte = type.getWidth() / CHAR_BIT - 1;
  Value magnitudes = mask(emit, word, magnitudeBits);
  Value evenOnTop = shiftLeft(emit, word, nibbleBits);
  Values words;
  for (unsigned half : {0, 1}) {
    Value selector = shiftRight(emit, magnitudes, half * wordBits / 2);
    Value signs = mask(emit, interleave(emit, evenOnTop, word, half), signBits);
    Value tops = arith::OrIOp::create(
        emit, lookUpByte(emit, selector, type, topByte), signs);
    if (topByte == 0) {
      words.push_back(tops);
      continue;
    }
    Value bottoms = lookUpByte(emit, selector, type, 0);
    words.append({interleave(emit, bottoms, tops, 0),
                  interleave(emit, bottoms, tops, 1)});
  }
  return emit.unpackWords(words, type);
}

/// The two elements of `byte` in `type`, which has 16 bits. With its exponent
/// in the lowest bits of a wider one, an e2m1 differs only by the bias, even if
/// it is subnormal.
static Values spread(Emitter &emit, Value byte, FloatType type) {
  constexpr uint32_t bothHalves = 0x10001, signBit = 0x8000;
  const llvm::fltSemantics &semantics = type.getFloatSemantics();
  unsigned start = type.getFPMantissaWidth() - 2;
  // The second copy has its high nibble where the first has its low one.
  Value pair = arith::MulIOp::create(
      emit, emit.resize(emit.bitcast(byte, emit.getI8Type()), wordBits),
      emit.constant((1 + (1 << (type.getWidth() - nibbleBits))) << start));
  pair = mask(emit, pair, bothHalves * (0xF << start));
  // A carry takes each sign to the top.
  pair = emit.add(pair, bothHalves * (signBit - (0x8 << start)));
  pair = mask(emit, pair, bothHalves * (signBit | 0x7 << start));
  APFloat bias = scalbn(APFloat::getOne(semantics),
                        -APFloat::semanticsMinExponent(semantics),
                        APFloat::rmNearestTiesToEven);
  Value biases =
      emit.constant(bothHalves * bias.bitcastToAPInt().getZExtValue());
  pair = compute(emit,
                 Twine("mul.") + (type.isF16() ? "f16x2" : "bf16x2") +
                     " $0, $1, $2;",
                 "=r,r,r", emit.getI32Type(), {pair, biases});
  return emit.unpackWords(pair, type);
}

static Values convertToF16(Emitter &emit, Value word) {
  Values pairs;
  for (unsigned byte : llvm::seq(wordBits / CHAR_BIT))
    pairs.push_back(
        compute(emit,
                "{ .reg .b8 b0, b1, b2, b3; mov.b32 {b0, b1, b2, b3}, $1; "
                "cvt.rn.f16x2.e2m1x2 $0, b" +
                    Twine(byte) + "; }",
                "=r,r", emit.getI32Type(), word));
  return emit.unpackWords(pairs, emit.getF16Type());
}

/// The eight elements of `word`, in a type from which `wanted` is near.
static Values widenWord(Emitter &emit, Value word, Type wanted,
                        const Target &target) {
  if (isa<BFloat16Type, Float8E4M3FNType, Float8E5M2Type>(wanted))
    return lookUp(emit, word, cast<FloatType>(wanted));
  if (target.hasNarrowFloats)
    return convertToF16(emit, word);
  return lookUp(emit, word,
                wanted.isF16() ? emit.getF16Type() : emit.getBF16Type());
}

/// Goes by the words that hold the elements, whatever their order in the tile.
static Values widenE2M1(Emitter &emit, ValueRange elements, Type type,
                        const Target &target) {
  using Positions = SmallVector<size_t, 1>;
  llvm::MapVector<Value, std::map<unsigned, Positions>> bySource;
  for (auto [position, element] : llvm::enumerate(elements)) {
    auto [source, start] = findNibble(element);
    bySource[source][start].push_back(position);
  }
  SmallVector<Nibble> nibbles;
  SmallVector<ArrayRef<size_t>> users;
  Values results(elements.size());
  bool canSpread = type.isBF16() || (type.isF16() && !target.hasNarrowFloats);
  for (const auto &[source, byStart] : bySource) {
    if (canSpread && source.getType().getIntOrFloatBitWidth() == CHAR_BIT &&
        byStart.size() == 2 && byStart.contains(0) &&
        byStart.contains(nibbleBits)) {
      Values pair = spread(emit, source, cast<FloatType>(type));
      for (const auto &[start, positions] : byStart)
        for (size_t position : positions)
          results[position] = pair[start / nibbleBits];
      continue;
    }
    for (const auto &[start, positions] : byStart) {
      nibbles.push_back({source, start});
      users.emplace_back(positions);
    }
  }

  for (size_t first = 0; first < nibbles.size(); first += nibblesPerWord) {
    Value word = joinNibbles(
        emit, ArrayRef(nibbles).drop_front(first).take_front(nibblesPerWord));
    for (auto [near, positions] :
         llvm::zip(widenWord(emit, word, type, target),
                   ArrayRef(users).drop_front(first))) {
      Value result = convertFloat(emit, near, type);
      for (size_t position : positions)
        results[position] = result;
    }
  }
  return results;
}

//===----------------------------------------------------------------------===//
// To e2m1
//===----------------------------------------------------------------------===//

/// The values are half a unit apart, where the unit is 1 below 2, then 2 and
/// then 4. Adding 2^22 units leaves the rounded number of halves in the low
/// bits of an f32.
static Value roundToE2M1(Emitter &emit, Value value) {
  Type single = emit.getF32Type(), word = emit.getI32Type();
  auto largest = float(*getSaturationLimit(DataType::E2M1));
  // This order takes NaN to +6.
  value = arith::MinNumFOp::create(emit, value, makeF32(emit, largest));
  value = arith::MaxNumFOp::create(emit, value, makeF32(emit, -largest));
  Value magnitude = math::AbsFOp::create(emit, value);
  Value unit = arith::MaxNumFOp::create(emit, magnitude, makeF32(emit, 1));
  unit = mask(emit, emit.bitcast(unit, word), f32ExponentMask);
  // Twice the unit's biased exponent is -2, 0 or 2 modulo 8. One more unit
  // makes that the 0, 2 or 4 that the code needs.
  Value sum = math::FmaOp::create(emit, emit.bitcast(unit, single),
                                  makeF32(emit, 0x1p22F + 1), magnitude);
  Value code = emit.add(emit.bitcast(sum, word),
                        shiftRight(emit, unit, f32FractionBits - 1));
  constexpr uint32_t signBit = 8;
  Value sign =
      shiftRight(emit, emit.bitcast(value, word), wordBits - nibbleBits);
  code = arith::OrIOp::create(emit, mask(emit, code, signBit - 1),
                              mask(emit, sign, signBit));
  return emit.bitcast(emit.resize(code, nibbleBits),
                      emit.getType<Float4E2M1FNType>());
}

static Values narrowToE2M1(Emitter &emit, ValueRange singles,
                           const Target &target) {
  Values results;
  if (!target.hasNarrowFloats) {
    for (Value value : singles)
      results.push_back(roundToE2M1(emit, value));
    return results;
  }
  std::string text = "{ .reg .b8 b0, b1, b2, b3; ";
  for (unsigned byte : llvm::seq(wordBits / CHAR_BIT))
    text += llvm::formatv("cvt.rn.satfinite.e2m1x2.f32 b{0}, ${1}, ${2}; ",
                          byte, 2 * byte + 2, 2 * byte + 1);
  text += "mov.b32 $0, {b0, b1, b2, b3}; }";
  for (size_t first = 0; first < singles.size(); first += nibblesPerWord) {
    Values operands = singles.drop_front(first).take_front(nibblesPerWord);
    operands.resize(nibblesPerWord, makeF32(emit, 0));
    Value word =
        compute(emit, text, "=r,f,f,f,f,f,f,f,f", emit.getI32Type(), operands);
    results.append(emit.unpackWords(word, emit.getType<Float4E2M1FNType>()));
  }
  results.truncate(singles.size());
  return results;
}

//===----------------------------------------------------------------------===//
// e8m0
//===----------------------------------------------------------------------===//

/// The f32 of the least e8m0, 2^-127, which is subnormal.
static constexpr uint32_t leastScale = 1 << (f32FractionBits - 1);
static constexpr uint32_t scaleNaN = 0xFF;

/// In a type that holds it exactly, and from which `wanted` is near.
static Value widenE8M0(Emitter &emit, Value scale, Type wanted,
                       const Target &target) {
  Type single = emit.getF32Type(), word = emit.getI32Type();
  Value bits = emit.packWords(scale)[0];
  if (target.hasNarrowFloats) {
    Value pair = compute(emit, "cvt.rn.bf16x2.ue8m0x2 $0, $1;", "=r,h", word,
                         emit.resize(bits, 16));
    return emit.unpackWords(pair, emit.getBF16Type())[0];
  }
  bits = arith::MaxUIOp::create(emit, shiftLeft(emit, bits, f32FractionBits),
                                emit.constant(leastScale));
  // The code of NaN has become an infinity, which alone this changes.
  Value value = emit.bitcast(bits, single);
  value = math::FmaOp::create(emit, value, makeF32(emit, 0), value);
  if (!wanted.isBF16())
    return value;
  return emit.unpackWords(emit.bitcast(value, word), wanted)[1];
}

static Value roundToE8M0(Emitter &emit, Value value, RoundingMode mode) {
  Value bits =
      emit.bitcast(math::AbsFOp::create(emit, value), emit.getI32Type());
  Value code = shiftRight(emit, bits, f32FractionBits);
  if (mode != RoundingMode::toward_zero) {
    bool isUp = mode == RoundingMode::upward;
    uint32_t carry = isUp ? llvm::maxUIntN(f32FractionBits) : leastScale;
    // The subnormal numbers that stay at the least scale.
    uint32_t end = leastScale + (isUp ? 1 : leastScale / 2);
    code = arith::SelectOp::create(
        emit, emit.below(bits, emit.constant(end)), emit.constant(0),
        shiftRight(emit, emit.add(bits, carry), f32FractionBits));
  }
  code = arith::MinUIOp::create(emit, code, emit.constant(scaleNaN - 1));
  Value isNaN =
      arith::CmpFOp::create(emit, arith::CmpFPredicate::UNO, value, value);
  return arith::SelectOp::create(emit, isNaN, emit.constant(scaleNaN), code);
}

static Value narrowToE8M0(Emitter &emit, Value value, RoundingMode mode,
                          const Target &target) {
  // The hardware cannot round to the nearest.
  Value code = target.hasNarrowFloats && mode != RoundingMode::to_nearest_even
                   ? compute(emit,
                             Twine("cvt.") +
                                 (mode == RoundingMode::upward ? "rp" : "rz") +
                                 ".satfinite.ue8m0x2.f32 $0, $1, $1;",
                             "=h,f", emit.getI16Type(), value)
                   : roundToE8M0(emit, value, mode);
  return emit.bitcast(emit.resize(code, CHAR_BIT),
                      emit.getType<Float8E8M0FNUType>());
}

//===----------------------------------------------------------------------===//
// Conversions
//===----------------------------------------------------------------------===//

static bool isMicroscaling(Type type) {
  return isa<Float4E2M1FNType, Float8E8M0FNUType>(type);
}

namespace {
struct Conversion {
  Type from, to;
  RoundingMode mode = RoundingMode::to_nearest_even;
  bool operator==(const Conversion &) const = default;
};
} // namespace

static std::optional<Conversion> matchConversion(Operation *op) {
  if (!isa<arith::ExtFOp, arith::TruncFOp>(op))
    return std::nullopt;
  Conversion conversion = {op->getOperand(0).getType(),
                           op->getResult(0).getType()};
  if (auto narrowing = dyn_cast<arith::TruncFOp>(op))
    conversion.mode = narrowing.getRoundingmode().value_or(conversion.mode);
  bool isDirected = conversion.mode == RoundingMode::upward ||
                    conversion.mode == RoundingMode::toward_zero;
  bool canRound = conversion.mode == RoundingMode::to_nearest_even ||
                  (isDirected && isa<Float8E8M0FNUType>(conversion.to));
  if (canRound &&
      (isMicroscaling(conversion.from) || isMicroscaling(conversion.to)))
    return conversion;
  return std::nullopt;
}

static Values convert(Emitter &emit, Values values, Conversion conversion,
                      const Target &target) {
  auto [from, to, mode] = conversion;
  Type wide = isMicroscaling(to) ? emit.getF32Type() : to;
  if (isa<Float4E2M1FNType>(from))
    values = widenE2M1(emit, values, wide, target);
  if (isa<Float8E8M0FNUType>(from))
    for (Value &value : values)
      value = convertFloat(emit, widenE8M0(emit, value, wide, target), wide);
  if (!isMicroscaling(to))
    return values;

  for (Value &value : values)
    value = roundToOddF32(emit, value);
  if (isa<Float4E2M1FNType>(to))
    return narrowToE2M1(emit, values, target);
  for (Value &value : values)
    value = narrowToE8M0(emit, value, mode, target);
  return values;
}

void truchet::lowerMicroscalingConversions(KernelOp kernel) {
  // The elements of a tile are converted one after another.
  SmallVector<SmallVector<Operation *>> runs;
  kernel.walk([&](Operation *op) {
    std::optional<Conversion> conversion = matchConversion(op);
    if (!conversion)
      return;
    if (!op->getPrevNode() || matchConversion(op->getPrevNode()) != conversion)
      runs.emplace_back();
    runs.back().push_back(op);
  });
  for (ArrayRef<Operation *> run : runs) {
    Emitter emit(run.back());
    Values operands;
    for (Operation *op : run)
      operands.push_back(op->getOperand(0));
    Values results = convert(emit, operands, *matchConversion(run.front()),
                             kernel.getTarget());
    for (auto [op, result] : llvm::zip_equal(run, results)) {
      op->getResult(0).replaceAllUsesWith(result);
      op->erase();
    }
  }
}
