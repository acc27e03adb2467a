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

#include "Instructions/SubByte.h"
#include "Machine/Cluster.h"

namespace truchet::emulator {

/// How the elements of a multiplicand fill a chunk.
struct ElementFormat {
  enum Layout : uint8_t {
    /// Each has whole bytes to itself.
    Bytes,
    /// Sixteen of four or six bits, and then padding.
    Padded,
    /// Thirty-two of four bits.
    Dense,
  };
  ElementFormat(Type type, Layout layout = Bytes)
      : type(type), layout(layout),
        perChunk(layout == Dense ? 2 * chunkBytes
                                 : chunkBytes / getBytes(type)) {}

  /// The room that an element takes.
  unsigned getStoredBits() const { return 8 * chunkBytes / perChunk; }
  /// Those of a chunk that are not padding.
  unsigned getUsedBytes() const {
    return layout == Padded ? getPackedBytes(getBits(type)) : chunkBytes;
  }

  Type type;
  Layout layout;
  uint8_t perChunk;
};

/// A multiplicand widened to floats, with K running fastest.
struct Multiplicand {
  /// Some values that stand for `excessFactor` times as much.
  struct Excess {
    size_t first;
    unsigned count;
  };
  static constexpr float excessFactor = 0x1p32f;

  void reset(unsigned rows, unsigned newDepth) {
    depth = newDepth;
    values.resize(std::max<size_t>(values.size(), rows * depth));
    tags.assign(rows, Defined);
    excesses.clear();
  }
  /// Sets consecutive elements of a row from a chunk.
  void setChunk(unsigned row, unsigned k, ElementFormat format,
                const uint8_t *chunk);
  /// Sets eight rows from one register.
  void setRows(unsigned firstRow, unsigned k, ElementFormat format,
               const Warp &warp, Slot slot);
  /// Sets sixteen rows from two or four registers.
  void setA(unsigned firstRow, unsigned k, ElementFormat format,
            const Warp &warp, llvm::ArrayRef<Slot> slots);
  /// Multiplies consecutive elements of a row by their block's scale.
  void scale(unsigned row, unsigned k, unsigned count, float factor);

  unsigned depth = 0;
  std::vector<float> values;
  /// The worst tag in each row.
  std::vector<uint8_t> tags;
  /// The blocks whose scaled elements might overflow a float.
  std::vector<Excess> excesses;
};

/// Widens the elements of a chunk.
void widenChunk(ElementFormat format, const uint8_t *chunk, float *values);

/// Sets `product`, row by row, to some rows of `left` times all those of
/// `right`.
void multiply(float *product, const Multiplicand &left, unsigned firstRow,
              unsigned numRows, const Multiplicand &right);

/// Sixteen rows of a product.
struct Product {
  const float *values;
  /// Those of the rows of A, and of B, which has one for each column.
  llvm::ArrayRef<uint8_t> rowTags, columnTags;
  /// Sums of integers stop at the ends of their range.
  bool saturates = false;
  /// The values are already the sums with the old accumulator.
  bool isSummed = false;
};

/// Sets the accumulator `to` to the product plus `from`, which may be empty.
void accumulate(Warp &warp, Type type, llvm::ArrayRef<Slot> to,
                llvm::ArrayRef<Slot> from, const Product &product);

/// Reads sixteen rows of an accumulator of floats into `values`, row by row.
void readAccumulator(const Warp &warp, Type type, llvm::ArrayRef<Slot> slots,
                     float *values);

struct MmaShape {
  unsigned m = 0, n = 0, k = 0;
};

/// Takes a qualifier such as `.m16n8k16`.
MmaShape takeShape(Decoder &decoder);
Type takeAccumulatorType(Decoder &decoder);
Type takeMultiplicandType(Decoder &decoder);
/// Decodes the rest of an `mma` or a `wmma.mma` that has no faster way.
void decodeAnyProduct(Decoder &decoder, MmaShape shape);

/// Takes `.sync.aligned`, of an instruction that sees to its own tags.
void startAligned(Decoder &decoder);
void decodeWarpMma(Decoder &decoder);

/// Stops the cluster unless `lanes` is all 32.
bool requireWholeWarp(Warp &warp, const Instruction &instruction,
                      LaneMask lanes);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_FRAGMENTS_H
