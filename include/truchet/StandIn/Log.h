//===- Log.h - What a command's processes tell ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The log is a file with a record on each line, in JSON. The command's
// processes append to it, and `truchet` follows it. So a finding counts even if
// its process crashes, or has its output captured.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_STANDIN_LOG_H
#define TRUCHET_STANDIN_LOG_H

#include "truchet/Emulator/Emulator.h"

#include "llvm/Support/FileSystem.h"

namespace truchet::stand_in {

struct LoggedFinding {
  /// The same for the repeats of a finding.
  std::string key;
  /// As it is printed.
  std::string text;
  /// A fault of the program, which is neither a warning nor a lack of ours.
  bool isFault = false;
  bool isNotJudged = false;
  /// As `truchet check --json` gives it.
  llvm::json::Value details = nullptr;
};

/// The profile of a launch, in each of the forms that `truchet` passes on.
struct LoggedProfile {
  llvm::json::Object launch;
  std::string text;
  llvm::json::Array traceEvents;
};

struct Record {
  enum class Event : uint8_t {
    LaunchBegan,
    LaunchEnded,
    /// Something was found outside a launch.
    Report,
  };

  Event event = Event::Report;
  int process = 0;
  /// For a launch, the kernel's name as its source spells it, and the shape.
  std::string kernel;
  emulator::LaunchShape shape;
  std::vector<LoggedFinding> findings;
  /// The keys of the findings that were suppressed.
  std::vector<std::string> suppressed;
  std::optional<LoggedProfile> profile;
};

llvm::Error appendRecord(llvm::StringRef path, const Record &record);

/// Reads a log while it grows.
class LogReader {
public:
  /// Creates the log.
  static llvm::Expected<std::unique_ptr<LogReader>>
  create(llvm::StringRef path);
  LogReader(const LogReader &) = delete;
  ~LogReader();

  /// Visits the whole records that are new, and frees their room on disk.
  llvm::Error readMore(llvm::function_ref<void(Record)> visit);

private:
  explicit LogReader(int file) : file(file) {}

  int file;
  uint64_t offset = 0;
  /// The start of a record whose end has not been read.
  std::string partial;
};

} // namespace truchet::stand_in

#endif // TRUCHET_STANDIN_LOG_H
