//===- UseTensorMemory.cpp - Accumulators to tcgen05 ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MmaRewrites.h"
#include "truchet/Dialect/IR/TensorMemory.h"

using namespace mlir;
using namespace truchet;

/// Columns for each copy of the role.
static TensorMemoryOp declareColumns(AccumulatorOp op, RoleOp role) {
  ImplicitLocOpBuilder builder(op.getLoc(), role);
  return TensorMemoryOp::create(builder, getTensorBufferType(op), "accumulator",
                                /*column=*/nullptr);
}

static void moveTo(TensorMemoryOp buffer, AccumulatorOp op) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  ArrayRef<int64_t> shape = op.getType().getShape();
  Value own = SliceOp::create(
      builder, buffer.getType().withShape(shape), buffer,
      ValueRange(CopyIdOp::create(builder)), ValueRange(),
      ArrayRef<int64_t>{ShapedType::kDynamic, 0, 0},
      ArrayRef<int64_t>{1, shape[0], shape[1]}, ArrayRef<int64_t>{0});
  // False while the accumulator is still zero, whatever its columns hold.
  Value isLive = VariableOp::create(
      builder, builder.getType<VariableType>(builder.getI1Type()));
  auto setLive = [&](bool live) {
    SetOp::create(builder, isLive,
                  arith::ConstantIntOp::create(builder, live, 1));
  };
  setLive(false);

  for (OpOperand &use : llvm::make_early_inc_range(op->getUses())) {
    Operation *user = use.getOwner();
    use.set(own);
    builder.setInsertionPoint(user);
    builder.setLoc(user->getLoc());
    if (auto mma = dyn_cast<MmaOp>(user))
      mma.getAccumulateMutable().assign(GetOp::create(builder, isLive));
    auto load = dyn_cast<LoadOp>(user);
    if (!load) {
      setLive(true);
      continue;
    }
    auto branch = scf::IfOp::create(builder, load.getType(),
                                    GetOp::create(builder, isLive),
                                    /*withElseRegion=*/true);
    load.replaceAllUsesWith(branch.getResult(0));
    builder.setInsertionPointToEnd(branch.thenBlock());
    load->moveBefore(scf::YieldOp::create(builder, load.getResult()));
    builder.setInsertionPointToEnd(branch.elseBlock());
    scf::YieldOp::create(
        builder,
        arith::ConstantOp::create(builder, builder.getZeroAttr(load.getType()))
            .getResult());
  }
  op.erase();
}

void truchet::useTensorMemory(RoleOp role, ArrayRef<MmaChoice> choices) {
  for (const MmaChoice &choice : choices)
    if (choice.family == MmaFamily::Tcgen05)
      moveTo(declareColumns(choice.accumulator, role), choice.accumulator);
  // A commit releases a stage as its MMAs finish, with no wait to put off.
  if (hasTensorMma(role))
    role.walk([](ReleaseOp release) { release.setLag(0); });
}
