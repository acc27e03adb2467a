// RUN: truchet-opt %s --truchet-strip-host-code --cse | FileCheck %s

// CHECK-LABEL: @strip
// CHECK-NEXT: %[[TWO:.*]] = arith.constant 2
// CHECK-NEXT: truchet.grid %[[TWO]] cluster [2] {truchet.stripped}
// CHECK-NEXT: }
truchet.kernel @strip(%x: !truchet.view<?xf32, global>) {
  %n = truchet.dim %x, 0 : <?xf32, global>
  truchet.grid %n cluster [2]
  %true = arith.constant true
  truchet.require %true, "always"
}
