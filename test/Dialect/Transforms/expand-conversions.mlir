// RUN: truchet-opt %s --split-input-file --verify-diagnostics --truchet-expand-conversions | FileCheck %s

#pairs = #truchet.layout<"(32,2):(2,1)">
#rows = #truchet.layout<"(32,2):(1,32)">

// CHECK-LABEL: @shuffles_are_left_to_the_lowering
// CHECK-NOT: truchet.shared
// CHECK: truchet.convert_layout
// CHECK-NOT: truchet.convert_layout
truchet.kernel @shuffles_are_left_to_the_lowering() {
  truchet.role "all" warps 1 {
    %a = truchet.iota : tensor<64xi32, #pairs>
    %b = truchet.convert_layout %a : tensor<64xi32, #pairs> -> tensor<64xi32, #rows>
    %same = truchet.convert_layout %b : tensor<64xi32, #rows> -> tensor<64xi32, #rows>
  }
}

// -----

#pairs = #truchet.layout<"(64,2):(2,1)">
#rows = #truchet.layout<"(64,2):(1,64)">

// The third buffer lies where the first did. Each copy has its own part.
// CHECK-LABEL: @buffers_take_turns
// CHECK: %[[ARENA:.*]] = truchet.shared "all.scratch" {{.*}} <2x1024xi8, shared>
// CHECK-NEXT: truchet.overlay %[[FIRST:.*]] over %[[ARENA]] at 0 staged
// CHECK-NEXT: truchet.overlay %[[SECOND:.*]] over %[[ARENA]] at 512 staged
// CHECK-NEXT: truchet.role
// CHECK: truchet.slice %[[FIRST]]
// CHECK: truchet.slice %[[SECOND]]
// CHECK: truchet.slice %[[FIRST]]
truchet.kernel @buffers_take_turns() {
  truchet.role "all" warps 2 copies 2 {
    %a = truchet.iota : tensor<128xi32, #pairs>
    %b = truchet.convert_layout %a : tensor<128xi32, #pairs> -> tensor<128xi32, #rows>
    %c = truchet.convert_layout %b : tensor<128xi32, #rows> -> tensor<128xi32, #pairs>
    %d = truchet.convert_layout %c : tensor<128xi32, #pairs> -> tensor<128xi32, #rows>
  }
}

// -----

#parts = #truchet.layout<"((32,2),1):((0,1),0)">
#all = #truchet.layout<"(64,2):(0,1)">

// CHECK-LABEL: @partial_results_travel_together
// CHECK-NOT: truchet.load
// CHECK-COUNT-2: truchet.store
// CHECK-COUNT-2: truchet.load
truchet.kernel @partial_results_travel_together() {
  truchet.role "all" warps 2 {
    %a = truchet.iota : tensor<2xi32, #parts>
    %b = arith.addi %a, %a : tensor<2xi32, #parts>
    %c = truchet.convert_layout %a {partial} : tensor<2xi32, #parts> -> tensor<2xi32, #all>
    %d = truchet.convert_layout %b {partial} : tensor<2xi32, #parts> -> tensor<2xi32, #all>
  }
}

// -----

truchet.kernel @no_layout() {
  truchet.role "all" warps 1 {
    %a = truchet.iota : tensor<64xi32>
    // expected-error @+1 {{the tile has no layout; run truchet-infer-layouts}}
    %b = truchet.convert_layout %a : tensor<64xi32> -> tensor<64xi32, #truchet.layout<"(32,2):(2,1)">>
  }
}
