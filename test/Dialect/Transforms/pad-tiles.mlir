// RUN: truchet-opt %s --truchet-pad-tiles | FileCheck %s
// RUN: truchet-opt %s --truchet-pad-tiles --remarks-filter=truchet -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --check-prefix=REMARK

// REMARK: 128 threads cannot share a tile of shape [2880] {{.*}} padded to [3072]
// CHECK-LABEL: @row
// CHECK: %[[X:.*]] = truchet.load %{{.*}} {padded} : <2880xf32, global> -> tensor<3072xf32>
// CHECK: %[[END:.*]] = arith.constant dense<2880>
// CHECK: %[[EXISTS:.*]] = arith.cmpi ult, %{{.*}}, %[[END]]
// CHECK: %[[LOWEST:.*]] = arith.constant dense<0xFF800000>
// CHECK: %[[MASKED:.*]] = arith.select %[[EXISTS]], %[[X]], %[[LOWEST]]
// CHECK: truchet.reduce max %[[MASKED]]
// CHECK: truchet.cumsum %[[X]]
// CHECK: truchet.store {{.*}} {padded} : tensor<3072xf32>, <2880xf32, global>
truchet.kernel @row(%x: !truchet.view<2880xf32, global> {truchet.unit_stride = 0, truchet.align = 16}) {
  truchet.role "all" warps 4 {
    %row = truchet.load %x : <2880xf32, global> -> tensor<2880xf32>
    %top = truchet.reduce max %row along 0 : tensor<2880xf32> -> f32
    %tops = truchet.splat %top : tensor<2880xf32>
    %sums = truchet.cumsum %row along 0 : tensor<2880xf32>
    %both = arith.addf %sums, %tops : tensor<2880xf32>
    truchet.store %both, %x : tensor<2880xf32>, <2880xf32, global>
  }
}

// The outermost axis of a reshape grows with the row.
// CHECK-LABEL: @groups
// CHECK: truchet.reshape %{{.*}} : tensor<3072xf32> -> tensor<96x32xf32>
// CHECK-NEXT: truchet.reduce max %{{.*}} along 1 : tensor<96x32xf32> -> tensor<96xf32>
truchet.kernel @groups(%x: !truchet.view<2880xf32, global> {truchet.unit_stride = 0, truchet.align = 16},
                       %y: !truchet.view<90xf32, global> {truchet.unit_stride = 0}) {
  truchet.role "all" warps 4 {
    %row = truchet.load %x : <2880xf32, global> -> tensor<2880xf32>
    %groups = truchet.reshape %row : tensor<2880xf32> -> tensor<90x32xf32>
    %tops = truchet.reduce max %groups along 1 : tensor<90x32xf32> -> tensor<90xf32>
    truchet.store %tops, %y : tensor<90xf32>, <90xf32, global>
  }
}

// A stated layout keeps the shape of its tile, and of slices of that.
// CHECK-LABEL: @stated
// CHECK-NOT: padded
truchet.kernel @stated(%x: !truchet.view<2880xf32, global> {truchet.unit_stride = 0, truchet.align = 16},
                       %y: !truchet.view<1440xf32, global> {truchet.unit_stride = 0}) {
  truchet.role "all" warps 4 {
    %row = truchet.load %x : <2880xf32, global> -> tensor<2880xf32>
    %set = truchet.with_layout %row, <"((32,4),90):((1,0),32)"> : tensor<2880xf32>
    %half = truchet.extract %set [0] : tensor<2880xf32> -> tensor<1440xf32>
    truchet.store %half, %y : tensor<1440xf32>, <1440xf32, global>
  }
}
