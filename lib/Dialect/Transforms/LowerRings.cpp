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
// One thread's tcgen05 MMAs run in order. So where a role passes a stage to
// itself, from such MMAs to others, it neither arrives nor waits.
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/ControlFlow.h"
#include "truchet/Dialect/Analysis/RingUses.h"
#include "truchet/Dialect/IR/Remarks.h"
#include "truchet/Dialect/IR/TensorMemory.h"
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
  /// Whether only the even CTA of a pair waits, for both.
  bool pair = false;
  bool clusterScope = false;
  /// Whether the arrivals have only their own CTA's shared memory to release.
  bool ownShared = false;
  /// Whether they also release global memory to their own CTA.
  bool ownCta = false;
  bool sharedOnly = true;
  /// Whether arrivals may come after the roles of this CTA have ended.
  bool needsDrain = false;
  /// Whether the order of MMAs hands the stages over. The barriers then serve
  /// only to wait for the last of those.
  bool inOrder = false;
};

/// A holder's next stage, and the parity that it waits for there.
struct Cursor {
  Value index, parity;
  /// Where the stages of the holder's copy of the ring start; null for zero.
  Value first;
};
} // namespace

static Value constant(ImplicitLocOpBuilder &builder, int64_t value) {
  return arith::ConstantIntOp::create(builder, value, 32);
}

static bool isPair(const Holding &holding) {
  return RoleOp(holding.role).getPair();
}

static bool steals(const Holding &holding) {
  return holding.usesEngine(
      [](Engine engine) { return engine == Engine::LaunchControl; });
}

/// The groups of threads that each arrive once, if the commit is not enough.
static std::optional<Group> getArrivingGroup(const Holding &holding) {
  if (holding.commits())
    return holding.usesOnly(completesByCommit) &&
                   RoleOp(holding.role).getWarps() == 1
               ? std::nullopt
               : std::optional(Group::Warp);
  bool onlyMmas = holding.usesOnly([](Engine engine) {
    return getInfo(engine).issuer == Issuer::Warpgroup;
  });
  bool alwaysMmas = llvm::all_of(holding.acquires, [&](AcquireOp acquire) {
    return llvm::any_of(holding.uses, [&](const Holding::Use &use) {
      return use.stage == acquire.getStage() &&
             use.op->getBlock() == acquire->getBlock();
    });
  });
  return onlyMmas && alwaysMmas ? Group::Warpgroup : Group::Warp;
}

/// The axes along which `holding` arrives in other CTAs too.
static SmallVector<int64_t> getArrivalAxes(const Holding &holding,
                                           const Gate &gate) {
  return isPair(holding) && !gate.pair ? SmallVector<int64_t>{0} : gate.across;
}

/// How often `holding` arrives at one barrier of `gate` in each phase.
static int64_t countArrivals(const Holding &holding, const Gate &gate) {
  RoleOp role = holding.role;
  int64_t each = holding.commits();
  if (std::optional<Group> group = getArrivingGroup(holding))
    each += role.getWarps() / (group == Group::Warp ? 1 : warpsPerWarpgroup);
  int64_t ctas = gate.pair ? 2 : 1;
  for (int64_t axis : gate.across)
    ctas += role->getParentOfType<KernelOp>().getCluster()[axis] - 1;
  return each * (holding.copy ? role.getCopies() : 1) *
         (isPair(holding) ? 1 : ctas);
}

static LogicalResult addMulticasts(Gate &gate, const Holding &holding) {
  auto kernel = holding.role->getParentOfType<KernelOp>();
  for (const Holding::Use &use : holding.uses) {
    auto op = dyn_cast<DeliveryOpInterface>(use.op);
    std::optional<Delivery> delivery = op ? op.getDelivery() : std::nullopt;
    if (!delivery || !delivery->multicast ||
        kernel.getCluster()[*delivery->multicast] == 1)
      continue;
    if (holding.holder != 0)
      return op.emitError()
             << "only the first holder of ring '"
             << RingOp(holding.ring).getName() << "' can multicast into it";
    if (usesPairs(kernel) && (isPair(holding) || !isa<StealOp>(op)))
      return op.emitError() << "a kernel with pairs cannot multicast copies, "
                               "nor steal work in a "
                               "pair's role; have each CTA load its own part";
    if (!llvm::is_contained(gate.across, *delivery->multicast))
      gate.across.push_back(*delivery->multicast);
  }
  llvm::sort(gate.across);
  return success();
}

static bool runInOrder(ArrayRef<const Holding *> arriving,
                       ArrayRef<const Holding *> waiting) {
  RoleOp role = arriving.front()->role;
  // Only the MMAs of one copy of a role are in order.
  auto isInSameCopy = [&](const Holding *holding) {
    return role.getCopies() == 1 ||
           (!holding->copy &&
            holding->isMirrored == arriving.front()->isMirrored);
  };
  auto onlyMultiplies = [&](const Holding *holding) {
    return holding->role == role && holding->commits() &&
           isInSameCopy(holding) && holding->usesOnly([](Engine engine) {
             return engine == Engine::TensorMma;
           });
  };
  return !waiting.empty() && llvm::all_of(arriving, onlyMultiplies) &&
         llvm::all_of(waiting, onlyMultiplies);
}

/// The arrivals in one phase, on which the ring's copies must agree.
static FailureOr<int64_t> countArrivals(RingOp ring,
                                        ArrayRef<const Holding *> arriving,
                                        const Gate &gate) {
  SmallVector<int64_t> counts(ring.getCopies(), 0);
  for (const Holding *holding : arriving)
    for (auto [copy, count] : llvm::enumerate(counts))
      if (holding->copy.value_or(copy) == int64_t(copy))
        count += countArrivals(*holding, gate);
  if (llvm::all_equal(counts))
    return counts.front();
  return ring.emitError() << "the replicas of ring '" << ring.getName()
                          << "' must be held alike, but as holder "
                          << arriving.front()->holder << " they get "
                          << describeShape(counts)
                          << " arrivals; use each replica, or separate rings";
}

/// A holder that reaches into its peers' stages waits for them all, and they
/// all wait for it.
static LogicalResult addPeers(Gate &gate, ArrayRef<const Holding *> holdings) {
  for (const Holding *holding : holdings) {
    for (const Holding::Use &use : holding->uses) {
      PeerOp peer = ResolvedView::getLogical(use.access.storage)->peer;
      if (!peer || llvm::is_contained(gate.across, int64_t(peer.getAxis())) ||
          peer->getParentOfType<KernelOp>().getCluster()[peer.getAxis()] == 1)
        continue;
      if (gate.pair || isPair(*holding))
        return use.op->emitError()
               << "a stage that is reached in other CTAs "
                  "cannot go to or from a pair's role alone";
      gate.across.push_back(peer.getAxis());
    }
  }
  llvm::sort(gate.across);
  return success();
}

static SmallVector<const Holding *>
selectHolder(ArrayRef<const Holding *> holdings, unsigned holder) {
  return llvm::filter_to_vector(
      holdings, [=](const Holding *each) { return each->holder == holder; });
}

static bool areAllPairs(ArrayRef<const Holding *> holdings) {
  return !holdings.empty() &&
         llvm::all_of(llvm::make_pointee_range(holdings), isPair);
}

/// A pair's role that is `holder` together with other roles waits only at the
/// even CTA's gate, but releases the odd CTA's stages too, and could lap them.
/// Returns whether the holder must therefore wait for both CTAs, and both for
/// it. A neighbour that has only pairs' roles keeps the CTAs in step already.
static bool joinsPair(RingOp ring, unsigned holder,
                      ArrayRef<const Holding *> holdings) {
  unsigned holders = ring.getHolders();
  auto hasOnlyPairs = [&](unsigned which) {
    return areAllPairs(selectHolder(holdings, which % holders));
  };
  SmallVector<const Holding *> together = selectHolder(holdings, holder);
  return llvm::any_of(llvm::make_pointee_range(together), isPair) &&
         !hasOnlyPairs(holder) && !hasOnlyPairs(holder + 1) &&
         !hasOnlyPairs(holder + holders - 1);
}

/// Unless only pairs' roles hold the stages `together`, each CTA has a gate of
/// its own for them, and some role must wait at the odd one's for each replica.
static LogicalResult verifyOddCtaWaits(RingOp ring,
                                       ArrayRef<const Holding *> together) {
  if (areAllPairs(together))
    return success();
  for (int64_t copy : llvm::seq<int64_t>(ring.getCopies())) {
    auto ofCopy = llvm::filter_to_vector(together, [=](const Holding *each) {
      return each->copy.value_or(copy) == copy;
    });
    if (areAllPairs(ofCopy))
      return ofCopy.front()->acquires.front()->emitError()
             << "a pair's role holds replica " << copy << " of ring '"
             << ring.getName()
             << "' alone, but other kinds of role hold other replicas; give "
                "the pair's role a ring of its own";
  }
  return success();
}

/// An access of `holding` to a peer's stage; null if it makes none.
static Operation *findPeerAccess(const Holding &holding) {
  for (const Holding::Use &use : holding.uses)
    if (ResolvedView::getLogical(use.access.storage)->peer)
      return use.op;
  return nullptr;
}

/// Whether the whole GPU has seen `op` before its role goes on.
static bool isAcquiringAtomic(Operation *op) {
  auto atomic = dyn_cast<AtomicOp>(op);
  return atomic && acquires(atomic.getOrder()) &&
         atomic.getScope() >= Scope::Gpu;
}

/// An op that may read global memory which the kernel writes, so that a ring's
/// hand-over may be what orders the two; null if there is none.
static Operation *findGlobalReader(KernelOp kernel) {
  Operation *reader = nullptr;
  llvm::MapVector<Value, Operation *> read;
  DenseSet<Value> written;
  // Acquiring atomics are in order among themselves without a hand-over's help.
  DenseSet<Value> unordered;
  kernel.walk([&](InlinePtxOp op) { reader = op; });
  kernel.walk([&](AccessOpInterface op) {
    for (const Access &access : op.getAccesses()) {
      auto type = dyn_cast<ViewType>(access.storage.getType());
      if (!type || type.getSpace() != Space::Global)
        continue;
      Value tensor = ResolvedView::getLogical(access.storage)->root;
      if (access.writes)
        written.insert(tensor);
      if (!isAcquiringAtomic(op))
        unordered.insert(tensor);
      if (!access.writes || isa<AtomicOp>(op))
        read.try_emplace(tensor, op);
    }
  });
  for (auto [tensor, op] : read)
    if (written.contains(tensor) && unordered.contains(tensor))
      return op;
  return reader;
}

/// Chooses the cheapest release for arrivals that publish ordinary accesses to
/// other CTAs. Only a fence of the whole GPU publishes them all.
static void chooseRelease(Gate &gate, RingOp ring, unsigned holder,
                          ArrayRef<const Holding *> holdings) {
  Operation *peerAccess = nullptr;
  // Whether the author has CTAs hold the stages together. A multicast only
  // keeps a peer from overwriting a stage, and promises no other order.
  bool joinsCtas = false;
  for (const Holding *holding : holdings) {
    Operation *access = findPeerAccess(*holding);
    joinsCtas |= access || isPair(*holding);
    if (access && holding->holder != holder)
      peerAccess = access;
  }
  Operation *reader = findGlobalReader(ring->getParentOfType<KernelOp>());
  gate.ownShared = !peerAccess && !(reader && joinsCtas);
  gate.ownCta = gate.ownShared && reader;
  if (gate.ownShared)
    return;

  std::string cause =
      describeLine((peerAccess ? peerAccess : reader)->getLoc(), ring.getLoc());
  cause += peerAccess ? " reaches into a peer's stage; give that field a ring "
                        "of its own, and use it outside the inner loop"
                      : " may read global memory that another CTA has written "
                        "before its release; write the result to another "
                        "tensor, and use no inline PTX";
  addRemark(ring.getLoc(), "fence",
            "each release of a stage of '" + ring.getName() +
                "' takes a fence of the whole GPU, because " + cause);
}

static LogicalResult reportMissingHolder(RingOp ring, unsigned holder,
                                         ArrayRef<const Holding *> holdings) {
  auto getVerb = [](unsigned which) {
    return which == 0 ? "produces" : "consumes";
  };
  InFlightDiagnostic error = ring.emitError() << "no role " << getVerb(holder)
                                              << " the stages of ring '"
                                              << ring.getName() << "'";
  if (ring.getHolders() > 2)
    error << " at place " << holder + 1 << " of its path";
  error << ", so the other roles would wait for ever";
  for (const Holding *holding : holdings)
    error.attachNote(holding->acquires.front()->getLoc())
        << "role '" << RoleOp(holding->role).getName() << "' "
        << getVerb(holding->holder) << " them here";
  return error;
}

static FailureOr<Gate> createGate(RingOp ring, unsigned holder,
                                  ArrayRef<const Holding *> holdings) {
  unsigned previous = (holder + ring.getHolders() - 1) % ring.getHolders();
  SmallVector<const Holding *> waiting = selectHolder(holdings, holder),
                               arriving = selectHolder(holdings, previous);
  if (arriving.empty())
    return reportMissingHolder(ring, previous, holdings);

  Gate gate;
  gate.pair = areAllPairs(waiting);
  gate.sharedOnly = !ring.getBuffers().empty() &&
                    llvm::none_of(ring.getBuffers(), isInTensorMemory);
  for (const Holding *holding : waiting) {
    if (failed(addMulticasts(gate, *holding)))
      return failure();
    if (isPair(*holding) && holding->commits() && !gate.pair)
      return RoleOp(holding->role).emitError()
             << "a pair's MMAs use the stages of ring '" << ring.getName()
             << "' in both CTAs, so no other kind of role may hold them at the "
                "same time";
  }
  if (failed(verifyOddCtaWaits(ring, arriving)))
    return failure();
  // One CTA's request answers all, so nothing else would keep a consumer from
  // releasing the stage in a peer that has not yet taken it.
  if (ring->getParentOfType<KernelOp>().getCluster()[0] > 1 &&
      llvm::any_of(llvm::make_pointee_range(arriving), steals))
    gate.across = {0};
  if (failed(addPeers(gate, waiting)) || failed(addPeers(gate, arriving)))
    return failure();
  if (!llvm::is_contained(gate.across, 0) &&
      (joinsPair(ring, holder, holdings) ||
       joinsPair(ring, previous, holdings)))
    gate.across.insert(gate.across.begin(), 0);
  FailureOr<int64_t> arrivals = countArrivals(ring, arriving, gate);
  if (failed(arrivals))
    return failure();
  bool remote = gate.pair || !gate.across.empty();
  for (const Holding *holding : arriving) {
    remote |= isPair(*holding);
    gate.needsDrain |= holding->commits();
  }
  // Arrivals from another CTA publish ordinary accesses only at the cluster's
  // scope.
  gate.clusterScope =
      remote && llvm::any_of(holdings, [&](const Holding *holding) {
        return holding->holder != holder && !holding->usesOnly(usesAsyncProxy);
      });
  if (gate.clusterScope)
    chooseRelease(gate, ring, holder, holdings);
  gate.needsDrain = holder == 0 && (gate.needsDrain || remote);
  if (runInOrder(arriving, waiting)) {
    gate = Gate{.sharedOnly = false, .inOrder = true};
    arrivals = 1;
  }

  std::string name =
      (ring.getName() + (holder == 0 ? ".empty" : ".full")).str();
  if (holder > 1)
    name += std::to_string(holder);
  ImplicitLocOpBuilder builder(ring.getLoc(), ring);
  gate.barriers =
      BarriersOp::create(builder, builder.getType<BarriersType>(), name,
                         ring.getStages() * ring.getCopies(), *arrivals,
                         /*offset=*/nullptr, gate.pair);
  return gate;
}

/// Waits for the cursor's stage, returns its index, and moves the cursor on.
static Value acquire(ImplicitLocOpBuilder &builder, const Gate &gate,
                     Cursor cursor, int64_t stages, StringAttr reason = {}) {
  Value index = GetOp::create(builder, cursor.index);
  Value parity = GetOp::create(builder, cursor.parity);
  Value stage = index;
  if (cursor.first)
    stage = arith::AddIOp::create(builder, cursor.first, index);
  if (!gate.inOrder)
    WaitPhaseOp::create(builder, gate.barriers, stage, parity,
                        gate.clusterScope, gate.sharedOnly, reason);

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
  return stage;
}

static void announceBytes(const Holding &holding, const Gate &next) {
  llvm::MapVector<std::pair<Value, Block *>, SmallVector<DeliveryOpInterface>>
      runs;
  for (const Holding::Use &use : holding.uses)
    if (auto op = dyn_cast<DeliveryOpInterface>(use.op); op && op.getDelivery())
      runs[{use.stage, op->getBlock()}].push_back(op);
  for (auto &[key, ops] : runs) {
    int64_t bytes = 0;
    for (DeliveryOpInterface op : ops) {
      bytes += op.getDelivery()->bytes;
      op.signal(next.barriers, key.first);
    }
    ImplicitLocOpBuilder builder(ops.front().getLoc(), ops.front());
    // More than shared memory holds is refused when that is allocated.
    ExpectBytesOp::create(builder, next.barriers, key.first,
                          std::min(bytes, maxMbarrierCount));
  }
}

static void signalNextHolder(const Holding &holding, const Gate &next) {
  std::optional<Group> group = getArrivingGroup(holding);
  SmallVector<int64_t> across = getArrivalAxes(holding, next);
  for (ReleaseOp release : holding.releases) {
    ImplicitLocOpBuilder builder(release.getLoc(), release);
    if (group != Group::Warpgroup)
      BarrierOp::create(builder, Group::Warp,
                        builder.getStringAttr(
                            "one lane releases the stage of '" +
                            RingOp(holding.ring).getName() + "' for its warp"));
    Value index = release->getOperand(0), present;
    if (holding.mayBeAbsent)
      present = arith::CmpIOp::create(builder, arith::CmpIPredicate::sge, index,
                                      constant(builder, 0));
    if (group)
      ArriveOp::create(builder, next.barriers, index, present, *group, across,
                       next.clusterScope, next.ownShared, next.ownCta);
    if (!holding.commits())
      continue;
    if (present)
      builder.setInsertionPoint(
          scf::IfOp::create(builder, present).thenYield());
    CommitOp::create(builder, next.barriers, index, across);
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
  if (!holding.copy) {
    Value copy = CopyIdOp::create(builder);
    if (holding.isMirrored)
      copy = arith::SubIOp::create(
          builder, constant(builder, ring.getCopies() - 1), copy);
    cursor.first = arith::MulIOp::create(builder, copy,
                                         constant(builder, ring.getStages()));
  } else if (*holding.copy != 0) {
    cursor.first = constant(builder, *holding.copy * ring.getStages());
  }

  for (AcquireOp op : holding.acquires) {
    ImplicitLocOpBuilder at(op.getLoc(), op);
    op->getResult(0).replaceAllUsesWith(
        acquire(at, gate, cursor, ring.getStages()));
    op.erase();
  }
  builder.setInsertionPointToEnd(body);
  if (gate.inOrder) {
    Value zero = constant(builder, 0);
    Value index = cursor.first ? cursor.first : zero;
    CommitOp::create(builder, gate.barriers, index);
    WaitPhaseOp::create(builder, gate.barriers, index, zero,
                        /*cluster_scope=*/false, /*shared_only=*/false,
                        builder.getStringAttr("MMAs may still use '" +
                                              ring.getName() +
                                              "' as the role ends"));
  }
  if (!gate.needsDrain)
    return;
  Value zero = constant(builder, 0), one = constant(builder, 1);
  auto drain = scf::ForOp::create(builder, zero,
                                  constant(builder, ring.getStages()), one);
  builder.setInsertionPointToStart(drain.getBody());
  acquire(builder, gate, cursor, ring.getStages(),
          builder.getStringAttr(
              "peers or MMAs release the stages of '" + ring.getName() +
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
      const Gate &next = gates[(holding->holder + 1) % gates.size()];
      announceBytes(*holding, next);
      if (!next.inOrder)
        signalNextHolder(*holding, next);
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
