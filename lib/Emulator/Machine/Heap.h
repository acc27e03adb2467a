//===- Heap.h - What a kernel allocates with malloc -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_HEAP_H
#define TRUCHET_LIB_EMULATOR_MACHINE_HEAP_H

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

namespace truchet::emulator {

/// Divides a region into blocks. It never hands out the same bytes twice, so a
/// stale pointer is always caught. Any host thread may use it.
class Heap {
public:
  struct Block {
    uint64_t start = 0, size = 0;
    bool isFreed = false;
  };

  explicit Heap(uint64_t capacity) : capacity(capacity) {}

  /// Whether a GPU's heap, of the driver's default size, would have room.
  bool hasRoom(uint64_t size) const;
  /// Fails when the region is used up.
  std::optional<uint64_t> allocate(uint64_t size);
  /// Fails unless a live block starts at the offset.
  bool release(uint64_t offset);
  /// The block nearest the offset, which need not hold it.
  Block findNear(uint64_t offset) const;

private:
  const uint64_t capacity;
  mutable std::mutex mutex;
  std::map<uint64_t, Block> blocks;
  uint64_t end = 0, liveBytes = 0;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_HEAP_H
