//===- Pipeline.h - The passes, in order ------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The pipeline has stages, because the launch description is read off the IR
// between them. Each adds its passes to a pass manager on a module.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_COMPILER_PIPELINE_H
#define TRUCHET_COMPILER_PIPELINE_H

#include "llvm/ADT/StringRef.h"

namespace mlir {
class DialectRegistry;
class OpPassManager;
class PassManager;
} // namespace mlir

namespace truchet {

/// The dialects in which a kernel is written.
void registerInputDialects(mlir::DialectRegistry &registry);

/// Checks and simplifies the input. `debug` keeps prints and assertions.
void addPreparationPasses(mlir::OpPassManager &passes, bool debug);

/// Does the counting: warps, layouts, waits, barriers and addresses.
void addSchedulingPasses(mlir::OpPassManager &passes);

/// Lowers each feature, leaving a kernel of scalar code for one thread.
/// `disabledHints` is a list with commas.
void addLoweringPasses(mlir::OpPassManager &passes, bool debug,
                       llvm::StringRef disabledHints = "");

/// Leaves nothing but the llvm and nvvm dialects.
void addFinalPasses(mlir::OpPassManager &passes);

/// Makes all four available as `truchet-pipeline`.
void registerPipeline();

/// Has `passes` refuse to run a pass too early or too late.
void checkPassOrder(mlir::PassManager &passes);

} // namespace truchet

#endif // TRUCHET_COMPILER_PIPELINE_H
