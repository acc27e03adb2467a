//===- BlackwellOps.td - Tensor memory, launch control -----*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_BLACKWELLOPS_TD
#define TRUCHET_DIALECT_IR_BLACKWELLOPS_TD

def Truchet_TensorMemoryOp : Truchet_Op<"tensor_memory", [Truchet_Declaration]> {
  let summary = "A buffer in tensor memory";
  let description = [{
    The last two modes are rows and columns. Row `r` lies in lane `r % 128`; if
    there are only 64 rows, each quarter of the lanes takes 16. The other modes,
    and any rows beyond 128, follow one another along the 32-bit columns, with
    `gap` columns between the entries of the first mode.

    `truchet-allocate-tensor-memory` supplies the first column, after `at`, unless
    the author does. Buffers that the author places may overlap, and then the
    author orders their accesses.

    ```mlir
    %sums = truchet.tensor_memory "sums" : <2x128x128xf32, tensor>
    %weights = truchet.tensor_memory "weights" at 64 : <128x128xbf16, tensor>
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<I64Attr>:$column,
      ConfinedAttr<DefaultValuedAttr<I64Attr, "0">,
                   [IntMinValue<0>, IntMaxValue<512>]>:$gap);
  let results = (outs Res<Truchet_ViewIn<"Tensor">, "", [MemAlloc]>:$result);
  let assemblyFormat = [{
    $name (`at` $column^)? (`gap` $gap^)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// How many 32-bit columns it takes.
    int64_t getColumns();
  }];
}

def Truchet_CommitOp : Truchet_Op<"commit", [Truchet_InRole]> {
  let summary = "Arrives at an mbarrier once the role's MMAs have finished";
  let description = [{
    Covers every MMA on tensor memory that this copy of the role has started, and
    counts as one arrival. `across` is as for `truchet.arrive`.

    ```mlir
    %done = truchet.mbarriers "done" size 1 arrivals 1
    truchet.role "mma" warps 1 {
      truchet.commit %done[%i]
    }
    ```
  }];
  let arguments = (ins Truchet_BarriersType:$barriers, I32:$index,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$across);
  let assemblyFormat = "$barriers `[` $index `]` (`across` $across^)? attr-dict";
  let hasVerifier = 1;
}

def Truchet_StealOp : Truchet_Op<"steal", [
    Truchet_InRole, Truchet_Accesses, Truchet_Delivers, AttrSizedOperandSegments]> {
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

#endif // TRUCHET_DIALECT_IR_BLACKWELLOPS_TD
