//===- LoadStore.cpp - Between registers and memory -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Instructions/LoadStore.h"
#include "Instructions/Arithmetic/Arithmetic.h"
#include "Instructions/Arithmetic/Lanewise.h"
#include "Instructions/Instructions.h"
#include "Machine/Report.h"

#include "llvm/Support/Endian.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;
using namespace llvm::support::endian;

static inline uint32_t readSlot(const uint8_t *bytes, unsigned size,
                                bool signExtends) {
  if (size == 4)
    return read32le(bytes);
  if (size == 2)
    return signExtends ? int16_t(read16le(bytes)) : read16le(bytes);
  return signExtends ? int8_t(*bytes) : *bytes;
}

static inline void writeSlot(uint8_t *bytes, unsigned size, uint32_t value) {
  if (size == 4)
    write32le(bytes, value);
  else if (size == 2)
    write16le(bytes, value);
  else
    *bytes = value;
}

void Packing::load(Warp &warp, const Instruction &instruction, unsigned lane,
                   llvm::ArrayRef<Slot> slots, Place from) const {
  const uint8_t *bytes = from.getData(), *tags = from.getTags();
  for (size_t index = 0; index < slots.size(); ++index)
    warp.registers[slots[index]][lane] =
        readSlot(bytes + index * bytesPerSlot, bytesPerSlot, signExtends);
  if (!warp.definedness)
    return;
  uint32_t any = 0;
  for (unsigned offset = 0; tags && offset < size; offset += bytesPerSlot)
    any |= readSlot(tags + offset, bytesPerSlot, false);
  if (!any)
    return warp.definedness->clear(slots, laneBit(lane));
  llvm::SmallVector<uint8_t, Scratch::capacity> read(tags, tags + size);
  warp.definedness->markOrigin(read, instruction, lane, from);
  for (auto [index, slot] : llvm::enumerate(slots))
    warp.definedness->write(
        slot, lane, readSlot(&read[index * bytesPerSlot], bytesPerSlot, false));
}

void Packing::store(Warp &warp, const Instruction &instruction, unsigned lane,
                    llvm::ArrayRef<Slot> slots, Place to) const {
  uint8_t *bytes = to.getData(), *tags = to.getTags();
  for (size_t index = 0; index < slots.size(); ++index)
    writeSlot(bytes + index * bytesPerSlot, bytesPerSlot,
              warp.registers[slots[index]][lane]);
  if (!warp.definedness)
    return;
  for (size_t index = 0; index < slots.size(); ++index) {
    uint32_t word = warp.definedness->read(slots[index], lane) &
                    llvm::maskTrailingOnes<uint32_t>(8 * bytesPerSlot);
    if (word && to.region->space == Space::Global) {
      warp.definedness->report(instruction, laneBit(lane), getWorstTag(word),
                               "reaches " + describe(warp.cluster.launch, to) +
                                   " through " + getShortName(instruction));
      word = 0;
    }
    if (tags)
      writeSlot(tags + index * bytesPerSlot, bytesPerSlot, word);
  }
}

namespace {
struct Transfer {
  Address address;
  Ordering ordering;
  Packing packing;
};
} // namespace

/// The usual load, a register at a time. Returns the lanes that it leaves.
static LaneMask loadDefinedWords(Warp &warp, const Instruction &instruction,
                                 const Packing &packing, const Access &access) {
  if (packing.bytesPerSlot != 4)
    return access.lanes;
  LaneMask undefined = 0;
  for (auto [index, slot] : llvm::enumerate(instruction.defs)) {
    Row &row = warp.registers[slot];
    for (unsigned lane : LanesOf{access.lanes}) {
      const auto &[region, offset] = access.places[lane];
      row[lane] = read32le(region->data + offset + 4 * index);
      if (region->tags && read32le(region->tags + offset + 4 * index))
        undefined |= laneBit(lane);
    }
  }
  if (warp.definedness)
    warp.definedness->clear(instruction.defs, access.lanes);
  return undefined;
}

static void executeLoad(Warp &warp, const Instruction &instruction,
                        LaneMask lanes) {
  const auto &[address, ordering, packing] = instruction.get<Transfer>();
  Access access{AccessKind::Read, ordering, {}, packing.size, lanes};
  if (!resolve(warp, instruction, address, access))
    return;
  Place first = access.places[*LanesOf{lanes}];
  auto lock = lockAtomicity(warp.cluster.launch,
                            ordering.isStrong() && !first.region->cta);
  warp.cluster.notify(&Observer::accessed, warp, instruction, access);
  if (instruction.skipsData)
    return;
  for (unsigned lane :
       LanesOf{loadDefinedWords(warp, instruction, packing, access)})
    packing.load(warp, instruction, lane, instruction.defs,
                 access.places[lane]);
  if (!ordering.isStrong())
    return;
  llvm::hash_code seen(0);
  for (unsigned lane : LanesOf{lanes})
    seen = llvm::hash_combine(seen, access.places[lane].getAddress(),
                              warp.registers[instruction.defs[0]][lane]);
  warp.poll(lanes, first, seen);
}

/// Whether memory already holds a lane's values.
static bool holds(const Warp &warp, const Packing &packing, unsigned lane,
                  llvm::ArrayRef<Slot> slots, Place place) {
  unsigned size = packing.bytesPerSlot;
  for (auto [index, slot] : llvm::enumerate(slots))
    if (readSlot(place.getData() + index * size, size, false) !=
        (warp.registers[slot][lane] &
         llvm::maskTrailingOnes<uint32_t>(8 * size)))
      return false;
  return true;
}

using StoreLocks = llvm::SmallVector<std::unique_lock<std::mutex>, 2>;

static StoreLocks lockPages(Launch &launch, const Access &access) {
  constexpr unsigned pageBytes = 4096;
  uint32_t needed = 0;
  for (unsigned lane : LanesOf{access.lanes})
    if (Place place = access.places[lane]; place.region->space == Space::Global)
      needed |= 1u << place.getAddress() / pageBytes % launch.storeLocks.size();
  StoreLocks locks;
  for (unsigned index : LanesOf{needed})
    locks.emplace_back(launch.storeLocks[index]);
  return locks;
}

static void executeStore(Warp &warp, const Instruction &instruction,
                         LaneMask lanes) {
  const auto &[address, ordering, packing] = instruction.get<Transfer>();
  Access access{AccessKind::Write, ordering, {}, packing.size, lanes};
  if (!resolve(warp, instruction, address, access))
    return;
  Place first = access.places[*LanesOf{lanes}];
  bool isGlobal = first.region->space == Space::Global;
  auto lock =
      lockAtomicity(warp.cluster.launch, ordering.isStrong() && isGlobal);
  StoreLocks pages;
  if (warp.definedness && address.space != Space::Shared)
    pages = lockPages(warp.cluster.launch, access);
  llvm::ArrayRef<Slot> values = instruction.uses.drop_front(2);
  for (unsigned lane : LanesOf{instruction.skipsData ? 0 : lanes}) {
    Place place = access.places[lane];
    if (warp.definedness && holds(warp, packing, lane, values, place))
      access.unchanged |= laneBit(lane);
    packing.store(warp, instruction, lane, values, place);
  }
  warp.cluster.notify(&Observer::accessed, warp, instruction, access);
  if (isGlobal)
    warp.cluster.noteEvent();
}

static void executeBulkStore(Warp &warp, const Instruction &instruction,
                             LaneMask lanes) {
  constexpr unsigned granularity = 8;
  for (unsigned lane : LanesOf{lanes}) {
    uint64_t size = warp.read64(instruction.uses.drop_front(2), lane);
    if (size % granularity)
      return warp.cluster.stop(makeFinding(
          FindingKind::Misaligned, {&warp, &instruction, laneBit(lane)},
          "the size " + llvm::Twine(size) +
              " of 'st.bulk' is misaligned: it must be a multiple of 8",
          "clear the last bytes with ordinary stores"));
    Place place =
        resolveShared(warp, instruction, lane, instruction.get<Address>(), size,
                      granularity, false);
    if (!place.region)
      return;
    Span span{place.offset, uint32_t(size)};
    BulkAccess access{AccessKind::Write, {}, laneBit(lane), place.region, span};
    access.isUnchanged = llvm::all_of(llvm::ArrayRef(place.getData(), size),
                                      [](uint8_t byte) { return !byte; });
    fillBytes(place, 0, size);
    warp.cluster.work += 4 + size / 256;
    warp.cluster.notify(&Observer::accessedBulk, warp, instruction, access);
  }
}

static void decodeBulkStore(Decoder &decoder) {
  decoder.requireTarget(100);
  decoder.take("weak");
  Address address = Address::decode(decoder, 0, decoder.takeSpace());
  Type sizeType =
      decoder.getRegisterType(decoder.operand(1)).value_or(Type::U64);
  bool isWide = getBits(sizeType) == 64;
  decoder.use(1, isWide ? Type::U64 : Type::U32);
  if (!isWide)
    decoder.useConstant(0);
  if (decoder.immediate(decoder.operand(2)))
    decoder.malformed("'st.bulk' can store only 0");
  decoder.endControlUses();
  decoder.emit(executeBulkStore, address);
}

static void decodeLoadStore(Decoder &decoder) {
  bool isStore = decoder.getMnemonic() == "st";
  if (isStore && decoder.has("async"))
    return decodeAsyncStore(decoder);
  if (isStore && decoder.take("bulk"))
    return decodeBulkStore(decoder);
  Ordering ordering = takeOrdering(decoder, {});
  Space space = decoder.takeSpace();
  bool hasPolicy = takeCacheHints(decoder);
  decoder.takeOneOf({"nc", "mmio"});
  unsigned length = takeVectorLength(decoder);
  Type type = decoder.takeType();
  Packing packing(type, length);
  if (packing.size > Scratch::capacity || type == Type::Pred)
    return decoder.malformed("'" + decoder.statement.name +
                             "' cannot access memory with this type");
  if (ordering.isStrong() &&
      (space == Space::Generic || space == Space::Global))
    decoder.linker.program.communicates = true;

  Address address = Address::decode(decoder, isStore ? 0 : 1, space);
  decoder.endControlUses();
  llvm::ArrayRef<Operand> values =
      decoder.elements(decoder.operand(isStore ? 1 : 0), length);
  for (const Operand &value : values)
    isStore ? decoder.use(value, type) : decoder.def(value, type);
  if (hasPolicy)
    decoder.operand(2);
  decoder.next.flow = Flow::Own;
  decoder.emit(isStore ? executeStore : executeLoad,
               Transfer{address, ordering, packing});
  if (!isStore)
    for (const Operand &value : values)
      emitWidening(decoder, value, type);
}

//===----------------------------------------------------------------------===//
// Addresses
//===----------------------------------------------------------------------===//

/// The upper word of a space's generic addresses; 0 if they are its own.
static uint32_t getWindow(Space space) {
  switch (space) {
  case Space::Shared:
  case Space::SharedCluster:
    return sharedWindow >> 32;
  case Space::Local:
    return localWindow >> 32;
  case Space::Param:
    return parameterWindow >> 32;
  default:
    return 0;
  }
}

static void decodeConvertAddress(Decoder &decoder) {
  bool fromGeneric = decoder.take("to");
  uint32_t window = getWindow(decoder.takeSpace());
  Type type = decoder.takeType({Type::U64});
  decoder.signature(type, {type});
  if (!window)
    return decoder.emit(copySlots, Flow::Move);
  decoder.next.mode.variant = fromGeneric ? 0 : window;
  decoder.emit(lanewise([](Mode mode, uint32_t address) {
    return uint64_t(mode.variant) << 32 | address;
  }));
}

static void executeIsSpace(Warp &warp, const Instruction &instruction,
                           LaneMask lanes) {
  Space space = instruction.get<Space>();
  for (unsigned lane : LanesOf{lanes}) {
    uint64_t address = warp.read64(instruction.uses, lane);
    Region *region = warp.cluster.launch.memory.findNear(address);
    bool isIn = address >> 32 == getWindow(space);
    if (space == Space::Shared)
      isIn &= uint32_t(address) >> rankShift == warp.cta.rank;
    else if (space == Space::Global)
      isIn = address < sharedWindow || address >= parameterWindow;
    else if (space == Space::Const)
      isIn = region && region->space == Space::Const;
    warp.registers[instruction.defs[0]][lane] = isIn ? ~0u : 0;
  }
}

static void decodeIsSpace(Decoder &decoder) {
  Space space = decoder.takeSpace();
  decoder.signature(Type::Pred, {Type::U64});
  decoder.endControlUses();
  decoder.emit(executeIsSpace, space);
}

static void decodeMapAddress(Decoder &decoder) {
  decoder.requireTarget(90);
  decoder.takeSpace();
  Type type = decoder.takeType({Type::U32, Type::U64});
  decoder.signature(type, {type, Type::U32});
  decoder.emit(forWord(type, []<typename T>(T) {
    return lanewise([](T address, uint32_t rank) {
      // A rank that is too large must not wrap round to a valid one.
      return (address & ~(T(0xFF) << rankShift)) | std::min(rank, 0xFFu)
                                                       << rankShift;
    });
  }));
}

static void decodeGetRank(Decoder &decoder) {
  decoder.takeSpace();
  decoder.signature(Type::U32, {decoder.takeType({Type::U32, Type::U64})});
  decoder.emit(lanewise([](uint32_t address) { return address >> rankShift; }));
}

void emulator::addLoadStoreInstructions(InstructionSet &set) {
  set["ld"] = set["ldu"] = set["st"] = decodeLoadStore;
  set["cvta"] = decodeConvertAddress;
  set["isspacep"] = decodeIsSpace;
  set["mapa"] = decodeMapAddress;
  set["getctarank"] = decodeGetRank;
  set["prefetch"] = set["prefetchu"] = set["applypriority"] =
      set["discard"] = [](Decoder &decoder) { decoder.ignoreRest(); };
  set["createpolicy"] = [](Decoder &decoder) {
    decoder.ignoreRest();
    decoder.def(0, Type::B64);
    decoder.use(Operand{Operand::Integer}, Type::B64);
    decoder.emit(copySlots);
  };
}
