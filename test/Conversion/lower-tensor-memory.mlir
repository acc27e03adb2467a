// RUN: truchet-opt %s --truchet-assign-warps --truchet-infer-layouts --truchet-allocate-tensor-memory \
// RUN:   --truchet-allocate-shared --truchet-lower-tensor-memory | FileCheck %s

// 56 columns are allocated as 64.
// CHECK: nvvm.tcgen05.alloc %{{.*}}, %c64_i32
// CHECK-NEXT: nvvm.tcgen05.relinquish_alloc_permit
// CHECK: nvvm.barrier
truchet.kernel @load_and_store() attributes {arch = "sm_100a"} {
  %full = truchet.tensor_memory "full" : <128x40xf32, tensor>
  %half = truchet.tensor_memory "half" : <64x32xf16, tensor>
  truchet.role "all" warps 4 {
    // CHECK: nvvm.tcgen05.fence <after>
    // CHECK: nvvm.tcgen05.ld {{.*}}32x32b{{.*}} vector<32xi32>
    // CHECK: nvvm.tcgen05.ld {{.*}}32x32b{{.*}} vector<8xi32>
    // CHECK-NEXT: nvvm.tcgen05.wait <load>
    // CHECK-NOT: nvvm.tcgen05.fence
    %x = truchet.load %full : <128x40xf32, tensor> -> tensor<128x40xf32>
    // CHECK: nvvm.tcgen05.st {{.*}}16x128b{{.*}} vector<8xi32>
    // CHECK-NEXT: nvvm.tcgen05.wait <store>
    // CHECK-NEXT: nvvm.tcgen05.fence <before>
    %zeros = arith.constant dense<0.0> : tensor<64x32xf16>
    truchet.store %zeros, %half : tensor<64x32xf16>, <64x32xf16, tensor>
    // CHECK: truchet.cluster_sync
    // CHECK: nvvm.tcgen05.dealloc %{{.*}}, %c64_i32
  }
}
