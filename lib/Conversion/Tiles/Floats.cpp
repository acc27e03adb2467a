//===- Floats.cpp - Steps of conversions between floats -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tiles/Floats.h"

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
