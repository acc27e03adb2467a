// RUN: truchet-opt %s --truchet-lower-math --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @approximate
// CHECK: "llvm.nvvm.ex2.approx.ftz.f32"
// CHECK: "llvm.nvvm.lg2.approx.ftz.f"
// CHECK: "llvm.nvvm.rsqrt.approx.ftz.f"
// CHECK: "llvm.nvvm.sqrt.approx.ftz.f"
// CHECK: "llvm.nvvm.rcp.approx.ftz.f"
// CHECK: arith.extf %{{.*}} : bf16 to f32
// CHECK-NEXT: "tanh.approx.f32 $0, $1;"
// CHECK-NEXT: arith.truncf
truchet.kernel @approximate(%x: f32, %h: bf16) {
  %one = arith.constant 1.0 : f32
  %0 = math.exp2 %x fastmath<afn> : f32
  %1 = math.log2 %x fastmath<afn> : f32
  %2 = math.rsqrt %x fastmath<afn> : f32
  %3 = math.sqrt %x fastmath<afn> : f32
  %4 = arith.divf %one, %x fastmath<afn> : f32
  %5 = math.tanh %h fastmath<afn> : bf16
}

// CHECK-LABEL: @precise
// CHECK: "llvm.nvvm.ex2.approx.f32"
// CHECK: math.sqrt
// CHECK: arith.divf
truchet.kernel @precise(%x: f32) {
  %one = arith.constant 1.0 : f32
  %0 = math.exp2 %x : f32
  %1 = math.sqrt %x : f32
  %2 = arith.divf %one, %x : f32
}

// CHECK-LABEL: @expanded
// CHECK: arith.minimumf %arg0, %arg2
// CHECK-NEXT: arith.maximumf %{{.*}}, %arg1
// CHECK-NEXT: %[[INFINITY:.*]] = arith.constant 0x7F800000
// CHECK-NEXT: math.absf %arg0
// CHECK-NEXT: arith.cmpf oeq, %{{.*}}, %[[INFINITY]]
truchet.kernel @expanded(%x: f32, %low: f32, %high: f32) {
  %0 = math.clampf %x to [%low, %high] : f32
  %1 = math.isinf %x : f32
}

// CHECK-LABEL: @fp8
// CHECK-SAME: %[[LOW:.*]]: f32, %[[HIGH:.*]]: f32
// CHECK: nvvm.convert.f32x2.to.f8x2 %[[HIGH]], %[[LOW]] {{.*}}satfinite{{.*}}(f8E4M3FN)
// CHECK-NOT: nvvm.convert.f32x2
// CHECK: nvvm.convert.f8x2.to.f16x2
// CHECK-NOT: nvvm.convert
truchet.kernel @fp8(%low: f32, %high: f32) {
  %0 = arith.truncf %low : f32 to f8E4M3FN
  %1 = arith.truncf %high : f32 to f8E4M3FN
  %2 = arith.extf %0 : f8E4M3FN to f16
  %3 = arith.extf %1 : f8E4M3FN to f16
}

// -----

truchet.kernel @library_function(%x: f32) {
  // expected-error @below {{no instruction does 'math.erf' with 'f32'; build it from}}
  %0 = math.erf %x : f32
}

// -----

truchet.kernel @exact_tanh(%x: f32) {
  // expected-error @below {{allow an approximation with fastmath<afn>}}
  %0 = math.tanh %x : f32
}

// -----

truchet.kernel @double(%x: f64) {
  // expected-error @below {{no instruction does 'math.exp2' with 'f64'; convert to 'f32' first}}
  %0 = math.exp2 %x : f64
}

// -----

truchet.kernel @fp8_arithmetic(%x: f8E5M2) {
  // expected-error @below {{no instruction does 'arith.addf' with 'f8E5M2'}}
  %0 = arith.addf %x, %x : f8E5M2
}

// -----

// CHECK-LABEL: @one_rounding
// CHECK: llvm.nvvm.d2f.rz
// CHECK: arith.ori
// CHECK: nvvm.convert.f32x2.to.f8x2
truchet.kernel @one_rounding(%x: f64) {
  %0 = arith.truncf %x : f64 to f8E5M2
}

// -----

truchet.kernel @rounding_mode(%x: f32) {
  // expected-error @below {{cannot round upward}}
  %0 = arith.truncf %x upward : f32 to f16
}

// -----

// Bytes 1 and 0 of one word and 3 and 0 of another are one instruction.
// CHECK-LABEL: @bytes_of_two_words
// CHECK-SAME: (%[[X:.*]]: i32, %[[Y:.*]]: i32)
// CHECK: %[[SELECTOR:.*]] = arith.constant 1077 : i32
// CHECK: %[[WORD:.*]] = nvvm.prmt {{.*}}%[[SELECTOR]], %[[Y]], %[[X]]
// CHECK: arith.muli %[[WORD]]
truchet.kernel @bytes_of_two_words(%x: i32, %y: i32) {
  truchet.role "all" warps 1 {
    %c8 = arith.constant 8 : i32
    %c16 = arith.constant 16 : i32
    %c24 = arith.constant 24 : i32
    %x_high = arith.shrui %x, %c8 : i32
    %y_high = arith.shrui %y, %c24 : i32
    %a = arith.trunci %x_high : i32 to i8
    %b = arith.trunci %y_high : i32 to i8
    %c = arith.trunci %x : i32 to i8
    %d = arith.trunci %y : i32 to i8
    %wide_a = arith.extui %a : i8 to i32
    %wide_b = arith.extui %b : i8 to i32
    %wide_c = arith.extui %c : i8 to i32
    %wide_d = arith.extui %d : i8 to i32
    %placed_b = arith.shli %wide_b, %c8 : i32
    %placed_c = arith.shli %wide_c, %c16 : i32
    %placed_d = arith.shli %wide_d, %c24 : i32
    %ab = arith.ori %wide_a, %placed_b : i32
    %abc = arith.ori %ab, %placed_c : i32
    %word = arith.ori %abc, %placed_d : i32
    %used = arith.muli %word, %x : i32
  }
}
