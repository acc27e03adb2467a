//===- WarpMma.cpp - mma.sync ---------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Numbers.h"
#include "Instructions/BlockScaling.h"
#include "Machine/Report.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

static constexpr unsigned tileRows = 16, tileColumns = 8;

namespace {
/// The uses are A, B and C. With scales, a byte's and a thread's selector for
/// each of A and B come before them, and the two words of scales after.
struct Mma {
  Type accumulator;
  ElementFormat a, b;
  unsigned depth;
  bool isInHalves = false;
  std::optional<BlockScaling> scaling;
  Type scaleType = Type::UE8M0;
};
} // namespace

/// Hopper has no such instruction for fp8. It runs one for f16 on the lower two
/// bytes of each register and one on the upper two, and then adds C.
static void multiplyInHalves(llvm::MutableArrayRef<float> product,
                             const Multiplicand &a, const Multiplicand &b) {
  for (auto [index, sum] : llvm::enumerate(product)) {
    float parts[2] = {0, 0};
    for (unsigned k = 0; k < a.depth; ++k)
      parts[k / 2 % 2] +=
          a.values[index / 8 * a.depth + k] * b.values[index % 8 * a.depth + k];
    sum = fromF16(toF16(fromF16(toF16(parts[0])) + parts[1]));
  }
}

/// Row r has its scales in the quad r % 8. The thread's selector picks one lane
/// of a quad for B, and two for A, of which the second serves rows 8 to 15.
static bool applyScales(const Site &site, unsigned operand, Multiplicand &to) {
  const Warp &warp = *site.warp;
  const auto &mma = site.instruction->get<Mma>();
  const BlockScaling &scaling = *mma.scaling;
  llvm::ArrayRef<Slot> uses = site.instruction->uses;
  llvm::ArrayRef<Slot> selectors = uses.slice(2 * operand, 2);
  Slot scales = uses.take_back(2)[operand];
  uint16_t byte = warp.registers[selectors[0]][0];
  uint16_t thread = warp.registers[selectors[1]][0];
  unsigned lanesEach = to.tags.size() / 8;
  auto refuse = [&](const llvm::Twine &message, const llvm::Twine &cure) {
    warp.cluster.stop(
        makeFinding(FindingKind::InvalidOperand, site, message, cure));
    return false;
  };
  for (Slot slot : selectors)
    for (uint16_t selector : warp.registers[slot].words)
      if (selector != uint16_t(warp.registers[slot][0]))
        return refuse("the lanes of a warp select different scales",
                      "give all lanes the same byte-id and thread-id");
  if (!scaling.allowsFirstByte(byte))
    return refuse(
        formatv("byte-id-{0} is {1}", operand ? "b" : "a", byte),
        formatv("take a multiple of {0} that is below 4", scaling.count));
  if (thread * lanesEach >= 4)
    return refuse(formatv("thread-id-{0} is {1}", operand ? "b" : "a", thread),
                  formatv("take a number below {0}", 4 / lanesEach));
  for (auto [row, tag] : llvm::enumerate(to.tags)) {
    unsigned lane = row % 8 * 4 + thread * lanesEach + row / 8;
    scaling.apply(to, row, 0, mma.scaleType,
                  scaling.select(warp.registers[scales][lane], byte));
    if (warp.definedness)
      tag = std::max(tag, getWorstTag(scaling.select(
                              warp.definedness->read(scales, lane), byte)));
  }
  return true;
}

static void executeMma(Warp &warp, const Instruction &instruction,
                       LaneMask lanes) {
  if (!requireWholeWarp(warp, instruction, lanes))
    return;
  const auto &mma = instruction.get<Mma>();
  warp.cluster.notify(&Observer::multiplied, warp,
                      2 * tileRows * tileColumns * mma.depth,
                      mma.a.getStoredBits());
  if (instruction.skipsData)
    return;
  llvm::ArrayRef<Slot> uses =
      instruction.uses.drop_front(instruction.numControlUses);
  unsigned perChunk = mma.a.perChunk, chunks = mma.depth / perChunk;
  thread_local Multiplicand a, b;
  a.reset(tileRows, mma.depth);
  b.reset(tileColumns, mma.depth);
  a.setA(0, 0, mma.a, warp, uses.take_front(2 * chunks));
  for (unsigned chunk = 0; chunk < chunks; ++chunk)
    b.setRows(0, chunk * perChunk, mma.b, warp, uses[2 * chunks + chunk]);
  Site site{&warp, &instruction, lanes};
  if (mma.scaling && !(applyScales(site, 0, a) && applyScales(site, 1, b)))
    return;
  float product[tileRows * tileColumns];
  if (mma.isInHalves)
    multiplyInHalves(product, a, b);
  else
    multiply(product, a, 0, tileRows, b);
  accumulate(warp, mma.accumulator, instruction.defs,
             uses.slice(3 * chunks, instruction.defs.size()),
             {product, a.tags, b.tags});
  warp.cluster.work += 8;
}

static ElementFormat takeFormat(Decoder &decoder, bool hasKind, bool isDense) {
  using enum Type;
  if (isDense)
    return {decoder.takeType({E2M1}), ElementFormat::Dense};
  return hasKind ? decoder.takeType({E4M3, E5M2, E3M2, E2M3, E2M1})
                 : takeMultiplicandType(decoder);
}

static void decodeScaleSelectors(Decoder &decoder, Mma &mma) {
  mma.scaleType = decoder.takeType({Type::UE8M0, Type::UE4M3});
  if (!mma.scaling->allowsType(mma.scaleType))
    decoder.malformed("scales of .ue4m3 need .scale_vec::4X");
  if (mma.accumulator != Type::F32)
    decoder.malformed("a block-scaled 'mma' needs an accumulator of .f32");
  for (unsigned index : {5, 7})
    for (const Operand &selector : decoder.elements(decoder.operand(index), 2))
      decoder.use(selector, Type::U16);
  decoder.endControlUses();
}

void emulator::decodeWarpMma(Decoder &decoder) {
  startAligned(decoder);
  std::optional<BlockScaling> scaling = BlockScaling::take(decoder);
  bool hasKind = scaling || decoder.take("kind::f8f6f4");
  if (hasKind)
    decoder.requireFamily({12}, "sm_120a");
  if (decoder.has("sp") || decoder.has("sp::ordered_metadata"))
    return decoder.notModelled("it is sparse");
  MmaShape shape = takeShape(decoder);
  if (decoder.has("f64") || decoder.has("satfinite") ||
      (shape.m == 8 && shape.k == 16))
    return decodeAnyProduct(decoder, shape);
  bool isDense = scaling && scaling->isDense();
  Mma mma{.accumulator = takeAccumulatorType(decoder),
          .a = takeFormat(decoder, hasKind, isDense),
          .b = takeFormat(decoder, hasKind, isDense),
          .depth = shape.k,
          .scaling = scaling};
  unsigned chunks = shape.k / mma.a.perChunk;
  if (!decoder.take("row") || !decoder.take("col") || shape.m != tileRows ||
      shape.n != tileColumns || shape.k % mma.a.perChunk ||
      (chunks != 2 && (chunks != 1 || hasKind)) ||
      mma.a.perChunk != mma.b.perChunk ||
      takeAccumulatorType(decoder) != mma.accumulator)
    return decoder.notModelled();
  mma.isInHalves = mma.accumulator == Type::F16 && getBytes(mma.a.type) == 1 &&
                   llvm::StringRef(decoder.linker.context.module.target)
                       .starts_with("sm_90");
  if (scaling)
    decodeScaleSelectors(decoder, mma);
  unsigned numAccumulators = mma.accumulator == Type::F16 ? 2 : 4;
  for (const Operand &d : decoder.elements(decoder.operand(0), numAccumulators))
    decoder.def(d, Type::B32);
  unsigned counts[] = {2 * chunks, chunks, numAccumulators};
  for (auto [index, count] : llvm::enumerate(counts))
    for (const Operand &element :
         decoder.elements(decoder.operand(index + 1), count))
      decoder.use(element, Type::B32);
  if (scaling)
    for (unsigned index : {4, 6})
      for (const Operand &scales : decoder.elements(decoder.operand(index), 1))
        decoder.use(scales, Type::B32);
  decoder.emit(executeMma, mma);
}
