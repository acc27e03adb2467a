//===- LayoutGraph.cpp - The tiles of a role and their ties ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LayoutGraph.h"

#include "truchet/Dialect/Analysis/AxisOps.h"
#include "truchet/Dialect/Analysis/ControlFlow.h"
#include "truchet/Dialect/Analysis/FreeLayout.h"

#include <numeric>

using namespace mlir;
using namespace truchet;

ArrayRef<int64_t> LayoutGraph::Tile::getShape() const {
  return cast<TensorType>(value.getType()).getShape();
}

int64_t LayoutGraph::Tile::getNumElements() const {
  return ShapedType::getNumElements(getShape());
}

bool LayoutGraph::isDerived(TileId tile) const {
  return llvm::any_of(tiles[tile].relations, [&](unsigned index) {
    return relations[index].forgets && relations[index].to == tile;
  });
}

bool LayoutGraph::canReload(TileId id) const {
  const Tile &tile = tiles[id];
  // In a manual role, the author's barriers count on who reads what.
  return tile.value.getDefiningOp<LoadOp>() && !tile.accesses.empty() &&
         tile.relations.empty() && !tile.isAnchored &&
         !RoleOp(role).getManual();
}

namespace {
class GraphBuilder : LayoutConstraints {
public:
  GraphBuilder(LayoutGraph &graph, const OpenBuffers &buffers)
      : graph(graph), buffers(buffers), convergence(graph.role) {}

  void separateUses();
  LogicalResult collect(Operation *op);
  void weighLinks();

private:
  void fix(Value tile, TileLayout layout) override;
  void choose(ValueRange tiles, std::vector<Alternative> alternatives) override;
  void relate(Value from, Value to, Function forward,
              Function backward) override;
  void noteAccess(Value tile, Value view) override;
  void noteBlock(Value tile, ArrayRef<int64_t> block) override;
  void keepInWarp(Value tile, unsigned axis) override;

  Operation *findPlace(OpOperand &use) const;
  TileId getId(Value tile);
  LayoutGraph::Tile &getTile(Value tile) {
    TileId id = getId(tile);
    return graph.tiles[id];
  }
  void addLink(ConvertLayoutOp op);

  LayoutGraph &graph;
  const OpenBuffers &buffers;
  Convergence convergence;
  /// The op for which each conversion was inserted.
  DenseMap<Operation *, Operation *> users;
  Operation *current = nullptr;
};
} // namespace

//===----------------------------------------------------------------------===//
// Links
//===----------------------------------------------------------------------===//

/// The op before which a conversion for `use` would stand: outside the loops,
/// and the branches that only some threads take, that do not make the tile.
Operation *GraphBuilder::findPlace(OpOperand &use) const {
  Operation *place = use.getOwner();
  Operation *home = use.get().getParentBlock()->getParentOp();
  Group scope = getScope(place);
  for (Operation *outer = place->getParentOp(); !outer->isAncestor(home);
       outer = outer->getParentOp())
    if (isa<LoopLikeOpInterface>(outer) ||
        convergence.getAgreement(outer) < scope)
      place = outer;
  return place;
}

void GraphBuilder::separateUses() {
  SmallVector<OpOperand *> uses;
  graph.role.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    for (OpOperand &use : op->getOpOperands())
      if (auto tile = dyn_cast<RankedTensorType>(use.get().getType());
          tile && !tile.getEncoding() && !isa<ConvertLayoutOp>(op))
        uses.push_back(&use);
  });
  for (OpOperand *use : uses) {
    Operation *user = use->getOwner();
    OpBuilder builder(findPlace(*use));
    auto link = ConvertLayoutOp::create(builder, user->getLoc(),
                                        use->get().getType(), use->get());
    use->set(link);
    users[link] = user;
  }
}

void GraphBuilder::addLink(ConvertLayoutOp op) {
  Group converged = getScope(op);
  if (convergence.findDivergence(op, converged))
    converged = convergence.findDivergence(op, Group::Warp) ? Group::Thread
                                                            : Group::Warp;
  TileId source = getId(op.getSource()), use = getId(op.getResult());
  for (TileId end : {source, use})
    graph.tiles[end].links.push_back(graph.links.size());
  graph.links.push_back({op, source, use, /*isStated=*/!users.contains(op),
                         estimateTrips(op), converged, /*weight=*/0});
}

/// Of one trip through shared memory.
static double estimateMove(const LayoutGraph::Tile &tile) {
  int64_t bits = getElementTypeOrSelf(tile.value).getIntOrFloatBitWidth();
  double words = double(tile.evenShare * bits) / (sharedBankBytes * CHAR_BIT);
  // Such a tile is loaded again instead.
  auto load = tile.value.getDefiningOp<LoadOp>();
  if (load && load.getSource().getType().getSpace() == Space::Shared)
    return words;
  return barrierInstructions + 2 * words;
}

void GraphBuilder::weighLinks() {
  // The slices of one tile tend to be converted all or not at all, so each is
  // as dear as all of them together.
  auto getWhole = [&](const LayoutGraph::Relation &relation) {
    for (unsigned index : graph.tiles[relation.from].links)
      if (graph.links[index].use == relation.from)
        return graph.links[index].source;
    return relation.from;
  };
  auto slices = llvm::make_filter_range(
      graph.relations, [&](const LayoutGraph::Relation &relation) {
        return relation.forward && !graph.tiles[relation.from].block.empty();
      });
  DenseMap<TileId, double> ofWhole, ofSlice;
  for (const LayoutGraph::Relation &relation : slices)
    ofWhole[getWhole(relation)] += estimateMove(graph.tiles[relation.to]);
  for (const LayoutGraph::Relation &relation : slices)
    ofSlice[relation.to] = ofWhole[getWhole(relation)];

  for (LayoutGraph::Link &link : graph.links) {
    link.weight = link.trips * std::max({estimateMove(graph.tiles[link.source]),
                                         ofSlice.lookup(link.source),
                                         ofSlice.lookup(link.use)});
    if (link.converged < getScope(link.op))
      link.weight = std::numeric_limits<double>::infinity();
  }
}

//===----------------------------------------------------------------------===//
// Constraints
//===----------------------------------------------------------------------===//

TileId GraphBuilder::getId(Value value) {
  auto [entry, isNew] = graph.ids.try_emplace(value, graph.tiles.size());
  TileId id = entry->second;
  if (!isNew)
    return id;
  Operation *op = value.getDefiningOp();
  LayoutGraph::Tile &tile = graph.tiles.emplace_back();
  tile.value = value;
  tile.owner =
      op ? users.lookup_or(op, op) : value.getParentBlock()->getParentOp();
  tile.trips = estimateTrips(op ? tile.owner : &value.getParentBlock()->back());
  tile.warps = getScopeWarps(tile.owner);
  tile.evenShare = llvm::divideCeilSigned(tile.getNumElements(),
                                          tile.warps * threadsPerWarp);
  tile.ownsValues =
      !op || !(users.contains(op) || op->hasTrait<Rearranges>() ||
               op->hasTrait<OpTrait::ConstantLike>() || isa<SplatOp>(op));
  if (cast<RankedTensorType>(value.getType()).getEncoding())
    fix(value, getTileLayout(value.getType()));
  return id;
}

void GraphBuilder::fix(Value tile, TileLayout layout) {
  getTile(tile).isAnchored = true;
  graph.anchors.push_back({current, getId(tile), std::move(layout)});
}

void GraphBuilder::choose(ValueRange tiles,
                          std::vector<Alternative> alternatives) {
  LayoutGraph::Choice choice = {current, {}, std::move(alternatives)};
  for (Value tile : tiles) {
    choice.tiles.push_back(getId(tile));
    getTile(tile).choices.push_back(graph.choices.size());
  }
  graph.choices.push_back(std::move(choice));
}

void GraphBuilder::relate(Value from, Value to, Function forward,
                          Function backward) {
  for (Value tile : {from, to})
    getTile(tile).relations.push_back(graph.relations.size());
  auto whole = cast<TensorType>(from.getType());
  auto rest = cast<TensorType>(to.getType());
  bool forgets = rest.getRank() < whole.getRank() &&
                 rest.getNumElements() < whole.getNumElements();
  graph.relations.push_back({current, getId(from), getId(to),
                             std::move(forward), std::move(backward), forgets});
}

void GraphBuilder::noteAccess(Value value, Value view) {
  LayoutGraph::Tile &tile = getTile(value);
  Placement placement = Placement::get(view);
  TileLayout alone =
      chooseFreeLayout(tile.getShape(), tile.warps, {{view}, {}});
  tile.accesses.push_back({view, placement, buffers.getFallback(view),
                           placement.getCost(alone).value_or(0)});
}

void GraphBuilder::noteBlock(Value value, ArrayRef<int64_t> block) {
  Coordinate &known = getTile(value).block;
  known.resize(block.size());
  for (auto [extent, other] : llvm::zip_equal(known, block))
    extent = std::gcd(extent, other);
}

void GraphBuilder::keepInWarp(Value tile, unsigned axis) {
  getTile(tile).warpLocalAxes.push_back(
      {axis, canCrossWarps(current, convergence), isScan(current)});
}

LogicalResult GraphBuilder::collect(Operation *op) {
  current = op;
  SmallVector<Value> involved;
  // An MMA reads whole tiles of its scales, so their slices need not compose.
  auto mma = dyn_cast<MmaOp>(op);
  for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults())) {
    if (isa<ViewType>(value.getType()) && isa<AccessOpInterface>(op) &&
        !(mma && llvm::is_contained(mma.getScales(), value)) &&
        failed(ResolvedView::getPhysical(value)))
      return failure();
    if (!isa<TensorType>(value.getType()))
      continue;
    involved.push_back(value);
    getId(value);
  }
  if (auto link = dyn_cast<ConvertLayoutOp>(op))
    addLink(link);
  else if (auto constraining = dyn_cast<TileLayoutOpInterface>(op))
    constraining.constrainLayouts(*this);
  else if (op->hasTrait<OpTrait::Elementwise>() && !involved.empty())
    for (Value tile : ArrayRef(involved).drop_back())
      equate(tile, involved.back());
  forEachCarried(op, [&](Value from, Value to) {
    if (isa<TensorType>(from.getType()))
      equate(from, to);
  });
  return success();
}

FailureOr<LayoutGraph> LayoutGraph::build(RoleOp role,
                                          const OpenBuffers &buffers) {
  LayoutGraph graph;
  graph.role = role;
  GraphBuilder builder(graph, buffers);
  builder.separateUses();
  WalkResult result = role.getBody()->walk<WalkOrder::PreOrder>(
      [&](Operation *op) { return WalkResult(builder.collect(op)); });
  if (result.wasInterrupted())
    return failure();
  builder.weighLinks();
  return graph;
}
