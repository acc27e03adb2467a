//===- Convergence.h - Who reaches an op ------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_CONVERGENCE_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_CONVERGENCE_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// Reports an op that takes all the threads of `role`, in a loop or a branch
/// that depends on which thread is asking.
mlir::LogicalResult verifyConvergence(RoleOp role);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_CONVERGENCE_H
