//===- TensorProducts.cpp - Computes what tcgen05.mma asks for ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A run of MMAs into one accumulator is a single product, with their K
// dimensions joined. A commit ends a run, so that rounding does not depend on
// when its phase is seen. Scales are multiplied into the operands beforehand,
// which is exact.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Numbers.h"
#include "Instructions/TensorMma.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;

using Operations = std::deque<TensorOperation>;

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

static uint32_t readWord(const uint8_t *bytes) {
  uint32_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

/// The tags of a word of tensor memory that an operation reads.
static uint32_t readTags(const TensorOperation &operation, Place place) {
  uint32_t tags = place.getTags() ? readWord(place.getTags()) : 0;
  if (tags)
    operation.warp->definedness->markOrigin(
        {reinterpret_cast<uint8_t *>(&tags), sizeof tags},
        *operation.site.instruction, *LanesOf{operation.site.lanes}, place);
  return tags;
}

static void loadA(const TensorOperation &operation, Cta &cta, unsigned part,
                  unsigned firstK, Multiplicand &to) {
  TensorMma mma(operation);
  if (!mma.form.aInTensorMemory)
    return mma.getSharedA(cta, operation)
        .load(*operation.warp, operation.site, firstK, to);
  TensorMemory &memory = TensorMemory::of(cta);
  ElementFormat format = mma.getFormatOfA();
  for (unsigned row = 0; row < mma.getRowsPerCta(); ++row) {
    uint8_t bytes[TensorMma::depthBytes];
    for (unsigned word = 0; word < sizeof bytes / 4; ++word) {
      Place place = memory.getPlace(mma.getLaneOfRow(row, part),
                                    getColumn(operation.a) + word);
      std::memcpy(bytes + 4 * word, place.getData(), 4);
      to.tags[row] =
          std::max(to.tags[row], getWorstTag(readTags(operation, place)));
    }
    for (unsigned chunk = 0; chunk < sizeof bytes / chunkBytes; ++chunk)
      to.setChunk(row, firstK + chunk * format.perChunk, format,
                  bytes + chunk * chunkBytes);
  }
}

/// Scales one operation's share of A (operand 0) or of a part of B (operand 1).
static void applyScales(const TensorOperation &operation, unsigned operand,
                        Cta &cta, unsigned part, unsigned firstK,
                        Multiplicand &to) {
  constexpr unsigned partitionLanes = TensorMma::partitionLanes;
  TensorMma mma(operation);
  const BlockScaling &scaling = mma.form.scaling;
  TensorMemory &memory = TensorMemory::of(cta);
  unsigned firstByte = getScaleId(operation, operand);
  unsigned firstRow =
      operand && !mma.isFolded() ? part * mma.getColumnsPerPart() : 0;
  unsigned firstLane = mma.getLaneOfRow(0, part);
  for (auto [index, rowTag] : llvm::enumerate(to.tags)) {
    unsigned row = firstRow + index;
    unsigned column =
        getColumn(operation.scales[operand]) + row / partitionLanes;
    uint32_t scales = 0;
    uint8_t tag = Defined;
    bool differs = false;
    for (unsigned start = 0; start < mma.getRowsPerCta();
         start += partitionLanes) {
      Place place =
          memory.getPlace(firstLane + start + row % partitionLanes, column);
      uint32_t copy = scaling.select(readWord(place.getData()), firstByte);
      differs |= std::exchange(scales, copy) != copy && start;
      tag = std::max(tag, getWorstTag(scaling.select(readTags(operation, place),
                                                     firstByte)));
    }
    if (differs && tag == Defined)
      return (void)refuseOperand(
          operation.site,
          llvm::formatv("the copies of the scales of row {0} of {1} differ, in "
                        "column {2} of tensor memory",
                        row, operand ? "B" : "A", column),
          "give each group of 32 lanes the same scales, as "
          "'tcgen05.cp.32x128b.warpx4' does");
    rowTag = std::max(rowTag, tag);
    scaling.apply(to, index, firstK, mma.scaleType, scales);
  }
}

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

/// One MMA's sum of products of bytes is exact in a float.
static uint32_t addInteger(uint32_t word, float term, bool saturates) {
  int64_t sum = int32_t(word) + int64_t(term);
  return saturates ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum;
}

/// Adds terms to consecutive lanes of a column of D, or sets them.
static void accumulateLanes(const TensorOperation &first, const TensorMma &mma,
                            Place place, llvm::ArrayRef<float> terms,
                            llvm::ArrayRef<uint8_t> rowTags,
                            uint8_t columnTag) {
  auto *words = reinterpret_cast<uint32_t *>(place.getData());
  float sign = mma.negates ? -1 : 1, scale = 1.0f / (1 << mma.form.inputShift);
  size_t count = terms.size();
  if (!first.accumulates)
    std::fill_n(words, count, 0);
  if (mma.d == Type::F16)
    for (size_t at = 0; at < count; ++at)
      words[at] = toF16(fromF16(words[at]) * scale + terms[at] * sign);
  else if (mma.d == Type::S32)
    for (size_t at = 0; at < count; ++at)
      words[at] = addInteger(words[at], terms[at], mma.saturates);
  else
    for (size_t at = 0; at < count; ++at)
      words[at] = toBits(toFloat(words[at]) * scale + terms[at] * sign);

  auto *tags = reinterpret_cast<uint32_t *>(place.getTags());
  if (!tags)
    return;
  if (!first.accumulates)
    std::fill_n(tags, count, 0);
  uint32_t any = columnTag;
  for (size_t at = 0; at < count; ++at)
    any |= tags[at] | rowTags[at];
  for (size_t at = 0; any && at < count; ++at) {
    if (mma.d == Type::F16)
      tags[at] &= 0xFFFF;
    tags[at] = spreadTag(std::max(
        {columnTag, rowTags[at],
         getWorstTag(readTags(first, {place.region, place.offset + 4 * at}))}));
  }
}

/// `product` has the columns of one part of B, one after another.
static void accumulatePart(const TensorOperation &first, const TensorMma &mma,
                           unsigned member, unsigned part, const float *product,
                           const Multiplicand &a,
                           llvm::ArrayRef<uint8_t> columnTags) {
  TensorMemory &memory =
      TensorMemory::of(getMember(*first.warp, mma.form.groupSize, member));
  unsigned rows = mma.getRowsPerCta(), columns = mma.getColumnsPerPart();
  unsigned firstColumn =
      getColumn(first.target) + (mma.isFolded() ? 0 : part * columns);
  bool disablesAny = first.disabledLanes != decltype(first.disabledLanes){};
  unsigned step = disablesAny ? 1 : mma.usesHalfOfLanes() ? 16 : rows;
  for (unsigned row = 0; row < rows; row += step) {
    unsigned lane = mma.getLaneOfRow(row, part);
    if (first.disabledLanes[4 * member + lane / 32] >> lane % 32 & 1)
      continue;
    for (unsigned column = 0; column < columns; ++column)
      accumulateLanes(first, mma, memory.getPlace(lane, firstColumn + column),
                      {product + column * rows + row, step},
                      llvm::ArrayRef(a.tags).slice(row, step),
                      columnTags[column]);
  }
}

static void multiplyRun(const Operations &operations, unsigned length) {
  const TensorOperation &first = operations.front();
  TensorMma mma(first);
  unsigned groupSize = mma.form.groupSize, k = mma.getDepth();
  unsigned columns = mma.getColumnsPerPart();
  unsigned partsPerCta = mma.getNumParts() / groupSize;
  thread_local Multiplicand a, b[2], scaledB;
  thread_local std::vector<float> product(size_t(tensorLanes) * 256);
  for (unsigned member = 0; member < groupSize; ++member) {
    b[member].reset(mma.getColumnsPerCta(), length * k);
    for (unsigned index = 0; index < length; ++index)
      mma.getSharedB(getMember(*first.warp, groupSize, member),
                     operations[index])
          .load(*first.warp, operations[index].site, index * k, b[member]);
  }
  for (unsigned member = 0; member < groupSize; ++member) {
    Cta &cta = getMember(*first.warp, groupSize, member);
    for (unsigned part = 0; part < mma.getNumParts(); ++part) {
      auto scale = [&](unsigned operand, Multiplicand &to) {
        for (unsigned index = 0; mma.isScaled() && index < length; ++index)
          applyScales(operations[index], operand, cta, part, index * k, to);
      };
      if (!part || mma.isFolded()) {
        a.reset(mma.getRowsPerCta(), length * k);
        for (unsigned index = 0; index < length; ++index)
          loadA(operations[index], cta, part, index * k, a);
        scale(0, a);
      }
      Multiplicand *whole = &b[part / partsPerCta];
      // Each CTA of a pair scales B by what its own tensor memory holds.
      if (mma.isScaled() && member + 1 < groupSize)
        whole = &(scaledB = *whole);
      scale(1, *whole);
      unsigned firstColumn = part % partsPerCta * columns;
      multiply(product.data(), *whole, firstColumn, columns, a);
      accumulatePart(first, mma, member, part, product.data(), a,
                     llvm::ArrayRef(whole->tags).slice(firstColumn, columns));
    }
  }
}

/// The number of operations, from the first on, that make one product.
static unsigned getRunLength(const Operations &operations) {
  constexpr unsigned maxLength = 16;
  const TensorOperation &first = operations.front();
  TensorMma mma(first);
  uint32_t mayDiffer = 0;
  for (unsigned shift : TensorMma::scaleIdShifts)
    mayDiffer |= mma.isScaled() ? 3 << shift : 0;
  unsigned length = 1;
  for (; length < std::min<size_t>(operations.size(), maxLength); ++length) {
    const TensorOperation &next = operations[length];
    if (next.isCopy)
      break;
    const auto &form = next.site.instruction->get<TensorMmaForm>();
    if (mma.d != Type::F32 || next.serial != first.serial + length ||
        !next.accumulates || form.kind != mma.form.kind ||
        form.scaling.kind != mma.form.scaling.kind ||
        form.isWeightStationary != mma.form.isWeightStationary ||
        form.inputShift || next.target != first.target ||
        (next.descriptor ^ first.descriptor) & ~mayDiffer ||
        next.disabledLanes != first.disabledLanes)
      break;
  }
  return length;
}

unsigned emulator::performMmas(const Operations &operations) {
  unsigned length = getRunLength(operations);
  multiplyRun(operations, length);
  return length;
}
