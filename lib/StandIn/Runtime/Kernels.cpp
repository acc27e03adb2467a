//===- Kernels.cpp - The runtime's kernels and launches -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Forward.h"

#include <algorithm>
#include <array>
#include <climits>

using namespace truchet::stand_in;

//===----------------------------------------------------------------------===//
// Libraries
//===----------------------------------------------------------------------===//

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *image,
                                cudaJitOption *options, void **values,
                                unsigned numOptions,
                                cudaLibraryOption *libraryOptions,
                                void **libraryValues,
                                unsigned numLibraryOptions) {
  return forward(cuLibraryLoadData, library, image, options, values, numOptions,
                 libraryOptions, libraryValues, numLibraryOptions);
}

cudaError_t cudaLibraryLoadFromFile(cudaLibrary_t *library, const char *path,
                                    cudaJitOption *options, void **values,
                                    unsigned numOptions,
                                    cudaLibraryOption *libraryOptions,
                                    void **libraryValues,
                                    unsigned numLibraryOptions) {
  return forward(cuLibraryLoadFromFile, library, path, options, values,
                 numOptions, libraryOptions, libraryValues, numLibraryOptions);
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  return forward(cuLibraryUnload, library);
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library,
                                 const char *name) {
  return forward(cuLibraryGetKernel, kernel, library, name);
}

cudaError_t cudaLibraryGetKernelCount(unsigned *count, cudaLibrary_t library) {
  return forward(cuLibraryGetKernelCount, count, library);
}

cudaError_t cudaLibraryEnumerateKernels(cudaKernel_t *kernels, unsigned count,
                                        cudaLibrary_t library) {
  return forward(cuLibraryEnumerateKernels, kernels, count, library);
}

cudaError_t cudaLibraryGetGlobal(void **address, size_t *size,
                                 cudaLibrary_t library, const char *name) {
  return forward(cuLibraryGetGlobal, address, size, library, name);
}

cudaError_t cudaLibraryGetManaged(void **address, size_t *size,
                                  cudaLibrary_t library, const char *name) {
  return forward(cuLibraryGetManaged, address, size, library, name);
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

/// Makes a call with the driver's handle for the kernel.
template <typename Call>
static cudaError_t withFunction(const void *kernel, Call call) {
  CUfunction function = nullptr;
  if (cudaError_t error = findFunction(kernel, function))
    return error;
  return call(function);
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *result, const void *kernel) {
  return withFunction(
      kernel, [&](CUfunction function) { return give(result, function); });
}

cudaError_t cudaGetKernel(cudaKernel_t *result, const void *kernel) {
  return cudaGetFuncBySymbol(reinterpret_cast<cudaFunction_t *>(result),
                             kernel);
}

cudaError_t cudaFuncGetName(const char **name, const void *kernel) {
  return withFunction(kernel, [&](CUfunction function) {
    return forward(cuFuncGetName, name, function);
  });
}

cudaError_t cudaFuncGetParamInfo(const void *kernel, size_t index,
                                 size_t *offset, size_t *size) {
  return withFunction(kernel, [&](CUfunction function) {
    return forward(cuFuncGetParamInfo, function, index, offset, size);
  });
}

cudaError_t cudaFuncSetAttribute(const void *kernel,
                                 cudaFuncAttribute attribute, int value) {
  return withFunction(kernel, [&](CUfunction function) {
    return forward(cuFuncSetAttribute, function, attribute, value);
  });
}

cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t kernel,
                                            cudaFuncAttribute attribute,
                                            int value, int) {
  return cudaFuncSetAttribute(kernel, attribute, value);
}

cudaError_t cudaFuncSetCacheConfig(const void *kernel, cudaFuncCache config) {
  return withFunction(kernel, [&](CUfunction function) {
    return forward(cuFuncSetCacheConfig, function, config);
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *result,
                                  const void *kernel) {
  return withFunction(kernel, [&](CUfunction function) {
    cudaError_t error = cudaSuccess;
    auto get = [&](CUfunction_attribute attribute) {
      int value = 0;
      error = forward(cuFuncGetAttribute, &value, attribute, function);
      return value;
    };
    cudaFuncAttributes attributes = {};
#define TRUCHET_FIELD(field, attribute)                                        \
  attributes.field = get(CU_FUNC_ATTRIBUTE_##attribute)
    TRUCHET_FIELD(binaryVersion, BINARY_VERSION);
    TRUCHET_FIELD(clusterDimMustBeSet, CLUSTER_SIZE_MUST_BE_SET);
    TRUCHET_FIELD(localSizeBytes, LOCAL_SIZE_BYTES);
    TRUCHET_FIELD(maxDynamicSharedSizeBytes, MAX_DYNAMIC_SHARED_SIZE_BYTES);
    TRUCHET_FIELD(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK);
    TRUCHET_FIELD(nonPortableClusterSizeAllowed,
                  NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
    TRUCHET_FIELD(numRegs, NUM_REGS);
    TRUCHET_FIELD(preferredShmemCarveout, PREFERRED_SHARED_MEMORY_CARVEOUT);
    TRUCHET_FIELD(ptxVersion, PTX_VERSION);
    TRUCHET_FIELD(requiredClusterDepth, REQUIRED_CLUSTER_DEPTH);
    TRUCHET_FIELD(requiredClusterHeight, REQUIRED_CLUSTER_HEIGHT);
    TRUCHET_FIELD(requiredClusterWidth, REQUIRED_CLUSTER_WIDTH);
    TRUCHET_FIELD(sharedSizeBytes, SHARED_SIZE_BYTES);
#undef TRUCHET_FIELD
    return error ? error : give(result, attributes);
  });
}

//===----------------------------------------------------------------------===//
// Occupancy and launches
//===----------------------------------------------------------------------===//

static CUlaunchConfig convert(const cudaLaunchConfig_t &config) {
  static_assert(sizeof(CUlaunchAttribute) == sizeof(cudaLaunchAttribute));
  return {config.gridDim.x,
          config.gridDim.y,
          config.gridDim.z,
          config.blockDim.x,
          config.blockDim.y,
          config.blockDim.z,
          unsigned(std::min<size_t>(config.dynamicSmemBytes, UINT_MAX)),
          config.stream,
          reinterpret_cast<CUlaunchAttribute *>(config.attrs),
          config.numAttrs};
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *count, const void *kernel, int threads, size_t sharedBytes,
    unsigned flags) {
  return withFunction(kernel, [&](CUfunction function) {
    return forward(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, count,
                   function, threads, sharedBytes, flags);
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *count,
                                                          const void *kernel,
                                                          int threads,
                                                          size_t sharedBytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
      count, kernel, threads, sharedBytes, cudaOccupancyDefault);
}

cudaError_t cudaOccupancyAvailableDynamicSMemPerBlock(size_t *bytes,
                                                      const void *kernel,
                                                      int ctas, int threads) {
  return withFunction(kernel, [&](CUfunction function) {
    return forward(cuOccupancyAvailableDynamicSMemPerBlock, bytes, function,
                   ctas, threads);
  });
}

cudaError_t cudaOccupancyMaxActiveClusters(int *count, const void *kernel,
                                           const cudaLaunchConfig_t *config) {
  if (!config)
    return record(cudaErrorInvalidValue);
  return withFunction(kernel, [&](CUfunction function) {
    CUlaunchConfig converted = convert(*config);
    return forward(cuOccupancyMaxActiveClusters, count, function, &converted);
  });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config,
                                const void *kernel, void **parameters) {
  if (!config)
    return record(cudaErrorInvalidValue);
  return withFunction(kernel, [&](CUfunction function) {
    CUlaunchConfig converted = convert(*config);
    return forward(cuLaunchKernelEx, &converted, function, parameters, nullptr);
  });
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block,
                             void **parameters, size_t sharedBytes,
                             cudaStream_t stream) {
  cudaLaunchConfig_t config = {grid, block, sharedBytes, stream};
  return cudaLaunchKernelExC(&config, kernel, parameters);
}

cudaError_t cudaLaunchCooperativeKernel(const void *kernel, dim3 grid,
                                        dim3 block, void **parameters,
                                        size_t sharedBytes,
                                        cudaStream_t stream) {
  cudaLaunchAttribute attribute = {.id = cudaLaunchAttributeCooperative};
  attribute.val.cooperative = 1;
  cudaLaunchConfig_t config = {grid, block, sharedBytes, stream, &attribute, 1};
  return cudaLaunchKernelExC(&config, kernel, parameters);
}

//===----------------------------------------------------------------------===//
// What nvcc makes of <<<...>>>
//===----------------------------------------------------------------------===//

/// A stack, since evaluating a launch's arguments may launch too.
static thread_local std::array<cudaLaunchConfig_t, 16> configurations;
static thread_local size_t numConfigurations = 0;

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t sharedBytes,
                                     cudaStream_t stream) {
  if (numConfigurations == configurations.size())
    return record(cudaErrorInvalidConfiguration);
  configurations[numConfigurations++] = {grid, block, sharedBytes, stream};
  return cudaSuccess;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block,
                                       size_t *sharedBytes,
                                       cudaStream_t *stream) {
  if (!numConfigurations)
    return record(cudaErrorMissingConfiguration);
  const cudaLaunchConfig_t &config = configurations[--numConfigurations];
  *grid = config.gridDim;
  *block = config.blockDim;
  *sharedBytes = config.dynamicSmemBytes;
  *stream = config.stream;
  return cudaSuccess;
}

/// The caller ignores a failure and keeps the handle, so the module is left for
/// the launch to load.
cudaError_t __cudaGetKernel(cudaKernel_t *handle, const void *kernel) {
  return give(handle, static_cast<cudaKernel_t>(const_cast<void *>(kernel)));
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block,
                               void **parameters, size_t sharedBytes,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, parameters, sharedBytes, stream);
}

[[gnu::alias("__cudaLaunchKernel")]] decltype(__cudaLaunchKernel)
    __cudaLaunchKernel_ptsz;

} // extern "C"
// NOLINTEND(bugprone-reserved-identifier)
