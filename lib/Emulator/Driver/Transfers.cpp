//===- Transfers.cpp - Calls that copy and fill memory --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"
#include "Machine/Report.h"

#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace truchet::emulator;

namespace {
/// One end of a transfer.
struct End {
  CUdeviceptr address;
  /// If not, it may also be any memory of the host.
  bool mustBeOnDevice;
  /// From one row to the next.
  size_t pitch = 0;
};

struct Extent {
  size_t rowBytes;
  size_t rows = 1;
};

struct Bytes {
  uint8_t *data = nullptr;
  /// Null if all are defined.
  uint8_t *tags = nullptr;
};
} // namespace

static End inDevice(CUdeviceptr address, size_t pitch = 0) {
  return {address, true, pitch};
}

static End anywhere(CUdeviceptr address) { return {address, false}; }

static End anywhere(const void *host) {
  return anywhere(reinterpret_cast<uintptr_t>(host));
}

/// It is a warning, since a GPU does no harm either and tells the program.
static void reportRefusal(Device &device, size_t size) {
  Finding finding = makeFinding(
      FindingKind::OutOfBounds,
      {{},
       llvm::formatv("a GPU refuses a copy or fill of {0}, which are not in "
                     "one allocation of the device",
                     plural(size, "byte"))});
  finding.cure = "check its size, its direction and the code that it returns";
  if (!device.options.strict)
    finding.severity = Severity::Warning;
  device.report(std::move(finding));
}

static CUresult resolve(Device &device, End end, Extent extent, Bytes &bytes) {
  if (extent.rows > 1 && end.pitch < extent.rowBytes)
    return device.refuse("the pitch is less than the width");
  size_t size =
      llvm::SaturatingMultiplyAdd(extent.rows - 1, end.pitch, extent.rowBytes);
  if (Place place = device.memory.find(end.address, size); place.region)
    bytes = {place.getData(), place.getTags()};
  else if (!end.mustBeOnDevice && GlobalMemory::isOnHost(end.address) &&
           !device.memory.find(end.address, 1).region)
    bytes = {reinterpret_cast<uint8_t *>(end.address)};
  if (bytes.data)
    return CUDA_SUCCESS;
  if (device.options.monitor)
    reportRefusal(device, size);
  return device.refuse(llvm::formatv(
      "{0} bytes at {1:x} are not in one allocation", size, end.address));
}

/// Within the device, the bytes stay as defined as they were.
static CUresult copy(End to, End from, Extent extent, CUstream stream) {
  return inContext([&](Device &device) {
    if (!extent.rowBytes || !extent.rows)
      return CUDA_SUCCESS;
    return device.enqueue(stream, [=, &device] {
      Bytes target, source;
      if (CUresult result = resolve(device, to, extent, target))
        return result;
      if (CUresult result = resolve(device, from, extent, source))
        return result;
      for (size_t row = 0; row < extent.rows; ++row) {
        size_t at = row * to.pitch, origin = row * from.pitch;
        std::memmove(target.data + at, source.data + origin, extent.rowBytes);
        if (target.tags && source.tags)
          std::memmove(target.tags + at, source.tags + origin, extent.rowBytes);
        else if (target.tags)
          std::memset(target.tags + at, Defined, extent.rowBytes);
      }
      return CUDA_SUCCESS;
    });
  });
}

template <typename Element>
static CUresult fill(End to, Element value, size_t width, size_t rows,
                     CUstream stream) {
  return inContext([&](Device &device) {
    if (!width || !rows)
      return CUDA_SUCCESS;
    if ((to.address | to.pitch) % sizeof value)
      return device.refuse("the address or the pitch is misaligned");
    Extent extent = {llvm::SaturatingMultiply(width, sizeof value), rows};
    return device.enqueue(stream, [=, &device] {
      Bytes target;
      if (CUresult result = resolve(device, to, extent, target))
        return result;
      for (size_t row = 0; row < rows; ++row) {
        size_t at = row * to.pitch;
        std::fill_n(reinterpret_cast<Element *>(target.data + at), width,
                    value);
        if (target.tags)
          std::memset(target.tags + at, Defined, extent.rowBytes);
      }
      return CUDA_SUCCESS;
    });
  });
}

//===----------------------------------------------------------------------===//
// Copies
//===----------------------------------------------------------------------===//

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size,
                       CUstream stream) {
  return copy(anywhere(to), anywhere(from), {size}, stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size,
                           CUstream stream) {
  return copy(inDevice(to), anywhere(from), {size}, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size,
                           CUstream stream) {
  return copy(anywhere(to), inDevice(from), {size}, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size,
                           CUstream stream) {
  return copy(inDevice(to), inDevice(from), {size}, stream);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *plan, CUstream stream) {
  if (!plan || plan->srcMemoryType == CU_MEMORYTYPE_ARRAY ||
      plan->dstMemoryType == CU_MEMORYTYPE_ARRAY)
    return CUDA_ERROR_INVALID_VALUE;
  auto getEnd = [](CUmemorytype type, const void *host, CUdeviceptr address,
                   size_t pitch, size_t x, size_t y) {
    if (type == CU_MEMORYTYPE_HOST)
      address = reinterpret_cast<uintptr_t>(host);
    return End{address + y * pitch + x, type == CU_MEMORYTYPE_DEVICE, pitch};
  };
  return copy(getEnd(plan->dstMemoryType, plan->dstHost, plan->dstDevice,
                     plan->dstPitch, plan->dstXInBytes, plan->dstY),
              getEnd(plan->srcMemoryType, plan->srcHost, plan->srcDevice,
                     plan->srcPitch, plan->srcXInBytes, plan->srcY),
              {plan->WidthInBytes, plan->Height}, stream);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return cuMemcpyAsync(to, from, size, nullptr);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
  return cuMemcpyHtoDAsync(to, from, size, nullptr);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
  return cuMemcpyDtoHAsync(to, from, size, nullptr);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return cuMemcpyDtoDAsync(to, from, size, nullptr);
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D *plan) {
  return cuMemcpy2DAsync(plan, nullptr);
}

//===----------------------------------------------------------------------===//
// Fills
//===----------------------------------------------------------------------===//

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count,
                         CUstream stream) {
  return fill(inDevice(to), value, count, 1, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count,
                          CUstream stream) {
  return fill(inDevice(to), value, count, 1, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count,
                          CUstream stream) {
  return fill(inDevice(to), value, count, 1, stream);
}

CUresult cuMemsetD2D8Async(CUdeviceptr to, size_t pitch, unsigned char value,
                           size_t width, size_t height, CUstream stream) {
  return fill(inDevice(to, pitch), value, width, height, stream);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return cuMemsetD8Async(to, value, count, nullptr);
}

CUresult cuMemsetD16(CUdeviceptr to, unsigned short value, size_t count) {
  return cuMemsetD16Async(to, value, count, nullptr);
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return cuMemsetD32Async(to, value, count, nullptr);
}

CUresult cuMemsetD2D8(CUdeviceptr to, size_t pitch, unsigned char value,
                      size_t width, size_t height) {
  return cuMemsetD2D8Async(to, pitch, value, width, height, nullptr);
}
