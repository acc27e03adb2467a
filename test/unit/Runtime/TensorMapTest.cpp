//===- TensorMapTest.cpp - Tensor maps from a mock driver -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Runtime/TensorMap.h"

#include <gmock/gmock.h>

#include <cstring>

using namespace truchet;
using namespace truchet::runtime;
using testing::ElementsAre;
using testing::IsEmpty;

/// Its encoder sets every bit. A GPU's ordinal is its compute capability.
static cuda::Driver makeDriver() {
  auto succeed = [](auto...) { return CUDA_SUCCESS; };
  cuda::Driver driver;
  driver.cuDeviceGetName = succeed;
  driver.cuDevicePrimaryCtxRetain = succeed;
  driver.cuDevicePrimaryCtxRelease = succeed;
  driver.cuCtxGetCurrent = succeed;
  driver.cuDeviceGet = [](CUdevice *device, int ordinal) {
    *device = ordinal;
    return CUDA_SUCCESS;
  };
  driver.cuDeviceGetAttribute = [](int *value, CUdevice_attribute attribute,
                                   CUdevice device) {
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
                 ? device / 10
                 : device % 10;
    return CUDA_SUCCESS;
  };
  driver.cuTensorMapEncodeTiled = [](CUtensorMap *map, auto...) {
    std::memset(map, 0xFF, sizeof *map);
    return CUDA_SUCCESS;
  };
  return driver;
}

static std::vector<unsigned> findClearedBits(const TensorMapShape &shape,
                                             int capability = 100) {
  cuda::Driver driver = makeDriver();
  std::unique_ptr<Device> device = cantFail(Device::open(driver, capability));
  CUtensorMap map;
  cantFail(encodeTensorMap(*device, shape, /*address=*/4096, "x", map));
  std::vector<unsigned> bits;
  for (unsigned bit = 0; bit < 8 * sizeof map; ++bit)
    if (!(map.opaque[bit / 64] >> bit % 64 & 1))
      bits.push_back(bit);
  return bits;
}

/// Rows of 1 KiB, `pitch` elements apart.
static TensorMapShape makeRows(int64_t rows, int64_t pitch = 512) {
  return {.type = DataType::F16,
          .rank = 2,
          .extents = {512, rows},
          .strides = {1, pitch},
          .box = {64, 8}};
}

/// Adds the two dimensions that the compiler gives the map of a slice.
static TensorMapShape slide(TensorMapShape shape) {
  constexpr int64_t base = 1 << 30, unit = 8;
  for (auto [extent, stride] :
       {std::pair(base + 1, unit), std::pair(base, unit * base)}) {
    shape.extents[shape.rank] = extent;
    shape.strides[shape.rank] = stride;
    shape.box[shape.rank++] = 1;
  }
  return shape;
}

TEST(TensorMap, LosesBit85Below128KiB) {
  EXPECT_THAT(findClearedBits(makeRows(127)), ElementsAre(85));
  EXPECT_THAT(findClearedBits(makeRows(128)), IsEmpty());
}

TEST(TensorMap, IsJudgedByItsSpanAndNotItsElements) {
  EXPECT_THAT(findClearedBits(makeRows(4096, /*pitch=*/8)), ElementsAre(85));
  EXPECT_THAT(findClearedBits(makeRows(4096, /*pitch=*/0)), ElementsAre(85));
  EXPECT_THAT(findClearedBits(makeRows(2, /*pitch=*/1 << 16)), IsEmpty());
}

TEST(TensorMap, ThatSlidesIsJudgedByItsTensor) {
  EXPECT_THAT(findClearedBits(slide(makeRows(127))), ElementsAre(85));
  EXPECT_THAT(findClearedBits(slide(makeRows(128))), IsEmpty());
}

TEST(TensorMap, ThatIsEmptyIsJudgedByItsStandIn) {
  EXPECT_THAT(findClearedBits(makeRows(0, /*pitch=*/1 << 20)), ElementsAre(85));
}

TEST(TensorMap, IsEditedOnlyOnBlackwell) {
  for (int capability : {100, 103, 110, 120, 121})
    EXPECT_THAT(findClearedBits(makeRows(1), capability), ElementsAre(85));
  for (int capability : {90, 130})
    EXPECT_THAT(findClearedBits(makeRows(1), capability), IsEmpty());
}
