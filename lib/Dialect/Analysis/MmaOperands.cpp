//===- MmaOperands.cpp - What an MMA can read in place --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/MmaOperands.h"

#include "truchet/Layout/Error.h"
#include "truchet/Target/Atoms.h"

using namespace mlir;
using namespace truchet;

/// Whether the logical `view` starts where a block of the hardware's does.
static bool startsAtBlock(const ResolvedView &view, unsigned contiguousMode) {
  auto getDivisor = [&](unsigned mode) {
    return view.getOriginDivisor(view.modes[mode].front().axis);
  };
  int64_t chunk = view.root.getType().getElementsIn(sharedChunkBytes);
  return getDivisor(contiguousMode) % chunk == 0 &&
         getDivisor(1 - contiguousMode) % sharedAtomRows == 0;
}

llvm::Expected<MatrixDescriptor>
truchet::describeOperand(Value operand, const ResolvedView &view,
                         const OperandRead &read) {
  const auto &[atom, kMode, groups, extent, block] = read;
  auto type = cast<ViewType>(operand.getType());
  auto buffer = view.root.getDefiningOp<SharedOp>();
  if (!buffer.getPattern().empty())
    return makeLayoutError("its swizzle is none of the hardware's");
  AxisLeaf along{block, 1, 1 - kMode}, deep{atom.k, 1, kMode};
  AxisLeaves all(groups);
  all.append({along,
              deep,
              {extent / block, block, 1 - kMode},
              {type.getShape()[kMode] / atom.k, atom.k, kMode}});
  if (!view.compose(all))
    return makeLayoutError("it does not divide into blocks of {0} by {1}",
                           block, atom.k);
  // With its gaps, such an operand is read as one of bytes.
  bool hasGaps = atom.leavesGaps(type.getElementBits());
  auto keepsGaps = [](AxisLeaf leaf) {
    return leaf.extent * leaf.step <= gappedRun ||
           leaf.step % (2 * gappedRun) == 0;
  };
  if (hasGaps && !llvm::all_of(*view.compose(all), keepsGaps))
    return makeLayoutError("beside 8-bit elements, each {0} of 4 bits must "
                           "have {0} bytes of their own",
                           gappedRun);
  auto toMode = [&](AxisLeaf leaf) {
    return Layout::fromLeaves(
        llvm::map_to_vector(*view.compose(leaf), [&](AxisLeaf part) {
          bool passesGap = hasGaps && part.step > gappedRun;
          return Leaf{part.extent, passesGap ? part.step / 2 : part.step};
        }));
  };
  llvm::Expected<MatrixDescriptor> descriptor =
      deriveDescriptor(Layout::fromModes({toMode(along), toMode(deep)}),
                       atom.getOperandBits(), buffer.getSwizzle().value_or(0));
  if (!descriptor)
    return descriptor;
  if (descriptor->major == Major::MN &&
      !atom.allowsMNMajorOf(type.getElementBits()))
    return makeLayoutError("operands of type '{0}' must be contiguous along K",
                           type.getElementType());

  ResolvedView logical = *ResolvedView::getLogical(operand);
  unsigned rowMode = descriptor->major == Major::K ? 1 - kMode : kMode;
  if (view.getOriginDivisor(0) % type.getElementsIn(sharedChunkBytes) != 0 ||
      logical.getOriginDivisor(logical.modes[rowMode].front().axis) %
              sharedAtomRows !=
          0)
    return makeLayoutError("it must start at a multiple of {0} rows, and of "
                           "{1} bytes within a row",
                           sharedAtomRows, sharedChunkBytes);
  return descriptor;
}

/// A copy cannot transpose, so it decides. Failing that the first MMA does.
std::optional<unsigned> OperandAnalysis::findContiguousAxis(Value buffer) {
  auto note = [&](Value operand, std::optional<unsigned> mode) {
    if (!isa<ViewType>(operand.getType()) || !mode)
      return;
    ResolvedView view = *ResolvedView::getLogical(operand);
    if (!view.modes[*mode].empty())
      contiguousAxes->try_emplace(view.root, view.modes[*mode].front().axis);
  };
  if (!contiguousAxes) {
    contiguousAxes.emplace();
    kernel.walk([&](CopyOp copy) {
      note(copy.getSharedView(), findContiguousMode(copy.getGlobalView()));
    });
    kernel.walk([&](GatherOp gather) { note(gather.getDestination(), 1); });
    kernel.walk([&](MmaOp mma) {
      note(mma.getA(), kModeOfA);
      note(mma.getB(), kModeOfB);
    });
  }
  auto found = contiguousAxes->find(buffer);
  if (found == contiguousAxes->end())
    return std::nullopt;
  return found->second;
}

/// The operand that the result of an elementwise op takes its layout from.
static Value findLeadingOperand(Operation *op) {
  for (Value operand : op->getOperands())
    if (isa<TensorType>(operand.getType()) &&
        !isa_and_present<arith::ConstantOp, SplatOp, BroadcastOp>(
            operand.getDefiningOp()))
      return operand;
  return {};
}

std::optional<unsigned> OperandAnalysis::findContiguousMode(Value operand) {
  if (auto type = dyn_cast<ViewType>(operand.getType())) {
    ResolvedView view = *ResolvedView::getLogical(operand);
    if (type.getSpace() == Space::Global)
      return view.findContiguousMode();
    auto buffer = view.root.getDefiningOp<SharedOp>();
    if (buffer && buffer.getLayoutAttr()) {
      FailureOr<ResolvedView> physical = ResolvedView::getPhysical(operand);
      return failed(physical) ? std::nullopt : physical->findContiguousMode();
    }
    return view.findModeAlong(
        findContiguousAxis(view.root).value_or(view.numAxes - 1));
  }

  Operation *op = operand.getDefiningOp();
  while (op && op->hasTrait<OpTrait::Elementwise>()) {
    Value leading = findLeadingOperand(op);
    op = leading ? leading.getDefiningOp() : nullptr;
  }
  if (auto load = dyn_cast_if_present<LoadOp>(op))
    return findContiguousMode(load.getSource());
  if (auto extract = dyn_cast_if_present<ExtractOp>(op))
    return findContiguousMode(extract.getSource());
  if (auto transpose = dyn_cast_if_present<TransposeOp>(op)) {
    std::optional<unsigned> mode = findContiguousMode(transpose.getSource());
    return mode ? std::optional<unsigned>(transpose.getOrder()[*mode]) : mode;
  }
  return 1;
}

std::optional<std::string>
OperandAnalysis::findObstacle(Value operand, const OperandRead &read) {
  const MmaFamilyInfo &family = getInfo(read.atom.family);
  bool isA = read.kMode == kModeOfA;
  if (!canRead(isA ? family.aSpaces : family.bSpaces, operand))
    return "is in registers";
  auto type = dyn_cast<ViewType>(operand.getType());
  if (!type || type.getSpace() != Space::Shared)
    return std::nullopt;

  std::optional<unsigned> mode = findContiguousMode(operand);
  if (!mode)
    return "is contiguous along neither mode";
  bool takesMNMajor = read.atom.allowsMNMajorOf(type.getElementBits()) &&
                      type.getBytes(read.block) % sharedChunkBytes == 0;
  if (*mode != read.kMode && !takesMNMajor)
    return isA ? "is contiguous along M" : "is contiguous along N";

  ResolvedView view = *ResolvedView::getLogical(operand);
  if (view.root.getDefiningOp<SharedOp>().getLayoutAttr()) {
    if (llvm::expectedToOptional(describeOperand(
            operand, *ResolvedView::getPhysical(operand), read)))
      return std::nullopt;
    return "has a layout or a start that no descriptor can describe";
  }
  if (read.atom.leavesGaps(type.getElementBits()))
    return "has no gaps between its 4-bit elements";
  if (view.modes[1 - *mode].front().step != 1)
    return "skips rows of its buffer";
  if (!startsAtBlock(view, *mode))
    return llvm::formatv(
               "may not start at a multiple of {0} rows and {1} bytes",
               sharedAtomRows, sharedChunkBytes)
        .str();
  return std::nullopt;
}
