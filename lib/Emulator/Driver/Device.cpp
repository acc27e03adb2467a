//===- Device.cpp - The state behind the driver's calls -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"
#include "Machine/Report.h"

#include <cstring>
#include <pthread.h>

using namespace truchet;
using namespace truchet::emulator;

Emulator *(*Device::getSystemEmulator)() = nullptr;

std::vector<Context *> &Device::getContextStack() {
  // Not thread_local, which in the main thread would be destroyed before the
  // program's statics, whose destructors still make calls.
  using Stack = std::vector<Context *>;
  static const pthread_key_t key = [] {
    pthread_key_t created;
    pthread_key_create(&created,
                       [](void *stack) { delete static_cast<Stack *>(stack); });
    return created;
  }();
  if (!pthread_getspecific(key))
    pthread_setspecific(key, new Stack);
  return *static_cast<Stack *>(pthread_getspecific(key));
}

Device *Device::getFirst() {
  if (!getContextStack().empty())
    return &getContextStack().back()->device;
  Emulator *system = getSystemEmulator ? getSystemEmulator() : nullptr;
  return system ? &reinterpret_cast<Context *>(system->getContext())->device
                : nullptr;
}

CUresult emulator::inContext(Call call) {
  std::vector<Context *> &stack = Device::getContextStack();
  if (stack.empty())
    return CUDA_ERROR_INVALID_CONTEXT;
  Context &context = *stack.back();
  std::lock_guard lock(context.device.mutex);
  return context.isDestroyed ? CUDA_ERROR_CONTEXT_IS_DESTROYED
                             : call(context.device);
}

CUresult emulator::onDevice(CUdevice ordinal, Call call) {
  Device *device = Device::getFirst();
  if (!device)
    return Device::getSystemEmulator ? CUDA_ERROR_NO_DEVICE
                                     : CUDA_ERROR_INVALID_CONTEXT;
  if (ordinal)
    return CUDA_ERROR_INVALID_DEVICE;
  std::lock_guard lock(device->mutex);
  return call(*device);
}

CUresult
emulator::onKernel(const void *handle,
                   llvm::function_ref<CUresult(Device &, Kernel &)> call) {
  return onDevice(0, [&](Device &device) {
    Kernel *kernel = device.findKernel(handle);
    return kernel ? call(device, *kernel) : device.refuseHandle("function");
  });
}

//===----------------------------------------------------------------------===//
// Findings
//===----------------------------------------------------------------------===//

void Device::report(Finding finding) {
  if (!options.monitor)
    return results.findings.push_back(std::move(finding));
  options.monitor->report(finding);
  if (finding.kind == FindingKind::Uninitialized ||
      finding.severity == Severity::Warning)
    return;
  hasLeftWorkUndone = true;
  // Some work was not done, which is no fault of the kernels that follow.
  for (const std::unique_ptr<Region> &region : memory.getStretches())
    if (region && region->tags)
      std::memset(region->tags, Defined, region->size);
}

CUresult Device::refuseAsNotModelled(const llvm::Twine &reason,
                                     const llvm::Twine &cure, CUresult code) {
  if (options.monitor) {
    Finding finding = makeFinding(FindingKind::NotModelled, {{}, reason.str()});
    finding.cure = cure.str();
    report(std::move(finding));
  }
  return refuse(reason, code);
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

Allocation::~Allocation() { device.release(region); }

Region *Device::allocate(uint64_t size, Allocation::Kind kind) {
  if (size > options.limits.deviceBytes - allocatedBytes)
    return nullptr;
  Region *region = kind == Allocation::OnDevice
                       ? memory.allocate(size, options.check)
                       : memory.allocateOnHost(size);
  allocatedBytes += region ? size : 0;
  return region;
}

void Device::release(Region &region) {
  // An alias owns at most its tags.
  bool ownsData = region.storage && region.storage.get() != region.tags;
  allocatedBytes -= ownsData ? region.size : 0;
  for (auto &[stream, launches] : running)
    launches->forget(region);
  memory.release(region);
}

void Device::keepForCaptures(const std::shared_ptr<Allocation> &allocation) {
  for (const std::shared_ptr<Capture> &capture : captures)
    capture->graph->memory.push_back(allocation);
}

//===----------------------------------------------------------------------===//
// Handles and work
//===----------------------------------------------------------------------===//

Kernel *Device::findKernel(const void *handle) const {
  return kernels.contains(handle)
             ? static_cast<Kernel *>(const_cast<void *>(handle))
             : nullptr;
}

Stream *Device::findStream(CUstream handle) {
  if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD)
    return &defaultStream;
  return streams.find(handle).get();
}

CUresult Device::invalidate(Capture &capture, const llvm::Twine &reason,
                            CUresult code) {
  capture.isInvalid = true;
  return refuse(reason, code);
}

CUresult Device::enqueue(CUstream handle, Work work) {
  Stream *stream = findStream(handle);
  if (!stream)
    return refuseHandle("stream");
  // The default stream waits for the others, and they for it.
  if (stream == &defaultStream)
    running.clear();
  running.erase(defaultStream.id);
  running.erase(stream->id);
  std::shared_ptr<Capture> capture = stream->point.capture.lock();
  if (!capture)
    return work();
  if (capture->isInvalid)
    return refuse("an earlier call spoiled the capture",
                  CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  for (size_t node : stream->point.dependencies)
    capture->leaves.erase(node);
  size_t node = capture->graph->nodes.size();
  capture->graph->nodes.push_back(std::move(work));
  capture->leaves.insert(node);
  stream->point.dependencies = {node};
  return CUDA_SUCCESS;
}
