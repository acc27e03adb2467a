// RUN: truchet-opt %s --split-input-file --verify-diagnostics

truchet.kernel @extents() {
  // expected-error @+1 {{needs one operand for each run-time extent}}
  %w = truchet.workspace "w" () : <?x4xi32, global>
}

// -----

truchet.kernel @no_modes() {
  // expected-error @+1 {{workspace 'w' needs at least one mode}}
  %w = truchet.workspace "w" () : <i32, global>
}

// -----

truchet.kernel @peer(%n: i32) {
  truchet.grid %n cluster [2]
  %s = truchet.shared "s" : <64xf32, shared>
  truchet.role "all" warps 1 {
    %two = arith.constant 2 : i32
    // expected-error @+1 {{the cluster has 2 CTAs along axis 0, so none is at 2}}
    %theirs = truchet.peer %s at %two along 0 : <64xf32, shared>
  }
}

// -----

truchet.kernel @stripe_size() {
  %w = truchet.workspace "w" () : <64xf32, global>
  // expected-error @+1 {{need a view of one mode and as many elements}}
  %room = truchet.stripe %w : <64xf32, global> -> <8x16xf32, global>
}

// -----

truchet.kernel @stripe_type() {
  %w = truchet.workspace "w" () : <64xf32, global>
  // expected-error @+1 {{the elements keep their type}}
  %room = truchet.stripe %w : <64xf32, global> -> <8x8xi32, global>
}

// -----

truchet.kernel @atomic(%x: f32) {
  %w = truchet.workspace "w" () : <4xf32, global>
  truchet.role "all" warps 1 {
    %one = truchet.slice %w[0] [1] drop [0] : <4xf32, global>
    // expected-error @+1 {{there is no atomic max of 'f32'; it takes integers of 32 or 64 bits}}
    %old = truchet.atomic max %x, %one relaxed gpu : f32, <f32, global>
  }
}

// -----

truchet.kernel @exchange(%x: f16) {
  %w = truchet.workspace "w" () : <4xf16, global>
  truchet.role "all" warps 1 {
    %one = truchet.slice %w[0] [1] drop [0] : <4xf16, global>
    // expected-error @+1 {{it takes integers of 32 or 64 bits, or a float of 32 or 64 bits}}
    %old = truchet.atomic exchange %x, %one relaxed gpu : f16, <f16, global>
  }
}

// -----

truchet.kernel @counter(%n: i32) {
  %w = truchet.workspace "w" () zeroed : <4xi32, global>
  truchet.role "all" warps 1 {
    // expected-error @+1 {{a counter is one element of i32}}
    truchet.wait_count %w, %n : <4xi32, global>
  }
}
