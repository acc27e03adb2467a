//===- Warp.h - Thirty-two threads ------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_WARP_H
#define TRUCHET_LIB_EMULATOR_MACHINE_WARP_H

#include "Machine/Definedness.h"
#include "Machine/Observer.h"

#include "llvm/ADT/SmallVector.h"

#include <functional>

namespace truchet::emulator {

struct Warpgroup;

/// What some lanes are waiting for, to tell in the report of a hang.
struct Wait {
  enum Kind : uint8_t {
    /// The lanes in `value`.
    Lanes,
    /// The barrier numbered `value`.
    NamedBarrier,
    ClusterBarrier,
    /// The mbarrier at `place`.
    Mbarrier,
    /// `value` registers a thread.
    Registers,
    /// The other warps to issue the wgmma with the serial number `value`.
    Warpgroup,
    /// The CTA of rank `value`, to manage tensor memory together.
    Peer,
    /// `value` free columns of tensor memory.
    Columns,
    /// A change at `place`.
    Change,
  };
  Kind kind;
  uint32_t value = 0;
  Place place;
};

/// Lanes that are at the same instruction.
struct Path {
  uint32_t pc;
  LaneMask lanes;
  /// They sit out the rest of the warp's time slice.
  bool resting = false;
  /// Set if they have tried the instruction and could not pass.
  std::optional<Wait> wait;
};

/// A call that a lane has not returned from.
struct Activation {
  const Callee *callee;
  /// The address of the call, and the frame and the top of the stack there.
  uint32_t call, frame, top;
  /// In a recursion, the callee's registers and their tags before the call.
  std::vector<std::pair<uint32_t, uint32_t>> saved;
};

/// Asynchronous copies that their threads wait for in groups.
class CopyQueue {
public:
  /// What copies issued now belong to.
  uint32_t getOpenSerial() const { return serial; }
  /// `perform` is called once for each lane, with several lanes at a time.
  void add(LaneMask lanes, std::function<void(LaneMask)> perform) {
    copies.push_back({serial, lanes, std::move(perform)});
  }
  /// Returns the serial number of the copies so far; later ones get another.
  uint32_t close() { return serial++; }
  void commit(LaneMask lanes);
  /// Completes all but each lane's latest `pending` groups, and tells the
  /// serial number up to which some lanes' copies are then complete.
  void wait(LaneMask lanes, unsigned pending,
            llvm::function_ref<void(LaneMask, uint32_t)> tell);
  void complete(LaneMask lanes, uint32_t upTo);
  size_t size() const { return copies.size(); }

private:
  struct Copy {
    uint32_t serial;
    LaneMask lanes;
    std::function<void(LaneMask)> perform;
  };
  struct Group {
    uint32_t serial;
    LaneMask lanes;
  };
  std::vector<Copy> copies;
  std::vector<Group> groups;
  /// The lanes that have any group.
  LaneMask committed = 0;
  uint32_t serial = 1;
};

class Warp {
public:
  Warp(Cta &cta, unsigned index, Row *registers);

  /// Runs for a time slice of at most `quantum` instructions.
  void run(unsigned quantum);

  /// These take lanes off the running path. The rest go to the next
  /// instruction.
  void jump(LaneMask lanes, uint32_t target) { divert({target, lanes}); }
  /// The lanes try the instruction again in a later slice.
  void block(LaneMask lanes, Wait wait);
  /// The lanes pass the instruction, but learned nothing new from it.
  void idle(LaneMask lanes, Wait wait);
  void exit(const Instruction &instruction, LaneMask lanes);

  /// Notes a strong read whose addresses and values hash to `seen`. A loop
  /// that keeps seeing the same is waiting for another thread.
  void poll(LaneMask lanes, Place place, uint64_t seen);

  /// The lanes of the running path, whatever their guard.
  LaneMask getActive() const { return active; }
  LaneMask getTrueLanes(Slot predicate) const;
  uint64_t read64(llvm::ArrayRef<Slot> slots, unsigned lane) const {
    return uint64_t(registers[slots[1]][lane]) << 32 |
           registers[slots[0]][lane];
  }
  void write(Slot slot, LaneMask lanes, const Row &row);
  void fill(Slot slot, LaneMask lanes, uint32_t value);
  /// The lanes among `lanes` that hold what the first of them does in `slots`.
  LaneMask getAlike(llvm::ArrayRef<Slot> slots, LaneMask lanes) const;

  Cluster &cluster;
  Cta &cta;
  /// Within the CTA, and within the cluster.
  const unsigned index, clusterIndex;
  Row *const registers;
  LaneMask live;
  llvm::SmallVector<Path, 2> paths;
  /// One lane's stack after another.
  Region local;
  std::array<std::vector<Activation>, warpSize> callStacks;
  /// Null unless checking.
  std::unique_ptr<Definedness> definedness;

  /// The latest fruitless poll, and the cluster's count of events then.
  std::optional<Path> lastIdle;
  uint64_t lastIdleEvents = 0;

  CopyQueue copies, bulkCopies;
  /// Serial numbers: of the latest wgmma, and of the last in each group.
  uint32_t mmasIssued = 0;
  llvm::SmallVector<uint32_t, 4> mmaGroups;
  unsigned registerCount = 0;
  unsigned registerChanges = 0;
  /// The named barrier that the warp waits at, and what the last one reduced.
  NamedBarrier *awaitedBarrier = nullptr;
  unsigned barrierTrue = 0, barrierFalse = 0;
  /// How often the warp has arrived at the cluster barrier, and waited there.
  unsigned clusterArrivals = 0, clusterWaits = 0;

private:
  void divert(const Path &path);
  /// Makes the path of the lowest rank the running one.
  bool pickPath();
  /// Whether the paths that could run are to wait for one that cannot.
  bool holdsBack() const;
  void runPath(unsigned &quantum);
  void compute(const Instruction &instruction, LaneMask lanes);
  void execute(const Instruction &instruction, LaneMask lanes);
  void meet(const Instruction &instruction, LaneMask lanes);
  void executeApart(const Instruction &instruction, LaneMask lanes,
                    LaneMask others);
  void fillPresets();

  const Instruction *code;
  uint32_t pc = 0;
  LaneMask active = 0;
  LaneMask blocked = 0;
  /// The running path stops before an instruction of this rank or above.
  uint32_t stopRank = 0;
  unsigned slicesHogged = 0;
  std::array<uint64_t, 8> polls = {};
};

/// Slots after the program's own, for lanes that meet at different
/// instructions.
constexpr unsigned numStagingSlots = 8;

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_WARP_H
