//===- WorkItems.h - Accesses that follow from their work -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A persistent CTA stores one tile after another, at positions that come from
// divisions, and no analysis of footprints can tell that they differ. But which
// CTA gets which item is up to the GPU. If two items stored to one place, they
// would race wherever they ran on two CTAs.
//
// That argument needs the store to be the same whichever CTA makes it. A store
// to a CTA's own scratch memory is not, and so it keeps its order.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_ANALYSIS_WORKITEMS_H
#define TRUCHET_LIB_DIALECT_ANALYSIS_WORKITEMS_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// The loop over work items round `op`, if the item alone decides both whether
/// `op` runs and what `view` is. Otherwise null.
mlir::Operation *findDecidingLoop(mlir::Operation *op, mlir::Value view);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_ANALYSIS_WORKITEMS_H
