//===- Memory.cpp - The runtime's memory ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Forward.h"

using namespace truchet::stand_in;

//===----------------------------------------------------------------------===//
// Allocating. Unlike the driver, the runtime allows a size of 0.
//===----------------------------------------------------------------------===//

cudaError_t cudaMalloc(void **address, size_t size) {
  return size ? forward(cuMemAlloc, address, size) : give(address, nullptr);
}

cudaError_t cudaMallocAsync(void **address, size_t size, cudaStream_t stream) {
  return forward(cuMemAllocAsync, address, size, stream);
}

cudaError_t cudaMallocManaged(void **address, size_t size, unsigned flags) {
  return size ? forward(cuMemAllocManaged, address, size, flags)
              : give(address, nullptr);
}

cudaError_t cudaMallocPitch(void **address, size_t *pitch, size_t width,
                            size_t height) {
  if (!width || !height) {
    give(pitch, 0);
    return give(address, nullptr);
  }
  return forward(cuMemAllocPitch, address, pitch, width, height, sizeof(int));
}

cudaError_t cudaHostAlloc(void **host, size_t size, unsigned flags) {
  return size ? forward(cuMemHostAlloc, host, size, flags)
              : give(host, nullptr);
}

cudaError_t cudaMallocHost(void **host, size_t size) {
  return cudaHostAlloc(host, size, cudaHostAllocDefault);
}

cudaError_t cudaFree(void *address) { return forward(cuMemFree, address); }

cudaError_t cudaFreeAsync(void *address, cudaStream_t stream) {
  return forward(cuMemFreeAsync, address, stream);
}

cudaError_t cudaFreeHost(void *host) { return forward(cuMemFreeHost, host); }

cudaError_t cudaHostRegister(void *host, size_t size, unsigned flags) {
  return forward(cuMemHostRegister, host, size, flags);
}

cudaError_t cudaHostUnregister(void *host) {
  return forward(cuMemHostUnregister, host);
}

cudaError_t cudaHostGetDevicePointer(void **address, void *host,
                                     unsigned flags) {
  return forward(cuMemHostGetDevicePointer, address, host, flags);
}

//===----------------------------------------------------------------------===//
// The pool
//===----------------------------------------------------------------------===//

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) {
  return forward(cuDeviceGetDefaultMemPool, pool, device);
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t *pool, int device) {
  return forward(cuDeviceGetMemPool, pool, device);
}

cudaError_t cudaMallocFromPoolAsync(void **address, size_t size,
                                    cudaMemPool_t pool, cudaStream_t stream) {
  return forward(cuMemAllocFromPoolAsync, address, size, pool, stream);
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t size) {
  return forward(cuMemPoolTrimTo, pool, size);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool,
                                    cudaMemPoolAttr attribute, void *value) {
  return forward(cuMemPoolSetAttribute, pool, attribute, value);
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool,
                                    cudaMemPoolAttr attribute, void *value) {
  return forward(cuMemPoolGetAttribute, pool, attribute, value);
}

//===----------------------------------------------------------------------===//
// Queries and hints
//===----------------------------------------------------------------------===//

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  return forward(cuMemGetInfo, free, total);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *result,
                                     const void *address) {
  if (cudaError_t error = give(result, cudaPointerAttributes()))
    return error;
  int isManaged = 0;
  CUpointer_attribute attributes[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
      CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER,
      CU_POINTER_ATTRIBUTE_IS_MANAGED};
  void *values[] = {&result->type, &result->device,
                    static_cast<void *>(&result->devicePointer),
                    static_cast<void *>(&result->hostPointer), &isManaged};
  cudaError_t error =
      forward(cuPointerGetAttributes, sizeof values / sizeof(void *),
              attributes, values, address);
  if (isManaged)
    result->type = cudaMemoryTypeManaged;
  return error;
}

static CUmemLocation convert(cudaMemLocation location) {
  return {static_cast<CUmemLocationType>(location.type), location.id};
}

cudaError_t cudaMemPrefetchAsync(const void *address, size_t size,
                                 cudaMemLocation location, unsigned flags,
                                 cudaStream_t stream) {
  return forward(cuMemPrefetchAsync, address, size, convert(location), flags,
                 stream);
}

cudaError_t cudaMemAdvise(const void *address, size_t size,
                          cudaMemoryAdvise advice, cudaMemLocation location) {
  return forward(cuMemAdvise, address, size, advice, convert(location));
}

//===----------------------------------------------------------------------===//
// Copies and fills
//===----------------------------------------------------------------------===//

cudaError_t cudaMemcpy2DAsync(void *to, size_t toPitch, const void *from,
                              size_t fromPitch, size_t width, size_t height,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  if (unsigned(kind) > cudaMemcpyDefault)
    return record(cudaErrorInvalidMemcpyDirection);
  auto getType = [&](cudaMemcpyKind ifOnlyThisEnd) {
    return kind == ifOnlyThisEnd || kind == cudaMemcpyDeviceToDevice
               ? CU_MEMORYTYPE_DEVICE
               : CU_MEMORYTYPE_UNIFIED;
  };
  CUDA_MEMCPY2D plan = {.srcMemoryType = getType(cudaMemcpyDeviceToHost),
                        .srcDevice = reinterpret_cast<uintptr_t>(from),
                        .srcPitch = fromPitch,
                        .dstMemoryType = getType(cudaMemcpyHostToDevice),
                        .dstDevice = reinterpret_cast<uintptr_t>(to),
                        .dstPitch = toPitch,
                        .WidthInBytes = width,
                        .Height = height};
  return forward(cuMemcpy2DAsync, &plan, stream);
}

cudaError_t cudaMemcpy2D(void *to, size_t toPitch, const void *from,
                         size_t fromPitch, size_t width, size_t height,
                         cudaMemcpyKind kind) {
  return cudaMemcpy2DAsync(to, toPitch, from, fromPitch, width, height, kind);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, size, from, size, size, 1, kind, stream);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size,
                       cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, size, kind);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size,
                            cudaStream_t stream) {
  return forward(cuMemsetD8Async, to, value, size, stream);
}

cudaError_t cudaMemset(void *to, int value, size_t size) {
  return cudaMemsetAsync(to, value, size);
}

cudaError_t cudaMemset2DAsync(void *to, size_t pitch, int value, size_t width,
                              size_t height, cudaStream_t stream) {
  return forward(cuMemsetD2D8Async, to, pitch, value, width, height, stream);
}

cudaError_t cudaMemset2D(void *to, size_t pitch, int value, size_t width,
                         size_t height) {
  return cudaMemset2DAsync(to, pitch, value, width, height);
}

//===----------------------------------------------------------------------===//
// Variables of the device
//===----------------------------------------------------------------------===//

cudaError_t cudaGetSymbolAddress(void **address, const void *symbol) {
  CUdeviceptr start = 0;
  size_t size = 0;
  if (cudaError_t error = findVariable(symbol, start, size))
    return error;
  return give(address, reinterpret_cast<void *>(start));
}

cudaError_t cudaGetSymbolSize(size_t *result, const void *symbol) {
  CUdeviceptr start = 0;
  size_t size = 0;
  if (cudaError_t error = findVariable(symbol, start, size))
    return error;
  return give(result, size);
}

cudaError_t cudaMemcpyToSymbolAsync(const void *symbol, const void *from,
                                    size_t size, size_t offset,
                                    cudaMemcpyKind kind, cudaStream_t stream) {
  void *start = nullptr;
  if (cudaError_t error = cudaGetSymbolAddress(&start, symbol))
    return error;
  return cudaMemcpyAsync(static_cast<char *>(start) + offset, from, size, kind,
                         stream);
}

cudaError_t cudaMemcpyFromSymbolAsync(void *to, const void *symbol, size_t size,
                                      size_t offset, cudaMemcpyKind kind,
                                      cudaStream_t stream) {
  void *start = nullptr;
  if (cudaError_t error = cudaGetSymbolAddress(&start, symbol))
    return error;
  return cudaMemcpyAsync(to, static_cast<char *>(start) + offset, size, kind,
                         stream);
}

cudaError_t cudaMemcpyToSymbol(const void *symbol, const void *from,
                               size_t size, size_t offset,
                               cudaMemcpyKind kind) {
  return cudaMemcpyToSymbolAsync(symbol, from, size, offset, kind);
}

cudaError_t cudaMemcpyFromSymbol(void *to, const void *symbol, size_t size,
                                 size_t offset, cudaMemcpyKind kind) {
  return cudaMemcpyFromSymbolAsync(to, symbol, size, offset, kind);
}
