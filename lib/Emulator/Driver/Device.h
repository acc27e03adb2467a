//===- Device.h - The state behind a context --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_LIB_EMULATOR_DRIVER_DEVICE_H
#define TRUCHET_LIB_EMULATOR_DRIVER_DEVICE_H

#include "Machine/Launch.h"

#include <list>
#include <set>

namespace truchet::emulator {

/// What a CUfunction points to.
struct Kernel {
  /// Registers a thread at entry; 0 if the PTX leaves the number to ptxas.
  unsigned getEntryRegisters() const;
  unsigned getMaxThreads() const;

  std::unique_ptr<Program> program;
  unsigned maxDynamicSharedBytes = 0;
  bool allowsLargeClusters = false;
};

/// What a CUmodule points to.
struct LoadedModule {
  std::unique_ptr<Module> syntax;
  std::vector<Region *> variables;
  std::map<llvm::StringRef, Kernel> kernels;
};

/// What a CUcontext points to.
class Device {
public:
  Device(Options options, const Architecture &architecture)
      : options(std::move(options)), architecture(architecture) {}

  /// The calling thread's stack of current contexts.
  static std::vector<Device *> &getContextStack();

  /// Keeps the reason and returns the code.
  CUresult refuse(const llvm::Twine &reason,
                  CUresult code = CUDA_ERROR_INVALID_VALUE) {
    lastRefusal = reason.str();
    return code;
  }
  /// Null if it would exceed the limit.
  Region *allocate(uint64_t size);
  void release(Region &region);

  CUresult loadModule(CUmodule *handle, const char *text);
  CUresult unloadModule(CUmodule handle);
  /// Null unless the handle is live.
  LoadedModule *find(CUmodule handle);
  Kernel *find(CUfunction handle);
  bool isStream(CUstream stream) const;

  unsigned getCtasPerSm(const Kernel &kernel, uint64_t threads,
                        uint64_t dynamicSharedBytes) const;
  /// Checks a configuration as cuLaunchKernelEx does, and fills in its shapes.
  CUresult configure(const Kernel &kernel, const CUlaunchConfig &config,
                     Launch &launch);
  CUresult launch(const Kernel &kernel, const CUlaunchConfig &config,
                  void **parameters, void **extra);

  const Options options;
  const Architecture &architecture;
  GlobalMemory memory;
  uint64_t allocatedBytes = 0;
  /// By host address.
  std::map<uintptr_t, Region *> registered;
  std::list<LoadedModule> modules;
  /// The handles are the addresses of the elements.
  std::list<char> streams;

  std::string ptxName = "<ptx>";
  Labels labels;
  Results results;
  std::string lastRefusal;
};

} // namespace truchet::emulator

#endif // TRUCHET_LIB_EMULATOR_DRIVER_DEVICE_H
