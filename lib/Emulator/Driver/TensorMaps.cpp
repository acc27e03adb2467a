//===- TensorMaps.cpp - Calls that encode a tensor map --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Driver/Device.h"
#include "Machine/TensorMap.h"

#include "llvm/Support/FormatVariadic.h"

using namespace truchet::emulator;
using llvm::formatv;

static CUresult
encodeTiled(Device &device, CUtensorMap *result, CUtensorMapDataType type,
            cuuint32_t rank, void *address, const cuuint64_t *extents,
            const cuuint64_t *strides, const cuuint32_t *box,
            const cuuint32_t *elementStrides, CUtensorMapInterleave interleave,
            CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
            CUtensorMapFloatOOBfill fill) {
  // cuda.h and the PTX ISA number three of the types differently.
  static constexpr uint8_t types[] = {0, 1,  2, 3,  4,  5,  6,  7,
                                      9, 10, 8, 11, 12, 13, 14, 15};
  if (!result || reinterpret_cast<uintptr_t>(result) % 64)
    return device.refuse("a tensor map must be aligned to 64 bytes");
  if (rank < 1 || rank > TensorMap::maxRank)
    return device.refuse(formatv("the rank {0} is not between 1 and 5", rank));
  if (!address || !extents || (rank > 1 && !strides) || !box || !elementStrides)
    return device.refuse("the tensor's address or one of its arrays is null");
  if (unsigned(type) >= std::size(types) || unsigned(interleave) > 2 ||
      unsigned(swizzle) > CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B ||
      unsigned(promotion) > CU_TENSOR_MAP_L2_PROMOTION_L2_256B ||
      unsigned(fill) > 1)
    return device.refuse("an enumerator of the tensor map is unknown");
  TensorMap map = {};
  map.address = reinterpret_cast<uintptr_t>(address);
  map.elementType = types[type];
  map.rankLessOne = rank - 1;
  map.interleave = interleave;
  map.swizzle = std::min(swizzle, CU_TENSOR_MAP_SWIZZLE_128B);
  map.swizzleAtomicity = swizzle - map.swizzle;
  map.fillsWithNan = fill;
  map.promotion = promotion;
  for (unsigned dim = 0; dim < rank; ++dim) {
    if ((extents[dim] - 1) >> 32)
      return device.refuse(formatv("the extent {0} of dimension {1} is not "
                                   "between 1 and 2^32",
                                   extents[dim], dim));
    map.extentsLessOne[dim] = extents[dim] - 1;
    map.box[dim] = box[dim];
    map.elementStrides[dim] = elementStrides[dim];
    if (dim)
      map.strides[dim - 1] = strides[dim - 1];
  }
  if (llvm::Error error = map.verify())
    return device.refuse(llvm::toString(std::move(error)));
  map.encode(result);
  return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(
    CUtensorMap *result, CUtensorMapDataType type, cuuint32_t rank,
    void *address, const cuuint64_t *extents, const cuuint64_t *strides,
    const cuuint32_t *box, const cuuint32_t *elementStrides,
    CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return onDevice(0, [&](Device &device) {
    return encodeTiled(device, result, type, rank, address, extents, strides,
                       box, elementStrides, interleave, swizzle, promotion,
                       fill);
  });
}

/// The address is a map's first word.
CUresult cuTensorMapReplaceAddress(CUtensorMap *map, void *address) {
  if (!map || reinterpret_cast<uintptr_t>(address) % 16)
    return CUDA_ERROR_INVALID_VALUE;
  map->opaque[0] = reinterpret_cast<uintptr_t>(address);
  return CUDA_SUCCESS;
}
