//===- Scratch.h - Shared memory that the compiler reuses -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Threads hand one another elements by a store and a load, and the buffer is
// dead after that. So all such buffers of a role lie over one arena. To the
// ordering analysis they are ordinary overlays: it places the barrier between
// each store and its load, and another wherever a store overwrites what was
// just read. Small buffers take turns in the arena, so that the next one's
// barrier serves for that too.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_TRANSFORMS_SCRATCH_H
#define TRUCHET_DIALECT_TRANSFORMS_SCRATCH_H

#include "truchet/Dialect/Analysis/Convergence.h"

namespace truchet {

/// A view that is private to the copy of the role in which `builder` stands, or
/// within `truchet.each_warp` to the warp. `layout` has a mode for each axis.
/// All its accesses must be in one block, the stores first.
mlir::Value makeScratch(mlir::ImplicitLocOpBuilder &builder,
                        llvm::ArrayRef<int64_t> shape, mlir::Type element,
                        const Layout &layout, llvm::StringRef name);

/// What scratch memory holds for an element. Threads cannot share a byte, so
/// anything smaller gets one of its own.
mlir::Type getScratchElement(mlir::Type element);
/// `tile` with such elements, and the way back to `element`.
mlir::Value widenForScratch(mlir::ImplicitLocOpBuilder &builder,
                            mlir::Value tile);
mlir::Value narrowFromScratch(mlir::ImplicitLocOpBuilder &builder,
                              mlir::Value tile, mlir::Type element);

/// Whether `buffer` comes from makeScratch, and has no place in an arena yet.
bool isScratch(SharedOp buffer);

/// The scratch memory of one role, or of its regions of `truchet.each_warp`.
struct ScratchArena {
  /// The copies or the warps, each of which has a part of its own.
  int64_t getOwners() const;
  /// Lays the buffers over one another, within `room` bytes for each owner if
  /// they can be. Returns what each owner takes.
  mlir::FailureOr<int64_t> place(int64_t room,
                                 const Convergence &convergence) const;

  RoleOp role;
  Group scope;
};

} // namespace truchet

#endif // TRUCHET_DIALECT_TRANSFORMS_SCRATCH_H
