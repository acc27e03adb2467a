//===- ReadStamps.cpp - From clock stamps to a timeline -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Profile/Measurement.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

using namespace llvm;
using namespace truchet;
using namespace truchet::bundle;
using namespace truchet::emulator;

template <typename Record>
static const Record &getRecord(ArrayRef<uint64_t> buffer, uint64_t offset) {
  return *reinterpret_cast<const Record *>(&buffer[offset / sizeof(uint64_t)]);
}

static Location toLocation(const SourceLine &place) {
  return {place.file, place.line};
}

/// The counters wrap, so only differences mean anything.
static int32_t subtract(uint32_t a, uint32_t b) {
  return static_cast<int32_t>(a - b);
}

namespace {
/// The cycles of one role, by file and line.
class LineTotals {
public:
  void add(const StampSite &site, double cycles);
  void moveInto(RoleProfile &role);

private:
  std::map<std::pair<std::string, unsigned>, LineProfile> lines;
};

class StampReader {
public:
  StampReader(const StampedLaunch &launch, ArrayRef<uint64_t> buffer,
              LaunchProfile &profile)
      : launch(launch), buffer(buffer), profile(profile) {}

  void readClocks();
  void readRole(const StampedRole &role);

private:
  SmallVector<const StampLog *> getLogs(const StampedRole &role) const;

  const StampedLaunch &launch;
  ArrayRef<uint64_t> buffer;
  LaunchProfile &profile;
  /// The cycle at which the first role started.
  uint32_t origin = 0;
};
} // namespace

void LineTotals::add(const StampSite &site, double cycles) {
  LineProfile &line = lines[{site.place.file, site.place.line}];
  line.location = toLocation(site.place);
  if (site.awaited.empty()) {
    line.workingCycles += cycles;
    return;
  }
  auto stall = find_if(line.stalls, [&](const Stall &known) {
    return known.awaited == site.awaited;
  });
  if (stall == line.stalls.end())
    stall =
        line.stalls.insert(stall, {.awaited = site.awaited,
                                   .provider = site.provider,
                                   .providedAt = toLocation(site.providedAt),
                                   .action = site.action});
  stall->cycles += cycles;
}

void LineTotals::moveInto(RoleProfile &role) {
  for (LineProfile &line : make_second_range(lines)) {
    stable_sort(line.stalls, [](const Stall &a, const Stall &b) {
      return a.cycles > b.cycles;
    });
    role.lines.push_back(std::move(line));
  }
}

SmallVector<const StampLog *>
StampReader::getLogs(const StampedRole &role) const {
  SmallVector<const StampLog *> logs;
  for (unsigned copy : seq(role.copies))
    logs.push_back(
        &getRecord<StampLog>(buffer, role.firstLog + copy * sizeof(StampLog)));
  return logs;
}

/// The longest log tells the clock best, since the timer moves in steps.
void StampReader::readClocks() {
  origin = getLogs(launch.roles.front()).front()->start.cycle;
  uint32_t cycles = 0, nanoseconds = 0;
  for (const StampedRole &role : launch.roles) {
    for (const StampLog *log : getLogs(role)) {
      if (subtract(log->start.cycle, origin) < 0)
        origin = log->start.cycle;
      if (log->end.cycle - log->start.cycle > cycles) {
        cycles = log->end.cycle - log->start.cycle;
        nanoseconds = log->end.nanosecond - log->start.nanosecond;
      }
    }
  }
  if (!nanoseconds) {
    profile.refusal = "its first CTA ended within one step of the GPU's timer, "
                      "so it is too short to measure";
    return;
  }
  profile.megahertz = 1000.0 * cycles / nanoseconds;
  profile.cycles = profile.microseconds * profile.megahertz;
}

void StampReader::readRole(const StampedRole &role) {
  RoleProfile &result = profile.roles.emplace_back();
  result.name = role.name;
  result.numWarps = role.warps * role.copies;
  LineTotals totals;
  for (auto [copy, log] : enumerate(getLogs(role))) {
    Track &track = profile.timeline.emplace_back();
    track.name = role.copies == 1 ? role.name
                                  : formatv("{0} {1}", role.name, copy).str();
    ArrayRef<Stamp> stamps = ArrayRef(log->stamps).take_while([&](Stamp stamp) {
      return stamp.site > 0 && stamp.site <= launch.sites.size();
    });
    // What follows the last stamp of a full log is not known.
    bool isFull = stamps.size() >= StampLog::capacity - 1;
    if (isFull)
      profile.notes.push_back(formatv("The figures of {0} cover only its first "
                                      "{1} waits.",
                                      track.name, stamps.size() / 2));
    for (auto [index, stamp] : enumerate(stamps.drop_back(isFull))) {
      const StampSite &site = launch.sites[stamp.site - 1];
      uint32_t end =
          index + 1 < stamps.size() ? stamps[index + 1].cycle : log->end.cycle;
      double start = stamp.cycle - origin, cycles = end - stamp.cycle;
      bool isWaiting = !site.awaited.empty();
      track.slices.push_back({start, start + cycles, isWaiting,
                              isWaiting ? site.awaited : "work",
                              toLocation(site.place)});
      totals.add(site, cycles / role.copies);
      result.cycles += cycles / role.copies;
    }
  }
  totals.moveInto(result);
}

LaunchProfile profile::readStamps(const StampedLaunch &launch,
                                  ArrayRef<uint64_t> buffer) {
  LaunchProfile profile;
  profile.name = launch.entry;
  const auto &times = getRecord<LaunchTimes>(buffer, launch.times);
  uint64_t start = ~*max_element(times.startComplements);
  uint64_t end = *max_element(times.ends);
  if (end < start) {
    profile.refusal = "its grid is empty, so it did not run";
    return profile;
  }
  profile.microseconds = profile.low = profile.high = (end - start) / 1000.0;
  StampReader reader(launch, buffer, profile);
  reader.readClocks();
  if (!profile.refusal)
    for (const StampedRole &role : launch.roles)
      reader.readRole(role);
  return profile;
}
