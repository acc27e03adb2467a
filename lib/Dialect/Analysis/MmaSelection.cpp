//===- MmaSelection.cpp - Which instruction serves an accumulator ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "truchet/Dialect/Analysis/MmaSelection.h"

#include "truchet/Dialect/Analysis/Convergence.h"
#include "truchet/Dialect/Analysis/MmaScales.h"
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
    return refuse(describeTensorMmaShapes(atom, /*pair=*/false).str());
  if (llvm::Error error =
          inTensorMemory
              ? getTensorMemoryLayout(op.getType(), warps).takeError()
              : MmaTiling::get(shape, warps).takeError())
    return refuse(llvm::toString(std::move(error)));
  if (!inTensorMemory &&
      !atom.hasShape(wgmmaM, MmaTiling::of(op).instructionColumns))
    return refuse("with integers, a warpgroup needs a multiple of 16 columns");
  return std::nullopt;
}

static Obstacle checkType(MmaOp mma, MmaFamily family) {
  if (findMmaAtom(mma, family))
    return std::nullopt;
  return MmaObstacle{mma.getLoc(),
                     formatv("{0} has no {1} for the type of this "
                             "line's operands",
                             getTarget(mma).name, getInfo(family).mnemonic),
                     "convert them to 16-bit or 8-bit floats",
                     /*isAvoidable=*/false};
}

static Obstacle checkPairs(KernelOp kernel) {
  for (RoleOp role : kernel.getOps<RoleOp>())
    if (role.getPair())
      return MmaObstacle{
          role.getLoc(),
          formatv("role '{0}' is a pair's, and so must every MMA on tensor "
                  "memory be",
                  role.getName()),
          "have a pair's role add to a buffer of tensor memory"};
  return std::nullopt;
}

static StringRef getOperandName(unsigned kMode) {
  return kMode == kModeOfA ? "a" : "b";
}

//===----------------------------------------------------------------------===//
// One role
//===----------------------------------------------------------------------===//

namespace {
/// The columns and the bytes that are left for each copy of a role.
struct FreeMemory {
  int64_t columns, bytes;
};

class RolePlanner {
public:
  RolePlanner(RoleOp role, ArrayRef<MmaFamily> families, Staging staging,
              OperandAnalysis &analysis, FreeMemory free)
      : role(role), families(families),
        mayStage(staging == Staging::Allowed && !role.getManual()),
        analysis(analysis), free(free), convergence(role), timeline(role) {}

  MmaPlan run(const std::vector<MmaChoice> &choices);

private:
  SmallVector<StagedOperand, 2> findUnreadable(MmaOp mma, MmaFamily family);
  Obstacle checkWithoutStaging(MmaOp mma, MmaFamily family);
  Obstacle checkReachedByAll(MmaOp mma);
  Obstacle checkRoleSuitsTensorMemory();
  Obstacle findObstacle(const MmaChoice &choice, MmaFamily family);
  Obstacle reserveColumns(MmaChoice &choice);
  void choose(MmaChoice &choice);
  void addOperand(StagedOperand operand);
  bool place(StagedOperand &operand);

  RoleOp role;
  ArrayRef<MmaFamily> families;
  bool mayStage;
  OperandAnalysis &analysis;
  FreeMemory free;
  Convergence convergence;
  Timeline timeline;
  Obstacle tensorMemoryObstacle;
  /// The accumulators for whose operands there has turned out to be no room.
  DenseMap<Value, MmaObstacle> crowdedOut;
  MmaPlan plan;
};
} // namespace

/// A tile is staged once for all the trips of the loops that do not change it.
static Operation *findStagingPoint(MmaOp mma, Value source) {
  Operation *point = mma;
  if (isa<ViewType>(source.getType()))
    return point;
  for (Operation *outer = mma->getParentOp();
       !isa<RoleOp>(outer) &&
       !outer->isAncestor(source.getParentBlock()->getParentOp());
       outer = outer->getParentOp())
    if (isa<LoopLikeOpInterface>(outer))
      point = outer;
  return point;
}

SmallVector<StagedOperand, 2> RolePlanner::findUnreadable(MmaOp mma,
                                                          MmaFamily family) {
  const MmaAtom &atom = *findMmaAtom(mma, family);
  ArrayRef<int64_t> shape = mma.getAccumulator().getType().getShape();
  MmaBlock block =
      family == MmaFamily::Tcgen05
          ? *findTensorMmaBlock(atom, shape, /*ctas=*/1)
          : MmaBlock{wgmmaM,
                     MmaTiling::of(mma.getAccumulator()).instructionColumns};
  SmallVector<StagedOperand, 2> unreadable;
  auto check = [&](Value source, const OperandRead &read) {
    if (std::optional<std::string> cause = analysis.findObstacle(source, read))
      unreadable.push_back({source,
                            read.kMode,
                            &atom,
                            read.block,
                            *cause,
                            findStagingPoint(mma, source),
                            {mma}});
  };
  check(mma.getA(), {atom, kModeOfA, {}, shape[0], block.rows});
  check(mma.getB(), {atom, kModeOfB, {}, shape[1], block.columns});
  return unreadable;
}

/// The author of a manual role places its waits, and expects none for an MMA
/// with an operand that only mma.sync reads as it is.
Obstacle RolePlanner::checkWithoutStaging(MmaOp mma, MmaFamily family) {
  if (getMmaElementType(mma.getA()) == DataType::F32)
    return MmaObstacle{mma.getLoc(),
                       "this line multiplies f32 in a manual role",
                       "convert the operands, or let the compiler place the "
                       "role's waits"};
  for (const StagedOperand &operand : findUnreadable(mma, family))
    return MmaObstacle{mma.getLoc(),
                       formatv("this line's operand {0} {1}",
                               getOperandName(operand.kMode), operand.cause),
                       "copy it to shared memory, contiguous along K"};
  return std::nullopt;
}

Obstacle RolePlanner::checkReachedByAll(MmaOp mma) {
  Operation *branch = convergence.findDivergence(mma, Group::Role);
  // Where a warp's own threads part, no instruction can serve.
  if (!branch || convergence.findDivergence(mma, Group::Warp))
    return std::nullopt;
  return MmaObstacle{branch->getLoc(), "only some warps may enter this line",
                     "move the MMA out of the condition"};
}

Obstacle RolePlanner::checkRoleSuitsTensorMemory() {
  Obstacle obstacle;
  // A result that may become an operand in registers is better left in them.
  if (!mayStage)
    role.walk([&](MmaOp mma) {
      const MmaFamilyInfo &family = getInfo(MmaFamily::Tcgen05);
      if (!obstacle && getScope(mma) == Group::Role &&
          (!canRead(family.aSpaces, mma.getA()) ||
           !canRead(family.bSpaces, mma.getB()) ||
           getMmaElementType(mma.getA()) == DataType::F32))
        obstacle = MmaObstacle{mma.getLoc(),
                               "this line's operands pass through registers, "
                               "and that keeps all the role's sums there",
                               "let the compiler place the role's waits"};
    });
  // Warpgroups divide the columns, so a row's parts meet at a barrier.
  if (role.getWarps() > warpsPerWarpgroup)
    role.walk([&](AxisOpInterface op) {
      if (!obstacle && op.getAxis() == 1 && getScope(op) == Group::Role &&
          (!mayStage || convergence.findDivergence(op, Group::Role)))
        obstacle = MmaObstacle{
            op->getLoc(),
            formatv("this line works along rows, which tensor memory would "
                    "divide among the warpgroups of role '{0}', and they "
                    "cannot meet here",
                    role.getName()),
            formatv("give the role {0} warps, and use replicas of it for more "
                    "rows",
                    warpsPerWarpgroup)};
    });
  return obstacle ? obstacle : checkPairs(role->getParentOfType<KernelOp>());
}

Obstacle RolePlanner::findObstacle(const MmaChoice &choice, MmaFamily family) {
  for (MmaOp mma : choice.mmas)
    if (Obstacle obstacle = checkType(mma, family))
      return obstacle;
  const MmaAtom &atom = getShapingAtom(choice, family);
  if (Obstacle obstacle = checkSize(choice.accumulator, atom))
    return obstacle;
  if (Obstacle obstacle = checkWarps(role, family))
    return obstacle;
  if (Obstacle obstacle = checkShape(choice.accumulator, atom))
    return obstacle;
  for (MmaOp mma : choice.mmas) {
    if (Obstacle obstacle =
            checkShape(choice.accumulator, *findMmaAtom(mma, family)))
      return obstacle;
    if (Obstacle obstacle = mayStage ? checkReachedByAll(mma)
                                     : checkWithoutStaging(mma, family))
      return obstacle;
  }
  if (auto found = crowdedOut.find(AccumulatorOp(choice.accumulator));
      found != crowdedOut.end())
    return found->second;
  return family == MmaFamily::Tcgen05 ? tensorMemoryObstacle : std::nullopt;
}

Obstacle RolePlanner::reserveColumns(MmaChoice &choice) {
  AccumulatorOp op = choice.accumulator;
  auto users = llvm::to_vector(op->getUsers());
  if (users.empty())
    users.push_back(op);
  // Nothing would order the accesses to columns that a manual role shared.
  Lifetime lifetime = mayStage ? timeline.getLifetime(op->getBlock(), users)
                               : timeline.getSpan(role);
  int64_t columns = getTensorColumns(op.getType());
  if (std::optional<int64_t> column = plan.columns.place(
          columns, tensorColumnAlignment, lifetime, free.columns)) {
    choice.column = *column;
    return std::nullopt;
  }
  int64_t left = std::max<int64_t>(free.columns - plan.columns.getSize(), 0);
  return MmaObstacle{op.getLoc(),
                     formatv("this line's accumulator needs {0} columns of "
                             "tensor memory, and {1} are left",
                             columns * role.getCopies(),
                             left * role.getCopies()),
                     "use smaller or fewer accumulators"};
}

void RolePlanner::choose(MmaChoice &choice) {
  for (MmaFamily family : families) {
    choice.family = family;
    if (family == MmaFamily::MmaSync)
      return;
    Obstacle obstacle = findObstacle(choice, family);
    if (!obstacle && family == MmaFamily::Tcgen05)
      obstacle = reserveColumns(choice);
    if (!obstacle)
      return;
    if (!choice.obstacle)
      choice.obstacle = std::move(obstacle);
  }
}

/// MMAs that take the same tile alike read one copy of it. Requires operands in
/// program order.
void RolePlanner::addOperand(StagedOperand operand) {
  MmaOp mma = operand.mmas.front();
  auto serves = [&](const StagedOperand &other) {
    return other.source == operand.source && other.kMode == operand.kMode &&
           other.block == operand.block &&
           other.point->getBlock()->findAncestorOpInBlock(*mma);
  };
  auto earlier = llvm::find_if(plan.operands, serves);
  if (earlier != plan.operands.end() &&
      isa<TensorType>(operand.source.getType()))
    earlier->mmas.push_back(mma);
  else
    plan.operands.push_back(std::move(operand));
}

/// The widest swizzle that divides a run of `bytes`.
static int64_t findSwizzle(int64_t bytes) {
  return *llvm::find_if(swizzleWidths, [&](int width) {
    return width == 0 || bytes % width == 0;
  });
}

bool RolePlanner::place(StagedOperand &operand) {
  bool isA = operand.kMode == kModeOfA;
  const MmaFamilyInfo &family = getInfo(operand.atom->family);
  ArrayRef<MmaSpace> spaces = isA ? family.aSpaces : family.bSpaces;
  if (llvm::is_contained(spaces, MmaSpace::Registers))
    return true;

  SmallVector<Operation *> users = {operand.point};
  llvm::append_range(users, operand.mmas);
  Lifetime lifetime = timeline.getLifetime(operand.point->getBlock(), users);
  auto type = dyn_cast<ViewType>(operand.source.getType());
  if (auto tile = dyn_cast<RankedTensorType>(operand.source.getType()))
    type = ViewType::get(role.getContext(), tile.getShape(),
                         tile.getElementType(), Space::Shared);
  auto take = [&](MmaSpace space, std::optional<int64_t> offset) {
    operand.space = space;
    operand.offset = offset.value_or(0);
    return offset.has_value();
  };
  int64_t bits = type.getElementBits();
  if (llvm::is_contained(spaces, MmaSpace::Tensor) && bits >= CHAR_BIT &&
      llvm::expectedToOptional(getTensorMemoryLayout(type, role.getWarps())) &&
      take(MmaSpace::Tensor,
           plan.columns.place(getTensorColumns(type), tensorColumnAlignment,
                              lifetime, free.columns)))
    return true;

  if (operand.atom->leavesGaps(bits))
    type = ViewType::get(role.getContext(), type.getShape(),
                         IntegerType::get(role.getContext(), CHAR_BIT),
                         Space::Shared);
  // The threads store widest along the mode in which they hold neighbours.
  bool isMNMajor =
      operand.atom->allowsMNMajorOf(bits) &&
      type.getBytes(operand.block) % sharedChunkBytes == 0 &&
      analysis.findContiguousMode(operand.source) == 1 - operand.kMode;
  operand.contiguousMode = isMNMajor ? 1 - operand.kMode : operand.kMode;
  operand.swizzle = findSwizzle(type.getBytes(
      isMNMajor ? operand.block : type.getShape()[operand.kMode]));
  int64_t bytes = type.getBytes(ShapedType::getNumElements(type.getShape()));
  return take(MmaSpace::Shared,
              plan.bytes.place(bytes, getSharedAlignment(operand.swizzle),
                               lifetime, free.bytes));
}

/// Accumulators take their columns first. If an operand then finds no room, its
/// MMAs are left to mma.sync, and the plan is made anew.
MmaPlan RolePlanner::run(const std::vector<MmaChoice> &choices) {
  if (llvm::is_contained(families, MmaFamily::Tcgen05))
    tensorMemoryObstacle = checkRoleSuitsTensorMemory();
  while (true) {
    plan = {role, choices};
    DenseMap<Operation *, MmaFamily> chosen;
    for (MmaChoice &choice : plan.choices) {
      choose(choice);
      for (MmaOp mma : choice.mmas)
        chosen[mma] = choice.family;
    }
    role.walk([&](MmaOp mma) {
      MmaFamily family = chosen.lookup_or(mma, MmaFamily::MmaSync);
      if (family != MmaFamily::MmaSync)
        for (StagedOperand &operand : findUnreadable(mma, family))
          addOperand(std::move(operand));
    });
    auto homeless = llvm::find_if_not(
        plan.operands, [&](StagedOperand &operand) { return place(operand); });
    if (homeless == plan.operands.end())
      return std::move(plan);
    for (MmaOp mma : homeless->mmas)
      crowdedOut.try_emplace(
          mma.getAccumulator(),
          MmaObstacle{mma.getLoc(),
                      formatv("this line's operand {0} {1}, and shared memory "
                              "has no room for a copy",
                              getOperandName(homeless->kMode), homeless->cause),
                      "use fewer stages or smaller tiles"});
  }
}

//===----------------------------------------------------------------------===//
// MmaSelector
//===----------------------------------------------------------------------===//

/// Left for the mbarriers, reductions and alignment that later passes add.
static constexpr int64_t spareBytes = 4096;

MmaSelector::MmaSelector(KernelOp kernel, ArrayRef<MmaFamily> families,
                         Staging staging)
    : target(kernel.getTarget()), families(families), staging(staging),
      operands(kernel), usedBytes(spareBytes) {
  for (TensorMemoryOp buffer : kernel.getOps<TensorMemoryOp>())
    if (!findOverlay(buffer))
      usedColumns += llvm::alignTo(buffer.getColumns(), tensorColumnAlignment);
  for (RoleOp role : kernel.getOps<RoleOp>())
    usedColumns += llvm::alignTo(role.getCopies() * countScaleColumns(role),
                                 tensorColumnAlignment);
  for (SharedOp buffer : kernel.getOps<SharedOp>())
    if (!findOverlay(buffer))
      usedBytes += getExtent(buffer, /*staged=*/false);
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

MmaPlan MmaSelector::select(RoleOp role) {
  std::vector<MmaChoice> choices = collectAccumulators(role);
  if (choices.empty())
    return {role};
  int64_t copies = role.getCopies();
  FreeMemory free = {(target.tensorColumns - usedColumns) / copies,
                     (target.sharedBytesPerCta - usedBytes) / copies};
  MmaPlan plan =
      RolePlanner(role, families, staging, operands, free).run(choices);
  usedColumns += copies * plan.columns.getSize();
  savedColumns += copies * (plan.columns.getTotal() - plan.columns.getSize());
  usedBytes += copies * plan.bytes.getSize();
  return plan;
}

bool MmaSelector::shouldShareColumns() const {
  auto countCtas = [&](int64_t columns) {
    constexpr int64_t enough = 2;
    return std::min<int64_t>(
        {enough, target.tensorColumns / columns,
         std::max<int64_t>(target.sharedBytesPerSm / usedBytes, 1)});
  };
  return savedColumns != 0 &&
         countCtas(usedColumns) > countCtas(usedColumns + savedColumns);
}
