//===- Measurement.h - A profile from clock stamps --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_PROFILE_MEASUREMENT_H
#define TRUCHET_PROFILE_MEASUREMENT_H

#include "truchet/Bundle/Stamps.h"
#include "truchet/Profile/Profile.h"
#include "truchet/Runtime/Device.h"

namespace truchet::profile {

/// The profile of one run, from the whole of its buffer. It is refused if the
/// launch did not run.
LaunchProfile readStamps(const bundle::StampedLaunch &launch,
                         llvm::ArrayRef<uint64_t> buffer);

/// Holds a stamped bundle's buffer, and reads it after each of several runs.
///
///   while (!measurement.isComplete()) {
///     launch(..., measurement.getAddress());
///     measurement.collect();
///   }
class Measurement {
public:
  static llvm::Expected<std::unique_ptr<Measurement>>
  create(runtime::Device &device, bundle::StampPlan plan);

  /// The stamped bundle's last argument.
  CUdeviceptr getAddress() const { return address; }
  bool isComplete() const { return runs > timedRuns; }
  /// Waits for the device, reads the stamps, and clears them.
  llvm::Error collect();
  /// Each launch's median run, with the range of all.
  Profile getProfile() const;

private:
  /// They follow one that warms the caches.
  static constexpr unsigned timedRuns = 5;

  Measurement(runtime::Device &device, bundle::StampPlan plan)
      : device(device), memory(device), plan(std::move(plan)),
        samples(this->plan.launches.size()) {}
  llvm::Error clear();

  runtime::Device &device;
  runtime::Allocations memory;
  bundle::StampPlan plan;
  CUdeviceptr address = 0;
  unsigned runs = 0;
  /// For each launch, its timed runs.
  std::vector<std::vector<LaunchProfile>> samples;
};

} // namespace truchet::profile

#endif // TRUCHET_PROFILE_MEASUREMENT_H
