//===- DriverTest.cpp - What the driver refuses ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include <thread>

using namespace truchet::emulator;
using namespace truchet::test;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Driver, FindsItsEmulatorThroughTheContext) {
  const auto &driver = Emulator::getDriver();
  int sms = 0;
  auto ask = [&] {
    return driver.cuDeviceGetAttribute(
        &sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0);
  };
  EXPECT_EQ(ask(), CUDA_ERROR_INVALID_CONTEXT);
  Session outer;
  {
    Session inner({.sms = 3});
    EXPECT_FALSE(ask());
    EXPECT_EQ(sms, 3);
  }
  EXPECT_FALSE(ask());
  EXPECT_EQ(sms, 132);
  EXPECT_THAT(llvm::toString(Emulator::create({.arch = "sm_5"}).takeError()),
              HasSubstr("sm_90a"));
}

TEST(Driver, KeepsToItsAllocations) {
  Session session({.limits = {.deviceBytes = 1000}});
  const auto &driver = session.driver;
  CUdeviceptr address = 0, other = 0;
  uint32_t word = 0;
  ASSERT_FALSE(driver.cuMemAlloc(&address, 600));
  EXPECT_EQ(driver.cuMemAlloc(&other, 600), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_FALSE(driver.cuMemcpyDtoH(&word, address + 596, 4));
  EXPECT_EQ(word, 0xFFFFFFFF);
  EXPECT_EQ(driver.cuMemcpyDtoH(&word, address + 597, 4),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(driver.cuMemFree(address + 4), CUDA_ERROR_INVALID_VALUE);
  EXPECT_FALSE(driver.cuMemFree(address));
  EXPECT_FALSE(driver.cuMemAlloc(&other, 600));
  EXPECT_EQ(driver.cuMemcpyDtoH(&word, address, 4), CUDA_ERROR_INVALID_VALUE);
}

TEST(Driver, MapsHostMemoryInPlace) {
  Session session;
  const auto &driver = session.driver;
  alignas(256) char host[64] = {};
  CUdeviceptr address = 0;
  ASSERT_FALSE(driver.cuMemHostRegister(host + 3, 20, 0));
  EXPECT_EQ(driver.cuMemHostRegister(host, 4, 0),
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  EXPECT_FALSE(driver.cuMemHostRegister(host + 23, 1, 0));
  ASSERT_FALSE(driver.cuMemHostGetDevicePointer(&address, host + 5, 0));
  EXPECT_EQ(address % 256, 5u);
  EXPECT_FALSE(driver.cuMemsetD8Async(address, 9, 1, nullptr));
  EXPECT_EQ(host[5], 9);
  EXPECT_EQ(driver.cuMemHostUnregister(host + 5),
            CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

TEST(Driver, KeepsManyAllocationsApartFromTheHostsAddresses) {
  Session session;
  CUdeviceptr address = 0;
  for (int count = 0; count < 70'000; ++count)
    ASSERT_FALSE(cuMemAlloc(&address, 1));
  EXPECT_GE(address, uint64_t(1) << 48);
  EXPECT_LT(address, uint64_t(1) << 57);
  int local = 0, type = 0;
  EXPECT_EQ(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                  reinterpret_cast<uintptr_t>(&local)),
            CUDA_ERROR_INVALID_VALUE);
}

TEST(Driver, CopiesRowsWithTheirTags) {
  Session session({.check = true});
  CUdeviceptr from = 0, to = 0;
  ASSERT_FALSE(cuMemAlloc(&from, 4));
  ASSERT_FALSE(cuMemAlloc(&to, 6));
  ASSERT_FALSE(cuMemsetD8(from, 7, 3));
  ASSERT_FALSE(cuMemsetD16(to, 0x0201, 3));
  CUDA_MEMCPY2D plan = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                        .srcDevice = from,
                        .srcPitch = 2,
                        .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                        .dstDevice = to,
                        .dstPitch = 4,
                        .WidthInBytes = 2,
                        .Height = 2};
  ASSERT_FALSE(cuMemcpy2D(&plan));
  void *data = nullptr;
  uint8_t *tags = nullptr;
  ASSERT_FALSE(cuTruchetMemGetHostView(&data, &tags, to, 6));
  EXPECT_THAT(llvm::ArrayRef(static_cast<uint8_t *>(data), 6).vec(),
              ElementsAre(7, 7, 1, 2, 7, 0xFF));
  EXPECT_THAT(llvm::ArrayRef(tags, 6).vec(), ElementsAre(0, 0, 0, 0, 0, 1));
  plan.dstXInBytes = 1;
  EXPECT_EQ(cuMemcpy2D(&plan), CUDA_ERROR_INVALID_VALUE);
}

TEST(Driver, HasAStackOfContextsForEachThread) {
  Session session;
  CUcontext created = nullptr, current = nullptr;
  ASSERT_FALSE(cuCtxCreate(&created, nullptr, 0, 0));
  std::thread([&] {
    EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_FALSE(cuCtxSetCurrent(created));
    EXPECT_FALSE(cuCtxSynchronize());
  }).join();
  ASSERT_FALSE(cuCtxDestroy(created));
  cuCtxGetCurrent(&current);
  EXPECT_EQ(current, session.emulator->getContext());
  EXPECT_EQ(cuCtxSynchronize_v2(created), CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

namespace {
struct Graphs : testing::Test {
  Graphs() {
    cuStreamCreate(&origin, CU_STREAM_NON_BLOCKING);
    cuStreamCreate(&side, CU_STREAM_NON_BLOCKING);
    cuEventCreate(&event, 0);
    cuMemAlloc(&address, 1);
    EXPECT_FALSE(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
  }
  void order(CUstream earlier, CUstream later) {
    EXPECT_FALSE(cuEventRecord(event, earlier));
    EXPECT_FALSE(cuStreamWaitEvent(later, event, 0));
  }

  Session session;
  CUstream origin = nullptr, side = nullptr;
  CUevent event = nullptr;
  CUdeviceptr address = 0;
  CUgraph graph = nullptr;
};
} // namespace

TEST_F(Graphs, KeepTheMemoryThatTheirCaptureFreed) {
  static uint8_t seen;
  seen = 0;
  order(origin, side);
  ASSERT_FALSE(cuMemsetD8Async(address, 5, 1, side));
  order(side, origin);
  ASSERT_FALSE(cuMemcpyDtoHAsync(&seen, address, 1, origin));
  ASSERT_FALSE(cuLaunchHostFunc(origin, [](void *) { seen *= 2; }, nullptr));
  ASSERT_FALSE(cuMemFree(address));
  CUgraphExec executable = nullptr;
  ASSERT_FALSE(cuStreamEndCapture(origin, &graph));
  ASSERT_FALSE(cuGraphInstantiate(&executable, graph, 0));
  ASSERT_FALSE(cuGraphDestroy(graph));
  EXPECT_EQ(seen, 0);
  ASSERT_FALSE(cuGraphLaunch(executable, side));
  EXPECT_EQ(seen, 10);
  ASSERT_FALSE(cuGraphExecDestroy(executable));
  EXPECT_EQ(cuMemsetD8(address, 0, 1), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Graphs, MustJoinTheirStreams) {
  order(origin, side);
  ASSERT_FALSE(cuMemsetD8Async(address, 5, 1, side));
  EXPECT_EQ(cuStreamEndCapture(origin, &graph),
            CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  EXPECT_FALSE(cuStreamSynchronize(side));
}

TEST_F(Graphs, AreSpoiledByAWait) {
  EXPECT_EQ(cuStreamSynchronize(origin), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(cuStreamEndCapture(origin, &graph),
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_FALSE(cuCtxSynchronize());
}

TEST(Driver, RefusesLaunchesThatAGpuWould) {
  Session session;
  const auto &driver = session.driver;
  CUfunction function =
      session.load(".version 8.8 .target sm_90a .address_size 64 "
                   ".entry k() .reqntid 64 .reqnctapercluster 2 {}");
  auto launch = [&](unsigned ctas, unsigned threads, unsigned sharedBytes) {
    CUlaunchConfig config = {ctas, 1, 1, threads, 1, 1, sharedBytes};
    return driver.cuLaunchKernelEx(&config, function, nullptr, nullptr);
  };
  auto allow = [&](int bytes) {
    return driver.cuFuncSetAttribute(
        function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
  };
  EXPECT_FALSE(launch(2, 64, 49152));
  EXPECT_EQ(launch(0, 64, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launch(3, 64, 0), CUDA_ERROR_INVALID_CLUSTER_SIZE);
  EXPECT_EQ(launch(2, 32, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launch(2, 64, 49153), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(allow(232449), CUDA_ERROR_INVALID_VALUE);
  EXPECT_FALSE(allow(232448));
  EXPECT_FALSE(launch(2, 64, 232448));
  int ctas = 0;
  EXPECT_FALSE(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
      &ctas, function, 64, 100000));
  EXPECT_EQ(ctas, 2);
  EXPECT_EQ(launch(1 << 30, 64, 0), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

TEST(Driver, RefusesTensorMapsThatCudaHDoes) {
  struct Request {
    uint64_t address = 4096;
    cuuint64_t extents[2] = {64, 64}, stride = 128;
    cuuint32_t box[2] = {64, 8}, steps[2] = {1, 1};
  };
  Session session;
  auto encode = [&](Request request) -> std::string {
    CUtensorMap map;
    return session.driver.cuTensorMapEncodeTiled(
               &map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2,
               llvm::bit_cast<void *>(request.address), request.extents,
               &request.stride, request.box, request.steps,
               CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
               CU_TENSOR_MAP_L2_PROMOTION_NONE,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
               ? session.emulator->getLastRefusal().str()
               : "";
  };
  EXPECT_EQ(encode({}), "");
  EXPECT_EQ(encode({.extents = {64, 1}, .stride = 0}), "");
  EXPECT_THAT(encode({.address = 4104}), HasSubstr("multiple of 16"));
  EXPECT_THAT(encode({.extents = {0, 1}}), HasSubstr("extent 0"));
  EXPECT_THAT(encode({.stride = 136}), HasSubstr("136 bytes"));
  EXPECT_THAT(encode({.box = {64, 257}}), HasSubstr("257"));
  EXPECT_THAT(encode({.box = {4, 8}}), HasSubstr("8 bytes"));
  EXPECT_THAT(encode({.box = {128, 8}}), HasSubstr("wider"));
  EXPECT_THAT(encode({.steps = {1, 9}}), HasSubstr("element stride 9"));
}

TEST(Driver, TellsWhereThePtxIsMalformed) {
  for (const auto &[body, message] :
       std::vector<std::pair<std::string, std::string>>{
           {"\nfrob.b32 %r1;",
            "k.ptx:2:1: error: 'frob' is not a PTX instruction"},
           {"\nmov.u32 %r1, %nope;",
            "k.ptx:2:14: error: '%nope' is not declared"},
           {"\nadd.u64 %d0, %d0, %r1;",
            "k.ptx:2:19: error: '%r1' is a .b32 register"},
           {"\nadd.u32 %r1, %r1", "k.ptx:3:1: error: expected ';'"},
           {std::string(100, '{'), "limit of 64 levels"},
           {".local .b8 huge[1000000];", "above the limit of 524288"}}) {
    Ran ran = run(body);
    EXPECT_EQ(ran.results.getOutcome(), Outcome::Malformed);
    EXPECT_THAT(ran.text, HasSubstr(message));
  }
  EXPECT_THAT(run("", {.options = {.limits = {.ptxBytes = 10}}}).text,
              HasSubstr("above the limit of 10"));
}

TEST(Driver, ReadsSignatures) {
  ModuleInfo info = llvm::cantFail(
      inspectPtx(wrap("", {.directives = ".reqntid 8, 4"}), "k.ptx"));
  EXPECT_EQ(info.target, "sm_90a");
  const EntryInfo &entry = info.entries.at(0);
  EXPECT_THAT(*entry.requiredBlock, ElementsAre(8, 4, 1));
  EXPECT_EQ(entry.parameters.at(0).type, "u64");
  EXPECT_EQ(entry.parameters.at(2).size, 128u);
  EXPECT_EQ(entry.parameters.at(2).alignment, 64u);
}
