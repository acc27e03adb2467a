//===- OrderingRules.h - The order of two accesses --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The law of OrderingAnalysis.h, for one pair of accesses. The rules know an
// engine by its row alone.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_DIALECT_ANALYSIS_ORDERINGRULES_H
#define TRUCHET_LIB_DIALECT_ANALYSIS_ORDERINGRULES_H

#include "truchet/Dialect/Analysis/AccessSites.h"
#include "truchet/Dialect/Analysis/RingUses.h"

namespace truchet {

/// An access that has been made, and the steps that it still lacks.
struct OpenAccess {
  const Site *site;
  /// What its stage is now called; null once that is released.
  mlir::Value stage;
  /// The outermost loop that has gone round since.
  mlir::Operation *loop = nullptr;

  /// While in flight, the fewest groups that may have followed it in its queue.
  std::optional<int64_t> age;
  bool unfenced = false;
  bool unsynced = false;

  bool operator==(const OpenAccess &) const = default;
};

/// Why a later access must follow an earlier one.
enum class Hazard : uint8_t {
  None,
  /// It starts the next phase of the mbarrier that the earlier signals.
  Phase,
  /// One of them is an atomic that releases or acquires for the whole role.
  Publication,
  /// They may touch the same element.
  Conflict,
};

/// The steps that follow the wait, if the earlier access still lacks them.
struct Steps {
  bool fence = false;
  bool barrier = false;
};

Hazard findHazard(const OpenAccess &open, const Site &later);
/// `place` is the op before which the steps would stand.
Steps findSteps(Hazard hazard, const OpenAccess &open, const Site &later,
                mlir::Operation *place);

/// Whether `open` fills a stage, so that only the ring's next holder can wait
/// for it.
bool isLeftToNextHolder(const OpenAccess &open);
/// Whether the ring's own barrier waits for `site` when `holding` releases a
/// stage.
bool isCoveredByRelease(const Site &site, const Holding &holding);

} // namespace truchet

#endif // TRUCHET_LIB_DIALECT_ANALYSIS_ORDERINGRULES_H
