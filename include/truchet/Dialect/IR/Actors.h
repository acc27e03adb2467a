//===- Actors.h - Who takes part in an op -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The lowerings elect threads by these functions, and the analysis of
// convergence checks by the same ones that no election loses an op.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_ACTORS_H
#define TRUCHET_DIALECT_IR_ACTORS_H

#include "truchet/Dialect/IR/Ops.h"
#include "truchet/Dialect/IR/TileLayout.h"

namespace truchet {

/// The threads that must reach `op` together, unless its role is manual.
Group getParticipants(mlir::Operation *op);

/// The group for which one elected thread does `op`. It is `Group::Thread` if
/// nobody is elected.
Group getElectorate(mlir::Operation *op);
/// Has one thread of each `group` print, in place of one of the scope.
void setElectorate(PrintOp op, Group group);

/// The layout of the tile that `op` writes out, if several threads hold the
/// same elements. Only the first of those does `op`.
std::optional<TileLayout> getReplicatedLayout(mlir::Operation *op);

/// The threads in one `group` of `role`.
int64_t countThreads(Group group, RoleOp role);

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_ACTORS_H
