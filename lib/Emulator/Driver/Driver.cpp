//===- Driver.cpp - The emulator's table of calls -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each call is a function here with the driver's name, less its `cu`, and with
// the device of the current context before its parameters.
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"
#include "Machine/Addressing.h"
#include "Machine/TensorMap.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

template <auto Call>
struct OnCurrentDevice;

template <typename... Parameters, CUresult (*Call)(Device &, Parameters...)>
struct OnCurrentDevice<Call> {
  static CUresult call(Parameters... parameters) {
    std::vector<Device *> &stack = Device::getContextStack();
    return stack.empty() ? CUDA_ERROR_INVALID_CONTEXT
                         : Call(*stack.back(), parameters...);
  }
};

template <typename T, typename Value>
static CUresult give(T *result, Value value) {
  if (!result)
    return CUDA_ERROR_INVALID_VALUE;
  *result = value;
  return CUDA_SUCCESS;
}

//===----------------------------------------------------------------------===//
// Errors, devices and contexts
//===----------------------------------------------------------------------===//

template <bool WantsName>
static CUresult describeError(CUresult error, const char **text) {
#define TRUCHET_ERROR(name, description)                                       \
  case name:                                                                   \
    return give(text, WantsName ? #name : (description))
  switch (error) {
    TRUCHET_ERROR(CUDA_SUCCESS, "no error");
    TRUCHET_ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument");
    TRUCHET_ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
    TRUCHET_ERROR(CUDA_ERROR_INVALID_DEVICE, "no such device");
    TRUCHET_ERROR(CUDA_ERROR_INVALID_IMAGE, "the image is not PTX");
    TRUCHET_ERROR(CUDA_ERROR_INVALID_CONTEXT, "no current context");
    TRUCHET_ERROR(CUDA_ERROR_INVALID_PTX, "the PTX cannot be loaded");
    TRUCHET_ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid handle");
    TRUCHET_ERROR(CUDA_ERROR_NOT_FOUND, "no such name");
    TRUCHET_ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "access out of bounds");
    TRUCHET_ERROR(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "beyond a limit");
    TRUCHET_ERROR(CUDA_ERROR_LAUNCH_TIMEOUT, "the kernel hangs");
    TRUCHET_ERROR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
                  "the memory is already registered");
    TRUCHET_ERROR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
                  "the memory is not registered");
    TRUCHET_ERROR(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access");
    TRUCHET_ERROR(CUDA_ERROR_LAUNCH_FAILED, "the kernel is at fault");
    TRUCHET_ERROR(CUDA_ERROR_NOT_SUPPORTED, "not modelled");
    TRUCHET_ERROR(CUDA_ERROR_INVALID_CLUSTER_SIZE, "invalid cluster size");
  default:
    give(text, nullptr);
    return CUDA_ERROR_INVALID_VALUE;
  }
#undef TRUCHET_ERROR
}

static CUresult deviceGetName(Device &device, char *name, int length,
                              CUdevice ordinal) {
  if (ordinal)
    return CUDA_ERROR_INVALID_DEVICE;
  if (!name || length < 1)
    return CUDA_ERROR_INVALID_VALUE;
  std::snprintf(name, length, "Truchet emulator (%s)",
                device.options.arch.c_str());
  return CUDA_SUCCESS;
}

static CUresult deviceGetAttribute(Device &device, int *value,
                                   CUdevice_attribute attribute,
                                   CUdevice ordinal) {
  if (ordinal)
    return CUDA_ERROR_INVALID_DEVICE;
  const Architecture &chip = device.architecture;
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return give(value, chip.sm / 10);
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return give(value, chip.sm % 10);
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return give(value, device.options.sms);
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    return give(value, warpSize);
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    return give(value, maxThreadsPerCta);
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
    return give(value, chip.threadsPerSm);
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
    return give(value, chip.ctasPerSm);
  case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
  case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
    return give(value, registersPerSm);
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
    return give(value, 48 << 10);
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return give(value, chip.sharedBytesPerCta);
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
    return give(value, chip.sharedBytesPerSm);
  case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK:
    return give(value, reservedSharedBytes);
  case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
  case CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    return give(value, 1);
  default:
    return device.refuse(
        formatv("device attribute {0} is not modelled", int(attribute)));
  }
}

static CUresult devicePrimaryCtxRetain(Device &device, CUcontext *context,
                                       CUdevice ordinal) {
  return ordinal ? CUDA_ERROR_INVALID_DEVICE
                 : give(context, reinterpret_cast<CUcontext>(&device));
}

static CUresult ctxGetCurrent(CUcontext *context) {
  std::vector<Device *> &stack = Device::getContextStack();
  return give(context, reinterpret_cast<CUcontext>(
                           stack.empty() ? nullptr : stack.back()));
}

static CUresult ctxPushCurrent(CUcontext context) {
  if (!context)
    return CUDA_ERROR_INVALID_CONTEXT;
  Device::getContextStack().push_back(reinterpret_cast<Device *>(context));
  return CUDA_SUCCESS;
}

static CUresult ctxPopCurrent(Device &, CUcontext *context) {
  ctxGetCurrent(context);
  Device::getContextStack().pop_back();
  return CUDA_SUCCESS;
}

static CUresult ctxSynchronize(Device &) { return CUDA_SUCCESS; }

//===----------------------------------------------------------------------===//
// Memory and streams
//===----------------------------------------------------------------------===//

static CUresult memAlloc(Device &device, CUdeviceptr *address, size_t size) {
  if (!address || !size)
    return device.refuse("cannot allocate 0 bytes");
  Region *region = device.allocate(size);
  if (!region)
    return device.refuse(formatv("cannot allocate {0} bytes with {1} of the "
                                 "limit of {2} in use",
                                 size, device.allocatedBytes,
                                 device.options.limits.deviceBytes),
                         CUDA_ERROR_OUT_OF_MEMORY);
  return give(address, region->base);
}

static CUresult memFree(Device &device, CUdeviceptr address) {
  Place place = device.memory.find(address, 0);
  if (!place.region || place.offset || !place.region->storage ||
      !place.region->name.empty())
    return device.refuse(
        formatv("{0:x} did not come from cuMemAlloc", address));
  device.release(*place.region);
  return CUDA_SUCCESS;
}

static CUresult withRange(Device &device, CUdeviceptr address, size_t size,
                          llvm::function_ref<void(Place)> use) {
  if (!size)
    return CUDA_SUCCESS;
  Place place = device.memory.find(address, size);
  if (!place.region)
    return device.refuse(
        formatv("{0} bytes at {1:x} are not in one allocation", size, address));
  use(place);
  return CUDA_SUCCESS;
}

static CUresult memcpyHtoD(Device &device, CUdeviceptr to, const void *from,
                           size_t size) {
  if (size && !from)
    return device.refuse("the source is null");
  return withRange(device, to, size, [&](Place place) {
    std::memmove(place.getData(), from, size);
    if (place.getTags())
      std::memset(place.getTags(), Defined, size);
  });
}

static CUresult memcpyDtoH(Device &device, void *to, CUdeviceptr from,
                           size_t size) {
  if (size && !to)
    return device.refuse("the destination is null");
  return withRange(device, from, size, [&](Place place) {
    std::memmove(to, place.getData(), size);
  });
}

static CUresult streamSynchronize(Device &device, CUstream stream) {
  return device.isStream(stream)
             ? CUDA_SUCCESS
             : device.refuse("no such stream", CUDA_ERROR_INVALID_HANDLE);
}

static CUresult memsetD8Async(Device &device, CUdeviceptr to,
                              unsigned char value, size_t size,
                              CUstream stream) {
  if (CUresult result = streamSynchronize(device, stream))
    return result;
  return withRange(device, to, size,
                   [&](Place place) { fillBytes(place, value, size); });
}

/// The registered range that starts last before `end`.
static Region *findRegistered(Device &device, uintptr_t end) {
  auto it = device.registered.lower_bound(end);
  return it == device.registered.begin() ? nullptr : std::prev(it)->second;
}

static CUresult memHostRegister(Device &device, void *host, size_t size,
                                unsigned flags) {
  auto start = reinterpret_cast<uintptr_t>(host);
  if (!host || !size || flags > 15)
    return device.refuse(
        "the range to register is empty, or a flag is unknown");
  Region *before = findRegistered(device, start + size);
  if (before &&
      reinterpret_cast<uintptr_t>(before->data) + before->size > start)
    return device.refuse("the range overlaps one that is registered",
                         CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  Region *region = device.memory.map(host, size);
  if (!region)
    return device.refuse(formatv("cannot map {0} bytes", size),
                         CUDA_ERROR_OUT_OF_MEMORY);
  if (flags & CU_MEMHOSTREGISTER_READ_ONLY)
    region->space = Space::Const;
  device.registered[start] = region;
  return CUDA_SUCCESS;
}

static CUresult memHostUnregister(Device &device, void *host) {
  auto it = device.registered.find(reinterpret_cast<uintptr_t>(host));
  if (it == device.registered.end())
    return device.refuse("no registered range starts at the address",
                         CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  device.release(*it->second);
  device.registered.erase(it);
  return CUDA_SUCCESS;
}

static CUresult memHostGetDevicePointer(Device &device, CUdeviceptr *address,
                                        void *host, unsigned flags) {
  auto at = reinterpret_cast<uintptr_t>(host);
  Region *region = findRegistered(device, at + 1);
  uint64_t offset = region ? at - reinterpret_cast<uintptr_t>(region->data) : 0;
  if (flags || !region || offset >= region->size)
    return device.refuse("the address is not registered, or flags are not 0");
  return give(address, region->base + offset);
}

static CUresult streamCreate(Device &device, CUstream *stream, unsigned flags) {
  if (!stream || flags > CU_STREAM_NON_BLOCKING)
    return device.refuse("unknown flags for a stream");
  return give(stream,
              reinterpret_cast<CUstream>(&device.streams.emplace_back()));
}

static CUresult streamDestroy(Device &device, CUstream stream) {
  return device.streams.remove_if([&](char &each) {
    return reinterpret_cast<CUstream>(&each) == stream;
  })
             ? CUDA_SUCCESS
             : device.refuse("no such stream", CUDA_ERROR_INVALID_HANDLE);
}

//===----------------------------------------------------------------------===//
// Modules and kernels
//===----------------------------------------------------------------------===//

static CUresult moduleLoadDataEx(Device &device, CUmodule *module,
                                 const void *image, unsigned numOptions,
                                 CUjit_option *options, void **values) {
  if (!module || !image || (numOptions && (!options || !values)))
    return device.refuse("the module, the image or the options are null");
  CUresult result = device.loadModule(module, static_cast<const char *>(image));
  char *log = nullptr;
  size_t logSize = 0;
  for (unsigned index = 0; index < numOptions; ++index)
    if (options[index] == CU_JIT_ERROR_LOG_BUFFER)
      log = static_cast<char *>(values[index]);
    else if (options[index] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
      logSize = unsigned(reinterpret_cast<uintptr_t>(values[index]));
  if (log)
    std::snprintf(log, logSize, "%s", result ? device.lastRefusal.c_str() : "");
  return result;
}

static CUresult moduleUnload(Device &device, CUmodule module) {
  return device.unloadModule(module);
}

static CUresult moduleGetFunction(Device &device, CUfunction *function,
                                  CUmodule handle, const char *name) {
  LoadedModule *module = device.find(handle);
  if (!module || !name)
    return device.refuse("no such module", CUDA_ERROR_INVALID_HANDLE);
  auto it = module->kernels.find(name);
  if (it == module->kernels.end())
    return device.refuse(formatv("the module has no entry '{0}'", name),
                         CUDA_ERROR_NOT_FOUND);
  return give(function, reinterpret_cast<CUfunction>(&it->second));
}

static CUresult refuseFunction(Device &device) {
  return device.refuse("no such function", CUDA_ERROR_INVALID_HANDLE);
}

static CUresult funcGetAttribute(Device &device, int *value,
                                 CUfunction_attribute attribute,
                                 CUfunction function) {
  Kernel *kernel = device.find(function);
  if (!kernel)
    return refuseFunction(device);
  const Program &program = *kernel->program;
  switch (attribute) {
  case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    return give(value, kernel->getMaxThreads());
  case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
    return give(value, program.staticSharedBytes);
  case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
    return give(value, program.localBytes);
  case CU_FUNC_ATTRIBUTE_NUM_REGS:
    return give(value, kernel->getEntryRegisters());
  case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
    return give(value, kernel->maxDynamicSharedBytes);
  case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
    return give(value, kernel->allowsLargeClusters);
  case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH:
  case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT:
  case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
    return give(
        value,
        program.entry->requiredCluster.value_or(
            Dim3())[attribute - CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH]);
  default:
    return device.refuse(
        formatv("function attribute {0} is not modelled", int(attribute)));
  }
}

static CUresult funcSetAttribute(Device &device, CUfunction function,
                                 CUfunction_attribute attribute, int value) {
  Kernel *kernel = device.find(function);
  if (!kernel)
    return refuseFunction(device);
  switch (attribute) {
  case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: {
    int64_t used = kernel->program->dynamicSharedOffset;
    if (value < 0 || used + value > device.architecture.sharedBytesPerCta)
      return device.refuse(formatv(
          "{0} bytes of dynamic and {1} of static shared memory are above the "
          "limit of {2} on {3}",
          value, used, device.architecture.sharedBytesPerCta,
          device.options.arch));
    kernel->maxDynamicSharedBytes = value;
    return CUDA_SUCCESS;
  }
  case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
    kernel->allowsLargeClusters = value;
    return CUDA_SUCCESS;
  case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
  case CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
    return CUDA_SUCCESS;
  default:
    return device.refuse(
        formatv("function attribute {0} cannot be set", int(attribute)));
  }
}

static CUresult occupancyMaxActiveBlocks(Device &device, int *count,
                                         CUfunction function, int threads,
                                         size_t dynamicSharedBytes) {
  Kernel *kernel = device.find(function);
  if (!kernel)
    return refuseFunction(device);
  if (threads < 1)
    return device.refuse("a block needs at least one thread");
  return give(count, device.getCtasPerSm(*kernel, threads, dynamicSharedBytes));
}

static CUresult occupancyMaxActiveClusters(Device &device, int *count,
                                           CUfunction function,
                                           const CUlaunchConfig *config) {
  Kernel *kernel = device.find(function);
  if (!kernel || !config)
    return refuseFunction(device);
  Launch launch{device.options, device.architecture, *kernel->program,
                device.memory};
  if (CUresult result = device.configure(*kernel, *config, launch))
    return result;
  return give(count, launch.maxResidentClusters);
}

static CUresult launchKernelEx(Device &device, const CUlaunchConfig *config,
                               CUfunction function, void **parameters,
                               void **extra) {
  Kernel *kernel = device.find(function);
  if (!kernel || !config)
    return refuseFunction(device);
  if (CUresult result = streamSynchronize(device, config->hStream))
    return result;
  return device.launch(*kernel, *config, parameters, extra);
}

static CUresult tensorMapEncodeTiled(
    Device &device, CUtensorMap *result, CUtensorMapDataType type,
    cuuint32_t rank, void *address, const cuuint64_t *extents,
    const cuuint64_t *strides, const cuuint32_t *box,
    const cuuint32_t *elementStrides, CUtensorMapInterleave interleave,
    CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
    CUtensorMapFloatOOBfill fill) {
  // cuda.h and the PTX ISA number three of the types differently.
  static constexpr uint8_t types[] = {0, 1,  2, 3,  4,  5,  6,  7,
                                      9, 10, 8, 11, 12, 13, 14, 15};
  if (!result || reinterpret_cast<uintptr_t>(result) % 64)
    return device.refuse("a tensor map must be aligned to 64 bytes");
  if (rank < 1 || rank > TensorMap::maxRank)
    return device.refuse(formatv("the rank {0} is not between 1 and 5", rank));
  if (!address || !extents || (rank > 1 && !strides) || !box || !elementStrides)
    return device.refuse("the tensor's address or one of its arrays is null");
  if (unsigned(type) >= std::size(types) || unsigned(interleave) > 2 ||
      unsigned(swizzle) > CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B ||
      unsigned(promotion) > CU_TENSOR_MAP_L2_PROMOTION_L2_256B ||
      unsigned(fill) > 1)
    return device.refuse("an enumerator of the tensor map is unknown");
  TensorMap map = {};
  map.address = reinterpret_cast<uintptr_t>(address);
  map.elementType = types[type];
  map.rankLessOne = rank - 1;
  map.interleave = interleave;
  map.swizzle = std::min(swizzle, CU_TENSOR_MAP_SWIZZLE_128B);
  map.swizzleAtomicity = swizzle - map.swizzle;
  map.fillsWithNan = fill;
  map.promotion = promotion;
  for (unsigned dim = 0; dim < rank; ++dim) {
    if ((extents[dim] - 1) >> 32)
      return device.refuse(formatv("the extent {0} of dimension {1} is not "
                                   "between 1 and 2^32",
                                   extents[dim], dim));
    map.extentsLessOne[dim] = extents[dim] - 1;
    map.box[dim] = box[dim];
    map.elementStrides[dim] = elementStrides[dim];
    if (dim)
      map.strides[dim - 1] = strides[dim - 1];
  }
  if (llvm::Error error = map.verify())
    return device.refuse(llvm::toString(std::move(error)));
  map.encode(result);
  return CUDA_SUCCESS;
}

static CUresult threadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  thread_local CUstreamCaptureMode current = CU_STREAM_CAPTURE_MODE_GLOBAL;
  if (!mode)
    return CUDA_ERROR_INVALID_VALUE;
  std::swap(current, *mode);
  return CUDA_SUCCESS;
}

template <typename... Parameters>
static CUresult notSupported(Parameters...) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

const cuda::Driver &Emulator::getDriver() {
  static const cuda::Driver driver = {
      .cuInit =
          [](unsigned flags) {
            return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
          },
      .cuDriverGetVersion =
          [](int *version) { return give(version, CUDA_VERSION); },
      .cuGetErrorName = describeError<true>,
      .cuGetErrorString = describeError<false>,
      .cuDeviceGetCount = [](int *count) { return give(count, 1); },
      .cuDeviceGet =
          [](CUdevice *device, int ordinal) {
            return ordinal ? CUDA_ERROR_INVALID_DEVICE : give(device, 0);
          },
      .cuDeviceGetName = OnCurrentDevice<deviceGetName>::call,
      .cuDeviceGetAttribute = OnCurrentDevice<deviceGetAttribute>::call,
      .cuDevicePrimaryCtxRetain = OnCurrentDevice<devicePrimaryCtxRetain>::call,
      .cuDevicePrimaryCtxRelease =
          [](CUdevice ordinal) {
            return ordinal ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
          },
      .cuCtxGetCurrent = ctxGetCurrent,
      .cuCtxPushCurrent = ctxPushCurrent,
      .cuCtxPopCurrent = OnCurrentDevice<ctxPopCurrent>::call,
      .cuCtxSynchronize = OnCurrentDevice<ctxSynchronize>::call,
      .cuMemAlloc = OnCurrentDevice<memAlloc>::call,
      .cuMemFree = OnCurrentDevice<memFree>::call,
      .cuMemcpyHtoD = OnCurrentDevice<memcpyHtoD>::call,
      .cuMemcpyDtoH = OnCurrentDevice<memcpyDtoH>::call,
      .cuMemsetD8Async = OnCurrentDevice<memsetD8Async>::call,
      .cuMemHostRegister = OnCurrentDevice<memHostRegister>::call,
      .cuMemHostUnregister = OnCurrentDevice<memHostUnregister>::call,
      .cuMemHostGetDevicePointer =
          OnCurrentDevice<memHostGetDevicePointer>::call,
      .cuStreamCreate = OnCurrentDevice<streamCreate>::call,
      .cuStreamDestroy = OnCurrentDevice<streamDestroy>::call,
      .cuStreamSynchronize = OnCurrentDevice<streamSynchronize>::call,
      // Work is done when its call returns, so there are no graphs or events.
      .cuStreamIsCapturing =
          [](CUstream, CUstreamCaptureStatus *status) {
            return give(status, CU_STREAM_CAPTURE_STATUS_NONE);
          },
      .cuThreadExchangeStreamCaptureMode = threadExchangeStreamCaptureMode,
      .cuStreamWaitEvent = notSupported,
      .cuEventCreate = notSupported,
      .cuEventRecord = notSupported,
      .cuEventDestroy = notSupported,
      .cuModuleLoadDataEx = OnCurrentDevice<moduleLoadDataEx>::call,
      .cuModuleUnload = OnCurrentDevice<moduleUnload>::call,
      .cuModuleGetFunction = OnCurrentDevice<moduleGetFunction>::call,
      .cuFuncGetAttribute = OnCurrentDevice<funcGetAttribute>::call,
      .cuFuncSetAttribute = OnCurrentDevice<funcSetAttribute>::call,
      .cuOccupancyMaxActiveBlocksPerMultiprocessor =
          OnCurrentDevice<occupancyMaxActiveBlocks>::call,
      .cuOccupancyMaxActiveClusters =
          OnCurrentDevice<occupancyMaxActiveClusters>::call,
      .cuTensorMapEncodeTiled = OnCurrentDevice<tensorMapEncodeTiled>::call,
      .cuLaunchKernelEx = OnCurrentDevice<launchKernelEx>::call,
  };
  return driver;
}
