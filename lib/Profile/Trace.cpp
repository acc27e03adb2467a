//===- Trace.cpp - A profile's timelines for Perfetto ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The format is that of Chrome's trace events. An event of phase "X" is a
// slice, in microseconds, and one of phase "M" names or sorts a process or a
// thread.
//
//===----------------------------------------------------------------------===//

#include "Wording.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::emulator;
using namespace truchet::profile;

static json::Object makeMetadata(StringRef name, size_t thread,
                                 json::Object arguments) {
  return json::Object{{"ph", "M"},
                      {"name", name},
                      {"tid", thread},
                      {"args", std::move(arguments)}};
}

static json::Object makeSlice(const Track::Slice &slice, size_t thread,
                              double megahertz, const Places &places) {
  // A viewer colours slices by their names, so each line's work has its own.
  std::string place = places.spell(slice.location);
  return json::Object{
      {"ph", "X"},
      {"name", toUTF8(describe(slice) + " at " + place)},
      {"cat", slice.isWaiting ? "wait" : "work"},
      {"tid", thread},
      {"ts", slice.start / megahertz},
      {"dur", (slice.end - slice.start) / megahertz},
      {"args", json::Object{{"file", toUTF8(slice.location.file)},
                            {"line", slice.location.line},
                            {"cycles", slice.end - slice.start}}}};
}

json::Array profile::getTraceEvents(const LaunchProfile &launch,
                                    Source source) {
  json::Array events;
  if (launch.refusal)
    return events;
  std::string title = formatv("{0} ({1})", launch.name, getName(source));
  events.push_back(
      makeMetadata("process_name", 0, json::Object{{"name", toUTF8(title)}}));
  Places places(launch);
  for (auto [index, track] : enumerate(launch.timeline)) {
    size_t thread = index + 1;
    std::string name = (track.isUnit ? "" : "role ") + track.name;
    events.push_back(makeMetadata("thread_name", thread,
                                  json::Object{{"name", toUTF8(name)}}));
    events.push_back(makeMetadata("thread_sort_index", thread,
                                  json::Object{{"sort_index", index}}));
    for (const Track::Slice &slice : track.slices)
      events.push_back(makeSlice(slice, thread, launch.megahertz, places));
  }
  return events;
}

TraceWriter::TraceWriter(raw_ostream &os) : json(os) {
  json.objectBegin();
  json.attribute("displayTimeUnit", "ns");
  json.attributeBegin("traceEvents");
  json.arrayBegin();
}

TraceWriter::~TraceWriter() {
  json.arrayEnd();
  json.attributeEnd();
  json.objectEnd();
}

void TraceWriter::addLaunch(json::Array events, double microseconds) {
  // Perfetto takes a thread's number to be unique among all processes.
  constexpr int64_t threadsPerLaunch = 1000;
  int64_t process = threadsPerLaunch * ++launches;
  for (json::Value &value : events) {
    json::Object *event = value.getAsObject();
    if (!event)
      continue;
    (*event)["pid"] = process;
    (*event)["tid"] = process + event->getInteger("tid").value_or(0);
    if (std::optional<double> start = event->getNumber("ts"))
      (*event)["ts"] = elapsed + *start;
    json.value(value);
  }
  elapsed += microseconds;
}

std::string Profile::toTrace() const {
  std::string text;
  raw_string_ostream os(text);
  {
    TraceWriter writer(os);
    for (const LaunchProfile &launch : launches)
      writer.addLaunch(getTraceEvents(launch, source), launch.microseconds);
  }
  return text + "\n";
}
