//===- Driver.cpp - The table of calls into libcuda -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Cuda/Driver.h"

#include <dlfcn.h>

using namespace llvm;
using namespace truchet;

namespace {
struct SystemDriver {
  cuda::Driver table;
  /// Empty if the table can be used.
  std::string failure;
};
} // namespace

static SystemDriver openSystemDriver() {
  // The unversioned name may be the toolkit's stub. The library is never
  // closed, as it does not support that.
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return {{}, std::string("cannot load NVIDIA's driver: ") + dlerror()};

  SystemDriver driver;
  auto find = [&](auto &call, const char *symbol) {
    call = reinterpret_cast<std::remove_reference_t<decltype(call)>>(
        dlsym(library, symbol));
    return call != nullptr;
  };
  // Two levels, so that cuda.h's renaming (to cuMemAlloc_v2) reaches the
  // string.
#define TRUCHET_SPELL(symbol) #symbol
#define TRUCHET_FIND_CALL(name) find(driver.table.name, TRUCHET_SPELL(name));
#define TRUCHET_REQUIRE_CALL(name)                                             \
  if (!find(driver.table.name, TRUCHET_SPELL(name)))                           \
    missing = TRUCHET_SPELL(name);
  const char *missing = nullptr;
  TRUCHET_CUDA_CALLS(TRUCHET_REQUIRE_CALL)
  TRUCHET_EMULATOR_CALLS(TRUCHET_FIND_CALL)
#undef TRUCHET_REQUIRE_CALL
#undef TRUCHET_FIND_CALL
#undef TRUCHET_SPELL
  if (missing)
    return {{},
            std::string("NVIDIA's driver is too old: it lacks ") + missing +
                "; install one for CUDA 12 or later"};

  int count = 0;
  CUresult result = driver.table.cuInit(0);
  if (result == CUDA_SUCCESS)
    result = driver.table.cuDeviceGetCount(&count);
  const char *reason = nullptr;
  if (result != CUDA_SUCCESS)
    driver.table.cuGetErrorString(result, &reason);
  if (!count)
    driver.failure = std::string("NVIDIA's driver offers no GPU") +
                     (reason ? std::string(": ") + reason : "");
  return driver;
}

Expected<const cuda::Driver &> cuda::loadSystemDriver() {
  // Never destroyed: modules may be unloaded while the process exits.
  static const SystemDriver &driver = *new SystemDriver(openSystemDriver());
  if (!driver.failure.empty())
    return createStringError(driver.failure);
  return driver.table;
}
