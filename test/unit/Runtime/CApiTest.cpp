//===- CApiTest.cpp - The C API, on the emulator --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet-c/Runtime.h"

#include <gmock/gmock.h>

#include <fstream>

using testing::ElementsAre;
using testing::HasSubstr;

namespace {

constexpr const char *bundlePath = "test/Inputs/scale-v1.bundle";

class CApiTest : public testing::Test {
protected:
  void SetUp() override {
    ASSERT_EQ(truchetOpenEmulator("sm_90a", 2, 1, &device), TRUCHET_SUCCESS);
    ASSERT_EQ(truchetLoadKernel(device, bundlePath, &kernel), TRUCHET_SUCCESS);
    ASSERT_EQ(truchetAllocate(device, sizeof host, &data), TRUCHET_SUCCESS);
    ASSERT_EQ(truchetCopyToDevice(device, data, host, sizeof host),
              TRUCHET_SUCCESS);
    arguments[0].data = arguments[1].data = data;
  }
  void TearDown() override {
    EXPECT_EQ(truchetFree(device, data), TRUCHET_SUCCESS);
    truchetUnloadKernel(kernel);
    truchetCloseDevice(device);
  }

  TruchetStatus launch(const TruchetAllocator *allocator = nullptr) {
    return truchetLaunch(kernel, arguments, 3, nullptr, allocator);
  }

  TruchetDevice *device = nullptr;
  TruchetKernel *kernel = nullptr;
  void *data = nullptr;
  float host[8] = {1, 2, 3, 4, 5, 6, 7, 8};
  float alpha = -1;
  int64_t shape[2] = {2, 4};
  TruchetArgument arguments[3] = {{TRUCHET_F32, 2, nullptr, shape},
                                  {TRUCHET_F32, 2, nullptr, shape},
                                  {TRUCHET_F32, TRUCHET_SCALAR, &alpha}};
};

} // namespace

TEST_F(CApiTest, Launches) {
  ASSERT_EQ(launch(), TRUCHET_SUCCESS) << truchetGetLastError();
  ASSERT_EQ(truchetCopyToHost(device, host, data, sizeof host),
            TRUCHET_SUCCESS);
  EXPECT_THAT(host, ElementsAre(-1, -2, -3, -4, -5, -6, -7, -8));
}

TEST_F(CApiTest, ListsParameters) {
  TruchetParameter parameter;
  EXPECT_EQ(truchetGetParameterCount(kernel), 3u);
  ASSERT_EQ(truchetGetParameter(kernel, 1, &parameter), TRUCHET_SUCCESS);
  EXPECT_STREQ(parameter.name, "y");
  EXPECT_EQ(parameter.rank, 2);
  EXPECT_TRUE(parameter.isWritten);
  EXPECT_EQ(truchetGetParameter(kernel, 3, &parameter), TRUCHET_ERROR_ARGUMENT);
}

TEST_F(CApiTest, RefusesBadArguments) {
  EXPECT_EQ(truchetLaunch(kernel, arguments, 2, nullptr, nullptr),
            TRUCHET_ERROR_ARGUMENT);
  EXPECT_EQ(truchetLaunch(nullptr, arguments, 3, nullptr, nullptr),
            TRUCHET_ERROR_ARGUMENT);
  arguments[1].type = TRUCHET_BF16;
  EXPECT_EQ(launch(), TRUCHET_ERROR_ARGUMENT);
  EXPECT_STREQ(truchetGetLastError(),
               "argument 'y' has type bf16, but must have type f32");
  arguments[1].shape = nullptr;
  EXPECT_EQ(launch(), TRUCHET_ERROR_ARGUMENT);
}

TEST_F(CApiTest, ReportsAnAllocatorThatFails) {
  TruchetAllocator empty{[](void *, size_t) -> void * { return nullptr; }};
  EXPECT_EQ(launch(&empty), TRUCHET_ERROR_DRIVER);
  EXPECT_THAT(truchetGetLastError(), HasSubstr("no workspace of 4 bytes"));
}

TEST_F(CApiTest, ReportsAFinding) {
  int64_t strides[] = {100, 1};
  arguments[1].strides = strides;
  EXPECT_EQ(launch(), TRUCHET_ERROR_FINDING);
  EXPECT_THAT(truchetGetLastError(), HasSubstr("scale.ptx:"));
}

TEST_F(CApiTest, RefusesAMissingOrNewerBundle) {
  TruchetKernel *other = kernel;
  EXPECT_EQ(truchetLoadKernel(device, "missing", &other), TRUCHET_ERROR_BUNDLE);
  EXPECT_EQ(other, nullptr);
  std::ifstream file(bundlePath);
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  bytes[12] = 99;
  EXPECT_EQ(truchetLoadKernelData(device, bytes.data(), bytes.size(), &other),
            TRUCHET_ERROR_BUNDLE);
  EXPECT_THAT(truchetGetLastError(), HasSubstr("format version 99"));
}
