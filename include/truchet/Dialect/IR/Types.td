//===- Types.td - Types and attributes ---------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_TYPES_TD
#define TRUCHET_DIALECT_IR_TYPES_TD

include "mlir/IR/AttrTypeBase.td"
include "truchet/Dialect/IR/Dialect.td"

def Truchet_LayoutAttr : AttrDef<Truchet_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "A CuTe layout";
  let description = [{
    A function from coordinates to integers, in CuTe's notation:
    `#truchet.layout<"(8,(4,2)):(4,(1,32))">`.

    As the encoding of a tile it has two modes, and maps a thread of the role and
    one of that thread's values to the index of an element, counted with the
    tile's first axis fastest. A thread stride of zero replicates.
  }];
  let parameters = (ins AttrOrTypeParameter<"::truchet::Layout", "">:$value);
  let hasCustomAssemblyFormat = 1;
}

class Truchet_Type<string name, string typeMnemonic>
    : TypeDef<Truchet_Dialect, name> {
  let mnemonic = typeMnemonic;
}

def Truchet_ViewType : Truchet_Type<"View", "view"> {
  let summary = "a view of memory";
  let description = [{
    A window on a kernel's tensor, an accumulator, or a buffer in shared or tensor
    memory:
    `!truchet.view<?x64xbf16, global>`. Only global views may have run-time
    extents.

    The type leaves out where the elements lie. That is the layout of the
    underlying storage composed with the view ops that lead from it, so a buffer's
    layout can be chosen after its uses are known, without retyping them.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape,
                        "::mlir::Type":$elementType,
                        EnumParameter<Truchet_Space>:$space);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getRank() const { return getShape().size(); }
    bool isStatic() const;
    int64_t getElementBits() const;
    /// The bytes that `elements` take, rounded up.
    int64_t getBytes(int64_t elements) const;
    /// The whole elements that fit in `bytes`.
    int64_t getElementsIn(int64_t bytes) const;
    ViewType withShape(::llvm::ArrayRef<int64_t> shape) const {
      return get(getContext(), shape, getElementType(), getSpace());
    }
  }];
}

def Truchet_RingType : Truchet_Type<"Ring", "ring"> {
  let summary = "a ring of stages";
}

def Truchet_StageType : Truchet_Type<"Stage", "stage"> {
  let summary = "the right to use one stage of a ring";
  let description = [{
    Every path must release a stage, or pass it on as the result or argument of
    a region, exactly once.
  }];
}

def Truchet_BarriersType : Truchet_Type<"Barriers", "barriers"> {
  let summary = "an array of mbarriers";
}

def Truchet_VariableType : Truchet_Type<"Variable", "variable"> {
  let summary = "a mutable variable";
  let parameters = (ins "::mlir::Type":$valueType);
  let assemblyFormat = "`<` $valueType `>`";
}

def Truchet_Storable : Type<CPred<"::truchet::isStorable($_self)">,
                            "an element type">;
def Truchet_Number : Type<CPred<"::truchet::fitsRegisters($_self)">, "a number">;
def Truchet_Tile : StaticShapeTensorOf<[Truchet_Number]>;
def Truchet_TileOrScalar : AnyTypeOf<[Truchet_Tile, Truchet_Number]>;

class Truchet_ViewIn<string space>
    : ConfinedType<Truchet_ViewType,
        [CPred<"::llvm::cast<::truchet::ViewType>($_self).getSpace() == "
               "::truchet::Space::" # space>],
        "a view in the " # !tolower(space) # " space", "::truchet::ViewType">;

#endif // TRUCHET_DIALECT_IR_TYPES_TD
