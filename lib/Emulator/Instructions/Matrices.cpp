//===- Matrices.cpp - ldmatrix, stmatrix and mma --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Numbers.h"
#include "Instructions/Fragments.h"
#include "Instructions/Instructions.h"
#include "Machine/Addressing.h"
#include "Machine/HostMath.h"
#include "Machine/Report.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;

/// A register's row of words is its 8x8 matrix of halves, in row-major order.
static Row transposeIf(bool transposes, const Row &row) {
  if (!transposes)
    return row;
  auto halves = llvm::bit_cast<std::array<uint16_t, 64>>(row);
  for (unsigned i = 0; i < 8; ++i)
    for (unsigned j = 0; j < i; ++j)
      std::swap(halves[8 * i + j], halves[8 * j + i]);
  return llvm::bit_cast<Row>(halves);
}

static uint8_t *getChunk(Row &row, unsigned index) {
  return reinterpret_cast<uint8_t *>(&row) + index * chunkBytes;
}

static void startAligned(Decoder &decoder) {
  decoder.take("sync");
  decoder.take("aligned");
  decoder.next.meeting = Meeting::Aligned;
  decoder.next.flow = Flow::Own;
}

bool emulator::requireWholeWarp(Warp &warp, const Instruction &instruction,
                                LaneMask lanes) {
  if (lanes != allLanes)
    warp.cluster.stop(makeFinding(
        FindingKind::Divergence, {&warp, &instruction, lanes},
        getShortName(instruction) + " needs all 32 lanes, but lanes " +
            formatRanges(~lanes) + " have exited or never existed"));
  return lanes == allLanes;
}

namespace {
struct MatrixTransfer {
  Address address;
  bool isStore, transposes;
};
} // namespace

static void executeTransfer(Warp &warp, const Instruction &instruction,
                            LaneMask lanes) {
  const auto &[address, isStore, transposes] =
      instruction.get<MatrixTransfer>();
  llvm::ArrayRef<Slot> slots =
      isStore ? instruction.uses.drop_front(2) : instruction.defs;
  Access access{isStore ? AccessKind::Write : AccessKind::Read,
                {},
                {},
                chunkBytes,
                llvm::maskTrailingOnes<LaneMask>(8 * slots.size()),
                transposes ? Access::Transposed : Access::Plain};
  Definedness *definedness = warp.definedness.get();
  if (!requireWholeWarp(warp, instruction, lanes) ||
      !resolve(warp, instruction, address, access))
    return;
  for (unsigned lane : LanesOf{access.lanes})
    if (access.places[lane].region != &warp.cta.shared)
      return (void)resolveShared(warp, instruction, lane, address, 1, 1, false);
  access.unchanged = isStore ? allLanes : 0;

  for (auto [index, slot] : llvm::enumerate(slots)) {
    const Place *places = &access.places[8 * index];
    Row values, tags;
    if (isStore) {
      values = transposeIf(transposes, warp.registers[slot]);
      if (definedness)
        tags = transposeIf(transposes, definedness->read(slot));
      for (unsigned row = 0; row < 8; ++row) {
        if (std::memcmp(places[row].getData(), getChunk(values, row),
                        chunkBytes) != 0)
          access.unchanged &=
              ~(transposes ? 0x11111111u << row / 2 : 0xFu << row * 4);
        std::memcpy(places[row].getData(), getChunk(values, row), chunkBytes);
        if (definedness)
          std::memcpy(places[row].getTags(), getChunk(tags, row), chunkBytes);
      }
      continue;
    }
    for (unsigned row = 0; row < 8; ++row)
      std::memcpy(getChunk(values, row), places[row].getData(), chunkBytes);
    warp.registers[slot] = transposeIf(transposes, values);
    if (!definedness)
      continue;
    definedness->clear(slot, allLanes);
    for (unsigned row = 0; row < 8; ++row)
      std::memcpy(getChunk(tags, row), places[row].getTags(), chunkBytes);
    if (llvm::count(tags.words, 0) == warpSize)
      continue;
    for (unsigned row = 0; row < 8; ++row)
      definedness->markOrigin({getChunk(tags, row), chunkBytes}, instruction,
                              8 * index + row, places[row]);
    definedness->write(slot, allLanes, transposeIf(transposes, tags));
  }
  warp.cluster.notify(&Observer::accessed, warp, instruction, access);
}

static void decodeTransfer(Decoder &decoder) {
  bool isStore = decoder.getMnemonic() == "stmatrix";
  startAligned(decoder);
  decoder.take("m8n8");
  unsigned count = 1 << decoder.takeOneOf({"x1", "x2", "x4"}).value_or(0);
  bool transposes = decoder.take("trans");
  Space space = decoder.takeSpace();
  decoder.takeType({Type::B16});
  Address address = Address::decode(decoder, isStore ? 0 : 1, space);
  for (const Operand &matrix :
       decoder.elements(decoder.operand(isStore ? 1 : 0), count))
    isStore ? decoder.use(matrix, Type::B32) : decoder.def(matrix, Type::B32);
  decoder.emit(executeTransfer, MatrixTransfer{address, isStore, transposes});
}

static void decodeMoveMatrix(Decoder &decoder) {
  startAligned(decoder);
  decoder.take("m8n8");
  decoder.take("trans");
  decoder.takeType({Type::B16});
  decoder.signature(Type::B32, {Type::B32});
  decoder.emit([](Warp &warp, const Instruction &instruction, LaneMask lanes) {
    Slot to = instruction.defs[0], from = instruction.uses[0];
    if (!requireWholeWarp(warp, instruction, lanes))
      return;
    warp.registers[to] = transposeIf(true, warp.registers[from]);
    if (warp.definedness)
      warp.definedness->write(to, lanes,
                              transposeIf(true, warp.definedness->read(from)));
  });
}

namespace {
struct Mma {
  Type accumulator, a, b;
  unsigned depth;
  bool isInHalves = false;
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

static void executeMma(Warp &warp, const Instruction &instruction,
                       LaneMask lanes) {
  constexpr unsigned m = 16, n = 8;
  if (!requireWholeWarp(warp, instruction, lanes))
    return;
  const auto &mma = instruction.get<Mma>();
  unsigned perChunk = chunkBytes / getBytes(mma.a),
           chunks = mma.depth / perChunk;
  thread_local Multiplicand a, b;
  a.reset(m, mma.depth);
  b.reset(n, mma.depth);
  a.setA(0, 0, mma.a, warp, instruction.uses.take_front(2 * chunks));
  for (unsigned chunk = 0; chunk < chunks; ++chunk)
    b.setRows(0, chunk * perChunk, mma.b, warp,
              instruction.uses[2 * chunks + chunk]);
  float product[m * n];
  if (mma.isInHalves)
    multiplyInHalves(product, a, b);
  else
    getHostMath().multiply(product, a.values.data(), b.values.data(), m, n,
                           mma.depth);
  accumulate(warp, mma.accumulator, instruction.defs,
             instruction.uses.drop_front(3 * chunks),
             {product, a.tags, b.tags});
  warp.cluster.work += 8;
  warp.cluster.notify(&Observer::multiplied, warp, 2 * m * n * mma.depth,
                      getBits(mma.a));
}

static void decodeMma(Decoder &decoder) {
  startAligned(decoder);
  if (decoder.take("kind::f8f6f4"))
    decoder.requireFamily({12}, "sm_120a");
  MmaShape shape = takeShape(decoder);
  if (decoder.has("f64") || decoder.has("satfinite") ||
      (shape.m == 8 && shape.k == 16))
    return decodeAnyProduct(decoder, shape);
  Mma mma{takeAccumulatorType(decoder), takeMultiplicandType(decoder),
          takeMultiplicandType(decoder), shape.k};
  unsigned depthBytes = shape.k * getBytes(mma.a);
  if (!decoder.take("row") || !decoder.take("col") || shape.m != 16 ||
      shape.n != 8 || (depthBytes != 16 && depthBytes != 32) ||
      getBytes(mma.a) != getBytes(mma.b) ||
      takeAccumulatorType(decoder) != mma.accumulator)
    return decoder.notModelled();
  mma.isInHalves = mma.accumulator == Type::F16 && getBytes(mma.a) == 1 &&
                   llvm::StringRef(decoder.linker.context.module.target)
                       .starts_with("sm_90");
  unsigned numAccumulators = mma.accumulator == Type::F16 ? 2 : 4;
  for (const Operand &d : decoder.elements(decoder.operand(0), numAccumulators))
    decoder.def(d, Type::B32);
  unsigned counts[] = {depthBytes / 8, depthBytes / 16, numAccumulators};
  for (auto [index, count] : llvm::enumerate(counts))
    for (const Operand &element :
         decoder.elements(decoder.operand(index + 1), count))
      decoder.use(element, Type::B32);
  decoder.emit(executeMma, mma);
}

void emulator::addMatrixInstructions(InstructionSet &set) {
  set["ldmatrix"] = set["stmatrix"] = decodeTransfer;
  set["movmatrix"] = decodeMoveMatrix;
  set["mma"] = decodeMma;
}
