// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-place-waits --truchet-lower-rings \
// RUN:   | FileCheck %s --implicit-check-not='wait mma'

!stages = !truchet.view<3x128x128xf16, shared>
!sums = !truchet.view<2x128x256xf32, tensor>

truchet.kernel @pair(%g: !truchet.view<128x128xf16, global>, %n: i32) attributes {arch = "sm_100a"} {
  truchet.grid %n cluster [2]
  %x = truchet.shared "x" : !stages
  %c = truchet.tensor_memory "c" : !sums
  // One commit frees a stage in both CTAs, and both report to the even one.
  // CHECK: %[[EMPTY:.*]] = truchet.mbarriers "ring.empty" size 3 arrivals 1{{$}}
  // CHECK: truchet.mbarriers "ring.full" size 3 arrivals 2 pair
  %ring = truchet.ring "ring" stages 3 holders 2 (%x : !stages)
  // CHECK: %[[READ:.*]] = truchet.mbarriers "sums.empty" size 2 arrivals 8 pair
  // CHECK: %[[SUMMED:.*]] = truchet.mbarriers "sums.full" size 2 arrivals 1{{$}}
  %sums = truchet.ring "sums" stages 2 holders 2 (%c : !sums)
  truchet.role "load" warps 1 {
    %stage = truchet.acquire %ring as 0
    %tile = truchet.field %stage, %x : !stages
    truchet.copy %g, %tile : <128x128xf16, global>, <128x128xf16, shared>
    truchet.release %stage
  }
  // CHECK: truchet.role "mma"
  truchet.role "mma" warps 1 pair {
    // CHECK: truchet.wait_phase %[[READ]]{{.*}} cluster_scope{{$}}
    %held = truchet.acquire %sums as 0
    // CHECK: truchet.wait_phase {{.*}} shared_only
    %stage = truchet.acquire %ring as 1
    %tile = truchet.field %stage, %x : !stages
    %sum = truchet.field %held, %c : !sums
    truchet.mma %tile, %tile, %sum : <128x128xf16, shared>, <128x128xf16, shared>, <128x256xf32, tensor>
    // CHECK: truchet.commit %[[EMPTY]][%{{.*}}] across [0]
    // CHECK: truchet.commit %[[SUMMED]][%{{.*}}] across [0]
    truchet.release %stage
    truchet.release %held
  }
  // CHECK: truchet.role "epilogue"
  truchet.role "epilogue" warps 4 {
    %held = truchet.acquire %sums as 1
    %sum = truchet.field %held, %c : !sums
    %tile = truchet.load %sum : <128x256xf32, tensor> -> tensor<128x256xf32>
    // CHECK: truchet.arrive %[[READ]][%{{.*}}] by warp cluster_scope own_shared
    truchet.release %held
  }
}

// -----

truchet.kernel @multicast(%g: !truchet.view<64xf32, global>, %n: i32) attributes {arch = "sm_100a"} {
  truchet.grid %n cluster [2]
  %x = truchet.shared "x" : <2x64xf32, shared>
  %ring = truchet.ring "ring" stages 2 holders 2 (%x : !truchet.view<2x64xf32, shared>)
  truchet.role "load" warps 1 {
    %stage = truchet.acquire %ring as 0
    %tile = truchet.field %stage, %x : <2x64xf32, shared>
    // expected-error @+1 {{a kernel with pairs cannot multicast copies}}
    truchet.copy %g, %tile multicast 0 : <64xf32, global>, <64xf32, shared>
    truchet.release %stage
  }
  truchet.role "mma" warps 1 pair {
    %stage = truchet.acquire %ring as 1
    truchet.release %stage
  }
}

// -----

// The pair's role releases both CTAs' stages, so it waits for both producers.
// CHECK-LABEL: @shared_with_other_roles
truchet.kernel @shared_with_other_roles(%n: i32) attributes {arch = "sm_100a"} {
  truchet.grid %n cluster [2]
  %x = truchet.shared "x" : <2x64xf32, shared>
  // CHECK: %[[EMPTY:.*]] = truchet.mbarriers "ring.empty" size 2 arrivals 3{{$}}
  // CHECK: %[[FULL:.*]] = truchet.mbarriers "ring.full" size 2 arrivals 2{{$}}
  %ring = truchet.ring "ring" stages 2 holders 2 (%x : !truchet.view<2x64xf32, shared>)
  truchet.role "fill" warps 1 {
    %stage = truchet.acquire %ring as 0
    // CHECK: truchet.arrive %[[FULL]]{{.*}} across [0]
    truchet.release %stage
  }
  truchet.role "read" warps 1 {
    %stage = truchet.acquire %ring as 1
    // CHECK: truchet.arrive %[[EMPTY]]{{.*}} across [0]
    truchet.release %stage
  }
  truchet.role "mma" warps 1 pair {
    %stage = truchet.acquire %ring as 1
    // CHECK: truchet.arrive %[[EMPTY]]{{.*}} across [0]
    truchet.release %stage
  }
}
