//===- ViewOps.td - Storage and its views ------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_VIEWOPS_TD
#define TRUCHET_DIALECT_IR_VIEWOPS_TD

def Truchet_SharedOp : Truchet_Op<"shared", [Truchet_Declaration]> {
  let summary = "A buffer in shared memory";
  let description = [{
    `layout` maps a coordinate to an offset in elements. `swizzle`, the width in
    bytes of one of the hardware's patterns, then permutes the 16-byte chunks of
    the resulting address. `truchet-choose-swizzles` supplies both unless the
    author does, and `truchet-allocate-shared` the byte offset after `at`.

    ```mlir
    %free = truchet.shared "x" : <64x64xbf16, shared>
    %set = truchet.shared "y" layout <"(64,64):(64,1)"> swizzle 128
        : <64x64xbf16, shared>
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<Truchet_LayoutAttr>:$layout,
                       OptionalAttr<I64Attr>:$swizzle,
                       OptionalAttr<I64Attr>:$offset);
  let results = (outs Res<Truchet_ViewIn<"Shared">, "", [MemAlloc]>:$result);
  let assemblyFormat = [{
    $name (`layout` $layout^)? (`swizzle` $swizzle^)? (`at` $offset^)? attr-dict
    `:` type($result)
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

def Truchet_AccumulatorOp : Truchet_Op<"accumulator", [
    Truchet_InRole, Truchet_Accesses]> {
  let summary = "Storage for the results of MMAs";
  let description = [{
    It reads as zero, yet nothing fills it: the first MMA is told to ignore what
    is there. It can be loaded and stored only as a whole.

    ```mlir
    %sum = truchet.accumulator : <64x256xf32, accumulator>
    ```
  }];
  let results = (outs
      Res<Truchet_ViewIn<"Accumulator">, "", [MemAlloc]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
  let hasVerifier = 1;
}

class Truchet_ViewOp<string mnemonic, list<Trait> traits = []>
    : Truchet_Op<mnemonic, traits # [Pure, InferTypeOpAdaptor]> {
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

    ```mlir
    %evenRows = truchet.compose %shared, <"(32,64):(2,64)"> : <64x64xbf16, shared>
    ```
  }];
  let arguments = (ins Truchet_ViewType:$source, Truchet_LayoutAttr:$layout);
  let assemblyFormat = "$source `,` $layout attr-dict `:` type($source)";
}

def Truchet_DimOp : Truchet_Op<"dim", [Pure]> {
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

def Truchet_StrideOp : Truchet_Op<"stride", [Pure]> {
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

def Truchet_AddressOp : Truchet_Op<"address", [Pure]> {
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

def Truchet_TensorMapOp : Truchet_Op<"tensor_map", [Pure]> {
  let summary = "The generic address of a TMA tensor map that the host builds";
  let description = [{
    Dimension `i` of the map is mode `modes[i]` of the tensor, and is `box[i]`
    wide in one transfer. `written` says that stores use the map. `row_length` cuts
    dimension 0 short.

    A `sliding` map has two more dimensions. Their coordinates are the low and the
    high digit, in base 2^30, of a distance in units of 16 bytes, which is added to
    the address modulo 2^64. Such a map may leave out modes of the tensor.

    ```mlir
    %map = truchet.tensor_map %global modes [1, 0] box [64, 128] swizzle 128
        : <?x?xbf16, global>
    ```
  }];
  let arguments = (ins Truchet_ViewIn<"Global">:$tensor,
                       DenseI64ArrayAttr:$modes, DenseI64ArrayAttr:$box,
                       I64Attr:$swizzle, OptionalAttr<I64Attr>:$row_length,
                       UnitAttr:$sliding, UnitAttr:$written);
  let results = (outs I64:$result);
  let assemblyFormat = [{
    $tensor `modes` $modes `box` $box `swizzle` $swizzle
    (`row_length` $row_length^)? (`sliding` $sliding^)? (`written` $written^)?
    attr-dict `:` type($tensor)
  }];
  let extraClassDeclaration = [{
    static constexpr int64_t numDigits = 2, digitBase = 1 << 30;
  }];
  let hasVerifier = 1;
}

#endif // TRUCHET_DIALECT_IR_VIEWOPS_TD
