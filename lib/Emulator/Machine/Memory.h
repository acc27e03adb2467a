//===- Memory.h - Regions of emulated memory --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_MEMORY_H
#define TRUCHET_LIB_EMULATOR_MACHINE_MEMORY_H

#include "Machine/Heap.h"
#include "Ptx/Type.h"

#include "llvm/ADT/DenseMap.h"

#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace truchet::emulator {

class Cta;

/// Unwritten memory and registers hold this: a NaN in every float format.
constexpr uint8_t poison = 0xFF;

/// Says of one byte whether it is defined, and if not, where it was first read.
enum Tag : uint8_t { Defined, Unwritten, FirstOrigin, LastOrigin = 127 };

/// Where generic addresses put the state spaces other than global memory.
constexpr uint64_t windowSize = uint64_t(1) << 32;
constexpr uint64_t sharedWindow = uint64_t(0xFD) << 48;
constexpr uint64_t localWindow = uint64_t(0xFE) << 48;
constexpr uint64_t parameterWindow = uint64_t(0xFF) << 48;
/// A shared address has its CTA's rank from this bit up.
constexpr unsigned rankShift = 24;

/// An allocation, a CTA's shared memory, a warp's local memory, or the kernel's
/// parameters. Every access is checked against the bounds of one.
struct Region {
  /// Makes poisoned bytes that the region owns. Fails if the host has no room.
  [[nodiscard]] bool allocate(uint64_t bytes, bool withTags);

  Space space = Space::Global;
  /// The address of the first byte, in its own state space.
  uint64_t base = 0;
  uint64_t size = 0;
  uint8_t *data = nullptr;
  /// One `Tag` a byte, or null if all are defined.
  uint8_t *tags = nullptr;
  /// The owner of shared memory.
  Cta *cta = nullptr;
  /// Of a module's variable.
  std::string name;
  /// Set if only its blocks may be accessed.
  std::unique_ptr<Heap> heap;
  std::unique_ptr<uint8_t, decltype(&std::free)> storage{nullptr, std::free};
};

struct Place {
  Region *region = nullptr;
  uint64_t offset = 0;

  uint8_t *getData() const { return region->data + offset; }
  uint8_t *getTags() const {
    return region->tags ? region->tags + offset : nullptr;
  }
  uint64_t getAddress() const { return region->base + offset; }
};

/// Gives each allocation a wide stretch of addresses to itself, so that even an
/// index that wraps in 32 bits lands in no other, and is blamed on the right
/// one. The stretches lie above all of the host's addresses, so neither side
/// can mistake the other's pointer for its own. Memory that the two sides share
/// has the host's address instead.
class GlobalMemory {
public:
  static constexpr uint64_t maxRegionBytes = uint64_t(1) << 36;

  static bool isOnHost(uint64_t address) { return address < firstAddress; }

  /// Each of these returns null if there is no room.
  Region *allocate(uint64_t size, bool withTags);
  /// Shared with the host, whose writes no tag could follow.
  Region *allocateOnHost(uint64_t size);
  /// Gives the host's bytes a stretch, at the same address modulo 256.
  Region *map(void *host, uint64_t size);
  /// Shares the host's bytes.
  Region *mapInPlace(void *host, uint64_t size);
  /// A region over another's bytes, with tags of its own or none.
  Region *alias(Place place, uint64_t size, bool withTags);
  void release(const Region &region);

  /// The region nearest the address, which need not hold it.
  Region *findNear(uint64_t address) const {
    if (isOnHost(address))
      return findNearOnHost(address);
    uint64_t index = (address - firstAddress) >> stretchBits;
    return index < stretches.size() ? stretches[index].get() : nullptr;
  }
  /// The region that holds all of the range, if one does.
  Place find(uint64_t address, uint64_t size) const;
  const std::vector<std::unique_ptr<Region>> &getStretches() const {
    return stretches;
  }

private:
  static constexpr uint64_t firstAddress = uint64_t(1) << 48;
  static constexpr unsigned stretchBits = 38;
  /// How far from a shared region an address is still blamed on it.
  static constexpr uint64_t marginBytes = 4096;

  /// An index in `stretches` that is free.
  std::optional<size_t> takeStretch();
  Region *add(std::unique_ptr<Region> region, unsigned misalignment);
  Region *addOnHost(std::unique_ptr<Region> region);
  Region *findNearOnHost(uint64_t address) const;

  /// Owns every region. One that is shared leaves its stretch unused.
  std::vector<std::unique_ptr<Region>> stretches;
  /// The free ones, in the order of their release.
  std::deque<size_t> freeStretches;
  /// From the address of each shared region to its index in `stretches`.
  std::map<uint64_t, size_t> onHost;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_MEMORY_H
