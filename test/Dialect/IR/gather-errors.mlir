// RUN: truchet-opt %s --split-input-file --verify-diagnostics

truchet.kernel @no_mode(%x: !truchet.view<f32, global>) {
  truchet.role "all" warps 1 {
    %rows = truchet.iota : tensor<32xi32>
    // expected-error @+1 {{a tile can index only a mode of global or shared memory}}
    %some = truchet.take %x[%rows] : <f32, global>, tensor<32xi32>
  }
}

// -----

truchet.kernel @nothing_taken(%x: !truchet.view<32x8xf16, global>) {
  %s = truchet.shared "s" : <32x8xf16, shared>
  truchet.role "all" warps 1 {
    // expected-error @+1 {{a gather copies the rows that a tile of one axis names}}
    truchet.gather %x, %s : <32x8xf16, global>, <32x8xf16, shared>
  }
}

// -----

truchet.kernel @short_rows(%x: !truchet.view<?x4xf16, global>) {
  %s = truchet.shared "s" : <32x4xf16, shared>
  truchet.role "all" warps 1 {
    %rows = truchet.iota : tensor<32xi32>
    %some = truchet.take %x[%rows] : <?x4xf16, global>, tensor<32xi32>
    // expected-error @+1 {{each a multiple of 16 bytes}}
    truchet.gather %some, %s : <32x4xf16, global>, <32x4xf16, shared>
  }
}
