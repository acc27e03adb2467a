//===- Addressing.cpp - From addresses to bytes ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Addressing.h"
#include "Machine/Report.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace truchet;
using namespace truchet::emulator;
using llvm::formatv;

Address Address::decode(Decoder &decoder, unsigned operand, Space space) {
  uint8_t use = decoder.getNumUses();
  return {space, use, decoder.useAddress(decoder.operand(operand), space)};
}

uint64_t Address::get(const Warp &warp, const Instruction &instruction,
                      unsigned lane) const {
  return warp.read64(instruction.uses.drop_front(use), lane) + offset;
}

namespace {
/// The region that an address is meant for, and the part of it that the lane
/// may touch. The offset need not be within that.
struct Target {
  Region *region = nullptr;
  uint64_t offset = 0;
  uint64_t start = 0, size = 0;
};
} // namespace

static Target findBlock(Region &region, uint64_t offset) {
  Heap::Block block = region.heap->findNear(offset);
  return {&region, offset - block.start, block.start,
          block.isFreed ? 0 : block.size};
}

static inline Target findTarget(Warp &warp, unsigned lane, Space space,
                                uint64_t address) {
  Cluster &cluster = warp.cluster;
  if (space == Space::Generic) {
    uint64_t window = address & -windowSize;
    space = window == sharedWindow      ? Space::SharedCluster
            : window == localWindow     ? Space::Local
            : window == parameterWindow ? Space::Param
                                        : Space::Global;
  }
  uint32_t narrow = address;
  Region *region = nullptr;
  switch (space) {
  case Space::Shared:
    region = &warp.cta.shared;
    return {region, narrow - region->base, 0, region->size};
  case Space::SharedCluster:
    if (narrow >> rankShift >= cluster.ctas.size())
      return {};
    region = &cluster.ctas[narrow >> rankShift].shared;
    return {region, narrow - region->base, 0, region->size};
  case Space::Param:
    region = &cluster.launch.parameters;
    if (narrow >= parameterBase)
      return {region, narrow - parameterBase, 0, region->size};
    [[fallthrough]];
  case Space::Local: {
    uint64_t frame = cluster.program.localBytes;
    return {&warp.local, narrow, lane * frame, frame};
  }
  default:
    region = cluster.launch.memory.findNear(address);
    if (!region)
      return {};
    if (region->heap)
      return findBlock(*region, address - region->base);
    return {region, address - region->base, 0, region->size};
  }
}

static bool isReadOnly(const Region &region) {
  return region.space == Space::Param || region.space == Space::Const;
}

static inline bool isValid(const Target &target, uint64_t address,
                           uint64_t size, unsigned alignment, bool writes) {
  return target.region && size <= target.size &&
         target.offset <= target.size - size && !(address & (alignment - 1)) &&
         !(writes && isReadOnly(*target.region));
}

namespace {
/// The arrays in shared memory that an address may be computed from.
struct SharedArrays {
  llvm::SmallSetVector<const Placement *, 2> statics;
  bool hasDynamic = false;
};
} // namespace

/// The slots that an instruction's addresses come from by arithmetic, on any
/// path.
static llvm::DenseSet<Slot> findAddressSources(const Program &program,
                                               const Instruction &access) {
  std::multimap<Slot, const Instruction *> computers;
  for (const Instruction &instruction : program.code)
    if (instruction.compute)
      for (Slot slot : instruction.defs)
        computers.emplace(slot, &instruction);
  llvm::DenseSet<Slot> sources;
  llvm::SmallVector<Slot> pending(
      access.uses.take_front(std::max<size_t>(access.numControlUses, 2)));
  while (!pending.empty()) {
    Slot slot = pending.pop_back_val();
    if (sources.insert(slot).second)
      for (auto [result, instruction] :
           llvm::make_range(computers.equal_range(slot)))
        llvm::append_range(pending, instruction->uses);
  }
  return sources;
}

/// Those of the whole kernel, if the address cannot be traced to any.
static SharedArrays findSharedArrays(const Program &program,
                                     const Instruction &access) {
  llvm::DenseSet<Slot> sources = findAddressSources(program, access);
  SharedArrays traced, all;
  for (const Preset &preset : program.presets) {
    bool isSource = sources.contains(preset.slot);
    if (preset.special == Special::DynamicShared) {
      all.hasDynamic = true;
      traced.hasDynamic |= isSource;
    }
    if (preset.special != Special::StaticShared)
      continue;
    for (const Placement &array : program.sharedVariables)
      if (preset.value - array.offset < array.size) {
        all.statics.insert(&array);
        if (isSource)
          traced.statics.insert(&array);
      }
  }
  return traced.hasDynamic || !traced.statics.empty() ? traced : all;
}

/// An overrun of a static array ends up where the dynamic part would be, so the
/// address alone does not tell what is too small.
static Finding describeSharedOverrun(const Site &site, llvm::StringRef what,
                                     const Target &target) {
  const Launch &launch = site.warp->cluster.launch;
  SharedArrays arrays = findSharedArrays(launch.program, *site.instruction);
  std::string where = describe(launch, {target.region, target.offset});
  std::string object = getObjectName(launch, {target.region, target.offset});
  std::string cure = "check the index, and the launch's dynamic shared memory";
  if (!arrays.hasDynamic && arrays.statics.size() == 1) {
    const Placement &array = *arrays.statics.front();
    object = getObjectName(launch, {target.region, array.offset});
    where = formatv("byte {0} of '{1}'", int64_t(target.offset - array.offset),
                    object);
    cure =
        formatv("keep the index within the {0} of '{1}', or declare it larger",
                plural(array.size, "byte"), object);
  } else if (!arrays.hasDynamic && !arrays.statics.empty()) {
    where = formatv("byte {0} of shared memory", int64_t(target.offset));
    cure = "keep the index within its array, or declare that larger";
  }
  Finding finding = makeFinding(
      FindingKind::OutOfBounds, site,
      formatv("{0}{1}, out of bounds of the CTA's shared memory of {2}", what,
              where, plural(target.size, "byte")),
      cure);
  finding.object = object;
  return finding;
}

/// The argument from which an address outside all memory most likely came.
static const Labels::Tensor *findStrayPointer(const Launch &launch,
                                              uint64_t address) {
  for (const Labels::Tensor &tensor : launch.labels.tensors)
    if (address - tensor.address <= UINT32_MAX && tensor.address &&
        !launch.memory.findNear(tensor.address))
      return &tensor;
  return nullptr;
}

static void reportInvalid(const Site &site, Space space, uint64_t address,
                          const Target &target, uint64_t size,
                          unsigned alignment, bool writes) {
  Cluster &cluster = site.warp->cluster;
  std::string what = formatv("{0} {1} {2} at ", getShortName(*site.instruction),
                             writes ? "writes" : "reads", plural(size, "byte"));
  auto stop = [&](FindingKind kind, const llvm::Twine &rest,
                  llvm::StringRef cure) {
    Finding finding = makeFinding(kind, site, what + rest, cure);
    if (target.region)
      finding.object =
          getObjectName(cluster.launch, {target.region, target.offset});
    cluster.stop(std::move(finding));
  };
  if (const Labels::Tensor *pointer =
          target.region ? nullptr : findStrayPointer(cluster.launch, address)) {
    bool isHosts = GlobalMemory::isOnHost(pointer->address);
    return stop(
        FindingKind::OutOfBounds,
        formatv("byte {0} of '{1}', which points to {2}, out of bounds of any "
                "allocation",
                address - pointer->address, pointer->name,
                isHosts ? "the host's memory" : "memory that has been freed"),
        isHosts ? "pass device memory, or pin the host's"
                : "free the memory after its last use");
  }
  if (!target.region)
    return stop(FindingKind::OutOfBounds,
                formatv("address {0:x}, which is out of bounds of any "
                        "allocation and of the cluster's shared memory",
                        address),
                "check the pointer and its state space");
  if (space == Space::Shared &&
      uint32_t(address) >> rankShift != site.warp->cta.rank &&
      uint32_t(address) >> rankShift < cluster.ctas.size())
    return stop(FindingKind::OutOfBounds,
                formatv("address {0:x}, which is in the shared memory of rank "
                        "{1}, out of bounds of this CTA's",
                        address, uint32_t(address) >> rankShift),
                "use .shared::cluster for another CTA's memory");
  if (const Heap *heap = target.region->heap.get();
      heap && heap->findNear(target.start).isFreed)
    return stop(
        FindingKind::OutOfBounds,
        formatv("byte {0} of a block that was freed", int64_t(target.offset)),
        "free the block after its last use");
  bool isInside = isValid(target, 0, size, 1, false);
  if (!isInside && target.region->space == Space::Shared)
    return cluster.stop(describeSharedOverrun(site, what, target));
  std::string where =
      target.region->space == Space::Local
          ? formatv("byte {0} of local memory", int32_t(target.offset)).str()
          : describe(cluster.launch, {target.region, target.offset});
  if (!isInside)
    return stop(FindingKind::OutOfBounds,
                formatv("{0}, out of bounds of an allocation of {1}", where,
                        plural(target.size, "byte")),
                (target.offset + (1 << 30)) >> 31
                    ? "compute the offset in 64 bits; it may have wrapped"
                    : "guard the access by the extent");
  if (address & (alignment - 1))
    return stop(FindingKind::Misaligned,
                formatv("{0}, a misaligned address: {1:x} is not a multiple of "
                        "{2}",
                        where, address, alignment),
                "align the address, or use narrower accesses");
  stop(FindingKind::InvalidOperand, where + ", which is read-only", "");
}

Place emulator::resolve(Warp &warp, const Instruction &instruction,
                        unsigned lane, Space space, uint64_t address,
                        uint64_t size, unsigned alignment, bool writes) {
  Target target = findTarget(warp, lane, space, address);
  if (isValid(target, address, size, alignment, writes))
    return {target.region, target.start + target.offset};
  reportInvalid({&warp, &instruction, laneBit(lane)}, space, address, target,
                size, alignment, writes);
  return {};
}

bool emulator::resolve(Warp &warp, const Instruction &instruction,
                       const Address &address, Access &access) {
  bool writes = access.kind < AccessKind::Read;
  const Row &low = warp.registers[instruction.uses[address.use]];
  const Row &high = warp.registers[instruction.uses[address.use + 1]];
  warp.cluster.work += 4 + llvm::popcount(access.lanes);
  LaneMask left = access.lanes;
  if (Region &shared = warp.cta.shared;
      address.space == Space::Shared && access.size <= shared.size) {
    uint32_t start = address.offset - shared.base,
             last = shared.size - access.size, misaligned = access.size - 1;
    left = 0;
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      uint32_t offset = low[lane] + start;
      access.places[lane] = {&shared, offset};
      left |= LaneMask(offset > last || offset & misaligned) << lane;
    }
    left &= access.lanes;
  }
  for (unsigned lane : LanesOf{left}) {
    uint64_t value = (uint64_t(high[lane]) << 32 | low[lane]) + address.offset;
    Target target = findTarget(warp, lane, address.space, value);
    if (!isValid(target, value, access.size, access.size, writes)) {
      reportInvalid({&warp, &instruction, laneBit(lane)}, address.space, value,
                    target, access.size, access.size, writes);
      return false;
    }
    access.places[lane] = {target.region, target.start + target.offset};
  }
  if (writes)
    warp.cluster.notify(&Observer::willWrite, instruction, access);
  return true;
}

Place emulator::resolveShared(Warp &warp, const Instruction &instruction,
                              unsigned lane, const Address &address,
                              uint64_t size, unsigned alignment,
                              bool mayBeRemote) {
  Place place =
      resolve(warp, instruction, lane, address.space,
              address.get(warp, instruction, lane), size, alignment, false);
  if (!place.region || place.region == &warp.cta.shared ||
      (mayBeRemote && place.region->cta))
    return place;
  warp.cluster.stop(makeFinding(
      FindingKind::InvalidOperand, {&warp, &instruction, laneBit(lane)},
      formatv("{0} needs an address in {1} shared memory, but has {2}{3}",
              getShortName(instruction),
              mayBeRemote ? "the cluster's" : "its own CTA's",
              describe(warp.cluster.launch, place),
              place.region->cta ? " in another CTA" : "")));
  return {};
}

bool emulator::isDefined(Place place, size_t size) {
  const uint8_t *tags = place.getTags();
  if (!tags)
    return true;
  uint8_t any = Defined;
  for (size_t index = 0; index < size; ++index)
    any |= tags[index];
  return !any;
}

void emulator::copyBytes(const Site &site, Place to, Place from, size_t size) {
  std::memmove(to.getData(), from.getData(), size);
  Definedness *definedness = site.warp->definedness.get();
  if (!definedness)
    return;
  uint8_t *toTags = to.getTags(), *fromTags = from.getTags();
  if (toTags)
    std::memset(toTags, Defined, size);
  if (isDefined(from, size))
    return;
  llvm::SmallVector<uint8_t, 128> tags(fromTags, fromTags + size);
  definedness->markOrigin(tags, *site.instruction, *LanesOf{site.lanes}, from);
  if (to.region->space != Space::Global) {
    llvm::copy(tags, toTags);
    return;
  }
  auto *first = llvm::find_if(tags, [](uint8_t tag) { return tag; });
  to.offset += first - tags.begin();
  definedness->report(*site.instruction, site.lanes, *first,
                      "reaches " + describe(site.warp->cluster.launch, to) +
                          " through " + getShortName(*site.instruction));
}

void emulator::fillBytes(Place to, uint8_t value, size_t size) {
  std::memset(to.getData(), value, size);
  if (uint8_t *tags = to.getTags())
    std::memset(tags, Defined, size);
}

void emulator::poisonBytes(Place to, size_t size) {
  std::memset(to.getData(), poison, size);
  if (uint8_t *tags = to.getTags())
    std::memset(tags, Unwritten, size);
}
