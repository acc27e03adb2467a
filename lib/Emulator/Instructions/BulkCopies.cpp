//===- BulkCopies.cpp - TMA, with and without tensors ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Every bulk copy moves bytes between a box, which is perhaps swizzled in
// shared memory, and a list of runs in some other region. The runs are worked
// out and checked at issue; the bytes move when someone waits.
//
//===----------------------------------------------------------------------===//

#include "Instructions/Arithmetic/Numbers.h"
#include "Instructions/Instructions.h"
#include "Instructions/LoadStore.h"
#include "Instructions/Mbarrier.h"
#include "Instructions/SubByte.h"
#include "Machine/Report.h"
#include "Machine/TensorMap.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

/// A gather or a scatter names this many rows.
static constexpr unsigned numListedRows = 4;

namespace {
struct Details {
  unsigned getNumCoordinates() const {
    return listsRows ? 1 + numListedRows : rank;
  }

  /// `far` is the tensor map's address, if there is one.
  Address box, far, barrier;
  /// 0 without a tensor map.
  unsigned rank = 0;
  /// The index among the uses of the coordinates, or else of the size.
  unsigned shapeUse = 0;
  bool isStore = false, isMulticast = false;
  /// It gathers or scatters: the coordinates are a column, and then the rows.
  bool listsRows = false;
  /// The mbarrier may be in the peer of the CTA that gets the data.
  bool signalsPair = false;
  Reduction reduction = {Reduction::Exchange, Type::B8};
};

struct BulkCopy {
  void perform();
  void performPadded();
  /// What an mbarrier counts: the box without its padding.
  uint32_t getDataBytes() const { return boxBytes * paddedBits / 8; }
  /// Shared memory's base is a multiple of every pattern's size.
  uint64_t swizzle(uint64_t offset) const {
    return offset ^ (offset >> 3 & swizzleMask);
  }
  /// The bytes of shared memory that a box takes up.
  llvm::SmallVector<Span, 1> getSpans(Place box) const;

  Site site;
  bool isStore;
  Reduction reduction;
  /// More than one for a multicast.
  llvm::SmallVector<Place, 2> boxes;
  uint32_t boxBytes = 0;
  /// A row narrower than its swizzle still takes the swizzle's whole width.
  uint32_t rowBytes = 0, pitch = 0;
  /// Of an element that takes a byte of the box but less elsewhere;
  /// otherwise 8.
  unsigned paddedBits = 8;
  bool roundsToTF32 = false;
  /// The bits of `address >> 3` that are flipped in an address of the box.
  uint32_t swizzleMask = 0;
  /// What a load puts where the box has no run, repeated.
  uint16_t filler = 0;
  Region *far = nullptr;
  std::vector<Span> runs;
  /// Of each run, in the box before swizzling.
  std::vector<uint32_t> boxOffsets;
  /// Of a load's read of its tensor map, if a thread could rewrite that.
  uint32_t mapSerial = 0;
  bool isDone = false;
};
} // namespace

llvm::SmallVector<Span, 1> BulkCopy::getSpans(Place box) const {
  if (rowBytes == pitch)
    return {Span{box.offset, boxBytes}};
  llvm::SmallVector<Span, 1> spans;
  for (uint32_t done = 0; done < boxBytes; done += 16)
    spans.push_back(
        {swizzle(box.offset + done / rowBytes * pitch + done % rowBytes), 16});
  return spans;
}

static void roundToTF32(Place place, uint32_t size) {
  for (uint32_t offset = 0, bits = 0; offset < size; offset += sizeof bits) {
    std::memcpy(&bits, place.getData() + offset, sizeof bits);
    bits = encodeNumber(Type::TF32, toFloat(bits), Rounding::Nearest);
    std::memcpy(place.getData() + offset, &bits, sizeof bits);
  }
}

/// A load pads each sixteen elements with uninitialized bytes. A store finds
/// each element in a byte of its own instead.
void BulkCopy::performPadded() {
  unsigned size = getPackedBytes(paddedBits);
  for (Place box : boxes) {
    auto getChunk = [&](uint32_t offset) {
      return Place{box.region, swizzle(box.offset + offset)};
    };
    for (uint32_t offset = 0; !isStore && offset < boxBytes;
         offset += chunkBytes) {
      poisonBytes(getChunk(offset), chunkBytes);
      fillBytes(getChunk(offset), 0, size);
    }
    for (auto [run, boxOffset] : llvm::zip(runs, boxOffsets))
      for (uint32_t index = 0; index < run.size / size; ++index) {
        Place packed{far, run.offset + uint64_t(index) * size};
        Place chunk = getChunk(boxOffset + index * chunkBytes);
        if (!isStore) {
          copyBytes(site, chunk, packed, size);
          continue;
        }
        Scratch bytes;
        copyBytes(site, bytes.getPlace(), chunk, chunkBytes);
        llvm::copy(packChunk(bytes.data, paddedBits), bytes.data);
        llvm::fill(bytes.tags, *llvm::max_element(bytes.tags));
        copyBytes(site, packed, bytes.getPlace(), size);
      }
  }
  if (isStore)
    site.warp->cluster.noteEvent();
}

void BulkCopy::perform() {
  if (std::exchange(isDone, true))
    return;
  if (paddedBits < 8)
    return performPadded();
  Cluster &cluster = site.warp->cluster;
  auto lock =
      lockAtomicity(cluster.launch, reduction.operation != Reduction::Exchange);
  uint64_t covered = 0;
  for (const Span &run : runs)
    covered += run.size;
  auto isAllDefined = [](Region *region, llvm::ArrayRef<Span> spans) {
    return llvm::all_of(spans, [&](const Span &span) {
      return isDefined({region, span.offset}, span.size);
    });
  };
  llvm::SmallVector<Span, 1> spans = getSpans(boxes[0]);
  bool isPlain = reduction.operation == Reduction::Exchange &&
                 (isStore ? isAllDefined(boxes[0].region, spans)
                          : isAllDefined(far, runs));
  if (isStore && isPlain && far->tags)
    for (const Span &run : runs)
      std::memset(far->tags + run.offset, Defined, run.size);
  for (Place box : boxes) {
    for (const Span &span : spans) {
      Place part{box.region, span.offset};
      if (!isStore && (isPlain || covered < boxBytes) && part.getTags())
        std::memset(part.getTags(), Defined, span.size);
      if (!isStore && covered < boxBytes)
        for (uint32_t offset = 0; offset < span.size; offset += sizeof filler)
          std::memcpy(part.getData() + offset, &filler, sizeof filler);
    }
    for (auto [run, boxOffset] : llvm::zip(runs, boxOffsets))
      for (uint32_t done = 0; done < run.size; done += 16) {
        Place from{far, run.offset + done};
        Place to{box.region, swizzle(box.offset + boxOffset + done)};
        if (isStore)
          std::swap(from, to);
        if (isPlain && run.size - done >= 16)
          std::memcpy(to.getData(), from.getData(), 16);
        else
          reduction.apply(site, to, from, std::min(run.size - done, 16u));
        if (roundsToTF32)
          roundToTF32(to, std::min(run.size - done, 16u));
      }
  }
  if (isStore)
    cluster.noteEvent();
}

static bool fail(const Site &site, FindingKind kind, const llvm::Twine &message,
                 const llvm::Twine &cure = "") {
  site.warp->cluster.stop(makeFinding(kind, site, message, cure));
  return false;
}

/// Says why a copy cannot use a map of packed elements. Empty if it can.
static llvm::StringRef findPackedFault(const TensorMap &map,
                                       const Details &details, unsigned sm) {
  if (sm < 100)
    return "which need sm_100 or later";
  if (details.reduction.operation != Reduction::Exchange)
    return "which a reduction cannot take";
  if (details.isStore && map.elementType == TensorMap::PaddedU4)
    return "of 4 bits with padding, which can only be loaded";
  if (sm / 10 == 12 && details.box.space == Space::SharedCluster)
    return "which sm_120 loads only to .shared::cta";
  return {};
}

/// TMA may read the map at any time until the copy has read its source. A wait
/// for the thread's bulk group tells that it has, even of a load.
static std::optional<TensorMap> readTensorMap(Warp &warp, BulkCopy &copy,
                                              const Details &details) {
  const Site &site = copy.site;
  const Instruction &instruction = *site.instruction;
  unsigned lane = *LanesOf{site.lanes};
  Access access{AccessKind::TensorMapRead,
                {},
                {Completion::BulkGroupRead, warp.bulkCopies.getOpenSerial()},
                TensorMap::encodedBytes,
                laneBit(lane)};
  Place place = access.places[lane] =
      resolve(warp, instruction, lane, Space::Generic,
              details.far.get(warp, instruction, lane), access.size, 64, false);
  if (!place.region)
    return std::nullopt;
  if (!copy.isStore && place.region->space == Space::Global)
    copy.mapSerial = warp.bulkCopies.close();
  warp.cluster.notify(&Observer::accessed, warp, instruction, access);
  TensorMap map = TensorMap::decode(place.getData());
  auto refuse = [&](FindingKind kind, const llvm::Twine &reason) {
    fail(site, kind,
         "the tensor map at " + describe(warp.cluster.launch, place) + " " +
             reason);
    return std::nullopt;
  };
  auto lacks = [&](const llvm::Twine &feature) {
    return refuse(FindingKind::NotModelled,
                  "has " + feature + ", which the emulator does not model");
  };
  if (place.region->cta || place.region->space == Space::Local)
    return refuse(FindingKind::InvalidOperand,
                  "is not in global, constant or parameter memory; mark a "
                  "parameter __grid_constant__");
  if (!isDefined(place, TensorMap::encodedBytes / 2))
    return refuse(FindingKind::InvalidOperand,
                  "is not valid: it has never been written");
  if (map.isIm2col)
    return lacks("the mode im2col");
  if (llvm::Error error = map.verify())
    return refuse(FindingKind::InvalidOperand,
                  "is not valid: " + llvm::toString(std::move(error)));
  if (map.getRank() != details.rank)
    return refuse(FindingKind::InvalidOperand,
                  formatv("has rank {0}, but the copy has {1} coordinates",
                          map.getRank(), details.rank));
  if (details.listsRows && map.box[1] != 1)
    return refuse(FindingKind::InvalidOperand,
                  formatv("has a box of {0} rows, but a gather or a scatter "
                          "needs a box of one",
                          map.box[1]));
  if (map.elementType >= TensorMap::FirstPacked)
    if (llvm::StringRef fault =
            findPackedFault(map, details, warp.cluster.launch.architecture.sm);
        !fault.empty())
      return refuse(FindingKind::InvalidOperand,
                    "has packed elements, " + fault);
  if (map.elementType >= TensorMap::TF32 &&
      details.reduction.operation != Reduction::Exchange)
    return lacks("tf32 elements in a reduction");
  if (map.interleave || map.swizzleAtomicity)
    return lacks("an interleave or a swizzle of wide atoms");
  return map;
}

static Type getType(const TensorMap &map) {
  static constexpr Type types[] = {Type::U8,  Type::U16, Type::U32,  Type::S32,
                                   Type::U64, Type::S64, Type::F16,  Type::F32,
                                   Type::F32, Type::F64, Type::BF16, Type::TF32,
                                   Type::TF32};
  return map.elementType < TensorMap::FirstPacked ? types[map.elementType]
                                                  : Type::B8;
}

/// Only the tensor map knows the type, so ptxas cannot check this.
static bool isTensorReduction(const Reduction &reduction) {
  using enum Type;
  switch (reduction.operation) {
  case Reduction::Add:
    return llvm::is_contained({U32, S32, U64, F32, F64, F16, BF16},
                              reduction.type);
  case Reduction::Min:
  case Reduction::Max:
    return llvm::is_contained({U32, S32, U64, S64, F16, BF16}, reduction.type);
  case Reduction::Inc:
  case Reduction::Dec:
    return reduction.type == U32;
  case Reduction::Exchange:
    return true;
  default:
    return llvm::is_contained({U32, S32, U64, S64}, reduction.type);
  }
}

/// Lists the parts of a box's rows that are inside the tensor. They go to the
/// copy's rows from `firstRow` on.
static bool planRows(Warp &warp, const TensorMap &map,
                     llvm::ArrayRef<int64_t> start,
                     llvm::ArrayRef<unsigned> counts, unsigned firstRow,
                     BulkCopy &copy) {
  int64_t bits = map.getElementBits();
  int64_t first = std::max<int64_t>(start[0], 0);
  // A store clips its rows only to whole 16 bytes, so it writes past the end of
  // a row of any other length.
  uint64_t extent = llvm::alignTo(map.getExtent(0),
                                  copy.isStore ? 128 / map.getSharedBits() : 1);
  int64_t end = std::min<int64_t>(start[0] + map.box[0], extent);
  unsigned numRows = llvm::product_of(counts.drop_front());
  copy.far = warp.cluster.launch.memory.findNear(map.address);
  for (uint32_t row = 0; first < end && row < numRows; ++row) {
    uint64_t address = map.address + first * bits / 8;
    bool isInside = true;
    for (unsigned dim = 1, rest = row; dim < start.size(); ++dim) {
      uint64_t index =
          start[dim] + rest % counts[dim] * map.elementStrides[dim];
      rest /= counts[dim];
      isInside &= index < map.getExtent(dim);
      address += index * map.strides[dim - 1];
    }
    if (!isInside)
      continue;
    uint32_t size = (end - first) * bits / 8;
    Place place =
        resolve(warp, *copy.site.instruction, *LanesOf{copy.site.lanes},
                Space::Global, address, size, 1, copy.isStore);
    if (!place.region)
      return false;
    if (place.region != copy.far)
      return fail(copy.site, FindingKind::OutOfBounds,
                  "the tensor map's strides lead out of bounds of its "
                  "allocation");
    copy.runs.push_back({place.offset, size});
    copy.boxOffsets.push_back((firstRow + row) * copy.pitch +
                              (first - start[0]) * map.getSharedBits() / 8);
  }
  if (!copy.far)
    copy.far = &warp.cluster.launch.parameters;
  return true;
}

static bool planTensorCopy(Warp &warp, const Details &details, BulkCopy &copy) {
  const Site &site = copy.site;
  std::optional<TensorMap> map = readTensorMap(warp, copy, details);
  if (!map)
    return false;
  llvm::SmallVector<int64_t, TensorMap::maxRank> start;
  llvm::SmallVector<unsigned, TensorMap::maxRank> counts;
  uint64_t boxBytes = map->getRowBytes();
  for (unsigned dim = 0; dim < details.rank; ++dim) {
    counts.push_back(
        llvm::divideCeil(map->box[dim], dim ? map->elementStrides[dim] : 1));
    boxBytes *= dim ? counts.back() : 1;
  }
  if (details.listsRows)
    boxBytes *= numListedRows;
  for (unsigned index = 0; index < details.getNumCoordinates(); ++index) {
    Slot slot = site.instruction->uses[details.shapeUse + index];
    start.push_back(int32_t(warp.registers[slot][*LanesOf{site.lanes}]));
    if (copy.isStore && start.back() < 0)
      return fail(site, FindingKind::OutOfBounds,
                  formatv("a tensor store starts out of bounds, at coordinate "
                          "{0} of dimension {1}",
                          start.back(), std::min(index, details.rank - 1)),
                  "only a load may start at a negative coordinate");
  }
  if (map->isPadded() && start[0] % TensorMap::paddedRowLength)
    return fail(site, FindingKind::Misaligned,
                formatv("the box is misaligned: its innermost coordinate {0} "
                        "is not a multiple of 128",
                        start[0]),
                "start a box of padded elements at a multiple of 128");
  if (start[0] * map->getSharedBits() % 128)
    return fail(site, FindingKind::Misaligned,
                formatv("the box is misaligned: its innermost coordinate {0} "
                        "is not a multiple of 16 bytes",
                        start[0]),
                "start the box at a multiple of 16 bytes");
  copy.rowBytes = map->getRowBytes();
  if (map->isPadded())
    copy.paddedBits = map->getElementBits();
  copy.pitch = std::max(copy.rowBytes, map->getSwizzleBytes());
  uint64_t footprint = boxBytes / copy.rowBytes * copy.pitch;
  Place box = resolveShared(warp, *site.instruction, *LanesOf{site.lanes},
                            details.box, footprint, 128, !copy.isStore);
  if (!box.region)
    return false;
  unsigned period = 8 * map->getSwizzleBytes();
  if (box.offset % period && footprint >= period && warp.definedness)
    warp.cluster.report(makeFinding(
        FindingKind::Convention, site,
        formatv("a tile with the {0}-byte swizzle is at {1}, whose address is "
                "{2} past a multiple of {3}, so the pattern starts part-way",
                map->getSwizzleBytes(), describe(warp.cluster.launch, box),
                box.offset % period, period),
        formatv("give the tile {0}-byte alignment: the swizzle works on "
                "addresses, not on offsets in the tile",
                period)));
  copy.boxes = {box};
  copy.boxBytes = boxBytes;
  copy.swizzleMask = map->getSwizzleBytes() - 16;
  copy.filler = map->fillsWithNan ? 0x7FF7 : 0;
  copy.reduction.type = getType(*map);
  if (!isTensorReduction(copy.reduction))
    return fail(site, FindingKind::InvalidOperand,
                "TMA has no such reduction of the tensor map's " +
                    getSpelling(copy.reduction.type) + " elements",
                "'add' takes floats, u32, s32 and u64; 'min' and 'max' take "
                "f16, bf16 and integers of 32 or 64 bits");
  copy.reduction.keepsSubnormals = map->elementType != TensorMap::F32Ftz;
  copy.roundsToTF32 = !copy.isStore && copy.reduction.type == Type::TF32;
  if (!details.listsRows)
    return planRows(warp, *map, start, counts, 0, copy);
  for (unsigned row = 0; row < numListedRows; ++row)
    if (!planRows(warp, *map, {start[0], start[1 + row]}, counts, row, copy))
      return false;
  return true;
}

static bool planLinearCopy(Warp &warp, const Details &details, BulkCopy &copy) {
  const Instruction &instruction = *copy.site.instruction;
  unsigned lane = *LanesOf{copy.site.lanes};
  uint32_t size = warp.registers[instruction.uses[details.shapeUse]][lane];
  if (size % 16)
    return fail(copy.site, FindingKind::Misaligned,
                formatv("the size {0} of a bulk copy is misaligned: it must be "
                        "a multiple of 16",
                        size));
  Place box = resolveShared(warp, instruction, lane, details.box, size, 16,
                            !copy.isStore);
  if (!box.region)
    return false;
  Place far =
      resolve(warp, instruction, lane, details.far.space,
              details.far.get(warp, instruction, lane), size, 16, copy.isStore);
  copy.boxes = {box};
  copy.boxBytes = size;
  copy.reduction.keepsSubnormals = true;
  copy.far = far.region;
  copy.runs = {{far.offset, size}};
  copy.boxOffsets = {0};
  return far.region;
}

static void notifyAccess(Warp &warp, const BulkCopy &copy, bool isTarget,
                         Completion completion, Region *region,
                         llvm::ArrayRef<Span> spans) {
  AccessKind kind = !isTarget ? AccessKind::Read
                    : copy.reduction.operation == Reduction::Exchange
                        ? AccessKind::Write
                        : AccessKind::Reduce;
  warp.cluster.notify(&Observer::accessedBulk, warp, *copy.site.instruction,
                      BulkAccess{kind, completion, copy.site.lanes, region,
                                 spans,
                                 /*isCommon=*/false, copy.mapSerial});
}

static void issueStore(Warp &warp, const std::shared_ptr<BulkCopy> &copy) {
  uint32_t serial = warp.bulkCopies.getOpenSerial();
  Place box = copy->boxes.front();
  notifyAccess(warp, *copy, false, {Completion::BulkGroupRead, serial},
               box.region, copy->getSpans(box));
  notifyAccess(warp, *copy, true, {Completion::BulkGroup, serial}, copy->far,
               copy->runs);
  warp.bulkCopies.add(copy->site.lanes, [copy](LaneMask) { copy->perform(); });
  checkBacklog(copy->site, warp.bulkCopies.size());
}

static void issueLoad(Warp &warp, const Details &details,
                      const std::shared_ptr<BulkCopy> &copy) {
  const Site &site = copy->site;
  std::deque<Cta> &ctas = warp.cluster.ctas;
  unsigned lane = *LanesOf{site.lanes};
  Place signal =
      resolveShared(warp, *site.instruction, lane, details.barrier, 8, 8, true);
  if (!signal.region)
    return;
  // Of each pair, the CTA with the parity of the mbarrier's gets the signal.
  auto getSignalled = [&](Place box) {
    unsigned rank = box.region->cta->rank;
    if (details.signalsPair)
      rank = (rank & ~1u) | signal.region->cta->rank % 2;
    return &ctas[std::min<size_t>(rank, ctas.size() - 1)].shared;
  };
  if (details.isMulticast) {
    uint16_t mask = warp.registers[site.instruction->uses.back()][lane];
    if (!checkMulticast(site, mask))
      return;
    uint64_t offset = copy->boxes.pop_back_val().offset;
    for (unsigned rank : LanesOf{mask})
      copy->boxes.push_back({&ctas[rank].shared, offset});
  } else if (signal.region != getSignalled(copy->boxes.front())) {
    return (void)fail(
        site, FindingKind::InvalidOperand,
        "the copy's mbarrier is not in the CTA that it writes to",
        "use that CTA's mbarrier, or its peer's with .cta_group::2");
  }

  Completion source;
  for (Place box : copy->boxes) {
    Mbarrier *barrier = findMbarrier(site, {getSignalled(box), signal.offset});
    if (!barrier || !deliver(warp, site, *barrier, copy->getDataBytes(),
                             [copy] { copy->perform(); }))
      return;
    Completion completion{Completion::Phase, 0, barrier};
    notifyAccess(warp, *copy, true, completion, box.region,
                 copy->getSpans(box));
    if (!source.barrier || box.region == &warp.cta.shared)
      source = completion;
  }
  notifyAccess(warp, *copy, false, source, copy->far, copy->runs);
}

static void executeBulkCopy(Warp &warp, const Instruction &instruction,
                            LaneMask lanes) {
  const auto &details = instruction.get<Details>();
  // CUTLASS has a whole warp issue the same store, which is then one copy.
  bool merges =
      details.isStore && details.reduction.operation == Reduction::Exchange;
  for (LaneMask group = 0; lanes; lanes &= ~group) {
    group = merges ? warp.getAlike(instruction.uses, lanes) : lanes & -lanes;
    auto copy = std::make_shared<BulkCopy>();
    copy->site = {&warp, &instruction, group};
    copy->isStore = details.isStore;
    copy->reduction = details.reduction;
    copy->isDone = instruction.skipsData;
    if (warp.cluster.isStopped() ||
        !(details.rank ? planTensorCopy : planLinearCopy)(warp, details, *copy))
      return;
    warp.cluster.work += 16 + copy->boxBytes / 256;
    if (details.isStore)
      issueStore(warp, copy);
    else
      issueLoad(warp, details, copy);
  }
}

void emulator::decodeBulkCopy(Decoder &decoder) {
  decoder.requireTarget(90);
  if (decoder.has("prefetch"))
    return decoder.ignoreRest();
  Details details;
  if (decoder.take("tensor")) {
    details.rank =
        decoder.takeOneOf({"1d", "2d", "3d", "4d", "5d"}).value_or(0) + 1;
    decoder.take("tile");
    details.listsRows =
        decoder.takeOneOf({"tile::gather4", "tile::scatter4"}).has_value();
  }
  if (details.listsRows) {
    decoder.requireTarget(100);
    if (details.rank != 2)
      return decoder.malformed("a gather or a scatter needs .2d");
  }
  Space to = decoder.takeSpace(), from = decoder.takeSpace();
  details.isStore = to == Space::Global;
  details.isMulticast = decoder.take("multicast::cluster");
  if (std::optional<unsigned> isPair =
          decoder.takeOneOf({"cta_group::1", "cta_group::2"})) {
    decoder.requireFamily({10, 11}, "sm_100a or sm_100f");
    details.signalsPair = *isPair;
  }
  bool hasPolicy = takeCacheHints(decoder);
  if (decoder.take("reduce")) {
    details.reduction.operation = Reduction::takeOperation(decoder);
    if (!details.rank)
      details.reduction.type = decoder.takeType();
    decoder.linker.program.communicates |= details.isStore;
  }
  if (!decoder.take(details.isStore ? "bulk_group"
                                    : "mbarrier::complete_tx::bytes") ||
      (from != Space::Global && from != Space::Shared))
    return decoder.notModelled("its state spaces or its way of completing");

  unsigned farOperand = details.isStore ? 0 : 1, next = 2;
  details.box =
      Address::decode(decoder, 1 - farOperand, details.isStore ? from : to);
  details.far = Address::decode(decoder, farOperand,
                                details.rank      ? Space::Generic
                                : details.isStore ? to
                                                  : from);
  details.shapeUse = decoder.getNumUses();
  const Operand &far = decoder.operand(farOperand);
  if (!details.rank)
    decoder.use(next++, Type::U32);
  else if (far.elements.size() != 2)
    decoder.malformed("expected [tensor map, {coordinates}]");
  else
    for (const Operand &coordinate :
         decoder.elements(far.elements[1], details.getNumCoordinates()))
      decoder.use(coordinate, Type::S32);
  if (!details.isStore)
    details.barrier = Address::decode(
        decoder, next++, details.signalsPair ? Space::SharedCluster : to);
  if (details.isMulticast)
    decoder.use(next++, Type::B16);
  if (hasPolicy)
    decoder.operand(next);
  decoder.endControlUses();
  decoder.emit(executeBulkCopy, details);
}
