// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-choose-swizzles \
// RUN:   --truchet-allocate-shared --truchet-lower-vector-copies | FileCheck %s

// A row that does not exist is a copy of no bytes, which fills with zeros.
// CHECK-LABEL: @gather
// CHECK: %[[BYTES:.*]] = arith.select
// CHECK: nvvm.cp.async.shared.global {{.*}}, 16, cache = cg, %[[BYTES]]
// CHECK-NOT: nvvm.cp.async.shared.global
// CHECK: nvvm.cp.async.commit.group
!rows = tensor<32xi32, #truchet.layout<"(32,1):(1,0)">>
truchet.kernel @gather(
    %x: !truchet.view<?x8xf16, global> {truchet.unit_stride = 1, truchet.align = 16}) {
  %s = truchet.shared "s" : <32x8xf16, shared>
  truchet.role "all" warps 1 {
    %rows = truchet.iota : !rows
    %some = truchet.take %x[%rows] : <?x8xf16, global>, !rows
    truchet.gather %some, %s : <32x8xf16, global>, <32x8xf16, shared>
  }
}

// -----

// Any index may be outside, so there is no path without predicates.
// CHECK-LABEL: @load
// CHECK-NOT: scf.if
// CHECK: @$1 ld.global.b32
!rows = tensor<32xi32, #truchet.layout<"(32,1):(1,0)">>
truchet.kernel @load(%x: !truchet.view<?xi32, global> {truchet.unit_stride = 0}) {
  truchet.role "all" warps 1 {
    %rows = truchet.iota : !rows
    %some = truchet.take %x[%rows] : <?xi32, global>, !rows
    %t = truchet.load %some : <32xi32, global> -> !rows
  }
}

// -----

// Eight lanes cover a line of a wide row, so a thread's two copies share one
// address.
// CHECK-LABEL: @wide
// CHECK: llvm.inttoptr {{.*}} !llvm.ptr<1>
// CHECK: nvvm.cp.async.shared.global
// CHECK-NOT: llvm.inttoptr {{.*}} !llvm.ptr<1>
// CHECK: nvvm.cp.async.shared.global
// CHECK-NEXT: nvvm.cp.async.commit.group
!rows = tensor<4xi32, #truchet.layout<"((8,4),1):((0,1),0)">>
truchet.kernel @wide(
    %x: !truchet.view<?x128xf16, global> {truchet.unit_stride = 1, truchet.align = 16}) {
  %s = truchet.shared "s" : <4x128xf16, shared>
  truchet.role "all" warps 1 {
    %rows = truchet.iota : !rows
    %some = truchet.take %x[%rows] : <?x128xf16, global>, !rows
    truchet.gather %some, %s : <4x128xf16, global>, <4x128xf16, shared>
  }
}
