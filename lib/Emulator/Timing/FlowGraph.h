//===- FlowGraph.h - The basic blocks of the SASS ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_FLOWGRAPH_H
#define TRUCHET_LIB_EMULATOR_TIMING_FLOWGRAPH_H

#include "Timing/Sass.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

namespace truchet::emulator::timing {

/// The index of each basic block's first instruction, in order.
std::vector<uint32_t> findLeaders(llvm::ArrayRef<SassInstruction> code);

struct FlowNode {
  /// The instructions from `first` up to `end`.
  uint32_t first, end;
  /// It may end the warp.
  bool exits = false;
  llvm::SmallVector<uint32_t, 2> successors;
};

/// The first node is the entry. A subroutine's blocks have a node for each call
/// of it, so that every return goes back to its own caller.
llvm::Expected<std::vector<FlowNode>>
buildFlowGraph(llvm::ArrayRef<SassInstruction> code);

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_FLOWGRAPH_H
