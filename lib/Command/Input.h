//===- Input.h - The KERNEL and its arguments -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMMAND_INPUT_H
#define TRUCHET_LIB_COMMAND_INPUT_H

#include "Command.h"
#include "truchet/Command/HostArgument.h"
#include "truchet/Compiler/Program.h"
#include "truchet/Compiler/Ptxas.h"
#include "truchet/Emulator/Emulator.h"

namespace truchet::command {

/// Gives an error of the runtime or of ptxas its exit status and its form.
llvm::Error classify(llvm::Error error);

/// The value of a numeric option, or `otherwise` if it is absent.
llvm::Expected<uint64_t> getNumber(const llvm::opt::ArgList &options,
                                   OptionId id, uint64_t otherwise,
                                   uint64_t min, uint64_t max);

/// Refuses an --arch that the compiler does not have.
llvm::Error checkTarget(const llvm::opt::ArgList &options);

/// Prints those that are warnings to standard error.
void printWarnings(llvm::ArrayRef<bundle::Remark> remarks);

/// What the command line names: a program, a bundle or bare PTX.
class Input {
public:
  /// Source code is compiled for --arch or else, if it can be, `defaultArch`.
  static llvm::Expected<Input> read(const Invocation &invocation,
                                    llvm::StringRef defaultArch);

  /// Fills `bundle` from `program`, if there is one, and prints its warnings.
  /// `assemble` adds a cubin where there is a ptxas.
  llvm::Error compile(bool debug, bool assemble);
  llvm::Expected<Assembly> assemble() const;

  HostArgument *findArgument(llvm::StringRef name);

  /// Present for Python and MLIR.
  std::optional<Program> program;
  /// Present for bare PTX; it has only the entry that was named, if one was.
  std::optional<emulator::ModuleInfo> module;
  /// Before `compile`, a program's has only its `arch`. That of bare PTX has
  /// only the code, and the file's path for a name.
  bundle::Bundle bundle;
  /// In the order given, then the examples that were used.
  std::vector<HostArgument> arguments;
  Toolkit toolkit;

private:
  llvm::Error addArgument(llvm::StringRef assignment);
  llvm::Error readPython(const Invocation &invocation, llvm::StringRef path,
                         llvm::StringRef name);
  llvm::Error readProgram(llvm::MemoryBufferRef source, llvm::StringRef name);
  llvm::Error readPtx(llvm::MemoryBufferRef source, llvm::StringRef entry);
  llvm::Error readFile(const Invocation &invocation, llvm::StringRef path,
                       llvm::StringRef name);
};

} // namespace truchet::command

#endif // TRUCHET_LIB_COMMAND_INPUT_H
