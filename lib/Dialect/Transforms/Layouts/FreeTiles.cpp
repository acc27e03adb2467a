//===- FreeTiles.cpp - The cheapest layouts for the rest ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "FreeTiles.h"

#include "Conflicts.h"
#include "truchet/Dialect/Analysis/FreeLayout.h"

#include <numeric>
#include <set>

using namespace mlir;
using namespace truchet;

using Effort = Assignment::Effort;

namespace {
using TileSet = SetVector<TileId>;

/// One way to start the layouts of a region.
struct Candidate {
  struct Seed {
    TileId tile;
    Assignment::Demand demand;
    /// An op to send through memory first, if any.
    Operation *moved = nullptr;
  };
  SmallVector<Seed, 1> seeds;
  Effort effort;
};

/// Tiles that would all have the very same layout.
struct Family {
  TileId first;
  LayoutWishes wishes;
  Coordinate block;
};

class FreeTiles {
public:
  FreeTiles(const LayoutGraph &graph, Assignment &assignment)
      : graph(graph), assignment(assignment) {}

  LogicalResult run();

private:
  TileSet findNeighbours(TileId start, bool onlyEqual) const;
  SmallVector<Family> findFamilies(const TileSet &region) const;
  std::optional<TileLayout> findWish(TileId derived, TileSet &seen) const;
  std::vector<Candidate::Seed> listDerivedWishes(const TileSet &tiles,
                                                 TileSet &seen) const;
  std::vector<Candidate> listCandidates(const TileSet &region) const;
  bool apply(const Candidate &candidate, function_ref<bool()> isHopeless);
  LogicalResult decide(TileId tile);
  std::optional<TileId> findUrgent();

  const LayoutGraph &graph;
  Assignment &assignment;
  /// The positions of each tile's proposals, among the first `numSorted`.
  DenseMap<TileId, SmallVector<size_t, 1>> proposals;
  size_t numSorted = 0;
  std::set<TileId> urgent;
};
} // namespace

//===----------------------------------------------------------------------===//
// Candidates
//===----------------------------------------------------------------------===//

/// The free tiles whose layouts follow from that of `start` and the other way
/// round, nearest first.
TileSet FreeTiles::findNeighbours(TileId start, bool onlyEqual) const {
  // Tiles that lie further away still count in the cost, but propose nothing.
  constexpr size_t mostTiles = 1024;
  TileSet found;
  found.insert(start);
  auto add = [&](TileId tile) {
    if (!assignment.get(tile) && !graph.isDerived(tile))
      found.insert(tile);
  };
  for (size_t next = 0; next < found.size() && found.size() < mostTiles;
       ++next) {
    TileId id = found[next];
    for (unsigned index : graph.tiles[id].relations) {
      const LayoutGraph::Relation &relation = graph.relations[index];
      if (!relation.forgets && !(onlyEqual && relation.forward) &&
          !assignment.goesThroughMemory(relation.op))
        add(relation.from == id ? relation.to : relation.from);
    }
    for (unsigned index : graph.tiles[id].links)
      if (!graph.links[index].isStated)
        add(graph.links[index].getOther(id));
  }
  return found;
}

/// Makes `block` divide `other` too, if they have the same rank.
static void narrowBlock(Coordinate &block, ArrayRef<int64_t> other) {
  if (block.size() == other.size())
    for (auto [extent, divisor] : llvm::zip_equal(block, other))
      extent = std::gcd(extent, divisor);
}

/// That of the region's first tile, and those that have the most to say.
SmallVector<Family> FreeTiles::findFamilies(const TileSet &region) const {
  SmallVector<Family> families;
  DenseSet<TileId> seen;
  for (TileId id : region) {
    if (seen.contains(id))
      continue;
    Family &family = families.emplace_back(
        Family{id, {}, Coordinate(graph.tiles[id].getShape())});
    for (TileId member : findNeighbours(id, /*onlyEqual=*/true)) {
      const LayoutGraph::Tile &tile = graph.tiles[member];
      seen.insert(member);
      for (const LayoutGraph::TileAccess &access : tile.accesses)
        family.wishes.views.push_back(access.view);
      for (const LayoutGraph::WarpLocalAxis &local : tile.warpLocalAxes)
        family.wishes.warpLocalAxes.push_back(local.axis);
      narrowBlock(family.block, tile.block);
    }
  }
  auto getSay = [&](const Family &family) {
    return std::pair(!family.wishes.views.empty(),
                     graph.tiles[family.first].getNumElements());
  };
  std::stable_sort(
      families.begin() + 1, families.end(),
      [&](const Family &a, const Family &b) { return getSay(a) > getSay(b); });
  constexpr size_t mostFamilies = 4;
  families.truncate(std::min(families.size(), mostFamilies));
  return families;
}

/// The layout that suits the accesses of the tiles that follow `derived`. Has
/// none if they are among those already `seen`.
std::optional<TileLayout> FreeTiles::findWish(TileId derived,
                                              TileSet &seen) const {
  const LayoutGraph::Tile &tile = graph.tiles[derived];
  if (assignment.get(derived) || llvm::any_of(tile.links, [&](unsigned index) {
        return seen.contains(graph.links[index].getOther(derived));
      }))
    return std::nullopt;
  TileSet family = findNeighbours(derived, /*onlyEqual=*/true);
  seen.insert_range(family);
  LayoutWishes wishes;
  for (TileId member : family)
    for (const LayoutGraph::TileAccess &access : graph.tiles[member].accesses)
      if (access.placement.getType().getSpace() == Space::Global)
        wishes.views.push_back(access.view);
  if (!wishes.views.empty())
    return chooseFreeLayout(tile.getShape(), tile.warps, wishes);
  std::vector<Candidate::Seed> further = listDerivedWishes(family, seen);
  if (further.empty())
    return std::nullopt;
  return further.front().demand.layout;
}

/// Layouts for some of `tiles` that suit what is picked or reduced from them.
/// The columns of a small table may decide the layout of many long rows.
std::vector<Candidate::Seed> FreeTiles::listDerivedWishes(const TileSet &tiles,
                                                          TileSet &seen) const {
  constexpr size_t mostWishes = 4;
  std::vector<Candidate::Seed> seeds;
  for (TileId id : tiles) {
    for (unsigned index : graph.tiles[id].relations) {
      const LayoutGraph::Relation &relation = graph.relations[index];
      if (!relation.forgets || relation.from != id)
        continue;
      std::optional<TileLayout> wish = findWish(relation.to, seen);
      std::optional<TileLayout> whole =
          wish ? relation.backward(*wish) : std::nullopt;
      if (whole)
        seeds.push_back({id, {*whole, relation.op}});
      if (seeds.size() == mostWishes)
        return seeds;
    }
  }
  return seeds;
}

/// In order of preference.
std::vector<Candidate> FreeTiles::listCandidates(const TileSet &region) const {
  // Slices that have refused a layout go through memory all together or not at
  // all, since one conversion may serve them all.
  Candidate allMoved = {{}, Effort::Move};
  std::vector<Candidate> proposed;
  constexpr size_t mostProposed = 8;
  for (TileId id : region) {
    for (size_t index : proposals.lookup(id)) {
      const Assignment::Proposal &proposal = assignment.getProposals()[index];
      if (proposal.obstacle)
        allMoved.seeds.push_back({id, proposal.demand, proposal.obstacle});
      bool isNew = llvm::none_of(proposed, [&](const Candidate &other) {
        return other.seeds.front().demand.layout == proposal.demand.layout;
      });
      if (isNew && proposed.size() < mostProposed)
        proposed.push_back({{{id, proposal.demand}}, Effort::Try});
    }
  }

  std::vector<Candidate> candidates;
  Effort effort = allMoved.seeds.empty() ? Effort::Move : Effort::Try;
  for (const Family &family : findFamilies(region)) {
    const LayoutGraph::Tile &tile = graph.tiles[family.first];
    // A slice may itself be sliced.
    Coordinate finest = family.block;
    for (TileId id : region)
      narrowBlock(finest, graph.tiles[id].block);
    SmallVector<Coordinate, 3> blocks = {Coordinate(tile.getShape()),
                                         family.block, finest};
    blocks.erase(llvm::unique(blocks), blocks.end());
    for (const Coordinate &block : blocks)
      for (const TileLayout &layout :
           listFreeLayouts(tile.getShape(), block, tile.warps, family.wishes))
        candidates.push_back({{{family.first, {layout, tile.owner}}}, effort});
  }
  llvm::append_range(candidates, proposed);
  if (!allMoved.seeds.empty())
    candidates.push_back(allMoved);
  TileSet seen;
  for (const Candidate::Seed &seed : listDerivedWishes(region, seen))
    candidates.push_back({{seed}, Effort::Try});
  return candidates;
}

//===----------------------------------------------------------------------===//
// Trials
//===----------------------------------------------------------------------===//

/// If it fails, the caller must undo.
bool FreeTiles::apply(const Candidate &candidate,
                      function_ref<bool()> isHopeless) {
  for (const auto &[tile, demand, moved] : candidate.seeds) {
    if (moved)
      assignment.moveThroughMemory(moved);
    if (!assignment.get(tile) &&
        !assignment.place(tile, demand, candidate.effort))
      return false;
  }
  assignment.spread(isHopeless);
  return !isHopeless || !isHopeless();
}

/// Gives a layout to `tile`, or at least to another of its region.
LogicalResult FreeTiles::decide(TileId tile) {
  std::vector<Candidate> candidates =
      listCandidates(findNeighbours(tile, /*onlyEqual=*/false));
  // The costs are too rough to overturn the order of preference for less.
  constexpr double margin = 0.9;
  Assignment::Mark start = assignment.getMark();
  auto getCost = [&] { return assignment.getCost() - start.cost; };
  double least = std::numeric_limits<double>::infinity();
  const Candidate *best = nullptr;
  for (const Candidate &candidate : candidates) {
    if (apply(candidate, [&] { return getCost() >= margin * least; })) {
      if (getCost() == 0)
        return success();
      least = getCost();
      best = &candidate;
    }
    assignment.undo(start);
  }
  if (best)
    return success(apply(*best, /*isHopeless=*/nullptr));

  // The verifier or the lowering will say what is wrong with it.
  const Candidate::Seed &seed = candidates.front().seeds.front();
  if (!assignment.place(seed.tile, seed.demand, Effort::Insist))
    return reportStatedTypes(graph, assignment, seed.tile, seed.demand);
  assignment.spread();
  return success();
}

/// The first free tile that a decided one bears on.
std::optional<TileId> FreeTiles::findUrgent() {
  for (ArrayRef<Assignment::Proposal> all = assignment.getProposals();
       numSorted < all.size(); ++numSorted) {
    proposals[all[numSorted].tile].push_back(numSorted);
    if (all[numSorted].isUrgent)
      urgent.insert(all[numSorted].tile);
  }
  while (!urgent.empty() && assignment.get(*urgent.begin()))
    urgent.erase(urgent.begin());
  return urgent.empty() ? std::nullopt : std::optional(*urgent.begin());
}

LogicalResult FreeTiles::run() {
  // Large tiles decide first: smaller ones tend to be derived from them.
  auto bySize = llvm::to_vector(llvm::seq<TileId>(graph.tiles.size()));
  llvm::stable_sort(bySize, [&](TileId a, TileId b) {
    return graph.tiles[a].getNumElements() > graph.tiles[b].getNumElements();
  });
  for (TileId tile : bySize)
    while (!assignment.get(tile))
      if (failed(decide(findUrgent().value_or(tile))))
        return failure();
  return success();
}

LogicalResult truchet::assignFreeTiles(const LayoutGraph &graph,
                                       Assignment &assignment) {
  return FreeTiles(graph, assignment).run();
}
