//===- TileOps.cpp - Register tiles ---------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/LayoutConstraints.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace truchet;

static ArrayRef<int64_t> getShape(Value value) {
  auto tile = dyn_cast<RankedTensorType>(value.getType());
  return tile ? tile.getShape() : ArrayRef<int64_t>();
}

static LogicalResult verifyAxisDropped(Operation *op, Value whole, Value rest,
                                       uint64_t axis) {
  Coordinate expected(getShape(whole));
  if (axis >= expected.size())
    return op->emitError() << "a tile of shape " << describeShape(expected)
                           << " has no axis " << int64_t(axis);
  expected.erase(expected.begin() + axis);
  if (ArrayRef(expected) != getShape(rest))
    return op->emitError() << "shape " << describeShape(getShape(whole))
                           << " without axis " << axis << " is "
                           << describeShape(expected) << ", not "
                           << describeShape(getShape(rest));
  return success();
}

static void relateAxisDropped(LayoutConstraints &constraints, Value whole,
                              Value rest, unsigned axis) {
  int64_t extent = getShape(whole)[axis];
  constraints.relate(
      whole, rest, [=](const TileLayout &from) { return from.dropAxis(axis); },
      [=](const TileLayout &to) { return to.insertAxis(axis, extent); });
}

LogicalResult BroadcastOp::verify() {
  return verifyAxisDropped(*this, getResult(), getSource(), getAxis());
}

void BroadcastOp::constrainLayouts(LayoutConstraints &constraints) {
  relateAxisDropped(constraints, getResult(), getSource(), getAxis());
}

LogicalResult ReduceOp::verify() {
  Type element = getSource().getType().getElementType();
  if (element.getIntOrFloatBitWidth() < 16)
    return emitError() << "elements of type " << element
                       << " cannot be reduced; convert them to a wider type";
  return verifyAxisDropped(*this, getSource(), getResult(), getAxis());
}

void ReduceOp::constrainLayouts(LayoutConstraints &constraints) {
  constraints.keepInWarp(getSource(), getAxis());
  if (isa<TensorType>(getType()))
    relateAxisDropped(constraints, getSource(), getResult(), getAxis());
}

LogicalResult ExtractOp::verify() {
  ArrayRef<int64_t> whole = getShape(getSource()), part = getShape(getResult());
  bool fits =
      part.size() == whole.size() && getOffsets().size() == whole.size();
  for (size_t axis = 0; fits && axis < whole.size(); ++axis)
    fits = getOffsets()[axis] >= 0 &&
           getOffsets()[axis] <= whole[axis] - part[axis];
  if (!fits)
    return emitError() << "a slice of shape " << describeShape(part) << " at "
                       << describeShape(getOffsets())
                       << " does not lie within a tile of shape "
                       << describeShape(whole);
  return success();
}

void ExtractOp::constrainLayouts(LayoutConstraints &constraints) {
  ArrayRef<int64_t> offsets = getOffsets(), part = getShape(getResult());
  ArrayRef<int64_t> whole = getShape(getSource());
  auto repeat = [=](const TileLayout &to) -> std::optional<TileLayout> {
    AxisLeaves values(to.getValues());
    for (unsigned axis : llvm::seq(whole.size())) {
      if (whole[axis] % part[axis] != 0)
        return std::nullopt;
      values.push_back({whole[axis] / part[axis], part[axis], axis});
    }
    return TileLayout(whole, to.getThreads(), values);
  };
  constraints.relate(
      getSource(), getResult(),
      [=](const TileLayout &from) { return from.extract(offsets, part); },
      repeat);
}

LogicalResult TransposeOp::verify() {
  ArrayRef<int64_t> shape = getShape(getSource());
  if (!isOrderOf(getOrder(), shape.size()) ||
      ArrayRef(applyPermutation(shape, getOrder())) != getShape(getResult()))
    return emitError() << "order " << describeShape(getOrder())
                       << " does not turn shape " << describeShape(shape)
                       << " into " << describeShape(getShape(getResult()));
  return success();
}

void TransposeOp::constrainLayouts(LayoutConstraints &constraints) {
  ArrayRef<int64_t> order = getOrder();
  constraints.relate(
      getSource(), getResult(),
      [=](const TileLayout &from) { return from.permute(order); },
      [=](const TileLayout &to) {
        return to.permute(invertPermutationVector(order));
      });
}

LogicalResult ReshapeOp::verify() {
  if (getSource().getType().getNumElements() != getType().getNumElements())
    return emitError() << "a tile of shape "
                       << describeShape(getShape(getSource()))
                       << " cannot take shape "
                       << describeShape(getShape(getResult()))
                       << ", which has another number of elements";
  return success();
}

void ReshapeOp::constrainLayouts(LayoutConstraints &constraints) {
  auto reshapeLike = [](Value tile) {
    return [=](const TileLayout &layout) {
      return layout.reshape(getShape(tile));
    };
  };
  constraints.relate(getSource(), getResult(), reshapeLike(getResult()),
                     reshapeLike(getSource()));
}

LogicalResult WithLayoutOp::verify() {
  return verifyTileType(*this, getType().cloneWithEncoding(getLayout()));
}

void WithLayoutOp::constrainLayouts(LayoutConstraints &constraints) {
  TileLayout layout = TileLayout::of(getType().cloneWithEncoding(getLayout()));
  constraints.fix(getSource(), layout);
  constraints.fix(getResult(), layout);
}

static LogicalResult verifyHeldElements(Operation *op, RankedTensorType tile,
                                        TypeRange elements) {
  FailureOr<TileLayout> layout =
      TileLayout::verify([&] { return op->emitError(); }, tile);
  if (failed(layout))
    return failure();
  if (size_t(llvm::count(elements, tile.getElementType())) != elements.size() ||
      int64_t(elements.size()) != layout->getNumValues())
    return op->emitOpError()
           << "needs " << layout->getNumValues() << " elements of type "
           << tile.getElementType() << ", but has " << elements;
  return success();
}

void UnpackOp::build(OpBuilder &builder, OperationState &state, Value tile) {
  SmallVector<Type> types(TileLayout::of(tile.getType()).getNumValues(),
                          getElementTypeOrSelf(tile));
  build(builder, state, types, tile);
}

LogicalResult UnpackOp::verify() {
  return verifyHeldElements(*this, getTile().getType(), getResultTypes());
}

LogicalResult UnpackOp::fold(FoldAdaptor,
                             SmallVectorImpl<OpFoldResult> &results) {
  auto pack = getTile().getDefiningOp<PackOp>();
  if (!pack)
    return failure();
  llvm::append_range(results, pack.getElements());
  return success();
}

LogicalResult PackOp::verify() {
  return verifyHeldElements(*this, getType(), getOperandTypes());
}
