//===- Fragments.h - Matrices spread over a warp ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// `mma` and `wgmma` share their fragments. A register of a multiplicand holds,
// in lane l, bytes 4(l%4) to 4(l%4)+3 of a 16-byte chunk of row l/4. An
// accumulator has two neighbouring columns of that row for every eight, and the
// same of the row eight below.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_INSTRUCTIONS_FRAGMENTS_H
#define TRUCHET_LIB_EMULATOR_INSTRUCTIONS_FRAGMENTS_H

#include "Machine/Cluster.h"
#include "Ptx/Decoder.h"

namespace truchet::emulator {

constexpr unsigned chunkBytes = 16;

/// A multiplicand widened to floats, with K running fastest.
struct Multiplicand {
  void reset(unsigned rows, unsigned newDepth) {
    depth = newDepth;
    values.resize(std::max<size_t>(values.size(), rows * depth));
    tags.assign(rows, Defined);
  }
  /// Sets consecutive elements of a row from a chunk.
  void setChunk(unsigned row, unsigned k, Type type, const uint8_t *chunk);
  /// Sets eight rows from one register.
  void setRows(unsigned firstRow, unsigned k, Type type, const Warp &warp,
               Slot slot);
  /// Sets sixteen rows from two or four registers.
  void setA(unsigned firstRow, unsigned k, Type type, const Warp &warp,
            llvm::ArrayRef<Slot> slots);

  unsigned depth = 0;
  std::vector<float> values;
  /// The worst tag in each row.
  std::vector<uint8_t> tags;
};

/// Widens the elements of a chunk.
void widenChunk(Type type, const uint8_t *chunk, float *values);

/// Sixteen rows of a product.
struct Product {
  const float *values;
  /// Those of the rows of A, and of B, which has one for each column.
  llvm::ArrayRef<uint8_t> rowTags, columnTags;
  /// Sums of integers stop at the ends of their range.
  bool saturates = false;
};

/// Sets the accumulator `to` to the product plus `from`, which may be empty.
void accumulate(Warp &warp, Type type, llvm::ArrayRef<Slot> to,
                llvm::ArrayRef<Slot> from, const Product &product);

struct MmaShape {
  unsigned m = 0, n = 0, k = 0;
};

/// Takes a qualifier such as `.m16n8k16`.
MmaShape takeShape(Decoder &decoder);
Type takeAccumulatorType(Decoder &decoder);
Type takeMultiplicandType(Decoder &decoder);
/// Decodes the rest of an `mma` or a `wmma.mma` that has no faster way.
void decodeAnyProduct(Decoder &decoder, MmaShape shape);

/// Stops the cluster unless `lanes` is all 32.
bool requireWholeWarp(Warp &warp, const Instruction &instruction,
                      LaneMask lanes);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_FRAGMENTS_H
