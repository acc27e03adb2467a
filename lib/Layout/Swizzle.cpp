//===- Swizzle.cpp - XOR permutations of offsets --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/Swizzle.h"

#include "truchet/Layout/Error.h"
#include "truchet/Layout/Notation.h"

#include "llvm/Support/ScopedPrinter.h"

using namespace llvm;
using namespace truchet;

/// The widest swizzle whose period fits in an int64_t.
static constexpr int64_t maxWidth = 62;

Expected<Swizzle> Swizzle::get(int64_t bits, int64_t base, int64_t shift) {
  auto fail = [&](const Twine &reason) {
    return makeLayoutError("Sw<{0},{1},{2}> is not a swizzle: {3}", bits, base,
                           shift, reason.str());
  };
  if (bits < 0 || base < 0)
    return fail("its bit count and its base must not be negative");
  if (bits > maxWidth || base > maxWidth || shift > maxWidth ||
      shift < -maxWidth || bits + base + std::abs(shift) > maxWidth)
    return fail("its fields must lie within the low " + Twine(maxWidth) +
                " bits");
  if (std::abs(shift) < bits)
    return fail("its fields overlap; shift by at least " + Twine(bits));
  return Swizzle{int(bits), int(base), int(shift)};
}

Expected<Swizzle> Swizzle::parse(StringRef text) {
  NotationParser parser(text);
  return parser.finish(parser.parseSwizzle());
}

int64_t Swizzle::getPeriod() const {
  return bits == 0 ? 1 : int64_t(1) << (bits + base + std::abs(shift));
}

std::string Swizzle::str() const { return to_string(*this); }

hash_code truchet::hash_value(const Swizzle &swizzle) {
  return hash_combine(swizzle.bits, swizzle.base, swizzle.shift);
}

raw_ostream &truchet::operator<<(raw_ostream &os, const Swizzle &swizzle) {
  return os << "Sw<" << swizzle.bits << ',' << swizzle.base << ','
            << swizzle.shift << '>';
}
