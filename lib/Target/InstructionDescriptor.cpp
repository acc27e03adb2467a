//===- InstructionDescriptor.cpp - tcgen05.mma's shape and types ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Target/Descriptor.h"

#include "truchet/Layout/Error.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;
using namespace truchet;

using Operand = InstructionDescriptor::Operand;
using Accumulator = InstructionDescriptor::Accumulator;

namespace {
struct OperandRow {
  Operand type;
  StringRef spelling, kind;
  uint32_t code;
  /// The usual accumulator, and whether f16 may replace it.
  Accumulator accumulator;
  bool allowsF16Accumulator;
  /// Whether the other operand may be another type of the same kind.
  bool mixes;
};

struct AccumulatorRow {
  Accumulator type;
  StringRef spelling;
  uint32_t code;
};
} // namespace

static constexpr OperandRow operandRows[] = {
    {Operand::F16, "f16", "f16", 0, Accumulator::F32, true, false},
    {Operand::BF16, "bf16", "f16", 1, Accumulator::F32, false, false},
    {Operand::TF32, "tf32", "tf32", 2, Accumulator::F32, false, false},
    {Operand::E4M3, "e4m3", "f8f6f4", 0, Accumulator::F32, true, true},
    {Operand::E5M2, "e5m2", "f8f6f4", 1, Accumulator::F32, true, true},
    {Operand::U8, "u8", "i8", 0, Accumulator::S32, false, true},
    {Operand::S8, "s8", "i8", 1, Accumulator::S32, false, true},
};

static constexpr AccumulatorRow accumulatorRows[] = {
    {Accumulator::F16, "f16", 0},
    {Accumulator::F32, "f32", 1},
    {Accumulator::S32, "s32", 2},
};

template <typename Rows, typename Type>
static const auto &getRow(const Rows &rows, Type type) {
  return *find_if(rows, [&](const auto &row) { return row.type == type; });
}

StringRef InstructionDescriptor::getKind() const {
  return getRow(operandRows, a).kind;
}

static Error verifyShape(const InstructionDescriptor &mma) {
  if (mma.ctaGroup != 1 && mma.ctaGroup != 2)
    return makeLayoutError("tcgen05.mma runs on 1 or 2 CTAs, not {0}",
                           mma.ctaGroup);
  int rows = 64 * mma.ctaGroup;
  if (mma.m != rows && mma.m != 2 * rows)
    return makeLayoutError(
        "tcgen05.mma with a CTA group of {0} takes M = {1} or {2}, not {3}",
        mma.ctaGroup, rows, 2 * rows, mma.m);
  int step = 8 * mma.ctaGroup;
  if (mma.d == Accumulator::S32 && (mma.ctaGroup == 2 || mma.n > 32))
    step *= 2;
  if (mma.n < step || mma.n > 256 || mma.n % step != 0)
    return makeLayoutError("this tcgen05.mma takes N up to 256 in steps of "
                           "{0}, not {1}",
                           step, mma.n);
  return Error::success();
}

Expected<uint32_t> InstructionDescriptor::encode() const {
  const OperandRow &aRow = getRow(operandRows, a);
  const OperandRow &bRow = getRow(operandRows, b);
  const AccumulatorRow &dRow = getRow(accumulatorRows, d);
  if (a != b && !(aRow.mixes && aRow.kind == bRow.kind))
    return makeLayoutError("tcgen05.mma cannot multiply {0} by {1}",
                           aRow.spelling, bRow.spelling);
  if (d != aRow.accumulator &&
      !(d == Accumulator::F16 && aRow.allowsF16Accumulator))
    return makeLayoutError("tcgen05.mma cannot accumulate {0} in {1}; use {2}",
                           aRow.spelling, dRow.spelling,
                           getRow(accumulatorRows, aRow.accumulator).spelling);
  if (Error error = verifyShape(*this))
    return error;
  return dRow.code << 4 | aRow.code << 7 | bRow.code << 10 |
         uint32_t(aMajor == Major::MN) << 15 |
         uint32_t(bMajor == Major::MN) << 16 | uint32_t(n / 8) << 17 |
         uint32_t(m / 16) << 24;
}
