//===- TensorMemory.cpp - Buffers in tensor memory ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/TensorMemory.h"

#include "truchet/Dialect/IR/MmaInstruction.h"

using namespace mlir;
using namespace truchet;

bool truchet::isTensorMma(Operation *op) {
  auto mma = dyn_cast<MmaOp>(op);
  return mma && getMmaFamily(mma) == MmaFamily::Tcgen05;
}

bool truchet::hasTensorMma(RoleOp role) {
  return role
      .walk([](MmaOp mma) {
        return isTensorMma(mma) ? WalkResult::interrupt()
                                : WalkResult::advance();
      })
      .wasInterrupted();
}

bool truchet::usesPairs(KernelOp kernel) {
  return llvm::any_of(kernel.getOps<RoleOp>(),
                      [](RoleOp role) { return role.getPair(); });
}

static bool fillsLanes(int64_t rows) {
  return rows == tensorLanes / 2 || rows % tensorLanes == 0;
}

int64_t truchet::getTensorColumns(ViewType type) {
  ArrayRef<int64_t> shape = type.getShape();
  int64_t lanes = std::min(shape[shape.size() - 2], tensorLanes);
  return type.getBytes(ShapedType::getNumElements(shape) / lanes) /
         tensorColumnBytes;
}

int64_t TensorMemoryOp::getColumns() {
  return getTensorColumns(getType()) + (getType().getShape()[0] - 1) * getGap();
}

LogicalResult TensorMemoryOp::verify() {
  const Target &target = getTarget(*this);
  if (!target.hasTcgen05)
    return emitError() << target.name
                       << " has no tensor memory; use an accumulator";
  ArrayRef<int64_t> shape = getType().getShape();
  int64_t packed = getType().getElementsIn(tensorColumnBytes);
  if (shape.size() < 2 || !fillsLanes(shape[shape.size() - 2]) || packed == 0 ||
      shape.back() % packed != 0)
    return emitError() << "tensor memory takes 64 or a multiple of "
                       << tensorLanes
                       << " rows, each of whole 32-bit columns, but '"
                       << getName() << "' has shape " << describeShape(shape)
                       << " of " << getType().getElementType();
  if (getGap() != 0 && shape.size() == 2)
    return emitOpError() << "needs a mode before its rows to have a gap";
  uint64_t first = getColumn().value_or(0);
  if (first > uint64_t(target.tensorColumns) ||
      int64_t(first) + getColumns() > target.tensorColumns)
    return emitError() << "'" << getName() << "' takes " << getColumns()
                       << " columns of tensor memory from column "
                       << int64_t(first) << ", but " << target.name << " has "
                       << target.tensorColumns;
  return success();
}

/// Checks that a view is a range of columns over all the lanes of its buffer.
static LogicalResult verifyWholeLanes(Operation *op, Value value) {
  FailureOr<ResolvedView> view = ResolvedView::getLogical(value);
  if (failed(view))
    return failure();
  unsigned rowAxis = view->numAxes - 2;
  int64_t lanes =
      std::min(view->root.getType().getShape()[rowAxis], tensorLanes);
  int64_t packed = view->root.getType().getElementsIn(tensorColumnBytes);
  if (view->modes.size() != 2 || view->findModeAlong(rowAxis) != 0u ||
      view->findModeAlong(rowAxis + 1) != 1u || view->modes[0].size() != 1 ||
      view->modes[1].size() != 1 || view->modes[0][0].extent % lanes != 0 ||
      view->getOriginDivisor(rowAxis) % lanes != 0)
    return op->emitError()
           << "each warp reaches only its own quarter of tensor memory's "
              "lanes, so this view of '"
           << view->getName() << "' must be rows by columns, and take rows "
           << lanes << " at a time; slice its columns instead";
  if (view->getOriginDivisor(rowAxis + 1) % packed != 0)
    return op->emitError() << "this view of '" << view->getName()
                           << "' must start at a whole 32-bit column";
  return success();
}

llvm::Expected<TileLayout> truchet::getTensorMemoryLayout(ViewType type,
                                                          int64_t warps) {
  if (warps % warpsPerWarpgroup != 0)
    return llvm::createStringError(
        llvm::formatv("each warp reaches only its own quarter of tensor "
                      "memory's lanes, so the role "
                      "needs a multiple of {0} warps, not {1}",
                      warpsPerWarpgroup, warps));
  int64_t rows = type.getShape()[0], groups = warps / warpsPerWarpgroup;
  int64_t packed = type.getElementsIn(tensorColumnBytes);
  bool halfLanes = rows < tensorLanes;
  // With 64 rows, four threads share a row, and each takes at least two
  // elements.
  int64_t run = std::max<int64_t>(packed, 2);
  int64_t unit = halfLanes ? 4 * run : packed;
  if (type.getShape()[1] % (groups * unit) != 0)
    return llvm::createStringError(
        llvm::formatv("{0} warps take {1} rows of tensor memory {2} columns at "
                      "a time, which does not "
                      "divide {3}",
                      warps, rows, groups * unit, type.getShape()[1]));

  int64_t columns = type.getShape()[1] / groups;
  AxisLeaves threads = {{tensorLanes, 1, 0}};
  AxisLeaves values = {
      {columns, 1, 1},
      {std::max<int64_t>(rows / tensorLanes, 1), tensorLanes, 0}};
  if (halfLanes) {
    threads = {{4, run, 1}, {8, 1, 0}, {warpsPerWarpgroup, 16, 0}};
    values = {{run, 1, 1}, {2, 8, 0}, {columns / unit, unit, 1}};
  }
  threads.push_back({groups, columns, 1});
  return TileLayout(type.getShape(), threads, values);
}

LogicalResult truchet::verifyTensorAccess(Operation *op, Value view) {
  if (failed(verifyWholeLanes(op, view)))
    return failure();
  llvm::Expected<TileLayout> layout = getTensorMemoryLayout(
      cast<ViewType>(view.getType()), op->getParentOfType<RoleOp>().getWarps());
  if (!layout)
    return op->emitError() << llvm::toString(layout.takeError());
  return success();
}

static LogicalResult verifyFolded(MmaOp mma, const MmaAtom &atom) {
  StringRef subject = "with 64 rows in each CTA, a pair's MMA ";
  if (atom.scale)
    return mma.emitError() << subject << "takes no scales; give each CTA "
                           << tensorLanes << " rows";
  // Both halves of the lanes would need a copy of A.
  if (isInTensorMemory(mma.getA()))
    return mma.emitError()
           << subject
           << "cannot read a in tensor memory; keep it in shared memory";
  Coordinate product = getProductShape(mma);
  if (!findTensorMmaBlock(atom, product, /*ctas=*/2))
    return mma.emitError() << "there is no MMA for a product of shape "
                           << describeShape(product)
                           << " in each CTA of a pair; "
                           << describeTensorMmaShapes(atom, /*pair=*/true);
  Coordinate folded = {2 * product[0], product[1] / 2};
  ArrayRef<int64_t> sums = mma.getAccumulator().getType().getShape();
  if (sums != ArrayRef<int64_t>(folded))
    return mma.emitError() << subject << "puts the right half of its product "
                           << "below the left, so the accumulator must have "
                           << "shape " << describeShape(folded) << ", not "
                           << describeShape(sums);
  return verifyWholeLanes(mma, mma.getAccumulator());
}

LogicalResult truchet::verifyTensorMma(MmaOp mma) {
  auto role = mma->getParentOfType<RoleOp>();
  if (!role.getPair() && usesPairs(role->getParentOfType<KernelOp>()))
    return mma.emitError()
           << "a kernel's MMAs on tensor memory must all be for pairs, or "
              "none, but role '"
           << role.getName() << "' is not a pair's";
  const MmaFamilyInfo &family = getInfo(MmaFamily::Tcgen05);
  if (!canRead(family.aSpaces, mma.getA()) ||
      !canRead(family.bSpaces, mma.getB()))
    return mma.emitError()
           << "an MMA on tensor memory cannot read registers; copy the "
              "operand to shared memory, or for A to tensor memory";
  ViewType c = mma.getAccumulator().getType();
  if (failed(verifySumType(mma, c.getElementType())) ||
      failed(verifyOperandTypes(mma)))
    return failure();
  const MmaAtom *atom = findMmaAtom(mma, MmaFamily::Tcgen05);
  if (!atom)
    return mma.emitError()
           << "an MMA on tensor memory cannot multiply "
           << cast<ViewType>(mma.getA().getType()).getElementType()
           << "; convert the operands, or add to an accumulator";
  if (isFolded(mma))
    return verifyFolded(mma, *atom);
  if (!findTensorMmaBlock(*atom, c.getShape(), role.getPair() ? 2 : 1))
    return mma.emitError() << "there is no MMA for an accumulator of shape "
                           << describeShape(c.getShape())
                           << (role.getPair() ? " in each CTA of a pair; "
                                              : "; ")
                           << describeTensorMmaShapes(*atom, role.getPair());
  if (isInTensorMemory(mma.getA()) &&
      atom->leavesGaps(getBits(getMmaTypes(mma).a)))
    return mma.emitError() << "an MMA that multiplies 4 bits by 8 cannot read "
                              "a in tensor memory; keep it in shared memory";
  if (isInTensorMemory(mma.getA()) && failed(verifyWholeLanes(mma, mma.getA())))
    return failure();
  return verifyWholeLanes(mma, mma.getAccumulator());
}
