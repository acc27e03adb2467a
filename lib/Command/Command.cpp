//===- Command.cpp - Parses the command line ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Command.h"
#include "Python.h"
#include "truchet/Command/Main.h"
#include "truchet/Compiler/Temporary.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;
using namespace llvm::opt;
using namespace truchet::command;

namespace {

/// The visibilities that Options.td names.
enum SubcommandMask : uint8_t {
  List = 1 << 1,
  Compile = 1 << 2,
  Run = 1 << 3,
  Check = 1 << 4,
  Report = 1 << 5,
  Layout = 1 << 6,
  Profile = 1 << 7
};

struct Subcommand {
  StringRef name;
  SubcommandMask mask;
  /// The name of its one operand, if it takes one.
  StringRef operand;
  StringRef summary;
  Error (*run)(const Invocation &);
  /// Follows the options in its help.
  StringRef details;
  /// Set if it also takes a command, after `--`.
  Error (*runProgram)(const Invocation &) = nullptr;
};

#define OPTTABLE_STR_TABLE_CODE
#define OPTTABLE_PREFIXES_TABLE_CODE
#include "Options.inc"
#undef OPTTABLE_PREFIXES_TABLE_CODE
#undef OPTTABLE_STR_TABLE_CODE

constexpr OptTable::Info optionInfos[] = {
#define OPTION(...) LLVM_CONSTRUCT_OPT_INFO(__VA_ARGS__),
#include "Options.inc"
#undef OPTION
};

class OptionTable : public GenericOptTable {
public:
  OptionTable()
      : GenericOptTable(OptionStrTable, OptionPrefixesTable, optionInfos) {
    setDashDashParsing(true);
  }
};

class ExitError : public ErrorInfo<ExitError> {
public:
  static char ID; // NOLINT(readability-identifier-naming)

  ExitError(ExitStatus status, std::string text)
      : status(status), text(std::move(text)) {}
  void log(raw_ostream &os) const override { os << text; }
  std::error_code convertToErrorCode() const override {
    return inconvertibleErrorCode();
  }

  ExitStatus status;
  std::string text;
};

char ExitError::ID;

} // namespace

static constexpr StringLiteral kernelDetails = R"(
KERNEL:
  gemm                a shipped kernel; `truchet list` names them
  FILE.py[:NAME]      a function marked @tr.kernel
  FILE.mlir[:NAME]    a kernel in the truchet dialect
  FILE.ptx[:ENTRY]    anyone's PTX; its arguments go by order
  FILE                a bundle, from `truchet compile --emit bundle`

SPEC:
  a.npy               a NumPy file; bf16:a.npy converts its values
  bf16[512,64]        random data, seeded by NAME
  f32[512]=0          one value for every element; i32[3]=0,5,9 lists them
  bf16[64,512].T      a transposed view, here 512x64 and column-major
  i32:7               a scalar; a bare 7 takes the parameter's type
  none                Python's None, or for PTX a null address
  tensormap:128x64:128:a.npy
                      for PTX, a TMA tensor map: the box, the swizzle in
                      bytes (0, 32, 64 or 128) and the tensor

  Types: f16 bf16 f32 f64 e4m3 e5m2 e2m1 e8m0 i8 i16 i32 i64 u8 u16 u32 u64
  bool.
  An argument that is not given comes from the kernel's example.
)";

static constexpr StringLiteral programDetails = R"(
COMMAND:
  Any program that uses CUDA, such as `python test.py`, `pytest` or `./a.out`.
  It and its children run with the emulator as their GPU. The status is 1 if
  there is an error, else 3 if something was not judged, else the command's.
)";

static const std::initializer_list<Subcommand> subcommands = {
    {"list", List, "", "Name the shipped kernels", runList, ""},
    {"compile", Compile, "KERNEL", "Compile to PTX, or to another form",
     runCompile, kernelDetails},
    {"run", Run, "KERNEL", "Run on a GPU if there is one, else on the emulator",
     runRun, kernelDetails, runRunProgram},
    {"check", Check, "KERNEL", "Find races, hangs and misuse, on the emulator",
     runCheck, kernelDetails, runCheckProgram},
    {"report", Report, "KERNEL",
     "Show registers, bank conflicts, inserted waits and unit load", runReport,
     kernelDetails},
    {"profile", Profile, "KERNEL",
     "Predict a time, and show who waits for whom", runProfile, kernelDetails,
     runProfileProgram},
    {"layout", Layout, "EXPR", "Evaluate and draw a layout", runLayout,
     layoutDetails},
};

Error truchet::command::exitWith(ExitStatus status, const Twine &text) {
  return make_error<ExitError>(status, text.str());
}

Error truchet::command::usageError(const Twine &message) {
  return exitWith(ExitStatus::Usage, "truchet: error: " + message);
}

/// Pipes, devices and links are written through; a rename would replace them.
static Error writeInPlace(StringRef path, StringRef contents) {
  std::error_code failure;
  raw_fd_ostream os(path, failure);
  if (failure)
    return errorCodeToError(failure);
  os << contents;
  os.flush();
  failure = os.error();
  os.clear_error();
  return errorCodeToError(failure);
}

static Error writeAndRename(StringRef path, StringRef contents) {
  std::string temporary = (path + truchet::makeUniqueSuffix() + ".tmp").str();
  std::error_code failure;
  raw_fd_ostream created(temporary, failure, sys::fs::CD_CreateNew);
  if (failure)
    return errorCodeToError(failure);
  sys::RemoveFileOnSignal(temporary);
  scope_exit remove([&] {
    std::ignore = sys::fs::remove(temporary);
    sys::DontRemoveFileOnSignal(temporary);
  });
  if (Error error = writeInPlace(temporary, contents))
    return error;
  if (ErrorOr<sys::fs::perms> permissions = sys::fs::getPermissions(path))
    std::ignore = sys::fs::setPermissions(temporary, *permissions);
  return errorCodeToError(sys::fs::rename(temporary, path));
}

Error truchet::command::writeOutput(StringRef path, StringRef contents) {
  outs().flush();
  bool inPlace = path == "-" || path.starts_with("/dev/") ||
                 (sys::fs::exists(path) && !sys::fs::is_regular_file(path));
  SmallString<128> target;
  if (inPlace || sys::fs::real_path(path, target))
    target = path;
  if (Error error = (inPlace ? writeInPlace : writeAndRename)(target, contents))
    return usageError("cannot write '" + path +
                      "': " + StringRef(toString(std::move(error))).lower());
  return Error::success();
}

Error truchet::command::checkOutputPath(StringRef path) {
  StringRef folder = sys::path::parent_path(path);
  if (path.empty() || sys::fs::is_directory(path) ||
      (!folder.empty() && !sys::fs::is_directory(folder)))
    return usageError("cannot write '" + path +
                      "': it is not a file in a folder that exists");
  return Error::success();
}

static void printOverview(raw_ostream &os) {
  os << "Truchet compiles tile kernels for NVIDIA GPUs, and runs and checks "
        "PTX without one.\n\nUSAGE: truchet COMMAND [options]\n\nCOMMANDS:\n";
  for (const Subcommand &subcommand : subcommands)
    os << "  "
       << left_justify((subcommand.name + " " + subcommand.operand).str(), 17)
       << subcommand.summary << "\n";
  os << R"(
EXAMPLES:
  truchet check gemm --strict
  truchet check -- python test.py
  truchet profile kernel.py --gpu h100 --arg x=bf16[8192,4096]
  truchet compile kernel.py -D stages=4 --emit sass
  truchet run scale.ptx --grid 4 --block 256 --arg x=x.npy --save x=y.npy

EXIT STATUS:
  0  fine
  1  a compile error or a finding
  2  wrong usage or unreadable input
  3  not judged: the emulator does not model something, which it names

`truchet COMMAND --help` lists a command's options. `truchet --version` prints
the version, and `truchet --prefix` the folder with the C library and header.
)";
}

/// Splits off the command that follows `--`. One word that names a kernel's
/// file is no command, and `--` then only ends the options.
static std::optional<ArrayRef<const char *>>
takeCommand(ArrayRef<const char *> &words) {
  size_t dashes = find(words, StringRef("--")) - words.begin();
  if (dashes == words.size())
    return std::nullopt;
  ArrayRef<const char *> command = words.drop_front(dashes + 1);
  if (command.size() == 1) {
    StringRef file = StringRef(command.front()).rsplit(':').first;
    if (is_contained({".py", ".mlir", ".ptx", ".bundle"},
                     sys::path::extension(file)) &&
        !sys::fs::can_execute(file))
      return std::nullopt;
  }
  words = words.take_front(dashes);
  return command;
}

static Error runSubcommand(const Subcommand &subcommand,
                           ArrayRef<const char *> words,
                           StringRef buildPython) {
  OptionTable table;
  Visibility visibility(subcommand.mask);
  std::string name = ("truchet " + subcommand.name).str();
  std::optional<ArrayRef<const char *>> command;
  if (subcommand.runProgram)
    command = takeCommand(words);
  unsigned missingIndex = 0, missingCount = 0;
  InputArgList options =
      table.ParseArgs(words, missingIndex, missingCount, visibility);
  if (options.hasArg(OPT_help)) {
    std::string usage = (name + " [options] " + subcommand.operand).str();
    if (subcommand.runProgram)
      usage += "\n       " + name + " [options] -- COMMAND...";
    table.printHelp(outs(), usage.c_str(), subcommand.summary.str().c_str(),
                    /*ShowHidden=*/false, /*ShowAllAliases=*/false, visibility);
    outs() << subcommand.details
           << (subcommand.runProgram ? StringRef(programDetails) : "");
    return Error::success();
  }
  if (missingCount)
    return usageError(Twine(words[missingIndex]) + " needs a value");
  if (const Arg *unknown = options.getLastArg(OPT_UNKNOWN)) {
    std::string word = unknown->getAsString(options), nearest;
    std::string advice = table.findNearest(word, nearest, visibility) <= 2
                             ? "did you mean '" + nearest + "'?"
                             : "see `" + name + " --help`";
    return usageError("`" + name + "` has no option '" + word + "'; " + advice);
  }

  std::vector<std::string> operands = options.getAllArgValues(OPT_INPUT);
  size_t expected = subcommand.operand.empty() || command ? 0 : 1;
  if (operands.size() < expected)
    return usageError("`" + name + "` needs its " + subcommand.operand +
                      "; see `" + name + " --help`");
  if (operands.size() > expected)
    return usageError("unexpected '" + operands[expected] + "'; see `" + name +
                      " --help`");
  if (command && command->empty())
    return usageError("`" + name + " --` needs a command, as in `" + name +
                      " -- python test.py`");
  if (command)
    return subcommand.runProgram({options, "", buildPython, *command});
  if (const Arg *option =
          options.getLastArg(OPT_suppress, OPT_every_config, OPT_output);
      option && subcommand.runProgram)
    return usageError(option->getSpelling() +
                      " applies only to a command after `--`");
  return subcommand.run(
      {options, expected ? StringRef(operands[0]) : "", buildPython});
}

static Error dispatch(ArrayRef<const char *> words, StringRef buildPython) {
  if (words.empty()) {
    printOverview(errs());
    return exitWith(ExitStatus::Usage, "");
  }
  StringRef name = words.front();
  if (name == "--help" || name == "-h" || name == "help") {
    printOverview(outs());
    return Error::success();
  }
  if (name == "--version") {
    outs() << "truchet " TRUCHET_VERSION "\n";
    return Error::success();
  }
  if (name == "--prefix") {
    outs() << getPackageFolder() << "\n";
    return Error::success();
  }
  for (const Subcommand &subcommand : subcommands)
    if (name == subcommand.name)
      return runSubcommand(subcommand, words.drop_front(), buildPython);
  return usageError("unknown command '" + name + "'; see `truchet --help`");
}

int truchet::command::main(int argc, char **argv, const char *buildPython) {
  Error error = dispatch(ArrayRef(argv + 1, argv + argc), buildPython);
  outs().flush();
  if (outs().has_error()) {
    outs().clear_error();
    error = joinErrors(std::move(error),
                       usageError("cannot write to standard output"));
  }
  ExitStatus status = ExitStatus::Success;
  handleAllErrors(
      std::move(error),
      [&](const ExitError &exit) {
        status = exit.status;
        if (!exit.text.empty())
          errs() << StringRef(exit.text).rtrim('\n') << "\n";
      },
      [&](const ErrorInfoBase &other) {
        status = ExitStatus::Failure;
        errs() << "truchet: error: " << other.message() << "\n";
      });
  return static_cast<int>(status);
}

int truchetCommandMain(int argc, char **argv) {
  return truchet::command::main(argc, argv, /*buildPython=*/"");
}
