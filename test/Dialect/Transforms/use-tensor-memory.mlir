// RUN: truchet-opt %s --truchet-use-tensor-memory --truchet-promote-variables --canonicalize | FileCheck %s

!tile = !truchet.view<128x128xf16, shared>

// CHECK-LABEL: @zero_by_the_first_flag
truchet.kernel @zero_by_the_first_flag(%n: i32, %m: i32) attributes {arch = "sm_100a"} {
  %x = truchet.shared "x" : !tile
  // CHECK: truchet.tensor_memory "accumulator" : <2x128x128xf32, tensor>
  truchet.role "math" warps 4 copies 2 {
    %c = truchet.accumulator : <128x128xf32, accumulator>
    // CHECK: %[[LIVE:.*]] = scf.for {{.*}} iter_args(%[[SO_FAR:.*]] = %false)
    // CHECK: truchet.mma {{.*}} accumulate %[[SO_FAR]]
    // CHECK: scf.yield %true
    scf.for %i = %n to %m step %n : i32 {
      truchet.mma %x, %x, %c : !tile, !tile, <128x128xf32, accumulator>
    }
    // CHECK: scf.if %[[LIVE]]
    // CHECK-NEXT: truchet.load {{.*}} <128x128xf32, tensor>
    %sum = truchet.load %c : <128x128xf32, accumulator> -> tensor<128x128xf32>
    truchet.print "sum" (%sum : tensor<128x128xf32>)
  }
}

// CHECK-LABEL: @an_operand_in_registers
// CHECK-NOT: tensor_memory
truchet.kernel @an_operand_in_registers() attributes {arch = "sm_100a"} {
  %x = truchet.shared "x" : !tile
  truchet.role "math" warps 4 {
    %a = arith.constant dense<1.0> : tensor<128x128xf16>
    %c = truchet.accumulator : <128x128xf32, accumulator>
    truchet.mma %a, %x, %c : tensor<128x128xf16>, !tile, <128x128xf32, accumulator>
  }
}

// CHECK-LABEL: @two_warpgroups_reduce_rows
// CHECK-NOT: tensor_memory
truchet.kernel @two_warpgroups_reduce_rows() attributes {arch = "sm_100a"} {
  %x = truchet.shared "x" : !tile
  truchet.role "math" warps 8 {
    %c = truchet.accumulator : <128x128xf32, accumulator>
    truchet.mma %x, %x, %c : !tile, !tile, <128x128xf32, accumulator>
    %sum = truchet.load %c : <128x128xf32, accumulator> -> tensor<128x128xf32>
    %top = truchet.reduce max %sum along 1 : tensor<128x128xf32> -> tensor<128xf32>
    truchet.print "top" (%top : tensor<128xf32>)
  }
}
