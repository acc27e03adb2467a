//===- Reuse.h - What L2 saves a launch -------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_REUSE_H
#define TRUCHET_LIB_EMULATOR_TIMING_REUSE_H

#include "Timing/Gpu.h"
#include "Timing/Recording.h"

namespace truchet::emulator::timing {

/// How one kind of access to one tensor fares in L2, over the whole launch.
struct Locality {
  /// The share of the accesses that wait for DRAM. Clusters that run in step
  /// all wait for a tile that one of them missed.
  double lateShare = 1;
  /// The share that other SMs make at the same time, which can be merged.
  double mergedShare = 0;
  /// DRAM's bytes for each byte accessed, with the writing back that it causes.
  double dramShare = 1;
};

/// Plays the first clusters' accesses through a cache that starts empty and
/// evicts what was used longest ago.
class Reuse {
public:
  Reuse(const Recording &recording, const Gpu &gpu, uint64_t residentClusters);

  const Locality &getLocality(const GlobalEvent &access) const {
    return localities[findStream(access.address, access.direction)];
  }

  /// Of the whole launch.
  double dramBytes = 0;
  /// What DRAM would move if L2 never evicted.
  double leastDramBytes = 0;

private:
  struct Tally;

  /// A stream is one direction of access to one tensor.
  unsigned findStream(uint64_t address, Direction direction) const;
  std::vector<double> countBytes(const Recording &recording) const;
  std::vector<Tally> play(const Recording &recording, const Gpu &gpu,
                          uint64_t residentClusters) const;

  /// By address. The last stands for all other memory.
  std::vector<Labels::Tensor> tensors;
  std::vector<Locality> localities;
};

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_REUSE_H
