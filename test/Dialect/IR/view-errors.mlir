// RUN: truchet-opt %s --split-input-file --verify-diagnostics

truchet.kernel @layout_shape() {
  // expected-error @+1 {{has shape [64, 32], but buffer 's' has shape [64, 64]}}
  %s = truchet.shared "s" layout <"(64,32):(32,1)"> : <64x64xf16, shared>
}

// -----

truchet.kernel @overlapping_layout() {
  // expected-error @+1 {{must give each element of 's' an offset of its own}}
  %s = truchet.shared "s" layout <"(64,64):(32,1)"> : <64x64xf16, shared>
}

// -----

truchet.kernel @swizzle() {
  // expected-error @+1 {{a swizzle is 0, 32, 64 or 128 bytes wide, not 48}}
  %s = truchet.shared "s" swizzle 48 : <64x64xf16, shared>
}

// -----

truchet.kernel @mode(%g: !truchet.view<?x64xf16, global>) {
  // expected-error @+1 {{a tensor of shape [?, 64] has no mode 2}}
  %d = truchet.dim %g, 2 : <?x64xf16, global>
}

// -----

truchet.kernel @slice_rank() {
  %s = truchet.shared "s" : <64x64xf16, shared>
  // expected-error @+1 {{takes 2 offsets and sizes, not 1 and 1}}
  %v = truchet.slice %s[0] [8] : <64x64xf16, shared>
}

// -----

truchet.kernel @order() {
  %s = truchet.shared "s" : <64x64xf16, shared>
  // expected-error @+1 {{[0, 0] is not an order of the view's 2 modes}}
  %v = truchet.permute %s [0, 0] : <64x64xf16, shared>
}

// -----

truchet.kernel @compose_outside() {
  %s = truchet.shared "s" : <64x64xf16, shared>
  // expected-error @+1 {{reaches outside the 4096 elements}}
  %v = truchet.compose %s, <"64:128"> : <64x64xf16, shared>
}

// -----

truchet.kernel @accumulator_rows() {
  truchet.role "all" warps 4 {
    // expected-error @+1 {{a multiple of 16 rows and a multiple of 8 columns, but has shape [24, 64]}}
    %c = truchet.accumulator : <24x64xf32, accumulator>
  }
}

// -----

truchet.kernel @accumulator_registers() {
  truchet.role "all" warps 4 {
    // expected-error @+1 {{takes 256 registers of each thread}}
    %c = truchet.accumulator : <128x256xf32, accumulator>
  }
}

// -----

truchet.kernel @slice_outside() {
  %s = truchet.shared "s" : <64x64xf16, shared>
  truchet.role "all" warps 4 {
    // expected-error @+1 {{the slice 60:68 of mode 0 of 's' lies outside its extent of 64}}
    %v = truchet.slice %s[60, 0] [8, 64] : <64x64xf16, shared>
    %t = truchet.load %v : <8x64xf16, shared> -> tensor<8x64xf16>
  }
}

// -----

truchet.kernel @does_not_compose() {
  %s = truchet.shared "s" : <64x64xf16, shared>
  truchet.role "all" warps 4 {
    // expected-error @+1 {{layout 48:3 does not compose with this view of 's'}}
    %v = truchet.compose %s, <"48:3"> : <64x64xf16, shared>
    %t = truchet.load %v : <48xf16, shared> -> tensor<48xf16>
  }
}

// -----

truchet.kernel @edge_on_a_shared_axis(%g: !truchet.view<64xf32, global>, %n: i32) {
  truchet.role "all" warps 1 {
    %square = truchet.compose %g, <"(8,8):(1,8)"> : <64xf32, global>
    // expected-error @+1 {{mode 0 cannot have an edge of its own, because mode 1 runs along the same mode}}
    %some = truchet.slice %square[0, 0] [%n, 8] : <8x8xf32, global>
    %v = truchet.slice %some[0, 0] [8, 8] : <?x8xf32, global>
    %t = truchet.load %v : <8x8xf32, global> -> tensor<8x8xf32>
  }
}

// -----

truchet.kernel @registers_of_a_pair(%n: i32) attributes {arch = "sm_100a"} {
  truchet.grid %n cluster [2]
  truchet.role "mma" warps 4 pair {
    // expected-error @+1 {{role 'mma' runs only in the even CTA of its pair}}
    %c = truchet.accumulator : <128x64xf32, accumulator>
  }
}

// -----

truchet.kernel @pattern_within_elements() {
  // expected-error @+1 {{the swizzle of 's' would move parts of elements}}
  %s = truchet.shared "s" layout <"64:1"> pattern [2, 1, 3] : <64xf32, shared>
}

// -----

truchet.kernel @composed_modes(%g: !truchet.view<?x64xf16, global>) {
  // expected-error @+2 {{[1, 3] is not a range of the view's 2 modes}}
  // expected-error @+1 {{failed to infer returned types}}
  %v = "truchet.compose"(%g) {layout = #truchet.layout<"64:1">, modes = array<i64: 1, 3>}
      : (!truchet.view<?x64xf16, global>) -> !truchet.view<?x64xf16, global>
}

// -----

truchet.kernel @restride_steps(%g: !truchet.view<?xf16, global>, %n: i32, %step: i64) {
  // expected-error @+1 {{needs a depth for each new mode, a step for each leaf}}
  %v = truchet.restride %g at 0 merge (%n) into (%n, %n) depths [1, 1] radices () steps (%step)
      : <?xf16, global> -> <?x?xf16, global>
}
