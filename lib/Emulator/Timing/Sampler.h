//===- Sampler.h - Chooses the clusters to emulate --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A launch is sampled in three passes, each within a budget of emulation that
// does not grow with the grid:
//
//   Outlines      of clusters spread evenly over the grid, for their work.
//                 There are more of them where that work is uneven.
//   Traces        of the lightest, the middle and the heaviest of those.
//   Footprints    of the first waves, for what they share in L2.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_SAMPLER_H
#define TRUCHET_LIB_EMULATOR_TIMING_SAMPLER_H

#include "Timing/Recorder.h"

namespace truchet::emulator::timing {

struct Sample {
  struct Traced {
    /// An index in `outlined`.
    unsigned outline;
    ClusterLog log;
  };
  std::vector<ClusterLog> outlined;
  std::vector<Traced> traced;
};

/// Fills in the recording's `numRuns`, `isBalanced`, `outlines`, `footprints`,
/// `tensors`, `tensorColumns` and `notes`. Fails with a `FindingError`.
llvm::Expected<Sample> sampleLaunch(Launch &launch,
                                    const llvm::BitVector &landmarks,
                                    Recording &recording);

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_SAMPLER_H
