// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-defer-releases --truchet-place-waits \
// RUN:   | FileCheck %s --implicit-check-not='truchet.wait' --implicit-check-not=truchet.sync \
// RUN:       --implicit-check-not=truchet.fence_proxy

!tile = !truchet.view<64x64xf16, shared>
!sum = !truchet.view<64x64xf32, accumulator>

// CHECK-LABEL: @a_lag_keeps_one_mma_in_flight
truchet.kernel @a_lag_keeps_one_mma_in_flight(%n: i32) {
  %buffer = truchet.shared "x" : <2x64x64xf16, shared>
  %ring = truchet.ring "ring" stages 2 holders 2 (%buffer : !truchet.view<2x64x64xf16, shared>)
  truchet.role "math" warps 4 {
    %c = truchet.accumulator : !sum
    scf.for %i = %n to %n step %n : i32 {
      %stage = truchet.acquire %ring as 1
      %x = truchet.field %stage, %buffer : <2x64x64xf16, shared>
      // CHECK: truchet.mma
      // CHECK-NEXT: truchet.wait mma pending 1 {reason = "the MMA at line {{[0-9]+}} reads 'x'"}
      // CHECK-NEXT: truchet.release
      truchet.mma %x, %x, %c : !tile, !tile, !sum
      truchet.release %stage lag 1
    }
    // CHECK: truchet.wait mma pending 0
    // CHECK-NEXT: truchet.release
    %result = truchet.load %c : !sum -> tensor<64x64xf32>
  }
}

// CHECK-LABEL: @unrelated_work_stays_in_flight
truchet.kernel @unrelated_work_stays_in_flight() {
  %x = truchet.shared "x" : !tile
  truchet.role "math" warps 4 {
    %s = truchet.accumulator : !sum
    %o = truchet.accumulator : !sum
    truchet.mma %x, %x, %s : !tile, !tile, !sum
    truchet.mma %x, %x, %o : !tile, !tile, !sum
    // CHECK: truchet.wait mma pending 1
    // CHECK-NEXT: truchet.load
    %scores = truchet.load %s : !sum -> tensor<64x64xf32>
    // CHECK-NEXT: truchet.wait mma pending 0 {{.*$}}
    // CHECK-NEXT: }
  }
}

// CHECK-LABEL: @a_register_operand_is_held
truchet.kernel @a_register_operand_is_held(%n: i32, %g: !truchet.view<64x64xf16, global>) {
  %x = truchet.shared "x" : !tile
  truchet.role "math" warps 4 {
    %c = truchet.accumulator : !sum
    // CHECK: scf.for
    // CHECK-NEXT: truchet.wait mma pending 0 {{.*}} reads its operand's registers
    scf.for %i = %n to %n step %n : i32 {
      %a = truchet.load %g : <64x64xf16, global> -> tensor<64x64xf16>
      truchet.mma %a, %x, %c : tensor<64x64xf16>, !tile, !sum
    }
    // CHECK: truchet.wait mma pending 0
  }
}

// The fence goes before the loop, so it runs once, and with no trips too.
// CHECK-LABEL: @stores_then_mmas_then_stores
truchet.kernel @stores_then_mmas_then_stores(%n: i32) {
  %x = truchet.shared "x" : !tile
  truchet.role "math" warps 8 {
    %zeros = arith.constant dense<0.0> : tensor<64x64xf16>
    %c = truchet.accumulator : !sum
    // CHECK: truchet.store
    // CHECK-NEXT: truchet.fence_proxy shared
    // CHECK-NEXT: truchet.sync role
    // CHECK-NEXT: scf.for
    truchet.store %zeros, %x : tensor<64x64xf16>, !tile
    scf.for %i = %n to %n step %n : i32 {
      truchet.mma %x, %x, %c : !tile, !tile, !sum
    }
    // A wait covers only its own warpgroup.
    // CHECK: truchet.wait mma pending 0
    // CHECK-NEXT: truchet.sync role
    // CHECK-NEXT: truchet.store
    truchet.store %zeros, %x : tensor<64x64xf16>, !tile
  }
}

// CHECK-LABEL: @a_fence_in_a_branch_does_not_count
truchet.kernel @a_fence_in_a_branch_does_not_count(%n: i32, %g: !truchet.view<64x64xf16, global>) {
  %x = truchet.shared "x" : !tile
  truchet.role "all" warps 4 {
    %zeros = arith.constant dense<0.0> : tensor<64x64xf16>
    %odd = arith.trunci %n : i32 to i1
    truchet.store %zeros, %x : tensor<64x64xf16>, !tile
    // CHECK: truchet.fence_proxy shared{{$}}
    scf.if %odd {
      truchet.fence_proxy shared
    }
    // CHECK: truchet.fence_proxy shared {reason
    // CHECK-NEXT: truchet.sync role
    // CHECK-NEXT: truchet.copy
    // CHECK-NEXT: truchet.wait store_source pending 0
    truchet.copy %x, %g : !tile, <64x64xf16, global>
  }
}

// CHECK-LABEL: @two_buffers_keep_a_store_in_flight
truchet.kernel @two_buffers_keep_a_store_in_flight(%g: !truchet.view<?x64xf16, global>, %i: i32) {
  %x = truchet.shared "x" : <2x64x64xf16, shared>
  truchet.role "all" warps 4 {
    %zeros = arith.constant dense<0.0> : tensor<64x64xf16>
    %rows = arith.constant 64 : i32
    %j = arith.addi %i, %rows : i32
    %x0 = truchet.slice %x[0, 0, 0] [1, 64, 64] drop [0] : <2x64x64xf16, shared>
    %x1 = truchet.slice %x[1, 0, 0] [1, 64, 64] drop [0] : <2x64x64xf16, shared>
    %g0 = truchet.slice %g[%i, 0] [64, 64] : <?x64xf16, global>
    %g1 = truchet.slice %g[%j, 0] [64, 64] : <?x64xf16, global>
    truchet.copy %x0, %g0 : !tile, <64x64xf16, global>
    truchet.copy %x1, %g1 : !tile, <64x64xf16, global>
    // CHECK: truchet.wait store_source pending 1
    // CHECK-NEXT: truchet.sync role
    // CHECK-NEXT: truchet.store
    truchet.store %zeros, %x0 : tensor<64x64xf16>, !tile
    // Reading back what was stored needs more than its source to be free.
    // CHECK-NEXT: truchet.wait store pending 0
    // CHECK-NEXT: truchet.sync role
    %back = truchet.load %g1 : <64x64xf16, global> -> tensor<64x64xf16>
  }
}

// CHECK-LABEL: @a_load_outside_a_ring
truchet.kernel @a_load_outside_a_ring(%n: i32, %g: !truchet.view<64x64xf16, global>) {
  %x = truchet.shared "x" : !tile
  // CHECK: %[[LOADED:.*]] = truchet.mbarriers "x.loaded" size 1 arrivals 1
  truchet.role "all" warps 4 {
    // CHECK: scf.for
    scf.for %i = %n to %n step %n : i32 {
      // CHECK-NEXT: truchet.fence_proxy shared {reason = "the load at line
      // CHECK-NEXT: truchet.sync role
      // CHECK-NEXT: truchet.expect_bytes %[[LOADED]][%{{.*}}], 8192
      // CHECK-NEXT: truchet.copy {{.*}} signal %[[LOADED]]
      // CHECK-NEXT: truchet.arrive %[[LOADED]]
      truchet.copy %g, %x : <64x64xf16, global>, !tile
      // CHECK: truchet.wait_phase %[[LOADED]]
      // CHECK-NEXT: truchet.load
      %tile = truchet.load %x : !tile -> tensor<64x64xf16>
    }
  }
}

// CHECK-LABEL: @ordinary_reads_are_fenced_before_tma_refills
truchet.kernel @ordinary_reads_are_fenced_before_tma_refills(%g: !truchet.view<64x64xf16, global>) {
  %buffer = truchet.shared "x" : <2x64x64xf16, shared>
  %ring = truchet.ring "ring" stages 2 holders 2 (%buffer : !truchet.view<2x64x64xf16, shared>)
  truchet.role "load" warps 1 {
    %stage = truchet.acquire %ring as 0
    %x = truchet.field %stage, %buffer : <2x64x64xf16, shared>
    truchet.copy %g, %x : <64x64xf16, global>, !tile
    truchet.release %stage
  }
  truchet.role "read" warps 4 {
    %stage = truchet.acquire %ring as 1
    %x = truchet.field %stage, %buffer : <2x64x64xf16, shared>
    // CHECK: truchet.load
    // CHECK-NEXT: truchet.fence_proxy shared
    // CHECK-NEXT: truchet.release
    %tile = truchet.load %x : !tile -> tensor<64x64xf16>
    truchet.release %stage
  }
}

// CHECK-LABEL: @manual_roles_are_left_alone
truchet.kernel @manual_roles_are_left_alone(%g: !truchet.view<64x64xf16, global>) {
  %x = truchet.shared "x" : !tile
  truchet.role "all" warps 4 manual {
    %zeros = arith.constant dense<0.0> : tensor<64x64xf16>
    truchet.store %zeros, %x : tensor<64x64xf16>, !tile
    truchet.copy %x, %g : !tile, <64x64xf16, global>
  }
}

// -----

truchet.kernel @reading_a_stage_that_is_being_filled(%g: !truchet.view<32xf32, global>) {
  %buffer = truchet.shared "x" : <2x32xf32, shared>
  %ring = truchet.ring "ring" stages 2 holders 2 (%buffer : !truchet.view<2x32xf32, shared>)
  truchet.role "load" warps 1 {
    %stage = truchet.acquire %ring as 0
    %x = truchet.field %stage, %buffer : <2x32xf32, shared>
    // expected-note @+1 {{the load starts here}}
    truchet.copy %g, %x : <32xf32, global>, <32xf32, shared>
    // expected-error @+1 {{'x' is still being loaded}}
    %tile = truchet.load %x : <32xf32, shared> -> tensor<32xf32>
    truchet.release %stage
  }
}

// -----

truchet.kernel @multicast_outside_a_ring(%g: !truchet.view<64xf32, global>) {
  %x = truchet.shared "x" : <64xf32, shared>
  truchet.role "load" warps 1 {
    // expected-error @+1 {{a multicast must know that the peers' buffers are free}}
    truchet.copy %g, %x multicast 0 : <64xf32, global>, <64xf32, shared>
  }
}

// -----

truchet.kernel @copy_by_an_elected_thread(%g: !truchet.view<64xf32, global>) {
  %x = truchet.shared "x" : <64xf32, shared>
  truchet.role "load" warps 1 {
    %leader = truchet.elect role
    // expected-note @+1 {{only some threads may enter here}}
    scf.if %leader {
      // expected-error @+1 {{all the threads of role 'load' must do this together}}
      truchet.copy %g, %x : <64xf32, global>, <64xf32, shared>
    }
  }
}

// -----

// The role meets before a region, and a warp only with itself inside it.
// CHECK-LABEL: @warps_on_their_own
// CHECK: truchet.store
// CHECK-NEXT: truchet.sync role
// CHECK-NEXT: truchet.each_warp 2
// CHECK: truchet.load
// CHECK-NEXT: truchet.sync warp
// CHECK-NEXT: truchet.store
// CHECK: truchet.sync role
// CHECK-NEXT: truchet.load
truchet.kernel @warps_on_their_own() {
  %s = truchet.shared "s" : <2x8x8xf32, shared>
  truchet.role "all" warps 4 {
    %zeros = arith.constant dense<0.0> : tensor<2x8x8xf32>
    truchet.store %zeros, %s : tensor<2x8x8xf32>, <2x8x8xf32, shared>
    truchet.each_warp 2 {
    ^bb0(%w: i32):
      %own = truchet.slice %s[%w, 0, 0] [1, 8, 8] : <2x8x8xf32, shared>
      %turned = truchet.permute %own [0, 2, 1] : <1x8x8xf32, shared>
      %x = truchet.load %own : <1x8x8xf32, shared> -> tensor<1x8x8xf32>
      truchet.store %x, %turned : tensor<1x8x8xf32>, <1x8x8xf32, shared>
    }
    %all = truchet.load %s : <2x8x8xf32, shared> -> tensor<2x8x8xf32>
  }
}

// -----

// CHECK-LABEL: @elements_that_keep_their_thread
// CHECK-NOT: truchet.sync
!own = tensor<128xf32, #truchet.layout<"(128,1):(1,0)">>
truchet.kernel @elements_that_keep_their_thread() {
  %s = truchet.shared "s" : <128xf32, shared>
  truchet.role "all" warps 4 {
    %x = truchet.load %s : <128xf32, shared> -> !own
    truchet.store %x, %s : !own, <128xf32, shared>
  }
}

// -----

// The example of OrderingAnalysis.h.
// CHECK-LABEL: @tiles_through_one_buffer
truchet.kernel @tiles_through_one_buffer(%out: !truchet.view<?x64xf16, global>, %n: i32) {
  %staging = truchet.shared "staging" : <64x64xf16, shared>
  truchet.role "all" warps 4 {
    %tile = arith.constant dense<0.0> : tensor<64x64xf16>
    %rows = arith.constant 64 : i32
    // CHECK: scf.for
    scf.for %i = %rows to %n step %rows : i32 {
      // CHECK-NEXT: truchet.wait store_source pending 0
      // CHECK-NEXT: truchet.sync role
      // CHECK-NEXT: truchet.store
      truchet.store %tile, %staging : tensor<64x64xf16>, <64x64xf16, shared>
      %own = truchet.slice %out[%i, 0] [64, 64] : <?x64xf16, global>
      // CHECK: truchet.fence_proxy shared
      // CHECK-NEXT: truchet.sync role
      // CHECK-NEXT: truchet.copy
      truchet.copy %staging, %own : <64x64xf16, shared>, <64x64xf16, global>
    }
    // CHECK-NEXT: }
    // CHECK-NEXT: truchet.wait store_source pending 0
  }
}
