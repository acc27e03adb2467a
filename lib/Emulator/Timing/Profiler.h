//===- Profiler.h - Profiles a launch in place of running it ----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_PROFILER_H
#define TRUCHET_LIB_EMULATOR_TIMING_PROFILER_H

#include "Machine/Launch.h"
#include "Timing/Recording.h"

namespace truchet::emulator::timing {

/// Knows every limit but ptxas's count of registers, which allows
/// `maxCtasPerSm`.
using CountOccupancy = llvm::function_ref<Occupancy(unsigned maxCtasPerSm)>;

/// Assembles the kernel, samples the grid and joins the two. Global memory is
/// left as it was. A fault of the kernel's is a `FindingError`.
llvm::Error recordLaunch(Launch &launch, CountOccupancy countOccupancy,
                         Recording &recording);

/// A small launch is then run as well, for its outputs. Returns what that run
/// found.
std::vector<Finding> profileLaunch(Launch &launch,
                                   CountOccupancy countOccupancy,
                                   LaunchProfile &profile);

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_PROFILER_H
