//===- Ops.td - All ops ------------------------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_OPS_TD
#define TRUCHET_DIALECT_IR_OPS_TD

include "mlir/Interfaces/FunctionInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "truchet/Dialect/IR/Interfaces.td"
include "truchet/Dialect/IR/Types.td"

include "truchet/Dialect/IR/KernelOps.td"
include "truchet/Dialect/IR/ViewOps.td"
include "truchet/Dialect/IR/TileOps.td"
include "truchet/Dialect/IR/MemoryOps.td"
include "truchet/Dialect/IR/MmaOps.td"
include "truchet/Dialect/IR/RingOps.td"
include "truchet/Dialect/IR/SyncOps.td"
include "truchet/Dialect/IR/WorkOps.td"

#endif // TRUCHET_DIALECT_IR_OPS_TD
