//===- UseTensorMemory.cpp - Accumulators to tcgen05 ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MmaRewrites.h"
#include "truchet/Dialect/Analysis/Convergence.h"
#include "truchet/Dialect/IR/TensorMemory.h"

using namespace mlir;
using namespace truchet;

/// For each store that only some warps may reach, where those warps part from
/// the others.
using Partings = llvm::MapVector<Operation *, Operation *>;

static Partings findPartings(AccumulatorOp op, const Convergence &convergence) {
  Partings partings;
  for (Operation *user : op->getUsers())
    if (isa<StoreOp>(user))
      for (Operation *outer = convergence.findDivergence(user, Group::Role);
           outer && !outer->isAncestor(op);
           outer = convergence.findDivergence(outer, Group::Role))
        partings[user] = outer;
  return partings;
}

static void moveToColumns(const MmaChoice &choice, PlannedBuffers &buffers,
                          const Partings &partings) {
  AccumulatorOp op = choice.accumulator;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  RankedTensorType type = getPlainTileType(op);
  Value own =
      buffers.declareColumns(builder, "accumulator", type, choice.column);
  // False while the accumulator is still zero, whatever its columns hold.
  Value isLive = VariableOp::create(
      builder, builder.getType<VariableType>(builder.getI1Type()));
  auto setLive = [&](bool live) {
    SetOp::create(builder, isLive,
                  arith::ConstantIntOp::create(builder, live, 1));
  };
  setLive(false);

  // One thread tells the MMA whether to accumulate, so all the warps must
  // agree.
  SetVector<Operation *> branches;
  branches.insert_range(llvm::make_second_range(partings));
  for (Operation *branch : branches) {
    builder.setInsertionPoint(branch);
    auto fill = scf::IfOp::create(builder, GetOp::create(builder, isLive),
                                  /*withElseRegion=*/true);
    setLive(true);
    builder.setInsertionPoint(fill.elseYield());
    StoreOp::create(
        builder, arith::ConstantOp::create(builder, builder.getZeroAttr(type)),
        own);
  }

  for (OpOperand &use : llvm::make_early_inc_range(op->getUses())) {
    Operation *user = use.getOwner();
    use.set(own);
    builder.setInsertionPoint(user);
    builder.setLoc(user->getLoc());
    if (auto mma = dyn_cast<MmaOp>(user))
      mma.getAccumulateMutable().assign(GetOp::create(builder, isLive));
    auto load = dyn_cast<LoadOp>(user);
    if (!load) {
      if (!partings.contains(user))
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

void truchet::useTensorMemory(const MmaPlan &plan, PlannedBuffers &buffers) {
  RoleOp role = plan.role;
  SmallVector<const MmaChoice *> moved;
  for (const MmaChoice &choice : plan.choices)
    if (choice.family == MmaFamily::Tcgen05)
      moved.push_back(&choice);
  if (!moved.empty()) {
    Convergence convergence(role);
    auto partings = llvm::map_to_vector<0>(moved, [&](const MmaChoice *choice) {
      return findPartings(choice->accumulator, convergence);
    });
    for (auto [choice, own] : llvm::zip_equal(moved, partings))
      moveToColumns(*choice, buffers, own);
  }
  // A commit releases a stage as its MMAs finish, with no wait to put off.
  if (hasTensorMma(role))
    role.walk([](ReleaseOp release) { release.setLag(0); });
}
