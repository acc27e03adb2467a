// RUN: truchet-opt %s --truchet-pack-f32 | FileCheck %s
// RUN: sed s/sm_100a/sm_120a/ %s | truchet-opt --truchet-pack-f32 | FileCheck %s --check-prefix=SCALAR
// SCALAR-NOT: vector

!even = tensor<128xf32, #truchet.layout<"(32,4):(4,1)">>
!odd = tensor<96xf32, #truchet.layout<"(32,3):(3,1)">>
!double = tensor<128xf64, #truchet.layout<"(32,4):(4,1)">>

truchet.kernel @pairs(%s: f32) attributes {arch = "sm_100a"} {
  truchet.role "all" warps 1 {
    %x = truchet.splat %s : !even
    // CHECK-COUNT-2: arith.mulf {{.*}} fastmath<contract> : vector<2xf32>
    // CHECK: truchet.pack
    %product = arith.mulf %x, %x fastmath<contract> : !even
    // CHECK-COUNT-2: arith.addf {{.*}} : vector<2xf32>
    %sum = arith.addf %product, %x fastmath<contract> : !even
    // CHECK-COUNT-2: arith.subf {{.*}} : vector<2xf32>
    %difference = arith.subf %sum, %x fastmath<contract> : !even
    // CHECK-COUNT-2: math.fma {{.*}} : vector<2xf32>
    %fused = math.fma %difference, %x, %x : !even

    // ptxas would fuse these if they were paired.
    // CHECK: arith.mulf {{.*}} : tensor<128xf32
    %rounded = arith.mulf %x, %x : !even
    // CHECK: arith.addf {{.*}} : tensor<128xf32
    %rounded_again = arith.addf %rounded, %x : !even

    // CHECK: arith.divf {{.*}} : tensor<128xf32
    %quotient = arith.divf %fused, %x : !even
    // CHECK: arith.addf {{.*}} : tensor<96xf32
    %y = truchet.splat %s : !odd
    %unpaired = arith.addf %y, %y fastmath<contract> : !odd
    // CHECK: arith.addf {{.*}} : tensor<128xf64
    %z = arith.constant dense<1.0> : !double
    %wide = arith.addf %z, %z fastmath<contract> : !double
    // CHECK: arith.addf {{.*}} : f32
    %scalar = arith.addf %s, %s fastmath<contract> : f32
  }
}
