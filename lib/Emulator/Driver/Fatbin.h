//===- Fatbin.h - Finds the PTX in a fat binary -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_DRIVER_FATBIN_H
#define TRUCHET_LIB_EMULATOR_DRIVER_FATBIN_H

#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace truchet::emulator {

/// One module's PTX, which may be compressed.
struct EmbeddedPtx {
  enum Compression : uint8_t { None, Lz4, Zstd };

  llvm::Expected<std::string> read(uint64_t maxBytes) const;

  /// Such as "sm_90a".
  std::string target;
  Compression compression = None;
  llvm::StringRef stored;
  uint64_t uncompressedBytes = 0;
};

/// Whether the image is a fat binary, bare or in the wrapper that nvcc gives to
/// the runtime.
bool isFatbin(const void *image);

/// The PTX in a fat binary, the newest and most specific target first. At most
/// `size` bytes of a bare one are read.
llvm::Expected<std::vector<EmbeddedPtx>> listPtx(const void *image,
                                                 uint64_t size);

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_DRIVER_FATBIN_H
