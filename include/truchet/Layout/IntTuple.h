//===- IntTuple.h - Nested tuples of integers -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LAYOUT_INTTUPLE_H
#define TRUCHET_LAYOUT_INTTUPLE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/Support/raw_ostream.h"

#include <cassert>
#include <cstdint>
#include <string>
#include <vector>

namespace truchet {

/// An integer, or a tuple of IntTuples: a shape, a stride or a coordinate.
/// `8` and `(8)` are different values.
class IntTuple {
public:
  IntTuple(int64_t value) : value(value), leaf(true) {}
  explicit IntTuple(llvm::ArrayRef<IntTuple> modes)
      : modes(modes.begin(), modes.end()) {}

  bool isLeaf() const { return leaf; }

  int64_t getValue() const {
    assert(leaf && "a tuple has no value");
    return value;
  }

  /// The elements of a tuple. A leaf has none.
  llvm::ArrayRef<IntTuple> getModes() const { return modes; }

  /// Whether `other` nests in the same way.
  bool isCongruent(const IntTuple &other) const;

  /// CuTe's notation, such as `(4,(2,2))`.
  std::string str() const;

  bool operator==(const IntTuple &other) const;

private:
  std::vector<IntTuple> modes;
  int64_t value = 0;
  bool leaf = false;
};

llvm::hash_code hash_value(const IntTuple &tuple);
llvm::raw_ostream &operator<<(llvm::raw_ostream &os, const IntTuple &tuple);

} // namespace truchet

#endif // TRUCHET_LAYOUT_INTTUPLE_H
