//===- LowerTcgen05.cpp - MMAs on tensor memory ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/TensorAddress.h"
#include "Mma/SharedOperand.h"
#include "Mma/TensorScales.h"
#include "Utils/Cluster.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/Analysis/Convergence.h"
#include "truchet/Dialect/Analysis/MmaOperands.h"
#include "truchet/Dialect/IR/Actors.h"
#include "truchet/Dialect/IR/MmaInstruction.h"
#include "truchet/Dialect/IR/TensorMemory.h"

namespace truchet {
#define GEN_PASS_DEF_LOWERTCGEN05
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static Value getFirstDescriptor(Emitter &emit, const SharedOperand &operand) {
  return emit.joinWords(operand.lowWord,
                        llvm::Hi_32(operand.descriptor.encodeTcgen05(0)));
}

namespace {
/// The operands of one instruction. Those in tensor memory are i32 addresses.
struct Issue {
  Value sums, a, b, instruction, accumulate;
};
} // namespace

static void issuePlain(Emitter &emit, MmaOp mma, const Issue &issue) {
  NVVM::Tcgen05MMAOp::create(
      emit, *NVVM::symbolizeTcgen05MMAKind(getMmaAtom(mma).kind),
      getCtaGroup(mma->getParentOfType<KernelOp>()),
      NVVM::Tcgen05MMACollectorOp::DISCARD,
      /*aShift=*/false, getTensorPointer(emit, issue.sums),
      isInTensorMemory(mma.getA()) ? getTensorPointer(emit, issue.a) : issue.a,
      issue.b, issue.instruction, issue.accumulate,
      /*scaleInputD=*/nullptr, /*disableOutputLane=*/nullptr);
}

/// The nvvm op lacks `.scale_vec`, the only spelling before PTX 8.8. A family's
/// target has only the later one.
static void issueScaled(Emitter &emit, MmaOp mma, const Issue &issue,
                        Value aScales, Value bScales) {
  constexpr int firstWithBlocks = 88;
  const MmaAtom &atom = getMmaAtom(mma);
  std::string size =
      getTarget(mma).ptxVersion < firstWithBlocks
          ? llvm::formatv("scale_vec::{0}X", atom.getScalesPerRow()).str()
          : llvm::formatv("block{0}", atom.scale->block).str();
  bool aInTensor = isInTensorMemory(mma.getA());
  std::string text = llvm::formatv(
      "tcgen05.mma.cta_group::{0}.kind::{1}.block_scale.{2} [$0], {3}, $2, $3, "
      "[$4], [$5], $6;",
      getMmaBlock(mma).ctas, atom.kind, size, aInTensor ? "[$1]" : "$1");
  emit.assembly(text, aInTensor ? "r,r,l,r,r,r,b" : "r,l,l,r,r,r,b", {},
                {issue.sums, issue.a, issue.b, issue.instruction, aScales,
                 bScales, issue.accumulate});
}

static LogicalResult lower(MmaOp mma) {
  Emitter emit(mma);
  auto aType = cast<ViewType>(mma.getA().getType());
  const MmaAtom &atom = getMmaAtom(mma);
  Coordinate shape = getProductShape(mma);
  auto [rows, columns, ctas] = getMmaBlock(mma);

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
      InstructionDescriptor{atom,
                            getMmaTypes(mma).a,
                            getMmaTypes(mma).b,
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
  std::optional<TensorScales> scales;
  if (atom.scale) {
    scales = TensorScales::get(emit, mma);
    if (!scales)
      return failure();
  }
  auto issue = [&](int64_t row, int64_t column, int64_t k) {
    int64_t block = scales ? k / atom.scale->block : 0;
    Issue one{
        emit.add(sumsAddress, getTensorOffset(*sums, {row, column})),
        a ? emit.add(aFirst, a->getAdvance(row, k))
          : emit.add(aAddress, getTensorOffset(*aView, {row, k})),
        emit.add(bFirst, b->getAdvance(column, k)),
        emit.constant(*instruction | InstructionDescriptor::encodeFirstScale(
                                         block % ScaleTile::depth)),
        k == 0 && mma.getAccumulate() ? mma.getAccumulate() : yes};
    if (!scales)
      return issuePlain(emit, mma, one);
    Value aScales = scales->getAddress(emit, kModeOfA, row, block);
    issueScaled(emit, mma, one, aScales,
                scales->getAddress(emit, kModeOfB, column, block));
  };
  emit.when(ElectOp::create(emit, getElectorate(mma)), [&] {
    for (int64_t k = 0; k < aType.getShape()[1]; k += atom.k) {
      if (scales && k % (ScaleTile::depth * atom.scale->block) == 0)
        scales->copy(emit, k / atom.scale->block);
      for (int64_t row = 0; row < shape[0]; row += rows)
        for (int64_t column = 0; column < shape[1]; column += columns)
          issue(row, column, k);
    }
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

/// An MMA's descriptors follow from the counters of the loops round it, and
/// belong in uniform registers.
static void markUniformBounds(RoleOp role) {
  Convergence convergence(role);
  role.walk([&](scf::ForOp loop) {
    auto findMma = [](Operation *op) {
      return isTensorMma(op) ? WalkResult::interrupt() : WalkResult::advance();
    };
    if (!loop.getUpperBound().getType().isInteger(32) ||
        convergence.getAgreement(loop.getOperation()) < Group::Warp ||
        convergence.findDivergence(loop, Group::Warp) ||
        !loop.walk(findMma).wasInterrupted())
      return;
    Emitter emit(loop);
    for (OpOperand *bound :
         {&loop.getLowerBoundMutable(), &loop.getUpperBoundMutable()})
      if (!getConstantIntValue(bound->get()))
        bound->set(UniformOp::create(emit, bound->get()));
  });
}

namespace {
struct LowerTcgen05 : truchet::impl::LowerTcgen05Base<LowerTcgen05> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (failed(verifyAllocated(kernel)))
      return signalPassFailure();
    for (RoleOp role : kernel.getOps<RoleOp>())
      if (hasTensorMma(role))
        markUniformBounds(role);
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
