//===- TensorMap.cpp - Encodes TMA tensor maps ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Runtime/TensorMap.h"
#include "truchet/Runtime/Failure.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace truchet;
using namespace truchet::runtime;

static CUtensorMapSwizzle getMapSwizzle(unsigned bytes) {
  return bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
         : bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
         : bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                       : CU_TENSOR_MAP_SWIZZLE_NONE;
}

/// From the start of the first element to the end of the last. It wraps at 2^64
/// as TMA's addresses do, which makes a sliding map's that of its tensor.
static uint64_t getSpanBytes(const TensorMapShape &shape) {
  uint64_t elements = 1;
  if (!shape.isEmpty())
    for (unsigned dimension = 0; dimension < shape.rank; ++dimension)
      elements += uint64_t(shape.extents[dimension] - 1) *
                  (dimension ? shape.strides[dimension] : 1);
  return divideCeil(elements * getBits(shape.type), CHAR_BIT);
}

/// Bit 85 of a map lets Blackwell touch the 128 KiB after the map's address.
/// Drivers set it for some smaller tensors whose elements overlap or leave
/// gaps, and the kernel then faults now and again. NVIDIA's remedy, in the
/// release notes of driver 595.71.05, is to clear it. Drivers that call
/// themselves 13.2 and 13.3 are reported to need that too, so the version is
/// not consulted.
static void keepWithinSmallTensor(const Device &device,
                                  const TensorMapShape &shape,
                                  CUtensorMap &map) {
  constexpr unsigned firstBlackwell = 100, lastBlackwell = 129;
  constexpr uint64_t reachBytes = 128 << 10;
  constexpr unsigned reachBit = 85;
  if (device.getCapability() >= firstBlackwell &&
      device.getCapability() <= lastBlackwell &&
      getSpanBytes(shape) < reachBytes)
    map.opaque[reachBit / 64] &= ~(uint64_t(1) << reachBit % 64);
}

Error runtime::encodeTensorMap(Device &device, const TensorMapShape &shape,
                               CUdeviceptr address, StringRef name,
                               CUtensorMap &map) {
  // A GPU's driver would only say "invalid argument".
  auto refuse = [&](const char *rule, const auto &...values) {
    return fail(Failure::Kind::Value,
                "argument '" + name + "' " + formatv(rule, values...));
  };
  int64_t alignment = shape.hasGaps ? 32 : 16;
  if (address % alignment)
    return refuse("has the address {0:x}, but TMA needs a multiple of {1}",
                  address, alignment);

  constexpr unsigned maxRank = TensorMapShape::maxRank;
  cuuint64_t extents[maxRank], strides[maxRank] = {};
  cuuint32_t steps[maxRank];
  int64_t bits = getBits(shape.type);
  int64_t strideUnit = getElementsIn(alignment, bits);
  int64_t strideLimit = getElementsIn(int64_t(1) << 40, bits);
  bool empty = shape.isEmpty();
  for (unsigned dimension = 0; dimension < shape.rank; ++dimension) {
    int64_t extent = empty ? 1 : shape.extents[dimension];
    if (extent < 0 || extent > int64_t(1) << 32)
      return refuse("has the extent {0}, but TMA needs 0 to 2^32", extent);
    extents[dimension] = extent;
    steps[dimension] = 1;
    if (!dimension)
      continue;
    // The stride of a lone element is never used, but still has to be valid.
    int64_t stride = extent == 1 ? strideUnit : shape.strides[dimension];
    if (stride < 0 || stride >= strideLimit || stride % strideUnit)
      return refuse("has the stride {0}, but TMA needs a multiple of {1} "
                    "elements ({2} bytes), from 0 to below 2^40 bytes",
                    stride, strideUnit, alignment);
    strides[dimension - 1] = getBytes(stride, bits);
  }

  cuuint32_t box[maxRank];
  std::copy_n(shape.box, shape.rank, box);
  auto type = CUtensorMapDataType(getInfo(shape.type).tensorMapType);
  if (shape.hasGaps) {
    type = CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B;
    if (empty)
      extents[0] = box[0];
    if (extents[0] % box[0])
      return refuse("has rows of {0} elements, but TMA needs a multiple of {1} "
                    "for 4-bit elements that are multiplied by 8-bit ones",
                    extents[0], box[0]);
  } else if (bits < CHAR_BIT) {
    // Hopper has no map of 4-bit elements, and one of bytes moves the same
    // data.
    if (!empty && extents[0] * bits % CHAR_BIT)
      return refuse("has rows of {0} elements, but TMA needs whole bytes",
                    extents[0]);
    extents[0] = getBytes(extents[0], bits);
    box[0] = getBytes(box[0], bits);
  }

  CUresult result = device.getDriver().cuTensorMapEncodeTiled(
      &map, type, shape.rank, reinterpret_cast<void *>(address), extents,
      strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      getMapSwizzle(shape.swizzleBytes), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (Error error = device.check(
          result, "encoding a tensor map for argument '" + name + "'"))
    return error;
  keepWithinSmallTensor(device, shape, map);
  return Error::success();
}
