//===- DependentLaunchTest.cpp - Races between launches -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

using namespace truchet::test;
using std::string;
using testing::HasSubstr;

static const string awaitEarlier = " griddepcontrol.wait;";
static const string trigger = " griddepcontrol.launch_dependents;";
static const string load = " ld.global.u32 %r1, [%own];";
static const string store = " st.global.u32 [%own], %t;";

namespace {
/// Launches kernels of two CTAs of two warps, which all have the same %out.
class Launches {
public:
  Launches() {
    EXPECT_FALSE(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    EXPECT_FALSE(driver.cuMemAlloc(&out, 1024));
    EXPECT_FALSE(driver.cuMemsetD8Async(out, 0, 1024, stream));
  }

  Launches &add(const string &body, bool mayOverlap = true) {
    CUlaunchAttribute attribute = {
        .id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    attribute.value.programmaticStreamSerializationAllowed = mayOverlap;
    CUlaunchConfig config = {2, 1,          1,      64,         1,
                             1, 32768 + 64, stream, &attribute, 1};
    CUtensorMap map = {};
    void *parameters[] = {&out, &out, &map};
    driver.cuLaunchKernelEx(&config, session.load(wrap(body)), parameters,
                            nullptr);
    return *this;
  }

  string takeFindings() {
    string text;
    llvm::raw_string_ostream os(text);
    session.emulator->takeResults().print(os);
    return text;
  }

  Session session{{.check = true, .strict = true}};
  const truchet::cuda::Driver &driver = session.driver;
  CUstream stream = nullptr;
  CUdeviceptr out = 0;
};
} // namespace

static string judge(std::initializer_list<string> bodies) {
  Launches launches;
  for (const string &body : bodies)
    launches.add(body);
  return launches.takeFindings();
}

TEST(DependentLaunch, MustWaitBeforeItReads) {
  string text = judge({"\n" + store + trigger, "\n\n" + load + awaitEarlier});
  EXPECT_THAT(text, HasSubstr("k.ptx:3:"));
  EXPECT_THAT(text, HasSubstr("'st.global' of the previous launch"));
  EXPECT_THAT(text, HasSubstr("k.ptx:2:"));
  EXPECT_EQ(judge({store + trigger, awaitEarlier + load}), "");
}

TEST(DependentLaunch, ConflictsAsAccessesOfOneLaunchDo) {
  string add = " red.global.add.u32 [%own], 1;";
  EXPECT_NE(judge({store, load}), "");
  EXPECT_NE(judge({store, store}), "");
  EXPECT_NE(judge({load + trigger, store}), "");
  EXPECT_NE(judge({store, add}), "");
  EXPECT_EQ(judge({load + trigger, load}), "");
  EXPECT_EQ(judge({add, add}), "");
  EXPECT_EQ(judge({"st.global.u16 [%own], 1;", "ld.global.u16 %h0, [%own+2];"}),
            "");
  // With no trigger, the CTAs that read have exited.
  EXPECT_EQ(judge({load, store}), "");
}

TEST(DependentLaunch, HandsItsWaitOnBySynchronizing) {
  string one = " @%first" + awaitEarlier;
  EXPECT_NE(judge({store, one + load}), "");
  EXPECT_NE(judge({store, one + "bar.warp.sync -1;" + load}), "");
  EXPECT_EQ(judge({store, one + "bar.sync 0;" + load}), "");
}

TEST(DependentLaunch, MustWaitBeforeABulkCopy) {
  string copy = R"(
    @!%first ret;
    mbarrier.init.shared.b64 [%bar], 1;
    fence.mbarrier_init.release.cluster;
    mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 64;
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%out+496], 64, [%bar];
    wait(%bar, 0);)";
  EXPECT_THAT(judge({store, copy}), HasSubstr("previous launch"));
  EXPECT_EQ(judge({store, awaitEarlier + copy}), "");
}

TEST(DependentLaunch, OverlapsAChainThatDoesNotWaitFirst) {
  EXPECT_THAT(judge({store, trigger + awaitEarlier, load}),
              HasSubstr("of an earlier launch"));
  EXPECT_NE(judge({store, "", trigger, load}), "");
  EXPECT_EQ(judge({store, awaitEarlier + trigger, load}), "");
  EXPECT_EQ(judge({store, awaitEarlier, load}), "");
  EXPECT_EQ(judge({store, trigger, awaitEarlier + load}), "");
}

TEST(DependentLaunch, NeedsTheAttributeAndNothingBetween) {
  EXPECT_EQ(Launches().add(store).add(load, false).takeFindings(), "");
  EXPECT_NE(Launches().add(store, false).add(load).takeFindings(), "");
  EXPECT_EQ(Launches().add(store).add("", false).add(load).takeFindings(), "");
  Launches launches;
  launches.add(store);
  cuStreamSynchronize(launches.stream);
  launches.add(store);
  cuMemsetD8Async(launches.out, 0, 1, launches.stream);
  EXPECT_EQ(launches.add(load).takeFindings(), "");
}

TEST(DependentLaunch, IsJudgedAtEachRunOfAGraph) {
  for (bool waits : {false, true}) {
    Launches launches;
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    ASSERT_FALSE(
        cuStreamBeginCapture(launches.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launches.add(store).add((waits ? awaitEarlier : "") + load);
    ASSERT_FALSE(cuStreamEndCapture(launches.stream, &graph));
    ASSERT_FALSE(cuGraphInstantiateWithFlags(&executable, graph, 0));
    for (unsigned run = 0; run < 2; ++run) {
      cuGraphLaunch(executable, launches.stream);
      EXPECT_EQ(launches.takeFindings().empty(), waits);
    }
  }
}
