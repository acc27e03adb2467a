//===- Atoms.cpp - What one instruction reads and writes ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Target/Atoms.h"

#include "truchet/Target/Target.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;
using namespace truchet;

/// All fragments are built from one block of 8 rows: four neighbouring lanes
/// share a row, each with `run` neighbouring columns. A warp has up to 16 rows,
/// and a thread's values go along its run, then down, then across.
static Layout getFragmentLayout(int rows, int run,
                                std::optional<int> blocksAcross) {
  SmallVector<Leaf> threads = {{4, run * rows}, {8, 1}};
  if (rows > 16)
    threads.push_back({rows / 16, 16});
  SmallVector<Leaf> values = {{run, rows}};
  if (rows > 8)
    values.push_back({2, 8});
  if (blocksAcross)
    values.push_back({*blocksAcross, 4 * run * rows});
  return Layout::fromModes(
      {Layout::fromLeaves(threads), Layout::fromLeaves(values)});
}

Layout truchet::getOperandALayout(int rows, int elementBits) {
  return getFragmentLayout(rows, /*run=*/32 / elementBits, 2);
}

Layout truchet::getWgmmaAccumulatorLayout(int n) {
  assert(isValidWgmmaN(n) && "wgmma has no such N");
  return getFragmentLayout(wgmmaM, /*run=*/2, n / 8);
}

Layout truchet::getWgmmaOperandALayout(int elementBits) {
  assert(is_contained({8, 16, 32}, elementBits) && "wgmma has no such type");
  return getOperandALayout(wgmmaM, elementBits);
}

Layout truchet::getMmaSyncOperandALayout() {
  return getOperandALayout(mmaSyncM, /*elementBits=*/16);
}

Layout truchet::getMmaSyncOperandBLayout() {
  return getFragmentLayout(mmaSyncN, /*run=*/2, 2);
}

Layout truchet::getMmaSyncAccumulatorLayout() {
  return getFragmentLayout(mmaSyncM, /*run=*/2, std::nullopt);
}

StringRef truchet::stringifyMajor(Major major) {
  return major == Major::K ? "K" : "MN";
}

bool truchet::isValidSwizzleWidth(int64_t swizzleBytes) {
  return is_contained(swizzleWidths, swizzleBytes);
}

static int getRowBytes(int swizzleBytes) {
  assert(isValidSwizzleWidth(swizzleBytes) && "no such swizzle");
  return std::max(swizzleBytes, sharedChunkBytes);
}

Layout truchet::getSharedAtom(Major major, int swizzleBytes, int elementBits) {
  int width = getRowBytes(swizzleBytes) * 8 / elementBits;
  Leaf along = {width, 1}, down = {sharedAtomRows, width};
  return major == Major::K ? Layout::fromLeaves({down, along})
                           : Layout::fromLeaves({along, down});
}

Swizzle truchet::getByteSwizzle(int swizzleBytes) {
  return getElementSwizzle(swizzleBytes, 8);
}

Swizzle truchet::getElementSwizzle(int swizzleBytes, int elementBits) {
  // The low bits of the number of a 128-byte line flip a chunk's number in it.
  constexpr int chunksPerLine =
      sharedBanks * sharedBankBytes / sharedChunkBytes;
  return {int(Log2_32(getRowBytes(swizzleBytes) / sharedChunkBytes)),
          int(Log2_32(sharedChunkBytes * 8 / elementBits)),
          int(Log2_32(chunksPerLine))};
}
