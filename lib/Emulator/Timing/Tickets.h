//===- Tickets.h - A sampled cluster's share of the work --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Some kernels take their work items from a counter in global memory. A cluster
// that ran alone would take them all, and a few that each took one would get
// only the first. So such a counter is set before each claim, as if all
// clusters took turns.
//
// A counter is taken for one of tickets when single lanes add to it twice, no
// one polls it, and its instruction uses no other address.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_TICKETS_H
#define TRUCHET_LIB_EMULATOR_TIMING_TICKETS_H

#include "Machine/Cluster.h"
#include "Timing/Slice.h"

#include "llvm/ADT/DenseSet.h"

namespace truchet::emulator::timing {

class Tickets {
public:
  explicit Tickets(uint64_t numRuns) : numRuns(numRuns) {}

  /// The observer counts into `claims`, and halts the cluster when it learns
  /// something that the clusters so far should have known.
  std::unique_ptr<Observer> deal(Cluster &cluster, const Slice &slice,
                                 uint64_t &claims);
  /// Whether it has, since the last call.
  bool takeNews() { return std::exchange(hasNews, false); }
  bool isDealing() const { return counter.has_value(); }
  /// Gives up the counter, and never again trusts its instruction.
  void abandon();

private:
  class Dealer;
  struct Counter {
    uint64_t address;
    uint32_t step;
    /// The address of an instruction that claims from it.
    uint32_t claimant;
    /// Its value before the launch, once that has been seen.
    std::optional<uint32_t> start;
  };

  uint64_t numRuns;
  std::optional<Counter> counter;
  bool hasNews = false;
  /// By address, what the latest claim saw.
  llvm::DenseMap<uint64_t, uint32_t> latestValues;
  llvm::DenseSet<uint64_t> polled;
  llvm::DenseSet<uint32_t> distrusted;
};

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_TICKETS_H
