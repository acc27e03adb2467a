//===- UseWarpMma.cpp - The MMAs that are left to warps -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// mma.sync reads and writes registers, and is over when it returns. So its
// accumulator is an ordinary tile and its operands are ordinary loads, and the
// passes that follow need to know nothing more of it.
//
//===----------------------------------------------------------------------===//

#include "MmaRewrites.h"
#include "truchet/Dialect/IR/Remarks.h"
#include "truchet/Dialect/IR/View.h"

using namespace mlir;
using namespace truchet;

/// The part of an operand from `start` to `start + depth` along K, as a tile.
static Value takeStep(ImplicitLocOpBuilder &builder, Value operand,
                      unsigned kMode, int64_t start, int64_t depth) {
  RankedTensorType whole = getPlainTileType(operand);
  Coordinate offsets(2, 0), shape(whole.getShape());
  offsets[kMode] = start;
  shape[kMode] = depth;
  Value part = takePart(builder, operand, offsets, shape);
  if (isa<TensorType>(part.getType()))
    return part;
  return LoadOp::create(builder, whole.clone(shape), part);
}

/// Goes one instruction deep at a time, so that few operands are in registers.
static void rewrite(MmaOp mma, Value variable) {
  ImplicitLocOpBuilder builder(mma.getLoc(), mma);
  RankedTensorType type = getPlainTileType(mma.getA());
  const MmaAtom &atom = *findMmaAtom(mma, MmaFamily::MmaSync);
  // Scales are few, and one word of them serves up to four instructions.
  SmallVector<Value, 2> allScales(mma.getScales());
  for (Value &scales : allScales)
    if (isa<ViewType>(scales.getType()))
      scales = LoadOp::create(builder, getPlainTileType(scales), scales);
  Value sum = GetOp::create(builder, variable);
  for (int64_t k = 0; k < type.getDimSize(1); k += atom.k) {
    Value a = takeStep(builder, mma.getA(), kModeOfA, k, atom.k);
    Value b = takeStep(builder, mma.getB(), kModeOfB, k, atom.k);
    SmallVector<Value, 2> scales;
    for (auto [all, kMode] :
         llvm::zip(allScales, std::array{kModeOfA, kModeOfB}))
      scales.push_back(takeStep(builder, all, kMode, k / atom.scale->block,
                                atom.getScalesPerRow()));
    sum = WarpMmaOp::create(builder, a, b, sum, scales, /*atom=*/StringAttr(),
                            mma.getUnsignedA(), mma.getUnsignedB());
  }
  SetOp::create(builder, variable, sum);
}

static LogicalResult rewrite(AccumulatorOp op) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  RankedTensorType type = getPlainTileType(op);
  Value variable =
      VariableOp::create(builder, builder.getType<VariableType>(type));
  SetOp::create(builder, variable,
                arith::ConstantOp::create(builder, builder.getZeroAttr(type)));

  for (Operation *user : llvm::to_vector(op->getUsers())) {
    ImplicitLocOpBuilder at(user->getLoc(), user);
    auto load = dyn_cast<LoadOp>(user);
    auto store = dyn_cast<StoreOp>(user);
    if (auto mma = dyn_cast<MmaOp>(user))
      rewrite(mma, variable);
    else if (load && load.getType() == type)
      load.replaceAllUsesWith(GetOp::create(at, variable).getResult());
    else if (store && store.getValue().getType() == type)
      SetOp::create(at, variable, store.getValue());
    else
      return user->emitError()
             << "an accumulator can only be used by MMAs, and by loads and "
                "stores of "
             << type;
    user->erase();
  }
  op.erase();
  return success();
}

/// The stages that `role` accesses asynchronously.
static DenseSet<Value> findBusyStages(RoleOp role) {
  DenseSet<Value> stages;
  role.walk([&](AccessOpInterface op) {
    for (const Access &access : op.getAccesses())
      if (runsInBackground(access.engine) &&
          isa<ViewType>(access.storage.getType()))
        stages.insert(ResolvedView::getLogical(access.storage)->stage);
  });
  return stages;
}

/// Where tcgen05 takes scales, mma.sync does not.
static LogicalResult verifyWarpsCanServe(const MmaChoice &choice) {
  for (MmaOp mma : choice.mmas) {
    if (findMmaAtom(mma, MmaFamily::MmaSync))
      continue;
    if (!choice.obstacle)
      return mma.emitError("this MMA needs tcgen05; run truchet-select-mma");
    const MmaObstacle &obstacle = *choice.obstacle;
    return emitError(obstacle.location)
           << "on " << getTarget(mma).name << " only tcgen05.mma takes scales, "
           << "which the MMA at "
           << describeLine(mma.getLoc(), obstacle.location)
           << " cannot be, because " << obstacle.cause << "; " << obstacle.cure;
  }
  return success();
}

LogicalResult truchet::useWarpMma(RoleOp role, ArrayRef<MmaChoice> choices) {
  SmallVector<AccumulatorOp> accumulators;
  for (const MmaChoice &choice : choices) {
    if (choice.family != MmaFamily::MmaSync)
      continue;
    if (failed(verifyWarpsCanServe(choice)))
      return failure();
    accumulators.push_back(choice.accumulator);
  }
  DenseSet<Value> wereBusy = findBusyStages(role);
  for (AccumulatorOp accumulator : accumulators)
    if (failed(rewrite(accumulator)))
      return failure();

  // With nothing left in flight, a lag would only keep a stage from its ring.
  DenseSet<Value> busy = findBusyStages(role);
  role.walk([&](ReleaseOp release) {
    if (wereBusy.contains(release.getStage()) &&
        !busy.contains(release.getStage()))
      release.setLag(0);
  });

  bool hasGroups =
      role.walk([](MmaOp) { return WalkResult::interrupt(); }).wasInterrupted();
  bool hasWgmma =
      llvm::is_contained(getMmaFamilies(getTarget(role)), MmaFamily::Wgmma);
  if (accumulators.empty() && (hasGroups || hasWgmma))
    return success();
  role.walk([&](WaitOp wait) {
    if (wait.getQueue() != Queue::Mma)
      return;
    // The youngest groups, which the author leaves pending, may be gone.
    if (hasGroups)
      wait.setPending(0);
    else
      wait.erase();
  });
  return success();
}
