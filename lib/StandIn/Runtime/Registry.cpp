//===- Registry.cpp - The code that nvcc embeds ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// As a program or a library loads, code from nvcc registers its fat binaries,
// kernels and variables, by the calls in crt/host_runtime.h. PyTorch has tens
// of thousands of kernels, so nothing is read until it is used.
//
//===----------------------------------------------------------------------===//

#include "Forward.h"

#include <cstdlib>
#include <mutex>
#include <unordered_map>
#include <vector>

using namespace truchet;
using namespace truchet::stand_in;

namespace {
struct ManagedVariable {
  /// The pointer through which the host's code reaches it.
  void **address;
  const char *name;
  size_t size;
};

struct FatBinary {
  const void *wrapper;
  CUlibrary library = nullptr;
  /// The host's addresses of its kernels and variables.
  std::vector<const void *> symbols;
  std::vector<ManagedVariable> managedVariables;
};

struct Symbol {
  FatBinary *binary;
  const char *name;
};

struct Registry {
  /// Programs register before this library's statics are constructed.
  static Registry &get() {
    static Registry &registry = *new Registry;
    return registry;
  }

  std::mutex mutex;
  std::unordered_map<const void *, Symbol> symbols;
};
} // namespace

static FatBinary &unwrap(void **handle) {
  return *reinterpret_cast<FatBinary *>(handle);
}

static void addSymbol(void **handle, const void *host, const char *name) {
  Registry &registry = Registry::get();
  std::lock_guard lock(registry.mutex);
  // Each file that uses a template's kernel registers it, and any copy will do.
  if (registry.symbols.try_emplace(host, Symbol{&unwrap(handle), name}).second)
    unwrap(handle).symbols.push_back(host);
}

/// Needs the registry's lock.
static cudaError_t load(FatBinary &binary) {
  if (binary.library)
    return cudaSuccess;
  return record(cuLibraryLoadData(&binary.library, binary.wrapper, nullptr,
                                  nullptr, 0, nullptr, nullptr, 0));
}

cudaError_t stand_in::findFunction(const void *kernel, CUfunction &function) {
  Registry &registry = Registry::get();
  std::lock_guard lock(registry.mutex);
  auto found = registry.symbols.find(kernel);
  if (found == registry.symbols.end()) {
    function = static_cast<CUfunction>(const_cast<void *>(kernel));
    return cudaSuccess;
  }
  auto [binary, name] = found->second;
  if (cudaError_t error = load(*binary))
    return error;
  return forward(cuLibraryGetKernel, &function, binary->library, name);
}

cudaError_t stand_in::findVariable(const void *symbol, CUdeviceptr &address,
                                   size_t &size) {
  Registry &registry = Registry::get();
  std::lock_guard lock(registry.mutex);
  auto found = registry.symbols.find(symbol);
  if (found == registry.symbols.end())
    return record(cudaErrorInvalidSymbol);
  auto [binary, name] = found->second;
  if (cudaError_t error = load(*binary))
    return error;
  return forward(cuLibraryGetGlobal, &address, &size, binary->library, name);
}

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

void **__cudaRegisterFatBinary(void *wrapper) {
  return reinterpret_cast<void **>(new FatBinary{wrapper});
}

void __cudaRegisterFatBinaryEnd(void **) {}

/// The module stays loaded: this may run at exit, while a launch is under way.
void __cudaUnregisterFatBinary(void **handle) {
  Registry &registry = Registry::get();
  std::lock_guard lock(registry.mutex);
  for (const void *symbol : unwrap(handle).symbols)
    registry.symbols.erase(symbol);
  delete &unwrap(handle);
}

void __cudaRegisterFunction(void **handle, const char *host, char *,
                            const char *name, int, uint3 *, uint3 *, dim3 *,
                            dim3 *, int *) {
  addSymbol(handle, host, name);
}

void __cudaRegisterVar(void **handle, char *host, char *, const char *name, int,
                       size_t, int, int) {
  addSymbol(handle, host, name);
}

void __cudaRegisterManagedVar(void **handle, void **address, char *,
                              const char *name, int, size_t size, int, int) {
  unwrap(handle).managedVariables.push_back({address, name, size});
}

/// Called before the host first uses a managed variable.
char __cudaInitModule(void **handle) {
  FatBinary &binary = unwrap(handle);
  std::unique_lock lock(Registry::get().mutex);
  bool isLoaded = !load(binary);
  lock.unlock();
  for (auto [address, name, size] : binary.managedVariables) {
    // The failure has been reported, and the program cannot be told.
    if (!isLoaded ||
        forward(cuLibraryGetManaged, address, nullptr, binary.library, name))
      *address = std::calloc(size, 1);
    addSymbol(handle, *address, name);
  }
  return 1;
}

} // extern "C"
// NOLINTEND(bugprone-reserved-identifier)
