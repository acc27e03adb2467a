//===- Angles.cpp - Angles without their whole turns ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The hardware's sine and cosine are good only within a turn of zero. This is
// Payne and Hanek's reduction. An angle is an integer of 24 bits times a power
// of two. The bits of 1 / (2 pi) that this power moves before the point give
// whole turns, so only a short window of the others counts. Selects choose the
// window, since a table that a register indexes would lie in memory.
//
//===----------------------------------------------------------------------===//

#include "Tiles/Angles.h"

#include <numbers>

using namespace mlir;
using namespace mlir::arith;
using namespace truchet;

/// 2^168 / (2 pi), lowest word first.
static constexpr uint32_t turnsPerRadian[] = {
    0xD8A5664F, 0x4D377036, 0x09D5F47D, 0x91054A7F, 0xBE60DB93, 0x28};
static constexpr unsigned wordBits = 32, fractionBits = 23;
static constexpr uint32_t exponentMask = 0xFF, largestExponent = 254;
/// How many exponents the finite numbers from 1.0 up have.
static constexpr uint32_t reducedExponents = 128;

static Value getWord(Emitter &emit, uint32_t bits) {
  return emit.constant(static_cast<int32_t>(bits));
}

/// The lowest two words of `turnsPerRadian >> shift`.
static SmallVector<Value> getWindow(Emitter &emit, Value shift) {
  SmallVector<Value> words;
  for (uint32_t word : turnsPerRadian)
    words.push_back(getWord(emit, word));
  for (unsigned step : {2, 1}) {
    Value isClear = emit.equals(
        AndIOp::create(emit, shift, getWord(emit, step * wordBits)), 0);
    for (size_t index = 0; index + step < words.size(); ++index)
      words[index] =
          SelectOp::create(emit, isClear, words[index], words[index + step]);
    words.pop_back_n(step);
  }
  return llvm::map_to_vector(llvm::seq(2), [&](int index) -> Value {
    return LLVM::FshrOp::create(emit, words[index + 1], words[index], shift);
  });
}

Value truchet::reduceAngle(Emitter &emit, Value angle) {
  Value bits = emit.bitcast(angle, emit.getI32Type());
  constexpr uint32_t leadingOne = 1 << fractionBits;
  Value fraction = AndIOp::create(emit, bits, getWord(emit, leadingOne - 1));
  Value significand = OrIOp::create(emit, fraction, getWord(emit, leadingOne));
  Value upper = ShRUIOp::create(emit, bits, getWord(emit, fractionBits));
  Value exponent = AndIOp::create(emit, upper, getWord(emit, exponentMask));
  Value shift = SubIOp::create(emit, getWord(emit, largestExponent), exponent);

  // In units of 2^-32, so that whole turns overflow.
  SmallVector<Value> window = getWindow(emit, shift);
  Value carry = MulUIExtendedOp::create(emit, significand, window[0]).getHigh();
  Value whole = MulIOp::create(emit, significand, window[1]);
  Value turns = AddIOp::create(emit, whole, carry);

  Type single = emit.getF32Type();
  Value unit = ConstantOp::create(
      emit, emit.getF32FloatAttr(std::ldexp(2 * std::numbers::pi, -32)));
  Value signedUnit = math::CopySignOp::create(emit, unit, angle);
  Value reduced =
      MulFOp::create(emit, SIToFPOp::create(emit, single, turns), signedUnit);
  Value isReduced = CmpIOp::create(emit, CmpIPredicate::ult, shift,
                                   getWord(emit, reducedExponents));
  return SelectOp::create(emit, isReduced, reduced, angle);
}
