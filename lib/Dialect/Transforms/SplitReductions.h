//===- SplitReductions.h - Reductions that cross warps ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_SPLITREDUCTIONS_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_SPLITREDUCTIONS_H

#include "truchet/Dialect/Analysis/Convergence.h"

namespace truchet {

/// Whether the warps of its role could meet to finish `op`.
bool canCrossWarps(ReduceOp op, const Convergence &convergence);

/// Where warps divide the axis of a reduction, has each reduce its own part and
/// share the result through shared memory. Every tile must have its layout.
void splitReductions(RoleOp role, const Convergence &convergence);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_SPLITREDUCTIONS_H
