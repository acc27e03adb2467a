// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-assign-warps | FileCheck %s

// CHECK-LABEL: @small_roles_share_a_warpgroup
// CHECK-SAME: entry_registers = 168 {{.*}} threads = 384
// CHECK: "load" warps 1 registers 40 at 8
// CHECK: "math" warps 4 copies 2 registers 232 at 0
// CHECK: "store" warps 1 registers 40 at 9
// CHECK: "idle" warps 2 registers 40 at 10
truchet.kernel @small_roles_share_a_warpgroup() {
  truchet.role "load" warps 1 registers 40 {}
  truchet.role "math" warps 4 copies 2 registers 232 {}
  truchet.role "store" warps 1 registers 40 {}
}

// -----

// CHECK-LABEL: @no_padding_without_register_counts
// CHECK-SAME: threads = 160
// CHECK-NOT: idle
truchet.kernel @no_padding_without_register_counts() {
  truchet.role "load" warps 1 {}
  truchet.role "math" warps 4 {}
}

// -----

truchet.kernel @too_many_registers() {
  truchet.role "load" warps 1 registers 40 {}
  // expected-error @+1 {{the roles ask for 66560 registers (math: 256 x 240, load: 32 x 40, idle: 96 x 40), but a CTA of 384 threads has 64512}}
  truchet.role "math" warps 8 registers 240 {}
}

// -----

truchet.kernel @too_many_warps() {
  // expected-error @+1 {{role 'math' brings the CTA to 36 warps, but sm_90a allows 32}}
  truchet.role "math" warps 12 copies 3 {}
}

// -----

// expected-error @+1 {{kernel 'no_role' has no role}}
truchet.kernel @no_role() {
  %x = truchet.block_id 0
}
