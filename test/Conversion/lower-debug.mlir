// RUN: truchet-opt %s --truchet-lower-debug --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-DAG: constant @{{.*}}("100%% of %lld %.9g\0A\00")
// CHECK-DAG: constant @{{.*}}("iota[%lld] = %lld\0A\00")
// CHECK-DAG: constant @{{.*}}("it is positive\00")
// CHECK-LABEL: @debug
// CHECK: truchet.elect role
// CHECK-COUNT-3: llvm.call @vprintf
// CHECK: scf.if
// CHECK: llvm.call @__assertfail
!tile = tensor<64xi32, #truchet.layout<"(32,2):(2,1)">>
truchet.kernel @debug(%i: i32, %x: f32) {
  truchet.role "all" warps 1 {
    truchet.print "100% of" (%i, %x : i32, f32)
    %t = truchet.iota : !tile
    truchet.print "iota" (%t : !tile)
    %zero = arith.constant 0 : i32
    %positive = arith.cmpi sgt, %i, %zero : i32
    truchet.assert %positive, "it is positive" : i1
  }
}

// -----

truchet.kernel @no_layout() {
  truchet.role "all" warps 1 {
    %t = truchet.iota : tensor<64xi32>
    // expected-error @below {{the tile has no layout}}
    truchet.print "iota" (%t : tensor<64xi32>)
  }
}
