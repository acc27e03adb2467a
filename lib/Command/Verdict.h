//===- Verdict.h - Sums up a checked command --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMMAND_VERDICT_H
#define TRUCHET_LIB_COMMAND_VERDICT_H

#include "truchet/StandIn/Log.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

namespace truchet::command {

/// Folds the log of a command. Its size does not grow with repeated launches.
class Verdict {
public:
  /// Each finding is printed to `os` the first time that it comes.
  explicit Verdict(llvm::raw_ostream &os) : os(os) {}

  void add(stand_in::Record record);
  void addNotJudged(const llvm::Twine &reason);
  /// To be called when the command has ended.
  void finish();

  emulator::Outcome getOutcome() const;
  /// Whether a record has come since the last call, or a launch is running.
  bool takeActivity();
  bool hasFindings() const { return !findings.empty(); }
  /// `device` is described in words.
  void printSummary(llvm::StringRef device) const;
  llvm::json::Object toJSON() const;

private:
  struct Folded {
    stand_in::LoggedFinding first;
    std::string kernel;
    uint64_t count = 0;
  };
  template <typename T>
  using InOrder = llvm::MapVector<std::string, T, llvm::StringMap<unsigned>>;

  uint64_t countLaunches() const;

  llvm::raw_ostream &os;
  /// By key.
  InOrder<Folded> findings;
  llvm::StringSet<> suppressed;
  /// By kernel.
  InOrder<uint64_t> launches;
  /// By process, the kernel that it is running.
  std::map<int, std::string> running;
  bool hasNews = false;
};

} // namespace truchet::command

#endif // TRUCHET_LIB_COMMAND_VERDICT_H
