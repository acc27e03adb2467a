// RUN: truchet-opt %s --truchet-lower-tiles --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @pairs
// CHECK-COUNT-4: arith.truncf %{{.*}} : f32 to bf16
// CHECK: scf.for {{.*}} -> (vector<2xbf16>, vector<2xbf16>)
// CHECK-COUNT-2: arith.mulf {{.*}} : vector<2xbf16>
// CHECK-NEXT: scf.yield
// CHECK-NOT: tensor
#four = #truchet.layout<"(32,4):(4,1)">
!halves = tensor<128xbf16, #four>
truchet.kernel @pairs(%x: f32, %n: i32) {
  truchet.role "all" warps 1 {
    %wide = truchet.splat %x : tensor<128xf32, #four>
    %narrow = arith.truncf %wide : tensor<128xf32, #four> to !halves
    %last = scf.for %i = %n to %n step %n iter_args(%t = %narrow) -> !halves : i32 {
      %square = arith.mulf %t, %t : !halves
      scf.yield %square : !halves
    }
  }
}

// -----

// Three at a time in the thread, then a butterfly over the four lanes of a row.
// CHECK-LABEL: @reduce
// CHECK-SAME: %[[A:.*]]: f32, %[[B:.*]]: f32, %[[C:.*]]: f32, %[[D:.*]]: f32
// CHECK: %[[AB:.*]] = arith.maximumf %[[A]], %[[B]]
// CHECK: %[[ABC:.*]] = arith.maximumf %[[AB]], %[[C]]
// CHECK: arith.maximumf %[[D]], %[[ABC]]
// CHECK: nvvm.shfl.sync bfly %{{.*}}, %{{.*}}, %c1_i32
// CHECK: nvvm.shfl.sync bfly %{{.*}}, %{{.*}}, %c2_i32
// CHECK-NOT: nvvm.shfl
!tile = tensor<8x16xf32, #truchet.layout<"((4,8),4):((32,1),8)">>
!rows = tensor<8xf32, #truchet.layout<"((4,8),1):((0,1),0)">>
truchet.kernel @reduce(%a: f32, %b: f32, %c: f32, %d: f32) {
  truchet.role "all" warps 1 {
    %t = truchet.pack %a, %b, %c, %d : !tile
    %top = truchet.reduce max %t along 1 : !tile -> !rows
  }
}

// -----

// Rearranging only renames registers.
// CHECK-LABEL: @transpose
// CHECK-SAME: %[[A:.*]]: i32, %[[B:.*]]: i32, %[[C:.*]]: i32, %[[D:.*]]: i32
// CHECK-NEXT: truchet.role
// CHECK-NEXT: truchet.print "" (%[[A]], %[[C]], %[[B]], %[[D]] :
!tile = tensor<2x2xi32, #truchet.layout<"(32,4):(0,1)">>
truchet.kernel @transpose(%a: i32, %b: i32, %c: i32, %d: i32) {
  truchet.role "all" warps 1 {
    %t = truchet.pack %a, %b, %c, %d : !tile
    %flipped = truchet.transpose %t [1, 0] : !tile -> !tile
    %e:4 = truchet.unpack %flipped : !tile
    truchet.print "" (%e#0, %e#1, %e#2, %e#3 : i32, i32, i32, i32)
  }
}

// -----

!tile = tensor<64xi32, #truchet.layout<"(64,1):(1,0)">>
truchet.kernel @across_warps() {
  truchet.role "all" warps 2 {
    %t = truchet.iota : !tile
    // expected-error @below {{cannot reduce along axis 0, which layout (64,1):(1,0) spreads over several warps}}
    %sum = truchet.reduce sum %t along 0 : !tile -> i32
  }
}

// -----

truchet.kernel @no_layout() {
  truchet.role "all" warps 1 {
    // expected-error @below {{the tile has no layout; run truchet-infer-layouts}}
    %t = truchet.iota : tensor<64xi32>
  }
}

// -----

!tile = tensor<2x2xi32, #truchet.layout<"(32,4):(0,1)">>
!spread = tensor<2x2xi32, #truchet.layout<"((4,8),1):((1,0),0)">>
truchet.kernel @changes_threads(%a: i32) {
  truchet.role "all" warps 1 {
    %t = truchet.splat %a : !spread
    // expected-error @below {{the layouts of the operand and the result do not match}}
    %flipped = truchet.transpose %t [1, 0] : !spread -> !tile
  }
}

// -----

// A pair that is widened again is rounded by one op, and stays in its register.
// CHECK-LABEL: @round_trip
// CHECK: %[[BOTH:.*]] = nvvm.convert.f32x2.to.bf16x2
// CHECK: %[[LOW:.*]] = llvm.bitcast %[[BOTH]] : vector<2xbf16> to i32
// CHECK: "shl.b32 $0, $1, 16;", "=f,r" %[[LOW]]
// CHECK: %[[HIGH:.*]] = llvm.bitcast %[[BOTH]] : vector<2xbf16> to i32
// CHECK: "and.b32 $0, $1, 0xffff0000;", "=f,r" %[[HIGH]]
#two = #truchet.layout<"(32,2):(2,1)">
truchet.kernel @round_trip(%x: f32) {
  truchet.role "all" warps 1 {
    %t = truchet.splat %x : tensor<64xf32, #two>
    %0 = arith.truncf %t : tensor<64xf32, #two> to tensor<64xbf16, #two>
    %1 = arith.extf %0 : tensor<64xbf16, #two> to tensor<64xf32, #two>
  }
}
