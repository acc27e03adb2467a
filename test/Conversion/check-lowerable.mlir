// RUN: truchet-opt %s --truchet-check-lowerable --split-input-file --verify-diagnostics

truchet.kernel @accepted(%n: i32) {
  truchet.role "all" warps 1 {
    %count = truchet.variable : <i64>
    %end = arith.index_cast %n : i32 to index
    scf.for %i = %end to %end step %end {
    }
  }
}

// -----

truchet.kernel @foreign_op() {
  // expected-error @below {{a kernel cannot hold 'scf.execute_region'}}
  scf.execute_region {
    scf.yield
  }
}

// -----

truchet.kernel @wide_integer(%n: i32) {
  // expected-error @below {{a kernel cannot hold a value of type 'i128'}}
  %wide = arith.extsi %n : i32 to i128
}

// -----

truchet.kernel @vector() {
  // expected-error @below {{a kernel cannot hold a value of type 'vector<4xf32>'}}
  %zeros = arith.constant dense<0.0> : vector<4xf32>
}

// -----

!vector = !truchet.view<?xf32, global>
truchet.kernel @carried_view(%x: !vector, %n: i32) {
  // expected-error @below {{cannot be chosen or carried at run time}}
  %last = scf.for %i = %n to %n step %n iter_args(%view = %x) -> !vector : i32 {
    scf.yield %view : !vector
  }
}

// -----

truchet.kernel @table() {
  truchet.role "all" warps 1 {
    // expected-error @below {{a constant tile must hold one value throughout}}
    %table = arith.constant dense<[1, 2]> : tensor<2xi32>
  }
}

// -----

truchet.kernel @stray_attribute(%x: f32) {
  // expected-error @below {{'arith.addf' takes no attribute "fastmathFlags"}}
  %sum = arith.addf %x, %x {fastmathFlags = 3} : f32
}

// -----

// expected-error @below {{'threads' and 'entry_registers' follow from the roles}}
truchet.kernel @counted_by_hand() attributes {threads = 64} {
  truchet.role "all" warps 1 {
  }
}

// -----

truchet.kernel @recipe_by_hand(%g: !truchet.view<64xf32, global>) {
  // expected-error @below {{only truchet-lower-tma writes a tensor map's recipe}}
  %map = truchet.tensor_map %g modes [] box [64] swizzle 0 recipe {} : <64xf32, global>
}
