//===- Emulator.cpp - A CUDA driver on the CPU ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Emulator/Emulator.h"
#include "Driver/Device.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace truchet;
using namespace truchet::emulator;

std::optional<Order> emulator::parseOrder(llvm::StringRef name) {
  return llvm::StringSwitch<std::optional<Order>>(name)
      .Case("forward", Order::Forward)
      .Case("reverse", Order::Reverse)
      .Case("shuffled", Order::Shuffled)
      .Default(std::nullopt);
}

llvm::Expected<ModuleInfo> emulator::inspectPtx(llvm::StringRef ptx,
                                                llvm::StringRef fileName,
                                                const Limits &limits) {
  std::unique_ptr<Module> module;
  if (llvm::Error error =
          parseModule(ptx, fileName, limits.ptxBytes).moveInto(module))
    return error;
  ModuleInfo info{module->target.str()};
  for (const Function &function : module->functions) {
    if (!function.isEntry || !function.hasBody)
      continue;
    EntryInfo entry{function.name.str(),
                    {},
                    function.requiredBlock,
                    function.maxBlock,
                    function.requiredCluster};
    for (const Variable &parameter : function.parameters)
      entry.parameters.push_back(
          {parameter.name.str(), getSpelling(parameter.type).str(),
           unsigned(parameter.size), parameter.alignment});
    info.entries.push_back(std::move(entry));
  }
  return info;
}

llvm::Expected<std::unique_ptr<Emulator>> Emulator::create(Options options) {
  constexpr unsigned maxSms = 4096;
  const Architecture *architecture = Architecture::find(options.arch);
  if (!architecture) {
    std::string known;
    for (const Architecture &chip : Architecture::getAll())
      known += llvm::formatv("{0}sm_{1}a", known.empty() ? "" : ", ", chip.sm);
    return llvm::createStringError("the emulator has no architecture '" +
                                   options.arch + "'; it has " + known);
  }
  if (options.sms > maxSms)
    return llvm::createStringError(llvm::formatv(
        "{0} SMs are above the emulator's limit of {1}", options.sms, maxSms));
  if (!options.sms)
    options.sms = architecture->usualSms;
  return std::unique_ptr<Emulator>(new Emulator(
      std::make_unique<Device>(std::move(options), *architecture)));
}

Emulator::Emulator(std::unique_ptr<Device> device)
    : device(std::move(device)) {}

Emulator::~Emulator() = default;

const cuda::Driver &Emulator::getDriver() {
#define TRUCHET_FIND_CALL(name) .name = ::name,
  static constexpr cuda::Driver driver = {TRUCHET_CUDA_CALLS(
      TRUCHET_FIND_CALL) TRUCHET_EMULATOR_CALLS(TRUCHET_FIND_CALL)};
#undef TRUCHET_FIND_CALL
  return driver;
}

void Emulator::setSystemEmulator(Emulator *(*get)()) {
  Device::getSystemEmulator = get;
}

CUcontext Emulator::getContext() const {
  return reinterpret_cast<CUcontext>(&device->primaryContext);
}

const Options &Emulator::getOptions() const { return device->options; }

void Emulator::setPtxName(llvm::StringRef fileName) {
  std::lock_guard guard(*this);
  device->ptxName = fileName;
}

void Emulator::setLabels(Labels labels) {
  getPendingLabels() = std::move(labels);
}

void Emulator::report(Finding finding) {
  std::lock_guard guard(*this);
  device->report(std::move(finding));
}

void Emulator::lock() { device->mutex.lock(); }

void Emulator::unlock() { device->mutex.unlock(); }

void Emulator::resetLock() { std::construct_at(&device->mutex); }

llvm::StringRef Emulator::getLastRefusal() const { return device->lastRefusal; }

Results Emulator::takeResults() {
  std::lock_guard guard(*this);
  return std::exchange(device->results, {});
}

std::vector<LaunchProfile> Emulator::takeProfiles() {
  std::lock_guard guard(*this);
  return std::exchange(device->profiles, {});
}
