//===- IntegerRanges.cpp - The bounds of run-time integers ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/IntegerRanges.h"

#include "truchet/Dialect/IR/Counters.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace truchet;

bool truchet::holdsIntegers(Value value) {
  Type type = value.getType();
  auto tile = dyn_cast<RankedTensorType>(type);
  auto integer = dyn_cast<IntegerType>(tile ? tile.getElementType() : type);
  return integer && integer.getWidth() <= 64;
}

bool truchet::onlyRearranges(Operation *op) {
  return op->hasTrait<Rearranges>() && op->getNumOperands() == 1 &&
         getElementTypeOrSelf(op->getOperand(0)) ==
             getElementTypeOrSelf(op->getResult(0));
}

static ConstantIntRanges getAnything(Value value) {
  return ConstantIntRanges::maxRange(
      ConstantIntRanges::getStorageBitwidth(value.getType()));
}

/// The i32 from `least` to `most`. A value with none is never computed.
static ConstantIntRanges between(int64_t least, int64_t most) {
  return ConstantIntRanges::fromSigned(
      APInt(32, least, /*isSigned=*/true),
      APInt(32, std::max(least, most), /*isSigned=*/true));
}

static bool isEmpty(const ConstantIntRanges &range) {
  return range.smin().sgt(range.smax()) || range.umin().ugt(range.umax());
}

/// Also has the signed and the unsigned bounds narrow each other.
static ConstantIntRanges intersect(const ConstantIntRanges &a,
                                   const ConstantIntRanges &b) {
  ConstantIntRanges both = a.intersection(b);
  if (isEmpty(both))
    return a;
  both =
      both.intersection(ConstantIntRanges::fromSigned(both.smin(), both.smax()))
          .intersection(
              ConstantIntRanges::fromUnsigned(both.umin(), both.umax()));
  return isEmpty(both) ? a : both;
}

IntegerRanges::IntegerRanges(KernelOp kernel) {
  for (GridOp op : kernel.getOps<GridOp>())
    if (!op->hasAttr(strippedGridName))
      grid = op;
}

Value IntegerRanges::getGridExtent(unsigned axis) {
  return grid && axis < grid.getExtents().size() ? grid.getExtents()[axis]
                                                 : Value();
}

Value IntegerRanges::getRepresentative(Value value) {
  Operation *op = value.getDefiningOp();
  auto getFirst = [&](Value subject, uint64_t number) {
    return representatives.try_emplace({op->getName(), subject, number}, value)
        .first->second;
  };
  if (auto position = dyn_cast_or_null<BlockIdOp>(op))
    return getFirst({}, position.getAxis());
  if (auto size = dyn_cast_or_null<GridSizeOp>(op))
    return getFirst({}, size.getAxis());
  auto dim = dyn_cast_or_null<DimOp>(op);
  if (!dim)
    return value;
  // A workspace has the extents that the first launch to name it gives.
  auto workspace = dim.getTensor().getDefiningOp<WorkspaceOp>();
  if (workspace && grid && !workspace->getParentOp()->getPrevNode())
    if (auto extent = dyn_cast<Value>(workspace.getExtent(dim.getMode())))
      return getRepresentative(extent);
  return getFirst(dim.getTensor(), dim.getMode());
}

bool IntegerRanges::restrict(Value value, const ConstantIntRanges &range) {
  ConstantIntRanges known = get(value), narrowed = intersect(known, range);
  if (narrowed == known)
    return false;
  restrictions.insert_or_assign(getRepresentative(value), std::move(narrowed));
  ranges.clear();
  return true;
}

ConstantIntRanges IntegerRanges::get(Value value) {
  value = getRepresentative(value);
  if (auto known = ranges.find(value); known != ranges.end())
    return known->second;
  if (depth == maxDepth)
    return getAnything(value);

  llvm::SaveAndRestore deeper(depth, depth + 1);
  auto result = dyn_cast<OpResult>(value);
  ConstantIntRanges range =
      result ? inferResult(result) : inferArgument(cast<BlockArgument>(value));
  if (auto given = restrictions.find(value); given != restrictions.end())
    range = intersect(range, given->second);
  ranges.insert_or_assign(value, range);
  return range;
}

bool IntegerRanges::countsUp(scf::ForOp loop) {
  if (!loop.getInductionVar().getType().isInteger(32))
    return false;
  ConstantIntRanges stop = get(loop.getUpperBound());
  ConstantIntRanges step = get(loop.getStep());
  if (step.smin().isNegative())
    return false;
  // The sum of two signed integers fits an unsigned one.
  if (loop.getUnsignedCmp())
    return stop.smin().isNonNegative();
  return stop.smax().getSExtValue() - 1 + step.smax().getSExtValue() <=
         INT32_MAX;
}

ConstantIntRanges IntegerRanges::inferArgument(BlockArgument argument) {
  if (auto scope = dyn_cast<EachWarpOp>(argument.getOwner()->getParentOp()))
    return between(0, scope.getWarps() - 1);
  scf::ForOp loop = getCountedLoop(argument);
  if (!loop || !countsUp(loop))
    return getAnything(argument);
  int64_t least = get(loop.getLowerBound()).smin().getSExtValue();
  return between(loop.getUnsignedCmp() ? std::max<int64_t>(least, 0) : least,
                 get(loop.getUpperBound()).smax().getSExtValue() - 1);
}

ConstantIntRanges IntegerRanges::inferResult(OpResult result) {
  Operation *op = result.getOwner();
  auto getRole = [&] { return op->getParentOfType<RoleOp>(); };
  auto getMostCtas = [&](unsigned axis) -> int64_t {
    Value extent = getGridExtent(axis);
    return extent ? get(extent).smax().getSExtValue() : INT32_MAX;
  };
  if (onlyRearranges(op))
    return get(op->getOperand(0));
  return llvm::TypeSwitch<Operation *, ConstantIntRanges>(op)
      .Case([&](DimOp dim) {
        int64_t extent = dim.getTensor().getType().getShape()[dim.getMode()];
        return ShapedType::isStatic(extent) ? between(extent, extent)
                                            : between(0, INT32_MAX);
      })
      .Case([&](BlockIdOp position) {
        return between(0, getMostCtas(position.getAxis()) - 1);
      })
      .Case([&](GridSizeOp size) {
        return between(1, getMostCtas(size.getAxis()));
      })
      .Case([&](ResidentClustersOp) { return between(0, INT32_MAX); })
      .Case([&](CopyIdOp) { return between(0, getRole().getCopies() - 1); })
      .Case([&](WarpIdOp) { return between(0, getRole().getWarps() - 1); })
      .Case([&](ThreadIdOp) { return between(0, getRole().getThreads() - 1); })
      .Case([&](IotaOp iota) {
        return between(0, iota.getType().getNumElements() - 1);
      })
      .Case([&](AssumeBelowOp assumed) {
        return between(0, get(assumed.getLimit()).smax().getSExtValue() - 1);
      })
      .Case<SplatOp, UniformOp>(
          [&](Operation *) { return get(op->getOperand(0)); })
      .Case([&](scf::IfOp branch) {
        unsigned number = result.getResultNumber();
        return get(branch.thenYield().getOperand(number))
            .rangeUnion(get(branch.elseYield().getOperand(number)));
      })
      .Default([&](Operation *) { return inferArithmetic(result); });
}

ConstantIntRanges IntegerRanges::inferArithmetic(OpResult result) {
  using namespace arith;
  Operation *op = result.getOwner();
  ConstantIntRanges range = getAnything(result);
  auto inference = dyn_cast<InferIntRangeInterface>(op);
  if (!inference || !isa<ArithDialect>(op->getDialect()) ||
      !llvm::all_of(op->getOperands(), holdsIntegers))
    return range;
  SmallVector<IntegerValueRange, 3> operands;
  for (Value operand : op->getOperands())
    operands.emplace_back(get(operand));

  // See Conversion/Tiles/EdgeCases.cpp for what these give.
  unsigned width = range.umin().getBitWidth();
  if (isa<ShLIOp, ShRSIOp, ShRUIOp>(op) &&
      operands[1].getValue().umax().uge(width))
    return range;
  bool mayDivideByZero = false;
  if (isa<DivUIOp, CeilDivUIOp, RemUIOp, DivSIOp, FloorDivSIOp, CeilDivSIOp,
          RemSIOp>(op)) {
    ConstantIntRanges divisor = operands[1].getValue();
    if (divisor.smin().isNegative() || divisor.smax().isZero())
      return range;
    mayDivideByZero = divisor.smin().isZero();
    operands[1] = ConstantIntRanges::fromSigned(
        mayDivideByZero ? APInt(width, 1) : divisor.smin(), divisor.smax());
  }

  inference.inferResultRangesFromOptional(
      operands, [&](Value value, const IntegerValueRange &inferred) {
        if (value == result && !inferred.isUninitialized())
          range = intersect(range, inferred.getValue());
      });
  return mayDivideByZero ? range.rangeUnion(ConstantIntRanges::constant(
                               APInt::getZero(width)))
                         : range;
}
