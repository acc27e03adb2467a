//===- MmaSelection.h - Which instruction serves an accumulator -*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each family keeps its sums in a place and a layout of its own, so all the
// MMAs that add to one accumulator take the same family. It is the target's
// fastest that meets no obstacle. mma.sync meets none.
//
// An operand that the family cannot read where it is, is *staged*: the threads
// copy it to a place that the family can read. It is an obstacle only if there
// is no room for that.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_MMASELECTION_H
#define TRUCHET_DIALECT_ANALYSIS_MMASELECTION_H

#include "truchet/Dialect/Analysis/Lifetimes.h"
#include "truchet/Dialect/Analysis/MmaOperands.h"

namespace truchet {

/// Why a family cannot serve an accumulator.
struct MmaObstacle {
  /// The line to change.
  mlir::Location location;
  std::string cause, cure;
  /// False where the author has asked for work of a warp's size, for which no
  /// faster instruction exists.
  bool isAvoidable = true;
};

struct MmaChoice {
  AccumulatorOp accumulator;
  /// Those that add to it, in program order.
  llvm::SmallVector<MmaOp> mmas;
  MmaFamily family = MmaFamily::MmaSync;
  /// What kept it from the fastest family, if anything did.
  std::optional<MmaObstacle> obstacle;
  /// For tcgen05, where it starts among the role's columns.
  int64_t column = 0;
};

struct StagedOperand {
  /// A tile, or a view of shared memory.
  mlir::Value source;
  unsigned kMode;
  /// The instruction, and what it takes at once along M or N.
  const MmaAtom *atom;
  int64_t block;
  /// Why it cannot stay where it is.
  std::string cause;
  /// It is copied just before `point`, and `mmas` read the copy.
  mlir::Operation *point;
  llvm::SmallVector<MmaOp> mmas;
  MmaSpace space = MmaSpace::Registers;
  /// Where it starts among the role's columns or bytes.
  int64_t offset = 0;
  /// In shared memory.
  unsigned contiguousMode = 0;
  int64_t swizzle = 0;
};

struct MmaPlan {
  RoleOp role;
  /// One for each accumulator, in program order.
  std::vector<MmaChoice> choices;
  std::vector<StagedOperand> operands;
  /// Of one copy of the role, in tensor memory and in shared memory.
  LifetimePacker columns, bytes;
};

/// Whether selection may add accesses, and so rely on the waits that follow.
enum class Staging : uint8_t { Allowed, Forbidden };

/// Chooses for one role of a kernel after another, since they share its memory.
class MmaSelector {
public:
  /// `families` are those to choose from, the fastest first.
  MmaSelector(KernelOp kernel, llvm::ArrayRef<MmaFamily> families,
              Staging staging);

  MmaPlan select(RoleOp role);

  /// Whether the buffers of the plans so far should share columns. That orders
  /// their accesses, so it must gain room for the kernel or for a second CTA.
  bool shouldShareColumns() const;

private:
  const Target &target;
  llvm::SmallVector<MmaFamily> families;
  Staging staging;
  OperandAnalysis operands;
  int64_t usedColumns = 0;
  int64_t usedBytes = 0;
  /// What the plans save by sharing columns.
  int64_t savedColumns = 0;
};

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_MMASELECTION_H
