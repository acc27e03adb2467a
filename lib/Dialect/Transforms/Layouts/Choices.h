//===- Choices.h - The alternative that each op takes -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_CHOICES_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_CHOICES_H

#include "Assignment.h"

namespace truchet {

/// Spreads the fixed layouts, takes an alternative of each choice and records
/// it in the IR, and spreads its layouts too.
mlir::LogicalResult assignConstrainedTiles(const LayoutGraph &graph,
                                           Assignment &assignment);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_CHOICES_H
