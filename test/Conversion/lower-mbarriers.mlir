// RUN: truchet-opt %s --truchet-lower-mbarriers --cse --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @local
// CHECK: nvvm.read.ptx.sreg.tid.x
// CHECK: scf.if
// CHECK-COUNT-2: nvvm.mbarrier.init %{{.*}}, %c4_i32
// CHECK-NEXT: nvvm.fence.mbarrier.init
// CHECK-NEXT: }
// CHECK-NEXT: nvvm.barrier
// CHECK: truchet.elect role
// CHECK: nvvm.mbarrier.expect_tx %{{.*}}, %c1024_i32
// CHECK: truchet.elect warp
// CHECK: nvvm.mbarrier.arrive %{{.*}} : !llvm.ptr<3>
// CHECK: scf.while
// CHECK-NEXT: nvvm.mbarrier.try_wait %{{.*}}, %arg0 : !llvm.ptr<3>, i32 -> i1
truchet.kernel @local(%i: i32) {
  %full = truchet.mbarriers "full" size 2 arrivals 4 at 64
  truchet.role "all" warps 4 {
    truchet.expect_bytes %full[%i], 1024
    truchet.arrive %full[%i] by warp
    truchet.wait_phase %full[%i], %i
  }
}

// -----

// One arrival serves both CTAs, and its mapa stays out of the loop.
// CHECK-LABEL: @across
// CHECK: scf.for
// CHECK: nvvm.mbarrier.init
// CHECK: nvvm.cluster.arrive.relaxed
// CHECK-NEXT: nvvm.cluster.wait
// CHECK: truchet.role
// CHECK: nvvm.mapa
// CHECK-NOT: nvvm.mapa
// CHECK: scf.for
// CHECK-NEXT: scf.if
// CHECK: nvvm.mbarrier.arrive %{{.*}} {scope = #nvvm.mem_scope<cluster>} : !llvm.ptr<7>
// CHECK-NOT: nvvm.mbarrier.arrive
truchet.kernel @across(%n: i32) {
  truchet.grid %n cluster [2]
  %empty = truchet.mbarriers "empty" size 32 arrivals 2 at 0
  truchet.role "all" warps 4 {
    scf.for %i = %n to %n step %n : i32 {
      truchet.arrive %empty[%i] by warpgroup across [0] cluster_scope
    }
  }
}

// -----

// CHECK-LABEL: @own_shared
// CHECK: nvvm.fence.sync_restrict {order = #nvvm.mem_order<release>}
// CHECK-NEXT: nvvm.mbarrier.arrive %{{.*}} {relaxed = true, scope = #nvvm.mem_scope<cluster>}
truchet.kernel @own_shared(%n: i32) {
  truchet.grid %n cluster [2]
  %full = truchet.mbarriers "full" size 2 arrivals 2 at 0
  truchet.role "all" warps 4 {
    truchet.arrive %full[%n] by warpgroup across [0] cluster_scope own_shared
  }
}

// -----

truchet.kernel @unallocated() {
  // expected-error @below {{'full' has no address; run truchet-allocate-shared}}
  %full = truchet.mbarriers "full" size 1 arrivals 1
}
