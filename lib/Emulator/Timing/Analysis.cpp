//===- Analysis.cpp - Says where a replay's time went ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Timing/Analysis.h"
#include "truchet/Emulator/Awaited.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"

using namespace truchet::emulator;
using namespace truchet::emulator::timing;

/// Smaller steps of the critical path are left out.
static constexpr double leastShownShare = 0.01;

llvm::StringRef timing::getName(Unit unit) {
  static constexpr llvm::StringLiteral names[] = {"tensor cores",
                                                  "schedulers",
                                                  "float pipe",
                                                  "integer pipe",
                                                  "special functions",
                                                  "shared memory",
                                                  "tensor memory",
                                                  "TMA",
                                                  "SM's port in",
                                                  "SM's port out",
                                                  "L2",
                                                  "DRAM"};
  static_assert(std::size(names) == numUnits);
  return names[unsigned(unit)];
}

namespace {
struct Wording {
  /// Who does it, unless a role does.
  llvm::StringRef unit;
  llvm::StringRef verb;
  /// What a warp that waits for it is said to wait for.
  llvm::StringRef awaited;
};
} // namespace

static const Wording &getWording(Activity activity) {
  static constexpr Wording wordings[] = {
      {"", "computes", "another warp"},
      {"GPU", "starts a CTA", "the launch"},
      {"", "hands over", "a barrier"},
      {"", "fences", "a fence"},
      {"tensor cores", "multiply", "tensor cores"},
      {"tensor cores", "deliver results", "tensor cores"},
      {"shared memory", "serves an access", "shared memory"},
      {"tensor memory", "serves an access", "tensor memory"},
      {"TMA", "makes requests", "TMA"},
      {"SM's port in", "moves bytes", "global memory"},
      {"SM's port out", "moves bytes", "global memory"},
      {"L2", "moves bytes", "global memory"},
      {"DRAM", "moves bytes", "global memory"},
      {"global memory", "answers a copy", "global memory"},
      {"global memory", "answers a load", "global memory"},
      {"global memory", "confirms a store", "global memory"},
  };
  static_assert(std::size(wordings) == numActivities);
  return wordings[unsigned(activity)];
}

std::vector<PathLink> timing::findCriticalPath(const Journal &journal) {
  std::vector<PathLink> path;
  Cycles end = journal.end.time, length = end - journal.start;
  for (LinkId id = journal.end.link; id != noLink && end > journal.start;) {
    const Link &link = journal.links[id];
    id = link.parent;
    Cycles start = std::clamp(journal.links[id].end, journal.start, end);
    path.push_back({&link, end - start, (end - start) / length});
    end = start;
  }
  std::reverse(path.begin(), path.end());
  return path;
}

static Stall describeStall(const Recording &recording, const WaitKey &key) {
  Stall stall;
  stall.providedAt = recording.lines[key.provider.line];
  stall.isBarrier = key.activity == Activity::HandOver;
  if (!stall.isBarrier) {
    stall.awaited = getWording(key.activity).awaited;
    return stall;
  }
  stall.awaited = recording.names[key.barrier];
  stall.provider = recording.roles[key.provider.role];
  stall.action = key.source == Activity::CopyLatency ? "fills" : "signals";
  return stall;
}

/// Adds a stall to one that reads the same, if there is one.
static void addStall(std::vector<Stall> &stalls, Stall stall) {
  auto getKey = [](const Stall &each) {
    return std::tie(each.awaited, each.provider, each.providedAt.file,
                    each.providedAt.line);
  };
  for (Stall &each : stalls)
    if (getKey(each) == getKey(stall)) {
      each.cycles += stall.cycles;
      return;
    }
  stalls.push_back(std::move(stall));
}

std::vector<RoleProfile> timing::describeRoles(const Evidence &evidence) {
  const Recording &recording = evidence.recording;
  const ClusterTrace &trace = evidence.grid.getMainTrace();
  double coverage = getCoverage(trace);
  std::vector<RoleProfile> roles;
  for (auto [index, name] : llvm::enumerate(recording.roles)) {
    unsigned numWarps = llvm::count_if(
        trace.warps, [&](const WarpTrace &warp) { return warp.role == index; });
    if (!numWarps)
      continue;
    unsigned numBusy = llvm::count_if(trace.warps, [&](const WarpTrace &warp) {
      return warp.role == index && !warp.isIdle;
    });
    double scale = 1 / (numBusy * coverage);
    std::vector<LineProfile> lines;
    for (auto [location, working] :
         llvm::zip_equal(recording.lines, evidence.journal.working[index]))
      lines.push_back({location, working * scale, {}});
    for (const auto &[key, cycles] : evidence.journal.waits) {
      if (key.waiter.role != index)
        continue;
      Stall stall = describeStall(recording, key);
      stall.cycles = cycles * scale;
      addStall(lines[key.waiter.line].stalls, std::move(stall));
    }

    RoleProfile &role = roles.emplace_back();
    role.name = name;
    role.numWarps = llvm::divideCeil(numWarps, evidence.grid.getClusterSize());
    for (LineProfile &line : lines) {
      if (!line.workingCycles && line.stalls.empty())
        continue;
      llvm::stable_sort(line.stalls, [](const Stall &a, const Stall &b) {
        return a.cycles > b.cycles;
      });
      role.cycles += line.workingCycles;
      for (const Stall &stall : line.stalls)
        role.cycles += stall.cycles;
      role.lines.push_back(std::move(line));
    }
    llvm::stable_sort(role.lines,
                      [](const LineProfile &a, const LineProfile &b) {
                        return std::tie(a.location.file, a.location.line) <
                               std::tie(b.location.file, b.location.line);
                      });
  }
  return roles;
}

std::vector<PathStep> timing::describePath(const Evidence &evidence) {
  const Recording &recording = evidence.recording;
  // Steps are listed as they first occur from the middle on, where the loop is
  // steady. Those that only occur before come last.
  std::vector<PathLink> path = evidence.path;
  Cycles middle = (evidence.journal.start + evidence.journal.end.time) / 2;
  std::rotate(
      path.begin(),
      llvm::find_if(
          path, [&](const PathLink &each) { return each.link->end >= middle; }),
      path.end());

  using Key = std::tuple<Activity, Site, uint32_t>;
  llvm::MapVector<Key, double, std::map<Key, unsigned>> shares;
  for (const PathLink &each : path)
    shares[{each.link->activity, each.link->site, each.link->barrier}] +=
        each.share;

  std::vector<PathStep> steps;
  for (const auto &[key, share] : shares) {
    if (share < leastShownShare)
      continue;
    auto [activity, site, barrier] = key;
    const Wording &wording = getWording(activity);
    PathStep &step = steps.emplace_back();
    step.track =
        wording.unit.empty() ? recording.roles[site.role] : wording.unit.str();
    if (activity != Activity::Launch)
      step.location = recording.lines[site.line];
    step.activity = wording.verb;
    if (activity == Activity::HandOver)
      step.activity += recording.names[barrier] == awaitedTurn
                           ? " its turn"
                           : " '" + recording.names[barrier] + "'";
    step.share = share;
  }
  return steps;
}

std::vector<Track> timing::describeTimeline(const Evidence &evidence) {
  const Recording &recording = evidence.recording;
  const Journal &journal = evidence.journal;
  std::vector<Track> tracks;
  auto addTrack = [&](llvm::StringRef name, bool isUnit, llvm::StringRef work,
                      llvm::ArrayRef<Interval> intervals) {
    if (intervals.empty())
      return;
    Track &track = tracks.emplace_back(Track{name.str(), isUnit, {}});
    for (const Interval &interval : intervals) {
      const Link &link = journal.links[interval.awaited];
      bool isWaiting = interval.awaited != noLink;
      llvm::StringRef what =
          isWaiting ? getWording(link.activity).awaited : work;
      if (link.activity == Activity::HandOver)
        what = recording.names[link.barrier];
      track.slices.push_back({interval.start - journal.start,
                              interval.end - journal.start, isWaiting,
                              what.str(), recording.lines[interval.line]});
    }
  };
  for (auto [name, intervals] :
       llvm::zip_equal(recording.roles, journal.roleTimelines))
    addTrack(name, /*isUnit=*/false, "work", intervals);
  addTrack("TMA loads", /*isUnit=*/true, "load", journal.loadTimeline);
  addTrack("tensor cores", /*isUnit=*/true, "mma", journal.mmaTimeline);
  addTrack("TMA stores", /*isUnit=*/true, "store", journal.storeTimeline);
  return tracks;
}
