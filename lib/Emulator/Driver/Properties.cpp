//===- Properties.cpp - Calls that describe the device --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace truchet::emulator;

CUresult cuInit(unsigned flags) {
  if (flags)
    return CUDA_ERROR_INVALID_VALUE;
  return Device::getSystemEmulator ? onDevice(0, succeed) : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  return give(version, CUDA_VERSION);
}

CUresult cuDeviceGetCount(int *count) {
  return give(count, Device::getFirst() ? 1 : 0);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return onDevice(ordinal, [&](Device &) { return give(device, ordinal); });
}

static CUresult giveText(char *result, int length, const std::string &text) {
  if (!result || length < 1)
    return CUDA_ERROR_INVALID_VALUE;
  std::snprintf(result, length, "%s", text.c_str());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice ordinal) {
  return onDevice(ordinal, [&](Device &device) {
    return giveText(name, length,
                    "Truchet emulator (" + device.options.arch + ")");
  });
}

CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice ordinal) {
  return onDevice(
      ordinal, [&](Device &) { return giveText(id, length, "0000:00:00.0"); });
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice ordinal) {
  return onDevice(ordinal, [&](Device &device) {
    CUuuid own = {};
    giveText(own.bytes, sizeof own.bytes, "truchet " + device.options.arch);
    return give(uuid, own);
  });
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice ordinal) {
  return onDevice(ordinal, [&](Device &device) {
    return give(bytes, device.options.limits.deviceBytes);
  });
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice ordinal, CUdevice peer) {
  return onDevice(ordinal | peer, [&](Device &) { return give(can, 0); });
}

/// Those that no case names are features that the emulator lacks, or its place
/// on the bus, and are 0.
static int getAttribute(const Device &device, CUdevice_attribute attribute) {
  const Architecture &chip = device.architecture;
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return chip.sm / 10;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return chip.sm % 10;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return device.options.sms;
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    return warpSize;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    return maxThreadsPerCta;
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
    return largestBlock[attribute - CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X];
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
    return largestGrid[attribute - CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X];
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
    return chip.threadsPerSm;
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
    return chip.ctasPerSm;
  case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
  case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
    return registersPerSm;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
    return sharedBytesWithoutOptIn;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return chip.sharedBytesPerCta;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
    return chip.sharedBytesPerSm;
  case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK:
    return reservedSharedBytes;
  case CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY:
    return 64 << 10;
  case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
    return INT32_MAX;
  case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT:
    return pitchAlignment;

  // Programs divide by these, so they are an H100's, whatever the chip.
  case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    return 1'980'000;
  case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
    return 2'619'000;
  case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
    return 5120;
  case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
    return 50 << 20;
  case CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO:
    return 2;

  case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    return device.options.monitor != nullptr;
  case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
  case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
  case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
  case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
  case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
  case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
  case CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_GPU_OVERLAP:
  case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
  case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    return 1;
  default:
    return 0;
  }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                              CUdevice ordinal) {
  return onDevice(ordinal, [&](Device &device) {
    if (attribute < 1 || attribute >= CU_DEVICE_ATTRIBUTE_MAX)
      return device.refuse(
          llvm::formatv("there is no device attribute {0}", int(attribute)));
    return give(value, getAttribute(device, attribute));
  });
}

CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice ordinal) {
  if (CUresult result = cuDeviceGetAttribute(
          major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, ordinal))
    return result;
  return cuDeviceGetAttribute(
      minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, ordinal);
}
