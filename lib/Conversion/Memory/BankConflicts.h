//===- BankConflicts.h - Lanes that take other turns ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// In an MMA's fragment of 32-bit elements, two neighbouring rows lie in the
// same banks of a swizzled buffer. A buffer that TMA reads cannot be laid out
// otherwise. But the lanes of odd rows can move their columns in another order,
// for the price of one select a register.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MEMORY_BANKCONFLICTS_H
#define TRUCHET_LIB_CONVERSION_MEMORY_BANKCONFLICTS_H

#include "Memory/TileAccess.h"

namespace truchet {

/// Stores the registers that it is given, or without any, loads them.
using MoveAccess = llvm::function_ref<llvm::SmallVector<mlir::Value>(
    Emitter &, const TileAccess &, mlir::ValueRange)>;

/// Has `move` do a shared access whose vectors are `width` elements wide: in
/// two halves, which some lanes swap, if that leaves it without bank conflicts.
llvm::SmallVector<mlir::Value>
moveAroundConflicts(Emitter &emit, const TileAccess &access, int64_t width,
                    mlir::ValueRange stored, MoveAccess move);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_BANKCONFLICTS_H
