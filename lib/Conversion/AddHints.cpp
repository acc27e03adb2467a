//===- AddHints.cpp - Workarounds for ptxas and LLVM ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The lowerings emit the plainest code that is right. This pass rewrites the
// parts of it that ptxas or LLVM would compile badly. No hint changes a result,
// so each can be turned off, to see whether a newer tool still needs it.
//
// The pass runs last, on the scalar code of one thread, so that no other pass
// has to see through the assembly that it adds.
//
//===----------------------------------------------------------------------===//

#include "Mma/ArithmeticHints.h"
#include "Utils/Emitter.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/Analysis/RegisterPressure.h"

#include "llvm/ADT/StringExtras.h"

namespace truchet {
#define GEN_PASS_DEF_ADDHINTS
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static constexpr int64_t allLanes = -1;

static void replace(Operation *op, Value value) {
  op->getResult(0).replaceAllUsesWith(value);
  op->erase();
}

//===----------------------------------------------------------------------===//
// Uniform registers
//===----------------------------------------------------------------------===//

/// The uniform ops whose operands follow from an op that `isSource` accepts,
/// with no other uniform op on the way.
static SmallVector<UniformOp>
findUniformOps(KernelOp kernel, function_ref<bool(Operation *)> isSource) {
  auto stopAtSource = [&](Operation *op) {
    return isSource(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  auto followsFromSource = [&](Value value) {
    SetVector<Value> values;
    values.insert(value);
    for (size_t next = 0; next < values.size(); ++next) {
      Operation *op = values[next].getDefiningOp();
      if (!op || isa<UniformOp>(op))
        continue;
      if (op->walk(stopAtSource).wasInterrupted())
        return true;
      values.insert_range(op->getOperands());
    }
    return false;
  };
  SmallVector<UniformOp> found;
  kernel.walk([&](UniformOp op) {
    if (followsFromSource(op.getValue()))
      found.push_back(op);
  });
  return found;
}

static bool isLoad(Operation *op) {
  // A load that an edge may cut is predicated assembly.
  auto assembly = dyn_cast<LLVM::InlineAsmOp>(op);
  return assembly ? assembly.getAsmString().contains(" ld.")
                  : isa<LLVM::LoadOp>(op);
}

/// ptxas drops a shuffle of a value that it knows the lanes to agree on, but a
/// reduction over the warp stays, and ends in a uniform register.
static void reduceOverWarp(UniformOp op) {
  Emitter emit(op);
  op.getValueMutable().set(NVVM::ReduxOp::create(
      emit, emit.getI32Type(), op.getValue(),
      emit.getAttr<NVVM::ReduxKindAttr>(NVVM::ReduxKind::MAX),
      emit.constant(allLanes)));
}

/// ptxas keeps a loaded value in each thread's registers, and with it the loop
/// counters and descriptors that follow from it.
static void reduceLoadedValues(KernelOp kernel) {
  llvm::for_each(findUniformOps(kernel, isLoad), reduceOverWarp);
}

/// ptxas computes shared memory's address once for all roles. If any of them
/// wants it in each thread's registers, all get it there, and then copy it to a
/// uniform register for every TMA copy and MMA.
static void reduceSharedBase(KernelOp kernel) {
  kernel.walk([](UniformOp op) {
    if (op.getValue().getDefiningOp<SharedBaseOp>())
      reduceOverWarp(op);
  });
}

/// ptxas does not see that a warp's threads agree on `tid / 32`, but it keeps
/// what follows from a shuffle of one lane in uniform registers.
static void shuffleWarpIndex(KernelOp kernel) {
  for (UniformOp op :
       findUniformOps(kernel, llvm::IsaPred<NVVM::ThreadIdXOp>)) {
    Emitter emit(op);
    Value lanes = emit.constant(allLanes);
    Value source = emit.constant(0);
    Value clamp = emit.constant(threadsPerWarp - 1);
    op.getValueMutable().set(
        NVVM::ShflOp::create(emit, emit.getI32Type(), lanes, op.getValue(),
                             source, clamp, NVVM::ShflKind::idx, nullptr));
  }
}

/// Where a branch ends the arm of one that has results, LLVM would join both
/// at once and copy the results on each path. If only some threads take the
/// inner branch, ptxas then holds them, and all that follows from them, to
/// differ among threads. Empty assembly makes the threads meet first.
static void separateJoins(KernelOp kernel) {
  kernel.walk([](scf::YieldOp yield) {
    if (yield.getResults().empty() || !isa<scf::IfOp>(yield->getParentOp()))
      return;
    Operation *last = yield->getPrevNode();
    while (last && isMemoryEffectFree(last))
      last = last->getPrevNode();
    if (isa_and_present<scf::IfOp>(last) && last->use_empty())
      Emitter(yield).assembly("", "", {}, {});
  });
}

/// ptxas unrolls a loop of a few trips, branches and all. The copies' addresses
/// then compete for uniform registers, even with the other roles' loops. An
/// author who wants a loop unrolled has Python do it.
static void keepLoops(KernelOp kernel) {
  MLIRContext *context = kernel.getContext();
  auto never = LLVM::LoopUnrollAttr::get(
      context, /*disable=*/BoolAttr::get(context, true), {}, {}, {}, {}, {},
      {});
  auto annotation = LLVM::LoopAnnotationAttr::get(
      context, {}, {}, {}, never, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {});
  auto hasTwoArms = [](scf::IfOp branch) { return branch.elseBlock(); };
  kernel.walk([&](scf::ForOp loop) {
    if (loop.getStaticTripCount() &&
        llvm::any_of(loop.getOps<scf::IfOp>(), hasTwoArms))
      loop->setAttr("loop_annotation", annotation);
  });
}

//===----------------------------------------------------------------------===//
// Descriptors
//===----------------------------------------------------------------------===//

static bool isWgmma(Operation *op) {
  auto assembly = dyn_cast<LLVM::InlineAsmOp>(op);
  return assembly && assembly.getAsmString().contains("wgmma.mma_async");
}

/// The descriptors of an MMA are its only 64-bit operands.
static SmallVector<Value, 2> getDescriptors(Operation *op) {
  if (!isa<NVVM::Tcgen05MMAOp>(op) && !isWgmma(op))
    return {};
  return llvm::filter_to_vector<2>(op->getOperands(), [](Value operand) {
    return operand.getType().isInteger(64);
  });
}

/// Replaces a descriptor that `Emitter::joinWords` has made by assembly. In
/// `format`, `$1` is the low word and `{0}` the high one.
static void assembleDescriptor(Value descriptor, const char *format) {
  auto join = descriptor.getDefiningOp<arith::OrIOp>();
  if (!join)
    return;
  auto low = join.getLhs().getDefiningOp<arith::ExtUIOp>();
  std::optional<int64_t> high = getConstantIntValue(join.getRhs());
  if (!low || !high || !low.getIn().getType().isInteger(32) ||
      llvm::Lo_32(*high) != 0)
    return;
  Emitter emit(join);
  std::string word = "0x" + llvm::utohexstr(llvm::Hi_32(*high), true);
  std::string text = llvm::formatv(format, word);
  replace(join,
          emit.assembly(text, "=l,r", emit.getI64Type(), low.getIn()).front());
}

/// Round a loop, ptxas would keep only the low word of wgmma's descriptor of A,
/// and take three instructions for each sum. So the high word is made to depend
/// on the low one, by a shift that gives zero.
static void keepWholeDescriptors(KernelOp kernel) {
  kernel.walk([](LLVM::InlineAsmOp op) {
    // B's comes first, and A has one only if it is in shared memory.
    SmallVector<Value, 2> descriptors = getDescriptors(op);
    if (descriptors.size() == 2)
      assembleDescriptor(descriptors.back(),
                         "{{\n\t.reg .b32 high;\n\tshr.u32 high, $1, 31;\n"
                         "\tor.b32 high, high, {0};\n"
                         "\tmov.b64 $0, {{$1, high};\n\t}");
  });
}

/// LLVM would hoist every descriptor out of its loop, and they would spill.
/// Assembly stays where it is.
static void pinDescriptors(KernelOp kernel) {
  SetVector<Value> firsts;
  kernel.walk([&](Operation *op) {
    for (Value descriptor : getDescriptors(op)) {
      auto sum = descriptor.getDefiningOp<arith::AddIOp>();
      firsts.insert(sum ? sum.getLhs() : descriptor);
    }
  });
  for (Value first : firsts)
    assembleDescriptor(first, "mov.b64 $0, {{$1, {0}};");
}

/// NVPTX would fold a plain sum into tcgen05's operand, as if that were an
/// address.
static void hideDescriptorSums(KernelOp kernel) {
  kernel.walk([](NVVM::Tcgen05MMAOp op) {
    for (Value descriptor : getDescriptors(op)) {
      auto sum = descriptor.getDefiningOp<arith::AddIOp>();
      std::optional<int64_t> distance =
          sum ? getConstantIntValue(sum.getRhs()) : std::nullopt;
      if (!distance)
        continue;
      Emitter emit(sum);
      std::string text = llvm::formatv("add.s64 $0, $1, {0};", *distance);
      sum.replaceAllUsesWith(
          emit.assembly(text, "=l,l", emit.getI64Type(), sum.getLhs()).front());
    }
  });
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

/// ptxas does not see dynamic shared memory. Left alone, it saves registers,
/// even by spilling, for more CTAs than that memory lets an SM hold. It does
/// the same to a kernel whose tiles need most of a thread's registers.
static void liftRegisterLimit(KernelOp kernel) {
  // So few threads can have 128 registers each, which most kernels stay below.
  constexpr int64_t fewThreads = 512;
  std::optional<uint64_t> sharedBytes = kernel.getSharedBytes();
  std::optional<uint64_t> threads = kernel.getThreads();
  if (!sharedBytes || !threads || kernel.getEntryRegisters())
    return;
  const Target &target = kernel.getTarget();
  int64_t ctas = target.sharedBytesPerSm /
                 (int64_t(*sharedBytes) + target.reservedSharedBytesPerCta);
  // The hint adds moves to the uniform registers of TMA stores, and a lone CTA
  // that has such stores has not been seen to spill.
  auto stop = [](NVVM::CpAsyncBulkCommitGroupOp) {
    return WalkResult::interrupt();
  };
  if (ctas == 1 && kernel.walk(stop).wasInterrupted())
    return;
  if (ctas * int64_t(*threads) <= fewThreads ||
      kernel->hasAttr(crowdedAttrName))
    kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                    Builder(kernel).getI32IntegerAttr(1));
}

namespace {
struct Hint {
  StringLiteral flag;
  void (*add)(KernelOp);
};
} // namespace

/// Passes.td names the release that needs each.
static constexpr Hint hints[] = {
    {"reduce-loaded-values", reduceLoadedValues},
    {"reduce-shared-base", reduceSharedBase},
    {"shuffle-warp-index", shuffleWarpIndex},
    {"separate-joins", separateJoins},
    {"keep-loops", keepLoops},
    {"keep-whole-descriptors", keepWholeDescriptors},
    {"pin-descriptors", pinDescriptors},
    {"hide-descriptor-sums", hideDescriptorSums},
    {"keep-overlap", keepOverlap},
    {"keep-arithmetic", keepArithmetic},
    {"lift-register-limit", liftRegisterLimit}};

namespace {
struct AddHints : truchet::impl::AddHintsBase<AddHints> {
  using Base::Base;

  void runOnOperation() override {
    KernelOp kernel = getOperation();
    auto flags = llvm::map_to_vector(
        hints, [](const Hint &hint) { return StringRef(hint.flag); });
    for (const std::string &flag : disable) {
      if (llvm::is_contained(flags, flag))
        continue;
      kernel.emitError() << "there is no hint '" << flag
                         << "' to disable; choose among "
                         << llvm::join(flags, ", ");
      return signalPassFailure();
    }
    for (const Hint &hint : hints)
      if (!llvm::is_contained(disable, hint.flag))
        hint.add(kernel);
    kernel.walk([](UniformOp op) { replace(op, op.getValue()); });
  }
};
} // namespace
