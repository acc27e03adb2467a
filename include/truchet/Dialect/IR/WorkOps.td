//===- WorkOps.td - Work that CTAs share out ---------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_WORKOPS_TD
#define TRUCHET_DIALECT_IR_WORKOPS_TD

def Truchet_WorkItemOp : Truchet_Op<"work_item", [Truchet_InRole]> {
  let summary = "Says that any cluster could have made this trip of a loop";
  let description = [{
    `number` is an argument of the loop's body. It names an item of work that no
    other trip has, and that another GPU might give to another cluster. `ranks`
    are the CTA's position in its cluster.

    Two stores that depend on nothing but their items would then race on that
    other GPU, if they overlapped. So `truchet-place-waits` takes two such TMA
    stores to be apart, and does not wait for one before the other. It then
    removes this op.

    ```mlir
    %first = truchet.block_id 0
    %clusters = truchet.grid_size 0
    scf.for %tile = %first to %i step %clusters : i32 {
      truchet.work_item %tile
    }
    ```
  }];
  let arguments = (ins I32:$number, Variadic<I32>:$ranks);
  let assemblyFormat = "$number (`ranks` $ranks^)? attr-dict";
}

def Truchet_StealOp : Truchet_Op<"steal", [
    Truchet_InRole, Truchet_Accesses, Truchet_Delivers,
    AttrSizedOperandSegments, Truchet_IssuedOnce]> {
  let summary = "Asks to take over a cluster that has not started";
  let description = [{
    Every CTA of the cluster must make the request, and each gets the same answer:
    16 bytes, delivered to a stage of a ring as a multicast load is. Once an answer
    has been that no cluster is left, there must be no further request. See
    [clusterlaunchcontrol](https://docs.nvidia.com/cuda/parallel-thread-execution/#parallel-synchronization-and-communication-instructions-clusterlaunchcontrol-try-cancel).

    ```mlir
    %answers = truchet.shared "answers" : <2x4xi32, shared>
    %work = truchet.ring "work" stages 2 holders 2 (%answers : !truchet.view<2x4xi32, shared>)
    truchet.role "all" warps 1 {
      %empty = truchet.acquire %work as 0
      %slot = truchet.field %empty, %answers : <2x4xi32, shared>
      truchet.steal %slot : <4xi32, shared>
      truchet.release %empty
      %full = truchet.acquire %work as 1
      %answer = truchet.field %full, %answers : <2x4xi32, shared>
      %next = truchet.stolen %answer : <4xi32, shared>
      truchet.release %full
    }
    ```
  }];
  let arguments = (ins Truchet_ViewIn<"Shared">:$answer,
                       Optional<Truchet_BarriersType>:$barriers,
                       Optional<I32>:$index);
  let assemblyFormat = [{
    $answer (`signal` $barriers^ `[` $index `]`)? attr-dict `:` type($answer)
  }];
  let hasVerifier = 1;
}

def Truchet_StolenOp : Truchet_Op<"stolen", [Truchet_InRole, Truchet_Accesses]> {
  let summary = "The cluster that was taken over";
  let description = [{
    Gives the position of its first CTA along axis 0 of the grid, or -1 if none
    was left. See `truchet.steal`.
  }];
  let arguments = (ins Arg<Truchet_ViewIn<"Shared">, "", [MemRead]>:$answer);
  let results = (outs I32:$result);
  let assemblyFormat = "$answer attr-dict `:` type($answer)";
  let hasVerifier = 1;
}

#endif // TRUCHET_DIALECT_IR_WORKOPS_TD
