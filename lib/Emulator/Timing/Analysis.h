//===- Analysis.h - Says where a replay's time went -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_ANALYSIS_H
#define TRUCHET_LIB_EMULATOR_TIMING_ANALYSIS_H

#include "Timing/Grid.h"

namespace truchet::emulator::timing {

/// A link of the critical path, with the share of the path that it takes.
struct PathLink {
  const Link *link;
  Cycles cycles;
  double share;
};

/// All that is known of a launch once it has been replayed.
struct Evidence {
  const Recording &recording;
  const Gpu &gpu;
  const Grid &grid;
  const GridTime &time;
  const Journal &journal;
  /// From the run's start to its end.
  std::vector<PathLink> path;
  /// The share of each unit's peak, over the whole launch.
  PerUnit shares;
};

llvm::StringRef getName(Unit unit);
std::vector<PathLink> findCriticalPath(const Journal &journal);

// Analysis.cpp
std::vector<RoleProfile> describeRoles(const Evidence &evidence);
std::vector<PathStep> describePath(const Evidence &evidence);
std::vector<Track> describeTimeline(const Evidence &evidence);

// Diagnoses.cpp
std::vector<Diagnosis> diagnose(const Evidence &evidence);
std::string describeBound(const Evidence &evidence);

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_ANALYSIS_H
