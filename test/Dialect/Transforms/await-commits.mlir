// RUN: truchet-opt %s --truchet-place-waits --truchet-await-commits | FileCheck %s --implicit-check-not='wait mma'

truchet.kernel @reads_its_own_product() attributes {arch = "sm_100a"} {
  %x = truchet.shared "x" : <128x128xf16, shared>
  %c = truchet.tensor_memory "c" : <128x128xf32, tensor>
  // CHECK: %[[DONE:.*]] = truchet.mbarriers "math.multiplied" size 1 arrivals 1
  truchet.role "math" warps 4 {
    // CHECK: truchet.mma
    // CHECK-NEXT: truchet.commit %[[DONE]]
    // CHECK: truchet.wait_phase %[[DONE]]{{.*}} writes 'c'
    // CHECK: truchet.load
    truchet.mma %x, %x, %c : <128x128xf16, shared>, <128x128xf16, shared>, <128x128xf32, tensor>
    %sum = truchet.load %c : <128x128xf32, tensor> -> tensor<128x128xf32>
  }
}

// CHECK-LABEL: @leaves_the_younger_in_flight
truchet.kernel @leaves_the_younger_in_flight() attributes {arch = "sm_100a"} {
  %x = truchet.shared "x" : <128x128xf16, shared>
  %c = truchet.tensor_memory "c" : <128x128xf32, tensor>
  %d = truchet.tensor_memory "d" : <128x128xf32, tensor>
  truchet.role "math" warps 4 {
    // CHECK: truchet.mma
    // CHECK-NEXT: truchet.commit %[[DONE:.*]][%[[FIRST:.*]]]
    // CHECK-NEXT: truchet.mma
    // CHECK-NOT: truchet.commit
    // CHECK: truchet.wait_phase %[[DONE]][%[[FIRST]]]{{.*}} writes 'c'
    // CHECK: truchet.load
    // CHECK-NEXT: truchet.commit
    // CHECK: truchet.wait_phase {{.*}} writes 'd'
    truchet.mma %x, %x, %c : <128x128xf16, shared>, <128x128xf16, shared>, <128x128xf32, tensor>
    truchet.mma %x, %x, %d : <128x128xf16, shared>, <128x128xf16, shared>, <128x128xf32, tensor>
    %first = truchet.load %c : <128x128xf32, tensor> -> tensor<128x128xf32>
    %second = truchet.load %d : <128x128xf32, tensor> -> tensor<128x128xf32>
  }
}

// Within the branch, the commit would have to cover the younger MMA too.
// CHECK-LABEL: @leaves_a_branch_that_chooses_a_value
truchet.kernel @leaves_a_branch_that_chooses_a_value(%i: i32) attributes {arch = "sm_100a"} {
  %x = truchet.shared "x" : <128x128xf16, shared>
  %c = truchet.tensor_memory "c" : <128x128xf32, tensor>
  %d = truchet.tensor_memory "d" : <128x128xf32, tensor>
  truchet.role "math" warps 4 {
    %odd = arith.trunci %i : i32 to i1
    // CHECK: truchet.mma
    // CHECK-NEXT: truchet.commit
    // CHECK-NEXT: truchet.mma
    // CHECK: truchet.wait_phase {{.*}} writes 'c'
    // CHECK: scf.if
    // CHECK: else
    // CHECK-NEXT: truchet.load
    truchet.mma %x, %x, %c : <128x128xf16, shared>, <128x128xf16, shared>, <128x128xf32, tensor>
    truchet.mma %x, %x, %d : <128x128xf16, shared>, <128x128xf16, shared>, <128x128xf32, tensor>
    %chosen = scf.if %odd -> tensor<128x128xf32> {
      %ones = arith.constant dense<1.0> : tensor<128x128xf32>
      scf.yield %ones : tensor<128x128xf32>
    } else {
      %sum = truchet.load %c : <128x128xf32, tensor> -> tensor<128x128xf32>
      scf.yield %sum : tensor<128x128xf32>
    }
  }
}
