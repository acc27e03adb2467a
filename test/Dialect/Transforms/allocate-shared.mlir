// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-allocate-shared | FileCheck %s

// CHECK-LABEL: @swizzled_buffers_start_with_their_pattern
// CHECK-SAME: shared_bytes = 2192
truchet.kernel @swizzled_buffers_start_with_their_pattern() {
  // CHECK: "full" size 2 arrivals 1 at 2176
  %full = truchet.mbarriers "full" size 2 arrivals 1
  // CHECK: "small" at 2048
  %small = truchet.shared "small" : <32xf32, shared>
  // CHECK: swizzle 128 at 0
  %tile = truchet.shared "tile" layout <"(16,64):(64,1)"> swizzle 128 : <16x64xbf16, shared>
}

// -----

truchet.kernel @too_large() {
  %a = truchet.shared "a" : <5x128x64xbf16, shared>
  // expected-error @+1 {{the kernel needs 245760 bytes of shared memory (a: 81920, b: 163840), but sm_90a allows a CTA 232448}}
  %b = truchet.shared "b" : <5x256x64xbf16, shared>
}
