//===- EnginesTest.cpp - What the ordering rules assume of a row ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Target/Engines.h"

#include "gtest/gtest.h"

using namespace truchet;

TEST(Engines, EachRowIsFoundByItsEngine) {
  for (const EngineInfo &row : getEngines())
    EXPECT_EQ(&getInfo(row.engine), &row) << int(row.engine);
}

TEST(Engines, OnlyThoseThatAreWaitedForByQueueHaveOne) {
  for (const EngineInfo &row : getEngines()) {
    bool needsNone = row.completion == Completion::Immediate ||
                     row.completion == Completion::Mbarrier;
    EXPECT_EQ(row.readQueue.empty() && row.writeQueue.empty(), needsNone)
        << int(row.engine);
  }
}

/// An access that another follows stays open, and one wait must cover both.
TEST(Engines, APipelineHasOneIssuerAndOneQueue) {
  for (const EngineInfo &row : getEngines())
    for (Engine earlier : row.runsAfter) {
      EXPECT_EQ(getInfo(earlier).issuer, row.issuer) << int(row.engine);
      EXPECT_EQ(getInfo(earlier).writeQueue, row.writeQueue) << int(row.engine);
    }
}
