//===- MmaInstruction.h - The instruction of an MMA op ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// `truchet-select-mma` records an atom on each MMA, and later passes read it
// here. IR that is written by hand may leave the atom out. It then has the one
// that its form implies: tcgen05's if it adds to tensor memory, wgmma's if it
// adds to an accumulator, and mma.sync's for a `truchet.warp_mma`.
//
//===----------------------------------------------------------------------===//

#ifndef TRUCHET_DIALECT_IR_MMAINSTRUCTION_H
#define TRUCHET_DIALECT_IR_MMAINSTRUCTION_H

#include "truchet/Dialect/IR/Ops.h"
#include "truchet/Layout/AxisLayout.h"
#include "truchet/Target/MmaAtoms.h"

namespace truchet {

MmaFamily getMmaFamily(MmaOp mma);

/// Requires that the op's family has an atom for its types.
const MmaAtom &getMmaAtom(MmaOp mma);
const MmaAtom &getMmaAtom(WarpMmaOp mma);

/// The target's atom of `family` for the types of `mma`, or null. `mma` is a
/// `truchet.mma` or a `truchet.warp_mma`.
const MmaAtom *findMmaAtom(mlir::Operation *mma, MmaFamily family);

/// The type of the elements of an operand of a verified MMA, without a sign.
DataType getMmaElementType(mlir::Value operand);

struct MmaTypes {
  DataType a, b, sum;
  std::optional<MmaScale> scale;
};

/// Of a `truchet.mma` or a `truchet.warp_mma` whose scales are verified.
MmaTypes getMmaTypes(mlir::Operation *mma);
/// Such as " with e8m0 scales for blocks of 32", or nothing.
std::string describeScale(std::optional<MmaScale> scale);

/// Whether an instruction that reads from `spaces` can take `operand`.
bool canRead(llvm::ArrayRef<MmaSpace> spaces, mlir::Value operand);

/// What one instruction adds to, in each of the `ctas` CTAs that share it. Each
/// of them holds its own rows of A, and an equal share of the columns of B.
struct MmaBlock {
  int64_t rows, columns;
  int ctas = 1;
};

MmaBlock getMmaBlock(MmaOp mma);

/// The rows and the columns of the product in each CTA. Requires operands of
/// two modes.
Coordinate getProductShape(MmaOp mma);

/// Whether a pair multiplies only 64 rows in each CTA. The accumulator then has
/// twice the product's rows and half its columns: the products with the even
/// CTA's B lie above those with the odd CTA's. PTX calls that the 2x2 layout.
bool isFolded(MmaOp mma);

/// The largest block of a tcgen05 `atom` that divides a product of `shape` in
/// each CTA, if there is one.
std::optional<MmaBlock> findTensorMmaBlock(const MmaAtom &atom,
                                           llvm::ArrayRef<int64_t> shape,
                                           int ctas);

/// The shapes for which there is such a block, for a message.
llvm::StringRef describeTensorMmaShapes(const MmaAtom &atom, bool pair);

/// Checks that some atom of the target adds to elements of `type`.
mlir::LogicalResult verifySumType(mlir::Operation *op, mlir::Type type);
/// Checks that any scales of `mma` divide its operands into equal blocks.
/// `ctas` share it.
mlir::LogicalResult verifyScales(mlir::Operation *mma, int64_t ctas = 1);
/// Checks that some atom of the target multiplies the operands of `mma`.
mlir::LogicalResult verifyOperandTypes(mlir::Operation *mma);
/// Checks that whole instructions make up `depth`. Requires valid types.
mlir::LogicalResult verifyDepth(mlir::Operation *mma, int64_t depth);
/// Checks the atom that is recorded on the op, if there is one.
mlir::LogicalResult verifyRecordedAtom(MmaOp mma);
mlir::LogicalResult verifyRecordedAtom(WarpMmaOp mma);

/// Reports an accumulator that `truchet-select-mma` would have replaced.
mlir::LogicalResult verifyAccumulatorsSuitWgmma(KernelOp kernel);

} // namespace truchet

#endif // TRUCHET_DIALECT_IR_MMAINSTRUCTION_H
