//===- IntTuple.cpp - Nested tuples of integers ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/IntTuple.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace truchet;

bool IntTuple::isCongruent(const IntTuple &other) const {
  return leaf == other.leaf &&
         llvm::equal(modes, other.modes,
                     [](const IntTuple &a, const IntTuple &b) {
                       return a.isCongruent(b);
                     });
}

std::string IntTuple::str() const { return llvm::to_string(*this); }

bool IntTuple::operator==(const IntTuple &other) const = default;

llvm::hash_code truchet::hash_value(const IntTuple &tuple) {
  if (tuple.isLeaf())
    return llvm::hash_value(tuple.getValue());
  return llvm::hash_combine_range(tuple.getModes());
}

llvm::raw_ostream &truchet::operator<<(llvm::raw_ostream &os,
                                       const IntTuple &tuple) {
  if (tuple.isLeaf())
    return os << tuple.getValue();
  os << '(';
  llvm::interleave(tuple.getModes(), os, ",");
  return os << ')';
}
