// RUN: truchet-opt %s --truchet-lower-vector-copies --cse --split-input-file --verify-diagnostics | FileCheck %s

// Inside, at an edge that falls between runs, and at one that cuts a run.
// CHECK-LABEL: @three_paths
// CHECK: scf.if
// CHECK: llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xi32>
// CHECK: } else {
// CHECK: arith.andi %{{.*}}, %c3_i32
// CHECK: scf.if
// CHECK: @$4 ld.global.v4.b32
// CHECK: } else {
// CHECK-NOT: scf.if
// CHECK-COUNT-4: "mov.b32 $0, 0;\0A\09@$1 ld.global.b32 $0, [$2+{{0|4|8|12}}];"
// CHECK: }
!tile = tensor<128xf32, #truchet.layout<"(32,4):(4,1)">>
truchet.kernel @three_paths(
    %x: !truchet.view<?xf32, global> {truchet.unit_stride = 0, truchet.align = 16}) {
  truchet.role "all" warps 1 {
    %box = truchet.slice %x[128] [128] : <?xf32, global>
    %t = truchet.load %box : <128xf32, global> -> !tile
  }
}

// -----

// The width is bounded by the tensor's alignment, then by the origin's.
// CHECK-LABEL: @alignment
// CHECK-NOT: scf.if
// CHECK-COUNT-2: llvm.load {{.*}} -> vector<2xi32>
// CHECK-COUNT-4: llvm.load {{.*}} -> i32
!tile = tensor<128xf32, #truchet.layout<"(32,4):(4,1)">>
truchet.kernel @alignment(
    %x: !truchet.view<256xf32, global> {truchet.unit_stride = 0, truchet.align = 8}) {
  truchet.role "all" warps 1 {
    %even = truchet.slice %x[0] [128] : <256xf32, global>
    %odd = truchet.slice %x[1] [128] : <256xf32, global>
    %a = truchet.load %even : <128xf32, global> -> !tile
    %b = truchet.load %odd : <128xf32, global> -> !tile
  }
}

// -----

// No edge can cut a run, so whole vectors are predicated.
// CHECK-LABEL: @static_rows
// CHECK-NOT: scf.if
// CHECK: truchet.address %{{.*}} written
// CHECK: arith.muli {{.*}} : i64
// CHECK: "@$4 st.global.v4.b32 [$5+0], {$0, $1, $2, $3};"
!tile = tensor<32x8xf16, #truchet.layout<"(32,8):(1,32)">>
truchet.kernel @static_rows(
    %x: !truchet.view<?x8xf16, global> {truchet.unit_stride = 1, truchet.align = 16}) {
  truchet.role "all" warps 1 {
    %box = truchet.slice %x[0, 0] [32, 8] : <?x8xf16, global>
    %ones = arith.constant dense<1.0> : !tile
    truchet.store %ones, %box : !tile, <32x8xf16, global>
  }
}

// -----

// CHECK-LABEL: @stored_once
// CHECK: %[[REPLICA:.*]] = arith.remui %{{.*}}, %c4_i32
// CHECK: %[[FIRST:.*]] = arith.cmpi eq, %[[REPLICA]], %c0_i32
// CHECK: scf.if %[[FIRST]]
// CHECK: llvm.store
// CHECK: %[[LEADER:.*]] = truchet.elect role
// CHECK: scf.if %[[LEADER]]
// CHECK: llvm.store
!tile = tensor<8xi32, #truchet.layout<"((4,8),1):((0,1),0)">>
truchet.kernel @stored_once(%n: i32) {
  %s = truchet.shared "s" layout <"8:1"> at 0 : <8xi32, shared>
  truchet.role "all" warps 1 {
    %t = truchet.iota : !tile
    truchet.store %t, %s : !tile, <8xi32, shared>
    %first = truchet.slice %s[0] [1] drop [0] : <8xi32, shared>
    truchet.store %n, %first : i32, <i32, shared>
  }
}

// -----

truchet.kernel @no_composition() {
  %s = truchet.shared "s" layout <"(32,3):(1,40)"> at 0 : <96xf32, shared>
  truchet.role "all" warps 1 {
    // expected-error @below {{the tile's layout (32,3):(3,1) does not compose with that of 's'}}
    %t = truchet.load %s : <96xf32, shared> -> tensor<96xf32, #truchet.layout<"(32,3):(3,1)">>
  }
}
