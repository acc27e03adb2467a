//===- MmaOperands.h - What an MMA can read in place ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// wgmma and tcgen05.mma read shared memory through a descriptor, which can
// describe only some layouts. The instruction is chosen before most buffers
// have a layout, so this predicts what truchet-choose-swizzles will give them.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_MMAOPERANDS_H
#define TRUCHET_DIALECT_ANALYSIS_MMAOPERANDS_H

#include "truchet/Dialect/IR/MmaInstruction.h"
#include "truchet/Dialect/IR/View.h"
#include "truchet/Target/Descriptor.h"

namespace truchet {

/// An operand's mode along K.
inline constexpr unsigned kModeOfA = 1;
inline constexpr unsigned kModeOfB = 0;

/// How one instruction of `atom` reads an operand in shared memory. `groups`
/// lead to each warpgroup's part, which is `extent` long along M or N, and of
/// which the instruction takes `block`.
struct OperandRead {
  const MmaAtom &atom;
  unsigned kMode;
  llvm::ArrayRef<AxisLeaf> groups;
  int64_t extent;
  int64_t block;
};

/// The descriptor for `operand`, or why there is none. `view` is its physical
/// view.
llvm::Expected<MatrixDescriptor> describeOperand(mlir::Value operand,
                                                 const ResolvedView &view,
                                                 const OperandRead &read);

class OperandAnalysis {
public:
  explicit OperandAnalysis(KernelOp kernel) : kernel(kernel) {}

  /// Why the instruction cannot read `operand` where it is, such as "is in
  /// registers", if it cannot.
  std::optional<std::string> findObstacle(mlir::Value operand,
                                          const OperandRead &read);
  /// The mode along which a view's elements are neighbours in memory, or a
  /// tile's most likely are in a thread.
  std::optional<unsigned> findContiguousMode(mlir::Value operand);

private:
  std::optional<unsigned> findContiguousAxis(mlir::Value buffer);

  KernelOp kernel;
  /// For each buffer that a copy or an MMA uses. Filled when first needed.
  std::optional<llvm::DenseMap<mlir::Value, unsigned>> contiguousAxes;
};

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_MMAOPERANDS_H
