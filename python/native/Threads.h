//===- Threads.h - Work outside the GIL -------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_PYTHON_NATIVE_THREADS_H
#define TRUCHET_PYTHON_NATIVE_THREADS_H

#include "Bindings.h"
#include "truchet/Compiler/Ptxas.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <cxxabi.h>
#include <memory>
#include <mutex>
#include <optional>

namespace truchet::python {

/// Prepares for forks and for the interpreter's exit.
void guardProcess();

[[noreturn]] void sleepUntilExit();

/// Runs code that may take the GIL. An exiting interpreter ends a daemon thread
/// there by unwinding it, which would free Python's objects without the GIL.
template <typename Work>
auto stayingAtExit(Work work) {
  try {
    return work();
  } catch (abi::__forced_unwind &) {
    sleepUntilExit();
  }
}

/// Lets other Python threads go on.
class WithoutGil {
public:
  WithoutGil() : state(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil &) = delete;
  ~WithoutGil();

private:
  PyThreadState *state;
};

/// Takes the GIL back for a while, within a WithoutGil.
void withGil(llvm::function_ref<void()> work);

using ShouldStop = llvm::function_ref<bool()>;

/// Runs `work` without the GIL. It must call its argument many times a second,
/// which runs signal handlers and lets a fork go ahead, and return once that
/// says to stop. The result is the exception that stopped it, if any.
[[nodiscard]] std::exception_ptr
runInterruptibly(llvm::function_ref<void(ShouldStop)> work);

/// Runs `work` on a thread of its own, and waits for it. LLVM cannot be
/// stopped, so an interrupt leaves it behind: it must own all that it uses.
void runAside(std::vector<std::string> sitePackages,
              std::function<void(const Toolkit &)> work);

/// The value that `work` makes in `runAside`, or its error raised as `name`.
template <typename T, typename Work>
T makeAside(const std::vector<std::string> &sitePackages, const char *name,
            Work work) {
  struct Outcome {
    std::optional<T> value;
    std::string failure;
  };
  auto outcome = std::make_shared<Outcome>();
  runAside(sitePackages,
           [outcome, work = std::move(work)](const Toolkit &toolkit) {
             if (llvm::Error error = work(toolkit).moveInto(outcome->value))
               outcome->failure = llvm::toString(std::move(error));
           });
  if (!outcome->value)
    raise(name, outcome->failure);
  return std::move(*outcome->value);
}

/// A recursive lock whose wait can be interrupted. Its methods need the GIL.
class Turn {
public:
  Turn();

  void lock();
  void unlock();
  /// Whether the thread that holds it took it more than once.
  bool isNested() const { return depth > 1; }
  /// Whether a fork or the interpreter's exit has ended the thread that holds
  /// it.
  bool isLost();

private:
  std::recursive_timed_mutex mutex;
  unsigned depth = 0;
  /// The number of forks behind this process when it was last seen to be free.
  unsigned generation;
};

} // namespace truchet::python

#endif // TRUCHET_PYTHON_NATIVE_THREADS_H
