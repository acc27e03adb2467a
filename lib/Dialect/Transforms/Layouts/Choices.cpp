//===- Choices.cpp - The alternative that each op takes -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Choices.h"

#include "Conflicts.h"

#include "llvm/ADT/IntEqClasses.h"

using namespace mlir;
using namespace truchet;

using Effort = Assignment::Effort;

namespace {
class Chooser {
public:
  Chooser(const LayoutGraph &graph, Assignment &assignment)
      : graph(graph), assignment(assignment), taken(graph.choices.size()) {}

  LogicalResult run();

private:
  const LayoutConstraints::Alternative &getTaken(unsigned choice) const {
    return graph.choices[choice].alternatives[taken[choice]];
  }
  LogicalResult insist(TileId tile, const Assignment::Demand &demand);
  LogicalResult placeAnchors();
  LogicalResult placeTaken(unsigned choice);
  bool tryTaken(unsigned choice, function_ref<bool()> isHopeless);
  bool search(ArrayRef<unsigned> linked);
  LogicalResult takeCheapest(unsigned choice);

  const LayoutGraph &graph;
  Assignment &assignment;
  /// For each choice, the alternative that is being tried or has been taken.
  std::vector<size_t> taken;
};
} // namespace

LogicalResult Chooser::insist(TileId tile, const Assignment::Demand &demand) {
  if (assignment.place(tile, demand, Effort::Insist))
    return success();
  return reportStatedTypes(graph, assignment, tile, demand);
}

LogicalResult Chooser::placeAnchors() {
  for (const auto &[op, tile, layout] : graph.anchors)
    if (failed(insist(tile, {layout, op})))
      return failure();
  return success();
}

LogicalResult Chooser::placeTaken(unsigned index) {
  const LayoutGraph::Choice &choice = graph.choices[index];
  for (auto [tile, layout] :
       llvm::zip_equal(choice.tiles, getTaken(index).layouts))
    if (failed(insist(tile, {layout, choice.op})))
      return failure();
  return success();
}

/// Places and spreads an alternative. If that fails, the caller must undo.
bool Chooser::tryTaken(unsigned index, function_ref<bool()> isHopeless) {
  const LayoutGraph::Choice &choice = graph.choices[index];
  for (auto [tile, layout] :
       llvm::zip_equal(choice.tiles, getTaken(index).layouts))
    if (!assignment.place(tile, {layout, choice.op}, Effort::Try))
      return false;
  assignment.spread(isHopeless);
  return !isHopeless();
}

/// Backtracks to the first alternatives that suit one another and cost nothing.
bool Chooser::search(ArrayRef<unsigned> linked) {
  // A true conflict is given up on in bounded time.
  constexpr int maxRetreats = 4096;
  Assignment::Mark start = assignment.getMark();
  auto hasConflict = [&] {
    return assignment.getConflicts() > start.conflicts;
  };
  SmallVector<Assignment::Mark> marks = {start};
  for (int retreats = 0; marks.size() <= linked.size();) {
    unsigned choice = linked[marks.size() - 1];
    assignment.undo(marks.back());
    if (taken[choice] == graph.choices[choice].alternatives.size()) {
      taken[choice] = 0;
      marks.pop_back();
      if (marks.empty() || ++retreats == maxRetreats) {
        assignment.undo(start);
        return false;
      }
      ++taken[linked[marks.size() - 1]];
    } else if (getTaken(choice).extraCost == 0 &&
               tryTaken(choice, hasConflict)) {
      marks.push_back(assignment.getMark());
    } else {
      ++taken[choice];
    }
  }
  return true;
}

LogicalResult Chooser::takeCheapest(unsigned choice) {
  Assignment::Mark start = assignment.getMark();
  double least = std::numeric_limits<double>::infinity();
  size_t best = 0;
  for (size_t way : llvm::seq(graph.choices[choice].alternatives.size())) {
    taken[choice] = way;
    auto getCost = [&] {
      return assignment.getCost() - start.cost + getTaken(choice).extraCost;
    };
    if (tryTaken(choice, [&] { return getCost() >= least; })) {
      least = getCost();
      best = way;
    }
    assignment.undo(start);
  }
  taken[choice] = best;
  if (failed(placeTaken(choice)))
    return failure();
  assignment.spread();
  return success();
}

/// The choices whose tiles depend on one another, in the order of the program.
static llvm::MapVector<unsigned, SmallVector<unsigned>>
groupChoices(const LayoutGraph &graph) {
  llvm::IntEqClasses tied(graph.tiles.size());
  for (const LayoutGraph::Relation &relation : graph.relations)
    tied.join(relation.from, relation.to);
  for (const LayoutGraph::Link &link : graph.links)
    tied.join(link.source, link.use);
  for (const LayoutGraph::Choice &choice : graph.choices)
    for (TileId tile : choice.tiles)
      tied.join(tile, choice.tiles.front());
  tied.compress();
  llvm::MapVector<unsigned, SmallVector<unsigned>> groups;
  for (auto [index, choice] : llvm::enumerate(graph.choices))
    groups[tied[choice.tiles.front()]].push_back(index);
  return groups;
}

LogicalResult Chooser::run() {
  Assignment::Mark empty = assignment.getMark();
  if (failed(placeAnchors()))
    return failure();
  assignment.spread();
  if (graph.choices.empty())
    return success();

  for (auto &[leader, linked] : groupChoices(graph))
    if (!search(linked))
      for (unsigned choice : linked)
        if (failed(takeCheapest(choice)))
          return failure();
  for (unsigned choice : llvm::seq<unsigned>(taken.size()))
    if (getTaken(choice).record)
      getTaken(choice).record();
  if (assignment.getConflicts() == 0)
    return success();

  // Each layout has spread up to the very ops that were still to choose. If all
  // start together, they meet at the cheapest links.
  assignment.undo(empty);
  if (failed(placeAnchors()))
    return failure();
  for (unsigned choice : llvm::seq<unsigned>(taken.size()))
    if (failed(placeTaken(choice)))
      return failure();
  assignment.spread();
  return success();
}

LogicalResult truchet::assignConstrainedTiles(const LayoutGraph &graph,
                                              Assignment &assignment) {
  return Chooser(graph, assignment).run();
}
