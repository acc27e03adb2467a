//===- StaleData.h - Finds what a slice wrongly left out --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A store or a copy that skips its data leaves memory stale. If an instruction
// that needs its data then reads there, the slice lacks the writer.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_STALEDATA_H
#define TRUCHET_LIB_EMULATOR_TIMING_STALEDATA_H

#include "Machine/Cluster.h"
#include "Timing/Slice.h"

#include "llvm/ADT/SetVector.h"

namespace truchet::emulator::timing {

/// Lasts as long as what the clusters write to global memory does.
class StaleData {
public:
  /// The observer halts the cluster soon after the first read of stale data.
  std::unique_ptr<Observer> watch(Cluster &cluster, const Slice &slice);
  /// The writers whose data was read, by their addresses in the whole kernel.
  llvm::ArrayRef<uint32_t> getMissedWriters() const {
    return missed.getArrayRef();
  }

private:
  class Watcher;
  /// The part of an allocation that holds all of its stale bytes.
  struct Extent {
    uint64_t first = ~uint64_t(0), end = 0;
    llvm::SmallSetVector<uint32_t, 4> writers;
  };

  llvm::DenseMap<const Region *, Extent> extents;
  llvm::SmallSetVector<uint32_t, 4> missed;
};

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_STALEDATA_H
