//===- ProgressLine.cpp - Shows how far a long launch is ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The line is drawn with carriage returns and spaces, which every terminal
// understands.
//
//===----------------------------------------------------------------------===//

#include "truchet/Emulator/ProgressLine.h"

#include <tuple>
#include <unistd.h>
#include <utility>

using namespace truchet::emulator;
using namespace std::chrono_literals;

static constexpr auto delay = 1s;
static constexpr auto period = 200ms;

static thread_local ProgressLine *current = nullptr;

/// A job in the background would draw over the shell's prompt.
static bool ownsTerminal() {
  if (!isatty(STDERR_FILENO))
    return false;
  pid_t foreground = tcgetpgrp(STDERR_FILENO);
  return foreground <= 0 || foreground == getpgrp();
}

/// Not llvm::errs(), for which a terminal that has gone away is a fatal error.
static void writeToTerminal(llvm::StringRef text) {
  std::ignore = write(STDERR_FILENO, text.data(), text.size());
}

ProgressLine::ProgressLine(llvm::StringRef kernel)
    : kernel(kernel), start(Clock::now()), due(start + delay),
      outer(std::exchange(current, this)) {}

ProgressLine::~ProgressLine() {
  erase();
  current = outer;
}

std::string ProgressLine::describe(Clock::time_point now) const {
  // A line that wraps cannot be redrawn, and a C++ kernel's name can be long.
  constexpr size_t maxName = 24;
  std::string text = "truchet: " + kernel.take_front(maxName).str();
  text += (kernel.size() > maxName ? "...: " : ": ") + stage;
  if (fraction > 0)
    text += ", " + std::to_string(static_cast<int>(100 * fraction)) + "%";
  return text + ", " + std::to_string((now - start) / 1s) + " s";
}

void ProgressLine::report(llvm::StringRef stage, double fraction) {
  if (!current)
    return;
  current->stage = stage;
  current->fraction = fraction;
  refresh();
}

void ProgressLine::refresh() {
  if (!current || current->stage.empty())
    return;
  Clock::time_point now = Clock::now();
  if (now < current->due)
    return;
  current->due = now + period;
  if (!ownsTerminal())
    return;
  std::string text = current->describe(now);
  current->width = std::max(current->width, text.size());
  text.resize(current->width, ' ');
  writeToTerminal("\r" + text);
}

void ProgressLine::erase() {
  if (!current)
    return;
  if (size_t width = std::exchange(current->width, 0); width && ownsTerminal())
    writeToTerminal("\r" + std::string(width, ' ') + "\r");
}
