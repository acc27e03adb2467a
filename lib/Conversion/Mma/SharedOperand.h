//===- SharedOperand.h - MMA operands in shared memory ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_MMA_SHAREDOPERAND_H
#define TRUCHET_LIB_CONVERSION_MMA_SHAREDOPERAND_H

#include "Utils/Emitter.h"
#include "truchet/Target/Descriptor.h"

namespace truchet {

/// An operand in shared memory, as the threads that issue an MMA see it.
struct SharedOperand {
  /// `groups` lead from a warpgroup's index to its part of the mode that is not
  /// K. That part is `extent` long, and one instruction takes `block` of it.
  /// Reports at `mma` if no descriptor can describe the blocks.
  static mlir::FailureOr<SharedOperand> get(Emitter &emit, MmaOp mma,
                                            mlir::Value operand, unsigned kMode,
                                            llvm::ArrayRef<AxisLeaf> groups,
                                            int64_t extent, int64_t block);

  /// What the block at (`mn`, `k`) adds to `lowWord`.
  int64_t getAdvance(int64_t mn, int64_t k) const;

  ResolvedView view;
  unsigned kMode;
  MatrixDescriptor descriptor;
  /// Of the first block's descriptor; the same for wgmma and tcgen05.
  mlir::Value lowWord;
};

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_MMA_SHAREDOPERAND_H
