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

/// For each of the thread's rows of A or columns of B, its elements along K.
static SmallVector<Words> getLines(Emitter &emit, Value tile, unsigned kMode) {
  TileLayout layout = getTileLayout(tile.getType());
  int64_t depth = 1;
  for (const AxisLeaf &leaf : layout.getValues())
    depth *= leaf.axis == kMode ? leaf.extent : 1;
  SmallVector<Words> lines(layout.getNumValues() / depth);
  auto elements = UnpackOp::create(emit, tile);
  for (auto [index, element] : llvm::enumerate(elements.getResults()))
    lines[kMode == 1 ? index / depth : index % lines.size()].push_back(element);
  return lines;
}

/// Words that each hold `count` elements in their low bits.
static Words packRuns(Emitter &emit, ArrayRef<Value> elements, size_t count) {
  Words words;
  for (size_t first = 0; first < elements.size(); first += count)
    words.push_back(emit.packWords(elements.slice(first, count)).front());
  return words;
}

/// Moves each of the four lowest nibbles to bits 2 to 5 of a byte.
static Value spreadNibbles(Emitter &emit, Value word) {
  for (auto [shift, mask] :
       {std::pair(8, 0x00FF00FF), std::pair(4, 0x0F0F0F0F)}) {
    Value moved = arith::ShLIOp::create(emit, word, emit.constant(shift));
    word = arith::AndIOp::create(emit, arith::OrIOp::create(emit, word, moved),
                                 emit.constant(mask));
  }
  return arith::ShLIOp::create(emit, word, emit.constant(2));
}

/// The registers of an operand, line by line.
static SmallVector<Words> getWords(Emitter &emit, const MmaAtom &atom,
                                   Value tile, unsigned kMode) {
  SmallVector<Words> lines = getLines(emit, tile, kMode);
  Type type = getElementTypeOrSelf(tile);
  for (Words &line : lines) {
    if (!type.isF32())
      line = packRuns(emit, line, 32 / atom.getOperandBits());
    for (Value &word : line)
      if (type.isF32())
        word = NVVM::ConvertFloatToTF32Op::create(emit, emit.getI32Type(), word,
                                                  NVVM::FPRoundingMode::RN);
      else if (type.isF16())
        word = LLVM::BitcastOp::create(emit, VectorType::get(2, type), word);
      else if (atom.leavesGaps(type.getIntOrFloatBitWidth()))
        word = spreadNibbles(emit, word);
  }
  return lines;
}

/// For each line, a word of scales for each instruction along K.
static SmallVector<Words> getScaleWords(Emitter &emit, const MmaAtom &atom,
                                        Value tile, unsigned kMode) {
  SmallVector<Words> lines = getLines(emit, tile, kMode);
  for (Words &line : lines)
    line = packRuns(emit, line, atom.getScalesPerRow());
  return lines;
}

/// One instruction, which takes the low bytes of each line's first lane's
/// scales.
static Words multiplyScaled(Emitter &emit, WarpMmaOp op, ValueRange a,
                            ValueRange b, ValueRange c, ValueRange scales) {
  const MmaAtom &atom = getMmaAtom(op);
  MmaTypes types = getMmaTypes(op);
  DataType scale = atom.scale->type;
  std::string name = llvm::formatv(
      "mma.sync.aligned.m{0}n{1}k{2}.row.col.kind::{3}.block_scale.scale_vec::{"
      "4}X.f32.{5}.{6}.f32.{7}",
      mmaSyncM, mmaSyncN, atom.k, atom.kind, atom.getScalesPerRow(),
      getMmaOperandName(types.a), getMmaOperandName(types.b),
      scale == DataType::E4M3 ? "ue4m3" : getMmaOperandName(scale));
  return emit.assembly(name + " {$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, "
                              "{$10, $11, $12, $13}, $14, {0, 0}, $15, {0, 0};",
                       "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f,r,r", c.getTypes(),
                       llvm::to_vector(llvm::concat<Value>(a, b, c, scales)));
}

/// One instruction, whose result is a struct.
static Value multiply(Emitter &emit, WarpMmaOp op, ValueRange a, ValueRange b,
                      ValueRange c) {
  const MmaAtom &atom = getMmaAtom(op);
  StringRef aName = getMmaOperandName(getMmaTypes(op).a);
  StringRef bName = getMmaOperandName(getMmaTypes(op).b);
  Type result = LLVM::LLVMStructType::getLiteral(emit.getContext(),
                                                 llvm::to_vector(c.getTypes()));
  std::optional<NVVM::MMAIntOverflow> overflow;
  if (isInteger(atom.accumulator.type))
    overflow = NVVM::MMAIntOverflow::wrapped;
  // The nvvm op lacks the 8-bit floats.
  if (atom.getOperandBits() == 8 && !overflow) {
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
      std::nullopt, overflow,
      std::array{*NVVM::symbolizeMMATypes(aName),
                 *NVVM::symbolizeMMATypes(bName)},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
}

static LogicalResult lower(WarpMmaOp op) {
  for (Type type : op->getOperandTypes())
    if (!cast<RankedTensorType>(type).getEncoding())
      return op.emitError("the tile has no layout; run truchet-infer-layouts");

  Emitter emit(op);
  const MmaAtom &atom = getMmaAtom(op);
  SmallVector<Words> a = getWords(emit, atom, op.getA(), /*kMode=*/1);
  SmallVector<Words> b = getWords(emit, atom, op.getB(), /*kMode=*/0);
  SmallVector<Words> aScales, bScales;
  if (atom.scale) {
    aScales = getScaleWords(emit, atom, op.getScales()[0], /*kMode=*/1);
    bScales = getScaleWords(emit, atom, op.getScales()[1], /*kMode=*/0);
  }
  Words sums = UnpackOp::create(emit, op.getC()).getResults();
  size_t width = side * b.size();
  for (size_t k = 0; k < a.front().size(); k += side)
    for (size_t row = 0; row < a.size(); row += side)
      for (size_t column = 0; column < b.size(); ++column) {
        size_t first = row * width + side * column;
        std::array places = {first, first + 1, first + width,
                             first + width + 1};
        Words left = {a[row][k], a[row + 1][k], a[row][k + 1],
                      a[row + 1][k + 1]};
        Words right = {b[column][k], b[column][k + 1]};
        Words block =
            llvm::map_to_vector(places, [&](size_t at) { return sums[at]; });
        if (atom.scale) {
          block = multiplyScaled(
              emit, op, left, right, block,
              {aScales[row / side][k / side], bScales[column][k / side]});
        } else {
          Value updated = multiply(emit, op, left, right, block);
          for (auto [index, sum] : llvm::enumerate(block))
            sum = LLVM::ExtractValueOp::create(emit, updated, int64_t(index));
        }
        for (auto [at, sum] : llvm::zip_equal(places, block))
          sums[at] = sum;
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
