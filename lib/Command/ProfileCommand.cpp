//===- ProfileCommand.cpp - truchet profile -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Execution.h"
#include "truchet/Compiler/Spills.h"
#include "truchet/Profile/Prediction.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::command;
using emulator::ModelledGpu;
using profile::Profile;
using runtime::Device;

Expected<const ModelledGpu &> command::readGpu(const opt::ArgList &options,
                                               StringRef arch) {
  const opt::Arg *named = options.getLastArg(OPT_gpu);
  Expected<const ModelledGpu &> gpu =
      named ? profile::findGpu(named->getValue()) : profile::chooseGpu(arch);
  if (!gpu)
    return usageError(toString(gpu.takeError()));
  return gpu;
}

static Expected<Profile> predict(const Invocation &invocation) {
  const opt::ArgList &options = invocation.options;
  Expected<const ModelledGpu &> preferred =
      readGpu(options, CompileOptions().arch);
  if (!preferred)
    return preferred.takeError();
  Expected<Input> input = Input::read(invocation, preferred->arch);
  if (!input)
    return input.takeError();
  // Without --gpu, the input's own target decides.
  Expected<const ModelledGpu &> gpu = readGpu(options, input->bundle.arch);
  if (!gpu)
    return gpu.takeError();
  if (!runtime::runsOn(input->bundle.arch, gpu->arch))
    return usageError("'" + invocation.operand + "' is for " +
                      input->bundle.arch + ", which does not run on the " +
                      gpu->name.upper());
  if (Error error = input->compile(/*debug=*/false, /*assemble=*/false))
    return error;

  for (HostArgument &argument : input->arguments)
    argument.mayRepeat = true;
  auto device = Device::createEmulated(profile::getPredictionOptions(
      *gpu, input->toolkit, /*showsProgress=*/true));
  if (!device)
    return device.takeError();
  if (Error error = executeInPlace(*input, **device, options))
    return error;
  return Profile{gpu->name.str(), profile::Source::Predicted,
                 (*device)->getEmulator()->takeProfiles()};
}

static Expected<std::unique_ptr<Device>>
openDeviceToMeasure(const opt::ArgList &options) {
  if (options.hasArg(OPT_emulate))
    return Device::createEmulated(
        {.arch = runtime::getGpuArch(
             options.getLastArgValue(OPT_arch, CompileOptions().arch))});
  Expected<std::unique_ptr<Device>> gpu = Device::openGpu(0);
  if (!gpu)
    return usageError("--measure needs a GPU: " + toString(gpu.takeError()) +
                      "; leave it out to get a prediction");
  return gpu;
}

static Expected<Profile> measure(const Invocation &invocation) {
  const opt::ArgList &options = invocation.options;
  Expected<const ModelledGpu &> named = readGpu(options, CompileOptions().arch);
  if (!named)
    return named.takeError();
  std::unique_ptr<Device> device;
  if (Error error = openDeviceToMeasure(options).moveInto(device))
    return error;
  if (options.hasArg(OPT_gpu) &&
      !is_contained(split(device->getName(), ' '), named->name.upper()))
    return usageError("--gpu names the " + named->name.upper() +
                      ", but --measure would run on " + device->getName());

  Expected<Input> input = Input::read(invocation, device->getArch());
  if (!input)
    return input.takeError();
  if (!input->program)
    return usageError("--measure compiles clock stamps in, so it needs a "
                      "kernel's source, but '" +
                      invocation.operand + "' is compiled already");
  bundle::StampPlan plan;
  if (Error error = input->program->compile({input->bundle.arch}, &plan)
                        .moveInto(input->bundle))
    return exitWith(ExitStatus::Failure, toString(std::move(error)));
  if (!device->getEmulator() && input->toolkit.hasPtxas()) {
    Expected<Assembly> assembly = input->assemble();
    if (!assembly)
      return assembly.takeError();
    input->bundle.cubin = std::move(assembly->cubin);
    // The stamps' register may be one too many, which would skew the profile.
    remarkOnSpills(*assembly, input->bundle, input->bundle.remarks);
  }
  printWarnings(input->bundle.remarks);
  return executeStamped(*input, std::move(plan), *device, options);
}

static Error run(const Invocation &invocation) {
  const opt::ArgList &options = invocation.options;
  bool measures = options.hasArg(OPT_measure);
  if (options.hasArg(OPT_emulate) && !measures)
    return usageError("--emulate applies only to --measure; a prediction "
                      "never needs a GPU");
  for (const opt::Arg *option : options.filtered(OPT_trace, OPT_svg))
    if (Error error = checkOutputPath(option->getValue()))
      return error;

  Expected<Profile> profile = (measures ? measure : predict)(invocation);
  if (!profile)
    return profile.takeError();
  outs() << (options.hasArg(OPT_json) ? profile->toJSON() : profile->getText());

  auto isRefused = [](const emulator::LaunchProfile &launch) {
    return launch.refusal.has_value();
  };
  if (!profile->launches.empty() && all_of(profile->launches, isRefused))
    return exitWith(ExitStatus::NotJudged, "");
  if (const opt::Arg *trace = options.getLastArg(OPT_trace))
    if (Error error = writeOutput(trace->getValue(), profile->toTrace()))
      return error;
  if (const opt::Arg *svg = options.getLastArg(OPT_svg))
    if (Error error = writeOutput(svg->getValue(), profile->toSvg()))
      return error;
  if (any_of(profile->launches, isRefused))
    return exitWith(ExitStatus::NotJudged, "");
  return Error::success();
}

Error command::runProfile(const Invocation &invocation) {
  return classify(run(invocation));
}
