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
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_MMASELECTION_H
#define TRUCHET_DIALECT_ANALYSIS_MMASELECTION_H

#include "truchet/Dialect/IR/MmaInstruction.h"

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
};

/// Chooses for one role of a kernel after another, since they share the columns
/// of tensor memory.
class MmaSelector {
public:
  /// `families` are those to choose from, the fastest first.
  MmaSelector(KernelOp kernel, llvm::ArrayRef<MmaFamily> families);

  /// A choice for each accumulator of `role`, in program order.
  std::vector<MmaChoice> select(RoleOp role);

private:
  /// Takes the columns of tensor memory for `accumulator`, if they are free.
  std::optional<MmaObstacle> reserveColumns(AccumulatorOp accumulator);

  llvm::SmallVector<MmaFamily> families;
  int64_t freeColumns;
};

/// The buffer of tensor memory that holds `accumulator` for every copy of its
/// role.
ViewType getTensorBufferType(AccumulatorOp accumulator);

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_MMASELECTION_H
