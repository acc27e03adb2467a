//===- LowerTensorMemory.cpp - Its life, loads and stores -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The waits and fences round loads and stores are in the IR already. Only those
// of the allocation itself are made here.
//
//===----------------------------------------------------------------------===//

#include "Memory/TensorAddress.h"
#include "Utils/Cluster.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/IR/TensorMemory.h"

namespace truchet {
#define GEN_PASS_DEF_LOWERTENSORMEMORY
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static constexpr int64_t maxWordsPerInstruction = 128;

/// `reason` is for `truchet report`, which has seen those that were in the IR.
static void fence(Emitter &emit, FenceSide side, StringRef reason = {}) {
  Operation *op = NVVM::Tcgen05FenceOp::create(
      emit, side == FenceSide::Before
                ? NVVM::Tcgen05FenceKind::BEFORE_THREAD_SYNC
                : NVVM::Tcgen05FenceKind::AFTER_THREAD_SYNC);
  if (!reason.empty())
    op->setAttr("reason", emit.getStringAttr(reason));
}

static void lower(FenceTensorOp op) {
  Emitter emit(op);
  fence(emit, op.getSide());
  op.erase();
}

static void lower(WaitOp op) {
  if (op.getQueue() != Queue::TensorLoad && op.getQueue() != Queue::TensorStore)
    return;
  Emitter emit(op);
  NVVM::Tcgen05WaitOp::create(emit, op.getQueue() == Queue::TensorLoad
                                        ? NVVM::Tcgen05WaitKind::LOAD
                                        : NVVM::Tcgen05WaitKind::STORE);
  op.erase();
}

namespace {
/// One instruction: where it starts, and the tile's values in its register
/// order.
struct Piece {
  Coordinate start;
  SmallVector<int64_t> values;
};
} // namespace

/// ptxas refuses an instruction that leaves too few of the registers with which
/// the kernel is launched, however many its role takes later.
static int64_t getMostWords(RoleOp role) {
  auto kernel = role->getParentOfType<KernelOp>();
  int64_t registers =
      kernel.getTarget().registersPerSm / kernel.getThreads().value_or(1);
  registers =
      std::min<int64_t>(registers, role.getRegisters().value_or(registers));
  return std::min(registers / 2, maxWordsPerInstruction);
}

/// How far each warpgroup's first element lies from that of the one before.
static Coordinate getWarpgroupStep(const TileLayout &layout) {
  return layout.getThreadCoordinate(threadsPerWarpgroup %
                                    layout.getNumThreads());
}

/// Whether neighbouring threads share a row, so that an instruction takes only
/// half of a warp's lanes.
static bool takesHalfLanes(const TileLayout &layout) {
  return layout.getThreadCoordinate(1)[0] == 0;
}

static SmallVector<Piece> cutIntoPieces(const TileLayout &layout,
                                        int64_t packed, int64_t words) {
  // What a thread gets from the instruction's shape, before it repeats.
  bool halfLanes = takesHalfLanes(layout);
  AxisLeaves unit = {{packed, 1, 1}};
  if (halfLanes)
    unit = {{std::max<int64_t>(packed, 2), 1, 1}, {2, 8, 0}};
  int64_t width = halfLanes ? 4 * unit.front().extent : packed;
  int64_t most = words * packed / getSize(unit);
  // Warpgroups take blocks of rows or of columns in turn, or each takes all.
  ArrayRef<int64_t> shape = layout.getShape();
  Coordinate step = getWarpgroupStep(layout);
  int64_t groups = layout.getNumThreads() / threadsPerWarpgroup;
  int64_t block = step[1] != 0 ? step[1] : shape[1];

  SmallVector<int64_t> firstRows;
  for (int64_t row = 0; row < shape[0];
       row += std::max(groups * step[0], tensorLanes)) {
    firstRows.push_back(row);
    if (halfLanes && shape[0] >= tensorLanes)
      firstRows.push_back(row + threadsPerWarp / 2);
  }

  SmallVector<Piece> pieces;
  for (int64_t row : firstRows)
    for (int64_t column = 0; column < shape[1];) {
      AxisLeaves leaves = unit;
      int64_t repeats = llvm::bit_floor<uint64_t>(
          std::min(most, (block - column % block) / width));
      leaves.push_back({repeats, width, 1});
      Piece &piece = pieces.emplace_back(Piece{{row, column}});
      for (int64_t index : llvm::seq(getSize(leaves))) {
        Coordinate within = evaluate(leaves, index, 2);
        piece.values.push_back(
            *layout.findValue({row + within[0], column + within[1]}));
      }
      column += repeats * width;
      if (column % block == 0)
        column += (groups - 1) * step[1];
    }
  return pieces;
}

/// Where this warp's lanes and columns start.
static Value getWarpAddress(Emitter &emit, const ResolvedView &view,
                            const TileLayout &layout) {
  int64_t groups = layout.getNumThreads() / threadsPerWarpgroup;
  int64_t rows =
      std::min(layout.getShape()[0], tensorLanes) / warpsPerWarpgroup;
  AxisLeaves warps = {{warpsPerWarpgroup, getTensorOffset(view, {rows, 0}), 0}};
  warps.push_back({groups, getTensorOffset(view, getWarpgroupStep(layout)), 0});
  return emit.add(getTensorAddress(emit, view),
                  emit.evaluate(warps, WarpIdOp::create(emit), 1).front());
}

static LogicalResult lowerAccess(Operation *op, Value tile, Value memory) {
  FailureOr<ResolvedView> view = ResolvedView::getPhysical(memory);
  FailureOr<TileLayout> layout =
      verifyTileLayout([&] { return op->emitError(); }, tile.getType());
  if (failed(view) || failed(layout))
    return failure();
  Emitter emit(op);
  auto type = cast<ViewType>(memory.getType());
  int64_t packed = type.getElementsIn(tensorColumnBytes);
  using Shape = NVVM::Tcgen05LdStShape;
  Shape shape = Shape::SHAPE_32X32B;
  if (takesHalfLanes(*layout))
    shape = packed == 1 ? Shape::SHAPE_16X256B : Shape::SHAPE_16X128B;
  bool loads = isa<LoadOp>(op);
  SmallVector<Value> elements(layout->getNumValues());
  if (!loads)
    elements = UnpackOp::create(emit, tile).getResults();
  Value address = getWarpAddress(emit, *view, *layout);

  SmallVector<Piece> pieces = cutIntoPieces(
      *layout, packed, getMostWords(op->getParentOfType<RoleOp>()));
  SmallVector<Value> loaded;
  for (const Piece &piece : pieces) {
    Value pointer = getTensorPointer(
        emit, emit.add(address, getTensorOffset(*view, piece.start)));
    int64_t count = piece.values.size() / packed;
    Type carrier = count == 1 ? Type(emit.getI32Type())
                              : VectorType::get(count, emit.getI32Type());
    if (loads) {
      loaded.push_back(NVVM::Tcgen05LdOp::create(emit, carrier, /*pack=*/false,
                                                 shape, pointer,
                                                 /*offset=*/nullptr));
      continue;
    }
    Value all = LLVM::PoisonOp::create(emit, carrier);
    for (auto [index, word] :
         llvm::enumerate(emit.packWords(llvm::map_to_vector(
             piece.values, [&](int64_t value) { return elements[value]; }))))
      all = count == 1 ? word
                       : LLVM::InsertElementOp::create(emit, all, word,
                                                       emit.constant(index));
    NVVM::Tcgen05StOp::create(emit, /*unpack=*/false, shape, pointer, all,
                              /*offset=*/nullptr);
  }
  if (loads) {
    // The registers are filled only once the load's wait has passed.
    auto wait = dyn_cast_or_null<WaitOp>(op->getNextNode());
    if (!wait || wait.getQueue() != Queue::TensorLoad)
      return op->emitError("this load has no wait after it; run "
                           "truchet-allocate-tensor-memory first");
    emit.setInsertionPointAfter(wait);
  }

  for (auto [piece, all] : llvm::zip(pieces, loaded)) {
    SmallVector<Value> words = {all};
    if (auto vector = dyn_cast<VectorType>(all.getType()))
      words = llvm::map_to_vector(llvm::seq(vector.getNumElements()),
                                  [&](int64_t index) -> Value {
                                    return LLVM::ExtractElementOp::create(
                                        emit, all, emit.constant(index));
                                  });
    // Keeps LLVM from moving their uses above the wait.
    words = emit.updateInPlace("", words, {});
    for (auto [value, element] : llvm::zip_equal(
             piece.values, emit.unpackWords(words, type.getElementType())))
      elements[value] = element;
  }
  if (loads)
    tile.replaceAllUsesWith(PackOp::create(emit, tile.getType(), elements));
  op->erase();
  return success();
}

/// The first warp allocates before the roles start, and frees once all the
/// cluster's have ended, since a pair's MMAs reach into both its CTAs.
static void allocateAndFree(KernelOp kernel) {
  int64_t columns = minTensorColumns;
  for (TensorMemoryOp buffer : kernel.getOps<TensorMemoryOp>())
    columns =
        std::max<int64_t>(columns, *buffer.getColumn() + buffer.getColumns());
  columns = llvm::PowerOf2Ceil(columns);
  NVVM::CTAGroupKind group = getCtaGroup(kernel);

  Emitter emit(*kernel.getOps<TensorMemoryOp>().begin());
  emit.setInsertionPointToStart(kernel.getBody());
  Value thread = NVVM::ThreadIdXOp::create(emit, emit.getI32Type());
  Value isFirstWarp = emit.below(thread, emit.constant(threadsPerWarp));
  Value pointer = getAllocationPointer(emit, kernel);
  emit.when(isFirstWarp, [&] {
    NVVM::Tcgen05AllocOp::create(emit, pointer, emit.constant(columns), group);
    NVVM::Tcgen05RelinquishAllocPermitOp::create(emit, group);
  });
  StringRef allocated = "one warp allocates the tensor memory that all use";
  StringRef freed = "one warp frees the tensor memory that all have used";
  fence(emit, FenceSide::Before, allocated);
  if (group == NVVM::CTAGroupKind::CTA_1) {
    NVVM::BarrierOp::create(emit);
  } else {
    NVVM::ClusterArriveOp::create(emit, emit.getUnitAttr());
    NVVM::ClusterWaitOp::create(emit, emit.getUnitAttr());
  }
  fence(emit, FenceSide::After, allocated);

  for (RoleOp role : kernel.getOps<RoleOp>()) {
    emit.setInsertionPointToEnd(role.getBody());
    fence(emit, FenceSide::Before, freed);
    ClusterSyncOp::create(emit);
    if (role.getFirstWarp() != 0u)
      continue;
    emit.when(isFirstWarp, [&] {
      NVVM::SyncWarpOp::create(emit, emit.constant(-1));
      fence(emit, FenceSide::After, freed);
      Value base = LLVM::LoadOp::create(emit, emit.getI32Type(), pointer);
      NVVM::Tcgen05DeallocOp::create(emit, getTensorPointer(emit, base),
                                     emit.constant(columns), group);
    });
  }
}

static void confineToEvenCta(RoleOp role) {
  Emitter emit(role);
  Block::OpListType &ops = role.getBody()->getOperations();
  auto first = ops.begin();
  emit.setInsertionPointToStart(role.getBody());
  emit.when(isFirstInCluster(emit, role->getParentOfType<KernelOp>()), [&] {
    emit.getInsertionBlock()->getOperations().splice(emit.getInsertionPoint(),
                                                     ops, first, ops.end());
  });
}

namespace {
struct LowerTensorMemory
    : truchet::impl::LowerTensorMemoryBase<LowerTensorMemory> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (failed(verifyAllocated(kernel)))
      return signalPassFailure();
    WalkResult result = kernel.walk([](Operation *op) -> WalkResult {
      if (auto load = dyn_cast<LoadOp>(op);
          load && isInTensorMemory(load.getSource()))
        return lowerAccess(op, load.getResult(), load.getSource());
      if (auto store = dyn_cast<StoreOp>(op);
          store && isInTensorMemory(store.getDestination()))
        return lowerAccess(op, store.getValue(), store.getDestination());
      return success();
    });
    if (result.wasInterrupted())
      return signalPassFailure();
    kernel.walk([](WaitOp op) { lower(op); });
    kernel.walk([](FenceTensorOp op) { lower(op); });
    for (RoleOp role : kernel.getOps<RoleOp>())
      if (role.getPair() && kernel.getCluster()[0] > 1)
        confineToEvenCta(role);
    if (!kernel.getOps<TensorMemoryOp>().empty())
      allocateAndFree(kernel);
  }
};
} // namespace
