//===- Gpu.h - The constants of the timing model ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// No constant is fitted to a kernel's time. Gpu.cpp gives each one's source.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_GPU_H
#define TRUCHET_LIB_EMULATOR_TIMING_GPU_H

#include "truchet/Emulator/Profile.h"

#include "llvm/ADT/SmallVector.h"

namespace truchet::emulator::timing {

/// An SM's cycles, as a length or as the time since the launch began.
using Cycles = double;

constexpr unsigned schedulersPerSm = 4;
constexpr unsigned bytesPerSector = 32, bytesPerWavefront = 128;

struct Gpu {
  /// Fails with the names that there are.
  static llvm::Expected<Gpu> find(llvm::StringRef name);

  /// Moves each constant within its uncertainty. A trial moves a constant the
  /// same way for every kernel, so two kernels can be compared trial by trial.
  Gpu perturb(unsigned trial) const;
  /// The clock that the power limit allows when the tensor cores work for this
  /// share of the time.
  double getMegahertz(double tensorShare) const;
  /// A cluster lies within one group of SMs.
  uint64_t countResidentClusters(unsigned size, unsigned ctasPerSm) const;

  ModelledGpu model;
  llvm::SmallVector<unsigned, 16> smsOfGroup;
  double topMegahertz, loadedMegahertz;

  // Tensor cores.
  /// Dense, with 16-bit operands, on one SM.
  double flopsPerCycle;
  /// The shortest MMA, by where its A is.
  Cycles shortestSharedMma, shortestMma;
  /// From an MMA's end until a wait for it returns.
  Cycles mmaLatency;
  double mmaQueueDepth;
  /// Between two m16n8k16 of `mma.sync` on one scheduler.
  Cycles warpMmaInterval;
  /// How many times longer an issue slot and a pipe's interval last while a
  /// `wgmma` uses the register file.
  double issueStretch = 1, pipeStretch = 1;
  Cycles tensorMemoryLatency = 0;
  double tensorWarpBytesPerCycle = 1;
  double tensorReadBytesPerCycle = 1, tensorWriteBytesPerCycle = 1;

  // The rest of an SM.
  Cycles takenBranch;
  Cycles sharedLatency, l1Latency;
  Cycles tmaInterval;
  Cycles remoteLatency;
  double remoteBytesPerCycle;

  // Synchronization.
  /// From an arrival until the waiter goes on; `tryWaitLatency` is part of it.
  Cycles localHandOver, remoteHandOver;
  Cycles tryWaitLatency;
  Cycles barrierLatency, barrierLatencyPerWarp, clusterBarrierLatency;
  Cycles ctaFenceLatency, gpuFenceLatency;
  Cycles atomicLatency;
  double flagMicroseconds;

  // Global memory. Latencies are at the top clock.
  double inBytesPerCycle, outBytesPerCycle, reduceBytesPerCycle;
  /// What an SM may have written that has not yet left it.
  double storeQueueBytes;
  Cycles l2Latency, dramLatency;
  /// A bulk copy from DRAM ends with the slowest of its lines.
  Cycles bulkDramLatency;
  Cycles multicastLatency;
  /// What L2 holds of data that SMs on both of its sides read.
  double l2Bytes;
  /// In bytes a microsecond, for the whole GPU.
  double l2ReadRate, l2WriteRate, l2ReduceRate, dramRate;
  /// Of reads that many SMs make at once, which are merged on their way to L2.
  double l2MergedRate;
  /// How far SMs get out of step, as a share of the time since the launch.
  double drift;

  // Launching.
  double launchMicroseconds;
  /// Between two CTAs that start anywhere on the GPU.
  Cycles dispatchInterval;
  /// From a CTA's end until the next one starts in its place.
  Cycles replaceLatency;
};

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_GPU_H
