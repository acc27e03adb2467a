//===- RingOps.td - Handing over between roles -------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_RINGOPS_TD
#define TRUCHET_DIALECT_IR_RINGOPS_TD

def Truchet_RingOp : Truchet_Op<"ring", [Truchet_Declaration]> {
  let summary = "Stages of buffers that go round a path of holders";
  let description = [{
    The buffers are in shared or tensor memory, and their first mode counts the
    stages. Every stage starts with
    holder 0 and goes to the next each time it is released. All the copies of all
    the roles that acquire as one holder hold each stage together.

    With `copies`, it is so many independent rings, whose stages follow one another
    in the buffers.

    ```mlir
    %tiles = truchet.shared "tiles" : <3x64x64xbf16, shared>
    %ring = truchet.ring "ring" stages 3 holders 2 (%tiles : !truchet.view<3x64x64xbf16, shared>)
    truchet.role "load" warps 1 {
      %stage = truchet.acquire %ring as 0
      %slot = truchet.field %stage, %tiles : <3x64x64xbf16, shared>
      %box = truchet.slice %global[0, 0] [64, 64] : <?x?xbf16, global>
      truchet.copy %box, %slot : <64x64xbf16, global>, <64x64xbf16, shared>
      truchet.release %stage
    }
    ```
  }];
  let arguments = (ins StrAttr:$name,
      ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<64>]>:$stages,
      ConfinedAttr<I64Attr, [IntMinValue<2>, IntMaxValue<32>]>:$holders,
      Variadic<Truchet_ViewType>:$buffers,
      ConfinedAttr<DefaultValuedAttr<I64Attr, "1">,
                   [IntMinValue<1>, IntMaxValue<32>]>:$copies);
  let results = (outs Truchet_RingType:$result);
  let assemblyFormat = [{
    $name `stages` $stages `holders` $holders (`copies` $copies^)?
    (` ` `(` $buffers^ `:` type($buffers) `)`)? attr-dict
  }];
  let hasVerifier = 1;
}

def Truchet_AcquireOp : Truchet_Op<"acquire", [
    Truchet_InRole, Truchet_TakesRole, Truchet_HandsOver]> {
  let summary = "Waits for a ring's next stage";
  let description = [{
    Afterwards, all that earlier holders did to the stage is visible. `copy`
    picks one of the ring's copies: by a constant, or by `truchet.copy_id`, which
    gives each copy of the role its own. See `truchet.ring`.
  }];
  let arguments = (ins Truchet_RingType:$ring, Optional<I32>:$copy, I64Attr:$holder);
  let results = (outs Truchet_StageType:$stage);
  let assemblyFormat = "$ring (`[` $copy^ `]`)? `as` $holder attr-dict";
  let hasVerifier = 1;
}

def Truchet_FieldOp : Truchet_ViewOp<"field", [Truchet_InRole]> {
  let summary = "A stage's part of one of its ring's buffers";
  let description = "See `truchet.ring`.";
  let arguments = (ins Truchet_StageType:$stage,
                       Truchet_ViewType:$source);
  let assemblyFormat = "$stage `,` $source attr-dict `:` type($source)";
}

def Truchet_ReleaseOp : Truchet_Op<"release", [
    Truchet_InRole, Truchet_TakesRole, Truchet_HandsOver]> {
  let summary = "Passes a stage to the next holder";
  let description = [{
    Waits for this role's MMAs and stores that read the stage, but not for the TMA
    loads that fill it: the next holder does that. `lag` defers the release by so
    many trips of the enclosing loop, but never past the loop's end, so that
    younger MMAs can stay in flight.

    ```mlir
    %stage = truchet.acquire %ring as 1
    truchet.release %stage
    ```
  }];
  let arguments = (ins Truchet_StageType:$stage,
      ConfinedAttr<DefaultValuedAttr<I64Attr, "0">, [IntMinValue<0>]>:$lag);
  let assemblyFormat = "$stage (`lag` $lag^)? attr-dict";
  let hasVerifier = 1;
}

def Truchet_NoStageOp : Truchet_Op<"no_stage", [Truchet_InRole, Pure]> {
  let summary = "A stage whose release does nothing";
  let description = [{
    Starts a loop that releases, in each trip, the stage of an earlier one.

    ```mlir
    %none = truchet.no_stage
    ```
  }];
  let results = (outs Truchet_StageType:$stage);
  let assemblyFormat = "attr-dict";
}

def Truchet_TakeTurnOp : Truchet_Op<"take_turn", [
    Truchet_InRole, Truchet_TakesRole, Truchet_HandsOver,
    Truchet_ThreadSyncOpInterface]> {
  let summary = "Waits until it is this copy's turn";
  let description = [{
    One turn goes round the copies of a role, starting with copy 0. Each must take
    and pass it equally often.

    ```mlir
    truchet.take_turn
    truchet.pass_turn
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Truchet_PassTurnOp : Truchet_Op<"pass_turn", [
    Truchet_InRole, Truchet_TakesRole, Truchet_HandsOver]> {
  let summary = "Gives the turn to the role's next copy";
  let description = "See `truchet.take_turn`.";
  let assemblyFormat = "attr-dict";
}

#endif // TRUCHET_DIALECT_IR_RINGOPS_TD
