//===- ProgramProfile.cpp - Sums up a profiled command --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ProgramProfile.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::command;

void ProgramProfile::add(stand_in::Record &record) {
  if (record.event != stand_in::Record::Event::LaunchEnded)
    return;
  // Only a finding, which is reported as such, leaves a launch without one.
  if (!record.profile) {
    std::string reason = "the launch ended early";
    record.profile = {
        .launch = json::Object{{"name", record.kernel}, {"refused", reason}},
        .text = record.kernel + ": refused: " + reason + "\n"};
  }
  auto &[launch, text, events] = *record.profile;
  Totals &totals = kernels[record.kernel];
  ++totals.launches;
  if (std::optional<double> microseconds = launch.getNumber("microseconds")) {
    totals.microseconds += *microseconds;
    if (*microseconds > totals.longest) {
      totals.longest = *microseconds;
      totals.text = std::move(text);
    }
    traceWriter->addLaunch(std::move(events), *microseconds);
  } else if (!totals.refusals++) {
    totals.refusal = std::move(text);
  }
  launches.push_back(std::move(launch));
}

bool ProgramProfile::hasRefusals() const {
  return any_of(make_second_range(kernels),
                [](const Totals &totals) { return totals.refusals > 0; });
}

void ProgramProfile::print(raw_ostream &os) const {
  if (kernels.empty()) {
    os << "truchet: no kernel was launched\n";
    return;
  }
  for (const Totals &totals : make_second_range(kernels))
    os << "\n" << totals.text << totals.refusal;
  os << "\ntruchet: predicted for the " << StringRef(gpu).upper()
     << "; above is each kernel's longest launch\n"
     << "  launches  refused  us in all  kernel\n";
  for (const auto &[name, totals] : kernels)
    os << formatv("  {0,8}  {1,7}  {2,9:F1}  {3}\n", totals.launches,
                  totals.refusals, totals.microseconds, name);
}

std::string ProgramProfile::toJSON() const {
  json::Value whole =
      json::Object{{"gpu", gpu}, {"launches", json::Array(launches)}};
  return formatv("{0:2}\n", whole);
}

std::string ProgramProfile::takeTrace() {
  traceWriter.reset();
  return std::move(trace) + "\n";
}
