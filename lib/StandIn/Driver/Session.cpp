//===- Session.cpp - One process of a checked command ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Session.h"
#include "truchet/Emulator/Interrupt.h"
#include "truchet/Profile/Prediction.h"
#include "truchet/Profile/Profile.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"

#include <pthread.h>
#include <unistd.h>

using namespace llvm;
using namespace truchet;
using namespace truchet::stand_in;
using emulator::Emulator;
using emulator::Finding;
using emulator::FindingKind;
using emulator::Location;

static thread_local std::optional<emulator::Remark> launchNote;

//===----------------------------------------------------------------------===//
// Starting
//===----------------------------------------------------------------------===//

/// Read as the library loads, before the program can change its environment.
static const std::optional<Settings> &getSettings() {
  static const std::optional<Settings> settings = Settings::fromEnvironment();
  return settings;
}

/// Done in each process, since a script may set PYTHONPATH for its children.
static void putFirstOnPythonPath(const std::string &folder) {
  StringRef path = std::getenv("PYTHONPATH");
  if (path.split(':').first != folder)
    setenv("PYTHONPATH",
           (folder + (path.empty() ? "" : ":") + path).str().c_str(), 1);
}

/// Every process of the command runs this, even a shell, so it does little.
[[gnu::constructor]] static void load() {
  Emulator::setSystemEmulator([]() -> Emulator * {
    Session *session = Session::get();
    return session ? &session->getEmulator() : nullptr;
  });
  if (const std::optional<Settings> &settings = getSettings())
    putFirstOnPythonPath(settings->hooks);
}

Session *Session::get() {
  static Session *const session = []() -> Session * {
    std::unique_ptr<Session> started;
    if (getSettings())
      started.reset(new Session(*getSettings()));
    Error error = started ? started->start()
                          : createStringError(
                                "it works only in a command that `truchet "
                                "check --` or `truchet run --` has started");
    if (!error)
      return started.release();
    errs() << "truchet: error: the emulated GPU is not available: "
           << toString(std::move(error)) << "\n";
    return nullptr;
  }();
  return session;
}

Error Session::start() {
  std::string path = settings.getSuppressionsPath();
  auto text = MemoryBuffer::getFile(path);
  if (!text)
    return createFileError(path, text.getError());
  if (Error error = Suppressions::parse((*text)->getBuffer(), path)
                        .moveInto(suppressions))
    return error;

  emulator::Options options = settings.options;
  if (!settings.gpu.empty()) {
    auto folders = split(settings.sitePackages, '\n');
    options.profile = profile::getProfileOptions(
        settings.gpu,
        Toolkit(std::vector<std::string>(folders.begin(), folders.end())),
        /*showsProgress=*/true);
  }
  options.monitor = this;
  // Through C's stream, which keeps it in order with the program's own output.
  options.print = [](StringRef printed) {
    std::fwrite(printed.data(), 1, printed.size(), stdout);
    std::fflush(stdout);
  };
  if (Error error = Emulator::create(std::move(options)).moveInto(emulator))
    return error;
  emulator->setPtxName("");

  // A forked child gets a copy of the device, from between two calls.
  static Session *forked = this;
  pthread_atfork([] { forked->emulator->lock(); },
                 [] { forked->emulator->unlock(); },
                 [] {
                   forked->emulator->resetLock();
                   forked->untaken.clear();
                 });
  return Error::success();
}

//===----------------------------------------------------------------------===//
// Wording findings
//===----------------------------------------------------------------------===//

/// A C++ kernel's name, without its parameters or long template arguments.
static std::string getSourceName(StringRef entry) {
  constexpr size_t longestName = 100;
  std::string mangled = entry.str();
  ItaniumPartialDemangler demangler;
  if (!entry.starts_with("_Z") || demangler.partialDemangle(mangled.c_str()) ||
      !demangler.isFunction())
    return mangled;
  using Text = std::unique_ptr<char, decltype(&std::free)>;
  Text name(demangler.getFunctionName(nullptr, nullptr), std::free);
  if (std::strlen(name.get()) > longestName)
    name.reset(demangler.getFunctionBaseName(nullptr, nullptr));
  return name.get();
}

static bool isInPtx(const Location &location) {
  return location.line == location.ptxLine &&
         StringRef(location.file).ends_with(".ptx");
}

static std::string spell(const Location &location) {
  return formatv("{0}:{1}", location.file, location.line);
}

/// The lines at which threads took part in the fault.
static std::set<std::string> getAccesses(const Finding &finding) {
  std::set<std::string> places = {spell(finding.primary.location)};
  for (const emulator::Remark &note : finding.notes)
    if (note.threads)
      places.insert(spell(note.location));
  return places;
}

/// A kind of fault at one line is one finding, whatever the launch.
static std::string getKey(const Finding &finding) {
  const Location &location = finding.primary.location;
  // Which access of a race comes second is up to the schedule.
  std::set<std::string> places = finding.kind == FindingKind::Race
                                     ? getAccesses(finding)
                                     : std::set{spell(location)};
  if (location.file.empty() || leavesUnjudged(finding.kind))
    places.insert(finding.primary.message);
  return formatv("{0} {1} {2}", getName(finding.kind), int(finding.severity),
                 iterator_range(places));
}

static LoggedFinding describe(const Finding &finding) {
  LoggedFinding logged{.key = getKey(finding), .details = finding.toJSON()};
  logged.isNotJudged = leavesUnjudged(finding.kind);
  bool isError = finding.severity == emulator::Severity::Error;
  logged.isFault = isError && !logged.isNotJudged;
  raw_string_ostream os(logged.text);
  if (!finding.primary.location.file.empty())
    finding.print(os);
  else
    os << "truchet: " << (isError ? "error: " : "warning: ")
       << finding.primary.message << (finding.cure.empty() ? "" : "; ")
       << finding.cure << "\n";
  return logged;
}

static void addLaunchNotes(Finding &finding, const Record &record) {
  const Location &location = finding.primary.location;
  finding.notes.push_back(
      {location,
       formatv("in '{0}', launched with the grid ({1:$[,]}) and the block "
               "({2:$[,]}){3}",
               record.kernel, iterator_range(record.shape.grid),
               iterator_range(record.shape.block),
               isInPtx(location)
                   ? "; compile with -lineinfo to see lines of the source"
                   : "")});
  if (!launchNote)
    return;
  bool hasPlace = !launchNote->location.file.empty();
  finding.notes.push_back(
      {hasPlace ? launchNote->location : location, launchNote->message});
}

/// The emulator drops a suppressed finding unless it cannot go on after it.
static Finding describeEarlyEnd(const Finding &suppressed) {
  Finding finding{.kind = FindingKind::Limit, .primary = suppressed.primary};
  finding.primary.message =
      formatv("the suppressed finding of the kind '{0}' ends the launch, so "
              "the rest of it is not judged",
              getName(suppressed.kind));
  return finding;
}

//===----------------------------------------------------------------------===//
// Logging
//===----------------------------------------------------------------------===//

void Session::noteLaunch(emulator::Remark note) {
  launchNote = std::move(note);
}

void Session::log(Record record) {
  record.process = getpid();
  record.suppressed.assign(suppressed.begin(), suppressed.end());
  suppressed.clear();
  racingLines.clear();
  for (const LoggedFinding &finding : record.findings)
    untaken.try_emplace(finding.key, finding);
  // Going on could let a faulty program pass.
  if (Error error = appendRecord(settings.getLogPath(), record)) {
    constexpr int notJudged = 3;
    errs() << "truchet: error: cannot write to '" << settings.getLogPath()
           << "': " << toString(std::move(error)) << "\n";
    _exit(notJudged);
  }
}

static LoggedProfile describe(emulator::LaunchProfile launch,
                              const Settings &settings) {
  constexpr auto source = profile::Source::Predicted;
  LoggedProfile logged{.launch = profile::encode(launch, source)};
  if (settings.logsTimelines)
    logged.traceEvents = profile::getTraceEvents(launch, source);
  logged.text =
      profile::Profile{settings.gpu, source, {std::move(launch)}}.getText();
  return logged;
}

void Session::run(StringRef entry, const emulator::LaunchShape &shape,
                  function_ref<emulator::Results()> launch) {
  Record record{.event = Record::Event::LaunchBegan,
                .kernel = getSourceName(entry),
                .shape = shape};
  log(record);

  // Python only notes a Ctrl-C, and acts on it once the launch has returned.
  auto countInterrupts = [&] {
    uint64_t size = 0;
    return sys::fs::file_size(settings.getInterruptsPath(), size) ? 0 : size;
  };
  auto isInterrupted = [&, before = countInterrupts()] {
    return countInterrupts() != before;
  };
  emulator::InterruptScope interruptible(isInterrupted);
  emulator::Results results = launch();

  record.event = Record::Event::LaunchEnded;
  for (Finding &finding : results.findings) {
    // A read that wins a suppressed race finds nothing written yet.
    if (finding.kind == FindingKind::Uninitialized &&
        any_of(getAccesses(finding), [&](const std::string &line) {
          return racingLines.contains(line);
        }))
      continue;
    if (suppresses(finding))
      finding = describeEarlyEnd(finding);
    addLaunchNotes(finding, record);
    record.findings.push_back(describe(finding));
  }
  launchNote.reset();
  if (auto predicted = std::exchange(prediction, std::nullopt)) {
    predicted->name = record.kernel;
    record.profile = describe(std::move(*predicted), settings);
  }
  log(std::move(record));
}

void Session::profiled(emulator::LaunchProfile profile) {
  prediction = std::move(profile);
}

void Session::report(const Finding &finding) {
  Record record;
  if (!suppresses(finding))
    record.findings.push_back(describe(finding));
  log(std::move(record));
}

bool Session::suppresses(const Finding &finding) {
  if (!suppressions.matches(finding))
    return false;
  std::lock_guard lock(suppressedMutex);
  suppressed.insert(getKey(finding));
  if (finding.kind == FindingKind::Race ||
      finding.kind == FindingKind::ProxyFence)
    racingLines.merge(getAccesses(finding));
  return true;
}

json::Array Session::takeFindings() {
  std::lock_guard lock(*emulator);
  json::Array findings;
  for (auto &[key, finding] : std::exchange(untaken, {})) {
    (*finding.details.getAsObject())["text"] =
        json::isUTF8(finding.text) ? finding.text : json::fixUTF8(finding.text);
    findings.push_back(std::move(finding.details));
  }
  return findings;
}
