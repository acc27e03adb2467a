//===- Settings.h - What a command's processes are told ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// `truchet check -- COMMAND` preloads stand-ins for libcuda and libcudart into
// the command. Its processes inherit the settings in their environment, and
// share a private folder with the `truchet` that started them.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_STANDIN_SETTINGS_H
#define TRUCHET_STANDIN_SETTINGS_H

#include "truchet/Emulator/Emulator.h"

#include <map>

namespace truchet::stand_in {

struct Settings {
  /// Empty outside a command that Truchet runs.
  static std::optional<Settings> fromEnvironment();
  std::map<std::string, std::string> toEnvironment() const;

  /// Every process appends its records to this file.
  std::string getLogPath() const { return folder + "/log"; }
  std::string getSuppressionsPath() const { return folder + "/suppressions"; }
  /// Grows with each Ctrl-C.
  std::string getInterruptsPath() const { return folder + "/interrupts"; }

  std::string folder;
  /// The folder whose sitecustomize.py adapts Python's libraries.
  std::string hooks;
  /// Those that the command line can set.
  emulator::Options options;
  /// Whether an autotuner runs all its configurations.
  bool runsEveryConfig = false;
  /// The GPU for which each launch's time is predicted, if any.
  std::string gpu;
  /// For that, the folders where NVIDIA's wheels may be, one a line.
  std::string sitePackages;
  bool logsTimelines = false;
};

} // namespace truchet::stand_in

#endif // TRUCHET_STANDIN_SETTINGS_H
