//===- Session.h - One process of a checked command -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_STANDIN_DRIVER_SESSION_H
#define TRUCHET_LIB_STANDIN_DRIVER_SESSION_H

#include "truchet/StandIn/Log.h"
#include "truchet/StandIn/Settings.h"
#include "truchet/StandIn/Suppressions.h"

#include <mutex>
#include <set>

namespace truchet::stand_in {

/// Owns the process's emulator, and logs what it does.
class Session final : public emulator::Monitor {
public:
  /// Starts it at the first call. Null outside a command that Truchet runs.
  static Session *get();

  emulator::Emulator &getEmulator() { return *emulator; }
  /// Adds a note to the findings of this thread's next launch.
  static void noteLaunch(emulator::Remark note);
  /// Those since the last call, one of each, as JSON.
  llvm::json::Array takeFindings();

  void run(llvm::StringRef entry, const emulator::LaunchShape &shape,
           llvm::function_ref<emulator::Results()> launch) override;
  void report(const emulator::Finding &finding) override;
  void profiled(emulator::LaunchProfile profile) override;
  bool suppresses(const emulator::Finding &finding) override;

private:
  explicit Session(Settings settings) : settings(std::move(settings)) {}
  llvm::Error start();
  void log(Record record);

  const Settings settings;
  Suppressions suppressions;
  std::unique_ptr<emulator::Emulator> emulator;

  /// The emulator's lock guards the rest, but for the host threads of a launch,
  /// which may each suppress a finding.
  std::mutex suppressedMutex;
  /// Of this launch: the keys of what is suppressed, and the lines of its
  /// races.
  std::set<std::string> suppressed, racingLines;
  /// By key.
  std::map<std::string, LoggedFinding> untaken;
  /// Of the launch that is running.
  std::optional<emulator::LaunchProfile> prediction;
};

} // namespace truchet::stand_in

#endif // TRUCHET_LIB_STANDIN_DRIVER_SESSION_H
