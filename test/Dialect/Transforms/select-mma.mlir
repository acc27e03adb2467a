// RUN: truchet-opt %s --truchet-select-mma | truchet-opt | FileCheck %s
// RUN: truchet-opt %s --truchet-select-mma --remarks-filter=truchet -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --check-prefix=REMARK

!tile = !truchet.view<128x128xbf16, shared>

// CHECK-LABEL: @hopper
truchet.kernel @hopper() {
  %x = truchet.shared "x" : !tile
  truchet.role "math" warps 8 {
    %c = truchet.accumulator : <128x128xf32, accumulator>
    // CHECK: truchet.mma {{.*}} atom "wgmma.f32.bf16"
    // REMARK: :[[#@LINE+1]]:5: remark: [Passed] mma {{.*}}wgmma m64n128k16 adds bf16 times bf16 to f32
    truchet.mma %x, %x, %c : !tile, !tile, <128x128xf32, accumulator>
  }
}

// CHECK-LABEL: @until_the_columns_run_out
truchet.kernel @until_the_columns_run_out() attributes {arch = "sm_100a"} {
  %x = truchet.shared "x" : !tile
  %own = truchet.tensor_memory "own" : <128x320xf32, tensor>
  truchet.role "math" warps 8 {
    %first = truchet.accumulator : <128x128xf32, accumulator>
    // REMARK: :[[#@LINE+1]]:15: remark: [Missed] mma_fallback {{.*}}needs 128 columns of tensor memory, and 64 are left
    %second = truchet.accumulator : <128x128xf32, accumulator>
    // CHECK: truchet.mma {{.*}} atom "tcgen05.f32.bf16"
    truchet.mma %x, %x, %first : !tile, !tile, <128x128xf32, accumulator>
    // CHECK-COUNT-8: truchet.warp_mma {{.*}} atom "mma.sync.f32.bf16"
    truchet.mma %x, %x, %second : !tile, !tile, <128x128xf32, accumulator>
    truchet.mma %x, %x, %first : !tile, !tile, <128x128xf32, accumulator>
  }
}

// CHECK-LABEL: @lifetimes_apart_share_columns
truchet.kernel @lifetimes_apart_share_columns() attributes {arch = "sm_100a"} {
  %x = truchet.shared "x" : !tile
  %own = truchet.tensor_memory "own" : <128x320xf32, tensor>
  // CHECK: %[[BASE:.*]] = truchet.tensor_memory "accumulators" : <1x128x128xf32, tensor>
  // CHECK-COUNT-2: truchet.overlay %{{.*}} over %[[BASE]] at 0 staged
  truchet.role "math" warps 8 {
    %first = truchet.accumulator : <128x128xf32, accumulator>
    %second = truchet.accumulator : <128x128xf32, accumulator>
    // CHECK-COUNT-2: truchet.mma {{.*}} atom "tcgen05.f32.bf16"
    truchet.mma %x, %x, %first : !tile, !tile, <128x128xf32, accumulator>
    truchet.mma %x, %x, %second : !tile, !tile, <128x128xf32, accumulator>
  }
}

// CHECK-LABEL: @a_tile_is_staged_outside_its_loop
truchet.kernel @a_tile_is_staged_outside_its_loop(%n: i32) attributes {arch = "sm_100a"} {
  truchet.role "math" warps 4 {
    %ones = arith.constant dense<1.0> : tensor<128x128xbf16>
    %c = truchet.accumulator : <128x128xf32, accumulator>
    // CHECK: truchet.store %{{.*}}, %[[A:.*]] : tensor<128x128xbf16>, <128x128xbf16, tensor>
    // CHECK: truchet.store %{{.*}}, %[[B:.*]] : tensor<128x128xbf16>, <128x128xbf16, shared>
    // CHECK: scf.for
    scf.for %i = %n to %n step %n : i32 {
      // CHECK: truchet.mma %[[A]], %[[B]]
      // REMARK: :[[#@LINE+1]]:7: remark: [Passed] mma_operand {{.*}}operand a is in registers
      truchet.mma %ones, %ones, %c
          : tensor<128x128xbf16>, tensor<128x128xbf16>, <128x128xf32, accumulator>
    }
  }
}

// CHECK-LABEL: @beside_a_pair
truchet.kernel @beside_a_pair(%n: i32) attributes {arch = "sm_100a"} {
  truchet.grid %n cluster [2]
  %x = truchet.shared "x" : !tile
  %wide = truchet.tensor_memory "wide" : <128x256xf32, tensor>
  // REMARK: tcgen05.mma m256n256k16 adds bf16 times bf16 to f32, over a pair of CTAs
  // REMARK: :[[#@LINE+1]]:3: remark: [Missed] mma_fallback {{.*}}role 'both' is a pair's
  truchet.role "both" warps 1 pair {
    // CHECK: truchet.mma {{.*}} atom "tcgen05.f32.bf16"
    truchet.mma %x, %x, %wide : !tile, !tile, <128x256xf32, tensor>
  }
  truchet.role "alone" warps 4 {
    %c = truchet.accumulator : <128x128xf32, accumulator>
    // CHECK: truchet.warp_mma
    truchet.mma %x, %x, %c : !tile, !tile, <128x128xf32, accumulator>
  }
}
