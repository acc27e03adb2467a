//===- Emulator.cpp - A CUDA driver on the CPU ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Emulator/Emulator.h"
#include "Driver/Device.h"
#include "Machine/Addressing.h"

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

CUcontext Emulator::getContext() const {
  return reinterpret_cast<CUcontext>(device.get());
}

const Options &Emulator::getOptions() const { return device->options; }

void Emulator::setPtxName(llvm::StringRef fileName) {
  device->ptxName = fileName;
}

void Emulator::setLabels(Labels labels) { device->labels = std::move(labels); }

CUdeviceptr Emulator::createAlias(CUdeviceptr address, uint64_t size,
                                  bool forgets) {
  Place place = device->memory.find(address, size);
  if (!place.region || place.region->space != Space::Global)
    return 0;
  Region *alias =
      device->memory.alias(place, size, forgets && device->options.check);
  if (!alias)
    return 0;
  if (forgets)
    poisonBytes({alias, 0}, size);
  return alias->base;
}

void Emulator::destroyAlias(CUdeviceptr alias) {
  if (const Region *region = device->memory.findNear(alias))
    device->memory.release(*region);
}

llvm::StringRef Emulator::getLastRefusal() const { return device->lastRefusal; }

Results Emulator::takeResults() { return std::exchange(device->results, {}); }
