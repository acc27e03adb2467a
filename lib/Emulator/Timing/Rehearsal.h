//===- Rehearsal.h - Runs some clusters, and leaves no trace ----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The clusters run one after another, each as a slice of the kernel, and what
// they wrote to global memory is then put back. Those that are left out are
// stood in for: they take their turns at launch control and at tickets, and
// they set the flags that the others wait for.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_REHEARSAL_H
#define TRUCHET_LIB_EMULATOR_TIMING_REHEARSAL_H

#include "Timing/Recorder.h"
#include "Timing/Tickets.h"

namespace truchet::emulator::timing {

class Rehearsal {
public:
  struct Task {
    uint64_t ordinal;
    LogRequest request;
  };

  /// `numRuns` clusters of the grid start. Launch control hands them the rest.
  Rehearsal(Launch &launch, const llvm::BitVector &landmarks, uint64_t numRuns);

  /// Gives a log for each task, but starts no more once they have taken
  /// `maxEffort` and two are done. `stage` names them in reports of progress.
  llvm::Expected<std::vector<ClusterLog>>
  run(llvm::ArrayRef<Task> tasks, llvm::StringRef stage,
      uint64_t maxEffort = LogRequest::unlimited);

  /// Where a cluster of the latest run waited for one that was left out.
  const std::optional<Location> &getGrantedWait() const { return grantedWait; }

private:
  class Attempt;

  void makeSlices();
  void addWriters(llvm::ArrayRef<uint32_t> missed, bool isTraced);

  Launch &launch;
  const llvm::BitVector &landmarks;
  uint64_t numRuns;
  /// The stores and copies whose data each slice has been found to need.
  llvm::BitVector outlineWriters, traceWriters;
  unsigned numRemakes = 0;
  Slice outlines, traces;
  Tickets tickets;
  std::optional<Location> grantedWait;
};

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_REHEARSAL_H
