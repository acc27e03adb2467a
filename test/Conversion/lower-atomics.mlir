// RUN: truchet-opt %s --split-input-file --truchet-choose-swizzles --truchet-allocate-shared \
// RUN:   --truchet-lower-vector-copies | FileCheck %s

// CHECK-LABEL: @semaphore
// CHECK: red.release.gpu.global.add.u32
// CHECK: scf.while
// CHECK-NEXT: ld.acquire.gpu.global.b32
// CHECK-NEXT: arith.cmpi slt
// CHECK: atom.acq_rel.sys.global.max.s32
truchet.kernel @semaphore(%n: i32) {
  %counts = truchet.workspace "counts" () zeroed : <4xi32, global>
  truchet.role "all" warps 1 {
    %count = truchet.slice %counts[0] [1] drop [0] : <4xi32, global>
    %posted = truchet.atomic add %n, %count release gpu : i32, <i32, global>
    truchet.wait_count %count, %n : <i32, global>
    // Only `atom` can acquire, even if nothing uses its result.
    %acquired = truchet.atomic max %n, %count acq_rel sys : i32, <i32, global>
  }
}

// -----

// Stripes give 16-byte accesses, though no two of a thread's elements are neighbours.
// CHECK-LABEL: @stripes
// CHECK: llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xi32>
!tile = tensor<128xf32, #truchet.layout<"(32,4):(1,32)">>
truchet.kernel @stripes() {
  %w = truchet.workspace "w" () : <128xf32, global>
  truchet.role "all" warps 1 {
    %room = truchet.stripe %w : <128xf32, global> -> <128xf32, global>
    %t = truchet.load %room : <128xf32, global> -> !tile
  }
}

// -----

// CHECK-LABEL: @peer
// CHECK: mapa
// CHECK: red.relaxed.cluster.shared::cluster.add.u32
truchet.kernel @peer(%n: i32) {
  truchet.grid %n cluster [2]
  %s = truchet.shared "s" : <4xi32, shared>
  truchet.role "all" warps 1 {
    %theirs = truchet.peer %s at %n along 0 : <4xi32, shared>
    %count = truchet.slice %theirs[0] [1] drop [0] : <4xi32, shared>
    %old = truchet.atomic add %n, %count relaxed cluster : i32, <i32, shared>
  }
}
