//===- Launch.h - One run of a kernel ---------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_LAUNCH_H
#define TRUCHET_LIB_EMULATOR_MACHINE_LAUNCH_H

#include "Machine/Architecture.h"
#include "Machine/Observer.h"
#include "truchet/Emulator/Emulator.h"

#include <mutex>

namespace truchet::emulator {

/// What a device holds of a launch at once.
struct Occupancy {
  unsigned ctasPerSm;
  uint64_t clusters;
};

constexpr const char *interruptedMessage = "the launch was interrupted";

/// What the clusters of a grid share.
struct Launch {
  /// Runs the grid and returns what was found.
  std::vector<Finding> run();

  unsigned getThreadsPerCta() const { return getVolume(block); }
  unsigned getWarpsPerCta() const {
    return (getThreadsPerCta() + warpSize - 1) / warpSize;
  }
  unsigned getCtasPerCluster() const { return getVolume(clusterShape); }

  /// Clusters are numbered with x running fastest, and so are their CTAs.
  Dim3 getClusterId(uint64_t linearId) const;
  Dim3 getIdInCluster(unsigned rank) const;
  Dim3 getCtaId(uint64_t clusterLinearId, unsigned rank) const;

  const Options &options;
  const Architecture &architecture;
  const Program &program;
  GlobalMemory &memory;
  Labels labels;
  Region parameters;
  Dim3 grid, block, clusterShape;
  bool isExplicitCluster = false;
  unsigned dynamicSharedBytes = 0;
  /// Registers a thread at entry; 0 if the PTX does not fix the number.
  unsigned entryRegisters = 0;
  uint64_t maxResidentClusters = 1;
  /// While some lanes of a warp wait, the others do not run ahead unless they
  /// must, and warps take turns at each event. A GPU tends to both, though it
  /// promises neither.
  bool keepsInStep = false;
  /// Each makes an observer for a new cluster, on any host thread.
  std::vector<std::function<std::unique_ptr<Observer>(Cluster &)>> observers;
  /// Held during every strong access to global memory.
  std::mutex atomicity;
  /// A checked store to global memory holds those of its pages, so that what it
  /// overwrites is what the checker last heard of.
  std::array<std::mutex, 32> storeLocks;
  /// Takes a cluster that has not started out of the grid, and returns its
  /// linear id. Set while the grid runs.
  std::function<std::optional<uint64_t>()> cancelCluster;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_LAUNCH_H
