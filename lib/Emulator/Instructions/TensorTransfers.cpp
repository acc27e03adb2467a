//===- TensorTransfers.cpp - tcgen05.ld and tcgen05.st --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A store reaches tensor memory when its warp waits for it. A load is done at
// once, because its registers may be used without a wait.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Extremum.h"
#include "Instructions/Instructions.h"
#include "Machine/Report.h"
#include "Machine/TensorMemory.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

namespace {
enum class Shape { L32x32, L16x32x2, L16x64, L16x128, L16x256 };

struct Transfer {
  unsigned getNumLanes() const { return shape == Shape::L32x32 ? 32 : 16; }
  /// Of each half, for the shape that has two.
  unsigned getNumColumns() const {
    return numRegisters * (shape >= Shape::L16x64 ? 2 : 1) * (packs ? 2 : 1);
  }
  /// Where a register of a thread is, in words after the address.
  unsigned getOffset(unsigned thread, unsigned index) const;

  TensorAddress address;
  Shape shape;
  unsigned numRegisters;
  /// Columns between the two halves.
  unsigned split = 0;
  /// A register is the low halves of two neighbouring columns.
  bool packs;
  /// Of each thread's registers, for a last result.
  std::optional<Extremum> extremum;
};
} // namespace

unsigned Transfer::getOffset(unsigned thread, unsigned index) const {
  auto at = [&](unsigned lane, unsigned column) {
    return (packs ? 2 * column : column) * tensorLanes + lane;
  };
  switch (shape) {
  case Shape::L32x32:
    return at(thread, index);
  case Shape::L16x32x2:
    return at(thread % 16, index) + thread / 16 * split * tensorLanes;
  case Shape::L16x64:
    return at(thread / 4 + thread % 2 * 8, thread / 2 % 2 + 2 * index);
  case Shape::L16x128:
    return at(thread / 4 + index % 2 * 8, thread % 4 + index / 2 * 4);
  case Shape::L16x256:
    return at(thread / 4 + index / 2 % 2 * 8,
              thread % 4 * 2 + index % 2 + index / 4 * 8);
  }
  llvm_unreachable("unknown shape");
}

/// Reads one register's worth of data, or of tags, from the address on.
static Row gather(const Transfer &transfer, const uint8_t *from,
                  unsigned index) {
  Row row;
  for (unsigned thread = 0; thread < warpSize; ++thread) {
    const uint8_t *word = from + 4 * transfer.getOffset(thread, index);
    auto *bytes = reinterpret_cast<uint8_t *>(&row[thread]);
    std::memcpy(bytes, word, 4);
    if (transfer.packs)
      std::memcpy(bytes + 2, word + 4 * tensorLanes, 2);
  }
  return row;
}

static void scatter(const Transfer &transfer, uint8_t *to,
                    llvm::ArrayRef<Row> rows) {
  for (auto [index, row] : llvm::enumerate(rows))
    for (unsigned thread = 0; thread < warpSize; ++thread) {
      uint8_t *word = to + 4 * transfer.getOffset(thread, index);
      const auto *bytes = reinterpret_cast<const uint8_t *>(&row.words[thread]);
      std::memcpy(word, bytes, 2);
      std::memcpy(word + (transfer.packs ? 4 * tensorLanes : 2), bytes + 2, 2);
    }
}

/// The place that the address names, or one without a region after a fault.
static Place begin(Warp &warp, const Site &site, TensorAccess::Kind kind,
                   uint32_t serial) {
  if (!checkWholeWarp(site))
    return {};
  const auto &transfer = site.instruction->get<Transfer>();
  uint32_t address = transfer.address.get(warp, *site.instruction, 0);
  unsigned lane = getLane(address), column = getColumn(address);
  unsigned numLanes = transfer.getNumLanes(), own = warp.index % 4 * warpSize;
  if (lane % numLanes || lane - own >= warpSize) {
    bool isOutside = lane < own || lane + numLanes > own + warpSize;
    warp.cluster.stop(makeFinding(
        isOutside ? FindingKind::OutOfBounds : FindingKind::Misaligned, site,
        formatv("{0} uses lanes {1}-{2} of tensor memory, {3} lanes {4}-{5} "
                "that warp {6} can reach",
                getShortName(*site.instruction), lane, lane + numLanes - 1,
                isOutside ? "out of bounds of the" : "misaligned in the", own,
                own + warpSize - 1, warp.index),
        "put 32 * (warp % 4) in the high half of the address, and 16 more for "
        "the second half of a shape with 16 lanes"));
    return {};
  }
  TensorMemory &memory = TensorMemory::of(warp.cta);
  TensorBlock block{
      uint8_t((numLanes == warpSize ? 3 : 1) << lane / TensorBlock::bandLanes),
      column, transfer.getNumColumns()};
  if (!memory.access(warp, site, kind, serial, block))
    return {};
  block.firstColumn += transfer.split;
  if (transfer.split && !memory.access(warp, site, kind, serial, block))
    return {};
  warp.cluster.work += transfer.numRegisters / 2;
  return memory.getPlace(lane, column);
}

static void reduceLoaded(Warp &warp, const Extremum &extremum,
                         llvm::ArrayRef<Slot> loaded, Slot result) {
  for (unsigned thread = 0; thread < warpSize; ++thread) {
    llvm::SmallVector<uint32_t, 32> words;
    for (Slot slot : loaded)
      words.push_back(warp.registers[slot][thread]);
    warp.registers[result][thread] = extremum.find(words);
    if (Definedness *definedness = warp.definedness.get())
      definedness->write(result, thread,
                         spreadTag(definedness->getWorst(loaded, thread)));
  }
}

static void executeLoad(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  const auto &transfer = instruction.get<Transfer>();
  Place place = begin(warp, {&warp, &instruction, lanes}, TensorAccess::Load,
                      ++TensorMemory::of(warp.cta).warps[warp.index].loads);
  if (!place.region)
    return;
  llvm::ArrayRef<Slot> loaded =
      instruction.defs.take_front(transfer.numRegisters);
  for (auto [index, slot] : llvm::enumerate(loaded)) {
    warp.registers[slot] = gather(transfer, place.getData(), index);
    if (!warp.definedness)
      continue;
    warp.definedness->clear(slot, lanes);
    Row tags = gather(transfer, place.getTags(), index);
    for (unsigned thread = 0; thread < warpSize; ++thread) {
      if (!tags[thread])
        continue;
      warp.definedness->markOrigin(
          {reinterpret_cast<uint8_t *>(&tags[thread]), 4}, instruction, thread,
          {place.region, place.offset + 4 * transfer.getOffset(thread, index)});
      warp.definedness->write(slot, thread, tags[thread]);
    }
  }
  if (transfer.extremum)
    reduceLoaded(warp, *transfer.extremum, loaded, instruction.defs.back());
}

static void executeStore(Warp &warp, const Instruction &instruction,
                         LaneMask lanes) {
  const auto &transfer = instruction.get<Transfer>();
  Site site{&warp, &instruction, lanes};
  TensorMemory::WarpState &state = TensorMemory::of(warp.cta).warps[warp.index];
  Place place = begin(warp, site, TensorAccess::Store, ++state.stores);
  if (!place.region)
    return;
  std::vector<Row> values, tags;
  for (Slot slot : instruction.uses.take_back(transfer.numRegisters)) {
    values.push_back(warp.registers[slot]);
    if (warp.definedness)
      tags.push_back(warp.definedness->read(slot));
  }
  state.pendingStores.emplace_back(
      [&transfer, place, values = std::move(values), tags = std::move(tags)] {
        scatter(transfer, place.getData(), values);
        scatter(transfer, place.getTags(), tags);
      });
  checkBacklog(site, state.pendingStores.size());
}

void emulator::decodeTensorTransfer(Decoder &decoder, bool isStore) {
  constexpr unsigned maxRegisters = 128;
  takeAligned(decoder);
  bool reduces = !isStore && decoder.take("red");
  std::optional<unsigned> shape =
      decoder.takeOneOf({"32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b"});
  std::optional<unsigned> repeats =
      decoder.takeOneOf({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"});
  Transfer transfer;
  transfer.packs =
      !reduces && decoder.take(isStore ? "unpack::16b" : "pack::16b");
  if (reduces)
    transfer.extremum = Extremum::take(decoder);
  else
    decoder.takeType({Type::B32});
  transfer.shape = Shape(shape.value_or(0));
  transfer.numRegisters = (transfer.shape == Shape::L16x256   ? 4
                           : transfer.shape == Shape::L16x128 ? 2
                                                              : 1)
                          << repeats.value_or(0);
  if (!shape || !repeats || transfer.numRegisters > maxRegisters)
    return decoder.malformed("'" + decoder.statement.name +
                             "' needs a shape and a count that make at most "
                             "128 registers");
  if (reduces) {
    decoder.requireTarget(101);
    if (!transfer.extremum || transfer.shape > Shape::L16x32x2 || !*repeats)
      return decoder.malformed("'tcgen05.ld.red' needs .min or .max, the shape "
                               ".32x32b or .16x32bx2, and .x2 or more");
  }
  unsigned addressOperand = isStore ? 0 : 1 + reduces;
  transfer.address = TensorAddress::decode(decoder, addressOperand);
  decoder.endControlUses();
  bool isSplit = transfer.shape == Shape::L16x32x2;
  if (isSplit)
    transfer.split =
        getColumn(decoder.immediate(decoder.operand(addressOperand + 1)));
  for (const Operand &value : decoder.elements(
           decoder.operand(isStore ? 1 + isSplit : 0), transfer.numRegisters))
    isStore ? decoder.use(value, Type::B32) : decoder.def(value, Type::B32);
  if (reduces)
    decoder.def(1, Type::B32);
  decoder.next.flow = Flow::Own;
  decoder.emit(isStore ? executeStore : executeLoad, transfer);
}

static void executeWait(Warp &warp, const Instruction &instruction, LaneMask) {
  TensorMemory::WarpState &state = TensorMemory::of(warp.cta).warps[warp.index];
  bool isStore = instruction.get<bool>();
  if (isStore)
    for (const auto &store : std::exchange(state.pendingStores, {}))
      store();
  warp.cluster.notify(&Observer::awaitedTensor, warp,
                      isStore
                          ? Completion{Completion::TensorStores, state.stores}
                          : Completion{Completion::TensorLoads, state.loads});
}

void emulator::decodeTensorWait(Decoder &decoder, bool isStore) {
  takeAligned(decoder);
  decoder.emit(executeWait, isStore);
}
