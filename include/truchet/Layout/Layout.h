//===- Layout.h - Functions from coordinates to offsets ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LAYOUT_LAYOUT_H
#define TRUCHET_LAYOUT_LAYOUT_H

#include "truchet/Layout/IntTuple.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

namespace truchet {

/// An innermost mode of a layout.
struct Leaf {
  int64_t extent, stride;

  bool operator==(const Leaf &) const = default;
};

/// A function from coordinates to offsets, written `shape:stride` as in CuTe.
/// The offset is the sum of coordinate times stride. An integer stands for a
/// coordinate of the whole layout, or of any nested mode, by counting with the
/// leftmost mode fastest. For `(2,(2,2)):(4,(1,2))`:
///
// clang-format off
///     index        0      1      2      3      4      5      6      7
///     coordinate (0,0)  (1,0)  (0,1)  (1,1)  (0,2)  (1,2)  (0,3)  (1,3)
///     offset       0      4      1      5      2      6      3      7
// clang-format on
///
/// Nesting names the parts and does not change the function: `(2,4):(4,1)` has
/// the same table. `==` compares spellings, and `isSameFunction` tables.
///
/// This is the one-axis case of the layouts in AxisLayout.h, which explains the
/// algebra.
class Layout {
public:
  /// Requires what `get` checks.
  Layout(IntTuple shape, IntTuple stride);

  /// Fails unless `shape` and `stride` nest alike, the extents are positive,
  /// and the size and the cosize fit in an int64_t.
  static llvm::Expected<Layout> get(IntTuple shape, IntTuple stride);

  /// Reads CuTe's notation. Spaces, and the `_` with which CuTe marks static
  /// integers, are ignored.
  static llvm::Expected<Layout> parse(llvm::StringRef text);

  /// A flat layout: `1:0` for no leaves, and `extent:stride` for one.
  static Layout fromLeaves(llvm::ArrayRef<Leaf> leaves);

  /// A tuple of `modes`, even if there is only one.
  static Layout fromModes(llvm::ArrayRef<Layout> modes);

  const IntTuple &getShape() const { return shape; }
  const IntTuple &getStride() const { return stride; }

  /// The number of top-level modes. `8:2` has one, which is itself.
  size_t getRank() const;
  Layout getMode(size_t position) const;
  llvm::SmallVector<Layout, 1> getModes() const;

  /// The innermost modes, fastest first.
  llvm::SmallVector<Leaf> getLeaves() const;

  /// The number of coordinates.
  int64_t size() const;

  /// The length of the range that the offsets span. Without negative strides,
  /// this is the largest offset plus one.
  int64_t cosize() const;

  /// The offset of `index`. Beyond `size()`, the last leaf keeps counting.
  int64_t operator()(int64_t index) const;

  /// The offset of `coordinate`, which must nest as the shape does, except
  /// that an integer may stand for a whole mode.
  int64_t operator()(const IntTuple &coordinate) const;

  /// The same, but fails for a coordinate that is not in the shape.
  llvm::Expected<int64_t> evaluate(const IntTuple &coordinate) const;

  /// CuTe's notation, without spaces.
  std::string str() const;

  bool operator==(const Layout &) const = default;

private:
  IntTuple shape, stride;
};

/// Whether `a` and `b` have one size and give every index the same offset.
bool isSameFunction(const Layout &a, const Layout &b);

llvm::hash_code hash_value(const Layout &layout);
llvm::raw_ostream &operator<<(llvm::raw_ostream &os, const Layout &layout);

} // namespace truchet

#endif // TRUCHET_LAYOUT_LAYOUT_H
