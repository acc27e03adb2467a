//===- KernelOps.td - Kernels, roles and launches ----------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_KERNELOPS_TD
#define TRUCHET_DIALECT_IR_KERNELOPS_TD

def Truchet_KernelOp : Truchet_Op<"kernel", [
    IsolatedFromAbove, NoTerminator, SingleBlock, FunctionOpInterface,
    HasParent<"::mlir::ModuleOp">]> {
  let summary = "A kernel, specialized for the types of its arguments";
  let description = [{
    Arguments are global views and scalars. Their attributes are promises that
    the runtime checks: `truchet.unit_stride` names the mode whose stride is one,
    and `truchet.align` gives the alignment in bytes of the address and of every
    other stride. `truchet.name` names the argument. Different arguments are
    taken not to overlap.

    Outside its roles, the body holds declarations, views and scalar arithmetic,
    which every role may use. With `convert_layouts = false`, a tile that would
    need two layouts is an error, unless a `truchet.convert_layout` is written.
    With `dependent_launch = true`, the kernel may start before the launch before
    it in its stream has ended. See `truchet.wait_launch`.

    ```mlir
    truchet.kernel @fill(%x: !truchet.view<?xf32, global>
        {truchet.name = "x", truchet.unit_stride = 0, truchet.align = 16})
        attributes {arch = "sm_90a"} {
      %one = arith.constant 1 : i32
      truchet.grid %one
      truchet.role "all" warps 4 {
        %tile = truchet.slice %x[0] [512] : <?xf32, global>
        %zeros = arith.constant dense<0.0> : tensor<512xf32>
        truchet.store %zeros, %tile : tensor<512xf32>, <512xf32, global>
      }
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name,
                       TypeAttrOf<FunctionType>:$function_type,
                       OptionalAttr<DictArrayAttr>:$arg_attrs,
                       OptionalAttr<DictArrayAttr>:$res_attrs,
                       DefaultValuedStrAttr<StrAttr, "sm_90a">:$arch,
                       OptionalAttr<I64Attr>:$threads,
                       OptionalAttr<I64Attr>:$entry_registers,
                       OptionalAttr<I64Attr>:$shared_bytes,
                       DefaultValuedOptionalAttr<BoolAttr, "true">:$convert_layouts,
                       DefaultValuedOptionalAttr<BoolAttr, "false">:$dependent_launch);
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasRegionVerifier = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::Region *getCallableRegion() { return &getRegion(); }
    ::llvm::ArrayRef<::mlir::Type> getArgumentTypes() {
      return getFunctionType().getInputs();
    }
    ::llvm::ArrayRef<::mlir::Type> getResultTypes() { return {}; }

    const Target &getTarget();
    std::array<int64_t, 3> getCluster();
    std::string getArgumentName(unsigned index);
    std::optional<unsigned> getUnitStrideMode(unsigned index);
    int64_t getAlignment(unsigned index);
  }];
}

def Truchet_RoleOp : Truchet_Op<"role", [
    NoTerminator, SingleBlock, NoRegionArguments, Truchet_Declaration]> {
  let summary = "Warps that run one program";
  let description = [{
    The roles of a kernel run side by side. `copies` independent copies run the
    body, each on `warps` warps; tiles are spread over the threads of one copy.
    `registers` is each thread's share once the roles have started.

    In a `manual` role the compiler places no wait, fence or barrier. A `pair`
    role runs only in the even CTA of two that are neighbours along axis 0 of the
    cluster. It holds the stages of both, and its MMAs work on both.

    ```mlir
    truchet.role "math" warps 4 copies 2 registers 232 {
      %me = truchet.copy_id
    }
    ```
  }];
  let arguments = (ins StrAttr:$name,
      ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<32>]>:$warps,
      ConfinedAttr<DefaultValuedAttr<I64Attr, "1">,
                   [IntMinValue<1>, IntMaxValue<32>]>:$copies,
      OptionalAttr<I64Attr>:$registers, UnitAttr:$manual, UnitAttr:$pair,
      OptionalAttr<I64Attr>:$first_warp);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $name `warps` $warps (`copies` $copies^)? (`registers` $registers^)?
    (`manual` $manual^)? (`pair` $pair^)? (`at` $first_warp^)? $region attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Of one copy.
    int64_t getThreads() { return 32 * getWarps(); }
  }];
}

def Truchet_EachWarpOp : Truchet_Op<"each_warp", [
    NoTerminator, SingleBlock, RecursiveMemoryEffects, Truchet_InRole,
    Truchet_WarpsDiffer, Truchet_GivesWarpIndex]> {
  let summary = "A region that each of a role's first warps runs for itself";
  let description = [{
    The argument is the warp's index. In the body, tiles are spread over the lanes
    of one warp, scalars are uniform in a warp, and MMAs are `mma.sync`. Nothing
    in it may take the whole role, and no tile or accumulator enters or leaves.

    Program order holds within each warp, and between the region as a whole and
    the rest of the role. One warp's accesses are not ordered with another's.

    ```mlir
    truchet.each_warp 2 {
    ^bb0(%warp: i32):
      %row = truchet.slice %shared[%warp, 0] [1, 64] : <64x64xbf16, shared>
    }
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntMinValue<1>]>:$warps);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$warps $region attr-dict";
  let hasRegionVerifier = 1;
  let hasVerifier = 1;
}

def Truchet_GridOp : Truchet_Op<"grid", [
    Truchet_Declaration, Truchet_HostCode]> {
  let summary = "The number of CTAs to launch";
  let description = [{
    The extents, in CTAs, must be multiples of the cluster's. The host computes
    them from the arguments before each launch.

    ```mlir
    %two = arith.constant 2 : i32
    truchet.grid %two, %two cluster [2, 1]
    ```
  }];
  let arguments = (ins Variadic<I32>:$extents,
                       OptionalAttr<DenseI64ArrayAttr>:$cluster);
  let assemblyFormat = "$extents (`cluster` $cluster^)? attr-dict";
  let hasVerifier = 1;
}

def Truchet_RequireOp : Truchet_Op<"require", [
    Truchet_Declaration, Truchet_HostCode]> {
  let summary = "A condition that the host checks before it launches";
  let description = [{
    The condition is a conjunction of comparisons, other than `ne`, between
    integers that follow from the arguments. The kernel's code may rely on it.

    ```mlir
    %k = truchet.dim %global, 1 : <?x?xbf16, global>
    %fits = arith.cmpi sle, %k, %i : i32
    truchet.require %fits, "K is too long"
    ```
  }];
  let arguments = (ins I1:$condition, StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict";
}

class Truchet_IndexOp<string mnemonic, list<Trait> traits = []>
    : Truchet_Op<mnemonic, traits # [Pure]> {
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

class Truchet_AxisIndexOp<string mnemonic>
    : Truchet_IndexOp<mnemonic, [Truchet_ReadsLaunch]> {
  let arguments = (ins
      ConfinedAttr<I64Attr, [IntMinValue<0>, IntMaxValue<2>]>:$axis);
  let assemblyFormat = "$axis attr-dict";
}

def Truchet_BlockIdOp : Truchet_AxisIndexOp<"block_id"> {
  let summary = "This CTA's position along an axis of the grid";
  let description = [{
    ```mlir
    %x = truchet.block_id 0
    ```
  }];
}

def Truchet_GridSizeOp : Truchet_AxisIndexOp<"grid_size"> {
  let summary = "The number of CTAs along an axis of the grid";
  let description = [{
    ```mlir
    %ctas = truchet.grid_size 0
    ```
  }];
}

def Truchet_ResidentClustersOp : Truchet_IndexOp<"resident_clusters", [
    Truchet_HostValue, Truchet_ReadsLaunch]> {
  let summary = "How many of this kernel's clusters the GPU holds at once";
  let description = [{
    Known to the host alone, which sizes a persistent grid by it.

    ```mlir
    %clusters = truchet.resident_clusters
    ```
  }];
}

def Truchet_CopyIdOp : Truchet_IndexOp<"copy_id", [Truchet_InRole]> {
  let summary = "Which copy of its role this thread belongs to";
  let description = [{
    ```mlir
    %me = truchet.copy_id
    ```
  }];
}

def Truchet_WarpIdOp : Truchet_IndexOp<"warp_id", [
    Truchet_InRole, Truchet_WarpsDiffer, Truchet_GivesWarpIndex]> {
  let summary = "This warp's index in its copy of the role";
  let description = [{
    ```mlir
    %warp = truchet.warp_id
    ```
  }];
}

def Truchet_ThreadIdOp : Truchet_IndexOp<"thread_id", [Truchet_InRole]> {
  let summary = "This thread's index in its copy of the role";
  let description = [{
    ```mlir
    %thread = truchet.thread_id
    ```
  }];
}

def Truchet_UniformOp : Truchet_Op<"uniform", [
    Pure, Truchet_CrossesLanes, Truchet_LanesAgree]> {
  let summary = "A scalar on which the threads of a warp agree";
  let description = [{
    Gives its operand. All the threads of the warp must get here together, with
    the same value. `truchet-add-hints` then sees to it that ptxas keeps the
    result in a uniform register, and so the loop counters and MMA descriptors
    that follow from it.

    ```mlir
    %same = truchet.uniform %i
    ```
  }];
  let arguments = (ins I32:$value);
  let results = (outs I32:$result);
  let assemblyFormat = "$value attr-dict";
}

def Truchet_AssumeBelowOp : Truchet_Op<"assume_below", [Pure, Truchet_InRole]> {
  let summary = "A scalar that is known to lie from zero up to a limit";
  let description = [{
    Gives `value`, and promises that `0 <= value < limit` wherever the result is
    used. Nothing checks that. It states what the compiler could not prove, such
    as that a tile of persistent work lies within the grid.

    ```mlir
    %zero = arith.constant 0 : i32
    %first = truchet.assume_below %zero, %i
    ```
  }];
  let arguments = (ins I32:$value, I32:$limit);
  let results = (outs I32:$result);
  let assemblyFormat = "$value `,` $limit attr-dict";
}

def Truchet_VariableOp : Truchet_Op<"variable"> {
  let summary = "A mutable scalar, tile or stage";
  let description = [{
    Lets a front end or a pass keep state without threading it through control
    flow; `truchet-promote-variables` does that. A variable is undefined until it
    is set.

    ```mlir
    %count = truchet.variable : <i32>
    truchet.set %count, %i : <i32>
    %now = truchet.get %count : <i32>
    ```
  }];
  let results = (outs Res<Truchet_VariableType, "", [MemAlloc]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
  let hasVerifier = 1;
}

class Truchet_HoldsTypeOf<string value>
    : TypesMatchWith<"the value has the variable's type", "variable", value,
          "::llvm::cast<::truchet::VariableType>($_self).getValueType()">;

def Truchet_GetOp : Truchet_Op<"get", [Truchet_HoldsTypeOf<"result">]> {
  let summary = "Reads a variable";
  let description = "See `truchet.variable`.";
  let arguments = (ins Arg<Truchet_VariableType, "", [MemRead]>:$variable);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$variable attr-dict `:` type($variable)";
}

def Truchet_SetOp : Truchet_Op<"set", [Truchet_HoldsTypeOf<"value">]> {
  let summary = "Writes a variable";
  let description = "See `truchet.variable`.";
  let arguments = (ins Arg<Truchet_VariableType, "", [MemWrite]>:$variable,
                       AnyType:$value);
  let assemblyFormat = "$variable `,` $value attr-dict `:` type($variable)";
}

def Truchet_PrintOp : Truchet_Op<"print", [Truchet_InRole, Truchet_DebugOnly]> {
  let summary = "Prints scalars or a tile, in a debug build";
  let description = [{
    One thread prints the label and the scalars on one line. A tile, which must
    be the only value, takes a line for each element, or if it is padded, for each
    within `extents`. `unsigned_values` lists the positions of the integers that
    are printed without a sign.

    ```mlir
    truchet.print "trip" (%i : i32)
    ```
  }];
  let arguments = (ins StrAttr:$label, Variadic<Truchet_TileOrScalar>:$values,
                       OptionalAttr<DenseI64ArrayAttr>:$extents,
                       OptionalAttr<DenseI64ArrayAttr>:$unsigned_values);
  let assemblyFormat = "$label (` ` `(` $values^ `:` type($values) `)`)? attr-dict";
  let hasVerifier = 1;
}

def Truchet_AssertOp : Truchet_Op<"assert", [
    Truchet_InRole, Truchet_DebugOnly]> {
  let summary = "Stops the kernel unless a condition holds, in a debug build";
  let description = [{
    A tile must be true throughout.

    ```mlir
    %ok = arith.cmpi sge, %i, %i : i32
    truchet.assert %ok, "the index is in range" : i1
    ```
  }];
  let arguments = (ins AnyTypeOf<[I1, StaticShapeTensorOf<[I1]>]>:$condition,
                       StrAttr:$message);
  let assemblyFormat = "$condition `,` $message attr-dict `:` type($condition)";
}

#endif // TRUCHET_DIALECT_IR_KERNELOPS_TD
