//===- ControlFlow.h - Values carried by regions ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_CONTROLFLOW_H
#define TRUCHET_DIALECT_ANALYSIS_CONTROLFLOW_H

#include "truchet/Dialect/IR/Ops.h"

#include "llvm/ADT/EquivalenceClasses.h"

namespace truchet {

/// Reports any op with regions, below `kernel`, other than a role, a warp's
/// scope, scf.for, scf.while and scf.if, which are all that the analyses
/// follow.
mlir::LogicalResult verifyControlFlow(KernelOp kernel);

/// Calls `visit(from, to)` for each value that `op`, a loop, a branch or one of
/// their terminators, passes to a region's argument or to a result.
void forEachCarried(mlir::Operation *op,
                    llvm::function_ref<void(mlir::Value, mlir::Value)> visit);

/// Groups the values below `root` that control flow passes into one another.
llvm::EquivalenceClasses<mlir::Value> groupCarriedValues(mlir::Operation *root);

/// Replaces a loop or a branch by one that also carries values of `types`. A
/// loop starts them at `initial`. The caller extends the terminators.
mlir::Operation *addCarriedValues(mlir::Operation *op, mlir::TypeRange types,
                                  mlir::ValueRange initial);

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_CONTROLFLOW_H
