// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-infer-layouts --truchet-lower-wgmma \
// RUN:   | FileCheck %s

// CHECK-LABEL: @both_majors_from_shared_memory
truchet.kernel @both_majors_from_shared_memory() {
  %a = truchet.shared "a" layout <"(64,32):(32,1)"> swizzle 64 at 0 : <64x32xbf16, shared>
  %b = truchet.shared "b" layout <"(32,64):(64,1)"> swizzle 128 at 4096 : <32x64xbf16, shared>
  truchet.role "math" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    // The second step along K moves A by 32 bytes and B by 16 rows, and always accumulates.
    // CHECK: nvvm.wgmma.fence.aligned
    // The descriptors' high words are 0x80000020 and 0x40000040.
    // CHECK: %[[A:.*]] = arith.ori %{{.*}}, %c-9223371899415822336_i64
    // CHECK: %[[B:.*]] = arith.ori %{{.*}}, %c4611686293305294848_i64
    // CHECK-NEXT: llvm.inline_asm
    // CHECK-SAME: m64n64k16.f32.bf16.bf16 {{.*}}$31}, a, b, $64, 1, 1, 0, 1;
    // CHECK-SAME: add.s64 a, $66, 2;
    // CHECK-SAME: add.s64 b, $65, 128;
    // CHECK-SAME: m64n64k16.f32.bf16.bf16 {{.*}}$31}, a, b, 1, 1, 1, 0, 1;
    // CHECK-SAME: %[[B]], %[[A]] :
    // CHECK: nvvm.wgmma.commit.group.sync.aligned
    truchet.mma %a, %b, %c : !truchet.view<64x32xbf16, shared>, <32x64xbf16, shared>, <64x64xf32, accumulator>
    // CHECK: nvvm.wgmma.wait.group.sync.aligned 0
    truchet.wait mma pending 0
  }
}

// CHECK-LABEL: @a_from_registers
truchet.kernel @a_from_registers(%g: !truchet.view<64x32xf8E4M3FN, global>) {
  %b = truchet.shared "b" layout <"(32,8):(1,32)"> swizzle 32 at 0 : <32x8xf8E5M2, shared>
  truchet.role "math" warps 4 {
    %a = truchet.load %g : <64x32xf8E4M3FN, global> -> tensor<64x32xf8E4M3FN>
    %c = truchet.accumulator : <64x8xf32, accumulator>
    // CHECK: llvm.inline_asm has_side_effects "", "r,r,r,r"
    // CHECK-NEXT: nvvm.wgmma.fence.aligned
    // CHECK: m64n8k32.f32.e4m3.e5m2 {$0, $1, $2, $3}, {$10, $11, $12, $13}, b, $8, 1, 1;
    truchet.mma %a, %b, %c : tensor<64x32xf8E4M3FN>, <32x8xf8E5M2, shared>, <64x8xf32, accumulator>
  }
}

// -----

truchet.kernel @fp8_is_k_major() {
  %x = truchet.shared "x" layout <"(64,64):(64,1)"> swizzle 64 : <64x64xf8E4M3FN, shared>
  truchet.role "math" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    // expected-error @+1 {{operands of type 'f8E4M3FN' must be contiguous along K}}
    truchet.mma %x, %x, %c : !truchet.view<64x64xf8E4M3FN, shared>, <64x64xf8E4M3FN, shared>, <64x64xf32, accumulator>
  }
}

// -----

truchet.kernel @padded_rows() {
  %x = truchet.shared "x" layout <"(64,64):(72,1)"> : <64x64xf16, shared>
  truchet.role "math" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    // expected-error @+1 {{an MMA cannot read this view of 'x', whose layout is (64,64):(72,1)}}
    truchet.mma %x, %x, %c : !truchet.view<64x64xf16, shared>, <64x64xf16, shared>, <64x64xf32, accumulator>
  }
}
