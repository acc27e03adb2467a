//===- TensorMma.h - What a tcgen05.mma says --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// In a pair, each CTA has half of the rows of A and of D, and half of B's
// columns. The rows of D lie in the lanes as follows.
//
//   128 rows a CTA    row m in lane m
//   64 rows, alone    in the first or the last 16 lanes of each warp's 32
//   64 rows, paired   row m in lane m for the even CTA's half of B, and in lane
//                     64 + m for the other half; A is there twice
//
// A weight-stationary MMA of 64 or 32 rows likewise folds the two or four parts
// of its B into the lanes.
//
// The scales of row r of A or B are a word in column r / 32 and lane r % 32 of
// each partition. Each CTA of a pair has those of all of B; if it has only 64
// rows, the partitions have just those of their own half of B.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_INSTRUCTIONS_TENSORMMA_H
#define TRUCHET_LIB_EMULATOR_INSTRUCTIONS_TENSORMMA_H

#include "Instructions/BlockScaling.h"
#include "Instructions/TensorCore.h"

namespace truchet::emulator {

/// The qualifiers and operands of the instruction.
struct TensorMmaForm {
  enum Kind : uint8_t { F16, TF32, F8F6F4, I8, BlockScaled };

  Kind kind;
  unsigned groupSize;
  TensorAddress target, aAddress;
  /// Meaningful for `BlockScaled`. The addresses are those of A's scales and
  /// of B's.
  BlockScaling scaling = {};
  std::array<TensorAddress, 2> scaleAddresses;
  bool aInTensorMemory = false;
  bool isWeightStationary = false;
  /// The index among the uses of A's descriptor, and of B's. That of the
  /// instruction follows B's, then enable-input-d, then any disabled lanes or
  /// the mask of zero columns.
  unsigned aUse = 0, bUse = 0;
  /// The accumulator is first divided by two to this power.
  unsigned inputShift = 0;
};

/// The form together with its instruction descriptor.
struct TensorMma {
  /// The rows of A and B are this long.
  static constexpr unsigned depthBytes = 32;
  /// The lanes fall into partitions, each with its own copy of all the scales.
  static constexpr unsigned partitionLanes = 32;
  /// Where the descriptor of a block-scaled MMA has the bytes that it takes of
  /// A's scales and of B's.
  static constexpr unsigned scaleIdShifts[] = {29, 4};

  explicit TensorMma(const TensorOperation &operation);

  bool isScaled() const { return form.kind == TensorMmaForm::BlockScaled; }
  bool isDense() const { return isScaled() && form.scaling.isDense(); }
  ElementFormat getFormat(Type type, bool isInShared) const {
    return {type, isDense()                         ? ElementFormat::Dense
                  : isInShared && getBits(type) < 8 ? ElementFormat::Padded
                                                    : ElementFormat::Bytes};
  }
  ElementFormat getFormatOfA() const {
    return getFormat(*a, !form.aInTensorMemory);
  }
  unsigned getDepth() const {
    return depthBytes / chunkBytes * getFormatOfA().perChunk;
  }
  SharedMatrix getSharedA(Cta &cta, const TensorOperation &operation) const {
    return getTensorOperand(cta, operation.a, getFormatOfA(), transposesA);
  }
  SharedMatrix getSharedB(Cta &cta, const TensorOperation &operation) const {
    return getTensorOperand(cta, operation.b, getFormat(*b, true), transposesB);
  }

  unsigned getRowsPerCta() const { return m / form.groupSize; }
  unsigned getColumnsPerCta() const { return n / form.groupSize; }
  /// The parts of B's columns that are multiplied apart.
  unsigned getNumParts() const {
    return form.isWeightStationary ? tensorLanes / m : form.groupSize;
  }
  unsigned getColumnsPerPart() const { return n / getNumParts(); }
  /// The parts share the columns of D, and each has lanes of its own.
  bool isFolded() const {
    return form.isWeightStationary || (form.groupSize == 2 && m == 128);
  }
  bool usesHalfOfLanes() const { return m == 64 && !isFolded(); }
  /// The lane of a row of A or D, for one part of B.
  unsigned getLaneOfRow(unsigned row, unsigned part) const {
    return usesHalfOfLanes() ? firstLane + row % 16 + row / 16 * 32
                             : row + (isFolded() ? getRowsPerCta() * part : 0);
  }
  uint8_t getBands() const {
    return !usesHalfOfLanes() ? TensorBlock::allBands : firstLane ? 0xAA : 0x55;
  }

  /// Of D in each CTA.
  unsigned getNumColumns() const {
    return isFolded() ? getColumnsPerPart() : n;
  }

  const TensorMmaForm &form;
  unsigned m, n, firstLane;
  /// Empty for a code that is not valid.
  std::optional<Type> a, b, d;
  Type scaleType;
  bool saturates, negates, transposesA, transposesB;
};

inline unsigned getScaleId(const TensorOperation &operation, unsigned operand) {
  return operation.descriptor >> TensorMma::scaleIdShifts[operand] & 3;
}

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_TENSORMMA_H
