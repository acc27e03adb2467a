//===- Elections.h - No op is lost by an election ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_ELECTIONS_H
#define TRUCHET_DIALECT_ANALYSIS_ELECTIONS_H

#include "truchet/Dialect/Analysis/Convergence.h"

namespace truchet {

/// Reports an op that one thread does for others, unless that thread reaches it
/// whenever they do, and with their operands. A print of scalars is instead
/// given to each warp or each thread.
mlir::LogicalResult checkElections(RoleOp role, const Convergence &convergence);

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_ELECTIONS_H
