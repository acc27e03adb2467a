//===- Text.cpp - A profile as text ---------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Wording.h"
#include "truchet/Emulator/Awaited.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::emulator;
using namespace truchet::profile;

/// Roles, lines, waits and units below this share are left to the JSON.
static constexpr double leastShare = 0.01;
/// The characters of a bar at 100%.
static constexpr int barWidth = 40;

static void printSummary(raw_ostream &os, const LaunchProfile &launch) {
  if (!launch.bound.empty())
    os << "  " << launch.bound << "\n";
  os << formatv("  {0:N} cycles at {1:F0} MHz", std::llround(launch.cycles),
                launch.megahertz);
  if (launch.tensorFlops > 0)
    os << formatv(", and {0:F0} TFLOP/s",
                  launch.tensorFlops / launch.microseconds / 1e6);
  os << ".\n";
  if (!launch.ctas)
    return;
  os << formatv("  {0} CTA{1}, at most {2} on an SM, in {3:F2} waves.\n",
                launch.ctas, launch.ctas == 1 ? "" : "s", launch.ctasPerSm,
                launch.waves);
  os << formatv("  The floor is {0} us: {1} for the FLOPs, and {2} for the "
                "bytes of DRAM.\n",
                formatMicroseconds(launch.floorMicroseconds),
                formatMicroseconds(launch.flopsFloorMicroseconds),
                formatMicroseconds(launch.bytesFloorMicroseconds));
}

static void printDiagnoses(raw_ostream &os, ArrayRef<Diagnosis> diagnoses) {
  if (!diagnoses.empty())
    os << "\nWhat costs time\n";
  for (const Diagnosis &diagnosis : diagnoses) {
    os << "  ";
    if (const Location &place = diagnosis.location; !place.file.empty())
      os << place.file << ":" << place.line << ": ";
    os << diagnosis.kind << ": " << diagnosis.message << " (about "
       << formatShare(diagnosis.share) << " of the time)\n";
  }
}

static void printUnits(raw_ostream &os, const LaunchProfile &launch) {
  StringRef title = "\nShare of each unit's peak\n";
  for (const auto &[unit, share] : launch.units) {
    if (share < leastShare)
      continue;
    std::string bar(std::ceil(barWidth * std::min(share, 1.0)), '#');
    os << std::exchange(title, "")
       << formatv("  {0,-17}  {1,4}  {2}\n", describeUnit(unit),
                  formatShare(share), bar);
  }
}

namespace {
/// A row of a role's table.
struct Row {
  std::string place;
  double working = 0, waiting = 0;
};

struct WaitAtLine {
  const Stall *wait;
  const LineProfile *line;
};
} // namespace

static void printLines(raw_ostream &os, const RoleProfile &role,
                       const Places &places) {
  std::vector<Row> rows;
  Row rest = {"(others)"}, total = {"(total)"};
  for (const LineProfile &line : role.lines) {
    Row row = {places.spell(line.location), line.workingCycles / role.cycles,
               sumWaits(line) / role.cycles};
    total.working += row.working;
    total.waiting += row.waiting;
    if (row.working + row.waiting >= leastShare) {
      rows.push_back(std::move(row));
    } else {
      rest.working += row.working;
      rest.waiting += row.waiting;
    }
  }
  if (rest.working + rest.waiting >= leastShare)
    rows.push_back(std::move(rest));
  rows.push_back(std::move(total));

  size_t width = 0;
  for (const Row &row : rows)
    width = std::max(width, row.place.size());
  os << "  " << left_justify("line", width) << "  working  waiting\n";
  for (const Row &row : rows)
    os << "  " << left_justify(row.place, width)
       << formatv("  {0,7}  {1,7}\n", formatShare(row.working),
                  formatShare(row.waiting));
}

static void printWaits(raw_ostream &os, const RoleProfile &role,
                       const Places &places) {
  std::vector<WaitAtLine> waits;
  for (const LineProfile &line : role.lines)
    for (const Stall &wait : line.stalls)
      if (wait.cycles >= leastShare * role.cycles)
        waits.push_back({&wait, &line});
  stable_sort(waits, [](WaitAtLine a, WaitAtLine b) {
    return a.wait->cycles > b.wait->cycles;
  });
  for (auto [wait, line] : waits)
    os << "  " << describe(*wait, *line, role, places) << "\n";
}

static void printRole(raw_ostream &os, const RoleProfile &role,
                      const Places &places) {
  os << formatv("\nRole {0}: {1} warp{2}, {3:N} cycles\n", role.name,
                role.numWarps, role.numWarps == 1 ? "" : "s",
                std::llround(role.cycles));
  printLines(os, role, places);
  printWaits(os, role, places);
}

static void printPath(raw_ostream &os, ArrayRef<PathStep> path,
                      const Places &places) {
  if (!path.empty())
    os << "\nCritical path through the steady loop\n";
  for (const PathStep &step : path) {
    os << formatv("  {0,4}  {1} {2}", formatShare(step.share),
                  describeUnit(step.track), step.activity);
    if (!step.location.file.empty())
      os << " at " << places.spell(step.location);
    os << "\n";
  }
}

static void printDetails(raw_ostream &os, const LaunchProfile &launch) {
  Places places(launch);
  printSummary(os, launch);
  printDiagnoses(os, launch.diagnoses);
  printUnits(os, launch);
  // Warps that only fill up a warpgroup end at once.
  double longest = 0;
  for (const RoleProfile &role : launch.roles)
    longest = std::max(longest, role.cycles);
  for (const RoleProfile &role : launch.roles)
    if (role.cycles > leastShare * longest)
      printRole(os, role, places);
  printPath(os, launch.criticalPath, places);
  if (!launch.notes.empty())
    os << "\nNotes\n";
  for (const std::string &note : launch.notes)
    os << "  " << note << "\n";
}

void Profile::print(raw_ostream &os) const {
  if (launches.empty())
    os << "Nothing was launched.\n";
  double total = 0;
  bool isComplete = true;
  for (auto [index, launch] : enumerate(launches)) {
    os << (index ? "\n" : "") << getHeadline(launch, *this) << "\n";
    if (!launch.refusal)
      printDetails(os, launch);
    total += launch.microseconds;
    isComplete &= !launch.refusal;
  }
  if (launches.size() > 1 && isComplete)
    os << formatv("\nAll {0} launches: {1} us {2}\n", launches.size(),
                  formatMicroseconds(total), getName(source));
}

std::string Profile::getText() const {
  std::string text;
  raw_string_ostream os(text);
  print(os);
  return text;
}
