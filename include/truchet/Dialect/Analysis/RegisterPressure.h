//===- RegisterPressure.h - The registers that a role needs -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// ptxas allocates the registers, so this is an estimate. It counts what the
// dialect shows: the tiles and accumulators that are live at once.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_REGISTERPRESSURE_H
#define TRUCHET_DIALECT_ANALYSIS_REGISTERPRESSURE_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// In 32-bit registers of one thread.
struct RegisterPressure {
  /// The most that tiles and accumulators take at one time.
  int64_t tiles = 0;
  /// The largest of them.
  int64_t largest = 0;
  /// Of the tile with which they first take the most; null without tiles.
  mlir::LocationAttr peak;
};

/// Requires that the role's tiles have layouts.
RegisterPressure estimateRegisterPressure(RoleOp role);

/// Marks a kernel whose only role has so many tiles that ptxas should not try
/// to save registers.
constexpr llvm::StringLiteral crowdedAttrName = "truchet.crowded";

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_REGISTERPRESSURE_H
