//===- RingUses.cpp - Who does what with a ring ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/RingUses.h"

#include "truchet/Dialect/Analysis/ControlFlow.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace truchet;

bool Holding::commits() const { return usesEngine(completesByCommit); }

const Holding *RingUses::lookup(Value stage) const {
  auto found = holdingOfStage.find(stage);
  return found == holdingOfStage.end() ? nullptr : &holdings[found->second];
}

FailureOr<RingUses> RingUses::get(KernelOp kernel) {
  RingUses result;
  llvm::EquivalenceClasses<Value> carried;
  // One `no_stage` may start the loops of several rings, so it joins no group.
  SmallVector<Value> absent;
  kernel.walk([&](Operation *op) {
    forEachCarried(op, [&](Value from, Value to) {
      if (from.getDefiningOp<NoStageOp>())
        absent.push_back(to);
      else if (isa<StageType>(from.getType()))
        carried.unionSets(from, to);
    });
  });

  WalkResult walk = kernel.walk([&](AcquireOp acquire) -> WalkResult {
    Holding key{acquire.getRing().getDefiningOp<RingOp>(),
                unsigned(acquire.getHolder()),
                acquire->getParentOfType<RoleOp>(),
                acquire.getCopy() ? getConstantIntValue(acquire.getCopy()) : 0};
    key.isMirrored = !key.copy && !acquire.getCopy().getDefiningOp<CopyIdOp>();
    auto *holding = llvm::find_if(result.holdings, [&](const Holding &other) {
      return other.ring == key.ring && other.holder == key.holder &&
             other.role == key.role && other.copy == key.copy &&
             other.isMirrored == key.isMirrored;
    });
    if (holding == result.holdings.end())
      holding = &result.holdings.emplace_back(key);
    holding->acquires.push_back(acquire);
    unsigned index = holding - result.holdings.begin();
    carried.insert(acquire.getStage());
    for (Value stage : carried.members(acquire.getStage())) {
      holding->mayBeAbsent |= llvm::is_contained(absent, stage);
      if (result.holdingOfStage.try_emplace(stage, index).first->second !=
          index)
        return acquire.emitError()
               << "this stage of ring '" << key.ring.getName()
               << "' is carried under the same name as one of another ring or "
                  "holder; give each its own";
    }
    return success();
  });
  if (walk.wasInterrupted())
    return failure();

  auto find = [&](Value stage) {
    return const_cast<Holding *>(result.lookup(stage));
  };
  walk = kernel.walk([&](Operation *op) -> WalkResult {
    if (auto release = dyn_cast<ReleaseOp>(op))
      if (Holding *holding = find(release.getStage()))
        holding->releases.push_back(release);
    if (auto field = dyn_cast<FieldOp>(op)) {
      Holding *holding = find(field.getStage());
      if (!holding ||
          !llvm::is_contained(holding->ring.getBuffers(), field.getSource()))
        return field.emitError()
               << "this buffer is not a field of the stage's ring";
    }
    if (auto accessing = dyn_cast<AccessOpInterface>(op))
      for (const Access &access : accessing.getAccesses())
        if (isa<ViewType>(access.storage.getType()))
          if (Value stage = ResolvedView::getLogical(access.storage)->stage)
            find(stage)->uses.push_back({op, access, stage});
    return success();
  });
  if (walk.wasInterrupted())
    return failure();
  return result;
}
