//===- TensorMemory.h - A CTA's tensor memory -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Tensor memory is 128 lanes by 512 columns of words. An address has the lane
// in its high half and the column in its low half.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_TENSORMEMORY_H
#define TRUCHET_LIB_EMULATOR_MACHINE_TENSORMEMORY_H

#include "Machine/Cluster.h"
#include "Ptx/Decoder.h"

namespace truchet::emulator {

/// An MMA or a copy to tensor memory that no wait has covered yet.
struct TensorOperation {
  Warp *warp;
  Site site;
  uint32_t serial;
  uint32_t target = 0;
  /// Descriptors, unless A is an address in tensor memory. A copy has only A.
  uint64_t a = 0, b = 0;
  uint32_t descriptor = 0;
  /// Where the scales of A and of B are, if it has any.
  std::array<uint32_t, 2> scales = {};
  bool isCopy = false;
  bool accumulates = false;
  /// A bit for each lane of the pair.
  std::array<uint32_t, 8> disabledLanes = {};
};

class TensorMemory {
public:
  struct Allocation {
    unsigned first, count;
    Site site;
    /// Where in shared memory its address was put.
    uint64_t resultOffset = 0;
  };
  struct WarpState {
    /// Serial numbers, of the latest load and store.
    uint32_t loads = 0, stores = 0;
    std::vector<std::function<void()>> pendingStores;
    /// The value of `meetings` that the peer must reach; 0 if not waiting.
    unsigned ticket = 0;
  };

  explicit TensorMemory(Cta &cta);
  /// A CTA gets its tensor memory when it is first used.
  static TensorMemory &of(Cta &cta);

  /// The lanes of a column are consecutive.
  Place getPlace(unsigned lane, unsigned column) {
    return {&region, (uint64_t(column) * tensorLanes + lane) * 4};
  }
  /// Tells the observers of an access. If its columns are not allocated, this
  /// stops the cluster instead, and returns false.
  bool access(Warp &warp, const Site &site, TensorAccess::Kind kind,
              uint32_t serial, TensorBlock block);
  /// Comes when the CTA's last thread exits.
  void checkAllFreed() const;

  Cta &cta;
  Region region;
  std::vector<Allocation> allocations, freed;
  Allocation latest = {};
  Site relinquished;
  /// The first instruction with a `.cta_group`, and its size.
  Site firstGrouped;
  unsigned groupSize = 0;
  /// How many instructions that a pair runs together the CTA has reached.
  unsigned meetings = 0;
  std::vector<WarpState> warps;
  /// Those of a pair are all with its even CTA, in the order of their issue.
  std::deque<TensorOperation> operations;
  uint32_t operationsIssued = 0;
};

/// An address of tensor memory in brackets.
struct TensorAddress {
  static TensorAddress decode(Decoder &decoder, unsigned operand);
  uint32_t get(const Warp &warp, const Instruction &instruction,
               unsigned lane) const {
    return warp.registers[instruction.uses[use]][lane] + offset;
  }
  uint32_t use = 0, offset = 0;
};

inline unsigned getLane(uint32_t address) { return address >> 16; }
inline unsigned getColumn(uint32_t address) { return address & 0xFFFF; }

/// Takes `.cta_group`, and returns 1 or 2.
unsigned takeCtaGroup(Decoder &decoder);
/// Takes `.sync.aligned`.
void takeAligned(Decoder &decoder);

/// These stop the cluster and return false if the check fails. The CTA must
/// have a peer if it needs one, and keep to one size of group.
bool checkCtaGroup(Warp &warp, const Site &site, unsigned size);
/// All 32 lanes must be there, and agree on the control operands.
bool checkWholeWarp(const Site &site);

void decodeTensorTransfer(Decoder &decoder, bool isStore);
void decodeTensorWait(Decoder &decoder, bool isStore);
void decodeTensorMma(Decoder &decoder);
void decodeTensorCopy(Decoder &decoder);
void decodeTensorCommit(Decoder &decoder);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_TENSORMEMORY_H
