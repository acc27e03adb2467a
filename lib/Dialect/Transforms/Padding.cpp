//===- Padding.cpp - How long each axis of a tile becomes -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Padding.h"

#include "truchet/Dialect/Analysis/ControlFlow.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <climits>
#include <map>
#include <numeric>
#include <set>

using namespace mlir;
using namespace truchet;

static bool isTile(Value value) { return isa<TensorType>(value.getType()); }

static unsigned getRank(Value value) {
  return isTile(value) ? cast<TensorType>(value.getType()).getRank() : 0;
}

static int64_t getExtent(Value tile, unsigned axis) {
  return cast<TensorType>(tile.getType()).getDimSize(axis);
}

int64_t truchet::getThreadsOf(Value tile) {
  Operation *op = tile.getDefiningOp();
  return getScopeWarps(op ? op : tile.getParentBlock()->getParentOp()) *
         threadsPerWarp;
}

SmallVector<ReshapeGroup> truchet::getReshapeGroups(ArrayRef<int64_t> from,
                                                    ArrayRef<int64_t> to) {
  SmallVector<ReshapeGroup> groups;
  int64_t before = 1, after = 1;
  for (unsigned source = 0, result = 0;
       source < from.size() || result < to.size();) {
    if (before == after && source < from.size() && result < to.size()) {
      groups.push_back({{source}, {result}});
      before *= from[source++];
      after *= to[result++];
    } else if (source < from.size() && before <= after) {
      groups.back().from.push_back(source);
      before *= from[source++];
    } else {
      groups.back().to.push_back(result);
      after *= to[result++];
    }
  }
  return groups;
}

//===----------------------------------------------------------------------===//
// Which axes go together
//===----------------------------------------------------------------------===//

unsigned Padding::getAxis(Value tile, unsigned axis) {
  auto type = cast<RankedTensorType>(tile.getType());
  auto [entry, isNew] = tiles.try_emplace(
      tile, Tile{Coordinate(type.getShape()), unsigned(states.size())});
  if (isNew) {
    for (int64_t extent : type.getShape())
      states.push_back({.length = extent, .isFixed = bool(type.getEncoding())});
    classes.grow(states.size());
    families.grow(states.size());
  }
  return entry->second.firstAxis + axis;
}

unsigned Padding::getClass(Value tile, unsigned axis) const {
  return classes[tiles.find(tile)->second.firstAxis + axis];
}

void Padding::match(Value a, unsigned axisOfA, Value b, unsigned axisOfB) {
  unsigned first = getAxis(a, axisOfA), second = getAxis(b, axisOfB);
  classes.join(first, second);
  families.join(first, second);
}

/// Matches the axes of `a` with the leading ones of `b`.
void Padding::match(Value a, Value b) {
  for (unsigned axis : llvm::seq(getRank(a)))
    match(a, axis, b, axis);
}

void Padding::matchWithout(Value whole, unsigned axis, Value rest) {
  for (unsigned kept : llvm::seq(getRank(rest)))
    match(whole, kept + (kept >= axis), rest, kept);
}

void Padding::recut(Value a, unsigned axisOfA, Value b, unsigned axisOfB,
                    bool canMove) {
  unsigned first = getAxis(a, axisOfA), second = getAxis(b, axisOfB);
  families.join(first, second);
  states[first].isRecut = states[second].isRecut = true;
  states[first].isFixed |= !canMove;
}

void Padding::matchSlice(Value whole, Value part, bool canMove) {
  for (unsigned axis : llvm::seq(getRank(whole)))
    if (getExtent(whole, axis) == getExtent(part, axis))
      match(whole, axis, part, axis);
    else
      recut(whole, axis, part, axis, canMove);
}

/// Padding the outermost axis of a group leaves every element in its place.
void Padding::matchReshape(ReshapeOp op, bool canMove) {
  Value source = op.getSource(), result = op.getResult();
  for (ReshapeGroup &group : getReshapeGroups(
           op.getSource().getType().getShape(), op.getType().getShape())) {
    // An odd inner extent would make the steps of the padding too long.
    auto isEven = [](Value tile, ArrayRef<unsigned> axes) {
      return llvm::all_of(axes.drop_front(), [&](unsigned axis) {
        return llvm::isPowerOf2_64(getExtent(tile, axis));
      });
    };
    unsigned from = group.from.front(), to = group.to.front();
    if (isEven(source, group.from) && isEven(result, group.to)) {
      match(source, from, result, to);
      for (unsigned axis : llvm::drop_begin(group.from))
        recut(source, axis, source, axis, canMove);
      for (unsigned axis : llvm::drop_begin(group.to))
        recut(result, axis, result, axis, canMove);
      continue;
    }
    for (unsigned axis : group.from)
      recut(source, axis, result, to, canMove);
    for (unsigned axis : group.to)
      recut(source, from, result, axis, canMove);
  }
}

void Padding::fix(Value tile) {
  for (unsigned axis : llvm::seq(getRank(tile))) {
    unsigned number = getAxis(tile, axis);
    states[number].isFixed = true;
  }
}

/// The widest vectors in which `view` can be accessed. The end of a tensor's
/// row may cut one, since the next row is aligned anew.
static std::optional<Padding::Vector> findVector(const ResolvedView &view,
                                                 ViewType type) {
  int64_t widest = type.getElementsIn(maxVectorBytes);
  if (type.getSpace() == Space::Shared)
    return Padding::Vector{unsigned(type.getRank() - 1),
                           std::gcd(widest, type.getShape().back()), 0};
  std::optional<unsigned> mode = view.findContiguousMode();
  if (!mode)
    return std::nullopt;
  unsigned axis = view.modes[*mode].front().axis;
  widest = std::gcd(widest, type.getElementsIn(view.getRootAlignment()));
  widest = std::gcd(widest, view.getOriginDivisor(axis));
  for (const AxisLeaves &leaves : view.modes)
    for (const AxisLeaf &leaf : leaves)
      if (leaf.axis == axis && leaf.step != 1)
        widest = std::gcd(widest, leaf.step);
  return Padding::Vector{*mode, widest, int64_t(type.getElementBits())};
}

LogicalResult Padding::noteAccess(Value tile, Value storage) {
  if (!isTile(tile))
    return success();
  if (auto take = storage.getDefiningOp<TakeOp>())
    match(take.getIndices(), tile);
  auto type = cast<ViewType>(storage.getType());
  FailureOr<ResolvedView> view = ResolvedView::getLogical(storage);
  if (failed(view))
    return failure();
  if (view->striped ||
      !llvm::is_contained({Space::Global, Space::Shared}, type.getSpace())) {
    fix(tile);
    return success();
  }
  if (std::optional<Vector> vector = findVector(*view, type)) {
    unsigned number = getAxis(tile, vector->axis);
    std::optional<Vector> &known = states[number].vector;
    if (!known || known->elements < vector->elements)
      known = vector;
  }

  if (auto buffer = view->root.getDefiningOp<SharedOp>();
      buffer && buffer.getLayoutAttr())
    view = ResolvedView::getPhysical(storage);
  if (failed(view))
    return failure();
  // The threads' runs must still divide those of the view.
  for (auto [axis, mode] : llvm::enumerate(view->modes)) {
    unsigned number = getAxis(tile, axis);
    for (size_t leaf = 0; leaf + 1 < mode.size(); ++leaf)
      states[number].isFixed |=
          !llvm::isPowerOf2_64(mode[leaf].extent * getThreadsOf(tile));
  }
  return success();
}

/// An op that is not known to leave padding harmless keeps its tiles' shapes.
LogicalResult Padding::collect(Operation *op, bool canMove) {
  SmallVector<Value> involved(op->getOperands());
  llvm::append_range(involved, op->getResults());
  llvm::erase_if(involved, std::not_fn(isTile));
  for (Value tile : involved)
    getAxis(tile, 0);
  forEachCarried(op, [&](Value from, Value to) { match(from, to); });
  if (auto load = dyn_cast<LoadOp>(op))
    return noteAccess(load.getResult(), load.getSource());
  if (isa<StoreOp, AtomicOp>(op)) {
    auto write = cast<WriteOpInterface>(op);
    for (Value old : op->getResults())
      match(old, write.getValue());
    return noteAccess(write.getValue(), write.getDestination());
  }
  for (Value operand : op->getOperands())
    if (auto take = operand.getDefiningOp<TakeOp>())
      fix(take.getIndices());
  if (involved.empty())
    return success();

  Value first = involved.front();
  auto matchAll = [&](auto) {
    for (Value tile : involved)
      match(tile, first);
  };
  TypeSwitch<Operation *>(op)
      .Case<ReduceOp, ReduceWithOp, CumsumOp, ScanWithOp, PickOp>(
          [&](auto along) {
            unsigned axis = along.getAxis();
            for (Value tile : involved)
              if (getRank(tile) == getRank(first))
                match(tile, first);
              else
                matchWithout(first, axis, tile);
          })
      .Case([&](BroadcastOp broadcast) {
        matchWithout(broadcast.getResult(), broadcast.getAxis(), first);
      })
      .Case([&](TransposeOp transpose) {
        for (auto [to, from] : llvm::enumerate(transpose.getOrder()))
          match(first, from, transpose.getResult(), to);
      })
      .Case([&](ExtractOp extract) {
        matchSlice(first, extract.getResult(), canMove);
      })
      .Case([&](ConcatOp concat) {
        for (Value part : concat.getParts())
          matchSlice(concat.getResult(), part, canMove);
      })
      .Case([&](ReshapeOp reshape) { matchReshape(reshape, canMove); })
      .Case([&](FlipOp flip) {
        matchAll(flip);
        recut(first, flip.getAxis(), first, flip.getAxis(), canMove);
      })
      .Case<ConvertLayoutOp>(matchAll)
      .Case([&](ElementwisePtxOp ptx) {
        matchAll(ptx);
        // It would take the padding for an address.
        if (ptx.getText().contains('['))
          fix(first);
      })
      .Case<SplatOp, IotaOp, TakeOp, VoteOp, PrintOp, AssertOp,
            RegionBranchOpInterface, RegionBranchTerminatorOpInterface>(
          [](auto) {})
      .Default([&](Operation *) {
        if (op->hasTrait<OpTrait::Elementwise>() && isMemoryEffectFree(op))
          matchAll(op);
        else if (!op->hasTrait<OpTrait::ConstantLike>())
          for (Value tile : involved)
            fix(tile);
      });
  return success();
}

/// Leaves one state for each class.
void Padding::formClasses() {
  classes.compress();
  families.compress();
  llvm::BitVector isFixed(families.getNumClasses());
  for (auto [axis, state] : llvm::enumerate(states))
    if (state.isFixed)
      isFixed.set(families[axis]);

  std::vector<Class> joined(classes.getNumClasses());
  for (auto [axis, state] : llvm::enumerate(states)) {
    Class &all = joined[classes[axis]];
    all.length = std::gcd(all.length, state.length);
    all.isFixed = isFixed[families[axis]];
    all.isRecut |= state.isRecut;
    auto getRank = [](const Vector &vector) {
      return std::pair(vector.globalBits != 0, vector.elements);
    };
    if (state.vector &&
        (!all.vector || getRank(*all.vector) < getRank(*state.vector)))
      all.vector = state.vector;
  }
  states = std::move(joined);
}

//===----------------------------------------------------------------------===//
// How far to pad them
//===----------------------------------------------------------------------===//

int64_t Padding::getPeriod(Value tile, unsigned axis) const {
  const Class &state = states[getClass(tile, axis)];
  return getShape(tile)[axis] / state.length * state.multiple;
}

Coordinate Padding::getPaddedShape(Value tile) const {
  Coordinate shape(getShape(tile));
  for (auto [axis, extent] : llvm::enumerate(shape))
    extent = llvm::alignTo(extent, getPeriod(tile, axis));
  return shape;
}

Padding::Vector Padding::getVector(Value tile) const {
  unsigned rank = getShape(tile).size();
  std::optional<Vector> best;
  for (unsigned axis : llvm::reverse(llvm::seq(rank))) {
    std::optional<Vector> vector = states[getClass(tile, axis)].vector;
    if (!vector || (best && (best->globalBits || !vector->globalBits)))
      continue;
    best = vector;
    best->axis = axis;
  }
  return best.value_or(Vector{rank - 1, 1, 0});
}

/// A thread with no more elements than this gains too little from padding.
static constexpr int64_t fewValues = 8;
/// The costs are in elements of one thread. This is that of a trip through
/// shared memory and its barrier.
static constexpr double recutCost = 32;
/// A factor for each halving of the vectors, or of the part of a sector in use.
static constexpr double narrowingCost = 1.5;
/// A factor for the masks and predicates that padding needs.
static constexpr double maskingCost = 1.125;

/// The cost of the best layout of `shape`.
static double getCost(ArrayRef<int64_t> shape, Padding::Vector vector,
                      int64_t threads) {
  constexpr int64_t sectorBits = 32 * CHAR_BIT;
  int64_t size = ShapedType::getNumElements(shape), row = shape[vector.axis];
  double least = INFINITY, factor = 1;
  for (int64_t width = vector.elements; width > 0;
       width /= 2, factor *= narrowingCost) {
    if (row % width != 0)
      continue;
    int64_t values = size / std::gcd(threads, size / width);
    double cost = values * factor;
    int64_t run = std::gcd<int64_t>(row, width * threadsPerWarp);
    for (; vector.globalBits && run * vector.globalBits < sectorBits; run *= 2)
      cost *= narrowingCost;
    least = std::min(least, cost);
  }
  return least;
}

/// Calls `visit` for each way to spread up to `threads` over the axes from
/// `axis` on.
static void forEachSpread(Coordinate &spread, unsigned axis, int64_t threads,
                          function_ref<void()> visit) {
  if (axis == spread.size())
    return visit();
  for (int64_t share = 1; share <= threads; ++share) {
    if (threads % share != 0)
      continue;
    spread[axis] = share;
    forEachSpread(spread, axis + 1, threads / share, visit);
  }
}

void Padding::pad(Value tile) {
  Coordinate shape = getPaddedShape(tile);
  int64_t threads = getThreadsOf(tile);
  int64_t size = ShapedType::getNumElements(shape);
  auto getState = [&](unsigned axis) -> Class & {
    return states[getClass(tile, axis)];
  };
  if (size / std::gcd(size, threads) <= fewValues ||
      llvm::all_of(llvm::seq(shape.size()),
                   [&](unsigned axis) { return getState(axis).isFixed; }))
    return;

  // A short row, or a small tile, has no use for wide vectors.
  Vector vector = getVector(tile);
  int64_t row = shape[vector.axis];
  while (vector.elements > 1 &&
         (int64_t(llvm::PowerOf2Ceil(size)) < vector.elements * threads ||
          (row % vector.elements != 0 && row < fewValues * vector.elements)))
    vector.elements /= 2;

  auto getMultiples = [&] {
    return llvm::map_to_vector<4>(llvm::seq(shape.size()), [&](unsigned axis) {
      return getState(axis).multiple;
    });
  };
  auto setMultiples = [&](ArrayRef<int64_t> multiples) {
    for (auto [axis, multiple] : llvm::enumerate(multiples))
      getState(axis).multiple = multiple;
  };
  const Coordinate before = getMultiples();
  Coordinate best = before, spread(shape.size());
  std::pair least(getCost(shape, vector, threads) / maskingCost, size);
  forEachSpread(spread, 0, threads, [&] {
    setMultiples(before);
    for (auto [axis, share] : llvm::enumerate(spread)) {
      Class &state = getState(axis);
      int64_t period = share * (axis == vector.axis ? vector.elements : 1);
      int64_t scale = getShape(tile)[axis] / state.length;
      if (!state.isFixed)
        state.multiple =
            std::lcm(state.multiple, period / std::gcd(period, scale));
    }
    Coordinate padded = getPaddedShape(tile);
    double cost = getCost(padded, vector, threads);
    for (unsigned axis : llvm::seq(shape.size()))
      if (padded[axis] != shape[axis] && getState(axis).isRecut)
        cost += recutCost;
    std::pair rank(cost, ShapedType::getNumElements(padded));
    if (rank < least) {
      least = rank;
      best = getMultiples();
    }
  });
  setMultiples(best);
  if (getPaddedShape(tile) != shape)
    causes.push_back(tile);
}

FailureOr<Padding> Padding::choose(RoleOp role,
                                   function_ref<bool(Operation *)> canMove) {
  Padding padding;
  WalkResult result = role.walk<WalkOrder::PreOrder>([&](Operation *op) {
    bool recuts = isa<ExtractOp, ConcatOp, FlipOp, ReshapeOp>(op);
    return WalkResult(padding.collect(op, recuts && canMove(op)));
  });
  if (result.wasInterrupted())
    return failure();
  padding.formClasses();

  // Large tiles decide. One that has only some of their axes takes its layout
  // from them. Constants come last, being the worst place for a remark.
  SmallVector<Value> order = llvm::to_vector(padding.getTiles());
  llvm::stable_sort(order, [](Value a, Value b) {
    auto getRank = [](Value tile) {
      return std::pair(cast<TensorType>(tile.getType()).getNumElements(),
                       !matchPattern(tile, m_Constant()));
    };
    return getRank(a) > getRank(b);
  });
  using Axes = std::set<std::pair<unsigned, int64_t>>;
  std::map<int64_t, std::vector<Axes>> decided;
  for (Value tile : order) {
    Axes axes;
    for (auto [axis, extent] : llvm::enumerate(padding.getShape(tile)))
      axes.insert({padding.getClass(tile, axis), extent});
    std::vector<Axes> &larger = decided[axes.begin()->first];
    if (llvm::any_of(larger, [&](const Axes &other) {
          return llvm::includes(other, axes);
        }))
      continue;
    for (auto [number, extent] : axes)
      decided[number].push_back(axes);
    padding.pad(tile);
  }
  return padding;
}
