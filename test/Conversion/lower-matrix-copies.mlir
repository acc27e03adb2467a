// RUN: truchet-opt %s --truchet-lower-matrix-copies --cse --split-input-file --verify-diagnostics | FileCheck %s

// Two addresses that differ by an XOR, and two more by a constant.
// CHECK-LABEL: @accumulator
// CHECK: %[[FIRST:.*]] = llvm.inttoptr
// CHECK: nvvm.ldmatrix %[[FIRST]] {{.*}}layout<row>, num = 4
// CHECK: arith.xori %{{.*}}, %c32_i32
// CHECK: %[[SECOND:.*]] = llvm.inttoptr
// CHECK: nvvm.ldmatrix %[[SECOND]]
// CHECK: llvm.getelementptr %[[FIRST]][%c4096_i32]
// CHECK: llvm.getelementptr %[[SECOND]][%c4096_i32]
// CHECK-COUNT-4: nvvm.stmatrix
// CHECK-NOT: nvvm.stmatrix
!tile = tensor<64x64xbf16, #truchet.layout<"((4,8,4),(2,2,8)):((128,1,16),(64,8,512))">>
truchet.kernel @accumulator() {
  %s = truchet.shared "s" layout <"(64,(32,2)):(32,(1,2048))"> swizzle 64 at 0
      : <64x64xbf16, shared>
  truchet.role "all" warps 4 {
    %t = truchet.load %s : <64x64xbf16, shared> -> !tile
    truchet.store %t, %s : !tile, <64x64xbf16, shared>
  }
}

// -----

// CHECK-LABEL: @transposed
// CHECK: nvvm.ldmatrix {{.*}}layout<col>, num = 2
// CHECK: nvvm.stmatrix {{.*}}layout<col>{{.*}} : !llvm.ptr<3>, i32, i32{{$}}
!tile = tensor<16x8xf16, #truchet.layout<"((4,8),(2,2)):((32,1),(16,8))">>
truchet.kernel @transposed() {
  %s = truchet.shared "s" layout <"(16,8):(1,16)"> at 0 : <16x8xf16, shared>
  truchet.role "all" warps 1 {
    %t = truchet.load %s : <16x8xf16, shared> -> !tile
    truchet.store %t, %s : !tile, <16x8xf16, shared>
  }
}

// -----

// Rows that are not aligned to 16 bytes, and replicas to store, are left alone.
// CHECK-LABEL: @left_alone
// CHECK: truchet.load
// CHECK: truchet.store
!tile = tensor<8x8xf16, #truchet.layout<"((4,8,2),2):((16,1,0),8)">>
truchet.kernel @left_alone() {
  %padded = truchet.shared "padded" layout <"(8,8):(10,1)"> at 0 : <8x8xf16, shared>
  %dense = truchet.shared "dense" layout <"(8,8):(8,1)"> at 256 : <8x8xf16, shared>
  truchet.role "all" warps 2 {
    %t = truchet.load %padded : <8x8xf16, shared> -> !tile
    truchet.store %t, %dense : !tile, <8x8xf16, shared>
  }
}

// -----

truchet.kernel @unallocated() {
  %s = truchet.shared "s" layout <"32:1"> : <32xf32, shared>
  truchet.role "all" warps 1 {
    // expected-error @below {{'s' has no address; run truchet-allocate-shared}}
    %t = truchet.load %s : <32xf32, shared> -> tensor<32xf32, #truchet.layout<"(32,1):(1,0)">>
  }
}

// -----

// Bytes are transposed in pairs: a lane holds two columns of each of its rows.
// CHECK-LABEL: @transposed_bytes
// CHECK: nvvm.ldmatrix {{.*}}layout<col>, num = 2
// CHECK: nvvm.stmatrix {{.*}}layout<col>{{.*}} : !llvm.ptr<3>, i32, i32{{$}}
!tile = tensor<16x16xi8, #truchet.layout<"((4,8),(2,2,2)):((2,32),(16,1,8))">>
truchet.kernel @transposed_bytes() {
  %s = truchet.shared "s" layout <"(16,16):(16,1)"> at 0 : <16x16xi8, shared>
  truchet.role "all" warps 1 {
    %t = truchet.load %s : <16x16xi8, shared> -> !tile
    truchet.store %t, %s : !tile, <16x16xi8, shared>
  }
}
