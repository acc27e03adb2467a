// RUN: truchet-opt %s --truchet-place-waits --truchet-await-commits | FileCheck %s --implicit-check-not='wait mma'

truchet.kernel @reads_its_own_product() attributes {arch = "sm_100a"} {
  %x = truchet.shared "x" : <128x128xf16, shared>
  %c = truchet.tensor_memory "c" : <128x128xf32, tensor>
  // CHECK: %[[DONE:.*]] = truchet.mbarriers "math.multiplied" size 1 arrivals 1
  truchet.role "math" warps 4 {
    // CHECK: truchet.mma
    // CHECK-NEXT: truchet.sync role
    // CHECK-NEXT: truchet.commit %[[DONE]]
    // CHECK: truchet.wait_phase %[[DONE]]{{.*}} writes 'c'
    // CHECK: truchet.load
    truchet.mma %x, %x, %c : <128x128xf16, shared>, <128x128xf16, shared>, <128x128xf32, tensor>
    %sum = truchet.load %c : <128x128xf32, tensor> -> tensor<128x128xf32>
  }
}
