// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-defer-releases | FileCheck %s

// CHECK-LABEL: @lag_of_two
truchet.kernel @lag_of_two(%n: i32) {
  %ring = truchet.ring "ring" stages 3 holders 2
  truchet.role "math" warps 1 {
    // CHECK: %[[NONE:.*]] = truchet.no_stage
    // CHECK: %[[LEFT:.*]]:2 = scf.for {{.*}} iter_args(%[[OLDER:.*]] = %[[NONE]], %[[OLD:.*]] = %[[NONE]])
    scf.for %i = %n to %n step %n : i32 {
      // CHECK: %[[NEW:.*]] = truchet.acquire
      // CHECK: truchet.release %[[OLDER]]{{$}}
      // CHECK: scf.yield %[[OLD]], %[[NEW]]
      %stage = truchet.acquire %ring as 1
      truchet.release %stage lag 2
    }
    // CHECK: truchet.release %[[LEFT]]#0
    // CHECK: truchet.release %[[LEFT]]#1
  }
}

// -----

truchet.kernel @lag_as_long_as_the_ring(%n: i32) {
  %ring = truchet.ring "ring" stages 2 holders 2
  truchet.role "math" warps 1 {
    scf.for %i = %n to %n step %n : i32 {
      %stage = truchet.acquire %ring as 1
      // expected-error @+1 {{a lag of 2 holds 3 stages at once, but ring 'ring' has 2}}
      truchet.release %stage lag 2
    }
  }
}

// -----

truchet.kernel @never_released() {
  %ring = truchet.ring "ring" stages 2 holders 2
  truchet.role "math" warps 1 {
    // expected-error @+1 {{this stage is not released on every path}}
    %stage = truchet.acquire %ring as 1
  }
}

// -----

truchet.kernel @used_after_release() {
  %buffer = truchet.shared "x" : <2x32xf32, shared>
  %ring = truchet.ring "ring" stages 2 holders 2 (%buffer : !truchet.view<2x32xf32, shared>)
  truchet.role "math" warps 1 {
    %stage = truchet.acquire %ring as 1
    %x = truchet.field %stage, %buffer : <2x32xf32, shared>
    // expected-note @+1 {{it was given up here}}
    truchet.release %stage
    // expected-error @+1 {{this uses a stage that is no longer held}}
    %tile = truchet.load %x : <32xf32, shared> -> tensor<32xf32>
  }
}

// -----

truchet.kernel @released_in_one_arm(%n: i32) {
  %ring = truchet.ring "ring" stages 2 holders 2
  truchet.role "math" warps 1 {
    %odd = arith.trunci %n : i32 to i1
    %stage = truchet.acquire %ring as 1
    scf.if %odd {
      // expected-error @+1 {{is released in only one of its arms}}
      truchet.release %stage
    }
  }
}

// -----

truchet.kernel @released_in_every_trip(%n: i32) {
  %ring = truchet.ring "ring" stages 2 holders 2
  truchet.role "math" warps 1 {
    %stage = truchet.acquire %ring as 1
    scf.for %i = %n to %n step %n : i32 {
      // expected-error @+1 {{each iteration would release it again}}
      truchet.release %stage
    }
  }
}
