// RUN: truchet-opt %s --split-input-file --truchet-infer-layouts --truchet-lower-warp-mma | FileCheck %s

// A's registers go down before they go along K, and the second block of columns has B's odd ones.
// CHECK-LABEL: @tf32
truchet.kernel @tf32(%x: !truchet.view<16x8xf32, global>, %y: !truchet.view<8x16xf32, global>) {
  truchet.role "all" warps 1 {
    %zero = arith.constant dense<0.0> : tensor<16x16xf32>
    %a = truchet.load %x : <16x8xf32, global> -> tensor<16x8xf32>
    %b = truchet.load %y : <8x16xf32, global> -> tensor<8x16xf32>
    // CHECK: %[[A:.*]]:4 = truchet.unpack
    // CHECK-NEXT: %[[A0:.*]] = nvvm.convert.float.to.tf32 %[[A]]#0 {rnd = #nvvm.fp_rnd_mode<rn>}
    // CHECK-NEXT: %[[A1:.*]] = nvvm.convert.float.to.tf32 %[[A]]#1
    // CHECK-NEXT: %[[A2:.*]] = nvvm.convert.float.to.tf32 %[[A]]#2
    // CHECK-NEXT: %[[A3:.*]] = nvvm.convert.float.to.tf32 %[[A]]#3
    // CHECK: %[[B:.*]]:4 = truchet.unpack
    // CHECK: %[[B1:[0-9]+]] = nvvm.convert.float.to.tf32 %[[B]]#1
    // CHECK: %[[B3:.*]] = nvvm.convert.float.to.tf32 %[[B]]#3
    // CHECK: %[[C:.*]]:8 = truchet.unpack
    // CHECK: nvvm.mma.sync A[%[[A0]], %[[A2]], %[[A1]], %[[A3]]]
    // CHECK-SAME: C[%[[C]]#0, %[[C]]#1, %[[C]]#4, %[[C]]#5]
    // CHECK-SAME: mma_type<tf32>{{.*}}m = 16, n = 8, k = 8
    // CHECK: nvvm.mma.sync {{.*}} B[%[[B1]], %[[B3]]] C[%[[C]]#2, %[[C]]#3, %[[C]]#6, %[[C]]#7]
    // CHECK-NOT: nvvm.mma.sync
    %c = truchet.warp_mma %a, %b, %zero : tensor<16x8xf32>, tensor<8x16xf32>, tensor<16x16xf32>
  }
}

// CHECK-LABEL: @narrow_types
truchet.kernel @narrow_types() {
  truchet.role "all" warps 1 {
    %zero = arith.constant dense<0.0> : tensor<16x8xf32>
    %ah = arith.constant dense<1.0> : tensor<16x32xf16>
    %bh = arith.constant dense<1.0> : tensor<32x8xf16>
    // CHECK-COUNT-2: nvvm.mma.sync {{.*}}m = 16, n = 8, k = 16{{.*}} (vector<2xf16>, vector<2xf16>, f32)
    %h = truchet.warp_mma %ah, %bh, %zero : tensor<16x32xf16>, tensor<32x8xf16>, tensor<16x8xf32>
    %ab = arith.constant dense<1.0> : tensor<16x16xbf16>
    %bb = arith.constant dense<1.0> : tensor<16x8xbf16>
    // CHECK: nvvm.mma.sync {{.*}}mma_type<bf16>{{.*}}m = 16, n = 8, k = 16
    %b = truchet.warp_mma %ab, %bb, %zero : tensor<16x16xbf16>, tensor<16x8xbf16>, tensor<16x8xf32>
    %aq = arith.constant dense<1.0> : tensor<16x32xf8E4M3FN>
    %bq = arith.constant dense<1.0> : tensor<32x8xf8E5M2>
    // CHECK: llvm.call_intrinsic "llvm.nvvm.mma.m16n8k32.row.col.f32.e4m3.e5m2.f32"
    %q = truchet.warp_mma %aq, %bq, %zero : tensor<16x32xf8E4M3FN>, tensor<32x8xf8E5M2>, tensor<16x8xf32>
  }
}
