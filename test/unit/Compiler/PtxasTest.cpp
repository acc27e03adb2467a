//===- PtxasTest.cpp - Reads ptxas's output -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Compiler/Ptxas.h"

#include <gtest/gtest.h>

using namespace truchet;

constexpr const char *ptx = R"(.entry k()
{
  .loc 1 7 5
  add.u32 %r, %r, 1;
  .loc 1 9 13
  wgmma.mma_async
  .loc 1 0 13
  mul.f32 %f, %f, %f;
}
.file 1 "my \303\274/k.py"
)";

TEST(Ptxas, ReadsAnEntrysFiguresAndNotADeviceFunctions) {
  Assembly assembly = Assembly::parseLog(R"(
ptxas info    : Compiling entry function 'k' for 'sm_90a'
ptxas info    : Function properties for k
    256 bytes stack frame, 12 bytes spill stores, 20 bytes spill loads
ptxas info    : Used 168 registers, used 1 barriers, 16 bytes smem
ptxas info    : Function properties for helper
    8 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
)",
                                         ptx, "k.ptx");
  ASSERT_EQ(assembly.entries.size(), 1u);
  const Assembly::Entry &entry = assembly.entries[0];
  EXPECT_EQ(std::tie(entry.name, entry.registers, entry.stackBytes,
                     entry.spillStoreBytes, entry.spillLoadBytes,
                     entry.staticSharedBytes),
            std::make_tuple("k", 168u, 256u, 12u, 20u, 16u));
  EXPECT_TRUE(assembly.notes.empty());
}

TEST(Ptxas, PutsNotesAtSourceLines) {
  Assembly assembly = Assembly::parseLog(
      "ptxas info    : (C7517) warpgroup.wait is injected in around line 4 by "
      "compiler to allow use of registers defined by GMMA in function 'k'\n"
      "ptxas info    : (C7519) warpgroup.arrive is injected in around line 8\n"
      "ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async "
      "instructions are serialized in the function 'k'\n",
      ptx, "k.ptx");
  ASSERT_EQ(assembly.notes.size(), 3u);
  EXPECT_EQ(assembly.notes[0].code, "C7517");
  EXPECT_EQ(assembly.notes[0].location, "my ü/k.py:7:5");
  EXPECT_EQ(assembly.notes[1].location, "my ü/k.py:9:13");
  EXPECT_EQ(assembly.notes[2].location, "my ü/k.py:9:13");
}
