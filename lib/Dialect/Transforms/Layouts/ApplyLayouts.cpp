//===- ApplyLayouts.cpp - Writing the layouts into the IR -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ApplyLayouts.h"

#include "Conflicts.h"
#include "Rearrange.h"
#include "truchet/Dialect/IR/Remarks.h"

using namespace mlir;
using namespace truchet;

static void setLayout(Value tile, const TileLayout &layout) {
  auto type = cast<RankedTensorType>(tile.getType())
                  .cloneWithEncoding(
                      LayoutAttr::get(tile.getContext(), layout.toLayout()));
  tile.setType(type);
  if (auto constant = tile.getDefiningOp<arith::ConstantOp>())
    constant.setValueAttr(
        cast<SplatElementsAttr>(constant.getValue()).resizeSplat(type));
}

//===----------------------------------------------------------------------===//
// Loading again
//===----------------------------------------------------------------------===//

namespace {
/// How to make a tile again in another layout.
struct Recipe {
  TileId tile;
  /// Empty if the tile has the layout already.
  std::optional<TileLayout> layout;
  /// One for each tile among the operands of its op.
  std::vector<Recipe> operands;
};

/// Finds the loads and the arithmetic that give a tile, for one conversion.
class Planner {
public:
  Planner(const LayoutGraph &graph, const Assignment &assignment)
      : graph(graph), assignment(assignment) {}

  std::optional<Recipe> plan(TileId id, const TileLayout &layout);
  double getCost() const { return cost; }

private:
  bool canRepeat(TileId id) const;
  std::optional<TileLayout> getOperandLayout(TileId result, TileId operand,
                                             const TileLayout &layout) const;

  const LayoutGraph &graph;
  const Assignment &assignment;
  double cost = 0;
  /// A longer recipe would keep too many tiles alive.
  int opsLeft = 8;
};
} // namespace

/// Whether a second op right beside the one that makes the tile gives the same.
bool Planner::canRepeat(TileId id) const {
  const LayoutGraph::Tile &tile = graph.tiles[id];
  Operation *op = tile.value.getDefiningOp();
  if (!op || tile.isAnchored || !tile.choices.empty())
    return false;
  if (isa<LoadOp>(op))
    return graph.canReload(id);
  return isPure(op) && op->getNumResults() == 1 && op->getNumRegions() == 0 &&
         !op->hasTrait<CrossesLanes>() && !assignment.goesThroughMemory(op);
}

std::optional<TileLayout>
Planner::getOperandLayout(TileId result, TileId operand,
                          const TileLayout &layout) const {
  for (unsigned index : graph.tiles[operand].relations) {
    const LayoutGraph::Relation &relation = graph.relations[index];
    if (relation.from != result && relation.to != result)
      continue;
    if (!relation.forward)
      return layout;
    if (relation.from == result)
      return relation.forward(layout);
    std::optional<TileLayout> source = relation.backward(layout);
    if (source && relation.forward(*source) == layout)
      return source;
  }
  return std::nullopt;
}

std::optional<Recipe> Planner::plan(TileId id, const TileLayout &layout) {
  if (assignment.get(id)->layout == layout)
    return Recipe{id, std::nullopt, {}};
  if (opsLeft-- <= 0 || !canRepeat(id))
    return std::nullopt;
  const LayoutGraph::Tile &tile = graph.tiles[id];
  for (const LayoutGraph::TileAccess &access : tile.accesses) {
    std::optional<double> own = access.placement.getCost(layout);
    if (!own)
      return std::nullopt;
    cost += tile.trips * *own;
  }
  if (tile.owner->hasTrait<OpTrait::Elementwise>())
    cost += tile.trips * double(layout.getNumValues());

  Recipe recipe = {id, layout, {}};
  for (Value operand : tile.owner->getOperands()) {
    if (!isa<TensorType>(operand.getType()))
      continue;
    TileId use = graph.ids.at(operand);
    std::optional<TileLayout> needed = getOperandLayout(id, use, layout);
    if (!needed || graph.tiles[use].isAnchored)
      return std::nullopt;
    const LayoutGraph::Link &link = graph.links[graph.tiles[use].links.front()];
    std::optional<Recipe> part = plan(link.source, *needed);
    if (!part)
      return std::nullopt;
    recipe.operands.push_back(std::move(*part));
  }
  return recipe;
}

static Value follow(const LayoutGraph &graph, const Recipe &recipe) {
  const LayoutGraph::Tile &tile = graph.tiles[recipe.tile];
  if (!recipe.layout)
    return tile.value;
  OpBuilder builder(tile.value.getContext());
  builder.setInsertionPointAfter(tile.owner);
  Operation *copy = builder.clone(*tile.owner);
  ArrayRef<Recipe> parts = recipe.operands;
  for (OpOperand &operand : copy->getOpOperands())
    if (isa<TensorType>(operand.get().getType()))
      operand.set(follow(graph, parts.consume_front()));
  setLayout(copy->getResult(0), *recipe.layout);
  return copy->getResult(0);
}

/// The source of `link` in the layout of its use, or null if converting is the
/// better way to that.
static Value reload(const LayoutGraph &graph, Assignment &assignment,
                    const LayoutGraph::Link &link) {
  // Warps that are not there would not load their parts.
  if (link.converged < getScope(link.op))
    return nullptr;
  const TileLayout &layout = assignment.get(link.use)->layout;
  Planner planner(graph, assignment);
  std::optional<Recipe> recipe = planner.plan(link.source, layout);
  int64_t converting = assignment.getConversionCost(link, layout).instructions;
  if (!recipe || planner.getCost() >= link.trips * double(converting))
    return nullptr;
  addRemark(
      link.op->getLoc(), "reload",
      llvm::formatv("a tile of shape {0} is loaded and computed a second "
                    "time, because {1}; that costs less than converting it",
                    describeShape(layout.getShape()),
                    describeConflict(graph, assignment, link)));
  return follow(graph, *recipe);
}

//===----------------------------------------------------------------------===//
// The whole role
//===----------------------------------------------------------------------===//

static LogicalResult setTypes(const LayoutGraph &graph,
                              const Assignment &assignment) {
  for (auto [id, tile] : llvm::enumerate(graph.tiles)) {
    if (auto constant = tile.value.getDefiningOp<arith::ConstantOp>();
        constant && !isa<SplatElementsAttr>(constant.getValue()))
      return constant.emitError() << "a constant tile must hold one value "
                                     "throughout; compute others from an iota";
    setLayout(tile.value, assignment.get(id)->layout);
    if (failed(verifyTileType(tile.owner, tile.value.getType())))
      return failure();
  }
  return success();
}

LogicalResult truchet::applyLayouts(const LayoutGraph &graph,
                                    Assignment &assignment) {
  if (failed(setTypes(graph, assignment)))
    return failure();

  // Nothing is erased while the graph is still needed.
  SmallVector<std::pair<ConvertLayoutOp, Value>> reloads;
  SmallVector<ConvertLayoutOp> needless;
  for (const LayoutGraph::Link &link : graph.links) {
    ConvertLayoutOp op = link.op;
    if (op.getSource().getType() == op.getType())
      needless.push_back(op);
    else if (link.isStated)
      continue;
    else if (Value again = reload(graph, assignment, link))
      reloads.emplace_back(op, again);
    else
      op.setCause(describeConflict(graph, assignment, link));
  }
  SetVector<Operation *> moved;
  for (const LayoutGraph::Relation &relation : graph.relations)
    if (assignment.goesThroughMemory(relation.op))
      moved.insert(relation.op);

  for (auto [op, again] : reloads) {
    op.getSourceMutable().assign(again);
    needless.push_back(op);
  }
  for (ConvertLayoutOp op : needless) {
    op.replaceAllUsesWith(op.getSource());
    op.erase();
  }
  llvm::for_each(moved, rearrangeInMemory);
  return success();
}
