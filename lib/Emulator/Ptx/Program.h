//===- Program.h - A kernel, decoded for execution --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A register is one or more slots of 32 bits, low part first; a predicate is a
// slot of all zeros or all ones. Constants and special registers are slots too,
// filled when a warp starts, so an operand is always just a list of slots. A
// value narrower than its slot is in the low bits, and readers ignore the rest.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_PTX_PROGRAM_H
#define TRUCHET_LIB_EMULATOR_PTX_PROGRAM_H

#include "Ptx/Syntax.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/bit.h"
#include "llvm/Support/Allocator.h"

namespace truchet::emulator {

constexpr unsigned warpSize = 32;
using LaneMask = uint32_t;
constexpr LaneMask allLanes = ~LaneMask(0);
using Slot = uint32_t;

/// The lanes of a mask, lowest first, for a range-based `for`.
struct LanesOf {
  LaneMask mask;
  LanesOf begin() const { return *this; }
  LanesOf end() const { return {0}; }
  unsigned operator*() const { return llvm::countr_zero(mask); }
  void operator++() { mask &= mask - 1; }
  bool operator==(const LanesOf &) const = default;
};

inline LaneMask laneBit(unsigned lane) { return LaneMask(1) << lane; }

/// One slot of every lane of a warp.
struct alignas(32) Row {
  uint32_t &operator[](unsigned lane) { return words[lane]; }
  uint32_t operator[](unsigned lane) const { return words[lane]; }
  uint32_t words[warpSize];
};

class Warp;
struct Instruction;

/// Computes every lane from registers alone. The caller restores idle lanes.
using Compute = void (*)(Row *registers, const Instruction &);
/// Does anything else, for the lanes whose guard holds.
using Execute = void (*)(Warp &, const Instruction &, LaneMask);

/// How an undefined byte of an operand spreads to the result.
enum class Flow : uint8_t {
  /// To all of it.
  Mix,
  /// To the same 16-bit half.
  Halves,
  /// The instruction only moves bytes, as its control operands say.
  Move,
  /// To the same byte, unless the other operand's byte decides the result.
  And,
  Or,
  Xor,
  /// The instruction moves bits, as its control operands say.
  Shift,
  /// Not at all if another factor is zero.
  Product,
  /// From the first operand to the high half, from the second to the low half.
  Pack,
  /// The instruction sees to it.
  Own,
};

/// Which lanes must have reached an instruction before it runs.
enum class Meeting : uint8_t {
  None,
  /// Every live lane, at this very instruction.
  Aligned,
  /// Every live lane, at an instruction with the same spelling.
  Warp,
  /// Likewise, but only the lanes named by the first operand slot.
  Members,
};

enum class Rounding : uint8_t { Nearest, Zero, Down, Up, Away };

/// Qualifiers that arithmetic reads when it runs.
struct Mode {
  Rounding rounding = Rounding::Nearest;
  bool flush = false;
  bool saturate = false;
  bool relu = false;
  /// Means what the instruction likes.
  uint32_t variant = 0;
};

struct Instruction {
  /// Exactly one of these is set.
  Compute compute = nullptr;
  Execute execute = nullptr;
  llvm::ArrayRef<Slot> defs, uses;
  /// Slot 0 is true in every lane.
  Slot guard = 0;
  bool guardNegated = false;
  Flow flow = Flow::Mix;
  Meeting meeting = Meeting::None;
  /// The leading uses that are addresses, masks or selectors rather than data.
  uint8_t numControlUses = 0;
  /// A mask of the first eight uses: those of which 16 bits or fewer are read.
  uint8_t narrowUses = 0;
  /// Operations a lane on the special-function unit.
  uint8_t specialFunctionOps = 0;
  /// One PTX instruction may decode to several; this marks all but the first.
  bool isContinuation = false;
  /// Nothing needs what it loads, stores or multiplies. It may then leave the
  /// data alone, but still signals, and tells observers what it would do.
  bool skipsData = false;
  Mode mode;
  /// Diverged lanes at the lowest rank run first, which reunites them.
  uint32_t rank = 0;
  /// The index of the basic block's first instruction.
  uint32_t block = 0;
  const Statement *statement = nullptr;
  const void *details = nullptr;

  template <typename T>
  const T &get() const {
    return *static_cast<const T *>(details);
  }
};

enum class Special : uint8_t {
  Constant,
  /// The address of an offset in the CTA's static or dynamic shared memory.
  StaticShared,
  DynamicShared,
  Tid,
  Ntid,
  Ctaid,
  Nctaid,
  ClusterId,
  NclusterId,
  ClusterCtaid,
  ClusterNctaid,
  ClusterCtarank,
  ClusterNctarank,
  IsExplicitCluster,
  LaneId,
  WarpId,
  NwarpId,
  SmId,
  NsmId,
  LanemaskEq,
  LanemaskLt,
  LanemaskLe,
  LanemaskGt,
  LanemaskGe,
  DynamicSmemSize,
  TotalSmemSize,
};

/// A slot that is filled when a warp starts.
struct Preset {
  Slot slot;
  Special special;
  /// The constant, the offset or the axis.
  uint32_t value;
};

/// A variable's place in its state space.
struct Placement {
  llvm::StringRef name;
  uint32_t offset = 0;
  uint32_t size = 0;
};

/// What a kernel or a function keeps in local memory.
struct Frame {
  uint32_t size = 0;
  uint32_t alignment = 1;
};

/// A device function.
struct Callee {
  const Function *function = nullptr;
  uint32_t start = 0;
  /// Its registers.
  Slot firstSlot = 0, endSlot = 0;
  Frame frame;
  /// In its frame.
  std::vector<Placement> results, parameters;
};

/// Kernel parameters have addresses from here up. A function's parameters are
/// in local memory, below it.
constexpr uint32_t parameterBase = 1 << 28;
/// A function's address is this plus its index in the module.
constexpr uint64_t functionBase = 0xC0DE0000;

/// Holds what instructions point to. The instructions of a copy of a program
/// point into the original's.
struct Arena : llvm::BumpPtrAllocator {
  Arena() = default;
  Arena(const Arena &) {}
};

struct Program {
  const Module *module = nullptr;
  const Function *entry = nullptr;
  std::vector<Instruction> code;
  std::vector<Preset> presets;
  /// The name of each slot's register, if it has one.
  std::vector<llvm::StringRef> slotNames;
  std::vector<Placement> parameters, sharedVariables;
  /// By index in the module.
  std::map<uint64_t, Callee> callees;
  uint32_t parameterBytes = 0;
  uint32_t staticSharedBytes = 0;
  /// Where dynamic shared memory starts, after the static.
  uint32_t dynamicSharedOffset = 0;
  /// The size of a thread's stack, at whose bottom is the kernel's frame.
  uint32_t localBytes = 0;
  /// The addresses of the running function's frame, and of the stack's top.
  Slot frameSlot = 0, stackSlot = 0;
  /// Whether clusters may talk to each other through global memory.
  bool communicates = false;
  Arena allocator;

  unsigned getNumSlots() const { return slotNames.size(); }
  uint32_t getPc(const Instruction &instruction) const {
    return &instruction - code.data();
  }
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_PTX_PROGRAM_H
