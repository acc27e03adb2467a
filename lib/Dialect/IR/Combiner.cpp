//===- Combiner.cpp - The author's function of a reduction ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/Combiner.h"

#include "Transfer.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace truchet;

SmallVector<Value> truchet::inlineCombiner(OpBuilder &builder, Region &combiner,
                                           ValueRange earlier,
                                           ValueRange later) {
  IRMapping copies;
  copies.map(combiner.getArguments().take_front(earlier.size()), earlier);
  copies.map(combiner.getArguments().take_back(later.size()), later);
  for (Operation &op : combiner.front().without_terminator())
    builder.clone(op, copies);
  return llvm::map_to_vector(
      combiner.front().getTerminator()->getOperands(),
      [&](Value element) { return copies.lookupOrDefault(element); });
}

/// Each thread runs the body any number of times, on its own.
static LogicalResult verifyOnlyComputes(Region &combiner) {
  auto isTile = llvm::IsaPred<TensorType>;
  WalkResult result = combiner.walk([&](Operation *op) -> WalkResult {
    if (llvm::any_of(op->getOperandTypes(), isTile) ||
        llvm::any_of(op->getResultTypes(), isTile))
      return op->emitError()
             << "the function of a reduction or a scan works on scalars, so it "
                "cannot use a tile; make the tile one of its operands";
    if (op->getNumRegions() == 0 && !isMemoryEffectFree(op) &&
        !isa<VariableOp, GetOp, SetOp>(op))
      return op->emitError()
             << "the function of a reduction or a scan can only compute; move "
                "this out of it";
    return success();
  });
  return failure(result.wasInterrupted());
}

static LogicalResult verifyCombining(Operation *op, uint64_t axis,
                                     bool dropsAxis) {
  if (op->getNumOperands() == 0 || op->getNumOperands() != op->getNumResults())
    return op->emitOpError()
           << "needs one or more sources and as many "
              "results, but has "
           << op->getNumOperands() << " and " << op->getNumResults();
  ArrayRef<int64_t> shape = getShapeOf(op->getOperand(0).getType());
  if (axis >= shape.size())
    return op->emitError() << "a tile of shape " << describeShape(shape)
                           << " has no axis " << int64_t(axis);
  Coordinate rest(shape);
  if (dropsAxis)
    rest.erase(rest.begin() + axis);

  SmallVector<Type> elements;
  for (auto [source, result] :
       llvm::zip_equal(op->getOperandTypes(), op->getResultTypes())) {
    if (getShapeOf(source) != shape)
      return op->emitOpError()
             << "needs sources of one shape, but has " << describeShape(shape)
             << " and " << describeShape(getShapeOf(source));
    elements.push_back(getElementTypeOf(source));
    if (getShapeOf(result) != ArrayRef(rest) ||
        getElementTypeOf(result) != elements.back())
      return op->emitOpError() << "cannot make " << result << " of " << source;
  }

  Region &combiner = op->getRegion(0);
  if (!llvm::equal(combiner.getArgumentTypes(),
                   llvm::concat<Type>(elements, elements)))
    return op->emitOpError()
           << "needs a body that takes (" << elements << ") twice";
  auto end = dyn_cast<CombinedOp>(combiner.front().getTerminator());
  if (!end || !llvm::equal(end->getOperandTypes(), elements))
    return op->emitOpError() << "needs a body that ends in 'truchet.combined' "
                             << "of (" << elements << ")";
  return verifyOnlyComputes(combiner);
}

static void constrainSources(LayoutConstraints &constraints, ValueRange sources,
                             unsigned axis) {
  for (Value source : sources) {
    constraints.keepInWarp(source, axis);
    if (source != sources.front())
      constraints.relate(source, sources.front(), {}, {});
  }
}

LogicalResult ReduceWithOp::verifyRegions() {
  return verifyCombining(*this, getAxis(), /*dropsAxis=*/true);
}

void ReduceWithOp::constrainLayouts(LayoutConstraints &constraints) {
  unsigned axis = getAxis();
  constrainSources(constraints, getSources(), axis);
  Value source = getSources().front();
  int64_t extent = getShapeOf(source.getType())[axis];
  for (Value result : getResults())
    if (isa<TensorType>(result.getType()))
      constraints.relate(
          source, result,
          [=](const TileLayout &from) { return from.dropAxis(axis); },
          [=](const TileLayout &to) { return to.insertAxis(axis, extent); });
}

LogicalResult ScanWithOp::verifyRegions() {
  return verifyCombining(*this, getAxis(), /*dropsAxis=*/false);
}

void ScanWithOp::constrainLayouts(LayoutConstraints &constraints) {
  constrainSources(constraints, getSources(), getAxis());
  for (Value result : getResults())
    constraints.relate(getSources().front(), result, {}, {});
}
