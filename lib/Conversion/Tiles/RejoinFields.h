//===- RejoinFields.h - Words that are split and joined ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_CONVERSION_TILES_REJOINFIELDS_H
#define TRUCHET_LIB_CONVERSION_TILES_REJOINFIELDS_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/Operation.h"

namespace truchet {

/// Replaces each integer that is put together from all the fields of another,
/// each in its old place, by that other. A word that is put together from any
/// bytes of two others becomes one `prmt`.
void rejoinFields(mlir::Operation *root);

/// The `i16` that holds two 8-bit values, taken straight from the words that
/// they were split from. Null if either has another origin.
mlir::Value rejoinBytes(mlir::ImplicitLocOpBuilder &builder, mlir::Value low,
                        mlir::Value high);

} // namespace truchet

#endif // TRUCHET_LIB_CONVERSION_TILES_REJOINFIELDS_H
