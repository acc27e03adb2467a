//===- Passes.h - Lowerings to NVVM -----------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_CONVERSION_PASSES_H
#define TRUCHET_CONVERSION_PASSES_H

#include "truchet/Dialect/IR/Ops.h"

#include "mlir/Pass/Pass.h"

namespace truchet {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "truchet/Conversion/Passes.h.inc"

} // namespace truchet

#endif // TRUCHET_CONVERSION_PASSES_H
