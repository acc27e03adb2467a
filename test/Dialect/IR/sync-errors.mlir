// RUN: truchet-opt %s --split-input-file --verify-diagnostics

truchet.kernel @stages() {
  %s = truchet.shared "s" : <64x64xf16, shared>
  // expected-error @+1 {{ring 'ring' has 2 stages, so the shape of 's' must start with that}}
  %ring = truchet.ring "ring" stages 2 holders 2 (%s : !truchet.view<64x64xf16, shared>)
}

// -----

truchet.kernel @around_the_ring() {
  %s = truchet.shared "s" : <2x32xf16, shared>
  %ring = truchet.ring "ring" stages 2 holders 2 (%s : !truchet.view<2x32xf16, shared>)
  truchet.role "all" warps 4 {
    // expected-error @+1 {{'s' belongs to ring 'ring'}}
    %t = truchet.load %s : <2x32xf16, shared> -> tensor<2x32xf16>
  }
}

// -----

truchet.kernel @holder() {
  %ring = truchet.ring "ring" stages 2 holders 2
  truchet.role "all" warps 4 {
    // expected-error @+1 {{has 2 holders, so none is number 2}}
    %stage = truchet.acquire %ring as 2
  }
}

// -----

truchet.kernel @lag_outside_a_loop() {
  %ring = truchet.ring "ring" stages 2 holders 2
  truchet.role "all" warps 4 {
    %stage = truchet.acquire %ring as 1
    // expected-error @+1 {{a lag counts the iterations of a loop}}
    truchet.release %stage lag 1
  }
}

// -----

truchet.kernel @barrier_index() {
  %full = truchet.mbarriers "full" size 2 arrivals 1
  truchet.role "all" warps 4 {
    %two = arith.constant 2 : i32
    // expected-error @+1 {{'full' has 2 mbarriers, so none is number 2}}
    truchet.wait_phase %full[%two], %two
  }
}

// -----

truchet.kernel @barrier_threads() {
  truchet.role "all" warps 4 {
    // expected-error @+1 {{a multiple of 32 threads up to 1024, not 100}}
    truchet.named_barrier 1 threads 100
  }
}

// -----

truchet.kernel @warpgroup() {
  truchet.role "all" warps 1 {
    // expected-error @+1 {{has 1 warps, which do not make whole warpgroups}}
    %one = truchet.elect warpgroup
  }
}

// -----

truchet.kernel @ptx_operand(%n: i32) {
  truchet.role "all" warps 4 {
    // expected-error @+1 {{'$' must be followed by a number below 1}}
    truchet.inline_ptx "nanosleep.u32 $1;" (%n) : (i32) -> ()
  }
}

// -----

truchet.kernel @tensor_stores_have_no_groups() attributes {arch = "sm_100a"} {
  truchet.role "all" warps 4 {
    // expected-error @+1 {{a wait for tensor_store covers them all, so it cannot leave 1 pending}}
    truchet.wait tensor_store pending 1
  }
}

// -----

truchet.kernel @no_tensor_memory_to_fence() attributes {arch = "sm_90a"} {
  truchet.role "all" warps 4 {
    // expected-error @+1 {{sm_90a has no tensor memory, so nothing to order}}
    truchet.fence_tensor before
  }
}
