//===- Simplify.h - Canonicalization that changes no result -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMPILER_SIMPLIFY_H
#define TRUCHET_LIB_COMPILER_SIMPLIFY_H

#include "mlir/Pass/Pass.h"

namespace truchet {

/// MLIR's canonicalizer, less the folds whose result is not the device's.
std::unique_ptr<mlir::Pass> createSimplify();

} // namespace truchet

#endif // TRUCHET_LIB_COMPILER_SIMPLIFY_H
