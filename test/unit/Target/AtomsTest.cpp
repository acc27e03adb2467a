//===- AtomsTest.cpp - Atoms against the ISA's formulas -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Target/Atoms.h"
#include "truchet/Target/MmaAtoms.h"
#include "truchet/Target/Target.h"

#include "gtest/gtest.h"

#include <set>

using namespace llvm;
using namespace truchet;

using Cell = std::pair<int64_t, int64_t>;

/// Expects `place(thread, value)` to be the (row, column) that `atom` gives.
static void expectAtom(const Layout &atom, int threads, int rows, int columns,
                       function_ref<Cell(int, int)> place) {
  ASSERT_EQ(atom.getMode(0).size(), threads);
  ASSERT_EQ(atom.size(), rows * columns);
  for (int index = 0; index < rows * columns; ++index) {
    int64_t offset = atom(index);
    ASSERT_EQ(Cell(offset % rows, offset / rows),
              place(index % threads, index / threads))
        << atom.str() << " at " << index;
  }
}

/// Where the ISA puts element `i` of an accumulator or a 16-bit operand A.
static Cell placeInPairs(int thread, int i) {
  int warp = thread / 32, group = thread % 32 >> 2, inGroup = thread % 4;
  return {16 * warp + group + (i & 2 ? 8 : 0),
          2 * inGroup + (i & 1) + 8 * (i / 4)};
}

TEST(Atoms, WgmmaAccumulator) {
  for (int n : {8, 24, 80, 176, 256})
    expectAtom(getWgmmaAccumulatorLayout(n), 128, 64, n, placeInPairs);
}

TEST(Atoms, WgmmaOperandA) {
  expectAtom(getWgmmaOperandALayout(16), 128, 64, 16, placeInPairs);
  expectAtom(getWgmmaOperandALayout(8), 128, 64, 32, [](int thread, int i) {
    return Cell(thread / 32 * 16 + thread % 32 / 4 + (i & 4 ? 8 : 0),
                thread % 4 * 4 + (i & 3) + (i >= 8 ? 16 : 0));
  });
}

TEST(Atoms, MmaSync) {
  expectAtom(getMmaSyncOperandALayout(), 32, 16, 16, placeInPairs);
  expectAtom(getMmaSyncAccumulatorLayout(), 32, 16, 8, placeInPairs);
  expectAtom(getMmaSyncOperandBLayout(), 32, 8, 16, [](int lane, int i) {
    return Cell(lane >> 2, lane % 4 * 2 + (i & 1) + (i >= 2 ? 8 : 0));
  });
}

TEST(Atoms, EveryOperandAFollowsTheIsa) {
  for (const MmaAtom &atom : getMmaAtoms()) {
    if (atom.family == MmaFamily::Tcgen05)
      continue;
    SCOPED_TRACE(atom.name.str());
    // A thread has four registers: two rows eight apart, in each half of K.
    int perRegister = 32 / atom.getOperandBits();
    int warps = getInfo(atom.family).warps;
    expectAtom(atom.getOperandAFragment(), 32 * warps, 16 * warps, atom.k,
               [&](int thread, int i) {
                 int word = i / perRegister;
                 return Cell(thread / 32 * 16 + thread % 32 / 4 + word % 2 * 8,
                             thread % 4 * perRegister + i % perRegister +
                                 word / 2 * atom.k / 2);
               });
  }
}

TEST(MmaAtoms, EachReadsOneWholeRowOfADescriptor) {
  for (const MmaAtom &atom : getMmaAtoms())
    for (const MmaType &operand : atom.operands) {
      // With its gaps, an element takes a byte.
      int64_t bits = getBits(operand.type);
      EXPECT_EQ(atom.k * (atom.leavesGaps(bits) ? CHAR_BIT : bits),
                mmaDepthBits)
          << atom.name.str();
    }
}

TEST(MmaAtoms, EachOfATargetIsFoundByItsNameAndByItsTypes) {
  for (const Target &target : getTargets()) {
    for (StringRef name : target.mmaAtoms) {
      SCOPED_TRACE((target.name + " " + name).str());
      const MmaAtom *atom = lookupMmaAtom(name);
      ASSERT_NE(atom, nullptr);
      EXPECT_TRUE(name.starts_with(getInfo(atom->family).name));
      for (const MmaType &a : atom->operands)
        for (const MmaType &b : atom->operands) {
          const MmaAtom *found =
              findMmaAtom(target, atom->family, a.type, b.type,
                          atom->accumulator.type, atom->scale);
          ASSERT_NE(found, nullptr);
          // Two narrow operands have an atom that leaves no gaps.
          if (atom->leavesGaps(std::max(getBits(a.type), getBits(b.type))))
            EXPECT_GT(found->k, atom->k);
          else
            EXPECT_EQ(found, atom);
        }
    }
  }
}

TEST(MmaAtoms, WarpsCanStandInForEveryFasterAtomWithoutScales) {
  for (const Target &target : getTargets()) {
    SmallVector<MmaFamily> families = getMmaFamilies(target);
    EXPECT_TRUE(is_sorted(families));
    EXPECT_EQ(is_contained(families, MmaFamily::Tcgen05), target.hasTcgen05);
    for (const MmaAtom *atom : getMmaAtoms(target))
      for (const MmaType &operand : atom->operands)
        EXPECT_TRUE(atom->scale ||
                    findMmaAtom(target, MmaFamily::MmaSync, operand.type,
                                operand.type, atom->accumulator.type))
            << atom->name.str();
  }
}

TEST(Atoms, WgmmaTakesMultiplesOfEightColumns) {
  for (int n : {8, 80, 176, 256})
    EXPECT_TRUE(isValidWgmmaN(n)) << n;
  for (int n : {-8, 0, 4, 100, 264})
    EXPECT_FALSE(isValidWgmmaN(n)) << n;
}

TEST(Atoms, SharedAtoms) {
  EXPECT_EQ(getSharedAtom(Major::K, 128, 16).str(), "(8,64):(64,1)");
  EXPECT_EQ(getSharedAtom(Major::K, 64, 8).str(), "(8,64):(64,1)");
  EXPECT_EQ(getSharedAtom(Major::K, 0, 8).str(), "(8,16):(16,1)");
  EXPECT_EQ(getSharedAtom(Major::MN, 32, 16).str(), "(16,8):(1,16)");
  EXPECT_EQ(getSharedAtom(Major::MN, 128, 32).str(), "(32,8):(1,32)");
}

TEST(Atoms, SwizzlesFollowTheAddressFormula) {
  for (auto [width, mask] : {Cell(0, 0), {32, 1}, {64, 3}, {128, 7}}) {
    EXPECT_EQ(getByteSwizzle(width).getPeriod(), width ? 8 * width : 1);
    for (int64_t address = 0; address < 4096; address += 4) {
      int64_t swizzled = address ^ ((address >> 7 & mask) << 4);
      ASSERT_EQ(getByteSwizzle(width)(address), swizzled);
      ASSERT_EQ(getElementSwizzle(width, 16)(address / 2), swizzled / 2);
      ASSERT_EQ(getElementSwizzle(width, 32)(address / 4), swizzled / 4);
    }
  }
}

TEST(Atoms, AColumnOfChunksCoversEveryBank) {
  for (int width : swizzleWidths) {
    Layout rows = getSharedAtom(Major::K, width, 8).getMode(0);
    std::set<int64_t> banks;
    for (int row = 0; row < sharedAtomRows; ++row)
      for (int byte = 0; byte < sharedChunkBytes; ++byte)
        banks.insert(getByteSwizzle(width)(rows(row) + byte) / sharedBankBytes %
                     sharedBanks);
    EXPECT_EQ(banks.size(), 32u) << width;
  }
}

TEST(Target, IsFoundByItsExactName) {
  for (const Target &target : getTargets()) {
    EXPECT_EQ(lookupTarget(target.name), &target);
    EXPECT_EQ(target.sharedBytesPerCta + target.reservedSharedBytesPerCta,
              target.sharedBytesPerSm);
  }
  ASSERT_NE(lookupTarget("sm_90a"), nullptr);
  EXPECT_EQ(lookupTarget("sm_90a")->sharedBytesPerCta, 232448);
  EXPECT_EQ(lookupTarget("sm_90"), nullptr);
  EXPECT_EQ(lookupTarget(""), nullptr);
}
