//===- SplitReductions.cpp - Reductions that cross warps ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Shuffles reach only the lanes of a warp. So the axis is split into the parts
// that lie within a warp and those that do not. Each warp deals with the first,
// a layout conversion hands it all the warps' results, and it deals with those.
//
//===----------------------------------------------------------------------===//

#include "SplitReductions.h"

#include "truchet/Dialect/IR/Combiner.h"
#include "truchet/Dialect/IR/TileLayout.h"

#include <numeric>

using namespace mlir;
using namespace truchet;

/// The operands or the results of one op, which have one layout.
using Tiles = SmallVector<Value>;

namespace {
/// A digit of the coordinate along the axis.
struct Part {
  int64_t extent, step;
  /// Whether shuffles cannot reach along it.
  bool isDistant;
};
} // namespace

/// The longest step first. If the elements must keep their order, only those
/// within the shortest distant step can be combined before the warps meet.
static SmallVector<Part> getParts(const TileLayout &layout, unsigned axis,
                                  bool keepsOrder) {
  SmallVector<Part> distant;
  int64_t period = 1;
  for (const AxisLeaf &leaf : layout.getThreads()) {
    int64_t lanes = threadsPerWarp % period == 0
                        ? std::gcd(threadsPerWarp / period, leaf.extent)
                        : 1;
    if (leaf.axis == axis && leaf.step != 0 && lanes < leaf.extent)
      distant.push_back({leaf.extent / lanes, leaf.step * lanes, true});
    period *= leaf.extent;
  }
  if (distant.empty())
    return {};
  llvm::sort(distant, [](Part a, Part b) { return a.step > b.step; });
  int64_t rest = layout.getShape()[axis];
  if (int64_t step = distant.back().step; keepsOrder)
    distant = {{rest / step, step, true}};

  SmallVector<Part> parts;
  auto addNear = [&](int64_t step) {
    if (rest != step)
      parts.push_back({rest / step, step, false});
  };
  for (const Part &part : distant) {
    addNear(part.extent * part.step);
    parts.push_back(part);
    rest = part.step;
  }
  addNear(1);
  return parts;
}

/// A scalar, if the layout has no axes.
static Type getTileType(const TileLayout &layout, Type like) {
  Type element = getElementTypeOrSelf(like);
  if (layout.getShape().empty())
    return element;
  return RankedTensorType::get(
      layout.getShape(), element,
      LayoutAttr::get(element.getContext(), layout.toLayout()));
}

static TileLayout getLayout(const Tiles &tiles) {
  return getTileLayout(tiles.front().getType());
}

static Tiles reshape(ImplicitLocOpBuilder &builder, ValueRange tiles,
                     const TileLayout &layout) {
  return llvm::map_to_vector(tiles, [&](Value tile) -> Value {
    return ReshapeOp::create(builder, getTileType(layout, tile.getType()),
                             tile);
  });
}

static Tiles exchange(ImplicitLocOpBuilder &builder, const Tiles &tiles,
                      const TileLayout &layout) {
  return llvm::map_to_vector(tiles, [&](Value tile) -> Value {
    auto conversion = ConvertLayoutOp::create(
        builder, getTileType(layout, tile.getType()), tile);
    conversion.setPartial(true);
    return conversion;
  });
}

/// A copy of `op` that works along `axis` of `tiles`, and gives `layout`.
static Operation *repeat(ImplicitLocOpBuilder &builder, Operation *op,
                         const Tiles &tiles, unsigned axis,
                         const TileLayout &layout) {
  Operation *copy = builder.clone(*op);
  copy->setOperands(tiles);
  copy->setAttr("axis", builder.getI64IntegerAttr(axis));
  for (Value result : copy->getResults())
    result.setType(getTileType(layout, result.getType()));
  return copy;
}

/// A new axis, which spare lanes divide if they all lie in one warp.
static TileLayout insertInWarp(const TileLayout &layout, unsigned axis,
                               int64_t extent) {
  TileLayout divided = layout.insertAxis(axis, extent);
  if (divided.getLaneBits(axis))
    return divided;
  return *layout.insertAxis(axis, 1).extend(divided.getShape());
}

/// `tiles` have an axis for each of `parts`, in the place of that of `op`.
static Tiles splitReduction(ImplicitLocOpBuilder &builder, AxisOpInterface op,
                            Tiles tiles, ArrayRef<Part> parts) {
  unsigned axis = op.getAxis();
  auto reduce = [&](unsigned along, const Part &part) {
    Operation *copy =
        repeat(builder, op, tiles, along, getLayout(tiles).dropAxis(along));
    if (auto pick = dyn_cast<PickOp>(copy))
      pick.setIndex(pick.getIndex() / part.step % part.extent);
    tiles = llvm::to_vector_of<Value>(copy->getResults());
  };
  SmallVector<Part> distant;
  for (const Part &part : parts)
    if (part.isDistant)
      distant.push_back(part);
    else
      reduce(axis + distant.size(), part);

  TileLayout gathered =
      getTileLayout(op->getOperand(0).getType()).dropAxis(axis);
  for (const Part &part : llvm::reverse(distant))
    gathered = insertInWarp(gathered, axis, part.extent);
  tiles = exchange(builder, tiles, gathered);
  for (const Part &part : distant)
    reduce(axis, part);
  return tiles;
}

/// What comes before each element of `tiles` along `axis`, by the function of
/// the scan `op`.
static ScanWithOp scanExclusively(ImplicitLocOpBuilder &builder, Operation *op,
                                  const Tiles &tiles, unsigned axis) {
  auto scan = ScanWithOp::create(builder, ValueRange(tiles).getTypes(), tiles,
                                 axis, /*exclusive=*/true);
  OpBuilder::InsertionGuard guard(builder);
  Block *body = builder.createBlock(&scan.getCombiner());
  SmallVector<Value> earlier, later;
  for (SmallVector<Value> *side : {&earlier, &later})
    for (Value tile : tiles)
      side->push_back(
          body->addArgument(getElementTypeOrSelf(tile), op->getLoc()));
  SmallVector<Value> both;
  if (auto given = dyn_cast<ScanWithOp>(op))
    both = inlineCombiner(builder, given.getCombiner(), earlier, later);
  else if (isa<FloatType>(earlier[0].getType()))
    both.push_back(arith::AddFOp::create(builder, earlier[0], later[0]));
  else
    both.push_back(arith::AddIOp::create(builder, earlier[0], later[0]));
  CombinedOp::create(builder, both);
  return scan;
}

/// For each of a thread's values, whether its coordinate along `axis` is zero.
static SmallVector<Value> findFirst(ImplicitLocOpBuilder &builder,
                                    const TileLayout &layout, unsigned axis) {
  TileLayout line = layout;
  for (unsigned other : llvm::reverse(llvm::seq(layout.getShape().size())))
    if (other != axis)
      line = line.dropAxis(other);
  Value places =
      IotaOp::create(builder, getTileType(line, builder.getI32Type()));
  Value zero = arith::ConstantOp::create(builder, builder.getI32IntegerAttr(0));
  Value isFirst =
      arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, zero,
                            UnpackOp::create(builder, places).getResult(0));
  Value never = arith::ConstantOp::create(builder, builder.getBoolAttr(false));
  return llvm::map_to_vector(
      llvm::seq(layout.getNumValues()), [&](int64_t value) {
        return layout.getValueCoordinate(value)[axis] == 0 ? isFirst : never;
      });
}

/// `tiles` have an axis of blocks in the place of that of `op`, and unless a
/// block is one element, then an axis within the blocks.
static Tiles splitScan(ImplicitLocOpBuilder &builder, AxisOpInterface op,
                       Tiles tiles, ArrayRef<Part> parts) {
  unsigned axis = op.getAxis(), within = axis + 1;
  TileLayout layout = getLayout(tiles);
  bool hasBlocks = parts.size() > 1;
  Tiles totals = tiles;
  if (hasBlocks) {
    tiles = llvm::to_vector_of<Value>(
        repeat(builder, op, tiles, within, layout)->getResults());
    for (auto [total, tile] : llvm::zip_equal(totals, tiles))
      total = PickOp::create(
          builder, getTileType(layout.dropAxis(within), tile.getType()), tile,
          parts.back().extent - 1, within);
  }
  TileLayout blocks = getLayout(totals);
  totals =
      exchange(builder, totals,
               insertInWarp(blocks.dropAxis(axis), axis, parts.front().extent));
  ScanWithOp scan = scanExclusively(builder, op, totals, axis);
  Tiles carries =
      exchange(builder, llvm::to_vector_of<Value>(scan.getResults()), blocks);

  auto unpack = [&](Value tile) {
    return llvm::to_vector_of<Value>(
        UnpackOp::create(builder, tile).getElements());
  };
  auto carried = llvm::map_to_vector(carries, unpack);
  auto elements = llvm::map_to_vector(tiles, unpack);
  for (auto [value, isFirst] :
       llvm::enumerate(findFirst(builder, layout, axis))) {
    Coordinate place = layout.getValueCoordinate(value);
    if (hasBlocks)
      place.erase(place.begin() + within);
    SmallVector<Value> earlier, later;
    for (auto [carry, own] : llvm::zip_equal(carried, elements)) {
      earlier.push_back(carry[*blocks.findValue(place)]);
      later.push_back(own[value]);
    }
    for (auto [own, both] :
         llvm::zip_equal(elements, inlineCombiner(builder, scan.getCombiner(),
                                                  earlier, later)))
      own[value] =
          builder.createOrFold<arith::SelectOp>(isFirst, own[value], both);
  }
  for (auto [tile, own] : llvm::zip_equal(tiles, elements))
    tile = PackOp::create(builder, tile.getType(), own);
  return reshape(builder, tiles, getTileLayout(op->getResult(0).getType()));
}

static void split(AxisOpInterface op) {
  auto reduce = dyn_cast<ReduceWithOp>(op.getOperation());
  TileLayout layout = getTileLayout(op->getOperand(0).getType());
  unsigned axis = op.getAxis();
  SmallVector<Part> parts = getParts(
      layout, axis, isScan(op) || (reduce && !reduce.getCommutative()));
  if (parts.empty())
    return;

  Coordinate shape(layout.getShape().take_front(axis));
  for (const Part &part : parts)
    shape.push_back(part.extent);
  llvm::append_range(shape, layout.getShape().drop_front(axis + 1));
  std::optional<TileLayout> reshaped = layout.reshape(shape);
  if (!reshaped)
    return;

  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Tiles tiles = reshape(builder, op->getOperands(), *reshaped);
  op->replaceAllUsesWith(isScan(op)
                             ? splitScan(builder, op, tiles, parts)
                             : splitReduction(builder, op, tiles, parts));
  op.erase();
}

/// Delays `first`, and what is computed from it, until the next exchange,
/// unless that needs it. Neighbouring exchanges share a barrier, and the
/// shuffles before them overlap.
static void delayUntilNextExchange(ConvertLayoutOp first) {
  llvm::SmallSetVector<Operation *, 8> delayed;
  delayed.insert(first);
  for (Operation *op = first->getNextNode();
       op && op->getNumRegions() == 0 && isMemoryEffectFree(op) &&
       !op->hasTrait<OpTrait::IsTerminator>();
       op = op->getNextNode()) {
    bool depends = llvm::any_of(op->getOperands(), [&](Value operand) {
      return delayed.contains(operand.getDefiningOp());
    });
    auto next = dyn_cast<ConvertLayoutOp>(op);
    if (!next) {
      if (depends)
        delayed.insert(op);
      continue;
    }
    if (depends || !next.getPartial())
      return;
    // It goes behind the whole run of exchanges that starts here.
    Operation *last = next;
    while (auto more = dyn_cast_or_null<ConvertLayoutOp>(last->getNextNode())) {
      if (!more.getPartial() ||
          delayed.contains(more.getSource().getDefiningOp()))
        break;
      last = more;
    }
    for (Operation *each : delayed)
      each->moveAfter(std::exchange(last, each));
    return;
  }
}

void truchet::splitReductions(RoleOp role, const Convergence &convergence) {
  SmallVector<AxisOpInterface> ops;
  role.walk([&](AxisOpInterface op) {
    if (canCrossWarps(op, convergence))
      ops.push_back(op);
  });
  llvm::for_each(ops, split);

  SmallVector<ConvertLayoutOp> exchanges;
  role.walk([&](ConvertLayoutOp op) {
    if (op.getPartial())
      exchanges.push_back(op);
  });
  llvm::for_each(llvm::reverse(exchanges), delayUntilNextExchange);
}
