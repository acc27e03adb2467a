//===- FreeTiles.h - The cheapest layouts for the rest ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_FREETILES_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_FREETILES_H

#include "Assignment.h"

namespace truchet {

/// Gives a layout to each tile that has none yet.
mlir::LogicalResult assignFreeTiles(const LayoutGraph &graph,
                                    Assignment &assignment);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_FREETILES_H
