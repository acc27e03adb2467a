//===- RunCommand.cpp - truchet run, check and report ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Execution.h"
#include "truchet/Command/Report.h"
#include "truchet/Runtime/Failure.h"

#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace llvm;
using namespace truchet;
using namespace truchet::command;
using runtime::Device;

namespace {
/// One --save.
struct Save {
  const HostTensor &tensor;
  StringRef path;
};
} // namespace

static Expected<std::vector<Save>> parseSaves(Input &input,
                                              const opt::ArgList &options) {
  std::vector<Save> saves;
  for (const opt::Arg *option : options.filtered(OPT_save)) {
    auto [name, path] = StringRef(option->getValue()).split('=');
    if (path.empty())
      return usageError("--save needs NAME=FILE.npy, not '" + name + "'");
    HostArgument *argument = input.findArgument(name);
    if (!argument || argument->kind != HostArgument::Kind::Tensor)
      return usageError("cannot save '" + name +
                        "': no tensor argument has that name");
    // Found only on writing, this would leave the earlier files replaced.
    if (Error error = checkOutputPath(path))
      return error;
    saves.push_back({argument->tensor, path});
  }
  return saves;
}

static Error executeAndSave(Input &input, Device &device,
                            const opt::ArgList &options) {
  Expected<std::vector<Save>> saves = parseSaves(input, options);
  if (!saves)
    return saves.takeError();
  if (Error error = execute(input, device, options))
    return error;
  for (const Save &save : *saves)
    if (Error error = writeOutput(save.path, NpyFile::write(save.tensor)))
      return error;
  return Error::success();
}

Error command::readSchedule(const opt::ArgList &options,
                            emulator::Options &settings) {
  if (Error error =
          getNumber(options, OPT_sms, 0, 1, 1024).moveInto(settings.sms))
    return error;
  if (Error error = getNumber(options, OPT_seed, 0, 0, UINT64_MAX)
                        .moveInto(settings.seed))
    return error;
  if (Error error = getNumber(options, OPT_resident, 0, 1, UINT32_MAX)
                        .moveInto(settings.residentCtas))
    return error;
  if (const opt::Arg *order = options.getLastArg(OPT_order)) {
    settings.order = emulator::parseOrder(order->getValue());
    if (!settings.order)
      return usageError("--order needs forward, reverse or shuffled, not '" +
                        StringRef(order->getValue()) + "'");
  }
  return Error::success();
}

static Expected<std::unique_ptr<Device>>
createEmulator(const Input &input, const opt::ArgList &options,
               emulator::Options settings) {
  settings.arch =
      runtime::getGpuArch(options.getLastArgValue(OPT_arch, input.bundle.arch));
  if (Error error = readSchedule(options, settings))
    return error;
  // Standard output then holds nothing but the JSON.
  raw_ostream &os = options.hasArg(OPT_json) ? errs() : outs();
  settings.print = [&os](StringRef text) { (os << text).flush(); };
  return Device::createEmulated(std::move(settings));
}

static std::string describe(const Device &device) {
  return formatv("{0} ({1}, {2} SMs)", device.getName(), device.getArch(),
                 device.getSmCount());
}

static void summarize(const HostArgument &argument) {
  const HostTensor &tensor = argument.tensor;
  double min = INFINITY, max = -INFINITY, sum = 0;
  uint64_t count = tensor.getCount(), finite = 0;
  for (uint64_t index = 0; index < count; ++index) {
    double value = tensor.type.decode(tensor.get(index));
    if (!std::isfinite(value))
      continue;
    min = std::min(min, value);
    max = std::max(max, value);
    sum += value;
    ++finite;
  }
  outs() << argument.name << ": " << tensor.describe();
  if (finite)
    outs() << format(", min %g, mean %g, max %g", min, sum / finite, max);
  if (finite < count)
    outs() << ", " << count - finite << " not finite";
  outs() << "\n";
}

static Error run(const Invocation &invocation) {
  const opt::ArgList &options = invocation.options;
  std::unique_ptr<Device> device;
  if (!options.hasArg(OPT_emulate, OPT_sms, OPT_seed, OPT_resident,
                      OPT_order) &&
      !errorToBool(cuda::loadSystemDriver().takeError()))
    if (Error error = Device::openGpu(0).moveInto(device))
      return error;
  bool onGpu = device != nullptr;

  Expected<Input> input = Input::read(
      invocation, onGpu ? device->getArch().str() : CompileOptions().arch);
  if (!input)
    return input.takeError();
  if (onGpu && !runtime::runsOn(input->bundle.arch, device->getArch()))
    return usageError("code for " + input->bundle.arch + " does not run on " +
                      describe(*device) +
                      "; add --emulate to use the emulator");
  if (Error error = input->compile(!onGpu || options.hasArg(OPT_debug), onGpu))
    return error;
  if (!onGpu)
    if (Error error = createEmulator(*input, options, {}).moveInto(device))
      return error;
  if (Error error = executeAndSave(*input, *device, options))
    return error;

  device->takeResults().print(errs());
  outs() << input->bundle.name << " ran on " << describe(*device) << "\n";
  for (const bundle::Parameter &parameter : input->bundle.parameters)
    if (parameter.isTensor && parameter.written)
      summarize(*input->findArgument(parameter.name));
  return Error::success();
}

/// PTX that cannot be read has a verdict too.
static Error printUnread(std::unique_ptr<emulator::FindingError> unread) {
  outs() << formatv("{0:2}\n", emulator::Results{{unread->finding}}.toJSON());
  return Error(std::move(unread));
}

static Error check(const Invocation &invocation) {
  const opt::ArgList &options = invocation.options;
  Expected<Input> input = Input::read(invocation, CompileOptions().arch);
  if (!input)
    return options.hasArg(OPT_json)
               ? handleErrors(input.takeError(), printUnread)
               : input.takeError();
  if (Error error = input->compile(/*debug=*/true, /*assemble=*/false))
    return error;
  auto device = createEmulator(
      *input, options, {.check = true, .strict = options.hasArg(OPT_strict)});
  if (!device)
    return device.takeError();

  Error error = executeAndSave(*input, **device, options);
  emulator::Results results = (*device)->takeResults();
  bool hasVerdict = !error || results.getOutcome() != emulator::Outcome::Clean;
  if (options.hasArg(OPT_json) && hasVerdict)
    outs() << formatv("{0:2}\n", results.toJSON());
  if (error || options.hasArg(OPT_json))
    return error;
  results.print(errs());
  size_t warnings = results.findings.size();
  outs() << input->bundle.name << ": "
         << (warnings ? formatv("passed with {0} warning{1}", warnings,
                                warnings == 1 ? "" : "s")
                            .str()
                      : "no findings")
         << " on " << describe(**device) << "\n";
  return Error::success();
}

static Error report(const Invocation &invocation) {
  const opt::ArgList &options = invocation.options;
  Expected<Input> input = Input::read(invocation, CompileOptions().arch);
  if (!input)
    return input.takeError();
  // The report is about the code that a GPU would run.
  if (Error error = input->compile(/*debug=*/false, /*assemble=*/false))
    return error;
  Report report{input->bundle};
  if (input->toolkit.hasPtxas())
    if (Error error = input->assemble().moveInto(report.assembly))
      return error;

  bool needsNothing = !input->module && input->bundle.parameters.empty();
  if (needsNothing || !input->arguments.empty() ||
      options.hasArg(OPT_grid, OPT_block)) {
    auto device = createEmulator(*input, options, {.count = true});
    if (!device)
      return device.takeError();
    if (Error error = execute(*input, **device, options))
      return error;
    report.counts = (*device)->takeResults().counts;
  }
  if (options.hasArg(OPT_json))
    outs() << report.toJSON();
  else
    report.print(outs());
  return Error::success();
}

Error command::runRun(const Invocation &invocation) {
  return classify(run(invocation));
}

Error command::runCheck(const Invocation &invocation) {
  return classify(check(invocation));
}

Error command::runReport(const Invocation &invocation) {
  return classify(report(invocation));
}
