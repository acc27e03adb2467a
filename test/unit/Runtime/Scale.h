//===- Scale.h - A bundle written by hand -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_TEST_UNIT_RUNTIME_SCALE_H
#define TRUCHET_TEST_UNIT_RUNTIME_SCALE_H

#include "truchet/Bundle/Bundle.h"

namespace truchet::test {

using bundle::Expression;

inline Expression constant(int64_t value) {
  return {Expression::Kind::Constant, value};
}
inline Expression extent(unsigned parameter, int64_t mode) {
  return {Expression::Kind::Extent, mode, parameter};
}
inline Expression stride(unsigned parameter, int64_t mode) {
  return {Expression::Kind::Stride, mode, parameter};
}
inline Expression binary(Expression::Kind kind, Expression left,
                         Expression right) {
  return {kind, 0, 0, {std::move(left), std::move(right)}};
}

/// Each CTA draws a row's number from a counter, loads the row by TMA, and
/// stores it times alpha.
constexpr const char *scalePtx = R"(.version 8.6
.target sm_90a
.address_size 64
.extern .shared .align 128 .b8 smem[];
.visible .entry scale(.param .align 64 .b8 x[128], .param .u64 y,
                      .param .f32 alpha, .param .u32 columns,
                      .param .u64 pitch, .param .u64 tickets)
.reqntid 32
{
  .reg .pred %leader, %p;
  .reg .b32 %lane, %row, %tile, %barrier, %r;
  .reg .b64 %address, %offset, %d;
  .reg .f32 %value, %alpha;
  mov.u32 %lane, %tid.x;
  mov.u32 %row, 0;
  mov.u32 %tile, smem;
  add.u32 %barrier, %tile, 128;
  setp.eq.u32 %leader, %lane, 0;
  @!%leader bra WAIT;
  ld.param.u64 %address, [tickets];
  atom.global.add.u32 %row, [%address], 1;
  mbarrier.init.shared::cta.b64 [%barrier], 1;
  fence.mbarrier_init.release.cluster;
  fence.proxy.async.shared::cta;
  mbarrier.arrive.expect_tx.shared::cta.b64 _, [%barrier], 128;
  mov.u64 %address, x;
  cvta.param.u64 %address, %address;
  mov.u32 %r, 0;
  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
      [%tile], [%address, {%r, %row}], [%barrier];
WAIT:
  bar.sync 0;
  shfl.sync.idx.b32 %row, %row, 0, 31, -1;
SPIN:
  mbarrier.try_wait.parity.shared::cta.b64 %p, [%barrier], 0;
  @!%p bra SPIN;
  mad.lo.u32 %r, %lane, 4, %tile;
  ld.shared.f32 %value, [%r];
  ld.param.f32 %alpha, [alpha];
  mul.f32 %value, %value, %alpha;
  ld.param.u64 %d, [pitch];
  cvt.u64.u32 %offset, %row;
  mul.lo.u64 %offset, %offset, %d;
  cvt.u64.u32 %d, %lane;
  add.u64 %offset, %offset, %d;
  ld.param.u64 %address, [y];
  mad.lo.u64 %address, %offset, 4, %address;
  ld.param.u32 %r, [columns];
  setp.lt.u32 %p, %lane, %r;
  @%p st.global.f32 [%address], %value;
  ret;
}
)";

/// y = alpha * x, for up to 32 columns. Those that x lacks count as zero. It
/// uses every part of the launch description.
inline bundle::Bundle makeScale() {
  using namespace bundle;
  using Kind = EntryArgument::Kind;
  using Relation = Requirement::Relation;
  LaunchStep launch{.entry = "scale",
                    .grid = {extent(1, 0), constant(1), constant(1)},
                    .threads = 32,
                    .sharedBytes = 136,
                    .arguments = {{Kind::TensorMap, 0},
                                  {Kind::Address, 1},
                                  {Kind::Scalar, 2},
                                  {Kind::Int32, 0, extent(1, 1)},
                                  {Kind::Int64, 0, stride(1, 0)},
                                  {Kind::Address, 3}},
                    .buffers = {{"row", 0, 128}},
                    .barriers = {{"full", 128, 8}},
                    .roles = {{"all", 0, 1}}};
  return {.name = "scale",
          .arch = "sm_90a",
          .ptx = scalePtx,
          .parameters = {{"x", DataType::F32, true, {{}, {}}, 1, 16, false},
                         {"y", DataType::F32, true, {{}, {}}, 1, 4, true},
                         {"alpha", DataType::F32}},
          .requirements = {{extent(0, 0), Relation::Equal, extent(1, 0),
                            "the rows must agree", "scale.py:3:5"},
                           {extent(1, 1), Relation::LessEqual, constant(32),
                            "a warp holds a row", "scale.py:4:5"}},
          .tensorMaps =
              {{0, {extent(0, 1), extent(0, 0)}, {stride(0, 0)}, {32, 1}}},
          .workspaces = {{"tickets", DataType::I32, {constant(1)}}},
          .steps = {ZeroStep{0}, launch},
          .insertions = {{"barrier", "'full' is used after its initialization",
                          "scale.py:6:5"}}};
}

} // namespace truchet::test

#endif // TRUCHET_TEST_UNIT_RUNTIME_SCALE_H
