//===- Ptxas.cpp - NVIDIA's ptxas and nvdisasm ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Compiler/Ptxas.h"

#include "truchet/Compiler/Cache.h"
#include "truchet/Compiler/Temporary.h"
#include "truchet/Emulator/Profile.h"
#include "truchet/Target/Target.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/BinaryFormat/ELF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Regex.h"

#include <csignal>
#include <list>
#include <mutex>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

using namespace llvm;
using namespace truchet;

char RefusedPtx::ID;

namespace {

struct ToolRun {
  int status = 0;
  /// Standard output and standard error.
  std::string log;
  std::string output;
};

/// Maps lines of PTX to the source that their `.loc` directives name.
class LineTable {
public:
  LineTable(StringRef ptx, StringRef name) : name(name) {
    ptx.split(lines, '\n');
  }

  std::string getPtxLocation(unsigned line) const {
    return formatv("{0}:{1}:1", name, std::max(line, 1u));
  }

  std::string getSourceLocation(unsigned line) const {
    for (StringRef text : reverse(ArrayRef(lines).take_front(line))) {
      if (text.contains(".entry"))
        break;
      SmallVector<StringRef, 4> words;
      SplitString(text, words, " \t,");
      if (words.size() < 4 || words[0] != ".loc" || words[2] == "0")
        continue;
      if (std::optional<std::string> file = findFile(words[1]))
        return formatv("{0}:{1}:{2}", *file, words[2], words[3]);
    }
    return getPtxLocation(line);
  }

  /// Of the first `instruction` in a function, or else of the function.
  std::string getFunctionLocation(StringRef function,
                                  StringRef instruction) const {
    auto contains = [](StringRef part) {
      return [=](StringRef text) { return text.contains(part); };
    };
    std::string header = (".entry " + function).str();
    const auto *entry = find_if(lines, contains(header));
    const auto *found = std::find_if(entry, lines.end(), contains(instruction));
    if (found != lines.end())
      return getSourceLocation(found - lines.begin() + 1);
    return getPtxLocation(entry == lines.end() ? 1 : entry - lines.begin() + 1);
  }

private:
  /// Reads up to the closing quote, undoing the assembler's escapes.
  static std::string unquote(StringRef text) {
    std::string result;
    while (!text.empty() && text.front() != '"') {
      uint8_t octal = 0;
      if (text.size() > 1 && text.consume_front("\\") &&
          to_integer(text.take_front(3), octal, 8)) {
        result += static_cast<char>(octal);
        text = text.substr(3);
        continue;
      }
      result += text.front();
      text = text.drop_front();
    }
    return result;
  }

  std::optional<std::string> findFile(StringRef number) const {
    for (StringRef text : reverse(lines)) {
      auto [directive, rest] = getToken(text);
      if (directive == ".file" && getToken(rest).first == number)
        return unquote(rest.split('"').second);
    }
    return std::nullopt;
  }

  StringRef name;
  SmallVector<StringRef, 0> lines;
};

} // namespace

static std::string readOrEmpty(const Twine &path) {
  auto buffer = MemoryBuffer::getFile(path);
  return buffer ? (*buffer)->getBuffer().str() : "";
}

/// Not sys::Wait, which when it polls takes over the process's SIGALRM.
static bool isRunning(const sys::ProcessInfo &tool) {
  siginfo_t ended = {};
  return waitid(P_PID, tool.Pid, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 &&
         ended.si_pid == 0;
}

/// Kills the tool if `shouldStop` says so.
static Expected<int> waitForTool(const sys::ProcessInfo &tool,
                                 const std::function<bool()> &shouldStop) {
  constexpr std::chrono::milliseconds period(1);
  while (shouldStop && isRunning(tool)) {
    if (shouldStop())
      kill(tool.Pid, SIGKILL);
    std::this_thread::sleep_for(period);
  }
  std::string failure;
  sys::ProcessInfo ended = sys::Wait(tool, std::nullopt, &failure);
  if (ended.ReturnCode < 0)
    return createStringError(failure);
  return ended.ReturnCode;
}

/// This process's environment, with glibc's malloc told to grow in large steps
/// of huge pages. ptxas otherwise spends a tenth of its time on page faults.
static std::vector<std::string> getToolEnvironment() {
  std::vector<std::string> settings;
  for (char **setting = environ; setting && *setting; ++setting)
    settings.emplace_back(*setting);
  if (!sys::Process::GetEnv("GLIBC_TUNABLES"))
    settings.emplace_back("GLIBC_TUNABLES=glibc.malloc.hugetlb=1"
                          ":glibc.malloc.top_pad=0x2000000"
                          ":glibc.malloc.mmap_threshold=0x2000000");
  return settings;
}

/// Runs a tool in a folder of its own. In `arguments`, INPUT and OUTPUT stand
/// for the paths of two files there.
static Expected<ToolRun> runTool(StringRef program,
                                 ArrayRef<StringRef> arguments, StringRef input,
                                 const std::function<bool()> &shouldStop) {
  auto cannotRun = [&](const Twine &reason) {
    return createStringError("cannot run " + program + ": " + reason);
  };
  SmallString<128> folder;
  sys::path::system_temp_directory(/*erasedOnReboot=*/true, folder);
  sys::path::append(folder, "truchet" + makeUniqueSuffix());
  if (std::error_code code = sys::fs::create_directory(
          folder, /*IgnoreExisting=*/false, sys::fs::owner_all))
    return cannotRun("no temporary folder: " + code.message());
  scope_exit remove([&] { std::ignore = sys::fs::remove_directories(folder); });
  std::string inputPath = (folder + "/input").str(),
              outputPath = (folder + "/output").str(),
              logPath = (folder + "/log").str();

  std::error_code code;
  raw_fd_ostream os(inputPath, code);
  if (!code) {
    os << input;
    os.close();
    code = os.error();
    os.clear_error();
  }
  if (code)
    return cannotRun("writing " + inputPath + ": " + code.message());

  SmallVector<StringRef> words = {program};
  for (StringRef argument : arguments)
    words.push_back(argument == "INPUT"    ? inputPath
                    : argument == "OUTPUT" ? outputPath
                                           : argument);
  std::vector<std::string> environment = getToolEnvironment();
  std::string failure;
  bool failed = false;
  sys::ProcessInfo tool =
      sys::ExecuteNoWait(program, words, to_vector_of<StringRef>(environment),
                         {"", logPath, logPath}, 0, &failure, &failed);
  if (failed)
    return cannotRun(failure);
  Expected<int> status = waitForTool(tool, shouldStop);
  if (!status)
    return cannotRun(toString(status.takeError()));
  return ToolRun{*status, readOrEmpty(logPath), readOrEmpty(outputPath)};
}

/// What tells two copies of ptxas, or two settings of its options, apart.
static std::string identify(StringRef ptxas) {
  sys::fs::file_status status;
  std::ignore = sys::fs::status(ptxas, status);
  return formatv("{0} {1} {2}", status.getSize(),
                 status.getLastModificationTime().time_since_epoch().count(),
                 sys::Process::GetEnv("PTXAS_OPTIONS").value_or(""));
}

/// A wrapper script's own size and date say too little of what it will do.
static bool isBinary(StringRef program) {
  auto start = MemoryBuffer::getFileSlice(program, 4, 0);
  return start && (*start)->getBuffer() == ELF::ElfMagic;
}

/// Repeats none of the last few runs that `isGood` has accepted. A kernel's
/// compilation, its report and its checks all ask for the same assembly.
static Expected<ToolRun>
runRemembered(StringRef program, ArrayRef<StringRef> arguments, StringRef input,
              const std::function<bool()> &shouldStop,
              function_ref<bool(const ToolRun &)> isGood) {
  constexpr size_t capacity = 32;
  static std::mutex mutex;
  static std::list<std::pair<std::string, ToolRun>> recent;
  std::string key =
      Cache::makeKey({program, identify(program), join(arguments, " "), input});
  {
    std::scoped_lock lock(mutex);
    auto found = find_if(recent, [&](auto &run) { return run.first == key; });
    if (found != recent.end()) {
      recent.splice(recent.begin(), recent, found);
      return found->second;
    }
  }
  Expected<ToolRun> run = runTool(program, arguments, input, shouldStop);
  if (run && run->status == 0 && isGood(*run) && isBinary(program)) {
    std::scoped_lock lock(mutex);
    recent.emplace_front(key, *run);
    if (recent.size() > capacity)
      recent.pop_back();
  }
  return run;
}

std::vector<std::string> Toolkit::findAll(StringRef tool) const {
  if (std::optional<std::string> chosen =
          sys::Process::GetEnv("TRUCHET_" + tool.upper()))
    return std::vector(chosen->empty() ? 0 : 1, *chosen);
  std::vector<std::string> folders, found;
  std::string path = sys::Process::GetEnv("PATH").value_or("");
  for (StringRef folder : split(path, sys::EnvPathSeparator))
    folders.push_back(folder.str());
  for (const std::string &folder : sitePackages)
    folders.push_back(folder + "/nvidia/cu13/bin");
  if (std::optional<std::string> home = sys::Process::GetEnv("CUDA_HOME"))
    folders.push_back(*home + "/bin");
  folders.emplace_back("/usr/local/cuda/bin");
  for (const std::string &folder : folders)
    if (ErrorOr<std::string> file = sys::findProgramByName(tool, {folder}))
      found.push_back(*file);
  return found;
}

static Error explainMissing(StringRef tool, StringRef wheel) {
  return createStringError("cannot find " + tool +
                           "; install it with `pip install " + wheel +
                           "`, put it on PATH or set TRUCHET_" + tool.upper());
}

/// The number that `pattern` captures in `text`, or zero.
static unsigned findNumber(StringRef text, StringRef pattern) {
  SmallVector<StringRef, 2> groups;
  unsigned number = 0;
  if (Regex(pattern).match(text, &groups))
    to_integer(groups[1], number, 10);
  return number;
}

Expected<Toolkit::Ptxas> Toolkit::findPtxas(StringRef arch) const {
  const Target *target = lookupTarget(arch);
  unsigned needed = target ? target->firstToolkit : 0, newest = 0;
  std::string newestPath;
  for (const std::string &path : findAll("ptxas")) {
    Expected<ToolRun> run =
        runRemembered(path, {"--version"}, "", shouldStop,
                      [](const ToolRun &run) { return !run.log.empty(); });
    std::string version = run ? run->log : toString(run.takeError());
    unsigned release = 10 * findNumber(version, "release ([0-9]+)") +
                       findNumber(version, "release [0-9]+[.]([0-9])");
    // One that does not name its release is left to speak for itself.
    if (release == 0 || release >= needed)
      return Ptxas{path, version};
    if (release > newest)
      std::tie(newest, newestPath) = std::tie(release, path);
  }
  if (newest == 0)
    return explainMissing("ptxas", "nvidia-cuda-nvcc");
  return createStringError(formatv(
      "{0} needs the ptxas of CUDA {1}.{2} or later, but {3} is from {4}.{5}; "
      "put a newer one on PATH or set TRUCHET_PTXAS",
      arch, needed / 10, needed % 10, newestPath, newest / 10, newest % 10));
}

std::string Toolkit::identifyPtxas(StringRef arch) const {
  std::optional<Ptxas> ptxas = expectedToOptional(findPtxas(arch));
  return ptxas ? identify(ptxas->path) + " " + ptxas->version : "";
}

static StringRef findQuoted(StringRef text, StringRef before) {
  return text.split(before).second.split('\'').second.split('\'').first;
}

/// The text after the severity in "ptxas FILE, line 3; error   : text".
static StringRef getMessage(StringRef line) {
  return line.split(" : ").second.trim();
}

static Assembly::Note parseNote(StringRef line, const LineTable &table) {
  Assembly::Note note;
  StringRef message = getMessage(line);
  if (message.starts_with("(C")) {
    note.code = message.drop_front().split(')').first;
    message = message.split(')').second.ltrim();
  }
  note.message = message;
  if (unsigned number = findNumber(line, "line ([0-9]+)"))
    note.location = table.getSourceLocation(number);
  else
    note.location = table.getFunctionLocation(
        findQuoted(message, "function"),
        message.contains("setmaxnreg") ? "setmaxnreg"
        : message.contains("wgmma")    ? "wgmma.mma_async"
                                       : ".entry");
  return note;
}

Assembly Assembly::parseLog(StringRef log, StringRef ptx, StringRef name) {
  Assembly assembly;
  LineTable table(ptx, name);
  // The properties of device functions are listed too, and are not an entry's.
  Entry *entry = nullptr;
  for (StringRef line : split(log, '\n')) {
    if (line.contains(": (C75") || line.contains(" warning :")) {
      assembly.notes.push_back(parseNote(line, table));
    } else if (line.contains("Compiling entry function")) {
      entry = &assembly.entries.emplace_back();
      entry->name = findQuoted(line, "function");
      entry->location = table.getFunctionLocation(entry->name, ".loc\t");
    } else if (entry && line.contains("Function properties for")) {
      if (line.rsplit(' ').second != entry->name)
        entry = nullptr;
    } else if (entry && line.contains("bytes stack frame")) {
      entry->stackBytes = findNumber(line, "([0-9]+) bytes stack frame");
      entry->spillStoreBytes = findNumber(line, "([0-9]+) bytes spill stores");
      entry->spillLoadBytes = findNumber(line, "([0-9]+) bytes spill loads");
    } else if (entry && line.contains(" registers")) {
      entry->registers = findNumber(line, "([0-9]+) registers");
      entry->staticSharedBytes = findNumber(line, "([0-9]+) bytes smem");
    }
  }
  return assembly;
}

/// A full disk can cut the output short. Its header tables come last.
static bool isWholeElf(StringRef bytes) {
  ELF::Elf64_Ehdr header;
  if (bytes.size() < sizeof header)
    return false;
  std::memcpy(&header, bytes.data(), sizeof header);
  return header.checkMagic() &&
         header.e_shoff + header.e_shnum * header.e_shentsize <= bytes.size() &&
         header.e_phoff + header.e_phnum * header.e_phentsize <= bytes.size();
}

static Error explainRefusal(StringRef log, StringRef ptx, StringRef name) {
  LineTable table(ptx, name);
  std::string text;
  for (StringRef line : split(log, '\n')) {
    bool isError = line.contains(" error   :") || line.contains(" fatal   :");
    if (!isError || (!text.empty() && line.contains("aborted due to errors")))
      continue;
    if (line.contains("could not be opened"))
      return createStringError("ptxas failed: " + getMessage(line));
    unsigned number = findNumber(line, ", line ([0-9]+);");
    std::string place = table.getPtxLocation(number);
    text += formatv("{0}: error: ptxas: {1}\n", place, getMessage(line));
    if (std::string source = table.getSourceLocation(number); source != place)
      text += source + ": note: compiled from here\n";
  }
  if (text.empty())
    return createStringError("ptxas failed: " + log.trim());
  return make_error<RefusedPtx>(StringRef(text).rtrim());
}

Expected<Assembly> Toolkit::assemble(StringRef ptx, StringRef arch,
                                     StringRef name) const {
  return assemble(ptx, arch, name, {});
}

Expected<Assembly> Toolkit::assemble(StringRef ptx, StringRef arch,
                                     StringRef name,
                                     ArrayRef<StringRef> flags) const {
  Expected<Ptxas> ptxas = findPtxas(arch);
  if (!ptxas)
    return ptxas.takeError();
  std::string target = ("--gpu-name=" + arch).str();
  SmallVector<StringRef> arguments = {"-v", target, "INPUT", "-o", "OUTPUT"};
  append_range(arguments, flags);
  Expected<ToolRun> run =
      runRemembered(ptxas->path, arguments, ptx, shouldStop,
                    [](const ToolRun &run) { return isWholeElf(run.output); });
  if (!run)
    return run.takeError();
  if (run->status)
    return explainRefusal(run->log, ptx, name);
  if (!isWholeElf(run->output))
    return createStringError(
        "ptxas wrote no whole cubin; is the temporary folder's disk full?");
  Assembly assembly = Assembly::parseLog(run->log, ptx, name);
  assembly.cubin = std::move(run->output);
  return assembly;
}

Expected<std::string> Toolkit::disassemble(StringRef cubin) const {
  return disassemble(cubin, {});
}

Expected<std::string> Toolkit::disassemble(StringRef cubin,
                                           ArrayRef<StringRef> flags) const {
  SmallVector<StringRef> arguments = {"--print-code", "INPUT"};
  append_range(arguments, flags);
  std::optional<std::string> refusal;
  // An old one does not know a new target.
  for (const std::string &nvdisasm : findAll("nvdisasm")) {
    Expected<ToolRun> run =
        runRemembered(nvdisasm, arguments, cubin, shouldStop,
                      [](const ToolRun &run) { return !run.log.empty(); });
    if (!run)
      return run.takeError();
    if (run->status == 0)
      return std::move(run->log);
    refusal = StringRef(run->log).trim();
  }
  if (!refusal)
    return explainMissing("nvdisasm", "nvidia-cuda-nvdisasm");
  return createStringError("nvdisasm failed: " + *refusal);
}

Expected<emulator::Disassembly>
Toolkit::disassembleEntry(StringRef ptx, StringRef entry,
                          StringRef arch) const {
  std::string onlyEntry = ("--entry=" + entry).str();
  Expected<Assembly> assembly =
      assemble(ptx, arch, entry, {"-lineinfo", onlyEntry});
  if (!assembly)
    return assembly.takeError();
  auto described = find_if(assembly->entries, [&](const Assembly::Entry &each) {
    return each.name == entry;
  });
  if (described == assembly->entries.end())
    return createStringError("ptxas did not say how many registers '" + entry +
                             "' takes");
  Expected<std::string> listing = disassemble(
      assembly->cubin, {"--print-instruction-encoding", "--print-line-info"});
  if (!listing)
    return listing.takeError();
  return emulator::Disassembly{std::move(*listing), described->registers};
}
