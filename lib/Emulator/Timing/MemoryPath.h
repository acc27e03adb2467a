//===- MemoryPath.h - Global memory, as one SM sees it ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Only one cluster is replayed, and the other SMs are taken to do the same. So
// an SM has its own ports, and the cluster an equal share of L2's and DRAM's
// bandwidth.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_MEMORYPATH_H
#define TRUCHET_LIB_EMULATOR_TIMING_MEMORYPATH_H

#include "Timing/Journal.h"
#include "Timing/Reuse.h"

namespace truchet::emulator::timing {

/// What the rest of the GPU means for the SMs that are replayed.
struct Surroundings {
  const Gpu &gpu;
  const Reuse &reuse;
  double megahertz;
  /// The sets of SMs like these that share L2 and DRAM.
  double numSharers;
  /// How far other SMs are out of step. For so long, an SM can make up for the
  /// share of DRAM that it left to them.
  Cycles slack = 0;
};

/// A cluster's share of what all SMs use.
struct MemoryShare {
  Server l2 = {Activity::L2Transfer}, l2Writes = {Activity::L2Transfer};
  Server dram = {Activity::DramTransfer};
};

class MemoryPath {
public:
  MemoryPath(const Surroundings &surroundings, MemoryShare &share,
             Journal &journal, double l1Bytes);

  /// When the data of a warp's load arrive. They stay in L1 for the run `owner`
  /// if there is one.
  Moment load(Moment issued, const GlobalEvent &access, Activity latency,
              std::optional<uint32_t> owner, Site site);
  /// Whether such a load would find its data in L1.
  bool isInL1(const GlobalEvent &access, std::optional<uint32_t> owner) const;
  /// When L2 has answered a read.
  Moment fetch(Moment issued, const GlobalEvent &access, Activity latency,
               Site site);
  /// When a bulk copy has come through this SM's port, if L2 is not slower.
  Moment receive(Moment issued, const GlobalEvent &access, Site site);
  /// When a write or a reduction has left the SM.
  Moment send(Moment issued, const GlobalEvent &access, Site site);

  Cycles getL2Latency() const { return l2Latency; }

  Server in = {Activity::InTransfer}, out = {Activity::OutTransfer};

private:
  /// A recent load, known by its run and its first sector.
  struct L1Entry {
    uint64_t sector = 0;
    uint32_t owner = 0, sectors = 0;
    double loadedBefore = 0;
    Moment arrival;
  };

  Moment useDram(Moment issued, const GlobalEvent &access, Site site);
  /// The cycles that the cluster's share of a rate of the GPU's takes.
  Cycles getCycles(double bytes, double rate) const;

  const Surroundings &surroundings;
  MemoryShare &share;
  Journal &journal;
  Cycles l2Latency, dramLatency, bulkDramLatency;
  double l1Bytes, loadedBytes = 0;
  std::vector<L1Entry> l1;
};

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_MEMORYPATH_H
