//===- Traffic.h - What an access costs the memories ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_TRAFFIC_H
#define TRUCHET_LIB_EMULATOR_MACHINE_TRAFFIC_H

#include "Machine/Observer.h"

namespace truchet::emulator {

constexpr unsigned wavefrontBytes = 128, sectorBytes = 32, cacheLineBytes = 128;

/// Passes through the banks of shared memory.
struct Wavefronts {
  unsigned taken = 0;
  /// Without conflicts.
  unsigned ideal = 0;
};

/// `lanes` are those of the access that go to shared memory.
Wavefronts countWavefronts(const Access &access, LaneMask lanes);

/// How many of each a request touches.
struct GlobalTraffic {
  uint64_t bytes, sectors, cacheLines;
};

/// Sorts the spans, which have addresses for offsets.
GlobalTraffic countGlobalTraffic(llvm::MutableArrayRef<Span> spans);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_TRAFFIC_H
