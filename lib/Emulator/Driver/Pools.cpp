//===- Pools.cpp - Calls about memory pools -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A device has one pool, which keeps nothing: each block is an allocation of
// its own, so that the checker knows its bounds.
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"

using namespace truchet::emulator;

static CUmemoryPool getPool(Device &device) {
  return reinterpret_cast<CUmemoryPool>(&device.poolSettings);
}

static CUresult onPool(CUmemoryPool pool, Call call) {
  return onDevice(0, [&](Device &device) {
    return pool == getPool(device) ? call(device)
                                   : device.refuseHandle("memory pool");
  });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice ordinal) {
  return onDevice(ordinal,
                  [&](Device &device) { return give(pool, getPool(device)); });
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice ordinal) {
  return cuDeviceGetDefaultMemPool(pool, ordinal);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size,
                                 CUmemoryPool pool, CUstream stream) {
  return onPool(
      pool, [&](Device &) { return cuMemAllocAsync(address, size, stream); });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t) {
  return onPool(pool, succeed);
}

/// The others have 64 bits.
static bool isInt(CUmemPool_attribute attribute) {
  return attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute,
                               void *value) {
  return onPool(pool, [&](Device &device) {
    if (!value)
      return CUDA_ERROR_INVALID_VALUE;
    return give(&device.poolSettings[attribute],
                isInt(attribute) ? *static_cast<int *>(value)
                                 : *static_cast<uint64_t *>(value));
  });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute,
                               void *value) {
  return onPool(pool, [&](Device &device) {
    uint64_t setting = device.poolSettings[attribute];
    return isInt(attribute) ? give(static_cast<int *>(value), setting)
                            : give(static_cast<uint64_t *>(value), setting);
  });
}
