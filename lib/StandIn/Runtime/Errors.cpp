//===- Errors.cpp - The runtime's errors ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Forward.h"
#include "Stubs.h"
#include "truchet/Cuda/Extensions.h"

#include <utility>

using namespace truchet;

static thread_local cudaError_t lastError = cudaSuccess;

cudaError_t stand_in::record(cudaError_t error) {
  if (error && error != cudaErrorNotReady)
    lastError = error;
  return error;
}

int stand_in::refuseMissingCall(const char *name) {
  return record(cuTruchetReportMissingCall(name));
}

cudaError_t cudaGetLastError() { return std::exchange(lastError, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return lastError; }

const char *cudaGetErrorName(cudaError_t error) {
  switch (error) {
#define TRUCHET_ERROR(name)                                                    \
  case name:                                                                   \
    return #name;
#include "RuntimeErrors.inc"
#undef TRUCHET_ERROR
  default:
    return "unrecognized error code";
  }
}

const char *cudaGetErrorString(cudaError_t error) {
  const char *text = nullptr;
  cuGetErrorString(static_cast<CUresult>(error), &text);
  return text ? text : cudaGetErrorName(error);
}
