//===- Prediction.cpp - Sets an emulator up to predict --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Profile/Prediction.h"
#include "truchet/Emulator/ProgressLine.h"
#include "truchet/Runtime/Device.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;
using namespace truchet;
using emulator::ModelledGpu;

static std::string listGpus() {
  return join(map_range(emulator::getModelledGpus(),
                        [](const ModelledGpu &gpu) { return gpu.name; }),
              ", ");
}

Expected<const ModelledGpu &> profile::findGpu(StringRef name) {
  for (const ModelledGpu &gpu : emulator::getModelledGpus())
    if (gpu.name.equals_insensitive(name))
      return gpu;
  return createStringError("there is no model of the GPU '" + name +
                           "'; use one of " + listGpus());
}

Expected<const ModelledGpu &> profile::chooseGpu(StringRef arch,
                                                 StringRef deviceName) {
  const ModelledGpu *chosen = nullptr;
  for (const ModelledGpu &gpu : emulator::getModelledGpus())
    if (runtime::runsOn(arch, gpu.arch) &&
        (!chosen || is_contained(split(deviceName, ' '), gpu.name.upper())))
      chosen = &gpu;
  if (chosen)
    return *chosen;
  return createStringError(
      "code for " + arch +
      " runs on none of the GPUs that have a model: " + listGpus());
}

emulator::ProfileOptions
profile::getProfileOptions(StringRef gpu, Toolkit toolkit, bool showsProgress) {
  emulator::ProfileOptions options;
  options.gpu = gpu;
  options.disassemble = [toolkit = std::move(toolkit)](
                            StringRef ptx, StringRef entry, StringRef arch) {
    return toolkit.disassembleEntry(ptx, entry, arch);
  };
  if (showsProgress)
    options.progress = emulator::ProgressLine::report;
  return options;
}

emulator::Options profile::getPredictionOptions(const ModelledGpu &gpu,
                                                Toolkit toolkit,
                                                bool showsProgress) {
  emulator::Options options;
  options.arch = gpu.arch;
  options.sms = gpu.sms;
  options.print = [](StringRef) {};
  options.profile =
      getProfileOptions(gpu.name, std::move(toolkit), showsProgress);
  return options;
}
