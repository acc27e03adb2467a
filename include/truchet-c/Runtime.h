//===- Runtime.h - Runs bundles from C --------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Link with libtruchet-runtime, which needs neither Python nor MLIR, and opens
// NVIDIA's driver only when asked for a GPU. Every function may be called from
// any thread.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_C_RUNTIME_H
#define TRUCHET_C_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum TruchetStatus {
  TRUCHET_SUCCESS = 0,
  /// An argument breaks a rule. Nothing was launched.
  TRUCHET_ERROR_ARGUMENT = 1,
  /// The bundle is unreadable, damaged or of a newer format.
  TRUCHET_ERROR_BUNDLE = 2,
  /// The bundle is for another architecture than the device's.
  TRUCHET_ERROR_ARCHITECTURE = 3,
  /// There is no driver or GPU, or the driver refused a call.
  TRUCHET_ERROR_DRIVER = 4,
  /// The emulator found a fault in the kernel.
  TRUCHET_ERROR_FINDING = 5,
  /// The emulator does not model something that the kernel uses.
  TRUCHET_ERROR_NOT_MODELLED = 6
} TruchetStatus;

/// The message of this thread's latest failure, valid until its next.
const char *truchetGetLastError(void);

//===----------------------------------------------------------------------===//
// Devices
//===----------------------------------------------------------------------===//

typedef struct TruchetDevice TruchetDevice;

/// Uses the GPU's primary context, as the CUDA runtime does, so its pointers
/// and streams can be passed.
TruchetStatus truchetOpenGpu(int ordinal, TruchetDevice **device);

/// `arch` is such as "sm_90a". With `sms` zero it has the usual chip's SMs.
/// With `check` non-zero it looks for races and misuse.
TruchetStatus truchetOpenEmulator(const char *arch, unsigned sms, int check,
                                  TruchetDevice **device);

/// Unload its kernels first. Ignores null.
void truchetCloseDevice(TruchetDevice *device);

/// Device memory, for the emulator and for programs that do not link CUDA.
TruchetStatus truchetAllocate(TruchetDevice *device, size_t bytes, void **data);
TruchetStatus truchetFree(TruchetDevice *device, void *data);

/// Each waits for all the device's work, and is complete when it returns.
TruchetStatus truchetCopyToDevice(TruchetDevice *device, void *destination,
                                  const void *source, size_t bytes);
TruchetStatus truchetCopyToHost(TruchetDevice *device, void *destination,
                                const void *source, size_t bytes);

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

typedef struct TruchetKernel TruchetKernel;

/// Loads a bundle from a file, or from bytes, which it copies.
TruchetStatus truchetLoadKernel(TruchetDevice *device, const char *path,
                                TruchetKernel **kernel);
TruchetStatus truchetLoadKernelData(TruchetDevice *device, const void *bytes,
                                    size_t size, TruchetKernel **kernel);

/// Waits for the device's work first. Ignores null.
void truchetUnloadKernel(TruchetKernel *kernel);

typedef enum TruchetType {
  TRUCHET_F16 = 0,
  TRUCHET_BF16 = 1,
  TRUCHET_F32 = 2,
  TRUCHET_F64 = 3,
  TRUCHET_E4M3 = 4,
  TRUCHET_E5M2 = 5,
  TRUCHET_I8 = 6,
  TRUCHET_I16 = 7,
  TRUCHET_I32 = 8,
  TRUCHET_I64 = 9,
  TRUCHET_U8 = 10,
  TRUCHET_U16 = 11,
  TRUCHET_U32 = 12,
  TRUCHET_U64 = 13,
  /// A byte, which is true unless it is zero. A kernel knows it as `tr.i1`.
  TRUCHET_BOOL = 14,
  /// Two share a byte, with the even element in the low half. Shapes and
  /// strides count elements, not bytes.
  TRUCHET_E2M1 = 15,
  TRUCHET_E8M0 = 16
} TruchetType;

/// The rank of an argument that is not a tensor.
enum { TRUCHET_SCALAR = -1 };

typedef struct TruchetParameter {
  /// Lives as long as the kernel.
  const char *name;
  TruchetType type;
  int rank;
  int isWritten;
} TruchetParameter;

size_t truchetGetParameterCount(const TruchetKernel *kernel);
TruchetStatus truchetGetParameter(const TruchetKernel *kernel, size_t index,
                                  TruchetParameter *parameter);

typedef struct TruchetArgument {
  TruchetType type;
  /// A tensor's number of modes, or TRUCHET_SCALAR.
  int rank;
  /// A tensor's first element, on the device, or a scalar, on the host.
  const void *data;
  const int64_t *shape;
  /// In elements. Null means dense and row-major.
  const int64_t *strides;
} TruchetArgument;

/// Provides the workspaces of one launch, which asks once for all of them.
typedef struct TruchetAllocator {
  /// Returns device memory aligned to 256 bytes, or null. The caller may reuse
  /// it for work that follows the launch on the same stream.
  void *(*allocate)(void *context, size_t bytes);
  void *context;
} TruchetAllocator;

/// Checks the arguments and puts the kernel on `stream`, a CUstream or
/// cudaStream_t, or null. It does not wait, unless the kernel needs a workspace
/// and `allocator` is null.
TruchetStatus truchetLaunch(const TruchetKernel *kernel,
                            const TruchetArgument *arguments, size_t count,
                            void *stream, const TruchetAllocator *allocator);

#ifdef __cplusplus
}
#endif

#endif // TRUCHET_C_RUNTIME_H
