//===- MmaInstruction.cpp - The instruction of an MMA op ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/IR/MmaInstruction.h"

#include "Transfer.h"
#include "truchet/Dialect/IR/Mma.h"
#include "truchet/Dialect/IR/TensorMemory.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace truchet;

namespace {
/// The element types of an MMA op.
struct Elements {
  Type a, b, sum;
};
} // namespace

static Type getElement(Value operand) {
  return getElementTypeOf(operand.getType());
}

DataType truchet::getMmaElementType(Value operand) {
  return *getDataType(getElement(operand));
}

static Elements getElements(Operation *mma) {
  // Both ops start with A, B and what is added to.
  return {getElement(mma->getOperand(0)), getElement(mma->getOperand(1)),
          getElement(mma->getOperand(2))};
}

//===----------------------------------------------------------------------===//
// Atoms
//===----------------------------------------------------------------------===//

static MmaFamily getImpliedFamily(MmaOp mma) {
  return isInTensorMemory(mma.getAccumulator()) ? MmaFamily::Tcgen05
                                                : MmaFamily::Wgmma;
}

MmaFamily truchet::getMmaFamily(MmaOp mma) {
  const MmaAtom *atom = lookupMmaAtom(mma.getAtom().value_or(""));
  return atom ? atom->family : getImpliedFamily(mma);
}

const MmaAtom &truchet::getMmaAtom(MmaOp mma) {
  return *(mma.getAtom() ? lookupMmaAtom(*mma.getAtom())
                         : findMmaAtom(mma, getImpliedFamily(mma)));
}

const MmaAtom &truchet::getMmaAtom(WarpMmaOp mma) {
  return *(mma.getAtom() ? lookupMmaAtom(*mma.getAtom())
                         : findMmaAtom(mma, MmaFamily::MmaSync));
}

const MmaAtom *truchet::findMmaAtom(Operation *mma, MmaFamily family) {
  Elements elements = getElements(mma);
  std::optional<DataType> a = getDataType(elements.a);
  std::optional<DataType> b = getDataType(elements.b);
  std::optional<DataType> sum = getDataType(elements.sum);
  return a && b && sum ? findMmaAtom(getTarget(mma), family, *a, *b, *sum)
                       : nullptr;
}

/// The atom of the fastest family that has one for the types of `mma`, or null.
static const MmaAtom *findAnyAtom(Operation *mma) {
  for (MmaFamily family : getMmaFamilies(getTarget(mma)))
    if (const MmaAtom *atom = findMmaAtom(mma, family))
      return atom;
  return nullptr;
}

bool truchet::canRead(ArrayRef<MmaSpace> spaces, Value operand) {
  return llvm::is_contained(
      spaces, !isa<ViewType>(operand.getType()) ? MmaSpace::Registers
              : isInTensorMemory(operand)       ? MmaSpace::Tensor
                                                : MmaSpace::Shared);
}

static bool canReadOperands(MmaFamily family, MmaOp mma) {
  return canRead(getInfo(family).aSpaces, mma.getA()) &&
         canRead(getInfo(family).bSpaces, mma.getB());
}

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

std::optional<MmaBlock> truchet::findTensorMmaBlock(const MmaAtom &atom,
                                                    ArrayRef<int64_t> shape,
                                                    int ctas) {
  if (shape.size() != 2)
    return std::nullopt;
  int64_t rows = std::min(shape[0], tensorLanes);
  // With fewer rows than lanes, a pair would lay its result out otherwise.
  if (rows == 0 || shape[0] % rows != 0 || (ctas > 1 && rows < tensorLanes))
    return std::nullopt;
  int64_t most = 0;
  for (const MmaShapes &shapes : atom.shapes)
    most = std::max<int64_t>(most, shapes.maxN);
  // The two halves of a pair's B meet in the middle of one instruction.
  for (int64_t columns = most; columns > 0; --columns)
    if ((ctas > 1 ? shape[1] == columns : shape[1] % columns == 0) &&
        atom.hasShape(rows * ctas, columns, ctas))
      return MmaBlock{rows, columns, ctas};
  return std::nullopt;
}

StringRef truchet::describeTensorMmaShapes(bool pair) {
  return pair ? "it needs a multiple of 128 rows, and a multiple of 16 columns "
                "up to 256"
              : "it needs 64 rows and a multiple of 8 columns, or multiples of "
                "128 and 16";
}

MmaBlock truchet::getMmaBlock(MmaOp mma) {
  if (getMmaFamily(mma) == MmaFamily::Wgmma)
    return {wgmmaM, MmaTiling::of(mma.getAccumulator()).instructionColumns};
  return *findTensorMmaBlock(getMmaAtom(mma),
                             mma.getAccumulator().getType().getShape(),
                             mma->getParentOfType<RoleOp>().getPair() ? 2 : 1);
}

//===----------------------------------------------------------------------===//
// Verification
//===----------------------------------------------------------------------===//

LogicalResult truchet::verifySumType(Operation *op, Type type) {
  llvm::SmallSetVector<StringRef, 2> names;
  for (const MmaAtom *atom : getMmaAtoms(getTarget(op))) {
    if (atom->accumulator.type == getDataType(type))
      return success();
    names.insert(getName(atom->accumulator.type));
  }
  return op->emitError() << "an accumulator holds " << llvm::join(names, " or ")
                         << ", not " << type;
}

/// Such as "bf16" or "8-bit floats".
static std::string describeOperands(const MmaAtom &atom) {
  DataType first = atom.operands.front().type;
  if (atom.operands.size() == 1)
    return getName(first).str();
  return llvm::formatv("{0}-bit {1}", atom.getOperandBits(),
                       isInteger(first) ? "integers" : "floats");
}

LogicalResult truchet::verifyOperandTypes(Operation *mma) {
  if (findAnyAtom(mma))
    return success();
  SmallVector<std::string> choices;
  for (const MmaAtom *atom : getMmaAtoms(getTarget(mma)))
    if (atom->family == MmaFamily::MmaSync)
      choices.push_back(describeOperands(*atom));
  std::string last = choices.pop_back_val();
  Elements elements = getElements(mma);
  return mma->emitError() << "an MMA cannot multiply " << elements.a << " by "
                          << elements.b << "; both must be "
                          << llvm::join(choices, ", both ") << ", or both "
                          << last;
}

LogicalResult truchet::verifyDepth(Operation *mma, int64_t depth) {
  int k = findAnyAtom(mma)->k;
  if (depth % k == 0)
    return success();
  return mma->emitError() << "an MMA on " << getElements(mma).a
                          << " needs K to be a multiple of " << k << ", not "
                          << depth;
}

static LogicalResult verifyAtom(Operation *mma, StringRef name,
                                MmaFamily family) {
  const Target &target = getTarget(mma);
  if (!llvm::is_contained(target.mmaAtoms, name))
    return mma->emitError() << target.name << " has no MMA atom '" << name
                            << "'; leave it out, or use one of "
                            << llvm::join(target.mmaAtoms, ", ");
  const MmaAtom *atom = lookupMmaAtom(name);
  if (atom->family != family)
    return mma->emitError() << "the atom '" << name
                            << "' does not keep its sums where this op does, "
                               "which needs an atom of "
                            << getInfo(family).name;
  if (atom != findMmaAtom(mma, family))
    return mma->emitError()
           << "the atom '" << name << "' multiplies " << describeOperands(*atom)
           << ", not " << getElements(mma).a << " by " << getElements(mma).b;
  return success();
}

LogicalResult truchet::verifyRecordedAtom(MmaOp mma) {
  if (!mma.getAtom())
    return success();
  MmaFamily family = getImpliedFamily(mma);
  if (failed(verifyAtom(mma, *mma.getAtom(), family)))
    return failure();
  if (!canReadOperands(family, mma))
    return mma.emitError() << "the atom '" << *mma.getAtom()
                           << "' cannot read these operands where they are";
  return success();
}

LogicalResult truchet::verifyRecordedAtom(WarpMmaOp mma) {
  return mma.getAtom() ? verifyAtom(mma, *mma.getAtom(), MmaFamily::MmaSync)
                       : success();
}

static bool suitsWgmma(AccumulatorOp op) {
  auto suits = [](Operation *user) {
    if (isa<SliceOp>(user))
      return false;
    auto mma = dyn_cast<MmaOp>(user);
    return !mma || mma.getAtom() ||
           (findMmaAtom(mma, MmaFamily::Wgmma) &&
            canReadOperands(MmaFamily::Wgmma, mma));
  };
  return llvm::is_contained(getMmaFamilies(getTarget(op)), MmaFamily::Wgmma) &&
         llvm::expectedToOptional(
             MmaTiling::get(op.getType().getShape(), getScopeWarps(op))) &&
         llvm::all_of(op->getUsers(), suits);
}

LogicalResult truchet::verifyAccumulatorsSuitWgmma(KernelOp kernel) {
  WalkResult result = kernel.walk([](AccumulatorOp op) -> WalkResult {
    if (suitsWgmma(op))
      return success();
    return op.emitError("wgmma cannot serve this accumulator; run "
                        "truchet-use-warp-mma or truchet-select-mma");
  });
  return failure(result.wasInterrupted());
}
