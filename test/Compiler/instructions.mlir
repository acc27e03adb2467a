// RUN: truchet compile %s:floats | FileCheck %s
// RUN: truchet compile %s:floats --emit cubin -o %t
// RUN: truchet compile %s:WARP_SZ --emit cubin -o %t

// Only a product that may contract does, and a maximum is one instruction.
// CHECK-LABEL: .entry floats
// CHECK-DAG: mul.rn.f32
// CHECK-DAG: add.rn.f32
// CHECK-DAG: fma.rn.f32
// CHECK-DAG: max.NaN.f32
// CHECK-DAG: div.rn.f32
// CHECK-DAG: ex2.approx.ftz.f32
truchet.kernel @floats(%out: !truchet.view<f32, global>, %x: f32, %y: f32) {
  truchet.role "all" warps 1 {
    %0 = arith.mulf %x, %y : f32
    %1 = arith.addf %0, %y : f32
    %2 = arith.mulf %1, %x fastmath<contract> : f32
    %3 = arith.addf %2, %y fastmath<contract> : f32
    %4 = arith.maximumf %3, %x : f32
    %5 = arith.divf %4, %y : f32
    %6 = math.exp2 %5 fastmath<afn> : f32
    truchet.store %6, %out : f32, <f32, global>
  }
}

// A word that PTX reserves, narrow arguments, and a constant of 8 bits.
truchet.kernel @WARP_SZ(%out: !truchet.view<f8E5M2, global>, %a: f16, %b: i8, %c: f8E5M2) {
  truchet.role "all" warps 1 {
    %one = arith.constant 1.0 : f8E5M2
    %wide = arith.sitofp %b : i8 to f16
    %less = arith.cmpf olt, %a, %wide : f16
    %chosen = arith.select %less, %one, %c : f8E5M2
    truchet.store %chosen, %out : f8E5M2, <f8E5M2, global>
  }
}
