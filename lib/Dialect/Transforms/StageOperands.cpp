//===- StageOperands.cpp - Operands to where an MMA reads them ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A staged operand is an ordinary store and, for a view, a load. The passes
// that follow give them their layouts, waits and fences.
//
//===----------------------------------------------------------------------===//

#include "MmaRewrites.h"
#include "truchet/Dialect/IR/Remarks.h"

using namespace mlir;
using namespace truchet;

/// An MMA ignores the low bits of an f32 in memory. Adding just under half of
/// their range first makes that a rounding to the nearest tf32, ties to even.
static Value prepareTf32(ImplicitLocOpBuilder &builder, Value tile) {
  constexpr int32_t ignoredBits = 13;
  auto type = cast<RankedTensorType>(tile.getType());
  RankedTensorType words = type.clone(builder.getI32Type());
  auto constant = [&](int32_t number) -> Value {
    return arith::ConstantOp::create(builder,
                                     DenseElementsAttr::get(words, number));
  };
  Value bits = arith::BitcastOp::create(builder, words, tile);
  Value kept = arith::ShRUIOp::create(builder, bits, constant(ignoredBits));
  Value isOdd = arith::AndIOp::create(builder, kept, constant(1));
  Value half = arith::AddIOp::create(builder, isOdd,
                                     constant((1 << (ignoredBits - 1)) - 1));
  Value rounded = arith::BitcastOp::create(
      builder, type, arith::AddIOp::create(builder, bits, half));
  // The carry could turn a NaN into a zero.
  Value isNaN =
      arith::CmpFOp::create(builder, arith::CmpFPredicate::UNO, tile, tile);
  return arith::SelectOp::create(builder, isNaN, tile, rounded);
}

static void remarkOn(const StagedOperand &operand, StringRef name) {
  StringRef place = operand.space == MmaSpace::Registers ? "registers"
                    : operand.space == MmaSpace::Tensor  ? "tensor memory"
                                                         : "shared memory";
  StringRef cure = isa<TensorType>(operand.source.getType())
                       ? "if it comes unchanged from shared memory, pass that "
                         "view instead"
                       : "store it contiguous along K, in a buffer that the "
                         "compiler lays out";
  addRemark(operand.mmas.front()->getLoc(), "mma_operand",
            llvm::formatv("{0} {1}, where {2} cannot read it, so the threads "
                          "copy it to {3}; {4}",
                          name, operand.cause,
                          getInfo(operand.atom->family).mnemonic, place, cure));
}

static void stage(const StagedOperand &operand, PlannedBuffers &buffers) {
  bool isA = operand.kMode == kModeOfA;
  StringRef name = isA ? "operand a" : "operand b";
  remarkOn(operand, name);

  ImplicitLocOpBuilder builder(operand.mmas.front()->getLoc(), operand.point);
  RankedTensorType type = getPlainTileType(operand.source);
  Value copy = operand.source;
  if (isa<ViewType>(copy.getType()))
    copy = LoadOp::create(builder, type, copy);
  if (operand.space != MmaSpace::Registers) {
    Value tile =
        type.getElementType().isF32() ? prepareTf32(builder, copy) : copy;
    copy = operand.space == MmaSpace::Tensor
               ? buffers.declareColumns(builder, name, type, operand.offset)
               : buffers.declareShared(builder, name, type, operand);
    StoreOp::create(builder, tile, copy);
  }
  for (MmaOp mma : operand.mmas)
    (isA ? mma.getAMutable() : mma.getBMutable()).set(copy);
}

void truchet::stageOperands(const MmaPlan &plan, PlannedBuffers &buffers) {
  for (const StagedOperand &operand : plan.operands)
    stage(operand, buffers);
}
