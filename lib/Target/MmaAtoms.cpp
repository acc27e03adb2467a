//===- MmaAtoms.cpp - The table of MMA instructions -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Target/MmaAtoms.h"

#include "truchet/Target/Atoms.h"
#include "truchet/Target/Target.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;
using namespace truchet;
using enum MmaFamily;

//===----------------------------------------------------------------------===//
// The table
//===----------------------------------------------------------------------===//

// clang-format off
static constexpr MmaSpace inRegisters[] = {MmaSpace::Registers};
static constexpr MmaSpace inShared[]    = {MmaSpace::Shared};
static constexpr MmaSpace notInTensor[] = {MmaSpace::Shared, MmaSpace::Registers};
static constexpr MmaSpace inMemory[]    = {MmaSpace::Shared, MmaSpace::Tensor};

static constexpr MmaFamilyInfo families[] = {
  //        name        mnemonic       warps              A            B
  {Tcgen05, "tcgen05",  "tcgen05.mma", warpsPerWarpgroup, inMemory,    inShared},
  {Wgmma,   "wgmma",    "wgmma",       warpsPerWarpgroup, notInTensor, inShared},
  {MmaSync, "mma.sync", "mma.sync",    1,                 inRegisters, inRegisters},
};

// The codes are from the PTX ISA's "Instruction descriptor".
static constexpr MmaType f16[]  = {{DataType::F16, 0}};
static constexpr MmaType bf16[] = {{DataType::BF16, 1}};
static constexpr MmaType tf32[] = {{DataType::F32, 2}};
static constexpr MmaType fp8[]  = {{DataType::E4M3, 0}, {DataType::E5M2, 1}};
static constexpr MmaType mx8[]  = {{DataType::E4M3, 0}, {DataType::E5M2, 1}, {DataType::E2M1, 5}};
static constexpr MmaType fp4[]  = {{DataType::E2M1, 1}};
static constexpr MmaType s8[]   = {{DataType::I8, 1}, {DataType::U8, 0}};
static constexpr MmaType toF16  = {DataType::F16, 0};
static constexpr MmaType toF32  = {DataType::F32, 1};
static constexpr MmaType toS32  = {DataType::I32, 2};

static constexpr MmaScale mx = {DataType::E8M0, 32};
static constexpr MmaScale nv = {DataType::E4M3, 16};

static constexpr MmaShapes tensorShapes[] = {
  // CTAs  M    step of N  most N
  {1,      64,  8,         256},
  {1,      128, 16,        256},
  {2,      128, 16,        256},
  {2,      256, 16,        256},
};
static constexpr MmaShapes tensorIntShapes[] = {
  {1,      64,  8,         32},
  {1,      64,  16,        256},
  {1,      128, 8,         32},
  {1,      128, 16,        256},
  {2,      128, 32,        256},
  {2,      256, 32,        256},
};
static constexpr MmaShapes scaledShapes[] = {
  {1,      128, 8,         256},
  {2,      256, 16,        256},
};
static constexpr MmaShapes wgmmaIntShapes[] = {
  {1,      64,  8,         24},
  {1,      64,  16,        256},
};
static constexpr MmaShapes wgmmaShapes[] = {{1, wgmmaM, wgmmaNStep, wgmmaMaxN}};
static constexpr MmaShapes syncShapes[]  = {{1, mmaSyncM, mmaSyncN, mmaSyncN}};

// Of the atoms that fit an MMA, the first is taken.
static constexpr MmaAtom atoms[] = {
  // name                family   A, B  sum    shapes           K   MN-major kind        scale
  {"tcgen05.f32.f16",    Tcgen05, f16,  toF32, tensorShapes,    16, true,    "f16"},
  {"tcgen05.f32.bf16",   Tcgen05, bf16, toF32, tensorShapes,    16, true,    "f16"},
  {"tcgen05.f32.tf32",   Tcgen05, tf32, toF32, tensorShapes,    8,  false,   "tf32"},
  {"tcgen05.f32.fp8",    Tcgen05, fp8,  toF32, tensorShapes,    32, true,    "f8f6f4"},
  {"tcgen05.f16.f16",    Tcgen05, f16,  toF16, tensorShapes,    16, true,    "f16"},
  {"tcgen05.s32.s8",     Tcgen05, s8,   toS32, tensorIntShapes, 32, true,    "i8"},
  {"tcgen05.f32.mxfp4",  Tcgen05, fp4,  toF32, scaledShapes,    64, false,   "mxf4",     mx},
  {"tcgen05.f32.nvfp4",  Tcgen05, fp4,  toF32, scaledShapes,    64, false,   "mxf4nvf4", nv},
  {"tcgen05.f32.mxfp8",  Tcgen05, mx8,  toF32, scaledShapes,    32, true,    "mxf8f6f4", mx},
  {"wgmma.f32.f16",      Wgmma,   f16,  toF32, wgmmaShapes,     16, true},
  {"wgmma.f32.bf16",     Wgmma,   bf16, toF32, wgmmaShapes,     16, true},
  {"wgmma.f32.tf32",     Wgmma,   tf32, toF32, wgmmaShapes,     8,  false},
  {"wgmma.f32.fp8",      Wgmma,   fp8,  toF32, wgmmaShapes,     32, false},
  {"wgmma.s32.s8",       Wgmma,   s8,   toS32, wgmmaIntShapes,  32, false},
  {"mma.sync.f32.f16",   MmaSync, f16,  toF32, syncShapes,      16, false},
  {"mma.sync.f32.bf16",  MmaSync, bf16, toF32, syncShapes,      16, false},
  {"mma.sync.f32.tf32",  MmaSync, tf32, toF32, syncShapes,      8,  false},
  {"mma.sync.f32.fp8",   MmaSync, fp8,  toF32, syncShapes,      32, false},
  {"mma.sync.s32.s8",    MmaSync, s8,   toS32, syncShapes,      32, false},
  {"mma.sync.f32.mxfp4", MmaSync, fp4,  toF32, syncShapes,      64, false,   "mxf4nvf4", mx},
  {"mma.sync.f32.nvfp4", MmaSync, fp4,  toF32, syncShapes,      64, false,   "mxf4nvf4", nv},
  {"mma.sync.f32.mxfp8", MmaSync, mx8,  toF32, syncShapes,      32, false,   "mxf8f6f4", mx},
};
// clang-format on

//===----------------------------------------------------------------------===//
// One row
//===----------------------------------------------------------------------===//

const MmaType *MmaAtom::findOperand(DataType type) const {
  const MmaType *found = find_if(
      operands, [&](const MmaType &operand) { return operand.type == type; });
  return found == operands.end() ? nullptr : found;
}

bool MmaAtom::hasShape(int64_t m, int64_t n, int ctas) const {
  return any_of(shapes, [&](const MmaShapes &some) {
    return some.ctas == ctas && some.m == m && some.hasN(n);
  });
}

Layout MmaAtom::getOperandAFragment() const {
  assert(family != Tcgen05 && "tcgen05 reads no registers");
  return getOperandALayout(shapes.front().m, getOperandBits());
}

Layout MmaAtom::getAccumulatorFragment(int n) const {
  assert(family != Tcgen05 && "tcgen05 writes no registers");
  return family == Wgmma ? getWgmmaAccumulatorLayout(n)
                         : getMmaSyncAccumulatorLayout();
}

StringRef truchet::getMmaOperandName(DataType type) {
  if (type == DataType::F32)
    return "tf32";
  return getInfo(type).ptxName;
}

//===----------------------------------------------------------------------===//
// Finding rows
//===----------------------------------------------------------------------===//

const MmaFamilyInfo &truchet::getInfo(MmaFamily family) {
  return *find_if(
      families, [&](const MmaFamilyInfo &row) { return row.family == family; });
}

ArrayRef<MmaAtom> truchet::getMmaAtoms() { return atoms; }

const MmaAtom *truchet::lookupMmaAtom(StringRef name) {
  for (const MmaAtom &atom : atoms)
    if (atom.name == name)
      return &atom;
  return nullptr;
}

SmallVector<const MmaAtom *> truchet::getMmaAtoms(const Target &target) {
  SmallVector<const MmaAtom *> listed;
  for (const MmaAtom &atom : atoms)
    if (is_contained(target.mmaAtoms, atom.name))
      listed.push_back(&atom);
  return listed;
}

SmallVector<MmaFamily> truchet::getMmaFamilies(const Target &target) {
  SmallVector<MmaFamily> listed;
  for (const MmaAtom *atom : getMmaAtoms(target))
    if (!is_contained(listed, atom->family))
      listed.push_back(atom->family);
  return listed;
}

const MmaAtom *truchet::findMmaAtom(const Target &target, MmaFamily family,
                                    DataType a, DataType b, DataType sum,
                                    std::optional<MmaScale> scale) {
  for (const MmaAtom &atom : atoms)
    if (atom.family == family && atom.scale == scale &&
        atom.accumulator.type == sum && atom.findOperand(a) &&
        atom.findOperand(b) && is_contained(target.mmaAtoms, atom.name))
      return &atom;
  return nullptr;
}
