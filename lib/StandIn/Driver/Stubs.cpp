//===- Stubs.cpp - Every name in cuda.h -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Programs look up far more calls than they make. So each has a weak definition
// here, which reports it as missing, unless the emulator defines it.
//
//===----------------------------------------------------------------------===//

#include "Stubs.h"
#include "truchet/Cuda/Extensions.h"

#include <algorithm>

// The label gives the symbol, since cuda.h declares the name with its own type.
#define TRUCHET_CALL(name)                                                     \
  [[gnu::weak]] CUresult stub_##name() asm(#name);                             \
  CUresult stub_##name() { return cuTruchetReportMissingCall(#name); }
#define TRUCHET_ALIAS(name) CUresult stub_##name() asm(#name);
#include "DriverCalls.inc"
#undef TRUCHET_ALIAS
#undef TRUCHET_CALL

namespace {
struct Symbol {
  const char *name;
  CUresult (*address)();
};
} // namespace

/// Sorted by name.
static constexpr Symbol symbols[] = {
#define TRUCHET_CALL(name) {#name, stub_##name},
#define TRUCHET_ALIAS(name) {#name, stub_##name},
#include "DriverCalls.inc"
#undef TRUCHET_ALIAS
#undef TRUCHET_CALL
};

void *truchet::stand_in::findSymbol(llvm::StringRef symbol) {
  const Symbol *found = std::partition_point(
      std::begin(symbols), std::end(symbols),
      [&](const Symbol &each) { return each.name < symbol; });
  if (found == std::end(symbols) || found->name != symbol)
    return nullptr;
  return reinterpret_cast<void *>(found->address);
}
