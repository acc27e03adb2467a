// RUN: truchet-opt %s --split-input-file --verify-diagnostics

truchet.kernel @a_view_of_an_accumulator() {
  truchet.role "math" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    // expected-error @+2 {{only memory has views}}
    // expected-error @+1 {{failed to infer returned types}}
    %turned = "truchet.permute"(%c) <{order = array<i64: 1, 0>}> : (!truchet.view<64x64xf32, accumulator>) -> !truchet.view<64x64xf32, accumulator>
  }
}

// -----

truchet.kernel @no_such_atom() {
  %x = truchet.shared "x" : <64x64xf16, shared>
  truchet.role "math" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    // expected-error @+1 {{sm_90a has no MMA atom 'wgmma'; leave it out, or use one of wgmma.f32.f16, }}
    truchet.mma %x, %x, %c atom "wgmma" : <64x64xf16, shared>, <64x64xf16, shared>, <64x64xf32, accumulator>
  }
}

// -----

truchet.kernel @another_targets_atom() attributes {arch = "sm_120a"} {
  %x = truchet.shared "x" : <64x64xf16, shared>
  truchet.role "math" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    // expected-error @+1 {{sm_120a has no MMA atom 'wgmma.f32.f16'}}
    truchet.mma %x, %x, %c atom "wgmma.f32.f16" : <64x64xf16, shared>, <64x64xf16, shared>, <64x64xf32, accumulator>
  }
}

// -----

truchet.kernel @another_family() {
  %x = truchet.shared "x" : <64x64xf16, shared>
  truchet.role "math" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    // expected-error @+1 {{needs an atom of wgmma}}
    truchet.mma %x, %x, %c atom "mma.sync.f32.f16" : <64x64xf16, shared>, <64x64xf16, shared>, <64x64xf32, accumulator>
  }
}

// -----

truchet.kernel @other_types() {
  %x = truchet.shared "x" : <64x64xf16, shared>
  truchet.role "math" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    // expected-error @+1 {{multiplies bf16, not 'f16' by 'f16'}}
    truchet.mma %x, %x, %c atom "wgmma.f32.bf16" : <64x64xf16, shared>, <64x64xf16, shared>, <64x64xf32, accumulator>
  }
}

// -----

truchet.kernel @b_in_registers() {
  %x = truchet.shared "x" : <64x64xf16, shared>
  truchet.role "math" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    %b = arith.constant dense<1.0> : tensor<64x64xf16>
    // expected-error @+1 {{cannot read these operands where they are}}
    truchet.mma %x, %b, %c atom "wgmma.f32.f16" : <64x64xf16, shared>, tensor<64x64xf16>, <64x64xf32, accumulator>
  }
}

// -----

truchet.kernel @of_a_warp_mma() {
  truchet.role "math" warps 4 {
    %x = arith.constant dense<1.0> : tensor<64x64xf32>
    // expected-error @+1 {{multiplies 8-bit floats, not 'f32' by 'f32'}}
    %sum = truchet.warp_mma %x, %x, %x atom "mma.sync.f32.fp8" : tensor<64x64xf32>, tensor<64x64xf32>, tensor<64x64xf32>
  }
}
