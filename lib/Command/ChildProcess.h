//===- ChildProcess.h - Runs the user's command -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMMAND_CHILDPROCESS_H
#define TRUCHET_LIB_COMMAND_CHILDPROCESS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <csignal>
#include <map>
#include <optional>

namespace truchet::command {

/// How a process ended.
struct Ending {
  /// As a shell gives it: 128 more than the signal, if one ended the process.
  int status = 0;
  int signal = 0;
  /// Whether that signal was sent to this process too.
  bool wasSignalShared = false;
  /// Whether a process that it started is still running.
  bool hasSurvivors = false;
};

/// While it lives, the signals that would end this process are held back, so
/// that it can hand them on to its child, and clean up after it.
class SignalRelay {
public:
  SignalRelay();
  SignalRelay(const SignalRelay &) = delete;
  ~SignalRelay();

  struct Callbacks {
    /// Called several times a second.
    llvm::function_ref<void()> poll;
    /// Called at each Ctrl-C.
    llvm::function_ref<void()> interrupted;
    /// Whether any process has been at work since the last call.
    llvm::function_ref<bool()> isBusy;
  };

  /// Runs a command, with this process's streams, and with `variables` added to
  /// its environment. Then waits for the processes that it leaves behind, until
  /// they have been idle for a while. Fails if it cannot be started.
  llvm::Expected<Ending>
  run(llvm::ArrayRef<const char *> words,
      const std::map<std::string, std::string> &variables, Callbacks callbacks);

private:
  llvm::Expected<pid_t>
  start(llvm::ArrayRef<const char *> words,
        const std::map<std::string, std::string> &variables);
  /// Waits a short while for a signal that was meant for the command.
  std::optional<siginfo_t> receive();
  /// Returns whether none is left.
  bool awaitOrphans(Callbacks callbacks);

  sigset_t held, original;
};

} // namespace truchet::command

#endif // TRUCHET_LIB_COMMAND_CHILDPROCESS_H
