//===- MmaOps.cpp - Matrix products ---------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Transfer.h"
#include "truchet/Dialect/IR/Mma.h"
#include "truchet/Dialect/IR/MmaInstruction.h"
#include "truchet/Dialect/IR/TensorMemory.h"
#include "truchet/Dialect/IR/WarpMma.h"

using namespace mlir;
using namespace truchet;

LogicalResult AccumulatorOp::verify() {
  return verifyMmaResult(*this, getType().getShape(),
                         getType().getElementType());
}

SmallVector<Access> AccumulatorOp::getAccesses() {
  return {{getResult(), /*writes=*/true, Engine::Threads}};
}

LogicalResult MmaOp::verify() {
  Space space = getAccumulator().getType().getSpace();
  if (space != Space::Accumulator && space != Space::Tensor)
    return emitError()
           << "an MMA adds to an accumulator or to tensor memory, not to "
           << stringifySpace(space) << " memory";
  if (space != Space::Tensor && (getAccumulate() || isInTensorMemory(getA())))
    return emitError() << "only an MMA that adds to tensor memory can read A "
                          "from there, or be told whether to accumulate";
  if (getScaleColumns() && (space != Space::Tensor || getScales().empty()))
    return emitOpError()
           << "has columns for scales, but no scales in tensor memory";
  bool pair =
      space == Space::Tensor && (*this)->getParentOfType<RoleOp>().getPair();
  if (failed(verifyScales(*this, pair ? 2 : 1)) ||
      (space == Space::Tensor && failed(verifyTensorMma(*this))))
    return failure();

  ArrayRef<int64_t> a = getShapeOf(getA().getType()),
                    b = getShapeOf(getB().getType());
  ArrayRef<int64_t> c = getShapeOf(getAccumulator().getType());
  if (a.size() != 2 || b.size() != 2 || a[1] != b[0])
    return emitError() << "an MMA multiplies [M, K] by [K, N], not "
                       << describeShape(a) << " by " << describeShape(b)
                       << (a.size() == 2 && b.size() == 2 && a[1] == b[1]
                               ? "; transpose the second operand"
                               : "");
  Coordinate product = getProductShape(*this);
  if (!isFolded(*this) && c != ArrayRef<int64_t>(product))
    return emitError() << "the product has shape " << describeShape(product)
                       << (pair ? " in each CTA of the pair" : "")
                       << ", but the accumulator has shape "
                       << describeShape(c);

  if (failed(verifyOperandTypes(*this)) || failed(verifyDepth(*this, a[1])) ||
      failed(verifyRecordedAtom(*this)))
    return failure();
  return verifyViews(*this);
}

SmallVector<Access> MmaOp::getAccesses() {
  Engine engine = isTensorMma(*this) ? Engine::TensorMma : Engine::Wgmma;
  SmallVector<Access> accesses = {
      {.storage = getA(), .writes = false, .engine = engine, .kMode = 1},
      {.storage = getB(), .writes = false, .engine = engine, .kMode = 0},
      {.storage = getAccumulator(), .writes = true, .engine = engine}};
  Value columns = getScaleColumns();
  for (Value scales : getScales())
    accesses.push_back(
        {scales, /*writes=*/false, columns ? Engine::TensorCopy : engine});
  if (columns)
    accesses.append({{columns, /*writes=*/true, Engine::TensorCopy},
                     {columns, /*writes=*/false, engine}});
  return accesses;
}

void MmaOp::constrainLayouts(LayoutConstraints &constraints) {
  if (auto a = dyn_cast<RankedTensorType>(getA().getType()))
    constraints.fix(getA(), MmaTiling::of(getAccumulator())
                                .getOperandALayout(a.getDimSize(1),
                                                   a.getElementTypeBitWidth()));
}

LogicalResult CommitOp::verify() {
  if (!getTarget(*this).hasTcgen05)
    return emitError() << getTarget(*this).name
                       << " has no tensor memory, so nothing to commit";
  if (llvm::any_of(getAcross(),
                   [](int64_t axis) { return uint64_t(axis) > 2; }))
    return emitError() << "a cluster has axes 0 to 2, unlike "
                       << describeShape(getAcross());
  return verifyBarrier(*this, getBarriers(), getIndex());
}
