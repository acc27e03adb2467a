//===- GoldenTest.cpp - Agreement with CuTe's atoms -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Layout/Algebra.h"
#include "truchet/Target/Descriptor.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "gtest/gtest.h"

using namespace llvm;
using namespace truchet;

namespace {
/// A JSON value that is known to have the expected form.
struct Node {
  Node operator[](StringRef key) const {
    return {*value.getAsObject()->get(key)};
  }
  Node operator[](size_t index) const { return {(*value.getAsArray())[index]}; }
  auto items() const {
    return map_range(*value.getAsArray(),
                     [](const json::Value &item) { return Node{item}; });
  }
  size_t size() const { return value.getAsArray()->size(); }
  std::string text() const { return value.getAsString()->str(); }
  int number() const { return *value.getAsInteger(); }
  uint64_t word() const { return std::stoull(text(), nullptr, 16); }
  Major getMajor() const { return text() == "K" ? Major::K : Major::MN; }

  const json::Value &value;
};

class TargetGolden : public testing::Test {
protected:
  void SetUp() override {
    auto file = MemoryBuffer::getFile("../shared/golden/layouts/atoms.json");
    if (!file)
      GTEST_SKIP() << "the golden data in ../shared is absent";
    root = cantFail(json::parse((*file)->getBuffer()));
  }

  auto getSection(StringRef name, size_t size) const {
    Node section = Node{root}[name];
    EXPECT_EQ(section.size(), size);
    return section.items();
  }

  json::Value root = nullptr;
};
} // namespace

TEST_F(TargetGolden, RegisterAtoms) {
  for (Node mma : getSection("mma", 13)) {
    SCOPED_TRACE(mma["ptx"].text());
    std::string a = mma["A"]["layout"].text(), c = mma["C"]["layout"].text();
    if (mma["threads"].number() == 32) {
      EXPECT_EQ(getMmaSyncOperandALayout().str(), a);
      EXPECT_EQ(getMmaSyncOperandBLayout().str(), mma["B"]["layout"].text());
      EXPECT_EQ(getMmaSyncAccumulatorLayout().str(), c);
      continue;
    }
    bool isFp8 = StringRef(mma["ptx"].text()).ends_with("e4m3");
    const MmaAtom &atom =
        *lookupMmaAtom(isFp8 ? "wgmma.f32.fp8" : "wgmma.f32.bf16");
    int n = mma["mnk"][1].number();
    EXPECT_TRUE(atom.hasShape(mma["mnk"][0].number(), n));
    EXPECT_EQ(atom.k, mma["mnk"][2].number());
    EXPECT_EQ(atom.getOperandAFragment().str(), a);
    EXPECT_EQ(atom.getAccumulatorFragment(n).str(), c);
  }
}

TEST_F(TargetGolden, SharedAtoms) {
  for (Node entry : getSection("smem_atoms", 8)) {
    int width = entry["swizzle_bytes"].number();
    Layout atom = getSharedAtom(entry["major"].getMajor(), width, 16);
    ASSERT_EQ(atom.str(), entry["layout"].text());
    EXPECT_EQ(getByteSwizzle(width).str(), entry["byte_swizzle"].text());
    for (int64_t mn = 0; mn < atom.getMode(0).size(); ++mn) {
      for (int64_t k = 0; k < atom.getMode(1).size(); ++k) {
        int64_t offset = atom(IntTuple({mn, k}));
        int bytes = entry["byte_offsets"][mn][k].number();
        EXPECT_EQ(getByteSwizzle(width)(2 * offset), bytes);
        EXPECT_EQ(2 * getElementSwizzle(width, 16)(offset), bytes);
      }
    }
  }
}

TEST_F(TargetGolden, MatrixDescriptors) {
  int words = 0;
  for (Node entry : getSection("descriptors", 32)) {
    SCOPED_TRACE(entry["layout"].text());
    Layout tiles =
        cantFail(zippedDivide(cantFail(Layout::parse(entry["layout"].text())),
                              {Layout(entry["block"][0].number(), 1),
                               Layout(entry["block"][1].number(), 1)}));
    Expected<MatrixDescriptor> descriptor =
        deriveDescriptor(tiles.getMode(0), 16, entry["swizzle_bytes"].number());
    ASSERT_TRUE(bool(descriptor)) << toString(descriptor.takeError());
    EXPECT_EQ(descriptor->major, entry["major"].getMajor());
    for (StringRef family : {"wgmma", "tcgen05"}) {
      EXPECT_EQ(descriptor->leadingBytes, entry[family]["lbo_bytes"].number());
      EXPECT_EQ(descriptor->strideBytes, entry[family]["sbo_bytes"].number());
    }
    for (Node block : entry["blocks"].items()) {
      IntTuple place({block["mn"].number(), block["k"].number()});
      int64_t start =
          entry["base_address"].number() + 2 * tiles.getMode(1)(place);
      EXPECT_EQ(start, block["start_address"].number());
      EXPECT_EQ(descriptor->encodeWgmma(start), block["wgmma"].word());
      EXPECT_EQ(descriptor->encodeTcgen05(start), block["tcgen05"].word());
      words += 2;
    }
  }
  EXPECT_EQ(words, 384);
}

TEST_F(TargetGolden, InstructionDescriptors) {
  StringMap<DataType> operands = {
      {"f16", DataType::F16},   {"bf16", DataType::BF16},
      {"tf32", DataType::F32},  {"e4m3", DataType::E4M3},
      {"e5m2", DataType::E5M2}, {"s8", DataType::I8}};
  for (Node entry : getSection("tcgen05_instruction_descriptors", 9)) {
    DataType type = operands.at(entry["ab"].text());
    ArrayRef<MmaAtom> atoms = getMmaAtoms();
    const MmaAtom *atom = find_if(atoms, [&](const MmaAtom &row) {
      return row.family == MmaFamily::Tcgen05 && row.findOperand(type) &&
             getInfo(row.accumulator.type).ptxName == entry["d"].text();
    });
    ASSERT_NE(atom, atoms.end());
    InstructionDescriptor mma = {.atom = *atom,
                                 .a = type,
                                 .b = type,
                                 .m = entry["m"].number(),
                                 .n = entry["n"].number(),
                                 .aMajor = entry["a_major"].getMajor(),
                                 .bMajor = entry["b_major"].getMajor(),
                                 .ctaGroup =
                                     entry["m"].number() == 256 ? 2 : 1};
    EXPECT_EQ(atom->kind.str(), entry["kind"].text());
    EXPECT_EQ(cantFail(mma.encode()), entry["value"].word());
  }
}
