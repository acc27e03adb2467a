//===- Convergence.h - Who reaches an op ------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_CONVERGENCE_H
#define TRUCHET_DIALECT_ANALYSIS_CONVERGENCE_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// The values that decide whether, or how often, the regions of `op` run; or
/// its operands, if it has no regions.
mlir::ValueRange getConditions(mlir::Operation *op);

/// The largest group that agrees on the results of `op`, given equal operands.
Group getOwnAgreement(mlir::Operation *op);

/// Which values of a role, and so which of its loops and branches, differ from
/// warp to warp or from thread to thread.
class Convergence {
public:
  explicit Convergence(RoleOp role);

  /// The largest group whose threads agree on the results of `op`, and on
  /// whether and how often to run its regions.
  Group getAgreement(mlir::Operation *op) const;
  Group getAgreement(mlir::Value value) const;
  /// Whether the whole role agrees on everything.
  bool isUniform() const { return agreements.empty(); }
  /// The innermost op round `op` on which the threads of `group` may disagree.
  mlir::Operation *findDivergence(mlir::Operation *op, Group group) const;

  /// Reports an op that takes all the threads of the role or of a warp, where
  /// only some of them may arrive.
  mlir::LogicalResult verify() const;

private:
  RoleOp role;
  /// Leaves out the values on which the whole role agrees.
  llvm::DenseMap<mlir::Value, Group> agreements;
};

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_CONVERGENCE_H
