//===- GridOps.td - What CTAs share ------------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_GRIDOPS_TD
#define TRUCHET_DIALECT_IR_GRIDOPS_TD

def Truchet_WorkspaceOp : Truchet_Op<"workspace", [Truchet_Declaration]> {
  let summary = "A row-major tensor in global memory that belongs to one launch";
  let description = [{
    The host computes its run-time extents from the arguments, and takes the
    memory from the caller's allocator. It holds nothing at first, unless it is
    `zeroed`.

    ```mlir
    %counts = truchet.workspace "counts" (%i) zeroed : <?x4xi32, global>
    ```
  }];
  let arguments = (ins StrAttr:$name, Variadic<I32>:$extents, UnitAttr:$zeroed);
  let results = (outs Truchet_ViewIn<"Global">:$result);
  let assemblyFormat = [{
    $name ` ` `(` $extents `)` (`zeroed` $zeroed^)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// In bytes, of its address.
    static constexpr int64_t alignment = 256;
    ::mlir::OpFoldResult getExtent(unsigned mode);
  }];
}

def Truchet_PeerOp : Truchet_Op<"peer", [
    Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "The same part of shared memory in another CTA of the cluster";
  let description = [{
    That CTA is at `position` along `axis`, and where this one is along the other
    axes. Loads, stores and atomics can reach it. If the view is a field of a
    stage, the CTAs along that axis hold each stage of the ring together.

    ```mlir
    %theirs = truchet.peer %shared at %i along 0 : <64x64xbf16, shared>
    ```
  }];
  let arguments = (ins Truchet_ViewIn<"Shared">:$source, I32:$position,
      ConfinedAttr<I64Attr, [IntMinValue<0>, IntMaxValue<2>]>:$axis);
  let results = (outs Truchet_ViewIn<"Shared">:$result);
  let assemblyFormat = [{
    $source `at` $position `along` $axis attr-dict `:` type($source)
  }];
  let hasVerifier = 1;
}

def Truchet_StripeOp : Truchet_Op<"stripe", [Pure]> {
  let summary = "Room for a tile, in the order of the threads that hold it";
  let description = [{
    Vector `i` of thread `t` lies at `i * threads + t`, so the accesses are wide
    and coalesced whatever the tile's layout. The result can only be loaded and
    stored whole, and all the tiles that are striped in one storage get one
    layout.

    ```mlir
    %flat = truchet.slice %global[0, 0] [1, 4096] drop [0] : <?x?xbf16, global>
    %room = truchet.stripe %flat : <4096xbf16, global> -> <64x64xbf16, global>
    ```
  }];
  let arguments = (ins Truchet_ViewType:$source);
  let results = (outs Truchet_ViewType:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Truchet_AtomicOp : Truchet_Op<"atomic", [
    Truchet_InRole, Truchet_Accesses, Truchet_ConstrainsLayouts,
    TypesMatchWith<"the old elements are like the new", "value", "old", "$_self">]> {
  let summary = "Combines registers with memory, one element at a time";
  let description = [{
    Gives the elements that were there, and zeros beyond an edge. Each is applied
    once. So is a scalar, unless `per_thread` says that each thread has its own.

    A release publishes what the whole role has done to that space of memory
    before, and an acquire covers what it does afterwards. See
    [atom](https://docs.nvidia.com/cuda/parallel-thread-execution/#parallel-synchronization-and-communication-instructions-atom).

    ```mlir
    %counts = truchet.workspace "counts" () zeroed : <4xi32, global>
    truchet.role "count" warps 1 {
      %count = truchet.slice %counts[0] [1] drop [0] : <4xi32, global>
      %old = truchet.atomic add %i, %count release gpu : i32, <i32, global>
      truchet.wait_count %count, %i : <i32, global>
    }
    ```
  }];
  let arguments = (ins Truchet_AtomicKind:$kind, Truchet_TileOrScalar:$value,
                       Arg<Truchet_ViewType, "", [MemRead, MemWrite]>:$destination,
                       Truchet_MemoryOrder:$order, Truchet_Scope:$scope,
                       UnitAttr:$per_thread);
  let results = (outs Truchet_TileOrScalar:$old);
  let assemblyFormat = [{
    $kind $value `,` $destination $order $scope (`per_thread` $per_thread^)?
    attr-dict `:` type($value) `,` type($destination)
  }];
  let hasVerifier = 1;
}

def Truchet_WaitCountOp : Truchet_Op<"wait_count", [
    Truchet_InRole, Truchet_Accesses]> {
  let summary = "Waits until a counter in global memory has reached a value";
  let description = [{
    One thread spins, and acquires for the role at the GPU's scope. A counter
    beyond an edge is not waited for. See `truchet.atomic`.
  }];
  let arguments = (ins Truchet_ViewIn<"Global">:$counter, I32:$count);
  let assemblyFormat = "$counter `,` $count attr-dict `:` type($counter)";
  let hasVerifier = 1;
}

#endif // TRUCHET_DIALECT_IR_GRIDOPS_TD
