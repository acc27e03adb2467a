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
