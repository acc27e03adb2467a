//===- Dialect.td - The dialect and its enums --------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_DIALECT_TD
#define TRUCHET_DIALECT_IR_DIALECT_TD

include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Truchet_Dialect : Dialect {
  let name = "truchet";
  let cppNamespace = "::truchet";
  let summary = "Tiles, roles and rings for NVIDIA tensor-core kernels";
  let description = [{
    A kernel is a set of *roles*, groups of warps that each run a program of
    their own. A role works on *views* of memory and on *tiles*, which are
    builtin tensors held in its threads' registers, so that `arith`, `math` and
    `scf` apply to them. Within a role, operations behave as in program order.
    Between roles, storage moves through *rings*.

    The author states that schedule. The passes add what follows from it:
    thread-value layouts, swizzles, waits, fences, arrival counts, byte counts
    and phases. What they add is written with the ops of the raw layer, which an
    author may use as well.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::scf::SCFDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class Truchet_Op<string mnemonic, list<Trait> traits = []>
    : Op<Truchet_Dialect, mnemonic, traits>;

class Truchet_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::truchet";
}

def Truchet_Space : Truchet_Enum<"Space", "a memory space", [
  I32EnumAttrCase<"Global", 0, "global">,
  I32EnumAttrCase<"Shared", 1, "shared">,
  I32EnumAttrCase<"Accumulator", 2, "accumulator">,
  I32EnumAttrCase<"Tensor", 3, "tensor">]>;

def Truchet_Reduction : Truchet_Enum<"Reduction", "a reduction", [
  I32EnumAttrCase<"Sum", 0, "sum">,
  I32EnumAttrCase<"Max", 1, "max">,
  I32EnumAttrCase<"Min", 2, "min">,
  I32EnumAttrCase<"UMax", 3, "umax">,
  I32EnumAttrCase<"UMin", 4, "umin">]>;

def Truchet_AtomicKind : Truchet_Enum<"AtomicKind", "an atomic operation", [
  I32EnumAttrCase<"Add", 0, "add">,
  I32EnumAttrCase<"Min", 1, "min">,
  I32EnumAttrCase<"Max", 2, "max">,
  I32EnumAttrCase<"And", 3, "and">,
  I32EnumAttrCase<"Or", 4, "or">,
  I32EnumAttrCase<"Xor", 5, "xor">,
  I32EnumAttrCase<"Exchange", 6, "exchange">,
  I32EnumAttrCase<"UMin", 7, "umin">,
  I32EnumAttrCase<"UMax", 8, "umax">]>;

def Truchet_MemoryOrder : Truchet_Enum<"MemoryOrder", "a memory order", [
  I32EnumAttrCase<"Relaxed", 0, "relaxed">,
  I32EnumAttrCase<"Acquire", 1, "acquire">,
  I32EnumAttrCase<"Release", 2, "release">,
  I32EnumAttrCase<"AcquireRelease", 3, "acq_rel">]>;

def Truchet_Scope : Truchet_Enum<"Scope", "the threads that an atomic is for", [
  I32EnumAttrCase<"Cta", 0, "cta">,
  I32EnumAttrCase<"Cluster", 1, "cluster">,
  I32EnumAttrCase<"Gpu", 2, "gpu">,
  I32EnumAttrCase<"System", 3, "sys">]>;

def Truchet_CacheHint : Truchet_Enum<"CacheHint", "a cache hint", [
  I32EnumAttrCase<"Normal", 0, "normal">,
  I32EnumAttrCase<"EvictFirst", 1, "evict_first">,
  I32EnumAttrCase<"EvictLast", 2, "evict_last">,
  I32EnumAttrCase<"NoAllocate", 3, "no_allocate">]>;

def Truchet_Queue : Truchet_Enum<"Queue", "a queue of asynchronous groups", [
  I32EnumAttrCase<"Mma", 0, "mma">,
  I32EnumAttrCase<"StoreSource", 1, "store_source">,
  I32EnumAttrCase<"Store", 2, "store">,
  I32EnumAttrCase<"Gather", 3, "gather">,
  I32EnumAttrCase<"TensorLoad", 4, "tensor_load">,
  I32EnumAttrCase<"TensorStore", 5, "tensor_store">]>;

def Truchet_FenceSide : Truchet_Enum<"FenceSide", "a side of a barrier", [
  I32EnumAttrCase<"Before", 0, "before">,
  I32EnumAttrCase<"After", 1, "after">]>;

def Truchet_Group : Truchet_Enum<"Group", "a group of a role's threads", [
  I32EnumAttrCase<"Thread", 0, "thread">,
  I32EnumAttrCase<"Warp", 1, "warp">,
  I32EnumAttrCase<"Warpgroup", 2, "warpgroup">,
  I32EnumAttrCase<"Role", 3, "role">]>;

#endif // TRUCHET_DIALECT_IR_DIALECT_TD
