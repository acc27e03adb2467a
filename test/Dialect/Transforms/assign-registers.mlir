// RUN: truchet-opt %s --truchet-assign-warps --truchet-assign-registers | FileCheck %s

!a = !truchet.view<128x64xbf16, shared>
!b = !truchet.view<64x256xbf16, shared>

// CHECK-LABEL: @the_loader_gives_way
// CHECK-SAME: entry_registers = 168 : i64, threads = 384
truchet.kernel @the_loader_gives_way() {
  %a = truchet.shared "a" : !a
  %b = truchet.shared "b" : !b
  // CHECK: truchet.role "load" warps 1 registers 56 at 8
  truchet.role "load" warps 1 {}
  // CHECK: truchet.role "math" warps 8 registers 224 at 0
  truchet.role "math" warps 8 {
    %c = truchet.accumulator : <128x256xf32, accumulator>
    truchet.mma %a, %b, %c : !a, !b, <128x256xf32, accumulator>
    truchet.mma %a, %b, %c : !a, !b, <128x256xf32, accumulator>
  }
  // CHECK: truchet.role "idle" warps 3 registers 56 at 9
}

// CHECK-LABEL: @one_lifetime_after_another
// CHECK-NOT: registers
truchet.kernel @one_lifetime_after_another() {
  %a = truchet.shared "a" : !a
  %b = truchet.shared "b" : <64x128xbf16, shared>
  truchet.role "load" warps 1 {}
  truchet.role "math" warps 8 {
    %c = truchet.accumulator : <128x128xf32, accumulator>
    %d = truchet.accumulator : <128x128xf32, accumulator>
    truchet.mma %a, %b, %c : !a, <64x128xbf16, shared>, <128x128xf32, accumulator>
    truchet.mma %a, %b, %c : !a, <64x128xbf16, shared>, <128x128xf32, accumulator>
    truchet.mma %a, %b, %d : !a, <64x128xbf16, shared>, <128x128xf32, accumulator>
    truchet.mma %a, %b, %d : !a, <64x128xbf16, shared>, <128x128xf32, accumulator>
  }
}

// CHECK-LABEL: @beside_a_stated_budget
truchet.kernel @beside_a_stated_budget() {
  // CHECK: truchet.role "load" warps 1 registers 48 at 4
  truchet.role "load" warps 1 {}
  // CHECK: truchet.role "math" warps 4 registers 200 at 0
  truchet.role "math" warps 4 registers 200 {}
}
