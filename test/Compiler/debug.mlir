// RUN: truchet compile %s | FileCheck %s --check-prefix=GPU --implicit-check-not=call
// GPU: .entry debug

// RUN: truchet compile %s --debug --emit cubin -o %t
// RUN: truchet run %s --emulate --arg n=3 | FileCheck %s
// CHECK: 100%d "of" 3 0.5
// CHECK-COUNT-4: tile[{{[0-3]}}] = {{[0-3]}}
// CHECK-NOT: tile

// RUN: %exits 1 truchet run %s --emulate --arg n=2 2>&1 | FileCheck %s --check-prefix=FAILS
// FAILS: debug.mlir:[[@LINE+9]]:{{.*}}the indices are at most n
truchet.kernel @debug(%n: i32 {truchet.name = "n"}) {
  truchet.role "all" warps 2 {
    %half = arith.constant 0.5 : bf16
    truchet.print "100%d \"of\"" (%n, %half : i32, bf16)
    %indices = truchet.iota : tensor<4xi32>
    truchet.print "tile" (%indices : tensor<4xi32>)
    %limit = truchet.splat %n : tensor<4xi32>
    %fits = arith.cmpi sle, %indices, %limit : tensor<4xi32>
    truchet.assert %fits, "the indices are at most n" : tensor<4xi1>
  }
}
