//===- MmaOps.td - Matrix products -------------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_MMAOPS_TD
#define TRUCHET_DIALECT_IR_MMAOPS_TD

def Truchet_AccumulatorOp : Truchet_Op<"accumulator", [
    Truchet_InRole, Truchet_Accesses, Truchet_Storage]> {
  let summary = "Storage for the results of MMAs";
  let description = [{
    It reads as zero, yet nothing fills it: the first MMA is told to ignore what
    is there. MMAs, loads and stores take all of it or a static `truchet.slice`,
    and `truchet-select-mma` does away with the slices.

    Warpgroups divide its rows, and those that are left over its columns. If it is
    `repeated`, each of these computes all the columns instead.

    ```mlir
    %sum = truchet.accumulator : <64x256xf32, accumulator>
    ```
  }];
  let arguments = (ins UnitAttr:$repeated);
  let results = (outs
      Res<Truchet_ViewIn<"Accumulator">, "", [MemAlloc]>:$result);
  let assemblyFormat = "(`repeated` $repeated^)? attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Truchet_MmaOp : Truchet_Op<"mma", [
    Truchet_InRole, Truchet_Accesses, Truchet_ConstrainsLayouts,
    Truchet_TakesRole, AttrSizedOperandSegments]> {
  let summary = "Starts `accumulator[M,N] += a[M,K] @ b[K,N]`";
  let description = [{
    The op forms one group of the `mma` queue, and reads shared memory through the
    async proxy. An operand there may be contiguous along either mode, except that
    32-bit ones, and for wgmma 8-bit ones, must be so along K. It becomes one of:

    - [wgmma](https://docs.nvidia.com/cuda/parallel-thread-execution/#asynchronous-warpgroup-level-matrix-instructions),
      with `b` in shared memory and `a` there or in registers, which it holds until
      it is waited for. The role's warpgroups divide M, in blocks of 64, then N.
    - [tcgen05.mma](https://docs.nvidia.com/cuda/parallel-thread-execution/#tcgen05-mma),
      issued by one thread, with the accumulator in tensor memory and `a` there or
      in shared memory. If the condition after `accumulate` is false, it ignores
      what the accumulator holds. In a pair's role, each CTA has its own rows of
      `a` and of the accumulator, and half the columns of `b`.
    - `truchet.warp_mma`, wherever neither of those applies.

    With `scales`, which have shapes `[M, K/block]` and `[K/block, N]`, each `block`
    elements along K are first multiplied by theirs. tcgen05 reads them in tensor
    memory, so the op starts by copying them to the columns after `through`, with
    [tcgen05.cp](https://docs.nvidia.com/cuda/parallel-thread-execution/#tcgen05-instructions-tcgen05-cp).
    Each CTA of a pair has the scales of all the columns. Integers have a sign,
    unless `unsigned_a` or `unsigned_b` says otherwise.

    `truchet-select-mma` moves each operand to where the instruction can read it,
    and records its choice as in
    `atom "wgmma.f32.bf16"`, which names a row of the table of MMA atoms. The atom
    must be one of the target's, and must take these operands.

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
      Truchet_ViewType:$accumulator, Optional<I1>:$accumulate,
      Variadic<AnyTypeOf<[Truchet_ViewIn<"Shared">, Truchet_Tile]>>:$scales,
      Optional<Truchet_ViewIn<"Tensor">>:$scale_columns,
      OptionalAttr<StrAttr>:$atom, UnitAttr:$unsigned_a, UnitAttr:$unsigned_b);
  let assemblyFormat = [{
    $a `,` $b `,` $accumulator (`accumulate` $accumulate^)?
    (`scales` `(` $scales^ `:` type($scales) `)`)?
    (`through` `(` $scale_columns^ `:` type($scale_columns) `)`)?
    (`atom` $atom^)? attr-dict `:`
    custom<Operand>(type($a)) `,` custom<Operand>(type($b)) `,`
    type($accumulator)
  }];
  let hasVerifier = 1;
}

def Truchet_WarpMmaOp : Truchet_Op<"warp_mma", [
    Pure, Truchet_InRole, Truchet_ConstrainsLayouts,
    AllTypesMatch<["c", "result"]>, Truchet_CrossesLanes]> {
  let summary = "`c[M,N] + a[M,K] @ b[K,N]`, in registers";
  let description = [{
    The role's warps divide the result, and each runs
    [mma.sync](https://docs.nvidia.com/cuda/parallel-thread-execution/#warp-level-matrix-instructions-mma)
    on its part. Operands of f32 are multiplied as tf32. The scales, the signs and
    `atom` are as for `truchet.mma`.

    ```mlir
    %ones = arith.constant dense<1.0> : tensor<64x64xf16>
    %sum = truchet.warp_mma %ones, %ones, %tile
        : tensor<64x64xf16>, tensor<64x64xf16>, tensor<64x64xf32>
    ```
  }];
  let arguments = (ins Truchet_Tile:$a, Truchet_Tile:$b, Truchet_Tile:$c,
                       Variadic<Truchet_Tile>:$scales,
                       OptionalAttr<StrAttr>:$atom, UnitAttr:$unsigned_a,
                       UnitAttr:$unsigned_b);
  let results = (outs Truchet_Tile:$result);
  let assemblyFormat = [{
    $a `,` $b `,` $c (`scales` `(` $scales^ `:` type($scales) `)`)?
    (`atom` $atom^)? attr-dict `:`
    type($a) `,` type($b) `,` type($c)
  }];
  let hasVerifier = 1;
}

def Truchet_CommitOp : Truchet_Op<"commit", [
    Truchet_InRole, Truchet_IssuedOnce]> {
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

#endif // TRUCHET_DIALECT_IR_MMAOPS_TD
