// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-choose-swizzles --truchet-lower-rings \
// RUN:   --truchet-allocate-shared --truchet-lower-launch-control | FileCheck %s

truchet.kernel @steal(%n: i32) attributes {arch = "sm_100a"} {
  truchet.grid %n cluster [2]
  %answers = truchet.shared "answers" : <2x4xi32, shared>
  // CHECK: "work.empty" size 2 arrivals 2
  // CHECK: "work.full" size 2 arrivals 2
  %work = truchet.ring "work" stages 2 holders 2 (%answers : !truchet.view<2x4xi32, shared>)
  truchet.role "all" warps 1 {
    %empty = truchet.acquire %work as 0
    %slot = truchet.field %empty, %answers : <2x4xi32, shared>
    // CHECK: truchet.expect_bytes {{.*}}, 16
    // CHECK: nvvm.clusterlaunchcontrol.try.cancel multicast
    truchet.steal %slot : <4xi32, shared>
    truchet.release %empty
    %full = truchet.acquire %work as 1
    %answer = truchet.field %full, %answers : <2x4xi32, shared>
    // CHECK: %[[FOUND:.*]] = nvvm.clusterlaunchcontrol.query.cancel query = is_canceled
    // CHECK-NEXT: scf.if %[[FOUND]]
    // CHECK-NEXT: query = get_first_cta_id_x
    %next = truchet.stolen %answer : <4xi32, shared>
    truchet.release %full
  }
}

// -----

truchet.kernel @hopper() {
  %answer = truchet.shared "answer" : <4xi32, shared>
  truchet.role "all" warps 1 {
    // expected-error @+1 {{sm_90a has no cluster launch control}}
    %next = truchet.stolen %answer : <4xi32, shared>
  }
}
