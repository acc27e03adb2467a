//===- KernelTest.cpp - Launches on the emulator --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Runtime/Kernel.h"
#include "Scale.h"

#include <gmock/gmock.h>

#include <numeric>

using namespace truchet;
using namespace truchet::runtime;
using namespace truchet::test;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using enum Expression::Kind;

namespace {

class KernelTest : public testing::Test {
protected:
  KernelTest() { std::iota(std::begin(input), std::end(input), 1.0f); }

  static Argument view(float *data, int64_t rows, int64_t columns,
                       int64_t pitch) {
    return {.isTensor = true,
            .bits = reinterpret_cast<uintptr_t>(data),
            .shape = {rows, columns},
            .strides = {pitch, 1}};
  }

  bundle::LaunchStep &getLaunch() {
    return std::get<bundle::LaunchStep>(bundle.steps[1]);
  }

  /// The error, or "" if it ran.
  std::string run() {
    auto kernel =
        Kernel::load(std::make_shared<bundle::Bundle>(bundle), *device);
    return toString(kernel ? (*kernel)->launchOnHostMemory({x, y, alpha})
                           : kernel.takeError());
  }

  /// The error of a call that must leave the output as it was.
  std::string refuse() {
    std::string error = run();
    EXPECT_THAT(output, Each(0));
    return error;
  }

  std::unique_ptr<Device> device = cantFail(
      Device::createEmulated({.sms = 4, .check = true, .strict = true}));
  bundle::Bundle bundle = makeScale();
  alignas(16) float input[8] = {};
  float output[6] = {};
  Argument x = view(input, 2, 3, 4);
  Argument y = view(output, 2, 3, 3);
  Argument alpha = Argument::fromReal(2, DataType::F32);
};

} // namespace

TEST_F(KernelTest, RunsEveryKindOfStepAndArgument) {
  EXPECT_EQ(run(), "");
  EXPECT_THAT(output, ElementsAre(2, 4, 6, 10, 12, 14));
}

TEST_F(KernelTest, TakesOverlappingViewsAndNegativeStrides) {
  x = view(input, 2, 2, 4);
  y = view(input + 6, 2, 2, -4);
  EXPECT_EQ(run(), "");
  EXPECT_THAT(input, ElementsAre(1, 2, 10, 12, 5, 6, 2, 4));
}

TEST_F(KernelTest, LoadsZerosThroughTheMapOfAnEmptyTensor) {
  std::fill_n(output, 6, 9.0f);
  x = view(nullptr, 2, 0, 1);
  EXPECT_EQ(run(), "");
  EXPECT_THAT(output, Each(0));
}

TEST_F(KernelTest, LaunchesNothingForAnEmptyGrid) {
  x.shape[0] = y.shape[0] = 0;
  EXPECT_EQ(refuse(), "");
}

TEST_F(KernelTest, IgnoresTheStrideOfALoneRow) {
  x = view(input, 1, 3, 3);
  y.shape[0] = 1;
  EXPECT_EQ(run(), "");
  EXPECT_THAT(output, ElementsAre(2, 4, 6, 0, 0, 0));
}

TEST_F(KernelTest, GivesAnUnzeroedWorkspaceNoValue) {
  bundle.steps.erase(bundle.steps.begin());
  EXPECT_THAT(run(), HasSubstr("error: "));
}

TEST_F(KernelTest, GivesAWorkspaceExtentsAndStrides) {
  bundle.workspaces.push_back(
      {"partials",
       DataType::F16,
       {constant(1), extent(1, 0), {ResidentClusters}}});
  auto evaluate = [&](Expression expression) {
    bundle.requirements = {{.left = expression, .right = constant(-99)}};
    return refuse();
  };
  EXPECT_THAT(evaluate(extent(4, 1)), HasSubstr("partials.shape[1] is 2,"));
  EXPECT_THAT(evaluate(stride(4, 0)), HasSubstr("partials.stride[0] is 256,"));
  EXPECT_THAT(evaluate(stride(4, 2)), HasSubstr("partials.stride[2] is 1,"));
}

TEST_F(KernelTest, MapsAWorkspace) {
  std::fill_n(output, 6, 9.0f);
  bundle.workspaces.push_back(
      {"rows", DataType::F32, {constant(2), constant(4)}});
  bundle.tensorMaps = {
      {4, {extent(4, 1), extent(4, 0)}, {stride(4, 0)}, {32, 1}}};
  EXPECT_THAT(run(), HasSubstr("rows"));
  bundle.steps.insert(bundle.steps.begin(), bundle::ZeroStep{1});
  EXPECT_EQ(run(), "");
  EXPECT_THAT(output, Each(0));
}

TEST_F(KernelTest, AllocatesOnceAndZeroesOneRange) {
  bundle.workspaces.push_back({"partials", DataType::F32, {constant(65)}});
  bundle.workspaces.push_back({"flags", DataType::I8, {constant(3)}});
  bundle.steps.insert(bundle.steps.begin(), bundle::ZeroStep{2});
  x = y = view(nullptr, 0, 0, 1);
  auto kernel =
      cantFail(Kernel::load(std::make_shared<bundle::Bundle>(bundle), *device));
  Device::Scope scope(*device);
  Allocations memory(*device);
  CUdeviceptr block = cantFail(memory.allocate(2048));
  std::vector<uint8_t> bytes(2048, 7);
  device->getDriver().cuMemcpyHtoD(block, bytes.data(), bytes.size());
  std::vector<size_t> requests;
  auto allocate = [&](size_t size) -> llvm::Expected<CUdeviceptr> {
    requests.push_back(size);
    return block;
  };
  EXPECT_EQ(toString(kernel->launch({x, y, alpha}, nullptr, allocate)), "");

  // The tickets, the flags and the empty map's stand-in, then the partials.
  EXPECT_THAT(requests, ElementsAre(3 * 256 + 260));
  device->getDriver().cuMemcpyDtoH(bytes.data(), block, bytes.size());
  EXPECT_THAT(llvm::ArrayRef(bytes).take_front(513), Each(0));
  EXPECT_THAT(llvm::ArrayRef(bytes).slice(768, 260), Each(0xFF));
  EXPECT_THAT(llvm::ArrayRef(bytes).drop_front(1028), Each(7));

  block += 16;
  EXPECT_THAT(toString(kernel->launch({x, y, alpha}, nullptr, allocate)),
              HasSubstr("must be aligned to 256 bytes"));
}

TEST_F(KernelTest, KeepsEachWorkspaceToItsBounds) {
  bundle.workspaces = {{"tickets", DataType::I8, {constant(3)}},
                       {"next", DataType::I32, {constant(64)}}};
  EXPECT_THAT(
      refuse(),
      HasSubstr("'tickets', out of bounds of an allocation of 3 bytes"));
}

TEST_F(KernelTest, ForgetsWhatACallersWorkspaceHeld) {
  bundle.steps.erase(bundle.steps.begin());
  auto kernel =
      cantFail(Kernel::load(std::make_shared<bundle::Bundle>(bundle), *device));
  alignas(16) float zeros[4] = {};
  Argument workspace = view(zeros, 1, 4, 4);
  EXPECT_THAT(toString(kernel->launchOnHostMemory({x, y, alpha}, &workspace)),
              HasSubstr("uninitialized"));
}

TEST_F(KernelTest, SeesTheWholeOccupancyWithOneCtaResident) {
  device = cantFail(Device::createEmulated({.sms = 4, .residentCtas = 1}));
  bundle.requirements = {{.left = {ResidentClusters}, .right = constant(128)}};
  EXPECT_EQ(run(), "");
}

TEST_F(KernelTest, RefusesAWorkspaceOfNoPossibleSize) {
  auto with = [&](std::vector<Expression> shape) {
    bundle.workspaces[0].shape = std::move(shape);
    return refuse();
  };
  EXPECT_EQ(with({binary(Sub, constant(1), extent(0, 0))}),
            "workspace 'tickets' would have the negative extent -1, from 1 - "
            "x.shape[0]");
  EXPECT_EQ(with({constant(int64_t(1) << 62), constant(4)}),
            "workspace 'tickets' would have 4611686018427387904 x 4 elements "
            "of i32, but may have at most 2^48 bytes");
  bundle.workspaces.push_back({"more", DataType::I8, {constant(1)}});
  EXPECT_THAT(with({constant(int64_t(1) << 46)}),
              HasSubstr("may have together"));
}

TEST_F(KernelTest, NamesTheArgumentAndTheRule) {
  auto with = [&](Argument &argument, auto change) {
    Argument original = argument;
    change(argument);
    std::string error = refuse();
    argument = original;
    return error;
  };
  EXPECT_EQ(with(x, [](auto &a) { a.type = DataType::F16; }),
            "argument 'x' has type f16, but must have type f32");
  EXPECT_EQ(with(x, [&](auto &a) { a = alpha; }),
            "argument 'x' is a scalar, but must be a tensor");
  EXPECT_EQ(with(x, [](auto &a) { a.shape = a.strides = {1}; }),
            "argument 'x' has rank 1, but must have rank 2");
  EXPECT_THAT(with(x, [](auto &a) { a.bits += 4; }),
              HasSubstr("must be aligned to 16 bytes"));
  EXPECT_EQ(with(x, [](auto &a) { a.strides[0] = 3; }),
            "argument 'x' has stride 3 in mode 0, but that must be a multiple "
            "of 4 elements (16 bytes)");
  EXPECT_THAT(with(x, [](auto &a) { a.bits += 16, a.strides[0] = -4; }),
              HasSubstr("argument 'x' has the stride -4, but TMA needs"));
  EXPECT_EQ(with(y, [](auto &a) { a.strides = {1, 2}; }),
            "argument 'y' has stride 2 in mode 1, but that mode must be "
            "contiguous");
  EXPECT_EQ(with(y, [](auto &a) { a.isReadOnly = true; }),
            "argument 'y' is read-only, but the kernel writes to it");
  EXPECT_EQ(with(y, [](auto &a) { a.shape[0] = 1; }),
            "scale.py:3:5: error: the rows must agree: x.shape[0] is 2, but "
            "must equal y.shape[0], which is 1");
  bundle.parameters[0].shape[1] = 64;
  EXPECT_THAT(refuse(), HasSubstr("extent 3 in mode 1, but the kernel was "
                                  "compiled for 64"));
}

TEST_F(KernelTest, RefusesABadLaterStepBeforeTheFirstRuns) {
  bundle::LaunchStep second = getLaunch();
  second.grid[1] = constant(65536);
  bundle.steps.emplace_back(second);
  EXPECT_THAT(refuse(), HasSubstr("65536 CTAs along y"));
}

TEST_F(KernelTest, RefusesAValueThatDoesNotFit) {
  getLaunch().arguments[3].value = binary(Mul, extent(1, 1), constant(1 << 30));
  EXPECT_EQ(refuse(),
            "y.shape[1] * 1073741824 is 3221225472, but must fit in 32 bits");
}

TEST_F(KernelTest, RefusesAnotherArchitecture) {
  bundle.arch = "sm_100a";
  EXPECT_THAT(refuse(), HasSubstr("for sm_100a, but the emulator is sm_90a"));
}

TEST_F(KernelTest, EvaluatesAsPythonDoes) {
  auto evaluate = [&](Expression expression) {
    bundle.requirements = {{.left = expression, .right = constant(-99)}};
    return refuse();
  };
  auto of = [&](Expression::Kind kind, int64_t left, int64_t right) {
    return evaluate(binary(kind, constant(left), constant(right)));
  };
  EXPECT_THAT(of(FloorDiv, -7, 2), HasSubstr(" is -4,"));
  EXPECT_THAT(of(CeilDiv, 7, 2), HasSubstr(" is 4,"));
  EXPECT_THAT(of(CeilDiv, 0, 2), HasSubstr(" is 0,"));
  EXPECT_THAT(of(Mod, -7, 3), HasSubstr(" is 2,"));
  EXPECT_THAT(of(Mod, 7, -3), HasSubstr(" is -2,"));
  EXPECT_THAT(of(Sub, 2, 5), HasSubstr(" is -3,"));
  EXPECT_THAT(of(Min, 2, 5), HasSubstr(" is 2,"));
  EXPECT_THAT(of(Max, 2, 5), HasSubstr(" is 5,"));
  EXPECT_THAT(evaluate({SmCount}), HasSubstr(" is 4,"));
  EXPECT_THAT(evaluate({ResidentClusters}), HasSubstr(" is 128,"));
  for (const std::string &error :
       {of(Mod, 1, 0), of(Add, INT64_MAX, 1), of(FloorDiv, INT64_MIN, -1)})
    EXPECT_THAT(error, HasSubstr("overflows or divides by zero"));
}

TEST(Arch, RunsOn) {
  EXPECT_TRUE(runsOn("sm_90a", "sm_90a"));
  EXPECT_TRUE(runsOn("sm_80", "sm_90a"));
  EXPECT_TRUE(runsOn("sm_100f", "sm_103a"));
  EXPECT_FALSE(runsOn("sm_90a", "sm_100a"));
  EXPECT_FALSE(runsOn("sm_100a", "sm_103a"));
  EXPECT_FALSE(runsOn("sm_100f", "sm_120a"));
  EXPECT_FALSE(runsOn("sm_90", "sm_80"));
  EXPECT_FALSE(runsOn("hopper", "sm_90a"));
}

TEST(Arch, RubinsCodeStaysInItsFamily) {
  EXPECT_TRUE(runsOn("sm_107", "sm_107a"));
  EXPECT_FALSE(runsOn("sm_107", "sm_103a"));
  EXPECT_FALSE(runsOn("sm_107", "sm_120a"));
}

TEST(Arch, TheMostSpecificTargetIsChosen) {
  std::vector<std::string> all = {"sm_100f", "sm_90a", "sm_100a", "sm_107"};
  EXPECT_EQ(chooseTarget(all, "sm_100a"), "sm_100a");
  EXPECT_EQ(chooseTarget(all, "sm_100f"), "sm_100f");
  EXPECT_EQ(chooseTarget(all, "sm_103a"), "sm_100f");
  EXPECT_EQ(chooseTarget(all, "sm_107a"), "sm_107");
  EXPECT_EQ(chooseTarget(all, "sm_120a"), "");
  EXPECT_EQ(chooseTarget({"sm_100a"}, "sm_100f"), "");
}
