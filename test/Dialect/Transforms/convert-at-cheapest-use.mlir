// RUN: truchet-opt %s --split-input-file --verify-diagnostics --mlir-print-local-scope \
// RUN:   --truchet-infer-layouts --truchet-choose-swizzles --cse | FileCheck %s

// The tile is narrowest in the middle.
// CHECK-LABEL: @narrow_types
truchet.kernel @narrow_types() {
  truchet.role "all" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    %sum = truchet.load %c : <64x64xf32, accumulator> -> tensor<64x64xf32>
    // CHECK-NOT: truchet.convert_layout
    // CHECK: %[[HALF:.*]] = arith.truncf
    // CHECK: truchet.convert_layout %[[HALF]]
    // CHECK-NOT: truchet.convert_layout
    %half = arith.truncf %sum : tensor<64x64xf32> to tensor<64x64xf16>
    %wide = arith.extf %half : tensor<64x64xf16> to tensor<64x64xf32>
    %flipped = truchet.transpose %wide [1, 0] : tensor<64x64xf32> -> tensor<64x64xf32>
    truchet.store %flipped, %c : tensor<64x64xf32>, <64x64xf32, accumulator>
  }
}

// -----

// A wide tile before the loop is cheaper than a narrow one in it.
// CHECK-LABEL: @outside_loops
truchet.kernel @outside_loops(%n: i32) {
  %b = truchet.shared "b" : <64x64xf16, shared>
  truchet.role "all" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    %sum = truchet.load %c : <64x64xf32, accumulator> -> tensor<64x64xf32>
    // CHECK: truchet.convert_layout {{.*}} -> tensor<64x64xf32,
    // CHECK: scf.for
    // CHECK-NOT: truchet.convert_layout
    scf.for %i = %n to %n step %n : i32 {
      %half = arith.truncf %sum : tensor<64x64xf32> to tensor<64x64xf16>
      %a = truchet.transpose %half [1, 0] : tensor<64x64xf16> -> tensor<64x64xf16>
      truchet.mma %a, %b, %c : tensor<64x64xf16>, <64x64xf16, shared>, <64x64xf32, accumulator>
    }
  }
}

// -----

// CHECK-LABEL: @small_tiles
truchet.kernel @small_tiles() {
  truchet.role "all" warps 4 {
    %c = truchet.accumulator : <64x64xf32, accumulator>
    %sum = truchet.load %c : <64x64xf32, accumulator> -> tensor<64x64xf32>
    // CHECK-NOT: truchet.convert_layout
    // CHECK: %[[TOP:.*]] = truchet.reduce
    // CHECK: truchet.convert_layout %[[TOP]]
    // CHECK-NOT: truchet.convert_layout
    %top = truchet.reduce max %sum along 1 : tensor<64x64xf32> -> tensor<64xf32>
    %columns = truchet.broadcast %top along 0 : tensor<64xf32> -> tensor<64x64xf32>
    truchet.store %columns, %c : tensor<64x64xf32>, <64x64xf32, accumulator>
  }
}

// -----

// Warpgroups divide the columns, and one conversion serves both halves.
// CHECK-LABEL: @one_for_all_the_slices
truchet.kernel @one_for_all_the_slices(%y: !truchet.view<64x256xf32, global> {truchet.unit_stride = 1, truchet.align = 16}) {
  truchet.role "all" warps 8 {
    %c = truchet.accumulator : <64x512xf32, accumulator>
    // CHECK: %[[SUM:.*]] = truchet.load
    // CHECK: %[[MOVED:.*]] = truchet.convert_layout %[[SUM]]
    // CHECK-NEXT: truchet.extract %[[MOVED]]
    // CHECK-NEXT: truchet.extract %[[MOVED]]
    // CHECK-NOT: truchet.convert_layout
    %sum = truchet.load %c : <64x512xf32, accumulator> -> tensor<64x512xf32>
    %left = truchet.extract %sum [0, 0] : tensor<64x512xf32> -> tensor<64x256xf32>
    %right = truchet.extract %sum [0, 256] : tensor<64x512xf32> -> tensor<64x256xf32>
    %gated = arith.mulf %left, %right : tensor<64x256xf32>
    truchet.store %gated, %y : tensor<64x256xf32>, <64x256xf32, global>
  }
}

// -----

// CHECK-LABEL: @a_repeated_product
truchet.kernel @a_repeated_product() {
  %b = truchet.shared "b" : <64x64xf16, shared>
  truchet.role "all" warps 8 {
    // CHECK: truchet.accumulator repeated
    // CHECK-NOT: truchet.convert_layout
    // CHECK: truchet.accumulator :
    %s = truchet.accumulator : <64x64xf32, accumulator>
    truchet.mma %b, %b, %s : <64x64xf16, shared>, <64x64xf16, shared>, <64x64xf32, accumulator>
    %sum = truchet.load %s : <64x64xf32, accumulator> -> tensor<64x64xf32>
    %p = arith.truncf %sum : tensor<64x64xf32> to tensor<64x64xf16>
    %o = truchet.accumulator : <64x64xf32, accumulator>
    truchet.mma %p, %b, %o : tensor<64x64xf16>, <64x64xf16, shared>, <64x64xf32, accumulator>
  }
}

// -----

// A whole loop of MMAs is not repeated to save one conversion after it.
// CHECK-LABEL: @a_long_product
truchet.kernel @a_long_product(%n: i32) {
  %b = truchet.shared "b" : <64x64xf16, shared>
  truchet.role "all" warps 8 {
    // CHECK-NOT: repeated
    // CHECK: truchet.convert_layout {{.*}} -> tensor<64x64xf16,
    %s = truchet.accumulator : <64x64xf32, accumulator>
    scf.for %i = %n to %n step %n : i32 {
      truchet.mma %b, %b, %s : <64x64xf16, shared>, <64x64xf16, shared>, <64x64xf32, accumulator>
    }
    %sum = truchet.load %s : <64x64xf32, accumulator> -> tensor<64x64xf32>
    %p = arith.truncf %sum : tensor<64x64xf32> to tensor<64x64xf16>
    %o = truchet.accumulator : <64x64xf32, accumulator>
    truchet.mma %p, %b, %o : tensor<64x64xf16>, <64x64xf16, shared>, <64x64xf32, accumulator>
  }
}
