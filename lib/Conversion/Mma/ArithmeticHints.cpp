//===- ArithmeticHints.cpp - Arithmetic round MMAs ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Mma/ArithmeticHints.h"

#include "Utils/Emitter.h"

using namespace mlir;
using namespace truchet;

static bool isArithmetic(Operation *op) {
  if (auto assembly = dyn_cast<LLVM::InlineAsmOp>(op))
    return !assembly.getHasSideEffects();
  return isa<LLVM::CallIntrinsicOp>(op) ||
         (op->hasTrait<OpTrait::Elementwise>() && !isa<arith::BitcastOp>(op));
}

/// The f32 values that are computed between the latest MMA or wait and `wait`,
/// while an MMA runs, and are still needed afterwards.
static SmallVector<Value> findOverlappedValues(Operation *wait) {
  auto isUsedLater = [&](Operation *user) {
    user = wait->getBlock()->findAncestorOpInBlock(*user);
    return user && wait->isBeforeInBlock(user);
  };
  SmallVector<Value> values;
  for (Operation *op = wait->getPrevNode();
       op &&
       !isa<NVVM::WgmmaGroupSyncAlignedOp, NVVM::WgmmaWaitGroupSyncOp>(op);
       op = op->getPrevNode())
    if (isArithmetic(op) && op->getNumResults() == 1 &&
        op->getResult(0).getType().isF32() &&
        llvm::any_of(op->getUsers(), isUsedLater))
      values.push_back(op->getResult(0));
  std::reverse(values.begin(), values.end());
  return values;
}

/// Starts a new block, across whose start ptxas moves no arithmetic. It follows
/// a loop that ptxas cannot prove never to repeat. The barrier, which costs a
/// NOP, stops it from removing the loop as empty. After one such loop ptxas
/// knows its condition to be false, so each tests for an impossible size of its
/// own: LLVM numbers the copies of `${:uid}` from zero.
static void startBlock(Operation *before) {
  Emitter(before).updateInPlace(
      "{\n\t.reg .b32 bytes;\n\t.reg .pred never;\nOVERLAP:\n"
      "\tmov.u32 bytes, %dynamic_smem_size;\n"
      "\tsetp.eq.s32 never, bytes, -${:uid};\n"
      "\tbar.warp.sync -1;\n\t@never bra.uni OVERLAP;\n\t}",
      {}, {});
}

/// LLVM would sink the arithmetic to its uses, and ptxas would hoist the wait
/// to the top of its block.
void truchet::keepOverlap(KernelOp kernel) {
  SmallVector<std::pair<Operation *, SmallVector<Value>>> overlaps;
  kernel.walk([&](NVVM::WgmmaWaitGroupSyncOp wait) {
    overlaps.emplace_back(wait, findOverlappedValues(wait));
  });
  for (const auto &[wait, values] : overlaps) {
    if (values.empty())
      continue;
    Emitter(wait).updateInPlace("", {}, values);
    startBlock(wait);
  }
}

/// Whether `op` starts a wgmma or a load from tensor memory, or holds one. Both
/// fill registers with new sums.
static bool fetchesSums(Operation *op) {
  WalkResult result = op->walk([](Operation *inner) {
    return isa<NVVM::WgmmaFenceAlignedOp, NVVM::Tcgen05LdOp>(inner)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  return result.wasInterrupted();
}

static bool fillsRegister(Value value) {
  return isa<FloatType>(getElementTypeOrSelf(value)) &&
         (isa<VectorType>(value.getType()) || value.getType().isF32());
}

/// Whether `value` is made by arithmetic on floats that fill whole registers.
static bool isFloatResult(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa<NVVM::ConvertF32x2ToF16x2Op, NVVM::ConvertF32x2ToBF16x2Op>(op))
    return true;
  if (isa<LLVM::InsertElementOp>(op))
    return !op->getOperand(0).getDefiningOp<LLVM::PoisonOp>() &&
           getElementTypeOrSelf(value).getIntOrFloatBitWidth() == 16 &&
           llvm::any_of(op->getOperands(), [](Value operand) {
             return operand.getDefiningOp<arith::TruncFOp>();
           });
  return isArithmetic(op) && fillsRegister(value);
}

/// Whether `value` is used after `op`, and nothing up to there holds it in
/// place. A value that is only moved into or out of a pair is followed through
/// that.
static bool isNeededOnlyAfter(Value value, Operation *op) {
  bool isNeeded = false;
  for (SmallVector<Value> work = {value}; !work.empty();) {
    for (Operation *user : work.pop_back_val().getUsers()) {
      Operation *outer = op->getBlock()->findAncestorOpInBlock(*user);
      if (op->isBeforeInBlock(outer))
        isNeeded = true;
      else if (isa<LLVM::InsertElementOp, LLVM::ExtractElementOp>(outer))
        work.push_back(outer->getResult(0));
      else if (outer == user && !isArithmetic(user) && !isPure(user))
        return false;
    }
  }
  return isNeeded;
}

/// A float, or a pair of them as an integer, for an operand of assembly.
static Value toRegister(Emitter &emit, Value value) {
  auto pair = dyn_cast<VectorType>(value.getType());
  if (!pair)
    return value;
  int64_t bits = pair.getNumElements() * pair.getElementTypeBitWidth();
  return LLVM::BitcastOp::create(emit, emit.getIntegerType(bits), value);
}

/// Uses `values` here, without an instruction.
static void pin(Operation *before, ArrayRef<Value> values) {
  Emitter emit(before);
  emit.updateInPlace("", {}, llvm::map_to_vector(values, [&](Value value) {
                       return toRegister(emit, value);
                     }));
}

/// What each thread that runs `op` may use.
static int64_t getRegisterBudget(Operation *op) {
  auto kernel = op->getParentOfType<KernelOp>();
  for (; op != kernel; op = op->getParentOp())
    for (auto change : op->getBlock()->getOps<NVVM::SetMaxRegisterOp>())
      return change.getRegCount();
  const Target &target = kernel.getTarget();
  int64_t threads =
      llvm::alignTo(kernel.getThreads().value_or(1), threadsPerWarpgroup);
  return kernel.getEntryRegisters().value_or(std::min<int64_t>(
      target.registersPerSm / threads, target.maxRoleRegisters));
}

/// The floats, or pairs of them, that are in registers just after `point`.
static int64_t countLiveFloats(Operation *point) {
  int64_t live = 0;
  bool isRepeated = false;
  for (Operation *op = point; !isa<KernelOp>(op); op = op->getParentOp()) {
    Block *block = op->getBlock();
    auto isLater = [&](Operation *user) {
      user = block->findAncestorOpInBlock(*user);
      return op->isBeforeInBlock(user) || (user == op && isRepeated);
    };
    auto isLive = [&](Value value) {
      return isa<FloatType>(getElementTypeOrSelf(value)) &&
             llvm::any_of(value.getUsers(), isLater);
    };
    live += llvm::count_if(block->getArguments(), isLive);
    for (Operation &earlier :
         llvm::make_range(block->begin(), op->getIterator()))
      if (!earlier.hasTrait<OpTrait::ConstantLike>() &&
          !isa<LLVM::PoisonOp>(earlier))
        live += llvm::count_if(earlier.getResults(), isLive);
    isRepeated |= isa<LoopLikeOpInterface>(op->getParentOp());
  }
  return live;
}

/// Whether `count` more registers are free while the MMA after `fence` runs.
static bool hasRoomUnder(Operation *fence, int64_t count) {
  // Fewer are not worth a hint, and as many go to addresses and counters.
  constexpr int64_t few = 16;
  if (count < few)
    return true;
  Operation *commit = fence;
  while (commit->getNextNode() && !isa<NVVM::WgmmaGroupSyncAlignedOp>(commit))
    commit = commit->getNextNode();
  return countLiveFloats(commit) + count + few <= getRegisterBudget(fence);
}

/// LLVM sinks arithmetic to its uses. So each result that is computed before an
/// MMA, and not used until after it, gets a use before it.
static void preventSinking(KernelOp kernel) {
  SmallVector<std::pair<Operation *, SmallVector<Value>>> pins;
  kernel.walk([&](Block *block) {
    SmallVector<Value> computed;
    for (Operation &op : *block) {
      if (op.getNumResults() == 1 && isFloatResult(op.getResult(0)))
        computed.push_back(op.getResult(0));
      if (computed.empty() || !fetchesSums(&op))
        continue;
      llvm::erase_if(computed, [&](Value value) {
        return !isNeededOnlyAfter(value, &op);
      });
      if (!computed.empty())
        pins.emplace_back(&op, std::exchange(computed, {}));
    }
  });
  for (const auto &[op, values] : pins) {
    pin(op, values);
    // ptxas moves arithmetic under an MMA too, which pays while there is room.
    if (isa<NVVM::WgmmaFenceAlignedOp>(op) && !hasRoomUnder(op, values.size()))
      startBlock(op);
  }
}

/// LLVM hoists what a loop does not change, however many registers the results
/// then take under the loop's MMAs. So where they do not fit, their operands
/// pass through assembly in the loop.
static void preventHoisting(LoopLikeOpInterface loop) {
  SmallVector<Operation *> fences;
  loop->walk([&](NVVM::WgmmaFenceAlignedOp op) { fences.push_back(op); });
  if (fences.empty())
    return;

  SetVector<Operation *> invariant;
  auto isInvariant = [&](Value value) {
    return loop.isDefinedOutsideOfLoop(value) ||
           invariant.contains(value.getDefiningOp());
  };
  loop->walk([&](Operation *op) {
    if (op->getNumResults() == 1 && op->getNumRegions() == 0 &&
        (isPure(op) || isArithmetic(op)) &&
        llvm::all_of(op->getOperands(), isInvariant))
      invariant.insert(op);
  });
  auto isHoisted = [&](Operation *op) { return invariant.contains(op); };
  auto isKept = [&](Value value) {
    return !llvm::all_of(value.getUsers(), isHoisted);
  };
  auto entersLoop = [&](Value value) {
    return loop.isDefinedOutsideOfLoop(value) && fillsRegister(value) &&
           !matchPattern(value, m_Constant());
  };
  int64_t results = 0;
  DenseSet<Value> freed;
  for (Operation *op : invariant) {
    results += isFloatResult(op->getResult(0)) && isKept(op->getResult(0));
    for (Value operand : op->getOperands())
      if (entersLoop(operand) && !isKept(operand))
        freed.insert(operand);
  }
  if (llvm::all_of(fences, [&](Operation *fence) {
        return hasRoomUnder(fence, results - int64_t(freed.size()));
      }))
    return;

  // ptxas would still compute them all at the top of their block.
  llvm::for_each(fences, startBlock);
  SmallVector<Operation *> waits;
  loop->walk([&](NVVM::WgmmaWaitGroupSyncOp op) { waits.push_back(op); });
  for (Operation *wait : waits)
    startBlock(wait->getNextNode());
  DenseMap<std::pair<Value, Block *>, Value> copies;
  for (Operation *op : invariant)
    for (OpOperand &use : op->getOpOperands()) {
      Value value = use.get();
      if (!entersLoop(value))
        continue;
      Value &copy = copies[{value, op->getBlock()}];
      if (!copy) {
        Emitter emit(op);
        copy = emit.updateInPlace("", toRegister(emit, value), {}).front();
        copy = emit.createOrFold<LLVM::BitcastOp>(value.getType(), copy);
      }
      use.set(copy);
    }
}

void truchet::keepArithmetic(KernelOp kernel) {
  preventSinking(kernel);
  kernel.walk(preventHoisting);
}
