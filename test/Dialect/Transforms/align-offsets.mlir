// RUN: truchet-opt %s --truchet-align-offsets | FileCheck %s

// The slice gets the alignment, and the requirement keeps its own operand.
// CHECK-LABEL: @required
// CHECK-SAME: (%[[N:[^:]*]]: i32
// CHECK: %[[EIGHTH:.*]] = arith.shrsi %[[N]], %c3_i32 exact
// CHECK: %[[ALIGNED:.*]] = arith.muli %[[EIGHTH]], %c8_i32
// CHECK: arith.remsi %[[N]]
// CHECK: truchet.slice %{{.*}}[%[[ALIGNED]]] [64]
truchet.kernel @required(%n: i32, %x: !truchet.view<?xf16, global>) {
  %c0 = arith.constant 0 : i32
  %c24 = arith.constant 24 : i32
  %rest = arith.remsi %n, %c24 : i32
  %holds = arith.cmpi eq, %rest, %c0 : i32
  truchet.require %holds, "n is no multiple of 24"
  %part = truchet.slice %x[%n] [64] : <?xf16, global>
}
