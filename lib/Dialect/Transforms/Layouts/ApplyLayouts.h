//===- ApplyLayouts.h - Writing the layouts into the IR ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_APPLYLAYOUTS_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_APPLYLAYOUTS_H

#include "Assignment.h"

namespace truchet {

/// Puts each tile's layout into its type. A link whose ends agree is erased.
/// Any other stays as a conversion, unless loading the tile again costs less.
mlir::LogicalResult applyLayouts(const LayoutGraph &graph,
                                 Assignment &assignment);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_APPLYLAYOUTS_H
