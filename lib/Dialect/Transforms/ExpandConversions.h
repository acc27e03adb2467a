//===- ExpandConversions.h - Tiles that go through memory -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_TRANSFORMS_EXPANDCONVERSIONS_H
#define TRUCHET_LIB_DIALECT_TRANSFORMS_EXPANDCONVERSIONS_H

#include "truchet/Dialect/IR/Ops.h"

namespace truchet {

/// Does the work of truchet-expand-conversions if a tile still lacks its
/// scratch memory, as in a pipeline that does not list that pass.
mlir::LogicalResult expandRemainingConversions(KernelOp kernel);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_TRANSFORMS_EXPANDCONVERSIONS_H
