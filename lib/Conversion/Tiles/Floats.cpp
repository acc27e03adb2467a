//===- Floats.cpp - Steps of conversions between floats -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tiles/Floats.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace truchet;

Value truchet::convertFloat(Emitter &emit, Value value, Type type) {
  if (value.getType() == type)
    return value;
  if (value.getType().getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth())
    return arith::ExtFOp::create(emit, type, value);
  return arith::TruncFOp::create(emit, type,
                                 convertFloat(emit, value, emit.getF32Type()));
}

Value truchet::roundToOddF32(Emitter &emit, Value value) {
  Type single = emit.getF32Type(), word = emit.getI32Type();
  if (!value.getType().isF64())
    return convertFloat(emit, value, single);
  Value cut = LLVM::CallIntrinsicOp::create(
                  emit, single, emit.getStringAttr("llvm.nvvm.d2f.rz"),
                  ValueRange(value))
                  .getResult(0);
  Value isInexact =
      arith::CmpFOp::create(emit, arith::CmpFPredicate::ONE, value,
                            convertFloat(emit, cut, value.getType()));
  Value bits = arith::OrIOp::create(emit, emit.bitcast(cut, word),
                                    emit.resize(isInexact, 32));
  return emit.bitcast(bits, single);
}

/// The f32 whose rounding `op` inserts, if it inserts one.
static Value findUnrounded(LLVM::InsertElementOp op) {
  auto rounding = op ? op.getValue().getDefiningOp<arith::TruncFOp>() : nullptr;
  if (!rounding || rounding.getRoundingmode() ||
      !rounding.getIn().getType().isF32())
    return {};
  return rounding.getIn();
}

static bool isWidened(Value pair) {
  return llvm::any_of(pair.getUsers(), [](Operation *user) {
    return isa<LLVM::ExtractElementOp>(user) &&
           llvm::any_of(user->getUsers(), llvm::IsaPred<arith::ExtFOp>);
  });
}

template <typename Conversion>
static void roundTogether(LLVM::InsertElementOp pair, Value low, Value high) {
  Emitter emit(pair);
  Value both =
      Conversion::create(emit, pair.getType(), high, low,
                         /*random_bits=*/Value(), NVVM::FPRoundingMode::RN);
  pair.replaceAllUsesWith(both);
}

void truchet::pairRoundings(Operation *root) {
  // `Emitter::makePair` inserts the low half, and then the high one.
  root->walk([](LLVM::InsertElementOp pair) {
    Value high = findUnrounded(pair);
    Value low =
        findUnrounded(pair.getVector().getDefiningOp<LLVM::InsertElementOp>());
    if (!low || !high || !isWidened(pair))
      return;
    if (pair.getValue().getType().isF16())
      roundTogether<NVVM::ConvertF32x2ToF16x2Op>(pair, low, high);
    else if (pair.getValue().getType().isBF16())
      roundTogether<NVVM::ConvertF32x2ToBF16x2Op>(pair, low, high);
  });
}

void truchet::widenPairs(Operation *root) {
  root->walk([](arith::ExtFOp op) {
    if (!op.getIn().getType().isBF16() || !op.getType().isF32())
      return;
    auto half = op.getIn().getDefiningOp<LLVM::ExtractElementOp>();
    if (!half || half.getVector().getType().getNumElements() != 2)
      return;
    std::optional<int64_t> index = getConstantIntValue(half.getPosition());
    if (!index)
      return;
    Emitter emit(op);
    Value word =
        LLVM::BitcastOp::create(emit, emit.getI32Type(), half.getVector());
    // Given the bits, LLVM would negate them by one more instruction.
    StringRef text =
        *index == 0 ? "shl.b32 $0, $1, 16;" : "and.b32 $0, $1, 0xffff0000;";
    Value widened = emit.assembly(text, "=f,r", op.getType(), word).front();
    widened.getDefiningOp<LLVM::InlineAsmOp>().setHasSideEffects(false);
    op.replaceAllUsesWith(widened);
    op.erase();
  });
}
