//===- DeferredLoads.h - Loads whose values may be dropped ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Where a tile has fewer elements than its CTA has threads, Triton lets several
// threads load each element and one of them store it:
//
//   ld.global.b32 %r1, [%rd1];
//   add.f32 %r2, %r1, 0f3F800000;
//   @%p1 st.global.b32 [%rd1], %r2;
//
// The other threads' loads race with that store, but they drop what they read.
// So a load that feeds only guarded stores is judged when one of those runs.
// Nothing that synchronizes may lie between, so the order is as at the load.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_CHECK_DEFERREDLOADS_H
#define TRUCHET_LIB_EMULATOR_CHECK_DEFERREDLOADS_H

#include "Machine/Observer.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"

namespace truchet::emulator {

/// The loads of a program that are judged at their stores.
class DeferredLoads {
public:
  explicit DeferredLoads(const Program &program);

  bool contains(const Instruction &load) const { return loads.contains(&load); }
  llvm::ArrayRef<const Instruction *>
  getSources(const Instruction &store) const;

private:
  llvm::DenseSet<const Instruction *> loads;
  llvm::DenseMap<const Instruction *, llvm::SmallVector<const Instruction *>>
      sources;
};

/// One warp's reads by a deferred load, which have not been judged.
class PendingRead {
public:
  void add(const Access &read);
  /// Removes the reads that a store by these lanes may depend on: their own,
  /// and, since there may be shuffles, those of any other address.
  Access takeStored(LaneMask storing);

private:
  Access loaded;
  LaneMask judged = 0;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_CHECK_DEFERREDLOADS_H
