//===- Passes.h - Passes within the dialect ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_TRANSFORMS_PASSES_H
#define TRUCHET_DIALECT_TRANSFORMS_PASSES_H

#include "truchet/Dialect/IR/Ops.h"

#include "mlir/Pass/Pass.h"

namespace truchet {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "truchet/Dialect/Transforms/Passes.h.inc"

} // namespace truchet

#endif // TRUCHET_DIALECT_TRANSFORMS_PASSES_H
