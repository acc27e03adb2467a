//===- Conflicts.cpp - Saying why a tile needs two layouts ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Conflicts.h"

#include "truchet/Dialect/IR/Remarks.h"

using namespace mlir;
using namespace truchet;

using Demand = Assignment::Demand;

static constexpr StringLiteral cure =
    "; to move it between threads, use tr.convert, or leave out "
    "convert_layouts=False";

static std::string describe(const TileLayout &layout) {
  return layout.toLayout().str();
}

/// The relation of `tile` that `layout` cannot follow, or null.
static const LayoutGraph::Relation *
findFailedRelation(const LayoutGraph &graph, TileId tile,
                   const TileLayout &layout) {
  for (unsigned index : graph.tiles[tile].relations) {
    const LayoutGraph::Relation &relation = graph.relations[index];
    if (relation.from == tile && relation.forward && !relation.forward(layout))
      return &relation;
  }
  return nullptr;
}

/// The op that asks for the layout at the use of `link`.
static Operation *getAsker(const LayoutGraph &graph,
                           const Assignment &assignment,
                           const LayoutGraph::Link &link) {
  Operation *origin = assignment.get(link.use)->origin;
  return origin == assignment.get(link.source)->origin
             ? graph.tiles[link.use].owner
             : origin;
}

std::string truchet::describeConflict(const LayoutGraph &graph,
                                      const Assignment &assignment,
                                      const LayoutGraph::Link &link) {
  const Demand &had = *assignment.get(link.source);
  Location here = link.op->getLoc();
  std::string giver = describeLine(had.origin->getLoc(), here);
  if (findFailedRelation(graph, link.use, had.layout))
    return llvm::formatv("the layout that comes from {0} does not give each "
                         "thread an equal share of this line's result",
                         giver);
  std::string asker =
      describeLine(getAsker(graph, assignment, link)->getLoc(), here);
  if (asker == giver)
    return asker + " needs it in two layouts";
  return llvm::formatv("its layout comes from {0}, and {1} needs another",
                       giver, asker);
}

static LogicalResult reportTwoLayouts(Operation *asker, const TileLayout &asked,
                                      const Demand &had, StringRef advice) {
  InFlightDiagnostic error = asker->emitError()
                             << "this needs a tile of shape "
                             << describeShape(asked.getShape())
                             << " to have layout " << describe(asked)
                             << ", but it has layout " << describe(had.layout)
                             << advice;
  error.attachNote(had.origin->getLoc())
      << "the layout that it has comes from here";
  return error;
}

static LogicalResult reportRelation(const LayoutGraph &graph,
                                    const LayoutGraph::Relation &relation,
                                    const Demand &whole) {
  InFlightDiagnostic error =
      relation.op->emitError()
      << "taking shape " << describeShape(graph.tiles[relation.to].getShape())
      << " from a tile of shape " << describeShape(whole.layout.getShape())
      << " and layout " << describe(whole.layout)
      << " would move elements between threads; go through shared memory, or "
         "leave out convert_layouts=False";
  error.attachNote(whole.origin->getLoc()) << "that layout comes from here";
  return error;
}

LogicalResult truchet::verifyNoConversions(const LayoutGraph &graph,
                                           const Assignment &assignment) {
  for (const LayoutGraph::Link &link : graph.links) {
    const Demand &had = *assignment.get(link.source);
    const TileLayout &asked = assignment.get(link.use)->layout;
    if (link.isStated || had.layout == asked)
      continue;
    if (const auto *relation = findFailedRelation(graph, link.use, had.layout))
      return reportRelation(graph, *relation, had);
    return reportTwoLayouts(getAsker(graph, assignment, link), asked, had,
                            cure);
  }
  for (const LayoutGraph::Relation &relation : graph.relations)
    if (assignment.goesThroughMemory(relation.op))
      return reportRelation(graph, relation, *assignment.get(relation.from));
  return success();
}

LogicalResult truchet::reportStatedTypes(const LayoutGraph &graph,
                                         const Assignment &assignment,
                                         TileId tile, const Demand &demand) {
  constexpr StringLiteral advice =
      "; leave the layout out of a type, or write a truchet.convert_layout";
  if (const std::optional<Demand> &had = assignment.get(tile))
    return reportTwoLayouts(demand.origin, demand.layout, *had, advice);
  return demand.origin->emitError()
         << "layout " << describe(demand.layout) << " of a tile of shape "
         << describeShape(graph.tiles[tile].getShape())
         << " does not suit the layouts of the op's other tiles" << advice;
}
