// RUN: truchet-opt %s --split-input-file --verify-diagnostics --mlir-print-local-scope \
// RUN:   --truchet-infer-layouts | FileCheck %s

// Two warps down, 16 rows apart, and two across, 16 columns apart.
// CHECK-LABEL: @squarish
truchet.kernel @squarish(%x: !truchet.view<64x16xf16, global>, %y: !truchet.view<16x64xf16, global>) {
  truchet.role "all" warps 4 {
    %zero = arith.constant dense<0.0> : tensor<64x64xf32>
    %a = truchet.load %x : <64x16xf16, global> -> tensor<64x16xf16>
    %b = truchet.load %y : <16x64xf16, global> -> tensor<16x64xf16>
    // CHECK: truchet.warp_mma {{.*}} tensor<64x64xf32, #truchet.layout<"((4,8,2,2),{{.*}}:((128,1,16,1024),
    %c = truchet.warp_mma %a, %b, %zero : tensor<64x16xf16>, tensor<16x64xf16>, tensor<64x64xf32>
  }
}

// -----

// CHECK-LABEL: @reduced_rows_stay_in_a_warp
truchet.kernel @reduced_rows_stay_in_a_warp(%x: !truchet.view<64x16xf16, global>, %y: !truchet.view<16x64xf16, global>) {
  truchet.role "all" warps 4 {
    %zero = arith.constant dense<0.0> : tensor<64x64xf32>
    %a = truchet.load %x : <64x16xf16, global> -> tensor<64x16xf16>
    %b = truchet.load %y : <16x64xf16, global> -> tensor<16x64xf16>
    // CHECK: truchet.warp_mma {{.*}} tensor<64x64xf32, #truchet.layout<"((4,8,4),{{.*}}:((128,1,16),
    %c = truchet.warp_mma %a, %b, %zero : tensor<64x16xf16>, tensor<16x64xf16>, tensor<64x64xf32>
    %top = truchet.reduce max %c along 1 : tensor<64x64xf32> -> tensor<64xf32>
  }
}

// -----

// The first MMA gives up its square tiles, and the second takes its k's in pairs.
// CHECK-LABEL: @a_result_as_a
truchet.kernel @a_result_as_a(%x: !truchet.view<64x8xf32, global>, %y: !truchet.view<8x64xf32, global>) {
  truchet.role "all" warps 4 {
    %zero = arith.constant dense<0.0> : tensor<64x64xf32>
    %a = truchet.load %x : <64x8xf32, global> -> tensor<64x8xf32>
    %b = truchet.load %y : <8x64xf32, global> -> tensor<8x64xf32>
    // CHECK: truchet.warp_mma {{.*}} : tensor<64x8xf32, #truchet.layout<"((4,8,4),(2,2)):((64,1,16),(256,8))">>
    %c = truchet.warp_mma %a, %b, %zero : tensor<64x8xf32>, tensor<8x64xf32>, tensor<64x64xf32>
    %part = truchet.extract %c [0, 8] : tensor<64x64xf32> -> tensor<64x8xf32>
    %again = truchet.load %y : <8x64xf32, global> -> tensor<8x64xf32>
    // CHECK: truchet.warp_mma {{.*}} : tensor<64x8xf32, #truchet.layout<"((4,8,4),(2,2)):((128,1,16),(64,8))">>
    %d = truchet.warp_mma %part, %again, %zero : tensor<64x8xf32>, tensor<8x64xf32>, tensor<64x64xf32>
  }
}

// -----

truchet.kernel @one_tile_as_both(%x: !truchet.view<16x16xf16, global>)
    attributes {convert_layouts = false} {
  truchet.role "all" warps 1 {
    %zero = arith.constant dense<0.0> : tensor<16x16xf32>
    %a = truchet.load %x : <16x16xf16, global> -> tensor<16x16xf16>
    // expected-error @+2 {{to move it between threads, use tr.convert}}
    // expected-note @+1 {{comes from here}}
    %c = truchet.warp_mma %a, %a, %zero : tensor<16x16xf16>, tensor<16x16xf16>, tensor<16x16xf32>
  }
}

// -----

!tile = tensor<16x16xf32, #truchet.layout<"(32,8):(8,1)">>
truchet.kernel @stated_layouts() {
  truchet.role "all" warps 1 {
    %zero = arith.constant dense<0.0> : !tile
    // expected-error @+1 {{mma.sync cannot take operands of these layouts}}
    %c = truchet.warp_mma %zero, %zero, %zero : !tile, !tile, !tile
  }
}

// -----

truchet.kernel @out_of_order() attributes {arch = "sm_120a"} {
  truchet.role "all" warps 4 {
    // expected-error @+1 {{run truchet-use-warp-mma}}
    %c = truchet.accumulator : <64x64xf32, accumulator>
  }
}
