//===- Json.cpp - A profile as JSON ---------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Wording.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::emulator;
using namespace truchet::profile;

/// Adds `file` and `line`, which are null where there is no place.
static json::Object at(const Location &place, json::Object object) {
  bool isKnown = !place.file.empty();
  object["file"] = isKnown ? json::Value(toUTF8(place.file)) : nullptr;
  object["line"] = isKnown ? json::Value(place.line) : nullptr;
  return object;
}

static json::Value encodeProvider(const Stall &wait) {
  if (wait.provider.empty())
    return nullptr;
  return at(wait.providedAt, json::Object{{"role", toUTF8(wait.provider)}});
}

static json::Value encodeRole(const RoleProfile &role, const Places &places) {
  json::Array lines;
  for (const LineProfile &line : role.lines) {
    json::Array waits;
    for (const Stall &wait : line.stalls)
      waits.push_back(json::Object{
          {"awaited", toUTF8(wait.awaited)},
          {"cycles", wait.cycles},
          {"provider", encodeProvider(wait)},
          {"message", toUTF8(describe(wait, line, role, places))}});
    lines.push_back(
        at(line.location, json::Object{{"working_cycles", line.workingCycles},
                                       {"waiting_cycles", sumWaits(line)},
                                       {"waits", std::move(waits)}}));
  }
  return json::Object{{"name", toUTF8(role.name)},
                      {"warps", role.numWarps},
                      {"cycles", role.cycles},
                      {"lines", std::move(lines)}};
}

/// Adds what only the model knows.
static void addAnalysis(json::Object &object, const LaunchProfile &launch) {
  json::Object units;
  for (const auto &[unit, share] : launch.units)
    units[unit] = share;
  json::Array path, diagnoses;
  for (const PathStep &step : launch.criticalPath)
    path.push_back(
        at(step.location, json::Object{{"track", toUTF8(step.track)},
                                       {"activity", toUTF8(step.activity)},
                                       {"share", step.share}}));
  for (const Diagnosis &diagnosis : launch.diagnoses)
    diagnoses.push_back(at(diagnosis.location,
                           json::Object{{"kind", diagnosis.kind},
                                        {"message", toUTF8(diagnosis.message)},
                                        {"share", diagnosis.share}}));
  object["bound"] = toUTF8(launch.bound);
  object["diagnoses"] = std::move(diagnoses);
  object["critical_path"] = std::move(path);
  object["units"] = std::move(units);
  object["floor_microseconds"] =
      json::Object{{"flops", launch.flopsFloorMicroseconds},
                   {"bytes", launch.bytesFloorMicroseconds}};
  object["tensor_flops"] = launch.tensorFlops;
  object["dram_bytes"] = launch.dramBytes;
  object["ctas"] = launch.ctas;
  object["ctas_per_sm"] = launch.ctasPerSm;
  object["waves"] = launch.waves;
  object["idle_share"] = launch.idleShare;
}

json::Object profile::encode(const LaunchProfile &launch, Source source) {
  if (launch.refusal)
    return json::Object{{"name", toUTF8(launch.name)},
                        {"refused", toUTF8(*launch.refusal)}};
  Places places(launch);
  json::Array roles;
  for (const RoleProfile &role : launch.roles)
    roles.push_back(encodeRole(role, places));
  json::Object object{{"name", toUTF8(launch.name)},
                      {"source", getName(source)},
                      {"microseconds", launch.microseconds},
                      {"low", launch.low},
                      {"high", launch.high},
                      {"trials", json::Array(launch.trials)},
                      {"cycles", launch.cycles},
                      {"megahertz", launch.megahertz},
                      {"roles", std::move(roles)},
                      {"notes", json::Array(map_range(launch.notes, toUTF8))}};
  if (source == Source::Predicted)
    addAnalysis(object, launch);
  return object;
}

std::string Profile::toJSON() const {
  json::Array encoded;
  for (const LaunchProfile &launch : launches)
    encoded.push_back(encode(launch, source));
  json::Value whole =
      json::Object{{"gpu", toUTF8(gpu)}, {"launches", std::move(encoded)}};
  return formatv("{0:2}\n", whole);
}
