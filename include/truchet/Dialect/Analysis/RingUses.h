//===- RingUses.h - Who does what with a ring -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_ANALYSIS_RINGUSES_H
#define TRUCHET_DIALECT_ANALYSIS_RINGUSES_H

#include "truchet/Dialect/IR/View.h"

namespace truchet {

/// What one role does as one holder of a ring.
struct Holding {
  RingOp ring;
  unsigned holder;
  RoleOp role;
  /// Which of the ring's copies; nothing if each copy of the role has its own.
  std::optional<int64_t> copy;
  /// Whether the role's first copy has the ring's last, and so on.
  bool isMirrored = false;
  llvm::SmallVector<AcquireOp> acquires;
  llvm::SmallVector<ReleaseOp> releases;
  struct Use {
    mlir::Operation *op;
    Access access;
    mlir::Value stage;
  };
  llvm::SmallVector<Use> uses;
  /// Whether a released stage may be a `truchet.no_stage`.
  bool mayBeAbsent = false;

  /// Whether its releases take effect as its MMAs on tensor memory finish.
  bool commits() const;
  bool usesEngine(llvm::function_ref<bool(Engine)> wanted) const {
    return llvm::any_of(
        uses, [&](const Use &use) { return wanted(use.access.engine); });
  }
  bool usesOnly(llvm::function_ref<bool(Engine)> wanted) const {
    return llvm::all_of(
        uses, [&](const Use &use) { return wanted(use.access.engine); });
  }
};

class RingUses {
public:
  /// Fails where a stage's ring and holder are not the same on every path.
  static mlir::FailureOr<RingUses> get(KernelOp kernel);

  llvm::ArrayRef<Holding> getHoldings() const { return holdings; }
  /// Null for a stage that can only be a `truchet.no_stage`.
  const Holding *lookup(mlir::Value stage) const;

private:
  llvm::SmallVector<Holding, 0> holdings;
  llvm::DenseMap<mlir::Value, unsigned> holdingOfStage;
};

} // namespace truchet

#endif // TRUCHET_DIALECT_ANALYSIS_RINGUSES_H
