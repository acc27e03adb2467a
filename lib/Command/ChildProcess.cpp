//===- ChildProcess.cpp - Runs the user's command -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ChildProcess.h"

#include "llvm/ADT/SmallVector.h"

#include <chrono>
#include <fcntl.h>
#include <set>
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

  // Orphans then become this process's children.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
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

static bool isForCommand(int number) {
  return number > 0 && number != SIGCHLD && number != SIGPIPE;
}

std::optional<siginfo_t> SignalRelay::receive() {
  constexpr timespec period = {.tv_nsec = 50'000'000};
  siginfo_t info;
  int number = sigtimedwait(&held, &info, &period);
  if (!isForCommand(number))
    return std::nullopt;
  return info;
}

/// A daemon, such as a compiler's server, must not hold up the run for ever.
bool SignalRelay::awaitOrphans(Callbacks callbacks) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds patience(2);
  Clock::time_point lastWork = Clock::now();
  for (pid_t ended; (ended = waitpid(-1, nullptr, WNOHANG)) >= 0;) {
    if (ended)
      continue;
    callbacks.poll();
    if (callbacks.isBusy())
      lastWork = Clock::now();
    if (Clock::now() - lastWork > patience || receive())
      return false;
  }
  return true;
}

Expected<Ending>
SignalRelay::run(ArrayRef<const char *> words,
                 const std::map<std::string, std::string> &variables,
                 Callbacks callbacks) {
  constexpr int firstSignalStatus = 128;
  Expected<pid_t> child = start(words, variables);
  if (!child)
    return child.takeError();

  std::set<int> received;
  int status = 0;
  for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) != *child;) {
    if (ended > 0)
      continue;
    callbacks.poll();
    std::optional<siginfo_t> signal = receive();
    if (!signal)
      continue;
    int number = signal->si_signo;
    received.insert(number);
    // What is typed at a terminal reaches the child as well.
    bool isTyped =
        signal->si_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT);
    if (!isTyped)
      kill(*child, number);
    if (number == SIGINT)
      callbacks.interrupted();
  }
  // A signal for the whole group may have ended the child first.
  constexpr timespec atOnce = {};
  for (int number; (number = sigtimedwait(&held, nullptr, &atOnce)) > 0;)
    if (isForCommand(number))
      received.insert(number);

  Ending ending{WEXITSTATUS(status)};
  if (int number = WTERMSIG(status); WIFSIGNALED(status))
    ending = {firstSignalStatus + number, number, received.contains(number)};
  ending.hasSurvivors = received.empty() && !awaitOrphans(callbacks);
  return ending;
}
