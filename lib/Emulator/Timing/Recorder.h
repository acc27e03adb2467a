//===- Recorder.h - Writes down what a cluster does -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_RECORDER_H
#define TRUCHET_LIB_EMULATOR_TIMING_RECORDER_H

#include "Machine/Cluster.h"
#include "Timing/PathFinder.h"
#include "Timing/Recording.h"
#include "Timing/Slice.h"

#include "llvm/ADT/DenseSet.h"

namespace truchet::emulator::timing {

/// A warp's run in the terms of the PTX.
struct WarpLog {
  std::vector<Sighting> sightings;
  /// Of each sighting, the index of its first event.
  std::vector<uint32_t> firstEvents;
  std::vector<Event> events;
  uint64_t work = 0;
  bool hasExited = false;

  llvm::ArrayRef<Event> getEvents(size_t sighting) const {
    size_t end = sighting + 1 < firstEvents.size() ? firstEvents[sighting + 1]
                                                   : events.size();
    return llvm::ArrayRef(events).take_front(end).drop_front(
        firstEvents[sighting]);
  }
};

struct ClusterLog {
  Outline outline;
  /// By their index in the cluster.
  std::vector<WarpLog> warps;
  /// Their names are indices in `names`.
  std::vector<Phase> phases;
  std::vector<std::string> names;
  /// Their progress is the work so far, and not yet a part of the whole.
  std::vector<Touch> touches;
  llvm::DenseSet<const Region *> regions;
  unsigned tensorColumns = 0;
  /// What emulating it took, in the units of `Cluster::work`.
  uint64_t effort = 0;
  bool isCut = false;
};

/// What to write down, besides the outline.
struct LogRequest {
  static constexpr uint64_t unlimited = ~uint64_t(0);

  /// The landmarks, by address. Null if no sightings or events are wanted.
  const llvm::BitVector *landmarks = nullptr;
  size_t maxTouches = 0;
  /// The cluster is halted at either, or when it has made `maxTouches`.
  uint64_t maxWork = unlimited, maxEffort = unlimited;
};

/// Where a recording puts an allocation. A host's array keeps its misalignment
/// in the emulator, but its copy on a GPU would have none.
uint64_t getAlignedBase(const Region &region);

/// The cluster must be running the slice's program.
std::unique_ptr<Observer> makeRecorder(Cluster &cluster, const Slice &slice,
                                       const LogRequest &request,
                                       ClusterLog &log);

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_RECORDER_H
