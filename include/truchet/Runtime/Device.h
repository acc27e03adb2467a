//===- Device.h - A GPU or an emulator --------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_RUNTIME_DEVICE_H
#define TRUCHET_RUNTIME_DEVICE_H

#include "truchet/Cuda/Driver.h"
#include "truchet/Emulator/Emulator.h"

#include "llvm/ADT/ArrayRef.h"

#include <mutex>

namespace truchet::runtime {

using Dim3 = std::array<unsigned, 3>;

struct LaunchShape {
  Dim3 grid = {1, 1, 1};
  Dim3 block = {1, 1, 1};
  Dim3 cluster = {1, 1, 1};
  unsigned sharedBytes = 0;
  /// Whether it may start before the previous launch of its stream has ended.
  bool isDependent = false;
};

/// Whether code built for `arch` runs on a GPU whose own target is `gpuArch`.
bool runsOn(llvm::StringRef arch, llvm::StringRef gpuArch);

/// The one of `targets` to compile for, given a GPU's own target or another
/// that is asked for: that very one, or else the most specific that runs
/// wherever it does. Empty if none does.
std::string chooseTarget(llvm::ArrayRef<std::string> targets,
                         llvm::StringRef wanted);

/// The target of the oldest GPU that Truchet knows and that runs `arch`.
std::string getGpuArch(llvm::StringRef arch);

/// A device's primary context, behind a table of driver calls. Its methods need
/// a Scope. All errors are Failures.
class Device {
public:
  /// A device of `driver`, which must outlive it.
  static llvm::Expected<std::unique_ptr<Device>>
  open(const cuda::Driver &driver, int ordinal);
  /// A GPU of the system's driver.
  static llvm::Expected<std::unique_ptr<Device>> openGpu(int ordinal);
  static llvm::Expected<std::unique_ptr<Device>>
  createEmulated(emulator::Options options);
  ~Device();

  /// Makes the context current for this thread, and restores the old one. It
  /// also gives the thread sole use of an emulator. Scopes may nest.
  class Scope {
  public:
    explicit Scope(Device &device);
    Scope(const Scope &) = delete;
    ~Scope();

  private:
    Device &device;
    bool pushed = false;
  };

  const cuda::Driver &getDriver() const { return driver; }
  /// Null for a GPU.
  emulator::Emulator *getEmulator() const { return emulator.get(); }
  llvm::StringRef getName() const { return name; }
  /// Such as "sm_90a".
  llvm::StringRef getArch() const { return arch; }
  /// Such as 90.
  unsigned getCapability() const { return capability; }
  unsigned getSmCount() const { return smCount; }

  /// Turns the result of a driver call into an error that says `action` failed.
  llvm::Error check(CUresult result, const llvm::Twine &action);
  /// The emulator's findings and counts since the last call.
  emulator::Results takeResults();

  /// Loads the cubin if the device can run it, and otherwise the PTX.
  llvm::Expected<CUmodule> loadModule(llvm::StringRef name,
                                      llvm::StringRef codeArch,
                                      const std::string &ptx,
                                      const std::string &cubin);
  /// Finds an entry and lets it have the shared memory and cluster of `shape`.
  llvm::Expected<CUfunction> getFunction(CUmodule module,
                                         const std::string &entry,
                                         const LaunchShape &shape);
  llvm::Expected<unsigned> countResidentClusters(CUfunction function,
                                                 const LaunchShape &shape);
  /// Entry i is how many clusters of i + 1 CTAs are resident at one CTA an SM,
  /// for each portable size. Loads a module, so keep the answer.
  llvm::Expected<std::vector<unsigned>> countResidentClustersBySize();
  llvm::Error launch(CUfunction function, const LaunchShape &shape,
                     void **parameters, CUstream stream);

private:
  explicit Device(const cuda::Driver &driver) : driver(driver) {}
  llvm::Error queryProperties();
  /// Keeps the emulator's new results, and fails unless they are clean.
  llvm::Error collectResults();

  const cuda::Driver &driver;
  std::unique_ptr<emulator::Emulator> emulator;
  std::recursive_mutex emulatorMutex;
  emulator::Results results;
  CUdevice handle = 0;
  CUcontext context = nullptr;
  std::string name;
  std::string arch;
  unsigned capability = 0;
  unsigned smCount = 0;
};

/// Device memory that is freed, once `stream` is idle, with this object.
class Allocations {
public:
  explicit Allocations(Device &device, CUstream stream = nullptr)
      : device(device), stream(stream) {}
  Allocations(const Allocations &) = delete;
  ~Allocations();

  llvm::Expected<CUdeviceptr> allocate(size_t bytes);

private:
  Device &device;
  CUstream stream;
  llvm::SmallVector<CUdeviceptr> addresses;
};

} // namespace truchet::runtime

#endif // TRUCHET_RUNTIME_DEVICE_H
