//===- Swizzle.h - XOR permutations of offsets ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LAYOUT_SWIZZLE_H
#define TRUCHET_LAYOUT_SWIZZLE_H

#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

namespace truchet {

/// CuTe's `Sw<bits,base,shift>`, which XORs one field of an offset into
/// another. Both are `bits` wide; the lower starts at bit `base`, the higher
/// `|shift|` above it. A positive shift changes the lower field, a negative the
/// higher:
///
///     Sw<3,4,3>    ...yyyxxx....  ->  ...yyyzzz....    where z = x ^ y
///
/// The fields do not overlap, so a swizzle is its own inverse.
struct Swizzle {
  int bits, base, shift;

  /// Fails unless the fields are disjoint and lie within the low 62 bits.
  static llvm::Expected<Swizzle> get(int64_t bits, int64_t base, int64_t shift);

  /// Reads `Sw<3,4,3>`.
  static llvm::Expected<Swizzle> parse(llvm::StringRef text);

  int64_t operator()(int64_t offset) const {
    int64_t low = ((int64_t(1) << bits) - 1) << base;
    return offset ^
           (shift >= 0 ? (offset >> shift) & low : (offset & low) << -shift);
  }

  /// The pattern repeats after this many offsets.
  int64_t getPeriod() const;

  std::string str() const;

  bool operator==(const Swizzle &) const = default;
};

llvm::hash_code hash_value(const Swizzle &swizzle);
llvm::raw_ostream &operator<<(llvm::raw_ostream &os, const Swizzle &swizzle);

} // namespace truchet

#endif // TRUCHET_LAYOUT_SWIZZLE_H
