// RUN: truchet-opt %s --split-input-file --verify-diagnostics --mlir-print-local-scope \
// RUN:   --truchet-choose-swizzles --truchet-infer-layouts --truchet-expand-conversions | FileCheck %s

// The MMA's demand on A reaches back through the loop to the load.
// CHECK-LABEL: @backwards_and_round_a_loop
truchet.kernel @backwards_and_round_a_loop(%x: !truchet.view<64x16xf16, global>, %n: i32) {
  %b = truchet.shared "b" : <16x16xf16, shared>
  truchet.role "all" warps 4 {
    // CHECK: truchet.load {{.*}} -> tensor<64x16xf16, [[FRAGMENT:#truchet.layout<"\(\(4,8,4\),\(2,2,2\)\):\(\(128,1,16\),\(64,512,8\)\)">]]>
    %first = truchet.load %x : <64x16xf16, global> -> tensor<64x16xf16>
    // CHECK: scf.for {{.*}} -> (tensor<64x16xf16, [[FRAGMENT]]>)
    %last = scf.for %i = %n to %n step %n iter_args(%a = %first) -> tensor<64x16xf16> : i32 {
      %c = truchet.accumulator : <64x16xf32, accumulator>
      truchet.mma %a, %b, %c : tensor<64x16xf16>, <16x16xf16, shared>, <64x16xf32, accumulator>
      %sum = truchet.load %c : <64x16xf32, accumulator> -> tensor<64x16xf32>
      // CHECK: truchet.reduce {{.*}} -> tensor<64xf32, #truchet.layout<"((4,8,4),2):((0,1,16),8)">>
      %top = truchet.reduce max %sum along 1 : tensor<64x16xf32> -> tensor<64xf32>
      %next = arith.truncf %sum : tensor<64x16xf32> to tensor<64x16xf16>
      scf.yield %next : tensor<64x16xf16>
    }
  }
}

// -----

// CHECK-LABEL: @free_tiles_are_coalesced
truchet.kernel @free_tiles_are_coalesced(
    %rows: !truchet.view<64x64xf32, global> {truchet.unit_stride = 1, truchet.align = 16},
    %columns: !truchet.view<64x64xf32, global> {truchet.unit_stride = 0, truchet.align = 8}) {
  truchet.role "all" warps 4 {
    // One constant serves both layouts.
    %zeros = arith.constant dense<0.0> : tensor<64x64xf32>
    // CHECK: truchet.store {{.*}}"((16,8),(4,8)):((256,1),(64,8))"
    truchet.store %zeros, %rows : tensor<64x64xf32>, <64x64xf32, global>
    // CHECK: truchet.store {{.*}}"((32,4),(16,2)):((2,64),(256,1))"
    truchet.store %zeros, %columns : tensor<64x64xf32>, <64x64xf32, global>
  }
}

// -----

// CHECK-LABEL: @a_reduced_axis_stays_in_a_warp
truchet.kernel @a_reduced_axis_stays_in_a_warp(
    %x: !truchet.view<4x1024xf32, global> {truchet.unit_stride = 1, truchet.align = 16}) {
  truchet.role "all" warps 4 {
    %tile = truchet.load %x : <4x1024xf32, global> -> tensor<4x1024xf32>
    // CHECK: -> tensor<4xf32, #truchet.layout<"((32,4),1):((0,1),0)">>
    %sums = truchet.reduce sum %tile along 1 : tensor<4x1024xf32> -> tensor<4xf32>
  }
}

// -----

// CHECK-LABEL: @warps_share_a_long_row
truchet.kernel @warps_share_a_long_row(
    %x: !truchet.view<1024xf32, global> {truchet.unit_stride = 0, truchet.align = 16}) {
  truchet.role "all" warps 4 {
    // CHECK: truchet.load {{.*}}"(128,(4,2)):(4,(1,512))"
    %tile = truchet.load %x : <1024xf32, global> -> tensor<1024xf32>
    // CHECK: truchet.store {{.*}}"((32,4),1):((0,1),0)">>, <4xf32, shared>
    // CHECK-NEXT: %[[PARTS:.*]] = truchet.load
    // CHECK: truchet.reduce sum %[[PARTS]] {{.*}} -> f32
    %sum = truchet.reduce sum %tile along 0 : tensor<1024xf32> -> f32
  }
}

// -----

truchet.kernel @two_layouts() attributes {convert_layouts = false} {
  truchet.role "all" warps 4 {
    %c = truchet.accumulator : <64x8xf32, accumulator>
    // expected-note @+1 {{the layout that it has comes from here}}
    %sum = truchet.load %c : <64x8xf32, accumulator> -> tensor<64x8xf32>
    // expected-error @+1 {{to have layout ((16,8),4):((4,64),1), but it has layout ((4,8,4),(2,2)):((128,1,16),(64,8))}}
    %other = truchet.with_layout %sum, <"(128,4):(4,1)"> : tensor<64x8xf32>
  }
}

// -----

truchet.kernel @a_slice_that_only_some_threads_hold() attributes {convert_layouts = false} {
  truchet.role "all" warps 4 {
    %c = truchet.accumulator : <64x8xf32, accumulator>
    // expected-note @+1 {{that layout comes from here}}
    %sum = truchet.load %c : <64x8xf32, accumulator> -> tensor<64x8xf32>
    // expected-error @+1 {{taking shape [16, 8] from a tile of shape [64, 8]}}
    %top = truchet.extract %sum [0, 0] : tensor<64x8xf32> -> tensor<16x8xf32>
  }
}

// -----

truchet.kernel @every_thread_would_hold_it_all(%x: !truchet.view<65537xf32, global>) {
  truchet.role "all" warps 32 {
    // expected-error @+1 {{gives each thread over 1024 elements}}
    %tile = truchet.load %x : <65537xf32, global> -> tensor<65537xf32>
  }
}

// -----

// The uses of a tile whose type has a layout are not converted.
!rows = tensor<64x8xf32, #truchet.layout<"(128,4):(4,1)">>
truchet.kernel @a_layout_in_a_type() {
  truchet.role "all" warps 4 {
    %c = truchet.accumulator : <64x8xf32, accumulator>
    // expected-error @+2 {{leave the layout out of a type}}
    // expected-note @+1 {{the layout that it has comes from here}}
    %sum = truchet.load %c : <64x8xf32, accumulator> -> !rows
  }
}
