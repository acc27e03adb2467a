//===- FormTest.cpp - Rare and recent forms of PTX ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Harness.h"

using namespace truchet::test;
using enum truchet::emulator::FindingKind;
using std::string;
using testing::ElementsAre;
using testing::HasSubstr;

static Conditions blackwell(unsigned threads = 32) {
  return {.threads = threads, .options = {.arch = "sm_100a", .check = true}};
}

static std::vector<uint32_t>
getWords(const string &body, size_t count,
         const Conditions &conditions = blackwell()) {
  Ran ran = run(body, conditions);
  EXPECT_EQ(ran.text, "");
  ran.out.resize(count);
  return ran.out;
}

TEST(Form, VectorRegisters) {
  EXPECT_THAT(getWords(R"(
    .reg .v4 .u32 v; .reg .v2 .u32 %w<2>;
    ld.global.v4.u32 v, [%in+16];
    add.u32 v.y, v.g, v.w;
    mov.v4.u32 v, {v.w, v.z, v.y, v.x};
    st.global.v4.u32 [%out], v;
    mov.v2.u32 %w1, {v.b, 9};
    mov.b64 %d0, %w1;
    st.global.u64 [%out+16], %d0;)",
                       6, blackwell(1)),
              ElementsAre(7, 6, 12, 4, 12, 9));
  EXPECT_EQ(run(".reg .v2 .u32 v; bra a.b; a.b:").text, "");
  EXPECT_THAT(run(".reg .v2 .u32 v; add.u32 v.z, 1, 2;").text,
              HasSubstr("'v.z' is not declared"));
}

TEST(Form, ArrayElements) {
  Conditions conditions = blackwell(3);
  conditions.declarations = ".global .u16 table[5] = {10, 11, 12, 13, 14};";
  EXPECT_THAT(getWords(R"(
    .shared .u32 words[4];
    ld.global.u16 %r1, table[%t+2];
    st.shared.u32 words[%t], %r1;
    bar.sync 0;
    ld.shared.u32 %r2, words[3-1];
    mov.u32 %r3, words[1];
    ld.shared.u32 %r3, [%r3];
    mad.lo.u32 %r1, %r1, 100, %r2;
    mad.lo.u32 %r1, %r1, 100, %r3;
    st.global.u32 [%own], %r1;)",
                       3, conditions),
              ElementsAre(121413, 131413, 141413));
  EXPECT_THAT(run("ld.global.u16 %r1, table[%t+3];", conditions).text,
              HasSubstr("byte 10 of 'table', out of bounds"));
}

TEST(Form, ReduxOfFloats) {
  // Lane i has i - 20, except that lane 3 has a NaN.
  auto reduce = [](const string &operation,
                   const string &lane3 = "0x7FC00001") {
    return getWords("sub.s32 %r1, %t, 20; cvt.rn.f32.s32 %r1, %r1;"
                    "setp.eq.u32 %p0, %t, 3; @%p0 mov.b32 %r1, " +
                        lane3 + "; redux.sync." + operation +
                        ".f32 %r1, %r1, -1; st.global.u32 [%own], %r1;",
                    32)[31];
  };
  EXPECT_EQ(reduce("max"), llvm::bit_cast<uint32_t>(11.0f));
  EXPECT_EQ(reduce("min"), llvm::bit_cast<uint32_t>(-20.0f));
  EXPECT_EQ(reduce("max.abs"), llvm::bit_cast<uint32_t>(20.0f));
  EXPECT_EQ(reduce("min.abs", "0x80000000"), 0u);
  EXPECT_EQ(reduce("max.NaN"), 0x7FFFFFFFu);
}

TEST(Form, ABulkStoreClearsItsBytes) {
  EXPECT_THAT(getWords(R"(
    st.shared.u32 [%mine], 5;
    bar.sync 0;
    mov.u64 %d0, 16;
    @%first st.bulk.weak.shared::cta [%s+8], %d0, 0;
    bar.sync 0;
    ld.shared.u32 %r1, [%mine];
    st.global.u32 [%own], %r1;)",
                       7),
              ElementsAre(5, 5, 0, 0, 0, 0, 5));
  expectFault(R"(
    @%first st.bulk.shared::cta [%s], 4096, 0; // !
  + bar.sync 0;
    ld.shared.u32 %r1, [%mine+2048]; // !)",
              blackwell(), {Race}, {"st.bulk"});
  expectFault(R"(
    @!%first ret;
    st.bulk.shared::cta [%s], 4096, 0; // !
  + fence.proxy.async;
    cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], 128; // !
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;)",
              blackwell(), {ProxyFence});
  EXPECT_THAT(run("st.bulk.shared::cta [%s], 12, 0;", blackwell(1)).text,
              HasSubstr("multiple of 8"));
}

/// Byte i of shared memory is i, for i up to 255. %r2 is the lane's row.
static const string numberBytes = R"(
    mad.lo.u32 %r1, %t, 0x08080808, 0x03020100;
    add.u32 %r3, %r1, 0x04040404;
    mad.lo.u32 %r2, %t, 8, %s;
    st.shared.v2.u32 [%r2], {%r1, %r3};
    mad.lo.u32 %r2, %t, 16, %s;
    bar.sync 0;)";
static const string loadBytes =
    " ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {%r4, %r5}, [%r2];";
static const string storeBytes =
    " stmatrix.sync.aligned.m16n8.x2.trans.shared.b8 [%r2], {%r4, %r5};";

static std::vector<uint8_t> getBytes(const string &body) {
  std::vector<uint32_t> words =
      getWords(body + "mad.wide.u32 %d0, %t, 8, %out;"
                      "st.global.v2.u32 [%d0], {%r4, %r5};",
               64);
  const auto *bytes = reinterpret_cast<const uint8_t *>(words.data());
  return {bytes, bytes + 256};
}

// The expected layouts are the strides of CuTe's copy traits, with the shuffle
// that CuTe adds after the load undone.
TEST(Form, AMatrixOfBytesIsLoadedTransposed) {
  std::vector<uint8_t> held = getBytes(numberBytes + loadBytes);
  for (unsigned index = 0; index < 256; ++index) {
    unsigned lane = index / 8, byte = index % 8;
    ASSERT_EQ(held[index],
              lane % 4 * 64 + lane / 4 + byte % 4 * 16 + byte / 4 * 8);
  }
}

TEST(Form, AMatrixOfBytesIsStoredTransposed) {
  std::vector<uint8_t> stored = getBytes(
      numberBytes + "mov.u32 %r4, %r1; mov.u32 %r5, %r3;" + storeBytes +
      "bar.sync 0; mad.lo.u32 %r2, %t, 8, %s; ld.shared.v2.u32 {%r4, %r5}, "
      "[%r2];");
  for (unsigned index = 0; index < 256; ++index) {
    unsigned lane = index / 8, byte = index % 8;
    ASSERT_EQ(stored[lane % 4 * 32 + lane / 4 + byte % 2 * 16 +
                     byte / 2 % 2 * 8 + byte / 4 * 128],
              index);
  }
}

TEST(Form, EachByteOfAMatrixIsOneLanes) {
  string findByte = numberBytes + "and.b32 %r6, %t, 3; shr.u32 %r7, %t, 2;"
                                  "add.u32 %r7, %r7, %s;";
  expectFault(findByte + "mad.lo.u32 %r7, %r6, 64, %r7;\n" + loadBytes +
                  R"( // !
  - @%first st.shared.u8 [%r7+57], 0; // !
  + st.shared.u8 [%r7+56], 0;)",
              blackwell(), {Race});
  expectFault(findByte +
                  "mad.lo.u32 %r7, %r6, 32, %r7; mov.b64 {%r4, %r5}, 0;\n" +
                  storeBytes + R"( // !
  - ld.shared.u8 %r1, [%r7+25]; // !
  + ld.shared.u8 %r1, [%r7+24];)",
              blackwell(), {Race});
}

static const string gather = R"(
    @%first mbarrier.init.shared.b64 [%bar], 1;
    fence.mbarrier_init.release.cluster; bar.sync 0;
    @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 512;
    @%first cp.async.bulk.tensor.2d.shared::cta.global.tile::gather4.mbarrier::complete_tx::bytes [%s], [%map, {8, 40, 2, 64, 7}], [%bar];)";

static Conditions withBoxOfOneRow() {
  Conditions conditions = blackwell(128);
  conditions.boxRows = 1;
  return conditions;
}

TEST(Form, AGatherLoadsFourRows) {
  std::vector<uint32_t> words =
      getWords(gather + "wait(%bar, 0); ld.shared.u32 %r1, [%mine]; "
                        "st.global.u32 [%own], %r1;",
               128, withBoxOfOneRow());
  unsigned rows[] = {40, 2, 64, 7};
  for (unsigned index = 0; index < 128; ++index) {
    unsigned row = index / 32, column = index % 32 ^ 4 * row;
    ASSERT_EQ(words[index], rows[row] < 64 ? rows[row] * 64 + 8 + column : 0);
  }
  expectFault(gather + R"( // !
  + wait(%bar, 0);
    ld.shared.u32 %r1, [%s+500]; // !
    wait(%bar, 0);)",
              withBoxOfOneRow(), {Race});
  EXPECT_THAT(run(gather, blackwell()).text, HasSubstr("a box of one"));
}

TEST(Form, AScatterStoresFourRows) {
  string scatter = gather + R"(
    @!%first ret;
    wait(%bar, 0);
    cp.async.bulk.tensor.2d.global.shared::cta.tile::scatter4.bulk_group [%map, {32, 1, 99, 0, 3}], [%s]; // !
    cp.async.bulk.commit_group;
  )";
  EXPECT_THAT(getWords(scatter + R"(
    cp.async.bulk.wait_group 0;
    ld.global.u32 %r1, [%in+128]; ld.global.u32 %r2, [%in+388];
    ld.global.u32 %r3, [%in+640]; ld.global.u32 %r4, [%in+1020];
    st.global.v4.u32 [%out], {%r1, %r2, %r3, %r4};)",
                       4, withBoxOfOneRow()),
              ElementsAre(0, 40 * 64 + 9, 160, 7 * 64 + 39));
  expectFault(scatter + R"(
  + cp.async.bulk.wait_group 0;
    ld.global.u32 %r1, [%in+1020]; // !
    cp.async.bulk.wait_group 0;)",
              withBoxOfOneRow(), {Race});
}

TEST(NotModelled, EndsOnlyARunThatReachesIt) {
  Conditions conditions;
  conditions.declarations =
      ".global .texref picture; .extern .global .u32 foreign;"
      ".global .samplerref sampler = {filter_mode = nearest};"
      ".func (.reg .u32 y) twice(.reg .u32 x) { add.u32 y, x, x; ret; }"
      ".entry other(.param .surfref s) .blocksareclusters { ret; }";
  for (string statement :
       {"mov.u64 %d0, picture;", "ld.global.u32 %r1, [foreign];",
        "call (%r1), twice, (%t);", "vmad.s32.s32.s32 %r1, -%t, %t, %t;",
        "mov.u32 %r1, 1 < 2 ? 3 : 4;",
        "mov.v4.u32 {%r1, %r2, %r3, %r4}, %tid;"}) {
    SCOPED_TRACE(statement);
    Ran ran = run("\n" + statement, conditions);
    ASSERT_EQ(ran.results.getOutcome(), truchet::emulator::Outcome::NotModelled)
        << ran.text;
    EXPECT_EQ(ran.results.findings.front().primary.location.line, 2u);
    EXPECT_EQ(
        run("setp.eq.u32 %p0, %t, 99; @%p0 " + statement, conditions).text, "");
  }
  EXPECT_THAT(run("", {.directives = ".blocksareclusters"}).text,
              HasSubstr("does not model '.blocksareclusters'"));
}

TEST(NotModelled, IsWhatALaterIsaMayHaveAdded) {
  string known = wrap("frob.u32 %r1, [[%r2];"), later = known;
  later.replace(later.find("8.8"), 3, "9.10");
  Session session;
  EXPECT_FALSE(session.load(known));
  EXPECT_TRUE(session.load(later));
}
