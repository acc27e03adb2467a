//===- EdgeCases.h - A result for every operand -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_TILES_EDGECASES_H
#define TRUCHET_LIB_CONVERSION_TILES_EDGECASES_H

#include "mlir/IR/Operation.h"

namespace truchet {

/// Gives each division, shift and conversion to an integer of scalars under
/// `root` the result of docs/arithmetic.md, where LLVM would leave it
/// undefined.
void defineEdgeCases(mlir::Operation *root);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_TILES_EDGECASES_H
