//===- ChildProcess.cpp - Runs the user's command -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ChildProcess.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Errno.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace llvm;
using namespace truchet::command;

SignalRelay::SignalRelay() {
  sigemptyset(&held);
  for (int number :
       {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGPIPE}) {
    // One that is ignored, as under nohup, stays so.
    struct sigaction action;
    if (!sigaction(number, nullptr, &action) && action.sa_handler != SIG_IGN)
      sigaddset(&held, number);
  }
  // Where this one is ignored, a child leaves no status.
  std::signal(SIGCHLD, SIG_DFL);
  sigaddset(&held, SIGCHLD);
  sigprocmask(SIG_BLOCK, &held, &original);
}

SignalRelay::~SignalRelay() { sigprocmask(SIG_SETMASK, &original, nullptr); }

Expected<pid_t>
SignalRelay::start(ArrayRef<const char *> words,
                   const std::map<std::string, std::string> &variables) {
  SmallVector<const char *> arguments(words);
  arguments.push_back(nullptr);
  // The child sends its errno if it cannot execute the command.
  int ends[2];
  if (pipe2(ends, O_CLOEXEC))
    return errorCodeToError(errnoAsErrorCode());
  auto [readEnd, writeEnd] = ends;

  pid_t child = fork();
  int failure = child < 0 ? errno : 0;
  if (!child) {
    // SIGKILL cannot be handed on.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &original, nullptr);
    for (const auto &[name, value] : variables)
      setenv(name.c_str(), value.c_str(), /*replace=*/1);
    execvp(arguments.front(), const_cast<char **>(arguments.data()));
    failure = errno;
    _exit(write(writeEnd, &failure, sizeof failure) < 0);
  }
  close(writeEnd);
  if (child > 0 && read(readEnd, &failure, sizeof failure) > 0)
    waitpid(child, nullptr, 0);
  close(readEnd);
  if (failure)
    return errorCodeToError({failure, std::generic_category()});
  return child;
}

Expected<Ending>
SignalRelay::run(ArrayRef<const char *> words,
                 const std::map<std::string, std::string> &variables,
                 Callbacks callbacks) {
  constexpr timespec period = {.tv_nsec = 50'000'000};
  constexpr int firstSignalStatus = 128;
  Expected<pid_t> child = start(words, variables);
  if (!child)
    return child.takeError();

  sigset_t received;
  sigemptyset(&received);
  int status = 0;
  while (!waitpid(*child, &status, WNOHANG)) {
    callbacks.poll();
    siginfo_t info;
    int number = sigtimedwait(&held, &info, &period);
    if (number < 0 || number == SIGCHLD || number == SIGPIPE)
      continue;
    sigaddset(&received, number);
    // A terminal sends its signals to the child as well.
    if (info.si_code != SI_KERNEL || number == SIGHUP)
      kill(*child, number);
    if (number == SIGINT)
      callbacks.interrupted();
  }
  if (WIFEXITED(status))
    return Ending{WEXITSTATUS(status)};
  int number = WTERMSIG(status);
  return Ending{firstSignalStatus + number, number,
                sigismember(&received, number) == 1};
}
