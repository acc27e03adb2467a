//===- LowerRoles.cpp - Roles as branches on the warp ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// All the warps of a warpgroup must run one and the same setmaxnreg. So the
// kernel branches on whole warpgroups first, sets their registers, and only
// then separates the small roles that share one.
//
//===----------------------------------------------------------------------===//

#include "Utils/Emitter.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/IR/Remarks.h"

#include "llvm/ADT/BitVector.h"

namespace truchet {
#define GEN_PASS_DEF_LOWERROLES
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static bool waitsForCluster(Operation *op) {
  auto ptx = dyn_cast<InlinePtxOp>(op);
  return isa<ClusterSyncOp>(op) ||
         (ptx && ptx.getText().contains("barrier.cluster"));
}

namespace {
/// Hands out the CTA's numbered barriers that the author does not use.
class BarrierPool {
public:
  explicit BarrierPool(KernelOp kernel)
      : used(kernel.getTarget().namedBarriers) {
    kernel.walk([&](NamedBarrierOp op) { used.set(op.getId()); });
    // Without a cluster, ptxas's code for the cluster barrier uses barrier 0.
    if (llvm::product_of(kernel.getCluster()) == 1)
      kernel.walk([&](Operation *op) {
        if (waitsForCluster(op))
          used.set(0);
      });
  }

  /// The first of `count` consecutive numbers. Reports at `op` if none is left.
  FailureOr<int64_t> take(int64_t count, Operation *op) {
    // Barrier 0 also serves the kernel's start, so it is the last resort.
    int64_t size = used.size();
    for (int64_t attempt : llvm::seq<int64_t>(1, size + 1)) {
      int64_t first = attempt % size;
      if (first + count <= size &&
          used.find_first_in(first, first + count) < 0) {
        used.set(first, first + count);
        return first;
      }
    }
    return op->emitError()
           << "this needs " << count << " consecutive named barriers, but "
           << used.count() << " of the CTA's " << size
           << " are taken; use fewer roles, replicas or named barriers";
  }

private:
  llvm::BitVector used;
};

/// Lowers the ops that depend on their role. What they compute from the
/// thread's index is computed once, as the role starts and its warps converge.
class RoleLowering {
public:
  RoleLowering(RoleOp role, Value thread, Value warp, BarrierPool &pool);
  LogicalResult run();

private:
  void copySharedBase();
  LogicalResult lower(Operation *op);
  Value getThreadId(Operation *user);
  Value elect(Group group);
  LogicalResult sync(BarrierOp op);
  void inlineBody(EachWarpOp op);
  LogicalResult lowerTurn(Operation *op);
  void takeTurn(Emitter &emit);
  void passTurn(Emitter &emit);

  RoleOp role;
  BarrierPool &pool;
  Emitter early;
  Value threadId, warpId, copyId, lane;
  DenseMap<Group, Value> leaders;
  bool pinsThreadId = false;
  DenseMap<Block *, Value> pinnedThreadIds;
  /// The numbers of this copy's barriers.
  Value syncBarrier, turnBarrier, nextTurnBarrier;
};
} // namespace

RoleLowering::RoleLowering(RoleOp role, Value thread, Value warp,
                           BarrierPool &pool)
    : role(role), pool(pool), early(role) {
  early.setInsertionPointToStart(role.getBody());
  int64_t first = *role.getFirstWarp();
  warp = early.add(warp, -first);
  threadId = early.add(thread, -first * threadsPerWarp);
  warpId = warp;
  // With one copy the remainder changes nothing, but a mask tells LLVM the
  // range.
  if (role.getCopies() > 1 || llvm::isPowerOf2_64(role.getWarps())) {
    threadId = early.rem(threadId, role.getThreads());
    warpId = early.rem(warp, role.getWarps());
  }
  copyId = role.getCopies() > 1 ? early.div(warp, role.getWarps())
                                : early.constant(0);
  // New ops go before this one, which outlives all that is lowered.
  early.setInsertionPoint(early.constant(0).getDefiningOp());
}

/// Whether the warps of a role with few registers work alone in a loop. Such a
/// loop has many steps, each with addresses of its own.
static bool hasManyAddresses(RoleOp role) {
  auto stopInLoop = [](EachWarpOp op) {
    return op->getParentOfType<LoopLikeOpInterface>() ? WalkResult::interrupt()
                                                      : WalkResult::advance();
  };
  return role.getRegisters() && role.walk(stopInLoop).wasInterrupted();
}

/// LLVM would hoist all that follows from the index out of the loops, where it
/// would spill. Assembly stays where it is, so each block gets a copy by that.
Value RoleLowering::getThreadId(Operation *user) {
  if (!pinsThreadId || user->getBlock() == role.getBody())
    return threadId;
  Value &pinned = pinnedThreadIds[user->getBlock()];
  if (!pinned) {
    Emitter emit(user);
    emit.setInsertionPointToStart(user->getBlock());
    Value copy =
        emit.assembly("mov.b32 $0, $1;", "=r,r", emit.getI32Type(), threadId)
            .front();
    pinned = emit.rem(copy, role.getThreads());
  }
  return pinned;
}

Value RoleLowering::elect(Group group) {
  if (group == Group::Thread)
    return early.constant(1, early.getI1Type());
  if (!lane)
    lane = NVVM::ElectSyncOp::create(early, early.getI1Type(),
                                     /*membermask=*/nullptr);
  Value &leader = leaders[group];
  if (leader)
    return leader;
  if (group == Group::Warp)
    return leader = lane;
  Value warp =
      group == Group::Role ? warpId : early.rem(warpId, warpsPerWarpgroup);
  return leader = early.both(early.equals(warp, 0), lane);
}

static void waitAt(Emitter &emit, Value barrier, int64_t threads) {
  NVVM::BarrierOp::create(emit, Type(), barrier, emit.constant(threads),
                          /*reductionOp=*/nullptr,
                          /*reductionPredicate=*/nullptr);
}

static void arriveAt(Emitter &emit, Value barrier, int64_t threads) {
  NVVM::BarrierArriveOp::create(emit, barrier, emit.constant(threads));
}

LogicalResult RoleLowering::sync(BarrierOp op) {
  Emitter emit(op);
  if (op.getGroup() == Group::Warp || role.getWarps() == 1) {
    NVVM::SyncWarpOp::create(emit, emit.constant(-1));
    return success();
  }
  if (!syncBarrier) {
    FailureOr<int64_t> first = pool.take(role.getCopies(), op);
    if (failed(first))
      return failure();
    syncBarrier = early.add(copyId, *first);
  }
  waitAt(emit, syncBarrier, role.getThreads());
  return success();
}

void RoleLowering::inlineBody(EachWarpOp op) {
  Emitter emit(op);
  op.getBody()->getArgument(0).replaceAllUsesWith(warpId);
  Value takesPart = op.getWarps() == role.getWarps()
                        ? emit.constant(1, emit.getI1Type())
                        : emit.below(warpId, emit.constant(op.getWarps()));
  emit.when(takesPart, [&] {
    emit.getInsertionBlock()->getOperations().splice(
        emit.getInsertionPoint(), op.getBody()->getOperations());
  });
}

// Each copy waits at a barrier of its own, at which the one before it arrives.
void RoleLowering::takeTurn(Emitter &emit) {
  waitAt(emit, turnBarrier, 2 * role.getThreads());
}

void RoleLowering::passTurn(Emitter &emit) {
  arriveAt(emit, nextTurnBarrier, 2 * role.getThreads());
}

LogicalResult RoleLowering::lowerTurn(Operation *op) {
  int64_t copies = role.getCopies();
  if (copies == 1)
    return success();
  if (!turnBarrier) {
    FailureOr<int64_t> first = pool.take(copies, op);
    if (failed(first))
      return failure();
    turnBarrier = early.add(copyId, *first);
    nextTurnBarrier =
        early.add(early.rem(early.add(copyId, 1), copies), *first);
    // The last copy gives the first its first turn. The first takes the one
    // that is left over at the end, so that no barrier is left half full.
    early.when(early.equals(copyId, copies - 1), [&] { passTurn(early); });
    Emitter late(role);
    late.setInsertionPointToEnd(role.getBody());
    late.when(late.equals(copyId, 0), [&] { takeTurn(late); });
  }
  Emitter emit(op);
  if (isa<TakeTurnOp>(op))
    takeTurn(emit);
  else
    passTurn(emit);
  return success();
}

static SmallVector<Value> lowerInlinePtx(InlinePtxOp op) {
  SmallVector<std::string> constraints;
  for (Type type : op.getResultTypes())
    constraints.push_back(("=" + getRegisterConstraint(type)).str());
  for (Type type : op.getOperandTypes())
    constraints.push_back(getRegisterConstraint(type).str());
  constraints.emplace_back("~{memory}");
  return Emitter(op).assembly(op.getText(), llvm::join(constraints, ","),
                              op.getResultTypes(), op.getInputs());
}

static void lowerFence(FenceProxyOp op) {
  Emitter emit(op);
  if (op.getSpace() == Space::Global)
    NVVM::FenceProxyOp::create(emit, NVVM::ProxyKind::async_global, nullptr);
  else
    NVVM::FenceProxyOp::create(
        emit, NVVM::ProxyKind::async_shared,
        emit.getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
}

/// LLVM takes the intrinsic behind nvvm.griddepcontrol to touch no memory, and
/// may move a load above it.
static void lowerGridDependency(Operation *op) {
  Emitter(op).assembly(isa<WaitLaunchOp>(op)
                           ? "griddepcontrol.wait;"
                           : "griddepcontrol.launch_dependents;",
                       "~{memory}", {}, {});
}

LogicalResult RoleLowering::lower(Operation *op) {
  Emitter emit(op);
  auto replace = [&](ValueRange results) {
    op->replaceAllUsesWith(results);
    return success();
  };
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](ThreadIdOp) { return replace(getThreadId(op)); })
      .Case([&](WarpIdOp) { return replace(warpId); })
      .Case([&](CopyIdOp) { return replace(copyId); })
      .Case([&](ElectOp op) { return replace(elect(op.getGroup())); })
      .Case([&](InlinePtxOp op) { return replace(lowerInlinePtx(op)); })
      .Case([&](WorkItemOp) { return success(); })
      .Case([&](BarrierOp op) { return sync(op); })
      .Case([&](EachWarpOp op) {
        inlineBody(op);
        return success();
      })
      .Case<TakeTurnOp, PassTurnOp>([&](Operation *) { return lowerTurn(op); })
      .Case([&](NamedBarrierOp op) {
        (op.getArriveOnly() ? arriveAt : waitAt)(
            emit, emit.constant(op.getId()), op.getThreads());
        return success();
      })
      .Case([&](ClusterSyncOp) {
        if (op->getParentOfType<LoopLikeOpInterface>())
          addRemark(op->getLoc(), "fence",
                    "a barrier of the cluster takes a fence of the whole GPU "
                    "in each iteration; move it out of the loop");
        NVVM::ClusterArriveOp::create(emit, /*aligned=*/nullptr);
        NVVM::ClusterWaitOp::create(emit, /*aligned=*/nullptr);
        return success();
      })
      .Case<WaitLaunchOp, LaunchDependentsOp>([&](Operation *) {
        lowerGridDependency(op);
        return success();
      })
      .Case([&](FenceProxyOp op) {
        lowerFence(op);
        return success();
      })
      .Default([&](Operation *) {
        return op->emitError()
               << "'" << op->getName() << "' must be lowered before its role";
      });
}

/// Gives the role a uniform value of its own for shared memory's address.
void RoleLowering::copySharedBase() {
  SmallVector<SharedBaseOp> bases;
  role.walk([&](SharedBaseOp op) { bases.push_back(op); });
  if (bases.empty())
    return;
  Value own = UniformOp::create(early, SharedBaseOp::create(early));
  for (SharedBaseOp op : bases) {
    op.replaceAllUsesWith(own);
    op.erase();
  }
}

LogicalResult RoleLowering::run() {
  // A lone warp mostly issues TMA copies and MMAs, whose operands are uniform.
  // Larger roles gain more from an address that LLVM can fold.
  if (role.getWarps() == 1)
    copySharedBase();
  pinsThreadId = hasManyAddresses(role);
  SmallVector<Operation *> ops;
  role.walk([&](Operation *op) {
    if (op->hasTrait<InRole>())
      ops.push_back(op);
  });
  for (Operation *op : ops) {
    if (failed(lower(op)))
      return failure();
    op->erase();
  }
  return success();
}

static int64_t getEndWarp(RoleOp role) {
  return *role.getFirstWarp() + role.getWarps() * role.getCopies();
}

/// Runs `body` in the warps below `end`, and leaves `emit` where the others go.
static void split(Emitter &emit, Value warp, int64_t end, bool isLast,
                  function_ref<void()> body) {
  if (isLast)
    return body();
  auto branch = scf::IfOp::create(emit, emit.below(warp, emit.constant(end)),
                                  /*withElseRegion=*/true);
  emit.setInsertionPoint(branch.thenYield());
  body();
  emit.setInsertionPoint(branch.elseYield());
}

/// `roles` fill whole warpgroups together, and no fewer of them do.
static void enter(Emitter &emit, Value warp, ArrayRef<RoleOp> roles) {
  RoleOp first = roles.front();
  std::optional<uint64_t> atEntry =
      first->getParentOfType<KernelOp>().getEntryRegisters();
  emit.setLoc(first.getLoc());
  if (std::optional<uint64_t> registers = first.getRegisters())
    NVVM::SetMaxRegisterOp::create(emit, *registers,
                                   registers < atEntry
                                       ? NVVM::SetMaxRegisterAction::decrease
                                       : NVVM::SetMaxRegisterAction::increase);
  for (RoleOp role : roles)
    split(emit, warp, getEndWarp(role), role == roles.back(), [&] {
      emit.getInsertionBlock()->getOperations().splice(
          emit.getInsertionPoint(), role.getBody()->getOperations());
    });
}

static LogicalResult lowerRoles(KernelOp kernel) {
  auto roles = llvm::to_vector(kernel.getOps<RoleOp>());
  for (RoleOp role : roles)
    if (!role.getFirstWarp())
      return role.emitError(
          "the role has no warps yet; run truchet-assign-warps");
  llvm::sort(roles, [](RoleOp a, RoleOp b) {
    return a.getFirstWarp() < b.getFirstWarp();
  });

  Emitter emit(kernel);
  emit.setInsertionPointToEnd(&kernel.getRegion().front());
  Value thread = NVVM::ThreadIdXOp::create(emit, emit.getI32Type());
  Value warp = UniformOp::create(emit, emit.div(thread, threadsPerWarp));

  BarrierPool pool(kernel);
  for (RoleOp role : roles)
    if (failed(RoleLowering(role, thread, warp, pool).run()))
      return failure();

  for (ArrayRef<RoleOp> rest = roles; !rest.empty();) {
    size_t count = 1;
    while (count < rest.size() &&
           getEndWarp(rest[count - 1]) % warpsPerWarpgroup != 0)
      ++count;
    split(emit, warp, getEndWarp(rest[count - 1]), count == rest.size(),
          [&] { enter(emit, warp, rest.take_front(count)); });
    rest = rest.drop_front(count);
  }
  for (RoleOp role : roles)
    role.erase();
  return success();
}

namespace {
struct LowerRoles : truchet::impl::LowerRolesBase<LowerRoles> {
  void runOnOperation() override {
    if (failed(lowerRoles(getOperation())))
      signalPassFailure();
  }
};
} // namespace
