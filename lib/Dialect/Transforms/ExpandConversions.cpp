//===- ExpandConversions.cpp - Tiles that go through shared memory --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Shuffles reach only the lanes of a warp. Any other conversion is a store and
// a load, so the pass runs before truchet-place-waits, which adds their
// barriers as it does any others.
//
//===----------------------------------------------------------------------===//

#include "ExpandConversions.h"

#include "truchet/Dialect/IR/Overlay.h"
#include "truchet/Dialect/IR/Remarks.h"
#include "truchet/Dialect/IR/TileLayout.h"
#include "truchet/Dialect/Transforms/Passes.h"
#include "truchet/Dialect/Transforms/Scratch.h"
#include "truchet/Target/Atoms.h"
#include "truchet/Target/ConversionCost.h"

namespace truchet {
#define GEN_PASS_DEF_EXPANDCONVERSIONS
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static RankedTensorType makeTileType(const TileLayout &layout, Type element) {
  return RankedTensorType::get(
      layout.getShape(), element,
      LayoutAttr::get(element.getContext(), layout.toLayout()));
}

static int64_t getElementBits(Value tile) {
  return getElementTypeOrSelf(tile).getIntOrFloatBitWidth();
}

//===----------------------------------------------------------------------===//
// One store and one load
//===----------------------------------------------------------------------===//

/// What takes `tile` to the layout `to`.
static int64_t getScratchBytes(Value tile, const TileLayout &to) {
  int64_t bits = getElementBits(tile);
  return getScratchLayout(getTileLayout(tile.getType()), to, bits).cosize() *
         llvm::divideCeil(bits, CHAR_BIT);
}

/// Returns a view from which the layout `to` loads `tile` well.
static Value store(ImplicitLocOpBuilder &builder, Value tile,
                   const TileLayout &to, StringRef name) {
  TileLayout from = getTileLayout(tile.getType());
  tile = widenForScratch(builder, tile);
  Value view =
      makeScratch(builder, from.getShape(), getElementTypeOrSelf(tile),
                  getScratchLayout(from, to, getElementBits(tile)), name);
  StoreOp::create(builder, tile, view);
  return view;
}

static Value load(ImplicitLocOpBuilder &builder, Value view,
                  RankedTensorType type) {
  Type stored = cast<ViewType>(view.getType()).getElementType();
  Value tile = LoadOp::create(builder, type.clone(stored), view);
  return narrowFromScratch(builder, tile, type.getElementType());
}

//===----------------------------------------------------------------------===//
// Rounds
//===----------------------------------------------------------------------===//

/// The digit by which to cut a tile into rounds: one of the source's values, so
/// that every thread stores in each round. If it is one of the result's values
/// too, no thread loads what it does not need.
static std::optional<AxisLeaf> chooseRoundDigit(const TileLayout &from,
                                                const TileLayout &to) {
  std::optional<Digit> best;
  auto getMerit = [](const Digit &digit) {
    return std::pair(digit.to.kind == DigitPlace::Value, digit.from.weight);
  };
  for (const Digit &digit : getDigits(from, to))
    if (digit.from.kind == DigitPlace::Value &&
        (!best || getMerit(digit) > getMerit(*best)))
      best = digit;
  return best ? std::optional(best->leaf) : std::nullopt;
}

/// Each element's coordinate along `axis`.
static Value makeCoordinates(ImplicitLocOpBuilder &builder,
                             const TileLayout &layout, unsigned axis) {
  Type type = makeTileType(layout, builder.getI32Type());
  if (layout.getShape().size() == 1)
    return IotaOp::create(builder, type);
  unsigned dropped = axis == 0 ? 1 : 0;
  Value rest =
      makeCoordinates(builder, layout.dropAxis(dropped), axis - (axis != 0));
  return BroadcastOp::create(builder, type, rest, dropped);
}

namespace {
/// Converts a tile in as many rounds as it takes to stay within `room` bytes.
struct Rounds {
  Value convert(Value tile, const TileLayout &to);

  ImplicitLocOpBuilder &builder;
  StringRef name;
  int64_t room;
  int64_t count = 0, mostBytes = 0;
};
} // namespace

Value Rounds::convert(Value tile, const TileLayout &to) {
  TileLayout from = getTileLayout(tile.getType());
  Type element = getElementTypeOrSelf(tile);
  int64_t bytes = getScratchBytes(tile, to);
  std::optional<AxisLeaf> digit = chooseRoundDigit(from, to);
  if (bytes <= room || !digit) {
    ++count;
    mostBytes = std::max(mostBytes, bytes);
    return load(builder, store(builder, tile, to, name),
                makeTileType(to, element));
  }

  // The digit becomes an axis, and each round takes one index of it.
  Coordinate shape(from.getShape());
  shape[digit->axis] /= digit->extent * digit->step;
  unsigned axis = digit->axis + 1;
  shape.insert(shape.begin() + axis, {digit->extent, digit->step});
  TileLayout source = *from.reshape(shape), target = *to.reshape(shape);
  tile = ReshapeOp::create(builder, makeTileType(source, element), tile);
  Value indices = makeCoordinates(builder, target, axis), result;
  for (int64_t index : llvm::seq(digit->extent)) {
    Value part =
        PickOp::create(builder, makeTileType(source.dropAxis(axis), element),
                       tile, index, axis);
    part = BroadcastOp::create(builder, makeTileType(target, element),
                               convert(part, target.dropAxis(axis)), axis);
    if (result) {
      Value round =
          SplatOp::create(builder, indices.getType(),
                          arith::ConstantIntOp::create(builder, index, 32));
      Value isNow = arith::CmpIOp::create(builder, arith::CmpIPredicate::eq,
                                          indices, round);
      part = arith::SelectOp::create(builder, isNow, part, result);
    }
    result = part;
  }
  return ReshapeOp::create(builder, makeTileType(to, element), result);
}

//===----------------------------------------------------------------------===//
// Conversions
//===----------------------------------------------------------------------===//

static ConversionWay chooseWay(ConvertLayoutOp op,
                               const Convergence &convergence) {
  TileLayout from = getTileLayout(op.getSource().getType());
  TileLayout to = getTileLayout(op.getType());
  ConversionWay way = getConversionCost(from, to, getElementBits(op)).way;
  // Warps that have parted cannot meet, so they shuffle whatever it costs.
  if (way == ConversionWay::Memory &&
      convergence.findDivergence(op, getScope(op)) &&
      ShufflePlan::get(from, to))
    return ConversionWay::Shuffles;
  return way;
}

static void addConversionRemark(ConvertLayoutOp op, const Twine &way) {
  if (op.getPartial())
    return;
  StringRef cure = op->getParentOfType<LoopLikeOpInterface>()
                       ? "load the tile again where it needs the other "
                         "layout, or convert it outside the loop"
                       : "load the tile again where it needs the other layout";
  addRemark(op.getLoc(), "conversion",
            "a tile of shape " + describeShape(op.getType().getShape()) +
                " is converted to another layout " + way + ", because " +
                op.getCause().value_or("convert stands here") +
                "; to avoid it, " + cure);
}

static StringRef getScratchName(ConvertLayoutOp op) {
  return op.getPartial() ? "reduction.parts" : "conversion";
}

static void expandInRounds(ConvertLayoutOp op, int64_t room) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Rounds rounds = {builder, getScratchName(op), room};
  Value result = rounds.convert(op.getSource(), getTileLayout(op.getType()));
  std::string way =
      llvm::formatv("through {0} bytes of shared memory", rounds.mostBytes);
  if (rounds.count > 1)
    way += llvm::formatv(" in {0} rounds, for lack of room", rounds.count);
  addConversionRemark(op, way);
  op.replaceAllUsesWith(result);
  op.erase();
}

/// All the stores come first, so that one barrier serves them.
static void expandTogether(ArrayRef<ConvertLayoutOp> ops) {
  Operation *first = ops.front();
  ImplicitLocOpBuilder builder(first->getLoc(), first);
  SmallVector<Value> views;
  for (ConvertLayoutOp op : ops)
    views.push_back(store(builder, op.getSource(), getTileLayout(op.getType()),
                          getScratchName(op)));
  for (auto [op, view] : llvm::zip_equal(llvm::to_vector(ops), views))
    op.replaceAllUsesWith(load(builder, view, op.getType()));
  for (Operation *op : ops)
    op->erase();
}

/// How many of `ops`, from the first, are the parts of one reduction that fit
/// in `room` together.
static size_t countTogether(ArrayRef<ConvertLayoutOp> ops, int64_t room) {
  size_t count = 0;
  for (ConvertLayoutOp op : ops) {
    ArrayRef<ConvertLayoutOp> earlier = ops.take_front(count);
    if (!op.getPartial() ||
        (count != 0 && op->getPrevNode() != earlier.back()) ||
        llvm::is_contained(earlier,
                           op.getSource().getDefiningOp<ConvertLayoutOp>()))
      break;
    room -= llvm::alignTo(
        getScratchBytes(op.getSource(), getTileLayout(op.getType())),
        tmaSharedAlignment);
    if (room < 0)
      break;
    ++count;
  }
  return count;
}

static void expand(ArrayRef<ConvertLayoutOp> ops, int64_t room) {
  while (!ops.empty()) {
    size_t count = std::max<size_t>(countTogether(ops, room), 1);
    if (count == 1)
      expandInRounds(ops.front(), room);
    else
      expandTogether(ops.take_front(count));
    ops = ops.drop_front(count);
  }
}

//===----------------------------------------------------------------------===//
// Atomics
//===----------------------------------------------------------------------===//

/// `layout` with one more axis, along which its replicas lie.
static TileLayout separateReplicas(const TileLayout &layout) {
  unsigned axis = layout.getShape().size();
  AxisLeaves threads(layout.getThreads());
  int64_t replicas = 1;
  for (AxisLeaf &leaf : threads)
    if (leaf.step == 0) {
      leaf = {leaf.extent, replicas, axis};
      replicas *= leaf.extent;
    }
  Coordinate shape(layout.getShape());
  shape.push_back(replicas);
  return {shape, threads, layout.getValues()};
}

/// Only the first replica makes an atomic, and only it stores a tile.
static void shareOldValues(AtomicOp op) {
  auto type = cast<RankedTensorType>(op.getOld().getType());
  auto uses = llvm::to_vector(llvm::make_pointer_range(op->getUses()));
  ImplicitLocOpBuilder builder(op.getLoc(), op->getNextNode());
  TileLayout layout = getTileLayout(type), apart = separateReplicas(layout);
  Value shared;
  if (apart.getLaneBits(type.getRank())) {
    Value all =
        PackOp::create(builder, makeTileType(apart, type.getElementType()),
                       UnpackOp::create(builder, op.getOld()).getElements());
    shared = PickOp::create(builder, type, all, /*index=*/0, type.getRank());
  } else {
    shared =
        load(builder, store(builder, op.getOld(), layout, "atomic.old"), type);
  }
  for (OpOperand *use : uses)
    use->set(shared);
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

/// The shared memory that the kernel's own buffers and mbarriers leave.
static int64_t getRoom(KernelOp kernel) {
  // For the mbarriers of loads and commits, which later passes add.
  constexpr int64_t reservedBytes = 512;
  int64_t room = kernel.getTarget().sharedBytesPerCta - reservedBytes;
  for (SharedOp buffer : kernel.getOps<SharedOp>())
    if (!isScratch(buffer) && !findOverlay(buffer))
      room -= llvm::alignTo(getExtent(buffer, /*staged=*/false),
                            getCommonAlignment(buffer));
  for (BarriersOp barriers : kernel.getOps<BarriersOp>())
    room -= barriers.getSize() * mbarrierBytes;
  for (RingOp ring : kernel.getOps<RingOp>())
    room -=
        ring.getHolders() * ring.getStages() * ring.getCopies() * mbarrierBytes;
  return room;
}

namespace {
/// An arena, and the conversions that will go through it.
struct Demand {
  ScratchArena arena;
  SmallVector<ConvertLayoutOp> conversions;
  /// Of the largest of those, if it takes one round.
  int64_t bytes = 0;
};

class Expander {
public:
  explicit Expander(KernelOp kernel) : kernel(kernel) {}
  bool needsScratch();
  LogicalResult run();

private:
  const Convergence &getConvergence(RoleOp role) {
    return convergences.try_emplace(role, role).first->second;
  }
  Demand &getDemand(Operation *op);
  LogicalResult collect(ConvertLayoutOp op);
  LogicalResult fillArenas();

  KernelOp kernel;
  DenseMap<Operation *, Convergence> convergences;
  std::vector<Demand> demands;
};
} // namespace

Demand &Expander::getDemand(Operation *op) {
  ScratchArena arena = {op->getParentOfType<RoleOp>(), getScope(op)};
  auto found = llvm::find_if(demands, [&](const Demand &demand) {
    return demand.arena.role == arena.role && demand.arena.scope == arena.scope;
  });
  return found != demands.end() ? *found : demands.emplace_back(Demand{arena});
}

LogicalResult Expander::collect(ConvertLayoutOp op) {
  if (!op.getSource().getType().getEncoding() || !op.getType().getEncoding())
    return op.emitError("the tile has no layout; run truchet-infer-layouts");
  TileLayout to = getTileLayout(op.getType());
  if (getTileLayout(op.getSource().getType()) == to)
    return success();
  switch (chooseWay(op, getConvergence(op->getParentOfType<RoleOp>()))) {
  case ConversionWay::Registers:
    addConversionRemark(op, "within each thread's registers");
    break;
  case ConversionWay::Shuffles:
    addConversionRemark(op, "by shuffles within each warp");
    break;
  case ConversionWay::Memory:
    Demand &demand = getDemand(op);
    demand.conversions.push_back(op);
    demand.bytes = std::max(demand.bytes, getScratchBytes(op.getSource(), to));
    break;
  }
  return success();
}

/// Each owner gets an equal share of the room. The modest come first, and what
/// they leave goes to the others.
LogicalResult Expander::fillArenas() {
  // Smaller rounds would cost more in code than they save in room.
  constexpr int64_t leastBytes = 512;
  llvm::stable_sort(demands, [](const Demand &a, const Demand &b) {
    return a.bytes < b.bytes;
  });
  int64_t room = getRoom(kernel), owners = 0;
  for (const Demand &demand : demands)
    owners += demand.arena.getOwners();
  for (const auto &[arena, conversions, bytes] : demands) {
    int64_t share = std::max(room / owners, leastBytes);
    share -= share % tmaSharedAlignment;
    expand(conversions, share);
    FailureOr<int64_t> taken = arena.place(share, getConvergence(arena.role));
    if (failed(taken))
      return failure();
    room -= llvm::alignTo(*taken * arena.getOwners(), tmaSharedAlignment);
    owners -= arena.getOwners();
  }
  return success();
}

bool Expander::needsScratch() {
  WalkResult result = kernel.walk([&](ConvertLayoutOp op) {
    bool hasLayouts =
        op.getSource().getType().getEncoding() && op.getType().getEncoding();
    return hasLayouts && chooseWay(op, getConvergence(
                                           op->getParentOfType<RoleOp>())) ==
                             ConversionWay::Memory
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  return result.wasInterrupted() ||
         llvm::any_of(kernel.getOps<SharedOp>(), isScratch);
}

LogicalResult Expander::run() {
  SmallVector<AtomicOp> atomics;
  kernel.walk([&](ConvertLayoutOp op) {
    if (op.getType() != op.getSource().getType())
      return;
    op.replaceAllUsesWith(op.getSource());
    op.erase();
  });
  kernel.walk([&](AtomicOp op) {
    auto type = dyn_cast<RankedTensorType>(op.getOld().getType());
    if (type && type.getEncoding() && getTileLayout(type).isReplicated() &&
        !op->use_empty())
      atomics.push_back(op);
  });
  llvm::for_each(atomics, shareOldValues);

  for (SharedOp buffer : kernel.getOps<SharedOp>())
    if (isScratch(buffer))
      for (Operation *user : buffer->getUsers())
        getDemand(user);
  WalkResult result =
      kernel.walk([&](ConvertLayoutOp op) { return WalkResult(collect(op)); });
  if (result.wasInterrupted())
    return failure();
  return demands.empty() ? success() : fillArenas();
}

LogicalResult truchet::expandRemainingConversions(KernelOp kernel) {
  return Expander(kernel).needsScratch() ? Expander(kernel).run() : success();
}

namespace {
struct ExpandConversions
    : truchet::impl::ExpandConversionsBase<ExpandConversions> {
  void runOnOperation() override {
    if (failed(Expander(getOperation()).run()))
      signalPassFailure();
  }
};
} // namespace
