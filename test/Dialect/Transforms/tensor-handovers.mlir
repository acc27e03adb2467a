// RUN: truchet-opt %s --truchet-allocate-tensor-memory \
// RUN:   | FileCheck %s --implicit-check-not=truchet.fence_tensor --implicit-check-not='truchet.wait tensor'

!tile = tensor<128x32xf32>
!view = !truchet.view<128x32xf32, tensor>

// CHECK-LABEL: @a_store_stays_in_flight_until_its_columns_are_used
truchet.kernel @a_store_stays_in_flight_until_its_columns_are_used() attributes {arch = "sm_100a"} {
  %a = truchet.tensor_memory "a" : !view
  %b = truchet.tensor_memory "b" : !view
  truchet.role "all" warps 4 {
    %zeros = arith.constant dense<0.0> : !tile
    // CHECK: truchet.fence_tensor after {reason = "the store at line [[@LINE+2]] writes 'a', which other threads may have handed over"}
    // CHECK-NEXT: truchet.store
    truchet.store %zeros, %a : !tile, !view
    // CHECK-NEXT: truchet.load
    // CHECK-NEXT: truchet.wait tensor_load pending 0 {reason = "the load at line [[@LINE+1]] reads 'b' into registers"}
    %other = truchet.load %b : !view -> !tile
    // CHECK-NEXT: truchet.wait tensor_store pending 0 {reason = "the store at line [[@LINE-4]] writes 'a'"}
    // CHECK-NEXT: truchet.load
    // CHECK-NEXT: truchet.wait tensor_load pending 0
    // CHECK-NEXT: truchet.fence_tensor before {reason = "the load at line [[@LINE+1]] reads 'a', which other threads may take over"}
    %same = truchet.load %a : !view -> !tile
  }
}

// 16-bit elements over columns 16 to 31 meet only the upper half of their base.
// CHECK-LABEL: @overlays_conflict_by_column
truchet.kernel @overlays_conflict_by_column() attributes {arch = "sm_100a"} {
  %s = truchet.tensor_memory "s" at 0 : !view
  %p = truchet.tensor_memory "p" at 16 : <128x32xf16, tensor>
  truchet.role "all" warps 4 {
    %zeros = arith.constant dense<0.0> : tensor<128x32xf16>
    %lower = truchet.slice %s[0, 0] [128, 16] : !view
    %upper = truchet.slice %s[0, 16] [128, 16] : !view
    // CHECK: truchet.fence_tensor after
    // CHECK-NEXT: truchet.store
    truchet.store %zeros, %p : tensor<128x32xf16>, <128x32xf16, tensor>
    // CHECK-NEXT: truchet.load
    // CHECK-NEXT: truchet.wait tensor_load
    %x = truchet.load %lower : <128x16xf32, tensor> -> tensor<128x16xf32>
    // CHECK-NEXT: truchet.wait tensor_store {{.*}} writes 'p'
    // CHECK-NEXT: truchet.load
    // CHECK-NEXT: truchet.wait tensor_load
    // CHECK-NEXT: truchet.fence_tensor before
    %y = truchet.load %upper : <128x16xf32, tensor> -> tensor<128x16xf32>
  }
}

// CHECK-LABEL: @a_barrier_ends_a_run_even_in_a_manual_role
truchet.kernel @a_barrier_ends_a_run_even_in_a_manual_role() attributes {arch = "sm_100a"} {
  %a = truchet.tensor_memory "a" : !view
  truchet.role "all" warps 8 manual {
    %zeros = arith.constant dense<0.0> : !tile
    // CHECK: truchet.fence_tensor after
    // CHECK-NEXT: truchet.store
    // CHECK-NEXT: truchet.wait tensor_store
    // CHECK-NEXT: truchet.fence_tensor before
    // CHECK-NEXT: truchet.sync role
    // CHECK-NEXT: truchet.fence_tensor after
    // CHECK-NEXT: truchet.load
    // CHECK-NEXT: truchet.wait tensor_load
    // CHECK-NEXT: truchet.fence_tensor before
    truchet.store %zeros, %a : !tile, !view
    truchet.sync role
    %x = truchet.load %a : !view -> !tile
  }
}

// CHECK-LABEL: @mmas_fence_where_tensor_memory_may_arrive
truchet.kernel @mmas_fence_where_tensor_memory_may_arrive(%i: i32) attributes {arch = "sm_100a"} {
  %x = truchet.shared "x" : <128x128xf16, shared>
  %c = truchet.tensor_memory "c" : <128x128xf32, tensor>
  %full = truchet.mbarriers "full" size 2 arrivals 1
  truchet.role "mma" warps 1 {
    truchet.wait_phase %full[%i], %i shared_only
    // CHECK: truchet.sync warp
    truchet.sync warp
    // CHECK-NEXT: truchet.wait_phase
    // CHECK-NEXT: truchet.fence_tensor after {reason = "other threads may hand over the tensor memory of this role's next MMA"}
    truchet.wait_phase %full[%i], %i
    // CHECK-NEXT: truchet.named_barrier
    // CHECK-NEXT: truchet.fence_tensor after
    truchet.named_barrier 1 threads 64
    truchet.mma %x, %x, %c : <128x128xf16, shared>, <128x128xf16, shared>, <128x128xf32, tensor>
  }
  // CHECK: truchet.role "other"
  truchet.role "other" warps 1 {
    truchet.named_barrier 1 threads 64
  }
}
