//===- Counters.h - The counters of loops -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_COUNTERS_H
#define TRUCHET_DIALECT_IR_COUNTERS_H

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace truchet {

/// The loop whose counter `value` is, if any. MLIR's own function also gives
/// the loop for a value that it carries.
inline mlir::scf::ForOp getCountedLoop(mlir::Value value) {
  mlir::scf::ForOp loop = mlir::scf::getForInductionVarOwner(value);
  return loop && loop.getInductionVar() == value ? loop : nullptr;
}

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_COUNTERS_H
