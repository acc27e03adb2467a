//===- Occupancy.h - Fits a launch onto the device --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_DRIVER_OCCUPANCY_H
#define TRUCHET_LIB_EMULATOR_DRIVER_OCCUPANCY_H

#include "Driver/Device.h"

namespace truchet::emulator {

/// A launch's configuration, once it has been checked.
struct Configuration {
  LaunchShape shape;
  bool isExplicitCluster = false;
  bool isCooperative = false;
  /// It may begin before the launch before it has ended.
  bool mayOverlap = false;
  uint64_t maxResidentClusters = 1;
};

/// Checks a configuration as cuLaunchKernelEx does.
CUresult configure(Device &device, const Kernel &kernel,
                   const CUlaunchConfig &config, Configuration &configuration);

/// `maxCtasPerSm` is a limit that the PTX does not show.
Occupancy countOccupancy(const Device &device, const Kernel &kernel,
                         const LaunchShape &shape,
                         unsigned maxCtasPerSm = UINT_MAX);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_DRIVER_OCCUPANCY_H
