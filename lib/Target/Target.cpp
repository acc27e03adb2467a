//===- Target.cpp - GPU architectures and their limits --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Target/Target.h"

using namespace llvm;
using namespace truchet;

// clang-format off
static constexpr StringLiteral hopperAtoms[] = {
    "wgmma.f32.f16",      "wgmma.f32.bf16",     "wgmma.f32.fp8",      "wgmma.f32.tf32",
    "mma.sync.f32.f16",   "mma.sync.f32.bf16",  "mma.sync.f32.fp8",   "mma.sync.f32.tf32",
    "wgmma.s32.s8",       "mma.sync.s32.s8"};
static constexpr StringLiteral blackwellAtoms[] = {
    "tcgen05.f32.f16",    "tcgen05.f32.bf16",   "tcgen05.f32.fp8",    "tcgen05.f32.tf32",
    "mma.sync.f32.f16",   "mma.sync.f32.bf16",  "mma.sync.f32.fp8",   "mma.sync.f32.tf32",
    "tcgen05.f32.mxfp8",  "tcgen05.f32.mxfp4",  "tcgen05.f32.nvfp4",  "mma.sync.s32.s8",
    // Only sm_100a has this one, which must come last.
    "tcgen05.s32.s8"};
static constexpr StringLiteral consumerBlackwellAtoms[] = {
    "mma.sync.f32.f16",   "mma.sync.f32.bf16",  "mma.sync.f32.fp8",   "mma.sync.f32.tf32",
    "mma.sync.f32.mxfp8", "mma.sync.f32.mxfp4", "mma.sync.f32.nvfp4", "mma.sync.s32.s8"};
// clang-format on

static constexpr Target hopper = {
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
    .mmaAtoms = hopperAtoms,
    .hasTma = true,
    .hasTcgen05 = false,
    .hasLaunchControl = false,
    .hasPackedF32 = false,
    .hasNarrowFloats = false,
    .hasMulticast = true,
    .tensorColumns = 0,
    .ptxTarget = "sm_90a",
    .firstToolkit = 128,
};

static constexpr Target blackwell(StringRef name, StringRef ptxTarget,
                                  int ptxVersion, int firstToolkit) {
  Target target = hopper;
  target.name = name;
  target.ptxTarget = ptxTarget;
  target.ptxVersion = ptxVersion;
  target.firstToolkit = firstToolkit;
  target.mmaAtoms = {blackwellAtoms, std::size(blackwellAtoms) - 1};
  target.hasTcgen05 = target.hasLaunchControl = target.hasPackedF32 = true;
  target.hasNarrowFloats = true;
  target.tensorColumns = 512;
  return target;
}

static constexpr Target firstBlackwell() {
  Target target = blackwell("sm_100a", "sm_100a", 87, 128);
  target.mmaAtoms = blackwellAtoms;
  return target;
}

static constexpr Target consumerBlackwell() {
  Target target = blackwell("sm_120a", "sm_120a", 87, 128);
  target.sharedBytesPerCta = 99 * 1024;
  target.sharedBytesPerSm = 100 * 1024;
  target.maxThreadsPerSm = 1536;
  target.mmaAtoms = consumerBlackwellAtoms;
  target.hasTcgen05 = target.hasPackedF32 = target.hasMulticast = false;
  target.tensorColumns = 0;
  return target;
}

static constexpr Target targets[] = {
    hopper,
    firstBlackwell(),
    blackwell("sm_100f", "sm_100f", 88, 129),
    blackwell("sm_103a", "sm_103a", 88, 129),
    // Rubin runs its family's code, and so within Blackwell's limits.
    blackwell("sm_107", "sm_100f", 88, 134),
    consumerBlackwell(),
};

ArrayRef<Target> truchet::getTargets() { return targets; }

const Target *truchet::lookupTarget(StringRef name) {
  for (const Target &target : targets)
    if (target.name == name)
      return &target;
  return nullptr;
}
