//===- Extensions.h - What the emulator adds to CUDA ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// These calls have C's types only, since their callers may be Python, or
// another version of Truchet. They need no current context where the emulator
// stands in for libcuda.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_CUDA_EXTENSIONS_H
#define TRUCHET_CUDA_EXTENSIONS_H

#include <cuda.h>

namespace truchet::cuda {

/// What a label names, and the meaning of its start and size.
enum class LabelKind : int { // NOLINT(performance-enum-size)
  /// Bytes of global memory.
  Tensor,
  /// Bytes of dynamic shared memory.
  Buffer,
  /// Bytes of dynamic shared memory that hold an array of mbarriers.
  Barriers,
  /// Warps.
  Role,
};

} // namespace truchet::cuda

extern "C" {

/// Gives a name for the findings of this thread's next launch.
CUresult cuTruchetLabelLaunch(truchet::cuda::LabelKind kind, const char *name,
                              uint64_t start, uint64_t size);

/// Names the first `count` parameters of a kernel, for all its launches.
CUresult cuTruchetFuncNameParameters(CUfunction function,
                                     const char *const *names, unsigned count);

/// Gives part of an allocation a second address, aligned to 256 bytes, at which
/// it is an allocation of its own, with its own bounds. With `forgets`, it is
/// made uninitialized there, in the order of `stream`. cuMemFree ends it.
CUresult cuTruchetMemAlias(CUdeviceptr *alias, CUdeviceptr address, size_t size,
                           int forgets, CUstream stream);

/// Where the host finds device memory, and a tag for each of its bytes: 0 if it
/// is defined, and 1 if not. `tags` is null where all count as defined.
CUresult cuTruchetMemGetHostView(void **data, uint8_t **tags,
                                 CUdeviceptr address, size_t size);

//===----------------------------------------------------------------------===//
// Only in the stand-in for libcuda
//===----------------------------------------------------------------------===//

/// Adds an error to the findings of the command. `kind` is spelled as in JSON.
/// The cure and the file may be empty.
CUresult cuTruchetReport(const char *kind, const char *message,
                         const char *cure, const char *file, unsigned line);

/// Reports that the stand-in lacks a call, and returns the code for that.
CUresult cuTruchetReportMissingCall(const char *name);

/// Adds a note to each finding of this thread's next launch.
CUresult cuTruchetNoteLaunch(const char *message, const char *file,
                             unsigned line);

/// A JSON array of this process's findings since the last call. It lasts until
/// the thread's next call.
const char *cuTruchetTakeFindings();

} // extern "C"

#endif // TRUCHET_CUDA_EXTENSIONS_H
