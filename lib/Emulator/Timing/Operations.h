//===- Operations.h - What SASS instructions cost to issue ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_OPERATIONS_H
#define TRUCHET_LIB_EMULATOR_TIMING_OPERATIONS_H

#include "Timing/Gpu.h"
#include "Timing/Sass.h"

namespace truchet::emulator::timing {

/// Each scheduler has one of each.
enum class Pipe : uint8_t {
  Control,
  Float,
  /// Integer products and 16-bit floats.
  Multiply,
  Integer,
  Special,
  Double,
  Uniform,
  WarpMma,
  /// The queue of accesses to shared and global memory.
  Memory,
};
constexpr unsigned numPipes = unsigned(Pipe::Memory) + 1;
constexpr unsigned numScoreboards = 6;

/// A `SassInstruction` without its text, and with what the text says of cost.
struct Operation {
  SassKind kind;
  Pipe pipe;
  uint8_t stall;
  bool yields, commits;
  uint8_t writeScoreboard, readScoreboard, waitMask;
  uint8_t awaitedScoreboard, pending;
  /// Of a thread's access to memory.
  uint8_t accessBytes;
  /// A fence orders the whole GPU's accesses, or a load passes L1 by.
  bool reachesL2;
  /// Cycles until the pipe takes another, and until the result is there.
  float interval, latency;
  uint32_t line;
};

std::vector<Operation> getOperations(llvm::ArrayRef<SassInstruction> code,
                                     const Gpu &gpu);

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_OPERATIONS_H
