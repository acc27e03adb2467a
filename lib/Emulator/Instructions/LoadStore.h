//===- LoadStore.h - Between registers and memory ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_INSTRUCTIONS_LOADSTORE_H
#define TRUCHET_LIB_EMULATOR_INSTRUCTIONS_LOADSTORE_H

#include "Machine/Addressing.h"

namespace truchet::emulator {

/// A value or a vector of them, in a lane's slots and in memory.
struct Packing {
  Packing(Type type, unsigned length)
      : bytesPerSlot(std::min(getBytes(type), 4u)),
        size(getBytes(type) * length), signExtends(isSigned(type)) {}

  /// Move one lane's bytes, with their tags.
  void load(Warp &warp, const Instruction &instruction, unsigned lane,
            llvm::ArrayRef<Slot> slots, Place from) const;
  void store(Warp &warp, const Instruction &instruction, unsigned lane,
             llvm::ArrayRef<Slot> slots, Place to) const;

  unsigned bytesPerSlot;
  unsigned size;
  bool signExtends;
};

/// A few bytes on the host that instructions can treat as memory.
struct Scratch {
  static constexpr unsigned capacity = 32;
  Scratch() {
    region.space = Space::Local;
    region.size = capacity;
    region.data = data;
    region.tags = tags;
  }
  Place getPlace() { return {&region, 0}; }

  Region region;
  uint8_t data[capacity] = {}, tags[capacity] = {};
};

/// What `atom`, `red` and the reducing copies do to memory.
struct Reduction {
  enum Operation : uint8_t {
    Add,
    Min,
    Max,
    Inc,
    Dec,
    And,
    Or,
    Xor,
    Exchange,
    CompareAndSwap,
  };
  static Operation takeOperation(Decoder &decoder);
  /// Combines `size` bytes of operands into memory, with their tags.
  void apply(const Site &site, Place to, Place operands, size_t size) const;

  Operation operation;
  Type type;
  /// Sums of f32 in global memory flush them, except in a bulk copy.
  bool keepsSubnormals = false;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_INSTRUCTIONS_LOADSTORE_H
