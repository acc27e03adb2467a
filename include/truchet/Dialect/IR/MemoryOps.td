//===- MemoryOps.td - Loads, stores and copies -------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_MEMORYOPS_TD
#define TRUCHET_DIALECT_IR_MEMORYOPS_TD

// How the caches treat the global memory that an op accesses.
defvar Truchet_CacheAttr = DefaultValuedOptionalAttr<
    Truchet_CacheHint, "::truchet::CacheHint::Normal">;

def Truchet_LoadOp : Truchet_Op<"load", [
    Truchet_InRole, Truchet_Accesses, Truchet_ConstrainsLayouts]> {
  let summary = "Reads a view into registers";
  let description = [{
    Uses the generic proxy: `ldmatrix` where the layouts allow it, else the widest
    vectors that they allow. A view without modes gives a scalar.

    A `padded` tile may be larger than the view. Beyond the view's extents this op
    gives zeros, and a `padded` store or atomic does nothing.

    ```mlir
    %x = truchet.load %shared : <64x64xbf16, shared> -> tensor<64x64xbf16>
    ```
  }];
  let arguments = (ins Arg<Truchet_ViewType, "", [MemRead]>:$source,
                       UnitAttr:$padded,
                       Truchet_CacheAttr:$cache);
  let results = (outs Truchet_TileOrScalar:$result);
  let assemblyFormat = [{
    $source (`cache` custom<CacheHint>($cache)^)? attr-dict
    `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Truchet_StoreOp : Truchet_Op<"store", [
    Truchet_InRole, Truchet_Accesses, Truchet_ConstrainsLayouts,
    Truchet_WriteOpInterface]> {
  let summary = "Writes registers to a view";
  let description = [{
    Uses the generic proxy: `stmatrix` where the layouts allow it, else the widest
    vectors that they allow. An element that several threads hold is stored once.
    So is a scalar, unless `per_thread` says that each thread has its own.

    ```mlir
    %half = arith.truncf %tile : tensor<64x64xf32> to tensor<64x64xbf16>
    truchet.store %half, %shared : tensor<64x64xbf16>, <64x64xbf16, shared>
    ```
  }];
  let arguments = (ins Truchet_TileOrScalar:$value,
                       Arg<Truchet_ViewType, "", [MemWrite]>:$destination,
                       UnitAttr:$per_thread,
                       UnitAttr:$padded,
                       Truchet_CacheAttr:$cache);
  let assemblyFormat = [{
    $value `,` $destination (`per_thread` $per_thread^)?
    (`cache` custom<CacheHint>($cache)^)? attr-dict `:`
    type($value) `,` type($destination)
  }];
  let hasVerifier = 1;
}

def Truchet_CopyOp : Truchet_Op<"copy", [
    Truchet_InRole, Truchet_Accesses, Truchet_Delivers,
    AttrSizedOperandSegments, Truchet_IssuedOnce]> {
  let summary = "Starts a TMA copy between global and shared memory";
  let description = [{
    One thread of the role issues it, through the async proxy. The tensor map and
    the number of instructions follow from the shared view's layout. See
    [cp.async.bulk.tensor](https://docs.nvidia.com/cuda/parallel-thread-execution/#data-movement-and-conversion-instructions-cp-async-bulk-tensor).

    A store forms one group of the `store` queues. A load credits its bytes to the
    mbarrier after `signal`. Without one, the compiler supplies the barrier and
    the count: the next holder's if the destination is a stage of a ring.

    With `multicast`, all the CTAs along that axis of the cluster must make the
    same copy. Each fetches a share and delivers it to all. With `reduce`, a store
    combines its elements with those that are there, each atomically.

    ```mlir
    %box = truchet.slice %global[%i, 0] [64, 64] : <?x?xbf16, global>
    truchet.copy %box, %shared : <64x64xbf16, global>, <64x64xbf16, shared>
    ```
  }];
  let arguments = (ins Truchet_ViewType:$source, Truchet_ViewType:$destination,
                       Optional<Truchet_BarriersType>:$barriers,
                       Optional<I32>:$index,
                       OptionalAttr<I64Attr>:$multicast,
                       OptionalAttr<Truchet_AtomicKind>:$reduce,
                       Truchet_CacheAttr:$cache);
  let assemblyFormat = [{
    $source `,` $destination (`multicast` $multicast^)? (`reduce` $reduce^)?
    (`signal` $barriers^ `[` $index `]`)?
    (`cache` custom<CacheHint>($cache)^)? attr-dict `:`
    type($source) `,` type($destination)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    bool isLoad() { return getSource().getType().getSpace() == Space::Global; }
    ::mlir::TypedValue<ViewType> getGlobalView() {
      return isLoad() ? getSource() : getDestination();
    }
    ::mlir::TypedValue<ViewType> getSharedView() {
      return isLoad() ? getDestination() : getSource();
    }
    /// The bytes that reach each CTA, beyond an edge too.
    int64_t getBytes();
  }];
}

def Truchet_GatherOp : Truchet_Op<"gather", [
    Truchet_InRole, Truchet_Accesses, Truchet_ConstrainsLayouts,
    Truchet_TakesRole]> {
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
                       Arg<Truchet_ViewIn<"Shared">, "", [MemWrite]>:$destination,
                       Truchet_CacheAttr:$cache);
  let assemblyFormat = [{
    $source `,` $destination
    (`cache` custom<CacheHint>($cache)^)? attr-dict `:` type($source) `,` type($destination)
  }];
  let hasVerifier = 1;
}

def Truchet_PrefetchOp : Truchet_Op<"prefetch", [Truchet_InRole]> {
  let summary = "Starts bringing a view into the L2 cache";
  let description = [{
    It is only a hint, so nothing waits for it, and it needs no order with other
    accesses. One thread issues `cp.async.bulk.prefetch.tensor` where TMA can
    address the view. Otherwise the threads share out its lines, each with
    `prefetch.global.L2`.

    ```mlir
    %box = truchet.slice %global[%i, 0] [64, 64] : <?x?xbf16, global>
    truchet.prefetch %box cache evict_last : <64x64xbf16, global>
    ```
  }];
  let arguments = (ins Truchet_ViewIn<"Global">:$source, Truchet_CacheAttr:$cache);
  let assemblyFormat = "$source (`cache` custom<CacheHint>($cache)^)? attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Truchet_AtomicOp : Truchet_Op<"atomic", [
    Truchet_InRole, Truchet_Accesses, Truchet_ConstrainsLayouts,
    TypesMatchWith<"the old elements are like the new", "value", "old", "$_self">,
    Truchet_WriteOpInterface, Truchet_OrdersItsGroup]> {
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
                       UnitAttr:$per_thread,
                       UnitAttr:$padded);
  let results = (outs Truchet_TileOrScalar:$old);
  let assemblyFormat = [{
    $kind $value `,` $destination $order $scope (`per_thread` $per_thread^)?
    attr-dict `:` type($value) `,` type($destination)
  }];
  let hasVerifier = 1;
}

#endif // TRUCHET_DIALECT_IR_MEMORYOPS_TD
