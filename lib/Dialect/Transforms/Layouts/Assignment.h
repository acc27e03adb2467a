//===- Assignment.h - Layouts that spread, and can be undone ----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_ASSIGNMENT_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_ASSIGNMENT_H

#include "LayoutGraph.h"
#include "truchet/Target/ConversionCost.h"

#include <queue>

namespace truchet {

/// The layouts that some of a graph's tiles have so far, and what they cost.
///
/// The cost counts only what a layout adds to the least that its tile could
/// cost. So assignments that reach different tiles can be compared, and a trial
/// can stop as soon as it is dearer than the best.
class Assignment {
public:
  /// A layout and the op that it goes back to.
  struct Demand {
    TileLayout layout;
    mlir::Operation *origin;
  };

  /// A layout that would save a conversion, but did not spread to its tile.
  struct Proposal {
    TileId tile;
    Demand demand;
    /// The op that would have to go through memory for it, if any.
    mlir::Operation *obstacle;
    /// Whether the tile should be decided before those that are wholly free.
    bool isUrgent;
  };

  /// How hard `place` tries.
  enum class Effort {
    /// It refuses a layout that wastes registers or needs a slower instruction.
    Follow,
    /// It takes those at their cost.
    Try,
    /// It also sends a slice, a concatenation or a reshape through memory.
    Move,
    /// It takes even a layout that a lowering will refuse.
    Insist
  };

  /// A state to return to.
  struct Mark {
    size_t steps, proposals;
    double cost;
    unsigned conflicts;
  };

  explicit Assignment(const LayoutGraph &graph);

  /// Gives `tile` a layout, and the other tiles of its op what follows from
  /// that. If it fails, nothing has changed.
  bool place(TileId tile, const Demand &demand, Effort effort);
  /// Has `op` go through shared memory, which frees its tiles of one another.
  void moveThroughMemory(mlir::Operation *op);
  /// Carries the placed layouts over links, dearest first, until none is left
  /// or `isHopeless`. In that case the caller must undo.
  void spread(llvm::function_ref<bool()> isHopeless = nullptr);

  Mark getMark() const {
    return {trail.size(), proposals.size(), cost, conflicts};
  }
  void undo(const Mark &mark);

  const std::optional<Demand> &get(TileId tile) const { return demands[tile]; }
  bool goesThroughMemory(mlir::Operation *op) const {
    return moved.contains(op);
  }
  llvm::ArrayRef<Proposal> getProposals() const { return proposals; }
  /// In instructions of one thread.
  double getCost() const { return cost; }
  /// The places at which warps exchange data, or a buffer loses its swizzle.
  unsigned getConflicts() const { return conflicts; }

  /// Of converting the source of `link` to `layout`, once.
  ConversionCost getConversionCost(const LayoutGraph::Link &link,
                                   const TileLayout &layout);

private:
  /// Why `settle` failed.
  struct Refusal {
    /// Whether a later step will decide the tile, and may well agree.
    bool isPostponed = false;
    /// The op whose relation failed or gave a wasteful layout.
    mlir::Operation *obstacle = nullptr;
    std::optional<Proposal> proposal = std::nullopt;
  };
  struct Step {
    enum Kind { Placed, Converted, Moved } kind;
    TileId tile;
    mlir::Operation *op;
  };
  struct KnownConversion {
    TileLayout from, to;
    int64_t bits;
    ConversionCost cost;
  };

  std::optional<Refusal> settle(TileId start, const Demand &demand,
                                Effort effort);
  std::optional<Refusal> admit(TileId id, Effort effort);
  std::optional<Refusal> checkChoices(TileId tile, Effort effort) const;
  void openLinks(size_t firstStep);
  void chargeConversion(const LayoutGraph::Link &link);
  void chargeMove(const LayoutGraph::Tile &tile, double trips);
  void cross(const LayoutGraph::Link &link);
  void rewind(const Mark &mark);

  const LayoutGraph &graph;
  /// What an instruction of a conversion counts for.
  double reluctance;

  std::vector<std::optional<Demand>> demands;
  /// For each tile, the uses whose conversions later ones can share.
  std::vector<llvm::SmallVector<TileId, 1>> conversions;
  llvm::DenseSet<mlir::Operation *> moved;
  std::vector<Proposal> proposals;
  double cost = 0;
  unsigned conflicts = 0;

  std::vector<Step> trail;
  /// The weight and the negated index of each link that has a layout at one
  /// end. So among equals, layouts flow in the order of the program.
  std::priority_queue<std::pair<double, int64_t>> frontier;
  std::vector<KnownConversion> known;
};

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_ASSIGNMENT_H
