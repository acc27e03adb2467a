//===- LowerMath.cpp - Math functions and 8-bit floats --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// No library is linked in. A function is one of the hardware's instructions, or
// one that LLVM expands in place, or an error: left to LLVM, the rest would
// abort it.
//
//===----------------------------------------------------------------------===//

#include "Tiles/Angles.h"
#include "Tiles/EdgeCases.h"
#include "Tiles/Floats.h"
#include "Tiles/Microscaling.h"
#include "Tiles/RejoinFields.h"
#include "Utils/Emitter.h"
#include "truchet/Conversion/Passes.h"

namespace truchet {
#define GEN_PASS_DEF_LOWERMATH
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static bool isFp8(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type>(type);
}

static void replace(Operation *op, Value result) {
  op->getResult(0).replaceAllUsesWith(result);
  op->erase();
}

//===----------------------------------------------------------------------===//
// 8-bit floats
//===----------------------------------------------------------------------===//

static bool convertsFp8(Operation *op) {
  return isa<arith::ExtFOp, arith::TruncFOp>(op) &&
         (isFp8(op->getOperand(0).getType()) ||
          isFp8(op->getResult(0).getType()));
}

/// The hardware converts two elements at once, and those of a tile come one
/// after another.
static void lowerConversions(ArrayRef<Operation *> ops) {
  Emitter emit(ops.back());
  Value low = ops.front()->getOperand(0), high = ops.back()->getOperand(0);
  Type from = low.getType(), to = ops.front()->getResult(0).getType();
  SmallVector<Value> results;
  if (isFp8(to)) {
    low = roundToOddF32(emit, low);
    high = roundToOddF32(emit, high);
    Value both = NVVM::ConvertF32x2ToF8x2Op::create(
        emit, emit.getI16Type(), high, low, NVVM::FPRoundingMode::RN,
        NVVM::SaturationMode::SATFINITE, /*relu=*/false, to);
    results = emit.unpackWords(emit.resize(both, 32), to);
  } else {
    Value pair = rejoinBytes(emit, low, high);
    if (!pair)
      pair = emit.resize(emit.packWords({low, high})[0], 16);
    Value bytes = LLVM::BitcastOp::create(
        emit, VectorType::get(2, emit.getI8Type()), pair);
    Value both = NVVM::ConvertF8x2ToF16x2Op::create(
        emit, VectorType::get(2, emit.getF16Type()), bytes, /*relu=*/false,
        from);
    for (unsigned index : llvm::seq<unsigned>(ops.size()))
      results.push_back(convertFloat(emit, emit.getHalf(both, index), to));
  }
  for (auto [op, result] : llvm::zip(ops, results))
    replace(op, result);
}

static bool formPair(Operation *first, Operation *second) {
  return first->getNextNode() == second &&
         first->getOperand(0).getType() == second->getOperand(0).getType() &&
         first->getResult(0).getType() == second->getResult(0).getType();
}

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

static bool mayApproximate(Operation *op) {
  auto flags = dyn_cast<arith::ArithFastMathInterface>(op);
  return flags && flags.getFastMathFlagsAttr() &&
         bitEnumContainsAll(flags.getFastMathFlagsAttr().getValue(),
                            arith::FastMathFlags::afn);
}

/// The intrinsic that computes `op` of its last operand, in f32.
static StringRef getIntrinsic(Operation *op) {
  bool fast = mayApproximate(op);
  if (isa<math::Exp2Op>(op))
    return fast ? "llvm.nvvm.ex2.approx.ftz.f32" : "llvm.nvvm.ex2.approx.f32";
  if (isa<math::Log2Op>(op))
    return fast ? "llvm.nvvm.lg2.approx.ftz.f" : "llvm.nvvm.lg2.approx.f";
  if (fast && isa<math::SinOp>(op))
    return "llvm.nvvm.sin.approx.ftz.f";
  if (fast && isa<math::CosOp>(op))
    return "llvm.nvvm.cos.approx.ftz.f";
  if (fast && isa<math::RsqrtOp>(op))
    return "llvm.nvvm.rsqrt.approx.ftz.f";
  if (fast && isa<math::SqrtOp>(op))
    return "llvm.nvvm.sqrt.approx.ftz.f";
  if (fast && isa<arith::DivFOp>(op) &&
      matchPattern(op->getOperand(0), m_OneFloat()))
    return "llvm.nvvm.rcp.approx.ftz.f";
  return "";
}

/// Returns false if the hardware has no approximation that `op` may use.
static bool approximate(Operation *op) {
  StringRef intrinsic = getIntrinsic(op);
  bool isTanh = isa<math::TanhOp>(op) && mayApproximate(op);
  Type type = op->getResult(0).getType();
  if ((intrinsic.empty() && !isTanh) || type.isF64())
    return false;

  Emitter emit(op);
  Type single = emit.getF32Type();
  Value value = convertFloat(emit, op->getOperands().back(), single);
  if (isa<math::SinOp, math::CosOp>(op))
    value = reduceAngle(emit, value);
  if (isTanh) {
    value = emit.assembly("tanh.approx.f32 $0, $1;", "=f,f", single, value)[0];
    value.getDefiningOp<LLVM::InlineAsmOp>().setHasSideEffects(false);
  } else {
    value = LLVM::CallIntrinsicOp::create(
                emit, single, emit.getStringAttr(intrinsic), ValueRange(value))
                .getResult(0);
  }
  replace(op, convertFloat(emit, value, type));
  return true;
}

/// Rewrites the ops that are two native ones, and returns false for the rest.
static bool expand(Operation *op) {
  Emitter emit(op);
  Value value = op->getOperand(0);
  if (auto clamp = dyn_cast<math::ClampFOp>(op)) {
    value = arith::MinimumFOp::create(emit, value, clamp.getMax());
    replace(op, arith::MaximumFOp::create(emit, value, clamp.getMin()));
    return true;
  }
  if (!isa<math::IsInfOp>(op))
    return false;
  auto type = cast<FloatType>(value.getType());
  Value infinity = arith::ConstantFloatOp::create(
      emit, type, APFloat::getInf(type.getFloatSemantics()));
  replace(op,
          arith::CmpFOp::create(emit, arith::CmpFPredicate::OEQ,
                                math::AbsFOp::create(emit, value), infinity));
  return true;
}

/// Whether LLVM does `op` exactly and in place.
static bool isNative(Operation *op) {
  if (isa<arith::ArithDialect>(op->getDialect()))
    return !isa<arith::RemFOp, arith::ScalingExtFOp, arith::ScalingTruncFOp>(
        op);
  return isa<math::AbsFOp, math::AbsIOp, math::CeilOp, math::CopySignOp,
             math::CountLeadingZerosOp, math::CountTrailingZerosOp,
             math::CtPopOp, math::FloorOp, math::FmaOp, math::IsFiniteOp,
             math::IsNaNOp, math::RoundEvenOp, math::RoundOp, math::RsqrtOp,
             math::SqrtOp, math::TruncOp>(op);
}

static LogicalResult checkConversion(arith::TruncFOp op) {
  if (op.getRoundingmode().value_or(arith::RoundingMode::to_nearest_even) !=
      arith::RoundingMode::to_nearest_even)
    return op.emitError() << "cannot round "
                          << stringifyEnum(*op.getRoundingmode())
                          << "; conversions round to the nearest, ties to even";
  op.removeRoundingmodeAttr();
  return success();
}

static LogicalResult lower(Operation *op) {
  if (isa<arith::ConstantOp, arith::BitcastOp, arith::SelectOp>(op))
    return success();
  for (Type type : {op->getOperand(0).getType(), op->getResult(0).getType()}) {
    if (isa<FloatType>(type) && type.getIntOrFloatBitWidth() <= CHAR_BIT)
      return op->emitError()
             << "no instruction does '" << op->getName() << "' with " << type
             << "; go through 'f16' or 'f32'";
    if (isa<TensorType>(type))
      return op->emitError(
          "tiles must be lowered first; run truchet-lower-tiles");
  }
  if (approximate(op) || expand(op) || isNative(op))
    return success();

  Type type = op->getOperand(0).getType();
  InFlightDiagnostic error = op->emitError()
                             << "no instruction does '" << op->getName()
                             << "' with " << type;
  if (isa<math::Exp2Op, math::Log2Op, math::TanhOp, math::SinOp, math::CosOp>(
          op))
    return error
           << (type.isF64()
                   ? "; convert to 'f32' first"
                   : " exactly; allow an approximation with fastmath<afn>");
  return error << "; build it from exp2, log2, tanh, sqrt and arithmetic";
}

static void lowerPtx(ElementwisePtxOp op) {
  // A result may be written before the last operand is read.
  SmallVector<std::string> constraints;
  for (Type type : op.getResultTypes())
    constraints.push_back(("=&" + getRegisterConstraint(type)).str());
  for (Type type : op.getOperandTypes())
    constraints.push_back(getRegisterConstraint(type).str());
  Emitter emit(op);
  SmallVector<Value> results =
      emit.assembly(op.getText(), llvm::join(constraints, ","),
                    op.getResultTypes(), op.getInputs());
  // Several results are the fields of one structure.
  Operation *source = results.front().getDefiningOp();
  if (results.size() > 1)
    source = source->getOperand(0).getDefiningOp();
  cast<LLVM::InlineAsmOp>(source).setHasSideEffects(false);
  op.replaceAllUsesWith(results);
  op.erase();
}

namespace {
struct LowerMath : truchet::impl::LowerMathBase<LowerMath> {
  void runOnOperation() override {
    lowerMicroscalingConversions(getOperation());
    SmallVector<Operation *> conversions;
    WalkResult result = getOperation().walk([&](Operation *op) -> WalkResult {
      if (!isa_and_present<arith::ArithDialect, math::MathDialect>(
              op->getDialect()))
        return success();
      if (auto narrowing = dyn_cast<arith::TruncFOp>(op);
          narrowing && failed(checkConversion(narrowing)))
        return failure();
      if (!convertsFp8(op))
        return lower(op);
      conversions.push_back(op);
      return success();
    });
    if (result.wasInterrupted())
      return signalPassFailure();
    getOperation().walk(lowerPtx);
    rejoinFields(getOperation());
    defineEdgeCases(getOperation());

    for (ArrayRef<Operation *> rest = conversions; !rest.empty();) {
      size_t count = rest.size() > 1 && formPair(rest[0], rest[1]) ? 2 : 1;
      lowerConversions(rest.take_front(count));
      rest = rest.drop_front(count);
    }
  }
};
} // namespace
