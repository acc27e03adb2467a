//===- Simplify.cpp - Canonicalization that changes no result -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Upstream folds exactly what the hardware approximates, does not saturate the
// 8-bit floats, and merges two roundings into one. A value would then depend on
// whether it is a constant. Folders cannot be turned off one by one, so those
// ops are kept from seeing their operands while the canonicalizer runs.
//
//===----------------------------------------------------------------------===//

#include "Simplify.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using arith::FastMathFlags;

static Type getResultElement(Operation *op) {
  return getElementTypeOrSelf(op->getResult(0));
}

static FastMathFlags getFastMath(Operation *op) {
  auto flags = dyn_cast<arith::ArithFastMathInterface>(op);
  return flags && flags.getFastMathFlagsAttr()
             ? flags.getFastMathFlagsAttr().getValue()
             : FastMathFlags::none;
}

/// Removes the flags that make a result poison for some operands.
static void dropPromises(Operation *op) {
  MLIRContext *context = op->getContext();
  if (auto flags = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op))
    op->setAttr(flags.getIntegerOverflowAttrName(),
                arith::IntegerOverflowFlagsAttr::get(
                    context, arith::IntegerOverflowFlags::none));
  llvm::TypeSwitch<Operation *>(op)
      .Case<arith::DivSIOp, arith::DivUIOp, arith::ShRSIOp, arith::ShRUIOp>(
          [](auto exact) { exact.setIsExact(false); });

  FastMathFlags finite = FastMathFlags::nnan | FastMathFlags::ninf;
  if (bitEnumContainsAny(getFastMath(op), finite))
    op->setAttr(cast<arith::ArithFastMathInterface>(op).getFastMathAttrName(),
                arith::FastMathFlagsAttr::get(
                    context, bitEnumClear(getFastMath(op), finite)));
}

/// An integer becomes a narrow float through f32. That rounds once, since an
/// integer too large for f32 to hold saturates anyway.
static void splitIntegerToNarrowFloat(Operation *op) {
  if (!isa<arith::SIToFPOp, arith::UIToFPOp>(op) ||
      getResultElement(op).getIntOrFloatBitWidth() > CHAR_BIT)
    return;
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfter(op);
  Value wide = op->getResult(0);
  Type type = wide.getType(), single = builder.getF32Type();
  auto tile = dyn_cast<RankedTensorType>(type);
  wide.setType(tile ? Type(tile.clone(single)) : single);
  auto narrow = arith::TruncFOp::create(builder, op->getLoc(), type, wide);
  wide.replaceAllUsesExcept(narrow, narrow);
}

static bool foldsDifferently(Operation *op) {
  // APFloat aborts on a NaN or a sign that the type lacks.
  if (isa<arith::TruncFOp>(op) &&
      isa<Float4E2M1FNType, Float8E8M0FNUType>(getResultElement(op)))
    return true;
  // It also widens the NaN of e8m0 to an infinity.
  if (isa<arith::ExtFOp, arith::TruncFOp>(op) &&
      isa<Float8E8M0FNUType>(getElementTypeOrSelf(op->getOperand(0))))
    return true;
  // An infinity fits e5m2, but the conversion saturates.
  if (isa<arith::TruncFOp>(op) && isa<Float8E5M2Type>(getResultElement(op))) {
    APFloat number(0.0);
    return !matchPattern(op->getOperand(0), m_ConstantFloat(&number)) ||
           number.isInfinity();
  }
  if (isa<math::Exp2Op, math::Log2Op>(op))
    return !getResultElement(op).isF64();
  if (isa<math::RsqrtOp>(op))
    return true;
  return isa<math::SqrtOp, math::TanhOp, math::SinOp, math::CosOp,
             arith::DivFOp>(op) &&
         !getResultElement(op).isF64() &&
         bitEnumContainsAll(getFastMath(op), FastMathFlags::afn);
}

/// A cast of two values to one does not fold.
static void hideLastOperand(Operation *op) {
  OpBuilder builder(op);
  OpOperand &operand = op->getOpOperands().back();
  Value value = operand.get();
  operand.set(UnrealizedConversionCastOp::create(builder, op->getLoc(),
                                                 value.getType(),
                                                 ValueRange{value, value})
                  .getResult(0));
}

static void protect(Operation *op) {
  // Upstream merges a conversion into the one before unless it names its mode.
  if (auto narrowing = dyn_cast<arith::TruncFOp>(op);
      narrowing && !narrowing.getRoundingmode())
    narrowing.setRoundingmode(arith::RoundingMode::to_nearest_even);
  if (foldsDifferently(op))
    hideLastOperand(op);
}

static void unprotect(Operation *op) {
  if (auto narrowing = dyn_cast<arith::TruncFOp>(op);
      narrowing &&
      narrowing.getRoundingmode() == arith::RoundingMode::to_nearest_even)
    narrowing.removeRoundingmodeAttr();
  if (isa<UnrealizedConversionCastOp>(op)) {
    op->getResult(0).replaceAllUsesWith(op->getOperand(0));
    op->erase();
  }
}

namespace {
struct Simplify : PassWrapper<Simplify, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Simplify)

  StringRef getArgument() const override { return "truchet-simplify"; }

  void runOnOperation() override {
    Operation *kernel = getOperation();
    kernel->walk(dropPromises);
    kernel->walk(splitIntegerToNarrowFloat);
    kernel->walk(protect);
    OpPassManager passes(kernel->getName());
    passes.addPass(createCanonicalizerPass());
    if (failed(runPipeline(passes, kernel)))
      return signalPassFailure();
    kernel->walk(unprotect);
  }
};
} // namespace

std::unique_ptr<Pass> truchet::createSimplify() {
  return std::make_unique<Simplify>();
}
