//===- Program.h - From the dialect to a bundle -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The compiler's entry points. This header names no MLIR type, so that the
// command and the Python module build quickly. Errors hold the finished text
// of the diagnostics, in FILE:LINE:COL: error: form.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_COMPILER_PROGRAM_H
#define TRUCHET_COMPILER_PROGRAM_H

#include "truchet/Bundle/Bundle.h"

#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBufferRef.h"

#include <memory>

namespace truchet {

namespace bundle {
struct StampPlan;
} // namespace bundle

/// The value of TRUCHET_DISABLE_HINTS.
std::string getDisabledHints();

struct CompileOptions {
  std::string arch = "sm_90a";
  /// Keeps the kernel's prints and assertions, which are otherwise dropped.
  bool debug = false;
  /// The hints that `truchet-add-hints` leaves out, as a list with commas.
  std::string disabledHints = getDisabledHints();
};

/// One kernel in the truchet dialect.
class Program {
public:
  /// Reads MLIR text or bytecode. `kernel` may be empty if there is only one.
  static llvm::Expected<Program> parse(llvm::MemoryBufferRef source,
                                       llvm::StringRef kernel);

  Program(Program &&) noexcept;
  Program &operator=(Program &&) noexcept;
  ~Program();

  std::string getText() const;
  /// Holds the source locations too, so it determines the bundle.
  std::string getBytecode() const;
  std::vector<bundle::Parameter> getParameters() const;

  /// The most shared memory that one of its launches takes. This stops before
  /// the lowerings, and so is much faster than `compile`.
  llvm::Expected<int64_t> countSharedBytes(const CompileOptions &options) const;
  /// The LLVM IR that `compile` would hand to NVPTX.
  llvm::Expected<std::string> emitLLVM(const CompileOptions &options) const;
  /// A bundle with PTX and no cubin. With `stamps`, the code reads the clock
  /// round each wait, and `stamps` is told how to read what it records.
  llvm::Expected<bundle::Bundle>
  compile(const CompileOptions &options,
          bundle::StampPlan *stamps = nullptr) const;

private:
  friend class ProgramBuilder;
  struct State;
  explicit Program(std::unique_ptr<State> state);
  std::unique_ptr<State> state;
};

} // namespace truchet

#endif // TRUCHET_COMPILER_PROGRAM_H
