//===- Passes.td - Lowerings to NVVM -----------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_CONVERSION_PASSES_TD
#define TRUCHET_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

class Truchet_Lowering<string name, string anchor = "::truchet::KernelOp">
    : Pass<name, anchor> {
  let dependentDialects = ["::mlir::LLVM::LLVMDialect",
                           "::mlir::NVVM::NVVMDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::ub::UBDialect"];
}

def CheckLowerable
    : Pass<"truchet-check-lowerable", "::truchet::KernelOp"> {
  let summary = "Refuse the ops and types that verify but have no lowering";
  let description = [{
    The upstream dialects allow more than a kernel can hold. The later passes
    assume the subset that this one accepts.
  }];
}

def AssertIndices : Truchet_Lowering<"truchet-assert-indices"> {
  let summary = "Assert that run-time indices are in bounds, in a debug build";
  let description = [{
    It covers each slice that may not overhang its source, each peer and each
    index of an mbarrier. It runs after scheduling, which it so cannot change.
  }];
}

def LowerTma : Truchet_Lowering<"truchet-lower-tma"> {
  let summary = "Lower copies to tensor maps and bulk tensor instructions";
  let description = [{
    The box of a tensor map is read off the buffer's layout. What one box cannot
    cover takes more instructions.
  }];
}

def LowerLaunchControl : Truchet_Lowering<"truchet-lower-launch-control"> {
  let summary = "Lower work stealing to cluster launch control";
}

def LowerTcgen05 : Truchet_Lowering<"truchet-lower-tcgen05"> {
  let summary = "Lower MMAs on tensor memory and their commits";
}

def LowerTensorMemory : Truchet_Lowering<"truchet-lower-tensor-memory"> {
  let summary = "Allocate, load, store and free tensor memory";
  let description = [{
    It also confines the roles of a pair to the even CTA.
  }];
}

def LowerWgmma : Truchet_Lowering<"truchet-lower-wgmma"> {
  let summary = "Lower MMAs to wgmma, and accumulators to variables";
  let description = [{
    Reads and writes of an accumulator are pinned between the waits and fences
    around them, so that ptxas need not serialize the MMAs.
  }];
}

def LowerWarpMma : Truchet_Lowering<"truchet-lower-warp-mma"> {
  let summary = "Lower warp MMAs to mma.sync";
}

def LowerMatrixCopies : Truchet_Lowering<"truchet-lower-matrix-copies"> {
  let summary = "Lower the loads and stores that ldmatrix and stmatrix can do";
  let description = [{
    It takes any access in which each thread's elements lie as those
    instructions move them, plain or transposed.
  }];
}

def LowerVectorCopies : Truchet_Lowering<"truchet-lower-vector-copies"> {
  let summary = "Lower loads and stores to the widest accesses that are safe";
  let description = [{
    A thread moves each aligned run of its elements with one instruction. A tile
    that a tensor's edge cuts takes a path of predicated ones.
  }];
}

def LowerMbarriers : Truchet_Lowering<"truchet-lower-mbarriers"> {
  let summary = "Lower mbarriers, and initialize them before the roles start";
}

def LowerDebug : Truchet_Lowering<"truchet-lower-debug", "::mlir::ModuleOp"> {
  let summary = "Lower prints and assertions to calls of the device runtime";
  let description = [{
    They call `vprintf` and `__assertfail`, which the driver links in.
  }];
}

def PackF32 : Truchet_Lowering<"truchet-pack-f32"> {
  let summary = "Add and multiply tiles of f32 in pairs, where the target can";
}

def LowerTiles : Truchet_Lowering<"truchet-lower-tiles"> {
  let summary = "Replace each tile by the registers of one thread";
  let description = [{
    They come in the order of the layout's values, with 16-bit floats in pairs.
  }];
}

def LowerMath : Truchet_Lowering<"truchet-lower-math"> {
  let summary = "Lower math functions and 8-bit floats to NVIDIA's instructions";
  let description = [{
    No library is linked in. A function that is neither an instruction nor one
    that LLVM expands in place is an error.
  }];
}

def LowerRoles : Truchet_Lowering<"truchet-lower-roles"> {
  let summary = "Turn roles into branches on the warp, with their barriers";
  let description = [{
    The kernel branches on whole warpgroups first, sets their registers, and
    then separates the small roles that share one.
  }];
}

def AddHints : Truchet_Lowering<"truchet-add-hints"> {
  let summary = "Work round what ptxas and LLVM would compile badly";
  let description = [{
    No hint changes a result. `TRUCHET_DISABLE_HINTS`, a list with commas, turns
    hints off in any compilation, to see whether a newer tool still needs them.

    | Hint | Needed by | Without it |
    |---|---|---|
    | `reduce-loaded-values` | ptxas 13.0 | A loop whose bound was loaded keeps its descriptors out of uniform registers. |
    | `reduce-shared-base` | ptxas 13.0 | A warp that issues TMA copies or MMAs moves their addresses to uniform registers one by one. |
    | `shuffle-warp-index` | ptxas 13.0 | What follows from the warp's index stays out of uniform registers. |
    | `separate-joins` | ptxas 13.0 | So does the result of a branch that ends in an elected thread's work. |
    | `keep-loops` | ptxas 13.0 | A short loop with a branch is unrolled, and other loops lose uniform registers to it. |
    | `keep-whole-descriptors` | ptxas 13.0 | Each step of a wgmma takes three instructions for A's descriptor. |
    | `pin-descriptors` | LLVM 22 | Descriptors are hoisted out of their loop, and spill. |
    | `hide-descriptor-sums` | LLVM 22 | A sum is folded into an operand of tcgen05, as if that were an address. |
    | `keep-overlap` | ptxas 13.0 | The wait for an MMA moves above the arithmetic that should overlap it. |
    | `keep-arithmetic` | LLVM 22 | Arithmetic sinks below the next MMA, and the sums that it reads spill. |
    | `lift-register-limit` | ptxas 13.0 | Registers spill to make room for more CTAs than shared memory holds. |
  }];
  let options = [
    ListOption<"disable", "disable", "std::string", "The hints to leave out">];
}

def StripHostCode : Truchet_Lowering<"truchet-strip-host-code"> {
  let summary = "Remove the grid's extents and the requirements";
  let description = [{
    The host evaluates them from the launch description. What they alone use is
    then dead, and takes no argument of the entry.
  }];
}

def LowerKernel : Truchet_Lowering<"truchet-lower-kernel", "::mlir::ModuleOp"> {
  let summary = "Turn a kernel into an LLVM entry, and all in it into LLVM ops";
}

#endif // TRUCHET_CONVERSION_PASSES_TD
