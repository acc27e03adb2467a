//===- Measurement.cpp - Runs of a stamped kernel -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Profile/Measurement.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::profile;
using runtime::Device;

Expected<std::unique_ptr<Measurement>>
Measurement::create(Device &device, bundle::StampPlan plan) {
  Device::Scope scope(device);
  std::unique_ptr<Measurement> result(new Measurement(device, std::move(plan)));
  if (Error error = result->memory.allocate(result->plan.bufferBytes)
                        .moveInto(result->address))
    return error;
  if (Error error = result->clear())
    return error;
  return result;
}

/// It waits, because the next run may be on any stream.
Error Measurement::clear() {
  const cuda::Driver &driver = device.getDriver();
  CUresult result =
      driver.cuMemsetD8Async(address, 0, plan.bufferBytes, /*stream=*/nullptr);
  if (result == CUDA_SUCCESS)
    result = driver.cuCtxSynchronize();
  return device.check(result, "clearing the stamps");
}

Error Measurement::collect() {
  Device::Scope scope(device);
  const cuda::Driver &driver = device.getDriver();
  if (Error error = device.check(driver.cuCtxSynchronize(), "the kernel"))
    return error;
  std::vector<uint64_t> buffer(plan.bufferBytes / sizeof(uint64_t));
  if (Error error = device.check(
          driver.cuMemcpyDtoH(buffer.data(), address, plan.bufferBytes),
          "copying the stamps from the device"))
    return error;
  if (runs++ > 0)
    for (auto [launch, own] : zip_equal(plan.launches, samples))
      own.push_back(readStamps(launch, buffer));
  return clear();
}

Profile Measurement::getProfile() const {
  Profile profile{device.getName().str(), Source::Measured};
  for (ArrayRef<LaunchProfile> own : samples) {
    auto order = to_vector(make_pointer_range(own));
    sort(order, [](const LaunchProfile *a, const LaunchProfile *b) {
      return a->microseconds < b->microseconds;
    });
    LaunchProfile &median =
        profile.launches.emplace_back(*order[order.size() / 2]);
    median.low = order.front()->microseconds;
    median.high = order.back()->microseconds;
    for (const LaunchProfile &run : own)
      median.trials.push_back(run.microseconds);
    median.notes.emplace_back(
        "The times include the stamps' own cost, and L2 was not emptied.");
    if (device.getEmulator())
      median.notes.emplace_back("The emulator's clock counts instructions, so "
                                "these times say nothing of a GPU.");
  }
  return profile;
}
