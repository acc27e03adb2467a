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

static LogicalResult verifyAxis(Operation *op, Value tile, uint64_t axis) {
  if (axis < getShape(tile).size())
    return success();
  return op->emitError() << "a tile of shape " << describeShape(getShape(tile))
                         << " has no axis " << int64_t(axis);
}

static LogicalResult verifyAxisDropped(Operation *op, Value whole, Value rest,
                                       uint64_t axis) {
  if (failed(verifyAxis(op, whole, axis)))
    return failure();
  Coordinate expected(getShape(whole));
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

static LogicalResult verifyCombinable(Operation *op, Type element) {
  if (element.getIntOrFloatBitWidth() >= 16)
    return success();
  return op->emitError() << "elements of type " << element
                         << " cannot be combined; convert them to a wider type";
}

LogicalResult ReduceOp::verify() {
  Type element = getSource().getType().getElementType();
  bool votes = element.isInteger(1) && getKind() != Reduction::Sum;
  if (!votes && failed(verifyCombinable(*this, element)))
    return failure();
  return verifyAxisDropped(*this, getSource(), getResult(), getAxis());
}

void ReduceOp::constrainLayouts(LayoutConstraints &constraints) {
  constraints.keepInWarp(getSource(), getAxis());
  if (isa<TensorType>(getType()))
    relateAxisDropped(constraints, getSource(), getResult(), getAxis());
}

LogicalResult CumsumOp::verify() {
  if (failed(verifyCombinable(*this, getType().getElementType())))
    return failure();
  return verifyAxis(*this, getSource(), getAxis());
}

void CumsumOp::constrainLayouts(LayoutConstraints &constraints) {
  constraints.keepInWarp(getSource(), getAxis());
  constraints.equate(getSource(), getResult());
}

LogicalResult PickOp::verify() {
  if (failed(verifyAxisDropped(*this, getSource(), getResult(), getAxis())))
    return failure();
  int64_t extent = getShape(getSource())[getAxis()];
  if (getIndex() >= uint64_t(extent))
    return emitError() << "index " << int64_t(getIndex())
                       << " is outside an extent of " << extent;
  return success();
}

void PickOp::constrainLayouts(LayoutConstraints &constraints) {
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

static void relateSlice(LayoutConstraints &constraints, Value whole, Value part,
                        const Coordinate &offsets) {
  constraints.noteBlock(whole, offsets);
  constraints.noteBlock(whole, getShape(part));
  constraints.relate(
      whole, part,
      [=](const TileLayout &from) {
        return from.extract(offsets, getShape(part));
      },
      [=](const TileLayout &to) { return to.extend(getShape(whole)); });
}

void ExtractOp::constrainLayouts(LayoutConstraints &constraints) {
  relateSlice(constraints, getSource(), getResult(), Coordinate(getOffsets()));
}

LogicalResult ConcatOp::verify() {
  if (failed(verifyAxis(*this, getResult(), getAxis())))
    return failure();
  ArrayRef<int64_t> whole = getShape(getResult());
  int64_t length = 0;
  for (Value part : getParts()) {
    Coordinate stretched(getShape(part));
    if (stretched.size() == whole.size())
      length += std::exchange(stretched[getAxis()], whole[getAxis()]);
    if (ArrayRef(stretched) != whole)
      return emitError() << "a part of shape " << describeShape(getShape(part))
                         << " may differ from " << describeShape(whole)
                         << " only along axis " << getAxis();
  }
  if (length != whole[getAxis()])
    return emitError() << "the parts add up to " << length << " along axis "
                       << getAxis() << ", not to " << whole[getAxis()];
  return success();
}

SmallVector<Coordinate> ConcatOp::getOffsets() {
  SmallVector<Coordinate> offsets;
  Coordinate next(getType().getRank(), 0);
  for (Value part : getParts()) {
    offsets.push_back(next);
    next[getAxis()] += getShape(part)[getAxis()];
  }
  return offsets;
}

void ConcatOp::constrainLayouts(LayoutConstraints &constraints) {
  for (auto [part, offsets] : llvm::zip_equal(getParts(), getOffsets()))
    relateSlice(constraints, getResult(), part, offsets);
}

LogicalResult FlipOp::verify() {
  return verifyAxis(*this, getSource(), getAxis());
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
  TileLayout layout = getTileLayout(getType().cloneWithEncoding(getLayout()));
  constraints.fix(getSource(), layout);
  constraints.fix(getResult(), layout);
}

static LogicalResult verifyHeldElements(Operation *op, RankedTensorType tile,
                                        TypeRange elements) {
  FailureOr<TileLayout> layout =
      verifyTileLayout([&] { return op->emitError(); }, tile);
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
  SmallVector<Type> types(getTileLayout(tile.getType()).getNumValues(),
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
