//===- PathFinder.cpp - A warp's way through the SASS ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A beam search. A state is a node about to be entered, with some number of
// sightings read. States are taken by that number, and then by their cost.
//
//===----------------------------------------------------------------------===//

#include "Timing/PathFinder.h"

#include <queue>

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

namespace {
struct Cost {
  Penalty penalty = 0;
  uint64_t instructions = 0;

  auto operator<=>(const Cost &) const = default;
};

struct State {
  static constexpr uint32_t none = ~uint32_t(0);

  Cost cost;
  uint32_t node;
  /// The sightings read so far.
  uint32_t position;
  /// An index among the settled states.
  uint32_t parent;

  bool operator>(const State &other) const { return cost > other.cost; }
};
} // namespace

class PathFinder::Search {
public:
  /// States that are more than `margin` behind the best are dropped.
  Search(const PathFinder &finder, llvm::ArrayRef<Sighting> sightings,
         bool exits, Penalty margin);

  /// The penalty of the best path, if there is any.
  std::optional<Penalty> run();
  SassPath getPath();
  size_t getFurthest() const { return furthest; }

private:
  const Landmark &getLandmark(uint32_t position) const {
    return finder.landmarks.ptx[sightings[position].pc];
  }
  /// Reads sightings from `position` up to `limit` at most, into `matches`.
  /// Calls `offer(end, penalty)` wherever the node's reading might end.
  template <typename Offer>
  void read(uint32_t node, uint32_t position, uint32_t limit, Offer offer);
  void expand(uint32_t index);
  void enqueue(const State &state);

  const PathFinder &finder;
  llvm::ArrayRef<Sighting> sightings;
  bool exits;
  Penalty margin;
  /// What it costs to leave out all the sightings from a position on.
  std::vector<Penalty> tailPenalties;
  /// The lowest penalty with which any path has reached or passed a position.
  std::vector<Penalty> bounds;

  using Queue = std::priority_queue<State, std::vector<State>, std::greater<>>;
  std::map<uint32_t, Queue> queues;
  std::vector<State> settled;
  std::optional<State> best;
  size_t furthest = 0;
  /// For each landmark of the node that was last read, its sighting.
  std::vector<uint32_t> matches;
};

PathFinder::Search::Search(const PathFinder &finder,
                           llvm::ArrayRef<Sighting> sightings, bool exits,
                           Penalty margin)
    : finder(finder), sightings(sightings), exits(exits), margin(margin),
      tailPenalties(sightings.size() + 1),
      bounds(sightings.size() + 1, forbidden) {
  for (size_t position = sightings.size(); position--;)
    tailPenalties[position] =
        std::min(forbidden, tailPenalties[position + 1] +
                                getLandmark(position).ifUnmatched);
}

template <typename Offer>
void PathFinder::Search::read(uint32_t node, uint32_t position, uint32_t limit,
                              Offer offer) {
  llvm::ArrayRef<uint32_t> marks = finder.marks[node];
  auto getMark = [&](size_t index) -> const Landmark & {
    return finder.landmarks.sass[marks[index]];
  };
  matches.assign(marks.size(), SassPath::unmatched);
  Penalty missing = 0, skipped = 0, skippedInARow = 0;
  for (size_t index = 0; index < marks.size(); ++index)
    missing += getMark(index).ifUnmatched;
  // Copies of a symbol are taken in turn, from the latest match on.
  size_t cursor = 0, left = marks.size();
  auto findMark = [&](Symbol symbol) -> std::optional<size_t> {
    for (size_t step = 0, index = cursor; step < marks.size();
         ++step, ++index) {
      index = index == marks.size() ? 0 : index;
      if (matches[index] == SassPath::unmatched &&
          getMark(index).symbol == symbol)
        return index;
    }
    return std::nullopt;
  };

  for (bool isOffered = false;; ++position) {
    if (position == limit) {
      // A run that was cut short may end anywhere in a block.
      bool isCut = !exits && position == sightings.size();
      return offer(position, skipped + (isCut ? 0 : missing));
    }
    const Landmark &seen = getLandmark(position);
    std::optional<size_t> index = findMark(seen.symbol);
    bool mayBeElsewhere =
        !index || *index < cursor || sightings[position].isOtherArm ||
        (getMark(*index).ifUnmatched < forbidden &&
         finder.nodesBySymbol.find(seen.symbol)->second.size() > 1);
    if (mayBeElsewhere && !isOffered)
      offer(position, skipped + missing);
    isOffered = !index;
    if (index) {
      matches[*index] = position;
      missing -= getMark(*index).ifUnmatched;
      cursor = *index + 1;
      --left;
      skippedInARow = 0;
      continue;
    }
    skipped += seen.ifUnmatched;
    skippedInARow += seen.ifUnmatched;
    if (!left || skippedInARow > margin)
      return;
  }
}

void PathFinder::Search::enqueue(const State &state) {
  if (state.cost.penalty <= bounds[state.position] + margin)
    queues[state.position].push(state);
}

void PathFinder::Search::expand(uint32_t index) {
  constexpr Penalty turnToOtherArm = 1;
  State from = settled[index];
  const FlowNode &node = finder.nodes[from.node];
  uint32_t bounded = from.position;
  auto offer = [&](uint32_t end, Penalty penalty) {
    if (penalty >= forbidden)
      return;
    Cost cost{from.cost.penalty + penalty,
              from.cost.instructions + node.end - node.first};
    furthest = std::max<size_t>(furthest, end);
    for (uint32_t position = end; position > bounded; --position)
      bounds[position] = std::min(bounds[position], cost.penalty);
    if (cost.penalty > bounds[end] + margin)
      return;
    Cost whole{cost.penalty + tailPenalties[end], cost.instructions};
    if ((node.exits || !exits) && tailPenalties[end] < forbidden &&
        (!best || whole < best->cost))
      best = State{whole, State::none, end, index};
    for (uint32_t successor : node.successors)
      enqueue({cost, successor, end, index});
    if (end == from.position || end == sightings.size() ||
        !sightings[end].isOtherArm)
      return;
    cost.penalty += turnToOtherArm;
    for (uint32_t arm : finder.nodesBySymbol.lookup(getLandmark(end).symbol))
      enqueue({cost, arm, end, index});
  };
  read(from.node, from.position, sightings.size(), offer);
}

std::optional<Penalty> PathFinder::Search::run() {
  std::vector<uint32_t> settledAt(finder.nodes.size(), State::none);
  bounds[0] = 0;
  enqueue({{}, 0, 0, State::none});
  for (; !queues.empty(); queues.erase(queues.begin())) {
    auto &[position, queue] = *queues.begin();
    while (!queue.empty()) {
      State state = queue.top();
      queue.pop();
      if (state.cost.penalty > bounds[position] + margin)
        break;
      if (std::exchange(settledAt[state.node], position) == position)
        continue;
      settled.push_back(state);
      expand(settled.size() - 1);
    }
  }
  return best ? std::optional(best->cost.penalty) : std::nullopt;
}

SassPath PathFinder::Search::getPath() {
  std::vector<State> states = {*best};
  while (states.back().parent != State::none)
    states.push_back(settled[states.back().parent]);
  SassPath path;
  for (size_t index = states.size() - 1; index; --index) {
    const State &state = states[index];
    read(state.node, state.position, states[index - 1].position,
         [](uint32_t, Penalty) {});
    const FlowNode &node = finder.nodes[state.node];
    uint32_t end = node.end;
    if (index == 1 && !exits) {
      while (!matches.empty() && matches.back() == SassPath::unmatched)
        matches.pop_back();
      end = matches.empty() ? node.first
                            : finder.marks[state.node][matches.size() - 1] + 1;
    }
    path.blocks.push_back({node.first, end});
    llvm::append_range(path.matches, matches);
  }
  return path;
}

PathFinder::PathFinder(std::vector<FlowNode> flowNodes,
                       const Landmarks &landmarks)
    : nodes(std::move(flowNodes)), landmarks(landmarks), marks(nodes.size()) {
  for (auto [number, node] : llvm::enumerate(nodes))
    for (uint32_t index = node.first; index < node.end; ++index) {
      Symbol symbol = landmarks.sass[index].symbol;
      if (symbol == noSymbol)
        continue;
      marks[number].push_back(index);
      auto &holders = nodesBySymbol[symbol];
      if (holders.empty() || holders.back() != number)
        holders.push_back(number);
    }
}

std::variant<SassPath, PathFinder::Failure>
PathFinder::find(llvm::ArrayRef<Sighting> sightings, bool exits) const {
  // A narrow beam is quick, and is trusted if it leaves out next to nothing.
  constexpr Penalty margins[] = {12, 96, 768};
  Penalty trusted = margins[0] + sightings.size() / 16;
  // Leaving out half of a run's loads would cost about this.
  Penalty accepted = margins[1] + 2 * sightings.size();
  size_t furthest = 0;
  for (Penalty margin : margins) {
    Search search(*this, sightings, exits, margin);
    std::optional<Penalty> penalty = search.run();
    if (penalty && *penalty <= (margin == margins[0] ? trusted : accepted))
      return search.getPath();
    furthest = search.getFurthest();
  }
  return Failure{furthest};
}
