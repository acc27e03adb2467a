//===- Traits.h - What ops have in common -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Interfaces.td says what each trait means.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_TRAITS_H
#define TRUCHET_DIALECT_IR_TRAITS_H

#include "mlir/IR/OpDefinition.h"

namespace truchet {

mlir::LogicalResult verifyInRole(mlir::Operation *op);
mlir::LogicalResult verifyDeclaration(mlir::Operation *op);

template <typename ConcreteOp>
struct InRole : mlir::OpTrait::TraitBase<ConcreteOp, InRole> {
  static mlir::LogicalResult verifyTrait(mlir::Operation *op) {
    return verifyInRole(op);
  }
};

template <typename ConcreteOp>
struct Declaration : mlir::OpTrait::TraitBase<ConcreteOp, Declaration> {
  static mlir::LogicalResult verifyTrait(mlir::Operation *op) {
    return verifyDeclaration(op);
  }
};

template <typename ConcreteOp>
struct Storage : mlir::OpTrait::TraitBase<ConcreteOp, Storage> {};

template <typename ConcreteOp>
struct HostCode : mlir::OpTrait::TraitBase<ConcreteOp, HostCode> {};

template <typename ConcreteOp>
struct HostValue : mlir::OpTrait::TraitBase<ConcreteOp, HostValue> {};

template <typename ConcreteOp>
struct DebugOnly : mlir::OpTrait::TraitBase<ConcreteOp, DebugOnly> {};

template <typename ConcreteOp>
struct CrossesLanes : mlir::OpTrait::TraitBase<ConcreteOp, CrossesLanes> {};

template <typename ConcreteOp>
struct LanesAgree : mlir::OpTrait::TraitBase<ConcreteOp, LanesAgree> {};

template <typename ConcreteOp>
struct WarpsDiffer : mlir::OpTrait::TraitBase<ConcreteOp, WarpsDiffer> {};

template <typename ConcreteOp>
struct GivesWarpIndex : mlir::OpTrait::TraitBase<ConcreteOp, GivesWarpIndex> {};

template <typename ConcreteOp>
struct ReadsLaunch : mlir::OpTrait::TraitBase<ConcreteOp, ReadsLaunch> {};

template <typename ConcreteOp>
struct Rearranges : mlir::OpTrait::TraitBase<ConcreteOp, Rearranges> {};

template <typename ConcreteOp>
struct TakesRole : mlir::OpTrait::TraitBase<ConcreteOp, TakesRole> {};

template <typename ConcreteOp>
struct HandsOver : mlir::OpTrait::TraitBase<ConcreteOp, HandsOver> {};

template <typename ConcreteOp>
struct OrdersItsGroup : mlir::OpTrait::TraitBase<ConcreteOp, OrdersItsGroup> {};

template <typename ConcreteOp>
struct IssuedOnce : mlir::OpTrait::TraitBase<ConcreteOp, IssuedOnce> {};

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_TRAITS_H
