//===- Edges.cpp - What exists of a view of a tensor ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/Edges.h"

#include "truchet/Dialect/Analysis/Strides.h"

using namespace mlir;
using namespace truchet;

Bounds Bounds::get(Emitter &emit, const ResolvedView &view, unsigned axis) {
  Value extent = buildExtent(emit, view, axis);
  Value begin = emit.constant(0), end = extent;
  for (const ResolvedView::Edge &edge : view.edges) {
    if (edge.axis != axis)
      continue;
    ResolvedView outer = view;
    outer.offsets.truncate(edge.numOffsets);
    Value start = emit.getOrigin(outer)[axis];
    begin = emit.createOrFold<arith::MaxSIOp>(begin, start);
    // `min(end, start + size)`, arranged so that nothing overflows.
    Value size = emit.createOrFold<arith::MaxSIOp>(edge.size, emit.constant(0));
    Value room = emit.createOrFold<arith::SubIOp>(end, size);
    Value cut = emit.add(emit.createOrFold<arith::MinSIOp>(start, room), size);
    end = emit.createOrFold<arith::MaxSIOp>(cut, begin);
  }
  return {begin, end, extent};
}

bool truchet::hasEdge(const ResolvedView &view, unsigned axis) {
  return llvm::is_contained(
      llvm::map_range(view.edges, [](const auto &edge) { return edge.axis; }),
      axis);
}
