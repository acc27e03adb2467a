// RUN: truchet-opt %s --truchet-await-launch | FileCheck %s
// RUN: truchet-opt %s --truchet-await-launch --truchet-await-launch | FileCheck %s

// A role waits before the loop that first uses global memory, and one that uses
// none does not wait.
// CHECK-LABEL: @before_the_loop
// CHECK: truchet.role "count"
// CHECK-NEXT: truchet.sync role
// CHECK-NEXT: truchet.wait_launch {reason = "the previous launch may still run, and line [[#@LINE+13]] uses global memory"}
// CHECK-NEXT: scf.for
// CHECK-NOT: truchet.wait_launch
truchet.kernel @before_the_loop(%x: !truchet.view<i32, global>, %n: i32)
    attributes {dependent_launch = true} {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %words = truchet.shared "words" : <4xi32, shared>
  %word = truchet.slice %words[0] [1] drop [0] : <4xi32, shared>
  truchet.role "count" warps 1 {
    truchet.sync role
    scf.for %i = %zero to %n step %one : i32 {
      truchet.store %i, %word : i32, <i32, shared>
      %old = truchet.atomic add %i, %x relaxed gpu : i32, <i32, global>
    }
    truchet.store %n, %x : i32, <i32, global>
  }
  truchet.role "idle" warps 1 {
    truchet.store %n, %word : i32, <i32, shared>
  }
}

// CHECK-LABEL: @other_needs
// CHECK: truchet.role "ptx" {{.*}}manual
// CHECK-NEXT: truchet.wait_launch {{.*}} may use global memory
// CHECK: truchet.role "print"
// CHECK-NEXT: truchet.wait_launch {{.*}} prints
// CHECK: truchet.role "trigger"
// CHECK-NEXT: truchet.wait_launch {{.*}} lets the next launch start
truchet.kernel @other_needs() attributes {dependent_launch = true} {
  truchet.role "ptx" warps 1 manual {
    truchet.inline_ptx "membar.gl;" () : () -> ()
  }
  truchet.role "print" warps 1 {
    truchet.print "here"
  }
  truchet.role "trigger" warps 1 {
    truchet.launch_dependents
  }
}

// The author's wait stands for its role alone.
// CHECK-LABEL: @by_hand
// CHECK: truchet.role "early"
// CHECK-NEXT: truchet.load
// CHECK-NEXT: truchet.wait_launch{{$}}
// CHECK-NEXT: }
// CHECK: truchet.role "late"
// CHECK-NEXT: truchet.wait_launch {reason
truchet.kernel @by_hand(%x: !truchet.view<i32, global>) attributes {dependent_launch = true} {
  truchet.role "early" warps 1 {
    %value = truchet.load %x : <i32, global> -> i32
    truchet.wait_launch
  }
  truchet.role "late" warps 1 {
    %value = truchet.load %x : <i32, global> -> i32
  }
}

// CHECK-LABEL: @might_not_wait
// CHECK: scf.if
// CHECK-NEXT: truchet.wait_launch{{$}}
// CHECK-NEXT: }
// CHECK-NEXT: truchet.wait_launch {reason = "the next launch waits only for this one
truchet.kernel @might_not_wait(%n: i32) attributes {dependent_launch = true} {
  %zero = arith.constant 0 : i32
  %has_work = arith.cmpi sgt, %n, %zero : i32
  truchet.role "all" warps 1 {
    scf.if %has_work {
      truchet.wait_launch
    }
  }
}

// CHECK-LABEL: @ordinary
// CHECK-NOT: truchet.wait_launch
truchet.kernel @ordinary(%x: !truchet.view<i32, global>, %n: i32) {
  truchet.role "all" warps 1 {
    truchet.launch_dependents
    truchet.store %n, %x : i32, <i32, global>
  }
}
