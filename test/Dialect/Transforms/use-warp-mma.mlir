// RUN: truchet-opt %s --split-input-file --truchet-use-warp-mma --truchet-promote-variables \
// RUN:   | FileCheck %s

// CHECK-LABEL: @a_step_at_a_time
truchet.kernel @a_step_at_a_time(%n: i32) attributes {arch = "sm_120a"} {
  %a = truchet.shared "a" : <2x64x32xf16, shared>
  %b = truchet.shared "b" : <32x64xf16, shared>
  %ring = truchet.ring "ring" stages 2 holders 2 (%a : !truchet.view<2x64x32xf16, shared>)
  truchet.role "math" warps 4 {
    // CHECK: %[[ZERO:.*]] = arith.constant dense<0.000000e+00> : tensor<64x64xf32>
    %c = truchet.accumulator : <64x64xf32, accumulator>
    // CHECK: %[[TOTAL:.*]] = scf.for {{.*}} iter_args(%[[SUM:.*]] = %[[ZERO]])
    scf.for %i = %n to %n step %n : i32 {
      %stage = truchet.acquire %ring as 1
      %slot = truchet.field %stage, %a : <2x64x32xf16, shared>
      // CHECK: truchet.slice %{{.*}}[0, 0] [64, 16]
      // CHECK-NEXT: %[[A:.*]] = truchet.load
      // CHECK-NEXT: truchet.slice %{{.*}}[0, 0] [16, 64]
      // CHECK-NEXT: %[[B:.*]] = truchet.load
      // CHECK-NEXT: %[[HALF:.*]] = truchet.warp_mma %[[A]], %[[B]], %[[SUM]]
      // CHECK-NEXT: truchet.slice %{{.*}}[0, 16] [64, 16]
      // CHECK: truchet.slice %{{.*}}[16, 0] [16, 64]
      // CHECK: %[[WHOLE:.*]] = truchet.warp_mma %{{.*}}, %{{.*}}, %[[HALF]]
      truchet.mma %slot, %b, %c : !truchet.view<64x32xf16, shared>, <32x64xf16, shared>, <64x64xf32, accumulator>
      truchet.wait mma pending 1
      // CHECK-NEXT: truchet.release %{{[0-9]+$}}
      // CHECK-NEXT: scf.yield %[[WHOLE]]
      truchet.release %stage lag 1
    }
    // CHECK: arith.negf %[[TOTAL]]
    %sum = truchet.load %c : <64x64xf32, accumulator> -> tensor<64x64xf32>
    %negated = arith.negf %sum : tensor<64x64xf32>
  }
}

// -----

// CHECK-LABEL: @beside_wgmma
truchet.kernel @beside_wgmma(%n: i32) {
  %a = truchet.shared "a" : <2x64x64xf16, shared>
  %ring = truchet.ring "ring" stages 2 holders 2 (%a : !truchet.view<2x64x64xf16, shared>)
  truchet.role "math" warps 4 {
    scf.for %i = %n to %n step %n : i32 {
      %stage = truchet.acquire %ring as 1
      %slot = truchet.field %stage, %a : <2x64x64xf16, shared>
      // CHECK: truchet.accumulator
      // CHECK-NEXT: truchet.mma
      %kept = truchet.accumulator : <64x64xf32, accumulator>
      truchet.mma %slot, %slot, %kept : !truchet.view<64x64xf16, shared>, <64x64xf16, shared>, <64x64xf32, accumulator>
      // CHECK-NOT: truchet.accumulator
      // CHECK: truchet.extract %{{.*}} [48, 0] : tensor<64x64xf16> -> tensor<16x64xf16>
      // CHECK-NEXT: truchet.warp_mma
      %b = arith.constant dense<1.0> : tensor<64x64xf16>
      %taken = truchet.accumulator : <64x64xf32, accumulator>
      truchet.mma %slot, %b, %taken : !truchet.view<64x64xf16, shared>, tensor<64x64xf16>, <64x64xf32, accumulator>
      // The wgmma is now the youngest group, and must still be waited for.
      // CHECK-NEXT: truchet.wait mma pending 0
      // CHECK-NEXT: truchet.release %{{.*}} lag 1
      truchet.wait mma pending 1
      truchet.release %stage lag 1
    }
  }
}

// -----

// CHECK-LABEL: @what_wgmma_lacks
// CHECK-NOT: truchet.accumulator
// CHECK-COUNT-4: truchet.warp_mma
truchet.kernel @what_wgmma_lacks() {
  %tall = truchet.shared "tall" : <64x16xf16, shared>
  %small = truchet.shared "small" : <16x16xf16, shared>
  %single = truchet.shared "single" : <64x8xf32, shared>
  %tiny = truchet.shared "tiny" : <8x8xf32, shared>
  truchet.role "two_warps" warps 2 {
    %c = truchet.accumulator : <64x16xf32, accumulator>
    truchet.mma %tall, %small, %c : !truchet.view<64x16xf16, shared>, <16x16xf16, shared>, <64x16xf32, accumulator>
  }
  truchet.role "warpgroup" warps 4 {
    %few_rows = truchet.accumulator : <16x16xf32, accumulator>
    truchet.mma %small, %small, %few_rows : !truchet.view<16x16xf16, shared>, <16x16xf16, shared>, <16x16xf32, accumulator>
    %c = truchet.accumulator : <64x8xf32, accumulator>
    truchet.mma %single, %tiny, %c : !truchet.view<64x8xf32, shared>, <8x8xf32, shared>, <64x8xf32, accumulator>
    truchet.mma %single, %tiny, %c : !truchet.view<64x8xf32, shared>, <8x8xf32, shared>, <64x8xf32, accumulator>
  }
}
