//===- Memory.cpp - Regions of emulated memory ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Memory.h"

#include "llvm/Support/Alignment.h"

#include <cstring>

using namespace truchet::emulator;

bool Region::allocate(uint64_t bytes, bool withTags) {
  storage.reset(
      static_cast<uint8_t *>(std::malloc(bytes * (withTags ? 2 : 1) + 1)));
  if (!storage)
    return false;
  size = bytes;
  data = storage.get();
  std::memset(data, poison, size);
  if (withTags) {
    tags = data + size;
    std::memset(tags, Unwritten, size);
  }
  return true;
}

std::optional<size_t> GlobalMemory::takeStretch() {
  // Reusing a stretch as late as possible catches stale pointers. A tensor map
  // holds 57 bits of an address.
  constexpr size_t fewFree = 1 << 10, maxStretches = 1 << 18;
  if (freeStretches.size() < fewFree && stretches.size() < maxStretches) {
    stretches.emplace_back();
    return stretches.size() - 1;
  }
  if (freeStretches.empty())
    return std::nullopt;
  size_t index = freeStretches.front();
  freeStretches.pop_front();
  return index;
}

Region *GlobalMemory::add(std::unique_ptr<Region> region,
                          unsigned misalignment) {
  std::optional<size_t> index = takeStretch();
  if (!index)
    return nullptr;
  uint64_t middle = uint64_t(2 * *index + 1) << (stretchBits - 1);
  region->base = firstAddress + middle + misalignment;
  return (stretches[*index] = std::move(region)).get();
}

Region *GlobalMemory::addOnHost(std::unique_ptr<Region> region) {
  region->base = reinterpret_cast<uintptr_t>(region->data);
  if (!isOnHost(region->base) || onHost.contains(region->base))
    return nullptr;
  std::optional<size_t> index = takeStretch();
  if (!index)
    return nullptr;
  onHost[region->base] = *index;
  return (stretches[*index] = std::move(region)).get();
}

Region *GlobalMemory::allocate(uint64_t size, bool withTags) {
  auto region = std::make_unique<Region>();
  if (size > maxRegionBytes || !region->allocate(size, withTags))
    return nullptr;
  return add(std::move(region), 0);
}

Region *GlobalMemory::allocateOnHost(uint64_t size) {
  auto region = std::make_unique<Region>();
  // The margins keep other regions away, and leave room to align this one.
  if (size > maxRegionBytes || !region->allocate(size + 3 * marginBytes, false))
    return nullptr;
  region->data += marginBytes + llvm::offsetToAlignedAddr(
                                    region->data, llvm::Align(marginBytes));
  region->size = size;
  return addOnHost(std::move(region));
}

Region *GlobalMemory::mapInPlace(void *host, uint64_t size) {
  if (size > maxRegionBytes)
    return nullptr;
  auto region = std::make_unique<Region>();
  region->data = static_cast<uint8_t *>(host);
  region->size = size;
  return addOnHost(std::move(region));
}

Region *GlobalMemory::map(void *host, uint64_t size) {
  if (size > maxRegionBytes)
    return nullptr;
  auto region = std::make_unique<Region>();
  region->data = static_cast<uint8_t *>(host);
  region->size = size;
  return add(std::move(region), reinterpret_cast<uintptr_t>(host) % 256);
}

Region *GlobalMemory::alias(Place place, uint64_t size, bool withTags) {
  auto region = std::make_unique<Region>();
  region->data = place.getData();
  region->size = size;
  if (withTags) {
    region->storage.reset(static_cast<uint8_t *>(std::calloc(size + 1, 1)));
    region->tags = region->storage.get();
    if (!region->tags)
      return nullptr;
  }
  return add(std::move(region), 0);
}

void GlobalMemory::release(const Region &region) {
  size_t index = isOnHost(region.base)
                     ? onHost.extract(region.base).mapped()
                     : (region.base - firstAddress) >> stretchBits;
  stretches[index].reset();
  freeStretches.push_back(index);
}

Region *GlobalMemory::findNearOnHost(uint64_t address) const {
  auto after = onHost.upper_bound(address);
  if (after != onHost.begin()) {
    Region *before = stretches[std::prev(after)->second].get();
    if (address - before->base < before->size + marginBytes)
      return before;
  }
  if (after != onHost.end() && after->first - address <= marginBytes)
    return stretches[after->second].get();
  return nullptr;
}

Place GlobalMemory::find(uint64_t address, uint64_t size) const {
  Region *region = findNear(address);
  if (!region || size > region->size ||
      address - region->base > region->size - size)
    return {};
  return {region, address - region->base};
}
