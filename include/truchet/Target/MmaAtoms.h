//===- MmaAtoms.h - The table of MMA instructions ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A family is one PTX instruction, with a lowering of its own. An atom is a
// family at one choice of types, and is a row of the table in MmaAtoms.cpp. A
// target lists the atoms that the compiler may emit for it.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_TARGET_MMAATOMS_H
#define TRUCHET_TARGET_MMAATOMS_H

#include "truchet/Bundle/DataType.h"
#include "truchet/Layout/Layout.h"

#include "llvm/ADT/SmallVector.h"

namespace truchet {

struct Target;

/// The fastest first.
enum class MmaFamily : uint8_t { Tcgen05, Wgmma, MmaSync };

enum class MmaSpace : uint8_t { Registers, Shared, Tensor };

/// What all the atoms of a family share.
struct MmaFamilyInfo {
  MmaFamily family;
  /// As `tr.target().mma` gives it.
  llvm::StringLiteral name;
  llvm::StringLiteral mnemonic;
  /// The warps that hold one instruction's result between them.
  int warps;
  /// Where each operand may be.
  llvm::ArrayRef<MmaSpace> aSpaces, bSpaces;
};

const MmaFamilyInfo &getInfo(MmaFamily family);

struct MmaType {
  DataType type;
  /// Stands for the type in tcgen05's instruction descriptor.
  uint32_t code;
};

/// The shapes with `m` rows over `ctas` CTAs, and any multiple of `nStep`
/// columns up to `maxN`.
struct MmaShapes {
  int ctas, m, nStep, maxN;

  bool hasN(int64_t n) const { return n > 0 && n <= maxN && n % nStep == 0; }
};

/// Each `block` elements of an operand, along K, share a factor of `type`.
struct MmaScale {
  DataType type;
  int block;

  bool operator==(const MmaScale &) const = default;
};

/// tcgen05 takes scales in tiles, as do cuBLAS and PyTorch. In shared and
/// global memory, scale `s` of row `r` is at byte 16 * (r % 32) + 4 * (r / 32)
/// + s. In tensor memory, the row's word is in lane r % 32 and column r / 32,
/// and the other quarters of the lanes repeat that.
struct ScaleTile {
  static constexpr int64_t rows = 128, depth = 4, bytes = rows * depth;
  static constexpr int64_t lanes = 32, columns = rows / lanes;
  static constexpr int64_t laneBytes = bytes / lanes;
};

/// An atom of 8-bit operands takes narrower ones in runs of this many, each at
/// the start of as many bytes.
inline constexpr int64_t gappedRun = 16;

struct MmaAtom {
  /// As the IR records it: the family, the accumulator and the operands.
  llvm::StringLiteral name;
  MmaFamily family;
  /// A and B may each have any of these. Each takes as many bits as the first.
  llvm::ArrayRef<MmaType> operands;
  MmaType accumulator;
  llvm::ArrayRef<MmaShapes> shapes;
  /// The depth of one instruction.
  int k;
  /// Whether a descriptor may describe an MN-major operand. Exactly these atoms
  /// of wgmma take its two transpose arguments.
  bool allowsMNMajor;
  /// What follows `.kind::`, where the instruction has that qualifier.
  llvm::StringLiteral kind = "";
  std::optional<MmaScale> scale = std::nullopt;

  /// The entry of `operands` for `type`, or null.
  const MmaType *findOperand(DataType type) const;
  int64_t getOperandBits() const { return getBits(operands.front().type); }
  /// Whether elements of so many bits leave gaps in an operand.
  bool leavesGaps(int64_t bits) const { return bits < getOperandBits(); }
  bool allowsMNMajorOf(int64_t bits) const {
    return allowsMNMajor && !leavesGaps(bits);
  }
  /// The scales that one instruction takes of each row. Requires a `scale`.
  int getScalesPerRow() const { return k / scale->block; }
  /// Whether one instruction on `ctas` CTAs can be `m` by `n`.
  bool hasShape(int64_t m, int64_t n, int ctas = 1) const;

  /// The register atoms, as in Atoms.h. Each requires that the family keeps
  /// that operand in registers.
  Layout getOperandAFragment() const;
  Layout getAccumulatorFragment(int n) const;
};

/// Every row, whether or not a target lists it.
llvm::ArrayRef<MmaAtom> getMmaAtoms();
/// The atom called `name`, or null.
const MmaAtom *lookupMmaAtom(llvm::StringRef name);

/// The atoms that `target` lists, the fastest family's first.
llvm::SmallVector<const MmaAtom *> getMmaAtoms(const Target &target);
/// The families of those atoms, the fastest first. The last is mma.sync.
llvm::SmallVector<MmaFamily> getMmaFamilies(const Target &target);

/// The atom of `family` that adds `a` times `b` to `sum` on `target`, or null.
const MmaAtom *findMmaAtom(const Target &target, MmaFamily family, DataType a,
                           DataType b, DataType sum,
                           std::optional<MmaScale> scale = std::nullopt);

/// What PTX calls an MMA's operand of `type`. One of f32 is read as tf32.
llvm::StringRef getMmaOperandName(DataType type);

} // namespace truchet

#endif // TRUCHET_TARGET_MMAATOMS_H
