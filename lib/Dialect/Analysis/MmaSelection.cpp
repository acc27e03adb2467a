//===- MmaSelection.cpp - Which instruction serves an accumulator ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/MmaSelection.h"

#include "truchet/Dialect/IR/Mma.h"
#include "truchet/Dialect/IR/Overlay.h"
#include "truchet/Dialect/IR/TensorMemory.h"

using namespace mlir;
using namespace truchet;
using llvm::formatv;

using Obstacle = std::optional<MmaObstacle>;

//===----------------------------------------------------------------------===//
// What the instructions cannot do
//===----------------------------------------------------------------------===//

/// The atom whose shapes the accumulator must have: that of its first MMA, or
/// failing that the target's first of the family.
static const MmaAtom &getShapingAtom(const MmaChoice &choice,
                                     MmaFamily family) {
  if (!choice.mmas.empty())
    if (const MmaAtom *atom = findMmaAtom(choice.mmas.front(), family))
      return *atom;
  SmallVector<const MmaAtom *> atoms =
      getMmaAtoms(getTarget(choice.accumulator));
  return **llvm::find_if(
      atoms, [&](const MmaAtom *atom) { return atom->family == family; });
}

/// Whether the work is smaller than any of the atom's instructions.
static Obstacle checkSize(AccumulatorOp op, const MmaAtom &atom) {
  if (auto scope = op->getParentOfType<EachWarpOp>())
    return MmaObstacle{scope.getLoc(), "each warp is on its own from this line",
                       "move the MMA out of each_warp", /*isAvoidable=*/false};
  int64_t rows = op.getType().getShape()[0];
  int least = atom.shapes.front().m;
  if (rows < least)
    return MmaObstacle{
        op.getLoc(), formatv("this line's accumulator has only {0} rows", rows),
        formatv("give it {0}, or compute its transpose", least),
        /*isAvoidable=*/false};
  return std::nullopt;
}

static Obstacle checkWarps(RoleOp role, MmaFamily family) {
  int warps = getInfo(family).warps;
  if (role.getWarps() % warps == 0)
    return std::nullopt;
  return MmaObstacle{
      role.getLoc(),
      formatv("role '{0}' is not made of whole warpgroups", role.getName()),
      formatv("give it a multiple of {0} warps, not {1}", warps,
              role.getWarps())};
}

static Obstacle checkShape(AccumulatorOp op, const MmaAtom &atom) {
  ArrayRef<int64_t> shape = op.getType().getShape();
  int64_t warps = getScopeWarps(op);
  auto refuse = [&](std::string rule) {
    return MmaObstacle{op.getLoc(),
                       formatv("this line's accumulator of shape {0} does not "
                               "divide among such instructions",
                               describeShape(shape)),
                       "change its shape or the role's warps: " + rule};
  };
  bool inTensorMemory = atom.family == MmaFamily::Tcgen05;
  if (inTensorMemory && !findTensorMmaBlock(atom, shape, /*ctas=*/1))
    return refuse(describeTensorMmaShapes(/*pair=*/false).str());
  if (llvm::Error error =
          inTensorMemory
              ? getTensorMemoryLayout(op.getType(), warps).takeError()
              : MmaTiling::get(shape, warps).takeError())
    return refuse(llvm::toString(std::move(error)));
  return std::nullopt;
}

static Obstacle checkOperands(MmaOp mma, MmaFamily family) {
  auto inRegisters = [&](StringRef operand) {
    return MmaObstacle{
        mma.getLoc(),
        formatv("this line's operand {0} is in registers", operand),
        "copy it to shared memory"};
  };
  if (!findMmaAtom(mma, family))
    return MmaObstacle{mma.getLoc(),
                       formatv("the compiler has no {0} for the type of this "
                               "line's operands",
                               getInfo(family).mnemonic),
                       "convert them to 16-bit or 8-bit floats"};
  if (!canRead(getInfo(family).aSpaces, mma.getA()))
    return inRegisters("a");
  if (!canRead(getInfo(family).bSpaces, mma.getB()))
    return inRegisters("b");
  return std::nullopt;
}

static Obstacle findObstacle(const MmaChoice &choice, RoleOp role,
                             MmaFamily family) {
  const MmaAtom &atom = getShapingAtom(choice, family);
  if (Obstacle obstacle = checkSize(choice.accumulator, atom))
    return obstacle;
  if (Obstacle obstacle = checkWarps(role, family))
    return obstacle;
  if (Obstacle obstacle = checkShape(choice.accumulator, atom))
    return obstacle;
  for (MmaOp mma : choice.mmas)
    if (Obstacle obstacle = checkOperands(mma, family))
      return obstacle;
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// What keeps a role out of tensor memory
//===----------------------------------------------------------------------===//

/// A result that may become an operand in registers is better left in them.
static Obstacle checkOtherMmas(RoleOp role) {
  Obstacle obstacle;
  role.walk([&](MmaOp mma) {
    if (!obstacle && getScope(mma) == Group::Role)
      obstacle = checkOperands(mma, MmaFamily::Tcgen05);
  });
  if (obstacle)
    obstacle->cause += ", and that keeps all the role's sums in registers";
  return obstacle;
}

/// Warpgroups would divide the columns, so a row would span several warps.
static Obstacle checkRowsStayInWarps(RoleOp role) {
  Obstacle obstacle;
  if (role.getWarps() <= warpsPerWarpgroup)
    return obstacle;
  role.walk([&](AxisOpInterface op) {
    if (!obstacle && op.getAxis() == 1 && getScope(op) == Group::Role)
      obstacle = MmaObstacle{
          op->getLoc(),
          formatv("this line works along rows, which tensor memory would "
                  "divide among the warpgroups of role '{0}'",
                  role.getName()),
          formatv("give the role {0} warps, and use copies of it for more rows",
                  warpsPerWarpgroup)};
  });
  return obstacle;
}

static Obstacle findTensorMemoryObstacle(RoleOp role) {
  if (Obstacle obstacle = checkOtherMmas(role))
    return obstacle;
  if (Obstacle obstacle = checkRowsStayInWarps(role))
    return obstacle;
  for (RoleOp other : role->getParentOfType<KernelOp>().getOps<RoleOp>())
    if (other.getPair())
      return MmaObstacle{
          other.getLoc(),
          formatv("role '{0}' is a pair's, and so must every MMA on tensor "
                  "memory be",
                  other.getName()),
          "have a pair's role add to a buffer of tensor memory"};
  return std::nullopt;
}

ViewType truchet::getTensorBufferType(AccumulatorOp accumulator) {
  ViewType type = accumulator.getType();
  SmallVector<int64_t> shape = {
      int64_t(accumulator->getParentOfType<RoleOp>().getCopies())};
  llvm::append_range(shape, type.getShape());
  return ViewType::get(type.getContext(), shape, type.getElementType(),
                       Space::Tensor);
}

Obstacle MmaSelector::reserveColumns(AccumulatorOp accumulator) {
  int64_t columns = getTensorColumns(getTensorBufferType(accumulator));
  if (columns > freeColumns)
    return MmaObstacle{accumulator.getLoc(),
                       formatv("this line's accumulator needs {0} columns of "
                               "tensor memory, and {1} are left",
                               columns, std::max<int64_t>(freeColumns, 0)),
                       "use smaller or fewer accumulators"};
  freeColumns -= columns;
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// MmaSelector
//===----------------------------------------------------------------------===//

MmaSelector::MmaSelector(KernelOp kernel, ArrayRef<MmaFamily> families)
    : families(families), freeColumns(kernel.getTarget().tensorColumns) {
  for (TensorMemoryOp buffer : kernel.getOps<TensorMemoryOp>())
    if (!findOverlay(buffer))
      freeColumns -= buffer.getColumns();
}

/// A choice for each accumulator of `role`, with nothing yet chosen.
static std::vector<MmaChoice> collectAccumulators(RoleOp role) {
  DenseMap<Value, SmallVector<MmaOp>> mmas;
  role.walk([&](MmaOp mma) { mmas[mma.getAccumulator()].push_back(mma); });
  std::vector<MmaChoice> choices;
  role.walk([&](AccumulatorOp op) {
    choices.push_back({op, mmas.lookup(op.getResult())});
  });
  return choices;
}

std::vector<MmaChoice> MmaSelector::select(RoleOp role) {
  Obstacle roleObstacle = llvm::is_contained(families, MmaFamily::Tcgen05)
                              ? findTensorMemoryObstacle(role)
                              : std::nullopt;
  auto tryFamily = [&](const MmaChoice &choice, MmaFamily family) -> Obstacle {
    if (family == MmaFamily::MmaSync)
      return std::nullopt;
    Obstacle obstacle = findObstacle(choice, role, family);
    if (obstacle || family != MmaFamily::Tcgen05)
      return obstacle;
    return roleObstacle ? roleObstacle : reserveColumns(choice.accumulator);
  };

  std::vector<MmaChoice> choices = collectAccumulators(role);
  for (MmaChoice &choice : choices) {
    for (MmaFamily family : families) {
      choice.family = family;
      Obstacle obstacle = tryFamily(choice, family);
      if (!obstacle)
        break;
      if (!choice.obstacle)
        choice.obstacle = std::move(obstacle);
    }
  }
  return choices;
}
