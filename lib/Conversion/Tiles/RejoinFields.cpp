//===- RejoinFields.cpp - Words that are split and joined -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A load splits its words into bytes, and a store or a bit cast joins them
// again. NVPTX would spend ten instructions on each such word.
//
//===----------------------------------------------------------------------===//

#include "Tiles/RejoinFields.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace {
/// The value `word & mask`.
struct MaskedWord {
  Value word;
  uint64_t mask = 0;
};

/// The byte of `word` at `place`.
struct Byte {
  Value word;
  uint64_t place = 0;
};
} // namespace

static constexpr uint64_t byteBits = 8, wordBytes = 4, selectorBits = 4;

/// If `value` is a `Shift` by a constant, steps to its operand. Returns the
/// count, or else zero.
template <typename Shift>
static uint64_t peelShift(Value &value) {
  auto shift = value.getDefiningOp<Shift>();
  APInt count;
  if (!shift || !matchPattern(shift.getRhs(), m_ConstantInt(&count)) ||
      count.uge(count.getBitWidth()))
    return 0;
  value = shift.getLhs();
  return count.getZExtValue();
}

/// Matches `extui(trunci(x))`, where `x` has the type of the result.
static arith::TruncIOp matchLowField(Value value) {
  auto widened = value.getDefiningOp<arith::ExtUIOp>();
  if (!widened)
    return {};
  Value field = widened.getIn();
  while (auto cast = field.getDefiningOp<arith::BitcastOp>())
    field = cast.getIn();
  auto narrowed = field.getDefiningOp<arith::TruncIOp>();
  if (!narrowed || narrowed.getIn().getType() != value.getType())
    return {};
  return narrowed;
}

/// Matches `extui(trunci(word >> n)) << n`.
static MaskedWord matchField(Value value) {
  uint64_t start = peelShift<arith::ShLIOp>(value);
  arith::TruncIOp narrowed = matchLowField(value);
  if (!narrowed)
    return {};
  Value word = narrowed.getIn();
  if (start != 0 && peelShift<arith::ShRUIOp>(word) != start)
    return {};
  unsigned width = narrowed.getType().getIntOrFloatBitWidth();
  return {word, llvm::maxUIntN(width) << start};
}

/// Replaces `((b0 | b1 << 8) | b2 << 16) | b3 << 24` by a `prmt`, if those are
/// bytes of at most two words.
static void permuteBytes(arith::OrIOp op) {
  SmallVector<Value, 2> words;
  uint64_t selector = 0;
  Value rest = op;
  for (uint64_t place : llvm::reverse(llvm::seq(wordBytes))) {
    Value field = rest;
    if (place != 0) {
      auto join = rest.getDefiningOp<arith::OrIOp>();
      if (!join)
        return;
      rest = join.getLhs();
      field = join.getRhs();
    }
    if (peelShift<arith::ShLIOp>(field) != place * byteBits)
      return;
    arith::TruncIOp narrowed = matchLowField(field);
    if (!narrowed || !narrowed.getType().isInteger(byteBits))
      return;
    Value word = narrowed.getIn();
    uint64_t start = peelShift<arith::ShRUIOp>(word);
    if (!llvm::is_contained(words, word))
      words.push_back(word);
    if (start % byteBits != 0 || words.size() > 2)
      return;
    uint64_t source = (word == words[0] ? 0 : wordBytes) + start / byteBits;
    selector |= source << place * selectorBits;
  }
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Value constant =
      arith::ConstantIntOp::create(builder, op.getType(), int64_t(selector));
  Value permuted = NVVM::PermuteOp::create(builder, op.getType(), words.front(),
                                           words.back(), constant,
                                           NVVM::PermuteMode::DEFAULT);
  op.replaceAllUsesWith(permuted);
}

/// Matches `trunci(word >> n)`, whatever 8-bit type it is cast to.
static Byte matchByte(Value value) {
  while (auto cast = value.getDefiningOp<arith::BitcastOp>())
    value = cast.getIn();
  auto narrowed = value.getDefiningOp<arith::TruncIOp>();
  if (!narrowed || !narrowed.getIn().getType().isInteger(32))
    return {};
  Value word = narrowed.getIn();
  uint64_t start = peelShift<arith::ShRUIOp>(word);
  return start % byteBits == 0 ? Byte{word, start / byteBits} : Byte{};
}

Value truchet::rejoinBytes(ImplicitLocOpBuilder &builder, Value low,
                           Value high) {
  Byte first = matchByte(low), second = matchByte(high);
  if (!first.word || !second.word)
    return {};
  Value word = first.word;
  Type type = word.getType();
  uint64_t half = first.place / 2;
  if (second.word != word || first.place % 2 != 0 ||
      second.place != first.place + 1) {
    // The other half gets the neighbours of these bytes, so that their pair
    // has the same `prmt`, and only one is left.
    half = first.place % 2;
    uint64_t selector = 0;
    for (uint64_t place : llvm::seq(wordBytes)) {
      uint64_t source = place % 2 == 0 ? first.place : wordBytes + second.place;
      selector |= (source ^ half ^ (place / 2)) << place * selectorBits;
    }
    word = NVVM::PermuteOp::create(
        builder, type, word, second.word,
        arith::ConstantIntOp::create(builder, type, int64_t(selector)),
        NVVM::PermuteMode::DEFAULT);
  }
  // As halves of a vector, NVPTX gets both from one `mov`.
  Value halves = LLVM::BitcastOp::create(
      builder, VectorType::get(2, builder.getI16Type()), word);
  return LLVM::ExtractElementOp::create(
      builder, halves,
      arith::ConstantIntOp::create(builder, type, int64_t(half)));
}

void truchet::rejoinFields(Operation *root) {
  DenseMap<Value, MaskedWord> joined;
  auto describe = [&](Value value) {
    return joined.contains(value) ? joined.at(value) : matchField(value);
  };
  root->walk([&](arith::OrIOp op) {
    if (!op.getType().isInteger())
      return;
    MaskedWord left = describe(op.getLhs()), right = describe(op.getRhs());
    if (!left.word || left.word != right.word)
      return;
    uint64_t mask = left.mask | right.mask;
    if (mask == llvm::maxUIntN(op.getType().getIntOrFloatBitWidth()))
      op.replaceAllUsesWith(left.word);
    else
      joined[op] = {left.word, mask};
  });
  root->walk([](arith::OrIOp op) {
    if (op.getType().isInteger(32) && !op->use_empty())
      permuteBytes(op);
  });
}
