//===- PathFinder.h - A warp's way through the SASS -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The SASS is never executed. Its flow graph is an automaton that reads the
// landmarks of a warp's run, each block reading those that it holds, in any
// order. The warp's path is the one that leaves out the fewest on either side,
// and among those the shortest. That takes an unrolled loop as often as it can,
// and passes by spin loops and the slow paths of division.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_PATHFINDER_H
#define TRUCHET_LIB_EMULATOR_TIMING_PATHFINDER_H

#include "Timing/FlowGraph.h"
#include "Timing/Landmarks.h"

#include <variant>

namespace truchet::emulator::timing {

/// A landmark that a warp passed.
struct Sighting {
  /// The address of the PTX instruction.
  uint32_t pc;
  /// None of its lanes passed the landmark before: the warp has diverged, and
  /// turns to another arm.
  bool isOtherArm;

  auto operator<=>(const Sighting &) const = default;
};

struct SassPath {
  static constexpr uint32_t unmatched = ~uint32_t(0);
  struct Block {
    uint32_t first, end;
  };
  std::vector<Block> blocks;
  /// For each SASS landmark on the way, in order, the index of its sighting.
  std::vector<uint32_t> matches;
};

class PathFinder {
public:
  PathFinder(std::vector<FlowNode> nodes, const Landmarks &landmarks);

  /// The index of the first sighting that no path explains.
  struct Failure {
    size_t sighting;
  };
  /// Unless `exits`, the path ends at the last sighting.
  std::variant<SassPath, Failure> find(llvm::ArrayRef<Sighting> sightings,
                                       bool exits) const;

private:
  class Search;

  std::vector<FlowNode> nodes;
  const Landmarks &landmarks;
  /// The indices of each node's SASS landmarks.
  std::vector<std::vector<uint32_t>> marks;
  llvm::DenseMap<Symbol, llvm::SmallVector<uint32_t, 2>> nodesBySymbol;
};

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_PATHFINDER_H
