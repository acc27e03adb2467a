//===- Threads.cpp - Work outside the GIL ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Threads.h"

#include <atomic>
#include <future>
#include <pthread.h>
#include <thread>
#include <unistd.h>

namespace nb = nanobind;
using namespace truchet;
using namespace truchet::python;
using namespace std::chrono_literals;

static constexpr auto pollPeriod = 50ms;

//===----------------------------------------------------------------------===//
// Forks
//===----------------------------------------------------------------------===//

// A busy thread may hold a lock of LLVM's or be initializing a static, which a
// child would wait on for ever. So a fork waits until no other thread is busy.
static std::atomic<unsigned> busyThreads, pendingForks, forksBehind;
static thread_local bool isBusy = false;

static void setBusy(bool busy) {
  if (std::exchange(isBusy, busy) == busy)
    return;
  if (!busy) {
    --busyThreads;
    return;
  }
  for (++busyThreads; pendingForks; ++busyThreads) {
    --busyThreads;
    std::this_thread::sleep_for(1ms);
  }
}

namespace {
class BusyScope {
public:
  explicit BusyScope(bool busy) { setBusy(busy); }
  BusyScope(const BusyScope &) = delete;
  ~BusyScope() { setBusy(wasBusy); }

private:
  bool wasBusy = isBusy;
};
} // namespace

static void prepareFork() {
  ++pendingForks;
  while (busyThreads > unsigned(isBusy))
    std::this_thread::sleep_for(1ms);
}

static void resumeParent() { --pendingForks; }

static void startChild() {
  pendingForks = 0;
  busyThreads = isBusy;
  ++forksBehind;
}

void python::guardProcess() {
  pthread_atfork(prepareFork, resumeParent, startChild);
  // The unwinding that ends a daemon thread is no C++ exception, so it is null.
  nb::register_exception_translator(
      [](const std::exception_ptr &exception, void *) {
        if (!exception)
          sleepUntilExit();
        std::rethrow_exception(exception);
      });
}

//===----------------------------------------------------------------------===//
// The GIL
//===----------------------------------------------------------------------===//

void python::sleepUntilExit() {
  while (true)
    pause();
}

WithoutGil::~WithoutGil() {
  stayingAtExit([&] { PyEval_RestoreThread(state); });
}

void python::withGil(llvm::function_ref<void()> work) {
  // A forking thread holds the GIL while it waits.
  BusyScope idle(false);
  PyThreadState *state = PyGILState_GetThisThreadState();
  if (!state)
    sleepUntilExit();
  stayingAtExit([&] {
    PyEval_RestoreThread(state);
    work();
  });
  PyEval_SaveThread();
}

//===----------------------------------------------------------------------===//
// Interrupts
//===----------------------------------------------------------------------===//

/// What a signal handler raises, or the cancellation of this thread's work.
static std::exception_ptr pollPython() {
  static nb::handle checkCancellation;
  try {
    stayingAtExit([] {
      if (PyErr_CheckSignals())
        throw nb::python_error();
      if (!checkCancellation)
        checkCancellation =
            nb::getattr(nb::module_::import_("truchet._threads"),
                        "check_cancellation")
                .release();
      checkCancellation();
    });
  } catch (const nb::python_error &) {
    return std::current_exception();
  }
  return nullptr;
}

std::exception_ptr
python::runInterruptibly(llvm::function_ref<void(ShouldStop)> work) {
  std::exception_ptr interrupt;
  WithoutGil released;
  BusyScope busy(true);
  work([&] {
    if (!interrupt)
      withGil([&] { interrupt = pollPython(); });
    return bool(interrupt);
  });
  return interrupt;
}

/// Calls `waitBriefly` without the GIL until it succeeds or is interrupted.
static std::exception_ptr waitFor(llvm::function_ref<bool()> waitBriefly) {
  while (true) {
    if (WithoutGil released; waitBriefly())
      return nullptr;
    if (std::exception_ptr interrupt = pollPython())
      return interrupt;
  }
}

/// Not a std::thread, whose stack is only 2 MiB where the limit is lifted.
static void startDetached(std::packaged_task<void()> work) {
  constexpr size_t stackBytes = 64 << 20;
  using Task = decltype(work);
  auto run = [](void *task) -> void * {
    (*std::unique_ptr<Task>(static_cast<Task *>(task)))();
    return nullptr;
  };
  auto task = std::make_unique<Task>(std::move(work));
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread;
  int failure = pthread_create(&thread, &attributes, run, task.get());
  pthread_attr_destroy(&attributes);
  if (failure)
    raise("RuntimeError", "cannot start a thread to compile on");
  std::ignore = task.release();
}

void python::runAside(std::vector<std::string> sitePackages,
                      std::function<void(const Toolkit &)> work) {
  auto abandoned = std::make_shared<std::atomic<bool>>(false);
  Toolkit toolkit(std::move(sitePackages), [abandoned] {
    BusyScope letForksPass(false);
    return abandoned->load();
  });
  std::packaged_task<void()> task([toolkit, work = std::move(work)] {
    BusyScope busy(true);
    work(toolkit);
  });
  std::future<void> done = task.get_future();
  startDetached(std::move(task));
  std::exception_ptr interrupt = waitFor(
      [&] { return done.wait_for(pollPeriod) == std::future_status::ready; });
  if (!interrupt)
    return done.get();
  *abandoned = true;
  // Time to end a tool and remove its files, since the process may now exit.
  done.wait_for(2 * pollPeriod);
  std::rethrow_exception(interrupt);
}

Turn::Turn() : generation(forksBehind) {}

void Turn::lock() {
  if (!mutex.try_lock())
    if (std::exception_ptr interrupt =
            waitFor([&] { return mutex.try_lock_for(pollPeriod); }))
      std::rethrow_exception(interrupt);
  ++depth;
}

void Turn::unlock() {
  --depth;
  mutex.unlock();
}

bool Turn::isLost() {
  if (generation == forksBehind && Py_IsInitialized())
    return false;
  if (!mutex.try_lock())
    return true;
  mutex.unlock();
  generation = forksBehind;
  return false;
}
