//===- NpyFuzzer.cpp - Fuzzes the .npy reader -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Command/HostTensor.h"

using namespace truchet::command;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  auto file = llvm::expectedToOptional(
      NpyFile::parse({reinterpret_cast<const char *>(data), size}));
  if (!file)
    return 0;
  // Whatever parses must survive two reorderings and a rewrite unchanged.
  HostTensor tensor = cantFail(file->read());
  std::string written = NpyFile::write(tensor);
  HostTensor copy = cantFail(cantFail(NpyFile::parse(written)).read());
  cantFail(copy.reorder());
  cantFail(copy.reorder());
  if (NpyFile::write(copy) != written)
    std::abort();
  return 0;
}
