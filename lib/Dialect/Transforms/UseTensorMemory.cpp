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

/// Whether each row of `value` holds one number, or `value` is a scalar.
static bool isSameAlongRows(Value value) {
  if (auto broadcast = value.getDefiningOp<BroadcastOp>())
    return broadcast.getAxis() == 1;
  return !isa<TensorType>(value.getType()) || value.getDefiningOp<SplatOp>() ||
         value.getDefiningOp<arith::ConstantOp>();
}

/// The load that `store` writes back after one op with a number for each row,
/// as in `acc *= factors[:, None]`, if nothing else needs either tile.
static LoadOp findUpdatedLoad(StoreOp store) {
  Operation *update = store.getValue().getDefiningOp();
  if (!update || !update->hasTrait<OpTrait::Elementwise>() ||
      update->getNumResults() != 1 || !update->hasOneUse())
    return {};
  auto varying = llvm::filter_to_vector(update->getOperands(),
                                        std::not_fn(isSameAlongRows));
  auto load =
      varying.size() == 1 ? varying[0].getDefiningOp<LoadOp>() : nullptr;
  if (!load || load.getSource() != store.getDestination() ||
      !load->hasOneUse() || load->getBlock() != store->getBlock())
    return {};
  for (Operation *op = load->getNextNode(); op != store; op = op->getNextNode())
    if (op->getNumRegions() != 0 ||
        llvm::is_contained(op->getOperands(), load.getSource()))
      return {};
  return load;
}

/// `tile`, which `isSameAlongRows`, with only `columns` columns.
static Value narrow(ImplicitLocOpBuilder &builder, Value tile,
                    int64_t columns) {
  auto type = dyn_cast<RankedTensorType>(tile.getType());
  if (!type)
    return tile;
  type = type.cloneWithEncoding({}).clone({type.getDimSize(0), columns});
  if (auto constant = tile.getDefiningOp<arith::ConstantOp>())
    return arith::ConstantOp::create(
        builder,
        cast<SplatElementsAttr>(constant.getValue()).resizeSplat(type));
  Value copy = builder.clone(*tile.getDefiningOp())->getResult(0);
  copy.setType(type);
  return copy;
}

/// Reads `view`, or gives zeros unless `isLive`.
static Value loadIfLive(ImplicitLocOpBuilder &builder, Value view,
                        RankedTensorType type, Value isLive) {
  auto branch = scf::IfOp::create(builder, type, GetOp::create(builder, isLive),
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(builder,
                       LoadOp::create(builder, type, view).getResult());
  builder.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(
      builder, arith::ConstantOp::create(builder, builder.getZeroAttr(type))
                   .getResult());
  return branch.getResult(0);
}

/// Updates a large accumulator a few columns at a time, so that it is never all
/// in registers. Any other store is left as it is.
static void updateInStrips(StoreOp store, Value own, Value isLive) {
  constexpr int64_t valuesPerStrip = 64;
  RankedTensorType type = getPlainTileType(own);
  int64_t warps = getScopeWarps(store);
  int64_t columns =
      valuesPerStrip * warps * threadsPerWarp / type.getDimSize(0);
  LoadOp load = findUpdatedLoad(store);
  if (!load || store->getParentOfType<RoleOp>().getManual() ||
      columns % (warps * tensorColumnAlignment) != 0 || columns == 0 ||
      type.getDimSize(1) <= columns || type.getDimSize(1) % columns != 0)
    return;

  ImplicitLocOpBuilder builder(store.getLoc(), store);
  Operation *update = store.getValue().getDefiningOp();
  RankedTensorType strip = type.clone({type.getDimSize(0), columns});
  for (int64_t first = 0; first < type.getDimSize(1); first += columns) {
    Value view = takePart(builder, own, {0, first}, strip.getShape());
    auto operands =
        llvm::map_to_vector(update->getOperands(), [&](Value operand) {
          return operand == load.getResult()
                     ? loadIfLive(builder, view, strip, isLive)
                     : narrow(builder, operand, columns);
        });
    Operation *copy = builder.clone(*update);
    copy->setOperands(operands);
    copy->getResult(0).setType(strip);
    StoreOp::create(builder, copy->getResult(0), view);
  }
  store.erase();
  SetVector<Operation *> inputs;
  for (Value operand : update->getOperands())
    if (isa<TensorType>(operand.getType()))
      inputs.insert(operand.getDefiningOp());
  update->erase();
  for (Operation *input : inputs)
    if (input->use_empty())
      input->erase();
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

  auto stores = llvm::filter_to_vector(op->getUsers(), llvm::IsaPred<StoreOp>);
  for (Operation *store : stores) {
    builder.setInsertionPointAfter(store);
    builder.setLoc(store->getLoc());
    if (!partings.contains(store))
      setLive(true);
    updateInStrips(cast<StoreOp>(store), own, isLive);
  }

  for (OpOperand &use : llvm::make_early_inc_range(op->getUses())) {
    Operation *user = use.getOwner();
    use.set(own);
    builder.setInsertionPoint(user);
    builder.setLoc(user->getLoc());
    if (auto mma = dyn_cast<MmaOp>(user)) {
      mma.getAccumulateMutable().assign(GetOp::create(builder, isLive));
      setLive(true);
    } else if (auto load = dyn_cast<LoadOp>(user)) {
      load.replaceAllUsesWith(loadIfLive(
          builder, own, cast<RankedTensorType>(load.getType()), isLive));
      load.erase();
    }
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
