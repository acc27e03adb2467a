// RUN: truchet-opt %s --truchet-lower-kernel --split-input-file --verify-diagnostics | FileCheck %s

// The scalars come first. Equal ops share a parameter, and unused ones get none.
// CHECK: llvm.mlir.global external @__truchet_shared() {addr_space = 3 : i32, alignment = 1024
// CHECK: llvm.func @kernel_2_ways(
// CHECK-SAME: %arg0: f32,
// CHECK-SAME: %arg1: !llvm.ptr {llvm.align = 64 : i64, llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant},
// CHECK-SAME: %arg2: i64, %arg3: i32)
// CHECK-SAME: nvvm.cluster_dim = array<i32: 2, 1, 1>, nvvm.kernel, nvvm.maxnreg = 168 : i32, nvvm.reqntid = array<i32: 384>
// CHECK: "prefetch.tensormap [$0];", "l" %arg1
// CHECK: llvm.add %arg2, %arg2
// CHECK: nvvm.read.ptx.sreg.ctaid.y
// CHECK: llvm.return
!matrix = !truchet.view<?x?xf16, global>
truchet.kernel @"2 ways"(%x: !matrix {truchet.unit_stride = 1, truchet.align = 16}, %scale: f32)
    attributes {entry_registers = 168, threads = 384} {
  %two = arith.constant 2 : i32
  truchet.grid %two cluster [2]
  %map = truchet.tensor_map %x modes [1, 0] box [64, 64] swizzle 128 : !matrix
  %read = truchet.address %x : !matrix
  %written = truchet.address %x written : !matrix
  %unused = truchet.stride %x, 0 : !matrix
  %rows = truchet.dim %x, 0 : !matrix
  %0 = arith.addi %read, %written : i64
  %1 = arith.addi %0, %map : i64
  %y = truchet.block_id 1
  %base = truchet.shared_base
  %2 = arith.addi %y, %base : i32
  %3 = arith.ceildivsi %rows, %2 : i32
}

// -----

// Without hints, a uniform value is just that value.
// CHECK-LABEL: llvm.func @uniform(
// CHECK-NEXT: llvm.add %arg0, %arg0
truchet.kernel @uniform(%x: i32) attributes {threads = 32} {
  %same = truchet.uniform %x
  %twice = arith.addi %same, %x : i32
}

// -----

truchet.kernel @too_early() attributes {threads = 32} {
  %full = truchet.mbarriers "full" size 1 arrivals 1
  // expected-error @above {{'truchet.mbarriers' must be lowered before its kernel}}
}

// -----

// expected-error @below {{the kernel has no threads yet; run truchet-assign-warps}}
truchet.kernel @unassigned() {
  %x = truchet.block_id 0
}
