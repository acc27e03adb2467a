//===- null-libcuda.c - A CUDA driver that does nothing -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Built as libcuda.so.1, it stands in for two Hopper GPUs and an Ampere one, so
// that the host's side of a launch can be tested and timed. With NULL_CUDA_LOG
// set, it prints the calls that load, launch, copy or wait. It enforces the
// rules of stream capture, for one capture at a time.
//
//===----------------------------------------------------------------------===//

#include <cuda.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int isLogging;
static _Thread_local CUcontext contexts[16];
static _Thread_local int depth;

#define LOG(...) (isLogging ? (printf(__VA_ARGS__), fflush(stdout)) : 0)
#define CALL(name, parameters, ...)                                            \
  CUresult name parameters {                                                   \
    __VA_ARGS__;                                                               \
    return CUDA_SUCCESS;                                                       \
  }

static CUstream capturedStream;
static CUstreamCaptureMode captureMode;
static CUstreamCaptureStatus captureStatus;
static _Thread_local CUstreamCaptureMode threadMode;

/// A call that breaks a rule of capture also spoils the capture.
#define FORBID_IF(condition, error)                                            \
  if (captureStatus && (condition))                                            \
  return captureStatus = CU_STREAM_CAPTURE_STATUS_INVALIDATED, error
#define FORBID_WAITING(condition)                                              \
  FORBID_IF(condition, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
/// What cuda.h calls a potentially unsafe call. NULL_CUDA_NEVER_RELAX stands
/// for a driver that refuses it in every mode.
#define FORBID_UNLESS_RELAXED                                                  \
  FORBID_IF((captureMode != CU_STREAM_CAPTURE_MODE_RELAXED &&                  \
             threadMode != CU_STREAM_CAPTURE_MODE_RELAXED) ||                  \
                getenv("NULL_CUDA_NEVER_RELAX"),                               \
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)

struct CUevent_st {
  CUstream stream;
};

static int getCurrentGpu(void) { return (int)(uintptr_t)contexts[depth] - 1; }

static int getAttribute(CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return device == 2 ? 8 : 9;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return 0;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return 132;
  default:
    return 227 * 1024;
  }
}

// clang-format off
CALL(cuInit, (unsigned flags), isLogging = getenv("NULL_CUDA_LOG") != NULL)
CALL(cuDriverGetVersion, (int *version), *version = CUDA_VERSION)
CALL(cuGetErrorName, (CUresult error, const char **text), *text = "CUDA_ERROR_UNKNOWN")
CALL(cuGetErrorString, (CUresult error, const char **text), *text = "unknown error")
CALL(cuDeviceGetCount, (int *count), *count = 3)
CALL(cuDeviceGet, (CUdevice *device, int ordinal), *device = ordinal)
CALL(cuDeviceGetName, (char *name, int size, CUdevice device), snprintf(name, size, "Null GPU"))
CALL(cuDeviceGetAttribute, (int *value, CUdevice_attribute attribute, CUdevice device),
     *value = getAttribute(attribute, device))
CALL(cuDevicePrimaryCtxRetain, (CUcontext *context, CUdevice device),
     *context = (CUcontext)(uintptr_t)(device + 1))
CALL(cuDevicePrimaryCtxRelease, (CUdevice device), )
CALL(cuCtxGetCurrent, (CUcontext *context), *context = contexts[depth])
CALL(cuCtxSetCurrent, (CUcontext context), contexts[depth] = context)
CALL(cuCtxPushCurrent, (CUcontext context), contexts[++depth] = context)
CALL(cuCtxPopCurrent, (CUcontext *context), *context = contexts[depth--])
CALL(cuCtxGetLimit, (size_t *value, CUlimit limit), *value = 0)
CALL(cuCtxSetLimit, (CUlimit limit, size_t value), )
CALL(cuCtxSynchronize, (void), FORBID_WAITING(1); LOG("synchronize\n"))
CALL(cuMemAlloc, (CUdeviceptr *address, size_t bytes),
     FORBID_UNLESS_RELAXED; *address = 1 << 20; LOG("allocate\n"))
CALL(cuMemFree, (CUdeviceptr address), FORBID_UNLESS_RELAXED)
CALL(cuMemcpyHtoD, (CUdeviceptr to, const void *from, size_t bytes), LOG("copy\n"))
CALL(cuMemcpyDtoH, (void *to, CUdeviceptr from, size_t bytes), LOG("copy\n"))
CALL(cuMemsetD8Async, (CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream),
     LOG("zero %zu bytes on stream %zu\n", bytes, (size_t)stream))
CALL(cuMemHostRegister, (void *host, size_t bytes, unsigned flags), )
CALL(cuMemHostUnregister, (void *host), )
CALL(cuMemHostGetDevicePointer, (CUdeviceptr *address, void *host, unsigned flags),
     *address = (uintptr_t)host)
CALL(cuPointerGetAttribute, (void *value, CUpointer_attribute attribute, CUdeviceptr address),
     if (address < 4096) return CUDA_ERROR_INVALID_VALUE;
     *(CUdeviceptr *)value = address)
CALL(cuStreamCreate, (CUstream *stream, unsigned flags), *stream = NULL)
CALL(cuStreamDestroy, (CUstream stream), )
CALL(cuStreamSynchronize, (CUstream stream),
     FORBID_WAITING(stream == capturedStream);
     LOG("the host waits for stream %zu\n", (size_t)stream))
CALL(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags),
     FORBID_IF(stream == capturedStream && event->stream != stream,
               CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
     LOG("stream %zu waits for stream %zu\n", (size_t)stream, (size_t)event->stream))
CALL(cuStreamBeginCapture, (CUstream stream, CUstreamCaptureMode mode),
     capturedStream = stream; captureMode = mode; captureStatus = CU_STREAM_CAPTURE_STATUS_ACTIVE)
CALL(cuStreamEndCapture, (CUstream stream, CUgraph *graph),
     int isValid = captureStatus == CU_STREAM_CAPTURE_STATUS_ACTIVE;
     captureStatus = CU_STREAM_CAPTURE_STATUS_NONE;
     LOG("the capture is %s\n", isValid ? "valid" : "spoilt"))
CALL(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *status),
     *status = stream == capturedStream ? captureStatus : CU_STREAM_CAPTURE_STATUS_NONE)
CALL(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *mode),
     CUstreamCaptureMode old = threadMode; threadMode = *mode; *mode = old)
CALL(cuMemsetD32Async, (CUdeviceptr address, unsigned value, size_t count, CUstream stream),
     LOG("fill %zu MiB on GPU %d\n", count * 4 >> 20, getCurrentGpu()))
CALL(cuEventCreate, (CUevent *event, unsigned flags), *event = calloc(1, sizeof **event))
CALL(cuEventDestroy, (CUevent event), free(event))
CALL(cuEventRecord, (CUevent event, CUstream stream),
     event->stream = stream; LOG("record on stream %zu\n", (size_t)stream))
CALL(cuEventSynchronize, (CUevent event), )
CALL(cuEventElapsedTime, (float *milliseconds, CUevent start, CUevent end), *milliseconds = 250)
CALL(cuModuleLoadData, (CUmodule *module, const void *image), *module = (CUmodule)1)
CALL(cuModuleLoadDataEx,
     (CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values),
     FORBID_UNLESS_RELAXED; *module = (CUmodule)1;
     LOG("load %s on GPU %d\n", memcmp(image, "\177ELF", 4) ? "PTX" : "a cubin", getCurrentGpu()))
CALL(cuModuleUnload, (CUmodule module), FORBID_UNLESS_RELAXED)
CALL(cuModuleGetFunction, (CUfunction *function, CUmodule module, const char *name),
     FORBID_UNLESS_RELAXED; *function = (CUfunction)1)
CALL(cuFuncGetAttribute, (int *value, CUfunction_attribute attribute, CUfunction function),
     *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0)
CALL(cuFuncSetAttribute, (CUfunction function, CUfunction_attribute attribute, int value), )
CALL(cuFuncSetCacheConfig, (CUfunction function, CUfunc_cache config), )
CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor,
     (int *count, CUfunction function, int threads, size_t bytes), *count = 1)
CALL(cuOccupancyMaxActiveClusters,
     (int *count, CUfunction function, const CUlaunchConfig *config), *count = 66)
CALL(cuTensorMapEncodeTiled,
     (CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
      const cuuint64_t *extents, const cuuint64_t *strides, const cuuint32_t *box,
      const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
      CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill), )
CALL(cuLaunchKernelEx,
     (const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra),
     LOG("launch %u CTAs on GPU %d, stream %zu\n", config->gridDimX, getCurrentGpu(),
         (size_t)config->hStream))
// clang-format on
