//===- Observer.h - What a running cluster tells ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The machine computes values and says what it did. Judging order and counting
// traffic are left to observers, which cannot change what is computed.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_MACHINE_OBSERVER_H
#define TRUCHET_LIB_EMULATOR_MACHINE_OBSERVER_H

#include "Machine/Memory.h"
#include "Ptx/Program.h"

namespace truchet::emulator {

class Cluster;
struct Mbarrier;
struct NamedBarrier;

enum class Semantics : uint8_t { Weak, Relaxed, Acquire, Release, AcqRel };
/// With one device, `.sys` is `.gpu`.
enum class Scope : uint8_t { Cta, Cluster, Gpu };

struct Ordering {
  Semantics semantics = Semantics::Weak;
  Scope scope = Scope::Cta;

  bool isStrong() const { return semantics != Semantics::Weak; }
  bool acquires() const {
    return semantics == Semantics::Acquire || semantics == Semantics::AcqRel;
  }
  bool releases() const { return semantics >= Semantics::Release; }
};

enum class AccessKind : uint8_t {
  Write,
  BarrierInit,
  BarrierInval,
  Atomic,
  /// An atomic whose thread does not learn the old value.
  Reduce,
  BarrierUse,
  Read,
  TensorMapRead,
};

/// How a thread can learn that an asynchronous access has happened.
struct Completion {
  enum Kind : uint8_t {
    /// The access is not asynchronous.
    Immediate,
    CopyGroup,
    BulkGroupRead,
    BulkGroup,
    MmaGroup,
    /// `tcgen05.wait`, and `tcgen05.commit` for MMAs and copies.
    TensorLoads,
    TensorStores,
    TensorCore,
    /// The current phase of `barrier`.
    Phase,
  };
  Kind kind = Immediate;
  /// Waiting for this serial number, or a later one, covers the access.
  uint32_t serial = 0;
  const Mbarrier *barrier = nullptr;
};

/// For `ldmatrix` and `stmatrix`, a lane gives the address of a row of 16 bytes
/// that other lanes access.
enum class MatrixForm : uint8_t {
  None,
  Plain,
  Transposed,
  /// Transposed matrices of bytes, with this many rows in memory.
  Bytes8,
  Bytes16,
};

/// The lanes that share a row. They take `bytesEach` of it in turn.
struct RowSharers {
  LaneMask lanes;
  uint8_t bytesEach;
};

/// `row` is the lane that gives the address.
inline RowSharers getRowSharers(MatrixForm form, unsigned row) {
  constexpr LaneMask everyFourth = 0x11111111, firstFour = 0xF;
  switch (form) {
  case MatrixForm::Transposed:
    return {everyFourth << row % 8 / 2, 2};
  case MatrixForm::Bytes8:
    return {everyFourth << row % 8 / 2, 1};
  case MatrixForm::Bytes16:
    return {everyFourth << row % 16 / 4, 1};
  default:
    return {firstFour << row % 8 * 4, 4};
  }
}

/// One instruction's accesses in the generic proxy, one a lane.
struct Access {
  AccessKind kind = AccessKind::Read;
  Ordering ordering;
  Completion completion;
  unsigned size = 0;
  LaneMask lanes = 0;
  MatrixForm matrix = MatrixForm::None;
  /// The lanes that store what is there already.
  LaneMask unchanged = 0;
  std::array<Place, warpSize> places;
};

struct Span {
  uint64_t offset;
  uint32_t size;
};

/// Accesses by a bulk copy or by a warp's part of an MMA, which are in the
/// async proxy; or by `st.bulk`, which alone completes at once.
struct BulkAccess {
  AccessKind kind;
  Completion completion;
  LaneMask lanes;
  Region *region;
  llvm::ArrayRef<Span> spans;
  /// All four warps of a warpgroup tell of this one read.
  bool isCommon = false;
  /// The serial number of the copy's read of a tensor map in global memory,
  /// which is over when this access is; 0 for none.
  uint32_t mapSerial = 0;
  /// It stores what is there already.
  bool isUnchanged = false;
};

enum class Fence : uint8_t {
  Thread,
  /// What `fence.sc` of the GPU's scope adds to `Thread`.
  Sequential,
  BarrierInit,
  ProxyShared,
  ProxyGlobal,
  TensorMapRelease,
  TensorMapAcquire,
  Mma,
  TensorBefore,
  TensorAfter,
};

/// Something done to an mbarrier's current phase.
struct Signal {
  enum Kind : uint8_t {
    Arrive,
    /// By `cp.async.mbarrier.arrive`.
    ArriveAfterCopies,
    Expect,
    /// Bytes that a copy will deliver.
    Deliver,
    /// An arrival by `tcgen05.commit`.
    Commit,
  };
  Kind kind;
  Ordering ordering;
  /// The address is in `.shared::cluster`, or names another CTA.
  bool isRemote = false;
  /// Of a commit, among the MMAs and copies that it follows.
  uint32_t serial = 0;
};

/// A warp's part of a `wgmma`, whose defs are the accumulator.
struct MmaIssue {
  uint32_t serial;
  llvm::ArrayRef<Slot> aRegisters;
  /// Equal for two instructions exactly if their shapes are.
  unsigned shape;
};

/// What a whole `wgmma`, `tcgen05.mma` or `tcgen05.cp` asks of the tensor
/// cores.
struct MmaSize {
  /// What each CTA reads from its shared memory.
  unsigned sharedBytes;
  unsigned numCtas = 1;
  unsigned m = 0, n = 0, k = 0;
  /// The width of an element of A.
  unsigned bits = 0;
  bool isAInShared = false;
};

/// Some columns of tensor memory, in some bands of its lanes.
struct TensorBlock {
  static constexpr unsigned bandLanes = 16;
  static constexpr uint8_t allBands = 0xFF;
  uint8_t bands;
  unsigned firstColumn, numColumns;
};

struct TensorAccess {
  /// An MMA multiplies its A, reads its scales, and accumulates into its D.
  enum Kind : uint8_t { Load, Store, Copy, Multiply, Scale, Accumulate, Free };
  Kind kind;
  LaneMask lanes;
  uint32_t serial;
  const Cta *owner;
  TensorBlock block;
};

class Observer {
public:
  virtual ~Observer() = default;

  /// After every instruction, for the lanes that did not block at it.
  virtual void executed(Warp &, const Instruction &, LaneMask) {}
  virtual void accessed(Warp &, const Instruction &, const Access &) {}
  /// Comes before a store or an atomic of the generic proxy changes memory.
  virtual void willWrite(const Instruction &, const Access &) {}
  virtual void accessedBulk(Warp &, const Instruction &, const BulkAccess &) {}
  virtual void fenced(Warp &, LaneMask, Fence, Ordering) {}
  /// The lanes waited for each other. Only some instructions order memory too.
  virtual void met(Warp &, LaneMask, bool ordersMemory) {}
  /// Each lane's own copies, up to a serial number, are complete.
  virtual void awaitedCopies(Warp &, LaneMask, Completion) {}

  /// `flops` is the warp's share, and `bits` the width of an operand.
  virtual void multiplied(Warp &, uint64_t flops, unsigned bits) {}
  virtual void sizedMma(Warp &, const MmaSize &) {}
  /// Comes before the accesses to the operands.
  virtual void issuedMma(Warp &, const Instruction &, const MmaIssue &) {}
  virtual void awaitedMmas(Warp &, uint32_t serial) {}

  virtual void allocatedTensor(Cta &) {}
  virtual void accessedTensor(Warp &, const Instruction &,
                              const TensorAccess &) {}
  virtual void awaitedTensor(Warp &, Completion) {}

  virtual void arrived(Warp &, const Instruction &, NamedBarrier &,
                       bool hasCount) {}
  virtual void completed(Cta &, NamedBarrier &) {}
  virtual void arrivedAtCluster(Warp &, Ordering) {}
  virtual void completedCluster() {}
  virtual void passedCluster(Warp &, LaneMask) {}

  virtual void signalled(Warp &, const Instruction &, LaneMask, Mbarrier &,
                         Signal) {}
  /// Comes before the phase number goes up.
  virtual void completedPhase(Mbarrier &) {}
  /// A wait succeeded, seeing every phase so far as complete.
  virtual void passed(Warp &, const Instruction &, LaneMask, Mbarrier &,
                      Ordering, bool byParity) {}

  /// `griddepcontrol.wait` and `griddepcontrol.launch_dependents`.
  virtual void awaitedLaunches(Warp &, LaneMask) {}
  virtual void launchedDependents(Warp &, LaneMask) {}

  virtual void exited(Warp &, const Instruction &, LaneMask) {}
  virtual void exitedCta(Cta &, const Instruction &) {}
  /// The cluster is over, whether or not it ran to its end.
  virtual void finished() {}
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_MACHINE_OBSERVER_H
