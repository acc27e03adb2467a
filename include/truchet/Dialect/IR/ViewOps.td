//===- ViewOps.td - Storage and its views ------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_VIEWOPS_TD
#define TRUCHET_DIALECT_IR_VIEWOPS_TD

def Truchet_SharedOp : Truchet_Op<"shared", [
    Truchet_Declaration, Truchet_Storage]> {
  let summary = "A buffer in shared memory";
  let description = [{
    `layout` maps a coordinate to an offset in elements. `swizzle`, the width in
    bytes of one of the hardware's patterns, then permutes the 16-byte chunks of
    the resulting address. `truchet-choose-swizzles` supplies both unless the
    author does, and `truchet-allocate-shared` the byte offset after `at`.

    A `pattern` is a swizzle that the hardware lacks: the bits, base and shift of
    CuTe's `Swizzle`, on offsets in bytes. Only threads can access such a buffer.

    ```mlir
    %free = truchet.shared "x" : <64x64xbf16, shared>
    %set = truchet.shared "y" layout <"(64,64):(64,1)"> swizzle 128
        : <64x64xbf16, shared>
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<Truchet_LayoutAttr>:$layout,
                       OptionalAttr<I64Attr>:$swizzle,
                       OptionalAttr<I64Attr>:$offset,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$pattern);
  let results = (outs Res<Truchet_ViewIn<"Shared">, "", [MemAlloc]>:$result);
  let assemblyFormat = [{
    $name (`layout` $layout^)? (`swizzle` $swizzle^)? (`pattern` $pattern^)?
    (`at` $offset^)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Truchet_OverlayOp : Truchet_Op<"overlay", [Truchet_Declaration]> {
  let summary = "Lays one buffer over the storage of another";
  let description = [{
    The buffer keeps its own type, layout and swizzle, and starts `offset` bytes of
    shared memory, or columns of tensor memory, into the base. If `staged`, the
    first mode of both counts stages, and each stage lies over the base's.

    A role's accesses to the two are ordered as if they were to one buffer. The
    passes that allocate memory remove the op.

    ```mlir
    %sums = truchet.shared "sums" : <2x64x64xf32, shared>
    %halves = truchet.shared "halves" : <2x64x64xbf16, shared>
    truchet.overlay %halves over %sums at 8192 staged
        : <2x64x64xbf16, shared>, <2x64x64xf32, shared>
    ```
  }];
  let arguments = (ins Truchet_ViewType:$buffer, Truchet_ViewType:$base,
                       ConfinedAttr<I64Attr, [IntMinValue<0>]>:$offset,
                       UnitAttr:$staged);
  let assemblyFormat = [{
    $buffer `over` $base `at` $offset (`staged` $staged^)? attr-dict `:`
    type($buffer) `,` type($base)
  }];
  let hasVerifier = 1;
}

class Truchet_ViewOp<string mnemonic, list<Trait> traits = []>
    : Truchet_Op<mnemonic, traits # [Pure, InferTypeOpAdaptor,
                                     Truchet_MakesView]> {
  let results = (outs Truchet_ViewType:$result);
}

def Truchet_SliceOp : Truchet_ViewOp<"slice", [AttrSizedOperandSegments]> {
  let summary = "A rectangular part of a view";
  let description = [{
    Takes an offset and a size for each mode. The modes listed after `drop` have
    size one and are left out of the result.

    A slice of a global view may overhang a run-time extent: beyond that edge,
    loads give zero and stores are dropped. A run-time size makes a new edge. Any
    other slice must lie within its source.

    ```mlir
    %tile = truchet.slice %global[%i, 0] [128, 64] : <?x?xbf16, global>
    %row = truchet.slice %tile[3, 0] [1, 64] drop [0] : <128x64xbf16, global>
    ```
  }];
  let arguments = (ins Truchet_ViewType:$source, Variadic<I32>:$offsets,
                       Variadic<I32>:$sizes, DenseI64ArrayAttr:$static_offsets,
                       DenseI64ArrayAttr:$static_sizes,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$dropped);
  let assemblyFormat = [{
    $source `` custom<DynamicIndexList>($offsets, $static_offsets)
    custom<DynamicIndexList>($sizes, $static_sizes) (`drop` $dropped^)? attr-dict
    `:` type($source)
  }];
  let extraClassDeclaration = [{
    ::llvm::SmallVector<::mlir::OpFoldResult> getMixedOffsets();
    ::llvm::SmallVector<::mlir::OpFoldResult> getMixedSizes();
  }];
}

def Truchet_PermuteOp : Truchet_ViewOp<"permute"> {
  let summary = "A view with its modes in another order";
  let description = [{
    Mode `i` of the result is mode `order[i]` of the source.

    ```mlir
    %transposed = truchet.permute %shared [1, 0] : <64x64xbf16, shared>
    ```
  }];
  let arguments = (ins Truchet_ViewType:$source, DenseI64ArrayAttr:$order);
  let assemblyFormat = "$source $order attr-dict `:` type($source)";
}

def Truchet_ComposeOp : Truchet_ViewOp<"compose"> {
  let summary = "A view composed with a layout";
  let description = [{
    `result(c) = source(layout(c))`, where an integer stands for a coordinate of
    the source with the first mode fastest. The result has a mode for each of the
    layout's. Divides and products of a view are compositions with the like
    layouts.

    With `modes [begin, end]`, the layout replaces only those modes of the source,
    and the others may have run-time extents.

    ```mlir
    %evenRows = truchet.compose %shared, <"(32,64):(2,64)"> : <64x64xbf16, shared>
    ```
  }];
  let arguments = (ins Truchet_ViewType:$source, Truchet_LayoutAttr:$layout,
      OptionalAttr<ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>>:$modes);
  let assemblyFormat = [{
    $source `,` $layout (`modes` $modes^)? attr-dict `:` type($source)
  }];
}

def Truchet_RestrideOp : Truchet_Op<"restride", [
    Pure, Truchet_MakesView, AttrSizedOperandSegments]> {
  let summary = "A global view composed with a layout of run-time values";
  let description = [{
    The source's modes from `first` on, whose extents follow `merge`, become one
    run of elements, with the first of them fastest. The launch checks that their
    strides allow that. In their place the result has modes of the extents after
    `into`, each of which ends at an edge.

    A new mode has as many leaves as `depths` says. Each leaf has a step along the
    run, and each but a mode's last has its extent among the `radices`. The layout
    must stay within the run, which `truchet.guard` can check. The result is empty
    if an edge cuts the merged modes.

    ```mlir
    %rows = truchet.dim %global, 0 : <?x?xbf16, global>
    %one = arith.constant 1 : i64
    %pitch = arith.extsi %i : i32 to i64
    %folded = truchet.restride %global at 0 merge (%rows) into (%i, %i)
        depths [1, 1] radices () steps (%pitch, %one)
        : <?x?xbf16, global> -> <?x?x?xbf16, global>
    ```
  }];
  let arguments = (ins Truchet_ViewIn<"Global">:$source, Variadic<I32>:$merged,
                       Variadic<I32>:$sizes, Variadic<I32>:$radices,
                       Variadic<I64>:$steps,
                       ConfinedAttr<I64Attr, [IntMinValue<0>]>:$first,
                       DenseI64ArrayAttr:$depths, UnitAttr:$injective);
  let results = (outs Truchet_ViewIn<"Global">:$result);
  let assemblyFormat = [{
    $source `at` $first `merge` ` ` `(` $merged `)` `into` ` ` `(` $sizes `)`
    `depths` $depths `radices` ` ` `(` $radices `)` `steps` ` ` `(` $steps `)`
    (`injective` $injective^)? attr-dict `:` type($source) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Truchet_GuardOp : Truchet_Op<"guard", [
    Pure, AllTypesMatch<["source", "result"]>, Truchet_MakesView]> {
  let summary = "A global view that exists only under a condition";
  let description = [{
    If the host can compute the condition, a launch for which it is false is
    refused with the message. Otherwise the result is then empty, and in a debug
    build an access to it fails with the message.

    ```mlir
    %zero = arith.constant 0 : i32
    %fits = arith.cmpi sge, %i, %zero : i32
    %safe = truchet.guard %global if %fits, "i is negative" : <?x?xbf16, global>
    ```
  }];
  let arguments = (ins Truchet_ViewIn<"Global">:$source, I1:$condition,
                       StrAttr:$message);
  let results = (outs Truchet_ViewIn<"Global">:$result);
  let assemblyFormat = [{
    $source `if` $condition `,` $message attr-dict `:` type($source)
  }];
}

def Truchet_DimOp : Truchet_Op<"dim", [Pure, Truchet_HostValue]> {
  let summary = "An extent of one of the kernel's tensors";
  let description = [{
    ```mlir
    %rows = truchet.dim %global, 0 : <?x?xbf16, global>
    ```
  }];
  let arguments = (ins Truchet_ViewIn<"Global">:$tensor, I64Attr:$mode);
  let results = (outs I32:$result);
  let assemblyFormat = "$tensor `,` $mode attr-dict `:` type($tensor)";
  let hasVerifier = 1;
}

def Truchet_StrideOp : Truchet_Op<"stride", [Pure, Truchet_HostValue]> {
  let summary = "A stride of one of the kernel's tensors, in elements";
  let description = [{
    ```mlir
    %pitch = truchet.stride %global, 0 : <?x?xbf16, global>
    ```
  }];
  let arguments = (ins Truchet_ViewIn<"Global">:$tensor, I64Attr:$mode);
  let results = (outs I64:$result);
  let assemblyFormat = "$tensor `,` $mode attr-dict `:` type($tensor)";
  let hasVerifier = 1;
}

def Truchet_AddressOp : Truchet_Op<"address", [Pure, Truchet_HostValue]> {
  let summary = "The address of one of the kernel's tensors";
  let description = [{
    Lowerings compute with it. `written` says that they store through it.

    ```mlir
    %base = truchet.address %global written : <?x?xbf16, global>
    ```
  }];
  let arguments = (ins Truchet_ViewIn<"Global">:$tensor, UnitAttr:$written);
  let results = (outs I64:$result);
  let assemblyFormat = "$tensor (`written` $written^)? attr-dict `:` type($tensor)";
  let hasVerifier = 1;
}

def Truchet_SharedBaseOp : Truchet_Op<"shared_base", [Pure]> {
  let summary = "The address at which this CTA's buffers and barriers start";
  let description = [{
    A multiple of 1024 in the shared window.

    ```mlir
    %base = truchet.shared_base
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Truchet_TensorMapOp : Truchet_Op<"tensor_map", [Pure, Truchet_HostValue]> {
  let summary = "The generic address of a TMA tensor map that the host builds";
  let description = [{
    Dimension `i` of the map is mode `modes[i]` of the tensor, and is `box[i]`
    wide in one transfer. `written` says that stores use the map. `row_length` cuts
    dimension 0 short. With `gaps`, each 16 elements of 4 bits take 16 bytes of shared
    memory, and dimension 0 counts elements where it would count bytes.

    A `sliding` map has two more dimensions. Their coordinates are the low and the
    high digit, in base 2^30, of a distance in units of 16 bytes, which is added to
    the address modulo 2^64. Such a map may leave out modes of the tensor.

    A map whose dimensions are not the tensor's modes lists no `modes`. Its
    `recipe` then holds the host's expressions for its extents and strides.

    ```mlir
    %map = truchet.tensor_map %global modes [1, 0] box [64, 128] swizzle 128
        : <?x?xbf16, global>
    ```
  }];
  let arguments = (ins Truchet_ViewIn<"Global">:$tensor,
                       DenseI64ArrayAttr:$modes, DenseI64ArrayAttr:$box,
                       I64Attr:$swizzle, OptionalAttr<I64Attr>:$row_length,
                       UnitAttr:$sliding, UnitAttr:$written,
                       OptionalAttr<DictionaryAttr>:$recipe, UnitAttr:$gaps);
  let results = (outs I64:$result);
  let assemblyFormat = [{
    $tensor `modes` $modes `box` $box `swizzle` $swizzle
    (`row_length` $row_length^)? (`sliding` $sliding^)? (`written` $written^)?
    (`gaps` $gaps^)? (`recipe` $recipe^)? attr-dict `:` type($tensor)
  }];
  let extraClassDeclaration = [{
    static constexpr int64_t numDigits = 2, digitBase = 1 << 30;
  }];
  let hasVerifier = 1;
}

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

def Truchet_WorkspaceOp : Truchet_Op<"workspace", [
    Truchet_Declaration, Truchet_Storage, Truchet_HostCode]> {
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
    Pure, AllTypesMatch<["source", "result"]>, Truchet_MakesView]> {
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

def Truchet_StripeOp : Truchet_Op<"stripe", [Pure, Truchet_MakesView]> {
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

def Truchet_TensorMemoryOp : Truchet_Op<"tensor_memory", [
    Truchet_Declaration, Truchet_Storage]> {
  let summary = "A buffer in tensor memory";
  let description = [{
    The last two modes are rows and columns. Row `r` lies in lane `r % 128`; if
    there are only 64 rows, each quarter of the lanes takes 16. The other modes,
    and any rows beyond 128, follow one another along the 32-bit columns, with
    `gap` columns between the entries of the first mode.

    `truchet-allocate-tensor-memory` supplies the first column, after `at`, unless
    the author does. Buffers that the author places may overlap, and then the
    author orders their accesses.

    ```mlir
    %sums = truchet.tensor_memory "sums" : <2x128x128xf32, tensor>
    %weights = truchet.tensor_memory "weights" at 64 : <128x128xbf16, tensor>
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<I64Attr>:$column,
      ConfinedAttr<DefaultValuedAttr<I64Attr, "0">,
                   [IntMinValue<0>, IntMaxValue<512>]>:$gap);
  let results = (outs Res<Truchet_ViewIn<"Tensor">, "", [MemAlloc]>:$result);
  let assemblyFormat = [{
    $name (`at` $column^)? (`gap` $gap^)? attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// How many 32-bit columns it takes.
    int64_t getColumns();
  }];
}

#endif // TRUCHET_DIALECT_IR_VIEWOPS_TD
