//===- Edges.h - What exists of a view of a tensor --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MEMORY_EDGES_H
#define TRUCHET_LIB_CONVERSION_MEMORY_EDGES_H

#include "Utils/Emitter.h"

namespace truchet {

/// The positions along one mode of a tensor that lie within its extent and
/// within every edge of a view. Each is an i32, and `0 <= begin <= end`. Unless
/// they are equal, `end <= extent`.
struct Bounds {
  static Bounds get(Emitter &emit, const ResolvedView &view, unsigned axis);

  mlir::Value begin, end, extent;
};

/// Whether a slice has made an edge along `axis`.
bool hasEdge(const ResolvedView &view, unsigned axis);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MEMORY_EDGES_H
