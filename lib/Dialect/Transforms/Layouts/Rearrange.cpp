//===- Rearrange.cpp - Rearranging through shared memory ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Rearrange.h"

#include "truchet/Dialect/IR/Remarks.h"
#include "truchet/Dialect/Transforms/Scratch.h"
#include "truchet/Target/Atoms.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace truchet;

static RankedTensorType getType(Value tile) {
  return cast<RankedTensorType>(tile.getType());
}

static Type getStoredType(Value tile) {
  return getScratchElement(getElementTypeOrSelf(tile));
}

/// Each row is followed by `gap` unused elements.
static Layout getRowMajor(ArrayRef<int64_t> shape, int64_t gap = 0) {
  SmallVector<Layout> modes;
  int64_t stride = 1;
  for (int64_t extent : llvm::reverse(shape)) {
    modes.insert(modes.begin(), Layout(extent, stride));
    stride = stride * extent + std::exchange(gap, 0);
  }
  return Layout::fromModes(modes);
}

static int64_t getElementsInChunk(Type stored) {
  return sharedChunkBytes * CHAR_BIT / stored.getIntOrFloatBitWidth();
}

/// A buffer whose rows start in different banks.
static Value makeRows(ImplicitLocOpBuilder &builder, ArrayRef<int64_t> shape,
                      Type stored) {
  int64_t chunk = getElementsInChunk(stored);
  int64_t gap = shape.back() % (2 * chunk) == 0 ? chunk : 0;
  return makeScratch(builder, shape, stored, getRowMajor(shape, gap),
                     "rearranged");
}

static Value makeRows(ImplicitLocOpBuilder &builder, Value tile) {
  return makeRows(builder, getType(tile).getShape(), getStoredType(tile));
}

static Value slice(ImplicitLocOpBuilder &builder, Value buffer,
                   ArrayRef<int64_t> offsets, Value part) {
  return SliceOp::create(builder, buffer, ValueRange(), ValueRange(), offsets,
                         getType(part).getShape());
}

static void store(ImplicitLocOpBuilder &builder, Value tile, Value view) {
  StoreOp::create(builder, widenForScratch(builder, tile), view);
}

static Value load(ImplicitLocOpBuilder &builder, RankedTensorType type,
                  Value view) {
  Type stored = cast<ViewType>(view.getType()).getElementType();
  Value tile = LoadOp::create(builder, type.clone(stored), view);
  return narrowFromScratch(builder, tile, type.getElementType());
}

SmallVector<int64_t> truchet::getStagedShape(ExtractOp op,
                                             ArrayRef<int64_t> whole,
                                             ArrayRef<int64_t> part) {
  int64_t chunk = getElementsInChunk(getStoredType(op.getSource()));
  SmallVector<int64_t> shape(whole);
  for (auto [extent, offset, length] :
       llvm::zip_equal(shape, op.getOffsets(), part)) {
    int64_t end = llvm::alignTo(offset + length, chunk);
    // A smaller saving would not pay for the conditions on the stores.
    if (2 * end <= extent)
      extent = end;
  }
  return shape;
}

// Each of these stores the op's operands, and gives a view of its result.

static Value stage(ImplicitLocOpBuilder &builder, ExtractOp op) {
  Value source = op.getSource();
  Type stored = getStoredType(source);
  SmallVector<int64_t> shape = getStagedShape(
      op, getType(source).getShape(), getType(op.getResult()).getShape());
  Value buffer = makeRows(builder, shape, stored);
  StoreOp::create(builder, widenForScratch(builder, source), buffer)
      .setPadded(ArrayRef(shape) != getType(source).getShape());
  return slice(builder, buffer, op.getOffsets(), op.getResult());
}

static Value stage(ImplicitLocOpBuilder &builder, ConcatOp op) {
  Value buffer = makeRows(builder, op.getResult());
  for (auto [part, offsets] : llvm::zip_equal(op.getParts(), op.getOffsets()))
    store(builder, part, slice(builder, buffer, offsets, part));
  return buffer;
}

static Value stage(ImplicitLocOpBuilder &builder, ReshapeOp op) {
  int64_t size = op.getType().getNumElements();
  Value buffer = makeScratch(builder, size, getStoredType(op.getSource()),
                             getRowMajor(size), "rearranged");
  auto viewLike = [&](Value tile) -> Value {
    Layout layout = getRowMajor(getType(tile).getShape());
    return ComposeOp::create(builder, buffer,
                             builder.getAttr<LayoutAttr>(layout),
                             /*modes=*/DenseI64ArrayAttr());
  };
  store(builder, op.getSource(), viewLike(op.getSource()));
  return viewLike(op.getResult());
}

bool truchet::canGoThroughMemory(Operation *op) {
  return isa_and_nonnull<ExtractOp, ConcatOp, ReshapeOp>(op);
}

Value truchet::getWholeTile(Operation *op) {
  return isa<ConcatOp>(op) ? op->getResult(0) : op->getOperand(0);
}

static void remarkOnMove(Operation *op, Value tile, StringRef why) {
  addRemark(op->getLoc(), "conversion",
            llvm::formatv("a tile of shape {0} goes through shared memory, {1}",
                          describeShape(getType(tile).getShape()), why));
}

void truchet::rearrangeInMemory(Operation *op) {
  remarkOnMove(op, getWholeTile(op),
               "because the threads cannot keep their elements through this "
               "slice, concatenation or reshape; cut it at multiples of a "
               "larger power of two, or load the parts one by one");
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  Value view =
      TypeSwitch<Operation *, Value>(op).Case<ExtractOp, ConcatOp, ReshapeOp>(
          [&](auto each) { return stage(builder, each); });
  Value result = op->getResult(0);
  result.replaceAllUsesWith(load(builder, getType(result), view));
  op->erase();
}

/// The numbers from `extent - 1` down to zero.
static Value countDown(ImplicitLocOpBuilder &builder, int64_t extent) {
  auto type = RankedTensorType::get(extent, builder.getI32Type());
  Value last = arith::ConstantOp::create(
      builder, DenseElementsAttr::get(type, int32_t(extent - 1)));
  return arith::SubIOp::create(builder, last, IotaOp::create(builder, type));
}

static void expand(FlipOp op) {
  remarkOnMove(op, op.getSource(),
               "because a negative step reverses it; load it with reversed "
               "indices instead");
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Value view = makeRows(builder, op.getSource());
  store(builder, op.getSource(), view);

  // Only a view's first mode can be indexed.
  RankedTensorType type = getType(op.getSource());
  auto order = llvm::to_vector(llvm::seq(type.getRank()));
  std::swap(order.front(), order[op.getAxis()]);
  SmallVector<int64_t> shape = applyPermutation(type.getShape(), order);
  if (op.getAxis() != 0)
    view = PermuteOp::create(builder, view, order);
  view = TakeOp::create(builder, view, countDown(builder, shape.front()));
  Value tile =
      load(builder, RankedTensorType::get(shape, type.getElementType()), view);
  if (op.getAxis() != 0)
    tile = TransposeOp::create(builder, type, tile, order);
  tile.setType(type);
  op.replaceAllUsesWith(tile);
  op.erase();
}

LogicalResult truchet::expandFlips(KernelOp kernel) {
  SmallVector<FlipOp> flips;
  kernel.walk([&](FlipOp op) { flips.push_back(op); });
  if (!flips.empty() && !kernel.getConvertLayouts())
    return flips.front().emitError()
           << "a negative step moves elements between threads; load the tile "
              "with reversed indices, or leave out convert_layouts=False";
  llvm::for_each(flips, expand);
  return success();
}
