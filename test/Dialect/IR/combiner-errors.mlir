// RUN: truchet-opt %s --split-input-file --verify-diagnostics

truchet.kernel @shapes() {
  truchet.role "all" warps 1 {
    %a = truchet.iota : tensor<64xi32>
    %b = truchet.iota : tensor<32xi32>
    // expected-error @below {{needs sources of one shape, but has [64] and [32]}}
    %r:2 = truchet.reduce_with %a, %b along 0 : tensor<64xi32>, tensor<32xi32> -> i32, i32 {
    ^bb0(%p: i32, %q: i32, %s: i32, %t: i32):
      truchet.combined %p, %t : i32, i32
    }
  }
}

// -----

truchet.kernel @result() {
  truchet.role "all" warps 1 {
    %a = truchet.iota : tensor<64xi32>
    // expected-error @below {{cannot make 'i32' of 'tensor<64xi32>'}}
    %r = truchet.scan_with %a along 0 : tensor<64xi32> -> i32 {
    ^bb0(%p: i32, %q: i32):
      truchet.combined %p : i32
    }
  }
}

// -----

truchet.kernel @arguments() {
  truchet.role "all" warps 1 {
    %a = truchet.iota : tensor<64xi32>
    // expected-error @below {{needs a body that takes ('i32') twice}}
    %r = truchet.reduce_with %a along 0 : tensor<64xi32> -> i32 {
    ^bb0(%p: i32):
      truchet.combined %p : i32
    }
  }
}

// -----

truchet.kernel @end() {
  truchet.role "all" warps 1 {
    %a = truchet.iota : tensor<64xi32>
    // expected-error @below {{needs a body that ends in 'truchet.combined' of ('i32')}}
    %r = truchet.reduce_with %a along 0 : tensor<64xi32> -> i32 {
    ^bb0(%p: i32, %q: i32):
      truchet.combined %p, %q : i32, i32
    }
  }
}
