//===- PaddedAccess.h - Accesses that skip padding --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MEMORY_PADDEDACCESS_H
#define TRUCHET_LIB_CONVERSION_MEMORY_PADDEDACCESS_H

#include "Memory/BankConflicts.h"

namespace truchet {

/// Calls `move` for the registers that every thread must move, and again, with
/// a guard, for each set of those that lie in the padding of some threads.
/// Returns what was loaded, with zeros in the padding.
llvm::SmallVector<mlir::Value> moveAroundPadding(Emitter &emit,
                                                 const TileAccess &access,
                                                 mlir::ValueRange stored,
                                                 MoveAccess move);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_PADDEDACCESS_H
