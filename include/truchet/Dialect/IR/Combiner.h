//===- Combiner.h - The author's function of a reduction --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_COMBINER_H
#define TRUCHET_DIALECT_IR_COMBINER_H

#include "mlir/IR/Builders.h"

namespace truchet {

/// Copies the body of a `truchet.reduce_with` or `truchet.scan_with` to the
/// builder's place, and returns what it makes of these scalars.
llvm::SmallVector<mlir::Value> inlineCombiner(mlir::OpBuilder &builder,
                                              mlir::Region &combiner,
                                              mlir::ValueRange earlier,
                                              mlir::ValueRange later);

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_COMBINER_H
