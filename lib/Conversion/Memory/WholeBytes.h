//===- WholeBytes.h - Accesses that part no byte ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MEMORY_WHOLEBYTES_H
#define TRUCHET_LIB_CONVERSION_MEMORY_WHOLEBYTES_H

#include "Memory/TileAccess.h"
#include "truchet/Dialect/Analysis/IntegerFacts.h"

namespace truchet {

/// Reports an access to elements of less than a byte, unless each thread moves
/// whole bytes and no edge can cut one.
mlir::LogicalResult verifyWholeBytes(const TileAccess &access,
                                     const IntegerFacts &required);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_WHOLEBYTES_H
