//===- ProgramProfile.h - Sums up a profiled command ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_COMMAND_PROGRAMPROFILE_H
#define TRUCHET_LIB_COMMAND_PROGRAMPROFILE_H

#include "truchet/Profile/Profile.h"
#include "truchet/StandIn/Log.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringMap.h"

namespace truchet::command {

/// Gathers the profiles in the log of a command.
class ProgramProfile {
public:
  explicit ProgramProfile(std::string gpu) : gpu(std::move(gpu)) {}

  /// Takes the record's profile, if it has one.
  void add(stand_in::Record &record);

  bool hasRefusals() const;
  /// Prints each kernel's longest launch in full, and then a table of all.
  void print(llvm::raw_ostream &os) const;
  std::string toJSON() const;
  /// Nothing can be added afterwards.
  std::string takeTrace();

private:
  /// The launches of one kernel.
  struct Totals {
    uint64_t launches = 0, refusals = 0;
    double microseconds = 0;
    /// The time and the text of the longest, and the text of a refused one.
    double longest = -1;
    std::string text, refusal;
  };

  std::string gpu;
  llvm::json::Array launches;
  llvm::MapVector<std::string, Totals, llvm::StringMap<unsigned>> kernels;
  std::string trace;
  llvm::raw_string_ostream traceStream{trace};
  std::optional<profile::TraceWriter> traceWriter{std::in_place, traceStream};
};

} // namespace truchet::command

#endif // TRUCHET_LIB_COMMAND_PROGRAMPROFILE_H
