//===- Addressing.h - From addresses to bytes -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_ADDRESSING_H
#define TRUCHET_LIB_EMULATOR_MACHINE_ADDRESSING_H

#include "Machine/Cluster.h"
#include "Ptx/Decoder.h"

namespace truchet::emulator {

/// An operand in brackets.
struct Address {
  /// Adds the base to the next instruction's uses.
  static Address decode(Decoder &decoder, unsigned operand, Space space);
  uint64_t get(const Warp &warp, const Instruction &instruction,
               unsigned lane) const;

  Space space = Space::Generic;
  /// The index of the base among the uses.
  uint8_t use = 0;
  int64_t offset = 0;
};

/// The bytes that one lane names. If they are out of bounds or misaligned, this
/// stops the cluster and gives a place without a region.
Place resolve(Warp &warp, const Instruction &instruction, unsigned lane,
              Space space, uint64_t address, uint64_t size, unsigned alignment,
              bool writes);

/// Fills in `access.places`, for accesses aligned to their size. Returns
/// whether all are valid.
bool resolve(Warp &warp, const Instruction &instruction, const Address &address,
             Access &access);

/// Like `resolve`, where the ISA allows only shared memory: the CTA's own,
/// unless `mayBeRemote`.
Place resolveShared(Warp &warp, const Instruction &instruction, unsigned lane,
                    const Address &address, uint64_t size, unsigned alignment,
                    bool mayBeRemote);

/// Copies bytes with their tags. Where the target cannot be undefined, because
/// it is in global memory, an undefined byte is a finding at `site`.
void copyBytes(const Site &site, Place to, Place from, size_t size);
bool isDefined(Place place, size_t size);
/// Writes defined bytes.
void fillBytes(Place to, uint8_t value, size_t size);

/// Makes bytes uninitialized.
void poisonBytes(Place to, size_t size);
/// An address, which must be in bounds, in a lane's local memory.
Place getLocal(Warp &warp, unsigned lane, uint32_t address);

/// Holds the launch's lock on global memory if `isNeeded`.
inline std::unique_lock<std::mutex> lockAtomicity(Launch &launch,
                                                  bool isNeeded) {
  return isNeeded ? std::unique_lock(launch.atomicity)
                  : std::unique_lock<std::mutex>();
}

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_ADDRESSING_H
