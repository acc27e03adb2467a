//===- Command.h - What the subcommands share -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMMAND_COMMAND_H
#define TRUCHET_LIB_COMMAND_COMMAND_H

#include "llvm/Option/ArgList.h"
#include "llvm/Option/OptTable.h"
#include "llvm/Support/Error.h"

namespace truchet::command {

enum OptionId : unsigned {
  OPT_INVALID = 0,
#define OPTION(...) LLVM_MAKE_OPT_ID(__VA_ARGS__),
#include "Options.inc"
#undef OPTION
};

enum class ExitStatus : uint8_t {
  Success = 0,
  /// A compile error or a finding.
  Failure = 1,
  /// Wrong usage or unreadable input.
  Usage = 2,
  /// The emulator does not model something that the kernel uses.
  NotJudged = 3
};

/// Ends the command with `status`, after printing `text` as it is.
llvm::Error exitWith(ExitStatus status, const llvm::Twine &text);

/// Prints "truchet: error: MESSAGE" and ends the command with status 2.
llvm::Error usageError(const llvm::Twine &message);

/// Writes a file whole or not at all. The path "-" is standard output.
llvm::Error writeOutput(llvm::StringRef path, llvm::StringRef contents);

/// Refuses a path that `writeOutput` would, before work is spent on it.
llvm::Error checkOutputPath(llvm::StringRef path);

/// A parsed command line.
struct Invocation {
  const llvm::opt::ArgList &options;
  /// The KERNEL or EXPR, for a subcommand that takes one.
  llvm::StringRef operand;
  llvm::StringRef buildPython;
  /// The user's command, which follows `--`.
  llvm::ArrayRef<const char *> command;
};

llvm::Error runList(const Invocation &invocation);
llvm::Error runCompile(const Invocation &invocation);
llvm::Error runRun(const Invocation &invocation);
llvm::Error runCheck(const Invocation &invocation);
llvm::Error runRunProgram(const Invocation &invocation);
llvm::Error runCheckProgram(const Invocation &invocation);
llvm::Error runReport(const Invocation &invocation);
llvm::Error runProfile(const Invocation &invocation);
llvm::Error runProfileProgram(const Invocation &invocation);
llvm::Error runLayout(const Invocation &invocation);
extern const char *const layoutDetails;

} // namespace truchet::command

#endif // TRUCHET_LIB_COMMAND_COMMAND_H
