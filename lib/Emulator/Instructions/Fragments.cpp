//===- Fragments.cpp - Matrices spread over a warp ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Fragments.h"
#include "Instructions/Arithmetic/Numbers.h"
#include "Machine/HostMath.h"

#include <cstring>
#include <numeric>

using namespace truchet;
using namespace truchet::emulator;

template <typename Element, typename Widen>
static inline void widenEach(const uint8_t *chunk, float *values, Widen widen) {
  Element elements[chunkBytes / sizeof(Element)];
  std::memcpy(elements, chunk, chunkBytes);
  for (Element element : elements)
    *values++ = widen(element);
}

static void widenSubBytes(ElementFormat format, const uint8_t *chunk,
                          float *values) {
  const std::array<float, 256> &table = getFloat8Values(format.type);
  switch (format.layout) {
  case ElementFormat::Bytes:
    return widenEach<uint8_t>(chunk, values, [&](uint8_t code) {
      return table[format.type == Type::E2M1 ? code >> e2m1Shift : code];
    });
  case ElementFormat::Padded:
    for (uint8_t code : unpackChunk(chunk, getBits(format.type)))
      *values++ = table[code];
    return;
  case ElementFormat::Dense:
    for (uint8_t pair : llvm::ArrayRef(chunk, chunkBytes)) {
      *values++ = table[pair];
      *values++ = table[pair >> 4];
    }
  }
}

void emulator::widenChunk(ElementFormat format, const uint8_t *chunk,
                          float *values) {
  switch (Type type = format.type) {
  case Type::E2M1:
  case Type::E2M3:
  case Type::E3M2:
    return widenSubBytes(format, chunk, values);
  case Type::BF16:
    return widenEach<uint16_t>(chunk, values, fromBF16);
  case Type::F16:
    return widenEach<uint16_t>(chunk, values, fromF16);
  case Type::TF32:
    return widenEach<uint32_t>(
        chunk, values, [](uint32_t bits) { return toFloat(bits & ~0x1FFFu); });
  case Type::S8:
    return widenEach<int8_t>(chunk, values, std::identity());
  case Type::U8:
    return widenEach<uint8_t>(chunk, values, std::identity());
  default:
    return widenEach<uint8_t>(
        chunk, values,
        [&table = getFloat8Values(type)](uint8_t code) { return table[code]; });
  }
}

void Multiplicand::setChunk(unsigned row, unsigned k, ElementFormat format,
                            const uint8_t *chunk) {
  widenChunk(format, chunk, &values[row * depth + k]);
}

void Multiplicand::setRows(unsigned firstRow, unsigned k, ElementFormat format,
                           const Warp &warp, Slot slot) {
  const auto *bytes = reinterpret_cast<const uint8_t *>(&warp.registers[slot]);
  for (unsigned row = 0; row < 8; ++row)
    setChunk(firstRow + row, k, format, bytes + row * chunkBytes);
  if (!warp.definedness)
    return;
  for (unsigned lane : LanesOf{warp.definedness->getUndefined(slot)}) {
    uint8_t &tag = tags[firstRow + lane / 4];
    tag = std::max(tag, warp.definedness->getWorst(slot, lane));
  }
}

void Multiplicand::setA(unsigned firstRow, unsigned k, ElementFormat format,
                        const Warp &warp, llvm::ArrayRef<Slot> slots) {
  for (auto [index, slot] : llvm::enumerate(slots))
    setRows(firstRow + index % 2 * 8, k + index / 2 * format.perChunk, format,
            warp, slot);
}

void Multiplicand::scale(unsigned row, unsigned k, unsigned count,
                         float factor) {
  size_t first = size_t(row) * depth + k;
  // No element of eight bits reaches 2^16.
  if (factor > 0x1p112f) {
    factor /= excessFactor;
    excesses.push_back({first, count});
  }
  for (float &value : llvm::MutableArrayRef(values).slice(first, count))
    value *= factor;
}

static std::vector<double> getTrueValues(const Multiplicand &from) {
  std::vector<double> values(from.values.begin(), from.values.end());
  for (auto [first, count] : from.excesses)
    for (double &value : llvm::MutableArrayRef(values).slice(first, count))
      value *= Multiplicand::excessFactor;
  return values;
}

void emulator::multiply(float *product, const Multiplicand &left,
                        unsigned firstRow, unsigned numRows,
                        const Multiplicand &right) {
  size_t depth = left.depth, width = right.tags.size();
  if (left.excesses.empty() && right.excesses.empty())
    return getHostMath().multiply(product, &left.values[firstRow * depth],
                                  right.values.data(), numRows, width, depth);
  std::vector<double> x = getTrueValues(left), y = getTrueValues(right);
  for (size_t row = firstRow; row < firstRow + numRows; ++row)
    for (size_t column = 0; column < width; ++column)
      *product++ = std::inner_product(x.data() + row * depth,
                                      x.data() + (row + 1) * depth,
                                      y.data() + column * depth, 0.0);
}

static void accumulateTags(Definedness &definedness, bool isPacked,
                           llvm::ArrayRef<Slot> to, llvm::ArrayRef<Slot> from,
                           const Product &product) {
  auto isDefined = [](llvm::ArrayRef<uint8_t> tags) {
    return std::count(tags.begin(), tags.end(), Defined) == std::ssize(tags);
  };
  if (!definedness.getUndefined(from) && isDefined(product.rowTags) &&
      isDefined(product.columnTags))
    return definedness.clear(to, allLanes);
  for (auto [index, slot] : llvm::enumerate(to))
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      unsigned pair = isPacked ? index : index / 2;
      unsigned column =
          pair / 2 * 8 + lane % 4 * 2 + (isPacked ? 0 : index % 2);
      uint32_t old = from.empty() ? 0 : definedness.read(from[index], lane);
      uint8_t tag =
          std::max(product.rowTags[pair % 2 * 8 + lane / 4], getWorstTag(old));
      uint8_t low = std::max(tag, product.columnTags[column]);
      uint8_t high = std::max(tag, product.columnTags[column + isPacked]);
      definedness.write(slot, lane, low * 0x0101u | high * 0x01010000u);
    }
}

/// A sum that rounds to zero has no sign.
static uint32_t addToHalf(uint16_t half, float term) {
  uint16_t sum = toF16(fromF16(half) + term);
  return sum == 0x8000 ? 0 : sum;
}

void emulator::accumulate(Warp &warp, Type type, llvm::ArrayRef<Slot> to,
                          llvm::ArrayRef<Slot> from, const Product &product) {
  bool isPacked = type == Type::F16;
  size_t width = product.columnTags.size();
  auto getOld = [&](unsigned index) {
    return from.empty() || product.isSummed ? Row{}
                                            : warp.registers[from[index]];
  };
  for (unsigned pair = 0; pair < width / 4; ++pair) {
    float terms[2][warpSize];
    const float *block = product.values + pair % 2 * 8 * width + pair / 2 * 8;
    for (unsigned row = 0; row < 8; ++row)
      for (unsigned quad = 0; quad < 4; ++quad) {
        terms[0][4 * row + quad] = block[row * width + 2 * quad];
        terms[1][4 * row + quad] = block[row * width + 2 * quad + 1];
      }
    if (isPacked) {
      Row sums = getOld(pair);
      for (unsigned lane = 0; lane < warpSize; ++lane)
        sums[lane] = addToHalf(sums[lane], terms[0][lane]) |
                     addToHalf(sums[lane] >> 16, terms[1][lane]) << 16;
      warp.registers[to[pair]] = sums;
      continue;
    }
    for (unsigned half = 0; half < 2; ++half) {
      Row sums = getOld(2 * pair + half);
      if (product.saturates)
        for (unsigned lane = 0; lane < warpSize; ++lane)
          sums[lane] = std::clamp<int64_t>(int32_t(sums[lane]) +
                                               int64_t(terms[half][lane]),
                                           INT32_MIN, INT32_MAX);
      else if (type == Type::S32)
        for (unsigned lane = 0; lane < warpSize; ++lane)
          sums[lane] += int32_t(terms[half][lane]);
      else
        for (unsigned lane = 0; lane < warpSize; ++lane)
          sums[lane] =
              toBits(canonicalize(toFloat(sums[lane]) + terms[half][lane]));
      warp.registers[to[2 * pair + half]] = sums;
    }
  }
  if (warp.definedness)
    accumulateTags(*warp.definedness, isPacked, to, from, product);
}

void emulator::readAccumulator(const Warp &warp, Type type,
                               llvm::ArrayRef<Slot> slots, float *values) {
  bool isPacked = type == Type::F16;
  size_t numPairs = isPacked ? slots.size() : slots.size() / 2;
  size_t width = 4 * numPairs;
  for (size_t pair = 0; pair < numPairs; ++pair)
    for (unsigned half = 0; half < 2; ++half) {
      const Row &words =
          warp.registers[slots[isPacked ? pair : 2 * pair + half]];
      float *block = values + pair % 2 * 8 * width + pair / 2 * 8 + half;
      for (unsigned lane = 0; lane < warpSize; ++lane)
        block[lane / 4 * width + lane % 4 * 2] =
            isPacked ? fromF16(words[lane] >> 16 * half) : toFloat(words[lane]);
    }
}

MmaShape emulator::takeShape(Decoder &decoder) {
  MmaShape shape;
  llvm::StringRef text = decoder.takePrefixed("m").value_or("");
  if (text.consumeInteger(10, shape.m) || !text.consume_front("n") ||
      text.consumeInteger(10, shape.n) || !text.consume_front("k") ||
      text.getAsInteger(10, shape.k))
    return {};
  return shape;
}

Type emulator::takeAccumulatorType(Decoder &decoder) {
  return decoder.takeType({Type::F32, Type::F16, Type::S32});
}

Type emulator::takeMultiplicandType(Decoder &decoder) {
  return decoder.takeType({Type::F16, Type::BF16, Type::TF32, Type::E4M3,
                           Type::E5M2, Type::S8, Type::U8});
}
