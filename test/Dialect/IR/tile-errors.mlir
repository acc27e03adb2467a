// RUN: truchet-opt %s --split-input-file --verify-diagnostics

truchet.kernel @reduce_axis() {
  truchet.role "all" warps 4 {
    %t = arith.constant dense<0.0> : tensor<64x8xf32>
    // expected-error @+1 {{a tile of shape [64, 8] has no axis 2}}
    %r = truchet.reduce sum %t along 2 : tensor<64x8xf32> -> tensor<64xf32>
  }
}

// -----

truchet.kernel @broadcast_shape() {
  truchet.role "all" warps 4 {
    %t = arith.constant dense<0.0> : tensor<64x8xf32>
    // expected-error @+1 {{shape [2, 8, 64] without axis 0 is [8, 64], not [64, 8]}}
    %r = truchet.broadcast %t along 0 : tensor<64x8xf32> -> tensor<2x8x64xf32>
  }
}

// -----

truchet.kernel @extract_outside() {
  truchet.role "all" warps 4 {
    %t = arith.constant dense<0.0> : tensor<64x8xf32>
    // expected-error @+1 {{does not lie within a tile of shape [64, 8]}}
    %r = truchet.extract %t [0, 6] : tensor<64x8xf32> -> tensor<64x4xf32>
  }
}

// -----

truchet.kernel @transpose_shape() {
  truchet.role "all" warps 4 {
    %t = arith.constant dense<0.0> : tensor<64x8xf32>
    // expected-error @+1 {{does not turn shape [64, 8] into [64, 8]}}
    %r = truchet.transpose %t [1, 0] : tensor<64x8xf32> -> tensor<64x8xf32>
  }
}

// -----

truchet.kernel @reshape_size() {
  truchet.role "all" warps 4 {
    %t = arith.constant dense<0.0> : tensor<64x8xf32>
    // expected-error @+1 {{has another number of elements}}
    %r = truchet.reshape %t : tensor<64x8xf32> -> tensor<64xf32>
  }
}

// -----

truchet.kernel @layout_with_holes() {
  truchet.role "all" warps 4 {
    %t = arith.constant dense<0.0> : tensor<64x8xf32>
    // expected-error @+1 {{does not give each element of a [64, 8] tile to exactly one}}
    %r = truchet.with_layout %t, <"(128,4):(1,1)"> : tensor<64x8xf32>
  }
}

// -----

truchet.kernel @layout_threads() {
  truchet.role "all" warps 4 {
    %t = arith.constant dense<0.0> : tensor<64x8xf32>
    // expected-error @+1 {{is for 32 threads, but role 'all' has 128}}
    %r = truchet.with_layout %t, <"(32,16):(16,1)"> : tensor<64x8xf32>
  }
}

// -----

truchet.kernel @unpack_without_layout() {
  truchet.role "all" warps 4 {
    %t = arith.constant dense<0.0> : tensor<64x8xf32>
    // expected-error @+1 {{is not a tile with a #truchet.layout}}
    %r = truchet.unpack %t : tensor<64x8xf32>
  }
}

// -----

truchet.kernel @pick_outside() {
  truchet.role "all" warps 4 {
    %t = arith.constant dense<0.0> : tensor<64x8xf32>
    // expected-error @+1 {{index 8 is outside an extent of 8}}
    %r = truchet.pick %t [8] along 1 : tensor<64x8xf32> -> tensor<64xf32>
  }
}

// -----

truchet.kernel @concat_length() {
  truchet.role "all" warps 4 {
    %t = arith.constant dense<0.0> : tensor<64x8xf32>
    // expected-error @+1 {{the parts add up to 16 along axis 1, not to 24}}
    %r = truchet.concat %t, %t along 1 : tensor<64x8xf32>, tensor<64x8xf32> -> tensor<64x24xf32>
  }
}

// -----

truchet.kernel @concat_shape() {
  truchet.role "all" warps 4 {
    %t = arith.constant dense<0.0> : tensor<64x8xf32>
    // expected-error @+1 {{a part of shape [64, 8] may differ from [32, 8] only along axis 1}}
    %r = truchet.concat %t along 1 : tensor<64x8xf32> -> tensor<32x8xf32>
  }
}

// -----

truchet.kernel @cumsum_of_conditions() {
  truchet.role "all" warps 4 {
    %t = arith.constant dense<true> : tensor<64xi1>
    // expected-error @+1 {{elements of type 'i1' cannot be combined}}
    %r = truchet.cumsum %t along 0 : tensor<64xi1>
  }
}
