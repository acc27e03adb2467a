//===- Grid.h - From one cluster's cycles to a launch's time ----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_GRID_H
#define TRUCHET_LIB_EMULATOR_TIMING_GRID_H

#include "Timing/Replay.h"

namespace truchet::emulator::timing {

/// How a launch fills the GPU, and how long it takes.
struct GridTime {
  /// From the first CTA's start to the last one's end.
  Cycles cycles = 0;
  double megahertz = 0;
  /// The share of the SMs' time in which they have no CTA.
  double idleShare = 0;
  /// The cycles that each unit of an average SM is busy.
  PerUnit busy = {};
};

class Grid {
public:
  Grid(const Recording &recording, const Gpu &gpu);

  /// Finds the time and the clock, each of which depends on the other.
  llvm::Expected<GridTime> estimate() const;
  /// The launch's microseconds under each of a series of perturbed constants.
  llvm::Expected<std::vector<double>> runTrials(const GridTime &time) const;
  /// Replays the trace that stands for most of the launch's time.
  llvm::Expected<Journal> keepJournal(const GridTime &time) const;

  const ClusterTrace &getMainTrace() const { return *mainTrace; }
  const Reuse &getReuse() const { return reuse; }
  /// The clusters that the GPU holds at once.
  uint64_t getNumSlots() const { return numSlots; }
  unsigned getClusterSize() const { return clusterSize; }

private:
  /// A run's cycles, as its work gives them.
  struct Sample {
    double work;
    Cycles cycles;
  };

  double getWork(const ClusterTrace &trace) const;
  unsigned getCopies(double numActive) const;
  ReplayOptions getOptions(const ClusterTrace &trace) const;
  Surroundings getSurroundings(const Gpu &constants, const GridTime &time,
                               double numActive) const;
  llvm::Expected<GridTime> estimateAt(const GridTime &guess) const;
  std::vector<Cycles> schedule(llvm::ArrayRef<Sample> samples) const;
  llvm::Expected<Cycles> shortenTail(llvm::ArrayRef<Cycles> ends,
                                     const GridTime &guess) const;

  const Recording &recording;
  const Gpu &gpu;
  unsigned clusterSize;
  uint64_t numSlots;
  /// The slots that the launch fills.
  uint64_t numUsed;
  Reuse reuse;
  std::vector<Operation> operations;
  /// By work, without those that are much like another.
  std::vector<const ClusterTrace *> traces;
  const ClusterTrace *mainTrace;
};

/// The whole time of a launch, with that of launching it.
double getMicroseconds(const Gpu &gpu, const GridTime &time);

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_GRID_H
