//===- LowerWarpMma.cpp - Warp MMAs to mma.sync ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// In every layout that the op's verifier accepts, a thread holds a small matrix
// of each operand, in row-major order. Its rows of A are its rows of C, each of
// its columns of B goes with two of C, and its k's are the same in A and B.
//
//===----------------------------------------------------------------------===//

#include "Utils/Emitter.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/IR/MmaInstruction.h"
#include "truchet/Dialect/IR/WarpMma.h"

namespace truchet {
#define GEN_PASS_DEF_LOWERWARPMMA
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

/// One instruction takes two of a thread's rows, two of its columns of C, and
/// two words along K.
static constexpr int64_t side = 2;

using Words = SmallVector<Value>;

/// The registers of an operand: for each of the thread's rows of A or columns
/// of B, its words along K.
static SmallVector<Words> getWords(Emitter &emit, Value tile, unsigned kMode) {
  TileLayout layout = getTileLayout(tile.getType());
  int64_t depth = 1;
  for (const AxisLeaf &leaf : layout.getValues())
    depth *= leaf.axis == kMode ? leaf.extent : 1;
  SmallVector<Words> lines(layout.getNumValues() / depth);
  auto elements = UnpackOp::create(emit, tile);
  for (auto [index, element] : llvm::enumerate(elements.getResults()))
    lines[kMode == 1 ? index / depth : index % lines.size()].push_back(element);

  Type type = getElementTypeOrSelf(tile);
  for (Words &line : lines) {
    if (!type.isF32())
      line = emit.packWords(line);
    for (Value &word : line)
      if (type.isF32())
        word = NVVM::ConvertFloatToTF32Op::create(emit, emit.getI32Type(), word,
                                                  NVVM::FPRoundingMode::RN);
      else if (type.isF16())
        word = LLVM::BitcastOp::create(emit, VectorType::get(2, type), word);
  }
  return lines;
}

/// One instruction, whose result is a struct.
static Value multiply(Emitter &emit, WarpMmaOp op, ValueRange a, ValueRange b,
                      ValueRange c) {
  const MmaAtom &atom = getMmaAtom(op);
  StringRef aName = getMmaOperandName(getMmaElementType(op.getA()));
  StringRef bName = getMmaOperandName(getMmaElementType(op.getB()));
  Type result = LLVM::LLVMStructType::getLiteral(emit.getContext(),
                                                 llvm::to_vector(c.getTypes()));
  // The nvvm op lacks the 8-bit floats.
  if (atom.getOperandBits() == 8) {
    std::string name = llvm::formatv(
        "llvm.nvvm.mma.m{0}n{1}k{2}.row.col.{3}.{4}.{5}.{3}", mmaSyncM,
        mmaSyncN, atom.k, getInfo(atom.accumulator.type).ptxName, aName, bName);
    return LLVM::CallIntrinsicOp::create(
               emit, result, emit.getStringAttr(name),
               ValueRange(llvm::to_vector(llvm::concat<Value>(a, b, c))))
        .getResult(0);
  }
  return NVVM::MmaOp::create(
      emit, result, a, b, c, ArrayRef<int64_t>{mmaSyncM, mmaSyncN, atom.k},
      std::nullopt, std::nullopt,
      std::array{*NVVM::symbolizeMMATypes(aName),
                 *NVVM::symbolizeMMATypes(bName)},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
}

static LogicalResult lower(WarpMmaOp op) {
  for (Type type : op->getOperandTypes())
    if (!cast<RankedTensorType>(type).getEncoding())
      return op.emitError("the tile has no layout; run truchet-infer-layouts");

  Emitter emit(op);
  SmallVector<Words> a = getWords(emit, op.getA(), /*kMode=*/1);
  SmallVector<Words> b = getWords(emit, op.getB(), /*kMode=*/0);
  Words sums = UnpackOp::create(emit, op.getC()).getResults();
  size_t width = side * b.size();
  for (size_t k = 0; k < a.front().size(); k += side)
    for (size_t row = 0; row < a.size(); row += side)
      for (size_t column = 0; column < b.size(); ++column) {
        size_t first = row * width + side * column;
        std::array places = {first, first + 1, first + width,
                             first + width + 1};
        Value updated = multiply(
            emit, op,
            {a[row][k], a[row + 1][k], a[row][k + 1], a[row + 1][k + 1]},
            {b[column][k], b[column][k + 1]},
            llvm::map_to_vector(places, [&](size_t at) { return sums[at]; }));
        for (auto [index, at] : llvm::enumerate(places))
          sums[at] =
              LLVM::ExtractValueOp::create(emit, updated, int64_t(index));
      }
  op.replaceAllUsesWith(PackOp::create(emit, op.getType(), sums).getResult());
  op.erase();
  return success();
}

namespace {
struct LowerWarpMma : truchet::impl::LowerWarpMmaBase<LowerWarpMma> {
  void runOnOperation() override {
    auto visit = [](WarpMmaOp op) { return WalkResult(lower(op)); };
    if (getOperation().walk(visit).wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
