// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-choose-swizzles | FileCheck %s

// CHECK-LABEL: @tma_decides_the_contiguous_mode
truchet.kernel @tma_decides_the_contiguous_mode(
    %rows: !truchet.view<64x128xbf16, global> {truchet.unit_stride = 1, truchet.align = 16},
    %columns: !truchet.view<64x128xbf16, global> {truchet.unit_stride = 0, truchet.align = 16}) {
  // CHECK: "a" layout <"(64,(64,2)):(64,(1,4096))"> swizzle 128
  %a = truchet.shared "a" : <64x128xbf16, shared>
  // CHECK: "b" layout <"(64,128):(1,64)"> swizzle 128
  %b = truchet.shared "b" : <64x128xbf16, shared>
  truchet.role "all" warps 4 {
    truchet.copy %rows, %a : <64x128xbf16, global>, <64x128xbf16, shared>
    truchet.copy %columns, %b : <64x128xbf16, global>, <64x128xbf16, shared>
  }
}

// -----

// CHECK-LABEL: @mma_prefers_k_and_the_widest_that_divides
truchet.kernel @mma_prefers_k_and_the_widest_that_divides() {
  // CHECK: "a" layout <"(64,(16,5)):(16,(1,1024))"> swizzle 32
  %a = truchet.shared "a" : <64x80xf16, shared>
  // CHECK: "b" layout <"((16,5),8):((1,128),16)"> swizzle 32
  %b = truchet.shared "b" : <80x8xf16, shared>
  truchet.role "all" warps 4 {
    %c = truchet.accumulator : <64x8xf32, accumulator>
    truchet.mma %a, %b, %c : !truchet.view<64x80xf16, shared>, <80x8xf16, shared>, <64x8xf32, accumulator>
  }
}

// -----

// CHECK-LABEL: @slices_narrow_the_swizzle
truchet.kernel @slices_narrow_the_swizzle(
    %x: !truchet.view<8x32xbf16, global> {truchet.unit_stride = 1, truchet.align = 16}) {
  // CHECK: "half" layout <"(8,(32,2)):(32,(1,256))"> swizzle 64
  %half = truchet.shared "half" : <8x64xbf16, shared>
  // CHECK: "given" layout <"(8,64):(72,1)"> swizzle 0
  %given = truchet.shared "given" layout <"(8,64):(72,1)"> : <8x64xbf16, shared>
  truchet.role "all" warps 1 {
    %right = truchet.slice %half[0, 32] [8, 32] : <8x64xbf16, shared>
    truchet.copy %x, %right : <8x32xbf16, global>, <8x32xbf16, shared>
  }
}

// -----

truchet.kernel @tma_cannot_transpose(
    %x: !truchet.view<64x64xbf16, global> {truchet.unit_stride = 1, truchet.align = 16},
    %y: !truchet.view<64x64xbf16, global> {truchet.unit_stride = 0, truchet.align = 16}) {
  %s = truchet.shared "s" : <64x64xbf16, shared>
  truchet.role "all" warps 1 {
    // expected-note @+1 {{the earlier copy is here}}
    truchet.copy %x, %s : <64x64xbf16, global>, <64x64xbf16, shared>
    // expected-error @+1 {{this copy needs 's' to be contiguous along another mode}}
    truchet.copy %s, %y : <64x64xbf16, shared>, <64x64xbf16, global>
  }
}

// -----

truchet.kernel @swizzle_wider_than_a_row() {
  // expected-error @+1 {{the rows of 's' are 64 bytes long, but must be a multiple of 128}}
  %s = truchet.shared "s" swizzle 128 : <64x32xbf16, shared>
}

// -----

// CHECK-LABEL: @words_that_only_threads_touch
truchet.kernel @words_that_only_threads_touch() {
  // CHECK: "whole" layout <"((4,2,2),32):((64,32,256),1)"> swizzle 128
  %whole = truchet.shared "whole" : <16x32xf32, shared>
  // CHECK: "cut" layout <"(16,32):(32,1)"> swizzle 128
  %cut = truchet.shared "cut" : <16x32xf32, shared>
  truchet.role "all" warps 1 {
    %a = truchet.load %whole : <16x32xf32, shared> -> tensor<16x32xf32>
    %rows = truchet.slice %cut[1, 0] [8, 32] : <16x32xf32, shared>
    %b = truchet.load %rows : <8x32xf32, shared> -> tensor<8x32xf32>
  }
}
