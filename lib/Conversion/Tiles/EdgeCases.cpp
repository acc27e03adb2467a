//===- EdgeCases.cpp - A result for every operand -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// In a kernel, arith's ops are defined for all operands. LLVM's are not, and it
// deletes code on the strength of that. A safe constant needs no guard, and
// LLVM removes the guard of an operand whose range it knows.
//
//===----------------------------------------------------------------------===//

#include "Tiles/EdgeCases.h"

#include "Utils/Emitter.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace truchet;
using arith::CmpIPredicate;

static unsigned getWidth(Type type) {
  return type.isIndex() ? IndexType::kInternalStorageBitWidth
                        : type.getIntOrFloatBitWidth();
}

static Value makeConstant(Emitter &emit, Type type, const APInt &bits) {
  return arith::ConstantOp::create(emit, emit.getIntegerAttr(type, bits));
}

static Value makeConstant(Emitter &emit, Type type, uint64_t value) {
  return makeConstant(emit, type, APInt(getWidth(type), value));
}

/// Has the users of `op` take `otherwise` unless `condition` holds.
static void keepOnlyIf(Emitter &emit, Operation *op, Value condition,
                       Value otherwise) {
  emit.setInsertionPointAfter(op);
  Value result = op->getResult(0);
  auto choice = arith::SelectOp::create(emit, condition, result, otherwise);
  result.replaceAllUsesExcept(choice, choice);
}

/// Dividing by 0, or by -1 if signed, gives the product and no remainder.
static void defineDivision(Operation *op, bool isSigned) {
  Value dividend = op->getOperand(0), divisor = op->getOperand(1);
  if (APInt bits; matchPattern(divisor, m_ConstantInt(&bits)) &&
                  !bits.isZero() && !(isSigned && bits.isAllOnes()))
    return;

  Emitter emit(op);
  Type type = divisor.getType();
  Value zero = makeConstant(emit, type, 0), one = makeConstant(emit, type, 1);
  Value isOrdinary =
      isSigned
          ? arith::CmpIOp::create(emit, CmpIPredicate::ugt,
                                  arith::AddIOp::create(emit, divisor, one),
                                  one)
          : arith::CmpIOp::create(emit, CmpIPredicate::ne, divisor, zero);
  op->setOperand(1, arith::SelectOp::create(emit, isOrdinary, divisor, one));
  if (isa<arith::RemSIOp, arith::RemUIOp>(op))
    return;
  keepOnlyIf(emit, op, isOrdinary,
             isSigned ? arith::MulIOp::create(emit, dividend, divisor) : zero);
}

/// The count is unsigned, and one of the width or more shifts everything out.
/// NVPTX knows that its instructions do so, and drops the choice of zero.
static void defineShift(Operation *op) {
  Value count = op->getOperand(1);
  Type type = count.getType();
  unsigned width = getWidth(type);
  if (APInt bits; matchPattern(count, m_ConstantInt(&bits)) && bits.ult(width))
    return;

  Emitter emit(op);
  Value most = makeConstant(emit, type, width - 1);
  if (isa<arith::ShRSIOp>(op))
    return op->setOperand(1, arith::MinUIOp::create(emit, count, most));
  Value fits = arith::CmpIOp::create(emit, CmpIPredicate::ule, count, most);
  // It would also drop the upper half of a 64-bit count, unless that is masked.
  if (width == 64)
    op->setOperand(1, arith::AndIOp::create(emit, count, most));
  keepOnlyIf(emit, op, fits, makeConstant(emit, type, 0));
}

/// Saturates. A NaN gives 0, or only the top bit if the result has 64 bits.
/// That is what `cvt` does, but from f64, where it always gives the top bit.
static void defineConversion(Operation *op, bool isSigned) {
  Emitter emit(op);
  Value value = op->getOperand(0);
  if (getWidth(value.getType()) < 32)
    value = arith::ExtFOp::create(emit, emit.getF32Type(), value);
  unsigned from = getWidth(value.getType());
  unsigned to = getWidth(op->getResult(0).getType());

  Value result;
  if (to == 1) {
    // Its one value other than 0 is -1 if signed, and 1 if not.
    Value end = arith::ConstantOp::create(
        emit, emit.getFloatAttr(value.getType(), isSigned ? -1 : 1));
    result = arith::CmpFOp::create(
        emit, isSigned ? arith::CmpFPredicate::OLE : arith::CmpFPredicate::OGE,
        value, end);
  } else {
    Type held = emit.getIntegerType(std::max(to, 16u));
    std::string text = llvm::formatv("cvt.rzi.{0}{1}.f{2} $0, $1;",
                                     isSigned ? "s" : "u", to, from);
    std::string constraints =
        llvm::formatv("={0},{1}", getRegisterConstraint(held),
                      getRegisterConstraint(value.getType()));
    result = emit.assembly(text, constraints, held, value)[0];
    result.getDefiningOp<LLVM::InlineAsmOp>().setHasSideEffects(false);
    if (from == 64 && to < 64) {
      Value isNumber =
          arith::CmpFOp::create(emit, arith::CmpFPredicate::ORD, value, value);
      result = arith::SelectOp::create(emit, isNumber, result,
                                       makeConstant(emit, held, 0));
    }
    result = emit.resize(result, to);
  }
  op->getResult(0).replaceAllUsesWith(result);
  op->erase();
}

void truchet::defineEdgeCases(Operation *root) {
  root->walk([](Operation *op) {
    using namespace arith;
    if (op->getNumResults() != 1 || !op->getResult(0).getType().isIntOrIndex())
      return;
    if (isa<DivSIOp, FloorDivSIOp, CeilDivSIOp, RemSIOp>(op))
      defineDivision(op, /*isSigned=*/true);
    else if (isa<DivUIOp, CeilDivUIOp, RemUIOp>(op))
      defineDivision(op, /*isSigned=*/false);
    else if (isa<ShLIOp, ShRSIOp, ShRUIOp>(op))
      defineShift(op);
    else if (isa<FPToSIOp, FPToUIOp>(op))
      defineConversion(op, /*isSigned=*/isa<FPToSIOp>(op));
  });
}
