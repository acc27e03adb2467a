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
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace {
/// The value `word & mask`.
struct MaskedWord {
  Value word;
  uint64_t mask = 0;
};
} // namespace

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

/// Matches `extui(trunci(word >> n)) << n`.
static MaskedWord matchField(Value value) {
  uint64_t start = peelShift<arith::ShLIOp>(value);
  auto widened = value.getDefiningOp<arith::ExtUIOp>();
  if (!widened)
    return {};
  Value field = widened.getIn();
  while (auto cast = field.getDefiningOp<arith::BitcastOp>())
    field = cast.getIn();
  auto narrowed = field.getDefiningOp<arith::TruncIOp>();
  if (!narrowed)
    return {};
  Value word = narrowed.getIn();
  if (word.getType() != value.getType() ||
      (start != 0 && peelShift<arith::ShRUIOp>(word) != start))
    return {};
  unsigned width = field.getType().getIntOrFloatBitWidth();
  return {word, llvm::maxUIntN(width) << start};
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
}
