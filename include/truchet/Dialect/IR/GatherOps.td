//===- GatherOps.td - Rows that data chooses ---------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_GATHEROPS_TD
#define TRUCHET_DIALECT_IR_GATHEROPS_TD

def Truchet_TakeOp : Truchet_ViewOp<"take", [Truchet_InRole]> {
  let summary = "The entries of a view's first mode that a tile names";
  let description = [{
    The result has the modes of the indices, and then the other modes of the
    source. An index outside the first mode is never dereferenced: loads give
    zero, and stores and atomics are dropped. The result can only be accessed
    whole, and each thread needs the indices of the elements that it holds.

    ```mlir
    %rows = truchet.iota : tensor<32xi32>
    %some = truchet.take %shared[%rows] : <64x64xbf16, shared>, tensor<32xi32>
    ```
  }];
  let arguments = (ins Truchet_ViewType:$source, StaticShapeTensorOf<[I32]>:$indices);
  let assemblyFormat = [{
    $source `[` $indices `]` attr-dict `:` type($source) `,` type($indices)
  }];
}

def Truchet_GatherOp : Truchet_Op<"gather", [
    Truchet_InRole, Truchet_Accesses, Truchet_ConstrainsLayouts]> {
  let summary = "Starts copying rows of a tensor into shared memory";
  let description = [{
    The source is a `truchet.take` of whole rows. The role's threads each copy 16
    bytes at a time with
    [cp.async](https://docs.nvidia.com/cuda/parallel-thread-execution/#data-movement-and-conversion-instructions-cp-async),
    through the generic proxy, as one group of the `gather` queue.

    ```mlir
    %rows = truchet.iota : tensor<64xi32>
    %narrow = truchet.slice %global[0, 0] [%i, 64] : <?x?xbf16, global>
    %some = truchet.take %narrow[%rows] : <?x64xbf16, global>, tensor<64xi32>
    truchet.gather %some, %shared : <64x64xbf16, global>, <64x64xbf16, shared>
    ```
  }];
  let arguments = (ins Arg<Truchet_ViewIn<"Global">, "", [MemRead]>:$source,
                       Arg<Truchet_ViewIn<"Shared">, "", [MemWrite]>:$destination);
  let assemblyFormat = [{
    $source `,` $destination attr-dict `:` type($source) `,` type($destination)
  }];
  let hasVerifier = 1;
}

#endif // TRUCHET_DIALECT_IR_GATHEROPS_TD
