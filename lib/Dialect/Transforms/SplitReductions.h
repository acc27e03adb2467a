//===- SplitReductions.h - Reductions that cross warps ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_SPLITREDUCTIONS_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_SPLITREDUCTIONS_H

#include "truchet/Dialect/Analysis/AxisOps.h"

namespace truchet {

/// Where warps divide the axis of a reduction, a scan or a pick, has each do
/// its own part and share the result. Every tile must have its layout.
void splitReductions(RoleOp role, const Convergence &convergence);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_SPLITREDUCTIONS_H
