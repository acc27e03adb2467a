//===- LoadedRegisters.h - Uses of what tcgen05.ld loads --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_CHECK_LOADEDREGISTERS_H
#define TRUCHET_LIB_EMULATOR_CHECK_LOADEDREGISTERS_H

#include "Ptx/Program.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/DenseMap.h"

namespace truchet::emulator {

/// Follows the registers of the loads from tensor memory that one warp has not
/// waited for. The hardware holds up an instruction that needs such a register,
/// so a load is over in practice once all of its registers have been used.
class LoadedRegisters {
public:
  bool hasUnused() const { return next < values.size(); }
  bool isLatest(const Instruction &load) const { return latest == &load; }
  /// The serial number up to which every load's registers have been used.
  uint32_t getUsedSerial() const { return usedSerial; }

  /// Comes before `noteWrites` for the same instruction.
  void noteLoad(const Instruction &load, uint32_t serial);
  /// A move is no use, and nor is arithmetic whose result is not `needed`:
  /// ptxas removes both.
  void noteReads(const Instruction &instruction, const llvm::BitVector &needed);
  void noteWrites(const Instruction &instruction);
  /// Forgets every load.
  void noteWait();

private:
  struct Value {
    uint32_t serial;
    bool isUsed = false;
  };
  /// Indices in `values`. A move may pack several into one slot.
  using Held = llvm::SmallVector<unsigned, 1>;

  /// One for each register of each load, in order.
  std::vector<Value> values;
  /// The first that is not used.
  size_t next = 0;
  uint32_t usedSerial = 0;
  llvm::DenseMap<Slot, Held> holders;
  /// The load that `noteWrites` has yet to hear of.
  const Instruction *latest = nullptr;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_CHECK_LOADEDREGISTERS_H
