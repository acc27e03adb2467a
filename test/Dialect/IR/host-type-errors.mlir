// RUN: truchet-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{truchet.type = "u16" names no type that is held as 'i32'}}
truchet.kernel @width(%n: i32 {truchet.type = "u16"}) attributes {arch = "sm_90a"} {
}

// -----

truchet.kernel @workspace() attributes {arch = "sm_90a"} {
  // expected-error @below {{truchet.type = "word" names no type that is held as 'i32'}}
  %counts = truchet.workspace "counts" () {truchet.type = "word"} : <4xi32, global>
}

// -----

truchet.kernel @sign(%x: !truchet.view<64xi32, global> {truchet.type = "u32"})
    attributes {arch = "sm_90a"} {
  %buffer = truchet.shared "buffer" : <64xi32, shared>
  truchet.role "main" warps 1 {
    // expected-error @below {{TMA cannot reduce a tensor of u32 by max, which compares with another sign}}
    truchet.copy %buffer, %x reduce max : <64xi32, shared>, <64xi32, global>
  }
}
