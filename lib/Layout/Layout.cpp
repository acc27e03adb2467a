//===- Layout.cpp - Functions from coordinates to offsets -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/Layout.h"

#include "truchet/Layout/Algebra.h"
#include "truchet/Layout/AxisLayout.h"
#include "truchet/Layout/Error.h"
#include "truchet/Layout/Notation.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace llvm;
using namespace truchet;

static void appendLeaves(const IntTuple &shape, const IntTuple &stride,
                         SmallVectorImpl<Leaf> &leaves) {
  if (shape.isLeaf())
    leaves.push_back({shape.getValue(), stride.getValue()});
  for (auto [extents, strides] : zip_equal(shape.getModes(), stride.getModes()))
    appendLeaves(extents, strides, leaves);
}

static Error verify(const IntTuple &shape, const IntTuple &stride) {
  if (!shape.isCongruent(stride))
    return makeLayoutError("shape {0} and stride {1} nest differently; give "
                           "each extent one stride",
                           shape, stride);
  SmallVector<Leaf> leaves;
  appendLeaves(shape, stride, leaves);
  int64_t size = 1, cosize = 1;
  for (auto [extent, step] : leaves) {
    if (extent < 1)
      return makeLayoutError(
          "shape {0} has the extent {1}; extents must be at least 1", shape,
          extent);
    if (MulOverflow(size, extent, size))
      return makeLayoutError("the size of {0}:{1} overflows 64 bits", shape,
                             stride);
    int64_t span = 0;
    if (step == INT64_MIN || MulOverflow(extent - 1, std::abs(step), span) ||
        AddOverflow(cosize, span, cosize))
      return makeLayoutError("the offsets of {0}:{1} overflow 64 bits", shape,
                             stride);
  }
  return Error::success();
}

Layout::Layout(IntTuple shape, IntTuple stride)
    : shape(std::move(shape)), stride(std::move(stride)) {
  assert(this->shape.isCongruent(this->stride) && "invalid layout");
}

Expected<Layout> Layout::get(IntTuple shape, IntTuple stride) {
  if (Error error = verify(shape, stride))
    return error;
  return Layout(std::move(shape), std::move(stride));
}

Expected<Layout> Layout::parse(StringRef text) {
  NotationParser parser(text);
  return parser.finish(parser.parseLayout());
}

Layout Layout::fromLeaves(ArrayRef<Leaf> leaves) {
  if (leaves.empty())
    return Layout(1, 0);
  SmallVector<Layout> modes;
  for (auto [extent, step] : leaves)
    modes.emplace_back(extent, step);
  return modes.size() == 1 ? modes.front() : fromModes(modes);
}

Layout Layout::fromModes(ArrayRef<Layout> modes) {
  SmallVector<IntTuple> shapes, strides;
  for (const Layout &mode : modes) {
    shapes.push_back(mode.shape);
    strides.push_back(mode.stride);
  }
  return Layout(IntTuple(shapes), IntTuple(strides));
}

size_t Layout::getRank() const {
  return shape.isLeaf() ? 1 : shape.getModes().size();
}

Layout Layout::getMode(size_t position) const {
  assert(position < getRank() && "no such mode");
  if (shape.isLeaf())
    return *this;
  return Layout(shape.getModes()[position], stride.getModes()[position]);
}

SmallVector<Layout, 1> Layout::getModes() const {
  SmallVector<Layout> modes;
  for (size_t position = 0, rank = getRank(); position < rank; ++position)
    modes.push_back(getMode(position));
  return modes;
}

SmallVector<Leaf> Layout::getLeaves() const {
  SmallVector<Leaf> leaves;
  appendLeaves(shape, stride, leaves);
  return leaves;
}

int64_t Layout::size() const {
  int64_t size = 1;
  for (Leaf leaf : getLeaves())
    size *= leaf.extent;
  return size;
}

int64_t Layout::cosize() const {
  int64_t cosize = 1;
  for (Leaf leaf : getLeaves())
    cosize += (leaf.extent - 1) * std::abs(leaf.stride);
  return cosize;
}

int64_t Layout::operator()(int64_t index) const {
  return truchet::evaluate(getAxisLeaves(*this), index, /*rank=*/1).front();
}

int64_t Layout::operator()(const IntTuple &coordinate) const {
  if (coordinate.isLeaf())
    return (*this)(coordinate.getValue());
  int64_t offset = 0;
  for (auto [mode, part] : zip_equal(getModes(), coordinate.getModes()))
    offset += mode(part);
  return offset;
}

/// Says why `coordinate` is not a coordinate of `layout`.
static Error verifyCoordinate(const Layout &layout,
                              const IntTuple &coordinate) {
  if (coordinate.isLeaf()) {
    if (coordinate.getValue() < 0 || coordinate.getValue() >= layout.size())
      return makeLayoutError("{0} is not in the range 0 to {1}", coordinate,
                             layout.size() - 1);
    return Error::success();
  }
  if (coordinate.getModes().size() != layout.getRank())
    return makeLayoutError("{0} has rank {1}, but {2} has rank {3}", coordinate,
                           coordinate.getModes().size(), layout.getShape(),
                           layout.getRank());
  for (auto [mode, part] : zip_equal(layout.getModes(), coordinate.getModes()))
    if (Error error = verifyCoordinate(mode, part))
      return error;
  return Error::success();
}

Expected<int64_t> Layout::evaluate(const IntTuple &coordinate) const {
  if (Error error = verifyCoordinate(*this, coordinate))
    return makeLayoutError("cannot evaluate {0} at {1}: {2}", *this, coordinate,
                           toString(std::move(error)));
  return (*this)(coordinate);
}

std::string Layout::str() const { return to_string(*this); }

bool truchet::isSameFunction(const Layout &a, const Layout &b) {
  // A function has one coalesced spelling: its first stride is f(1), its first
  // extent is where f stops being linear, and so on.
  return coalesce(a) == coalesce(b);
}

hash_code truchet::hash_value(const Layout &layout) {
  return hash_combine(layout.getShape(), layout.getStride());
}

raw_ostream &truchet::operator<<(raw_ostream &os, const Layout &layout) {
  return os << layout.getShape() << ':' << layout.getStride();
}
