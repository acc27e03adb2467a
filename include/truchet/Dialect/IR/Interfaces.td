//===- Interfaces.td - Op interfaces -----------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_INTERFACES_TD
#define TRUCHET_DIALECT_IR_INTERFACES_TD

include "mlir/IR/OpBase.td"

def Truchet_AccessOpInterface : OpInterface<"AccessOpInterface"> {
  let cppNamespace = "::truchet";
  let description = [{
    An op that reads or writes storage. The placement of waits and the lowering
    of rings know an op by these accesses alone.
  }];
  let methods = [
    InterfaceMethod<"Returns what the op touches, and by which engine.",
      "::llvm::SmallVector<::truchet::Access>", "getAccesses">];
}

def Truchet_TileLayoutOpInterface : OpInterface<"TileLayoutOpInterface"> {
  let cppNamespace = "::truchet";
  let description = [{
    An op that constrains the thread-value layouts of its tiles in a way other
    than elementwise.
  }];
  let methods = [
    InterfaceMethod<"States the op's constraints.", "void", "constrainLayouts",
      (ins "::truchet::LayoutConstraints &":$constraints)>];
}

def Truchet_DeliveryOpInterface : OpInterface<"DeliveryOpInterface"> {
  let cppNamespace = "::truchet";
  let description = [{
    An op that may fill shared memory asynchronously, and credit the bytes to an
    mbarrier.
  }];
  let methods = [
    InterfaceMethod<"Returns what it delivers, unless it has an mbarrier already.",
      "std::optional<::truchet::Delivery>", "getDelivery">,
    InterfaceMethod<"Gives it an mbarrier.", "void", "signal",
      (ins "::mlir::Value":$barriers, "::mlir::Value":$index)>];
}

def Truchet_Delivers : DeclareOpInterfaceMethods<Truchet_DeliveryOpInterface>;
def Truchet_Accesses : DeclareOpInterfaceMethods<Truchet_AccessOpInterface>;
def Truchet_ConstrainsLayouts
    : DeclareOpInterfaceMethods<Truchet_TileLayoutOpInterface>;

// The op runs on the threads of a role, at any depth.
def Truchet_InRole : NativeOpTrait<"InRole"> {
  let cppNamespace = "::truchet";
}

// The op declares something for the whole kernel, outside every role and loop.
def Truchet_Declaration : NativeOpTrait<"Declaration"> {
  let cppNamespace = "::truchet";
}

#endif // TRUCHET_DIALECT_IR_INTERFACES_TD
