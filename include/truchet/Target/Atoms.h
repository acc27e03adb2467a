//===- Atoms.h - What one instruction reads and writes ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_TARGET_ATOMS_H
#define TRUCHET_TARGET_ATOMS_H

#include "truchet/Layout/Layout.h"
#include "truchet/Layout/Swizzle.h"

// A register atom is a thread-value layout: it maps (thread, value) to
// `row + rows * column`. Values count a thread's elements in register order,
// low bits first. A is M x K, B is N x K, and the accumulator is M x N.

namespace truchet {

/// Every MMA reads this many bits of each operand row.
inline constexpr int mmaDepthBits = 256;

/// An operand A of `rows` rows in registers, of which each warp holds 16.
Layout getOperandALayout(int rows, int elementBits);

//===----------------------------------------------------------------------===//
// wgmma
//===----------------------------------------------------------------------===//

inline constexpr int wgmmaM = 64;
inline constexpr int wgmmaNStep = 8;
inline constexpr int wgmmaMaxN = 256;

constexpr bool isValidWgmmaN(int64_t n) {
  return n >= wgmmaNStep && n <= wgmmaMaxN && n % wgmmaNStep == 0;
}

/// The 64 x n accumulator over a warpgroup. Requires isValidWgmmaN(n).
Layout getWgmmaAccumulatorLayout(int n);

/// The 64 x K operand A in a warpgroup's registers, for 8- or 16-bit elements.
Layout getWgmmaOperandALayout(int elementBits);

//===----------------------------------------------------------------------===//
// mma.sync.m16n8k16, over one warp, with 16-bit operands
//===----------------------------------------------------------------------===//

inline constexpr int mmaSyncM = 16;
inline constexpr int mmaSyncN = 8;

Layout getMmaSyncOperandALayout();
Layout getMmaSyncOperandBLayout();
Layout getMmaSyncAccumulatorLayout();

//===----------------------------------------------------------------------===//
// Operands in shared memory
//===----------------------------------------------------------------------===//

/// Which of an operand's two modes is contiguous.
enum class Major { K, MN };

/// "K" or "MN".
llvm::StringRef stringifyMajor(Major major);

/// The unit that swizzles move, and the width of an unswizzled atom.
inline constexpr int sharedChunkBytes = 16;

/// An atom has this many rows, each as wide as its swizzle.
inline constexpr int sharedAtomRows = 8;

/// The swizzles that TMA and the MMAs share, widest first. 0 is none.
inline constexpr int swizzleWidths[] = {128, 64, 32, 0};

bool isValidSwizzleWidth(int64_t swizzleBytes);

/// The block that an operand repeats: (mn, k) to an element offset, before
/// swizzling.
Layout getSharedAtom(Major major, int swizzleBytes, int elementBits);

/// The swizzle on byte addresses. A buffer must be aligned to its period.
Swizzle getByteSwizzle(int swizzleBytes);

/// The same swizzle on the element offsets of an aligned buffer.
Swizzle getElementSwizzle(int swizzleBytes, int elementBits);

} // namespace truchet

#endif // TRUCHET_TARGET_ATOMS_H
