//===- Check.h - The observers of a launch ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_CHECK_CHECK_H
#define TRUCHET_LIB_EMULATOR_CHECK_CHECK_H

#include "Machine/Launch.h"

namespace truchet::emulator {

/// What a checked launch did to global memory.
struct Footprint;

/// The launches of a stream that may still be running when the next begins, if
/// that one allows programmatic stream serialization.
struct RunningLaunches {
  /// Comes before a region is released.
  void forget(const Region &region);

  /// The oldest is first.
  std::vector<std::shared_ptr<Footprint>> footprints;
};

/// Each of these makes every cluster of the launch get one more observer.

/// Judges the order of memory accesses and the use of barriers. `running` has
/// the launches that this one may overlap. Once it has run, `running` has those
/// that the next one may.
void checkOrdering(Launch &launch, RunningLaunches &running);
/// Judges the use of registers that a wgmma holds.
void checkMmaRegisters(Launch &launch);
/// Judges the bounds of each static array in shared memory.
void checkSharedArrays(Launch &launch);
/// For a launch that is not cooperative, in which a GPU has no such barrier.
void forbidGridBarrier(Launch &launch);
/// Fills in `counts`, which is complete once the launch has run.
void countTraffic(Launch &launch, LaunchCounts &counts);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_CHECK_CHECK_H
