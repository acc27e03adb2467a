//===- LowerVectorCopies.cpp - Ordinary loads and stores ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A thread moves each aligned run of its elements with one instruction. In
// global memory that holds for a tile inside every edge. A tile that an edge
// cuts takes a path of predicated instructions, which are narrow only if the
// edge cuts its rows. ptxas turns the predicate of an atomic into a branch, so
// there the atomics of a whole row share one.
//
//===----------------------------------------------------------------------===//

#include "Memory/Atomics.h"
#include "Memory/BankConflicts.h"
#include "Memory/Edges.h"
#include "Memory/Runs.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/IR/Actors.h"

#include "llvm/ADT/MapVector.h"

#include <map>
#include <numeric>

namespace truchet {
#define GEN_PASS_DEF_LOWERVECTORCOPIES
#include "truchet/Conversion/Passes.h.inc"
} // namespace truchet

using namespace mlir;
using namespace truchet;

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

static SmallVector<Value> moveShared(Emitter &emit, const TileAccess &access,
                                     ValueRange stored) {
  SharedAddresses addresses(emit, access, access.threads);
  int64_t width = getVectorWidth(access, 0, access.getSharedAlignment());
  SmallVector<Value> indices = access.getIndices(emit);
  return moveRuns(
      access, stored, 0, width, [&](const Coordinate &start, ValueRange run) {
        if (indices.empty())
          return moveRun(emit, access, addresses.getPointer(start[0]), width,
                         run);
        Value index = indices[start.back()];
        Value pointer = addresses.getPointer(
            emit.evaluate(access.view.taken, index, 1)[0], start[0]);
        return moveRunIf(emit, access, access.isInExtent(emit, index), pointer,
                         0, width, run);
      });
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

namespace {
class GlobalMover {
public:
  GlobalMover(Emitter &emit, const TileAccess &access, ValueRange stored);
  SmallVector<Value> move();
  LogicalResult gatherInto(const TileAccess &target);

private:
  /// What exists along one axis, as positions from zero up to `length`.
  struct Axis {
    Value length, viewOrigin, threadOrigin;
    /// In bytes.
    Value stride;
    /// Divides both ends, counted from the tensor's start.
    int64_t divisor;
    /// The ends, counted so.
    Value begin, end;
  };

  using Path = function_ref<SmallVector<Value>()>;
  /// The least and the greatest position of the tile along an axis.
  std::array<int64_t, 2> getCorners(unsigned axis) const;
  Value isInsideAlong(unsigned axis);
  /// Whether each run lies wholly on one side of the unit-stride axis's edges.
  Value keepsRunsWhole();
  bool isTaken(unsigned axis) const {
    return !indices.empty() && access.view.taken.front().axis == axis;
  }
  /// Whether the register at `position` lies within every edge, but for those
  /// of the axis `unchecked`.
  Value exists(const Coordinate &position,
               std::optional<unsigned> unchecked = std::nullopt);
  SmallVector<Value> choose(Value condition, Path ifTrue, Path ifFalse);
  SmallVector<Value> moveInside();
  SmallVector<Value> moveAtEdge(int64_t width);
  /// Whether this is an atomic without a result, with several runs in a line.
  bool reducesLines() const;
  /// For such an atomic, where no edge cuts the unit-stride axis.
  SmallVector<Value> reduceWholeLines();
  /// Of the register at `position`, leaving out the unit-stride axis.
  Value getLinePointer(Coordinate position);
  int64_t getBytesInLine(const Coordinate &position) const {
    return unitAxis ? access.getBytes(position[*unitAxis]) : 0;
  }

  Emitter &emit;
  const TileAccess &access;
  ValueRange stored;
  std::optional<unsigned> unitAxis;
  int64_t width = 1;
  SmallVector<Axis> axes;
  Value threadAddress;
  SmallVector<Value> indices;
  std::map<Coordinate, Value> lines;
  DenseMap<std::pair<size_t, int64_t>, Value> checks;
};
} // namespace

static Value getStride(Emitter &emit, TypedValue<ViewType> tensor,
                       unsigned mode) {
  Type wide = emit.getI64Type();
  if (mode == getUnitStrideMode(tensor))
    return emit.constant(1, wide);
  ArrayRef<int64_t> inner = tensor.getType().getShape().drop_front(mode + 1);
  if (tensor.getDefiningOp<WorkspaceOp>() && ShapedType::isStaticShape(inner))
    return emit.constant(ShapedType::getNumElements(inner), wide);
  return StrideOp::create(emit, wide, tensor, mode);
}

GlobalMover::GlobalMover(Emitter &emit, const TileAccess &access,
                         ValueRange stored)
    : emit(emit), access(access), stored(stored),
      indices(access.getIndices(emit)) {
  const ResolvedView &view = access.view;
  unitAxis = getUnitStrideMode(view.root);
  if (unitAxis)
    width = getVectorWidth(access, *unitAxis, view.getRootAlignment());

  SmallVector<Value> origin = emit.getOrigin(view);
  SmallVector<Value> thread =
      emit.evaluate(access.threads, emit.getThread(), view.numAxes);
  Type wide = emit.getI64Type();
  threadAddress = AddressOp::create(emit, wide, view.root, access.isStore());

  for (auto [axis, extent] : llvm::enumerate(view.root.getType().getShape())) {
    Bounds bounds = Bounds::get(emit, view, axis);
    int64_t divisor =
        ShapedType::isStatic(extent) && !hasEdge(view, axis) ? extent : 1;
    Value stride =
        emit.getBytes(getStride(emit, view.root, axis), view.root.getType());
    Value position = emit.createOrFold<arith::ExtSIOp>(
        wide, emit.add(origin[axis], thread[axis]));
    threadAddress = emit.add(
        threadAddress, emit.createOrFold<arith::MulIOp>(position, stride));

    Value start = emit.createOrFold<arith::SubIOp>(origin[axis], bounds.begin);
    axes.push_back({emit.createOrFold<arith::SubIOp>(bounds.end, bounds.begin),
                    start, emit.add(start, thread[axis]), stride, divisor,
                    bounds.begin, bounds.end});
  }
}

std::array<int64_t, 2> GlobalMover::getCorners(unsigned axis) const {
  int64_t least = 0, most = 0;
  for (const Coordinate &position : access.registers) {
    least = std::min(least, position[axis]);
    most = std::max(most, position[axis]);
  }
  for (AxisLeaf leaf : access.threads)
    if (leaf.axis == axis)
      (leaf.step < 0 ? least : most) += (leaf.extent - 1) * leaf.step;
  return {least, most};
}

// Comparisons are unsigned, so that a negative position is outside too.
Value GlobalMover::isInsideAlong(unsigned axis) {
  Value inside = emit.constant(1, emit.getI1Type());
  for (int64_t corner : getCorners(axis))
    inside =
        emit.both(inside, emit.below(emit.add(axes[axis].viewOrigin, corner),
                                     axes[axis].length));
  return inside;
}

Value GlobalMover::keepsRunsWhole() {
  const Axis &axis = axes[*unitAxis];
  Value ends = emit.createOrFold<arith::OrIOp>(axis.begin, axis.end);
  Value inRun =
      emit.createOrFold<arith::AndIOp>(ends, emit.constant(width - 1));
  Value isInside = isInsideAlong(*unitAxis);
  return emit.createOrFold<arith::OrIOp>(isInside, emit.equals(inRun, 0));
}

Value GlobalMover::getLinePointer(Coordinate position) {
  if (unitAxis)
    position[*unitAxis] = 0;
  Value &pointer = lines[position];
  if (!pointer) {
    Value address = threadAddress;
    for (auto [axis, steps] : llvm::zip(axes, position))
      address = emit.add(address, emit.mul(axis.stride, steps));
    if (!indices.empty()) {
      Value index = arith::ExtSIOp::create(emit, emit.getI64Type(),
                                           indices[position.back()]);
      address = emit.add(
          address, emit.createOrFold<arith::MulIOp>(
                       index, axes[access.view.taken.front().axis].stride));
    }
    pointer = LLVM::IntToPtrOp::create(
        emit,
        emit.getType<LLVM::LLVMPointerType>(
            static_cast<unsigned>(NVVM::NVVMMemorySpace::Global)),
        address);
  }
  return pointer;
}

Value GlobalMover::exists(const Coordinate &position,
                          std::optional<unsigned> unchecked) {
  Value all = emit.constant(1, emit.getI1Type());
  for (auto [number, axis] : llvm::enumerate(axes)) {
    if (number == unchecked)
      continue;
    Value place = emit.add(axis.threadOrigin, position[number]);
    if (isTaken(number)) {
      Value index = indices[position.back()];
      place = emit.add(place, index);
      all = emit.both(all, access.isInExtent(emit, index));
    }
    Value &known =
        checks[{number, isTaken(number) ? position.back() : position[number]}];
    if (!known)
      known = emit.below(place, axis.length);
    all = emit.both(all, known);
  }
  return all;
}

SmallVector<Value> GlobalMover::moveInside() {
  lines.clear();
  return moveRuns(access, stored, unitAxis.value_or(0), width,
                  [&](const Coordinate &start, ValueRange run) {
                    Value pointer = emit.advance(getLinePointer(start),
                                                 getBytesInLine(start));
                    return moveRun(emit, access, pointer, width, run);
                  });
}

SmallVector<Value> GlobalMover::moveAtEdge(int64_t width) {
  lines.clear();
  checks.clear();
  auto move = [&](const Coordinate &start, ValueRange run) {
    Value predicate = exists(start), pointer = getLinePointer(start);
    int64_t offset = getBytesInLine(start);
    if (!llvm::isInt<32>(offset))
      pointer = emit.advance(pointer, std::exchange(offset, 0));
    auto wait = dyn_cast<WaitCountOp>(access.op);
    if (!wait)
      return moveRunIf(emit, access, predicate, pointer, offset, width, run);
    emitWaitCount(emit, wait, predicate, emit.advance(pointer, offset));
    return SmallVector<Value>();
  };
  return moveRuns(access, stored, unitAxis.value_or(0), width, move);
}

bool GlobalMover::reducesLines() const {
  if (!access.getAtomic() || access.givesResult() || !unitAxis ||
      isTaken(*unitAxis))
    return false;
  return llvm::any_of(access.registers, [&](const Coordinate &position) {
    return position[*unitAxis] >= width;
  });
}

SmallVector<Value> GlobalMover::reduceWholeLines() {
  lines.clear();
  checks.clear();
  struct Run {
    Coordinate start;
    SmallVector<Value> elements;
  };
  llvm::MapVector<Value, SmallVector<Run>> runsOfLine;
  moveRuns(access, stored, *unitAxis, width,
           [&](const Coordinate &start, ValueRange run) {
             runsOfLine[getLinePointer(start)].push_back({start, run});
             return SmallVector<Value>();
           });
  for (const auto &[line, runs] : runsOfLine)
    emit.when(exists(runs.front().start, unitAxis), [&] {
      for (const Run &run : runs)
        moveRun(emit, access, emit.advance(line, getBytesInLine(run.start)),
                width, run.elements);
    });
  return {};
}

LogicalResult GlobalMover::gatherInto(const TileAccess &target) {
  int64_t vector = access.getElementsIn(maxVectorBytes);
  if (width != vector || axes[*unitAxis].divisor % vector != 0)
    return access.op->emitError()
           << "a gather moves " << maxVectorBytes
           << " bytes at a time, so the rows of '" << access.view.getName()
           << "' must be contiguous and so aligned, and their length static "
              "and such a multiple; or load the tile and store it";
  if (getVectorWidth(target, 0, target.getSharedAlignment()) != vector)
    return access.op->emitError() << "the rows of '" << target.view.getName()
                                  << "' must be contiguous and aligned to "
                                  << maxVectorBytes << " bytes for a gather";
  SharedAddresses addresses(emit, target, target.threads);
  emit.when(isFirstReplica(emit, *access.layout), [&] {
    for (size_t value = 0; value < access.registers.size(); value += vector) {
      const Coordinate &start = access.registers[value];
      // Where no byte is read, the rest are zeros.
      Value bytes = arith::SelectOp::create(
          emit, exists(start), emit.constant(maxVectorBytes), emit.constant(0));
      NVVM::CpAsyncOp::create(
          emit, addresses.getPointer(target.registers[value][0]),
          emit.advance(getLinePointer(start), getBytesInLine(start)),
          maxVectorBytes, NVVM::LoadCacheModifierKind::CG, bytes);
    }
  });
  NVVM::CpAsyncCommitGroupOp::create(emit);
  return success();
}

SmallVector<Value> GlobalMover::choose(Value condition, Path ifTrue,
                                       Path ifFalse) {
  if (matchPattern(condition, m_One()))
    return ifTrue();
  if (matchPattern(condition, m_Zero()))
    return ifFalse();
  SmallVector<Type> types(access.givesResult() ? access.registers.size() : 0,
                          access.getElementType());
  auto branch = scf::IfOp::create(emit, types, condition, /*addThenBlock=*/true,
                                  /*addElseBlock=*/true);
  OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(emit, ifTrue());
  emit.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(emit, ifFalse());
  return branch.getResults();
}

SmallVector<Value> GlobalMover::move() {
  if (isa<WaitCountOp>(access.op))
    return moveAtEdge(1);
  Value inside = emit.constant(indices.empty(), emit.getI1Type());
  for (unsigned axis : llvm::seq<unsigned>(axes.size()))
    inside = emit.both(inside, isInsideAlong(axis));
  // An edge may cut a run, unless it is known to fall between two.
  int64_t edgeWidth = unitAxis ? std::gcd(width, axes[*unitAxis].divisor) : 1;
  auto moveWholeRuns = [&] { return moveAtEdge(width); };
  auto moveCutRuns = [&] { return moveAtEdge(edgeWidth); };
  auto movePredicated = [&] {
    return edgeWidth == width
               ? moveWholeRuns()
               : choose(keepsRunsWhole(), moveWholeRuns, moveCutRuns);
  };
  // Where runs are never cut, predicates cost less than a second path.
  if (matchPattern(inside, m_One()) || (edgeWidth != width && indices.empty()))
    return choose(inside, [&] { return moveInside(); }, movePredicated);
  if (reducesLines())
    return choose(
        isInsideAlong(*unitAxis), [&] { return reduceWholeLines(); },
        movePredicated);
  return movePredicated();
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

static void lower(const TileAccess &access) {
  Emitter emit(access.op);
  auto move = [&](ValueRange stored) {
    if (!access.isShared())
      return GlobalMover(emit, access, stored).move();
    int64_t width = getVectorWidth(access, 0, access.getSharedAlignment());
    return moveAroundConflicts(emit, access, width, stored, moveShared);
  };
  if (isa<LoadOp>(access.op))
    return access.replace(emit, move({}));

  // The old values of an atomic on a tile have no replicas.
  Group electorate = getElectorate(access.op);
  if (access.givesResult() && electorate == Group::Thread)
    return access.replace(emit, move(access.getStored(emit)));
  Value owner = access.layout ? isFirstReplica(emit, *access.layout)
                              : ElectOp::create(emit, electorate);
  if (!access.givesResult()) {
    emit.when(owner, [&] { move(access.getStored(emit)); });
    return access.replace(emit, {});
  }
  // Only the elected thread's result counts: see truchet-share-atomics.
  auto branch = scf::IfOp::create(emit, access.getElementType(), owner,
                                  /*addThenBlock=*/true, /*addElseBlock=*/true);
  emit.setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(emit, move(access.getStored(emit)));
  emit.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(emit, access.getStored(emit));
  access.replace(emit, branch.getResults());
}

static LogicalResult lower(GatherOp op) {
  TileLayout layout = getGatherLayout(op);
  if (!op.getSource()
           .getDefiningOp<TakeOp>()
           .getIndices()
           .getType()
           .getEncoding())
    return op.emitError(
        "the indices have no layout; run truchet-infer-layouts");
  FailureOr<TileAccess> source = TileAccess::get(op, op.getSource(), layout);
  FailureOr<TileAccess> target =
      TileAccess::get(op, op.getDestination(), layout);
  Emitter emit(op);
  if (failed(source) || failed(target) ||
      failed(GlobalMover(emit, *source, {}).gatherInto(*target)))
    return failure();
  op.erase();
  return success();
}

namespace {
struct LowerVectorCopies
    : truchet::impl::LowerVectorCopiesBase<LowerVectorCopies> {
  void runOnOperation() override {
    for (Operation *op : getLoadsAndStores(getOperation())) {
      FailureOr<TileAccess> access = TileAccess::get(op);
      if (failed(access))
        return signalPassFailure();
      lower(*access);
    }
    WalkResult result = getOperation().walk([](Operation *op) -> WalkResult {
      if (auto gather = dyn_cast<GatherOp>(op))
        return lower(gather);
      if (auto wait = dyn_cast<WaitOp>(op);
          wait && wait.getQueue() == Queue::Gather) {
        Emitter emit(op);
        NVVM::CpAsyncWaitGroupOp::create(emit, wait.getPending());
        wait.erase();
      }
      return success();
    });
    if (result.wasInterrupted())
      return signalPassFailure();
    // They would keep their indices alive as tiles.
    getOperation().walk([](TakeOp op) { op.erase(); });
  }
};
} // namespace
