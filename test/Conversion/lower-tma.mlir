// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-lower-tma --canonicalize --cse | FileCheck %s

// A tile twice as wide as its swizzle takes two instructions and one map.
// CHECK-LABEL: @load_in_two_strips
truchet.kernel @load_in_two_strips(
    %g: !truchet.view<?x?x?xbf16, global> {truchet.unit_stride = 2, truchet.align = 16}, %i: i32) {
  %s = truchet.shared "s" layout <"(32,(64,2)):(64,(1,2048))"> swizzle 128 at 0 : <32x128xbf16, shared>
  %full = truchet.mbarriers "full" size 2 arrivals 1 at 8192
  truchet.role "load" warps 1 {
    %tile = truchet.slice %g[%i, 3, 0] [32, 1, 128] drop [1] : <?x?x?xbf16, global>
    // CHECK: truchet.tensor_map %{{.*}} modes [2, 0, 1] box [64, 32, 1] swizzle 128 :
    // CHECK: truchet.elect role
    // CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global {{.*}} box[%c0_i32, %arg1, %c3_i32]
    // CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global {{.*}} box[%c64_i32, %arg1, %c3_i32]
    // CHECK-NOT: nvvm.cp.async.bulk
    truchet.copy %tile, %s signal %full[%i] : <32x128xbf16, global>, <32x128xbf16, shared>
  }
}

// Each of the two CTAs along axis 1 fetches half the rows, for ranks 0 and 2, or 1 and 3.
// CHECK-LABEL: @multicast
truchet.kernel @multicast(
    %g: !truchet.view<64x64xbf16, global> {truchet.unit_stride = 1, truchet.align = 16}, %i: i32) {
  truchet.grid %i, %i cluster [2, 2]
  %s = truchet.shared "s" layout <"(64,64):(64,1)"> swizzle 128 at 0 : <64x64xbf16, shared>
  %full = truchet.mbarriers "full" size 2 arrivals 1 at 8192
  truchet.role "load" warps 1 {
    // CHECK: arith.shli %c5_i32
    // CHECK: box [64, 32] swizzle 128
    // CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global {{.*}} multicast_mask
    truchet.copy %g, %s multicast 1 signal %full[%i] : <64x64xbf16, global>, <64x64xbf16, shared>
  }
}

// CHECK-LABEL: @store_longer_than_a_box
truchet.kernel @store_longer_than_a_box(
    %g: !truchet.view<512xf32, global> {truchet.unit_stride = 0, truchet.align = 16}) {
  %s = truchet.shared "s" layout <"512:1"> at 0 : <512xf32, shared>
  truchet.role "store" warps 1 {
    // CHECK: box [256] swizzle 0 written
    // CHECK-COUNT-2: nvvm.cp.async.bulk.tensor.global.shared.cta
    // CHECK-NEXT: nvvm.cp.async.bulk.commit.group
    truchet.copy %s, %g : <512xf32, shared>, <512xf32, global>
    // CHECK: nvvm.cp.async.bulk.wait_group 1 {read}
    // CHECK: nvvm.cp.async.bulk.wait_group 0{{$}}
    truchet.wait store_source pending 1
    truchet.wait store pending 0
  }
}

// The map slides to the slice's end. To make room for that, mode 2 gives up its dimension.
// CHECK-LABEL: @live_rows
truchet.kernel @live_rows(
    %g: !truchet.view<?x?x?x32xf32, global> {truchet.unit_stride = 3, truchet.align = 16}, %i: i32) {
  %s = truchet.shared "s" layout <"(16,32):(32,1)"> at 0 : <16x32xf32, shared>
  truchet.role "store" warps 1 {
    %live = truchet.slice %g[%i, 0, %i, 0] [1, %i, 1, 32] drop [0, 2] : <?x?x?x32xf32, global>
    %tile = truchet.slice %live[0, 0] [16, 32] : <?x32xf32, global>
    // CHECK: modes [3, 1, 0] box [32, 16, 1] swizzle 0 sliding written
    // CHECK: nvvm.cp.async.bulk.tensor.global.shared.cta
    // CHECK-NEXT: nvvm.cp.async.bulk.commit.group
    truchet.copy %s, %tile : <16x32xf32, shared>, <16x32xf32, global>
  }
}

// -----

truchet.kernel @unaligned_tensor(
    %g: !truchet.view<64xf32, global> {truchet.name = "g", truchet.unit_stride = 0}) {
  %s = truchet.shared "s" layout <"64:1"> : <64xf32, shared>
  truchet.role "store" warps 1 {
    // expected-error @+1 {{TMA cannot copy this part of 'g': its address and strides are multiples of only 4 bytes}}
    truchet.copy %s, %g : <64xf32, shared>, <64xf32, global>
  }
}

// -----

truchet.kernel @unaligned_start(
    %g: !truchet.view<?xf32, global> {truchet.unit_stride = 0, truchet.align = 16}, %i: i32) {
  %s = truchet.shared "s" layout <"64:1"> : <64xf32, shared>
  truchet.role "store" warps 1 {
    %part = truchet.slice %g[%i] [64] : <?xf32, global>
    // expected-error @+1 {{it starts at a multiple of only 4 bytes}}
    truchet.copy %s, %part : <64xf32, shared>, <64xf32, global>
  }
}

// -----

truchet.kernel @transposing(
    %g: !truchet.view<32x32xf32, global> {truchet.unit_stride = 0, truchet.align = 16}) {
  %s = truchet.shared "s" layout <"(32,32):(32,1)"> : <32x32xf32, shared>
  truchet.role "store" warps 1 {
    // expected-error @+1 {{it is contiguous along mode 0 and 's' is not}}
    truchet.copy %s, %g : <32x32xf32, shared>, <32x32xf32, global>
  }
}

// -----

// Rows of 128 become a dimension of their own, whose coordinate is a digit of the position.
// CHECK-LABEL: @divided_axis
truchet.kernel @divided_axis(
    %g: !truchet.view<32768xf16, global> {truchet.unit_stride = 0, truchet.align = 16}) {
  %s = truchet.shared "s" layout <"(128,64):(64,1)"> swizzle 128 at 0 : <128x64xf16, shared>
  truchet.role "store" warps 1 {
    %matrix = truchet.compose %g, <"(256,128):(128,1)"> : <32768xf16, global>
    %tile = truchet.slice %matrix[128, 64] [128, 64] : <256x128xf16, global>
    // CHECK: modes [] box [64, 128] swizzle 128 written recipe
    // CHECK: createpolicy.fractional.L2::evict_first
    // CHECK: nvvm.cp.async.bulk.tensor.global.shared.cta {{.*}} box[%c64_i32, %c128_i32] l2_cache_hint
    // CHECK-NEXT: nvvm.cp.async.bulk.commit.group
    truchet.copy %s, %tile cache evict_first : <128x64xf16, shared>, <128x64xf16, global>
  }
}
