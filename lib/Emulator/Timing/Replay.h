//===- Replay.h - Replays one cluster's SASS in cycles ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_REPLAY_H
#define TRUCHET_LIB_EMULATOR_TIMING_REPLAY_H

#include "Timing/MemoryPath.h"
#include "Timing/Operations.h"

namespace truchet::emulator::timing {

/// The parts of a GPU that have a peak rate.
enum class Unit : uint8_t {
  TensorCores,
  Schedulers,
  FloatPipe,
  IntegerPipe,
  SpecialFunctions,
  SharedMemory,
  TensorMemory,
  Tma,
  InPort,
  OutPort,
  L2,
  Dram,
};
constexpr unsigned numUnits = unsigned(Unit::Dram) + 1;

/// A figure for each unit.
struct PerUnit : std::array<double, numUnits> {
  double &operator[](Unit unit) { return at(unsigned(unit)); }
  double operator[](Unit unit) const { return at(unsigned(unit)); }
};

struct ReplayOptions {
  /// The runs that share the SMs at any time. All follow the same trace.
  unsigned copies = 1;
  /// With more than one, a run that ends is replaced, until this many times
  /// `copies` have ended.
  unsigned generations = 1;
  /// The replay stops after so many instructions.
  uint64_t maxInstructions = UINT64_MAX;
  /// Unless it is 0, it delays each warpgroup's start by a random time.
  unsigned seed = 0;
};

struct ReplayResult {
  /// When the first generation is done and its writes have arrived, or when the
  /// replay was stopped.
  Cycles first = 0;
  /// Between one generation and the next.
  Cycles period = 0;
  /// The cycles that one CTA keeps each unit of its SM busy, and all of L2.
  PerUnit busy = {};
};

uint64_t countInstructions(const ClusterTrace &trace);

/// Fails if warps wait for each other for ever. The figures for a trace that
/// was cut short are scaled up to the whole run.
llvm::Expected<ReplayResult>
replay(const Recording &recording, const ClusterTrace &trace,
       llvm::ArrayRef<Operation> operations, const Surroundings &surroundings,
       const ReplayOptions &options, Journal &journal);

/// The part of its run that a trace covers.
double getCoverage(const ClusterTrace &trace);

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_REPLAY_H
