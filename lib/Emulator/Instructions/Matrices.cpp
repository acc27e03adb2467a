//===- Matrices.cpp - ldmatrix, stmatrix and movmatrix --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/Fragments.h"
#include "Instructions/Instructions.h"
#include "Machine/Addressing.h"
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

void emulator::startAligned(Decoder &decoder) {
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
  bool isStore;
  MatrixForm form;
  /// Of an element in memory, if a load unpacks each to a byte; otherwise 8.
  unsigned packedBits;
};

/// The registers, or the tags, that hold up to four groups of eight rows.
using Fragment = std::array<Row, 4>;
} // namespace

/// Where a byte of a transposed matrix of bytes is among the bytes of the
/// registers. `row` is the lane that gives its address.
static unsigned locateByte(MatrixForm form, unsigned row, unsigned column) {
  auto at = [&](unsigned index, unsigned inQuad, unsigned byte) {
    return (index * warpSize + column % 8 * 4 + inQuad) * 4 + byte;
  };
  if (form == MatrixForm::Bytes16)
    return at(row / 16 * 2 + column / 8, row % 16 / 4, row % 4);
  return at(row / 8, row % 8 / 2, column / 8 * 2 + row % 2);
}

/// Turns the rows that memory holds into registers, or with `isStore` back.
static void rearrange(MatrixForm form, bool isStore,
                      llvm::MutableArrayRef<Row> matrices) {
  if (form <= MatrixForm::Transposed) {
    for (Row &matrix : matrices)
      matrix = transposeIf(form == MatrixForm::Transposed, matrix);
    return;
  }
  Fragment before;
  llvm::copy(matrices, before.begin());
  const auto *from = reinterpret_cast<const uint8_t *>(before.data());
  auto *to = reinterpret_cast<uint8_t *>(matrices.data());
  for (unsigned inRows = 0; inRows < matrices.size() * sizeof(Row); ++inRows) {
    unsigned inRegisters =
        locateByte(form, inRows / chunkBytes, inRows % chunkBytes);
    to[isStore ? inRows : inRegisters] = from[isStore ? inRegisters : inRows];
  }
}

static uint8_t *getChunk(Fragment &fragment, unsigned row) {
  return reinterpret_cast<uint8_t *>(fragment.data()) + row * chunkBytes;
}

static void storeMatrices(Warp &warp, llvm::ArrayRef<Slot> slots,
                          Access &access) {
  Definedness *definedness = warp.definedness.get();
  Fragment values, tags;
  for (auto [index, slot] : llvm::enumerate(slots)) {
    values[index] = warp.registers[slot];
    if (definedness)
      tags[index] = definedness->read(slot);
  }
  rearrange(access.matrix, true, {values.data(), slots.size()});
  if (definedness)
    rearrange(access.matrix, true, {tags.data(), slots.size()});
  access.unchanged = allLanes;
  for (unsigned row : LanesOf{access.lanes}) {
    Place place = access.places[row];
    if (std::memcmp(place.getData(), getChunk(values, row), chunkBytes) != 0)
      access.unchanged &= ~getRowSharers(access.matrix, row).lanes;
    std::memcpy(place.getData(), getChunk(values, row), chunkBytes);
    if (definedness)
      std::memcpy(place.getTags(), getChunk(tags, row), chunkBytes);
  }
}

static void loadMatrices(Warp &warp, const Instruction &instruction,
                         const Access &access) {
  llvm::ArrayRef<Slot> slots = instruction.defs;
  unsigned bits = instruction.get<MatrixTransfer>().packedBits;
  auto unpackRows = [&](Fragment &fragment, auto unpack) {
    for (unsigned row : LanesOf{bits < 8 ? access.lanes : 0})
      llvm::copy(unpack(getChunk(fragment, row), bits),
                 getChunk(fragment, row));
  };
  Fragment values;
  for (unsigned row : LanesOf{access.lanes})
    std::memcpy(getChunk(values, row), access.places[row].getData(),
                chunkBytes);
  unpackRows(values, unpackChunk);
  rearrange(access.matrix, false, {values.data(), slots.size()});
  for (auto [slot, matrix] : llvm::zip(slots, values))
    warp.registers[slot] = matrix;
  Definedness *definedness = warp.definedness.get();
  if (!definedness)
    return;
  Fragment tags = {};
  for (unsigned row : LanesOf{access.lanes})
    std::memcpy(getChunk(tags, row), access.places[row].getTags(), chunkBytes);
  if (llvm::all_of(tags, [](const Row &matrix) {
        return llvm::count(matrix.words, 0) == warpSize;
      }))
    return definedness->clear(slots, allLanes);
  for (unsigned row : LanesOf{access.lanes})
    definedness->markOrigin({getChunk(tags, row), getPackedBytes(bits)},
                            instruction, row, access.places[row]);
  unpackRows(tags, unpackTags);
  rearrange(access.matrix, false, {tags.data(), slots.size()});
  for (auto [slot, matrix] : llvm::zip(slots, tags))
    definedness->write(slot, allLanes, matrix);
}

static void executeTransfer(Warp &warp, const Instruction &instruction,
                            LaneMask lanes) {
  const auto &[address, isStore, form, packedBits] =
      instruction.get<MatrixTransfer>();
  llvm::ArrayRef<Slot> slots =
      isStore ? instruction.uses.drop_front(2) : instruction.defs;
  Access access{
      isStore ? AccessKind::Write : AccessKind::Read,     {},  {}, chunkBytes,
      llvm::maskTrailingOnes<LaneMask>(8 * slots.size()), form};
  if (!requireWholeWarp(warp, instruction, lanes) ||
      !resolve(warp, instruction, address, access))
    return;
  for (unsigned lane : LanesOf{access.lanes})
    if (access.places[lane].region != &warp.cta.shared)
      return (void)resolveShared(warp, instruction, lane, address, 1, 1, false);
  if (isStore && !instruction.skipsData)
    storeMatrices(warp, slots, access);
  else if (!instruction.skipsData)
    loadMatrices(warp, instruction, access);
  warp.cluster.notify(&Observer::accessed, warp, instruction, access);
}

static void decodeTransfer(Decoder &decoder) {
  bool isStore = decoder.getMnemonic() == "stmatrix";
  startAligned(decoder);
  unsigned count = 1 << decoder.takeOneOf({"x1", "x2", "x4"}).value_or(0);
  MatrixForm form =
      decoder.take("trans") ? MatrixForm::Transposed : MatrixForm::Plain;
  Space space = decoder.takeSpace();
  unsigned packedBits = isStore ? 8 : takePackedFormat(decoder);
  if (decoder.take(isStore ? "m16n8" : "m16n16")) {
    if (packedBits == 8)
      decoder.takeType({Type::B8});
    decoder.requireFamily({10, 11, 12}, "sm_100a or sm_120a");
    if (form != MatrixForm::Transposed)
      return decoder.malformed("a matrix of bytes needs .trans");
    if (!isStore && count > 2)
      return decoder.malformed("the shape .m16n16 needs .x1 or .x2");
    form = isStore ? MatrixForm::Bytes8 : MatrixForm::Bytes16;
    count *= isStore ? 1 : 2;
  } else if (packedBits < 8) {
    decoder.requireFamily({10, 11, 12}, "sm_100a or sm_120a");
    if (!decoder.take("m8n16") || form != MatrixForm::Plain)
      return decoder.malformed(
          "packed elements need .m8n16, or .m16n16 with .trans");
  } else {
    decoder.take("m8n8");
    decoder.takeType({Type::B16});
  }
  Address address = Address::decode(decoder, isStore ? 0 : 1, space);
  for (const Operand &matrix :
       decoder.elements(decoder.operand(isStore ? 1 : 0), count))
    isStore ? decoder.use(matrix, Type::B32) : decoder.def(matrix, Type::B32);
  decoder.emit(executeTransfer,
               MatrixTransfer{address, isStore, form, packedBits});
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

void emulator::addMatrixInstructions(InstructionSet &set) {
  set["ldmatrix"] = set["stmatrix"] = decodeTransfer;
  set["movmatrix"] = decodeMoveMatrix;
  set["mma"] = decodeWarpMma;
}
