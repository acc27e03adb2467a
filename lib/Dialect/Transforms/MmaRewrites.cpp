//===- MmaRewrites.cpp - What the rewrites of MMAs share ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "MmaRewrites.h"

#include "truchet/Dialect/Analysis/MmaScales.h"
#include "truchet/Target/Atoms.h"

using namespace mlir;
using namespace truchet;

RankedTensorType truchet::getPlainTileType(Value value) {
  if (auto view = dyn_cast<ViewType>(value.getType()))
    return RankedTensorType::get(view.getShape(), view.getElementType());
  return cast<RankedTensorType>(value.getType()).cloneWithEncoding({});
}

Value truchet::takePart(ImplicitLocOpBuilder &builder, Value whole,
                        ArrayRef<int64_t> offsets, ArrayRef<int64_t> shape) {
  RankedTensorType type = getPlainTileType(whole);
  if (type.getShape() == shape)
    return whole;
  if (isa<TensorType>(whole.getType()))
    return ExtractOp::create(builder, type.clone(shape), whole, offsets);
  return SliceOp::create(builder, whole, ValueRange(), ValueRange(), offsets,
                         shape);
}

//===----------------------------------------------------------------------===//
// PlannedBuffers
//===----------------------------------------------------------------------===//

static ViewType getBufferType(RoleOp role, ArrayRef<int64_t> shape,
                              Type element, Space space) {
  Coordinate whole = {int64_t(role.getCopies())};
  llvm::append_range(whole, shape);
  return ViewType::get(role.getContext(), whole, element, space);
}

static Value createShared(ImplicitLocOpBuilder &builder, StringRef name,
                          ViewType type, ArrayRef<Layout> modes,
                          int64_t swizzle) {
  return SharedOp::create(builder, type, name,
                          builder.getAttr<LayoutAttr>(Layout::fromModes(modes)),
                          builder.getI64IntegerAttr(swizzle),
                          /*offset=*/nullptr);
}

PlannedBuffers::PlannedBuffers(const MmaPlan &plan, bool sharesColumns)
    : role(plan.role) {
  ImplicitLocOpBuilder builder(role.getLoc(), role);
  int64_t columns = plan.columns.getSize();
  if (sharesColumns && columns < plan.columns.getTotal())
    tensorBase = TensorMemoryOp::create(
        builder,
        getBufferType(role, {tensorLanes, columns}, builder.getF32Type(),
                      Space::Tensor),
        "accumulators", /*column=*/nullptr);
  int64_t bytes = plan.bytes.getSize();
  if (bytes < plan.bytes.getTotal())
    sharedBase = createShared(
        builder, "operands",
        getBufferType(role, bytes, builder.getI8Type(), Space::Shared),
        {Layout(role.getCopies(), bytes), Layout(bytes, 1)}, /*swizzle=*/0);
}

static Value takeOwnPart(ImplicitLocOpBuilder &builder, Value buffer) {
  auto type = cast<ViewType>(buffer.getType());
  ArrayRef<int64_t> shape = type.getShape().drop_front();
  return SliceOp::create(builder, type.withShape(shape), buffer,
                         ValueRange(CopyIdOp::create(builder)), ValueRange(),
                         ArrayRef<int64_t>{ShapedType::kDynamic, 0, 0},
                         ArrayRef<int64_t>{1, shape[0], shape[1]},
                         ArrayRef<int64_t>{0});
}

Value PlannedBuffers::declareColumns(ImplicitLocOpBuilder &builder,
                                     StringRef name, RankedTensorType tile,
                                     int64_t column) {
  ImplicitLocOpBuilder outside(builder.getLoc(), role);
  Value buffer = TensorMemoryOp::create(outside,
                                        getBufferType(role, tile.getShape(),
                                                      tile.getElementType(),
                                                      Space::Tensor),
                                        name, /*column=*/nullptr);
  if (tensorBase)
    OverlayOp::create(outside, buffer, tensorBase, uint64_t(column),
                      /*staged=*/true);
  return takeOwnPart(builder, buffer);
}

Value PlannedBuffers::declareShared(ImplicitLocOpBuilder &builder,
                                    StringRef name, RankedTensorType tile,
                                    const StagedOperand &operand) {
  ViewType type = getBufferType(role, tile.getShape(), tile.getElementType(),
                                Space::Shared);
  // A descriptor reads strips that are as wide as the swizzle.
  int64_t width =
      getElementsIn(std::max<int64_t>(operand.swizzle, sharedChunkBytes),
                    operand.atom->getOperandBits());
  int64_t strips = tile.getDimSize(operand.contiguousMode) / width;
  int64_t rows = tile.getDimSize(1 - operand.contiguousMode);
  SmallVector<Layout> modes = {Layout(role.getCopies(), tile.getNumElements()),
                               Layout(rows, width), Layout(rows, width)};
  modes[1 + operand.contiguousMode] =
      strips == 1 ? Layout(width, 1)
                  : Layout::fromLeaves({{width, 1}, {strips, rows * width}});
  if (operand.atom->leavesGaps(type.getElementBits()))
    llvm::transform(modes, modes.begin(), leaveGaps);

  ImplicitLocOpBuilder outside(builder.getLoc(), role);
  Value buffer = createShared(outside, name, type, modes, operand.swizzle);
  if (sharedBase)
    OverlayOp::create(outside, buffer, sharedBase, uint64_t(operand.offset),
                      /*staged=*/true);
  return takeOwnPart(builder, buffer);
}

Value PlannedBuffers::declareScales(ImplicitLocOpBuilder &builder,
                                    StringRef name, RankedTensorType tile,
                                    unsigned kMode) {
  ViewType type = getBufferType(role, tile.getShape(), tile.getElementType(),
                                Space::Shared);
  Layout layout = getBlockedLayout(type.getShape(),
                                   {.rows = 2 - kMode, .depth = 1 + kMode});
  ImplicitLocOpBuilder outside(builder.getLoc(), role);
  return takeOwnPart(builder, createShared(outside, name, type,
                                           layout.getModes(), /*swizzle=*/0));
}

Value PlannedBuffers::declareScaleColumns(ImplicitLocOpBuilder &builder,
                                          int64_t columns) {
  ImplicitLocOpBuilder outside(builder.getLoc(), role);
  ViewType type = getBufferType(role, {tensorLanes, columns},
                                builder.getI32Type(), Space::Tensor);
  return takeOwnPart(builder, TensorMemoryOp::create(outside, type, "scales",
                                                     /*column=*/nullptr));
}
