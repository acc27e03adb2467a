//===- Input.cpp - The KERNEL and its arguments ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Input.h"
#include "Python.h"
#include "truchet/Bundle/Format.h"
#include "truchet/Compiler/Cache.h"
#include "truchet/Runtime/Device.h"
#include "truchet/Runtime/Failure.h"
#include "truchet/Target/Target.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::command;
using runtime::Failure;

Error command::classify(Error error) {
  return handleErrors(
      std::move(error),
      [](const Failure &failure) {
        Failure::Kind kind = failure.getKind();
        ExitStatus status = kind == Failure::Kind::Finding ? ExitStatus::Failure
                            : kind == Failure::Kind::NotModelled
                                ? ExitStatus::NotJudged
                                : ExitStatus::Usage;
        return exitWith(status,
                        (failure.isLocated() ? "" : "truchet: error: ") +
                            failure.message());
      },
      [](const emulator::FindingError &unread) {
        bool isMalformed =
            unread.finding.kind == emulator::FindingKind::Malformed;
        return exitWith(isMalformed ? ExitStatus::Usage : ExitStatus::NotJudged,
                        unread.message());
      },
      [](const RefusedPtx &refusal) {
        return exitWith(ExitStatus::Failure, refusal.message());
      });
}

Expected<uint64_t> command::getNumber(const opt::ArgList &options, OptionId id,
                                      uint64_t otherwise, uint64_t min,
                                      uint64_t max) {
  const opt::Arg *option = options.getLastArg(id);
  uint64_t value = otherwise;
  if (option && (!to_integer(option->getValue(), value, 10) || value < min ||
                 value > max))
    return usageError(option->getSpelling() + " needs a number from " +
                      Twine(min) + " to " + Twine(max) + ", not '" +
                      option->getValue() + "'");
  return value;
}

HostArgument *Input::findArgument(StringRef name) {
  auto found = find_if(arguments, [&](const HostArgument &argument) {
    return argument.name == name;
  });
  return found == arguments.end() ? nullptr : &*found;
}

Error Input::addArgument(StringRef assignment) {
  auto [name, spec] = assignment.split('=');
  if (name.empty() || spec.empty() || name.contains('['))
    return usageError("--arg needs NAME=SPEC, as in a=bf16[512,64], not '" +
                      assignment + "'");
  if (findArgument(name))
    return usageError("argument '" + name + "' is given twice");
  Expected<HostArgument> argument = HostArgument::parse(name, spec);
  if (!argument)
    return usageError(toString(argument.takeError()));
  arguments.push_back(std::move(*argument));
  return Error::success();
}

static SmallVector<std::string> getTargetNames() {
  return map_to_vector(getTargets(),
                       [](const Target &target) { return target.name.str(); });
}

Error command::checkTarget(const opt::ArgList &options) {
  StringRef arch = options.getLastArgValue(OPT_arch);
  if (!options.hasArg(OPT_arch) || lookupTarget(arch))
    return Error::success();
  return usageError("there is no target '" + arch + "'; use " +
                    join(getTargetNames(), " or "));
}

Error Input::readProgram(MemoryBufferRef source, StringRef name) {
  if (Error error = Program::parse(source, name).moveInto(program))
    return exitWith(ExitStatus::Failure, toString(std::move(error)));
  return Error::success();
}

Error Input::readPython(const Invocation &invocation, StringRef path,
                        StringRef name) {
  const opt::ArgList &options = invocation.options;
  if (Error error = checkTarget(options))
    return error;
  std::vector<std::string> words = {
      "trace", path.str(), name.str(), bundle.arch,
      options.hasArg(OPT_arch) ? "required" : "preferred"};
  for (const opt::Arg *option : options.filtered(OPT_define, OPT_arg)) {
    words.emplace_back(option->getOption().matches(OPT_arg) ? "--arg" : "-D");
    words.emplace_back(option->getValue());
  }
  Expected<TracedKernel> traced = runFrontEnd(invocation, words);
  if (!traced)
    return traced.takeError();
  bundle.arch = traced->arch;
  for (StringRef example : traced->examples)
    if (Error error = addArgument(example))
      return error;
  // The bundle has no parameter for these.
  erase_if(arguments, [](const HostArgument &argument) {
    return argument.kind == HostArgument::Kind::None;
  });
  return readProgram({traced->payload, invocation.operand}, "");
}

Error Input::readPtx(MemoryBufferRef source, StringRef entry) {
  StringRef path = source.getBufferIdentifier();
  if (Error error =
          emulator::inspectPtx(source.getBuffer(), path).moveInto(module))
    return error;
  bundle = {.name = path.str(),
            .arch = module->target,
            .ptx = source.getBuffer().str()};
  if (entry.empty())
    return Error::success();
  std::string names =
      join(map_range(module->entries,
                     [](auto &info) { return StringRef(info.name); }),
           ", ");
  erase_if(module->entries, [&](auto &info) { return info.name != entry; });
  if (module->entries.empty())
    return usageError("'" + path + "' has no entry '" + entry + "'; it has " +
                      (names.empty() ? "none" : names));
  return Error::success();
}

Error Input::readFile(const Invocation &invocation, StringRef path,
                      StringRef name) {
  auto file = MemoryBuffer::getFile(path);
  if (!file)
    return usageError("cannot read '" + path +
                      "': " + StringRef(file.getError().message()).lower());
  if (path.ends_with_insensitive(".py"))
    return readPython(invocation, path, name);
  if (invocation.options.hasArg(OPT_define))
    return usageError("-D applies only to Python kernels, not to '" + path +
                      "'");
  if (path.ends_with_insensitive(".mlir")) {
    if (Error error = checkTarget(invocation.options))
      return error;
    return readProgram(**file, name);
  }

  if (path.ends_with_insensitive(".ptx")) {
    if (Error error = readPtx(**file, name))
      return error;
  } else if (!bundle::isBundle((*file)->getBuffer())) {
    return usageError("'" + path + "' is not a bundle, and its name does not " +
                      "end in .py, .mlir or .ptx");
  } else if (Error error =
                 bundle::deserialize((*file)->getBuffer()).moveInto(bundle)) {
    return usageError("cannot read '" + path +
                      "': " + toString(std::move(error)));
  }
  StringRef arch = invocation.options.getLastArgValue(OPT_arch);
  if (arch.empty())
    return Error::success();
  if (!runtime::runsOn(bundle.arch, runtime::getGpuArch(arch)))
    return usageError("'" + path + "' was compiled for " + bundle.arch +
                      ", which does not run on " + arch);
  if (module)
    bundle.arch = arch;
  return Error::success();
}

Expected<Input> Input::read(const Invocation &invocation,
                            StringRef defaultArch) {
  Input input;
  input.toolkit = Toolkit(findSitePackages(invocation));
  std::string nearest = runtime::chooseTarget(getTargetNames(), defaultArch);
  input.bundle.arch = invocation.options.getLastArgValue(
      OPT_arch, nearest.empty() ? defaultArch : nearest);
  for (const opt::Arg *option : invocation.options.filtered(OPT_arg))
    if (Error error = input.addArgument(option->getValue()))
      return error;

  StringRef path = invocation.operand, name;
  StringRef beforeColon = path.rsplit(':').first;
  if (is_contained({".py", ".mlir", ".ptx"},
                   sys::path::extension(beforeColon).lower()))
    std::tie(path, name) = path.rsplit(':');
  // A bare word is a shipped kernel, unless a bundle here has that name.
  bool isShipped = path.find_first_of("./") == StringRef::npos;
  if (isShipped && sys::fs::is_regular_file(path))
    if (auto file = MemoryBuffer::getFile(path))
      isShipped = !bundle::isBundle((*file)->getBuffer());
  if (Error error = isShipped ? input.readPython(invocation, "", path)
                              : input.readFile(invocation, path, name))
    return error;
  return input;
}

void command::printWarnings(ArrayRef<bundle::Remark> remarks) {
  for (const bundle::Remark &remark : remarks) {
    if (!remark.isWarning)
      continue;
    errs() << remark.location << ": warning: " << remark.message << "\n";
    for (const std::string &caller : remark.callers)
      errs() << caller << ": note: called from here\n";
  }
}

Error Input::compile(bool debug, bool assemble) {
  if (!program)
    return Error::success();
  if (Error error =
          compileCached(*program, {bundle.arch, debug},
                        assemble ? &toolkit : nullptr, Cache::fromEnvironment())
              .moveInto(bundle))
    return exitWith(ExitStatus::Failure, toString(std::move(error)));
  printWarnings(bundle.remarks);
  return Error::success();
}

Expected<Assembly> Input::assemble() const {
  // Old PTX is assembled for the oldest GPU that Truchet knows.
  std::string gpuArch = runtime::getGpuArch(bundle.arch);
  bool isOlder =
      !StringRef(gpuArch).starts_with(StringRef(bundle.arch).rtrim("af"));
  Expected<Assembly> assembly =
      toolkit.assemble(bundle.ptx, isOlder ? "sm_90" : bundle.arch,
                       module ? bundle.name : bundle.name + ".ptx");
  if (assembly || assembly.errorIsA<RefusedPtx>())
    return assembly;
  return usageError(toString(assembly.takeError()));
}
