//===- GpuRates.h - The timing model's constants, for planners --*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_EMULATOR_GPURATES_H
#define TRUCHET_EMULATOR_GPURATES_H

#include "llvm/Support/Error.h"

namespace truchet::emulator {

/// What a formula needs to choose among kernels where a profile would take too
/// long. Times are cycles at the top clock, and rates are for one such cycle.
struct GpuRates {
  /// Of one SM, with 16-bit operands.
  double flops;
  /// The top clock, over the one that the power limit leaves to busy tensor
  /// cores.
  double throttling;
  /// One SM's ports: from L2, to L2, and from other SMs of its cluster.
  double inBytes, outBytes, remoteBytes;
  /// One SM's even share of what all SMs have together.
  double l2ReadBytes, l2WriteBytes, dramBytes;

  double l2Latency, atomicLatency;
  /// From a release until the waiter goes on, by an mbarrier of the cluster and
  /// by a flag in global memory.
  double clusterHandOver, globalHandOver;
  double launch;
};

/// `name` is that of a `ModelledGpu`.
llvm::Expected<GpuRates> getGpuRates(llvm::StringRef name);

} // namespace truchet::emulator

#endif // TRUCHET_EMULATOR_GPURATES_H
