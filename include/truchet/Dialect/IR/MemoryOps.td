//===- MemoryOps.td - Loads, copies and MMAs ---------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_MEMORYOPS_TD
#define TRUCHET_DIALECT_IR_MEMORYOPS_TD

def Truchet_LoadOp : Truchet_Op<"load", [
    Truchet_InRole, Truchet_Accesses, Truchet_ConstrainsLayouts]> {
  let summary = "Reads a view into registers";
  let description = [{
    Uses the generic proxy: `ldmatrix` where the layouts allow it, else the widest
    vectors that they allow. A view without modes gives a scalar.

    ```mlir
    %x = truchet.load %shared : <64x64xbf16, shared> -> tensor<64x64xbf16>
    ```
  }];
  let arguments = (ins Arg<Truchet_ViewType, "", [MemRead]>:$source);
  let results = (outs Truchet_TileOrScalar:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Truchet_StoreOp : Truchet_Op<"store", [
    Truchet_InRole, Truchet_Accesses, Truchet_ConstrainsLayouts]> {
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
                       UnitAttr:$per_thread);
  let assemblyFormat = [{
    $value `,` $destination (`per_thread` $per_thread^)? attr-dict `:`
    type($value) `,` type($destination)
  }];
  let hasVerifier = 1;
}

def Truchet_CopyOp : Truchet_Op<"copy", [
    Truchet_InRole, Truchet_Accesses, Truchet_Delivers, AttrSizedOperandSegments]> {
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
                       OptionalAttr<Truchet_AtomicKind>:$reduce);
  let assemblyFormat = [{
    $source `,` $destination (`multicast` $multicast^)? (`reduce` $reduce^)?
    (`signal` $barriers^ `[` $index `]`)? attr-dict `:`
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

def Truchet_MmaOp : Truchet_Op<"mma", [
    Truchet_InRole, Truchet_Accesses, Truchet_ConstrainsLayouts]> {
  let summary = "Starts `accumulator[M,N] += a[M,K] @ b[K,N]`";
  let description = [{
    An operand in shared memory may be contiguous along either mode, except that
    8-bit ones must be so along K. The op forms one group of the `mma` queue, and
    reads shared memory through the async proxy. It becomes one of:

    - [wgmma](https://docs.nvidia.com/cuda/parallel-thread-execution/#asynchronous-warpgroup-level-matrix-instructions),
      with `b` in shared memory and `a` there or in registers, which it holds until
      it is waited for. The role's warpgroups divide M, in blocks of 64, then N.
    - [tcgen05.mma](https://docs.nvidia.com/cuda/parallel-thread-execution/#tcgen05-mma),
      issued by one thread, with the accumulator in tensor memory and `a` there or
      in shared memory. If the condition after `accumulate` is false, it ignores
      what the accumulator holds. In a pair's role, each CTA has its own rows of
      `a` and of the accumulator, and half the columns of `b`.
    - `truchet.warp_mma`, wherever neither of those applies.

    ```mlir
    %sum = truchet.accumulator : <64x64xf32, accumulator>
    truchet.mma %shared, %shared, %sum
        : !truchet.view<64x64xbf16, shared>, <64x64xbf16, shared>, <64x64xf32, accumulator>
    ```
  }];
  let arguments = (ins
      AnyTypeOf<[Truchet_ViewIn<"Shared">, Truchet_ViewIn<"Tensor">,
                 Truchet_Tile]>:$a,
      AnyTypeOf<[Truchet_ViewIn<"Shared">, Truchet_Tile]>:$b,
      Truchet_ViewType:$accumulator, Optional<I1>:$accumulate);
  let assemblyFormat = [{
    $a `,` $b `,` $accumulator (`accumulate` $accumulate^)? attr-dict `:`
    custom<Operand>(type($a)) `,` custom<Operand>(type($b)) `,`
    type($accumulator)
  }];
  let hasVerifier = 1;
}

def Truchet_WarpMmaOp : Truchet_Op<"warp_mma", [
    Pure, Truchet_InRole, Truchet_ConstrainsLayouts,
    AllTypesMatch<["c", "result"]>]> {
  let summary = "`c[M,N] + a[M,K] @ b[K,N]`, in registers";
  let description = [{
    The role's warps divide the result, and each runs
    [mma.sync](https://docs.nvidia.com/cuda/parallel-thread-execution/#warp-level-matrix-instructions-mma)
    on its part. Operands of f32 are multiplied as tf32.

    ```mlir
    %ones = arith.constant dense<1.0> : tensor<64x64xf16>
    %sum = truchet.warp_mma %ones, %ones, %tile
        : tensor<64x64xf16>, tensor<64x64xf16>, tensor<64x64xf32>
    ```
  }];
  let arguments = (ins Truchet_Tile:$a, Truchet_Tile:$b, Truchet_Tile:$c);
  let results = (outs Truchet_Tile:$result);
  let assemblyFormat = [{
    $a `,` $b `,` $c attr-dict `:` type($a) `,` type($b) `,` type($c)
  }];
  let hasVerifier = 1;
}

#endif // TRUCHET_DIALECT_IR_MEMORYOPS_TD
