// RUN: truchet-opt %s --truchet-share-atomics | FileCheck %s

// CHECK-LABEL: @used
// CHECK: %[[SLOTS:.*]] = truchet.shared "atomic.old" : <8xi32, shared>
// CHECK: %[[OLD:.*]] = truchet.atomic add
// CHECK: %[[SLOT:.*]] = truchet.slice %[[SLOTS]]
// CHECK-NEXT: truchet.sync role
// CHECK-NEXT: truchet.store %[[OLD]], %[[SLOT]]
// CHECK-NEXT: truchet.sync role
// CHECK-NEXT: %[[SHARED:.*]] = truchet.load %[[SLOT]]
// CHECK-NEXT: truchet.wait_count %{{.*}}, %[[SHARED]]
truchet.kernel @used(%n: i32) {
  %counts = truchet.workspace "counts" () zeroed : <4xi32, global>
  truchet.role "all" warps 4 copies 2 {
    %count = truchet.slice %counts[0] [1] drop [0] : <4xi32, global>
    %old = truchet.atomic add %n, %count relaxed gpu : i32, <i32, global>
    truchet.wait_count %count, %old : <i32, global>
  }
}

// A result that is unused, or each thread's own, stays where it is.
// CHECK-LABEL: @left_alone
// CHECK-NOT: truchet.shared
// CHECK-NOT: truchet.sync
truchet.kernel @left_alone(%n: i32) {
  %counts = truchet.workspace "counts" () zeroed : <4xi32, global>
  truchet.role "all" warps 4 {
    %count = truchet.slice %counts[0] [1] drop [0] : <4xi32, global>
    %own = truchet.atomic add %n, %count relaxed gpu per_thread : i32, <i32, global>
    %unused = truchet.atomic max %own, %count relaxed gpu per_thread : i32, <i32, global>
    %once = truchet.atomic add %n, %count relaxed gpu : i32, <i32, global>
  }
}
