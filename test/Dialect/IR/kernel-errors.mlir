// RUN: truchet-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{there is no target 'sm_13'; choose one of sm_90a}}
truchet.kernel @target() attributes {arch = "sm_13"} {
  %x = truchet.block_id 0
}

// -----

// expected-error @+1 {{argument 'arg0' must be a global view or a number}}
truchet.kernel @argument(%x0: index) {
  %x = truchet.block_id 0
}

// -----

// expected-error @+1 {{argument 'arg0' is half a byte; pass an f32, and convert it}}
truchet.kernel @half_a_byte(%x0: f4E2M1FN) {
  %x = truchet.block_id 0
}

// -----

// Being a float of 8 bits does not make it one of those in the table.
// expected-error @+1 {{argument 'arg0' must be a global view or a number}}
truchet.kernel @unknown_float(%x0: f8E4M3FNUZ) {
  %x = truchet.block_id 0
}

// -----

// expected-error @+1 {{has 1 modes, so mode 1 cannot be the one with unit stride}}
truchet.kernel @unit_stride(%x0: !truchet.view<?xf32, global> {truchet.unit_stride = 1}) {
  %x = truchet.block_id 0
}

// -----

// expected-error @+1 {{a power of two and at least 4, not 2}}
truchet.kernel @alignment(%x0: !truchet.view<?xf32, global> {truchet.align = 2}) {
  %x = truchet.block_id 0
}

// -----

truchet.kernel @registers() {
  // expected-error @+1 {{asks for 100 registers; the count must be a multiple of 8 from 24 to 256}}
  truchet.role "all" warps 4 registers 100 {}
}

// -----

truchet.kernel @cluster(%n: i32) {
  // expected-error @+1 {{a cluster holds 1 to 8 CTAs, unlike [4, 4]}}
  truchet.grid %n, %n cluster [4, 4]
}

// -----

truchet.kernel @outside_a_role() {
  // expected-error @+1 {{'thread_id' needs threads to run on}}
  %me = truchet.thread_id
}

// -----

truchet.kernel @inside_a_role() {
  truchet.role "all" warps 4 {
    // expected-error @+1 {{'shared' holds for the whole kernel}}
    %s = truchet.shared "s" : <64x64xf16, shared>
  }
}

// -----

truchet.kernel @huge_tile() {
  truchet.role "all" warps 4 {
    // expected-error @+1 {{gives each of the 128 threads of role 'all' over 1024 elements}}
    %t = arith.constant dense<0.0> : tensor<4096x4096xf32>
  }
}

// -----

truchet.kernel @print() {
  truchet.role "all" warps 4 {
    %t = arith.constant dense<0.0> : tensor<64x8xf32>
    // expected-error @+1 {{a tile must be printed on its own}}
    truchet.print "t" (%t, %t : tensor<64x8xf32>, tensor<64x8xf32>)
  }
}

// -----

truchet.kernel @placed_twice() attributes {arch = "sm_100a"} {
  %sums = truchet.tensor_memory "sums" : <128x128xf32, tensor>
  %halves = truchet.tensor_memory "halves" at 0 : <128x64xf16, tensor>
  // expected-error @+1 {{'halves' has been given two places}}
  truchet.overlay %halves over %sums at 0 : <128x64xf16, tensor>, <128x128xf32, tensor>
}
