// RUN: truchet-opt %s --split-input-file --truchet-fold-integers | FileCheck %s

// The requirement decides the role's comparison, but not its own.
// CHECK-LABEL: @required
// CHECK: %[[HOLDS:.*]] = arith.cmpi sge
// CHECK: truchet.require %[[HOLDS]]
// CHECK: %[[QUOTIENT:.*]] = arith.divui
// CHECK: %[[TRUE:.*]] = arith.constant true
// CHECK: scf.if %[[TRUE]]
// CHECK-NEXT: truchet.store %[[QUOTIENT]]
truchet.kernel @required(%x: !truchet.view<i32, global>, %n: i32) {
  %c0 = arith.constant 0 : i32
  %c3 = arith.constant 3 : i32
  %holds = arith.cmpi sge, %n, %c3 : i32
  truchet.require %holds, "n is small"
  truchet.role "all" warps 1 {
    %third = arith.floordivsi %n, %c3 : i32
    %some = arith.cmpi sgt, %third, %c0 : i32
    scf.if %some {
      truchet.store %third, %x : i32, <i32, global>
    }
  }
}

// -----

// A counter that steps by 2 may wrap before it reaches its bound.
// CHECK-LABEL: @counters
// CHECK: scf.for
// CHECK: %[[TRUE:.*]] = arith.constant true
// CHECK: scf.if %[[TRUE]]
// CHECK: scf.for
// CHECK-NEXT: %[[OPEN:.*]] = arith.cmpi
// CHECK-NEXT: scf.if %[[OPEN]]
truchet.kernel @counters(%n: i32) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  truchet.role "all" warps 1 {
    scf.for %i = %c0 to %n step %c1 : i32 {
      %below = arith.cmpi slt, %i, %n : i32
      scf.if %below {
      }
    }
    scf.for %i = %c0 to %n step %c2 : i32 {
      %above = arith.cmpi sge, %i, %c0 : i32
      scf.if %above {
      }
    }
  }
}

// -----

// The extent that truchet-strip-host-code leaves is not the launch's.
// CHECK-LABEL: @stripped
// CHECK: %[[OPEN:.*]] = arith.cmpi
// CHECK-NEXT: scf.if %[[OPEN]]
truchet.kernel @stripped() {
  %c1 = arith.constant 1 : i32
  truchet.grid %c1 {truchet.stripped}
  truchet.role "all" warps 1 {
    %block = truchet.block_id 0
    %first = arith.cmpi slt, %block, %c1 : i32
    scf.if %first {
    }
  }
}
