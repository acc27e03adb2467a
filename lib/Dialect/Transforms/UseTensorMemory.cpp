//===- UseTensorMemory.cpp - Accumulators to tcgen05 ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/Mma.h"
#include "truchet/Dialect/IR/Overlay.h"
#include "truchet/Dialect/IR/TensorMemory.h"
#include "truchet/Dialect/Transforms/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

namespace truchet {
#define GEN_PASS_DEF_USETENSORMEMORY
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

/// A result that may become an operand in registers is better left in them.
static bool readsOnlyMemory(RoleOp role) {
  WalkResult result = role.walk([](MmaOp mma) {
    if (getScope(mma) == Group::Warp)
      return WalkResult::advance();
    auto b = dyn_cast<ViewType>(mma.getB().getType());
    return WalkResult(success(isa<ViewType>(mma.getA().getType()) && b &&
                              lookupWgmmaKind(b.getElementType())));
  });
  return !result.wasInterrupted();
}

/// Warpgroups divide the columns, and no reduction can cross between warps.
static bool reducesAcrossWarpgroups(RoleOp role) {
  if (role.getWarps() <= warpsPerWarpgroup)
    return false;
  WalkResult result = role.walk([](Operation *op) {
    bool alongRows = TypeSwitch<Operation *, bool>(op)
                         .Case<ReduceOp, CumsumOp, PickOp>(
                             [](auto each) { return each.getAxis() == 1; })
                         .Default(false);
    return WalkResult(failure(alongRows && getScope(op) == Group::Role));
  });
  return result.wasInterrupted();
}

static bool suitsTcgen05(AccumulatorOp op, RoleOp role) {
  return getTensorMmaColumns(op.getType().getShape(), /*pair=*/false) &&
         llvm::expectedToOptional(
             getTensorMemoryLayout(op.getType(), getScopeWarps(op))) &&
         readsOnlyMemory(role) && !reducesAcrossWarpgroups(role);
}

/// Columns for each copy of the role.
static TensorMemoryOp declareColumns(AccumulatorOp op, RoleOp role) {
  ImplicitLocOpBuilder builder(op.getLoc(), role);
  ArrayRef<int64_t> shape = op.getType().getShape();
  auto type = builder.getType<ViewType>(
      ArrayRef<int64_t>{int64_t(role.getCopies()), shape[0], shape[1]},
      op.getType().getElementType(), Space::Tensor);
  return TensorMemoryOp::create(builder, type, "accumulator",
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

static void useTensorMemory(KernelOp kernel) {
  int64_t free = usesPairs(kernel) ? 0 : kernel.getTarget().tensorColumns;
  for (TensorMemoryOp buffer : kernel.getOps<TensorMemoryOp>())
    if (!findOverlay(buffer))
      free -= buffer.getColumns();
  for (RoleOp role : kernel.getOps<RoleOp>()) {
    SmallVector<AccumulatorOp> accumulators;
    role.walk([&](AccumulatorOp op) {
      if (suitsTcgen05(op, role))
        accumulators.push_back(op);
    });
    for (AccumulatorOp op : accumulators) {
      TensorMemoryOp buffer = declareColumns(op, role);
      if (buffer.getColumns() > free) {
        buffer.erase();
        continue;
      }
      free -= buffer.getColumns();
      moveTo(buffer, op);
    }
    // A commit releases a stage as its MMAs finish, with no wait to put off.
    if (hasTensorMma(role))
      role.walk([](ReleaseOp release) { release.setLag(0); });
  }
}

namespace {
struct UseTensorMemory : truchet::impl::UseTensorMemoryBase<UseTensorMemory> {
  void runOnOperation() override { useTensorMemory(getOperation()); }
};
} // namespace
