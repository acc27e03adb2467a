//===- Occupancy.cpp - Fits a launch onto the device ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver/Occupancy.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

static unsigned getCtasPerSm(const Architecture &architecture,
                             const Kernel &kernel, uint64_t threads,
                             uint64_t dynamicSharedBytes) {
  if (threads > kernel.getMaxThreads() ||
      dynamicSharedBytes > kernel.maxDynamicSharedBytes)
    return 0;
  threads = llvm::alignTo(threads, warpSize);
  uint64_t shared = llvm::alignTo(kernel.program->dynamicSharedOffset +
                                      dynamicSharedBytes + reservedSharedBytes,
                                  128);
  // Only ptxas knows how many registers a kernel takes, unless the PTX asks.
  const Function &entry = *kernel.program->entry;
  unsigned registers = entry.maxRegisters || entry.minCtasPerSm
                           ? std::max(kernel.getEntryRegisters(), 1u)
                           : 1;
  return std::min<uint64_t>(
      {architecture.ctasPerSm, architecture.threadsPerSm / threads,
       architecture.sharedBytesPerSm / shared,
       std::max<uint64_t>(registersPerSm / (registers * threads), 1)});
}

static std::string format(const Dim3 &dim) {
  return formatv("({0},{1},{2})", dim[0], dim[1], dim[2]);
}

static CUresult configureCluster(Device &device, const Kernel &kernel,
                                 const CUlaunchConfig &config,
                                 Configuration &configuration) {
  const Function &entry = *kernel.program->entry;
  std::optional<Dim3> shape = entry.requiredCluster;
  auto refuse = [&](const llvm::Twine &reason) {
    return device.refuse(reason, CUDA_ERROR_INVALID_CLUSTER_SIZE);
  };
  for (const CUlaunchAttribute &attribute :
       llvm::ArrayRef(config.attrs, config.numAttrs)) {
    if (attribute.id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      continue;
    const auto &dim = attribute.value.clusterDim;
    Dim3 given = {dim.x, dim.y, dim.z};
    if (entry.requiredCluster && given != entry.requiredCluster)
      return refuse("the cluster " + format(given) + " is not the " +
                    format(*entry.requiredCluster) +
                    " that the kernel requires");
    shape = given;
  }
  if (!shape && entry.explicitCluster)
    return refuse("the kernel needs its cluster's shape at launch");
  configuration.isExplicitCluster = shape.has_value();
  const Dim3 &grid = configuration.shape.grid;
  Dim3 cluster = configuration.shape.cluster = shape.value_or(Dim3{1, 1, 1});
  unsigned limit = kernel.allowsLargeClusters ? 16 : 8;
  if (entry.maxClusterRank)
    limit = std::min(limit, entry.maxClusterRank);
  for (auto [extent, gridExtent] : llvm::zip(cluster, grid)) {
    if (!extent || extent > limit || getVolume(cluster) > limit)
      return refuse(formatv("the cluster {0} does not have 1 to {1} CTAs",
                            format(cluster), limit));
    if (gridExtent % extent)
      return refuse("the grid " + format(grid) +
                    " is not a multiple of the cluster " + format(cluster));
  }
  return CUDA_SUCCESS;
}

/// The SMs in each group (GPC) of the usual chip. Those of 132 and 148 SMs give
/// the numbers of resident clusters that others have measured; chips vary.
static llvm::ArrayRef<unsigned> getSmGroups(const Architecture &architecture) {
  static constexpr unsigned of132[] = {18, 18, 18, 18, 18, 18, 16, 8};
  static constexpr unsigned of148[] = {20, 20, 20, 18, 18, 18, 18, 10, 2, 2, 2};
  static constexpr unsigned unmeasured[] = {16};
  switch (architecture.usualSms) {
  case 132:
    return of132;
  case 148:
    return of148;
  default:
    return unmeasured;
  }
}

/// A cluster lies within one group. Any number of SMs fills the usual chip's
/// groups in order, and then starts over.
static uint64_t countResidentClusters(const Device &device, uint64_t ctasPerSm,
                                      unsigned ctasPerCluster) {
  llvm::ArrayRef<unsigned> groups = getSmGroups(device.architecture);
  unsigned smsPerChip = llvm::sum_of(groups);
  uint64_t wholeChips = device.options.sms / smsPerChip;
  unsigned rest = device.options.sms % smsPerChip;
  uint64_t count = 0;
  for (unsigned sms : groups) {
    unsigned ofRest = std::min(sms, rest);
    rest -= ofRest;
    count += wholeChips * (sms * ctasPerSm / ctasPerCluster) +
             ofRest * ctasPerSm / ctasPerCluster;
  }
  return count;
}

Occupancy emulator::countOccupancy(const Device &device, const Kernel &kernel,
                                   const LaunchShape &shape,
                                   unsigned maxCtasPerSm) {
  unsigned ctasPerSm =
      std::min(maxCtasPerSm,
               getCtasPerSm(device.architecture, kernel, getVolume(shape.block),
                            shape.dynamicSharedBytes));
  // Even too few SMs run one whole cluster.
  return {ctasPerSm,
          std::max<uint64_t>(countResidentClusters(device, ctasPerSm,
                                                   getVolume(shape.cluster)),
                             1)};
}

static bool fits(const Dim3 &extents, const Dim3 &largest) {
  return llvm::all_of_zip(extents, largest, [](unsigned extent, unsigned most) {
    return extent && extent <= most;
  });
}

CUresult emulator::configure(Device &device, const Kernel &kernel,
                             const CUlaunchConfig &config,
                             Configuration &configuration) {
  const Function &entry = *kernel.program->entry;
  LaunchShape &shape = configuration.shape;
  shape.grid = {config.gridDimX, config.gridDimY, config.gridDimZ};
  shape.block = {config.blockDimX, config.blockDimY, config.blockDimZ};
  shape.dynamicSharedBytes = config.sharedMemBytes;
  if (!fits(shape.grid, largestGrid))
    return device.refuse("the grid " + format(shape.grid) +
                         " is not between (1,1,1) and " + format(largestGrid));
  if (!fits(shape.block, largestBlock) ||
      getVolume(shape.block) > kernel.getMaxThreads())
    return device.refuse(formatv("the block {0} does not have 1 to {1} "
                                 "threads, at most {2} of them along z",
                                 format(shape.block), kernel.getMaxThreads(),
                                 largestBlock[2]));
  if (entry.requiredBlock && shape.block != entry.requiredBlock)
    return device.refuse("the block " + format(shape.block) + " is not the " +
                         format(*entry.requiredBlock) +
                         " that the kernel requires");
  if (config.sharedMemBytes > kernel.maxDynamicSharedBytes ||
      kernel.program->dynamicSharedOffset >
          device.architecture.sharedBytesPerCta)
    return device.refuse(
        formatv("{0} bytes of dynamic shared memory, after {1} of static, are "
                "above the kernel's limit of {2}",
                config.sharedMemBytes, kernel.program->dynamicSharedOffset,
                kernel.maxDynamicSharedBytes));
  if (config.numAttrs && !config.attrs)
    return device.refuse("the launch's attributes are null");
  if (CUresult result = configureCluster(device, kernel, config, configuration))
    return result;

  configuration.maxResidentClusters =
      countOccupancy(device, kernel, shape).clusters;
  uint64_t resident =
      configuration.maxResidentClusters * getVolume(shape.cluster);
  for (const CUlaunchAttribute &attribute :
       llvm::ArrayRef(config.attrs, config.numAttrs))
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
      configuration.isCooperative = attribute.value.cooperative;
    else if (attribute.id ==
             CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      configuration.mayOverlap =
          attribute.value.programmaticStreamSerializationAllowed;
  if (configuration.isCooperative && getVolume(shape.grid) > resident)
    return device.refuse(
        formatv("the cooperative grid {0} has more than the {1} CTAs that "
                "can be resident",
                format(shape.grid), resident),
        CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
  return CUDA_SUCCESS;
}

//===----------------------------------------------------------------------===//
// Queries
//===----------------------------------------------------------------------===//

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count,
                                                     CUfunction function,
                                                     int threads,
                                                     size_t sharedBytes) {
  return onKernel(function, [&](Device &device, Kernel &kernel) {
    if (threads < 1)
      return device.refuse("a block needs at least one thread");
    return give(
        count, getCtasPerSm(device.architecture, kernel, threads, sharedBytes));
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *count, CUfunction function, int threads, size_t sharedBytes,
    unsigned) {
  return cuOccupancyMaxActiveBlocksPerMultiprocessor(count, function, threads,
                                                     sharedBytes);
}

CUresult cuOccupancyMaxPotentialBlockSize(int *grid, int *block,
                                          CUfunction function,
                                          CUoccupancyB2DSize getSharedBytes,
                                          size_t sharedBytes, int maxThreads) {
  return onKernel(function, [&](Device &device, Kernel &kernel) {
    int limit = kernel.getMaxThreads();
    if (maxThreads > 0)
      limit = std::min(limit, maxThreads);
    int bestThreads = 0, bestCtas = 0;
    for (int threads = limit; threads > 0;
         threads = llvm::alignDown(threads - 1, int(warpSize))) {
      int ctas =
          getCtasPerSm(device.architecture, kernel, threads,
                       getSharedBytes ? getSharedBytes(threads) : sharedBytes);
      if (ctas * threads > bestCtas * bestThreads) {
        bestThreads = threads;
        bestCtas = ctas;
      }
    }
    give(grid, bestCtas * device.options.sms);
    return give(block, bestThreads);
  });
}

CUresult cuOccupancyAvailableDynamicSMemPerBlock(size_t *bytes,
                                                 CUfunction function, int ctas,
                                                 int threads) {
  return onKernel(function, [&](Device &device, Kernel &kernel) {
    const Architecture &chip = device.architecture;
    if (ctas < 1 || threads < 1 ||
        getCtasPerSm(chip, kernel, threads, 0) < unsigned(ctas))
      return device.refuse("so many CTAs do not fit on an SM");
    uint64_t share = llvm::alignDown(chip.sharedBytesPerSm / ctas, 128);
    return give(bytes,
                std::min<uint64_t>(kernel.maxDynamicSharedBytes,
                                   share - reservedSharedBytes -
                                       kernel.program->dynamicSharedOffset));
  });
}

CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction function,
                                      const CUlaunchConfig *config) {
  return onKernel(function, [&](Device &device, Kernel &kernel) {
    if (!config)
      return device.refuse("the configuration is null");
    Configuration configuration;
    if (CUresult result = configure(device, kernel, *config, configuration))
      return result;
    return give(count, configuration.maxResidentClusters);
  });
}
