//===- Target.cpp - GPU architectures and their limits --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Target/Target.h"

using namespace llvm;
using namespace truchet;

static constexpr Target targets[] = {{
    .name = "sm_90a",
    .ptxVersion = 86,
    .sharedBytesPerCta = 227 * 1024,
    .sharedBytesPerSm = 228 * 1024,
    .reservedSharedBytesPerCta = 1024,
    .registersPerSm = 64 * 1024,
    .minRoleRegisters = 24,
    .maxRoleRegisters = 256,
    .registerStep = 8,
    .maxThreadsPerCta = 1024,
    .maxThreadsPerSm = 2048,
    .maxClusterSize = 8,
    .namedBarriers = 16,
    .hasTma = true,
    .hasWgmma = true,
    .hasTcgen05 = false,
}};

ArrayRef<Target> truchet::getTargets() { return targets; }

const Target *truchet::lookupTarget(StringRef name) {
  for (const Target &target : targets)
    if (target.name == name)
      return &target;
  return nullptr;
}
