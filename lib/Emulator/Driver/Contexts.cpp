//===- Contexts.cpp - Calls about contexts --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"

using namespace truchet::emulator;

static CUcontext wrap(Context &context) {
  return reinterpret_cast<CUcontext>(&context);
}

/// Null stands for the current one.
static CUresult onContext(CUcontext handle,
                          llvm::function_ref<CUresult(Context &)> call) {
  if (!handle)
    cuCtxGetCurrent(&handle);
  auto *context = reinterpret_cast<Context *>(handle);
  if (!context)
    return CUDA_ERROR_INVALID_CONTEXT;
  std::lock_guard lock(context->device.mutex);
  return context->isDestroyed ? CUDA_ERROR_CONTEXT_IS_DESTROYED
                              : call(*context);
}

//===----------------------------------------------------------------------===//
// The primary context, which lives as long as its device
//===----------------------------------------------------------------------===//

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice ordinal) {
  return onDevice(ordinal, [&](Device &device) {
    return give(context, wrap(device.primaryContext));
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
  return ordinal ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

/// Frees the memory. Modules and streams stay.
CUresult cuDevicePrimaryCtxReset(CUdevice ordinal) {
  return onDevice(ordinal, [](Device &device) {
    device.allocations.clear();
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice ordinal, unsigned flags) {
  return onDevice(ordinal, [&](Device &device) {
    return give(&device.primaryContext.flags, flags);
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags,
                                    int *isActive) {
  return onDevice(ordinal, [&](Device &device) {
    give(flags, device.primaryContext.flags);
    return give(isActive, 1);
  });
}

//===----------------------------------------------------------------------===//
// Other contexts, and the current one
//===----------------------------------------------------------------------===//

CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *, unsigned flags,
                     CUdevice ordinal) {
  return onDevice(ordinal, [&](Device &device) {
    if (!context)
      return CUDA_ERROR_INVALID_VALUE;
    device.otherContexts.push_back({device, ++device.lastId, flags});
    *context = wrap(device.otherContexts.back());
    return cuCtxPushCurrent(*context);
  });
}

CUresult cuCtxDestroy(CUcontext handle) {
  return onContext(handle, [&](Context &context) {
    if (!handle || &context == &context.device.primaryContext)
      return CUDA_ERROR_INVALID_CONTEXT;
    context.isDestroyed = true;
    llvm::erase(Device::getContextStack(), &context);
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  std::vector<Context *> &stack = Device::getContextStack();
  return give(context, stack.empty() ? nullptr : wrap(*stack.back()));
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (!context)
    return CUDA_ERROR_INVALID_CONTEXT;
  Device::getContextStack().push_back(reinterpret_cast<Context *>(context));
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  if (Device::getContextStack().empty())
    return CUDA_ERROR_INVALID_CONTEXT;
  cuCtxGetCurrent(context);
  Device::getContextStack().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  cuCtxPopCurrent(nullptr);
  return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
  return onContext(handle, [](Context &context) {
    Device &device = context.device;
    device.running.clear();
    if (device.captures.empty())
      return CUDA_SUCCESS;
    return device.invalidate(*device.captures.front(),
                             "cannot wait for a device during a capture");
  });
}

CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

//===----------------------------------------------------------------------===//
// Properties
//===----------------------------------------------------------------------===//

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext handle) {
  return onContext(handle, [&](Context &) { return give(device, 0); });
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return cuCtxGetDevice_v2(device, nullptr);
}

CUresult cuCtxGetId(CUcontext handle, unsigned long long *id) {
  return onContext(handle,
                   [&](Context &context) { return give(id, context.id); });
}

CUresult cuCtxGetFlags(unsigned *flags) {
  return onContext(
      nullptr, [&](Context &context) { return give(flags, context.flags); });
}

CUresult cuCtxGetApiVersion(CUcontext handle, unsigned *version) {
  // The interface of contexts last changed in CUDA 3.2.
  return onContext(handle, [&](Context &) { return give(version, 3020); });
}

CUresult cuCtxSetCacheConfig(CUfunc_cache) { return inContext(succeed); }

CUresult cuCtxGetCacheConfig(CUfunc_cache *config) {
  return inContext(
      [&](Device &) { return give(config, CU_FUNC_CACHE_PREFER_NONE); });
}

/// A limit is only kept. The emulator's own do not depend on it.
CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  return inContext([&](Device &device) {
    return limit < CU_LIMIT_MAX ? give(&device.limits[limit], value)
                                : CUDA_ERROR_UNSUPPORTED_LIMIT;
  });
}

static size_t getDefault(CUlimit limit) {
  switch (limit) {
  case CU_LIMIT_STACK_SIZE:
    return 1 << 10;
  case CU_LIMIT_PRINTF_FIFO_SIZE:
    return 1 << 20;
  case CU_LIMIT_MALLOC_HEAP_SIZE:
    return 8 << 20;
  default:
    return 0;
  }
}

CUresult cuCtxGetLimit(size_t *value, CUlimit limit) {
  return inContext([&](Device &device) {
    if (limit >= CU_LIMIT_MAX)
      return CUDA_ERROR_UNSUPPORTED_LIMIT;
    auto it = device.limits.find(limit);
    return give(value,
                it == device.limits.end() ? getDefault(limit) : it->second);
  });
}
