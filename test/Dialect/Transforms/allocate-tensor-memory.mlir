// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-allocate-tensor-memory | FileCheck %s

truchet.kernel @round_what_the_author_places() attributes {arch = "sm_100a"} {
  // CHECK: "large" at 192
  %large = truchet.tensor_memory "large" : <2x128x64xf32, tensor>
  // CHECK: "small" at 0
  %small = truchet.tensor_memory "small" : <128x128xf16, tensor>
  // CHECK: "scores" at 64
  %scores = truchet.tensor_memory "scores" at 64 : <128x128xf32, tensor>
  // CHECK: "weights" at 128
  %weights = truchet.tensor_memory "weights" at 128 : <128x128xf16, tensor>
}

// -----

truchet.kernel @too_many() attributes {arch = "sm_100a"} {
  %a = truchet.tensor_memory "a" : <128x384xf32, tensor>
  // expected-error @+1 {{'b' needs 256 columns of tensor memory, but sm_100a has 512, of which 'a' takes 384}}
  %b = truchet.tensor_memory "b" : <128x256xf32, tensor>
}

// -----

truchet.kernel @stage_over_stage() attributes {arch = "sm_100a"} {
  // CHECK: "sums" at 0
  %sums = truchet.tensor_memory "sums" : <128x256xf32, tensor>
  // CHECK: "scores" at 256
  %scores = truchet.tensor_memory "scores" : <2x128x128xf32, tensor>
  // CHECK: "weights" at 320 gap 80
  %weights = truchet.tensor_memory "weights" : <2x128x96xf16, tensor>
  // CHECK-NOT: truchet.overlay
  truchet.overlay %weights over %scores at 64 staged : <2x128x96xf16, tensor>, <2x128x128xf32, tensor>
}
