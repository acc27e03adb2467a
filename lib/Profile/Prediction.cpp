//===- Prediction.cpp - Sets an emulator up to predict --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Profile/Prediction.h"
#include "Wording.h"
#include "truchet/Runtime/Device.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Process.h"

#include <chrono>

using namespace llvm;
using namespace truchet;
using namespace std::chrono_literals;
using emulator::ModelledGpu;

namespace {
/// Says nothing at first, and then writes a line now and then.
class ProgressLog {
public:
  void operator()(StringRef stage, double fraction) {
    Clock::time_point now = Clock::now();
    if (now < *due)
      return;
    *due = now + period;
    errs() << "truchet: " << stage << ": " << profile::formatShare(fraction)
           << "\n";
  }

private:
  using Clock = std::chrono::steady_clock;
  static constexpr auto period = 5s;

  /// Shared, since each launch has its own copy of the options.
  std::shared_ptr<Clock::time_point> due =
      std::make_shared<Clock::time_point>(Clock::now() + period);
};
} // namespace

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
    options.progress = ProgressLog();
  else
    options.progress = [](StringRef, double) {};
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
