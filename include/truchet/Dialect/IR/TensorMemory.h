//===- TensorMemory.h - Operands in tensor memory ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_TENSORMEMORY_H
#define TRUCHET_DIALECT_IR_TENSORMEMORY_H

#include "truchet/Dialect/IR/View.h"

namespace truchet {

/// The name of the shared buffer that receives the address of the allocation.
inline constexpr llvm::StringLiteral tensorAddressBuffer =
    "tensor memory's address";
/// The buffers that the compiler places start at multiples of this.
inline constexpr int64_t tensorColumnAlignment = 8;

inline bool isInTensorMemory(mlir::Value value) {
  auto view = mlir::dyn_cast<ViewType>(value.getType());
  return view && view.getSpace() == Space::Tensor;
}

/// Whether `op` is an MMA that tcgen05 carries out.
bool isTensorMma(mlir::Operation *op);
bool hasTensorMma(RoleOp role);
/// Whether any role runs once for a pair of CTAs.
bool usesPairs(KernelOp kernel);

/// The columns that a buffer of `type` takes, if it has no gaps.
int64_t getTensorColumns(ViewType type);

/// Checks the types, the shapes and the role of an MMA on tensor memory.
mlir::LogicalResult verifyTensorMma(MmaOp mma);

/// The layout in which a role's warps can reach a view of tensor memory: each
/// warp its own quarter of the lanes, and each warpgroup a range of columns.
llvm::Expected<TileLayout> getTensorMemoryLayout(ViewType type, int64_t warps);
mlir::LogicalResult verifyTensorAccess(mlir::Operation *op, mlir::Value view);

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_TENSORMEMORY_H
