//===- ProgramState.h - What a Program holds --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMPILER_PROGRAMSTATE_H
#define TRUCHET_LIB_COMPILER_PROGRAMSTATE_H

#include "truchet/Compiler/Program.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/OwningOpRef.h"

namespace truchet {

struct Program::State {
  std::unique_ptr<mlir::MLIRContext> context;
  /// Verified, and holds exactly one kernel.
  mlir::OwningOpRef<mlir::ModuleOp> module;
};

/// A context without threads, with truchet, arith, math, scf and ub loaded.
std::unique_ptr<mlir::MLIRContext> createContext();

/// FILE:LINE:COL of the innermost frame of `location`.
std::string describeLocation(mlir::Location location);

/// While it lives, keeps a context's errors and their notes as text in
/// FILE:LINE:COL form. The callers in a call-site location become notes.
class DiagnosticCollector {
public:
  explicit DiagnosticCollector(mlir::MLIRContext *context);

  /// The text so far, which is then forgotten. Call it after a failure.
  llvm::Error takeError();

private:
  std::string text;
  mlir::ScopedDiagnosticHandler handler;
};

} // namespace truchet

#endif // TRUCHET_LIB_COMPILER_PROGRAMSTATE_H
