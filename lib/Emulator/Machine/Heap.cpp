//===- Heap.cpp - What a kernel allocates with malloc ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Heap.h"

#include "llvm/Support/MathExtras.h"

#include <utility>

using namespace truchet::emulator;

static constexpr uint64_t defaultHeapBytes = 8 << 20;
/// The alignment of a block, and the unused bytes on each side of it.
static constexpr uint64_t margin = 16;

bool Heap::hasRoom(uint64_t size) const {
  std::scoped_lock lock(mutex);
  return llvm::SaturatingAdd(liveBytes, size) <= defaultHeapBytes;
}

std::optional<uint64_t> Heap::allocate(uint64_t size) {
  std::scoped_lock lock(mutex);
  uint64_t start = llvm::alignTo(end, margin) + 2 * margin;
  if (llvm::SaturatingAdd(start, size) > capacity)
    return std::nullopt;
  end = start + size;
  liveBytes += size;
  blocks[start] = {start, size};
  return start;
}

bool Heap::release(uint64_t offset) {
  std::scoped_lock lock(mutex);
  auto it = blocks.find(offset);
  if (it == blocks.end() || std::exchange(it->second.isFreed, true))
    return false;
  liveBytes -= it->second.size;
  return true;
}

Heap::Block Heap::findNear(uint64_t offset) const {
  std::scoped_lock lock(mutex);
  auto it = blocks.upper_bound(offset + margin);
  return it == blocks.begin() ? Block() : std::prev(it)->second;
}
