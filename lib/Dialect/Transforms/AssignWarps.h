//===- AssignWarps.h - Warps and their registers ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_ASSIGNWARPS_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_ASSIGNWARPS_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// Of all the role's copies.
inline int64_t getAllWarps(RoleOp role) {
  return role.getWarps() * role.getCopies();
}

/// Adds a role that does nothing, to fill the warpgroup that `neighbour` ends
/// in.
RoleOp addIdleRole(RoleOp neighbour, int64_t warps);

/// Checks that the budgets of `roles`, which all have one, fit in the SM, and
/// sets the count with which the kernel is launched.
mlir::LogicalResult setEntryRegisters(KernelOp kernel,
                                      llvm::ArrayRef<RoleOp> roles);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_ASSIGNWARPS_H
