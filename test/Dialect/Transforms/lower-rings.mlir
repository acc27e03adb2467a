// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-lower-rings | FileCheck %s

!tile = !truchet.view<64x64xf16, shared>
!stages = !truchet.view<3x64x64xf16, shared>

// CHECK-LABEL: @multicast_to_mmas
truchet.kernel @multicast_to_mmas(%g: !truchet.view<64x64xf16, global>, %n: i32) {
  truchet.grid %n cluster [2]
  %a = truchet.shared "a" : !stages
  %b = truchet.shared "b" : !stages
  // Two warpgroups in each of two CTAs release a stage; one warp fills it.
  // CHECK: %[[EMPTY:.*]] = truchet.mbarriers "ring.empty" size 3 arrivals 4
  // CHECK: %[[FULL:.*]] = truchet.mbarriers "ring.full" size 3 arrivals 1
  %ring = truchet.ring "ring" stages 3 holders 2 (%a, %b : !stages, !stages)
  // CHECK: truchet.role "load"
  truchet.role "load" warps 1 {
    // CHECK: truchet.wait_phase %[[EMPTY]][%[[I:.*]]],
    %stage = truchet.acquire %ring as 0
    %sa = truchet.field %stage, %a : !stages
    %sb = truchet.field %stage, %b : !stages
    // CHECK: truchet.expect_bytes %[[FULL]][%[[I]]], 16384
    // CHECK-NEXT: truchet.copy {{.*}} signal %[[FULL]][%[[I]]]
    // CHECK-NEXT: truchet.copy {{.*}} multicast 0 signal %[[FULL]][%[[I]]]
    truchet.copy %g, %sa : <64x64xf16, global>, !tile
    truchet.copy %g, %sb multicast 0 : <64x64xf16, global>, !tile
    // CHECK: truchet.arrive %[[FULL]][%[[I]]] by warp{{$}}
    truchet.release %stage
    // CHECK: scf.for
    // CHECK: truchet.wait_phase %[[EMPTY]]{{.*}} so it must outlive them
  }
  // CHECK: truchet.role "math"
  truchet.role "math" warps 4 copies 2 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    // CHECK: truchet.wait_phase %[[FULL]][%[[J:.*]]],
    %stage = truchet.acquire %ring as 1
    %sa = truchet.field %stage, %a : !stages
    %sb = truchet.field %stage, %b : !stages
    truchet.mma %sa, %sb, %c : !tile, !tile, <64x64xf32, accumulator>
    // CHECK: truchet.arrive %[[EMPTY]][%[[J]]] by warpgroup across [0]{{$}}
    truchet.release %stage
  }
}

// CHECK-LABEL: @three_holders_and_bytes_by_path
truchet.kernel @three_holders_and_bytes_by_path(%g: !truchet.view<64x64xf16, global>, %n: i32) {
  %x = truchet.shared "x" : !stages
  // CHECK: "ring.empty" size 3 arrivals 8
  // CHECK: "ring.full" size 3 arrivals 1
  // CHECK: "ring.full2" size 3 arrivals 2
  %ring = truchet.ring "ring" stages 3 holders 3 (%x : !stages)
  truchet.role "load" warps 1 {
    %stage = truchet.acquire %ring as 0
    %slot = truchet.field %stage, %x : !stages
    %odd = arith.trunci %n : i32 to i1
    // CHECK: scf.if
    // CHECK-NEXT: truchet.expect_bytes {{.*}}, 8192
    scf.if %odd {
      truchet.copy %g, %slot : <64x64xf16, global>, !tile
    }
    truchet.release %stage
  }
  // CHECK: truchet.role "prepare"
  truchet.role "prepare" warps 2 {
    %stage = truchet.acquire %ring as 1
    %slot = truchet.field %stage, %x : !stages
    %zeros = arith.constant dense<0.0> : tensor<64x64xf16>
    // CHECK: truchet.store
    // CHECK-NEXT: truchet.sync warp
    // CHECK-NEXT: truchet.arrive {{.*}} by warp
    truchet.store %zeros, %slot : tensor<64x64xf16>, !tile
    truchet.release %stage
  }
  // Without an MMA, nothing orders the warps of a warpgroup.
  truchet.role "skip" warps 8 {
    %stage = truchet.acquire %ring as 2
    truchet.release %stage
  }
}

// -----

truchet.kernel @nobody_consumes() {
  // expected-error @+1 {{no role consumes the stages of ring 'ring'}}
  %ring = truchet.ring "ring" stages 2 holders 2
  truchet.role "load" warps 1 {
    // expected-note @+1 {{role 'load' produces them here}}
    %stage = truchet.acquire %ring as 0
    truchet.release %stage
  }
}

// -----

truchet.kernel @one_name_for_two_rings(%n: i32) {
  %first = truchet.ring "first" stages 2 holders 2
  %second = truchet.ring "second" stages 2 holders 2
  truchet.role "load" warps 1 {
    %odd = arith.trunci %n : i32 to i1
    %stage = scf.if %odd -> !truchet.stage {
      %a = truchet.acquire %first as 0
      scf.yield %a : !truchet.stage
    } else {
      // expected-error @+1 {{this stage of ring 'second' is carried under the same name as one of another ring}}
      %b = truchet.acquire %second as 0
      scf.yield %b : !truchet.stage
    }
    truchet.release %stage
  }
}
