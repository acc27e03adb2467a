// RUN: truchet-opt %s --truchet-lower-roles --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @dispatch
// CHECK: %[[WARP:.*]] = truchet.uniform
// CHECK: arith.cmpi ult, %[[WARP]], %c8_i32
// CHECK-NEXT: scf.if
// CHECK-NEXT: nvvm.setmaxregister increase 232
// CHECK: nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}
// CHECK: } else {
// CHECK-NEXT: nvvm.setmaxregister decrease 40
// CHECK: arith.cmpi ult, %[[WARP]], %c9_i32
// CHECK: nvvm.elect.sync
// CHECK: nvvm.bar.warp.sync
// CHECK: "popc.b32 $0, $1;", "=r,r,~{memory}"
// CHECK-NOT: nvvm.setmaxregister
truchet.kernel @dispatch() attributes {entry_registers = 168, threads = 384} {
  truchet.role "load" warps 1 registers 40 at 8 {
    %leader = truchet.elect role
    truchet.sync role
    %thread = truchet.thread_id
    %bits = truchet.inline_ptx "popc.b32 $0, $1;" (%thread) : (i32) -> i32
  }
  truchet.role "math" warps 8 registers 232 at 0 {
    truchet.fence_proxy shared
  }
  truchet.role "idle" warps 3 registers 40 at 9 {
  }
}

// -----

// The author has barrier 2, so the two copies' turns take 3 and 4.
// CHECK-LABEL: @turns
// CHECK: %[[COPY:.*]] = arith.divui %{{.*}}, %c4_i32
// CHECK: %[[MINE:.*]] = arith.addi %[[COPY]], %c3_i32
// CHECK: arith.cmpi eq, %[[COPY]], %c1_i32
// CHECK: nvvm.barrier.arrive id = %[[NEXT:.*]] number_of_threads = %c256_i32
// CHECK: nvvm.barrier id = %[[MINE]] number_of_threads = %c256_i32
// CHECK: nvvm.barrier.arrive id = %[[NEXT]]
// CHECK: nvvm.barrier id = %c2_i32
// CHECK: arith.cmpi eq, %[[COPY]], %c0_i32
// CHECK: nvvm.barrier id = %[[MINE]]
truchet.kernel @turns() {
  truchet.role "math" warps 4 copies 2 at 0 {
    truchet.take_turn
    truchet.pass_turn
    truchet.named_barrier 2 threads 256
  }
}

// -----

truchet.kernel @too_many_barriers() {
  truchet.role "pairs" warps 2 copies 9 at 0 {
    truchet.sync role
    // expected-error @below {{this needs 9 consecutive named barriers, but 9 of the CTA's 16 are taken}}
    truchet.take_turn
  }
}

// -----

// CHECK-LABEL: @cluster_barrier_leaves_zero_free
truchet.kernel @cluster_barrier_leaves_zero_free(%n: i32) {
  truchet.grid %n cluster [2]
  truchet.role "pairs" warps 2 copies 15 at 0 {
    truchet.sync role
  }
  truchet.role "last" warps 2 at 30 {
    truchet.sync role
    // CHECK: nvvm.barrier id = %c0_i32
    // CHECK: nvvm.cluster.wait
    truchet.cluster_sync
  }
}

// -----

truchet.kernel @cluster_barrier_takes_zero() {
  truchet.role "pairs" warps 2 copies 15 at 0 {
    truchet.sync role
  }
  truchet.role "last" warps 2 at 30 {
    // expected-error @below {{but 16 of the CTA's 16 are taken}}
    truchet.sync role
    truchet.cluster_sync
  }
}

// -----

truchet.kernel @unassigned() {
  // expected-error @below {{the role has no warps yet; run truchet-assign-warps}}
  truchet.role "all" warps 1 {
  }
}

// -----

truchet.kernel @too_early() {
  truchet.role "all" warps 1 at 0 {
    // expected-error @below {{'truchet.iota' must be lowered before its role}}
    %t = truchet.iota : tensor<32xi32>
  }
}

// -----

// Where lone warps work in a loop, their addresses are computed in it.
// CHECK-LABEL: @pins_thread_index
// CHECK: scf.for
// CHECK: llvm.inline_asm has_side_effects {{.*}}"mov.b32 $0, $1;"
// CHECK: "popc.b32 $0, $1;"
truchet.kernel @pins_thread_index(%n: i32)
    attributes {entry_registers = 128, threads = 128} {
  truchet.role "math" warps 4 registers 128 at 0 {
    %c0 = arith.constant 0 : i32
    %c1 = arith.constant 1 : i32
    %before = truchet.thread_id
    %reversed = truchet.inline_ptx "brev.b32 $0, $1;" (%before) : (i32) -> i32
    scf.for %i = %c0 to %n step %c1 : i32 {
      truchet.each_warp 4 {
      ^bb0(%warp: i32):
        %thread = truchet.thread_id
        %bits = truchet.inline_ptx "popc.b32 $0, $1;" (%thread) : (i32) -> i32
      }
    }
  }
}
