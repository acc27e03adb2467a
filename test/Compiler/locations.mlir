// RUN: truchet compile %s | FileCheck %s

// A directive names the innermost frame that has a line.
// CHECK: .loc [[HELPER:[0-9]+]] 3 5
// CHECK: sqrt.rn.f32
// CHECK: .loc [[KERNEL:[0-9]+]] 11 9
// CHECK: div.rn.f32
// CHECK-DAG: .file [[HELPER]] "helper.py"
// CHECK-DAG: .file [[KERNEL]] "kernel.py"
truchet.kernel @locations(%out: !truchet.view<f32, global>, %x: f32) {
  truchet.role "all" warps 1 {
    %0 = math.sqrt %x : f32 loc(callsite("helper.py":3:5 at "kernel.py":10:9))
    %1 = arith.divf %0, %x : f32 loc(callsite(unknown at "kernel.py":11:9))
    truchet.store %1, %out per_thread : f32, <f32, global>
  }
}
