//===- Harness.cpp - Runs PTX on the emulator -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

#include <numeric>
#include <set>

using namespace truchet;
using namespace truchet::emulator;
using namespace truchet::test;
using llvm::StringRef;

Session::Session(Options options)
    : emulator(llvm::cantFail(Emulator::create(std::move(options)))) {
  emulator->setPtxName("k.ptx");
  driver.cuCtxPushCurrent(emulator->getContext());
}

Session::~Session() { driver.cuCtxPopCurrent(nullptr); }

CUfunction Session::load(const std::string &ptx) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  if (!driver.cuModuleLoadDataEx(&module, ptx.c_str(), 0, nullptr, nullptr))
    driver.cuModuleGetFunction(&function, module, "k");
  return function;
}

std::string test::wrap(const std::string &body, const Conditions &conditions) {
  std::string head = ".version 8.8 .target " + conditions.options.arch +
                     " .address_size 64 "
                     ".extern .shared .align 1024 .b8 smem[];" +
                     conditions.declarations +
                     ".entry k(.param .u64 out, .param .u64 in, .param .align "
                     "64 .b8 map[128])" +
                     conditions.directives + R"({
    .reg .b32 %r<32>, %s, %bar, %t, %lane, %warp, %cta, %rank, %mine;
    .reg .b64 %d<16>, %out, %in, %map, %own;
    .reg .b16 %h<8>;
    .reg .pred %p<8>, %first;
    ld.param.u64 %out, [out];
    ld.param.u64 %in, [in];
    cvta.param.u64 %map, map;
    mov.u32 %s, smem;
    add.u32 %bar, %s, 32768;
    mov.u32 %t, %tid.x;
    mov.u32 %lane, %laneid;
    shr.u32 %warp, %t, 5;
    mov.u32 %cta, %ctaid.x;
    mov.u32 %rank, %cluster_ctarank;
    setp.eq.u32 %first, %t, 0;
    mad.lo.u32 %mine, %t, 4, %s;
    mad.lo.u32 %r0, %cta, %ntid.x, %t;
    mad.wide.u32 %own, %r0, 4, %out;)";
  std::replace(head.begin(), head.end(), '\n', ' ');
  llvm::Regex wait(R"(wait(\.[a-z.]+)?\(([^,]+), ([^)]+)\);)");
  std::string expanded = body;
  while (wait.match(expanded))
    expanded =
        wait.sub(R"({ .reg .pred p; L: mbarrier.try_wait.parity\1.shared.b64 )"
                 R"(p, [\2], \3; @!p bra L; })",
                 expanded);
  return head + expanded + "\n}\n";
}

Ran test::run(const std::string &body, const Conditions &conditions) {
  constexpr size_t numWords = 4096, numBytes = 4 * numWords;
  Ran ran;
  Options options = conditions.options;
  options.print = [&](StringRef text) { ran.printed += text; };
  Session session(options);
  const cuda::Driver &driver = session.driver;
  ran.out.resize(numWords);
  std::iota(ran.out.begin(), ran.out.end(), 0);
  CUdeviceptr out = 0, in = 0;
  EXPECT_FALSE(driver.cuMemAlloc(&out, numBytes));
  EXPECT_FALSE(driver.cuMemAlloc(&in, numBytes));
  EXPECT_FALSE(driver.cuMemsetD8Async(out, 0, numBytes, nullptr));
  EXPECT_FALSE(driver.cuMemcpyHtoD(in, ran.out.data(), numBytes));
  CUtensorMap map;
  cuuint64_t extents[] = {64, 64}, stride = 256;
  cuuint32_t box[] = {32, conditions.boxRows}, steps[] = {1, 1};
  EXPECT_FALSE(driver.cuTensorMapEncodeTiled(
      &map, conditions.mapType, 2, llvm::bit_cast<void *>(in), extents, &stride,
      box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));

  if (CUfunction function = session.load(wrap(body, conditions))) {
    CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
    cluster.value.clusterDim = {conditions.cluster, 1, 1};
    CUlaunchConfig config = {std::max(conditions.ctas, conditions.cluster),
                             1,
                             1,
                             conditions.threads,
                             1,
                             1,
                             32768 + 64,
                             nullptr,
                             &cluster,
                             conditions.cluster ? 1u : 0u};
    void *parameters[] = {&out, &in, &map};
    session.emulator->setLabels(conditions.labels);
    CUresult result =
        driver.cuLaunchKernelEx(&config, function, parameters, nullptr);
    ran.results = session.emulator->takeResults();
    EXPECT_EQ(result == CUDA_SUCCESS,
              ran.results.getOutcome() == Outcome::Clean)
        << session.emulator->getLastRefusal().str();
  } else {
    ran.results = session.emulator->takeResults();
  }
  EXPECT_FALSE(driver.cuMemcpyDtoH(ran.out.data(), out, numBytes));
  llvm::raw_string_ostream os(ran.text);
  ran.results.print(os);
  return ran;
}

/// Blanks the lines that start with `dropped`, so that the others keep their
/// numbers, and collects the marked ones.
static std::string select(StringRef body, char dropped,
                          std::set<unsigned> &marked) {
  std::string result;
  unsigned number = 0;
  for (StringRef line : llvm::split(body, '\n')) {
    ++number;
    if (line.ltrim().starts_with(dropped))
      line = "";
    if (line.contains("// !"))
      marked.insert(number);
    result += line.ltrim(" +-").str() + "\n";
  }
  return result;
}

void test::expectFault(const std::string &body, const Conditions &conditions,
                       std::vector<FindingKind> kinds,
                       std::vector<std::string> words) {
  std::set<unsigned> marked, unused;
  std::string faulty = select(body, '+', marked),
              twin = select(body, '-', unused);
  ASSERT_FALSE(marked.empty());
  for (uint64_t seed = 0; seed < 8; ++seed) {
    Conditions seeded = conditions;
    seeded.options.seed = seed;
    Ran ran = run(faulty, seeded);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + ran.text);
    ASSERT_EQ(ran.results.findings.size(), 1u);
    const Finding &finding = ran.results.findings.front();
    ASSERT_THAT(kinds, testing::Contains(finding.kind));
    // Which of a fault's effects shows first can depend on the schedule.
    if (!seed) {
      std::set<unsigned> named = {finding.primary.location.ptxLine};
      for (const Remark &note : finding.notes)
        named.insert(note.location.ptxLine);
      EXPECT_THAT(named, testing::IsSupersetOf(marked));
      for (const std::string &word : words)
        EXPECT_THAT(ran.text, testing::HasSubstr(word));
    }
    seeded.options.strict = true;
    ASSERT_EQ(run(twin, seeded).text, "");
  }
}

void test::expectOnlyWarned(const std::string &body,
                            const Conditions &conditions,
                            const std::string &words,
                            std::vector<FindingKind> siblingKinds) {
  std::set<unsigned> unused;
  for (uint64_t seed = 0; seed < 4; ++seed) {
    Conditions seeded = conditions;
    seeded.options.seed = seed;
    Ran proven = run(select(body, '-', unused), seeded);
    Ran sibling = run(select(body, '+', unused), seeded);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + proven.text +
                 "and the sibling:\n" + sibling.text);
    ASSERT_EQ(proven.results.getOutcome(), Outcome::Clean);
    ASSERT_EQ(proven.results.findings.size(), 1u);
    ASSERT_THAT(proven.text, testing::HasSubstr(words));
    auto error =
        llvm::find_if(sibling.results.findings, [](const Finding &each) {
          return each.severity == Severity::Error;
        });
    ASSERT_NE(error, sibling.results.findings.end());
    ASSERT_THAT(siblingKinds, testing::Contains(error->kind));
  }
}
