//===- PackF32.cpp - Arithmetic on pairs of f32 ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The f32x2 instructions take half as many slots to issue as the scalar ones.
// They need a pair in neighbouring registers, which is where MMAs and vector
// loads leave a thread's neighbouring elements.
//
// ptxas fuses a paired multiply into a paired add even if both say `.rn`, which
// keeps scalar ones apart. So only those that may be contracted are paired.
//
//===----------------------------------------------------------------------===//

#include "Utils/Emitter.h"
#include "truchet/Conversion/Passes.h"

namespace truchet {
#define GEN_PASS_DEF_PACKF32
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static bool canPack(Operation *op) {
  if (!isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, math::FmaOp>(op))
    return false;
  arith::FastMathFlags flags =
      cast<arith::ArithFastMathInterface>(op).getFastMathFlagsAttr().getValue();
  if (!isa<math::FmaOp>(op) &&
      !bitEnumContainsAll(flags, arith::FastMathFlags::contract))
    return false;
  auto tile = dyn_cast<RankedTensorType>(op->getResult(0).getType());
  return tile && tile.getElementType().isF32() && tile.getEncoding() &&
         getTileLayout(tile).getNumValues() % 2 == 0;
}

static void pack(Operation *op) {
  Emitter emit(op);
  SmallVector<ValueRange> inputs;
  for (Value tile : op->getOperands())
    inputs.push_back(UnpackOp::create(emit, tile).getResults());

  SmallVector<Value> elements;
  for (size_t index = 0; index < inputs.front().size(); index += 2) {
    auto pairs = llvm::map_to_vector(inputs, [&](ValueRange input) {
      return emit.makePair(input[index], input[index + 1]);
    });
    Operation *copy = emit.clone(*op);
    copy->setOperands(pairs);
    Value both = copy->getResult(0);
    both.setType(pairs.front().getType());
    elements.append({emit.getHalf(both, 0), emit.getHalf(both, 1)});
  }
  op->replaceAllUsesWith(
      PackOp::create(emit, op->getResult(0).getType(), elements));
  op->erase();
}

namespace {
struct PackF32 : truchet::impl::PackF32Base<PackF32> {
  void runOnOperation() override {
    if (!getOperation().getTarget().hasPackedF32)
      return markAllAnalysesPreserved();
    getOperation().walk([](Operation *op) {
      if (canPack(op))
        pack(op);
    });
  }
};
} // namespace
