//===- Assignment.cpp - Layouts that spread, and can be undone ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Assignment.h"

#include "Rearrange.h"

using namespace mlir;
using namespace truchet;

/// A tile moves only where staying would be several times as slow, because a
/// conversion also takes room and keeps warps from drifting apart.
static constexpr double usualReluctance = 4;
/// An author who writes a conversion wants the uses after it served well.
static constexpr double statedReluctance = 0.25;
/// For a conversion that would be an error.
static constexpr double utmostReluctance = 1e6;
/// Repeats beyond so many values are taken to spill, and beyond the second
/// number no tile can be compiled.
static constexpr int64_t roomyValues = 128, hopelessValues = 1024;
static constexpr double spilledValueCost = 8;
/// Of a reduction or a scan whose warps must meet.
static constexpr double meetingCost = 1.5 * barrierInstructions;

/// What a scan across warps adds to that: each element takes a carry, and each
/// run of a thread's neighbours is exchanged, scanned and handed back.
static double getCarryCost(const TileLayout &layout, unsigned axis) {
  constexpr double valueCost = 2, runCost = 16;
  int64_t runs = layout.getNumValues();
  for (const AxisLeaf &leaf : layout.getValues())
    if (leaf.axis == axis && leaf.step == 1)
      runs /= leaf.extent;
  return valueCost * double(layout.getNumValues()) + runCost * double(runs);
}

Assignment::Assignment(const LayoutGraph &graph)
    : graph(graph),
      reluctance(graph.role->getParentOfType<KernelOp>().getConvertLayouts()
                     ? usualReluctance
                     : utmostReluctance),
      demands(graph.tiles.size()), conversions(graph.tiles.size()) {}

//===----------------------------------------------------------------------===//
// The trail
//===----------------------------------------------------------------------===//

void Assignment::rewind(const Mark &mark) {
  for (; trail.size() > mark.steps; trail.pop_back()) {
    const Step &step = trail.back();
    if (step.kind == Step::Placed)
      demands[step.tile].reset();
    else if (step.kind == Step::Converted)
      conversions[step.tile].pop_back();
    else
      moved.erase(step.op);
  }
  proposals.erase(proposals.begin() + ptrdiff_t(mark.proposals),
                  proposals.end());
  cost = mark.cost;
  conflicts = mark.conflicts;
}

void Assignment::undo(const Mark &mark) {
  rewind(mark);
  frontier = {};
}

//===----------------------------------------------------------------------===//
// Costs
//===----------------------------------------------------------------------===//

ConversionCost Assignment::getConversionCost(const LayoutGraph::Link &link,
                                             const TileLayout &layout) {
  const TileLayout &from = demands[link.source]->layout;
  int64_t bits = getElementTypeOrSelf(graph.tiles[link.source].value)
                     .getIntOrFloatBitWidth();
  // An unrolled loop asks the same few questions again and again.
  constexpr size_t remembered = 32;
  for (const KnownConversion &each : ArrayRef(known).take_back(remembered))
    if (each.bits == bits && each.from == from && each.to == layout)
      return each.cost;
  known.push_back(
      {from, layout, bits, truchet::getConversionCost(from, layout, bits)});
  return known.back().cost;
}

void Assignment::chargeConversion(const LayoutGraph::Link &link) {
  const TileLayout &layout = demands[link.use]->layout;
  if (layout == demands[link.source]->layout ||
      llvm::any_of(conversions[link.source],
                   [&](TileId use) { return demands[use]->layout == layout; }))
    return;
  conversions[link.source].push_back(link.use);
  trail.push_back({Step::Converted, link.source, nullptr});

  auto [way, instructions] = getConversionCost(link, layout);
  Group needed = way == ConversionWay::Memory     ? getScope(link.op)
                 : way == ConversionWay::Shuffles ? Group::Warp
                                                  : Group::Thread;
  double factor = link.converged < needed ? utmostReluctance
                  : link.isStated         ? statedReluctance
                                          : reluctance;
  double price = factor * link.trips * double(instructions + 1);
  // A second load is taken only if it beats the conversion as it is.
  const LayoutGraph::Tile &source = graph.tiles[link.source];
  if (factor == usualReluctance && graph.canReload(link.source))
    if (std::optional<double> again =
            source.accesses.front().placement.getCost(layout))
      price = std::min(price, factor * source.trips * *again);
  cost += price;
  conflicts += !link.isStated;
}

/// For a trip through memory whose layouts are not both known.
void Assignment::chargeMove(const LayoutGraph::Tile &tile, double trips) {
  cost +=
      reluctance * trips * (barrierInstructions + 3 * double(tile.evenShare));
  ++conflicts;
}

void Assignment::moveThroughMemory(Operation *op) {
  if (!moved.insert(op).second)
    return;
  trail.push_back({Step::Moved, /*tile=*/0, op});
  const LayoutGraph::Tile &whole = graph.tiles[graph.ids.at(getWholeTile(op))];
  chargeMove(whole, whole.trips);
}

/// Charges for the layout that a tile has just got, or refuses it.
std::optional<Assignment::Refusal> Assignment::admit(TileId id, Effort effort) {
  const LayoutGraph::Tile &tile = graph.tiles[id];
  const TileLayout &layout = demands[id]->layout;
  bool isPossible = layout.getNumValues() <= hopelessValues;
  int64_t spilled = std::max<int64_t>(
      layout.getNumValues() - std::max(tile.evenShare, roomyValues), 0);
  double extra = 0;
  if (tile.ownsValues)
    extra = double(layout.getNumValues() - tile.evenShare) +
            spilledValueCost * double(spilled);

  for (auto [axis, mayCrossWarps, isScanned] : tile.warpLocalAxes) {
    if (layout.getLaneBits(axis))
      continue;
    isPossible &= mayCrossWarps;
    extra += meetingCost + (isScanned ? getCarryCost(layout, axis) : 0);
    ++conflicts;
  }
  for (const LayoutGraph::TileAccess &access : tile.accesses) {
    std::optional<double> own = access.placement.getCost(layout);
    if (!own && access.fallback) {
      own = access.fallback->getCost(layout);
      extra += access.leastCost;
      ++conflicts;
    }
    isPossible &= own.has_value();
    extra += std::max(own.value_or(0) - access.leastCost, 0.0);
  }
  cost += tile.trips * extra;

  bool isWasteful = spilled > roomyValues && reluctance == usualReluctance;
  if ((!isPossible && effort != Effort::Insist) ||
      (isWasteful && effort == Effort::Follow))
    return Refusal();
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Within an op
//===----------------------------------------------------------------------===//

/// Checks that each choice that has `tile` keeps an alternative.
std::optional<Assignment::Refusal>
Assignment::checkChoices(TileId tile, Effort effort) const {
  for (unsigned index : graph.tiles[tile].choices) {
    const LayoutGraph::Choice &choice = graph.choices[index];
    bool isPossible = false, isFree = false;
    for (const LayoutConstraints::Alternative &way : choice.alternatives) {
      bool agrees = llvm::all_of(
          llvm::zip_equal(choice.tiles, way.layouts), [&](auto pair) {
            const auto &[member, layout] = pair;
            return !demands[member] || demands[member]->layout == layout;
          });
      isPossible |= agrees;
      isFree |= agrees && way.extraCost == 0;
    }
    if (!isPossible || (!isFree && effort == Effort::Follow))
      return Refusal{/*isPostponed=*/isPossible};
  }
  return std::nullopt;
}

/// Follows the relations from `start`. After a refusal, the caller rewinds.
std::optional<Assignment::Refusal>
Assignment::settle(TileId start, const Demand &demand, Effort effort) {
  struct Arrival {
    TileId tile;
    TileLayout layout;
    /// The op whose relation leads here.
    Operation *through;
  };
  SmallVector<Arrival, 2> work = {{start, demand.layout, nullptr}};
  while (!work.empty()) {
    auto [id, layout, through] = work.pop_back_val();
    if (demands[id] && demands[id]->layout == layout)
      continue;
    if (demands[id])
      return Refusal{/*isPostponed=*/false, through};
    demands[id] = {layout, demand.origin};
    trail.push_back({Step::Placed, id, nullptr});
    if (admit(id, effort))
      return Refusal{/*isPostponed=*/false, through};
    if (std::optional<Refusal> refusal = checkChoices(id, effort))
      return refusal;

    for (unsigned index : graph.tiles[id].relations) {
      const auto &[op, from, to, forward, backward, forgets] =
          graph.relations[index];
      TileId other = from == id ? to : from;
      if (moved.contains(op) || (forward && to == id && demands[from]))
        continue;
      std::optional<TileLayout> next = !forward     ? layout
                                       : from == id ? forward(layout)
                                                    : backward(layout);
      if (!next)
        return Refusal{/*isPostponed=*/false, op};
      if (!forgets || from == id) {
        work.push_back({other, *next, op});
        continue;
      }
      Proposal proposal = {from,
                           {*next, demand.origin},
                           /*obstacle=*/nullptr,
                           /*isUrgent=*/true};
      if (effort == Effort::Follow)
        return Refusal{/*isPostponed=*/true, /*obstacle=*/nullptr, proposal};
      proposals.push_back(proposal);
    }
  }
  return std::nullopt;
}

bool Assignment::place(TileId tile, const Demand &demand, Effort effort) {
  Mark start = getMark(), attempt = start;
  while (std::optional<Refusal> refusal = settle(tile, demand, effort)) {
    Operation *op = refusal->obstacle;
    if (effort < Effort::Move || !canGoThroughMemory(op)) {
      rewind(start);
      return false;
    }
    rewind(attempt);
    moveThroughMemory(op);
    attempt = getMark();
  }
  openLinks(start.steps);
  return true;
}

//===----------------------------------------------------------------------===//
// Between ops
//===----------------------------------------------------------------------===//

/// Looks at the links of the tiles that were placed from `firstStep` on.
void Assignment::openLinks(size_t firstStep) {
  for (size_t position : llvm::seq(firstStep, trail.size())) {
    Step step = trail[position];
    if (step.kind != Step::Placed)
      continue;
    for (unsigned index : graph.tiles[step.tile].links) {
      const LayoutGraph::Link &link = graph.links[index];
      if (demands[link.getOther(step.tile)])
        chargeConversion(link);
      else
        frontier.emplace(link.weight, -int64_t(index));
    }
  }
}

void Assignment::cross(const LayoutGraph::Link &link) {
  TileId target = demands[link.source] ? link.use : link.source;
  if (demands[target])
    return;
  Demand demand = *demands[link.getOther(target)];
  if (link.isStated)
    return proposals.push_back(
        {target, demand, /*obstacle=*/nullptr, /*isUrgent=*/false});

  Mark start = getMark();
  std::optional<Refusal> refusal = settle(target, demand, Effort::Follow);
  if (!refusal)
    return openLinks(start.steps);
  rewind(start);
  if (refusal->proposal)
    proposals.push_back(*refusal->proposal);
  if (refusal->isPostponed)
    return;
  Operation *op = refusal->obstacle;
  proposals.push_back({target, demand, canGoThroughMemory(op) ? op : nullptr,
                       /*isUrgent=*/true});
  chargeMove(graph.tiles[target], link.trips);
}

void Assignment::spread(function_ref<bool()> isHopeless) {
  while (!frontier.empty() && !(isHopeless && isHopeless())) {
    const LayoutGraph::Link &link = graph.links[-frontier.top().second];
    frontier.pop();
    cross(link);
  }
}
