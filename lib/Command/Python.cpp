//===- Python.cpp - Starts the Python front end ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The reply comes on a pipe of its own, so that a kernel's file may print. It
// is the target, each example argument and an empty word, each ended by a zero
// byte, and then the payload.
//
//===----------------------------------------------------------------------===//

#include "Python.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <unistd.h>

using namespace llvm;
using namespace truchet;
using namespace truchet::command;

/// Imports the package that holds this library, whatever else is installed.
static constexpr StringLiteral bootstrap =
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from truchet._command import main; del sys.path[0]; main(sys.argv[2:])";

std::string command::getPackageFolder() {
  Dl_info library;
  SmallString<128> path;
  if (!dladdr(bootstrap.data(), &library) ||
      sys::fs::real_path(library.dli_fname, path))
    return "";
  using sys::path::parent_path;
  return parent_path(parent_path(path)).str();
}

static std::string getPackageParent() {
  return sys::path::parent_path(getPackageFolder()).str();
}

static std::string findInterpreter(const Invocation &invocation) {
  if (std::optional<std::string> chosen =
          sys::Process::GetEnv("TRUCHET_PYTHON"))
    return *chosen;
  // An installed package is in PREFIX/lib/pythonX.Y/site-packages, and
  // `python3` may be another version.
  using sys::path::parent_path;
  std::string packages = getPackageParent();
  StringRef library = parent_path(packages);
  bool isInstalled = packages.ends_with("-packages") &&
                     sys::path::filename(library).starts_with("python3");
  StringRef name = isInstalled ? sys::path::filename(library) : "python3";

  // The path as it was run: in a virtual environment the command is a link.
  SmallString<128> beside(reinterpret_cast<const char *>(getauxval(AT_EXECFN)));
  sys::path::remove_filename(beside);
  sys::path::append(beside, name);
  std::ignore = sys::fs::make_absolute(beside);
  bool inEnvironment = sys::fs::exists(parent_path(beside) + "/../pyvenv.cfg");
  if (sys::fs::can_execute(invocation.buildPython) && !inEnvironment)
    return invocation.buildPython.str();
  if (inEnvironment && sys::fs::can_execute(beside))
    return std::string(beside);
  std::string installed =
      (parent_path(parent_path(library)) + "/bin/" + name).str();
  if (isInstalled && sys::fs::can_execute(installed))
    return installed;
  return std::string(sys::fs::can_execute(beside) ? beside.str() : name);
}

std::vector<std::string>
command::findSitePackages(const Invocation &invocation) {
  std::vector<std::string> folders = {getPackageParent()};
  std::string interpreter = findInterpreter(invocation);
  std::error_code failure;
  for (sys::fs::directory_iterator
           folder(sys::path::parent_path(interpreter) + "/../lib", failure),
       end;
       !failure && folder != end; folder.increment(failure))
    if (sys::path::filename(folder->path()).starts_with("python3"))
      folders.push_back(folder->path() + "/site-packages");
  return folders;
}

static TracedKernel parseReply(StringRef reply) {
  TracedKernel kernel;
  StringRef word;
  std::tie(word, reply) = reply.split('\0');
  kernel.arch = word;
  while (std::tie(word, reply) = reply.split('\0'), !word.empty())
    kernel.examples.emplace_back(word);
  kernel.payload = reply;
  return kernel;
}

Expected<TracedKernel> command::runFrontEnd(const Invocation &invocation,
                                            ArrayRef<std::string> words) {
  std::string interpreter = findInterpreter(invocation);
  auto cannotStart = [&](const Twine &reason) {
    return usageError("cannot start " + interpreter + ": " + reason +
                      "; set TRUCHET_PYTHON to the interpreter to use");
  };
  ErrorOr<std::string> program = sys::findProgramByName(interpreter);
  if (!program)
    return cannotStart(program.getError().message());
  int ends[2];
  if (pipe(ends))
    return cannotStart(errnoAsErrorCode().message());
  auto [readEnd, writeEnd] = ends;
  fcntl(readEnd, F_SETFD, FD_CLOEXEC);

  // -P keeps the current folder from shadowing the standard library.
  std::string parent = getPackageParent(), channel = std::to_string(writeEnd);
  SmallVector<StringRef> arguments = {*program,  "-P",   "-c",
                                      bootstrap, parent, channel};
  append_range(arguments, words);
  std::string failure;
  bool failed = false;
  sys::ProcessInfo child = sys::ExecuteNoWait(*program, arguments, std::nullopt,
                                              {}, 0, &failure, &failed);
  close(writeEnd);
  SmallString<0> reply;
  Error readError = sys::fs::readNativeFileToEOF(readEnd, reply);
  close(readEnd);
  if (readError)
    return readError;
  if (failed)
    return cannotStart(failure);

  int status = sys::Wait(child, std::nullopt, &failure).ReturnCode;
  if (status == 1 || status == 2)
    return exitWith(static_cast<ExitStatus>(status), "");
  if (status || reply.empty())
    return createStringError(interpreter + " ended without a result" +
                             (failure.empty() ? "" : ": " + failure));
  return parseReply(reply);
}
