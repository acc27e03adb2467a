//===- Log.cpp - What a command's processes tell --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/StandIn/Log.h"

#include "llvm/ADT/ScopeExit.h"

#include <fcntl.h>
#include <unistd.h>

using namespace llvm;
using namespace truchet;
using namespace truchet::stand_in;

/// Paths and names need not be UTF-8.
static std::string toText(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

namespace truchet::stand_in {

static json::Value toJSON(const LoggedFinding &finding) {
  return json::Object{{"key", toText(finding.key)},
                      {"text", toText(finding.text)},
                      {"fault", finding.isFault},
                      {"not_judged", finding.isNotJudged},
                      {"details", finding.details}};
}

static bool fromJSON(const json::Value &value, LoggedFinding &finding,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  if (!fields || !value.getAsObject()->getObject("details"))
    return false;
  finding.details = *value.getAsObject()->get("details");
  return fields.map("key", finding.key) && fields.map("text", finding.text) &&
         fields.map("fault", finding.isFault) &&
         fields.map("not_judged", finding.isNotJudged);
}

static json::Value toJSON(const LoggedProfile &profile) {
  return json::Object{{"launch", json::Object(profile.launch)},
                      {"text", toText(profile.text)},
                      {"events", json::Array(profile.traceEvents)}};
}

static bool fromJSON(const json::Value &value, LoggedProfile &profile,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  if (!fields)
    return false;
  const json::Object *launch = value.getAsObject()->getObject("launch");
  const json::Array *events = value.getAsObject()->getArray("events");
  if (!launch || !events)
    return false;
  profile.launch = *launch;
  profile.traceEvents = *events;
  return fields.map("text", profile.text);
}

static json::Value toJSON(const Record &record) {
  return json::Object{
      {"event", int(record.event)},
      {"process", record.process},
      {"kernel", toText(record.kernel)},
      {"grid", json::Array(record.shape.grid)},
      {"block", json::Array(record.shape.block)},
      {"cluster", json::Array(record.shape.cluster)},
      {"shared_bytes", record.shape.dynamicSharedBytes},
      {"findings", record.findings},
      {"profile", record.profile},
      {"suppressed", json::Array(map_range(record.suppressed, toText))}};
}

static bool fromJSON(const json::Value &value, Record &record,
                     json::Path path) {
  json::ObjectMapper fields(value, path);
  auto mapExtents = [&](StringLiteral name, std::array<unsigned, 3> &extents) {
    std::vector<int64_t> numbers;
    if (!fields.map(name, numbers) || numbers.size() != extents.size())
      return false;
    copy(numbers, extents.begin());
    return true;
  };
  int event = 0, sharedBytes = 0;
  bool isValid = fields && fields.map("event", event) &&
                 fields.map("process", record.process) &&
                 fields.map("kernel", record.kernel) &&
                 mapExtents("grid", record.shape.grid) &&
                 mapExtents("block", record.shape.block) &&
                 mapExtents("cluster", record.shape.cluster) &&
                 fields.map("shared_bytes", sharedBytes) &&
                 fields.map("findings", record.findings) &&
                 fields.map("profile", record.profile) &&
                 fields.map("suppressed", record.suppressed);
  record.event = Record::Event(event);
  record.shape.dynamicSharedBytes = sharedBytes;
  return isValid;
}

} // namespace truchet::stand_in

static Error getSystemError() { return errorCodeToError(errnoAsErrorCode()); }

Error stand_in::appendRecord(StringRef path, const Record &record) {
  std::string line;
  raw_string_ostream(line) << toJSON(record) << '\n';
  // Opened each time, since a program may close what it does not know of.
  int file = open(path.str().c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file < 0)
    return getSystemError();
  scope_exit closeFile([&] { close(file); });
  // One write, which Linux does not interleave with another process's.
  errno = ENOSPC;
  if (write(file, line.data(), line.size()) != ssize_t(line.size()))
    return getSystemError();
  return Error::success();
}

Expected<std::unique_ptr<LogReader>> LogReader::create(StringRef path) {
  int file = open(path.str().c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
                  S_IRUSR | S_IWUSR);
  if (file < 0)
    return getSystemError();
  return std::unique_ptr<LogReader>(new LogReader(file));
}

LogReader::~LogReader() { close(file); }

Error LogReader::readMore(function_ref<void(Record)> visit) {
  uint64_t start = offset;
  std::array<char, 1 << 16> chunk;
  while (ssize_t size = pread(file, chunk.data(), chunk.size(), offset)) {
    if (size < 0)
      return getSystemError();
    offset += size;
    partial.append(chunk.data(), size);
    StringRef rest = partial;
    while (rest.contains('\n')) {
      StringRef line;
      std::tie(line, rest) = rest.split('\n');
      Expected<Record> record = json::parse<Record>(line);
      if (!record)
        return record.takeError();
      visit(std::move(*record));
    }
    partial = rest.str();
  }
  // Where the file system cannot do this, the log only takes more room.
  if (offset > start)
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, offset);
  return Error::success();
}
