//===- HostExpression.h - Integers that the host computes -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_HOSTEXPRESSION_H
#define TRUCHET_DIALECT_ANALYSIS_HOSTEXPRESSION_H

#include "truchet/Bundle/Bundle.h"
#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// An integer as an expression over the kernel's arguments, in which a
/// condition counts as 0 or 1. Reports at `user` if it depends on anything
/// else.
mlir::FailureOr<bundle::Expression> getHostExpression(mlir::Value value,
                                                      mlir::Operation *user);

/// The same, but silent.
std::optional<bundle::Expression> findHostExpression(mlir::Value value);

/// The same for a condition, as a relation without a message.
mlir::FailureOr<bundle::Requirement> getHostRelation(mlir::Value condition,
                                                     mlir::Operation *user);

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_HOSTEXPRESSION_H
