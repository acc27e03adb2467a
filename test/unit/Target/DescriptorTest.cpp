//===- DescriptorTest.cpp - Descriptors, decoded again --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Target/Descriptor.h"
#include "truchet/Layout/Algebra.h"

#include "llvm/Support/MathExtras.h"
#include "gmock/gmock.h"

using namespace llvm;
using namespace truchet;
using testing::HasSubstr;

static Expected<MatrixDescriptor> derive(StringRef block, int bits, int width) {
  return deriveDescriptor(cantFail(Layout::parse(block)), bits, width);
}

template <typename T>
static std::string getError(Expected<T> result) {
  return result ? "no error" : toString(result.takeError());
}

/// The address, before swizzling, at which a wgmma word finds element (i, k).
/// This follows the ISA's canonical layouts and uses no atom.
static int64_t decode(uint64_t word, Major major, int64_t bytes, int64_t i,
                      int64_t k) {
  int64_t start = (word & 0x3FFF) << 4, lbo = (word >> 16 & 0x3FFF) << 4,
          sbo = (word >> 32 & 0x3FFF) << 4;
  int64_t w = word >> 62 ? 256 >> (word >> 62) : 0;
  if (major == Major::K && w == 0)
    return start + i % 8 * 16 + i / 8 * sbo + bytes * k % 16 +
           bytes * k / 16 * lbo;
  if (major == Major::K)
    return start + i % 8 * w + i / 8 * sbo + bytes * k;
  if (w == 0)
    return start + bytes * i % 16 + bytes * i / 16 * sbo + k % 8 * 16 +
           k / 8 * lbo;
  return start + bytes * i % w + bytes * i / w * lbo + k % 8 * w + k / 8 * sbo;
}

/// Repeats `atom` until it covers rows x columns.
static Layout repeat(const Layout &atom, int64_t rows, int64_t columns,
                     bool rowsFirst) {
  int64_t down = divideCeil(rows, atom.getMode(0).size());
  int64_t across = divideCeil(columns, atom.getMode(1).size());
  Layout copies[] = {Layout(down, atom.size() * (rowsFirst ? 1 : across)),
                     Layout(across, atom.size() * (rowsFirst ? down : 1))};
  return Layout::fromModes({Layout::fromModes({atom.getMode(0), copies[0]}),
                            Layout::fromModes({atom.getMode(1), copies[1]})});
}

static void expectReadable(Major major, int width, int bits, int rows,
                           bool rowsFirst) {
  int depth = mmaDepthBits / bits, bytes = bits / 8, base = 2048;
  Layout atom = getSharedAtom(major, width, bits);
  // No layout ends partway through its second atom.
  if (rows > atom.getMode(0).size() && rows % atom.getMode(0).size() != 0)
    return;
  Layout tile = repeat(atom, rows, 4 * depth, rowsFirst);
  SCOPED_TRACE(tile.str());
  Layout block =
      cantFail(composition(tile, {Layout(rows, 1), Layout(depth, 1)}));
  Expected<MatrixDescriptor> descriptor = deriveDescriptor(block, bits, width);
  ASSERT_TRUE(bool(descriptor)) << toString(descriptor.takeError());
  ASSERT_EQ(descriptor->major, major);
  Layout mn = tile.getMode(0), k = tile.getMode(1);
  for (int column = 0; column < 4 * depth; ++column) {
    int64_t start = base + bytes * k(column - column % depth);
    uint64_t word = descriptor->encodeWgmma(start);
    for (int row = column % 7; row < rows; row += 7)
      ASSERT_EQ(decode(word, major, bytes, row, column % depth),
                base + bytes * (mn(row) + k(column)));
  }
}

TEST(MatrixDescriptor, DecodesToTheLayoutItCameFrom) {
  for (Major major : {Major::K, Major::MN})
    for (int width : swizzleWidths)
      for (int bits : {8, 16, 32})
        for (int rows : {8, 64, 80, 176, 256})
          for (bool rowsFirst : {false, true})
            expectReadable(major, width, bits, rows, rowsFirst);
}

TEST(MatrixDescriptor, DependsOnTheFunctionAlone) {
  MatrixDescriptor expected = {Major::K, 16, 1024, 128};
  for (StringRef block : {"(64,16):(64,1)", "((8,8),(8,2)):((64,512),(1,8))",
                          "((1,(2,32)),(1,16)):((-5,(64,128)),(7,1))"})
    EXPECT_EQ(cantFail(derive(block, 16, 128)), expected) << block.str();
}

TEST(MatrixDescriptor, EncodesEachField) {
  MatrixDescriptor descriptor = {Major::MN, 0x120, 0x3450, 64};
  EXPECT_EQ(descriptor.encodeWgmma(0x6780), 0x8000034500120678u);
  EXPECT_EQ(descriptor.encodeTcgen05(0x6780), 0x8000434500120678u);
  // A cluster address keeps its CTA's rank in high bits.
  EXPECT_EQ(descriptor.encodeWgmma(0x1006780), 0x8000034500120678u);
  for (auto [width, code] : {std::pair(0, 0u), {128, 2}, {64, 4}, {32, 6}}) {
    descriptor.swizzleBytes = width;
    EXPECT_EQ(descriptor.encodeTcgen05(0) >> 61, code);
  }
}

TEST(MatrixDescriptor, SaysWhyABlockIsUnreadable) {
  EXPECT_EQ(getError(derive("(64,16):(32,1)", 16, 128)),
            "an MMA cannot read the block (64,16):(32,1) of 16-bit elements "
            "with a 128-byte swizzle: element (1,0) is at offset 32, but the "
            "hardware would read offset 64; repeat the K-major atom "
            "(8,64):(64,1) at regular strides");
  struct {
    const char *block;
    int bits, width;
    const char *reason;
  } cases[] = {
      {"((8,2,4),16):((64,512,2048),1)", 16, 128, "element (16,0)"},
      {"(64,(8,2)):(64,(1,16))", 16, 128, "element (0,8)"},
      {"((8,8),16):((64,516),1)", 16, 128, "1032 bytes apart"},
      {"(64,16):(64,2)", 16, 128, "must be contiguous"},
      {"((8,8),16):((64,-512),1)", 16, 128, "-512 is negative"},
      {"((8,2),16):((64,131072),1)", 16, 128, "a descriptor reaches 131072"},
      {"(60,16):(64,1)", 16, 128, "MN extent is 60"},
      {"(64,32):(64,1)", 16, 128, "one instruction reads 16"},
      {"64:1", 16, 0, "rank 1"},
      {"(64,16):(64,1)", 16, 48, "0, 32, 64 or 128"},
      {"(64,16):(64,1)", 0, 128, "8, 16 or 32 bits"},
  };
  for (auto [block, bits, width, reason] : cases)
    EXPECT_THAT(getError(derive(block, bits, width)), HasSubstr(reason));
}

static Expected<uint32_t> encode(StringRef atom, DataType a, DataType b, int m,
                                 int n, int ctaGroup = 1) {
  return InstructionDescriptor{
      *lookupMmaAtom(atom), a, b, m, n, Major::K, Major::K, ctaGroup}
      .encode();
}

TEST(InstructionDescriptor, EncodesEachField) {
  using enum DataType;
  EXPECT_EQ(cantFail(encode("tcgen05.f16.f16", F16, F16, 64, 8)), 0x04020000u);
  EXPECT_EQ(cantFail(encode("tcgen05.f32.fp8", E4M3, E5M2, 256, 176, 2)),
            16u << 24 | 22 << 17 | 1 << 10 | 1 << 4);
  EXPECT_EQ(cantFail(encode("tcgen05.s32.s8", I8, I8, 128, 24)),
            8u << 24 | 3 << 17 | 1 << 10 | 1 << 7 | 2 << 4);
  InstructionDescriptor mma = {*lookupMmaAtom("tcgen05.f32.bf16"),
                               BF16,
                               BF16,
                               128,
                               80,
                               Major::MN,
                               Major::K};
  uint32_t common = 8u << 24 | 10 << 17 | 1 << 10 | 1 << 7 | 1 << 4;
  EXPECT_EQ(cantFail(mma.encode()), common | 1 << 15);
  std::swap(mma.aMajor, mma.bMajor);
  EXPECT_EQ(cantFail(mma.encode()), common | 1 << 16);
}

TEST(InstructionDescriptor, RefusesWhatTheHardwareLacks) {
  using enum DataType;
  EXPECT_THAT(getError(encode("tcgen05.f32.f16", F16, BF16, 128, 64)),
              HasSubstr("cannot multiply f16 by bf16"));
  EXPECT_THAT(getError(encode("tcgen05.f32.fp8", E4M3, I8, 128, 64)),
              HasSubstr("cannot multiply e4m3 by i8"));
  EXPECT_THAT(getError(encode("tcgen05.f32.f16", F16, F16, 256, 64)),
              HasSubstr("no shape of 256 by 64 with a CTA group of 1"));
  EXPECT_THAT(getError(encode("tcgen05.f32.f16", F16, F16, 256, 24, 2)),
              HasSubstr("no shape of 256 by 24"));
  EXPECT_THAT(getError(encode("tcgen05.s32.s8", I8, I8, 128, 40)),
              HasSubstr("no shape of 128 by 40"));
  EXPECT_THAT(getError(encode("tcgen05.f32.f16", F16, F16, 128, 64, 3)),
              HasSubstr("a CTA group of 3"));
}
