//===- EmitPtx.h - From the llvm dialect to PTX -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMPILER_EMITPTX_H
#define TRUCHET_LIB_COMPILER_EMITPTX_H

#include "truchet/Target/Target.h"

#include "mlir/IR/BuiltinOps.h"

namespace truchet {

enum class Output : uint8_t { LLVM, Ptx };

/// Translates and optimizes a module of the llvm and nvvm dialects. What LLVM
/// objects to is reported as an error at `location`.
mlir::FailureOr<std::string> emitPtx(mlir::ModuleOp module,
                                     const Target &target, Output output,
                                     mlir::Location location);

} // namespace truchet

#endif // TRUCHET_LIB_COMPILER_EMITPTX_H
