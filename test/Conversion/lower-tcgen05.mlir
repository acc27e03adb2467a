// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-choose-swizzles \
// RUN:   --truchet-allocate-tensor-memory --truchet-allocate-shared --truchet-lower-tcgen05 | FileCheck %s

// CHECK-LABEL: @one_cta
truchet.kernel @one_cta(%i: i32) attributes {arch = "sm_100a"} {
  %a = truchet.shared "a" : <128x32xbf16, shared>
  %b = truchet.shared "b" : <32x256xbf16, shared>
  %c = truchet.tensor_memory "c" : <128x256xf32, tensor>
  %done = truchet.mbarriers "done" size 2 arrivals 1
  truchet.role "mma" warps 1 {
    // CHECK: truchet.wait_phase
    // CHECK-NEXT: truchet.fence_tensor after
    truchet.wait_phase %done[%i], %i
    // CHECK: %[[MORE:.*]] = arith.trunci %arg0
    %more = arith.trunci %i : i32 to i1
    // 0x08400490 is bf16 to f32 at 128 by 256, as CuTe and Triton encode it.
    // CHECK: truchet.elect role
    // CHECK: nvvm.tcgen05.mma {{.*}} %c138413200_i32, %[[MORE]] {{.*}}cta_1
    // CHECK: nvvm.tcgen05.mma {{.*}} %c138413200_i32{{.*}}, %true
    // CHECK-NOT: nvvm.tcgen05.mma
    truchet.mma %a, %b, %c accumulate %more
        : <128x32xbf16, shared>, <32x256xbf16, shared>, <128x256xf32, tensor>
    // CHECK: nvvm.tcgen05.commit
    truchet.commit %done[%i]
  }
}

// CHECK-LABEL: @pair_with_a_in_tensor_memory
truchet.kernel @pair_with_a_in_tensor_memory(%i: i32) attributes {arch = "sm_100a"} {
  truchet.grid %i cluster [2]
  %a = truchet.tensor_memory "a" : <128x16xbf16, tensor>
  %b = truchet.shared "b" : <16x128xbf16, shared>
  %c = truchet.tensor_memory "c" : <128x256xf32, tensor>
  %done = truchet.mbarriers "done" size 2 arrivals 1
  truchet.role "mma" warps 1 pair {
    // CHECK: nvvm.tcgen05.mma {{.*}}cta_2{{.*}} (!llvm.ptr<6>, !llvm.ptr<6>, i64, i32, i1)
    truchet.mma %a, %b, %c : <128x16xbf16, tensor>, <16x128xbf16, shared>, <128x256xf32, tensor>
    // CHECK: nvvm.tcgen05.commit {{.*}} multicast_mask = %c3_i16 {{.*}}cta_2
    truchet.commit %done[%i] across [0]
  }
}

// CHECK-LABEL: @loaded_bound
truchet.kernel @loaded_bound(%n: i32, %count: !truchet.view<i32, global>) attributes {arch = "sm_100a"} {
  %x = truchet.shared "x" : <128x128xbf16, shared>
  %c = truchet.tensor_memory "c" : <128x128xf32, tensor>
  truchet.role "mma" warps 1 {
    %one = arith.constant 1 : i32
    %loaded = truchet.load %count : <i32, global> -> i32
    // CHECK: truchet.load
    // CHECK-NEXT: %[[SUM:.*]] = arith.addi
    %sum = arith.addi %loaded, %n : i32
    // CHECK: %[[START:.*]] = truchet.uniform %arg0
    // CHECK-NEXT: %[[BOUND:.*]] = truchet.uniform %[[SUM]]
    // CHECK-NEXT: scf.for {{.*}} = %[[START]] to %[[BOUND]]
    scf.for %i = %n to %sum step %one : i32 {
      truchet.mma %x, %x, %c : <128x128xbf16, shared>, <128x128xbf16, shared>, <128x128xf32, tensor>
    }
    // CHECK-NOT: truchet.uniform
    scf.for %i = %n to %sum step %one : i32 {
    }
    // One thread cannot speak for its warp.
    %leader = truchet.elect role
    scf.if %leader {
      scf.for %i = %n to %sum step %one : i32 {
        truchet.mma %x, %x, %c : <128x128xbf16, shared>, <128x128xbf16, shared>, <128x128xf32, tensor>
      }
    }
  }
}

// CHECK-LABEL: @eight_bit_floats
truchet.kernel @eight_bit_floats() attributes {arch = "sm_100a"} {
  %a = truchet.shared "a" : <128x64xf8E4M3FN, shared>
  %b = truchet.shared "b" : <64x256xf8E5M2, shared>
  %c = truchet.tensor_memory "c" : <128x256xf32, tensor>
  truchet.role "mma" warps 1 {
    // 0x08400410 is e4m3 by e5m2 to f32 at 128 by 256. One instruction is 32 deep.
    // CHECK-COUNT-2: nvvm.tcgen05.mma {{.*}} %c138413072_i32{{.*}}f8f6f4
    // CHECK-NOT: nvvm.tcgen05.mma
    truchet.mma %a, %b, %c atom "tcgen05.f32.fp8"
        : <128x64xf8E4M3FN, shared>, <64x256xf8E5M2, shared>, <128x256xf32, tensor>
  }
}

// -----

// CHECK-LABEL: @eight_bit_floats_along_n
truchet.kernel @eight_bit_floats_along_n() attributes {arch = "sm_100a"} {
  %a = truchet.shared "a" : <128x32xf8E4M3FN, shared>
  %b = truchet.shared "b" layout <"(32,128):(128,1)"> swizzle 128 : <32x128xf8E4M3FN, shared>
  %c = truchet.tensor_memory "c" : <128x128xf32, tensor>
  truchet.role "mma" warps 1 {
    // 0x08210010 has bit 16, which transposes B.
    // CHECK: nvvm.tcgen05.mma {{.*}} %c136380432_i32{{.*}}f8f6f4
    truchet.mma %a, %b, %c : <128x32xf8E4M3FN, shared>, <32x128xf8E4M3FN, shared>, <128x128xf32, tensor>
  }
}

// -----

truchet.kernel @tf32_along_n() attributes {arch = "sm_100a"} {
  %a = truchet.shared "a" : <128x8xf32, shared>
  %b = truchet.shared "b" layout <"(8,32):(32,1)"> swizzle 128 : <8x32xf32, shared>
  %c = truchet.tensor_memory "c" : <128x32xf32, tensor>
  truchet.role "mma" warps 1 {
    // expected-error @+1 {{must be contiguous along K}}
    truchet.mma %a, %b, %c : <128x8xf32, shared>, <8x32xf32, shared>, <128x32xf32, tensor>
  }
}
