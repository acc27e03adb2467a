//===- ProgramCommand.cpp - Checks, runs or profiles a command ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ChildProcess.h"
#include "Execution.h"
#include "ProgramProfile.h"
#include "Python.h"
#include "Verdict.h"
#include "truchet/StandIn/Settings.h"
#include "truchet/StandIn/Suppressions.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <cstring>

using namespace llvm;
using namespace truchet;
using namespace truchet::command;
using stand_in::Settings;

static constexpr StringLiteral driverName = "libcuda.so.1";
static constexpr StringLiteral runtimeName = "libcudart.so.13";

//===----------------------------------------------------------------------===//
// Options
//===----------------------------------------------------------------------===//

static Expected<Settings> readSettings(const opt::ArgList &options,
                                       bool checks) {
  if (const opt::Arg *option = options.getLastArg(
          OPT_define, OPT_arg, OPT_save, OPT_json, OPT_debug, OPT_grid,
          OPT_block, OPT_cluster, OPT_smem, OPT_measure, OPT_svg))
    return usageError(option->getSpelling() +
                      " applies only to a KERNEL, not to a command after `--`");
  Settings settings{.hooks = getPackageFolder() + "/_stand_in",
                    .runsEveryConfig = options.hasArg(OPT_every_config)};
  settings.options.arch =
      options.getLastArgValue(OPT_arch, settings.options.arch).str();
  settings.options.check = checks;
  settings.options.strict = options.hasArg(OPT_strict);
  if (Error error = readSchedule(options, settings.options))
    return error;
  // An emulator checks the options, and knows its chip's number of SMs.
  auto emulator = emulator::Emulator::create(settings.options);
  if (!emulator)
    return usageError(toString(emulator.takeError()));
  settings.options = (*emulator)->getOptions();
  settings.options.arch = runtime::getGpuArch(settings.options.arch);
  return settings;
}

/// The text of all the files, each of which is checked.
static Expected<std::string> readSuppressions(const opt::ArgList &options) {
  std::string all;
  for (const std::string &path : options.getAllArgValues(OPT_suppress)) {
    auto file = MemoryBuffer::getFile(path);
    if (!file)
      return usageError("cannot read '" + path +
                        "': " + StringRef(file.getError().message()).lower());
    StringRef text = (*file)->getBuffer();
    if (Error error = stand_in::Suppressions::parse(text, path).takeError())
      return exitWith(ExitStatus::Usage, toString(std::move(error)));
    all += text.str() + "\n";
  }
  return all;
}

//===----------------------------------------------------------------------===//
// The private folder, and the environment
//===----------------------------------------------------------------------===//

/// The loader splits its variables at spaces and colons, so the folder's path
/// may have none.
static Expected<std::string> createFolder() {
  SmallString<128> parent;
  sys::path::system_temp_directory(/*erasedOnReboot=*/true, parent);
  std::ignore = sys::fs::make_absolute(parent);
  if (parent.find_first_of(" :;$") != StringRef::npos)
    parent = "/tmp";
  std::string folder = (parent + "/truchet-XXXXXX").str();
  if (!mkdtemp(folder.data()))
    return usageError("cannot create a folder in '" + parent +
                      "': " + StringRef(errnoAsErrorCode().message()).lower());
  return folder;
}

static Error fillFolder(const Settings &settings, StringRef suppressions) {
  std::string libraries = getPackageFolder() + "/lib/stand-in/";
  for (StringRef name : {driverName, runtimeName}) {
    std::string library = libraries + name.str();
    if (!sys::fs::exists(library))
      return usageError("'" + library + "' is missing; install Truchet again");
    // Linkers look for the name without its version.
    for (StringRef link : {name, name.rsplit('.').first})
      if (std::error_code failure =
              sys::fs::create_link(library, settings.folder + "/" + link))
        return createFileError(settings.folder, failure);
  }
  std::error_code failure;
  raw_fd_ostream(settings.getSuppressionsPath(), failure) << suppressions;
  return errorCodeToError(failure);
}

static std::map<std::string, std::string>
getEnvironment(const Settings &settings) {
  std::map<std::string, std::string> variables = settings.toEnvironment();
  auto putFirst = [&](const char *name, const Twine &item) {
    StringRef rest = std::getenv(name);
    variables[name] = (item + (rest.empty() ? "" : ":") + rest).str();
  };
  const std::string &folder = settings.folder;
  putFirst("LD_PRELOAD",
           folder + "/" + driverName + ":" + folder + "/" + runtimeName);
  putFirst("LD_LIBRARY_PATH", folder);
  // AddressSanitizer otherwise refuses to start after another library.
  putFirst("ASAN_OPTIONS", "verify_asan_link_order=0");
  return variables;
}

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

static Expected<Ending> runLogged(SignalRelay &relay,
                                  ArrayRef<const char *> words,
                                  const Settings &settings, Verdict &verdict,
                                  ProgramProfile *profile) {
  auto log = stand_in::LogReader::create(settings.getLogPath());
  if (!log)
    return createFileError(settings.getLogPath(), log.takeError());
  auto poll = [&] {
    if (!*log)
      return;
    if (Error error = (*log)->readMore([&](stand_in::Record record) {
          if (profile)
            profile->add(record);
          verdict.add(std::move(record));
        })) {
      verdict.addNotJudged("cannot read the command's log: " +
                           toString(std::move(error)));
      log->reset();
    }
  };
  auto interrupted = [&] {
    std::error_code failure;
    raw_fd_ostream os(settings.getInterruptsPath(), failure,
                      sys::fs::OF_Append);
    if (!failure)
      os << '\n';
  };
  auto isBusy = [&] { return verdict.takeActivity(); };
  Expected<Ending> ending =
      relay.run(words, getEnvironment(settings), {poll, interrupted, isBusy});
  if (!ending)
    return usageError("cannot run '" + StringRef(words.front()) +
                      "': " + StringRef(toString(ending.takeError())).lower() +
                      "; what follows `--` must be a command, as in `python "
                      "test.py` or `./a.out`");
  poll();
  verdict.finish();
  if (ending->hasSurvivors)
    errs() << "truchet: warning: the command has left a process running, "
              "which is no longer watched\n";
  return ending;
}

static Expected<Ending> runInFolder(ArrayRef<const char *> words,
                                    Settings &settings, StringRef suppressions,
                                    Verdict &verdict,
                                    ProgramProfile *profile = nullptr) {
  SignalRelay relay;
  if (Error error = createFolder().moveInto(settings.folder))
    return error;
  scope_exit remove(
      [&] { std::ignore = sys::fs::remove_directories(settings.folder); });
  if (Error error = fillFolder(settings, suppressions))
    return error;
  Expected<Ending> ending = runLogged(relay, words, settings, verdict, profile);
  if (ending && ending->signal && !ending->wasSignalShared)
    errs() << "truchet: the command was ended by a signal: "
           << StringRef(strsignal(ending->signal)).lower() << "\n";
  return ending;
}

static Error exitAfter(const Ending &ending, emulator::Outcome outcome) {
  // A shell leaves its script at a Ctrl-C only if the signal ends its child.
  if (ending.wasSignalShared) {
    std::signal(ending.signal, SIG_DFL);
    std::raise(ending.signal);
  }
  if (outcome == emulator::Outcome::Faulty)
    return exitWith(ExitStatus::Failure, "");
  if (outcome == emulator::Outcome::NotModelled)
    return exitWith(ExitStatus::NotJudged, "");
  return exitWith(static_cast<ExitStatus>(ending.status), "");
}

static Error runProgram(const Invocation &invocation, bool checks) {
  const opt::ArgList &options = invocation.options;
  Expected<Settings> settings = readSettings(options, checks);
  if (!settings)
    return settings.takeError();
  Expected<std::string> suppressions = readSuppressions(options);
  if (!suppressions)
    return suppressions.takeError();
  const opt::Arg *output = options.getLastArg(OPT_output);
  if (output)
    if (Error error = checkOutputPath(output->getValue()))
      return error;

  Verdict verdict(errs());
  Expected<Ending> ending =
      runInFolder(invocation.command, *settings, *suppressions, verdict);
  if (!ending)
    return ending.takeError();
  if (checks || verdict.hasFindings())
    verdict.printSummary(formatv("the emulator ({0}, {1} SMs)",
                                 settings->options.arch, settings->options.sms)
                             .str());
  if (output) {
    json::Object report = verdict.toJSON();
    report["arch"] = settings->options.arch;
    report["command_status"] = ending->status;
    if (Error error = writeOutput(
            output->getValue(),
            formatv("{0:2}\n", json::Value(std::move(report))).str()))
      return error;
  }
  return exitAfter(*ending, verdict.getOutcome());
}

Error command::runRunProgram(const Invocation &invocation) {
  return runProgram(invocation, /*checks=*/false);
}

Error command::runCheckProgram(const Invocation &invocation) {
  return runProgram(invocation, /*checks=*/true);
}

static Expected<Settings> readProfileSettings(const Invocation &invocation) {
  const opt::ArgList &options = invocation.options;
  Expected<Settings> settings = readSettings(options, /*checks=*/false);
  if (!settings)
    return settings;
  std::string &arch = settings->options.arch;
  Expected<const emulator::ModelledGpu &> gpu = readGpu(options, arch);
  if (!gpu)
    return gpu.takeError();
  if (options.hasArg(OPT_arch) && arch != gpu->arch)
    return usageError("the " + gpu->name.upper() + " is " + gpu->arch +
                      ", but --arch is " + arch);
  arch = gpu->arch;
  settings->options.sms = gpu->sms;
  settings->gpu = gpu->name;
  settings->sitePackages = join(findSitePackages(invocation), "\n");
  settings->logsTimelines = options.hasArg(OPT_trace);
  return settings;
}

Error command::runProfileProgram(const Invocation &invocation) {
  const opt::ArgList &options = invocation.options;
  Expected<Settings> settings = readProfileSettings(invocation);
  if (!settings)
    return settings.takeError();
  for (const opt::Arg *option : options.filtered(OPT_output, OPT_trace))
    if (Error error = checkOutputPath(option->getValue()))
      return error;

  Verdict verdict(errs());
  ProgramProfile profile(settings->gpu);
  Expected<Ending> ending = runInFolder(invocation.command, *settings,
                                        /*suppressions=*/"", verdict, &profile);
  if (!ending)
    return ending.takeError();
  profile.print(errs());
  if (const opt::Arg *output = options.getLastArg(OPT_output))
    if (Error error = writeOutput(output->getValue(), profile.toJSON()))
      return error;
  if (const opt::Arg *trace = options.getLastArg(OPT_trace))
    if (Error error = writeOutput(trace->getValue(), profile.takeTrace()))
      return error;

  emulator::Outcome outcome = verdict.getOutcome();
  if (outcome == emulator::Outcome::Clean && profile.hasRefusals())
    outcome = emulator::Outcome::NotModelled;
  return exitAfter(*ending, outcome);
}
