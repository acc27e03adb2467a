//===- Passes.td - Passes within the dialect ---------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_TRANSFORMS_PASSES_TD
#define TRUCHET_DIALECT_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class Truchet_Pass<string name> : Pass<name, "::truchet::KernelOp">;

def PromoteVariables : Truchet_Pass<"truchet-promote-variables"> {
  let summary = "Turn variables into SSA values carried by control flow";
  let description = [{
    A variable that a loop or a branch assigns becomes one of its results.
  }];
  let dependentDialects = ["::mlir::ub::UBDialect"];
}

def StripDebug : Truchet_Pass<"truchet-strip-debug"> {
  let summary = "Remove prints and assertions";
}

def AssignWarps : Truchet_Pass<"truchet-assign-warps"> {
  let summary = "Give each role its warps, and check that the registers add up";
  let description = [{
    Roles made of whole warpgroups come first. Smaller ones share a warpgroup
    with others that ask for the same number of registers.
  }];
}

def AssignRegisters : Truchet_Pass<"truchet-assign-registers"> {
  let summary = "Derive a register budget for each role that states none";
  let description = [{
    A role needs registers for the tiles and accumulators that are live in it at
    once, and some for scalars. If an equal share of the SM's registers is too
    little for one role, the roles divide them in proportion to their needs.
    Otherwise they keep the count with which the kernel is launched.
  }];
}

def SelectMma : Truchet_Pass<"truchet-select-mma"> {
  let summary = "Select each MMA's instruction, and record it on the op";
  let description = [{
    Each accumulator takes the target's fastest instruction that can do all its
    MMAs. For tcgen05 it moves to tensor memory, and for mma.sync it becomes a
    variable. An accumulator whose slices MMAs add to is first cut into one for
    each. An operand that the instruction cannot read where it is goes through
    registers, tensor memory or shared memory. Remarks name each instruction and
    each such operand, and say why a faster instruction was not used.
  }];
}

def UseTensorMemory : Truchet_Pass<"truchet-use-tensor-memory"> {
  let summary = "Move the accumulators that tcgen05 can serve to tensor memory";
  let description = [{
    Those are the ones of roles whose MMAs read only shared memory, for as long
    as there are columns left. This is one step of `truchet-select-mma`, alone.
  }];
}

def UseWarpMma : Truchet_Pass<"truchet-use-warp-mma"> {
  let summary = "Turn the MMAs that wgmma cannot do into loads and warp MMAs";
  let description = [{
    Their accumulators become variables, for `truchet-promote-variables`. Such an
    MMA leaves nothing in flight, so the lags and waits that served it go. This
    is one step of `truchet-select-mma`, alone.
  }];
}

def AlignOffsets : Truchet_Pass<"truchet-align-offsets"> {
  let summary = "Show the alignment that requirements give the offsets of slices";
  let description = [{
    After `truchet.require` of `n % 8 == 0`, a slice that starts at `n` gets the
    wide accesses of one that starts at `8 * k`.
  }];
}

def ShareAtomics : Truchet_Pass<"truchet-share-atomics"> {
  let summary = "Hand the result of a scalar atomic to all the role's threads";
}

def ChooseSwizzles : Truchet_Pass<"truchet-choose-swizzles"> {
  let summary = "Choose the layout and swizzle of each shared buffer";
  let description = [{
    A buffer is contiguous along the mode that its TMA copies need, else along K
    of its MMAs, else along its last mode. It gets the widest swizzle that
    divides what each of those uses takes of that mode. If the tiles that are loaded
    and stored have layouts already, it gets the swizzle that suits them best.
  }];
}

def PadTiles : Truchet_Pass<"truchet-pad-tiles"> {
  let summary = "Lengthen the tiles that their threads do not divide";
  let description = [{
    Such a tile would be repeated in several threads. The padding never reaches
    memory or a result: accesses skip it, and reductions mask it. Tiles that are
    tied to an MMA or to a stated layout keep their shapes.
  }];
}

def InferLayouts : Truchet_Pass<"truchet-infer-layouts"> {
  let summary = "Give every tile a thread-value layout";
  let description = [{
    MMAs and annotations fix layouts, which flow forwards, backwards and round
    loops. An op that can work in several layouts takes the fastest that suits
    the rest. Tiles that are still free then take the layout in which all their loads
    and stores cost least. Constants, iotas and what is computed from them alone are
    rebuilt for each use. Where two demands differ, the tile is converted or loaded
    again, at the cheapest use between them.
  }];
}

def ExpandConversions : Truchet_Pass<"truchet-expand-conversions"> {
  let summary = "Send tiles that shuffles cannot move through shared memory";
  let description = [{
    Such a conversion becomes a store and a load, or several rounds of them if the
    tile does not fit the room that is left. The buffers lie over one arena for each
    copy of a role, or for each warp within `truchet.each_warp`. The pass also hands
    an atomic's old values to all the threads that hold them.
  }];
}

def DeferReleases : Truchet_Pass<"truchet-defer-releases"> {
  let summary = "Check how stages are held, and turn lags into carried stages";
  let description = [{
    A stage must be released exactly once, after its last use. With a lag, the
    loop carries the stage and releases it on a later trip.
  }];
}

def PlaceWaits : Truchet_Pass<"truchet-place-waits"> {
  let summary = "Insert the waits, fences and barriers that keep program order";
  let description = [{
    Each goes just before the first op that needs it, and leaves younger groups
    in flight. A TMA load outside a ring gets an mbarrier of its own.
  }];
}

def AwaitCommits : Truchet_Pass<"truchet-await-commits"> {
  let summary = "Turn waits for tcgen05 into commits and waits on an mbarrier";
  let description = [{
    Each wait gets an mbarrier of its own. Its commit stands ahead of the MMAs
    that may stay in flight.
  }];
}

def LowerRings : Truchet_Pass<"truchet-lower-rings"> {
  let summary = "Turn rings into mbarriers, counts, indices and phases";
  let description = [{
    Each holder waits on an array of barriers at which the one before it arrives.
    If peers or commits arrive there, the first holder waits for every stage
    before it leaves.
  }];
}

def AllocateTensorMemory : Truchet_Pass<"truchet-allocate-tensor-memory"> {
  let summary = "Give each buffer of tensor memory its columns";
  let description = [{
    The columns say which accesses overlap, so it ends by inserting the waits and
    fences with which tensor memory passes between threads.
  }];
}

def AllocateShared : Truchet_Pass<"truchet-allocate-shared"> {
  let summary = "Place buffers and mbarriers in shared memory";
  let description = [{
    The strictest alignment comes first, and a swizzled buffer starts where its
    pattern does. A kernel that needs more than the target has is an error.
  }];
}

def AwaitLaunch : Truchet_Pass<"truchet-await-launch"> {
  let summary = "Have a dependent launch wait for the launch before it";
  let description = [{
    A role that has no `truchet.wait_launch` gets one before it first touches
    global memory or lets the next launch start, outside every loop and branch.
    If the launch could still end without having waited, one role waits at its end.
  }];
}

def FoldIntegers : Truchet_Pass<"truchet-fold-integers"> {
  let summary = "Simplify integer arithmetic by what is known of its ranges";
  let description = [{
    The requirements, the grid and the bounds of loops may decide a comparison or
    fix a value, which then becomes a constant. A division whose operands are not
    negative becomes unsigned. What the host evaluates stays as it is.
  }];
}

#endif // TRUCHET_DIALECT_TRANSFORMS_PASSES_TD
