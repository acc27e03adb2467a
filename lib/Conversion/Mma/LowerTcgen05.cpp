//===- LowerTcgen05.cpp - MMAs on tensor memory ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/TensorAddress.h"
#include "Mma/SharedOperand.h"
#include "Utils/Cluster.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/IR/Actors.h"
#include "truchet/Dialect/IR/Mma.h"
#include "truchet/Dialect/IR/TensorMemory.h"

#include "mlir/Analysis/SliceAnalysis.h"

namespace truchet {
#define GEN_PASS_DEF_LOWERTCGEN05
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static InstructionDescriptor::Operand getOperandType(const WgmmaKind &kind) {
  using Operand = InstructionDescriptor::Operand;
  switch (kind.type) {
  case MmaType::F16:
    return Operand::F16;
  case MmaType::BF16:
    return Operand::BF16;
  case MmaType::E4M3:
    return Operand::E4M3;
  case MmaType::E5M2:
    return Operand::E5M2;
  }
  llvm_unreachable("unknown operand type");
}

/// It is assembly so that it stays in its loop. LLVM would hoist every
/// descriptor that follows from it, and they would spill.
static Value getFirstDescriptor(Emitter &emit, const SharedOperand &operand) {
  std::string text = llvm::formatv("mov.b64 $0, {{$1, {0:x}};",
                                   operand.descriptor.encodeTcgen05(0) >> 32);
  return emit.assembly(text, "=l,r", emit.getI64Type(), operand.lowWord)
      .front();
}

/// NVPTX would fold a plain sum into the operand, as if that were an address.
static Value advance(Emitter &emit, Value descriptor, int64_t distance) {
  if (distance == 0)
    return descriptor;
  std::string text = llvm::formatv("add.s64 $0, $1, {0};", distance);
  return emit.assembly(text, "=l,l", emit.getI64Type(), descriptor).front();
}

static LogicalResult lower(MmaOp mma) {
  Emitter emit(mma);
  auto aType = cast<ViewType>(mma.getA().getType());
  auto bType = cast<ViewType>(mma.getB().getType());
  const WgmmaKind *aKind = lookupWgmmaKind(aType.getElementType());
  const WgmmaKind *bKind = lookupWgmmaKind(bType.getElementType());
  if (!aKind || !bKind)
    return mma.emitError()
           << "an MMA on tensor memory takes 8- and 16-bit floats, not "
           << aType.getElementType() << "; use an accumulator";
  int ctas = mma->getParentOfType<RoleOp>().getPair() ? 2 : 1;
  ArrayRef<int64_t> shape = mma.getAccumulator().getType().getShape();
  int64_t rows = std::min(shape[0], tensorLanes);
  int64_t columns = *getTensorMmaColumns(shape, ctas == 2);

  FailureOr<ResolvedView> sums =
      ResolvedView::getPhysical(mma.getAccumulator());
  FailureOr<ResolvedView> aView = ResolvedView::getPhysical(mma.getA());
  FailureOr<SharedOperand> b = SharedOperand::get(
      emit, mma, mma.getB(), /*kMode=*/0, {}, shape[1] / ctas, columns / ctas);
  if (failed(sums) || failed(aView) || failed(b))
    return failure();
  std::optional<SharedOperand> a;
  if (aType.getSpace() == Space::Shared) {
    a = SharedOperand::get(emit, mma, mma.getA(), /*kMode=*/1, {}, shape[0],
                           rows);
    if (!a)
      return failure();
  }
  llvm::Expected<uint32_t> instruction =
      InstructionDescriptor{getOperandType(*aKind),
                            getOperandType(*bKind),
                            InstructionDescriptor::Accumulator::F32,
                            int(rows * ctas),
                            int(columns),
                            a ? a->descriptor.major : Major::K,
                            b->descriptor.major,
                            ctas}
          .encode();
  if (!instruction)
    return mma.emitError() << llvm::toString(instruction.takeError());

  Value sumsAddress = getTensorAddress(emit, *sums);
  Value aAddress = a ? Value() : getTensorAddress(emit, *aView);
  Value yes = emit.constant(1, emit.getI1Type());
  Value aFirst = a ? getFirstDescriptor(emit, *a) : Value();
  Value bFirst = getFirstDescriptor(emit, *b);
  auto issue = [&](int64_t row, int64_t column, int64_t k) {
    NVVM::Tcgen05MMAOp::create(
        emit,
        aKind->bits == 8 ? NVVM::Tcgen05MMAKind::F8F6F4
                         : NVVM::Tcgen05MMAKind::F16,
        getCtaGroup(mma->getParentOfType<KernelOp>()),
        NVVM::Tcgen05MMACollectorOp::DISCARD,
        /*aShift=*/false,
        getTensorPointer(
            emit, emit.add(sumsAddress, getTensorOffset(*sums, {row, column}))),
        a ? advance(emit, aFirst, a->getAdvance(row, k))
          : getTensorPointer(
                emit, emit.add(aAddress, getTensorOffset(*aView, {row, k}))),
        advance(emit, bFirst, b->getAdvance(column, k)),
        emit.constant(*instruction),
        k == 0 && mma.getAccumulate() ? mma.getAccumulate() : yes,
        /*scaleInputD=*/nullptr, /*disableOutputLane=*/nullptr);
  };
  emit.when(ElectOp::create(emit, getElectorate(mma)), [&] {
    for (int64_t k = 0; k < aType.getShape()[1]; k += aKind->k)
      for (int64_t row = 0; row < shape[0]; row += rows)
        for (int64_t column = 0; column < shape[1]; column += columns)
          issue(row, column, k);
  });
  mma.erase();
  return success();
}

static void lower(CommitOp commit) {
  Emitter emit(commit);
  auto kernel = commit->getParentOfType<KernelOp>();
  emit.when(ElectOp::create(emit, getElectorate(commit)), [&] {
    NVVM::Tcgen05CommitOp::create(
        emit, getOwnBarrier(emit, commit.getBarriers(), commit.getIndex()),
        commit.getAcross().empty()
            ? Value()
            : getPeerMask(emit, kernel, commit.getAcross()),
        getCtaGroup(kernel));
  });
  commit.erase();
}

/// An MMA follows what other threads did to tensor memory only after a fence.
/// Loads and stores bring their own.
static void fenceAfterSynchronization(RoleOp role) {
  role.walk([](Operation *op) {
    auto wait = dyn_cast<WaitPhaseOp>(op);
    auto barrier = dyn_cast<BarrierOp>(op);
    bool synchronizes =
        wait      ? !wait.getSharedOnly()
        : barrier ? barrier.getGroup() == Group::Role
                  : isa<NamedBarrierOp, ClusterSyncOp, TakeTurnOp>(op);
    if (!synchronizes)
      return;
    Emitter emit(op);
    emit.setInsertionPointAfter(op);
    NVVM::Tcgen05FenceOp::create(emit,
                                 NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
  });
}

static bool followsFromLoad(Value value) {
  SetVector<Operation *> sources;
  BackwardSliceOptions options;
  options.inclusive = true;
  options.omitBlockArguments = true;
  return succeeded(getBackwardSlice(value, &sources, options)) &&
         llvm::any_of(sources, llvm::IsaPred<LoadOp>);
}

/// ptxas keeps a loop's state, and so its descriptors, out of uniform registers
/// if the bound was loaded. It drops a shuffle of that, but not a reduction.
static void makeBoundsUniform(RoleOp role) {
  role.walk([](scf::ForOp loop) {
    auto findMma = [](Operation *op) {
      return isTensorMma(op) ? WalkResult::interrupt() : WalkResult::advance();
    };
    if (!loop.getUpperBound().getType().isInteger(32) ||
        !loop.walk(findMma).wasInterrupted())
      return;
    Emitter emit(loop);
    for (OpOperand *bound :
         {&loop.getLowerBoundMutable(), &loop.getUpperBoundMutable()})
      if (followsFromLoad(bound->get()))
        bound->set(NVVM::ReduxOp::create(
            emit, emit.getI32Type(), bound->get(),
            emit.getAttr<NVVM::ReduxKindAttr>(NVVM::ReduxKind::MAX),
            emit.constant(-1)));
  });
}

namespace {
struct LowerTcgen05 : truchet::impl::LowerTcgen05Base<LowerTcgen05> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (failed(verifyAllocated(kernel)))
      return signalPassFailure();
    for (RoleOp role : kernel.getOps<RoleOp>())
      if (hasTensorMma(role)) {
        fenceAfterSynchronization(role);
        makeBoundsUniform(role);
      }
    WalkResult result = kernel.walk([](Operation *op) -> WalkResult {
      if (isTensorMma(op))
        return lower(cast<MmaOp>(op));
      if (auto commit = dyn_cast<CommitOp>(op))
        lower(commit);
      return success();
    });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
