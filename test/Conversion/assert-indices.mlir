// RUN: truchet-opt %s --truchet-assert-indices | FileCheck %s

// The check stands at the first access, not where the view is made.
// CHECK-LABEL: @shared
// CHECK: truchet.role
// CHECK: arith.cmpi ult, %arg0, %c4_i32
// CHECK: truchet.assert {{.*}} "an index is out of bounds in mode 0 of a [4, 32] view of 'a'"
// CHECK-NEXT: truchet.load
// CHECK-NEXT: truchet.store
truchet.kernel @shared(%i: i32) {
  %a = truchet.shared "a" : <4x32xi32, shared>
  %row = truchet.slice %a[%i, 0] [1, 32] drop [0] : <4x32xi32, shared>
  truchet.role "all" warps 1 {
    %t = truchet.load %row : <32xi32, shared> -> tensor<32xi32>
    truchet.store %t, %row : tensor<32xi32>, <32xi32, shared>
  }
}

// A slice may overhang a tensor, but not a static slice of one.
// CHECK-LABEL: @global
// CHECK-NOT: truchet.assert
// CHECK: truchet.load
// CHECK: truchet.assert {{.*}} "a slice of 32 is out of bounds in mode 0 of a [64] view
// CHECK-NEXT: truchet.load
truchet.kernel @global(%x: !truchet.view<256xi32, global>, %i: i32) {
  %outer = truchet.slice %x[%i] [64] : <256xi32, global>
  %inner = truchet.slice %outer[%i] [32] : <64xi32, global>
  truchet.role "all" warps 1 {
    %all = truchet.load %outer : <64xi32, global> -> tensor<64xi32>
    %some = truchet.load %inner : <32xi32, global> -> tensor<32xi32>
  }
}
