//===- WholeBytes.cpp - Accesses that part no byte ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// No instruction moves half a byte. A store of one would have to read the other
// half, and would race with the thread that owns it.
//
//===----------------------------------------------------------------------===//

#include "Memory/WholeBytes.h"

#include "Memory/Edges.h"
#include "Memory/Guards.h"
#include "Memory/Runs.h"

using namespace mlir;
using namespace truchet;

/// What is wrong with the edges and the strides of a global view, if anything.
static StringRef findCutByte(const TileAccess &access, unsigned axis,
                             const IntegerFacts &required) {
  const ResolvedView &view = access.view;
  int64_t perByte = access.getElementsIn(1);
  Emitter emit(access.op);
  IntegerFacts facts = required.within(access.op);
  auto isWhole = [&](Value count) {
    return facts.getDivisor(count) % perByte == 0;
  };
  Bounds bounds = Bounds::get(emit, view, axis);
  if (!isWhole(bounds.begin) || !isWhole(bounds.end) || !isWhole(bounds.extent))
    return "an edge may cut a byte; require that the contiguous mode's extent, "
           "and the ends of its slices, are even";
  if (!matchPattern(keepsAlignment(emit, view, perByte), m_One()))
    return "a row may start inside a byte; give the view even strides";
  return "";
}

static StringRef findFault(const TileAccess &access,
                           const IntegerFacts &required) {
  const ResolvedView &view = access.view;
  int64_t perByte = access.getElementsIn(1);
  if (!access.layout)
    return "one element is not a whole byte; move a tile of two or more";
  std::optional<unsigned> mode = view.findContiguousMode();
  if (!mode)
    return "the view does not hold both halves of each byte; take it along the "
           "contiguous mode";
  unsigned axis = view.modes[*mode].front().axis;
  if (view.getOriginDivisor(axis) % perByte != 0)
    return "the view may start inside a byte; start it at a multiple of 2";
  if (!view.striped && access.extents[*mode] % perByte != 0)
    return "the view ends inside a byte; give it an even length";
  int64_t alignment =
      access.isShared() ? access.getSharedAlignment() : view.getRootAlignment();
  if (getVectorWidth(access, axis, alignment) < perByte)
    return "a thread would hold only half of a byte; use even strides, and a "
           "layout that gives each thread pairs along the contiguous mode";
  return access.isShared() ? "" : findCutByte(access, axis, required);
}

LogicalResult truchet::verifyWholeBytes(const TileAccess &access,
                                        const IntegerFacts &required) {
  if (access.getElementBits() >= CHAR_BIT)
    return success();
  StringRef fault = findFault(access, required);
  if (fault.empty())
    return success();
  return access.op->emitError() << "two elements of '" << access.view.getName()
                                << "' share each byte, and " << fault;
}
