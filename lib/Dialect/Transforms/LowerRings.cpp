//===- LowerRings.cpp - Rings to mbarriers --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An arrival releases only what is ordered before it in the arriving thread,
// and a thread that has not yet seen a phase must not be lapped. So each warp
// synchronizes and then arrives once. Where a role only feeds the stage to
// MMAs, the wait for those already orders the whole warpgroup, which arrives
// once.
//
// Each run of TMA loads announces its own bytes before it starts, so the total
// is right on every path. The phase cannot end early, since the holder's
// arrival is still to come.
//
//===----------------------------------------------------------------------===//

#include "ControlFlow.h"
#include "RingUses.h"
#include "truchet/Dialect/Transforms/Passes.h"

#include "llvm/ADT/MapVector.h"

namespace truchet {
#define GEN_PASS_DEF_LOWERRINGS
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

namespace {
/// The barriers at which one holder waits for the one before it.
struct Gate {
  Value barriers;
  /// The cluster's axes along which the waiting holder multicasts, and so needs
  /// its peers' stages to be free as well.
  SmallVector<int64_t> across;
  bool clusterScope = false;
};

/// A holder's next stage, and the parity that it waits for there.
struct Cursor {
  Value index, parity;
};
} // namespace

static Value constant(ImplicitLocOpBuilder &builder, int64_t value) {
  return arith::ConstantIntOp::create(builder, value, 32);
}

static Group getArrivingGroup(const Holding &holding) {
  bool onlyMmas = llvm::all_of(holding.uses, [](const Holding::Use &use) {
    return use.access.engine == Engine::Mma;
  });
  bool alwaysMmas = llvm::all_of(holding.acquires, [&](AcquireOp acquire) {
    return llvm::any_of(holding.uses, [&](const Holding::Use &use) {
      return use.stage == acquire.getStage() &&
             use.op->getBlock() == acquire->getBlock();
    });
  });
  return onlyMmas && alwaysMmas ? Group::Warpgroup : Group::Warp;
}

static FailureOr<Gate> createGate(RingOp ring, unsigned holder,
                                  ArrayRef<const Holding *> holdings) {
  std::array<int64_t, 3> cluster =
      ring->getParentOfType<KernelOp>().getCluster();
  unsigned previous = (holder + ring.getHolders() - 1) % ring.getHolders();
  Gate gate;
  int64_t arrivals = 0;
  for (const Holding *holding : holdings) {
    RoleOp role = holding->role;
    if (holding->holder == previous) {
      bool byWarp = getArrivingGroup(*holding) == Group::Warp;
      arrivals +=
          role.getCopies() * role.getWarps() / (byWarp ? 1 : warpsPerWarpgroup);
    }
    if (holding->holder != 0)
      gate.clusterScope |= holding->usesEngine(Engine::Threads);
    if (holding->holder != holder)
      continue;
    for (const Holding::Use &use : holding->uses) {
      auto copy = dyn_cast<CopyOp>(use.op);
      if (!copy || !copy.getMulticast() || cluster[*copy.getMulticast()] == 1)
        continue;
      if (holder != 0)
        return copy.emitError() << "only the first holder of ring '"
                                << ring.getName() << "' can multicast into it";
      gate.across.push_back(*copy.getMulticast());
    }
  }
  if (arrivals == 0)
    return ring.emitError()
           << "no role " << (previous == 0 ? "produces" : "consumes")
           << " the stages of ring '" << ring.getName() << "' (as holder "
           << previous << "), so the other roles would wait for ever";

  llvm::sort(gate.across);
  gate.across.erase(llvm::unique(gate.across), gate.across.end());
  gate.clusterScope &= !gate.across.empty();
  int64_t ctas = 1;
  for (int64_t axis : gate.across)
    ctas += cluster[axis] - 1;

  std::string name =
      (ring.getName() + (holder == 0 ? ".empty" : ".full")).str();
  if (holder > 1)
    name += std::to_string(holder);
  ImplicitLocOpBuilder builder(ring.getLoc(), ring);
  gate.barriers =
      BarriersOp::create(builder, builder.getType<BarriersType>(), name,
                         ring.getStages(), arrivals * ctas, nullptr);
  return gate;
}

/// Waits for the cursor's stage, returns its index, and moves the cursor on.
static Value acquire(ImplicitLocOpBuilder &builder, const Gate &gate,
                     Cursor cursor, int64_t stages, StringAttr reason = {}) {
  Value index = GetOp::create(builder, cursor.index);
  Value parity = GetOp::create(builder, cursor.parity);
  WaitPhaseOp::create(builder, gate.barriers, index, parity, gate.clusterScope,
                      /*shared_only=*/false, reason);

  Value one = constant(builder, 1);
  Value flipped = arith::XOrIOp::create(builder, parity, one);
  if (stages > 1) {
    Value next = arith::AddIOp::create(builder, index, one);
    Value wraps = arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, next,
                                        constant(builder, stages));
    SetOp::create(
        builder, cursor.index,
        arith::SelectOp::create(builder, wraps, constant(builder, 0), next));
    flipped = arith::SelectOp::create(builder, wraps, flipped, parity);
  }
  SetOp::create(builder, cursor.parity, flipped);
  return index;
}

static void signalNextHolder(const Holding &holding, const Gate &next) {
  llvm::MapVector<std::pair<Value, Block *>, SmallVector<CopyOp>> runs;
  for (const Holding::Use &use : holding.uses)
    if (auto copy = dyn_cast<CopyOp>(use.op);
        copy && copy.isLoad() && !copy.getBarriers())
      runs[{use.stage, copy->getBlock()}].push_back(copy);
  for (auto &[key, copies] : runs) {
    int64_t bytes = 0;
    for (CopyOp copy : copies) {
      bytes += copy.getBytes();
      copy.getBarriersMutable().assign(next.barriers);
      copy.getIndexMutable().assign(key.first);
    }
    ImplicitLocOpBuilder builder(copies.front().getLoc(), copies.front());
    // More than shared memory holds is refused when that is allocated.
    ExpectBytesOp::create(builder, next.barriers, key.first,
                          std::min(bytes, maxMbarrierCount));
  }

  Group group = getArrivingGroup(holding);
  for (ReleaseOp release : holding.releases) {
    ImplicitLocOpBuilder builder(release.getLoc(), release);
    if (group == Group::Warp)
      BarrierOp::create(builder, Group::Warp,
                        builder.getStringAttr(
                            "one lane releases the stage of '" +
                            RingOp(holding.ring).getName() + "' for its warp"));
    Value index = release->getOperand(0), present;
    if (holding.mayBeAbsent)
      present = arith::CmpIOp::create(builder, arith::CmpIPredicate::sge, index,
                                      constant(builder, 0));
    ArriveOp::create(builder, next.barriers, index, present, group, next.across,
                     next.clusterScope);
  }
}

static void waitForPreviousHolder(const Holding &holding, const Gate &gate) {
  RingOp ring = holding.ring;
  Block *body = RoleOp(holding.role).getBody();
  auto builder = ImplicitLocOpBuilder::atBlockBegin(ring.getLoc(), body);
  auto declare = [&](int64_t initial) -> Value {
    Value variable = VariableOp::create(
        builder, builder.getType<VariableType>(builder.getI32Type()));
    SetOp::create(builder, variable, constant(builder, initial));
    return variable;
  };
  // Parity 1 passes on a new barrier: the first holder starts with every stage.
  Cursor cursor{declare(0), declare(holding.holder == 0)};

  for (AcquireOp op : holding.acquires) {
    ImplicitLocOpBuilder at(op.getLoc(), op);
    op->getResult(0).replaceAllUsesWith(
        acquire(at, gate, cursor, ring.getStages()));
    op.erase();
  }
  if (gate.across.empty())
    return;
  builder.setInsertionPointToEnd(body);
  Value zero = constant(builder, 0), one = constant(builder, 1);
  auto drain = scf::ForOp::create(builder, zero,
                                  constant(builder, ring.getStages()), one);
  builder.setInsertionPointToStart(drain.getBody());
  acquire(
      builder, gate, cursor, ring.getStages(),
      builder.getStringAttr("peers release the stages of '" + ring.getName() +
                            "' in this CTA's memory, so it must outlive them"));
}

/// Makes every stage the i32 index of that stage, or -1 if it is absent.
static void replaceStagesByIndices(KernelOp kernel) {
  Type i32 = IntegerType::get(kernel.getContext(), 32);
  kernel.walk([&](Operation *op) {
    forEachCarried(op, [&](Value, Value to) {
      if (isa<StageType>(to.getType()))
        to.setType(i32);
    });
  });
  kernel.walk([&](Operation *op) {
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    if (isa<NoStageOp>(op)) {
      op->getResult(0).replaceAllUsesWith(constant(builder, -1));
    } else if (auto field = dyn_cast<FieldOp>(op)) {
      SmallVector<int64_t> sizes(field.getSource().getType().getShape());
      SmallVector<int64_t> offsets(sizes.size(), 0);
      sizes[0] = 1;
      offsets[0] = ShapedType::kDynamic;
      field.replaceAllUsesWith(
          SliceOp::create(builder, field.getType(), field.getSource(),
                          op->getOperand(0), ValueRange(), offsets, sizes,
                          ArrayRef<int64_t>{0})
              .getResult());
    } else if (!isa<ReleaseOp>(op)) {
      return;
    }
    op->erase();
  });
}

static LogicalResult lowerRings(KernelOp kernel) {
  FailureOr<RingUses> uses = RingUses::get(kernel);
  if (failed(uses))
    return failure();

  SmallVector<RingOp> rings(kernel.getOps<RingOp>());
  for (RingOp ring : rings) {
    SmallVector<const Holding *> holdings;
    for (const Holding &holding : uses->getHoldings())
      if (holding.ring == ring)
        holdings.push_back(&holding);
    if (holdings.empty())
      continue;
    SmallVector<Gate> gates;
    for (unsigned holder : llvm::seq(ring.getHolders())) {
      FailureOr<Gate> gate = createGate(ring, holder, holdings);
      if (failed(gate))
        return failure();
      gates.push_back(*gate);
    }
    for (const Holding *holding : holdings) {
      signalNextHolder(*holding, gates[(holding->holder + 1) % gates.size()]);
      waitForPreviousHolder(*holding, gates[holding->holder]);
    }
  }
  replaceStagesByIndices(kernel);
  for (RingOp ring : rings)
    if (ring.use_empty())
      ring.erase();
  return success();
}

namespace {
struct LowerRings : truchet::impl::LowerRingsBase<LowerRings> {
  void runOnOperation() override {
    if (failed(lowerRings(getOperation())))
      signalPassFailure();
  }
};
} // namespace
