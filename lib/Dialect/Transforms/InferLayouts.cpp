//===- InferLayouts.cpp - Give every tile a layout ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "SplitReductions.h"
#include "truchet/Dialect/Analysis/ControlFlow.h"
#include "truchet/Dialect/Analysis/FreeLayout.h"
#include "truchet/Dialect/IR/LayoutConstraints.h"
#include "truchet/Dialect/IR/MmaInstruction.h"
#include "truchet/Dialect/Transforms/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace truchet {
#define GEN_PASS_DEF_INFERLAYOUTS
#include "truchet/Dialect/Transforms/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

static bool isTile(Value value) { return isa<TensorType>(value.getType()); }

static ArrayRef<int64_t> getShape(Value tile) {
  return cast<TensorType>(tile.getType()).getShape();
}

/// Copies the ops that compute `tile`. Tiles that must share its layout are
/// copied once.
static Value rebuild(OpBuilder &builder, Value tile, IRMapping &copies) {
  if (!isTile(tile) || copies.contains(tile))
    return copies.lookupOrDefault(tile);
  Operation *op = tile.getDefiningOp();
  IRMapping separate;
  IRMapping &operands = isa<TileLayoutOpInterface>(op) ? separate : copies;
  for (Value operand : op->getOperands())
    rebuild(builder, operand, operands);
  Value copy = builder.clone(*op, operands)->getResult(0);
  copies.map(tile, copy);
  return copy;
}

/// Gives each use of a tile that any thread can compute a copy of its own, so
/// that such tiles tie no layouts together.
static void rebuildCheapTiles(KernelOp kernel) {
  SetVector<Operation *> cheap;
  auto isCheap = [&](Value value) {
    return cheap.contains(value.getDefiningOp());
  };
  // Each rearrangement copies its operands anew, which could grow
  // exponentially.
  constexpr int64_t maxRearrangements = 256;
  DenseMap<Operation *, int64_t> rearrangements;
  auto staysSmall = [&](Operation *op) {
    int64_t most = 0;
    for (Value operand : op->getOperands())
      most = std::max(most, rearrangements.lookup(operand.getDefiningOp()));
    rearrangements[op] = isa<TileLayoutOpInterface>(op) ? 2 * most + 1 : most;
    return rearrangements[op] <= maxRearrangements;
  };
  SmallVector<OpOperand *> uses;
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op->getNumResults() == 1 && isTile(op->getResult(0)) &&
        op->getNumRegions() == 0 && isPure(op) &&
        !op->hasTrait<CrossesLanes>() && !isa<PackOp>(op) &&
        llvm::all_of(op->getOperands(),
                     [&](Value operand) {
                       return !isTile(operand) || isCheap(operand);
                     }) &&
        staysSmall(op)) {
      cheap.insert(op);
      return;
    }
    for (OpOperand &use : op->getOpOperands())
      if (isCheap(use.get()))
        uses.push_back(&use);
  });
  for (OpOperand *use : uses) {
    OpBuilder builder(use->getOwner());
    IRMapping copies;
    use->set(rebuild(builder, use->get(), copies));
  }
  for (Operation *op : llvm::reverse(cheap))
    op->erase();
}

/// Whether `tile` follows from scalars alone.
static bool isComputed(Value tile) {
  SetVector<Value> sources;
  sources.insert(tile);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (!op || op->getNumRegions() != 0 || op->getNumResults() != 1 ||
        !isPure(op) || isa<PackOp>(op))
      return false;
    sources.insert_range(llvm::make_filter_range(op->getOperands(), isTile));
  }
  return true;
}

/// A warp cannot use the role's tiles, but can compute some of them again.
static LogicalResult rebuildInWarps(KernelOp kernel) {
  WalkResult result = kernel.walk([](Operation *op) -> WalkResult {
    auto scope = op->getParentOfType<EachWarpOp>();
    for (OpOperand &use : op->getOpOperands()) {
      Value tile = use.get();
      if (!scope || !isTile(tile) ||
          scope.getRegion().isAncestor(tile.getParentRegion()))
        continue;
      if (!isComputed(tile)) {
        InFlightDiagnostic error =
            op->emitError()
            << "one warp cannot use a tile that is spread over its role; store "
               "it in shared memory, and load this warp's part";
        error.attachNote(tile.getLoc()) << "the tile is made here";
        return error;
      }
      OpBuilder builder(op);
      IRMapping copies;
      use.set(rebuild(builder, tile, copies));
    }
    return success();
  });
  return failure(result.wasInterrupted());
}

namespace {
class Solver : LayoutConstraints {
public:
  Solver(RoleOp role, const Convergence &convergence)
      : role(role), convergence(convergence) {}

  LogicalResult run() {
    return failure(role.getBody()
                       ->walk<WalkOrder::PreOrder>([&](Operation *op) {
                         return WalkResult(collect(op));
                       })
                       .wasInterrupted() ||
                   failed(solve()));
  }

private:
  /// A layout and the op that it goes back to.
  struct Demand {
    TileLayout layout;
    Operation *origin;
  };
  /// Without functions, the two tiles have the same layout.
  struct Relation {
    Operation *op;
    Value from, to;
    Function forward, backward;
  };
  struct Tile {
    std::optional<Demand> demand;
    SmallVector<unsigned> relations;
    LayoutWishes wishes;
    /// Those of its warp-local axes that nothing could carry between warps.
    SmallVector<unsigned> confinedAxes;
  };
  struct Choice {
    Operation *op;
    ValueRange tiles;
    std::vector<Layouts> alternatives;
    /// The alternative that is being tried, or has been taken.
    size_t taken = 0;
  };

  void fix(Value tile, TileLayout layout) override {
    anchors.push_back({tile, {std::move(layout), current}});
  }
  void choose(ValueRange chosen, std::vector<Layouts> alternatives) override {
    choices.push_back({current, chosen, std::move(alternatives)});
  }
  void relate(Value from, Value to, Function forward,
              Function backward) override {
    for (Value tile : {from, to})
      tiles[tile].relations.push_back(relations.size());
    relations.push_back(
        {current, from, to, std::move(forward), std::move(backward)});
  }
  void noteAccess(Value tile, Value view) override {
    tiles[tile].wishes.views.push_back(view);
  }
  void keepInWarp(Value tile, unsigned axis) override {
    tiles[tile].wishes.warpLocalAxes.push_back(axis);
    auto reduce = dyn_cast<ReduceOp>(current);
    if (!reduce || !canCrossWarps(reduce, convergence))
      tiles[tile].confinedAxes.push_back(axis);
  }

  LogicalResult collect(Operation *op);
  LogicalResult assign(Value tile, Demand demand);
  bool suppose(Value tile, const TileLayout &layout);
  bool suppose(const Choice &choice);
  bool search(MutableArrayRef<Choice> linked);
  LogicalResult makeChoices();
  SetVector<Value> getGroup(Value tile);
  bool staysInWarps(Value tile, const TileLayout &layout, bool onlyConfined);
  TileLayout chooseLayout(Value tile, const LayoutWishes &wishes);
  std::optional<Demand> propose(Value tile, bool insist);
  LogicalResult solve();

  RoleOp role;
  const Convergence &convergence;
  Operation *current = nullptr;
  llvm::MapVector<Value, Tile, DenseMap<Value, unsigned>,
                  std::vector<std::pair<Value, Tile>>>
      tiles;
  std::vector<Relation> relations;
  std::vector<std::pair<Value, Demand>> anchors;
  std::vector<Choice> choices;
  /// What would follow from the alternatives that are being tried.
  llvm::MapVector<Value, TileLayout, DenseMap<Value, unsigned>,
                  std::vector<std::pair<Value, TileLayout>>>
      supposed;
};
} // namespace

LogicalResult Solver::collect(Operation *op) {
  current = op;
  SmallVector<Value> involved;
  for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults())) {
    if (isa<ViewType>(value.getType()) && isa<AccessOpInterface>(op) &&
        failed(ResolvedView::getPhysical(value)))
      return failure();
    if (!isTile(value))
      continue;
    involved.push_back(value);
    tiles.try_emplace(value);
    if (cast<RankedTensorType>(value.getType()).getEncoding())
      fix(value, getTileLayout(value.getType()));
  }
  if (auto constraining = dyn_cast<TileLayoutOpInterface>(op))
    constraining.constrainLayouts(*this);
  else if (op->hasTrait<OpTrait::Elementwise>() && !involved.empty())
    for (Value tile : ArrayRef(involved).drop_back())
      relate(tile, involved.back(), {}, {});
  forEachCarried(op, [&](Value from, Value to) {
    if (isTile(from))
      relate(from, to, {}, {});
  });
  return success();
}

/// Gives `tile` a layout, and every tile whose layout follows from that.
LogicalResult Solver::assign(Value tile, Demand demand) {
  Operation *origin = demand.origin;
  SmallVector<std::pair<Value, TileLayout>, 0> work = {{tile, demand.layout}};
  while (!work.empty()) {
    auto [value, layout] = work.pop_back_val();
    Tile &state = tiles[value];
    if (state.demand && state.demand->layout == layout)
      continue;
    if (state.demand) {
      InFlightDiagnostic error =
          origin->emitError()
          << "this needs a tile of shape " << describeShape(getShape(value))
          << " to have layout " << layout.toLayout().str()
          << ", but it has layout " << state.demand->layout.toLayout().str()
          << "; to move it between threads, copy it to shared memory and load "
             "it again";
      error.attachNote(state.demand->origin->getLoc())
          << "the layout that it has comes from here";
      return error;
    }
    state.demand = {layout, origin};
    for (unsigned index : state.relations) {
      const Relation &relation = relations[index];
      if (!relation.forward) {
        work.push_back(
            {relation.from == value ? relation.to : relation.from, layout});
      } else if (relation.from == value) {
        std::optional<TileLayout> derived = relation.forward(layout);
        if (!derived) {
          InFlightDiagnostic error =
              relation.op->emitError()
              << "taking shape " << describeShape(getShape(relation.to))
              << " from a tile of shape " << describeShape(getShape(value))
              << " and layout " << layout.toLayout().str()
              << " would move elements between threads; go through shared "
                 "memory";
          error.attachNote(origin->getLoc()) << "that layout comes from here";
          return error;
        }
        work.push_back({relation.to, *derived});
      }
    }
  }
  return success();
}

/// Adds to `supposed` what `assign` would do. Returns false at a conflict.
bool Solver::suppose(Value tile, const TileLayout &layout) {
  SmallVector<std::pair<Value, TileLayout>, 0> work = {{tile, layout}};
  while (!work.empty()) {
    auto [value, wanted] = work.pop_back_val();
    const Tile &state = tiles[value];
    auto [entry, isNew] = supposed.try_emplace(
        value, state.demand ? state.demand->layout : wanted);
    if (entry->second != wanted)
      return false;
    if (!isNew || state.demand)
      continue;
    for (unsigned axis : state.wishes.warpLocalAxes)
      if (!wanted.getLaneBits(axis))
        return false;
    for (unsigned index : state.relations) {
      const auto &[op, from, to, forward, backward] = relations[index];
      if (!forward) {
        work.push_back({from == value ? to : from, wanted});
      } else if (from == value) {
        std::optional<TileLayout> derived = forward(wanted);
        if (!derived)
          return false;
        work.push_back({to, *derived});
      } else if (getShape(from).size() == getShape(to).size()) {
        // Where no axis is dropped, the way back is the only one.
        if (std::optional<TileLayout> source = backward(wanted))
          work.push_back({from, *source});
      }
    }
  }
  return true;
}

bool Solver::suppose(const Choice &choice) {
  return llvm::all_of(
      llvm::zip_equal(choice.tiles, choice.alternatives[choice.taken]),
      [&](auto pair) { return suppose(std::get<0>(pair), std::get<1>(pair)); });
}

/// Backtracks to the first alternatives that suit one another.
bool Solver::search(MutableArrayRef<Choice> linked) {
  // A kernel with a true conflict gets its error in bounded time.
  constexpr int maxRetreats = 4096;
  supposed.clear();
  SmallVector<size_t> marks = {0};
  for (int retreats = 0; marks.size() <= linked.size();) {
    Choice &choice = linked[marks.size() - 1];
    while (supposed.size() > marks.back())
      supposed.pop_back();
    if (choice.taken == choice.alternatives.size()) {
      choice.taken = 0;
      marks.pop_back();
      if (marks.empty() || ++retreats == maxRetreats)
        return false;
      ++linked[marks.size() - 1].taken;
    } else if (suppose(choice)) {
      marks.push_back(supposed.size());
    } else {
      ++choice.taken;
    }
  }
  return true;
}

LogicalResult Solver::makeChoices() {
  if (choices.empty())
    return success();
  llvm::EquivalenceClasses<Value> links;
  for (const Relation &relation : relations)
    links.unionSets(relation.from, relation.to);
  for (const Choice &choice : choices)
    for (Value tile : choice.tiles)
      links.unionSets(tile, choice.tiles.front());
  llvm::MapVector<Value, std::vector<Choice>> groups;
  for (const Choice &choice : choices)
    groups[links.getLeaderValue(choice.tiles.front())].push_back(choice);

  for (std::vector<Choice> &linked : llvm::make_second_range(groups)) {
    bool solved = search(linked);
    for (Choice &choice : linked) {
      // Going on as far as possible puts the error where the conflict is.
      if (!solved) {
        choice.taken = 0;
        search(choice);
      }
      for (auto [tile, layout] :
           llvm::zip_equal(choice.tiles, choice.alternatives[choice.taken]))
        if (failed(assign(tile, {layout, choice.op})))
          return failure();
    }
  }
  return success();
}

/// The tiles that must have the very layout of `tile`.
SetVector<Value> Solver::getGroup(Value tile) {
  SetVector<Value> group;
  group.insert(tile);
  for (size_t next = 0; next < group.size(); ++next)
    for (unsigned index : tiles[group[next]].relations)
      if (!relations[index].forward)
        group.insert_range(
            ArrayRef{relations[index].from, relations[index].to});
  return group;
}

/// Whether the free tiles that follow from `tile` keep their warp-local axes,
/// or only their confined ones, within warps.
bool Solver::staysInWarps(Value tile, const TileLayout &layout,
                          bool onlyConfined) {
  SmallVector<std::pair<Value, TileLayout>, 0> work = {{tile, layout}};
  DenseSet<Value> seen;
  while (!work.empty()) {
    auto [value, given] = work.pop_back_val();
    const Tile &state = tiles[value];
    if (state.demand || !seen.insert(value).second)
      continue;
    for (unsigned axis :
         onlyConfined ? state.confinedAxes : state.wishes.warpLocalAxes)
      if (!given.getLaneBits(axis))
        return false;
    for (unsigned index : state.relations) {
      const auto &[op, from, to, forward, backward] = relations[index];
      if (!forward)
        work.push_back({from == value ? to : from, given});
      else if (from == value)
        if (std::optional<TileLayout> derived = forward(given))
          work.push_back({to, *derived});
    }
  }
  return true;
}

/// Keeps one more axis within warps, or else all, if a tile that is derived
/// from this one needs that. But rather than repeat a large tile in several
/// warps, it lets reductions cross them.
TileLayout Solver::chooseLayout(Value tile, const LayoutWishes &wishes) {
  Operation *op = tile.getDefiningOp();
  int64_t warps = getScopeWarps(op ? op : tile.getParentBlock()->getParentOp());
  ArrayRef<int64_t> shape = getShape(tile);
  TileLayout layout = chooseFreeLayout(shape, warps, wishes);
  for (unsigned axis : llvm::seq(shape.size() + 1)) {
    if (warps == 1 || staysInWarps(tile, layout, /*onlyConfined=*/false))
      break;
    LayoutWishes more = wishes;
    if (axis < shape.size())
      more.warpLocalAxes.push_back(axis);
    else
      more.warpLocalAxes = llvm::to_vector(llvm::seq(axis));
    layout = chooseFreeLayout(shape, warps, more);
  }
  // With fewer values a thread, the barrier costs more than the repetition.
  constexpr int64_t leastValues = 8;
  TileLayout spread = chooseFreeLayout(shape, warps, {wishes.views, {}});
  if (spread.getNumValues() >= leastValues &&
      spread.getNumValues() < layout.getNumValues() &&
      staysInWarps(tile, spread, /*onlyConfined=*/true))
    return spread;
  return layout;
}

/// A layout for a free tile: the one that suits its accesses if that agrees
/// with the tiles derived from it, else one worked back from those. Unless told
/// to `insist`, it proposes nothing while those tiles are better decided first.
std::optional<Solver::Demand> Solver::propose(Value tile, bool insist) {
  LayoutWishes wishes;
  SmallVector<const Relation *> derived;
  for (Value member : getGroup(tile)) {
    const Tile &state = tiles[member];
    wishes.views.append(state.wishes.views);
    wishes.warpLocalAxes.append(state.wishes.warpLocalAxes);
    for (unsigned index : state.relations)
      if (relations[index].forward && relations[index].from == member)
        derived.push_back(&relations[index]);
  }
  Operation *origin = tile.getDefiningOp();
  Demand free{chooseLayout(tile, wishes),
              origin ? origin : tile.getParentBlock()->getParentOp()};
  bool derivable = true;
  for (const Relation *relation : derived) {
    std::optional<TileLayout> result = relation->forward(free.layout);
    derivable &= result.has_value();
    const std::optional<Demand> &known = tiles[relation->to].demand;
    if (known && result != known->layout)
      if (std::optional<TileLayout> layout = relation->backward(known->layout))
        return Demand{*layout, known->origin};
  }
  return derivable || insist ? std::optional(free) : std::nullopt;
}

LogicalResult Solver::solve() {
  for (auto &[tile, demand] : anchors)
    if (failed(assign(tile, demand)))
      return failure();
  if (failed(makeChoices()))
    return failure();

  // Large tiles decide first: smaller ones tend to be derived from them.
  SmallVector<Value> free = llvm::to_vector(llvm::make_first_range(tiles));
  llvm::stable_sort(free, [](Value a, Value b) {
    return ShapedType::getNumElements(getShape(a)) >
           ShapedType::getNumElements(getShape(b));
  });
  auto isDecided = [&](Value tile) { return tiles[tile].demand.has_value(); };
  while (llvm::erase_if(free, isDecided), !free.empty()) {
    // A tile that a decided one is derived from has the least freedom.
    auto bound = llvm::find_if(relations, [&](const Relation &relation) {
      return isDecided(relation.to) && !isDecided(relation.from);
    });
    Value tile = bound != relations.end() ? bound->from : Value();
    if (!tile) {
      const auto *ready = llvm::find_if(free, [&](Value each) {
        return propose(each, /*insist=*/false).has_value();
      });
      tile = ready != free.end() ? *ready : free.front();
    }
    if (failed(assign(tile, *propose(tile, /*insist=*/true))))
      return failure();
  }

  for (auto &[tile, state] : tiles) {
    auto type = cast<RankedTensorType>(tile.getType())
                    .cloneWithEncoding(LayoutAttr::get(
                        role.getContext(), state.demand->layout.toLayout()));
    if (Operation *op = tile.getDefiningOp();
        op && failed(verifyTileType(op, type)))
      return failure();
    tile.setType(type);
    if (auto constant = tile.getDefiningOp<arith::ConstantOp>()) {
      auto splat = dyn_cast<SplatElementsAttr>(constant.getValue());
      if (!splat)
        return constant.emitError()
               << "a constant tile must hold one value "
                  "throughout; compute others from an iota";
      constant.setValueAttr(splat.resizeSplat(type));
    }
  }
  return success();
}

namespace {
struct InferLayouts : truchet::impl::InferLayoutsBase<InferLayouts> {
  void runOnOperation() override {
    KernelOp kernel = getOperation();
    if (failed(verifyControlFlow(kernel)) ||
        failed(verifyAccumulatorsSuitWgmma(kernel)))
      return signalPassFailure();
    if (failed(rebuildInWarps(kernel)))
      return signalPassFailure();
    rebuildCheapTiles(kernel);
    for (RoleOp role : kernel.getOps<RoleOp>()) {
      Convergence convergence(role);
      if (failed(Solver(role, convergence).run()))
        return signalPassFailure();
      splitReductions(role, convergence);
    }
    kernel.walk([](WithLayoutOp op) {
      op.replaceAllUsesWith(op.getSource());
      op.erase();
    });
  }
};
} // namespace
