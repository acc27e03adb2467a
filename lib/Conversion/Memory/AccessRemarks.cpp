//===- AccessRemarks.cpp - What makes an access costly --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Memory/AccessRemarks.h"

#include "Memory/Edges.h"
#include "Memory/Runs.h"
#include "truchet/Dialect/IR/Remarks.h"

#include "llvm/Support/FormatVariadic.h"

#include <numeric>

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

/// Why a tensor's alignment is less than a vector's, and the cure.
static std::string explainAlignment(const ResolvedView &view) {
  if (view.root.getType().getRank() == 1)
    return formatv("'{0}' is aligned to only {1} bytes; pass a tensor whose "
                   "address is a multiple of {2}",
                   view.getName(), view.getRootAlignment(), maxVectorBytes);
  return formatv("the rows of '{0}' are aligned to only {1} bytes; {3} a "
                 "multiple of {2} bytes{4}",
                 view.getName(), view.getRootAlignment(), maxVectorBytes,
                 view.root.getDefiningOp<WorkspaceOp>()
                     ? "make its last extent a constant that fills"
                     : "pad its row stride to",
                 view.restrides.empty() ? "" : ", or pass it flattened");
}

/// Why the vectors along `mode` have only `width` elements of the `wanted`, and
/// the cure. It is empty if the view has no longer runs, or little is lost.
static std::string explainWidth(const TileAccess &access, unsigned mode,
                                int64_t width, int64_t wanted) {
  const ResolvedView &view = access.view;
  unsigned axis = *view.getUnitAxis();
  int64_t run = view.modes[mode].front().extent;
  if (run <= width) {
    if (run != view.getStaticExtent(axis) || !view.restrides.empty())
      return "";
    return formatv("the rows of '{0}' are no longer; if they follow one "
                   "another, pass it flattened and reshape the tile",
                   view.getName());
  }
  if (view.getRootAlignment() <= access.getBytes(width))
    return explainAlignment(view);
  if (view.getOriginDivisor(axis) % (2 * width) != 0)
    return formatv(
        "its first element may not lie at a multiple of {0}; if it "
        "does, say so with tr.require, or write its index as {0} * n",
        wanted);

  for (const AxisLeaves &leaves : view.modes)
    for (const AxisLeaf &leaf : leaves)
      if (leaf.axis == axis && leaf.step != 1 && leaf.extent != 1)
        run = std::gcd(run, leaf.step);
  // Half a vector is what f32 sums, and tiles of two types, are best moved in.
  if (std::gcd(run, wanted) <= width ||
      2 * access.getBytes(width) >= maxVectorBytes)
    return "";
  return formatv("the tile's layout gives a thread no longer runs of '{0}'; "
                 "state a layout with runs of {1} elements, or move the tile "
                 "through shared memory with TMA",
                 view.getName(), std::gcd(run, wanted));
}

/// The elements along `mode` that each of a thread's accesses could move.
static int64_t getWantedWidth(const TileAccess &access, unsigned mode) {
  int64_t held = access.layout->getNumValues();
  // A tile that several threads repeat follows a larger one, so it keeps its
  // runs whatever is cured.
  if (access.layout->isReplicated()) {
    held = 1;
    for (const AxisLeaf &leaf : access.layout->getValues())
      if (leaf.axis == mode && leaf.step == 1)
        held = leaf.extent;
  }
  return std::gcd(held, access.getElementsIn(maxVectorBytes));
}

void truchet::remarkNarrowAccess(const TileAccess &access) {
  const ResolvedView &view = access.view;
  std::optional<unsigned> mode = view.findContiguousMode();
  if (!access.layout || !mode || access.isShared() || access.getAtomic() ||
      view.striped)
    return;
  int64_t wanted = getWantedWidth(access, *mode);
  int64_t width =
      getVectorWidth(access, *view.getUnitAxis(), view.getRootAlignment());
  if (width >= wanted)
    return;
  std::string cause = explainWidth(access, *mode, width, wanted);
  if (!cause.empty())
    addRemark(access.op->getLoc(), "narrow_access",
              formatv("this {0} moves {1} bytes at a time and not {2}, because "
                      "{3}",
                      access.isStore() ? "store" : "load",
                      access.getBytes(width), access.getBytes(wanted), cause));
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
