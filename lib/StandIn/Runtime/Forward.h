//===- Forward.h - From the runtime to the driver ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The stand-in for libcudart uses only the driver's public calls. The two
// interfaces share their handles, and number their errors, flags and attributes
// alike, so most calls only need their arguments cast.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_STANDIN_RUNTIME_FORWARD_H
#define TRUCHET_LIB_STANDIN_RUNTIME_FORWARD_H

#include <cuda.h>
#include <cuda_runtime_api.h>

namespace truchet::stand_in {

/// Keeps a failure for cudaGetLastError.
cudaError_t record(cudaError_t error);
inline cudaError_t record(CUresult result) {
  return record(static_cast<cudaError_t>(result));
}

/// Makes the primary context current, unless the thread has a context.
CUresult ensureContext();

/// Makes a call of the driver, in a context.
template <typename... Parameters, typename... Arguments>
cudaError_t forward(CUresult (*call)(Parameters...), Arguments... arguments) {
  CUresult result = ensureContext();
  return record(result ? result : call((Parameters)arguments...));
}

/// Stores a call's answer.
template <typename T, typename Value>
cudaError_t give(T *result, Value value) {
  if (!result)
    return record(cudaErrorInvalidValue);
  *result = value;
  return cudaSuccess;
}

/// Takes a kernel's function on the host, or a handle. Loads its module.
cudaError_t findFunction(const void *kernel, CUfunction &function);
/// Takes a device variable's shadow on the host. Loads its module.
cudaError_t findVariable(const void *symbol, CUdeviceptr &address,
                         size_t &size);

} // namespace truchet::stand_in

#endif // TRUCHET_LIB_STANDIN_RUNTIME_FORWARD_H
