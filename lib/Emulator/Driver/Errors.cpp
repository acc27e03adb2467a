//===- Errors.cpp - The names of the driver's errors ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"

using namespace truchet::emulator;

namespace {
struct ErrorText {
  CUresult code;
  const char *name;
  const char *description;
};
} // namespace

/// Those that the emulator returns.
#define TRUCHET_ERROR(name, description) {name, #name, description}
static constexpr ErrorText errors[] = {
    TRUCHET_ERROR(CUDA_SUCCESS, "no error"),
    TRUCHET_ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    TRUCHET_ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    TRUCHET_ERROR(CUDA_ERROR_NO_DEVICE, "there is no device"),
    TRUCHET_ERROR(CUDA_ERROR_INVALID_DEVICE, "no such device"),
    TRUCHET_ERROR(CUDA_ERROR_INVALID_IMAGE, "the image is not PTX"),
    TRUCHET_ERROR(CUDA_ERROR_INVALID_CONTEXT, "no current context"),
    TRUCHET_ERROR(CUDA_ERROR_NO_BINARY_FOR_GPU, "no PTX for the emulated GPU"),
    TRUCHET_ERROR(CUDA_ERROR_UNSUPPORTED_LIMIT, "no such limit"),
    TRUCHET_ERROR(CUDA_ERROR_INVALID_PTX, "the PTX cannot be loaded"),
    TRUCHET_ERROR(CUDA_ERROR_FILE_NOT_FOUND, "no such file"),
    TRUCHET_ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
    TRUCHET_ERROR(CUDA_ERROR_ILLEGAL_STATE, "not allowed in this state"),
    TRUCHET_ERROR(CUDA_ERROR_NOT_FOUND, "no such name"),
    TRUCHET_ERROR(CUDA_ERROR_NOT_READY, "not ready"),
    TRUCHET_ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "access out of bounds"),
    TRUCHET_ERROR(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "beyond a limit"),
    TRUCHET_ERROR(CUDA_ERROR_LAUNCH_TIMEOUT, "the kernel hangs"),
    TRUCHET_ERROR(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is destroyed"),
    TRUCHET_ERROR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
                  "the memory is already registered"),
    TRUCHET_ERROR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
                  "the memory is not registered"),
    TRUCHET_ERROR(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access"),
    TRUCHET_ERROR(CUDA_ERROR_LAUNCH_FAILED, "the kernel is at fault"),
    TRUCHET_ERROR(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
                  "too many CTAs for a cooperative launch"),
    TRUCHET_ERROR(CUDA_ERROR_NOT_SUPPORTED, "not modelled"),
    TRUCHET_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                  "not allowed while a stream is captured"),
    TRUCHET_ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
                  "an earlier call spoiled the capture"),
    TRUCHET_ERROR(CUDA_ERROR_STREAM_CAPTURE_MERGE,
                  "two captures would be merged"),
    TRUCHET_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
                  "the capture began on another stream"),
    TRUCHET_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                  "a stream of the capture was not joined"),
    TRUCHET_ERROR(CUDA_ERROR_CAPTURED_EVENT,
                  "the event was recorded in a capture"),
    TRUCHET_ERROR(CUDA_ERROR_INVALID_CLUSTER_SIZE, "invalid cluster size"),
};
#undef TRUCHET_ERROR

static CUresult describe(CUresult code, const char *ErrorText::*field,
                         const char **text) {
  for (const ErrorText &error : errors)
    if (error.code == code)
      return give(text, error.*field);
  give(text, nullptr);
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult error, const char **text) {
  return describe(error, &ErrorText::name, text);
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  return describe(error, &ErrorText::description, text);
}
