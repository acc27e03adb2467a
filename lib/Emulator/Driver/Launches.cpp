//===- Launches.cpp - Calls that launch a kernel --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Check/Check.h"
#include "Driver/Arguments.h"
#include "Driver/Occupancy.h"
#include "Machine/Report.h"
#include "Timing/Profiler.h"
#include "truchet/Emulator/ProgressLine.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace truchet::emulator;
using llvm::formatv;

namespace {
/// All that a launch needs, which a graph keeps.
struct Request {
  CUfunction function;
  Configuration configuration;
  std::vector<uint8_t> parameters;
  Labels labels;
};
} // namespace

/// What a launch adds to the device's clock. It is no estimate. It is long, so
/// that a benchmark which fills some time makes few launches.
static constexpr uint64_t launchMicroseconds = 100'000;

static CUresult packParameters(Device &device, const Program &program,
                               void **parameters, void **extra,
                               std::vector<uint8_t> &packed) {
  packed.assign(program.parameterBytes, poison);
  if (parameters && extra)
    return device.refuse(
        "parameters are given both one by one and as a buffer");
  if (extra) {
    const uint8_t *buffer = nullptr;
    const size_t *size = nullptr;
    for (; *extra != CU_LAUNCH_PARAM_END; extra += 2)
      if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
        buffer = static_cast<const uint8_t *>(extra[1]);
      else if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE)
        size = static_cast<const size_t *>(extra[1]);
      else
        return device.refuse("unknown key among the launch's extras");
    if (!buffer || !size || *size < packed.size())
      return device.refuse(
          formatv("the kernel needs a buffer of {0} bytes", packed.size()));
    std::copy_n(buffer, packed.size(), packed.data());
    return CUDA_SUCCESS;
  }
  for (auto [index, parameter] : llvm::enumerate(program.parameters)) {
    if (!parameters || !parameters[index])
      return device.refuse("parameter '" + parameter.name + "' has no value");
    std::memcpy(packed.data() + parameter.offset, parameters[index],
                parameter.size);
  }
  return CUDA_SUCCESS;
}

static CUresult getErrorCode(FindingKind kind) {
  switch (kind) {
  case FindingKind::OutOfBounds:
    return CUDA_ERROR_ILLEGAL_ADDRESS;
  case FindingKind::Misaligned:
    return CUDA_ERROR_MISALIGNED_ADDRESS;
  case FindingKind::Hang:
    return CUDA_ERROR_LAUNCH_TIMEOUT;
  case FindingKind::NotModelled:
    return CUDA_ERROR_NOT_SUPPORTED;
  case FindingKind::Limit:
    return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  default:
    return CUDA_ERROR_LAUNCH_FAILED;
  }
}

static bool isError(const Finding &finding) {
  return finding.severity == Severity::Error;
}

static std::vector<Finding> profile(Device &device, const Kernel &kernel,
                                    Launch &launch) {
  LaunchShape shape{launch.grid, launch.block, launch.clusterShape,
                    launch.dynamicSharedBytes};
  auto occupy = [&](unsigned maxCtasPerSm) {
    return countOccupancy(device, kernel, shape, maxCtasPerSm);
  };
  LaunchProfile profile;
  std::vector<Finding> findings =
      timing::profileLaunch(launch, occupy, profile);
  if (Monitor *monitor = device.options.monitor)
    monitor->profiled(std::move(profile));
  else
    device.profiles.push_back(std::move(profile));
  return findings;
}

/// The first error, if there is one, comes first.
static Results execute(Device &device, const Kernel &kernel, Launch &launch,
                       RunningLaunches &running) {
  Results results;
  if (launch.options.check) {
    checkSharedArrays(launch);
    checkOrdering(launch, running);
    checkMmaRegisters(launch);
  }
  if (launch.options.count)
    countTraffic(launch, results.counts.emplace_back());
  ProgressLine progress(launch.program.entry->name);
  std::vector<Finding> &findings = results.findings =
      launch.options.profile ? profile(device, kernel, launch) : launch.run();
  if (auto error = llvm::find_if(findings, isError); error != findings.end())
    std::rotate(findings.begin(), error, error + 1);
  return results;
}

static CUresult runAndKeepResults(Device &device, const Kernel &kernel,
                                  Launch &launch, RunningLaunches &running) {
  Results results = execute(device, kernel, launch, running);
  CUresult code = CUDA_SUCCESS;
  if (llvm::any_of(results.findings, isError)) {
    const Finding &error = results.findings.front();
    code =
        device.refuse(FindingError(error).message(), getErrorCode(error.kind));
  }
  llvm::append_range(device.results.counts, results.counts);
  mergeFindings(device.results.findings, std::move(results.findings));
  return code;
}

static CUresult runMonitored(Device &device, Kernel &kernel, Launch &launch,
                             const LaunchShape &shape,
                             RunningLaunches &running) {
  labelArguments(kernel, launch);
  launch.options.monitor->run(kernel.name, shape, [&] {
    Results results = execute(device, kernel, launch, running);
    if (llvm::none_of(results.findings, isError))
      return results;
    // What it did not get to write is no fault of the kernels that follow.
    for (const Labels::Tensor &tensor : launch.labels.tensors)
      if (Region *region = launch.memory.findNear(tensor.address);
          region && region->tags)
        std::memset(region->tags, Defined, region->size);
    return results;
  });
  return CUDA_SUCCESS;
}

static CUresult run(Device &device, const Request &request,
                    RunningLaunches &running) {
  // A graph may outlive the module.
  Kernel *kernel = device.findKernel(request.function);
  if (!kernel)
    return device.refuseHandle("function");
  const LaunchShape &shape = request.configuration.shape;
  Launch launch{device.options, device.architecture, *kernel->program,
                device.memory, request.labels};
  launch.grid = shape.grid;
  launch.block = shape.block;
  launch.clusterShape = shape.cluster;
  launch.dynamicSharedBytes = shape.dynamicSharedBytes;
  launch.isExplicitCluster = request.configuration.isExplicitCluster;
  launch.maxResidentClusters = request.configuration.maxResidentClusters;
  launch.entryRegisters = kernel->getEntryRegisters();
  launch.parameters.space = Space::Param;
  launch.parameters.base = parameterBase;
  if (!launch.parameters.allocate(request.parameters.size(), false))
    return CUDA_ERROR_OUT_OF_MEMORY;
  llvm::copy(request.parameters, launch.parameters.data);

  // Only a whole program says whether its launches are cooperative.
  if (device.options.monitor && !request.configuration.isCooperative)
    forbidGridBarrier(launch);
  device.microseconds += launchMicroseconds;
  return device.options.monitor
             ? runMonitored(device, *kernel, launch, shape, running)
             : runAndKeepResults(device, *kernel, launch, running);
}

/// Hands the launches that may be running from each launch on to the next. They
/// are dropped as soon as no launch can overlap them, in a graph too.
static CUresult enqueue(Device &device, CUstream handle, Request request) {
  uint64_t stream = device.findStream(handle)->id;
  std::shared_ptr<RunningLaunches> before;
  if (auto it = device.running.find(stream);
      it != device.running.end() && request.configuration.mayOverlap)
    before = it->second;
  auto after = std::make_shared<RunningLaunches>();
  CUresult result =
      device.enqueue(handle, [&device, request = std::move(request), before,
                              next = std::weak_ptr(after)] {
        RunningLaunches running;
        if (before)
          running = std::exchange(*before, {});
        CUresult code = run(device, request, running);
        if (std::shared_ptr<RunningLaunches> kept = next.lock())
          *kept = std::move(running);
        return code;
      });
  device.running[stream] = std::move(after);
  return result;
}

/// A program that ignores the code would otherwise pass with nothing run.
static void reportRefusal(Device &device, const Kernel *kernel) {
  // The kernel may be missing because the emulator could not load it.
  if (!device.options.monitor || (!kernel && device.hasLeftWorkUndone))
    return;
  Location location;
  if (kernel) {
    const Program &program = *kernel->program;
    location = program.code.empty() || !program.code.front().statement
                   ? locateEntry(program)
                   : locate(program, program.code.front());
  }
  device.report(makeFinding(
      FindingKind::InvalidOperand,
      {location, "a GPU refuses this launch: " + device.lastRefusal}));
}

/// Checks a launch, and fills in the request.
static CUresult prepare(Device &device, const Kernel *kernel,
                        const CUlaunchConfig *config, void **parameters,
                        void **extra, Request &request) {
  if (!kernel || !config)
    return device.refuseHandle("function");
  if (!device.findStream(config->hStream))
    return device.refuseHandle("stream");
  if (CUresult result =
          configure(device, *kernel, *config, request.configuration))
    return result;
  return packParameters(device, *kernel->program, parameters, extra,
                        request.parameters);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function,
                          void **parameters, void **extra) {
  Request request{.function = function,
                  .labels = std::exchange(getPendingLabels(), {})};
  return inContext([&](Device &device) {
    const Kernel *kernel = device.findKernel(function);
    if (CUresult result =
            prepare(device, kernel, config, parameters, extra, request)) {
      reportRefusal(device, kernel);
      return result;
    }
    return enqueue(device, config->hStream, std::move(request));
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY,
                        unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream,
                        void **parameters, void **extra) {
  CUlaunchConfig config = {gridX,  gridY,  gridZ,       blockX,
                           blockY, blockZ, sharedBytes, stream};
  return cuLaunchKernelEx(&config, function, parameters, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned gridX,
                                   unsigned gridY, unsigned gridZ,
                                   unsigned blockX, unsigned blockY,
                                   unsigned blockZ, unsigned sharedBytes,
                                   CUstream stream, void **parameters) {
  CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE};
  attribute.value.cooperative = 1;
  CUlaunchConfig config = {gridX,  gridY,       gridZ,  blockX,     blockY,
                           blockZ, sharedBytes, stream, &attribute, 1};
  return cuLaunchKernelEx(&config, function, parameters, nullptr);
}
