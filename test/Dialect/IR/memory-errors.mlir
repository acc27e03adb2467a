// RUN: truchet-opt %s --split-input-file --verify-diagnostics

truchet.kernel @load_shape() {
  %s = truchet.shared "s" : <64x64xf16, shared>
  truchet.role "all" warps 4 {
    // expected-error @+1 {{the source has shape [64, 64], but the destination has shape [64, 32]}}
    %t = truchet.load %s : <64x64xf16, shared> -> tensor<64x32xf16>
  }
}

// -----

truchet.kernel @store_type() {
  %s = truchet.shared "s" : <64x64xf16, shared>
  truchet.role "all" warps 4 {
    %t = arith.constant dense<0.0> : tensor<64x64xf32>
    // expected-error @+1 {{the source holds 'f32', but the destination holds 'f16'}}
    truchet.store %t, %s : tensor<64x64xf32>, <64x64xf16, shared>
  }
}

// -----

truchet.kernel @untiled(%g: !truchet.view<?x64xf16, global>) {
  %s = truchet.shared "s" : <64x64xf16, shared>
  truchet.role "all" warps 4 {
    // expected-error @+1 {{has run-time extents; tile or slice it first}}
    truchet.copy %g, %s : <?x64xf16, global>, <64x64xf16, shared>
  }
}

// -----

truchet.kernel @copy_spaces() {
  %s = truchet.shared "s" : <64x64xf16, shared>
  truchet.role "all" warps 4 {
    // expected-error @+1 {{not from shared to shared}}
    truchet.copy %s, %s : <64x64xf16, shared>, <64x64xf16, shared>
  }
}

// -----

truchet.kernel @multicast_store(%g: !truchet.view<?x64xf16, global>) {
  %s = truchet.shared "s" : <64x64xf16, shared>
  truchet.role "all" warps 4 {
    // expected-error @+1 {{only a copy into shared memory can multicast}}
    truchet.copy %s, %g multicast 0 : <64x64xf16, shared>, <?x64xf16, global>
  }
}

// -----

truchet.kernel @untransposed() {
  %a = truchet.shared "a" : <64x32xf16, shared>
  %b = truchet.shared "b" : <64x32xf16, shared>
  truchet.role "all" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    // expected-error @+1 {{not [64, 32] by [64, 32]; transpose the second operand}}
    truchet.mma %a, %b, %c : !truchet.view<64x32xf16, shared>, <64x32xf16, shared>, <64x64xf32, accumulator>
  }
}

// -----

truchet.kernel @product_shape() {
  %a = truchet.shared "a" : <64x32xf16, shared>
  %b = truchet.shared "b" : <32x32xf16, shared>
  truchet.role "all" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    // expected-error @+1 {{the product has shape [64, 32], but the accumulator has shape [64, 64]}}
    truchet.mma %a, %b, %c : !truchet.view<64x32xf16, shared>, <32x32xf16, shared>, <64x64xf32, accumulator>
  }
}

// -----

truchet.kernel @mixed_types() {
  %a = truchet.shared "a" : <64x32xf16, shared>
  %b = truchet.shared "b" : <32x64xbf16, shared>
  truchet.role "all" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    // expected-error @+1 {{cannot multiply 'f16' by 'bf16'}}
    truchet.mma %a, %b, %c : !truchet.view<64x32xf16, shared>, <32x64xbf16, shared>, <64x64xf32, accumulator>
  }
}

// -----

truchet.kernel @depth() {
  %a = truchet.shared "a" : <64x24xf16, shared>
  %b = truchet.shared "b" : <24x64xf16, shared>
  truchet.role "all" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    // expected-error @+1 {{needs K to be a multiple of 16, not 24}}
    truchet.mma %a, %b, %c : !truchet.view<64x24xf16, shared>, <24x64xf16, shared>, <64x64xf32, accumulator>
  }
}

// -----

truchet.kernel @too_few_warps() {
  truchet.role "all" warps 1 {
    // expected-error @+1 {{takes 256 registers of each thread}}
    %c = truchet.accumulator : <64x128xf32, accumulator>
  }
}
