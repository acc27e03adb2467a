//===- SharedMatrix.h - MMA operands in shared memory -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_INSTRUCTIONS_SHAREDMATRIX_H
#define TRUCHET_LIB_EMULATOR_INSTRUCTIONS_SHAREDMATRIX_H

#include "Instructions/Fragments.h"

namespace truchet::emulator {

/// A matrix in shared memory, as its descriptor lays it out. Each row has one
/// or two chunks along K.
class SharedMatrix {
public:
  /// `width` is that of the swizzle, which wgmma and tcgen05 encode apart.
  SharedMatrix(Region &shared, uint64_t descriptor, unsigned width,
               ElementFormat format, bool isTransposed,
               unsigned chunksPerRow = 2)
      : shared(shared), start(getField(descriptor, 0)),
        leading(getField(descriptor, 16)), stride(getField(descriptor, 32)),
        baseOffset(descriptor >> 49 & 7), width(width),
        chunksPerRow(chunksPerRow), format(format), isTransposed(isTransposed) {
  }

  /// Calls `visit(row, k, place)` for each chunk of some rows. It runs along K
  /// from element `k * chunk size`; or if transposed, along the rows at `k`. A
  /// chunk that is out of bounds stops the cluster instead.
  template <typename Visit>
  void forEachChunk(Warp &warp, const Site &site, unsigned firstRow,
                    unsigned numRows, Visit visit) const {
    auto visitAt = [&](unsigned row, unsigned k, uint32_t offset) {
      uint32_t address = swizzle(offset);
      if (address >= reservedSharedBytes &&
          address + chunkBytes <= reservedSharedBytes + shared.size)
        visit(row, k, Place{&shared, address - reservedSharedBytes});
      else
        reportChunk(warp, site, address);
    };
    bool isSwizzled = width != chunkBytes;
    if (!isTransposed) {
      for (unsigned row = firstRow; row < firstRow + numRows; ++row)
        for (unsigned k = 0; k < chunksPerRow; ++k)
          visitAt(row, k,
                  row % 8 * width + row / 8 * stride +
                      k * (isSwizzled ? chunkBytes : leading));
      return;
    }
    unsigned perChunk = format.perChunk, size = chunkBytes / perChunk;
    unsigned alongRows = isSwizzled ? leading : stride;
    unsigned alongK = isSwizzled ? stride : leading;
    for (unsigned row = firstRow; row < firstRow + numRows; row += perChunk)
      for (unsigned k = 0; k < chunksPerRow * perChunk; ++k)
        visitAt(row, k,
                size * row % width + size * row / width * alongRows +
                    k % 8 * width + k / 8 * alongK);
  }

  /// Sets every row of a multiplicand, from element `firstK` on.
  void load(Warp &warp, const Site &site, unsigned firstK,
            Multiplicand &to) const;
  /// Tells the observers that some rows are read.
  void notifyRead(Warp &warp, const Site &site, Completion completion,
                  unsigned firstRow, unsigned numRows,
                  bool isCommon = false) const;

private:
  static uint32_t getField(uint64_t descriptor, unsigned shift) {
    return (descriptor >> shift & 0x3FFF) << 4;
  }
  uint32_t swizzle(uint32_t offset) const {
    uint32_t address = start + offset;
    return address ^
           (((address >> 7) - baseOffset) << 4 & (width - chunkBytes));
  }
  void reportChunk(Warp &warp, const Site &site, uint32_t address) const;

  Region &shared;
  uint32_t start, leading, stride, baseOffset, width, chunksPerRow;
  ElementFormat format;
  bool isTransposed;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_SHAREDMATRIX_H
