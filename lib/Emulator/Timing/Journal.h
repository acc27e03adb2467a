//===- Journal.h - Why each thing in a replay happened when it did *- C++
//-*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Every time that a replay computes is the latest of some earlier times, plus a
// cost. The journal keeps which one was the latest. Following those links back
// from the end gives the critical path, and the link that ends a wait says what
// was waited for.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_TIMING_JOURNAL_H
#define TRUCHET_LIB_EMULATOR_TIMING_JOURNAL_H

#include "Timing/Gpu.h"

#include <map>

namespace truchet::emulator::timing {

enum class Activity : uint8_t {
  /// A warp issues instructions, or waits its turn to.
  Compute,
  Launch,
  /// From a barrier's last signal until its waiters can know.
  HandOver,
  Fence,
  Multiply,
  /// From an MMA's end until its results can be used.
  MmaLatency,
  SharedAccess,
  TensorMemoryAccess,
  /// Bytes pass TMA, an SM's ports, L2 or DRAM at the rate that there is.
  TmaTransfer,
  InTransfer,
  OutTransfer,
  L2Transfer,
  DramTransfer,
  /// The way to memory and back, for each kind of access.
  CopyLatency,
  LoadLatency,
  StoreLatency,
};
constexpr unsigned numActivities = unsigned(Activity::StoreLatency) + 1;

/// Indices in a recording's `roles` and `lines`.
struct Site {
  uint32_t role = 0, line = 0;
  auto operator<=>(const Site &) const = default;
};

using LinkId = uint32_t;
constexpr LinkId noLink = 0;

/// A time, and the activity that ends then.
struct Moment {
  Cycles time = 0;
  LinkId link = noLink;
};

inline Moment getLater(Moment a, Moment b) { return b.time > a.time ? b : a; }

/// An activity, which starts when its parent ends.
struct Link {
  Cycles end = 0;
  LinkId parent = noLink;
  Site site;
  /// Of a hand-over, the barrier's index in a recording's `names`.
  uint32_t barrier = 0;
  Activity activity = Activity::Launch;
};

/// A place at which a role waits for one thing.
struct WaitKey {
  Site waiter;
  Activity activity;
  uint32_t barrier;
  Site provider;
  /// Of a hand-over, what gave the last signal.
  Activity source;
  auto operator<=>(const WaitKey &) const = default;
};

/// A stretch of a timeline.
struct Interval {
  Cycles start, end;
  uint32_t line;
  /// What a warp waits for, if it does.
  LinkId awaited = noLink;
};

/// What the instructions at one line moved.
struct Traffic {
  double wavefronts = 0, idealWavefronts = 0;
  double sectors = 0, idealSectors = 0;
  /// Those of `sectors` that L1 held already.
  double sectorsInL1 = 0;
  double cacheLines = 0, idealCacheLines = 0;
  double localAccesses = 0;
};

/// All but `links` tell of one run of one cluster, summed over its warps.
struct Journal {
  /// An activity at `site` follows `from`, and lasts until `end`.
  Moment extend(Moment from, Cycles end, Activity activity, Site site,
                uint32_t barrier = 0) {
    if (!isKept)
      return {end};
    links.push_back({end, from.link, site, barrier, activity});
    return {end, LinkId(links.size() - 1)};
  }

  /// A replay that is only asked for a time keeps nothing.
  bool isKept = false;
  std::vector<Link> links = {Link()};
  Cycles start = 0;
  Moment end;

  /// By role, and then by line.
  std::vector<std::vector<Cycles>> working;
  std::map<WaitKey, Cycles> waits;
  /// By line.
  std::vector<Traffic> traffic;

  /// Of each role's busiest warp, and of the units of the first SM.
  std::vector<std::vector<Interval>> roleTimelines;
  std::vector<Interval> mmaTimeline, loadTimeline, storeTimeline;
};

/// A unit that does one thing at a time, in the order of asking.
struct Server {
  /// Returns when the unit has spent `cycles` on what is there at `ready`.
  Moment serve(Journal &journal, Moment ready, Cycles cycles, Site site) {
    Moment start = getLater(ready, free);
    busy += cycles;
    return free = journal.extend(start, start.time + cycles, activity, site);
  }

  Activity activity;
  Moment free = {};
  Cycles busy = 0;
};

} // namespace truchet::emulator::timing

#endif // TRUCHET_LIB_EMULATOR_TIMING_JOURNAL_H
