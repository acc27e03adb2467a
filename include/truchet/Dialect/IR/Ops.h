//===- Ops.h - The truchet dialect ------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_OPS_H
#define TRUCHET_DIALECT_IR_OPS_H

#include "truchet/Bundle/DataType.h"
#include "truchet/Dialect/IR/Traits.h"
#include "truchet/Layout/Layout.h"
#include "truchet/Target/Engines.h"
#include "truchet/Target/Target.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "truchet/Dialect/IR/Dialect.h.inc"
#include "truchet/Dialect/IR/Enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "truchet/Dialect/IR/Attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "truchet/Dialect/IR/Types.h.inc"

namespace truchet {

class LayoutConstraints;
struct ResolvedView;

struct Access {
  /// A view, or a tile whose registers are held.
  mlir::Value storage;
  bool writes;
  Engine engine;
  /// Of an atomic, which also orders the role's other accesses to that space.
  MemoryOrder order = MemoryOrder::Relaxed;
  /// Reductions of one kind need no order among themselves.
  std::optional<AtomicKind> reduction;
  /// Of a factor of an MMA: its mode along K.
  std::optional<unsigned> kMode;
};

inline bool acquires(MemoryOrder order) {
  return order == MemoryOrder::Acquire || order == MemoryOrder::AcquireRelease;
}
inline bool releases(MemoryOrder order) {
  return order == MemoryOrder::Release || order == MemoryOrder::AcquireRelease;
}

inline bool comparesUnsigned(AtomicKind kind) {
  return kind == AtomicKind::UMin || kind == AtomicKind::UMax;
}
/// What PTX calls the operation, since it leaves the sign to the type.
inline AtomicKind withoutSign(AtomicKind kind) {
  if (!comparesUnsigned(kind))
    return kind;
  return kind == AtomicKind::UMin ? AtomicKind::Min : AtomicKind::Max;
}

struct Delivery {
  /// What reaches each CTA.
  int64_t bytes;
  /// The cluster's axis along which every CTA receives it, if any.
  std::optional<int64_t> multicast;
};

/// The attributes of a kernel's arguments.
inline constexpr llvm::StringLiteral argumentNameAttr = "truchet.name";
inline constexpr llvm::StringLiteral unitStrideAttr = "truchet.unit_stride";
inline constexpr llvm::StringLiteral alignmentAttr = "truchet.align";
/// An integer has no sign in the IR, only in the ops that use it. This names
/// the type that the host knows an argument or a workspace by, such as "u32".
inline constexpr llvm::StringLiteral hostTypeAttr = "truchet.type";

/// The target of the kernel that holds `op`.
const Target &getTarget(mlir::Operation *op);
/// The warps that share the tiles made at `op`: one within `truchet.each_warp`,
/// and otherwise those of a copy of the role.
int64_t getScopeWarps(mlir::Operation *op);
/// The group whose threads hold the same scalars at `op`.
Group getScope(mlir::Operation *op);
/// Checks a tile type, and its layout if it has one, for the scope of `op`.
mlir::LogicalResult verifyTileType(mlir::Operation *op, mlir::Type type);
mlir::LogicalResult verifyBarrier(mlir::Operation *op, mlir::Value barriers,
                                  mlir::Value index);

/// The row of the table of element types that describes `type`, if any.
std::optional<DataType> getDataType(mlir::Type type);
/// The type that the host knows a kernel's argument or a workspace by.
DataType getHostType(mlir::Value value);
/// Checks the `hostTypeAttr`, if any, of a number or a view of `type`.
mlir::LogicalResult verifyHostType(mlir::Operation *op, mlir::Attribute name,
                                   mlir::Type type);
/// Whether `view` is all of a buffer in shared or tensor memory.
bool isWholeBuffer(mlir::Value view);
/// Whether memory can hold elements of `type`.
inline bool isStorable(mlir::Type type) {
  return getDataType(type).has_value();
}
/// Whether registers can. They also hold conditions, and the bits of an e2m1.
inline bool fitsRegisters(mlir::Type type) {
  return isStorable(type) || type.isSignlessInteger(1) ||
         type.isSignlessInteger(4);
}
/// Whether `order` lists each of `rank` modes once.
bool isOrderOf(llvm::ArrayRef<int64_t> order, size_t rank);
/// A shape for a message, such as "[128, ?]".
std::string describeShape(llvm::ArrayRef<int64_t> shape);

} // namespace truchet

#include "truchet/Dialect/IR/Interfaces.h.inc"
#define GET_OP_CLASSES
#include "truchet/Dialect/IR/Ops.h.inc"

#endif // TRUCHET_DIALECT_IR_OPS_H
