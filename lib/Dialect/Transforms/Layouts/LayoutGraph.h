//===- LayoutGraph.h - The tiles of a role and their ties -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_LAYOUTGRAPH_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_LAYOUTGRAPH_H

#include "BufferLayouts.h"
#include "truchet/Dialect/Analysis/AccessCost.h"
#include "truchet/Dialect/Analysis/Convergence.h"
#include "truchet/Dialect/IR/LayoutConstraints.h"

namespace truchet {

using TileId = unsigned;

/// What a barrier costs, in instructions.
inline constexpr double barrierInstructions = 32;

/// All that the ops of a role ask of its layouts, in the terms that
/// LayoutConstraints.h explains.
struct LayoutGraph {
  struct TileAccess {
    mlir::Value view;
    Placement placement;
    /// Where the elements would lie in the most tolerant layout of a buffer
    /// whose layout is still open.
    std::optional<Placement> fallback;
    /// In the layout that suits this access alone.
    double leastCost;
  };
  struct WarpLocalAxis {
    unsigned axis;
    /// Whether the warps could meet, if they did divide it.
    bool mayCrossWarps;
    bool isScanned;
  };

  /// A result, a region's argument, or one use of either.
  struct Tile {
    llvm::ArrayRef<int64_t> getShape() const;
    int64_t getNumElements() const;

    mlir::Value value;
    /// The op that makes it or, for a use, takes it.
    mlir::Operation *owner;
    double trips;
    int64_t warps;
    /// What each thread holds if none repeats another.
    int64_t evenShare;
    /// Positions in the graph's lists.
    llvm::SmallVector<unsigned, 2> relations, links, choices;
    std::vector<TileAccess> accesses;
    llvm::SmallVector<WarpLocalAxis, 1> warpLocalAxes;
    /// Divides the offset and the shape of each slice. Empty if there are none.
    Coordinate block;
    bool isAnchored = false;
    /// Whether each value takes an instruction or a register of its own. Those
    /// of a use, a constant or a rearrangement are another tile's.
    bool ownsValues;
  };

  /// Without functions, the two tiles have the same layout.
  struct Relation {
    mlir::Operation *op;
    TileId from, to;
    LayoutConstraints::Function forward, backward;
    /// Whether several layouts of `from` give the same one of `to`.
    bool forgets;
  };

  /// A tile and one use of it.
  struct Link {
    TileId getOther(TileId end) const { return end == source ? use : source; }

    ConvertLayoutOp op;
    TileId source, use;
    /// Whether the author wrote `op`.
    bool isStated;
    double trips;
    /// The largest group whose threads reach `op` together.
    Group converged;
    /// What converting here would cost, roughly and for any two layouts.
    double weight;
  };

  struct Anchor {
    mlir::Operation *op;
    TileId tile;
    TileLayout layout;
  };

  struct Choice {
    mlir::Operation *op;
    llvm::SmallVector<TileId, 3> tiles;
    std::vector<LayoutConstraints::Alternative> alternatives;
  };

  /// Puts a `truchet.convert_layout` before each use of a tile in `role`, as
  /// far out of loops as it can go, and then asks each op for its constraints.
  static mlir::FailureOr<LayoutGraph> build(RoleOp role,
                                            const OpenBuffers &buffers);

  /// Whether a relation that forgets gives `tile` its layout.
  bool isDerived(TileId tile) const;
  /// Whether `tile` comes from a load that could be repeated in another layout.
  bool canReload(TileId tile) const;

  RoleOp role;
  std::vector<Tile> tiles;
  llvm::DenseMap<mlir::Value, TileId> ids;
  std::vector<Relation> relations;
  std::vector<Link> links;
  std::vector<Anchor> anchors;
  std::vector<Choice> choices;
};

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_LAYOUTGRAPH_H
