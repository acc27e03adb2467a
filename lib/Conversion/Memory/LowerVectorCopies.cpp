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
// Whatever IntegerFacts.h decides about an edge is not tested at run time.
//
//===----------------------------------------------------------------------===//

#include "Memory/AccessRemarks.h"
#include "Memory/Atomics.h"
#include "Memory/BankConflicts.h"
#include "Memory/CacheHints.h"
#include "Memory/Edges.h"
#include "Memory/Guards.h"
#include "Memory/PaddedAccess.h"
#include "Memory/Runs.h"
#include "Memory/WholeBytes.h"
#include "truchet/Conversion/Passes.h"
#include "truchet/Dialect/Analysis/IntegerFacts.h"
#include "truchet/Dialect/Analysis/Strides.h"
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
  GlobalMover(Emitter &emit, const TileAccess &access, ValueRange stored,
              const IntegerFacts &required);
  SmallVector<Value> move();
  LogicalResult gatherInto(const TileAccess &target);

private:
  /// How the edges of an axis may meet the tile.
  enum class Fit : uint8_t { Inside, AllOrNothing, Cut };
  /// What exists along one axis, as positions from zero up to `length`.
  struct Axis {
    Value length, viewOrigin, threadOrigin;
    /// In bytes. An axis that a restride has nested has none.
    Value stride;
    /// Divides both ends, counted from the tensor's start.
    int64_t divisor;
    /// The ends, counted so.
    Value begin, end;
    Fit fit = Fit::Cut;
  };

  using Path = function_ref<SmallVector<Value>()>;
  /// The least and the greatest position of the tile along an axis.
  std::array<int64_t, 2> getCorners(unsigned axis) const;
  Fit findFit(unsigned axis);
  Value isInsideAlong(unsigned axis);
  /// The widest runs, up to `width`, that no edge of the unit-stride axis cuts.
  int64_t getUncutWidth() const;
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
  /// In bytes, of the register at `position` along an axis without a stride.
  Value getNestedOffset(unsigned axis, const Coordinate &position);
  /// `exists`, with the other edges folded into the taken axis's length. That
  /// leaves one comparison for each row.
  Value isRowGathered(const Coordinate &start);
  /// Starts `cp.async` for `piece` elements from `start`. It fills with zeros
  /// what lies beyond the row's end.
  void copyAsync(const Coordinate &start, int64_t piece, Value destination);
  /// Loads a run of any `width` that no edge cuts, or gives zeros.
  SmallVector<Value> loadIfExists(const Coordinate &start, int64_t width);
  /// Of the register at `position`, leaving out the unit-stride axis.
  Value getLinePointer(Coordinate position);
  int64_t getBytesInLine(const Coordinate &position) const {
    return hasEvenLines() ? access.getBytes(position[*unitAxis]) : 0;
  }
  bool hasEvenLines() const { return unitAxis && axes[*unitAxis].stride; }

  Emitter &emit;
  const TileAccess &access;
  ValueRange stored;
  IntegerFacts facts;
  std::optional<unsigned> unitAxis;
  int64_t width = 1;
  SmallVector<Axis> axes;
  Value threadAddress;
  /// Whether run-time strides leave the runs of `width` elements aligned.
  Value isAligned;
  SmallVector<Value> indices;
  std::map<Coordinate, Value> lines;
  DenseMap<std::pair<size_t, int64_t>, Value> checks;
};
} // namespace

GlobalMover::GlobalMover(Emitter &emit, const TileAccess &access,
                         ValueRange stored, const IntegerFacts &required)
    : emit(emit), access(access), stored(stored),
      facts(required.within(access.op)), indices(access.getIndices(emit)) {
  const ResolvedView &view = access.view;
  unitAxis = view.getUnitAxis();
  if (unitAxis)
    width = getVectorWidth(access, *unitAxis, view.getRootAlignment());

  isAligned = keepsAlignment(emit, view, width);

  SmallVector<Value> origin = emit.getOrigin(view);
  SmallVector<Value> thread =
      emit.evaluate(access.threads, emit.getThread(), view.numAxes);
  Type wide = emit.getI64Type();
  threadAddress = AddressOp::create(emit, wide, view.root, access.isStore());

  for (unsigned axis : llvm::seq(view.numAxes)) {
    Bounds bounds = Bounds::get(emit, view, axis);
    int64_t divisor =
        std::gcd(facts.getDivisor(bounds.begin), facts.getDivisor(bounds.end));
    Value stride;
    if (auto leaves = buildLeaves(emit, view, axis); leaves.size() == 1) {
      stride = emit.getBytes(leaves.front().step, view.root.getType());
      Value position = emit.createOrFold<arith::ExtSIOp>(
          wide, emit.add(origin[axis], thread[axis]));
      threadAddress =
          emit.add(threadAddress, emit.getBytes(position, leaves.front().step,
                                                view.root.getType()));
    }

    Value start = emit.createOrFold<arith::SubIOp>(origin[axis], bounds.begin);
    axes.push_back({emit.createOrFold<arith::SubIOp>(bounds.end, bounds.begin),
                    start, emit.add(start, thread[axis]), stride, divisor,
                    bounds.begin, bounds.end});
  }
  if (!view.restrides.empty() || !view.guards.empty())
    axes.front().length = emit.createOrFold<arith::SelectOp>(
        passesGuards(emit, view), axes.front().length, emit.constant(0));
  for (auto [number, axis] : llvm::enumerate(axes))
    axis.fit = findFit(number);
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

GlobalMover::Fit GlobalMover::findFit(unsigned number) {
  if (isTaken(number))
    return Fit::Cut;
  const Axis &axis = axes[number];
  std::array<int64_t, 2> corners = getCorners(number);
  if (llvm::all_of(corners, [&](int64_t corner) {
        return facts.holds(arith::CmpIPredicate::ult,
                           emit.add(axis.viewOrigin, corner), axis.length);
      }))
    return Fit::Inside;
  int64_t block = std::gcd(facts.getDivisor(axis.viewOrigin),
                           facts.getDivisor(axis.length));
  return corners[0] == 0 && corners[1] < block ? Fit::AllOrNothing : Fit::Cut;
}

int64_t GlobalMover::getUncutWidth() const {
  if (!matchPattern(isAligned, m_One()))
    return std::max<int64_t>(access.getElementsIn(1), 1);
  if (!unitAxis || axes[*unitAxis].fit != Fit::Cut)
    return width;
  return std::gcd(width, axes[*unitAxis].divisor);
}

// Comparisons are unsigned, so that a negative position is outside too.
Value GlobalMover::isInsideAlong(unsigned axis) {
  Value inside = emit.constant(1, emit.getI1Type());
  if (axes[axis].fit == Fit::Inside)
    return inside;
  if (axes[axis].fit == Fit::AllOrNothing)
    return emit.below(axes[axis].viewOrigin, axes[axis].length);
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
  return emit.both(isAligned, emit.createOrFold<arith::OrIOp>(
                                  isInside, emit.equals(inRun, 0)));
}

Value GlobalMover::getNestedOffset(unsigned axis, const Coordinate &position) {
  Value place = emit.add(emit.add(axes[axis].threadOrigin, axes[axis].begin),
                         position[axis]);
  if (isTaken(axis))
    place = emit.add(place, indices[position.back()]);
  return emit.getBytes(buildOffset(emit, access.view, axis, place),
                       access.view.root.getType());
}

Value GlobalMover::getLinePointer(Coordinate position) {
  if (hasEvenLines())
    position[*unitAxis] = 0;
  Value &pointer = lines[position];
  if (!pointer) {
    Value address = threadAddress;
    for (auto [number, axis] : llvm::enumerate(axes))
      address = emit.add(address, axis.stride
                                      ? emit.mul(axis.stride, position[number])
                                      : getNestedOffset(number, position));
    if (!indices.empty() && axes[access.view.taken.front().axis].stride) {
      // A negative index is never dereferenced, and a sign would cost a
      // product.
      Value index = arith::ExtUIOp::create(emit, emit.getI64Type(),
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
    if (axis.fit != Fit::Cut) {
      all = emit.both(all, isInsideAlong(number));
      continue;
    }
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

Value GlobalMover::isRowGathered(const Coordinate &start) {
  unsigned taken = access.view.taken.front().axis;
  Value index = indices[start.back()];
  Value place =
      emit.add(emit.add(axes[taken].threadOrigin, start[taken]), index);
  Value length = emit.createOrFold<arith::SelectOp>(
      exists(start, taken), axes[taken].length, emit.constant(0));
  return emit.both(access.isInExtent(emit, index), emit.below(place, length));
}

void GlobalMover::copyAsync(const Coordinate &start, int64_t piece,
                            Value destination) {
  const Axis &row = axes[*unitAxis];
  Value elements = emit.constant(piece);
  if (getUncutWidth() < piece) {
    Value rest = emit.createOrFold<arith::SubIOp>(
        row.length, emit.add(row.threadOrigin, start[*unitAxis]));
    elements = arith::MinUIOp::create(emit, rest, elements);
  }
  Value bytes = emit.createOrFold<arith::SelectOp>(
      isRowGathered(start), emit.getBytes(elements, access.view.root.getType()),
      emit.constant(0));
  emitAsyncCopy(emit, destination,
                emit.advance(getLinePointer(start), getBytesInLine(start)),
                access.getBytes(piece), bytes, getCacheHint(access.op));
}

SmallVector<Value> GlobalMover::loadIfExists(const Coordinate &start,
                                             int64_t width) {
  Value pointer = emit.advance(getLinePointer(start), getBytesInLine(start));
  return moveRunIf(emit, access, exists(start), pointer, 0, width, {});
}

/// Checks that a gather's side has rows of whole vectors.
static LogicalResult verifyRows(const TileAccess &side) {
  int64_t vector = side.getElementsIn(maxVectorBytes);
  if (side.view.findContiguousMode() == 1u &&
      side.view.modes[1].front().extent % vector == 0)
    return success();
  return side.op->emitError()
         << "a gather copies whole rows, but those of '" << side.view.getName()
         << "' are not contiguous; load the tile and store it instead";
}

LogicalResult GlobalMover::gatherInto(const TileAccess &target) {
  constexpr int64_t minCopyBytes = 4;
  int64_t vector = access.getElementsIn(maxVectorBytes);
  if (failed(verifyRows(access)) || failed(verifyRows(target)))
    return failure();
  if (getVectorWidth(target, 0, target.getSharedAlignment()) != vector)
    return access.op->emitError()
           << "a gather needs the rows of '" << target.view.getName()
           << "' to be aligned to " << maxVectorBytes
           << " bytes; load the tile and store it instead";

  // A copy can end early, but cannot start late.
  const Axis &row = axes[*unitAxis];
  int64_t piece = getUncutWidth();
  if (matchPattern(isAligned, m_One()))
    piece = std::max(piece, std::gcd(width, facts.getDivisor(row.begin)));
  bool isAsync = access.getBytes(piece) >= minCopyBytes;
  if (!isAsync)
    piece = getUncutWidth();
  if (piece != vector)
    remarkNarrowGather(access, access.getBytes(piece), isAsync);

  SharedAddresses addresses(emit, target, target.threads);
  auto getDestination = [&](size_t value) {
    return addresses.getPointer(target.registers[value][0]);
  };
  emit.when(isFirstReplica(emit, *access.layout), [&] {
    SmallVector<Value> loaded;
    for (size_t value = 0; value < access.registers.size(); value += piece) {
      if (isAsync)
        copyAsync(access.registers[value], piece, getDestination(value));
      else
        loaded.append(loadIfExists(access.registers[value], piece));
    }
    for (size_t value = 0; value < loaded.size(); value += vector)
      moveRun(emit, target, getDestination(value), vector,
              ArrayRef(loaded).slice(value, vector));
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
  // Parts of bytes stay in their words, where conversions look for them.
  bool packs = access.getElementBits() < CHAR_BIT;
  auto yield = [&](const SmallVector<Value> &elements) {
    return scf::YieldOp::create(emit,
                                packs ? emit.packWords(elements) : elements);
  };
  int64_t count = access.givesResult() ? access.registers.size() : 0;
  SmallVector<Type> types(count, access.getElementType());
  if (packs)
    types.assign(llvm::divideCeil(access.getBytes(count), sizeof(int32_t)),
                 emit.getI32Type());
  auto branch = scf::IfOp::create(emit, types, condition, /*addThenBlock=*/true,
                                  /*addElseBlock=*/true);
  emit.setInsertionPointToEnd(branch.thenBlock());
  yield(ifTrue());
  emit.setInsertionPointToEnd(branch.elseBlock());
  yield(ifFalse());
  emit.setInsertionPointAfter(branch);
  if (!packs)
    return branch.getResults();
  SmallVector<Value> elements =
      emit.unpackWords(branch.getResults(), access.getElementType());
  elements.truncate(count);
  return elements;
}

SmallVector<Value> GlobalMover::move() {
  if (isa<WaitCountOp>(access.op))
    return moveAtEdge(1);
  Value inside =
      emit.both(isAligned, emit.constant(indices.empty(), emit.getI1Type()));
  for (unsigned axis : llvm::seq<unsigned>(axes.size()))
    inside = emit.both(inside, isInsideAlong(axis));
  int64_t edgeWidth = getUncutWidth();
  if (edgeWidth != width)
    remarkEdgePath(access, *unitAxis, width, edgeWidth);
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
        emit.both(isAligned, isInsideAlong(*unitAxis)),
        [&] { return reduceWholeLines(); }, movePredicated);
  return movePredicated();
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

static SmallVector<Value> moveRegisters(Emitter &emit, const TileAccess &access,
                                        ValueRange stored,
                                        const IntegerFacts &required) {
  if (!access.isShared())
    return GlobalMover(emit, access, stored, required).move();
  int64_t width = getVectorWidth(access, 0, access.getSharedAlignment());
  return moveAroundConflicts(emit, access, width, stored, moveShared);
}

static void lower(const TileAccess &access, const IntegerFacts &required) {
  if (AtomicOp atomic = access.getAtomic())
    remarkFence(atomic);
  remarkNarrowAccess(access);
  Emitter emit(access.op);
  auto movePart = [&](Emitter &at, const TileAccess &part, ValueRange stored) {
    return moveRegisters(at, part, stored, required);
  };
  auto move = [&](ValueRange stored) {
    return moveAroundPadding(emit, access, stored, movePart);
  };
  if (isa<LoadOp>(access.op))
    return access.replace(emit, move({}));

  Group electorate = getElectorate(access.op);
  if (access.givesResult() && electorate == Group::Thread &&
      !(access.layout && access.layout->isReplicated()))
    return access.replace(emit, move(access.getStored(emit)));
  Value owner = access.layout ? isFirstReplica(emit, *access.layout)
                              : ElectOp::create(emit, electorate);
  if (!access.givesResult()) {
    emit.when(owner, [&] { move(access.getStored(emit)); });
    return access.replace(emit, {});
  }
  // Only the owner's result counts. truchet-share-atomics hands on a scalar's,
  // and truchet-expand-conversions a tile's.
  SmallVector<Type> types(access.registers.size(), access.getElementType());
  auto branch = scf::IfOp::create(emit, types, owner,
                                  /*addThenBlock=*/true, /*addElseBlock=*/true);
  emit.setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(emit, move(access.getStored(emit)));
  emit.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(emit, access.getStored(emit));
  emit.setInsertionPointAfter(branch);
  access.replace(emit, branch.getResults());
}

static LogicalResult lower(GatherOp op, const IntegerFacts &required) {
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
      failed(verifyWholeBytes(*source, required)) ||
      failed(GlobalMover(emit, *source, {}, required).gatherInto(*target)))
    return failure();
  op.erase();
  return success();
}

namespace {
struct LowerVectorCopies
    : truchet::impl::LowerVectorCopiesBase<LowerVectorCopies> {
  void runOnOperation() override {
    const IntegerFacts required(getOperation());
    for (Operation *op : getLoadsAndStores(getOperation())) {
      FailureOr<TileAccess> access = TileAccess::get(op);
      if (failed(access) || failed(verifyWholeBytes(*access, required)))
        return signalPassFailure();
      lower(*access, required);
    }
    WalkResult result = getOperation().walk([&](Operation *op) -> WalkResult {
      if (auto gather = dyn_cast<GatherOp>(op))
        return lower(gather, required);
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
