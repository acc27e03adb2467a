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

def Truchet_ViewOpInterface : OpInterface<"ViewOpInterface"> {
  let cppNamespace = "::truchet";
  let description = [{
    An op that makes one view of another. `ResolvedView` folds a chain of them
    into one layout.
  }];
  let methods = [
    InterfaceMethod<"Returns the view that it starts from.", "::mlir::Value",
      "getViewSource", (ins), [{ return $_op.getSource(); }]>,
    InterfaceMethod<[{
        Turns `view` from the source into the result, or reports why it cannot.
      }], "::mlir::LogicalResult", "applyTo",
      (ins "::truchet::ResolvedView &":$view)>];
}

def Truchet_WriteOpInterface : OpInterface<"WriteOpInterface"> {
  let cppNamespace = "::truchet";
  let description = [{
    An op by which threads write their registers to a view. What several of them
    hold is written once.
  }];
  let methods = [
    InterfaceMethod<"Returns the tile or the scalar that it writes.",
      "::mlir::Value", "getValue">,
    InterfaceMethod<"Returns the view that it writes to.",
      "::mlir::TypedValue<::truchet::ViewType>", "getDestination">,
    InterfaceMethod<"Returns whether each thread has a scalar of its own.",
      "bool", "getPerThread">];
}

def Truchet_AxisOpInterface : OpInterface<"AxisOpInterface"> {
  let cppNamespace = "::truchet";
  let description = [{
    An op that exchanges a tile's elements along one axis, which is cheap only
    while that axis stays within a warp.
  }];
  let methods = [InterfaceMethod<"Returns that axis.", "uint64_t", "getAxis">];
}

def Truchet_ThreadSyncOpInterface : OpInterface<"ThreadSyncOpInterface"> {
  let cppNamespace = "::truchet";
  let description = [{
    An op of the raw layer at which threads wait for other threads.
  }];
  let methods = [
    InterfaceMethod<"Returns whether those may hand over tensor memory.", "bool",
      "mayReceiveTensorMemory", (ins), /*methodBody=*/"", "return true;">];
}

def Truchet_SometimesReceivesTensorMemory : DeclareOpInterfaceMethods<
    Truchet_ThreadSyncOpInterface, ["mayReceiveTensorMemory"]>;
def Truchet_MakesView : DeclareOpInterfaceMethods<Truchet_ViewOpInterface>;
def Truchet_Delivers : DeclareOpInterfaceMethods<Truchet_DeliveryOpInterface>;
def Truchet_Accesses : DeclareOpInterfaceMethods<Truchet_AccessOpInterface>;
def Truchet_ConstrainsLayouts
    : DeclareOpInterfaceMethods<Truchet_TileLayoutOpInterface>;

class Truchet_Trait<string name> : NativeOpTrait<name> {
  let cppNamespace = "::truchet";
}

//===----------------------------------------------------------------------===//
// Where an op belongs
//===----------------------------------------------------------------------===//

// It runs on the threads of a role, at any depth.
def Truchet_InRole : Truchet_Trait<"InRole">;

// It declares something for the whole kernel, outside every role and loop.
def Truchet_Declaration : Truchet_Trait<"Declaration">;

// It gives a view of new storage, to which other views are traced back.
def Truchet_Storage : Truchet_Trait<"Storage">;

// The host carries it out before the launch, and it becomes no code.
def Truchet_HostCode : Truchet_Trait<"HostCode">;

// The host computes its result, and passes it as a parameter of the entry.
def Truchet_HostValue : Truchet_Trait<"HostValue">;

// Only a debug build keeps it.
def Truchet_DebugOnly : Truchet_Trait<"DebugOnly">;

//===----------------------------------------------------------------------===//
// What an op does to registers
//===----------------------------------------------------------------------===//

// The lanes of a warp may exchange values, so all must reach it together, and
// it is too dear to compute again for each use.
def Truchet_CrossesLanes : Truchet_Trait<"CrossesLanes">;

// Lanes that hold the same element of its result agree on it, even if they
// disagreed on the operands.
def Truchet_LanesAgree : Truchet_Trait<"LanesAgree">;

// The warps of a role may get different values from it, even if they agreed on
// the operands.
def Truchet_WarpsDiffer : Truchet_Trait<"WarpsDiffer">;

// Its result, or its region's argument, is the warp's index in its role.
def Truchet_GivesWarpIndex : Truchet_Trait<"GivesWarpIndex">;

// Its result depends on which CTA asks, or on how many the launch or the GPU has.
def Truchet_ReadsLaunch : Truchet_Trait<"ReadsLaunch">;

// It computes nothing, so its result may lie in its operands' registers.
def Truchet_Rearranges : Truchet_Trait<"Rearranges">;

//===----------------------------------------------------------------------===//
// Who does an op
//===----------------------------------------------------------------------===//

// All the threads of its role must reach it together.
def Truchet_TakesRole : Truchet_Trait<"TakesRole">;

// It takes or passes on a stage or a turn.
def Truchet_HandsOver : Truchet_Trait<"HandsOver">;

// It orders the accesses of all the threads that its elected thread stands for,
// so those must reach it together.
def Truchet_OrdersItsGroup : Truchet_Trait<"OrdersItsGroup">;

// One elected thread issues it for the whole role.
def Truchet_IssuedOnce : Truchet_Trait<"IssuedOnce">;

#endif // TRUCHET_DIALECT_IR_INTERFACES_TD
