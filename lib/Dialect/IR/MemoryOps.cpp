//===- MemoryOps.cpp - Loads, copies and MMAs -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Transfer.h"
#include "truchet/Dialect/IR/Mma.h"
#include "truchet/Dialect/IR/TensorMemory.h"
#include "truchet/Dialect/IR/WarpMma.h"

using namespace mlir;
using namespace truchet;

static ArrayRef<int64_t> getShape(Type type) {
  if (auto view = dyn_cast<ViewType>(type))
    return view.getShape();
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile ? tile.getShape() : ArrayRef<int64_t>();
}

static Type getElementType(Type type) {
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
    if (access.engine != Engine::Threads &&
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
    if (!ShapedType::isStaticShape(getShape(type)))
      return op->emitError()
             << "a view of shape " << describeShape(getShape(type))
             << " has run-time extents; tile or slice it first";
  if (getShape(from) != getShape(to))
    return op->emitError() << "the source has shape "
                           << describeShape(getShape(from))
                           << ", but the destination has shape "
                           << describeShape(getShape(to));
  if (getElementType(from) != getElementType(to))
    return op->emitError() << "the source holds " << getElementType(from)
                           << ", but the destination holds "
                           << getElementType(to)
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
    constraints.fix(tile, MmaTiling::of(view).getAccumulatorLayout());
  else if (isInTensorMemory(view))
    constraints.fix(
        tile,
        llvm::cantFail(getTensorMemoryLayout(
            view.getType(),
            tile.getParentRegion()->getParentOfType<RoleOp>().getWarps())));
  else if (!isa<TensorType>(tile.getType()))
    return;
  else if (!view.getDefiningOp<StripeOp>())
    constraints.noteAccess(tile, view);
  else if (Value first = findFirstStriped(ResolvedView::getLogical(view)->root);
           first != tile)
    constraints.equate(first, tile);
}

LogicalResult LoadOp::verify() {
  return verifyTransfer(*this, getSource().getType(), getType());
}

SmallVector<Access> LoadOp::getAccesses() {
  return {{getSource(), /*writes=*/false, Engine::Threads}};
}

void LoadOp::constrainLayouts(LayoutConstraints &constraints) {
  constrainTransfer(constraints, getResult(), getSource());
}

LogicalResult StoreOp::verify() {
  if (getPerThread() && isa<TensorType>(getValue().getType()))
    return emitError() << "only a scalar can be stored per thread";
  return verifyTransfer(*this, getValue().getType(),
                        getDestination().getType());
}

SmallVector<Access> StoreOp::getAccesses() {
  return {{getDestination(), /*writes=*/true, Engine::Threads}};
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
  bool orders = kind == AtomicKind::Min || kind == AtomicKind::Max;
  if (kind != AtomicKind::Exchange &&
      (type.isInteger(32) || (orders && isHalf) ||
       (kind == AtomicKind::Add && (isHalf || type.isF32()))))
    return success();
  return op.emitError() << "TMA cannot reduce " << type << " by "
                        << stringifyEnum(kind)
                        << "; it adds f32, also takes the min and max of f16 "
                           "and bf16, and also combines the bits of i32";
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
  return ShapedType::getNumElements(type.getShape()) * type.getElementBytes();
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

LogicalResult MmaOp::verify() {
  Space space = getAccumulator().getType().getSpace();
  if (space != Space::Accumulator && space != Space::Tensor)
    return emitError()
           << "an MMA adds to an accumulator or to tensor memory, not to "
           << stringifySpace(space) << " memory";
  if (space != Space::Tensor && (getAccumulate() || isInTensorMemory(getA())))
    return emitError() << "only an MMA that adds to tensor memory can read A "
                          "from there, or be told whether to accumulate";
  if (space == Space::Tensor && failed(verifyTensorMma(*this)))
    return failure();

  ArrayRef<int64_t> a = getShape(getA().getType()),
                    b = getShape(getB().getType());
  ArrayRef<int64_t> c = getShape(getAccumulator().getType());
  if (a.size() != 2 || b.size() != 2 || a[1] != b[0])
    return emitError() << "an MMA multiplies [M, K] by [K, N], not "
                       << describeShape(a) << " by " << describeShape(b)
                       << (a.size() == 2 && b.size() == 2 && a[1] == b[1]
                               ? "; transpose the second operand"
                               : "");
  bool pair =
      space == Space::Tensor && (*this)->getParentOfType<RoleOp>().getPair();
  int64_t columns = pair ? 2 * b[1] : b[1];
  if (c != ArrayRef<int64_t>{a[0], columns})
    return emitError() << "the product has shape "
                       << describeShape({a[0], columns})
                       << (pair ? " in each CTA of the pair" : "")
                       << ", but the accumulator has shape "
                       << describeShape(c);

  Type aType = getElementType(getA().getType());
  Type bType = getElementType(getB().getType());
  if (failed(verifyMmaOperands(*this, aType, bType, a[1])))
    return failure();
  if (space == Space::Tensor && aType.isF32())
    return emitError() << "an MMA on tensor memory cannot multiply " << aType
                       << "; convert the operands, or add to an accumulator";
  return verifyViews(*this);
}

SmallVector<Access> MmaOp::getAccesses() {
  return {{getA(), /*writes=*/false, Engine::Mma},
          {getB(), /*writes=*/false, Engine::Mma},
          {getAccumulator(), /*writes=*/true, Engine::Mma}};
}

void MmaOp::constrainLayouts(LayoutConstraints &constraints) {
  if (auto a = dyn_cast<RankedTensorType>(getA().getType()))
    constraints.fix(getA(), MmaTiling::of(getAccumulator())
                                .getOperandALayout(a.getDimSize(1),
                                                   a.getElementTypeBitWidth()));
}
