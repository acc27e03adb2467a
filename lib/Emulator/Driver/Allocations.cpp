//===- Allocations.cpp - Calls that manage memory -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"
#include "Machine/Addressing.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet::emulator;
using llvm::formatv;

static Allocation &own(Device &device, Region &region, Allocation::Kind kind) {
  auto allocation = std::make_shared<Allocation>(device, region, kind);
  device.keepForCaptures(allocation);
  return *(device.allocations[region.base] = std::move(allocation));
}

static CUresult refuseRange(Device &device, CUdeviceptr address, size_t size) {
  return device.refuse(
      formatv("{0} bytes at {1:x} are not in one allocation", size, address));
}

//===----------------------------------------------------------------------===//
// Allocating and freeing
//===----------------------------------------------------------------------===//

static CUresult allocate(CUdeviceptr *address, size_t size,
                         Allocation::Kind kind) {
  return inContext([&](Device &device) {
    if (!address || !size)
      return device.refuse("cannot allocate 0 bytes");
    Region *region = device.allocate(size, kind);
    if (!region)
      return device.refuse(formatv("cannot allocate {0} bytes with {1} of the "
                                   "limit of {2} in use",
                                   size, device.allocatedBytes,
                                   device.options.limits.deviceBytes),
                           CUDA_ERROR_OUT_OF_MEMORY);
    own(device, *region, kind);
    return give(address, region->base);
  });
}

static CUresult release(CUdeviceptr address, bool isPinned) {
  return inContext([&](Device &device) {
    auto it = device.allocations.find(address);
    if (it == device.allocations.end() ||
        isPinned != (it->second->kind == Allocation::Pinned))
      return device.refuse(formatv("{0:x} did not come from {1}", address,
                                   isPinned ? "cuMemHostAlloc" : "cuMemAlloc"));
    device.keepForCaptures(it->second);
    device.allocations.erase(it);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  return allocate(address, size, Allocation::OnDevice);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream) {
  return size ? cuMemAlloc(address, size) : give(address, 0);
}

CUresult cuMemAllocPitch(CUdeviceptr *address, size_t *pitch, size_t width,
                         size_t height, unsigned) {
  if (CUresult result = give(pitch, llvm::alignTo(width, pitchAlignment)))
    return result;
  return cuMemAlloc(address, llvm::SaturatingMultiply(*pitch, height));
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned) {
  return allocate(address, size, Allocation::Managed);
}

CUresult cuMemHostAlloc(void **host, size_t size, unsigned) {
  CUdeviceptr address = 0;
  if (CUresult result = allocate(&address, size, Allocation::Pinned))
    return result;
  return give(host, reinterpret_cast<void *>(address));
}

CUresult cuMemAllocHost(void **host, size_t size) {
  return cuMemHostAlloc(host, size, 0);
}

CUresult cuMemFree(CUdeviceptr address) {
  return address ? release(address, /*isPinned=*/false) : inContext(succeed);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream) {
  return cuMemFree(address);
}

CUresult cuMemFreeHost(void *host) {
  return host ? release(reinterpret_cast<uintptr_t>(host), /*isPinned=*/true)
              : inContext(succeed);
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return inContext([&](Device &device) {
    uint64_t limit = device.options.limits.deviceBytes;
    give(free, limit - device.allocatedBytes);
    give(total, limit);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemPrefetchAsync(CUdeviceptr, size_t, CUmemLocation, unsigned,
                            CUstream) {
  return inContext(succeed);
}

CUresult cuMemAdvise(CUdeviceptr, size_t, CUmem_advise, CUmemLocation) {
  return inContext(succeed);
}

CUresult cuTruchetMemAlias(CUdeviceptr *alias, CUdeviceptr address, size_t size,
                           int forgets, CUstream stream) {
  return onDevice(0, [&](Device &device) {
    Place place = device.memory.find(address, size);
    if (!alias || !place.region || place.region->space != Space::Global)
      return refuseRange(device, address, size);
    Region *region =
        device.memory.alias(place, size, forgets && device.options.check);
    if (!region)
      return CUDA_ERROR_OUT_OF_MEMORY;
    Allocation &allocation = own(device, *region, Allocation::OnDevice);
    if (auto parent = device.allocations.find(place.region->base);
        parent != device.allocations.end())
      allocation.parent = parent->second;
    *alias = region->base;
    if (!forgets)
      return CUDA_SUCCESS;
    return device.enqueue(stream, [region] {
      poisonBytes({region, 0}, region->size);
      return CUDA_SUCCESS;
    });
  });
}

//===----------------------------------------------------------------------===//
// Registered memory
//===----------------------------------------------------------------------===//

/// The registered range that starts last before `end`.
static Region *findRegistered(Device &device, uintptr_t end) {
  auto it = device.registered.lower_bound(end);
  return it == device.registered.begin() ? nullptr : std::prev(it)->second;
}

CUresult cuMemHostRegister(void *host, size_t size, unsigned flags) {
  constexpr unsigned knownFlags =
      CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
      CU_MEMHOSTREGISTER_IOMEMORY | CU_MEMHOSTREGISTER_READ_ONLY;
  return inContext([&](Device &device) {
    auto start = reinterpret_cast<uintptr_t>(host);
    if (!host || !size || flags & ~knownFlags)
      return device.refuse(
          "the range to register is empty, or a flag is unknown");
    Region *before = findRegistered(device, start + size);
    if (device.memory.find(start, 1).region ||
        (before &&
         reinterpret_cast<uintptr_t>(before->data) + before->size > start))
      return device.refuse("the range overlaps one that is registered",
                           CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    // A program may pass the host's address to a kernel. Truchet's own calls do
    // not, and an address far from all others catches more overruns.
    Region *region = device.options.monitor
                         ? device.memory.mapInPlace(host, size)
                         : device.memory.map(host, size);
    if (!region)
      return device.refuse(formatv("cannot map {0} bytes", size),
                           CUDA_ERROR_OUT_OF_MEMORY);
    if (flags & CU_MEMHOSTREGISTER_READ_ONLY)
      region->space = Space::Const;
    device.registered[start] = region;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostUnregister(void *host) {
  return inContext([&](Device &device) {
    auto it = device.registered.find(reinterpret_cast<uintptr_t>(host));
    if (it == device.registered.end())
      return device.refuse("no registered range starts at the address",
                           CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    device.release(*it->second);
    device.registered.erase(it);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host,
                                   unsigned flags) {
  return inContext([&](Device &device) {
    auto at = reinterpret_cast<uintptr_t>(host);
    Region *region = device.memory.find(at, 1).region;
    if (!region)
      region = findRegistered(device, at + 1);
    uint64_t offset =
        region ? at - reinterpret_cast<uintptr_t>(region->data) : 0;
    if (flags || !region || offset >= region->size)
      return device.refuse("the address is not registered, or flags are not 0");
    return give(address, region->base + offset);
  });
}

//===----------------------------------------------------------------------===//
// What an address points to
//===----------------------------------------------------------------------===//

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size,
                              CUdeviceptr address) {
  return inContext([&](Device &device) {
    const Region *region = device.memory.find(address, 1).region;
    if (!region)
      return CUDA_ERROR_NOT_FOUND;
    give(base, region->base);
    give(size, region->size);
    return CUDA_SUCCESS;
  });
}

CUresult cuTruchetMemGetHostView(void **data, uint8_t **tags,
                                 CUdeviceptr address, size_t size) {
  return onDevice(0, [&](Device &device) {
    Place place = device.memory.find(address, size);
    if (!place.region)
      return refuseRange(device, address, size);
    // The host does the work of a kernel that would wait for those before it.
    device.running.clear();
    give(tags, place.getTags());
    return give(data, place.getData());
  });
}

static Allocation::Kind getKind(Device &device, const Region &region) {
  if (auto it = device.allocations.find(region.base);
      it != device.allocations.end())
    return it->second->kind;
  return GlobalMemory::isOnHost(region.base) ? Allocation::Pinned
                                             : Allocation::OnDevice;
}

/// Without a region, gives the value that stands for none.
static CUresult getAttribute(Device &device, void *data,
                             CUpointer_attribute attribute,
                             const Region *region, CUdeviceptr address) {
  auto kind = region ? getKind(device, *region) : Allocation::OnDevice;
  auto giveWide = [&](auto get) {
    return give(static_cast<uint64_t *>(data), region ? get() : 0);
  };
  auto giveInt = [&](int value, int otherwise = 0) {
    return give(static_cast<int *>(data), region ? value : otherwise);
  };
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_CONTEXT:
    return giveWide(
        [&] { return reinterpret_cast<uintptr_t>(&device.primaryContext); });
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    return giveInt(kind == Allocation::Pinned ? CU_MEMORYTYPE_HOST
                                              : CU_MEMORYTYPE_DEVICE);
  case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    return giveWide([&] { return address; });
  case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    return giveWide([&] { return kind == Allocation::OnDevice ? 0 : address; });
  case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    return giveInt(kind == Allocation::Managed);
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    return giveInt(0, CU_DEVICE_INVALID);
  case CU_POINTER_ATTRIBUTE_BUFFER_ID:
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    return giveWide([&] { return region->base; });
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    return giveWide([&] { return region->size; });
  default:
    return device.refuseAsNotModelled(
        formatv("pointer attribute {0} is not modelled", int(attribute)));
  }
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute,
                               CUdeviceptr address) {
  return onDevice(0, [&](Device &device) {
    const Region *region = device.memory.find(address, 0).region;
    if (!region)
      return refuseRange(device, address, 1);
    return getAttribute(device, data, attribute, region, address);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr address) {
  return onDevice(0, [&](Device &device) {
    if (!attributes || !data)
      return CUDA_ERROR_INVALID_VALUE;
    const Region *region = device.memory.find(address, 0).region;
    for (unsigned index = 0; index < count; ++index)
      if (CUresult result = getAttribute(device, data[index], attributes[index],
                                         region, address))
        return result;
    return CUDA_SUCCESS;
  });
}
