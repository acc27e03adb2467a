//===- TileAccess.cpp - Where a thread loads and stores -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/TileAccess.h"

#include "Utils/Cluster.h"
#include "truchet/Dialect/IR/Overlay.h"
#include "truchet/Target/Atoms.h"

#include <numeric>

using namespace mlir;
using namespace truchet;

static TypedValue<ViewType> getView(Operation *op) {
  SmallVector<Access> accesses = cast<AccessOpInterface>(op).getAccesses();
  return cast<TypedValue<ViewType>>(llvm::getSingleElement(accesses).storage);
}

static Value getData(Operation *op) {
  if (auto load = dyn_cast<LoadOp>(op))
    return load.getResult();
  if (auto wait = dyn_cast<WaitCountOp>(op))
    return wait.getCount();
  return op->getOperand(0);
}

SmallVector<Operation *> truchet::getLoadsAndStores(KernelOp kernel) {
  SmallVector<Operation *> ops;
  kernel.walk([&](Operation *op) {
    if (isa<LoadOp, StoreOp, AtomicOp, WaitCountOp>(op) &&
        llvm::is_contained({Space::Global, Space::Shared},
                           getView(op).getType().getSpace()))
      ops.push_back(op);
  });
  return ops;
}

/// Puts vector `i` of thread `t` at `i * threads + t`.
static void placeInStripes(TileAccess &access) {
  int64_t threads = getSize(access.layout->getThreads());
  int64_t values = access.layout->getNumValues();
  int64_t vector = std::gcd(values, access.getElementsIn(maxVectorBytes));
  unsigned axis = access.view.modes.front().front().axis;
  access.threads = {{threads, vector, axis}};
  for (int64_t value : llvm::seq(values))
    access.registers.emplace_back(access.view.numAxes, 0)[axis] =
        value / vector * vector * threads + value % vector;
}

FailureOr<TileAccess> TileAccess::get(Operation *op) {
  auto tile = dyn_cast<RankedTensorType>(getData(op).getType());
  if (tile && !tile.getEncoding())
    return op->emitError("the tile has no layout; run truchet-infer-layouts");
  return get(op, getView(op),
             tile ? std::optional(getTileLayout(tile)) : std::nullopt);
}

FailureOr<TileAccess> TileAccess::get(Operation *op, Value storage,
                                      std::optional<TileLayout> tile) {
  FailureOr<ResolvedView> view = ResolvedView::getPhysical(storage);
  if (failed(view))
    return failure();
  if (view->stage)
    return op->emitError("the stage has no index; run truchet-lower-rings");
  auto buffer = view->root.getDefiningOp<SharedOp>();
  if (buffer && !buffer.getOffset())
    return op->emitError() << "'" << buffer.getName()
                           << "' has no address; run truchet-allocate-shared";

  TileAccess access{op, *view};
  if (!tile) {
    access.registers.emplace_back(view->numAxes, 0);
    return access;
  }
  const TileLayout &layout = *tile;
  access.layout = layout;
  access.extents.assign(cast<ViewType>(storage.getType()).getShape());
  if (layout.isReplicated() && view->striped)
    return op->emitError()
           << "stripes need each element to be in one thread, unlike in layout "
           << layout.toLayout().str() << "; use a larger tile or fewer warps";
  if (view->striped) {
    placeInStripes(access);
    return access;
  }
  AxisLeaves all(layout.getThreads());
  llvm::append_range(all, layout.getValues());
  if (!view->compose(all))
    return op->emitError()
           << "the tile's layout " << layout.toLayout().str()
           << " does not compose with that of '" << view->getName()
           << "'; give either one a layout whose extents divide the other's";
  access.threads = *view->compose(layout.getThreads());
  for (int64_t value : llvm::seq(layout.getNumValues())) {
    Coordinate place = layout.getValueCoordinate(value);
    Coordinate &position =
        access.registers.emplace_back(view->getPosition(place));
    if (!view->take)
      continue;
    RankedTensorType indices = view->take.getIndices().getType();
    position.push_back(*getTileLayout(indices).findValue(
        ArrayRef(place).take_front(indices.getRank())));
  }
  return access;
}

int64_t TileAccess::getSharedAlignment() const {
  auto start =
      static_cast<int64_t>(*view.root.getDefiningOp<SharedOp>().getOffset());
  int64_t bytes = std::gcd(
      start, std::min<int64_t>(sharedChunkBytes, view.getRootAlignment()));
  int64_t elements = view.getOriginDivisor(0);
  for (const AxisLeaf &leaf : view.taken)
    elements = std::gcd(elements, leaf.step);
  return std::gcd(bytes * CHAR_BIT, elements * getElementBits()) / CHAR_BIT;
}

SmallVector<Value> TileAccess::getIndices(Emitter &emit) const {
  if (TakeOp take = view.take)
    return UnpackOp::create(emit, take.getIndices()).getElements();
  return {};
}

Value TileAccess::isInExtent(Emitter &emit, Value index) const {
  int64_t extent = TakeOp(view.take).getSource().getType().getShape().front();
  return ShapedType::isStatic(extent) ? emit.below(index, emit.constant(extent))
                                      : emit.constant(1, emit.getI1Type());
}

SmallVector<Value> TileAccess::getStored(Emitter &emit) const {
  if (!layout)
    return {getData(op)};
  return UnpackOp::create(emit, getData(op)).getElements();
}

void TileAccess::replace(Emitter &emit, ValueRange loaded) const {
  if (givesResult()) {
    Value result = op->getResult(0);
    result.replaceAllUsesWith(
        layout ? Value(PackOp::create(emit, result.getType(), loaded))
               : loaded.front());
  }
  op->erase();
}

Value truchet::isFirstReplica(Emitter &emit, const TileLayout &layout) {
  AxisLeaves replicas;
  for (AxisLeaf leaf : layout.getThreads())
    replicas.push_back({leaf.extent, leaf.step == 0, 0});
  return emit.equals(emit.evaluate(replicas, emit.getThread(), 1)[0], 0);
}

SharedAddresses::SharedAddresses(Emitter &emit, const TileAccess &access,
                                 ArrayRef<AxisLeaf> threads)
    : emit(emit), type(access.view.root.getType()) {
  auto buffer = access.view.root.getDefiningOp<SharedOp>();
  swizzle = getSwizzleOf(buffer);
  bufferAddress = emit.add(SharedBaseOp::create(emit), *buffer.getOffset());

  if (PeerOp peer = access.view.peer)
    rank = getPeerRank(emit, peer);

  Value origin = emit.getBytes(emit.getOrigin(access.view)[0], type);
  Value thread =
      emit.getBytes(emit.evaluate(threads, emit.getThread(), 1)[0], type);
  // Whole periods of the origin, such as a stage's offset, stay outside the
  // swizzle, which a loop then need not repeat.
  int64_t period = swizzle.bits ? swizzle.getPeriod() : 1;
  int64_t step =
      std::gcd(period, type.getBytes(access.view.getOriginDivisor(0)));
  if (step == period) {
    bufferAddress = emit.add(bufferAddress, origin);
    threadBytes = thread;
  } else {
    threadBytes = emit.add(origin, thread);
  }
  for (int64_t index : llvm::seq(getSize(threads)))
    threadBits |= type.getBytes(evaluate(threads, index, 1)[0]);
  threadBits = (threadBits | -step) & (period - 1);
}

static int64_t getChangedBits(Swizzle swizzle) {
  return ((1 << swizzle.bits) - 1)
         << (swizzle.base + std::max(-swizzle.shift, 0));
}

Value SharedAddresses::applySwizzle(Value offset) {
  if (swizzle.bits) {
    Value distance = emit.constant(std::abs(swizzle.shift));
    Value row = swizzle.shift > 0
                    ? emit.createOrFold<arith::ShRUIOp>(offset, distance)
                    : emit.createOrFold<arith::ShLIOp>(offset, distance);
    Value flips = emit.createOrFold<arith::AndIOp>(
        row, emit.constant(getChangedBits(swizzle)));
    offset = emit.createOrFold<arith::XOrIOp>(offset, flips);
  }
  return offset;
}

Value SharedAddresses::makePointer(Value swizzled) {
  Value pointer = emit.getSharedPointer(emit.add(bufferAddress, swizzled));
  return rank ? mapToRank(emit, pointer, rank) : pointer;
}

Value SharedAddresses::getPointer(Value variable, int64_t offset) {
  Value bytes = emit.getBytes(emit.add(variable, offset), type);
  return makePointer(applySwizzle(emit.add(threadBytes, bytes)));
}

Value SharedAddresses::getPointer(int64_t offset) {
  int64_t bytes = type.getBytes(offset);
  int64_t inner = swizzle.bits ? bytes & (swizzle.getPeriod() - 1) : 0;
  int64_t added = 0, flipped = 0, outer = bytes - inner;
  if (inner & threadBits) {
    added = inner;
  } else {
    // Outside the field that the swizzle changes, the XOR is an addition.
    int64_t field = getChangedBits(swizzle);
    flipped = swizzle(inner) & field;
    outer += inner & ~field;
  }
  Value &pointer = pointers[{added, flipped}];
  if (!pointer)
    pointer = makePointer(emit.createOrFold<arith::XOrIOp>(
        applySwizzle(emit.add(threadBytes, added)), emit.constant(flipped)));
  return emit.advance(pointer, outer);
}
