// RUN: truchet-opt %s --truchet-strip-debug --canonicalize | FileCheck %s

// CHECK: truchet.role
// CHECK-NEXT: truchet.sync role
// CHECK-NEXT: }
truchet.kernel @costs_nothing(%n: i32) {
  truchet.role "all" warps 1 {
    %me = truchet.thread_id
    %below = arith.cmpi slt, %me, %n : i32
    truchet.assert %below, "in range" : i1
    truchet.sync role
    truchet.print "me" (%me : i32)
  }
}
