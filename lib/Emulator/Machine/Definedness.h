//===- Definedness.h - Follows undefined bytes ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Reading what was never written is no fault; many kernels load a whole tile
// and mask the edge afterwards. So each byte of a register carries a `Tag`
// through the arithmetic, and a finding comes only when an undefined byte
// reaches global memory, an address or a branch.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_DEFINEDNESS_H
#define TRUCHET_LIB_EMULATOR_MACHINE_DEFINEDNESS_H

#include "Machine/Memory.h"
#include "Ptx/Program.h"

namespace truchet::emulator {

/// The highest of a word's four tags.
inline uint8_t getWorstTag(uint32_t tags) {
  return std::max({uint8_t(tags), uint8_t(tags >> 8), uint8_t(tags >> 16),
                   uint8_t(tags >> 24)});
}
inline uint32_t spreadTag(uint8_t tag) { return tag * 0x01010101u; }

/// The tags of one warp's registers.
class Definedness {
public:
  Definedness(Warp &warp, Row *tags, unsigned numSlots);

  /// The lanes with an undefined byte in any of the slots.
  LaneMask getUndefined(llvm::ArrayRef<Slot> slots) const {
    LaneMask lanes = 0;
    for (Slot slot : slots)
      lanes |= undefined[slot];
    return lanes;
  }
  uint32_t read(Slot slot, unsigned lane) const {
    return undefined[slot] & laneBit(lane) ? tags[slot][lane] : 0;
  }
  Row read(Slot slot) const;
  void write(Slot slot, unsigned lane, uint32_t value) {
    tags[slot][lane] = value;
    undefined[slot] = value ? undefined[slot] | laneBit(lane)
                            : undefined[slot] & ~laneBit(lane);
  }
  void write(Slot slot, LaneMask lanes, const Row &row);
  void clear(llvm::ArrayRef<Slot> slots, LaneMask lanes) {
    for (Slot slot : slots)
      undefined[slot] &= ~lanes;
  }
  /// The highest tag of a lane in any of the slots.
  uint8_t getWorst(llvm::ArrayRef<Slot> slots, unsigned lane) const;

  /// Comes before every instruction, and does all there is for arithmetic.
  void step(const Instruction &instruction, LaneMask reached, LaneMask lanes) {
    if (instruction.compute &&
        !((getUndefined(instruction.uses) | undefined[instruction.guard]) &
          reached))
      return clear(instruction.defs, lanes);
    stepSlowly(instruction, reached, lanes);
  }
  /// Reports an undefined address, mask or count. Returns whether to go on.
  bool checkControl(const Instruction &instruction, LaneMask lanes);

  /// Replaces `Unwritten` by a tag that stands for this read.
  void markOrigin(llvm::MutableArrayRef<uint8_t> readTags,
                  const Instruction &instruction, unsigned lane, Place place);
  /// Reports that undefined data, which has the tag, `verb`.
  void report(const Instruction &instruction, LaneMask lanes, uint8_t tag,
              const llvm::Twine &verb);

private:
  void stepSlowly(const Instruction &instruction, LaneMask reached,
                  LaneMask lanes);
  void propagate(const Instruction &instruction, LaneMask lanes);
  void replay(const Instruction &instruction, LaneMask lanes);

  Warp &warp;
  /// Meaningful only in the lanes that `undefined` has.
  Row *tags;
  std::vector<LaneMask> undefined;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_DEFINEDNESS_H
