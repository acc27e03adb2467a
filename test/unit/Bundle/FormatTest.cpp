//===- FormatTest.cpp - Bundles as files ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Bundle/Format.h"
#include "../Runtime/Scale.h"
#include "truchet/Bundle/Queries.h"

#include "llvm/Support/MemoryBuffer.h"

#include <gmock/gmock.h>

using namespace truchet;
using namespace truchet::bundle;
using namespace truchet::test;
using testing::HasSubstr;

static std::string getError(llvm::StringRef bytes) {
  return toString(deserialize(bytes).takeError());
}

TEST(Format, RoundTrips) {
  Bundle original = makeScale();
  original.cubin = std::string("\0\xff\n", 3);
  original.name = "größe \"quoted\" {[";
  original.parameters[0].shape[1] = INT64_MAX;
  Bundle copy = cantFail(deserialize(serialize(original)));
  EXPECT_EQ(copy.name, original.name);
  EXPECT_EQ(copy.ptx, original.ptx);
  EXPECT_EQ(copy.cubin, original.cubin);
  EXPECT_EQ(copy.parameters[0].shape, original.parameters[0].shape);
  EXPECT_EQ(serialize(copy), serialize(original));
}

TEST(Format, ReadsTheKeptBundleOfVersion1) {
  auto file = llvm::MemoryBuffer::getFile("test/Inputs/scale-v1.bundle");
  ASSERT_TRUE(file);
  EXPECT_EQ(serialize(cantFail(deserialize((*file)->getBuffer()))),
            serialize(makeScale()));
}

TEST(Format, RefusesANewerVersionByName) {
  std::string bytes = serialize(makeScale());
  bytes[12] = formatVersion + 1;
  EXPECT_THAT(getError(bytes),
              HasSubstr("format version " + std::to_string(formatVersion + 1)));
}

TEST(Format, RefusesEveryTruncationAndEveryChangedByte) {
  std::string bytes = serialize(makeScale());
  for (size_t index = 0; index < bytes.size(); ++index) {
    EXPECT_NE(getError(bytes.substr(0, index)), "") << index;
    bytes[index] ^= 0x10;
    EXPECT_NE(getError(bytes), "") << index;
    bytes[index] ^= 0x10;
  }
}

TEST(Format, RefusesDeepNesting) {
  Bundle bundle = makeScale();
  Expression &size = bundle.workspaces[0].shape[0];
  for (int depth = 0; depth < 300; ++depth)
    size = binary(Expression::Kind::Add, size, constant(1));
  EXPECT_THAT(getError(serialize(bundle)), HasSubstr("nests too deeply"));
}

TEST(Verify, RefusesWhatTheRuntimeWouldReadOutOfRange) {
  auto getFault = [](auto damage) {
    Bundle bundle = makeScale();
    damage(bundle, std::get<LaunchStep>(bundle.steps[1]));
    return getError(serialize(bundle));
  };
  EXPECT_THAT(getFault([](Bundle &, auto &step) { step.grid[0].value = 2; }),
              HasSubstr("step 1"));
  EXPECT_THAT(
      getFault([](Bundle &, auto &step) { step.arguments[1].index = 2; }),
      HasSubstr("step 1"));
  EXPECT_THAT(getFault([](Bundle &b, auto &) { b.workspaces.clear(); }),
              HasSubstr("step 0"));
  EXPECT_THAT(
      getFault([](Bundle &, auto &step) { step.grid[0] = extent(3, 1); }),
      HasSubstr("step 1"));
  EXPECT_THAT(
      getFault([](Bundle &, auto &step) { step.arguments[5].index = 4; }),
      HasSubstr("step 1"));
  EXPECT_THAT(getFault([](Bundle &b, auto &) {
                b.workspaces[0].shape[0] =
                    binary(Expression::Kind::Add, constant(1), extent(3, 0));
              }),
              HasSubstr("workspace 0"));
  EXPECT_THAT(getFault([](Bundle &b, auto &) { b.tensorMaps[0].box = {32}; }),
              HasSubstr("tensor map 0"));
  EXPECT_THAT(getFault([](Bundle &b, auto &) {
                b.requirements[1].right.kind = Expression::Kind::Add;
              }),
              HasSubstr("requirement 1"));
}
