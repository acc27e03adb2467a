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
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace truchet;

static Type getElement(Value operand) {
  return getElementTypeOf(operand.getType());
}

DataType truchet::getMmaElementType(Value operand) {
  return *getDataType(getElement(operand));
}

static ValueRange getScales(Operation *mma) {
  return llvm::TypeSwitch<Operation *, ValueRange>(mma).Case<MmaOp, WarpMmaOp>(
      [](auto op) { return ValueRange(op.getScales()); });
}

template <typename AnyMmaOp>
static MmaTypes getTypes(AnyMmaOp mma) {
  auto getType = [&](unsigned index, bool isUnsigned) {
    DataType type = getDataType(getElement(mma->getOperand(index)))
                        .value_or(DataType::Bool);
    return isUnsigned && type == DataType::I8 ? DataType::U8 : type;
  };
  // Both ops start with A, B and what is added to.
  MmaTypes types{getType(0, mma.getUnsignedA()), getType(1, mma.getUnsignedB()),
                 getType(2, /*isUnsigned=*/false)};
  if (mma.getScales().empty())
    return types;
  Value scales = mma.getScales().front();
  int64_t block =
      getShapeOf(mma.getA().getType())[1] / getShapeOf(scales.getType())[1];
  types.scale = {getDataType(getElement(scales)).value_or(DataType::Bool),
                 int(block)};
  return types;
}

MmaTypes truchet::getMmaTypes(Operation *mma) {
  return llvm::TypeSwitch<Operation *, MmaTypes>(mma).Case<MmaOp, WarpMmaOp>(
      [](auto op) { return getTypes(op); });
}

std::string truchet::describeScale(std::optional<MmaScale> scale) {
  if (!scale)
    return "";
  return llvm::formatv(" with {0} scales for blocks of {1}",
                       getName(scale->type), scale->block);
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
  auto [a, b, sum, scale] = getMmaTypes(mma);
  return findMmaAtom(getTarget(mma), family, a, b, sum, scale);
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

/// How many CTAs share `mma`.
static int countCtas(MmaOp mma) {
  return isTensorMma(mma) && mma->getParentOfType<RoleOp>().getPair() ? 2 : 1;
}

Coordinate truchet::getProductShape(MmaOp mma) {
  return {getShapeOf(mma.getA().getType())[0],
          countCtas(mma) * getShapeOf(mma.getB().getType())[1]};
}

bool truchet::isFolded(MmaOp mma) {
  ArrayRef<int64_t> a = getShapeOf(mma.getA().getType());
  return countCtas(mma) == 2 && a.size() == 2 && a[0] == tensorLanes / 2 &&
         getShapeOf(mma.getB().getType()).size() == 2;
}

std::optional<MmaBlock> truchet::findTensorMmaBlock(const MmaAtom &atom,
                                                    ArrayRef<int64_t> shape,
                                                    int ctas) {
  if (shape.size() != 2)
    return std::nullopt;
  int64_t rows = std::min(shape[0], tensorLanes);
  if (rows == 0 || shape[0] % rows != 0)
    return std::nullopt;
  int64_t most = 0;
  for (const MmaShapes &shapes : atom.shapes)
    most = std::max<int64_t>(most, shapes.maxN);
  // The two halves of a pair's B meet in the middle of one instruction.
  auto divides = [&](int64_t columns) {
    return ctas == 1 && shape[1] % columns == 0 &&
           (!atom.scale || columns % ScaleTile::rows == 0);
  };
  for (int64_t columns = most; columns > 0; --columns)
    if ((shape[1] == columns || divides(columns)) &&
        atom.hasShape(rows * ctas, columns, ctas))
      return MmaBlock{rows, columns, ctas};
  return std::nullopt;
}

StringRef truchet::describeTensorMmaShapes(const MmaAtom &atom, bool pair) {
  if (atom.scale && !pair)
    return "with scales it needs a multiple of 128 rows, and a multiple of 8 "
           "columns up to 256 or else of 128";
  if (atom.scale)
    return "it needs a multiple of 128 rows, and a multiple of 16 columns up "
           "to 256";
  if (isInteger(atom.accumulator.type) && pair)
    return "with integers it needs 64 or a multiple of 128 rows, and a "
           "multiple of 32 columns up to 256";
  return pair ? "it needs 64 or a multiple of 128 rows, and a multiple of 16 "
                "columns up to 256"
              : "it needs 64 rows and a multiple of 8 columns, or multiples of "
                "128 and 16";
}

MmaBlock truchet::getMmaBlock(MmaOp mma) {
  if (getMmaFamily(mma) == MmaFamily::Wgmma)
    return {wgmmaM, MmaTiling::of(mma.getAccumulator()).instructionColumns};
  return *findTensorMmaBlock(getMmaAtom(mma), getProductShape(mma),
                             countCtas(mma));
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

LogicalResult truchet::verifyScales(Operation *mma, int64_t ctas) {
  ValueRange scales = getScales(mma);
  if (scales.empty())
    return success();
  if (scales.size() != 2)
    return mma->emitError(
        "an MMA takes scales for both operands, or for neither");
  ArrayRef<int64_t> a = getShapeOf(mma->getOperand(0).getType());
  ArrayRef<int64_t> b = getShapeOf(mma->getOperand(1).getType());
  ArrayRef<int64_t> ofA = getShapeOf(scales[0].getType());
  ArrayRef<int64_t> ofB = getShapeOf(scales[1].getType());
  if (a.size() != 2 || b.size() != 2 || ofA.size() != 2 || ofA[0] != a[0] ||
      ofA[1] < 1 || a[1] % ofA[1] != 0)
    return mma->emitError()
           << "the scales of a[M, K] must have shape "
              "[M, K / block], but a has shape "
           << describeShape(a) << " and its scales " << describeShape(ofA);
  Coordinate wanted = {ofA[1], ctas * b[1]};
  if (ofB != ArrayRef<int64_t>(wanted)) {
    bool isTurned = ofB == ArrayRef<int64_t>{wanted[1], wanted[0]};
    return mma->emitError()
           << "the scales of b must have shape " << describeShape(wanted)
           << ", not " << describeShape(ofB)
           << (isTurned ? "; transpose them"
               : ctas > 1
                   ? "; each CTA of a pair needs those of all the columns"
                   : "");
  }
  if (getElement(scales[0]) != getElement(scales[1]))
    return mma->emitError()
           << "the scales of a and b must have one type, not "
           << getElement(scales[0]) << " and " << getElement(scales[1]);
  return success();
}

/// Every choice of operands and scales that some atom of `target` takes.
static std::string listFormats(const Target &target) {
  SmallVector<std::string> formats;
  for (const MmaAtom *atom : getMmaAtoms(target)) {
    auto names = llvm::map_range(
        atom->operands, [](MmaType operand) { return getName(operand.type); });
    std::string format = llvm::join(names, " or ") + describeScale(atom->scale);
    if (!llvm::is_contained(formats, format))
      formats.push_back(format);
  }
  return llvm::join(formats, "; ");
}

LogicalResult truchet::verifyOperandTypes(Operation *mma) {
  if (findAnyAtom(mma))
    return success();
  const Target &target = getTarget(mma);
  MmaTypes types = getMmaTypes(mma);
  SmallVector<std::string> choices;
  for (const MmaAtom *atom : getMmaAtoms(target)) {
    if (atom->findOperand(types.a) && atom->findOperand(types.b) &&
        atom->scale == types.scale)
      return mma->emitError() << "an MMA on " << getName(types.a) << " adds to "
                              << getName(atom->accumulator.type) << ", not to "
                              << getName(types.sum);
    if (atom->family == MmaFamily::MmaSync && !atom->scale)
      choices.push_back(describeOperands(*atom));
  }
  InFlightDiagnostic error = mma->emitError("an MMA cannot multiply ");
  if (types.scale || types.a == DataType::E2M1 || types.b == DataType::E2M1)
    return error << getName(types.a) << " by " << getName(types.b)
                 << (types.scale ? describeScale(types.scale)
                                 : " without scales")
                 << "; " << target.name
                 << " has these formats: " << listFormats(target);
  std::string last = choices.pop_back_val();
  return error << getElement(mma->getOperand(0)) << " by "
               << getElement(mma->getOperand(1)) << "; both must be "
               << llvm::join(choices, ", both ") << ", or both " << last;
}

LogicalResult truchet::verifyDepth(Operation *mma, int64_t depth) {
  int k = findAnyAtom(mma)->k;
  if (depth % k == 0)
    return success();
  return mma->emitError() << "an MMA on " << getElement(mma->getOperand(0))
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
           << describeScale(atom->scale) << ", not "
           << getElement(mma->getOperand(0)) << " by "
           << getElement(mma->getOperand(1))
           << describeScale(getMmaTypes(mma).scale);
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
