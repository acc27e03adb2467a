//===- Conflicts.h - Saying why a tile needs two layouts --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_CONFLICTS_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_CONFLICTS_H

#include "Assignment.h"

namespace truchet {

/// Why the ends of `link` differ, as a clause for a remark at its use.
std::string describeConflict(const LayoutGraph &graph,
                             const Assignment &assignment,
                             const LayoutGraph::Link &link);

/// Reports the first conversion that the author has not written, if any.
mlir::LogicalResult verifyNoConversions(const LayoutGraph &graph,
                                        const Assignment &assignment);

/// Reports that `tile` cannot follow `demand`. Only layouts that are written in
/// the types of tiles can cause that, since the uses of those have no links.
mlir::LogicalResult reportStatedTypes(const LayoutGraph &graph,
                                      const Assignment &assignment, TileId tile,
                                      const Assignment::Demand &demand);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_LAYOUTS_CONFLICTS_H
