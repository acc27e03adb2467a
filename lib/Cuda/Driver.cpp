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
    if (!call)
      driver.failure = std::string("NVIDIA's driver is too old: it lacks ") +
                       symbol + "; install one for CUDA 12 or later";
  };
  // Two levels, so that cuda.h's renaming (to cuMemAlloc_v2) reaches the
  // string.
#define TRUCHET_SPELL(symbol) #symbol
#define TRUCHET_FIND_CALL(name) find(driver.table.name, TRUCHET_SPELL(name));
  TRUCHET_CUDA_CALLS(TRUCHET_FIND_CALL)
#undef TRUCHET_FIND_CALL
#undef TRUCHET_SPELL
  if (!driver.failure.empty())
    return driver;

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
