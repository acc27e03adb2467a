//===- Device.cpp - A GPU or an emulator ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Runtime/Device.h"
#include "truchet/Runtime/Failure.h"
#include "truchet/Runtime/Streams.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::runtime;
using Kind = Failure::Kind;

namespace {

/// A target name taken apart: sm_100f has capability 100 and suffix "f".
struct Arch {
  explicit Arch(StringRef name) {
    if (name.consume_front("sm_") && !name.consumeInteger(10, capability))
      suffix = name;
  }
  unsigned capability = 0;
  StringRef suffix;
};

/// A launch configuration, with the attributes that it points to.
struct LaunchConfig : CUlaunchConfig {
  LaunchConfig(const LaunchShape &shape, CUstream stream) : CUlaunchConfig() {
    std::tie(gridDimX, gridDimY, gridDimZ) = std::tuple_cat(shape.grid);
    std::tie(blockDimX, blockDimY, blockDimZ) = std::tuple_cat(shape.block);
    sharedMemBytes = shape.sharedBytes;
    hStream = stream;
    if (shape.cluster != Dim3{1, 1, 1})
      add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {
          shape.cluster[0], shape.cluster[1], shape.cluster[2]};
    if (shape.isDependent)
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
          .programmaticStreamSerializationAllowed = 1;
  }
  LaunchConfig(const LaunchConfig &) = delete;

private:
  CUlaunchAttributeValue &add(CUlaunchAttributeID id) {
    attrs = attributes.data();
    CUlaunchAttribute &attribute = attributes[numAttrs++];
    attribute.id = id;
    return attribute.value;
  }

  std::array<CUlaunchAttribute, 2> attributes = {};
};

} // namespace

/// Hopper, the first with architecture-specific targets.
static constexpr unsigned firstSpecificCapability = 90;
/// Code for Rubin is its family's, though the target's name has no suffix.
static constexpr StringLiteral rubin = "sm_107";
static constexpr unsigned firstClusterCapability = 90;
static constexpr unsigned maxPortableCluster = 8;

static unsigned getVolume(Dim3 extents) {
  return extents[0] * extents[1] * extents[2];
}

bool runtime::runsOn(StringRef arch, StringRef gpuArch) {
  Arch code(arch), gpu(gpuArch);
  if (!code.capability || code.capability > gpu.capability)
    return false;
  if (code.suffix == "a")
    return code.capability == gpu.capability;
  if (code.suffix == "f" || arch == rubin)
    return code.capability / 10 == gpu.capability / 10;
  return code.suffix.empty();
}

std::string runtime::chooseTarget(ArrayRef<std::string> targets,
                                  StringRef wanted) {
  auto rank = [&](StringRef target) {
    Arch code(target);
    return std::tuple(target == wanted, code.capability, code.suffix == "a");
  };
  bool wantsFamily = Arch(wanted).suffix == "f";
  std::string best;
  for (const std::string &target : targets)
    if (runsOn(target, getGpuArch(wanted)) && rank(target) > rank(best) &&
        !(wantsFamily && Arch(target).suffix == "a"))
      best = target;
  return best;
}

std::string runtime::getGpuArch(StringRef arch) {
  Arch code(arch);
  if (!code.capability || !is_contained({"", "a", "f"}, code.suffix))
    return arch.str();
  return formatv("sm_{0}a", std::max(code.capability, firstSpecificCapability));
}

Expected<std::unique_ptr<Device>> Device::open(const cuda::Driver &driver,
                                               int ordinal) {
  std::unique_ptr<Device> device(new Device(driver));
  CUcontext context = nullptr;
  CUresult result = driver.cuDeviceGet(&device->handle, ordinal);
  if (result == CUDA_SUCCESS)
    result = driver.cuDevicePrimaryCtxRetain(&context, device->handle);
  if (Error error = device->check(result, "opening GPU " + Twine(ordinal)))
    return error;
  device->context = context;
  if (Error error = device->queryProperties())
    return error;
  return device;
}

Expected<std::unique_ptr<Device>> Device::openGpu(int ordinal) {
  Expected<const cuda::Driver &> driver = cuda::loadSystemDriver();
  if (!driver)
    return fail(Kind::Driver, toString(driver.takeError()));
  return open(*driver, ordinal);
}

Expected<std::unique_ptr<Device>>
Device::createEmulated(emulator::Options options) {
  std::string wanted = options.arch;
  auto created = emulator::Emulator::create(std::move(options));
  if (!created)
    return fail(Kind::Value, toString(created.takeError()));
  std::unique_ptr<Device> device(new Device(emulator::Emulator::getDriver()));
  device->emulator = std::move(*created);
  device->context = device->emulator->getContext();
  if (Error error = device->queryProperties())
    return error;
  // So that kernels are compiled for the family, and not for its first GPU.
  if (Arch(wanted).suffix == "f")
    device->arch = wanted;
  return device;
}

Device::~Device() {
  if (context && !emulator)
    driver.cuDevicePrimaryCtxRelease(handle);
}

Error Device::queryProperties() {
  Scope scope(*this);
  int major = 0, minor = 0, sms = 0;
  char text[256] = "";
  CUresult result = driver.cuDeviceGetName(text, sizeof text - 1, handle);
  for (auto [value, attribute] :
       {std::pair(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
        std::pair(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        std::pair(&sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)})
    if (result == CUDA_SUCCESS)
      result = driver.cuDeviceGetAttribute(value, attribute, handle);
  capability = 10 * major + minor;
  name = emulator ? "the emulator" : text;
  arch = formatv("sm_{0}{1}", capability,
                 capability >= firstSpecificCapability ? "a" : "");
  smCount = sms;
  return check(result, "querying the device");
}

Device::Scope::Scope(Device &device) : device(device) {
  if (device.emulator)
    device.emulatorMutex.lock();
  // If these fail, so does the next call, which reports it.
  CUcontext current = nullptr;
  device.driver.cuCtxGetCurrent(&current);
  if (current != device.context)
    pushed = device.driver.cuCtxPushCurrent(device.context) == CUDA_SUCCESS;
}

Device::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (pushed)
    device.driver.cuCtxPopCurrent(&popped);
  if (device.emulator)
    device.emulatorMutex.unlock();
}

Error Device::collectResults() {
  emulator::Results fresh = emulator->takeResults();
  append_range(results.findings, fresh.findings);
  append_range(results.counts, fresh.counts);
  emulator::Outcome outcome = fresh.getOutcome();
  if (outcome == emulator::Outcome::Clean)
    return Error::success();
  std::string text;
  raw_string_ostream os(text);
  fresh.print(os);
  return fail(outcome == emulator::Outcome::Faulty      ? Kind::Finding
              : outcome == emulator::Outcome::Malformed ? Kind::MalformedPtx
                                                        : Kind::NotModelled,
              StringRef(text).rtrim('\n'));
}

emulator::Results Device::takeResults() { return std::exchange(results, {}); }

Error Device::check(CUresult result, const Twine &action) {
  if (result == CUDA_SUCCESS)
    return Error::success();
  if (emulator)
    if (Error error = collectResults())
      return error;
  const char *code = nullptr, *meaning = nullptr;
  driver.cuGetErrorName(result, &code);
  driver.cuGetErrorString(result, &meaning);
  StringRef reason = meaning ? meaning : "unknown error";
  if (emulator && !emulator->getLastRefusal().empty())
    reason = emulator->getLastRefusal();
  return fail(Kind::Driver, action + " failed: " + reason + " (" +
                                (code ? Twine(code) : Twine(int(result))) +
                                ")");
}

Expected<CUmodule> Device::loadModule(StringRef moduleName, StringRef codeArch,
                                      const std::string &ptx,
                                      const std::string &cubin) {
  if (!runsOn(codeArch, arch))
    return fail(Kind::Architecture, "'" + moduleName + "' was compiled for " +
                                        codeArch + ", but " + name + " is " +
                                        arch + "; compile it for " + arch);
  CUmodule module = nullptr;
  if (emulator) {
    emulator->setPtxName(moduleName);
  } else if (!cubin.empty() && !driver.isEmulated() &&
             driver.cuModuleLoadDataEx(&module, cubin.data(), 0, nullptr,
                                       nullptr) == CUDA_SUCCESS) {
    return module;
  }

  // A driver that cannot take the cubin may still compile the PTX.
  char log[4096] = "";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER,
                            CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, reinterpret_cast<void *>(sizeof log - 1)};
  CUresult result = driver.cuModuleLoadDataEx(
      &module, ptx.c_str(), std::size(options), options, values);
  if (Error error = check(result, "loading '" + moduleName + "'")) {
    if (result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED ||
        result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
      return fail(Kind::Driver, toString(std::move(error)) +
                                    "; make the same call once before the "
                                    "capture begins");
    if (emulator || !*log)
      return error;
    return fail(Kind::Driver, toString(std::move(error)) + "\n" + log);
  }
  return module;
}

Expected<CUfunction> Device::getFunction(CUmodule module,
                                         const std::string &entry,
                                         const LaunchShape &shape) {
  CUfunction function = nullptr;
  if (Error error =
          check(driver.cuModuleGetFunction(&function, module, entry.c_str()),
                "finding the entry '" + entry + "'"))
    return error;
  if (shape.sharedBytes)
    if (Error error =
            check(driver.cuFuncSetAttribute(
                      function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                      shape.sharedBytes),
                  "giving '" + entry + "' " + Twine(shape.sharedBytes) +
                      " bytes of shared memory"))
      return error;
  if (getVolume(shape.cluster) > maxPortableCluster)
    if (Error error =
            check(driver.cuFuncSetAttribute(
                      function,
                      CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
                  "giving '" + entry + "' a cluster of " +
                      Twine(getVolume(shape.cluster))))
      return error;
  return function;
}

Expected<unsigned> Device::countResidentClusters(CUfunction function,
                                                 const LaunchShape &shape) {
  int count = 0;
  CUresult result;
  if (getVolume(shape.cluster) == 1) {
    result = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
        &count, function, getVolume(shape.block), shape.sharedBytes);
    count *= smCount;
  } else {
    // The grid does not bound the answer, but must hold whole clusters.
    LaunchShape query = shape;
    query.grid = shape.cluster;
    query.grid[0] *= smCount;
    LaunchConfig config(query, nullptr);
    result = driver.cuOccupancyMaxActiveClusters(&count, function, &config);
  }
  if (Error error = check(result, "computing the occupancy"))
    return error;
  return count;
}

Expected<std::vector<unsigned>> Device::countResidentClustersBySize() {
  RelaxedCapture relaxed(driver);
  std::vector<unsigned> counts(maxPortableCluster);
  counts.front() = smCount;
  if (capability < firstClusterCapability)
    return counts;

  // The driver answers only for a kernel. One that takes all the shared memory
  // that it may has its SM to itself.
  int sharedBytes = 0;
  if (Error error = check(
          driver.cuDeviceGetAttribute(
              &sharedBytes,
              CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, handle),
          "querying the device"))
    return error;
  LaunchShape shape{.block = {128, 1, 1}, .sharedBytes = unsigned(sharedBytes)};
  // It stays loaded, since unloading waits for the GPU, which a capture
  // forbids.
  Expected<CUmodule> module = loadModule("empty", "sm_90",
                                         ".version 7.8\n"
                                         ".target sm_90\n"
                                         ".address_size 64\n"
                                         ".visible .entry empty() { ret; }\n",
                                         /*cubin=*/"");
  if (!module)
    return module.takeError();
  Expected<CUfunction> function = getFunction(*module, "empty", shape);
  if (!function)
    return function.takeError();
  for (unsigned size = 2; size <= maxPortableCluster; ++size) {
    shape.cluster[0] = size;
    if (Error error =
            countResidentClusters(*function, shape).moveInto(counts[size - 1]))
      return error;
  }
  return counts;
}

Error Device::launch(CUfunction function, const LaunchShape &shape,
                     void **parameters, CUstream stream) {
  LaunchConfig config(shape, stream);
  if (Error error =
          check(driver.cuLaunchKernelEx(&config, function, parameters, nullptr),
                "the launch"))
    return error;
  return emulator ? collectResults() : Error::success();
}

Allocations::~Allocations() {
  if (addresses.empty())
    return;
  Device::Scope scope(device);
  device.getDriver().cuStreamSynchronize(stream);
  for (CUdeviceptr address : addresses)
    device.getDriver().cuMemFree(address);
}

Expected<CUdeviceptr> Allocations::allocate(size_t bytes) {
  CUdeviceptr address = 0;
  if (!bytes)
    return address;
  if (Error error = device.check(device.getDriver().cuMemAlloc(&address, bytes),
                                 "allocating " + Twine(bytes) + " bytes"))
    return error;
  addresses.push_back(address);
  return address;
}
