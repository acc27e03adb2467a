//===- Devices.cpp - The runtime's device ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Forward.h"

#include <cstring>

using namespace truchet;
using namespace truchet::stand_in;

CUresult stand_in::ensureContext() {
  CUcontext context = nullptr;
  if (CUresult result = cuCtxGetCurrent(&context); result || context)
    return result;
  if (CUresult result = cuDevicePrimaryCtxRetain(&context, 0))
    return result;
  return cuCtxSetCurrent(context);
}

//===----------------------------------------------------------------------===//
// Versions, and the driver's calls
//===----------------------------------------------------------------------===//

cudaError_t cudaDriverGetVersion(int *version) {
  return record(cuDriverGetVersion(version));
}

cudaError_t cudaRuntimeGetVersion(int *version) {
  return give(version, CUDART_VERSION);
}

cudaError_t
cudaGetDriverEntryPointByVersion(const char *name, void **address,
                                 unsigned version, unsigned long long flags,
                                 cudaDriverEntryPointQueryResult *status) {
  return forward(cuGetProcAddress, name, address, version, flags, status);
}

cudaError_t cudaGetDriverEntryPoint(const char *name, void **address,
                                    unsigned long long flags,
                                    cudaDriverEntryPointQueryResult *status) {
  return cudaGetDriverEntryPointByVersion(name, address, CUDART_VERSION, flags,
                                          status);
}

// From cuda_profiler_api.h. No profiler is listening.
extern "C" cudaError_t cudaProfilerStart() { return cudaSuccess; }
extern "C" cudaError_t cudaProfilerStop() { return cudaSuccess; }

//===----------------------------------------------------------------------===//
// The current device
//===----------------------------------------------------------------------===//

cudaError_t cudaGetDeviceCount(int *count) {
  give(count, 0);
  CUresult result = cuInit(0);
  return record(result ? result : cuDeviceGetCount(count));
}

cudaError_t cudaGetDevice(int *device) {
  return record(cuDeviceGet(device, 0));
}

cudaError_t cudaSetDevice(int device) {
  return forward(cuDeviceGet, &device, device);
}

cudaError_t cudaInitDevice(int device, unsigned, unsigned) {
  return record(cuDeviceGet(&device, device));
}

cudaError_t cudaChooseDevice(int *device, const cudaDeviceProp *) {
  return cudaGetDevice(device);
}

cudaError_t cudaDeviceSynchronize() { return forward(cuCtxSynchronize); }

cudaError_t cudaDeviceReset() { return forward(cuDevicePrimaryCtxReset, 0); }

cudaError_t cudaSetDeviceFlags(unsigned flags) {
  return forward(cuDevicePrimaryCtxSetFlags, 0, flags);
}

cudaError_t cudaGetDeviceFlags(unsigned *flags) {
  return forward(cuCtxGetFlags, flags);
}

cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  return forward(cuCtxSetLimit, limit, value);
}

cudaError_t cudaDeviceGetLimit(size_t *value, cudaLimit limit) {
  return forward(cuCtxGetLimit, value, limit);
}

cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache config) {
  return forward(cuCtxSetCacheConfig, config);
}

cudaError_t cudaDeviceGetCacheConfig(cudaFuncCache *config) {
  return forward(cuCtxGetCacheConfig, config);
}

//===----------------------------------------------------------------------===//
// Properties
//===----------------------------------------------------------------------===//

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute,
                                   int device) {
  return forward(cuDeviceGetAttribute, value, attribute, device);
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) {
  return forward(cuDeviceCanAccessPeer, can, device, peer);
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int length, int device) {
  return forward(cuDeviceGetPCIBusId, id, length, device);
}

/// The fields that are left out are 0, as their attributes are.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
  if (cudaError_t error = give(properties, cudaDeviceProp()))
    return error;
  cudaDeviceProp &result = *properties;
  if (CUresult failure =
          cuDeviceGetName(result.name, sizeof result.name, device))
    return record(failure);
  cuDeviceGetUuid(&result.uuid, device);
  cuDeviceTotalMem(&result.totalGlobalMem, device);
  auto get = [&](CUdevice_attribute attribute) {
    int value = 0;
    cuDeviceGetAttribute(&value, attribute, device);
    return value;
  };
#define TRUCHET_FIELD(field, attribute)                                        \
  result.field = get(CU_DEVICE_ATTRIBUTE_##attribute)
  TRUCHET_FIELD(asyncEngineCount, ASYNC_ENGINE_COUNT);
  TRUCHET_FIELD(canMapHostMemory, CAN_MAP_HOST_MEMORY);
  TRUCHET_FIELD(canUseHostPointerForRegisteredMem,
                CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
  TRUCHET_FIELD(clusterLaunch, CLUSTER_LAUNCH);
  TRUCHET_FIELD(concurrentKernels, CONCURRENT_KERNELS);
  TRUCHET_FIELD(concurrentManagedAccess, CONCURRENT_MANAGED_ACCESS);
  TRUCHET_FIELD(cooperativeLaunch, COOPERATIVE_LAUNCH);
  TRUCHET_FIELD(globalL1CacheSupported, GLOBAL_L1_CACHE_SUPPORTED);
  TRUCHET_FIELD(hostRegisterReadOnlySupported,
                READ_ONLY_HOST_REGISTER_SUPPORTED);
  TRUCHET_FIELD(hostRegisterSupported, HOST_REGISTER_SUPPORTED);
  TRUCHET_FIELD(l2CacheSize, L2_CACHE_SIZE);
  TRUCHET_FIELD(localL1CacheSupported, LOCAL_L1_CACHE_SUPPORTED);
  TRUCHET_FIELD(major, COMPUTE_CAPABILITY_MAJOR);
  TRUCHET_FIELD(managedMemory, MANAGED_MEMORY);
  TRUCHET_FIELD(maxBlocksPerMultiProcessor, MAX_BLOCKS_PER_MULTIPROCESSOR);
  TRUCHET_FIELD(maxGridSize[0], MAX_GRID_DIM_X);
  TRUCHET_FIELD(maxGridSize[1], MAX_GRID_DIM_Y);
  TRUCHET_FIELD(maxGridSize[2], MAX_GRID_DIM_Z);
  TRUCHET_FIELD(maxThreadsDim[0], MAX_BLOCK_DIM_X);
  TRUCHET_FIELD(maxThreadsDim[1], MAX_BLOCK_DIM_Y);
  TRUCHET_FIELD(maxThreadsDim[2], MAX_BLOCK_DIM_Z);
  TRUCHET_FIELD(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK);
  TRUCHET_FIELD(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR);
  TRUCHET_FIELD(memPitch, MAX_PITCH);
  TRUCHET_FIELD(memoryBusWidth, GLOBAL_MEMORY_BUS_WIDTH);
  TRUCHET_FIELD(memoryPoolsSupported, MEMORY_POOLS_SUPPORTED);
  TRUCHET_FIELD(minor, COMPUTE_CAPABILITY_MINOR);
  TRUCHET_FIELD(multiProcessorCount, MULTIPROCESSOR_COUNT);
  TRUCHET_FIELD(regsPerBlock, MAX_REGISTERS_PER_BLOCK);
  TRUCHET_FIELD(regsPerMultiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR);
  TRUCHET_FIELD(reservedSharedMemPerBlock, RESERVED_SHARED_MEMORY_PER_BLOCK);
  TRUCHET_FIELD(sharedMemPerBlock, MAX_SHARED_MEMORY_PER_BLOCK);
  TRUCHET_FIELD(sharedMemPerBlockOptin, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  TRUCHET_FIELD(sharedMemPerMultiprocessor,
                MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  TRUCHET_FIELD(streamPrioritiesSupported, STREAM_PRIORITIES_SUPPORTED);
  TRUCHET_FIELD(textureAlignment, TEXTURE_ALIGNMENT);
  TRUCHET_FIELD(totalConstMem, TOTAL_CONSTANT_MEMORY);
  TRUCHET_FIELD(unifiedAddressing, UNIFIED_ADDRESSING);
  TRUCHET_FIELD(warpSize, WARP_SIZE);
#undef TRUCHET_FIELD
  return cudaSuccess;
}
