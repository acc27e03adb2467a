//===- MemoryOps.cpp - Loads, stores and copies ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Transfer.h"
#include "truchet/Dialect/IR/TensorMemory.h"
#include "truchet/Dialect/IR/WarpMma.h"

#include <numeric>

using namespace mlir;
using namespace truchet;

ArrayRef<int64_t> truchet::getShapeOf(Type type) {
  if (auto view = dyn_cast<ViewType>(type))
    return view.getShape();
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile ? tile.getShape() : ArrayRef<int64_t>();
}

Type truchet::getElementTypeOf(Type type) {
  auto view = dyn_cast<ViewType>(type);
  return view ? view.getElementType() : getElementTypeOrSelf(type);
}

LogicalResult truchet::verifyViews(Operation *op) {
  for (const Access &access : cast<AccessOpInterface>(op).getAccesses()) {
    if (!isa<ViewType>(access.storage.getType()))
      continue;
    FailureOr<ResolvedView> view = ResolvedView::getLogical(access.storage);
    if (failed(view))
      return failure();
    if (runsInBackground(access.engine) &&
        (view->peer || view->striped ||
         (view->take && usesAsyncProxy(access.engine))))
      return op->emitError()
             << "this view of '" << view->getName() << "' is "
             << (view->peer   ? "in another CTA"
                 : view->take ? "indexed by a tile"
                              : "striped")
             << ", so only loads, stores and atomics can use it";
  }
  return success();
}

LogicalResult truchet::verifyTransfer(Operation *op, Type from, Type to) {
  for (Type type : {from, to})
    if (!ShapedType::isStaticShape(getShapeOf(type)))
      return op->emitError()
             << "a view of shape " << describeShape(getShapeOf(type))
             << " has run-time extents; tile or slice it first";
  if (getShapeOf(from) != getShapeOf(to))
    return op->emitError() << "the source has shape "
                           << describeShape(getShapeOf(from))
                           << ", but the destination has shape "
                           << describeShape(getShapeOf(to));
  if (getElementTypeOf(from) != getElementTypeOf(to))
    return op->emitError() << "the source holds " << getElementTypeOf(from)
                           << ", but the destination holds "
                           << getElementTypeOf(to)
                           << "; convert the elements in registers first";
  for (Value view :
       llvm::make_filter_range(op->getOperands(), isInTensorMemory))
    if (failed(verifyTensorAccess(op, view)))
      return failure();
  return verifyViews(op);
}

/// The first tile that is loaded from, or stored to, stripes in `storage`.
static Value findFirstStriped(Value storage) {
  Value found;
  storage.getParentRegion()->walk([&](StripeOp stripe) {
    if (found || ResolvedView::getLogical(stripe)->root != storage)
      return;
    for (Operation *user : stripe->getUsers())
      for (Value value :
           llvm::concat<Value>(user->getOperands(), user->getResults()))
        if (isa<TensorType>(value.getType()))
          found = value;
  });
  return found;
}

void truchet::constrainTransfer(LayoutConstraints &constraints, Value tile,
                                TypedValue<ViewType> view) {
  if (auto take = view.getDefiningOp<TakeOp>())
    constrainIndices(constraints, tile, take);
  if (view.getType().getSpace() == Space::Accumulator)
    constrainAccumulatorTile(constraints, tile,
                             view.getDefiningOp<AccumulatorOp>());
  else if (isInTensorMemory(view))
    constrainTensorMemoryTile(constraints, tile, view.getType());
  else if (!isa<TensorType>(tile.getType()))
    return;
  else if (!view.getDefiningOp<StripeOp>())
    constraints.noteAccess(tile, view);
  else if (Value first = findFirstStriped(ResolvedView::getLogical(view)->root);
           first != tile)
    constraints.equate(first, tile);
}

/// The part of a tile, which may be padded, that is moved to or from `view`.
static Type getMovedType(Value tile, TypedValue<ViewType> view, bool padded) {
  ArrayRef<int64_t> whole = getShapeOf(tile.getType());
  ArrayRef<int64_t> part = view.getType().getShape();
  bool covers = padded && !part.empty() && ShapedType::isStaticShape(part) &&
                llvm::all_of_zip(part, whole, std::less_equal());
  return covers ? RankedTensorType::get(part, getElementTypeOrSelf(tile))
                : tile.getType();
}

LogicalResult LoadOp::verify() {
  return verifyTransfer(*this, getSource().getType(),
                        getMovedType(getResult(), getSource(), getPadded()));
}

SmallVector<Access> LoadOp::getAccesses() {
  Engine engine =
      isInTensorMemory(getSource()) ? Engine::TensorLoad : Engine::Threads;
  return {{getSource(), /*writes=*/false, engine}};
}

void LoadOp::constrainLayouts(LayoutConstraints &constraints) {
  constrainTransfer(constraints, getResult(), getSource());
}

LogicalResult StoreOp::verify() {
  if (getPerThread() && isa<TensorType>(getValue().getType()))
    return emitError() << "only a scalar can be stored per thread";
  return verifyTransfer(*this,
                        getMovedType(getValue(), getDestination(), getPadded()),
                        getDestination().getType());
}

SmallVector<Access> StoreOp::getAccesses() {
  Engine engine = isInTensorMemory(getDestination()) ? Engine::TensorStore
                                                     : Engine::Threads;
  return {{getDestination(), /*writes=*/true, engine}};
}

void StoreOp::constrainLayouts(LayoutConstraints &constraints) {
  constrainTransfer(constraints, getValue(), getDestination());
}

static LogicalResult verifyTmaReduction(CopyOp op) {
  if (op.isLoad())
    return op.emitError() << "only a copy into global memory can reduce";
  AtomicKind kind = *op.getReduce();
  Type type = op.getSource().getType().getElementType();
  bool isHalf = type.isF16() || type.isBF16();
  bool orders =
      llvm::is_contained({AtomicKind::Min, AtomicKind::Max}, withoutSign(kind));
  FailureOr<ResolvedView> view = ResolvedView::getLogical(op.getDestination());
  if (failed(view))
    return failure();
  // The instruction takes its type, and so the sign, from the tensor map.
  DataType held = getHostType(view->root);
  if (orders && comparesUnsigned(kind) != isUnsigned(held))
    return op.emitError() << "TMA cannot reduce a tensor of "
                          << truchet::getName(held) << " by "
                          << stringifyEnum(kind)
                          << ", which compares with another sign";
  if (kind != AtomicKind::Exchange &&
      (type.isInteger(32) || held == DataType::U64 || (orders && isHalf) ||
       (kind == AtomicKind::Add && (isHalf || type.isF32()))))
    return success();
  return op.emitError()
         << "TMA cannot reduce '" << truchet::getName(held) << "' by "
         << stringifyEnum(kind)
         << "; it adds f32, also takes the min and max of f16 "
            "and bf16, and also combines the bits of i32, u32 and u64";
}

LogicalResult CopyOp::verify() {
  if (getGlobalView().getType().getSpace() != Space::Global ||
      getSharedView().getType().getSpace() != Space::Shared)
    return emitError()
           << "TMA copies between global and shared memory, not from "
           << stringifySpace(getSource().getType().getSpace()) << " to "
           << stringifySpace(getDestination().getType().getSpace());
  auto kernel = (*this)->getParentOfType<KernelOp>();
  if (!kernel.getTarget().hasTma)
    return emitError() << kernel.getArch()
                       << " has no TMA; load the tile and store it instead";
  if (!isLoad() && (getMulticast() || getBarriers()))
    return emitError() << "only a copy into shared memory can multicast or "
                          "signal an mbarrier";
  if (getReduce() && failed(verifyTmaReduction(*this)))
    return failure();
  if (bool(getBarriers()) != bool(getIndex()))
    return emitOpError() << "needs both the mbarriers and an index, or neither";
  if (getMulticast() > 2u)
    return emitError()
           << "a cluster has axes 0 to 2, so a copy cannot multicast "
              "along axis "
           << int64_t(*getMulticast());
  if (getBarriers() && failed(verifyBarrier(*this, getBarriers(), getIndex())))
    return failure();
  return verifyTransfer(*this, getSource().getType(),
                        getDestination().getType());
}

int64_t CopyOp::getBytes() {
  ViewType type = getSource().getType();
  return type.getBytes(ShapedType::getNumElements(type.getShape()));
}

std::optional<Delivery> CopyOp::getDelivery() {
  if (!isLoad() || getBarriers())
    return std::nullopt;
  return Delivery{getBytes(), getMulticast()};
}

void CopyOp::signal(Value barriers, Value index) {
  getBarriersMutable().assign(barriers);
  getIndexMutable().assign(index);
}

SmallVector<Access> CopyOp::getAccesses() {
  Engine engine = isLoad() ? Engine::TmaLoad : Engine::TmaStore;
  return {{getSource(), /*writes=*/false, engine},
          {getDestination(), /*writes=*/true, engine, MemoryOrder::Relaxed,
           getReduce()}};
}

static TileLayout getIndexLayout(TileLayout layout, size_t rank) {
  while (layout.getShape().size() > rank)
    layout = layout.dropAxis(layout.getShape().size() - 1);
  return layout;
}

void truchet::constrainIndices(LayoutConstraints &constraints, Value tile,
                               TakeOp take) {
  size_t rank = take.getIndices().getType().getRank();
  ArrayRef<int64_t> rest = getShapeOf(tile.getType()).drop_front(rank);
  if (rest.empty())
    return constraints.equate(tile, take.getIndices());
  constraints.relate(
      tile, take.getIndices(),
      [=](const TileLayout &layout) {
        return std::optional(getIndexLayout(layout, rank));
      },
      [=](TileLayout layout) {
        for (int64_t extent : rest)
          layout = layout.insertAxis(layout.getShape().size(), extent);
        return std::optional(layout);
      });
}

TileLayout truchet::getGatherLayout(GatherOp op) {
  ViewType type = op.getSource().getType();
  int64_t rows = type.getShape()[0],
          vector = type.getElementsIn(maxVectorBytes);
  int64_t vectors = type.getShape()[1] / vector;
  int64_t threads = getScopeWarps(op) * threadsPerWarp;
  // A thread needs an address for each of its rows. So the threads across a row
  // cover only one cache line, unless the rows are too few to occupy the rest.
  constexpr int64_t vectorsPerLine = 8;
  int64_t across = std::gcd(threads, vectors),
          down = std::gcd(threads / across, rows);
  while (across % (2 * vectorsPerLine) == 0 && rows % (2 * down) == 0) {
    across /= 2;
    down *= 2;
  }
  return {type.getShape(),
          {{across, vector, 1}, {down, 1, 0}, {threads / across / down, 0, 0}},
          {{vector, 1, 1},
           {vectors / across, across * vector, 1},
           {rows / down, down, 0}}};
}

LogicalResult GatherOp::verify() {
  ViewType type = getSource().getType();
  if (failed(verifyTransfer(*this, type, getDestination().getType())))
    return failure();
  auto take = getSource().getDefiningOp<TakeOp>();
  StringRef cure = "; load the tile and store it instead";
  if (!take)
    return emitError() << "a gather copies the rows that a tile of one axis "
                          "names, but no tile indexes its source";
  if (int64_t axes = take.getIndices().getType().getRank(); axes != 1)
    return emitError() << "a gather's indices must have one axis, not " << axes
                       << cure;
  if (type.getRank() != 2)
    return emitError() << "each index of a gather must name a row of one mode, "
                          "not a part of "
                       << type.getRank() - 1 << " modes" << cure;
  if (type.getShape()[1] % type.getElementsIn(maxVectorBytes) != 0)
    return emitError() << "a gather copies rows that are each a multiple of "
                       << maxVectorBytes << " bytes, not "
                       << type.getBytes(type.getShape()[1]) << cure;
  if (getDestination().getDefiningOp<TakeOp>())
    return emitError() << "a tile cannot index a gather's destination" << cure;
  return success();
}

SmallVector<Access> GatherOp::getAccesses() {
  return {{getSource(), /*writes=*/false, Engine::Gather},
          {getDestination(), /*writes=*/true, Engine::Gather}};
}

void GatherOp::constrainLayouts(LayoutConstraints &constraints) {
  constraints.fix(getSource().getDefiningOp<TakeOp>().getIndices(),
                  getIndexLayout(getGatherLayout(*this), 1));
}

/// Checks that one thread can apply `kind` to an element of `type`.
static LogicalResult verifyAtomic(Operation *op, AtomicKind kind, Type type) {
  bool isWord = type.isInteger(32) || type.isInteger(64);
  bool isWideFloat = type.isF32() || type.isF64();
  if (isWord || (kind == AtomicKind::Exchange && isWideFloat) ||
      (kind == AtomicKind::Add &&
       (isWideFloat || type.isF16() || type.isBF16())))
    return success();
  InFlightDiagnostic error =
      op->emitError() << "there is no atomic " << stringifyEnum(kind) << " of "
                      << type << "; it takes integers of 32 or 64 bits";
  if (kind == AtomicKind::Add)
    error << ", or a float of 16 bits or more";
  if (kind == AtomicKind::Exchange)
    error << ", or a float of 32 or 64 bits";
  return error;
}

LogicalResult AtomicOp::verify() {
  ViewType type = getDestination().getType();
  if (!llvm::is_contained({Space::Global, Space::Shared}, type.getSpace()))
    return emitError() << "atomics work on global and shared memory, not on "
                       << stringifySpace(type.getSpace()) << " memory";
  if (failed(verifyTransfer(
          *this, getMovedType(getValue(), getDestination(), getPadded()),
          type)))
    return failure();
  return verifyAtomic(*this, getKind(), type.getElementType());
}

SmallVector<Access> AtomicOp::getAccesses() {
  Access access{getDestination(), /*writes=*/true, Engine::Threads};
  access.order = getOrder();
  if (getOld().use_empty() && getKind() != AtomicKind::Exchange)
    access.reduction = getKind();
  return {access};
}

void AtomicOp::constrainLayouts(LayoutConstraints &constraints) {
  constrainTransfer(constraints, getValue(), getDestination());
  if (isa<TensorType>(getOld().getType()))
    constraints.equate(getValue(), getOld());
}
