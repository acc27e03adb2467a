//===- Verdict.cpp - Sums up a checked command ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Verdict.h"

#include "llvm/Support/FormatVariadic.h"

#include <csignal>

using namespace llvm;
using namespace truchet;
using namespace truchet::command;
using emulator::Outcome;
using stand_in::Record;

static std::string describeCutShort(StringRef kernel) {
  return ("a launch of '" + kernel + "' had not ended when its process did")
      .str();
}

void Verdict::add(Record record) {
  hasNews = true;
  if (record.event == Record::Event::LaunchBegan) {
    ++launches[record.kernel];
    // The process may have become another program in mid-launch.
    std::string unended = std::exchange(running[record.process], record.kernel);
    if (!unended.empty())
      addNotJudged(describeCutShort(unended));
  } else if (record.event == Record::Event::LaunchEnded) {
    running.erase(record.process);
  }
  suppressed.insert_range(record.suppressed);
  for (stand_in::LoggedFinding &finding : record.findings) {
    Folded &folded = findings[finding.key];
    if (folded.count++)
      continue;
    os << finding.text;
    folded.first = std::move(finding);
    folded.kernel = record.kernel;
  }
}

void Verdict::addNotJudged(const Twine &reason) {
  emulator::Finding finding{.kind = emulator::FindingKind::Limit,
                            .primary = {{}, reason.str()}};
  add({.findings = {{.key = reason.str(),
                     .text = ("truchet: error: " + reason + "\n").str(),
                     .isNotJudged = true,
                     .details = finding.toJSON()}}});
}

void Verdict::finish() {
  for (const auto &[process, kernel] : std::exchange(running, {}))
    addNotJudged(describeCutShort(kernel));
}

bool Verdict::takeActivity() {
  return std::exchange(hasNews, false) ||
         any_of(make_first_range(running),
                [](int process) { return kill(process, 0) == 0; });
}

Outcome Verdict::getOutcome() const {
  Outcome outcome = Outcome::Clean;
  for (const auto &[key, folded] : findings) {
    if (folded.first.isFault)
      return Outcome::Faulty;
    if (folded.first.isNotJudged)
      outcome = Outcome::NotModelled;
  }
  return outcome;
}

uint64_t Verdict::countLaunches() const {
  return sum_of(make_second_range(launches), uint64_t(0));
}

static std::string plural(uint64_t count, StringRef one, StringRef several) {
  return formatv("{0} {1}", count, count == 1 ? one : several);
}

void Verdict::printSummary(StringRef device) const {
  uint64_t errors = 0, warnings = 0, notJudged = 0, repeats = 0;
  for (const auto &[key, folded] : findings) {
    ++(folded.first.isFault       ? errors
       : folded.first.isNotJudged ? notJudged
                                  : warnings);
    repeats += folded.count - 1;
  }
  std::string line;
  raw_string_ostream text(line);
  text << "truchet: ";
  if (launches.empty())
    text << "no kernel was launched";
  else
    text << plural(countLaunches(), "launch", "launches") << " of "
         << plural(launches.size(), "kernel", "kernels");
  text << " on " << device << ": " << plural(errors, "error", "errors");
  if (warnings)
    text << ", " << plural(warnings, "warning", "warnings");
  if (notJudged)
    text << ", " << notJudged << " not judged";
  if (repeats)
    text << ", " << plural(repeats, "repeat", "repeats") << " not shown";
  if (!suppressed.empty())
    text << ", " << suppressed.size() << " suppressed";
  os << line + "\n";
}

json::Object Verdict::toJSON() const {
  json::Array findingArray, kernelArray;
  for (const auto &[key, folded] : findings) {
    json::Object finding = *folded.first.details.getAsObject();
    finding["kernel"] = folded.kernel;
    finding["count"] = folded.count;
    findingArray.push_back(std::move(finding));
  }
  for (const auto &[name, count] : launches)
    kernelArray.push_back(json::Object{{"name", name}, {"launches", count}});
  Outcome outcome = getOutcome();
  return json::Object{{"outcome", outcome == Outcome::Clean ? "clean"
                                  : outcome == Outcome::Faulty
                                      ? "faulty"
                                      : "not-modelled"},
                      {"findings", std::move(findingArray)},
                      {"suppressed", suppressed.size()},
                      {"kernels", std::move(kernelArray)}};
}
