//===- TileOps.td - Register tiles -------------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_TILEOPS_TD
#define TRUCHET_DIALECT_IR_TILEOPS_TD

class Truchet_TileOp<string mnemonic, list<Trait> traits = []>
    : Truchet_Op<mnemonic, traits # [Pure, Truchet_InRole]>;

// Makes a tile of another shape, whose layout follows from the source's.
class Truchet_ReshapingOp<string mnemonic, list<Trait> traits = []>
    : Truchet_TileOp<mnemonic, traits # [SameOperandsAndResultElementType,
                                         Truchet_ConstrainsLayouts]> {
  let results = (outs Truchet_Tile:$result);
  let hasVerifier = 1;
}

def Truchet_SplatOp : Truchet_TileOp<"splat", [
    TypesMatchWith<"the scalar is an element of the tile", "result", "scalar",
                   "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "A tile filled with one scalar";
  let description = [{
    ```mlir
    %filled = truchet.splat %i : tensor<64x64xi32>
    ```
  }];
  let arguments = (ins Truchet_Number:$scalar);
  let results = (outs Truchet_Tile:$result);
  let assemblyFormat = "$scalar attr-dict `:` type($result)";
}

def Truchet_IotaOp : Truchet_TileOp<"iota"> {
  let summary = "The integers from zero";
  let description = [{
    ```mlir
    %columns = truchet.iota : tensor<64xi32>
    ```
  }];
  let results = (outs ConfinedType<StaticShapeTensorOf<[I32]>,
      [HasAnyRankOfPred<[1]>], "a tile of i32 with one axis",
      "::mlir::RankedTensorType">:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Truchet_BroadcastOp : Truchet_ReshapingOp<"broadcast", [
    Truchet_Rearranges]> {
  let summary = "Repeats a tile along a new axis";
  let description = [{
    ```mlir
    %columns = truchet.iota : tensor<64xi32>
    %grid = truchet.broadcast %columns along 0 : tensor<64xi32> -> tensor<8x64xi32>
    ```
  }];
  let arguments = (ins Truchet_Tile:$source, I64Attr:$axis);
  let assemblyFormat = [{
    $source `along` $axis attr-dict `:` type($source) `->` type($result)
  }];
}

def Truchet_ReduceOp : Truchet_ReshapingOp<"reduce", [
    Truchet_CrossesLanes, Truchet_LanesAgree, Truchet_AxisOpInterface]> {
  let summary = "Combines the elements along an axis";
  let description = [{
    The order is unspecified but fixed. Lanes exchange their parts by shuffles, and
    warps, where they can all meet, through shared memory. Every thread that held
    a part gets the result. `max` and `min` keep NaN, and on conditions mean "any"
    and "all". Reducing the only axis gives a scalar.

    ```mlir
    %top = truchet.reduce max %tile along 1 : tensor<64x64xf32> -> tensor<64xf32>
    ```
  }];
  let arguments = (ins Truchet_Reduction:$kind, Truchet_Tile:$source,
                       I64Attr:$axis);
  let results = (outs Truchet_TileOrScalar:$result);
  let assemblyFormat = [{
    $kind $source `along` $axis attr-dict `:` type($source) `->` type($result)
  }];
}

def Truchet_CumsumOp : Truchet_TileOp<"cumsum", [
    SameOperandsAndResultType, Truchet_ConstrainsLayouts,
    Truchet_CrossesLanes, Truchet_AxisOpInterface]> {
  let summary = "The sum of each element and those before it along an axis";
  let description = [{
    The order of the additions is unspecified but fixed. Lanes and warps exchange
    their parts as for `truchet.reduce`.

    ```mlir
    %running = truchet.cumsum %tile along 0 : tensor<64x64xf32>
    ```
  }];
  let arguments = (ins Truchet_Tile:$source, I64Attr:$axis);
  let results = (outs Truchet_Tile:$result);
  let assemblyFormat = "$source `along` $axis attr-dict `:` type($result)";
  let hasVerifier = 1;
}

// Applies its body to the elements along an axis, of several tiles at once.
class Truchet_CombiningOp<string mnemonic, list<Trait> traits = []>
    : Truchet_TileOp<mnemonic, traits # [
        SingleBlock, Truchet_ConstrainsLayouts, Truchet_CrossesLanes,
        Truchet_AxisOpInterface]> {
  let results = (outs Variadic<Truchet_TileOrScalar>:$results);
  let regions = (region SizedRegion<1>:$combiner);
  let hasRegionVerifier = 1;
}

def Truchet_ReduceWithOp : Truchet_CombiningOp<"reduce_with", [
    Truchet_LanesAgree]> {
  let summary = "Combines the elements along an axis by a function";
  let description = [{
    The sources have one shape. The body takes an element of each, then a later
    element of each, and only computes. It must be associative. The elements keep
    their order unless it is declared `commutative`, which saves shuffles.

    ```mlir
    %product = truchet.reduce_with %tile along 1 commutative
        : tensor<64x64xf32> -> tensor<64xf32> {
    ^bb0(%earlier: f32, %later: f32):
      %both = arith.mulf %earlier, %later : f32
      truchet.combined %both : f32
    }
    ```
  }];
  let arguments = (ins Variadic<Truchet_Tile>:$sources, I64Attr:$axis,
                       UnitAttr:$commutative);
  let assemblyFormat = [{
    $sources `along` $axis (`commutative` $commutative^)? attr-dict `:`
    type($sources) `->` type($results) $combiner
  }];
}

def Truchet_ScanWithOp : Truchet_CombiningOp<"scan_with"> {
  let summary = "Combines each element with those before it by a function";
  let description = [{
    The body is as for `truchet.reduce_with`, and the elements keep their order.
    An `exclusive` scan leaves out each element itself, and gives the first of a
    line an unspecified value.

    ```mlir
    %highest = truchet.scan_with %tile along 1
        : tensor<64x64xf32> -> tensor<64x64xf32> {
    ^bb0(%earlier: f32, %later: f32):
      %both = arith.maximumf %earlier, %later : f32
      truchet.combined %both : f32
    }
    ```
  }];
  let arguments = (ins Variadic<Truchet_Tile>:$sources, I64Attr:$axis,
                       UnitAttr:$exclusive);
  let assemblyFormat = [{
    $sources `along` $axis (`exclusive` $exclusive^)? attr-dict `:`
    type($sources) `->` type($results) $combiner
  }];
}

def Truchet_CombinedOp : Truchet_Op<"combined", [
    Pure, Terminator, ParentOneOf<["ReduceWithOp", "ScanWithOp"]>]> {
  let summary = "Ends the body of `truchet.reduce_with` or `truchet.scan_with`";
  let description = "It gives one element for each source.";
  let arguments = (ins Variadic<Truchet_Number>:$elements);
  let assemblyFormat = "$elements attr-dict `:` type($elements)";
}

def Truchet_PickOp : Truchet_ReshapingOp<"pick", [
    Truchet_CrossesLanes, Truchet_LanesAgree, Truchet_Rearranges,
    Truchet_AxisOpInterface]> {
  let summary = "The elements at one index of an axis, without that axis";
  let description = [{
    The result has the layout of a reduction along the axis. If lanes divide the
    axis, the one that holds the index gives its elements to the others by
    shuffles, and warps, where they can all meet, through shared memory.

    ```mlir
    %row = truchet.pick %tile [3] along 0 : tensor<64x64xf32> -> tensor<64xf32>
    ```
  }];
  let arguments = (ins Truchet_Tile:$source, I64Attr:$index, I64Attr:$axis);
  let results = (outs Truchet_TileOrScalar:$result);
  let assemblyFormat = [{
    $source ` ` `[` $index `]` `along` $axis attr-dict `:` type($source) `->`
    type($result)
  }];
}

def Truchet_VoteOp : Truchet_TileOp<"vote", [
    Truchet_CrossesLanes, Truchet_LanesAgree, Truchet_WarpsDiffer]> {
  let summary = "Whether any element that this warp holds is true";
  let description = [{
    Warps may get different answers, and each may branch on its own.

    ```mlir
    %unordered = arith.cmpf uno, %tile, %tile : tensor<64x64xf32>
    %mine = truchet.vote %unordered : tensor<64x64xi1>
    ```
  }];
  let arguments = (ins StaticShapeTensorOf<[I1]>:$source);
  let results = (outs I1:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
}

def Truchet_ConcatOp : Truchet_ReshapingOp<"concat", [Truchet_Rearranges]> {
  let summary = "Tiles side by side along an axis";
  let description = [{
    Each is a slice of the result, as `truchet.extract` would take it.

    ```mlir
    %wide = truchet.concat %tile, %tile along 1
        : tensor<64x64xf32>, tensor<64x64xf32> -> tensor<64x128xf32>
    ```
  }];
  let arguments = (ins Variadic<Truchet_Tile>:$parts, I64Attr:$axis);
  let assemblyFormat = [{
    $parts `along` $axis attr-dict `:` type($parts) `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// Where each part starts in the result.
    ::llvm::SmallVector<::llvm::SmallVector<int64_t, 4>> getOffsets();
  }];
}

def Truchet_ExtractOp : Truchet_ReshapingOp<"extract", [Truchet_Rearranges]> {
  let summary = "A static slice of a tile";
  let description = [{
    It moves no data if every thread holds an equal share of the slice.

    ```mlir
    %right = truchet.extract %tile [0, 32] : tensor<64x64xf32> -> tensor<64x32xf32>
    ```
  }];
  let arguments = (ins Truchet_Tile:$source, DenseI64ArrayAttr:$offsets);
  let assemblyFormat = [{
    $source $offsets attr-dict `:` type($source) `->` type($result)
  }];
}

def Truchet_FlipOp : Truchet_TileOp<"flip", [
    SameOperandsAndResultType, Truchet_CrossesLanes]> {
  let summary = "A tile with one axis in reverse order";
  let description = [{
    The elements go through shared memory.

    ```mlir
    %mirrored = truchet.flip %tile along 1 : tensor<64x64xf32>
    ```
  }];
  let arguments = (ins Truchet_Tile:$source, I64Attr:$axis);
  let results = (outs Truchet_Tile:$result);
  let assemblyFormat = "$source `along` $axis attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Truchet_TransposeOp : Truchet_ReshapingOp<"transpose", [
    Truchet_Rearranges]> {
  let summary = "A tile with its axes in another order";
  let description = [{
    Axis `i` of the result is axis `order[i]` of the source. Each element stays in
    its thread.

    ```mlir
    %flipped = truchet.transpose %tile [1, 0] : tensor<64x64xf32> -> tensor<64x64xf32>
    ```
  }];
  let arguments = (ins Truchet_Tile:$source, DenseI64ArrayAttr:$order);
  let assemblyFormat = [{
    $source $order attr-dict `:` type($source) `->` type($result)
  }];
}

def Truchet_ReshapeOp : Truchet_ReshapingOp<"reshape", [Truchet_Rearranges]> {
  let summary = "A tile's elements in another shape, last axis fastest";
  let description = [{
    Each element stays in its thread, if a layout can say so.

    ```mlir
    %split = truchet.reshape %tile : tensor<64x64xf32> -> tensor<64x8x8xf32>
    ```
  }];
  let arguments = (ins Truchet_Tile:$source);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
}

def Truchet_WithLayoutOp : Truchet_TileOp<"with_layout", [
    SameOperandsAndResultType, Truchet_ConstrainsLayouts, Truchet_Rearranges]> {
  let summary = "States the thread-value layout of a tile";
  let description = [{
    The ops before and after it take that layout too, as far as they can.

    ```mlir
    %rows = truchet.with_layout %tile, <"((2,64),32):((2048,1),64)">
        : tensor<64x64xf32>
    ```
  }];
  let arguments = (ins Truchet_Tile:$source, Truchet_LayoutAttr:$layout);
  let results = (outs Truchet_Tile:$result);
  let assemblyFormat = "$source `,` $layout attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Truchet_ConvertLayoutOp : Truchet_TileOp<"convert_layout", [
    SameOperandsAndResultShape, SameOperandsAndResultElementType,
    Truchet_CrossesLanes]> {
  let summary = "The same tile in another thread-value layout";
  let description = [{
    It ties neither layout to the other. Elements move by the cheapest way: within
    each thread's registers, by shuffles within each warp, or through shared memory.
    `truchet-expand-conversions` writes out the last as stores and loads, which all
    the warps that share the tile must reach.

    Each conversion is a remark, which gives its `cause`. One that is `partial`
    hands round the partial results of a reduction or a scan, and is no remark.

    ```mlir
    %free = truchet.convert_layout %tile : tensor<64x64xf32> -> tensor<64x64xf32>
    ```
  }];
  let arguments = (ins Truchet_Tile:$source, OptionalAttr<StrAttr>:$cause,
                       UnitAttr:$partial);
  let results = (outs Truchet_Tile:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$source), [{
    $_state.addOperands(source);
    $_state.addTypes(type);
  }]>];
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
}

def Truchet_UnpackOp : Truchet_TileOp<"unpack"> {
  let summary = "The elements of a tile that this thread holds";
  let description = [{
    They come in the order of their coordinates, last axis fastest. The tile must
    have a layout.

    ```mlir
    %ones = arith.constant dense<1> : tensor<256xi32, #truchet.layout<"(128,2):(2,1)">>
    %mine:2 = truchet.unpack %ones : tensor<256xi32, #truchet.layout<"(128,2):(2,1)">>
    %again = truchet.pack %mine#1, %mine#0
        : tensor<256xi32, #truchet.layout<"(128,2):(2,1)">>
    ```
  }];
  let arguments = (ins Truchet_Tile:$tile);
  let results = (outs Variadic<Truchet_Number>:$elements);
  let builders = [OpBuilder<(ins "::mlir::Value":$tile)>];
  let assemblyFormat = [{
    $tile attr-dict `:` custom<HeldElements>(type($tile), type($elements))
  }];
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Truchet_PackOp : Truchet_TileOp<"pack"> {
  let summary = "A tile made of the elements that each thread gives";
  let description = "The inverse of `truchet.unpack`.";
  let arguments = (ins Variadic<Truchet_Number>:$elements);
  let results = (outs Truchet_Tile:$tile);
  let assemblyFormat = [{
    $elements attr-dict `:` custom<HeldElements>(type($tile), type($elements))
  }];
  let hasVerifier = 1;
}

#endif // TRUCHET_DIALECT_IR_TILEOPS_TD
