//===- Gpu.cpp - The constants of the timing model ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Sources, which docs/timing-model.md describes:
//   [L]   the microbenchmarks of AshishKumar4/nvgpu-lean
//   [F]   the microbenchmarks of FlashGPU-Sim/FlashGPU-Sim
//   [T]   the tables of tile-ai/TileSight
//   [Luo] Luo et al., arXiv 2402.13499 and 2501.12084
//   [A]   NVIDIA's measurements in ai-dynamo/aiconfigurator
//   [NV]  NVIDIA's data sheets and tuning guides
//
//===----------------------------------------------------------------------===//

#include "Timing/Gpu.h"

#include "truchet/Emulator/GpuRates.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>
#include <random>

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

static constexpr double mebibyte = 1 << 20;
/// In bytes a microsecond.
static constexpr double terabytePerSecond = 1e6;

static Gpu getH100() {
  Gpu gpu;
  gpu.model = {"h100", "sm_90a", 132};
  gpu.smsOfGroup = {18, 18, 18, 18, 18, 18, 16, 8}; // [L]
  gpu.topMegahertz = 1980;                          // [NV]
  // The one chosen clock: cuBLAS sustains about 715 TFLOP/s on random data.
  gpu.loadedMegahertz = 1320;

  gpu.flopsPerCycle = 4096;   // [NV]
  gpu.shortestSharedMma = 18; // [Luo]
  gpu.shortestMma = 13;       // [Luo]
  gpu.mmaLatency = 65;        // [F]
  gpu.mmaQueueDepth = 6;      // [F]
  gpu.warpMmaInterval = 6;    // [L], [Luo]
  gpu.issueStretch = 2;       // [L], [F]
  gpu.pipeStretch = 1.25;     // [L]

  gpu.takenBranch = 12;         // [F]
  gpu.sharedLatency = 23;       // [L]
  gpu.l1Latency = 32;           // [Luo]
  gpu.tmaInterval = 32;         // [F]
  gpu.remoteLatency = 175;      // [L], [Luo]
  gpu.remoteBytesPerCycle = 20; // [Luo], [F]

  gpu.localHandOver = 65; // [L]
  // [L] has 395 with the fence of a release, which the SASS shows by itself.
  gpu.remoteHandOver = 138;
  gpu.tryWaitLatency = 36;         // [F]
  gpu.barrierLatency = 12;         // [L]
  gpu.barrierLatencyPerWarp = 2;   // [L]
  gpu.clusterBarrierLatency = 173; // [L]
  gpu.ctaFenceLatency = 14;        // [L]
  gpu.gpuFenceLatency = 257;       // [L]
  gpu.atomicLatency = 470;         // [L]
  gpu.flagMicroseconds = 0.443;    // [L]

  gpu.inBytesPerCycle = 107;                  // [L]
  gpu.outBytesPerCycle = 32;                  // [L]
  gpu.reduceBytesPerCycle = 25;               // [L]
  gpu.storeQueueBytes = 16384;                // [L]
  gpu.l2Latency = 315;                        // [L]
  gpu.dramLatency = 654;                      // [L]
  gpu.bulkDramLatency = 1085;                 // [L]
  gpu.multicastLatency = 100;                 // [F]
  gpu.l2Bytes = 50 * mebibyte / 2;            // [NV]
  gpu.l2ReadRate = 7.6 * terabytePerSecond;   // [L]: 80 slices
  gpu.l2MergedRate = 9.8 * terabytePerSecond; // [T]
  gpu.l2WriteRate = 3.1 * terabytePerSecond;  // [L]
  gpu.l2ReduceRate = 2.9 * terabytePerSecond; // [L]
  gpu.dramRate = 3.1 * terabytePerSecond;     // [L], [T]
  gpu.drift = 0.1;                            // Assumed.

  gpu.launchMicroseconds = 1.4; // [L]
  gpu.dispatchInterval = 1;     // [NV] through [L]
  gpu.replaceLatency = 430;     // Assumed: as far away as L2's far side.
  return gpu;
}

static Gpu getH200() {
  Gpu gpu = getH100();
  gpu.model.name = "h200";
  gpu.l2Bytes = 60 * mebibyte / 2;            // [L]
  gpu.l2ReadRate = 9.1 * terabytePerSecond;   // [L]: 96 slices
  gpu.l2WriteRate = 3.7 * terabytePerSecond;  // [L]
  gpu.l2ReduceRate = 3.5 * terabytePerSecond; // [L]
  gpu.dramRate = 4.5 * terabytePerSecond;     // [L], [T]
  return gpu;
}

/// What nobody has measured on a B200 is as on an H100.
static Gpu getB200() {
  Gpu gpu = getH100();
  gpu.model = {"b200", "sm_100a", 148};
  // These hold 33 clusters of 4, 22 of 6 and 15 of 8, as others have counted.
  gpu.smsOfGroup = {20, 20, 20, 18, 18, 18, 18, 10, 2, 2, 2};
  gpu.topMegahertz = 1965; // [L]
  // The one chosen clock: cuBLAS sustains about 1,510 TFLOP/s [A].
  gpu.loadedMegahertz = 1245;

  gpu.flopsPerCycle = 8192;   // [NV]
  gpu.shortestSharedMma = 39; // [F]
  gpu.shortestMma = 9;        // [F]
  gpu.mmaLatency = 187;       // Between [F] and [L].
  // The accumulator is not in registers.
  gpu.issueStretch = gpu.pipeStretch = 1;
  gpu.tensorMemoryLatency = 43;        // [F]
  gpu.tensorWarpBytesPerCycle = 256;   // [F]
  gpu.tensorReadBytesPerCycle = 466;   // [T]
  gpu.tensorWriteBytesPerCycle = 1024; // [T]

  gpu.remoteLatency = 207;      // [L]
  gpu.localHandOver = 57;       // [L]
  gpu.remoteHandOver = 121;     // [L], less the fence
  gpu.ctaFenceLatency = 22;     // [L]
  gpu.atomicLatency = 886;      // [L]
  gpu.flagMicroseconds = 0.793; // [L]

  gpu.l2Latency = 340;                        // [L]
  gpu.dramLatency = 781;                      // [L]
  gpu.bulkDramLatency = 1212;                 // As far above that as an H100's.
  gpu.l2Bytes = 126 * mebibyte / 2;           // [NV]
  gpu.l2ReadRate = 18.3 * terabytePerSecond;  // [L]: 192 slices
  gpu.l2MergedRate = 20 * terabytePerSecond;  // [T]
  gpu.l2WriteRate = 7.4 * terabytePerSecond;  // [L]
  gpu.l2ReduceRate = 6.9 * terabytePerSecond; // [L]
  gpu.dramRate = 7.15 * terabytePerSecond;    // [L], [T]
  return gpu;
}

static Gpu getGb200() {
  Gpu gpu = getB200();
  gpu.model = {"gb200", "sm_100a", 152};
  gpu.smsOfGroup.append({2, 2}); // Assumed.
  // The B200's rate, times the ratio of the two in their data sheets.
  gpu.loadedMegahertz = 1345;
  return gpu;
}

static llvm::ArrayRef<Gpu> getGpus() {
  static const Gpu gpus[] = {getH100(), getH200(), getB200(), getGb200()};
  return gpus;
}

llvm::ArrayRef<ModelledGpu> truchet::emulator::getModelledGpus() {
  static const auto models = llvm::to_vector(
      llvm::map_range(getGpus(), [](const Gpu &gpu) { return gpu.model; }));
  return models;
}

llvm::Expected<Gpu> Gpu::find(llvm::StringRef name) {
  llvm::SmallVector<llvm::StringRef> names;
  for (const Gpu &gpu : getGpus()) {
    if (gpu.model.name == name)
      return gpu;
    names.push_back(gpu.model.name);
  }
  return llvm::createStringError("the timing model has no GPU '" + name +
                                 "'; it has " + llvm::join(names, ", "));
}

llvm::Expected<GpuRates> truchet::emulator::getGpuRates(llvm::StringRef name) {
  llvm::Expected<Gpu> gpu = Gpu::find(name);
  if (!gpu)
    return gpu.takeError();
  double smCyclesPerMicrosecond = gpu->topMegahertz * gpu->model.sms;
  return GpuRates{.flops = gpu->flopsPerCycle,
                  .throttling = gpu->topMegahertz / gpu->loadedMegahertz,
                  .inBytes = gpu->inBytesPerCycle,
                  .outBytes = gpu->outBytesPerCycle,
                  .remoteBytes = gpu->remoteBytesPerCycle,
                  .l2ReadBytes = gpu->l2MergedRate / smCyclesPerMicrosecond,
                  .l2WriteBytes = gpu->l2WriteRate / smCyclesPerMicrosecond,
                  .dramBytes = gpu->dramRate / smCyclesPerMicrosecond,
                  .l2Latency = gpu->l2Latency,
                  .atomicLatency = gpu->atomicLatency,
                  .clusterHandOver = gpu->gpuFenceLatency + gpu->remoteHandOver,
                  .globalHandOver = gpu->flagMicroseconds * gpu->topMegahertz,
                  .launch = gpu->launchMicroseconds * gpu->topMegahertz};
}

namespace {
/// A constant may be wrong by this factor, either way.
struct Uncertainty {
  double Gpu::*constant;
  double factor;
};
} // namespace

static constexpr double high = 1.05, medium = 1.2, low = 1.5;

static constexpr Uncertainty uncertainties[] = {
    {&Gpu::loadedMegahertz, medium},
    {&Gpu::mmaLatency, medium},
    {&Gpu::mmaQueueDepth, low},
    {&Gpu::warpMmaInterval, medium},
    {&Gpu::tensorMemoryLatency, medium},
    {&Gpu::tensorReadBytesPerCycle, low},
    {&Gpu::takenBranch, low},
    {&Gpu::sharedLatency, medium},
    {&Gpu::tmaInterval, medium},
    {&Gpu::remoteLatency, medium},
    {&Gpu::remoteBytesPerCycle, medium},
    {&Gpu::localHandOver, medium},
    {&Gpu::remoteHandOver, low},
    {&Gpu::tryWaitLatency, medium},
    {&Gpu::barrierLatency, medium},
    {&Gpu::clusterBarrierLatency, low},
    {&Gpu::gpuFenceLatency, medium},
    {&Gpu::atomicLatency, medium},
    {&Gpu::inBytesPerCycle, medium},
    {&Gpu::outBytesPerCycle, medium},
    {&Gpu::reduceBytesPerCycle, medium},
    {&Gpu::l2Latency, medium},
    {&Gpu::dramLatency, medium},
    {&Gpu::bulkDramLatency, medium},
    {&Gpu::l2ReadRate, low},
    {&Gpu::l2MergedRate, medium},
    {&Gpu::l2WriteRate, low},
    {&Gpu::l2ReduceRate, low},
    {&Gpu::dramRate, high},
    {&Gpu::drift, low},
    {&Gpu::launchMicroseconds, low},
    {&Gpu::replaceLatency, low},
};

Gpu Gpu::perturb(unsigned trial) const {
  // Trials come in pairs that move each constant opposite ways.
  std::mt19937 random(trial / 2);
  double direction = trial % 2 ? -1 : 1;
  auto draw = [&](double factor) {
    double fraction = double(random()) / std::mt19937::max();
    return std::pow(factor, direction * (2 * fraction - 1));
  };
  Gpu gpu = *this;
  for (auto [constant, factor] : uncertainties)
    gpu.*constant *= draw(factor);
  // Only what a stretch has above one is in doubt.
  double slowing = draw(low);
  gpu.issueStretch = 1 + (issueStretch - 1) * slowing;
  gpu.pipeStretch = 1 + (pipeStretch - 1) * slowing;
  return gpu;
}

double Gpu::getMegahertz(double tensorShare) const {
  return std::lerp(topMegahertz, loadedMegahertz, std::min(tensorShare, 1.0));
}

uint64_t Gpu::countResidentClusters(unsigned size, unsigned ctasPerSm) const {
  uint64_t count = 0;
  for (unsigned sms : smsOfGroup)
    if (sms >= size)
      count += sms * ctasPerSm / size;
  return count;
}
