//===- BundleFuzzer.cpp - Fuzzes the bundle reader ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Bundle/Format.h"

#include "llvm/Support/Endian.h"
#include "llvm/Support/xxhash.h"

using namespace truchet::bundle;

/// The input is a launch description. It gets a sound header, since no mutation
/// would find the checksum.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  llvm::StringRef description(reinterpret_cast<const char *>(data), size);
  std::string file = serialize({}).substr(0, 48) + description.str();
  llvm::support::endian::write64le(&file[16], xxh3_64bits(description));
  llvm::support::endian::write64le(&file[24], size);
  auto bundle = llvm::expectedToOptional(deserialize(file));
  if (!bundle)
    return 0;
  std::string written = serialize(*bundle);
  if (serialize(cantFail(deserialize(written))) != written)
    std::abort();
  return 0;
}
