//===- SyncOps.td - Waits, fences and barriers -------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An op that the compiler adds carries its `reason`, for `truchet report`.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_SYNCOPS_TD
#define TRUCHET_DIALECT_IR_SYNCOPS_TD

class Truchet_SyncOp<string mnemonic, list<Trait> traits = []>
    : Truchet_Op<mnemonic, [Truchet_InRole] # traits> {
  dag reasonArgument = (ins OptionalAttr<StrAttr>:$reason);
}

def Truchet_WaitOp : Truchet_SyncOp<"wait"> {
  let summary = "Waits for all but the youngest groups of a queue";
  let description = [{
    The wait covers the groups of this thread's warpgroup for `mma`, and this
    thread's own otherwise. `store_source` waits only until the stores have read
    shared memory. `tensor_load` and `tensor_store` cover the warp's loads and
    stores of tensor memory, and can leave none pending.

    ```mlir
    truchet.wait mma pending 1
    ```
  }];
  let arguments = !con((ins Truchet_Queue:$queue,
      ConfinedAttr<I64Attr, [IntMinValue<0>, IntMaxValue<63>]>:$pending),
      reasonArgument);
  let assemblyFormat = "$queue `pending` $pending attr-dict";
  let hasVerifier = 1;
}

def Truchet_FenceProxyOp : Truchet_SyncOp<"fence_proxy"> {
  let summary = "Orders this thread's ordinary accesses before asynchronous ones";
  let description = [{
    ```mlir
    truchet.fence_proxy shared
    ```
  }];
  let arguments = !con((ins Truchet_Space:$space), reasonArgument);
  let assemblyFormat = "$space attr-dict";
  let hasVerifier = 1;
}

def Truchet_FenceTensorOp : Truchet_SyncOp<"fence_tensor"> {
  let summary = "Lets a barrier order this thread's accesses to tensor memory";
  let description = [{
    The threads that hand tensor memory over fence `before` they synchronize, and
    those that take it over fence `after`. See
    [tcgen05.fence](https://docs.nvidia.com/cuda/parallel-thread-execution/#tcgen05-special-sync-operations-fence).

    ```mlir
    truchet.fence_tensor before
    truchet.sync role
    truchet.fence_tensor after
    ```
  }];
  let arguments = !con((ins Truchet_FenceSide:$side), reasonArgument);
  let assemblyFormat = "$side attr-dict";
  let hasVerifier = 1;
}

def Truchet_BarrierOp : Truchet_SyncOp<"sync", [
    Truchet_SometimesReceivesTensorMemory]> {
  let summary = "A barrier for each warp, or for each copy of the role";
  let description = [{
    ```mlir
    truchet.sync role
    ```
  }];
  let arguments = !con((ins Truchet_Group:$group), reasonArgument);
  let assemblyFormat = "$group attr-dict";
  let hasVerifier = 1;
}

def Truchet_NamedBarrierOp : Truchet_Op<"named_barrier", [
    Truchet_InRole, Truchet_ThreadSyncOpInterface]> {
  let summary = "Waits or arrives at one of the CTA's numbered barriers";
  let description = [{
    The compiler keeps its own barriers off the numbers that the author uses.

    ```mlir
    truchet.named_barrier 3 threads 256 arrive_only
    ```
  }];
  let arguments = (ins
      ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<15>]>:$id,
      I64Attr:$threads, UnitAttr:$arrive_only);
  let assemblyFormat = [{
    $id `threads` $threads (`arrive_only` $arrive_only^)? attr-dict
  }];
  let hasVerifier = 1;
}

def Truchet_ClusterSyncOp : Truchet_Op<"cluster_sync", [
    Truchet_InRole, Truchet_ThreadSyncOpInterface]> {
  let summary = "A barrier for all the cluster's threads that have not left";
  let description = [{
    ```mlir
    truchet.cluster_sync
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Truchet_WaitLaunchOp : Truchet_SyncOp<"wait_launch"> {
  let summary = "Waits until the previous launch of the stream has ended";
  let description = [{
    Its writes are then visible to this thread. Only a kernel with
    `dependent_launch = true` has anything to wait for, and
    `truchet-await-launch` gives a wait to each role that needs one and has none. See
    [griddepcontrol](https://docs.nvidia.com/cuda/parallel-thread-execution/#parallel-synchronization-and-communication-instructions-griddepcontrol).

    ```mlir
    truchet.wait_launch
    ```
  }];
  let arguments = reasonArgument;
  let assemblyFormat = "attr-dict";
}

def Truchet_LaunchDependentsOp : Truchet_Op<"launch_dependents", [
    Truchet_InRole]> {
  let summary = "Lets the next launch of the stream start, if it is dependent";
  let description = [{
    That launch starts once each CTA has run this, in any of its threads, or has
    ended. It publishes no write. See `truchet.wait_launch`.

    ```mlir
    truchet.launch_dependents
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Truchet_ElectOp : Truchet_Op<"elect", [Truchet_InRole]> {
  let summary = "True in one thread of each group, the same each time";
  let description = [{
    ```mlir
    %leader = truchet.elect role
    ```
  }];
  let arguments = (ins Truchet_Group:$group);
  let results = (outs I1:$result);
  let assemblyFormat = "$group attr-dict";
  let hasVerifier = 1;
}

def Truchet_BarriersOp : Truchet_Op<"mbarriers", [Truchet_Declaration]> {
  let summary = "An array of mbarriers, ready before any role starts";
  let description = [{
    A phase completes after `arrivals` arrivals and all the expected bytes. With
    `pair`, both CTAs of a pair arrive at and credit the even one's array. See
    [mbarrier](https://docs.nvidia.com/cuda/parallel-thread-execution/#parallel-synchronization-and-communication-instructions-mbarrier).

    ```mlir
    %full = truchet.mbarriers "full" size 3 arrivals 1
    truchet.role "both" warps 1 {
      %zero = arith.constant 0 : i32
      truchet.expect_bytes %full[%zero], 0
      truchet.arrive %full[%zero] by role
      truchet.wait_phase %full[%zero], %zero
    }
    ```
  }];
  let arguments = (ins StrAttr:$name,
      ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<4096>]>:$size,
      ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<1048575>]>:$arrivals,
      OptionalAttr<I64Attr>:$offset, UnitAttr:$pair);
  let results = (outs Truchet_BarriersType:$result);
  let assemblyFormat = [{
    $name `size` $size `arrivals` $arrivals (`pair` $pair^)? (`at` $offset^)?
    attr-dict
  }];
}

def Truchet_ExpectBytesOp : Truchet_Op<"expect_bytes", [
    Truchet_InRole, Truchet_IssuedOnce]> {
  let summary = "Has an mbarrier's phase wait for more bytes";
  let description = [{
    Run by the thread that issues the role's copies. See `truchet.mbarriers`.
  }];
  let arguments = (ins Truchet_BarriersType:$barriers, I32:$index,
      ConfinedAttr<I64Attr, [IntMinValue<0>, IntMaxValue<1048575>]>:$bytes);
  let assemblyFormat = "$barriers `[` $index `]` `,` $bytes attr-dict";
  let hasVerifier = 1;
}

def Truchet_ArriveOp : Truchet_Op<"arrive", [Truchet_InRole]> {
  let summary = "Arrives at an mbarrier";
  let description = [{
    One thread of each group arrives, and releases only what is ordered before it.
    With `across`, the group arrives at this barrier in every CTA that differs
    from its own along at most one of those axes of the cluster. Such an arrival
    releases ordinary accesses only with `cluster_scope`, which takes a fence of
    the whole GPU. `own_shared` spares that fence, and releases only the accesses
    to this CTA's shared memory. With `own_cta` too, it releases the other accesses
    as well, but only to this CTA's threads. Nothing happens if the condition after
    `if` is false. See `truchet.mbarriers`.
  }];
  let arguments = (ins Truchet_BarriersType:$barriers, I32:$index,
                       Optional<I1>:$condition, Truchet_Group:$group,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$across,
                       UnitAttr:$cluster_scope, UnitAttr:$own_shared,
                       UnitAttr:$own_cta);
  let assemblyFormat = [{
    $barriers `[` $index `]` `by` $group (`across` $across^)?
    (`cluster_scope` $cluster_scope^)? (`own_shared` $own_shared^)?
    (`own_cta` $own_cta^)? (`if` $condition^)? attr-dict
  }];
  let hasVerifier = 1;
}

def Truchet_WaitPhaseOp : Truchet_SyncOp<"wait_phase", [
    Truchet_SometimesReceivesTensorMemory]> {
  let summary = "Waits until an mbarrier has left the phase of a given parity";
  let description = [{
    Parity 1 passes at once on a new barrier. `shared_only` says that the phase
    hands over no tensor memory, so that MMAs need no fence after it. See `truchet.mbarriers`.
  }];
  let arguments = !con((ins Truchet_BarriersType:$barriers, I32:$index,
                            I32:$parity, UnitAttr:$cluster_scope,
                            UnitAttr:$shared_only),
                       reasonArgument);
  let assemblyFormat = [{
    $barriers `[` $index `]` `,` $parity (`cluster_scope` $cluster_scope^)?
    (`shared_only` $shared_only^)? attr-dict
  }];
  let hasVerifier = 1;
}

// What a register of PTX can hold, and tiles of that.
def Truchet_Register : AnyTypeOf<[I1, I16, I32, I64, F32, F64]>;
def Truchet_Registers : AnyTypeOf<[Truchet_Register,
                                   StaticShapeTensorOf<[Truchet_Register]>]>;

def Truchet_InlinePtxOp : Truchet_Op<"inline_ptx", [Truchet_InRole]> {
  let summary = "PTX that each thread runs";
  let description = [{
    `$0`, `$1` and so on stand for the results and then the operands; `$$` is a
    dollar sign.

    ```mlir
    %bits = truchet.inline_ptx "popc.b32 $0, $1;" (%i) : (i32) -> i32
    ```
  }];
  let arguments = (ins StrAttr:$text, Variadic<Truchet_Register>:$inputs);
  let results = (outs Variadic<Truchet_Register>:$outputs);
  let assemblyFormat = [{
    $text ` ` `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)
  }];
  let hasVerifier = 1;
}

def Truchet_ElementwisePtxOp : Truchet_Op<"elementwise_ptx", [
    NoMemoryEffect, Elementwise, SameOperandsAndResultShape, Truchet_InRole]> {
  let summary = "PTX that computes each element of tiles";
  let description = [{
    The text is written as for `truchet.inline_ptx`. It must be a function of its
    operands alone: every thread that holds an element runs it, and none does if
    the results are not used.

    ```mlir
    %numbers = truchet.iota : tensor<128xi32>
    %counts = truchet.elementwise_ptx "popc.b32 $0, $1;" (%numbers)
        : (tensor<128xi32>) -> tensor<128xi32>
    ```
  }];
  let arguments = (ins StrAttr:$text, Variadic<Truchet_Registers>:$inputs);
  let results = (outs Variadic<Truchet_Registers>:$outputs);
  let assemblyFormat = [{
    $text ` ` `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)
  }];
  let hasVerifier = 1;
}

def Truchet_WaitCountOp : Truchet_Op<"wait_count", [
    Truchet_InRole, Truchet_Accesses, Truchet_OrdersItsGroup]> {
  let summary = "Waits until a counter in global memory has reached a value";
  let description = [{
    One thread spins, and acquires for the role at the GPU's scope. A counter
    beyond an edge is not waited for. See `truchet.atomic`.
  }];
  let arguments = (ins Truchet_ViewIn<"Global">:$counter, I32:$count);
  let assemblyFormat = "$counter `,` $count attr-dict `:` type($counter)";
  let hasVerifier = 1;
}

#endif // TRUCHET_DIALECT_IR_SYNCOPS_TD
