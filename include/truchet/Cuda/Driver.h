//===- Driver.h - The table of CUDA driver calls ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_CUDA_DRIVER_H
#define TRUCHET_CUDA_DRIVER_H

#include "truchet/Cuda/Extensions.h"

#include "llvm/Support/Error.h"

/// Every driver call that Truchet makes. cuda.h renames some with macros
/// (cuMemAlloc to cuMemAlloc_v2), which apply to the table's members as well.
#define TRUCHET_CUDA_CALLS(CALL)                                               \
  CALL(cuInit)                                                                 \
  CALL(cuDriverGetVersion)                                                     \
  CALL(cuGetErrorName)                                                         \
  CALL(cuGetErrorString)                                                       \
  CALL(cuDeviceGetCount)                                                       \
  CALL(cuDeviceGet)                                                            \
  CALL(cuDeviceGetName)                                                        \
  CALL(cuDeviceGetAttribute)                                                   \
  CALL(cuDevicePrimaryCtxRetain)                                               \
  CALL(cuDevicePrimaryCtxRelease)                                              \
  CALL(cuCtxGetCurrent)                                                        \
  CALL(cuCtxPushCurrent)                                                       \
  CALL(cuCtxPopCurrent)                                                        \
  CALL(cuCtxSynchronize)                                                       \
  CALL(cuMemAlloc)                                                             \
  CALL(cuMemFree)                                                              \
  CALL(cuMemcpyHtoD)                                                           \
  CALL(cuMemcpyDtoH)                                                           \
  CALL(cuMemsetD8Async)                                                        \
  CALL(cuMemHostRegister)                                                      \
  CALL(cuMemHostUnregister)                                                    \
  CALL(cuMemHostGetDevicePointer)                                              \
  CALL(cuStreamCreate)                                                         \
  CALL(cuStreamDestroy)                                                        \
  CALL(cuStreamSynchronize)                                                    \
  CALL(cuStreamIsCapturing)                                                    \
  CALL(cuThreadExchangeStreamCaptureMode)                                      \
  CALL(cuStreamWaitEvent)                                                      \
  CALL(cuEventCreate)                                                          \
  CALL(cuEventRecord)                                                          \
  CALL(cuEventDestroy)                                                         \
  CALL(cuModuleLoadDataEx)                                                     \
  CALL(cuModuleUnload)                                                         \
  CALL(cuModuleGetFunction)                                                    \
  CALL(cuFuncGetAttribute)                                                     \
  CALL(cuFuncSetAttribute)                                                     \
  CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor)                            \
  CALL(cuOccupancyMaxActiveClusters)                                           \
  CALL(cuTensorMapEncodeTiled)                                                 \
  CALL(cuLaunchKernelEx)                                                       \
  CALL(cuPointerGetAttribute)

/// The calls that only the emulator has, also where it stands in for libcuda.
#define TRUCHET_EMULATOR_CALLS(CALL)                                           \
  CALL(cuTruchetLabelLaunch)                                                   \
  CALL(cuTruchetMemAlias)

namespace truchet::cuda {

/// The runtime reaches a device only through this table, so the code that
/// launches on the emulator is the code that launches on a GPU.
struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TRUCHET_DECLARE_CALL(name) decltype(&::name) name = nullptr;
  TRUCHET_CUDA_CALLS(TRUCHET_DECLARE_CALL)
  TRUCHET_EMULATOR_CALLS(TRUCHET_DECLARE_CALL)
#undef TRUCHET_DECLARE_CALL

  /// If not, the emulator's own calls are null.
  bool isEmulated() const { return cuTruchetLabelLaunch; }
};

/// Opens and initializes NVIDIA's libcuda, once for the process. Fails where
/// there is no driver or no GPU.
llvm::Expected<const Driver &> loadSystemDriver();

} // namespace truchet::cuda

#endif // TRUCHET_CUDA_DRIVER_H
