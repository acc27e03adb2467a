//===- AccessRemarks.cpp - What makes an access costly --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/AccessRemarks.h"

#include "Memory/Edges.h"
#include "truchet/Dialect/IR/Remarks.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace truchet;
using llvm::formatv;

void truchet::remarkEdgePath(const TileAccess &access, unsigned axis,
                             int64_t width, int64_t edgeWidth) {
  std::string name = access.view.getName(), cure;
  ArrayRef<int64_t> shape = access.view.root.getType().getShape();
  if (access.view.findRestride(axis))
    return addRemark(
        access.op->getLoc(), "edge",
        formatv("a row of this view of '{0}' may start or end within a vector "
                "of {1} elements, so a second path moves {2} at a time; a "
                "tr.require that its start, its strides and its rows' length "
                "are multiples of {1} would remove it",
                name, width, edgeWidth));
  if (ShapedType::isDynamic(shape[axis]))
    cure = formatv("tr.require({0}.shape[{1}] % {2} == 0, ...)", name, axis,
                   width);
  else if (shape[axis] % width != 0)
    cure = formatv("rows of a multiple of {0} elements, not {1},", width,
                   shape[axis]);
  if (cure.empty() ||
      (hasEdge(access.view, axis) && ShapedType::isDynamic(shape[axis])))
    cure +=
        formatv("{0}a tr.require that the slice's ends are multiples of {1}",
                cure.empty() ? "" : " and ", width);
  addRemark(
      access.op->getLoc(), "edge",
      formatv("a row of '{0}' may end within a vector of {1} elements, so "
              "a second path moves {2} at a time; {3} would remove it",
              name, width, edgeWidth, cure));
}

void truchet::remarkNarrowGather(const TileAccess &source, int64_t bytes,
                                 bool isAsync) {
  const ResolvedView &view = source.view;
  std::string cause =
      view.getRootAlignment() < maxVectorBytes
          ? formatv("the rows of '{0}' are aligned to only {1} bytes; pad them "
                    "to a multiple of {2}",
                    view.getName(), view.getRootAlignment(), maxVectorBytes)
                .str()
          : formatv("its first column may not be a multiple of {0}; say that "
                    "it is with tr.require, or write it as {0} * n",
                    source.getElementsIn(maxVectorBytes))
                .str();
  addRemark(source.op->getLoc(), "narrow_gather",
            formatv("this gather moves {0} bytes at a time{1}, because {2}",
                    bytes, isAsync ? "" : " through registers", cause));
}

void truchet::remarkFence(AtomicOp atomic) {
  if (releases(atomic.getOrder()) && atomic.getScope() != Scope::Cta)
    addRemark(atomic.getLoc(), "fence",
              "an atomic that releases beyond its CTA takes a fence of the "
              "whole GPU; use a relaxed one wherever it publishes nothing");
}
