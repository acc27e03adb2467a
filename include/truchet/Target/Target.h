//===- Target.h - GPU architectures and their limits ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_TARGET_TARGET_H
#define TRUCHET_TARGET_TARGET_H

#include "truchet/Layout/Warp.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace truchet {

/// One row of the table that verifiers and lowerings share.
struct Target {
  /// As PTX's `.target` and ptxas spell it.
  llvm::StringRef name;
  /// The PTX ISA version to emit, times ten.
  int ptxVersion;

  int64_t sharedBytesPerCta;
  int64_t sharedBytesPerSm;
  /// What the system takes from sharedBytesPerSm for each resident CTA.
  int64_t reservedSharedBytesPerCta;

  int registersPerSm;
  /// The counts that `setmaxnreg` accepts: from the least to the most, in
  /// steps.
  int minRoleRegisters;
  int maxRoleRegisters;
  int registerStep;

  int maxThreadsPerCta;
  int maxThreadsPerSm;
  /// The portable limit, which needs no function attribute.
  int maxClusterSize;
  int namedBarriers;

  /// The names of the rows of MmaAtoms.cpp that the compiler may emit.
  llvm::ArrayRef<llvm::StringLiteral> mmaAtoms;

  bool hasTma;
  /// Tensor memory, and the instructions that go with it.
  bool hasTcgen05;
  bool hasLaunchControl;
  /// Arithmetic on two f32 in one instruction.
  bool hasPackedF32;
  /// Instructions that convert e2m1 and e8m0.
  bool hasNarrowFloats;
  /// Whether TMA multicast is a fast path, and not merely accepted.
  bool hasMulticast;
  /// Of tensor memory.
  int tensorColumns;
  /// The `.target` of the PTX, which is a family's where LLVM knows no better.
  llvm::StringRef ptxTarget;
  /// The first CUDA release whose ptxas assembles for it, times ten.
  int firstToolkit;
};

/// Every target, the default first.
llvm::ArrayRef<Target> getTargets();

/// The target called `name`, or null.
const Target *lookupTarget(llvm::StringRef name);

inline constexpr int warpsPerWarpgroup = 4;
inline constexpr int threadsPerWarpgroup = threadsPerWarp * warpsPerWarpgroup;

/// Shared memory interleaves its words over banks.
inline constexpr int sharedBanks = 32;
inline constexpr int sharedBankBytes = 4;

/// Tensor memory is lanes by 32-bit columns, which are allocated in powers of
/// two.
inline constexpr int64_t tensorLanes = 128;
inline constexpr int64_t tensorColumnBytes = 4;
inline constexpr int64_t minTensorColumns = 32;

/// The widest ordinary load or store.
inline constexpr int64_t maxVectorBytes = 16;

inline constexpr int64_t mbarrierBytes = 8;
/// The limit of an mbarrier's arrival count and of its byte count.
inline constexpr int64_t maxMbarrierCount = (1 << 20) - 1;
/// The most groups that a wait can leave in flight.
inline constexpr int64_t maxPendingGroups = 63;

/// The limits of tiled tensor maps, with alignments in bytes.
inline constexpr int64_t tmaMaxRank = 5;
inline constexpr int64_t tmaMaxBoxExtent = 256;
inline constexpr int64_t tmaGlobalAlignment = 16;
inline constexpr int64_t tmaSharedAlignment = 128;

} // namespace truchet

#endif // TRUCHET_TARGET_TARGET_H
