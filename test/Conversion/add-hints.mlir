// RUN: truchet-opt %s --truchet-add-hints | FileCheck %s --implicit-check-not=truchet.uniform
// RUN: truchet-opt %s --truchet-add-hints=disable=reduce-loaded-values,shuffle-warp-index \
// RUN:   | FileCheck %s --check-prefix=PLAIN --implicit-check-not=nvvm.redux --implicit-check-not=nvvm.shfl
// RUN: not truchet-opt %s --truchet-add-hints=disable=overlap 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: error: there is no hint 'overlap' to disable; choose among {{.*}}keep-overlap

// What is uniform already needs no hint.
// CHECK-LABEL: @uniform
// CHECK: %[[WARP:.*]] = nvvm.shfl.sync idx
// CHECK: %[[SUM:.*]] = arith.addi %{{.*}}, %arg0
// CHECK: %[[BOUND:.*]] = nvvm.redux.sync max %[[SUM]]
// CHECK-NEXT: %[[BOTH:.*]] = arith.addi %[[WARP]], %[[BOUND]]
// CHECK-NEXT: arith.muli %[[BOTH]], %arg0
// PLAIN: arith.muli %{{.*}}, %arg0
truchet.kernel @uniform(%n: i32) {
  %thread = nvvm.read.ptx.sreg.tid.x : i32
  %lanes = arith.constant 32 : i32
  %own = arith.divui %thread, %lanes : i32
  %warp = truchet.uniform %own
  %pointer = llvm.inttoptr %n : i32 to !llvm.ptr<3>
  %loaded = llvm.load %pointer : !llvm.ptr<3> -> i32
  %sum = arith.addi %loaded, %n : i32
  %bound = truchet.uniform %sum
  %both = arith.addi %warp, %bound : i32
  %0 = truchet.uniform %both
  %1 = truchet.uniform %n
  %2 = arith.muli %0, %1 : i32
}

// Only the arm that ends in a branch needs a join of its own.
// CHECK-LABEL: @nested_joins
// CHECK: "trap;"
// CHECK-NEXT: }
// CHECK-NEXT: llvm.inline_asm has_side_effects "", ""
// CHECK-NOT: llvm.inline_asm
truchet.kernel @nested_joins(%x: i32, %y: i32) {
  %less = arith.cmpi slt, %x, %y : i32
  %elected = nvvm.elect.sync -> i1
  %chosen = scf.if %less -> i32 {
    scf.if %elected {
      llvm.inline_asm has_side_effects "trap;", "" : () -> ()
    }
    scf.yield %x : i32
  } else {
    scf.yield %y : i32
  }
}

// Only what is computed under the MMA and needed after the wait is held there.
// CHECK-LABEL: @overlap
// CHECK: nvvm.wgmma.commit
// CHECK: %[[UNDER:.*]] = arith.mulf
// CHECK-NEXT: llvm.inline_asm has_side_effects "", "f" %[[UNDER]] :
// CHECK-NEXT: OVERLAP
// CHECK-NEXT: nvvm.wgmma.wait.group.sync.aligned 1
// CHECK-NEXT: nvvm.wgmma.wait.group.sync.aligned 0
truchet.kernel @overlap(%x: f32) {
  %before = arith.addf %x, %x : f32
  nvvm.wgmma.commit.group.sync.aligned
  %step = arith.subf %before, %x : f32
  %under = arith.mulf %step, %x : f32
  nvvm.wgmma.wait.group.sync.aligned 1
  nvvm.wgmma.wait.group.sync.aligned 0
  %after = arith.addf %before, %under : f32
}
