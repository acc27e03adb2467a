// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-promote-variables | FileCheck %s

// CHECK-LABEL: @through_a_loop_and_a_branch
// CHECK-SAME: (%[[N:.*]]: i32)
truchet.kernel @through_a_loop_and_a_branch(%n: i32) {
  truchet.role "all" warps 1 {
    // CHECK: %[[ZERO:.*]] = arith.constant 0
    %zero = arith.constant 0 : i32
    %sum = truchet.variable : <i32>
    truchet.set %sum, %zero : <i32>
    // CHECK: %[[SUM:.*]] = scf.for %[[I:.*]] = {{.*}} iter_args(%[[OLD:.*]] = %[[ZERO]])
    scf.for %i = %zero to %n step %n : i32 {
      %odd = arith.trunci %i : i32 to i1
      // CHECK: %[[MERGED:.*]] = scf.if
      scf.if %odd {
        // CHECK: %[[NEW:.*]] = arith.addi %[[OLD]], %[[I]]
        // CHECK: scf.yield %[[NEW]]
        %old = truchet.get %sum : <i32>
        %new = arith.addi %old, %i : i32
        truchet.set %sum, %new : <i32>
      }
      // CHECK: else
      // CHECK: scf.yield %[[OLD]]
      // CHECK: scf.yield %[[MERGED]]
    }
    // CHECK: truchet.print "sum" (%[[SUM]] : i32)
    %result = truchet.get %sum : <i32>
    truchet.print "sum" (%result : i32)
  }
}

// -----

// CHECK-LABEL: @each_role_has_its_own
// CHECK-SAME: (%[[A:.*]]: i32, %[[B:.*]]: i32)
truchet.kernel @each_role_has_its_own(%a: i32, %b: i32) {
  %x = truchet.variable : <i32>
  truchet.set %x, %a : <i32>
  truchet.role "first" warps 1 {
    truchet.set %x, %b : <i32>
  }
  truchet.role "second" warps 1 {
    // CHECK: truchet.print "x" (%[[A]] : i32)
    %seen = truchet.get %x : <i32>
    truchet.print "x" (%seen : i32)
  }
}

// -----

truchet.kernel @other_control_flow() {
  // expected-error @+1 {{a kernel cannot use 'scf.execute_region'}}
  scf.execute_region {
    scf.yield
  }
}
