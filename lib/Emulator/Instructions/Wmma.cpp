//===- Wmma.cpp - wmma, and the rarer forms of mma ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// These work element by element, for any shape and type. The ISA leaves wmma's
// fragments open; they are laid out here as they are on Hopper.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Numbers.h"
#include "Instructions/Fragments.h"
#include "Instructions/Instructions.h"
#include "Instructions/LoadStore.h"
#include "Machine/Addressing.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;

static constexpr unsigned maxExtent = 32;

namespace {
enum Matrix : uint8_t { A, B, C };

/// A warp's share-out of A, of B's transpose, or of C. It is cut into blocks of
/// eight rows, in which four lanes to a row each hold a run of elements.
struct Fragment {
  Fragment(Matrix matrix, Type type, MmaShape shape, bool isWmma)
      : type(type), rows(matrix == B ? shape.n : shape.m),
        columns(matrix == C ? shape.n : shape.k),
        run(matrix == C ? 2 : std::max(4 / getBytes(type), 1u)),
        count(rows * columns / warpSize) {
    // With few rows and many columns, the hardware computes the transpose.
    bool isSwapped = shape.m < shape.n && shape.n == 32;
    isTransposed = isSwapped && matrix == C;
    if (isTransposed)
      std::swap(rows, columns);
    stacked = matrix == (isSwapped ? A : B) ? 1 : std::min(rows / 8, 2u);
    // These fragments always have eight registers, with repeats.
    if (isWmma && matrix != C && type == Type::F16)
      count = 16;
  }

  bool isValid() const {
    return rows && rows % 8 == 0 && rows <= maxExtent && columns &&
           columns % (4 * run) == 0 && columns <= maxExtent;
  }
  unsigned getNumSlots() const { return count * getBytes(type) / 4; }
  /// The row and the column of one of a lane's elements.
  std::pair<unsigned, unsigned> locate(unsigned lane, unsigned index) const {
    unsigned block = index / run, across = columns / (4 * run);
    unsigned down = block / (stacked * across) * stacked + block % stacked;
    unsigned row = (8 * down + lane / 4) % rows;
    unsigned column =
        (block / stacked % across * 4 + lane % 4) * run + index % run;
    return isTransposed ? std::pair(column, row) : std::pair(row, column);
  }

  Type type;
  unsigned rows, columns, run;
  /// Elements a lane.
  unsigned count;
  /// The blocks that come one below another before the next to the right.
  unsigned stacked;
  bool isTransposed;
};

/// A lane's part of a fragment, as bytes that `Packing` moves to and from
/// slots.
struct Elements {
  explicit Elements(const Fragment &fragment)
      : packing(Type::B32, fragment.getNumSlots()),
        size(getBytes(fragment.type)) {
    scratch.region.data = data;
    scratch.region.tags = tags;
    scratch.region.size = sizeof data;
  }
  Place getPlace(unsigned index = 0) { return {&scratch.region, index * size}; }

  Packing packing;
  unsigned size;
  Scratch scratch;
  uint8_t data[maxExtent * maxExtent / warpSize * 8] = {},
                                                  tags[sizeof data] = {};
};

/// The uses are the address, the stride, and what is stored.
struct Transfer {
  Fragment fragment;
  Address address;
  bool isStore;
  /// A fragment's row is contiguous in memory.
  bool alongRows;
};

struct Multiplication {
  Fragment d, a, b, c;
  bool saturates;
};

struct Number {
  double value;
  uint8_t tag;
};
using Numbers = std::array<std::array<Number, maxExtent>, maxExtent>;
} // namespace

static void executeTransfer(Warp &warp, const Instruction &instruction,
                            LaneMask lanes) {
  const auto &[fragment, address, isStore, alongRows] =
      instruction.get<Transfer>();
  if (!requireWholeWarp(warp, instruction, lanes))
    return;
  unsigned size = getBytes(fragment.type);
  std::vector<Access> accesses(
      fragment.count,
      {isStore ? AccessKind::Write : AccessKind::Read, {}, {}, size, lanes});
  for (auto [index, access] : llvm::enumerate(accesses)) {
    for (unsigned lane : LanesOf{lanes}) {
      auto [row, column] = fragment.locate(lane, index);
      uint64_t stride = warp.registers[instruction.uses[2]][lane];
      uint64_t offset =
          alongRows ? row * stride + column : column * stride + row;
      access.places[lane] =
          resolve(warp, instruction, lane, address.space,
                  address.get(warp, instruction, lane) + offset * size, size,
                  size, isStore);
      if (!access.places[lane].region)
        return;
    }
    warp.cluster.notify(&Observer::accessed, warp, instruction, access);
  }
  for (unsigned lane : LanesOf{lanes}) {
    Elements elements(fragment);
    Site site{&warp, &instruction, laneBit(lane)};
    if (isStore)
      elements.packing.store(warp, instruction, lane,
                             instruction.uses.drop_front(3),
                             elements.getPlace());
    for (auto [index, access] : llvm::enumerate(accesses)) {
      Place ours = elements.getPlace(index), theirs = access.places[lane];
      copyBytes(site, isStore ? theirs : ours, isStore ? ours : theirs, size);
    }
    if (!isStore)
      elements.packing.load(warp, instruction, lane, instruction.defs,
                            elements.getPlace());
  }
  warp.cluster.work += fragment.count;
}

/// Reads a fragment from the front of `slots`, and drops those.
static Numbers gather(Warp &warp, const Instruction &instruction,
                      const Fragment &fragment, llvm::ArrayRef<Slot> &slots) {
  Numbers numbers;
  for (unsigned lane = 0; lane < warpSize; ++lane) {
    Elements elements(fragment);
    elements.packing.store(warp, instruction, lane,
                           slots.take_front(fragment.getNumSlots()),
                           elements.getPlace());
    // Of a repeated element, the first counts.
    for (unsigned index = fragment.count; index--;) {
      Place place = elements.getPlace(index);
      uint64_t bits = 0;
      std::memcpy(&bits, place.getData(), elements.size);
      if (fragment.type == Type::TF32)
        bits &= ~0x1FFFu;
      auto [row, column] = fragment.locate(lane, index);
      numbers[row][column] = {
          isFloat(fragment.type) ? decodeNumber(fragment.type, bits)
          : isSigned(fragment.type)
              ? llvm::SignExtend64(bits, 8 * elements.size)
              : int64_t(bits),
          *std::max_element(place.getTags(), place.getTags() + elements.size)};
    }
  }
  slots = slots.drop_front(fragment.getNumSlots());
  return numbers;
}

static void executeProduct(Warp &warp, const Instruction &instruction,
                           LaneMask lanes) {
  const auto &product = instruction.get<Multiplication>();
  if (!requireWholeWarp(warp, instruction, lanes))
    return;
  llvm::ArrayRef<Slot> slots = instruction.uses;
  Numbers a = gather(warp, instruction, product.a, slots);
  Numbers b = gather(warp, instruction, product.b, slots);
  Numbers c = gather(warp, instruction, product.c, slots);
  for (unsigned lane : LanesOf{lanes}) {
    Elements elements(product.d);
    for (unsigned index = 0; index < product.d.count; ++index) {
      auto [row, column] = product.d.locate(lane, index);
      auto [sum, tag] = c[row][column];
      for (unsigned k = 0; k < product.a.columns; ++k) {
        sum = std::fma(a[row][k].value, b[column][k].value, sum);
        tag = std::max({tag, a[row][k].tag, b[column][k].tag});
      }
      if (product.saturates)
        sum = std::clamp<double>(sum, INT32_MIN, INT32_MAX);
      uint64_t bits =
          product.d.type == Type::S32
              ? int64_t(sum)
              : encodeNumber(product.d.type, sum, Rounding::Nearest);
      std::memcpy(elements.getPlace(index).getData(), &bits, elements.size);
      std::memset(elements.getPlace(index).getTags(), tag, elements.size);
    }
    elements.packing.load(warp, instruction, lane, instruction.defs,
                          elements.getPlace());
  }
  uint64_t terms = product.d.rows * product.d.columns * product.a.columns;
  warp.cluster.work += terms / warpSize;
  warp.cluster.notify(&Observer::multiplied, warp, 2 * terms,
                      getBits(product.a.type));
}

static void addFragment(Decoder &decoder, unsigned operand,
                        const Fragment &fragment, bool isResult) {
  if (!fragment.isValid())
    return decoder.notModelled();
  Type word = fragment.type == Type::F64 ? Type::B64 : Type::B32;
  for (const Operand &element : decoder.elements(
           decoder.operand(operand), fragment.getNumSlots() / getSlots(word)))
    isResult ? decoder.def(element, word) : decoder.use(element, word);
}

static Type takeElementType(Decoder &decoder) {
  return decoder.takeType({Type::F32, Type::F16, Type::BF16, Type::TF32,
                           Type::F64, Type::S32, Type::S8, Type::U8});
}

void emulator::decodeAnyProduct(Decoder &decoder, MmaShape shape) {
  bool isWmma = decoder.getMnemonic() == "wmma";
  if (isWmma) {
    // Fragments are the same whichever way they lay in memory.
    decoder.takeOneOf({"row", "col"});
    decoder.takeOneOf({"row", "col"});
  } else if (!decoder.take("row") || !decoder.take("col")) {
    return decoder.notModelled();
  }
  decoder.take("rn");
  Type d = takeElementType(decoder), c = takeElementType(decoder);
  Type a = Type::F16, b = Type::F16;
  if (decoder.peekType()) {
    a = c;
    b = takeElementType(decoder);
    c = takeElementType(decoder);
  }
  bool areIntegers = d == Type::S32;
  if (areIntegers ? c != d || getBits(a) != 8 || getBits(b) != 8
                  : !isFloat(d) || !isFloat(c) || !isFloat(a) || a != b)
    return decoder.notModelled();
  Multiplication product{{C, d, shape, isWmma},
                         {A, a, shape, isWmma},
                         {B, b, shape, isWmma},
                         {C, c, shape, isWmma},
                         areIntegers && decoder.take("satfinite")};
  unsigned operand = 0;
  for (const Fragment &fragment :
       {product.d, product.a, product.b, product.c}) {
    addFragment(decoder, operand, fragment, operand == 0);
    ++operand;
  }
  decoder.emit(executeProduct, product);
}

static void decodeWmma(Decoder &decoder) {
  decoder.take("sync");
  decoder.take("aligned");
  decoder.next.meeting = Meeting::Aligned;
  decoder.next.flow = Flow::Own;
  if (decoder.take("mma"))
    return decodeAnyProduct(decoder, takeShape(decoder));
  bool isStore = decoder.takeOneOf({"load", "store"}) == 1u;
  auto matrix = Matrix(std::min<unsigned>(
      decoder.takeOneOf({"a", "b", "c", "d"}).value_or(C), C));
  bool alongRows = (decoder.takeOneOf({"row", "col"}) == 0u) != (matrix == B);
  MmaShape shape = takeShape(decoder);
  Space space = decoder.takeSpace();
  Fragment fragment(matrix, takeElementType(decoder), shape, true);
  if (matrix == C && getBits(fragment.type) == 8)
    return decoder.notModelled();
  Address address = Address::decode(decoder, isStore ? 0 : 1, space);
  if (decoder.getNumOperands() > 2)
    decoder.use(2, Type::U32);
  else
    decoder.useConstant(alongRows != fragment.isTransposed ? fragment.columns
                                                           : fragment.rows);
  decoder.endControlUses();
  addFragment(decoder, isStore ? 1 : 0, fragment, !isStore);
  decoder.emit(executeTransfer,
               Transfer{fragment, address, isStore, alongRows});
}

void emulator::addWmmaInstructions(InstructionSet &set) {
  set["wmma"] = decodeWmma;
}
