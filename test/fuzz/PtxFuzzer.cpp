//===- PtxFuzzer.cpp - Fuzzes the PTX reader, and runs what it accepts ----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Emulator/Emulator.h"

using namespace truchet::emulator;

/// Launches a kernel with a small buffer for every parameter that can hold an
/// address. Refusals and findings are fine; only a crash or a hang is a fault.
static void launch(CUmodule module, const EntryInfo &entry,
                   CUdeviceptr buffer) {
  const truchet::cuda::Driver &driver = Emulator::getDriver();
  CUfunction function = nullptr;
  if (driver.cuModuleGetFunction(&function, module, entry.name.c_str()))
    return;
  std::vector<std::vector<uint64_t>> values;
  std::vector<void *> parameters;
  for (const EntryInfo::Parameter &parameter : entry.parameters)
    parameters.push_back(values
                             .emplace_back(parameter.size / 8 + 1,
                                           parameter.size < 8 ? 3 : buffer)
                             .data());
  auto block = entry.requiredBlock.value_or(std::array{128u, 1u, 1u});
  CUlaunchConfig config{2, 1, 1, block[0], block[1], block[2], 4096};
  driver.cuLaunchKernelEx(&config, function, parameters.data(), nullptr);
}

/// LLVM's allocators poison their slabs, which files that are not instrumented
/// never undo.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char *__asan_default_options() {
  return "allow_user_poisoning=0";
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  constexpr size_t bufferBytes = 4096;
  Limits limits{.deviceBytes = 40 << 20,
                .clusterBytes = 16 << 20,
                .instructions = 1 << 12};
  std::string text(reinterpret_cast<const char *>(data), size);
  auto info =
      llvm::expectedToOptional(inspectPtx(text.c_str(), "input.ptx", limits));
  if (!info)
    return 0;
  auto emulator = cantFail(Emulator::create({.check = true,
                                             .count = true,
                                             .seed = size % 3,
                                             .hostThreads = 1,
                                             .limits = limits,
                                             .print = [](llvm::StringRef) {}}));
  const truchet::cuda::Driver &driver = Emulator::getDriver();
  CUcontext context = emulator->getContext();
  driver.cuCtxPushCurrent(context);
  CUmodule module = nullptr;
  CUdeviceptr buffer = 0;
  if (!driver.cuMemAlloc(&buffer, bufferBytes) &&
      !driver.cuMemsetD8Async(buffer, 1, bufferBytes / 2, nullptr) &&
      !driver.cuModuleLoadDataEx(&module, text.c_str(), 0, nullptr, nullptr))
    for (const EntryInfo &entry : info->entries)
      launch(module, entry, buffer);
  Results results = emulator->takeResults();
  results.print(llvm::nulls());
  llvm::nulls() << results.toJSON();
  driver.cuCtxPopCurrent(&context);
  return 0;
}
