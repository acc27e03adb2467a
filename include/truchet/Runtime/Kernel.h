//===- Kernel.h - A bundle on a device --------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_RUNTIME_KERNEL_H
#define TRUCHET_RUNTIME_KERNEL_H

#include "truchet/Runtime/Argument.h"
#include "truchet/Runtime/Device.h"

#include <mutex>

namespace truchet::runtime {

struct Evaluation;

/// In bytes, of every workspace.
constexpr unsigned scratchAlignment = 256;

/// Gives device memory, aligned to `scratchAlignment`, that stays valid for the
/// work that one call puts on its stream. A call asks at most once.
using Allocator = llvm::function_ref<llvm::Expected<CUdeviceptr>(size_t bytes)>;

/// A bundle loaded on a device, which must outlive it. Several threads may
/// launch it at once. All errors are Failures, or the allocator's.
class Kernel {
public:
  static llvm::Expected<std::unique_ptr<Kernel>>
  load(std::shared_ptr<const bundle::Bundle> bundle, Device &device);
  ~Kernel();

  const bundle::Bundle &getBundle() const { return *bundle; }
  Device &getDevice() const { return device; }

  /// Checks everything, then puts the bundle's steps on `stream`. Without an
  /// allocator, a call that needs a workspace waits for the stream.
  llvm::Error launch(llvm::ArrayRef<Argument> arguments, CUstream stream,
                     Allocator allocator = nullptr) const;

  /// Takes the scratch memory from `workspace`, a contiguous tensor of any
  /// type.
  llvm::Error launch(llvm::ArrayRef<Argument> arguments, CUstream stream,
                     const Argument &workspace) const;

  /// Runs on the emulator, in place on tensors in host memory, as is
  /// `workspace` if there is one.
  llvm::Error launchOnHostMemory(llvm::ArrayRef<Argument> arguments,
                                 const Argument *workspace = nullptr) const;

private:
  friend class Call;

  /// What loading found out about a launch step.
  struct Entry {
    CUfunction function = nullptr;
    LaunchShape shape;
    unsigned residentClusters = 0;
  };

  Kernel(std::shared_ptr<const bundle::Bundle> bundle, Device &device)
      : bundle(std::move(bundle)), device(device) {}
  llvm::Error checkArguments(llvm::ArrayRef<Argument> arguments) const;
  std::shared_ptr<const Evaluation> getLastEvaluation() const;
  void setLastEvaluation(Evaluation evaluation) const;

  std::shared_ptr<const bundle::Bundle> bundle;
  Device &device;
  CUmodule module = nullptr;
  /// One a launch step, in order.
  llvm::SmallVector<Entry, 1> entries;
  /// The next call is likely to have the same shapes as the last.
  mutable std::shared_ptr<const Evaluation> lastEvaluation;
  mutable std::mutex evaluationMutex;
};

} // namespace truchet::runtime

#endif // TRUCHET_RUNTIME_KERNEL_H
