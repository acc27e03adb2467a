//===- AxisOps.h - Ops that work along a tile's axis ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_AXISOPS_H
#define TRUCHET_DIALECT_ANALYSIS_AXISOPS_H

#include "truchet/Dialect/Analysis/Convergence.h"

namespace truchet {

inline bool isScan(mlir::Operation *op) {
  return mlir::isa<CumsumOp, ScanWithOp>(op);
}

/// Whether `op` works along an axis, and the warps of its role could meet to
/// finish it.
inline bool canCrossWarps(mlir::Operation *op, const Convergence &convergence) {
  auto scan = mlir::dyn_cast<ScanWithOp>(op);
  return mlir::isa<AxisOpInterface>(op) && !(scan && scan.getExclusive()) &&
         getScope(op) == Group::Role &&
         !op->getParentOfType<RoleOp>().getManual() &&
         !convergence.findDivergence(op, Group::Role);
}

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_AXISOPS_H
