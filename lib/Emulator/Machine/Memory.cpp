//===- Memory.cpp - Regions of emulated memory ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Memory.h"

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

Region *GlobalMemory::add(std::unique_ptr<Region> region,
                          unsigned misalignment) {
  // Reusing a stretch as late as possible catches stale pointers.
  constexpr size_t fewStretches = 1 << 10, maxStretches = 1 << 16;
  size_t index = stretches.size();
  for (size_t tried = 0; index >= fewStretches && tried < index; ++tried) {
    lastUsed = lastUsed % (stretches.size() - 1) + 1;
    if (!stretches[lastUsed]) {
      index = lastUsed;
      break;
    }
  }
  if (index == maxStretches)
    return nullptr;
  stretches.resize(std::max(stretches.size(), index + 1));
  region->base = (uint64_t(2 * index + 1) << (stretchBits - 1)) + misalignment;
  stretches[index] = std::move(region);
  return stretches[index].get();
}

Region *GlobalMemory::allocate(uint64_t size, bool withTags) {
  auto region = std::make_unique<Region>();
  if (size > maxRegionBytes || !region->allocate(size, withTags))
    return nullptr;
  return add(std::move(region), 0);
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
  stretches[region.base >> stretchBits].reset();
}

Place GlobalMemory::find(uint64_t address, uint64_t size) const {
  Region *region = findNear(address);
  if (!region || size > region->size ||
      address - region->base > region->size - size)
    return {};
  return {region, address - region->base};
}
