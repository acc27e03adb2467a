//===- Architecture.h - The emulated chips ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_ARCHITECTURE_H
#define TRUCHET_LIB_EMULATOR_MACHINE_ARCHITECTURE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace truchet::emulator {

struct Architecture {
  unsigned sm;
  unsigned usualSms;
  unsigned sharedBytesPerCta;
  unsigned sharedBytesPerSm;
  unsigned threadsPerSm;
  unsigned ctasPerSm;
  /// Dense, with 16-bit operands, on one SM.
  unsigned tensorFlopsPerCycle;

  static llvm::ArrayRef<Architecture> getAll();
  /// Takes a name such as "sm_90a". Null if there is no such chip.
  static const Architecture *find(llvm::StringRef name);
  /// Whether a module with this `.target` loads.
  bool runs(llvm::StringRef target) const;
};

constexpr unsigned registersPerSm = 65536;
constexpr unsigned maxThreadsPerCta = 1024;
/// The start of each CTA's shared memory belongs to the system.
constexpr unsigned reservedSharedBytes = 1024;
constexpr unsigned tensorLanes = 128, tensorColumns = 512;

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_ARCHITECTURE_H
