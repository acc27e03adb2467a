//===- Watch.cpp - Looks out for an interrupt -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine/Watch.h"
#include "truchet/Emulator/ProgressLine.h"

#include <utility>

using namespace truchet::emulator;
using std::chrono::steady_clock;

static thread_local llvm::function_ref<bool()> currentQuestion;
static thread_local Watch *currentWatch = nullptr;

InterruptScope::InterruptScope(llvm::function_ref<bool()> shouldStop)
    : outer(std::exchange(currentQuestion, shouldStop)) {}

InterruptScope::~InterruptScope() { currentQuestion = outer; }

Watch::Watch(std::atomic<bool> &interrupted)
    : interrupted(interrupted), due(steady_clock::now() + period),
      outer(std::exchange(currentWatch, this)) {}

Watch::~Watch() { currentWatch = outer; }

bool Watch::isInterrupted() {
  // Long work comes here many times a second.
  ProgressLine::refresh();
  Watch &watch = *currentWatch;
  if (currentQuestion && !watch.interrupted &&
      steady_clock::now() >= watch.due) {
    watch.interrupted = currentQuestion();
    watch.due = steady_clock::now() + period;
  }
  return watch.interrupted;
}
